"""`prepare_images`: validates and joins image annotations and detections, and writes a training dataset."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, compress
from pathlib import Path

import numpy as np

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls
from hoi_jax.boxes import box_area, has_size, require_boxes_inside, require_detections_inside, require_equal_sizes
from hoi_jax.data.content_keys import compute_image_keys
from hoi_jax.data.extractor_config import Recipe, infer_recipe
from hoi_jax.data.images.annotations import convert_annotations_to_detections
from hoi_jax.data.images.dataset import ImageSplit, write_prepared_images
from hoi_jax.data.images.splitting import CALIBRATED_BACKBONES, compute_split_positions, group_duplicates
from hoi_jax.data.manifest import MANIFEST_NAME
from hoi_jax.errors import InputError, format_count_warning, format_truncated_list
from hoi_jax.formats.images.read import read_detections, read_image_list, read_interactions
from hoi_jax.io.files import PathLike, Paths, to_path_list
from hoi_jax.io.storage import check_directory_available, parse_storage_path, stage_directory
from hoi_jax.metrics.images import infer_vocabulary, require_object_classes
from hoi_jax.metrics.triplets import format_class_name
from hoi_jax.names import ImageIndex, match_images
from hoi_jax.records import (
    PERSON,
    ImageDetections,
    Interactions,
    TripletClass,
    Vocabulary,
    factorize_classes,
    find_indices,
    select_images,
)
from hoi_jax.vocabularies import load_vocabulary
from hoi_jax.vocabularies.class_table import has_rare_column

logger = logging.getLogger(__name__)

_MIN_NON_RARE_PAIRS = 10  # training pairs, as in HICO-DET
_DEFAULT_TEST_FRACTION = 0.2
_MAX_EXPECTED_BURST = 5  # near-duplicate images


@reject_urls("out")
def prepare_images(
    out: PathLike,
    train: Paths | None = None,
    *,
    labels: Paths | None = None,
    detections: Paths | None = None,
    test_fraction: float | None = None,
    val_fraction: float | None = None,
    train_detections: Paths | None = None,
    val: Paths | None = None,
    val_detections: Paths | None = None,
    test: Paths | None = None,
    test_detections: Paths | None = None,
    features: PathLike | None = None,
    vocabulary: PathLike | None = None,
    images: PathLike | None = None,
    allow_overlap: bool = False,
) -> dict[str, dict[str, int]]:
    """Writes a training dataset from labeled pairs and detections, and logs unmatched images and classes.

    Args:
        out: A new directory, or a `gs://` URL.
        train: The training annotations, in any supported format.
        labels: Instead of `train`, `val` and `test`, the annotations of all images, to split by a hash of their names.
            Near-duplicates stay together, and a test image remains one when more images are labeled.
        detections: A detector's boxes for all splits: a file, or a directory such as the output of `extract` or
            `detect`. The directory's `features/` is the default for `features`.
        test_fraction: The expected fraction of `labels` to test on. By default, 0.2.
        val_fraction: The expected fraction of `labels` to validate on. By default, training selects these images.
        train_detections: A detector's boxes for the training images. By default, the annotated boxes.
        val: The validation annotations. By default, training holds out a fraction of its images.
        val_detections: A detector's boxes for the validation images. By default, the annotated boxes.
        test: The test annotations.
        test_detections: A detector's boxes for the test images. By default, the annotated boxes.
        features: A directory of `<image stem>.npy` files with a row per detection, or No-Frills' HDF5 file.
        vocabulary: `hico-det`, `v-coco` or a CSV file. By default, the classes of the training annotations.
        images: `detected` to use only the images that have detections, or a file that lists the images to use.
        allow_overlap: Accept an image name or identical boxes in two splits. A duplicate inflates held-out scores.
            With `labels`, do not search for near-duplicates.

    Returns:
        The numbers of `images`, labeled `pairs` and `boxes` of each split.

    Raises:
        InputError: If the inputs are invalid or inconsistent, or `out` exists. Nothing is written in that case.
    """
    output_directory = parse_storage_path(out)
    check_directory_available(output_directory)
    requested_vocabulary = load_vocabulary(vocabulary) if vocabulary else None
    paths = {"train": (train, train_detections), "val": (val, val_detections), "test": (test, test_detections)}
    if labels:
        reject_unsupported_options("`labels`", train=train, val=val, test=test)
    elif not train:
        raise InputError("Pass `labels` to have them split, or `train` with any of `val` and `test`.")
    else:
        fractions = {"test_fraction": test_fraction is not None, "val_fraction": val_fraction is not None}
        reject_unsupported_options("`train`, only with `labels`", **fractions)
    for name, (label_paths, detection_paths) in paths.items():
        if detection_paths and (labels or detections):
            raise InputError(f"`{name}_detections` cannot be used with `labels` or `detections`. Pass `detections`.")
        if detection_paths and not label_paths:
            raise InputError(f"`{name}_detections` requires `{name}`, the labels of those images.")
        if (label_paths or labels) and not (detection_paths or detections) and (features or images == "detected"):
            parameter = "detections" if labels else f"{name}_detections"
            raise InputError(f"`{'features' if features else 'images=detected'}` requires `{parameter}`.")
    features = features or _find_feature_directory(to_path_list(detections))
    label_paths_by_name = {"labels": labels} if labels else {name: path for name, (path, _) in paths.items() if path}
    if detections or labels:
        splits = _read_splits(label_paths_by_name, "detections", detections, features, images)
    else:
        splits = {}
        for name, label_paths in label_paths_by_name.items():
            splits |= _read_splits({name: label_paths}, f"{name}_detections", paths[name][1], features, images)
    recipe = infer_recipe(to_path_list(detections or train_detections), features)
    if not features:  # Only videos read the features/ subdirectory of an input implicitly.
        recipe = Recipe(recipe.detection)
    if labels:
        test_fraction = _DEFAULT_TEST_FRACTION if test_fraction is None else test_fraction
        groups = (
            np.arange(len(splits["labels"].detections)) if allow_overlap else _group_images(splits["labels"], recipe)
        )
        splits = _split_images(splits["labels"], groups, {"test": test_fraction, "val": val_fraction or 0})
    classes = requested_vocabulary or _build_vocabulary(splits["train"].truth)
    if vocabulary and not classes.name and not has_rare_column(Path(vocabulary)):
        classes = replace(classes, rare=_find_rare_classes(splits["train"].truth, classes.classes))
    _check_sizes(splits)
    _check_spellings(splits.values())
    for name, split in splits.items():
        _check_classes(name, split.truth, classes)
    if not labels:
        _check_overlap({name: split.truth for name, split in splits.items()}, allow_overlap)
    with stage_directory(output_directory, MANIFEST_NAME) as directory:
        write_prepared_images(directory, classes, splits)
        recipe.save(directory)
    return {
        name: {"images": len(boxes), "pairs": len(truth.image), "boxes": sum(len(image.box) for image in boxes)}
        for name, (truth, boxes) in splits.items()
    }


def _find_feature_directory(paths: Sequence[Path]) -> Path | None:
    directories = [path / "features" for path in paths if (path / "features").is_dir()]
    if directories and len(paths) > 1:
        raise InputError(
            f"`detections` has several inputs, and {directories[0]} has the features of only one. "
            "Extract all photos into one directory, or pass `features`."
        )
    return next(iter(directories), None)


def _read_splits(
    label_paths: Mapping[str, Paths],
    detection_parameter: str,
    detection_paths: Paths | None,
    features: PathLike | None,
    images: PathLike | None,
) -> dict[str, ImageSplit]:
    """Reads the labels of some parameters, by name, and joins them with the detections of `detection_parameter`."""
    truths = {name: _read_labels(name, paths, detection_paths, images) for name, paths in label_paths.items()}
    if not detection_paths:
        return {
            name: ImageSplit(truth, list(convert_annotations_to_detections(truth))) for name, truth in truths.items()
        }
    split = detection_parameter.rpartition("_")[0] or None
    detections = list(read_detections(detection_paths, split=split, features=features))
    splits = {
        name: _join_detections(name, truth, detection_parameter, detections, drop_undetected=images == "detected")
        for name, truth in truths.items()
    }
    labeled = {image.image for _, aligned in splits.values() for image in aligned}
    unlabeled = [image.image for image in detections if image.image not in labeled]
    if split:
        _log_count(f"{split}: images with detections but no labels, dropped", unlabeled)
    elif unlabeled:  # It is usual to label only some of the extracted photos.
        logger.info(
            "%s of the %s images of `detections` have labels.",
            f"{len(detections) - len(unlabeled):,}",
            f"{len(detections):,}",
        )
    return splits


def _read_labels(name: str, paths: Paths, detection_paths: Paths | None, images: PathLike | None) -> Interactions:
    truth = read_interactions(paths, split=None if name == "labels" else name, detections=detection_paths)
    if images and images != "detected":
        truth = select_images(truth, match_images(truth.images, read_image_list(images)) >= 0)
    if not len(truth.image):
        raise InputError(f"`{name}` has no labeled pairs{f' in the images of {images}' if images else ''}.")
    _check_labels(f"`{name}`", truth)
    return truth


def _group_images(images: ImageSplit, recipe: Recipe) -> np.ndarray:
    """Returns the group index of each image, and logs the near-duplicates."""
    can_compare_features = recipe.appearance and recipe.appearance.backbone in CALIBRATED_BACKBONES
    groups = group_duplicates(images.truth, images.detections if can_compare_features else ())
    group_sizes = np.bincount(groups)
    if (largest_size := group_sizes.max()) > max(_MAX_EXPECTED_BURST, len(groups) / 10):
        logger.warning(
            "%d images are near-duplicates of each other, as from a fixed camera, so the splits may be far from their "
            "fractions. To split by session instead, pass `train` and `test`. To ignore it, pass `allow_overlap=True`.",
            largest_size,
        )
    duplicates = list(compress(images.truth.images, group_sizes[groups] > 1))
    for message in format_count_warning("Images that are kept in one split with their near-duplicates", duplicates):
        logger.info(message)
    return groups


def _split_images(images: ImageSplit, groups: np.ndarray, fractions: Mapping[str, float]) -> dict[str, ImageSplit]:
    """Holds out `fractions` of the images, by split name. The others are the training split."""
    if not all(fraction >= 0 for fraction in fractions.values()) or sum(fractions.values()) >= 1:
        actual = " and ".join(f"`{name}_fraction={fraction:g}`" for name, fraction in fractions.items())
        raise InputError(f"The fractions must be at least 0 and their sum below 1, but got {actual}.")
    positions = compute_split_positions(images.truth.images, groups)
    splits, start = {}, 0.0
    for name, fraction in {**fractions, "train": 1.0}.items():
        if not fraction:
            continue
        is_selected = (start <= positions) & (positions < start + fraction)
        truth = select_images(images.truth, is_selected)
        if not len(truth.image):
            remaining = positions[images.truth.image][positions[images.truth.image] >= start]
            hint = "Label more images, or assign the splits with `train` and `test`."
            if len(remaining):
                hint += (
                    f" `{name}_fraction={math.floor(100 * (remaining.min() - start) + 1) / 100:g}` would select one."
                )
            group_count = len(np.unique(groups))
            raise InputError(
                f"The {name} split would have no labeled pairs: `labels` has {len(groups):,} images, of which "
                f"{group_count:,} are distinct apart from near-duplicates. {hint}"
            )
        splits[name], start = ImageSplit(truth, list(compress(images.detections, is_selected))), start + fraction
    return dict(reversed(splits.items()))


def _join_detections(
    split: str, truth: Interactions, parameter: str, detections: Sequence[ImageDetections], drop_undetected: bool
) -> ImageSplit:
    """Aligns `detections` with the images of `truth`, and logs the labeled images that they omit."""
    names = [image.image for image in detections]
    matches = match_images(truth.images, names)
    if (matches < 0).all():
        raise InputError(
            f"`{split}` and `{parameter}` share no image: the first has {format_truncated_list(truth.images)}, "
            f"and the second has {format_truncated_list(names)}."
        )
    undetected = [truth.images[index] for index in np.unique(truth.image) if matches[index] < 0]
    handling = "dropped" if drop_undetected else "included without boxes"
    _log_count(f"{split}: images with labels but no detections, {handling}", undetected)
    no_boxes = np.zeros((0, 4)), np.zeros(0, object), np.zeros(0)
    aligned = [
        detections[index] if index >= 0 else ImageDetections(name, size, *no_boxes)
        for name, size, index in zip(truth.images, truth.sizes, matches.tolist(), strict=True)
    ]
    aligned = _validate_detections(f"`{parameter}`", aligned, truth)
    degenerate = [image.image for image in aligned if not box_area(image.box).all()]
    _log_count(f"{split}: images with zero-area boxes, which are ignored", degenerate)
    if drop_undetected:
        return ImageSplit(select_images(truth, matches >= 0), list(compress(aligned, matches >= 0)))
    return ImageSplit(truth, aligned)


def _check_labels(source: str, truth: Interactions) -> None:
    if truth.score is not None and np.ptp(truth.score) > 0:
        raise InputError(f"{source} has scores, like predictions. Pass labels, or remove the scores of the true rows.")
    require_object_classes(source, truth)
    boxes = np.concatenate([truth.human, truth.object])
    require_boxes_inside(source, truth.images, truth.sizes, np.tile(truth.image, 2), boxes)


def _validate_detections(source: str, detections: list[ImageDetections], truth: Interactions) -> list[ImageDetections]:
    """Checks the detections of the images of `truth`, and returns them with missing sizes filled in from `truth`."""
    sizes = np.array([image.size for image in detections])
    require_equal_sizes(source, truth.images, sizes, truth.sizes)
    sizes = np.where(np.isnan(sizes), truth.sizes, sizes)
    detections = [image._replace(size=size) for image, size in zip(detections, sizes, strict=True)]
    require_detections_inside(source, detections)
    require_boxes_inside(f"The labels, at the sizes of {source}", truth.images, sizes, truth.image, truth.human)
    if not any(PERSON in image.class_name for image in detections):
        classes = format_truncated_list(sorted({name for image in detections for name in image.class_name.tolist()}), 8)
        raise InputError(f"{source} has no box of the class {PERSON}. Its classes: {classes or 'none'}.")
    return detections


def _check_sizes(splits: Mapping[str, ImageSplit]) -> None:
    """Requires sizes in all splits if training has any: a model normalizes by image size or box extent, not both."""
    if not any(has_size(image) for image in splits["train"].detections if len(image.box)):
        return
    for name, split in splits.items():
        if images := [image.image for image in split.detections if len(image.box) and not has_size(image)]:
            raise InputError(
                f"`{name}`: no width and height for {format_truncated_list(images)}, but training images have them. "
                "Add both to the labels or to the detections."
            )


def _check_spellings(splits: Iterable[ImageSplit]) -> None:
    """Rejects names that differ only in trailing punctuation, which would split one class into two."""
    names: set[str] = set()
    for truth, detections in splits:
        names.update(truth.verb.tolist(), truth.object_class.tolist(), *(row.class_name.tolist() for row in detections))
    for name in sorted(names):
        if (stripped := name.rstrip(".,;:")) != name and stripped in names:
            raise InputError(f"The class or verb {stripped!r} is also spelled {name!r}. Use one spelling.")


def _check_classes(split: str, truth: Interactions, vocabulary: Vocabulary) -> None:
    classes = set(factorize_classes(truth)[0])
    if classes.isdisjoint(vocabulary.classes):
        example = format_class_name(vocabulary.classes[0])
        raise InputError(f"`{split}` has none of the vocabulary's classes, such as {example}.")
    unknown_classes = sorted(map(format_class_name, classes.difference(vocabulary.classes)))
    description = "classes outside the vocabulary, which only the config finetune_image can predict, by their verb"
    _log_count(f"{split}: {description}", unknown_classes)


def _check_overlap(splits: Mapping[str, Interactions], allow_overlap: bool) -> None:
    keys = {name: compute_image_keys(truth) for name, truth in splits.items()}
    for first, second in combinations(splits, 2):
        index, images = ImageIndex(splits[first].images), splits[second].images
        # Boxes that repeat within a split, as with a fixed camera, do not identify an image.
        first_keys, counts = np.unique(keys[first].key, return_counts=True)
        has_same_boxes = keys[second].match_images(first_keys[counts == 1], len(images))
        duplicates = [image for row, image in enumerate(images) if has_same_boxes[row] or index.find_nearest(image)[1]]
        for warning in format_count_warning(f"{second}: images that are also in {first}", duplicates):
            if not allow_overlap:
                raise InputError(
                    f"{warning} Duplicates inflate the scores, so assign each image to one split. If these are "
                    "different images with the same name or boxes, or the overlap is intended, pass "
                    "`allow_overlap=True`."
                )
            logger.warning(warning)


def _build_vocabulary(train: Interactions) -> Vocabulary:
    """Returns the classes of `train`. A matching built-in vocabulary determines which of them are rare."""
    classes, built_in = factorize_classes(train)[0], infer_vocabulary(train)
    if built_in and set(built_in.classes) == set(classes):
        return built_in
    rare = built_in.rare.intersection(classes) if built_in else _find_rare_classes(train, classes)
    return Vocabulary(tuple(sorted(classes)), rare)


def _find_rare_classes(train: Interactions, classes: Sequence[TripletClass]) -> frozenset[TripletClass]:
    train_classes, row_class = factorize_classes(train)
    pair_counts = np.append(np.bincount(row_class), 0)[find_indices(train_classes, classes)]
    return frozenset(compress(classes, pair_counts < _MIN_NON_RARE_PAIRS))


def _log_count(description: str, names: Sequence[str]) -> None:
    for warning in format_count_warning(description, names):
        logger.warning(warning)
