"""Read CSV files as people and spreadsheets save them, and make users' text safe to show."""

import csv
import functools
import gc
import io
import itertools
import math
import operator
import os
import re
import statistics
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.errors import InputError

_SAMPLED_ROWS = 500  # The separator and the header are found from this many.
_BLOCK = 128  # Rows coded at once. Their cells stay in the processor's cache.
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "null"})
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be about 1 or about 1000.
_NUMBER = {
    mark: re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+|\d*)(?:[{mark}]\d*)?"
                     r"(?:[eE][+-]?\d+)?")
    for mark, group in (".,", ",.")
}  # fmt: skip
_SYMBOL = (
    r"(?:[nμmcdhkM]?(?:m|g|s|[lL]|Pa|Wh?|J|V|Hz|mol|bar|S|Bq|Sv|cal|eq|Ω)"
    r"|[NF][TN]U|dB|psi|psu|atm|rpm|lux|lb|oz|kt|kn|mph|pH|EUR|USD|GBP|counts?|m a\.?s\.?l\.?"
    r"|[dhKNAt%‰$€£]|°[CF]?|deg ?[CF]?|min|sec|hr"
    r"|yr|ha|ft|mi|in|inch(?:es)?|cfs|cms|cumecs?|pp[mb]|mmHg|bpm|(?:hour|day|year)s?)(?:\^?-?\d)?"
)
# A lone l is left out: it may be a mistyped 1.
_UNIT = re.compile(rf"(?!l$)(?:1/)?{_SYMBOL}(?:(?:[ .·*/]| per | / ){_SYMBOL})*|(?i:[lm]3?s-1)")
_NO_UNIT = re.compile(
    r"[-–]|units?:?|none|unitless|text|class|category|[ymd]+([-./])[ymd]+\1[ymd]+", re.IGNORECASE
)
_BRACKETED = re.compile(r"[\[(](.*)[\])]")
_STARTS_AS_NUMBER = re.compile(r"\W*\d(?!/[a-z])")


@dataclass
class Table:
    """A file's cells, without outer spaces. Every row is as wide as the header."""

    path: str
    header: list[str]  # All empty where the file has no header.
    rows: list[list[str]]
    lines: list[int]  # Each row's line in the file, counted from 1.
    units: list[str] = field(default_factory=list)  # From a row of units below the header.

    def find(self, name: str) -> int | None:
        """The column of this name, else the only one that matches in any letter case."""
        if self.header.count(name) > 1:
            raise InputError(f"{self.path}: more than one column is named {name!r}.")
        if name in self.header:
            return self.header.index(name)
        matches = [i for i, cell in enumerate(self.header) if _folded(cell) == _folded(name)]
        return matches[0] if len(matches) == 1 else None

    def numbers(self, column_index: int) -> Floats:
        """A column as numbers. Empty cells, nan and NA give NaN."""
        cells = [row[column_index] for row in self.rows]
        mark = decimal_mark(cells, itertools.chain.from_iterable(self.rows[:_SAMPLED_ROWS]))
        values = []
        for cell, line in zip(cells, self.lines, strict=True):
            try:
                values.append(read_number(cell, mark))
            except InputError as error:
                column = repr(self.header[column_index] or column_index + 1)
                raise InputError(f"{self.path}, line {line}, column {column}: {error}") from None
        return np.array(values, dtype=np.float64)


@dataclass
class CodedTable:
    """A file whose cells repeat, with each cell as its place in `texts`. 0 is the empty cell."""

    path: str
    header: list[str]
    texts: list[str]
    codes: NDArray[np.intc]  # (columns, rows)
    lines: Ints


