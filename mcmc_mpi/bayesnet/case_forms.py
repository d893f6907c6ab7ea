"""Read cases from any of the forms that users hold: arrays, dicts, frames or a file."""

import itertools
import os
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.case_files import read_case_file
from mcmc_mpi.bayesnet.cases import Cases, Numbering
from mcmc_mpi.bayesnet.evidence import is_soft, likelihood, state_number
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError


def read_cases(
    graph: Graph, source: Any, columns: Sequence[str] | None = None, keep: Sequence[str] = ()
) -> Cases:
    keep = [keep] if isinstance(keep, str) else keep
    if isinstance(source, Cases):
        return source
    if hasattr(source, "columns") and hasattr(source, "items"):  # A DataFrame.
        graph.find_all([name for name in source.columns if name not in keep])
        source = {name: cells.to_numpy(object, na_value=None) for name, cells in source.items()}
    elif isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif not isinstance(source, str | os.PathLike | Mapping | np.ndarray):
        if not isinstance(source, Iterable):
            raise InputError(
                f"Expected a CSV file, rows or columns of evidence, not {shown(source)}."
            )
        source = list(source)
        if not all(issubclass(kind, Mapping | NoneType) for kind in set(map(type, source))):
            source = np.array(source, dtype=object)
    if isinstance(source, np.ndarray):
        return _from_array(graph, source, columns, keep)
    if columns is not None and source:
        raise InputError("`columns` is for an array: these cases name their own nodes.")
    if isinstance(source, list):
        return _from_dicts(graph, source, keep)
    if isinstance(source, Mapping):
        return _from_columns(graph, source, keep)
    return read_case_file(graph, source, keep)


def _require_kept(keep: Sequence[str], names: Container[str]) -> None:
    for name in keep:
        if name not in names:
            raise InputError(f"There is no column {shown(name)} to keep.")


def _from_array(
    graph: Graph, array: Any, columns: Sequence[str] | None, keep: Sequence[str]
) -> Cases:
    names = graph.names if columns is None else [columns] if isinstance(columns, str) else columns
    if array.ndim == 1 == len(names):
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != len(names):
        raise InputError(
            f"The array has shape {array.shape}, but should have {len(names)} columns. "
            "Name its columns with `columns=`, or give a dict for each row."
        )
    nodes = graph.find_all([name for name in names if name not in keep])
    if array.dtype.kind not in "iuf":
        return _from_columns(graph, dict(zip(names, array.T, strict=True)), keep)
    _require_kept(keep, names)
    labels = {name: array[:, i].tolist() for i, name in enumerate(names) if name in keep}
    if labels:
        array = array[:, [name not in keep for name in names]]
    return Cases(nodes, _positions(graph, nodes, array), labels=labels)


def _positions(graph: Graph, nodes: list[int], array: Any) -> Ints:
    if hasattr(array, "mask"):
        array = array.astype(np.float64).filled(UNSEEN)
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


def _put(graph: Graph, cases: Cases, row: int, numbering: Numbering, value: Any) -> int:
    """One cell of any kind. Returns its state, which is UNSEEN for soft evidence."""
    name, states = numbering.name, numbering.states
    try:
        if not is_soft(states, value):
            hashable = isinstance(value, Hashable)
            return numbering[value] if hashable else state_number(name, states, value)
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
        self.columns: dict[str, tuple[int, Numbering]] = {}

    def __missing__(self, pair: tuple[str, Any]) -> int:
        name, cell = pair
        if name not in self.columns:
            self.columns[name] = len(self.columns), Numbering(self.graph, self.graph.find(name))
        column, numbering = self.columns[name]
        self[pair] = number = (column << 32) + numbering[cell] - UNSEEN
        return number


def _from_dicts(graph: Graph, rows: list[Any], keep: Sequence[str]) -> Cases:
    if keep and rows:
        _require_kept(keep, {name for row in rows for name in row or ()})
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


def _from_columns(graph: Graph, source: Mapping[str, Any], keep: Sequence[str]) -> Cases:
    """A column may also be one value, which holds in every row."""
    _require_kept(keep, source)
    lengths = {name: len(cells) for name, cells in source.items() if _is_column(cells)}
    if not lengths:
        raise InputError(f"Expected a list of values for some node, not {shown(source)}.")
    if len(set(lengths.values())) > 1:
        raise InputError(f"Expected columns of one length, but their lengths are {shown(lengths)}.")
    length = max(lengths.values())
    source = {
        name: cells if name in lengths else [cells] * length for name, cells in source.items()
    }
    nodes = graph.find_all([name for name in source if name not in keep])
    by_column = np.empty((len(nodes), length), dtype=np.int64)
    cases = Cases(nodes, by_column.T, labels={name: list(source[name]) for name in keep})
    for v, states in zip(nodes, by_column, strict=True):
        numbering, cells = Numbering(graph, v), source[graph.names[v]]
        try:
            states[:] = numbering.of_column(cells)
        except (TypeError, InputError):
            cells = cells.tolist() if hasattr(cells, "tolist") else cells
            states[:] = [_put(graph, cases, row, numbering, cell) for row, cell in enumerate(cells)]
    cases.states = np.ascontiguousarray(cases.states)
    return cases


def _is_column(cells: Any) -> bool:
    return hasattr(cells, "__len__") and not isinstance(cells, str | Mapping)
