"""Put a table's rows in the order of their days, each of which must come once."""

import datetime
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from dateutil.parser import parse  # type: ignore[import-untyped]

import mcmc_mpi as mm
from mcmc_mpi.arrays import Ints
from mcmc_mpi.tables import Table

_UNSTATED = datetime.datetime(2000, 1, 1)  # In place of today, for what a date leaves out.
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-./ ]+(\d\d?)[-./ ]")
_COUNT = re.compile(r"(?!\d{8})\d{1,7}(?:[.,]0*)?")  # Eight digits are a date.


class _Days(NamedTuple):
    """One reading of the dates."""

    numbers: Ints
    show: Callable[[int], str]

    @property
    def breaks(self) -> Ints:
        return np.flatnonzero(np.diff(np.sort(self.numbers)) != 1)


def put_in_order(table: Table, columns: dict[str, int]) -> str:
    """Returns a sentence on how the dates were read."""
    if not (used := _date_columns(table, columns)):
        return "there are no dates: the rows are assumed to be consecutive days, oldest first"
    cells = [[row[column] for column in used] for row in table.rows]
    readings = _readings(table, cells)
    how = min(readings, key=lambda how: len(readings[how].breaks))
    days = readings[how]
    orders = {own.numbers.argsort().tobytes() for own in readings.values() if not len(own.breaks)}
    if len(orders) > 1:
        raise mm.InputError(f"{table.path}: day and month may be either way. Write YYYY-MM-DD.")
    order = np.argsort(days.numbers, kind="stable")
    for at in days.breaks[:1]:
        pair = order[at : at + 2]
        before, after = (f"{' '.join(cells[i])!r} (line {table.lines[i]})" for i in pair)
        if missing := int(np.diff(days.numbers[pair])[0]):
            raise mm.InputError(
                f"{table.path} has a gap of {missing - 1} days between {before} and {after}. "
                "Every day needs a row, with rain and evapotranspiration."
            )
        raise mm.InputError(
            f"{table.path} repeats a day: {before} and {after}. It needs one row for each day."
        )
    table.rows, table.lines = [table.rows[i] for i in order], [table.lines[i] for i in order]
    first, last = (days.show(int(days.numbers[i])) for i in order[[0, -1]])
    where = ", ".join(repr(table.header[column] or column + 1) for column in used)
    moved = "" if np.all(np.diff(order) == 1) else ", sorted"
    return f"the days are {where}{how}, from {first} to {last}{moved}"


def _date_columns(table: Table, columns: dict[str, int]) -> list[int]:
    """One column; or the year and the day, with or without the month between them."""
    if "date" in columns:
        return [columns["date"]]
    if "year" in columns and "day" in columns:
        return [columns[name] for name in ("year", "month", "day") if name in columns]
    if "time" in columns and ("day" not in columns or len(table.rows[0][columns["time"]]) > 8):
        return [columns["time"]]
    if "year" in columns or "month" in columns:
        raise mm.InputError(f"{table.path} needs a column of dates, or of year, month and day.")
    return [columns["day"]] if "day" in columns else []


def _readings(table: Table, cells: list[list[str]]) -> dict[str, _Days]:
    """01/02 has two readings, unless another date shows which number is the month."""
    if len(cells[0]) == 1 and _COUNT.fullmatch(cells[0][0]):
        return {"": _Days(_each(table, cells, _count), lambda number: f"day {number}")}
    if len(cells[0]) == 2:
        return {"": _Days(_each(table, cells, _day_of_year), _iso)}

    def dates(day_first: bool) -> _Days:
        def day(parts: list[str]) -> int:
            text = "-".join(parts)
            swap = day_first and bool(_DAY_AND_MONTH.match(text))
            return int(parse(text, default=_UNSTATED, ignoretz=True, dayfirst=swap).toordinal())

        return _Days(_each(table, cells, day), _iso)

    pairs = [match.groups() for parts in cells if (match := _DAY_AND_MONTH.match(parts[0]))]
    if not pairs:
        return {"": dates(False)}
    first, second = np.array(pairs, int).max(axis=0)
    if first > 12 and second > 12:
        raise mm.InputError(f"{table.path} has days before and after months. Write YYYY-MM-DD.")
    orders = {", day before month": (True, second), ", month before day": (False, first)}
    return {how: dates(day_first) for how, (day_first, month) in orders.items() if month <= 12}


def _count(parts: list[str]) -> int:
    if not _COUNT.fullmatch(parts[0]):
        raise ValueError
    return int(float(parts[0].replace(",", ".")))


def _day_of_year(parts: list[str]) -> int:
    return datetime.date(_count(parts), 1, 1).toordinal() + _count(parts[1:]) - 1


def _iso(number: int) -> str:
    return datetime.date.fromordinal(number).isoformat()


def _each(table: Table, cells: list[list[str]], day: Callable[[list[str]], int]) -> Ints:
    numbers = []
    for parts, line in zip(cells, table.lines, strict=True):
        try:
            numbers.append(day(parts))
        except (ValueError, OverflowError):
            text = " ".join(parts)[:40]
            raise mm.InputError(f"{table.path}, line {line}: {text!r} is not a date.") from None
    return np.array(numbers, np.int64)
