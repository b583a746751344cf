"""Action prediction modules (ACP, Sec. 3.3), which map pair features to a log-probability per verb slot.

Each object class allows few verbs, so a pair is scored on a short row of slots instead of on every verb. A head's
`slots` lists the verbs of each object class (see `build_slot_table`). Without object classes, pass one row that
contains every verb.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hoi_jax.image.inputs import AnyArray
from hoi_jax.layers import Dense

type PairFeatures = Float[AnyArray, "pairs width"]
type ObjectClasses = Int[AnyArray, " pairs"]  # the row of `slots` for each pair

LOG_ZERO = -1e9  # Finite, so that masked terms have finite gradients.


class VerbScores(NamedTuple):
    """The output of every head."""

    log_prob: Float[Array, "pairs slots"]  # log p(a | X); undefined in a padding slot
    # Eq. 8 for each slot that contains an anchor, and LOG_ZERO for the others. The last column is "other".
    anchor_log_prob: Float[Array, "pairs slots+1"] | None = None
    # log(1 - p(a | X)). Near p = 1, float32 cannot recover it or its gradient from `log_prob`.
    log_complement: Float[Array, "pairs slots"] | None = None


def build_slot_table(allowed: Bool[np.ndarray, "objects choices"]) -> Int[np.ndarray, "objects slots"]:
    """Converts a mask to a table of column indices.

    Args:
        allowed: Whether each object class allows each verb.

    Returns:
        The allowed columns of each row in ascending order, padded with -1.
    """
    slot_count = max(1, allowed.sum(axis=1).max(initial=0))
    columns = np.argsort(~allowed, axis=1, kind="stable")[:, :slot_count]
    return np.where(np.take_along_axis(allowed, columns, axis=1), columns, -1).astype(np.int32)


def total_log_probability(
    anchor_log_prob: Float[AnyArray, "*batch anchors"], conditional_log_prob: Float[AnyArray, "*batch anchors verbs"]
) -> Float[Array, "*batch verbs"]:
    """Applies the law of total probability (Eq. 10) in log space.

    Args:
        anchor_log_prob: log p(i | X).
        conditional_log_prob: log p(j | i, X).

    Returns:
        log sum_i p(i | X) p(j | i, X).
    """
    return jax.nn.logsumexp(anchor_log_prob[..., None] + conditional_log_prob, axis=-2)


def _gather_columns(values: PairFeatures, table: Int[np.ndarray, "objects ..."], object_class: ObjectClasses) -> Array:
    """Returns for each pair the columns in its object's row of `table`, with LOG_ZERO for an index of -1."""
    columns = jnp.asarray(table.reshape(len(table), -1))[object_class]
    gathered = jnp.take_along_axis(values, jnp.maximum(columns, 0), axis=1, mode="promise_in_bounds")
    return jnp.where(columns >= 0, gathered, LOG_ZERO).reshape(values.shape[0], *table.shape[1:])


class LogitHead(nn.Module):
    """The No-Frills baseline (Eq. 4), whose input is already one logit per verb."""

    slots: Int[np.ndarray, "objects slots"]  # the verb in each slot, or -1

    def __call__(self, logits: Float[AnyArray, "pairs verbs"], object_class: ObjectClasses) -> VerbScores:
        """Returns the scores of the slots of each pair's `object_class`."""
        slot_logits = _gather_columns(logits, self.slots, object_class)
        return VerbScores(nn.log_sigmoid(slot_logits), log_complement=nn.log_sigmoid(-slot_logits))


class FlatHead(nn.Module):
    """The modified baseline (Eq. 7): an independent sigmoid per verb."""

    slots: Int[np.ndarray, "objects slots"]  # the verb in each slot, or -1

    @nn.compact
    def __call__(self, features: PairFeatures, object_class: ObjectClasses) -> VerbScores:
        """Returns the scores of the slots of each pair's `object_class`."""
        return LogitHead(self.slots)(Dense(int(self.slots.max()) + 1, name="verbs")(features), object_class)


