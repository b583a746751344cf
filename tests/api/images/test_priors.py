"""`priors`: its tables and heat maps."""

import numpy as np
import pytest

import hoi_jax
from hoi_jax.image.priors import cooccurrence
from hoi_jax.report.cooccurrence import plot_cooccurrence
from tests.formats.images.helpers import create_triplet
from tests.tasks.images.scenes import prepare_dataset, read_csv

OTHER_HUMAN = [400, 20, 500, 220]


def prepare_triplets(directory, images, **options):
    truth = [{"image": f"{index}.jpg", "interactions": pairs} for index, pairs in enumerate(images)]
    return prepare_dataset(directory, {"train": (truth, None)}, **options)


@pytest.fixture(scope="module")
def horse_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("horses")
    (directory / "classes.csv").write_text("verb,object\nride,horse\nsit_on,horse\nwash,horse\nkiss,horse\nwash,cup\n")
    ride, sit, wash = (create_triplet(verb=verb) for verb in ("ride", "sit_on", "wash"))
    images = [[ride, sit], [ride, sit], [sit, wash | {"human": OTHER_HUMAN}], [sit], [wash | {"object_class": "cup"}]]
    return prepare_triplets(directory, images, vocabulary=directory / "classes.csv")


def test_tables_list_cooccurrences_relations_anchors_and_groups(horse_dataset, tmp_path, command):
    output = command("priors", horse_dataset, "--out", tmp_path, "--objects", "Horse")
    assert output.out == "2 of 4 verbs are anchors: ride, wash\n"

    def read_table(name):
        return [tuple(row.values()) for row in read_csv(tmp_path / f"{name}.csv")]

    assert ("wash", "sit_on", "2", "0.5", "1.0", "overlapping") in read_table("pooled")
    assert ("horse", "wash", "sit_on", "1", "1.0", "1.0", "prerequisite") in read_table("by_object")
    assert ("horse", "kiss", "ride", "0", "", "0.5", "") in read_table("by_object")
    assert read_table("relations") == [
        ("cup", "wash", "1", "", "", ""),
        ("horse", "kiss", "0", "", "", ""),
        ("horse", "ride", "2", "sit_on", "wash", ""),
        ("horse", "sit_on", "4", "", "", "ride wash"),
        ("horse", "wash", "1", "sit_on", "ride", ""),
    ]
    assert read_table("anchors") == [("1", "ride", "2"), ("2", "wash", "2")]
    assert read_table("groups") == [("ride", "sit_on"), ("wash", "sit_on"), ("(other)", "sit_on")]
    assert {path.name for path in tmp_path.rglob("*.png")} == {"pooled.png", "001_horse.png"}


def test_pair_level_does_not_merge_different_people(horse_dataset):
    priors = hoi_jax.priors(horse_dataset, level="pair", max_anchors=1)
    assert priors.groups == {"wash": (), "(other)": ("ride", "sit_on")}
    assert priors.by_object["horse"].relations[-1].tolist() == ["", "exclusive", "exclusive", ""]


def test_special_characters_in_names_are_escaped(tmp_path):
    verb, objects = "=$x^^2$", ["../up", "..\\up", "é" * 200, "$a^^b$"]
    data_directory = prepare_triplets(tmp_path, [[create_triplet(verb=verb, object_class=name)] for name in objects])
    hoi_jax.priors(data_directory, tmp_path / "out", objects="all")
    assert read_csv(tmp_path / "out" / "anchors.csv")[0]["verb"] == f"'{verb}"
    assert [path.parent for path in tmp_path.rglob("0*.png")] == [tmp_path / "out" / "objects"] * 4


def test_heat_map_rows_are_conditioning_verbs():
    figure = plot_cooccurrence(cooccurrence(np.array([[1, 1, 0], [0, 1, 0]], bool)), ["ride", "sit_on", "kiss"])
    present, absent = (axes.collections[0].get_array().tolist() for axes in figure.axes[:2])
    assert present == [[1, 1, 0], [0.5, 1, 0], [None] * 3]
    assert absent[0] == [0, 1, 0]
    assert figure.axes[0].yaxis_inverted()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--objects", "hrose"], "Did you mean horse"),
        (["--exclusive", "0.9"], "must be less than --prerequisite"),
        (["--max-anchors", "-1"], "at least 0"),
        (["--out", __file__], "already exists"),
    ],
)
def test_invalid_options_write_nothing(horse_dataset, tmp_path, command, flags, message):
    assert message in command("priors", horse_dataset, "--out", tmp_path / "out", *flags, status=2).err
    assert not list(tmp_path.iterdir())
