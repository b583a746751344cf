"""Reads and writes CSV tables of classes, with the columns `verb`, `object` and optionally `rare`."""

import logging
import re
from pathlib import Path

from hoi_jax.errors import InputError
from hoi_jax.io.csv import open_table, parse_text_cell, write_table
from hoi_jax.io.files import PathLike
from hoi_jax.names import canonicalize_name
from hoi_jax.records import TripletClass, Vocabulary

logger = logging.getLogger(__name__)

_VERB = re.compile(r"[^\W_]+(_[^\W_]+){0,3}")  # up to four words, without punctuation
_BOOLEANS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x"), True)
_BOOLEANS |= dict.fromkeys(("", "0", "0.0", "false", "no", "n"), False)


def read_class_table(path: Path) -> Vocabulary:
    """Reads a class table.

    Args:
        path: The CSV file.

    Returns:
        An unnamed vocabulary of the distinct classes, in file order.
    """
    rarity: dict[TripletClass, bool] = {}
    with open_table(path, "verb") as table:
        columns = ("verb", "object_class" if "object_class" in table.columns else "object")
        for verb, object_class, rare_cell in table.select_columns(columns, ["rare"]):
            pair = canonicalize_name(table.parse_text(verb, "verb")), canonicalize_name(parse_text_cell(object_class))
            if (is_rare := _BOOLEANS.get(rare_cell.strip().lower())) is None:
                raise table.create_error(f"rare is {rare_cell!r}. Expected 1 or 0.")
            if rarity.setdefault(pair, is_rare) != is_rare:
                raise table.create_error(f"{' '.join(pair)} is listed both as rare and as not rare.")
        for description in table.describe_unknown_columns([*columns, "rare"]):
            if "rare" in description and "rare" not in table.columns:
                raise InputError(f"{path}: no column rare, but an unknown column {description}")
            logger.warning("%s: ignoring the column %s", path, description)
    if not rarity:
        raise InputError(f"{path} lists no classes.")
    *other_classes, (last_verb, last_object) = rarity
    is_only_objectless_class = bool(other_classes) and not last_object and all(name for _, name in other_classes)
    is_total = last_verb.rstrip(":") in ("total", "grand_total") and not any(map(str.isalpha, last_object))
    if is_total or (is_only_objectless_class and not rare_cell.strip() and not _VERB.fullmatch(last_verb)):
        cause = f"the last row, {last_verb!r}, appears to be a note or a total"
        raise InputError(f"{path}: {cause}. Remove it, or move it to an earlier row if it is a class.")
    return Vocabulary(tuple(rarity), frozenset(pair for pair, is_rare in rarity.items() if is_rare))


def has_rare_column(path: Path) -> bool:
    """Tests whether a class table specifies the rare classes.

    Args:
        path: The CSV file.

    Returns:
        Whether the header has the column `rare`.
    """
    with open_table(path, "verb") as table:
        return "rare" in table.columns


def write_vocabulary(vocabulary: Vocabulary, path: PathLike) -> None:
    """Writes a class table that `load_vocabulary` can read.

    Args:
        vocabulary: The classes.
        path: The destination.
    """
    rows = ((*pair, int(pair in vocabulary.rare)) for pair in vocabulary.classes)
    write_table(Path(path), ["verb", "object", "rare"], rows)
