"""The schema of `extractor.json`, which records how boxes and features were computed.

`extract` writes the file, `prepare` and `train` copy it, and `predict` rebuilds the extractor from it. The field names
of the structs in this module are its JSON keys.
"""

import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.plain import select_files
from hoi_jax.io.archives import list_data_files
from hoi_jax.io.files import PathLike
from hoi_jax.io.manifest import read_manifest, write_manifest
from hoi_jax.io.storage import StoragePath, parse_storage_path
from hoi_jax.names import canonicalize_name

RECIPE_FILE = "extractor.json"
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_BACKBONE = "facebook/dinov2-small"
DEFAULT_BATCH_SIZE = 4
_INPUT_SIZES = range(32, 4097)

type TrackerName = Literal["appearance", "bytetrack"]


class DetectorConfig(msgspec.Struct, frozen=True):
    """The settings of object detection and tracking."""

    detector: str = DEFAULT_DETECTOR  # hub name or absolute directory
    classes: tuple[str, ...] = ()  # object classes to output in addition to people; empty for all
    photo_size: int = 800  # shorter side of the input in pixels, unless the model's input shape is fixed
    frame_size: int = 480  # the same, for video frames
    min_score: float | None = None  # None for the detector's default
    fps: float = 5.0  # rate at which video frames are sampled
    detector_revision: str = ""  # commit of a hub model
    detector_weights: str = ""  # SHA-256 of a local model's weights
    spellings: tuple[str, ...] = ()  # class names to output instead of COCO's, such as "sofa"
    has_external_boxes: bool = False  # whether some boxes came from the user or from other settings
    tracker: TrackerName = "appearance"
    has_distinct_boxes: bool = False  # whether the boxes were thresholded, rescored and suppressed as by `detect`

    def __post_init__(self) -> None:
        for size in (self.photo_size, self.frame_size):
            if size not in _INPUT_SIZES:
                raise InputError(f"`size` must be from {_INPUT_SIZES[0]} to {_INPUT_SIZES[-1]} pixels, not {size}.")
        if self.min_score is not None and not 0 < self.min_score < 1:
            raise InputError(f"`min_score` must be between 0 and 1, not {self.min_score:g}.")
        if not 0 < self.fps < math.inf:
            raise InputError(f"`fps` must be above 0, not {self.fps:g}.")

    def apply_options(
        self, detector: PathLike | None = None, classes: Collection[str] = (), **fields: Any
    ) -> "DetectorConfig":
        """Overrides the settings with the options that the user has set.

        Args:
            detector: `NAME`, `NAME@REVISION` or a directory. None keeps the current model.
            classes: One or more object class names. An empty collection keeps the current classes.
            **fields: Values of other fields. None keeps the current value.

        Returns:
            The updated copy.
        """
        names = [classes] if isinstance(classes, str) else classes
        fields["classes"] = tuple(sorted(set(map(canonicalize_name, names)))) or None
        if detector:
            name, revision = split_revision(resolve_model_name(detector))
            fields |= {"detector": name, "detector_revision": revision, "detector_weights": ""}
        return replace(self, **{key: value for key, value in fields.items() if value is not None})


class BackboneConfig(msgspec.Struct, frozen=True):
    """The settings of appearance features."""

    backbone: str = DEFAULT_BACKBONE  # hub name or absolute directory
    size: int = 448  # longer side of the input in pixels
    weights: str = ""  # SHA-256 of the weights; empty until they are loaded
    backbone_revision: str = ""  # commit of a hub model

    def __str__(self) -> str:
        return f"{self.backbone} (weights {self.weights[:8]}, {self.size} pixels)"

    @property
    def fingerprint(self) -> tuple[str, int]:
        """The fields that determine the feature values. The model's name is not one of them."""
        return self.weights, self.size


class Recipe(msgspec.Struct, frozen=True):
    """The configuration of an `Extractor`."""

    detection: DetectorConfig | None = None  # None if unknown
    appearance: BackboneConfig | None = None  # None if unknown, or if there are no features

    @property
    def settings(self) -> dict[str, Any]:
        """The fields of both configs in one dictionary."""
        return {key: value for part in (self.detection, self.appearance) if part for key, value in asdict(part).items()}

    def save(self, directory: StoragePath) -> None:
        """Writes `extractor.json`, unless the recipe is empty.

        Args:
            directory: The directory of the file.
        """
        if self.detection or self.appearance:
            write_manifest(directory / RECIPE_FILE, msgspec.to_builtins(self))


