"""Reader of BORIS projects, and of their aggregated and tabular event exports."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hoi_jax.errors import InputError
from hoi_jax.formats.read_context import ReadContext
from hoi_jax.formats.videos.events import NO_FOCAL_SUBJECT, Event, Media, Recording
from hoi_jax.formats.videos.names import is_summary_label
from hoi_jax.io.csv import (
    RowReader,
    TableReader,
    normalize_column_names,
    open_lines,
    parse_text_cell,
    read_column_names,
)
from hoi_jax.io.files import get_extension
from hoi_jax.io.json import read_json
from hoi_jax.names import normalize_unicode

_BEHAVIOR_COLUMN = "behavior"
_MODIFIER_COLUMN = re.compile(r"modifiers?(_#?\d+)?")
_MODIFIER_WARNING = "Labeled events with their behavior, without its modifiers"


class _Row(NamedTuple):
    event: Event  # Of a START or STOP row, with its time as both `start` and `end`.
    status: str  # START, STOP, STATE or POINT. TOGGLE, in a project, is whichever of START and STOP is due.


class _MediaInfo(msgspec.Struct):
    length: dict[str, float] = {}


class _Observation(msgspec.Struct):
    events: list[tuple[Any, ...]] = []
    file: dict[str, list[str]] | list[str] = {}  # By player; an empty list in a live observation.
    media_info: _MediaInfo = msgspec.field(default_factory=_MediaInfo)
    time_offset: float | None = msgspec.field(default=0.0, name="time offset")


class _Behavior(msgspec.Struct):
    code: str
    type: str
    category: str | None = ""


class _Project(msgspec.Struct):
    observations: dict[str, _Observation]
    behaviors_conf: dict[str, _Behavior]


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the BORIS files.

    Args:
        files: Candidate files.

    Returns:
        The `.boris` projects, and the tables with the columns of an event export.
    """
    return [file for file in files if get_extension(file) == ".boris" or _is_export(file)]


def _is_export(path: Path) -> bool:
    columns = set(read_column_names(path, _BEHAVIOR_COLUMN))
    return bool(columns & {"behavior_type", "status"} and columns & {"time", "start_(s)"})


def read_recordings(files: Sequence[Path], context: ReadContext) -> Iterator[Recording]:
    """Reads projects and exports.

    Args:
        files: The result of `select_files`.
        context: Receives the warnings.

    Yields:
        Each observation.
    """
    for file in files:
        yield from _read_project(file) if get_extension(file) == ".boris" else _read_export(file, context)


def _read_project(path: Path) -> Iterator[Recording]:
    project = read_json(path, _Project)
    behaviors = {behavior.code: behavior for behavior in project.behaviors_conf.values()}
    for name, observation in project.observations.items():
        location, rows = f"{path}, observation {name!r}", []
        for number, fields in enumerate(observation.events, 1):
            event_location = f"{location}, event {number}"
            try:
                time, subject, code, modifiers = msgspec.convert(fields[:4], tuple[float, str, str, str], strict=False)
            except msgspec.ValidationError as error:
                raise InputError(
                    f"{event_location}: expected time, subject, behavior and modifiers: {error}."
                ) from None
            if code not in behaviors:
                raise InputError(f"{event_location}: the behavior {code!r} is not in the project's ethogram.")
            event = _create_event(
                subject, code, behaviors[code].category or "", [modifiers], time, time, event_location
            )
            rows.append(_Row(event, "TOGGLE" if "state" in behaviors[code].type.lower() else "POINT"))
        paths = observation.file.get("1", []) if isinstance(observation.file, dict) else []
        durations = [observation.media_info.length.get(path) for path in paths]
        yield _build_recording(location, name, paths, durations, observation.time_offset or 0.0, rows)