def read_table(path: str | os.PathLike[str], expected: Iterable[str] = ()) -> Table:
    """Read a UTF-8 file separated by commas, semicolons or tabs, without its empty rows.

    `expected` column names help to find the header under title rows. A row of units below the
    header goes to `units`.
    """
    shown, header, rows, lines = _open(path, expected)
    collecting = gc.isenabled()
    gc.disable()  # It would walk the rows again and again, which takes longer than reading them.
    try:
        cells = [list(map(str.strip, row)) for row in rows]
    finally:
        if collecting:
            gc.enable()
    filled = list(map(any, cells))
    cells, lines = list(itertools.compress(cells, filled)), list(itertools.compress(lines, filled))
    if any(header) and len(cells) > 1 and are_units(cells[0], cells[1:_SAMPLED_ROWS]):
        return Table(shown, header, cells[1:], lines[1:], list(map(unbracketed, cells[0])))
    return Table(shown, header, cells, lines)


def read_coded(path: str | os.PathLike[str], expected: Iterable[str] = ()) -> CodedTable:
    """Read as `read_table` does, for a file of categories, and keep its rows of empty cells.

    A blank line is such a row only in a file of one column, and not at its end.
    """
    shown, header, rows, lines = _open(path, expected)
    known = defaultdict(itertools.count(1).__next__, {"": 0})
    packed = bytearray()
    # One call looks up a block's cells. The added first one makes its result a tuple in any case.
    while len(cells := functools.reduce(operator.iadd, itertools.islice(rows, _BLOCK), [""])) > 1:
        packed += struct.Struct(f"{len(cells)}i").pack(*operator.itemgetter(*cells)(known))[4:]
    codes = np.frombuffer(packed, np.intc).reshape(-1, len(header)).T.copy()
    texts = list(map(str.strip, known))
    if spaces := [code for code, text in enumerate(texts) if code and not text]:
        codes[np.isin(codes, spaces)] = 0
    return CodedTable(shown, header, texts, codes, np.array(lines, np.int64))


