"""Reads tracks, segments and features from any mix of supported files, directories and archives."""

import atexit
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.read_context import ReadContext
from hoi_jax.formats.registry import ENTITY_MAP, FORMATS, INPUT_FORMATS, TABLE_EXTENSIONS, get_format, group_video_files
from hoi_jax.formats.videos import entity_map, plain
from hoi_jax.formats.videos.events import Recording, convert_recordings
from hoi_jax.formats.videos.features import list_feature_files, read_features
from hoi_jax.formats.videos.merge import Sources, merge_sources
from hoi_jax.formats.videos.tracks import TrackRow as TrackRow
from hoi_jax.formats.videos.tracks import iterate_track_rows
from hoi_jax.io.archives import extract_archive, get_archive_stem, is_archive, list_data_files
from hoi_jax.io.csv import STANDARD_INPUT, open_table
from hoi_jax.io.files import PathLike, Paths, get_extension, to_path_list
from hoi_jax.names import normalize_unicode
from hoi_jax.records import Segment, VideoInfo, VideoSet


class NoVideoFilesError(InputError):
    """A directory or an archive has no file in any video format."""


def read_videos(
    paths: Paths,
    *,
    format: str | None = None,
    leave_out: Collection[str] = (),
    features: PathLike | None = None,
    needs_subjects: bool = False,
) -> VideoSet:
    """Reads and merges the tracks, segments, metadata and features of videos.

    Args:
        paths: Files, directories or archives. A repeated path is read once.
        format: A format name; by default detected for each file.
        leave_out: Videos to skip without reading or validating them.
        features: A directory or archive of `<video>.npz` files, or of features in Koppula's or MS-TCN's layout.
        needs_subjects: Whether it is an error if only an unread column, such as `subject_id`, names the subjects.

    Returns:
        The merged and validated videos.
    """
    context = ReadContext(frozenset(map(normalize_unicode, leave_out)))
    video_set = _read_video_set(to_path_list(paths), format, context, features)
    context.log_warnings()
    if not needs_subjects:
        context.unread_column_errors.pop("subject", None)
    for column, message in context.unread_column_errors.items():
        if not any(getattr(info, "subjects" if column == "subject" else column) for info in video_set.videos.values()):
            raise InputError(message)
    return video_set


def read_labels(
    paths: Paths, *, format: str | None = None, leave_out: Collection[str] = (), infer_convention: bool = True
) -> VideoSet:
    """Reads ground-truth or predicted segments and the metadata of their videos.

    Tracks are read only to identify the entities of ELAN and BORIS files.

    Args:
        paths: Files, directories or archives.
        format: A format name; by default detected for each file.
        leave_out: Videos to skip without reading or validating them.
        infer_convention: Whether to reject an `end` column that appears inclusive. If False, it is read as exclusive.

    Returns:
        A set with at least one segment, and without tracks or features.
    """
    excluded_videos = frozenset(map(normalize_unicode, leave_out))
    context = ReadContext(excluded_videos, labels_only=True, infer_convention=infer_convention)
    labels = _read_video_set(to_path_list(paths), format, context)
    context.log_warnings()
    if not labels.segments:
        raise InputError(f"{format_truncated_list(to_path_list(paths))}: found no labeled segments.")
    return replace(labels, tracks={}, features={})


def read_segments(
    paths: Paths, *, format: str | None = None, leave_out: Collection[str] = (), infer_convention: bool = True
) -> tuple[Segment, ...]:
    """Reads ground-truth or predicted segments.

    Args:
        paths: Files, directories or archives.
        format: A format name; by default detected for each file.
        leave_out: Videos to skip without reading or validating them.
        infer_convention: Whether to reject an `end` column that appears inclusive. If False, it is read as exclusive.

    Returns:
        At least one segment.
    """
    return read_labels(paths, format=format, leave_out=leave_out, infer_convention=infer_convention).segments


def stream_tracks(path: PathLike) -> Iterator[TrackRow]:
    """Streams the rows of a plain tracks file in constant memory: rows are not compared, sorted or retained.

    Args:
        path: The file, or `-` for standard input. Any other format, or a directory, is read completely first, and
            yielded video by video in frame order.

    Yields:
        Each row as soon as it arrives, validated as in `read_videos`.
    """
    path = Path(path)
    if path.is_dir() or is_archive(path) or (path.is_file() and group_video_files([path]).keys() - {"csv"}):
        for video, tracks in read_videos(path).tracks.items():
            yield from iterate_track_rows(video, tracks)
        return
    with open_table(path, plain.VIDEO_COLUMN) as table:
        yield from plain.read_track_rows(table, ReadContext())


