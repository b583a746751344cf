"""Detects people and objects with a pretrained transformers model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForObjectDetection, AutoModelForZeroShotObjectDetection, AutoTokenizer, ResNetConfig

from hoi_jax.boxes import box_area
from hoi_jax.data.extractor_config import DEFAULT_DETECTOR
from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.names import canonicalize_name
from hoi_jax.records import PERSON, ImageDetections
from hoi_jax.vision.class_names import translate_labels
from hoi_jax.vision.detections import find_distinct_boxes, select_detections
from hoi_jax.vision.pictures import Picture
from hoi_jax.vision.pretrained import ModelSnapshot, map_batches, use_bfloat16

_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_TIMM_KEY_MAPPING = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
    **{rf"model\.layer{index + 1}\.": f"model.encoder.stages.{index}.layers." for index in range(4)},
    **{rf"\.conv{index + 1}\.": f".layer.{index}.convolution." for index in range(3)},
    **{rf"\.bn{index + 1}\.": f".layer.{index}.normalization." for index in range(3)},
}


class Detector:
    """A frozen object detector. Classes have COCO's names, unless `classes` or `spellings` has Pascal VOC's.

    Args:
        name: `NAME`, `NAME@REVISION` or a directory.
        classes: The object classes to output or, for OWL-ViT, to prompt for. People are always included.
        spellings: Class names to output instead of their COCO synonyms.

    Attributes:
        classes: The class names that the detector can output.
        is_prompted: Whether the model takes its classes as text prompts.
    """

    def __init__(
        self, name: str = DEFAULT_DETECTOR, classes: Collection[str] = (), spellings: Collection[str] = ()
    ) -> None:
        snapshot = ModelSnapshot(name)
        selected = list(dict.fromkeys([PERSON, *map(canonicalize_name, classes)]))
        self._processor, self._prompts = snapshot.load_image_processor(), {}
        self.is_prompted = snapshot.config.model_type in ("owlvit", "owlv2")
        if self.is_prompted:
            if not classes:
                raise InputError(f"{name} detects only the classes that it is prompted with. Pass `classes`.")
            self._labels, self._prompts = dict(enumerate(selected)), _tokenize_prompts(snapshot, selected)
            self._model = snapshot.load_model(AutoModelForZeroShotObjectDetection)
        else:
            self._labels = translate_labels(snapshot.config.id2label, {*selected, *spellings})
            self._model = snapshot.load_model(AutoModelForObjectDetection, _replace_timm_backbone(snapshot.config))
        available = set(self._labels.values())
        if PERSON not in available and not classes:
            raise InputError(
                f"{name} has no class named {PERSON}: it has {format_truncated_list(sorted(available))}. Rename the "
                "person class in the id2label of its config.json or, to extract only objects, pass `classes`."
            )
        if unknown := [label for label in selected[1:] if label not in available]:
            raise InputError(
                f"{name} has no class {format_truncated_list(unknown)}.{format_suggestion(unknown[0], available)} "
                "For arbitrary classes, pass `detector=google/owlvit-base-patch32` or `boxes`."
            )
        self.classes = available.intersection(selected) if classes else available
        self._is_optimized = False

    def optimize_inference(self) -> None:
        """Speeds up a ResNet backbone, by folding its batch norms into the convolutions and by bfloat16 if available.

        The outputs change by rounding, so this is not for a detector that must reproduce a trained run's input.
        """
        for layer in self._model.modules():
            convolution, norm = getattr(layer, "convolution", None), getattr(layer, "normalization", None)
            if isinstance(convolution, torch.nn.Conv2d) and norm is not None and hasattr(norm, "running_var"):
                statistics = norm.running_mean, norm.running_var, getattr(norm, "eps", 1e-5), norm.weight, norm.bias
                folded = torch.nn.utils.fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
                (convolution.weight, convolution.bias), layer.normalization = folded, torch.nn.Identity()
        self._model.to(memory_format=torch.channels_last)
        self._is_optimized = True

    def __call__(self, pictures: Sequence[Picture], min_score: float, size: int = 800) -> list[ImageDetections]:
        """Detects objects.

        Args:
            pictures: Photos or frames.
            min_score: The score threshold.
            size: The shorter side of the model's input in pixels, unless its input shape is fixed.

        Returns:
            The detections of each picture, in descending order of score and without duplicates.
        """
        resize_options = {"size": {"shortest_edge": size, "longest_edge": size * 5 // 3}}
        options = resize_options if self._processor.size.get("shortest_edge") else {}
        inputs = [self._processor(picture.image, return_tensors="pt", **options) for picture in pictures]

        def detect_batch(indices: list[int], batch: torch.Tensor) -> list[ImageDetections]:
            tensors = {key: ids.repeat(len(batch), 1) for key, ids in self._prompts.items()} | {"pixel_values": batch}
            with use_bfloat16(self._model.device, self._is_optimized):
                outputs = self._model(**{key: tensor.to(self._model.device) for key, tensor in tensors.items()})
            outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
            sizes = [pictures[index].size[::-1] for index in indices]
            results = self._processor.post_process_object_detection(outputs, threshold=min_score, target_sizes=sizes)
            return list(map(self._postprocess_result, [pictures[index] for index in indices], results))

        return map_batches(detect_batch, [item["pixel_values"][0] for item in inputs])

    def _postprocess_result(self, picture: Picture, result: Mapping[str, torch.Tensor]) -> ImageDetections:
        boxes = np.array(result["boxes"].tolist()).reshape(-1, 4).clip(0, picture.size * 2).round(1)
        scores = np.array(result["scores"].tolist()).round(4)
        names = np.array([self._labels.get(label, "") for label in result["labels"].tolist()], str)
        order = np.argsort(-scores, kind="stable")
        detections = ImageDetections(picture.name, np.array(picture.size, float), boxes, names, scores)
        is_valid = np.isin(names, list(self.classes)) & (box_area(boxes) >= 4)
        detections = select_detections(detections, order[is_valid[order]])
        return select_detections(detections, find_distinct_boxes(detections.box, detections.class_name))


def _tokenize_prompts(snapshot: ModelSnapshot, classes: Sequence[str]) -> dict[str, torch.Tensor]:
    with snapshot.wrap_load_errors():
        tokenizer = AutoTokenizer.from_pretrained(snapshot.directory, trust_remote_code=False)
    tokens = tokenizer([f"a photo of a {name.replace('_', ' ')}" for name in classes], padding="max_length")
    for name, token_ids in zip(classes, tokens["input_ids"], strict=True):
        if len(token_ids) > tokenizer.model_max_length:
            raise InputError(f"The class name {name} is too long for {snapshot.name}.")
    return {key: torch.tensor(tokens[key]) for key in ("input_ids", "attention_mask")}


def _replace_timm_backbone(config: Any) -> Mapping[str, str] | None:
    """Gives DETR transformers' ResNet, which needs neither timm nor torchvision. Returns the weights' key mapping."""
    depths = _RESNET_DEPTHS.get(getattr(getattr(config, "backbone_config", None), "backbone", ""))
    if config.model_type not in ("detr", "conditional_detr") or not depths or config.dilation:
        return None
    config.backbone_config = ResNetConfig(depths=depths, out_features=["stage4"])
    return _TIMM_KEY_MAPPING
