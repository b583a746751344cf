"""Reader of ELAN's "Tab-delimited Text" export, which has a row per annotation or a column per tier."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from hoi_jax.errors import InputError
from hoi_jax.formats.videos.events import Event, Media, Recording
from hoi_jax.formats.videos.names import is_summary_label
from hoi_jax.io.csv import MAX_PREAMBLE_LINES, TEXT_TABLE_EXTENSIONS, RowReader, open_lines, parse_text_cell
from hoi_jax.io.files import get_extension

# The patterns of the time formats, in the order of ELAN's columns: hh:mm:ss.ms, ss.msec, msec and SMPTE.
_CLOCK, _SECONDS, _MILLISECONDS, _TIMECODE = range(4)
_TIME_PATTERNS = {
    _CLOCK: re.compile(r"\d{1,4}:\d\d:\d\d([.,]\d{1,9})?"),
    _MILLISECONDS: re.compile(r"\d{1,12}"),
    _SECONDS: re.compile(r"\d{1,9}([.,]\d{1,20})?"),
    _TIMECODE: re.compile(r"\d\d(:\d\d){2}[:;]\d\d"),
}
_TIME_COLUMN = re.compile(r"(begin time|end time|duration) - (.+)", re.IGNORECASE)
_FORMAT_BY_UNIT = {"hh:mm:ss.ms": _CLOCK, "ss.msec": _SECONDS, "msec": _MILLISECONDS}
_MEDIA_LINE = re.compile(r"#(.+) -- offset: (-?\d+).*")
_ANNOTATION_ID = re.compile(r"\s*\[a\d+\]$")


class _Row(NamedTuple):
    cells: list[str]
    location: str
    document: str  # From the preceding comment that names an .eaf file, or empty.
    media: tuple[tuple[str, int], ...]  # The path and offset in each preceding media comment.


class _Layout(NamedTuple):
    start_column: int
    end_column: int
    label_column: int
    time_format: int
    has_duration: bool


def is_export(path: Path) -> bool:
    """Tests the first rows of a file for either layout of the export.

    Args:
        path: Any file.

    Returns:
        Whether the file is a text export of ELAN.
    """
    if get_extension(path) not in TEXT_TABLE_EXTENSIONS:
        return False
    try:
        separator = _detect_separator(path)
        rows = list(islice(_iterate_rows(path, separator), 10)) if separator else []
    except InputError:
        return False
    if rows and (rows[0].media or any(map(_TIME_COLUMN.fullmatch, rows[0].cells))):
        return True
    # Two columns of numbers alone are too common in other tables.
    is_default_file_type = separator == "\t" and get_extension(path) == ".txt"
    if not rows or _TIME_PATTERNS[_SECONDS].fullmatch(rows[0].cells[0]):
        return False
    # One row with clock times suffices, so that the reader reports an invalid cell in another.
    return any(layout.time_format == _CLOCK for layout in _find_layouts(rows[:1])) or any(
        is_default_file_type or layout.has_duration for layout in _find_layouts(rows)
    )


def read_export(path: Path) -> Iterator[Recording]:
    """Reads an export of one or several documents.

    Args:
        path: The export.

    Yields:
        Each document.
    """
    rows = list(_iterate_rows(path, _detect_separator(path) or "\t"))
    header = rows.pop(0).cells if rows and any(map(_TIME_COLUMN.fullmatch, rows[0].cells)) else []
    rows = [row for row in rows if row.cells != header and not is_summary_label(row.cells[0])]
    has_tier_columns = bool(header) and header[0].lower() not in ("", "tier")
    events: dict[tuple, list[Event]] = defaultdict(list)
    for row, event in _parse_tier_columns(path, header, rows) if has_tier_columns else _parse_annotations(path, rows):
        document = next((cell for cell in reversed(row.cells) if cell.lower().endswith(".eaf")), row.document)
        events[document, row.media].append(event)
    for (document, media), document_events in events.items():
        if any(offset for _, offset in media):
            cause = "the media has an offset, and the export does not state whether its times include it."
            raise InputError(f"{path}: {cause} Pass the .eaf file.")
        paths = [*(media_path for media_path, _ in media), document or str(path.absolute()).removesuffix(".gz")]
        location = f"{path}, {document}" if document else str(path)
        yield Recording(location, [[Media(unquote(media_path))] for media_path in paths], document_events)


def _detect_separator(path: Path) -> str:
    with open_lines(path) as lines:
        first_lines = [line for line in islice(lines, MAX_PREAMBLE_LINES) if not line.lstrip('"').startswith("#")]
    return next((separator for separator in "\t;|," if any(line.count(separator) > 1 for line in first_lines)), "")


def _iterate_rows(path: Path, separator: str) -> Iterator[_Row]:
    """Yields the rows, without comments and titles."""
    media: list[tuple[str, int]] = []
    document, is_after_row = "", False
    with open_lines(path) as lines:
        for line_number, line in enumerate(lines, 1):
            if separator == "\t":  # ELAN does not quote tab-delimited values, so quotation marks may be unbalanced.
                cells = [re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in line.split("\t")]
            else:
                cells = next(iter(RowReader(str(path), [line], separator, line_number - 1)), [""])
            cells = list(map(parse_text_cell, cells))
            if any(cells[1:]):
                is_after_row = True
                yield _Row(cells, f"{path}, line {line_number}", document, tuple(media))
            elif cells[0].startswith("#"):
                if is_after_row:
                    document, media, is_after_row = "", [], False
                if match := _MEDIA_LINE.fullmatch(cells[0]):
                    media.append((match[1], int(match[2][:15])))
                elif cells[0].lower().endswith(".eaf"):
                    document = cells[0][1:]


def _parse_seconds(row: _Row, column: int, time_format: int) -> float:
    cell = row.cells[column] if column < len(row.cells) else ""
    if not _TIME_PATTERNS[time_format].fullmatch(cell):
        raise InputError(f"{row.location}: column {column + 1} is {cell!r}, which is not in the column's time format.")
    fields = reversed(cell.replace(",", ".").split(":"))
    seconds = sum(float(field) * 60**index for index, field in enumerate(fields))
    return seconds / 1000 if time_format == _MILLISECONDS else seconds


def _find_layouts(rows: Sequence[_Row]) -> list[_Layout]:
    """Finds the layouts that fit all rows: up to three names, then each time in the same formats, then the label."""
    formats = [
        next((key for key, pattern in _TIME_PATTERNS.items() if all(map(pattern.fullmatch, column))), -1)
        for column in zip(*(row.cells for row in rows), strict=False)
    ]
    layouts = []
    for start, format_count in product(range(1, 4), range(1, 5)):
        end, duration = start + format_count, start + 2 * format_count
        group = formats[start:end]
        if len(group) < format_count or group != formats[end:duration] or group != sorted(set(group) - {-1}):
            continue
        if group[0] == _TIMECODE or formats[start - 1] in (_CLOCK, _SECONDS):
            continue
        lengths = [_parse_seconds(row, end, group[0]) - _parse_seconds(row, start, group[0]) for row in rows]
        has_duration = formats[duration : duration + format_count] == group and all(
            abs(_parse_seconds(row, duration, group[0]) - length) < 0.0015
            for row, length in zip(rows, lengths, strict=True)
        )
        label_column = duration + format_count * has_duration
        # Times in the label column are durations that contradict the other times.
        if min(lengths) >= 0 and not {_CLOCK, _SECONDS} & set(formats[label_column : label_column + 1]):
            layouts.append(_Layout(start, end, label_column, group[0], has_duration))
    return [layout for layout in layouts if layout.has_duration] or layouts


def _get_label(row: _Row, column: int) -> str:
    return _ANNOTATION_ID.sub("", " ".join(row.cells[column].split())) if column < len(row.cells) else ""


def _parse_annotations(path: Path, rows: Sequence[_Row]) -> Iterator[tuple[_Row, Event]]:
    if len(layouts := _find_layouts(rows)) != 1:
        raise InputError(
            f"{path}: cannot identify the time columns. Expected rows of tier, begin time, end time and annotation, "
            "in hh:mm:ss.ms, ss.msec or msec. Export it again with those columns, or pass the .eaf file."
        )
    start_column, end_column, label_column, time_format, _ = layouts[0]
    for row in rows:
        start, end = (_parse_seconds(row, column, time_format) for column in (start_column, end_column))
        names = row.cells[0], *filter(None, row.cells[1 : min(start_column, 2)])
        yield row, Event(names, _get_label(row, label_column), start, end, row.location)


def _parse_tier_columns(path: Path, header: Sequence[str], rows: Sequence[_Row]) -> Iterator[tuple[_Row, Event]]:
    time_columns, tier_columns = {}, {}
    for column, name in enumerate(header):
        if match := _TIME_COLUMN.fullmatch(name.lower()):
            if match[2] in _FORMAT_BY_UNIT:
                time_columns[match[1]] = column, _FORMAT_BY_UNIT[match[2]]
        elif name.lower() not in ("", "file", "file path"):
            tier_columns[column] = name
    if not {"begin time", "end time"} <= time_columns.keys():
        raise InputError(f"{path}: expected the columns Begin Time and End Time, in hh:mm:ss.ms, ss.msec or msec.")
    for column, tier in tier_columns.items():
        events: list[tuple[_Row, Event]] = []
        for row in rows:
            start, end = (_parse_seconds(row, *time_columns[name]) for name in ("begin time", "end time"))
            if not (label := _get_label(row, column)):
                continue
            # The boundaries of other tiers slice an annotation into several rows.
            if len(tier_columns) > 1 and events and (events[-1][1].label, events[-1][1].end) == (label, start):
                start = events.pop()[1].start
            events.append((row, Event((tier,), label, start, end, row.location)))
        yield from events
