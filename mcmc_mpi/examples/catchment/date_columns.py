"""Find a table's dates by what its cells hold, where no heading names them."""

import re

import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats
from mcmc_mpi.tables import Table

_YEAR = r"(1[6-9]|2[01])\d\d"
_COMPACT = re.compile(rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?\d{{4,6}})?$")
_WRITTEN = re.compile(
    r"([a-z]{3,9}\.?,? )?"  # A day of the week.
    r"(\d+([-./ ])\w+\3\d+|[a-z]{3,9}\.? \d\d?,? \d{4}|\d\d?[a-z]{3}\d\d)",
    re.IGNORECASE,
)
_ONE_WAY = 0.9  # The share of a date's steps that go the same way. A day of the month has 0.97.


def by_content(table: Table, columns: list[int]) -> dict[str, list[int]]:
    """Of these columns, those with whole dates, or else three with year, month and day."""
    first = table.rows[0]
    varying = [i for i in columns if any(row[i] != first[i] for row in table.rows)]
    # Eight digits that never change are rather a station's number.
    dates = [i for i in varying if _WRITTEN.match(first[i]) or _COMPACT.match(first[i])]
    dates += [i for i in columns if i not in varying and _WRITTEN.match(first[i])]
    if dates:
        return {"date": dates}
    for year in (i for i in columns if all(re.fullmatch(_YEAR, row[i]) for row in table.rows)):
        for pair in (year + 1, year + 2), (year - 1, year - 2):
            if all(i in columns and _counts_to_31(table, i) for i in pair):
                month, day = sorted(pair, key=lambda i: np.count_nonzero(_steps(table, i)))
                return {"year": [year], "month": [month], "day": [day]}
    return {}


def refuse_possible_dates(table: Table, columns: list[int]) -> None:
    """For a table in which no dates were found: its rows might be out of order unnoticed."""
    for column in columns:
        if _could_be_dates(table, column):
            raise mm.InputError(
                f"{table.path}: column {table.header[column] or column + 1!r} may hold dates. "
                "If so, head it 'date' and write them as YYYY-MM-DD. If not, remove it."
            )


def _could_be_dates(table: Table, column: int) -> bool:
    try:
        steps = _steps(table, column)
    except mm.InputError:
        cells = {row[column] for row in table.rows if re.search(r"\d", row[column])}
        return len(cells) > max(1, len(table.rows) / 2)
    if (steps == 1).all():  # Row numbers or days, it gives the same order.
        return False
    return bool(max((steps > 0).mean(), (steps < 0).mean()) >= _ONE_WAY)


def _counts_to_31(table: Table, column: int) -> bool:
    return all(re.fullmatch(r"0?[1-9]|[12]\d|3[01]", row[column]) for row in table.rows)


def _steps(table: Table, column: int) -> Floats:
    return np.diff(table.numbers(column))
