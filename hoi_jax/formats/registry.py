"""The table of all file formats, and detection of the format and content of files."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hoi_jax.errors import InputError, format_suggestion, format_truncated_list
from hoi_jax.formats.images import (
    box_numbers,
    coco,
    fredzzhang,
    hico_det,
    hico_det_results,
    label_studio,
    no_frills,
    ppdm,
    triplet_table,
    vcoco_labels,
    vcoco_results,
    yolo,
    yolo_layout,
)
from hoi_jax.formats.images import plain as plain_images
from hoi_jax.formats.videos import (
    boris,
    cad120,
    cad120_release,
    cvat,
    elan,
    entity_map,
    kit,
    koppula,
    mot,
    ms_tcn,
    releases,
)
from hoi_jax.formats.videos import plain as plain_videos
from hoi_jax.io.archives import is_archive, list_data_files
from hoi_jax.io.files import Paths, get_extension, to_path_list
from hoi_jax.io.hdf5 import HDF5_EXTENSIONS, open_hdf5
from hoi_jax.io.json import JSON_LINES_EXTENSIONS, read_first_record_keys
from hoi_jax.io.mat import list_mat_variables
from hoi_jax.io.pickle import PICKLE_EXTENSIONS

logger = logging.getLogger(__name__)

type Content = Literal["interactions", "detections", "videos"]
type FilesByFormat = dict[str, list[Path]]

ENTITY_MAP = "entity-map"  # Tables that join recordings with tracks.
TABLE_EXTENSIONS = (".csv", ".tsv")
# The file type of each extension that the image formats use.
IMAGE_FILE_TYPES = {
    **dict.fromkeys((*JSON_LINES_EXTENSIONS, ".json"), "json"),
    ".mat": "mat",
    **dict.fromkeys(PICKLE_EXTENSIONS, "pickle"),
    **dict.fromkeys(HDF5_EXTENSIONS, "hdf5"),
}
# Pseudo-keys of files whose layout has no fixed key.
_ANY_PICKLE, _ARRAY_PER_IMAGE, _ARRAY_PER_REGION = "(any pickle)", "(an array per image)", "(an array per region)"
_SPLIT_PATTERN = re.compile(r"(?<![a-z])(train_?val|train|val|test)(?:idation|ing)?(?![a-z])")


class UnknownFormatError(InputError):
    """A readable file that matches no image format."""


class Format(NamedTuple):
    """An input format.

    Attributes:
        content: What `read` returns; None for a format that is only a companion of others.
        recognizer: For an image format, its signatures. Each is `type:key` or `type:key+key`: a file type, and keys of
            the first JSON record, MATLAB variables or members of the first HDF5 group that must all be present. For a
            video format, a function that selects the format's files from a list.
        read: For an image format, a function of a `Source`. For a video format, a function of its files and a
            `ReadContext` that yields `VideoSet`s, each after the name of its source.
        companions: Image formats whose files supplement this format's, for example with image sizes.
        dialect_of: Image formats whose files this name selects. Their readers get it as `Source.dialect`.
        infers_length: Whether a video's length is that of its track files.
        has_segment_frames: Whether each frame is a segment, so that a videos table's length and rate do not apply.
        is_timed: Whether `read` instead yields `Recording`s, whose times are in seconds.
    """

    content: Content | None
    recognizer: list[str] | Callable[[Sequence[Path]], list[Path]]
    read: Any = None
    companions: tuple[str, ...] = ()
    dialect_of: tuple[str, ...] = ()
    infers_length: bool = False
    has_segment_frames: bool = False
    is_timed: bool = False


def _create_video_format(reader: Any, infers_length: bool = False, **options: bool) -> Format:
    read = partial(reader.read_video_sets, **options)
    return Format("videos", reader.select_files, read, infers_length=infers_length)


# A file belongs to the first format that recognizes it.
FORMATS = {
    "interactions": Format("interactions", ["json:interactions"], plain_images.read_interactions),
    # It is read only from an explicit file, because `detect` writes it beside the same triplets as JSON Lines.
    "interactions-csv": Format("interactions", [], triplet_table.read_interactions),
    box_numbers.FORMAT_NAME: Format("interactions", [], box_numbers.read_interactions),
    "detections": Format("detections", ["json:detections"], plain_images.read_detections),
    # The last two signatures are those of unlabeled tasks and of JSON-MIN, which the reader rejects with the cause.
    "label-studio": Format(
        "interactions",
        ["json:annotations+data", "json:predictions+data", "json:annotation_id+annotator"],
        label_studio.read_interactions,
    ),
    "ppdm": Format("interactions", ["json:hoi_annotation"], ppdm.read_annotations),
    "ppdm-results": Format("interactions", ["json:hoi_prediction"], ppdm.read_results),
    "ppdm-hico": Format("interactions", [], dialect_of=("ppdm", "ppdm-results")),
    "ppdm-v-coco": Format("interactions", [], dialect_of=("ppdm",)),
    # Many unsupported formats have the key `annotation` or `annotations` too, so a second key is required.
    "fredzzhang-hico": Format("interactions", ["json:annotation+filenames"], fredzzhang.read_hico),
    "coco-instances": Format("detections", ["json:categories"], coco.read_instances),
    "fredzzhang-v-coco": Format("interactions", ["json:annotations+objects"], fredzzhang.read_vcoco),
    "v-coco": Format("interactions", ["json:action_name"], vcoco_labels.read_labels, ("coco-instances",)),
    "v-coco-results": Format("interactions", [f"pickle:{_ANY_PICKLE}"], vcoco_results.read_results),
    "coco-results": Format("detections", ["json:bbox"], coco.read_results, ("coco-instances",)),
    "hico-det": Format("interactions", ["mat:bbox_train", "mat:bbox_test"], hico_det.read_boxes, ("hico-labels",)),
    "hico-labels": Format(None, ["mat:anno_train", "mat:anno_test"]),
    "hico-det-results": Format("interactions", ["mat:all_boxes"], hico_det_results.read_results, ("hico-labels",)),
    "no-frills": Format("interactions", ["json:hois"], no_frills.read_annotations, ("no-frills-splits",)),
    "no-frills-splits": Format(None, ["json:train_val"]),
    "no-frills-detections": Format(
        "detections",
        ["hdf5:boxes_scores_rpn_ids"],
        no_frills.read_detections,
        ("no-frills-features", "no-frills-poses", "no-frills", "no-frills-splits"),
    ),
    "no-frills-results": Format("interactions", ["hdf5:human_obj_boxes_scores"], no_frills.read_results),
    "no-frills-features": Format(None, [f"hdf5:{_ARRAY_PER_IMAGE}"]),
    "no-frills-poses": Format(None, [f"hdf5:{_ARRAY_PER_REGION}"]),
    yolo.FORMAT_NAME: Format("detections", [], yolo.read_detections),
    "cad120-release": _create_video_format(cad120_release, infers_length=True),
    "bimanual-release": _create_video_format(releases.BIMANUAL, infers_length=True),
    "mphoi-release": _create_video_format(releases.MPHOI, infers_length=True),
    "koppula": Format("videos", koppula.select_files, koppula.read_video_sets, has_segment_frames=True),
    "cad120": _create_video_format(cad120, infers_length=True),
    "kit": _create_video_format(kit, infers_length=True),
    "kit-2d": _create_video_format(kit, infers_length=True, in_pixels=True),
    "kit-3d": _create_video_format(kit, infers_length=True, in_pixels=False),
    "cvat": _create_video_format(cvat),
    "boris": Format("videos", boris.select_files, boris.read_recordings, is_timed=True),
    "elan": Format("videos", elan.select_files, elan.read_recordings, is_timed=True),
    ENTITY_MAP: Format("videos", entity_map.select_files),
    "csv": _create_video_format(plain_videos),
    "mot": _create_video_format(mot),
    "ms-tcn": _create_video_format(ms_tcn),
}
OUTPUT_FORMATS: dict[Content, tuple[str, ...]] = {
    "interactions": ("interactions", "csv", "v-coco-results", "hico-det-results"),
    "detections": ("detections",),
    "videos": ("csv", "cvat"),
}
# The formats that a caller can request by name, in recognition order.
INPUT_FORMATS = {
    content: tuple(name for name, entry in FORMATS.items() if entry.content == content) for content in OUTPUT_FORMATS
}


def get_format(name: str, content: Content | None = None) -> Format:
    """Looks up a format by name.

    Args:
        name: The format name.
        content: The content that the format must have; by default any.

    Returns:
        The entry of `FORMATS`.

    Raises:
        InputError: No format with that content has this name.
    """
    names = INPUT_FORMATS[content] if content else [key for key, entry in FORMATS.items() if entry.content]
    _check_name(name, names, f" for {content}" if content else "")
    return FORMATS[name]


def check_output_format(name: str, content: Content) -> None:
    """Checks that some content can be written in a format.

    Args:
        name: The format name.
        content: The content to write.

    Raises:
        InputError: `name` is not among the `OUTPUT_FORMATS` of `content`.
    """
    _check_name(name, OUTPUT_FORMATS[content], f" for writing {content}")


def _check_name(name: str, names: Sequence[str], scope: str) -> None:
    if name not in names:
        suggestion = format_suggestion(name, names)
        raise InputError(f"Unknown format {name}{scope}.{suggestion} Expected one of {', '.join(names)}.")


def has_content(paths: Paths, content: Content, *, format: str | None = None, split: str | None = None) -> bool:
    """Tests what some input contains. A test for videos reads at most a few lines of each file.

    Args:
        paths: Files, directories or archives.
        content: The content to test for. Image input that has both interactions and detections counts as interactions.
        format: The name of the input's format, if known. The files are then not read.
        split: If set, image files in a directory that are named after another split are ignored.

    Returns:
        Whether the reader of `content` applies to `paths`.
    """
    if format is not None:
        return get_format(format).content == content
    if content == "videos":
        return any(
            get_extension(path) in TABLE_EXTENSIONS or group_video_files(files) or all(map(is_archive, files))
            for path in to_path_list(paths)
            if (files := _list_video_candidates(path))
        )
    explicit, discovered = group_image_files(to_path_list(paths))
    names = [*explicit, *(name for name in discovered if any(matches_split(file, split) for file in discovered[name]))]
    # No-Frills' annotations are also a companion of its detections.
    contents = {"detections"} if "no-frills-detections" in explicit else {FORMATS[name].content for name in names}
    return content in contents and (content == "interactions" or "interactions" not in contents)


def _list_video_candidates(path: Path) -> list[Path]:
    """Omits the tables and YOLO labels of images, whose numbers would be mistaken for MOT's."""
    files = list_data_files(path) if path.is_dir() else [path] if path.is_file() else []
    if yolo_layout.is_yolo_input(path):
        files = [file for file in files if file.suffix.lower() != ".txt"]
    return [file for file in files if not _is_triplet_table(file) and not box_numbers.is_box_number_table(file)]


