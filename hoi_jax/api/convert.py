"""Converts annotations, predictions, detections and tracks between formats."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

from hoi_jax.api.arguments import reject_unsupported_options, reject_urls, require_files, to_name_tuple
from hoi_jax.data.extractor_config import RECIPE_FILE
from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.images.read import read_detections, read_interactions
from hoi_jax.formats.images.selection import check_split_available
from hoi_jax.formats.images.write import write_detections, write_interactions
from hoi_jax.formats.registry import Content, check_output_format, has_content
from hoi_jax.formats.videos import cvat
from hoi_jax.formats.videos.cvat_upload import LABELS_FILE, write_cvat
from hoi_jax.formats.videos.read import read_videos
from hoi_jax.formats.videos.write import ENTITIES_FILE, SPLITS_FILE, write_segments, write_tracks, write_videos
from hoi_jax.io import files
from hoi_jax.io.files import PathLike, Paths, get_extension, to_path_list
from hoi_jax.io.json import JSON_LINES_EXTENSIONS
from hoi_jax.io.pickle import PICKLE_EXTENSIONS
from hoi_jax.records import ImageDetections, VideoSet

logger = logging.getLogger(__name__)

_VIDEO_EXTENSIONS, _RESULTS_EXTENSIONS = (".csv", ".tsv", ".xml", ".zip"), (".mat", *PICKLE_EXTENSIONS)
# An output with any other suffix, such as `take_1.2`, can be a directory.
_FILE_EXTENSIONS = (*_VIDEO_EXTENSIONS, *_RESULTS_EXTENSIONS, *JSON_LINES_EXTENSIONS, ".json", ".txt")


@reject_urls()
def convert(
    inputs: Paths,
    out: PathLike,
    *,
    from_format: str | None = None,
    to_format: str | None = None,
    split: str | None = None,
    leave_out: Collection[str] = (),
    actions: Collection[str] = (),
    start_frame: int = 0,
    frame_step: int = 1,
    overwrite: bool = False,
) -> None:
    """Converts interactions, detections, or tracks and segments to another format.

    Args:
        inputs: Files, directories or archives in any supported format. A table of box numbers needs its detections too.
        out: The output. For interactions: a file, such as `.jsonl` or `.csv`, or a directory for HICO-DET's caches. For
            detections: a file, or a directory for `detections.jsonl` and any `features/`. For videos: a directory for
            `tracks.csv`, `segments.csv` and `videos.csv`, or a `.csv` file if the input has only tracks or only
            segments. For CVAT: a directory for one XML file per video and `labels.json`.
        from_format: The name of the input format; by default detected.
        to_format: The name of the output format; by default the plain format.
        split: The split to read from image annotations that contain several. Input without it is an error.
        leave_out: Videos to skip without reading or validating them.
        actions: For CVAT output, labels to offer in CVAT's menu in addition to those of the segments.
        start_frame: For CVAT output, the start frame of the CVAT tasks.
        frame_step: For CVAT output, the frame step of the CVAT tasks.
        overwrite: Replace output files of the same name. Inputs and other files in an output directory are never
            modified; features or CVAT files that remain there from an earlier conversion are an error.

    Raises:
        InputError: The input is invalid, the output exists, or an option does not apply. Nothing is written.
    """
    out, paths = Path(out), to_path_list(inputs)
    require_files(inputs, "input")
    content: Content = "videos"
    if has_content(paths, "videos", format=from_format):
        reject_unsupported_options("videos", split=split)
    else:
        if split is not None:
            check_split_available(paths, split)
        content = "detections" if has_content(paths, "detections", format=from_format, split=split) else "interactions"
        reject_unsupported_options("images", leave_out=leave_out)
    if to_format is not None:
        check_output_format(to_format, content)
    if to_format != "cvat":
        cvat_options = {"actions": actions, "start_frame": start_frame, "frame_step": frame_step != 1}
        reject_unsupported_options("an output format other than cvat", **cvat_options)
    if out.resolve() in [path.resolve() for path in paths]:
        raise InputError(f"{out} is also an input. Pass another `out`.")
    files.check_outputs_not_inputs([out], paths)
    if not out.is_dir():
        files.check_output_available(out, overwrite)
    is_directory = out.is_dir() or not (out.exists() or get_extension(out) in _FILE_EXTENSIONS)
    if not is_directory:
        _check_output_extension(out, content, to_format)

    with files.write_atomically(out, overwrite) as path:
        if content == "videos":
            needs_subjects, leave_out = to_format != "cvat" and is_directory, to_name_tuple(leave_out)
            videos = read_videos(paths, format=from_format, leave_out=leave_out, needs_subjects=needs_subjects)
            if to_format == "cvat":
                write_cvat(videos, path, actions=to_name_tuple(actions), start_frame=start_frame, frame_step=frame_step)
            elif is_directory:
                write_videos(videos, path)
            else:
                _write_single_table(videos, path, out)
        elif content == "detections":
            detections = read_detections(paths, split=split, format=from_format)
            (_write_detections_directory if is_directory else write_detections)(detections, path)
        else:
            write_interactions(read_interactions(paths, split=split, format=from_format), path, format=to_format)
        if path.is_dir():
            output_files = {out / file.relative_to(path) for file in path.rglob("*")}
            files.check_outputs_not_inputs(sorted(output_files), paths)
            if content != "interactions":
                _reject_stale_files(out, output_files, content, to_format)
    logger.info("Wrote %s to %s.", content, out)
    if to_format == "cvat":
        logger.info('Paste %s into CVAT\'s Raw label tab, then upload each XML as "CVAT 1.1".', out / LABELS_FILE)


def _check_output_extension(out: Path, content: Content, to_format: str | None) -> None:
    """Rejects an output file whose extension belongs to another format."""
    extension = get_extension(out)
    if content == "videos":
        if to_format == "cvat" or extension != ".csv":
            hint = "`to_format=cvat` requires a directory."
            raise InputError(f"{out}: videos are written to a directory, or to a .csv file. {hint}")
    elif content == "interactions" and (to_format == "csv" or (extension == ".csv" and to_format is None)):
        if extension != ".csv":
            raise InputError(f"{out}: `to_format=csv` requires the extension .csv.")
    elif extension in _VIDEO_EXTENSIONS or (content == "detections" and extension in _RESULTS_EXTENSIONS):
        raise InputError(f"{out}: {content} are written as JSON Lines. Use the extension .jsonl.")


def _reject_stale_files(out: Path, output_files: Collection[Path], content: Content, to_format: str | None) -> None:
    """Rejects existing files in `out` that are not in `output_files`, but that a reader would merge with them."""
    if to_format == "cvat":
        related_files = cvat.select_files(list(out.glob("*.xml")))
    else:
        patterns = ["features/*.npz", ENTITIES_FILE, SPLITS_FILE] if content == "videos" else ["features/**/*.npy"]
        related_files = [file for pattern in (*patterns, RECIPE_FILE) for file in out.glob(pattern)]
    if stale_files := sorted(file for file in related_files if file not in output_files):
        raise InputError(
            f"{format_truncated_list(stale_files)} would remain from an earlier output, and be read as part of the "
            "new one. Remove the stale files, or pass another `out`."
        )


def _write_detections_directory(detections: Iterable[ImageDetections], directory: Path) -> None:
    write_detections(detections, directory / "detections.jsonl", features=directory / "features")
    if not any((directory / "features").iterdir()):
        (directory / "features").rmdir()


def _write_single_table(videos: VideoSet, temporary_path: Path, out: Path) -> None:
    has_boxes = any(track.parts for tracks in videos.tracks.values() for track in tracks)
    if (videos.features and has_boxes) or has_boxes == bool(videos.segments):
        raise InputError(f"{out}: one file stores either tracks or segments, and nothing else. Write to a directory.")
    if has_boxes:
        write_tracks(videos.tracks, temporary_path)
    else:
        write_segments(videos.segments, temporary_path)
    if any(any(info) for info in videos.videos.values()):
        logger.warning("%s cannot store subjects, lengths or frame rates. Write to a directory to keep them.", out)
    if videos.features or videos.splits:
        logger.warning("%s cannot store features or splits. Write to a directory to keep them.", out)
