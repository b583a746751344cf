"""The config that `train` selects for prepared data."""

import pytest

from hoi_jax.api.train import _select_default_config
from hoi_jax.data.extractor_config import BackboneConfig, DetectorConfig, Recipe
from hoi_jax.data.manifest import write_dataset_manifest
from hoi_jax.vision.interactions.settings import DEFAULT_SIGLIP


@pytest.mark.parametrize(
    ("task", "recipe", "expected"),
    [
        ("images", Recipe(DetectorConfig(), BackboneConfig(DEFAULT_SIGLIP)), ("finetune", True)),
        ("images", Recipe(DetectorConfig(), BackboneConfig()), ("finetune", False)),
        ("images", Recipe(), ("acp", True)),
        ("videos", Recipe(DetectorConfig(), BackboneConfig()), ("assign", True)),
    ],
)
def test_only_photos_of_a_detector_start_from_the_shipped_model(tmp_path, task, recipe, expected):
    write_dataset_manifest(tmp_path, task, {})
    recipe.save(tmp_path)
    model = _select_default_config(tmp_path).model
    assert (model.network, model.appearance) == expected
