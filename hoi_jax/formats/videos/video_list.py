"""Lists of video ids, such as the split files of MS-TCN's datasets."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.formats.videos.names import is_summary_label
from hoi_jax.formats.videos.plain import VIDEO_COLUMN
from hoi_jax.io.csv import TableReader, parse_text_cell
from hoi_jax.io.files import read_text
from hoi_jax.names import normalize_unicode


def read_video_list(path: Path, known_videos: Collection[str]) -> set[str]:
    """Reads a video id or file name from each line, or the `video` column of a table.

    Args:
        path: The list. Lines that start with `#` are comments.
        known_videos: The ids that the entries must match, exactly or without directory and extension.

    Returns:
        The listed ids, as spelled in `known_videos`.

    Raises:
        InputError: The list is empty, or an entry matches no known video.
    """
    lines = read_text(path).splitlines()
    try:
        table = TableReader(str(path), iter(lines), VIDEO_COLUMN)
    except InputError:
        entries = [line.strip().rstrip(",;\t ").strip('"') for line in lines if not line.startswith("#")]
    else:
        # With a single column, `select_columns` would yield strings and not tuples.
        entries = [parse_text_cell(cells[0]) for cells in table.select_columns([VIDEO_COLUMN, VIDEO_COLUMN])]
    videos, unknown_entries = set(), []
    for entry in map(normalize_unicode, filter(None, entries)):
        file = PurePosixPath(entry.replace("\\", "/"))
        if video := next((name for name in (entry, file.name, file.stem) if name in known_videos), None):
            videos.add(video)
        elif not is_summary_label(entry):
            unknown_entries.append(entry)
    if unknown_entries:
        raise InputError(f"{path} lists videos that are not in the truth: {format_truncated_list(unknown_entries)}.")
    if not videos:
        raise InputError(f"{path} lists no videos.")
    return videos
