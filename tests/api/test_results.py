"""Filtering, tabulating, printing and drawing `Interactions`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from tabulate import tabulate

import hoi_jax
from hoi_jax import InputError
from hoi_jax.cli.triplets import print_top_pairs
from hoi_jax.records import Interactions
from hoi_jax.vision.pictures import read_photo
from tests.vision.helpers import PERSON_BOX, SCENE_SIZE, draw_scene, has_person_outline


@pytest.fixture
def triplets():
    cup, no_box = [100, 40, 130, 70], [np.nan] * 4
    return Interactions(
        images=("a.png", "empty.png", "trip/b.png"),
        sizes=np.array([SCENE_SIZE, (np.nan, np.nan), SCENE_SIZE], float),
        image=np.array([0, 0, 0, 0, 2, 2]),
        human=np.array([PERSON_BOX] * 6, float),
        object=np.array([cup, cup, no_box, no_box, cup, cup]),
        object_class=np.array(["wine_glass", "wine_glass", "", "", "cup", "cup"]),
        verb=np.array(["hold", "drink_with", "stand", "smile", "hold", "no_interaction"], object),
        score=np.array([0.5, 0.9, 0.7, 0.6, 0.2, 0.8]),
    )


@pytest.mark.parametrize(
    ("conditions", "expected_scores"),
    [
        ({}, [0.5, 0.9, 0.7, 0.6, 0.2, 0.8]),
        ({"min_score": 0.7}, [0.9, 0.7, 0.8]),
        ({"verbs": "Drink with"}, [0.9]),
        ({"verbs": []}, []),
        ({"verbs": ["hold", "throw"], "objects": {"wine glass"}}, [0.5]),
        ({"images": "trip/b.png", "verbs": "hold"}, [0.2]),
    ],
)
def test_filter_applies_all_conditions(triplets, conditions, expected_scores):
    selected = triplets.filter_rows(**conditions)
    assert selected.score.tolist() == expected_scores
    assert selected.images == (("trip/b.png",) if "images" in conditions else triplets.images)
    assert all(len(column) == len(expected_scores) for column in selected.to_table().values())


def test_filter_rejects_unknown_image_and_missing_scores(triplets):
    with pytest.raises(InputError, match=r"Did you mean a\.png"):
        triplets.filter_rows(images="a.jpg.png")
    with pytest.raises(InputError, match="without scores"):
        replace(triplets, score=None).filter_rows(min_score=0.5)


def test_table_has_one_row_of_python_values_per_triplet(triplets):
    table = triplets.to_table()
    assert [column[2] for column in table.values()] == ["a.png", "stand", "", 0.7, *PERSON_BOX, *[None] * 4, 160, 96]
    assert {type(value) for column in table.values() for value in column} == {str, float, type(None)}
    assert tabulate(table, headers="keys").splitlines()[-1].split()[:4] == [
        "trip/b.png",
        "no_interaction",
        "cup",
        "0.8",
    ]


def test_printed_pairs_group_verbs_with_and_without_an_object(triplets, capsys):
    print_top_pairs(triplets, 0.5)
    assert capsys.readouterr().out.splitlines() == [
        "a.png:",
        "   1. person [10, 10, 50, 80] and wine_glass [100, 40, 130, 70]: drink_with 0.90, hold 0.50",
        "   2. person [10, 10, 50, 80]: stand 0.70, smile 0.60",
        "empty.png: no person with an object",
        "trip/b.png: no interaction scores 0.5 (the highest score is 0.200)",
    ]


def test_drawing_selects_the_image_by_file_name(triplets, tmp_path):
    (tmp_path / "trip").mkdir()
    for name in ("a.png", "trip/b.png", "other.png"):
        draw_scene().save(tmp_path / name)
    assert has_person_outline(hoi_jax.draw_interactions(triplets, tmp_path / "a.png"))
    assert has_person_outline(hoi_jax.draw_interactions(triplets, read_photo(tmp_path / "a.png")))
    assert not has_person_outline(hoi_jax.draw_interactions(triplets, tmp_path / "trip/b.png"))
    assert has_person_outline(hoi_jax.draw_interactions(triplets, tmp_path / "trip/b.png", threshold=0.1))
    assert has_person_outline(hoi_jax.draw_interactions(replace(triplets, score=None), tmp_path / "trip/b.png"))
    for photo in (tmp_path / "other.png", draw_scene()):
        with pytest.raises(InputError, match="Cannot match"):
            hoi_jax.draw_interactions(triplets, photo)


def test_drawing_scales_boxes_to_a_resized_image_and_copies_it(triplets):
    photo = draw_scene().resize((800, 480))
    overlay = hoi_jax.draw_interactions(triplets.filter_rows(images="a.png"), photo)
    assert overlay.getpixel((50, 300)) != photo.getpixel((50, 300))
    assert overlay.getpixel((10, 60)) == photo.getpixel((10, 60))


def test_drawing_imports_no_model_library():
    code = "import sys, hoi_jax; hoi_jax.draw_interactions; assert not {'av', 'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