def _read_export(path: Path, context: ReadContext) -> Iterator[Recording]:
    with open_lines(path) as lines:
        table = TableReader(str(path), lines, _BEHAVIOR_COLUMN)
        preamble = _read_preamble(path, table)
        time_columns = ["time"] * 2 if "time" in table.columns else ["start_(s)", "stop_(s)"]
        status_column = "behavior_type" if "behavior_type" in table.columns else "status"
        required_columns = ["subject", _BEHAVIOR_COLUMN, status_column, *time_columns]
        columns = list(dict.fromkeys(filter(None, required_columns + table.columns)))
        rows: dict[str, list[_Row]] = defaultdict(list)
        metadata: dict[str, dict[tuple, None]] = defaultdict(dict)
        for cells in table.select_columns(columns):
            row = preamble | dict(zip(columns, cells, strict=True))
            if not row[status_column].strip() and any(map(is_summary_label, cells)):
                continue
            if (status := row[status_column].strip().upper()) not in ("START", "STOP", "STATE", "POINT"):
                raise table.create_error(f"{status_column} is {status!r}. Expected START, STOP, STATE or POINT.")
            start = _parse_seconds(table, row[time_columns[0]], time_columns[0])
            end = _parse_seconds(table, row[time_columns[1]], time_columns[1]) if status == "STATE" else start
            modifiers = [cell for column, cell in row.items() if _MODIFIER_COLUMN.fullmatch(column)]
            label, category = table.parse_text(row[_BEHAVIOR_COLUMN], "behavior"), row.get("behavioral_category", "")
            event = _create_event(row["subject"], label, category, modifiers, start, end, table.location)
            name = parse_text_cell(row.get("observation_id", path.stem))
            rows[name].append(_Row(event, status))
            metadata[name][_parse_metadata(table, row)] = None
    for name, ((paths, durations, offset), *others) in metadata.items():
        location = f"{path}, observation {name!r}"
        if others:
            fix = "Pass the .boris project, or an export of BORIS 8 or later."
            raise InputError(f"{location}: the rows differ in their media file, its duration or the time offset. {fix}")
        if offset is None:
            context.add_warning("Assumed a time offset of 0, which the export omits (the .boris project has it)", path)
        yield _build_recording(location, name, paths, durations, offset or 0.0, rows[name])


def _read_preamble(path: Path, table: TableReader) -> dict[str, str]:
    """Reads the rows of a name and a value that precede the header in a tabular export of BORIS 7."""
    with open_lines(path) as lines:
        rows = RowReader(str(path), islice(lines, table.line_number - 1), table.separator)
        values = {normalize_column_names(cells)[0]: cells[1] for cells in rows if len(cells) > 1}
    return {name: values[name] for name in ("observation_id", "time_offset_(s)") if name in values}


def _parse_seconds(table: TableReader, cell: str, column: str) -> float:
    # BORIS writes three decimals and no thousands separator, so a comma is a decimal comma.
    return table.parse_float(cell.replace(",", "."), column)


def _parse_metadata(table: TableReader, row: Mapping[str, str]) -> tuple:
    """Returns the files of the first player, their durations, and the time offset or None."""
    source = row.get("source") or row.get("media_file") or row.get("media_file_path", "")
    # A source is "player #1:a.mp4;b.mp4|player #2:c.mp4", and the durations have the same separators.
    files = re.sub(r"(?i)^player #1:", "", source.split("|")[0].strip()).split(";")
    paths = tuple(file.strip() for file in files if file.strip() not in ("", "NA", "LIVE"))
    cells = (row.get("media_duration_(s)") or row.get("total_length", "")).split("|")[0].split(";")
    durations = tuple(_parse_seconds(table, cell, "duration") for cell in cells if cell.strip() not in ("", "NA"))
    offset = _parse_seconds(table, cell, "time offset") if (cell := row.get("time_offset_(s)", "").strip()) else None
    return paths, durations if len(durations) == len(paths) else (None,) * len(paths), offset


def _create_event(
    subject: str, label: str, category: str, modifiers: Iterable[str], start: float, end: float, location: str
) -> Event:
    values = [value.strip() for cell in modifiers for value in re.split("[|,]", cell)]
    values = [value for value in values if value not in ("", "None")]
    names, warning = (parse_text_cell(subject) or NO_FOCAL_SUBJECT,), _MODIFIER_WARNING if values else ""
    return Event(names, normalize_unicode(label.strip()), start, end, location, (category, *values), warning)


def _pair_states(rows: Iterable[_Row]) -> Iterator[Event]:
    """Joins each START with the next STOP of the same subject, behavior and modifiers.

    An unpaired row has an end of NaN, which is an error only if its video and its subject are used.
    """
    started: dict[tuple, Event] = {}
    for event, status in sorted(rows, key=lambda row: row.event.start):
        key = event.names, event.label, event.tags
        if status in ("STATE", "POINT"):
            yield event
        elif status != "START" and key in started:
            yield started.pop(key)._replace(end=event.end)
        elif status != "STOP" and key not in started:
            started[key] = event
        else:
            yield event._replace(end=math.nan)
    yield from (event._replace(end=math.nan) for event in started.values())


def _build_recording(
    location: str, name: str, paths: Sequence[str], durations: Sequence[float | None], offset: float, rows: list[_Row]
) -> Recording:
    if None in durations[:-1]:
        raise InputError(f"{location}: the durations of its media files are missing. Save it in BORIS 8 or later.")
    starts = accumulate((duration or 0.0 for duration in durations), initial=offset)
    playlist = list(map(Media, paths, starts, durations))
    # The observation id names the video if the media file was renamed, or if there is none.
    playlists = [playlist] if playlist[1:] else [[media] for media in (*playlist, Media(name, offset))]
    return Recording(location, playlists, list(_pair_states(rows)))
