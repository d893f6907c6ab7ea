"""The CSV reader gives one result for the many ways to save a table, or names the problem."""

import csv
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import printable, read_coded, read_table, spreadsheet_text


@pytest.fixture
def read(tmp_path):
    def read(text, *args, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, *args, **options)

    return read


@pytest.mark.parametrize("expected", [(), ("a", "b")])
@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n-3,4.25\n",
        "\ufeffa,b\r\n1.5,2\r\n-3,4.25",
        "a,b\r1.5,2\r-3,4.25\r",
        "a;b\n1,5;2\n−3;4,25\n",
        "a\tb\n1,5\t2\n-3\t4,25\n",
        "sep=|\na|b\n1.5|2\n-3|4.25\n",
        'a,b\n"1,5",2\n-3,"4,25"\n',
        "Gauge 7, upper reach\nSaved today, at noon\n\na;b\n1,5;2\n-3;4,25\n",
        "Title,,\n,,\n A , B ,\n\n 1.5 , 2,\n,,\n-3,4.25,\n\n",
        "# a,b\n1.5e0,2\n-3,4.25\n",
        ",b,a\n0,2,1.5\n1,4.25,-3\n",
        "a,b\nmm,m³/s\n1.5,2\n-3,4.25\n",
        "a;b\n[-];(furlongs)\n1,5;2\n-3;4,25\n",
        "day,a,b\nyyyy-mm-dd,-,1/d\n2020-01-01,1.5,2\n2020-01-02,-3,4.25\n",
    ],
)
def test_dialects_agree(read, text, expected):
    table = read(text, expected)
    assert table.numbers(table.find("a")).tolist() == [1.5, -3]
    assert table.numbers(table.find("b")).tolist() == [2, 4.25]


def test_expected_names_find_the_header_under_a_full_width_title(read):
    table = read("station,Aue\nrain,flow\n1,2\n", ["Rain", "Flow"])
    assert (table.header, table.rows, table.lines) == (["rain", "flow"], [["1", "2"]], [3])


@pytest.mark.parametrize("expected", [(), ("a",)])
def test_one_column_with_decimal_commas(read, expected):
    assert read("a\n1,5\n2,25\n", expected).numbers(0).tolist() == [1.5, 2.25]


def test_a_file_without_a_header_loses_no_row(read):
    table = read("2012-01-01,1e-3,nan\n2012-01-02,2,3\n")
    assert table.header == ["", "", ""]
    assert table.numbers(1).tolist() == [0.001, 2]


@pytest.mark.parametrize(
    ("text", "rows", "lines"),
    [
        ("a,b\n,\n\nx ,y\n \n\xa0,\nx\n,\n\n", ["|", "x|y", "|", "x|", "|"], [2, 4, 6, 7, 8]),
        ('a\n\nx\n""\n \n\n', ["", "x", ""], [2, 3, 4]),
        ("a\nx", ["x"], [2]),
        ("a,b\n", [], []),
    ],
)
def test_coded_tables_keep_empty_rows_even_from_a_pipe(text, rows, lines):
    source, sink = os.pipe()
    os.write(sink, text.encode())
    os.close(sink)
    table = read_coded(f"/dev/fd/{source}", ["a"])
    os.close(source)
    assert ["|".join(table.texts[code] for code in row) for row in table.codes.T] == rows
    assert table.codes.any(axis=0).tolist() == [bool(row.strip("|")) for row in rows]
    assert table.lines.tolist() == lines


def test_a_row_of_units_is_set_apart(read):
    table = read("site,a,b\n,[mm],°C\nAue,1,2\n")
    assert (table.units, table.lines) == (["", "mm", "°C"], [3])


@pytest.mark.parametrize("row", ["m,2", "1mm,2mm", "l,O", "ten,two", "NA,NA", "(1),(2)", "-,2"])
def test_a_mistyped_row_is_not_taken_for_units(read, row):
    table = read(f"a,b\n{row}\n3,4\n")
    assert (table.units, table.lines) == ([], [2, 3])


def test_text_that_spells_a_unit_is_data(read):
    assert read("sex,size\nm,s\nf,m\n").lines == [2, 3]


def test_find_prefers_the_exact_name(read):
    table = read("ks,Ks,Kq,x,x\n1,2,3,4,5\n")
    assert [table.find(name) for name in ("Ks", "ks", " kq", "KS", "z")] == [1, 0, 2, None, None]
    with pytest.raises(InputError, match="more than one column"):
        table.find("x")


def test_missing_values_and_thousands(read):
    table = read("a;b\n;1.234,5\nNA;1.234\nNaN;7\n")
    assert np.isnan(table.numbers(0)).all()
    assert table.numbers(1).tolist() == [1234.5, 1234, 7]
    assert read("a;b\n1,234;0,5\n").numbers(0).tolist() == [1.234]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\nten,3\n", "line 4, column 'a': 'ten' is not a number"),
        ("a;b\n1,234;2\n", "line 2.*'1,234' may have a decimal comma"),
        ("a;b\n1,5;2\n2.5;3\n", "line 3.*decimal mark"),
        ("a,b\n1,2\n3,4\n1,5,2\n", "line 4: 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: misplaced quote"),
        ("\n \n", "is empty"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_problems_are_named(read, text, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(text).numbers(0)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False)] * 2), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_written_numbers_come_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("a", "b"), *rows])
    table = read_table(path)
    assert list(zip(table.numbers(0), table.numbers(1), strict=True)) == rows


def test_text_stays_text():
    cells = ["=1+1", " @x", "-a", "\tb", "-1.5", "plain"]
    assert list(map(spreadsheet_text, cells)) == ["'=1+1", "' @x", "'-a", "'\tb", "-1.5", "plain"]
    assert printable("é\x1b[2J\n") == "é\\x1b[2J\\n"
