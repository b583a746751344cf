"""Validation of ids. Two spellings of one id, as spreadsheets and typing errors produce, would fail to join."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from hoi_jax.errors import InputError

logger = logging.getLogger(__name__)

_ID_SUFFIX = re.compile(r"\.(0|mp4|avi|mov|mkv|webm)?$")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d+E\+\d+")
_SUMMARY_LABEL = re.compile(r"\s*((grand |sub-? ?)?totals?|sum|average|mean)\s*:?\s*", re.IGNORECASE)
_SUBJECT_PLACEHOLDERS = ("unknown", "none", "null", "nan", "na", "n/a", "#n/a", "?", "-")
_SUBJECT_SEPARATOR = re.compile(r"\s*[,;&/|]\s*|\s+and\s+|\s+")
_SPELLING_HINT = "Use one spelling, or more distinct names."


def format_object_id(number: int) -> str:
    """Formats the entity id of an object, for formats that only number their objects.

    Args:
        number: The object's 1-based number.

    Returns:
        An id such as `object_1`.
    """
    return f"object_{number}"


def is_summary_label(cell: str) -> bool:
    """Detects the summary row of a spreadsheet.

    Args:
        cell: The row's video id.

    Returns:
        Whether `cell` is a label such as `Total`.
    """
    return bool(_SUMMARY_LABEL.fullmatch(cell))


def normalize_id(name: str) -> str:
    """Computes a key that is equal for all spellings of an id.

    Args:
        name: An id.

    Returns:
        `name` without letter case, extra spaces, leading zeros or a video file extension.
    """
    words = unicodedata.normalize("NFKC", name).casefold().replace("\0", " ").split()
    return _ID_SUFFIX.sub("", " ".join(words)).lstrip("0")


def check_name_collisions(category: str, occurrences: Iterable[tuple[str, str]]) -> None:
    """Checks that no two names are spellings of the same name.

    Video ids that differ in leading zeros only cause a warning if they occur in the same files, since those files
    appear to distinguish them.

    Args:
        category: What the names identify, such as `video` or `label`.
        occurrences: Pairs of a name and the file that contains it.

    Raises:
        InputError: Two names are equal after `normalize_id`, or a name is a rounded number such as `1.2E+11`.
    """
    spellings: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, file in dict.fromkeys(occurrences):
        if _ROUNDED_NUMBER.fullmatch(name):
            raise InputError(f"{file}: a spreadsheet rounded the {category} id {name!r}. Import the column as text.")
        if name:
            spellings[normalize_id(name)][name].add(file)
    for files_by_name in spellings.values():
        (name, files), *other_spellings = files_by_name.items()
        for other_name, other_files in other_spellings:
            file, other_file = min(files - other_files or files), min(other_files - files or other_files)
            prefix = f"{category} {name!r} in {file} and {other_name!r} in {other_file} differ only in"
            if name.lstrip("0") != other_name.lstrip("0"):
                raise InputError(f"{prefix} letter case, spacing, Unicode form or a suffix like .mp4. {_SPELLING_HINT}")
            if files != other_files or category != "video":
                raise InputError(f"{prefix} leading zeros. In a spreadsheet, import the column as text.")
            logger.warning("%s leading zeros, and are read as different videos.", prefix)


def check_subjects(occurrences: Iterable[tuple[str, str]]) -> None:
    """Checks that subject ids and people correspond one to one, so that nobody is in both training and test data.

    Args:
        occurrences: Pairs of a subject id and the file that contains it.

    Raises:
        InputError: An id is a placeholder, another spelling of an id, or a list that is not joined by `+`.
    """
    file_by_subject = dict(occurrences)
    check_name_collisions("subject", file_by_subject.items())
    subject_by_tokens: dict[tuple[str, ...], str] = {}
    for subject, file in file_by_subject.items():
        if subject.lower() in _SUBJECT_PLACEHOLDERS:
            raise InputError(f"{file}: subject {subject!r} is a placeholder. Use an empty cell if it is unknown.")
        if (other := subject_by_tokens.setdefault(_tokenize_subject(subject), subject)) != subject:
            pair = f"subject {other!r} in {file_by_subject[other]} and {subject!r} in {file}"
            raise InputError(f"{pair} differ only in punctuation, spacing or leading zeros. {_SPELLING_HINT}")
    for subject, file in file_by_subject.items():
        members = _SUBJECT_SEPARATOR.split(subject)
        if len(members) > 1 and all(member.isdecimal() or member in file_by_subject for member in members):
            raise InputError(f"{file}: subject {subject!r} looks like several subjects. Write {'+'.join(members)}.")


def _tokenize_subject(subject: str) -> tuple[str, ...]:
    """Returns ("s", "1") for both `S_01` and `s1`."""
    tokens = re.findall(r"\d+|\D+", normalize_id(subject))
    stripped = (token.lstrip("0") or "0" if token.isdecimal() else re.sub(r"[\s_.-]", "", token) for token in tokens)
    return tuple(filter(None, stripped))