def _is_triplet_table(path: Path) -> bool:
    return get_extension(path) in TABLE_EXTENSIONS and triplet_table.is_triplet_table(path)


def group_video_files(files: Sequence[Path], format: str | None = None) -> FilesByFormat:
    """Assigns files to video formats.

    Args:
        files: The candidate files. Those that no format recognizes are omitted.
        format: The only format to try, apart from entity maps and `csv`, which can accompany any format.

    Returns:
        The files of each recognized format.
    """
    groups: FilesByFormat = {}
    for name in dict.fromkeys([format, ENTITY_MAP, "csv"]) if format else FORMATS:
        if name == "ms-tcn" and groups:
            # Among files of other formats, any text file could be mistaken for a list of labels.
            files = [file for file in files if ms_tcn.is_dataset_file(file)]
        if callable(select_files := FORMATS[name].recognizer) and (selected := select_files(files)):
            groups[name], assigned = selected, set(selected)
            files = [file for file in files if file not in assigned]
    return groups


def group_image_files(paths: Iterable[Path], report_unknown: bool = False) -> tuple[FilesByFormat, FilesByFormat]:
    """Assigns files to image formats.

    Args:
        paths: Files and directories. Subdirectories are not read.
        report_unknown: Whether to log a directory's files of unknown format, and to raise for JSON Lines of images.

    Returns:
        By format, the explicit files (those in `paths`) and the discovered files (those in its directories).
    """
    explicit, discovered = defaultdict(list), defaultdict(list)
    for path in dict.fromkeys(paths):
        if not path.is_dir():
            explicit[detect_image_format(path)].append(path)
            continue
        if yolo_layout.is_yolo_input(path):
            discovered[yolo.FORMAT_NAME].append(path)
        for file in sorted(path.iterdir()):
            if get_extension(file) in IMAGE_FILE_TYPES and file.is_file() and not file.name.startswith("."):
                try:
                    discovered[detect_image_format(file)].append(file)
                except UnknownFormatError:
                    if report_unknown and file.name != "extractor.json":  # It has the settings of `extract`.
                        # Datasets include many unrelated JSON files, but JSON Lines are probably input.
                        is_json_lines = get_extension(file) in JSON_LINES_EXTENSIONS
                        if is_json_lines and "image" in read_first_record_keys(file):
                            raise
                        level = logging.WARNING if is_json_lines else logging.INFO
                        logger.log(level, "%s is in no known format, and is not read.", file)
    return dict(explicit), dict(discovered)


