"""Many cases, or the slices of a time series, as numbers of states."""

import contextlib
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.evidence import is_missing, state_number
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import unknown_node
from mcmc_mpi.bayesnet.scales import as_number
from mcmc_mpi.errors import InputError

READINGS = ("values", "positions")
_FEW = 100  # Cells that are sooner read one at a time.
_MISSING = frozenset({"", "?", "*", "na", "n/a", "#n/a", "nan", "null"})


class Reading(NamedTuple):
    """How to read a table."""

    graph: Graph
    keep: Sequence[str] = ()
    numbers: str | None = None  # "values" or "positions", where the user has said which.
    in_time: bool = False  # Whether its rows are the slices of a series.

    def nodes(self, columns: Iterable[str]) -> list[int]:
        """Those of the columns that are not kept as labels."""
        names = [name for name in columns if name not in self.keep]
        for name in names:
            if isinstance(name, str) and name not in self.graph.index:
                raise InputError(self.no_node(name))
        return self.graph.find_all(names)

    def no_node(self, column: str) -> str:
        advice = (
            "If the column is a label and not evidence, name it with --keep (in Python, keep=)."
        )
        if self.in_time:
            advice += " If it tells sequences apart, name it with --sequence (sequence=)."
        return f"{unknown_node(column, self.graph.names)} {advice}"


class Positions(np.ndarray[Any, Any]):
    """An array known to hold positions of states. Its slices and copies are known to as well."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """The result of arithmetic is plain: adding 1 may have turned positions into names."""
        return array[()] if return_scalar else array.view(np.ndarray)


@dataclass
class Cases:
    columns: list[int]  # The nodes with hard evidence.
    states: Ints  # (rows, columns), with UNSEEN for what is missing.
    likelihoods: dict[int, Floats] = field(default_factory=dict)  # node: (rows, its states)
    labels: dict[str, Sequence[Any]] = field(default_factory=dict)
    path: str = ""
    lines: Sequence[int] | Ints = ()
    empty_lines: Sequence[int] = ()  # Those of a file that were read as "nothing observed".
    units_line: int = 0  # That of a file's row of units, which was passed over.
    sequence: str = ""  # The column that tells separate sequences apart, if there is one.
    sequences: dict[Any, Ints] = field(default_factory=dict)  # Each one's name and rows.

    def __len__(self) -> int:
        return len(self.states)

    def place(self, row: int) -> str:
        if self.path:
            return f"{self.path}, line {self.lines[row]}"
        return f"Row {self.lines[row] if len(self.lines) else row}"


def require_room(rows: int, columns: int, bytes_per_cell: float) -> None:
    memory.require(bytes_per_cell * rows * columns, f"Reading {rows} rows of {columns} nodes")


def mixes_truths_and_numbers(numberings: Iterable["Numbering"], cells: Iterable[Any]) -> bool:
    """Whether True may have found the entry of 1, or 1 that of True: to a dict they are one key."""
    if not any(numbering.tells_truths_from_numbers for numbering in numberings):
        return False
    kinds = set(map(type, cells))
    return bool(kinds & {bool, np.bool_}) and bool(kinds - {bool, np.bool_, str, type(None)})


def _integers(cells: Any) -> Ints | None:
    """A column of nothing but integers from -1 up to a few thousand, or else None."""
    if len(cells) <= _FEW:
        return None
    if type(cells) is list and type(cells[0]) is int:
        with contextlib.suppress(struct.error):
            packed = struct.Struct(f"{len(cells)}h").pack(*cells)
            if operator.countOf(map(type, cells), int) == len(cells):  # True would pack as 1.
                cells = np.frombuffer(packed, np.int16)
    if not isinstance(cells, np.ndarray) or cells.dtype.kind != "i" or hasattr(cells, "mask"):
        return None
    small = cells.ndim == 1 and UNSEEN <= cells.min() <= cells.max() < 2**15
    return np.asarray(cells, np.int64) if small else None


class Numbering(dict[Any, int]):
    """The number of the state that a cell names, worked out once for each spelling."""

    def __init__(
        self, reading: Reading, v: int, parse: Callable[[str], float | None] = as_number
    ) -> None:
        self._graph, self._v, self._numbers, self._parse = reading.graph, v, reading.numbers, parse
        self.name, self.states = reading.graph.names[v], reading.graph.states[v]
        self._spellings: list[list[Any]] = []
        if self._numbers != "positions":
            self.update((state, i) for i, state in enumerate(self.states))

    def __missing__(self, cell: Any) -> int:
        if is_missing(cell):  # Every NaN would be a new key.
            return UNSEEN
        self[cell] = state = self.of_cell(cell)
        return state

    @property
    def tells_truths_from_numbers(self) -> bool:
        if 0 not in self and 1 not in self:
            return False
        names = () if self._numbers == "positions" else self.states
        return any(key in self and key not in names for key in (0, 1))

    def of_cell(self, cell: Any) -> int:
        """Without the cache."""
        if isinstance(cell, str):
            return self._typed(cell.strip())
        return state_number(self._graph, self._v, cell, self._numbers)

    def of_column(self, cells: Any) -> Ints:
        """Raises TypeError for a column that must be read a cell at a time."""
        kind = cells.dtype.kind if type(cells) is np.ndarray and cells.ndim == 1 else "O"
        if kind == "U":
            states, filled = np.full(len(cells), self[""]), np.flatnonzero(cells != "")
            states[filled] = self.of_column(cells[filled].tolist())
            return states
        if (integers := _integers(cells)) is not None:
            table = np.bincount(codes := integers - UNSEEN)
            for code in np.flatnonzero(table).tolist():
                table[code] = self[code + UNSEEN]
            return table[codes]
        cells = cells.tolist() if hasattr(cells, "tolist") else cells
        states = np.fromiter(map(self.__getitem__, cells), np.int64, len(cells))
        if kind == "O" and mixes_truths_and_numbers([self], cells):
            raise TypeError
        return states

    def _typed(self, cell: str) -> int:
        """Spreadsheets change the case of true and false, and write 1 as 1.0."""
        if self._numbers != "positions" or as_number(cell) is None:
            if not self._spellings:
                texts = [str(state).strip() for state in self.states]
                self._spellings = [texts, list(map(str.casefold, texts))]
            for spelt, spellings in zip((cell, cell.casefold()), self._spellings, strict=True):
                if spellings.count(spelt) == 1:
                    return spellings.index(spelt)
        if cell.casefold() in _MISSING:
            return UNSEEN
        takes_numbers = self._numbers == "positions" or self._graph.scale(self._v).has_values
        if takes_numbers and (number := self._parse(cell)) is not None:
            return state_number(self._graph, self._v, number, self._numbers or "values")
        return state_number(self._graph, self._v, cell)
