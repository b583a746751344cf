"""Computes appearance features: one backbone pass for each picture, pooled over each box."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from msgspec.structs import replace
from PIL import Image
from transformers import MODEL_FOR_BACKBONE_MAPPING

from hoi_jax.data.extractor_config import BackboneConfig, join_revision, split_revision
from hoi_jax.errors import InputError
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.pretrained import ModelSnapshot, map_batches
from hoi_jax.vision.siglip import Siglip

_CONVOLUTION_STRIDE = 32
_MIN_BOX_EXTENT = 1e-3  # in feature map cells, so that a box with zero area has features too


class Backbone:
    """A frozen image model that computes the features of boxes.

    Args:
        config: The model and its input size. If `config.weights` is set, the model's weights must have that digest.

    Attributes:
        config: `config` with the revision and the digest of the loaded weights.
        width: The number of features of a box.
    """

    def __init__(self, config: BackboneConfig) -> None:
        snapshot = ModelSnapshot(join_revision(config.backbone, config.backbone_revision))
        name, _ = split_revision(config.backbone)
        self.config = replace(config, backbone=name, backbone_revision=snapshot.revision, weights=snapshot.digest)
        if config.weights not in ("", snapshot.digest):
            raise InputError(
                f"The model needs features from weights {config.weights[:8]}, but {config.backbone} has weights "
                f"{snapshot.digest[:8]}. Set `backbone` to a directory with the former."
            )
        is_siglip = snapshot.config.model_type == "siglip"
        self._siglip = Siglip(snapshot.name) if is_siglip else None
        if self._siglip:  # It has a fixed input size, and its own pooling.
            self.config, self.width = self._siglip.config, self._siglip.width
            return
        # `AutoBackbone` would treat a directory, or any name when offline, as a timm model.
        if type(snapshot.config) not in MODEL_FOR_BACKBONE_MAPPING:
            raise InputError(f"{name} ({snapshot.config.model_type}) is not a backbone such as DINOv2 or ResNet.")
        self._model = snapshot.load_model(MODEL_FOR_BACKBONE_MAPPING[type(snapshot.config)])
        self._processor = snapshot.load_image_processor()
        self._stride = getattr(snapshot.config, "patch_size", _CONVOLUTION_STRIDE)
        self.width = self._model.channels[-1]

    def __call__(self, pictures: Sequence[Picture], boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Computes the features of boxes. A picture without boxes is not passed to the model.

        Args:
            pictures: Photos or frames.
            boxes: For each picture, an array of shape (boxes, 4), in the pixels of `Picture.size`.

        Returns:
            For each picture, an array of shape (boxes, width), in the storage type float16.
        """
        if self._siglip:
            return list(map(self._siglip.embed_boxes, pictures, boxes))
        features = [np.zeros((0, self.width), np.float16)] * len(pictures)
        indices = [index for index, picture_boxes in enumerate(boxes) if len(picture_boxes)]
        pixels = [self._preprocess_image(pictures[index].image) for index in indices]
        for index, feature_map in zip(indices, map_batches(self._compute_feature_maps, pixels), strict=True):
            _, row_count, column_count = feature_map.shape
            cell_boxes = pictures[index].scale_boxes(boxes[index], (column_count, row_count))
            features[index] = pool_box_features(feature_map, cell_boxes).astype(np.float16)
        return features

    def _preprocess_image(self, image: Image.Image) -> torch.Tensor:
        """Resizes the image to a multiple of the stride. The processor's resizing would crop it."""
        cells_per_pixel = self.config.size / max(image.size) / self._stride
        width, height = (max(round(side * cells_per_pixel), 1) * self._stride for side in image.size)
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        return self._processor(resized, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"][0]

    def _compute_feature_maps(self, _: list[int], batch: torch.Tensor) -> list[np.ndarray]:
        feature_maps = self._model(batch.to(self._model.device)).feature_maps[-1]
        if feature_maps.ndim != 4:
            raise InputError(f"{self.config.backbone} does not output a spatial feature map to pool boxes from.")
        return list(feature_maps.cpu().numpy())


def pool_box_features(
    feature_map: Float[np.ndarray, "width rows columns"], boxes: Float[np.ndarray, "boxes 4"]
) -> Float[np.ndarray, "boxes width"]:
    """Averages a feature map over each box, weighting each cell by its area inside the box.

    Args:
        feature_map: The backbone's output for one picture.
        boxes: Box corners, in units of cells.

    Returns:
        The features of each box.
    """
    y_weights = _compute_cell_weights(boxes[:, [1, 3]], feature_map.shape[1])
    x_weights = _compute_cell_weights(boxes[:, [0, 2]], feature_map.shape[2])
    return np.tensordot(y_weights[:, :, None] * x_weights[:, None, :], feature_map, axes=([1, 2], [1, 2]))


def _compute_cell_weights(spans: Float[np.ndarray, "boxes 2"], cell_count: int) -> Float[np.ndarray, "boxes cells"]:
    start = spans[:, :1].clip(0, cell_count - _MIN_BOX_EXTENT)
    end = spans[:, 1:].clip(start + _MIN_BOX_EXTENT, cell_count)
    return np.diff(np.arange(cell_count + 1).clip(start, end)) / (end - start)
