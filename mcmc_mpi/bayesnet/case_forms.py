"""Read cases from any of the forms that users hold: arrays, dicts, frames or a file."""

import itertools
import os
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from types import NoneType
from typing import Any

import numpy as np

from mcmc_mpi.bayesnet.case_arrays import holds_positions, read_numbers
from mcmc_mpi.bayesnet.case_files import read_case_file
from mcmc_mpi.bayesnet.cases import (
    READINGS,
    Cases,
    Numbering,
    Reading,
    mixes_truths_and_numbers,
    require_room,
)
from mcmc_mpi.bayesnet.evidence import is_soft, likelihood, refuse_possible_positions
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.sequences import HOW_TO_SEPARATE, refuse_sequences_as_cells
from mcmc_mpi.errors import InputError


def read_cases(reading: Reading, source: Any, columns: Sequence[str] | None = None) -> Cases:
    if isinstance(reading.keep, str):
        reading = reading._replace(keep=[reading.keep])
    if reading.numbers not in (None, *READINGS):
        raise InputError(f"numbers must be 'values' or 'positions', not {shown(reading.numbers)}.")
    if isinstance(source, Cases):
        return source
    if is_frame(source):
        reading.nodes(source.columns)
        source = {
            name: _frame_column(cells, name in reading.keep) for name, cells in source.items()
        }
    elif isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif not isinstance(source, str | os.PathLike | Mapping | np.ndarray):
        if not isinstance(source, Iterable):
            raise InputError(
                f"Expected a CSV file, rows or columns of evidence, not {shown(source)}."
            )
        source = list(source)
        kinds = set(map(type, source))
        if not all(issubclass(kind, Mapping | NoneType) for kind in kinds):
            if all(map(holds_positions, source)):
                reading = reading._replace(numbers=reading.numbers or "positions")
            try:
                source = np.array(source, dtype=object)
            except ValueError:
                raise _wrong_shape(reading, "The rows differ in shape.") from None
    if isinstance(source, np.ndarray):
        return _from_array(reading, source, columns)
    if columns is not None and source:
        raise InputError("`columns` is for an array: these cases name their own nodes.")
    if isinstance(source, list):
        return _from_dicts(reading, source, kinds == {dict})
    if isinstance(source, Mapping):
        return _from_columns(reading, source)
    return read_case_file(reading, source)


def is_frame(source: Any) -> bool:
    return hasattr(source, "columns") and hasattr(source, "items")


def _frame_column(cells: Any, is_label: bool) -> Any:
    if not is_label and isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biu":
        return cells.to_numpy()
    return cells.to_numpy(object, na_value=None)


def _require_kept(keep: Sequence[str], names: Container[str]) -> None:
    for name in keep:
        if name not in names:
            raise InputError(f"There is no column {shown(name)} to keep.")


def _wrong_shape(reading: Reading, problem: str) -> InputError:
    return InputError(f"{problem} {HOW_TO_SEPARATE}" if reading.in_time else problem)


def _from_array(reading: Reading, array: Any, columns: Sequence[str] | None) -> Cases:
    graph, keep = reading.graph, reading.keep
    names = graph.names if columns is None else [columns] if isinstance(columns, str) else columns
    if array.ndim == 1 == len(names):
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != len(names):
        raise _wrong_shape(
            reading,
            f"The array has shape {array.shape}, but should have {len(names)} columns. "
            "Name its columns with `columns=`, or give a dict for each row.",
        )
    nodes = reading.nodes(names)
    if array.dtype.kind not in "iuf":
        return _from_columns(reading, dict(zip(names, array.T, strict=True)))
    _require_kept(keep, names)
    labels = {name: array[:, i].tolist() for i, name in enumerate(names) if name in keep}
    if labels:
        array = array[:, [name not in keep for name in names]]
    return Cases(nodes, read_numbers(reading, nodes, array), labels=labels)


def _put(reading: Reading, cases: Cases, row: int, numbering: Numbering, value: Any) -> int:
    """One cell of any kind. Returns its state, which is UNSEEN for soft evidence."""
    try:
        if not is_soft(numbering.states, value):
            cached = isinstance(value, Hashable) and not isinstance(value, bool | np.bool_)
            return numbering[value] if cached else numbering.of_cell(value)
        v = reading.graph.index[numbering.name]
        if v not in cases.likelihoods:
            cases.likelihoods[v] = np.ones((len(cases), len(numbering.states)))
        cases.likelihoods[v][row] = likelihood(reading.graph, v, value, reading.numbers)
    except InputError as error:
        raise type(error)(f"{cases.place(row)}: {error}") from None
    return UNSEEN


