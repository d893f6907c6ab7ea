"""Read many cases, or the slices of a time series, from any of the forms that users hold."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.case_files import read_columns
from mcmc_mpi.bayesnet.evidence import as_number, is_soft, likelihood, state_number
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import Table

_MISSING = frozenset({"", "?", "*", "na", "n/a", "#n/a", "nan", "null"})


@dataclass
class Cases:
    columns: list[int]  # The nodes with hard evidence.
    states: Ints  # (rows, columns), with UNSEEN for what is missing.
    likelihoods: dict[int, Floats] = field(default_factory=dict)  # node: (rows, its states)
    labels: dict[str, Sequence[Any]] = field(default_factory=dict)
    path: str = ""
    lines: Sequence[int] = ()
    empty_lines: Sequence[int] = ()  # Those of a file that were read as "nothing observed".

    def __len__(self) -> int:
        return len(self.states)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}" if self.path else f"Row {row}"


def read_cases(
    graph: Graph, source: Any, columns: Sequence[str] | None = None, keep: Sequence[str] = ()
) -> Cases:
    keep = [keep] if isinstance(keep, str) else keep
    if isinstance(source, Cases):
        return source
    if isinstance(source, str | os.PathLike):
        return _from_file(graph, source, keep)
    if hasattr(source, "columns") and hasattr(source, "items"):  # A DataFrame.
        graph.find_all([name for name in source.columns if name not in keep])
        source = {name: cells.to_numpy(object, na_value=None) for name, cells in source.items()}
    if isinstance(source, Mapping):
        return _from_columns(graph, source, keep)
    if not isinstance(source, Iterable):
        raise InputError(f"Expected a CSV file, rows or columns of evidence, not {shown(source)}.")
    if not isinstance(source, np.ndarray):
        source = list(source)
        if all(issubclass(kind, Mapping | NoneType) for kind in set(map(type, source))):
            return _from_dicts(graph, source, keep)
        source = np.array(source, dtype=object)
    names = graph.names if columns is None else [columns] if isinstance(columns, str) else columns
    if source.ndim == 1 == len(names):
        source = source[:, None]
    if source.ndim != 2 or source.shape[1] != len(names):
        raise InputError(
            f"The array has shape {source.shape}, but should have {len(names)} columns. "
            "Name its columns with `columns=`, or give a dict for each row."
        )
    nodes = graph.find_all([name for name in names if name not in keep])
    if source.dtype.kind not in "iuf":
        return _from_columns(graph, dict(zip(names, source.T, strict=True)), keep)
    labels = {name: source[:, i].tolist() for i, name in enumerate(names) if name in keep}
    if labels:
        source = source[:, [name not in keep for name in names]]
    return Cases(nodes, _positions(graph, nodes, source), labels=labels)


def _positions(graph: Graph, nodes: list[int], array: Any) -> Ints:
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), UNSEEN, array)
    wrong = (array < UNSEEN) | (array >= graph.cards[nodes])
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        v = nodes[column]
        raise InputError(
            f"Row {row}: {array[row, column]} is not the position of a state of "
            f"{shown(graph.names[v])}. Use 0 to {graph.cards[v] - 1}, or -1 for missing."
        )
    return np.require(array, np.int64, ["C", "W"])


class _Numbering(dict[Any, int]):
    """The number of the state that a cell names, worked out once for each spelling."""

    def __init__(self, graph: Graph, v: int) -> None:
        self.name, self.states = graph.names[v], graph.states[v]
        super().__init__({state: i for i, state in enumerate(self.states)})

    def __missing__(self, cell: Any) -> int:
        if isinstance(cell, str):
            self[cell] = self._typed(cell.strip())
        elif cell == cell:  # Every NaN would be a new key.
            self[cell] = state_number(self.name, self.states, cell)
        return self.get(cell, UNSEEN)

    def of_column(self, cells: Any) -> Ints:
        if isinstance(cells, np.ndarray) and cells.dtype.kind == "U" and cells.ndim == 1:
            states, filled = np.full(len(cells), self[""]), np.flatnonzero(cells != "")
            states[filled] = self.of_column(cells[filled].tolist())
            return states
        cells = cells.tolist() if hasattr(cells, "tolist") else cells
        return np.fromiter(map(self.__getitem__, cells), np.int64, len(cells))

    def _typed(self, cell: str) -> int:
        """Spreadsheets change the case of true and false, and write 1 as 1.0."""
        texts = [str(state).strip() for state in self.states]
        for spelling in str, str.casefold, as_number:
            spellings = list(map(spelling, texts))
            if spelling(cell) is not None and spellings.count(spelling(cell)) == 1:
                return spellings.index(spelling(cell))
        if cell.casefold() in _MISSING:
            return UNSEEN
        return state_number(self.name, self.states, cell)


def _put(graph: Graph, cases: Cases, row: int, numbering: _Numbering, value: Any) -> int:
    """One cell of any kind. Returns its state, which is UNSEEN for soft evidence."""
    name, states = numbering.name, numbering.states
    try:
        if not is_soft(states, value):
            return numbering[value]
        v = graph.index[name]
        if v not in cases.likelihoods:
            cases.likelihoods[v] = np.ones((len(cases), len(states)))
        cases.likelihoods[v][row] = likelihood(name, states, value)
    except InputError as error:
        raise type(error)(f"{cases.place(row)}: {error}") from None
    return UNSEEN


class _Pairs(dict[tuple[str, Any], int]):
    """A node and a cell, as one number: the state, and the node's column in order of appearance."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.columns: dict[str, tuple[int, _Numbering]] = {}

    def __missing__(self, pair: tuple[str, Any]) -> int:
        name, cell = pair
        if name not in self.columns:
            self.columns[name] = len(self.columns), _Numbering(self.graph, self.graph.find(name))
        column, numbering = self.columns[name]
        self[pair] = number = (column << 32) + numbering[cell] - UNSEEN
        return number


