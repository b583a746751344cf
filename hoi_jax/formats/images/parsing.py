"""Types, box conventions and error handling that the readers of all image formats share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hoi_jax.errors import InputError
from hoi_jax.records import ImageDetections

type Box = tuple[float, float, float, float]
type Size = tuple[float | None, float | None]  # width, height

NO_BOX: Box = (np.nan, np.nan, np.nan, np.nan)
UNKNOWN_SIZE = (None, None)

# Offsets that convert x1, y1, x2, y2 from inclusive pixel indices to 0-based pixel edges.
INCLUSIVE_FROM_0: Box = (0, 0, 1, 1)
INCLUSIVE_FROM_1: Box = (-1, -1, 0, 0)


class Source(NamedTuple):
    """The input of an image format's reader."""

    format: str  # The detected format of `files`.
    files: Sequence[Path]
    companions: Mapping[str, Sequence[Path]]  # Supplementary files, by format.
    split: str | None = None
    dialect: str | None = None  # The requested format, if it is a dialect of `format`.
    images: Sequence[str] = ()  # Image names, for a format that identifies images only by index.
    detections: Sequence[ImageDetections] = ()  # The boxes, for a format that refers to them by number.
    photos: Sequence[Path] = ()  # Absolute paths of photos, for a format that stores no image sizes.


def resolve_ids[T](table: Mapping[Any, T], ids: Iterable[object], noun: str, location: str) -> list[T]:
    """Looks up the entries that a file refers to by index or id.

    Args:
        table: The entries, by id.
        ids: The ids to look up.
        noun: The type of entry, for the error message.
        location: The file and line or record, for the error message.

    Returns:
        The entry of each id.
    """
    try:
        return [table[key] for key in ids]
    except KeyError as error:
        raise InputError(f"{location}: there is no {noun} {error.args[0]}.") from None


@contextmanager
def translate_layout_errors(layout: str, location: object) -> Iterator[None]:
    """Converts lookup, type and shape errors to `InputError` while parsing a binary file, which has no schema.

    Args:
        layout: The expected layout, for the error message.
        location: The file and record, for the error message.

    Yields:
        Nothing.
    """
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OSError) as error:
        raise InputError(f"{location}: expected the layout of {layout} ({type(error).__name__}: {error}).") from None
