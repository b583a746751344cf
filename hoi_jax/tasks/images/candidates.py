"""Builds the candidate pairs of images for one model, and logs the boxes that are dropped."""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np

from hoi_jax.boxes import has_size, require_detections_inside
from hoi_jax.data.images.pairing import CandidatePairs, build_candidate_pairs, select_boxes
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.tasks.images.model import ImageModel

logger = logging.getLogger(__name__)

MAX_PAIRS = 1_000_000  # per image


class CandidateBuilder:
    """Selects and pairs the boxes of one image per call, and counts the dropped boxes.

    Args:
        model: Provides the object classes and the limits in `config.data`.
        keep_ties: See `select_boxes`. Inference sets it, so that file order does not decide which boxes are scored.
    """

    def __init__(self, model: ImageModel, *, keep_ties: bool = False) -> None:
        self._keep_ties, self._uses_image_sizes = keep_ties, model.metadata.uses_image_sizes
        self._min_score, self._max_per_class = model.config.data.min_score, model.config.data.max_per_class
        self._object_indices, self._base_model = model.metadata.class_table.object_indices, model.metadata.base_model
        self._dropped_count, self._unknown_classes, self._images_without_size = 0, Counter[str](), dict[str, None]()

    def __call__(self, image: ImageDetections) -> CandidatePairs:
        """Builds the candidates of one image.

        Args:
            image: The detections.

        Returns:
            The candidate pairs.

        Raises:
            InputError: If the image has more than `MAX_PAIRS` pairs, or no size although the model requires one.
        """
        indices = select_boxes(image, self._min_score, self._max_per_class, self._keep_ties)
        self._dropped_count += len(image.box) - len(indices)
        names = image.class_name[indices].tolist()
        if unknown_names := [name for name in names if name not in self._object_indices and name != PERSON]:
            self._unknown_classes.update(unknown_names)
            indices = indices[[name in self._object_indices or name == PERSON for name in names]]
        if names.count(PERSON) * len(indices) > MAX_PAIRS:
            raise InputError(
                f"{image.image} has over {MAX_PAIRS:,} pairs of boxes. Remove boxes, or lower data.max_per_class."
            )
        is_size_known = has_size(image)
        if self._uses_image_sizes is False or not is_size_known:
            image = image._replace(size=np.full(2, np.nan))  # Collation then uses the extent of the boxes.
        candidates = build_candidate_pairs(image, indices, self._object_indices)
        if not is_size_known and len(candidates.person):
            if self._uses_image_sizes:
                raise InputError(
                    f"{image.image} has no width and height, but the model was trained with image sizes. Add both to "
                    "the detections; for COCO results, also pass the instances file that lists the images."
                )
            if self._uses_image_sizes is None:
                self._images_without_size[image.image] = None
        if self._base_model and len(candidates.person):
            return candidates._replace(base_features=self._base_model.compute_pair_features(candidates))
        return candidates

    def log_dropped_boxes(self, description: str) -> None:
        """Logs the boxes dropped by all calls so far, and the images without a size.

        Args:
            description: The source of the images, as the prefix of each message.
        """
        if self._dropped_count:
            limits = f"data.min_score={self._min_score:g} or data.max_per_class={self._max_per_class}"
            logger.info("%s: dropped %s boxes for zero area, %s.", description, f"{self._dropped_count:,}", limits)
        if counts := self._unknown_classes:
            names = format_truncated_list([name for name, _ in counts.most_common()])
            logger.info(
                "%s: dropped %s boxes of classes without a verb: %s.", description, f"{counts.total():,}", names
            )
        if self._images_without_size:
            message = "%s: no width and height for %s. Their scores are valid only if the training images had none."
            logger.warning(message, description, format_truncated_list(self._images_without_size))


def build_inference_candidates(
    model: ImageModel, images: Iterable[ImageDetections], description: str
) -> list[CandidatePairs]:
    """Builds the candidates to evaluate or predict on, and checks that the boxes are inside their images.

    Args:
        model: The model that will score the candidates.
        images: The detections of each image.
        description: The source of `images`, for messages.

    Returns:
        The candidates of each image.
    """
    builder = CandidateBuilder(model, keep_ties=True)
    candidates = list(map(builder, images))
    require_detections_inside(description, [image.detections for image in candidates])
    builder.log_dropped_boxes(description)
    return candidates
