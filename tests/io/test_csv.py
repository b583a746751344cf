"""Reading and writing CSV tables."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hoi_jax.errors import InputError
from hoi_jax.io.csv import (
    RowReader,
    TableReader,
    create_row_writer,
    format_number_cell,
    format_text_cell,
    open_rows,
    open_table,
    parse_text_cell,
)


def parse_table(text):
    table = TableReader("t.csv", iter(io.StringIO(text, newline="")), "id")
    rows = table.select_columns(["id", "size"])
    return [(parse_text_cell(name), table.parse_float(size, "size")) for name, size in rows]


@pytest.mark.parametrize(
    "text",
    [
        "id,size\n007,1.5\nNA,2\n",
        "id;size\r\n007;1,5\r\nNA;2\r\n",
        "Size\t ID \tnote\n1.5\t007\tx\n2\tNA",
        'Sizes by id,,\n\nid,size,\n"007", "1.5",\n,,\n\nNA,2,,,\n',
        "sep=;\n;id;size\n0;007;1.5\n1;NA;2\n",
        "id,size\n007,1.5\nid,size\nNA,2\n",
    ],
)
def test_spreadsheet_dialects_parse_to_same_rows(text):
    assert parse_table(text) == [("007", 1.5), ("NA", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,size\na,1\n", "no header"),
        ("id,sise\na,1\n", "line 1: no column 'size'.*sise"),
        ("id,size,Size\na,1,2\n", "2 columns are named 'size'"),
        ("title\nid,size\n\na,1,5\n", "line 4: 3 cells under 2"),
        ('id,size\na,"1,234"\n', "line 2: .*decimals or thousands"),
        ("id,size\na,nan\n", "line 2: size is 'nan'"),
        ("id,size\na\n", "line 2: size is empty"),
        ('id,size\n"a,1\nb,2\n', "unmatched quotation mark"),
    ],
)
def test_invalid_table_error_names_location_and_cause(text, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        parse_table(text)


@pytest.mark.parametrize("cell", ["1.5", "-1", "1.000"])
def test_parse_integer_rejects_fractional_negative_and_ambiguous_values(cell):
    reader = RowReader("t.csv", [], ",")
    assert reader.parse_integer("12.0", "frame") == 12
    with pytest.raises(InputError, match="Expected an integer >= 0"):
        reader.parse_integer(cell, "frame")


@pytest.mark.parametrize("text", ["1,2.5,3\n", "My rows\n1;2,5;3\n", "1  2.5 3\n", "1\t2.5\t3\n"])
def test_separator_is_detected_without_header(tmp_path, text):
    (tmp_path / "t.txt").write_text(text, encoding="utf-8-sig")
    with open_rows(tmp_path / "t.txt", 3) as reader:
        assert [reader.parse_floats(cells, "abc") for cells in reader] == [(1, 2.5, 3)]


@pytest.mark.parametrize("limit", ["MAX_LINES", "MAX_LINE_LENGTH"])
def test_table_over_size_limit_is_rejected(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"hoi_jax.io.csv.{limit}", 10)
    (tmp_path / "t.csv").write_text("id,size\n" + "abcdefghij,1\n" * 10)
    with pytest.raises(InputError, match="over the limit of 10"), open_table(tmp_path / "t.csv", "id") as table:
        list(table)


@given(st.text("a'=+-@\",;\r\n\té中 ", min_size=1).filter(lambda text: text == text.strip()), st.floats(-1e30, 1e30))
@example("a\r=1", 0.1)
@example("'=1", 1e22)
def test_written_cells_escape_formulas_and_round_trip(text, number):
    file = io.StringIO(newline="")
    create_row_writer(file, ["id", "size"])([format_text_cell(text), format_number_cell(number)])
    _, (cell, _) = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert cell[0] not in "=+-@"
    assert parse_table(file.getvalue()) == [(text, number)]