class _AnchorHead(nn.Module):
    """The base class of the heads with an anchor softmax. A choice is one entry of an object class's softmax."""

    slots: Int[np.ndarray, "objects slots"]  # the verb in each slot, or -1
    anchors: Int[np.ndarray, " anchors"]  # the verb of each anchor
    # False excludes the anchors that an object class does not allow from its softmax, which shortens Eq. 10's sum.
    all_anchors: bool = False

    @property
    def choices(self) -> Int[np.ndarray, "objects choices"]:
        """The entries of each object class's softmax, as indices into the anchors followed by "other"."""
        allowed = (self.slots[:, :, None] == self.anchors).any(axis=1) | self.all_anchors
        return build_slot_table(np.column_stack([allowed, np.ones(len(allowed), bool)]))

    @property
    def is_anchor(self) -> Bool[np.ndarray, "objects slots"]:
        return np.isin(self.slots, self.anchors)

    @property
    def choice_matches_slot(self) -> Bool[np.ndarray, "objects choices slots_and_other"]:
        """Whether each choice is the anchor in each slot. The appended slot is "other"."""
        other_verb = self.slots.max() + 1
        choice_verb = np.where(self.choices >= 0, np.append(self.anchors, other_verb)[self.choices], -2)
        return choice_verb[:, :, None] == np.insert(self.slots, self.slots.shape[1], other_verb, axis=1)[:, None]

    def _compute_anchor_softmax(self, features: PairFeatures, object_class: ObjectClasses) -> tuple[Array, Array]:
        """Returns the log-probabilities of Eq. 8, indexed by choice and by slot."""
        logits = Dense(len(self.anchors) + 1, name="anchors")(features)
        by_choice = nn.log_softmax(_gather_columns(logits, self.choices, object_class))
        matches = self.choice_matches_slot
        slot_choices = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        return by_choice, _gather_columns(by_choice, slot_choices, object_class)

    def _merge_anchors(
        self, regular: VerbScores, by_choice: Array, by_slot: Array, object_class: ObjectClasses
    ) -> VerbScores:
        """Eq. 11: an anchor's probability comes from the softmax, and its complement from the other choices."""
        is_anchor = jnp.asarray(self.is_anchor)[object_class]
        matches = jnp.asarray(self.choice_matches_slot[..., :-1])[object_class]
        complement = total_log_probability(by_choice, jnp.where(matches, LOG_ZERO, 0))
        log_prob = jnp.where(is_anchor, by_slot[:, :-1], regular.log_prob)
        return VerbScores(log_prob, by_slot, jnp.where(is_anchor, complement, regular.log_complement))


class MultiTaskHead(_AnchorHead):
    """Table 2 (B): the flat head, with the anchor softmax only as an auxiliary training task."""

    @nn.compact
    def __call__(self, features: PairFeatures, object_class: ObjectClasses) -> VerbScores:
        """Returns the scores of the slots of each pair's `object_class`."""
        flat_scores = FlatHead(self.slots, name="flat")(features, object_class)
        return flat_scores._replace(anchor_log_prob=self._compute_anchor_softmax(features, object_class)[1])


class TwoStreamHead(_AnchorHead):
    """Table 2 (C): a softmax over the anchors, and independent sigmoids for the regular verbs."""

    @nn.compact
    def __call__(self, features: PairFeatures, object_class: ObjectClasses) -> VerbScores:
        """Returns the scores of the slots of each pair's `object_class`."""
        flat_scores = FlatHead(self.slots, name="flat")(features, object_class)
        return self._merge_anchors(flat_scores, *self._compute_anchor_softmax(features, object_class), object_class)


class HierarchicalHead(_AnchorHead):
    """Eq. 8-11: a softmax over the anchors, and a sigmoid for each regular verb conditioned on each anchor."""

    groups: Bool[np.ndarray, "anchors+1 verbs"] | None = None  # Eq. 3: p(j | i, X) is 0 outside i's group

    @property
    def columns(self) -> Int[np.ndarray, "objects choices slots"]:
        """The output column of the group layer for each p(j | i, X). An (i, j) that no object class uses has none."""
        anchor, verb = np.broadcast_arrays(self.choices[:, :, None], self.slots[:, None, :])
        is_used = (anchor >= 0) & (verb >= 0) & ~self.is_anchor[:, None, :]
        if self.groups is not None:  # A verb without training samples belongs to every group.
            is_used &= (self.groups | ~self.groups.any(axis=0))[anchor, verb]
        columns = np.full(is_used.shape, -1, np.int32)
        columns[is_used] = np.unique((anchor * (self.slots.max() + 1) + verb)[is_used], return_inverse=True)[1]
        return columns

    @nn.compact
    def __call__(self, features: PairFeatures, object_class: ObjectClasses) -> VerbScores:
        """Returns the scores of the slots of each pair's `object_class`."""
        by_choice, by_slot = self._compute_anchor_softmax(features, object_class)
        columns = self.columns
        logits = _gather_columns(Dense(max(1, int(columns.max()) + 1), name="groups")(features), columns, object_class)
        log_prob = total_log_probability(by_choice, nn.log_sigmoid(logits))  # Eq. 9 and 10
        log_complement = total_log_probability(by_choice, nn.log_sigmoid(-logits))
        return self._merge_anchors(VerbScores(log_prob, None, log_complement), by_choice, by_slot, object_class)
