"""Detection of CSV columns that contain supported data under an unsupported name."""

import difflib
import re
from collections.abc import Sequence

_SUBJECT = r"(\w+_)?(subj(ect)?|participant)s?(_?(ids?|name|no|nr|number|code))?"
_FRAME_RATE = r"\w*fps\w*|(video_)?frame_?rate\w*|frames_per_sec\w*"
_SIZE_PREFIX = r"(frame|image|img|im|video)_?"
# Regular expressions for the synonyms of a column, by its name in the plain CSV format.
ROW_SYNONYMS = {
    "subject": _SUBJECT,
    "fps": _FRAME_RATE,
    "width": f"{_SIZE_PREFIX}w(idth)?",
    "height": f"{_SIZE_PREFIX}h(eight)?",
}
VIDEO_SYNONYMS = {
    "subject": f"{_SUBJECT}|(person|people|actor|performer|user|worker|operator|patient)s?(_?(ids?|name))?|[ps]id",
    "frames": r"(n|nb|num|total|number_of)_?frames|frame_?count",
    "fps": f"{_FRAME_RATE}|rate|hz",
    "width": rf"({_SIZE_PREFIX})?(w|width\W*\w*\W*|resolution)",
    "height": rf"({_SIZE_PREFIX})?(h|height\W*\w*\W*)",
}
TRACK_SYNONYMS = {
    "class": r"((object|obj|entity)_?)?(class|cls|category|label)(_?(name|id))?|object_?type",
    "part": r"(body_?)?(part|joint|keypoint)(_?(name|id))?",
    "z1": r"z_?(0|1|min)|min_?z",
    "z2": r"z_?(2|max)|max_?z",
}
SEGMENT_SYNONYMS = {"start": r"(frame_)?(start|begin|onset)(_frame)?", "label": r"action|activity"}


def find_synonym(column: str, pattern: str, unread_columns: Sequence[str]) -> str | None:
    """Finds an unread column that is a synonym of `column`.

    Args:
        column: A column name of the plain format.
        pattern: A regular expression for its synonyms.
        unread_columns: The normalized names of the columns that are not read.

    Returns:
        The first name that matches `pattern` or is a misspelling of `column`, or None.
    """
    matches = [name for name in unread_columns if re.fullmatch(pattern, name)]
    return next(iter(matches or difflib.get_close_matches(column, unread_columns, cutoff=0.85)), None)
