"""Reads word vectors in GloVe's text format: one word and its components on each line."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hoi_jax.errors import InputError, format_truncated_list
from hoi_jax.io.csv import open_lines
from hoi_jax.io.files import PathLike
from hoi_jax.names import canonicalize_name


def read_word_vectors(path: PathLike, names: Sequence[str]) -> Float[np.ndarray, "names width"]:
    """Reads the vectors of class names.

    Args:
        path: A text file in the format of GloVe, word2vec or fastText.
        names: Class names of one or more words.

    Returns:
        For each name, the mean over its words or, if one is missing, the vector of the full name. `NO_OBJECT` gets
        zeros.
    """
    words_by_name = {name: [word for word in name.split("_") if word] for name in map(canonicalize_name, names)}
    vectors, width = _read_vectors(Path(path), set(words_by_name).union(*words_by_name.values()))
    table = np.zeros((len(names), width), np.float32)
    missing_words = []
    for row, name in enumerate(map(canonicalize_name, names)):
        words = words_by_name[name]
        if words and all(word in vectors for word in words):
            table[row] = np.mean([vectors[word] for word in words], axis=0)
        elif words and name in vectors:
            table[row] = vectors[name]
        else:
            missing_words += [word for word in words if word not in vectors]
    if missing_words:
        raise InputError(f"{path} has no vector for {format_truncated_list(dict.fromkeys(missing_words), 20)}.")
    return table


def _read_vectors(path: Path, words: set[str]) -> tuple[dict[str, np.ndarray], int]:
    """Returns the vectors of `words`, and the width. A lowercase entry takes precedence over a capitalized one."""
    exact_matches: dict[str, np.ndarray] = {}
    variants: dict[str, np.ndarray] = {}
    width = 0
    with open_lines(path) as lines:
        for line_number, line in enumerate(lines, start=1):
            # Not `split()`: some of GloVe's words are, or contain, other whitespace characters.
            spelling, _, numbers = line.replace("\t", " ").strip(" \r\n").partition(" ")
            if not numbers or (not width and spelling.isdigit() and numbers.isdigit()):
                continue  # A blank line, or the header of word2vec and fastText.
            width = width or len(numbers.split())
            word = canonicalize_name(spelling)
            vectors = exact_matches if spelling == word else variants
            if word in words and word not in vectors:
                vector = _parse_vector(numbers.split(), width, f"{path}, line {line_number}")
                if vector is not None:
                    vectors[word] = vector
    if not width:
        raise InputError(f"{path} contains no word vectors.")
    return variants | exact_matches, width


def _parse_vector(cells: list[str], width: int, location: str) -> np.ndarray | None:
    try:
        vector = np.array([float(cell) for cell in cells])
    except ValueError:
        if len(cells) > width:
            return None  # GloVe's largest table has a few entries with spaces, such as "at name@domain.com".
        raise InputError(f"{location}: expected a word and {width} numbers with decimal points.") from None
    if len(vector) != width or not np.isfinite(vector).all():
        raise InputError(f"{location}: expected a word and {width} finite numbers, as on the first line.")
    return vector
