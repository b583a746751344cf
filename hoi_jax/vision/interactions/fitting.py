"""Fits the fusion heads on labeled photos."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from zlib import crc32

import numpy as np

from hoi_jax.boxes import box_iou
from hoi_jax.records import Interactions
from hoi_jax.vision.interactions.captions import NO_INTERACTION, format_caption
from hoi_jax.vision.interactions.evidence import CAPTION_FEATURE_COUNT, EvidenceBuilder, PairEvidence
from hoi_jax.vision.interactions.fusion import EMBEDDING_NORM, Examples, fit_head
from hoi_jax.vision.interactions.weights_io import FusionWeights

_MIN_IOU = 0.5
_MIN_PRIOR_LOGIT = -7.0  # Negatives below it are numerous, and contribute almost nothing to the likelihood.


def fit_fusion_weights(builder: EvidenceBuilder, photos: Iterable[PairEvidence], truth: Interactions) -> FusionWeights:
    """Fits every head, with and without appearance.

    Args:
        builder: The source of `photos`. Its box models must not have been trained on them.
        photos: The model outputs of each photo.
        truth: Their V-COCO roles, under the same image names.

    Returns:
        The heads, with the caption embeddings of both box models.
    """
    rows: dict[str, list[Examples]] = defaultdict(list)
    embeddings: list[np.ndarray] = []
    for evidence in photos:
        for name, examples in _build_examples(builder, evidence, truth):
            rows[name].append(examples._replace(person=examples.person + len(embeddings)))
        embeddings.extend(evidence.person_embedding)
    classes = sorted(builder.hico.classes | builder.roles.classes)
    builder.embed_captions([*classes, *((NO_INTERACTION, name) for _, name in classes)])
    scale = EMBEDDING_NORM / np.sqrt(np.var(embeddings, axis=0).sum() + 1e-12)
    weights = FusionWeights({}, np.mean(embeddings, axis=0), float(scale), builder.caption_embeddings)
    people = weights.standardize_embeddings(np.array(embeddings))
    for name, chunks in rows.items():
        examples = Examples(*map(np.concatenate, zip(*chunks, strict=True)))
        verb_count = len(builder.roles.verbs) if name == "role" else 0
        box_examples = examples._replace(features=examples.features[:, :-CAPTION_FEATURE_COUNT])
        weights.heads[name] = fit_head(examples, people if verb_count else people[:, :0], verb_count)
        weights.heads[f"{name}_boxes"] = fit_head(box_examples, people[:, :0], verb_count)
    return weights


def _build_examples(
    builder: EvidenceBuilder, evidence: PairEvidence, truth: Interactions
) -> Iterator[tuple[str, Examples]]:
    """Yields each head's rows. As in V-COCO's protocol, a box whose nearest person is unlabeled is ignored."""
    image, boxes = truth.images.index(evidence.detections.image), evidence.detections.box[:, None]
    is_true, people = truth.image == image, boxes[: len(evidence.person_embedding)]
    human_iou, ignored_iou = (
        box_iou(people, truth.human[is_true]),
        box_iou(people, truth.ignore_box[truth.ignore_image == image]),
    )
    is_labeled = human_iou.max(axis=1, initial=0) >= ignored_iou.max(axis=1, initial=0)
    matches = human_iou >= _MIN_IOU, box_iou(boxes, truth.object[is_true]) >= _MIN_IOU
    labels = np.einsum("pt,bt,tv->pbv", *matches, truth.verb[is_true, None] == np.array(builder.roles.verbs, object))
    is_role, is_implied = evidence.role_prior > 0, builder.translate_hico_prior(evidence)[1]
    is_implausible = np.array([_sample_implausible_roles(builder, name) for name in evidence.known_classes])
    is_described = builder.roles.get_class_mask(evidence.known_classes) | is_implausible
    directions = builder.compute_directions(builder.roles.verbs, evidence.known_classes, is_described)
    for name, features, mask in (
        ("role", builder.build_role_features(evidence), is_role),
        ("hico", builder.build_hico_features(evidence, as_roles=True), is_role & is_implied),
        (
            "analogy",
            builder.build_analogy_features(evidence, builder.roles.verbs, directions),
            is_role | is_implausible,
        ),
    ):
        mask = mask & is_labeled[:, None, None] & (labels | (features[..., 0] > _MIN_PRIOR_LOGIT))
        person, _, verb = mask.nonzero()
        yield name, Examples(features[mask], labels[mask], verb, person)


@cache
def _sample_implausible_roles(builder: EvidenceBuilder, object_class: str) -> np.ndarray:
    """Selects a quarter of the roles that neither vocabulary has for an object: a user's verb meets every object."""
    classes = builder.hico.classes | builder.roles.classes
    known_captions = {format_caption(verb, name) for verb, name in classes if name == object_class}
    captions = [format_caption(role, object_class) for role in builder.roles.verbs]
    return np.array([text not in known_captions and crc32(text.encode()) % 4 == 0 for text in captions])
