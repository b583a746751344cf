"""Runs the box models and SigLIP on a picture's pairs, and builds the inputs of the fusion heads."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.interactions.box_prior import BoxPrior
from hoi_jax.vision.interactions.captions import NO_INTERACTION, format_caption
from hoi_jax.vision.interactions.fusion import compute_logit
from hoi_jax.vision.pictures import Picture
from hoi_jax.vocabularies import translate_hico_class

CAPTION_FEATURE_COUNT = 3  # They are the last features.
_CAPTION_SCALE = 30.0  # brings a difference of cosine similarities to about unit scale
_ANALOGY_TEMPERATURE = 0.1

type Features = Float[np.ndarray, "people boxes verbs features"]


class PairEvidence(NamedTuple):
    """The models' outputs for every person and box of one picture. Embeddings have unit norm, or are 0."""

    detections: ImageDetections  # people first
    known_classes: list[str]  # each box's class or, if the box models lack it, the most similar one that they have
    hico_prior: Float[np.ndarray, "people boxes hico_verbs"]
    role_prior: Float[np.ndarray, "people boxes roles"]
    has_appearance: Bool[np.ndarray, "people boxes"]
    pair_embedding: Float[np.ndarray, "people boxes width"]
    person_embedding: Float[np.ndarray, "people width"]
    image_embedding: Float[np.ndarray, " width"]