def _from_dicts(graph: Graph, rows: list[Any], keep: Sequence[str]) -> Cases:
    labels: dict[str, Sequence[Any]] = {
        name: [(row or {}).get(name, "") for row in rows] for name in keep
    }
    if keep or set(map(type, rows)) != {dict}:
        rows = [{name: row[name] for name in row or () if name not in keep} for row in rows]
    pairs = _Pairs(graph)
    try:
        items = itertools.chain.from_iterable(map(dict.items, rows))
        numbers = np.fromiter(map(pairs.__getitem__, items), np.int64)
    except (TypeError, InputError):  # Soft evidence, or a fault to locate.
        names = dict.fromkeys(itertools.chain.from_iterable(rows))
        cases = _from_columns(graph, {name: [row.get(name) for row in rows] for name in names}, ())
    else:
        nodes = graph.find_all(list(pairs.columns))
        cases = Cases(nodes, np.full((len(rows), len(nodes)), UNSEEN))
        owners = np.arange(len(rows)).repeat(np.fromiter(map(len, rows), np.int64))
        cases.states[owners, numbers >> 32] = (numbers & 0xFFFFFFFF) + UNSEEN
    cases.labels = labels
    return cases


def _from_columns(
    graph: Graph, source: Mapping[str, Any], keep: Sequence[str], table: Table | None = None
) -> Cases:
    """A column may also be one value, which holds in every row."""
    for name in keep:
        if name not in source:
            raise InputError(f"There is no column {shown(name)} to keep.")
    lengths = {name: len(cells) for name, cells in source.items() if _is_column(cells)}
    if len(set(lengths.values())) != 1:
        raise InputError(f"Expected columns of one length, but their lengths are {shown(lengths)}.")
    length = max(lengths.values())
    source = {
        name: cells if name in lengths else [cells] * length for name, cells in source.items()
    }
    nodes = graph.find_all([name for name in source if name not in keep])
    by_column = np.empty((len(nodes), length), dtype=np.int64)
    cases = Cases(nodes, by_column.T, labels={name: list(source[name]) for name in keep})
    if table:
        cases.path, cases.lines = table.path, table.lines
    for v, states in zip(nodes, by_column, strict=True):
        numbering, cells = _Numbering(graph, v), source[graph.names[v]]
        try:
            states[:] = numbering.of_column(cells)
        except (TypeError, InputError):
            cells = cells.tolist() if hasattr(cells, "tolist") else cells
            states[:] = [_put(graph, cases, row, numbering, cell) for row, cell in enumerate(cells)]
    cases.states = np.ascontiguousarray(cases.states)
    return cases


def _is_column(cells: Any) -> bool:
    return hasattr(cells, "__len__") and not isinstance(cells, str | Mapping)


def _from_file(graph: Graph, path: str | os.PathLike[str], keep: Sequence[str]) -> Cases:
    table, source, kept = read_columns(graph.names, path, keep)
    cases = _from_columns(graph, source, kept, table)
    cases.empty_lines = [n for n, row in zip(table.lines, table.rows, strict=True) if not any(row)]
    return cases
