"""Box selection, pairing, and the conversion of annotations to detections and co-occurrence samples."""

import numpy as np
import pytest

from hoi_jax.data.images.annotations import build_label_samples, convert_annotations_to_detections
from hoi_jax.data.images.pairing import build_candidate_pairs, select_boxes
from hoi_jax.errors import InputError
from hoi_jax.records import ImageDetections, Interactions, Vocabulary

RIDER, FEEDER, HORSE = [0, 0, 10, 20], [50, 0, 60, 20], [20, 0, 40, 20]
OBJECTS = {"": 0, "horse": 1}


def create_detections(*boxes):
    name, box, score = zip(*boxes, strict=True)
    return ImageDetections("a", np.full(2, 99.0), np.array(box, float), np.array(name, object), np.array(score, float))


def create_candidates(objects=OBJECTS):
    detections = create_detections(("horse", HORSE, 1), ("person", RIDER, 1), ("person", FEEDER, 1))
    return build_candidate_pairs(detections, np.arange(3), objects)


def get_pair_boxes(pairs):
    return list(zip(pairs.person_box[pairs.person].tolist(), pairs.object_box.tolist(), strict=True))


def test_highest_scoring_boxes_of_each_class_are_selected_in_input_order():
    horses = [("horse", HORSE, score) for score in (0.5, 0.2, 0.9)]
    detections = create_detections(
        *horses, ("horse", [5, 5, 5, 9], 1), ("person", RIDER, 0.1), ("person", FEEDER, 0.11)
    )
    assert select_boxes(detections, min_score=0.1, max_per_class=2).tolist() == [0, 2, 5]


def test_keep_ties_exceeds_limit_only_for_highest_score_of_class():
    horses = [("horse", HORSE, score) for score in (0.9, 0.5, 0.9, 0.9)]
    detections = create_detections(*horses, *[("person", RIDER, score) for score in (0.4, 0.4, 0.8)])
    assert select_boxes(detections, min_score=0, max_per_class=2, keep_ties=True).tolist() == [0, 2, 3, 4, 6]


def test_person_is_paired_with_itself_only_for_verbs_without_object():
    assert get_pair_boxes(create_candidates()) == [(1, 0), (1, 1), (2, 0), (2, 2)]
    assert create_candidates().object_class.tolist() == [1, 0, 1, 0]
    assert get_pair_boxes(create_candidates({"person": 0})) == [(1, 2), (2, 1)]


@pytest.fixture
def truth():
    """One person rides and holds the horse, with a box for each verb. Another feeds it and smiles."""
    return Interactions(
        ("a", "empty"),
        np.full((2, 2), 99.0),
        np.zeros(4, int),
        np.array([RIDER, [0, 0, 10, 22], FEEDER, FEEDER], float),
        np.array([HORSE, HORSE, [20, 0, 43, 20], [np.nan] * 4]),
        np.array(["horse", "horse", "horse", ""], object),
        np.array(["ride", "hold", "feed", "smile"], object),
    )


def test_duplicate_annotated_boxes_are_averaged(truth):
    first, empty = convert_annotations_to_detections(truth)
    assert first.class_name.tolist() == ["person", "person", "horse"]
    assert first.box.tolist() == [[0, 0, 10, 21], FEEDER, [20, 0, 41, 20]]
    assert empty.box.shape == (0, 4)


def test_level_selects_cooccurrence_per_image_or_per_pair(truth):
    vocabulary = Vocabulary((("feed", "horse"), ("hold", "horse"), ("ride", "horse"), ("smile", "")))

    def get_verb_sets(level):
        return sorted(
            " ".join(np.array(vocabulary.verbs)[row]) for row in build_label_samples(truth, vocabulary, level).labels
        )

    assert get_verb_sets("image") == ["feed hold ride", "smile"]
    assert get_verb_sets("pair") == ["feed", "hold ride", "smile"]
    with pytest.raises(InputError, match="level=video"):
        get_verb_sets("video")
