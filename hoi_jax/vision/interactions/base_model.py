"""Runs the model of `detect` on stored boxes and features, as the base model of the config `finetune_image`."""

import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

import numpy as np
from jaxtyping import Float

from hoi_jax.boxes import box_area
from hoi_jax.data.extractor_config import Recipe, join_revision
from hoi_jax.data.images.dataset import load_appearance
from hoi_jax.data.images.pairing import CandidatePairs
from hoi_jax.errors import InputError
from hoi_jax.records import NO_OBJECT, Vocabulary
from hoi_jax.vision import require_vision_extra
from hoi_jax.vision.class_names import get_coco_name
from hoi_jax.vision.detections import select_detections
from hoi_jax.vision.interactions import scoring, weights_io
from hoi_jax.vision.interactions.box_prior import load_box_priors
from hoi_jax.vision.interactions.captions import NO_INTERACTION, format_caption
from hoi_jax.vision.interactions.evidence import EvidenceBuilder, PairEvidence, normalize_vectors
from hoi_jax.vision.interactions.fusion import EMBEDDING_NORM, compute_logit
from hoi_jax.vision.interactions.settings import DEFAULT_SIGLIP
from hoi_jax.vision.interactions.suppression import find_distinct_rows

_NO_OBJECT_PRIOR = 0.1  # the initial probability of a verb without an object, which `detect` does not score


def build_archive(directory: Path | None, vocabulary: Vocabulary, recipe: Recipe | None) -> bytes:
    """Implements `build_base_archive`: packs the weights with the embedding of every caption that a run needs."""
    require_vision_extra()
    from hoi_jax.vision.interactions import model  # PyTorch is slow to import.

    directory, name = directory or weights_io.WEIGHTS_DIRECTORY, DEFAULT_SIGLIP
    if not (directory / "fusion.npz").is_file():
        raise InputError(f"network.finetune.weights={directory} is not an output of build_weights.")
    if recipe and recipe.appearance:
        name = join_revision(recipe.appearance.backbone, recipe.appearance.backbone_revision)
    try:
        if recipe and not recipe.appearance:
            raise InputError("The features of `data` do not record their backbone.")
        siglip = model.Siglip(name)
    except InputError as error:
        if not recipe:
            raise
        raise InputError(
            f"{error} model.network=finetune takes SigLIP's features. Prepare the output of `hoi-jax detect`, or "
            f"extract with `backbone={DEFAULT_SIGLIP}`, or set model.appearance=False."
        ) from None
    weights = weights_io.load_fusion_weights(directory, siglip.digest)
    builder = EvidenceBuilder(*load_box_priors(directory), siglip, weights.caption_embeddings)
    objects = (*builder.object_classes, *map(get_coco_name, vocabulary.objects))
    verbs = (*builder.hico.verbs, *builder.roles.verbs, *vocabulary.verbs)
    captions = [(NO_INTERACTION, name) for name in objects] + [(verb, "") for verb in (*verbs, NO_INTERACTION)]
    builder.embed_captions([*sorted(builder.hico.classes | builder.roles.classes), *captions])
    with TemporaryDirectory(prefix="hoi-jax-") as temporary_directory:
        copy = Path(temporary_directory, "weights")
        for name in weights_io.BOX_MODEL_NAMES:
            shutil.copytree(directory / name, copy / name)
        weights_io.save_fusion_weights(weights, copy, siglip.digest)
        return Path(shutil.make_archive(str(copy), "zip", copy)).read_bytes()


