"""Eq. 1-3, Algorithm 1 and Eq. 13-15, on plain arrays."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hoi_jax.formats.images.read import read_image_labels
from hoi_jax.image.anchors import compute_action_groups, select_anchors
from hoi_jax.image.heads import build_slot_table
from hoi_jax.image.priors import classify_relations, compute_cooccurrence_by_object, cooccurrence
from hoi_jax.image.projection import project

RIDE, SIT, HOLD, WASH, NEVER = range(5)
LABELS = np.array(
    [[1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 1, 0, 0]], bool
)
C = np.array(
    [[1, 1, 1 / 2, 0, 0], [2 / 3, 1, 1 / 3, 0, 0], [1 / 3, 1 / 3, 1, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 0]], "f"
)
C_PRIME = np.array(
    [
        [0, 1 / 4, 2 / 4, 1 / 4, 0],
        [0, 0, 2 / 3, 1 / 3, 0],
        [1 / 3, 2 / 3, 0, 1 / 3, 0],
        [2 / 5, 3 / 5, 3 / 5, 0, 0],
        [2 / 6, 3 / 6, 3 / 6, 1 / 6, 0],
    ],
    "f",
)


def test_cooccurrence_matches_equations_1_and_2():
    present, absent, occurrences = cooccurrence(LABELS)
    assert_allclose(present, C)
    assert_allclose(absent, C_PRIME)
    assert occurrences.tolist() == [2, 3, 3, 1, 0]


def test_absent_row_is_zero_for_verb_that_always_occurs():
    assert cooccurrence(np.array([[1, 1], [1, 0]], bool)).absent.tolist() == [[0, 0], [1, 0]]


def test_object_priors_use_only_that_objects_samples_and_verbs():
    allowed = np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 0], [0, 0, 0, 0, 1]], bool)
    slots = build_slot_table(allowed)
    assert slots.tolist() == [[RIDE, SIT, HOLD], [HOLD, WASH, -1], [NEVER, -1, -1]]
    present, absent, occurrences = compute_cooccurrence_by_object(LABELS, np.array([0, 0, 0, 0, 1, 1]), slots)
    assert_allclose(present[0], [[1, 1, 1 / 2], [2 / 3, 1, 1 / 3], [1 / 2, 1 / 2, 1]])
    assert_allclose(absent[0], [[0, 1 / 2, 1 / 2], [0, 0, 1], [1 / 2, 1, 0]])
    assert_allclose(absent[1, :2], [[0, 1, 0], [1, 0, 0]])
    assert occurrences.tolist() == [[2, 3, 2], [1, 1, 0], [0, 0, 0]]


def test_anchors_are_selected_by_descending_exclusiveness():
    # WASH is the most exclusive. RIDE wins a three-way tie and suppresses SIT and HOLD. NEVER has no samples.
    assert select_anchors(C).tolist() == [WASH, RIDE]
    assert select_anchors(C, limit=1).tolist() == [WASH]


@pytest.mark.parametrize("seed", range(5))
def test_anchors_match_reference_implementation_of_algorithm_1(seed):
    labels = np.random.default_rng(seed).random((25, 14)) < 0.12
    verbs = range(labels.shape[1])
    cooccurs = [[any(row[i] and row[j] for row in labels) for j in verbs] for i in verbs]
    exclusiveness = {i: cooccurs[i].count(False) for i in verbs if cooccurs[i][i]}
    expected = []
    while exclusiveness:
        expected.append(max(exclusiveness, key=exclusiveness.get))
        exclusiveness = {k: e for k, e in exclusiveness.items() if not cooccurs[expected[-1]][k]}
    assert select_anchors(cooccurrence(labels).present).tolist() == expected


def test_action_groups_match_equation_3():
    labels = LABELS.copy()
    labels[2] = labels[0]  # Now sit occurs only with ride.
    groups = compute_action_groups(labels, np.array([WASH, RIDE]))
    assert [np.flatnonzero(group).tolist() for group in groups] == [[], [SIT, HOLD], [HOLD]]


def test_relations_follow_thresholds():
    relations = classify_relations(C, prerequisite=1.0, exclusive=0.0)
    assert relations[RIDE].tolist() == ["", "prerequisite", "overlapping", "exclusive", ""]
    assert relations[SIT, RIDE] == "overlapping"
    assert set(relations[NEVER]) == {""}


def test_projection_matches_manual_values():
    present, absent = np.array([[1, 0.5], [0.25, 1]]), np.array([[0, 0.6], [0.4, 0]])
    expected = [(0.8 + 0.1 * 0.25 + 0.9 * 0.4) / 2, (0.8 * 0.5 + 0.2 * 0.6 + 0.1) / 2]
    assert_allclose(project(np.array([0.8, 0.1]), present, absent), expected, rtol=1e-6)


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (1.8, 0.2)])
def test_projection_excludes_verb_without_samples(alpha, beta):
    probabilities = np.random.default_rng(0).random((3, 5))
    expected = probabilities.copy()
    for p, row in zip(probabilities, expected, strict=True):
        for j in range(4):
            row[j] = sum(alpha * p[i] * C[i, j] + beta * (1 - p[i]) * C_PRIME[i, j] for i in range(4)) / 4
    assert_allclose(jax.jit(project)(probabilities, C, C_PRIME, alpha=alpha, beta=beta), expected, rtol=1e-5)


def test_projection_preserves_marginals():
    """By the law of total probability, every term of the mean equals the marginal."""
    marginals, priors = LABELS.mean(axis=0), cooccurrence(LABELS)
    assert_allclose(jax.jit(project)(marginals, priors.present, priors.absent), marginals, rtol=1e-5)


def test_model_modules_do_not_import_training_dependencies():
    module_names = ", ".join(f"hoi_jax.image.{name}" for name in ("priors", "anchors", "heads", "losses", "projection"))
    code = f"import sys, {module_names}; print(*sys.modules)"
    imported_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"grain", "tensorflow_datasets", "ml_collections", "matplotlib", "hoi_jax.formats"} & set(
        imported_modules
    )


def compute_hico_anchors(path, splits):
    """Returns the anchors of HICO's image-level labels, and the number of classes with an anchor verb."""
    parts = [read_image_labels(path, split) for split in splits]
    classes, positive = parts[0].classes, np.concatenate([part.positive for part in parts])
    verbs = sorted({verb for verb, _ in classes})
    samples = []
    for name in sorted({name for _, name in classes}):
        class_indices = [index for index, triplet in enumerate(classes) if triplet[1] == name]
        labels = np.zeros((len(positive), len(verbs)), bool)
        labels[:, [verbs.index(classes[index][0]) for index in class_indices]] = positive[:, class_indices]
        samples.append(labels[labels.any(axis=1)])
    anchors = [verbs[index] for index in select_anchors(cooccurrence(np.concatenate(samples)).present)]
    return anchors, sum(verb in anchors for verb, _ in classes)


def test_hico_det_anchors_match_released_matrix(real_data):
    """The authors' released matrix is reproduced if the test labels are included."""
    anchors, class_count = compute_hico_anchors(real_data / "hico-det" / "anno.mat", ["train", "test"])
    assert (len(anchors), class_count) == (54, 181)
    assert (anchors[:3], anchors[6]) == (["flush", "stab", "tag"], "no_interaction")
    anchors, _ = compute_hico_anchors(real_data / "hico-det" / "anno.mat", ["train"])
    assert (len(anchors), anchors[:4]) == (58, ["flush", "no_interaction", "stab", "tag"])
