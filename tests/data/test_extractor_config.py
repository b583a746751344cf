import pytest

from hoi_jax import InputError
from hoi_jax.data.extractor_config import BackboneConfig, DetectorConfig, Recipe, infer_recipe


def write_extraction(directory, weights):
    """Writes the files of an `extract` output that identify its backbone, and returns its recipe."""
    recipe = Recipe(DetectorConfig(), BackboneConfig(weights=weights))
    (directory / "features").mkdir(parents=True)
    (directory / "tracks.csv").write_text("video,frame,entity,kind,x1,y1,x2,y2\n")
    (directory / "features" / f"{directory.name}.npz").touch()
    recipe.save(directory / "features")
    return recipe


def test_recipe_is_inferred_from_features_in_subdirectories(tmp_path):
    expected = write_extraction(tmp_path / "day1", "aaaa")
    write_extraction(tmp_path / "week2/day8", "aaaa")
    assert infer_recipe([tmp_path], None) == expected


@pytest.mark.parametrize("first_directory", [".", "day1"])
def test_different_backbones_in_subdirectories_are_rejected(tmp_path, first_directory):
    write_extraction(tmp_path / first_directory, "aaaa")
    write_extraction(tmp_path / "week2/day8", "bbbb")
    with pytest.raises(InputError, match=r"weights aaaa.*day8/features has features from .*weights bbbb"):
        infer_recipe([tmp_path], None)


def test_features_without_an_adjacent_table_are_ignored(tmp_path):
    expected = write_extraction(tmp_path / "day1", "aaaa")
    write_extraction(tmp_path / "unused", "bbbb")
    (tmp_path / "unused/tracks.csv").unlink()
    assert infer_recipe([tmp_path], None) == expected