def read_recipe(directory: PathLike | None) -> Recipe:
    """Reads `extractor.json`.

    Args:
        directory: An `extract` output, its `features` subdirectory, prepared data or a work directory.

    Returns:
        The recipe, which is empty if the file does not exist.
    """
    if directory is None or not (path := parse_storage_path(directory) / RECIPE_FILE).is_file():
        return Recipe()
    stored = read_manifest(path, "an output of `hoi-jax extract`")
    if isinstance(detection := stored.get("detection"), dict):
        detection.setdefault("tracker", "bytetrack")  # Release 0.1.0 had no other, and did not record it.
    try:
        return msgspec.convert(stored, Recipe)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is corrupt: {error}") from None


def find_feature_directories(box_paths: Sequence[Path], features: PathLike | None) -> list[Path]:
    """Lists the directories from which appearance features are read.

    Args:
        box_paths: Files or directories of detections or tracks.
        features: The feature directory that the user specified, if any.

    Returns:
        `features` if specified. Otherwise the `features` directory beside each table below `box_paths`, at any depth.
    """
    if features:
        return [Path(features)]
    files = (file for path in box_paths if path.is_dir() for file in select_files(list_data_files(path)))
    return list(dict.fromkeys(file.parent for file in files if file.suffix == ".npz"))


def infer_recipe(box_paths: Sequence[Path], features: PathLike | None) -> Recipe:
    """Combines the `extractor.json` files that accompany some boxes and their features.

    Args:
        box_paths: Files or directories of detections or tracks.
        features: The feature directory that the user specified, if any.

    Returns:
        The recipe. `has_external_boxes` is set if the boxes come from different detector settings.

    Raises:
        InputError: The features come from different backbones.
    """
    directories = find_feature_directories(box_paths, features)
    recipes = [read_recipe(directory) for directory in directories] or [Recipe()]
    for directory, recipe in zip(directories[1:], recipes[1:], strict=True):
        check_same_backbone(recipes[0], directories[0], recipe, directory)
    box_recipes = (read_recipe(path if path.is_dir() else path.parent) for path in box_paths)
    configs = [recipe.detection for recipe in (*box_recipes, *recipes) if recipe.detection]
    detection = next(iter(configs), None)
    if detection and len({(config.detector, config.classes, config.has_external_boxes) for config in configs}) > 1:
        detection = replace(detection, classes=(), has_external_boxes=True)
    return Recipe(detection, recipes[0].appearance)


def check_same_backbone(expected: Recipe, expected_source: object, actual: Recipe, actual_source: object) -> None:
    """Checks that two sets of features come from the same backbone. An equal width does not make them compatible.

    Args:
        expected: The recipe of the reference features.
        expected_source: Their location, for the error message.
        actual: The recipe of the features to check.
        actual_source: Their location, for the error message.

    Raises:
        InputError: The backbones differ, or only one recipe records its backbone.
    """
    reference, other = expected.appearance, actual.appearance
    if reference and other and reference.fingerprint != other.fingerprint:
        raise InputError(
            f"{expected_source} has features from {reference}, but {actual_source} has features from {other}. "
            f"Extract again with `backbone={join_revision(reference.backbone, reference.backbone_revision)}`."
        )
    if bool(reference) != bool(other):
        recorded, unrecorded = (expected_source, actual_source) if reference else (actual_source, expected_source)
        raise InputError(
            f"{recorded} has features from {reference or other}, but {unrecorded} does not record its backbone. "
            f"If it is the same, copy {RECIPE_FILE} from the first directory to the second."
        )


def split_revision(reference: str) -> tuple[str, str]:
    """Parses a model reference.

    Args:
        reference: `NAME`, `NAME@REVISION` or an absolute path.

    Returns:
        The name and the revision. The revision is "" if absent, and for a path.
    """
    name, _, revision = reference.partition("@")
    return (reference, "") if Path(reference).is_absolute() else (name, revision)


def join_revision(name: str, revision: str) -> str:
    """Formats a model reference.

    Args:
        name: A hub name or a path.
        revision: A commit, tag or branch, or "".

    Returns:
        `NAME@REVISION`, or `name` if `revision` is empty.
    """
    return f"{name}@{revision}" if revision else name


def resolve_model_name(name: PathLike) -> str:
    """Makes a model reference independent of the current directory.

    Args:
        name: A hub name or a directory.

    Returns:
        The absolute path of a directory, or the unchanged hub name.
    """
    return str(Path(name).resolve()) if Path(name).is_dir() else str(name)
