"""Decodes JSON and JSON Lines into typed records, with errors that name the location."""

import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import GenericAlias

import msgspec

from hoi_jax.errors import InputError
from hoi_jax.io.files import check_size, get_extension, open_input, read_text
from hoi_jax.limits import MAX_DOCUMENT_BYTES

JSON_LINES_EXTENSIONS = (".jsonl", ".ndjson")


class SchemaError(InputError):
    """Valid JSON with a missing required key or a value of the wrong type."""


def decode_json[T](text: str | msgspec.Raw, schema: type[T] | GenericAlias, location: object) -> T:
    """Decodes and validates one JSON value. Numbers may be quoted, and integers may end in `.0`.

    Args:
        text: The JSON text.
        schema: The expected type, such as a `msgspec.Struct` or a list of them.
        location: The source of `text`, for error messages.

    Returns:
        An instance of `schema`.

    Raises:
        SchemaError: The value does not match `schema`.
        InputError: `text` is not valid JSON.
    """
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except RecursionError:
        raise InputError(f"{location}: the JSON is nested too deeply.") from None
    except msgspec.DecodeError as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        excerpt = _to_bytes(text)[max(int(offset[1]) - 20, 0) :][:40].decode(errors="replace") if offset else ""
        # Python's `json` module writes NaN and Infinity, which are not valid JSON.
        cause = "a number is not finite" if re.search(r"[\[:,]\s*(NaN|-?Infinity)", excerpt) else error
        error_type = SchemaError if isinstance(error, msgspec.ValidationError) else InputError
        raise error_type(f"{location}: {cause}{f', near {excerpt!r}' if excerpt else ''}.") from None


def read_json[T](path: Path, schema: type[T] | GenericAlias) -> T:
    """Reads a JSON file with `decode_json`.

    Args:
        path: The file, which may be gzipped.
        schema: The expected type.

    Returns:
        An instance of `schema`.
    """
    return decode_json(read_text(path), schema, path)


def iterate_json_records(path: Path) -> Iterator[tuple[str, str | msgspec.Raw]]:
    """Splits a file into undecoded records.

    Args:
        path: JSON Lines, which is streamed, a JSON list, or a single JSON value.

    Yields:
        The location and the JSON text of each record.
    """
    lines = _iterate_nonblank_lines(path)
    if (first_record := next(lines, None)) is None:
        raise InputError(f"{path} is empty.")
    line = first_record[1].strip()
    if line.startswith("{") and line != "{" and (line.endswith("}") or get_extension(path) in JSON_LINES_EXTENSIONS):
        yield first_record
        yield from lines
    elif line.startswith("["):
        for record_number, record in enumerate(read_json(path, list[msgspec.Raw]), start=1):
            yield f"{path}, record {record_number}", record
    else:
        yield str(path), read_json(path, msgspec.Raw)


def read_first_record_keys(path: Path) -> set[str]:
    """Reads the keys of a file's first record, which identify its format.

    Args:
        path: A JSON or JSON Lines file.

    Returns:
        The keys, or an empty set if there is no record or it is not an object.
    """
    location, text = next(iterate_json_records(path), ("", ""))
    is_object = _to_bytes(text).lstrip().startswith(b"{")
    return set(decode_json(text, dict[str, msgspec.Raw], location)) if is_object else set()


def _iterate_nonblank_lines(path: Path) -> Iterator[tuple[str, str]]:
    with open_input(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as text:
        for line_number, line in enumerate(iter(partial(text.readline, MAX_DOCUMENT_BYTES + 1), ""), start=1):
            check_size(path, len(line), MAX_DOCUMENT_BYTES)
            if not line.isspace():
                yield f"{path}, line {line_number}", line


def _to_bytes(text: str | msgspec.Raw) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)
