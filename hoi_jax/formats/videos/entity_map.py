"""Reader of entity maps: tables that assign the tiers of ELAN and the subjects of BORIS to tracked entities."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hoi_jax.errors import InputError
from hoi_jax.io.csv import open_table, parse_text_cell, read_column_names
from hoi_jax.names import canonicalize_name
from hoi_jax.records import KINDS

IGNORE = "(ignore)"
_NAME_COLUMN = "coded_as"
_OPTIONAL_COLUMNS = ("behavior", "video", "entity", "kind", "priority")


class Rule(NamedTuple):
    """A row of an entity map. An empty selector matches every event, and an empty value sets nothing."""

    coded_as: str  # Selects a tier, participant or subject, by its canonical name.
    behavior: str  # Selects a label, category or modifier, by its canonical name.
    video: str  # Selects a video.
    entity: str
    kind: str
    priority: str
    location: str


def select_files(files: Sequence[Path]) -> list[Path]:
    """Selects the entity maps.

    Args:
        files: Candidate files.

    Returns:
        The tables with a `coded_as` column.
    """
    return [file for file in files if read_column_names(file, _NAME_COLUMN)]


def read_rules(files: Sequence[Path]) -> Iterator[Rule]:
    """Reads entity maps.

    Args:
        files: The result of `select_files`.

    Yields:
        Each row.
    """
    for file in files:
        with open_table(file, _NAME_COLUMN) as table:
            if unknown_columns := table.describe_unknown_columns([_NAME_COLUMN, *_OPTIONAL_COLUMNS]):
                raise table.create_error(
                    f"unknown column {unknown_columns[0]} Expected {', '.join(Rule._fields[:-1])}."
                )
            for cells in table.select_columns([_NAME_COLUMN], _OPTIONAL_COLUMNS):
                name, behavior, video, entity, kind, priority = map(parse_text_cell, cells)
                if kind.lower() not in ("", *KINDS):
                    raise table.create_error(f"kind is {kind!r}; it must be human or object.")
                priority = priority and str(table.parse_float(priority, "priority"))
                entity = IGNORE if entity.lower() == IGNORE else entity
                selectors = canonicalize_name(name), canonicalize_name(behavior), video
                yield Rule(*selectors, entity, kind.lower(), priority, table.location)


def resolve_field(rules: Sequence[Rule], field: str, names: Sequence[str], behaviors: Sequence[str]) -> str:
    """Looks up a value for an event in the most specific rule that sets it.

    A rule for a behavior overrides one for a tier, which overrides one for a participant. If those selectors are equal,
    a rule for the video overrides one for all videos.

    Args:
        rules: The rules that apply to the event's video.
        field: `entity`, `kind` or `priority`.
        names: The event's subject, or its tier and participant.
        behaviors: The event's label, category and modifiers.

    Returns:
        The value, or an empty string if no rule sets it.

    Raises:
        InputError: Equally specific rules have different values.
    """
    name_keys, behavior_keys = ([*map(canonicalize_name, texts), ""] for texts in (names, behaviors))
    matches = sorted(
        ((not rule.behavior, name_keys.index(rule.coded_as), not rule.video), getattr(rule, field), rule.location)
        for rule in rules
        if getattr(rule, field) and rule.coded_as in name_keys and rule.behavior in behavior_keys
    )
    if not matches:
        return ""
    best_rank, best_value, best_location = matches[0]
    for rank, value, location in matches:
        if rank == best_rank and value != best_value:
            raise InputError(
                f"{location}: {field} of {names[0]!r} is {value!r}, but {best_value!r} at {best_location}."
            )
    return best_value