def detect_image_format(path: Path) -> str:
    """Detects the image format of a file from its extension and top-level keys.

    Args:
        path: The file. An unknown extension is read as JSON.

    Returns:
        A key of `FORMATS`.

    Raises:
        InputError: The file is unreadable. `UnknownFormatError` if it has a known extension but matches no signature.
    """
    if _is_triplet_table(path):
        return "interactions-csv"
    if box_numbers.is_box_number_table(path):
        return box_numbers.FORMAT_NAME
    if yolo_layout.is_names_file(path):
        return yolo.FORMAT_NAME
    if file_type := IMAGE_FILE_TYPES.get(get_extension(path)):
        return _match_signature(path, file_type)
    try:
        return _match_signature(path, "json")
    except InputError:
        if not path.is_file() or not path.stat().st_size:
            raise
        extensions = ", ".join(IMAGE_FILE_TYPES)
        raise InputError(f"{path}: not a format of image annotations. Expected one of {extensions}.") from None


def _match_signature(path: Path, file_type: str) -> str:
    keys, expected = _read_keys(path, file_type), []
    for name, entry in FORMATS.items():
        for signature in () if callable(entry.recognizer) else entry.recognizer:
            signature_type, required_keys = signature.split(":")
            if signature_type == file_type:
                if keys.issuperset(required_keys.split("+")):
                    return name
                expected.append(required_keys.replace("+", " with "))
    actual = format_truncated_list(sorted(keys), 8) or "(none)"
    raise UnknownFormatError(f"{path}: no known format has the keys {actual}. Expected one of {', '.join(expected)}.")


def _read_keys(path: Path, file_type: str) -> set[str]:
    if file_type == "json":
        return read_first_record_keys(path)
    if file_type != "hdf5":
        return set(list_mat_variables(path)) if file_type == "mat" else {_ANY_PICKLE}
    with open_hdf5(path) as file:
        first_member: Any = next(iter(file.values()), {})
        keys = [_ARRAY_PER_IMAGE] if hasattr(first_member, "shape") else list(first_member)
    return {_ARRAY_PER_REGION} if keys and keys[0].isdigit() else set(keys)


def parse_split_name(path: Path) -> str:
    """Finds the split that a file or directory is named after.

    Args:
        path: The file or directory.

    Returns:
        `train`, `val`, `trainval`, `test` or an empty string.
    """
    match = _SPLIT_PATTERN.search(path.name.lower())
    return match[1].replace("_", "") if match else ""


def matches_split(path: Path, split: str | None) -> bool:
    """Tests whether a name is compatible with a split. `trainval` is compatible with `train` and `val`.

    Args:
        path: The file or directory.
        split: The split, or None for any.

    Returns:
        False only if `path` is named after another split.
    """
    return not split or split in (parse_split_name(path) or split)