def are_units(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds units and nothing that could be data, even mistyped."""
    known = unknown = 0
    for column, cell in enumerate(row):
        text = unicodedata.normalize("NFKC", unbracketed(cell)).replace("−", "-")
        over_numbers = any(_STARTS_AS_NUMBER.match(other[column]) for other in below)
        bracketed = _BRACKETED.fullmatch(cell)
        if _NO_UNIT.fullmatch(text) or text.lower() in _MISSING:
            known += bool(bracketed) or (text == "-" and over_numbers and len(row) > 1)
        elif _STARTS_AS_NUMBER.match(text) or not (over_numbers or bracketed):
            return False
        elif _UNIT.fullmatch(text) or (bracketed and over_numbers):
            known += 1
        else:
            unknown += 1
    return known >= max(1, unknown)


def unbracketed(cell: str) -> str:
    return match[1].strip() if (match := _BRACKETED.fullmatch(cell)) else cell


def decimal_mark(column: Sequence[str], others: Iterable[str]) -> str | None:
    """As the column shows it, or else as the file's other cells do."""
    if not re.search("[.,]", "".join(column)):
        return None
    return _decimal_mark(column) or _decimal_mark(others)


def read_number(cell: str, mark: str | None) -> float:
    """Empty cells, nan and NA give NaN."""
    try:
        return _number(cell.replace("−", "-"), mark)
    except ValueError:
        problem = "is not a number"
        if mark is None and _EITHER_WAY.fullmatch(cell.replace("−", "-")):
            problem = "may have a decimal comma or a thousands separator: write it without"
        elif _decimal_mark([cell]):
            problem = f"does not use the decimal mark {mark!r}, as other values do"
        raise InputError(f"{cell[:40]!r} {problem}.") from None


def spreadsheet_text(text: str) -> str:
    """A text cell that no spreadsheet will run as a formula."""
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and not _NUMBER["."].fullmatch(text) else text


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a terminal only shows them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _folded(name: str) -> str:
    return name.strip().casefold()


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read in one way only."""
    for cell in cells:
        marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell.lstrip("−"))]
        if len(marks) == 1 and any(map(str.isdigit, cell)):
            return marks[0]
    return None


def _number(cell: str, mark: str | None) -> float:
    if "," in cell or (mark == "," and "." in cell):
        if mark is None or not _NUMBER[mark].fullmatch(cell):
            raise ValueError(cell)
        cell = cell.replace("." if mark == "," else ",", "").replace(",", ".")
    return math.nan if cell.lower() in _MISSING else float(cell)


def _open(
    path: str | os.PathLike[str], expected: Iterable[str]
) -> tuple[str, list[str], Iterator[list[str]], list[int]]:
    """The name for messages, the header, the rows, and their lines, which grow as they are read."""
    shown = printable(os.fspath(path))
    try:
        with open(path, "rb") as file:
            text = file.read().decode("utf-8-sig").rstrip(" \r\n")
    except OSError as error:
        raise InputError(f"Cannot read {shown}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{shown} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None

    declared = _SEPARATOR_LINE.match(text)
    stream = io.StringIO("\n" + text[declared.end() :] if declared else text, newline="")
    names = {_folded(name) for name in expected}
    try:
        separator, header, skipped = _layout(stream, declared[1] if declared else "\t;,", names)
    except csv.Error as error:
        raise InputError(f"{shown} is not a CSV file, or has an unclosed quote: {error}.") from None
    if not header:
        raise InputError(f"{shown} is empty.")
    lines: list[int] = []
    return shown, header, _rows(shown, stream, separator, skipped, len(header), lines), lines


def _layout(stream: io.StringIO, separators: str, names: set[str]) -> tuple[str, list[str], int]:
    """The separator, the header, and the number of lines above the data."""
    samples = {separator: _sample(stream, separator) for separator in separators}

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for _, row in samples[separator]]
        stretches = itertools.groupby(rows, lambda row: len(row) > 1)
        longest = max((len(list(stretch)) for split, stretch in stretches if split), default=0)
        return max((_hits(row, names) for row in rows), default=0), longest

    separator = max(separators, key=merit)  # Commas lose ties: they may be decimal marks.
    if not samples[separator]:
        return separator, [], 0
    ends, rows = zip(*samples[separator], strict=True)
    place = max(range(len(rows)), key=lambda i: _hits(rows[i], names))
    if not _hits(rows[place], names):
        usual = max(statistics.multimode(map(_extent, rows)))
        place = next(i for i, row in enumerate(rows) if _extent(row) >= usual)
        if not any(map(_is_label, rows[place])):
            if not (separator == "," and usual == 2 and place and len(rows[place - 1]) == 1):
                return separator, [""] * max(map(_extent, rows)), ends[place] - 1
            place -= 1  # One named column, with decimal commas.
    header = rows[place][: _extent(rows[place])]
    header[0] = header[0].removeprefix("# ")  # As numpy.savetxt writes it.
    return ";" if separator == "," and len(rows[place]) == 1 else separator, header, ends[place]


def _sample(stream: io.StringIO, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that hold anything, each with its last line."""
    stream.seek(0)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, list(map(str.strip, row))) for row in reader)
    return list(itertools.islice((pair for pair in rows if any(pair[1])), _SAMPLED_ROWS))


def _hits(row: list[str], names: set[str]) -> int:
    return len(names.intersection(_folded(cell.removeprefix("# ")) for cell in set(row)))


def _extent(row: list[str]) -> int:
    return max(i for i, cell in enumerate(row, 1) if cell)


def _is_label(cell: str) -> bool:
    return cell.lower() not in _MISSING and re.match(r"\W*[^\W\d]", cell) is not None


def _rows(
    path: str, stream: io.StringIO, separator: str, skipped: int, width: int, lines: list[int]
) -> Iterator[list[str]]:
    stream.seek(0)
    below = itertools.islice(stream, skipped, None)
    reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
    line = first = skipped + 1
    try:
        for row in reader:
            if len(row) != width:
                row = list(map(str.strip, row))
                if any(row[width:]):
                    raise InputError(
                        f"{path}, line {line}: {_extent(row)} cells, but the header names {width} "
                        f"columns. Name every column, and quote cells that hold {separator!r}."
                    )
                blank = width > 1 and row in ([], [""])
                row = [] if blank else row[:width] + [""] * (width - len(row))
            if row:
                lines.append(line)
                yield row
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: misplaced quote ({error}).") from None