class DetectBaseModel:
    """Implements `BaseModel`. The arguments are those of `load_base_model`.

    Features are stored for boxes, so the embedding of a pair or a picture is approximated by those of its boxes.
    """

    def __init__(self, archive: bytes, vocabulary: Vocabulary, feature_width: int) -> None:
        with TemporaryDirectory(prefix="hoi-jax-") as directory:
            try:
                ZipFile(io.BytesIO(archive)).extractall(directory)
            except BadZipFile as error:
                raise InputError(f"The run's base model is corrupt: {error}.") from None
            self._weights = weights_io.load_fusion_weights(Path(directory))
            self._builder = EvidenceBuilder(*load_box_priors(Path(directory)), None, self._weights.caption_embeddings)
        self._verbs, self._feature_width, builder = vocabulary.verbs, feature_width, self._builder
        # A caption for each verb and object class would take minutes to embed.
        verb_embeddings = builder.embed_captions([(verb, "") for verb in (*self._verbs, NO_INTERACTION)])
        self._directions = verb_embeddings[:-1] - verb_embeddings[-1]
        self.class_vectors = builder.embed_object_classes(list(map(get_coco_name, vocabulary.objects)))
        known_verbs = *builder.hico.verbs, *builder.roles.verbs
        self.feature_count = len(self._verbs) + len(known_verbs)
        captions, known_captions = (
            [format_caption(verb, "") for verb in verbs] for verbs in (self._verbs, known_verbs)
        )
        self.is_known = np.outer(np.not_equal(vocabulary.objects, NO_OBJECT), np.isin(captions, known_captions))
        self.appearance_mean, self.appearance_scale = np.zeros(feature_width), 1.0
        if self._weights.heads["role"].probe.size:  # The statistics are of the same SigLIP.
            self.appearance_mean = self._weights.embedding_mean
            self.appearance_scale = self._weights.embedding_scale / EMBEDDING_NORM

    def compute_pair_features(self, candidates: CandidatePairs) -> Float[np.ndarray, "pairs features"]:
        """See `BaseModel.compute_pair_features`."""
        boxes = select_detections(candidates.detections, candidates.detection_index)
        boxes = boxes._replace(class_name=np.array(list(map(get_coco_name, boxes.class_name))))
        rows = find_distinct_rows(boxes)
        evidence = self._builder.run_box_models(select_detections(boxes, rows))
        if self._feature_width:
            features = load_appearance(candidates.detections, self._feature_width)[candidates.detection_index[rows]]
            evidence = _add_embeddings(evidence, features)
        scores = self._score_verbs(evidence)
        people = rows[: len(scores)]
        # A duplicate box has scores of 0. A person without an object has each known verb's maximum over the objects.
        table = np.zeros((len(boxes.box), len(boxes.box), scores.shape[2]), np.float32)
        table[people[:, None], rows], table[people, people] = scores, scores.max(axis=1)
        table[people, people, : len(self._verbs)] = _NO_OBJECT_PRIOR * boxes.score[people, None]
        pair_features = table[candidates.person_box[candidates.person], candidates.object_box]
        pair_features[:, : len(self._verbs)] = compute_logit(pair_features[:, : len(self._verbs)])
        return pair_features

    def _score_verbs(self, evidence: PairEvidence) -> scoring.Probabilities:
        """Returns the probabilities of the run's verbs, followed by those of the known verbs."""
        inputs, roles = (self._builder, self._weights, evidence), self._builder.roles.verbs
        directions = np.broadcast_to(self._directions, (len(evidence.detections.box), *self._directions.shape))
        scores, role_scores = scoring.score_custom_verbs(*inputs, self._verbs, directions), scoring.score_roles(*inputs)
        for column, verb in enumerate(self._verbs):
            if verb in roles:  # Several roles have the same caption.
                scores[..., column] = role_scores[..., roles.index(verb)]
        hico_scores = scoring.score_hico_verbs(*inputs) * np.not_equal(self._builder.hico.verbs, NO_INTERACTION)
        return np.concatenate([scores, hico_scores, role_scores], axis=2)


def _add_embeddings(evidence: PairEvidence, features: Float[np.ndarray, "boxes width"]) -> PairEvidence:
    person_count = len(evidence.person_embedding)
    weighted = features * np.sqrt(box_area(evidence.detections.box))[:, None]
    return evidence._replace(
        has_appearance=np.ones_like(evidence.has_appearance),
        pair_embedding=normalize_vectors(weighted[:person_count, None] + weighted),
        person_embedding=features[:person_count],
        image_embedding=normalize_vectors(weighted.sum(axis=0)),
    )
