"""Group indices and group maxima of the context layers."""

import chex
import jax
import numpy as np

from hoi_jax.image.context import compute_group_indices, compute_group_max_difference
from hoi_jax.image.inputs import PairInputs

MESSAGES = np.array([[[1.0], [5]], [[4], [2]], [[-3], [7]]])
GROUPS = np.array([[0, 2], [0, 3], [1, 2]])  # The first two share a person; the first and last, an object.


def test_difference_is_group_maximum_minus_message():
    assert compute_group_max_difference(MESSAGES, GROUPS, 5)[..., 0].tolist() == [[3, 2], [0, 0], [0, 0]]


def test_duplicated_pairs_do_not_change_differences():
    rows = [0, 1, 2, 1, 1, 0]
    expected = compute_group_max_difference(MESSAGES, GROUPS, 5)[np.array(rows)]
    chex.assert_trees_all_equal(compute_group_max_difference(MESSAGES[rows], GROUPS[rows], 5), expected)


def test_gradient_reaches_group_maximum_and_skips_empty_groups():
    gradient = jax.grad(lambda messages: compute_group_max_difference(messages, GROUPS, 5)[0, 0, 0])(MESSAGES)
    assert gradient[..., 0].tolist() == [[-1, 0], [1, 0], [0, 0]]


def test_group_indices_are_disjoint_across_kinds_and_padding():
    pairs = PairInputs(*[None] * len(PairInputs._fields))._replace(
        box=np.zeros((5, 4)),
        person_box=np.array([0, 1, 3]),
        image=np.array([0, 0, 3, -1]),
        person=np.array([0, 1, 2, 0]),
        object_box=np.array([2, 2, 4, 0]),
    )
    groups, group_count = compute_group_indices(pairs)
    dense_groups = np.unique(groups, return_inverse=True)[1].reshape(4, 3)
    assert dense_groups.tolist() == [[0, 3, 5], [1, 3, 5], [2, 4, 6], [7] * 3]
    assert groups.max() < group_count