class EvidenceBuilder:
    """The frozen inputs of the fusion heads.

    Args:
        hico: The box model of HICO-DET's verbs.
        roles: The box model of V-COCO's roles.
        siglip: A `Siglip`.
        caption_embeddings: Precomputed embeddings by caption. Other captions are added on first use.

    Attributes:
        object_classes: The classes of the HICO-DET model, sorted.
    """

    def __init__(self, hico: BoxPrior, roles: BoxPrior, siglip: Any, caption_embeddings: dict[str, np.ndarray]) -> None:
        self.hico, self.roles, self.siglip, self.caption_embeddings = hico, roles, siglip, caption_embeddings
        self.object_classes = sorted({name for _, name in hico.classes})
        self.get_role_map = cache(self._build_role_map)

    def __call__(self, picture: Picture, detections: ImageDetections, region_count: int) -> PairEvidence:
        """Runs the models.

        Args:
            picture: A photo or a frame.
            detections: The result of `select_distinct_boxes`, with at least one person.
            region_count: The number of most probable pairs that get embeddings.

        Returns:
            Their outputs.
        """
        evidence = self.run_box_models(detections)
        person_count, box_count = evidence.has_appearance.shape
        is_interaction = np.not_equal(self.hico.verbs, NO_INTERACTION)
        interaction = np.maximum(evidence.hico_prior[..., is_interaction].max(axis=2), evidence.role_prior.max(axis=2))
        priority = (interaction * detections.score[:person_count, None] * detections.score).ravel()
        selected = np.argsort(-priority, kind="stable")[: min(region_count, np.count_nonzero(priority))]
        if not len(selected):
            return evidence
        people, objects = np.divmod(selected, box_count)
        boxes, single = np.vstack([detections.box, [0, 0, *picture.size]]), np.r_[np.arange(person_count), box_count]
        # A region is the union of two boxes.
        regions = np.stack([boxes[np.r_[people, single]], boxes[np.r_[objects, single]]], axis=1)
        embeddings = self.siglip.embed_regions(picture, regions)
        evidence.has_appearance[people, objects] = True
        evidence.pair_embedding[people, objects] = embeddings[: len(selected)]
        return evidence._replace(person_embedding=embeddings[len(selected) : -1], image_embedding=embeddings[-1])

    def run_box_models(self, detections: ImageDetections) -> PairEvidence:
        """Runs only the box models.

        Args:
            detections: The result of `select_distinct_boxes`, with at least one person.

        Returns:
            Their outputs, with embeddings of 0.
        """
        known_classes = list(map(self._find_known_class, detections.class_name.tolist()))
        hico, roles = (
            prior(detections._replace(class_name=np.array(known_classes))) for prior in (self.hico, self.roles)
        )
        shape, width = hico.shape[:2], len(self.embed_captions([(NO_INTERACTION, PERSON)])[0])
        embeddings = (np.zeros((*shape[:rank], width), np.float32) for rank in (2, 1, 0))
        return PairEvidence(detections, known_classes, hico, roles, np.zeros(shape, bool), *embeddings)

    def embed_captions(self, classes: Sequence[tuple[str, str]]) -> Float[np.ndarray, "classes width"]:
        """Embeds the captions of some classes, and caches them.

        Args:
            classes: (verb, object class) pairs.

        Returns:
            A unit vector for each.
        """
        texts = [format_caption(*pair) for pair in classes]
        if new_texts := [text for text in dict.fromkeys(texts) if text not in self.caption_embeddings]:
            self.caption_embeddings.update(zip(new_texts, self.siglip.embed_captions(new_texts), strict=True))
        return np.array([self.caption_embeddings[text] for text in texts], np.float32)

    def embed_object_classes(self, names: Sequence[str]) -> Float[np.ndarray, "classes width"]:
        """Embeds object classes, relative to the mean of the known ones.

        Args:
            names: Class names.

        Returns:
            A unit vector for each.
        """
        mean = self.embed_captions([(NO_INTERACTION, name) for name in self.object_classes]).mean(axis=0)
        return normalize_vectors(self.embed_captions([(NO_INTERACTION, name) for name in names]) - mean)

    def build_role_features(self, evidence: PairEvidence) -> Features:
        """Builds the features of V-COCO's roles, from both box models.

        Args:
            evidence: One picture's model outputs.

        Returns:
            The input of the role head.
        """
        hico_prior, is_implied = self.translate_hico_prior(evidence)
        priors = [compute_logit(evidence.role_prior), compute_logit(hico_prior) * is_implied, is_implied]
        return _stack_features(evidence, priors, self.get_directions(self.roles, evidence))

    def build_hico_features(self, evidence: PairEvidence, as_roles: bool = False) -> Features:
        """Builds the features of HICO-DET's verbs, from its box model only.

        Args:
            evidence: One picture's model outputs.
            as_roles: Whether to describe the roles that the verbs imply instead, since only roles have labels.

        Returns:
            The input of the HICO-DET head.
        """
        prior = self.translate_hico_prior(evidence)[0] if as_roles else evidence.hico_prior
        directions = self.get_directions(self.roles if as_roles else self.hico, evidence)
        return _stack_features(evidence, [compute_logit(prior)], directions)

    def build_analogy_features(
        self, evidence: PairEvidence, verbs: Sequence[str], directions: Float[np.ndarray, "boxes verbs width"]
    ) -> Features:
        """Builds the features of verbs that the box models lack, from each object's known verbs of similar meaning.

        Args:
            evidence: One picture's model outputs.
            verbs: The verbs. A known verb with the same caption is not used, so a role can stand for an unknown verb.
            directions: The result of `compute_directions` for `verbs`.

        Returns:
            The input of the analogy head.
        """
        known_verbs, known_count = [*self.hico.verbs, *self.roles.verbs], len(self.hico.verbs) + len(self.roles.verbs)
        embeddings = self.embed_captions([(verb, "") for verb in (*known_verbs, *verbs)])
        embeddings = normalize_vectors(embeddings - embeddings[:known_count].mean(axis=0))
        captions, known_captions = ([format_caption(verb, "") for verb in names] for names in (verbs, known_verbs))
        is_known = np.hstack([prior.get_class_mask(evidence.known_classes) for prior in (self.hico, self.roles)])
        is_other_verb = np.not_equal.outer(captions, known_captions) & np.not_equal(known_verbs, NO_INTERACTION)
        is_usable = is_known[:, None] & is_other_verb
        similarity = np.where(is_usable, embeddings[known_count:] @ embeddings[:known_count].T, -1)
        weights = softmax(similarity / _ANALOGY_TEMPERATURE, axis=2) * is_usable
        prior = np.concatenate([evidence.hico_prior, evidence.role_prior], axis=2)
        any_logit = compute_logit((prior[:, :, None] * is_usable).max(axis=3))
        similar_logit, closeness = (
            compute_logit(np.einsum("bvk,pbk->pbv", weights, prior)),
            similarity.max(axis=2).clip(0),
        )
        # Whether the verb suits the object, as "eating something" is nearer to a pizza than to a chair.
        affinity = self.embed_object_classes(evidence.detections.class_name.tolist()) @ embeddings[known_count:].T
        priors = any_logit, similar_logit, closeness, closeness * similar_logit, affinity
        return _stack_features(evidence, priors, directions)

    def translate_hico_prior(self, evidence: PairEvidence) -> tuple[np.ndarray, Bool[np.ndarray, "boxes roles"]]:
        """Maps the HICO-DET prior to V-COCO's roles.

        Args:
            evidence: One picture's model outputs.

        Returns:
            For each pair and role, the highest prior of a verb that implies it, and whether any verb does.
        """
        implies = np.array([self.get_role_map(name) for name in evidence.known_classes]) > 0
        return (evidence.hico_prior[..., None] * implies).max(axis=2), implies.any(axis=1)

    def get_directions(self, prior: BoxPrior, evidence: PairEvidence) -> Float[np.ndarray, "boxes verbs width"]:
        """Applies `compute_directions` to the classes of one box model.

        Args:
            prior: `hico` or `roles`.
            evidence: One picture's model outputs.

        Returns:
            The directions, which are 0 for a class that the model lacks.
        """
        names = evidence.known_classes
        return self.compute_directions(prior.verbs, names, prior.get_class_mask(names))

    def compute_directions(
        self, verbs: Sequence[str], object_classes: Sequence[str], mask: Bool[np.ndarray, "boxes verbs"]
    ) -> Float[np.ndarray, "boxes verbs width"]:
        """Subtracts the embedding of "a person and an OBJECT" from that of each caption, which isolates the verb.

        Args:
            verbs: The verb of each column.
            object_classes: The class of each box.
            mask: The entries to compute.

        Returns:
            The differences, or 0 outside `mask`.
        """
        neutral = self.embed_captions([(NO_INTERACTION, name) for name in object_classes])
        directions = np.zeros((*mask.shape, neutral.shape[1]), np.float32)
        if classes := [(verbs[verb], object_classes[box]) for box, verb in np.argwhere(mask)]:
            directions[mask] = self.embed_captions(classes) - neutral[mask.nonzero()[0]]
        return directions

    def _build_role_map(self, object_class: str) -> np.ndarray:
        """Returns (HICO-DET verbs, roles) ranks: 0 unless the verb implies the role; higher if more specific."""
        ranks = np.zeros((len(self.hico.verbs), len(self.roles.verbs)), int)
        for row, verb in enumerate(self.hico.verbs):
            implied = translate_hico_class((verb, object_class)) if (verb, object_class) in self.hico.classes else ()
            for rank, (role, _) in enumerate(filter(self.roles.classes.__contains__, implied), 1):
                ranks[row, self.roles.verbs.index(role)] = rank
        return ranks

    def _find_known_class(self, name: str) -> str:
        if name in self.object_classes or name == PERSON:
            return name
        candidates = [other for other in self.object_classes if other != PERSON]
        embeddings = self.embed_captions([(NO_INTERACTION, other) for other in (*candidates, name)])
        return candidates[np.argmax(embeddings[:-1] @ embeddings[-1])]


def _stack_features(
    evidence: PairEvidence, priors: Sequence[np.ndarray], directions: Float[np.ndarray, "boxes verbs width"]
) -> Features:
    """Returns `priors`, the detector scores, a constant, and the caption matches of the pair, person and picture."""
    object_score = evidence.detections.score[:, None]
    scores = object_score, object_score[: len(evidence.person_embedding), None]
    matches = (
        np.einsum("pbw,bvw->pbv", evidence.pair_embedding, directions),
        np.einsum("pw,bvw->pbv", evidence.person_embedding, directions),
        directions @ evidence.image_embedding,
    )
    columns = [*priors, *(np.log(score + 1e-6) for score in scores), *map(compute_logit, scores), 1.0]
    return np.stack(np.broadcast_arrays(*columns, *(_CAPTION_SCALE * match for match in matches)), axis=-1)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scales `vectors` to unit norm along the last axis. A zero vector stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
