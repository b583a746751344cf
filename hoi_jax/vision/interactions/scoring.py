"""Applies the fusion heads: the probabilities of V-COCO's roles, HICO-DET's verbs, and any other verbs."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from hoi_jax.vision.interactions.captions import NO_INTERACTION, format_caption
from hoi_jax.vision.interactions.evidence import CAPTION_FEATURE_COUNT, EvidenceBuilder, Features, PairEvidence
from hoi_jax.vision.interactions.fusion import normalize_over_objects
from hoi_jax.vision.interactions.weights_io import FusionWeights

# A general verb is at least as probable as a verb that entails it, which the similarity of captions cannot express.
_ENTAILING_VERBS = {
    "touch": ("hold", "carry", "sit_on", "lie_on", "stand_on", "ride", "wear", "pet", "hug", "push", "type_on"),
    "use": ("ride", "drink_with", "cut_with", "eat_with", "hit_with", "talk_on", "text_on", "work_on", "operate"),
    **dict.fromkeys(("grasp", "grip", "handle"), ("hold",)),
}

type Probabilities = Float[np.ndarray, "people boxes verbs"]  # 0 for a triplet that is not in the vocabulary


def score_roles(builder: EvidenceBuilder, weights: FusionWeights, evidence: PairEvidence) -> Probabilities:
    """Scores V-COCO's roles. A role has one object, so a person's objects compete.

    Args:
        builder: The source of `evidence`.
        weights: The fitted heads.
        evidence: One picture's model outputs.

    Returns:
        A column for each of `builder.roles.verbs`.
    """
    logits = _compute_logits(weights, "role", builder.build_role_features(evidence), evidence)
    return normalize_over_objects(np.where(evidence.role_prior > 0, logits, -np.inf))


def score_hico_verbs(builder: EvidenceBuilder, weights: FusionWeights, evidence: PairEvidence) -> Probabilities:
    """Scores HICO-DET's verbs.

    V-COCO's photos are cluttered and labeled more completely than HICO-DET's, so a verb that implies a role takes that
    role's probability, scaled by its own probability relative to the best verb that implies the role.

    Args:
        builder: The source of `evidence`.
        weights: The fitted heads.
        evidence: One picture's model outputs.

    Returns:
        A column for each of `builder.hico.verbs`.
    """
    logits = _compute_logits(weights, "hico", builder.build_hico_features(evidence), evidence)
    probabilities = expit(logits) * (evidence.hico_prior > 0)
    ranks = np.array([builder.get_role_map(name) for name in evidence.known_classes])
    implies = (ranks > 0) & (ranks == ranks.max(axis=2, keepdims=True))  # each verb's most specific role
    factors = score_roles(builder, weights, evidence) / ((probabilities[..., None] * implies).max(axis=2) + 1e-12)
    return probabilities * np.where(implies.any(axis=2), np.einsum("pbr,bvr->pbv", factors, implies), 1)


def score_custom_verbs(
    builder: EvidenceBuilder,
    weights: FusionWeights,
    evidence: PairEvidence,
    verbs: Sequence[str],
    directions: Float[np.ndarray, "boxes verbs width"] | None = None,
) -> Probabilities:
    """Scores any verbs with every object: by a box model if it has the same caption, and otherwise by analogy.

    Args:
        builder: The source of `evidence`.
        weights: The fitted heads.
        evidence: One picture's model outputs.
        verbs: Canonical English verbs.
        directions: A substitute for the result of `compute_directions`, which embeds a caption for each class.

    Returns:
        A column for each of `verbs`.
    """
    names = evidence.detections.class_name.tolist()
    if directions is None:
        directions = builder.compute_directions(verbs, names, np.ones((len(names), len(verbs)), bool))
    features = builder.build_analogy_features(evidence, verbs, directions)
    probabilities = expit(_compute_logits(weights, "analogy", features, evidence))
    probabilities[..., np.equal(verbs, NO_INTERACTION)] = 0
    for prior, score in ((builder.roles, score_roles), (builder.hico, score_hico_verbs)):
        known = score(builder, weights, evidence)
        for box, name in enumerate(evidence.known_classes):
            columns = {format_caption(v, name): i for i, v in enumerate(prior.verbs) if (v, name) in prior.classes}
            for index, verb in enumerate(verbs):
                if (column := columns.get(format_caption(verb, name))) is not None:
                    probabilities[:, box, index] = known[:, box, column]
                for other in _ENTAILING_VERBS.get(verb, ()):
                    if (column := columns.get(format_caption(other, name))) is not None:
                        probabilities[:, box, index] = np.maximum(probabilities[:, box, index], known[:, box, column])
    return probabilities * ~np.eye(*probabilities.shape[:2], dtype=bool)[..., None]


def _compute_logits(weights: FusionWeights, name: str, features: Features, evidence: PairEvidence) -> np.ndarray:
    """Pairs without embeddings use a head that was fitted without them, so they are calibrated too."""
    head, box_head = weights.heads[name], weights.heads[f"{name}_boxes"]
    logits = features @ head.weights
    box_logits = features[..., :-CAPTION_FEATURE_COUNT] @ box_head.weights
    if head.verb_bias.size:
        logits, box_logits = logits + head.verb_bias, box_logits + box_head.verb_bias
    if head.probe.size:
        logits += (weights.standardize_embeddings(evidence.person_embedding) @ head.probe)[:, None]
    return np.where(evidence.has_appearance[..., None], logits, box_logits)
