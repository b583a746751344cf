"""Streams CSV tables in the dialects that spreadsheets export, and writes them with formulas escaped."""

import csv
import io
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import IO, SupportsFloat

from hoi_jax.errors import InputError, format_suggestion
from hoi_jax.io.files import get_extension, open_input, open_output
from hoi_jax.limits import MAX_LINE_LENGTH, MAX_LINES
from hoi_jax.names import normalize_unicode

STANDARD_INPUT = Path("-")
TEXT_TABLE_EXTENSIONS = (".csv", ".tsv", ".txt")
MAX_PREAMBLE_LINES = 50  # the number of lines to search for the header or the first row
# Spreadsheets evaluate a cell with this prefix, in some locales also in full width, unless an apostrophe precedes it.
_FORMULA = re.compile(r"'*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]")
_GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_POINT_GROUPED_THOUSANDS = re.compile(r"\s*-?[1-9]\.\d{3}\s*")


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    """Opens UTF-8 text for reading line by line.

    Args:
        path: A file, or `STANDARD_INPUT`.

    Yields:
        An iterator that returns each line as soon as it is available.
    """
    if path == STANDARD_INPUT:
        text = io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", newline="")
        try:
            yield _iterate_bounded_lines(text, "standard input")
        except UnicodeDecodeError:
            raise InputError("standard input: not UTF-8 text.") from None
        finally:
            text.detach()
    else:
        with open_input(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig", newline="") as text:
            yield _iterate_bounded_lines(text, str(path))


def _iterate_bounded_lines(text: io.TextIOBase, name: str) -> Iterator[str]:
    for line_number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            raise InputError(f"{name}, line {line_number}: over the limit of {MAX_LINE_LENGTH:,} characters per line.")
        if line_number > MAX_LINES and text.seekable():  # A pipe may be an unbounded stream.
            raise InputError(f"{name}: over the limit of {MAX_LINES:,} lines. Split the file.")
        yield line


class RowReader:
    """Iterates over the non-blank rows of CSV text, and parses cells with errors that name the current line.

    Attributes:
        name: The name of the source, for error messages.
        separator: The character between cells.
    """

    def __init__(self, name: str, lines: Iterable[str], separator: str, line_offset: int = 0) -> None:
        self.name, self.separator, self._line_offset = name, separator, line_offset
        self._reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                if len(cells) == 1 and cells[0].strip() == "```":  # The closing fence of a table pasted from Markdown.
                    continue
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    yield cells
        except csv.Error as error:
            cause = f"not valid CSV ({error}). Check for an unmatched quotation mark on this or an earlier line."
            raise self.create_error(cause) from None

    @property
    def line_number(self) -> int:
        """The 1-based number of the last line that was read."""
        return self._line_offset + self._reader.line_num

    @property
    def location(self) -> str:
        """The source and the current line number, for messages."""
        return f"{self.name}, line {self.line_number}"

    def create_error(self, cause: str) -> InputError:
        """Creates an error for the current line.

        Args:
            cause: The message, without the location.

        Returns:
            The exception to raise.
        """
        return InputError(f"{self.location}: {cause}")

    def parse_text(self, cell: str, column: str) -> str:
        """Parses a cell that must not be empty.

        Args:
            cell: The raw cell.
            column: The column name, for error messages.

        Returns:
            The result of `parse_text_cell`.
        """
        if not cell.strip():
            raise self.create_error(f"{column} is empty.")
        return parse_text_cell(cell)

    def parse_float(self, cell: str, column: str) -> float:
        """Parses a finite number with a decimal point or a decimal comma.

        Args:
            cell: The raw cell.
            column: The column name, for error messages.

        Returns:
            The number.
        """
        text = self.parse_text(cell, column)
        # Spreadsheets use semicolons in locales with a decimal comma, so there the comma is unambiguous.
        if "," in text and self.separator != ";" and _GROUPED_THOUSANDS.fullmatch(text):
            cause = "whose comma may mark decimals or thousands. Use a decimal point and no thousands separator"
            raise self.create_error(f"{column} is {text!r}, {cause}.")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.create_error(f"{column} is {text!r}, not a finite number.")
        return value

    def parse_floats(self, cells: Sequence[str], columns: Iterable[str]) -> tuple[float, ...]:
        """Applies `parse_float` to several cells, with a fast path for plain numbers.

        Args:
            cells: The raw cells.
            columns: Their column names, for error messages.

        Returns:
            The numbers.
        """
        if self.separator in ";\t|":
            self._check_point_grouping(cells, columns)
        try:
            values = tuple(map(float, cells))
            if math.isfinite(sum(values)):
                return values
        except ValueError:
            pass
        return tuple(map(self.parse_float, cells, columns))

    def _check_point_grouping(self, cells: Sequence[str], columns: Iterable[str]) -> None:
        """Rejects `1.920` next to a value such as `480`, unless another cell shows that the point marks decimals."""
        cells_with_point = [cell for cell in cells if "." in cell]
        if not cells_with_point or not all(map(_POINT_GROUPED_THOUSANDS.fullmatch, cells_with_point)):
            return
        if any("," in cell or len(cell.strip(" -")) > 1 for cell in cells if "." not in cell):
            column, cell = next(pair for pair in zip(columns, cells, strict=False) if "." in pair[1])
            cause = "whose point may mark decimals or thousands. Write it without a thousands separator"
            raise self.create_error(f"{column} is {cell.strip()!r}, {cause}, or with a fourth decimal.")

    def parse_integer(self, cell: str, column: str, minimum: int = 0) -> int:
        """Parses an integer, which may be written as `12.0`.

        Args:
            cell: The raw cell.
            column: The column name, for error messages.
            minimum: The smallest valid value.

        Returns:
            The integer.
        """
        value, text = self.parse_float(cell, column), cell.strip()
        if _GROUPED_THOUSANDS.fullmatch(text) or not value.is_integer() or value < minimum:
            raise self.create_error(f"{column} is {text!r}. Expected an integer >= {minimum}, without separators.")
        return int(value)


class TableReader(RowReader):
    """A `RowReader` for a table with a header: the first line that has the column `key`. Earlier lines are skipped.

    Attributes:
        columns: The normalized column names.
    """

    def __init__(self, name: str, lines: Iterator[str], key: str) -> None:
        line_number, separator, self.columns = _read_header(name, lines, key)
        super().__init__(name, lines, separator, line_number)
        for column, count in Counter(self.columns).items():
            if column and count > 1:
                raise self.create_error(f"{count} columns are named {column!r}.")

    def select_columns(self, columns: Sequence[str], optional: Sequence[str] = ()) -> Iterator[tuple[str, ...]]:
        """Iterates over the rows, restricted to some columns.

        Args:
            columns: The required columns.
            optional: Columns whose cells are "" if the table does not have them.

        Returns:
            An iterator over each row's raw cells in `columns`, followed by those in `optional`.
        """
        for column in columns:
            if column not in self.columns:
                expected, actual = ", ".join(columns), ", ".join(filter(None, self.columns))
                raise self.create_error(f"no column {column!r}. Expected {expected}; the header has {actual}.")
        # Index -1 is the empty cell that `_iterate_padded_rows` appends.
        indices = [self.columns.index(column) if column in self.columns else -1 for column in (*columns, *optional)]
        return map(itemgetter(*indices), self._iterate_padded_rows())

    def describe_unknown_columns(self, expected: Sequence[str]) -> list[str]:
        """Describes the columns that are not in `expected`, for messages.

        Args:
            expected: The columns that the caller reads.

        Returns:
            Each unknown column's quoted name, with a suggestion if it is similar to a missing column.
        """
        missing = [column for column in expected if column not in self.columns]
        return [f"{name!r}.{format_suggestion(name, missing)}" for name in self.columns if name not in ("", *expected)]

    def _iterate_padded_rows(self) -> Iterator[list[str]]:
        width, first_column = len(self.columns), self.columns[0]
        for cells in self:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise self.create_error(f"{len(cells)} cells under {width} column names. Quote cells with commas.")
                cells = (cells + [""] * width)[:width]
            # Concatenated files repeat their header.
            if first_column in cells[0].lower() and normalize_column_names(cells) == self.columns:
                continue
            cells.append("")
            yield cells


def _read_header(name: str, lines: Iterator[str], key: str) -> tuple[int, str, list[str]]:
    """Returns the line number, separator and column names of the first line that has the column `key`."""
    for line_number, line in enumerate(islice(lines, MAX_PREAMBLE_LINES), 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            if key in (columns := normalize_column_names(cells)):
                return line_number, separator, columns
    raise InputError(f"{name}: found no header. Expected a line of column names that includes {key!r}.")


@contextmanager
def open_table(path: Path, key: str) -> Iterator[TableReader]:
    """Opens a CSV file with a header.

    Args:
        path: A file, or `STANDARD_INPUT`.
        key: A column name that identifies the header line.

    Yields:
        A reader that is positioned after the header.
    """
    with open_lines(path) as lines:
        yield TableReader("standard input" if path == STANDARD_INPUT else str(path), lines, key)


def read_column_names(path: Path, key: str) -> list[str]:
    """Reads the header of a file that may be a table, to detect its format.

    Args:
        path: Any file.
        key: A column name that identifies the header line.

    Returns:
        The normalized column names, or an empty list if the file is not a text table with the column `key`.
    """
    if get_extension(path) not in TEXT_TABLE_EXTENSIONS:
        return []
    try:
        with open_lines(path) as lines:
            return _read_header(str(path), lines, key)[2]
    except InputError:
        return []


@contextmanager
def open_rows(path: Path, width: int) -> Iterator[RowReader]:
    """Opens a CSV file without a header, and skips any title lines.

    Args:
        path: The file.
        width: The minimum number of cells in the first row.

    Yields:
        A reader that is positioned at the first row.
    """
    with open_lines(path) as lines:
        for line_offset, line in enumerate(islice(lines, MAX_PREAMBLE_LINES)):
            starts_with_number = re.match(r'[\s"]*\d', line)
            # Try commas late, because they may be decimal separators.
            for separator in ";\t|, " if starts_with_number else ";\t|,":
                if len([cell for cell in line.split(separator) if cell.strip()]) >= width:
                    yield RowReader(str(path), chain([line], lines), separator, line_offset)
                    return
            if starts_with_number:
                raise InputError(f"{path}, line {line_offset + 1}: a row needs at least {width} values.")
        raise InputError(f"{path}: found no row of at least {width} values.")


def strip_trailing_cells(cells: Sequence[str]) -> Sequence[str]:
    """Removes the blank cells at the end of a row.

    Args:
        cells: The raw cells.

    Returns:
        The cells up to the last non-blank one.
    """
    length = len(cells)
    while length and not cells[length - 1].strip():
        length -= 1
    return cells[:length]


def normalize_column_names(cells: Iterable[str]) -> list[str]:
    """Normalizes a header row.

    Args:
        cells: The raw cells.

    Returns:
        The names in lower case, with underscores between words.
    """
    return [re.sub(r"[\s_-]+", "_", cell.lstrip("\ufeff#").strip().lower()) for cell in cells]


def parse_text_cell(cell: str) -> str:
    """Parses a text cell. It is the inverse of `format_text_cell`.

    Args:
        cell: The raw cell.

    Returns:
        The Unicode-normalized text, without padding or a formula escape.
    """
    text = normalize_unicode(cell.strip().rstrip("\0").rstrip())
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def format_text_cell(text: str) -> str:
    """Escapes text that a spreadsheet would evaluate as a formula.

    Args:
        text: Any text.

    Returns:
        The text, with a leading apostrophe if it needs one.
    """
    return f"'{text}" if _FORMULA.match(text) else text


def format_number_cell(value: SupportsFloat | None) -> str:
    """Formats a number without loss of precision.

    Args:
        value: A number, or None.

    Returns:
        The shortest representation that round-trips, or "" for None.
    """
    return "" if value is None else repr(float(value)).removesuffix(".0")


def create_row_writer(file: IO[str] | io.TextIOBase, header: Sequence[str]) -> Callable[[Iterable[object]], object]:
    """Starts a CSV table by writing its header.

    Args:
        file: The output stream.
        header: The column names.

    Returns:
        A function that writes one row. It does not escape formulas: use `format_text_cell`.
    """
    # Older Python versions quote a carriage return in a cell only if the line terminator contains one.
    line_feed_writer = SimpleNamespace(write=lambda line: file.write(line.removesuffix("\r\n") + "\n"))
    write_row = csv.writer(line_feed_writer).writerow
    write_row(map(format_text_cell, header))
    return write_row


@contextmanager
def open_text_output(path: Path) -> Iterator[IO[str]]:
    """Opens a UTF-8 file for atomic writing, without newline translation.

    Args:
        path: The destination, which is gzipped if its name ends in `.gz`.

    Yields:
        A text file object.
    """
    with open_output(path) as file, io.TextIOWrapper(file, encoding="utf-8", newline="") as text:
        yield text


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Writes a CSV file atomically, with formulas escaped.

    Args:
        path: The destination.
        header: The column names.
        rows: Rows of strings, numbers, and None for an empty cell.
    """
    with open_text_output(path) as file:
        write_row = create_row_writer(file, header)
        for row in rows:
            write_row([format_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
