"""The log-linear model that combines box priors, detector scores and appearance into calibrated probabilities."""

from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

EMBEDDING_NORM = 16.0  # of the probe's input; the probe's penalty was chosen at this scale
_BIAS_PENALTY, _PROBE_PENALTY, _WEIGHT_PENALTY = 3.0, 300.0, 0.01  # L2 penalties, chosen on validation photos


class Head(NamedTuple):
    """A logit is `features @ weights + verb_bias[verb] + person_embedding @ probe[:, verb]`."""

    weights: Float[np.ndarray, " features"]
    verb_bias: Float[np.ndarray, " verbs"]  # empty in a head for arbitrary verbs
    probe: Float[np.ndarray, "width verbs"]  # of width 0 in a head without a probe


class Examples(NamedTuple):
    """The training rows of a head. Each is one verb of one pair."""

    features: Float[np.ndarray, "rows features"]
    label: Bool[np.ndarray, " rows"]
    verb: Int[np.ndarray, " rows"]
    person: Int[np.ndarray, " rows"]  # index into the person embeddings


def compute_logit(probabilities: np.ndarray) -> np.ndarray:
    """Converts probabilities to bounded logits.

    Args:
        probabilities: Values from 0 to 1.

    Returns:
        Finite logits.
    """
    return scipy.special.logit(np.clip(probabilities, 1e-5, 1 - 1e-4))


def normalize_over_objects(logits: Float[np.ndarray, "people boxes verbs"]) -> Float[np.ndarray, "people boxes verbs"]:
    """Lets a person's objects compete for each verb.

    Args:
        logits: Relative to "no object", and -inf for an impossible triplet.

    Returns:
        A softmax over the objects and "no object", so the probabilities of one person and verb sum to less than 1.
    """
    return scipy.special.softmax(np.pad(logits, [(0, 0), (0, 1), (0, 0)]), axis=1)[:, :-1]


def fit_head(examples: Examples, person_embeddings: Float[np.ndarray, "people width"], verb_count: int = 0) -> Head:
    """Maximizes the penalized likelihood, which is concave.

    Args:
        examples: The training rows.
        person_embeddings: The probe's centered input; of width 0 for no probe.
        verb_count: If positive, each verb gets a bias and a probe, and the likelihood is that of
            `normalize_over_objects`. Otherwise each row is an independent logistic regression.

    Returns:
        The parameters.
    """
    from scipy.optimize import minimize  # It is slow to import, and `detect` does not need it.

    features, label, verb, person = examples
    width, feature_count = person_embeddings.shape[1], features.shape[1]
    cell = person * verb_count + verb if verb_count else np.arange(len(label))  # Rows of one cell compete.
    cell_count = len(person_embeddings) * verb_count or len(label)
    targets = label / np.maximum(np.bincount(cell, label, cell_count), 1)[cell]
    sizes = feature_count, verb_count, width * verb_count
    penalty = np.repeat([_WEIGHT_PENALTY, _BIAS_PENALTY, _PROBE_PENALTY], sizes)
    # L-BFGS converges faster on parameters of similar curvature.
    scale = (penalty + np.r_[0.02 * np.square(features).sum(axis=0), np.full(sum(sizes[1:]), 10)]) ** -0.5

    def unpack_head(parameters: np.ndarray) -> Head:
        weights, verb_bias, probe = np.split(parameters * scale, np.cumsum(sizes)[:-1])
        return Head(weights, verb_bias, probe.reshape(width, verb_count))

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        head = unpack_head(parameters)
        offsets = (head.verb_bias + person_embeddings @ head.probe).ravel()
        logits = features @ head.weights + (offsets[cell] if verb_count else 0)
        odds = np.exp(np.minimum(logits, 40))
        partition = 1 + np.bincount(cell, odds, cell_count)
        residuals, values = odds / partition[cell] - targets, parameters * scale
        by_person = np.bincount(cell, residuals, cell_count)[: offsets.size].reshape(len(person_embeddings), verb_count)
        gradient = np.r_[features.T @ residuals, by_person.sum(axis=0), (person_embeddings.T @ by_person).ravel()]
        loss = np.log(partition).sum() - targets @ logits + penalty @ np.square(values) / 2
        return float(loss), (gradient + penalty * values) * scale

    return unpack_head(minimize(compute_loss_and_gradient, np.zeros(sum(sizes)), jac=True, method="L-BFGS-B").x)