class _Pairs(dict[tuple[str, Any], int]):
    """A node and a cell, as one number: the state, and the node's column in order of appearance."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.columns: dict[str, tuple[int, Numbering]] = {}

    def __missing__(self, pair: tuple[str, Any]) -> int:
        name, cell = pair
        if name not in self.columns:
            numbering = Numbering(self.reading, self.reading.graph.find(name))
            self.columns[name] = len(self.columns), numbering
        column, numbering = self.columns[name]
        self[pair] = number = (column << 32) + numbering[cell] - UNSEEN
        return number


def _from_dicts(reading: Reading, rows: list[Any], are_dicts: bool) -> Cases:
    keep, chained = reading.keep, itertools.chain.from_iterable
    if keep and rows:
        _require_kept(keep, {name for row in rows for name in row or ()})
    labels: dict[str, Sequence[Any]] = {
        name: [(row or {}).get(name, "") for row in rows] for name in keep
    }
    if keep or not are_dicts:
        rows = [{name: row[name] for name in row or () if name not in keep} for row in rows]
    pairs = _Pairs(reading)
    try:
        numbers = np.fromiter(map(pairs.__getitem__, chained(map(dict.items, rows))), np.int64)
        numberings = (numbering for _, numbering in pairs.columns.values())
        is_simple = not mixes_truths_and_numbers(numberings, chained(map(dict.values, rows)))
    except (TypeError, InputError):  # Soft evidence, or a fault to locate.
        is_simple = False
    if is_simple:
        nodes = reading.graph.find_all(list(pairs.columns))
        if reading.numbers is None:
            for name in {name for name, cell in pairs if not isinstance(cell, str)}:
                if reading.graph.scale(v := reading.graph.index[name]).doubtful:
                    refuse_possible_positions(reading.graph, v, [row.get(name) for row in rows])
        require_room(len(rows), len(nodes), 8)
        cases = Cases(nodes, np.full((len(rows), len(nodes)), UNSEEN))
        owners = np.arange(len(rows)).repeat(np.fromiter(map(len, rows), np.int64))
        cases.states[owners, numbers >> 32] = (numbers & 0xFFFFFFFF) + UNSEEN
    else:
        names = dict.fromkeys(chained(rows))
        require_room(len(rows), len(names), 24)
        by_column = {name: [row.get(name) for row in rows] for name in names}
        cases = _from_columns(reading._replace(keep=()), by_column)
    cases.labels = labels
    return cases


def _from_columns(reading: Reading, source: Mapping[str, Any]) -> Cases:
    """A column may also be one value, which holds in every row."""
    graph, keep = reading.graph, reading.keep
    _require_kept(keep, source)
    lengths = {name: len(cells) for name, cells in source.items() if _is_column(cells)}
    if not lengths:
        raise InputError(f"Expected a list of values for some node, not {shown(source)}.")
    if len(set(lengths.values())) > 1:
        raise InputError(f"Expected columns of one length, but their lengths are {shown(lengths)}.")
    length = max(lengths.values())
    nodes = reading.nodes(source)
    require_room(length, len(nodes), 16)
    source = {
        name: cells if name in lengths else [cells] * length for name, cells in source.items()
    }
    by_column = np.empty((len(nodes), length), dtype=np.int64)
    cases = Cases(nodes, by_column.T, labels={name: list(source[name]) for name in keep})
    for v, states in zip(nodes, by_column, strict=True):
        cells = source[graph.names[v]]
        numbers = reading.numbers or ("positions" if holds_positions(cells) else None)
        own = reading._replace(numbers=numbers)
        if numbers is None:
            refuse_possible_positions(graph, v, cells)
        try:
            states[:] = Numbering(own, v).of_column(cells)
        except (TypeError, InputError):
            cells = cells.tolist() if hasattr(cells, "tolist") else cells
            if reading.in_time:
                refuse_sequences_as_cells(own, v, cells)
            numbering = Numbering(own, v)
            states[:] = [_put(own, cases, row, numbering, cell) for row, cell in enumerate(cells)]
    cases.states = np.ascontiguousarray(cases.states)
    return cases


def _is_column(cells: Any) -> bool:
    return hasattr(cells, "__len__") and not isinstance(cells, str | Mapping)