def _read_video_set(
    paths: Sequence[Path], format: str | None, context: ReadContext, features: PathLike | None = None
) -> VideoSet:
    if format is not None:
        get_format(format, "videos")
    feature_sources: list[str] = []
    feature_files = [] if features is None else list_feature_files(Path(features))
    if features is not None and not feature_files:
        paths = [*paths, Path(features)]
    try:
        files_by_format: dict[str, dict[Path, Path]] = defaultdict(dict)
        unrecognized: list[Path] = []
        for path in _index_by_real_path(paths).values():
            for name, files in _discover_files(path, format, context, unrecognized):
                files_by_format[name] |= _index_by_real_path(files)
        sources: list[tuple[str, VideoSet]] = []
        inferred_length_videos: set[str] = set()
        segment_frame_sources: set[str] = set()
        recordings: list[Recording] = []
        rules = list(entity_map.read_rules([*files_by_format.get(ENTITY_MAP, {}).values()]))
        if any(FORMATS[name].is_timed for name in files_by_format):
            context = replace(context, labels_only=False)  # The tracks supply the entities and their kinds.
        elif rules:
            context.add_warning("Ignored entity maps, which apply only to ELAN and BORIS files", rules[0].location)
        for name, unique_files in files_by_format.items():
            if FORMATS[name].is_timed:
                recordings += FORMATS[name].read([*unique_files.values()], context)
            if FORMATS[name].is_timed or name == ENTITY_MAP:
                continue
            for source_name, source in FORMATS[name].read([*unique_files.values()], context):
                sources.append((source_name, source))
                inferred_length_videos.update(source.tracks if FORMATS[name].infers_length else ())
                segment_frame_sources.update([source_name] if FORMATS[name].has_segment_frames else ())
        if feature_files:
            sources.append(read_features(feature_files, context))
        elif features is not None and not any(source.features for _, source in sources):
            raise InputError(f"{features}: found no <video>.npz files, and no features of Koppula or MS-TCN.")
        if recordings:
            sources += convert_recordings(recordings, rules, [source for _, source in sources], context)
        named_sources = [
            (context.restore_archive_paths(name), source)
            for name, source in _drop_frame_metadata(sources, segment_frame_sources)
        ]
        video_set = merge_sources(named_sources, context, inferred_length_videos)
        context.check_leave_out({*video_set.tracks, *_get_labeled_videos(video_set)})
        read_files = set(_index_by_real_path(paths)).union(*files_by_format.values())
        for file in unrecognized:
            if file.resolve() not in read_files:
                _check_unrecognized_file(file, video_set, context)
        feature_sources = [name for name, source in sources if source.features]
    except InputError as error:
        raise type(error)(context.restore_archive_paths(str(error))) from None
    finally:
        for directory in context.archive_by_directory:
            if any(directory in name for name in feature_sources):  # Features are read lazily.
                atexit.register(shutil.rmtree, directory, ignore_errors=True)
            else:
                shutil.rmtree(directory, ignore_errors=True)
    return video_set


def _drop_frame_metadata(sources: Sources, segment_frame_sources: Collection[str]) -> Iterator[tuple[str, VideoSet]]:
    """Keeps only the subjects that other sources state for the videos of `segment_frame_sources`."""
    videos = {video for name, source in sources if name in segment_frame_sources for video in source.videos}
    for name, source in sources:
        infos = {video: VideoInfo(info.subjects) if video in videos else info for video, info in source.videos.items()}
        yield name, source if name in segment_frame_sources else replace(source, videos=infos)


def _discover_files(
    path: Path, format: str | None, context: ReadContext, unrecognized: list[Path]
) -> Iterator[tuple[str, list[Path]]]:
    """Yields each format in `path` with its files. Appends other tables and archives to `unrecognized`."""
    if path != STANDARD_INPUT and not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if is_archive(path):
        temporary_directory = tempfile.mkdtemp(prefix="hoi-jax-")
        context.archive_by_directory[temporary_directory] = str(path)
        extract_archive(path, Path(temporary_directory))
        path = Path(temporary_directory)
    expected_formats = format or ", ".join(INPUT_FORMATS["videos"])
    if not path.is_dir():
        # A pipe can be read only once, so it is not inspected. For a file, the reader has the best error message.
        groups = group_video_files([path], format) if path.is_file() else {}
        if path.is_file() and not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        if not groups and not format and get_extension(path) not in ("", ".txt", *TABLE_EXTENSIONS):
            raise InputError(f"{path}: not recognized as any video format: {expected_formats}.")
        yield from (groups or {format or "csv": [path]}).items()
        return
    files = list_data_files(path)
    groups = group_video_files(files, format)
    assigned = {file for group in groups.values() for file in group}
    candidates = [file for file in files if get_extension(file) in TABLE_EXTENSIONS or is_archive(file)]
    if groups:
        unrecognized += [file for file in candidates if file not in assigned]
        plain.reject_nested_predictions(groups.get("csv", ()))
        yield from groups.items()
    elif candidates and not any(map(path.is_relative_to, context.archive_by_directory)):
        for file in candidates:
            yield from _discover_files(file, format, context, unrecognized)
    else:
        raise NoVideoFilesError(f"{path}: found no video files. Expected one of the formats {expected_formats}.")


def _check_unrecognized_file(path: Path, video_set: VideoSet, context: ReadContext) -> None:
    """Rejects an unread table or archive of an input directory if it has data that is missing from `video_set`."""
    if not is_archive(path):
        plain.check_unselected_table(path)
    elif not path.with_name(get_archive_stem(path)).is_dir():  # Otherwise it has been extracted there.
        try:
            archived = _read_video_set([path], None, ReadContext(context.leave_out, context.labels_only))
        except NoVideoFilesError:
            archived = VideoSet()
        except InputError as error:
            raise InputError(f"{error} If the archive is not input, move it out of {path.parent}.") from None
        unread_videos = archived.tracks.keys() - video_set.tracks.keys()
        unread_videos |= _get_labeled_videos(archived) - _get_labeled_videos(video_set)
        if unread_videos:
            raise InputError(
                f"{path} has tracks or segments of {format_truncated_list(sorted(unread_videos))}, which the other "
                "input files do not have. Pass the archive as an input too, or move it out of the input directory."
            )
    context.add_warning("Ignored tables and archives that add no videos", path)


def _get_labeled_videos(video_set: VideoSet) -> set[str]:
    return {segment.video for segment in video_set.segments}


def _index_by_real_path(paths: Iterable[Path]) -> dict[Path, Path]:
    return {path.resolve(): path for path in paths}
