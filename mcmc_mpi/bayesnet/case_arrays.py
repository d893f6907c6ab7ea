"""Read an array of numbers, which may be positions of states or their values."""

import contextlib
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.cases import Positions, Reading
from mcmc_mpi.bayesnet.evidence import no_position, state_number
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError

_SAMPLE = 256


def holds_positions(array: Any) -> bool:
    return isinstance(np.ma.getdata(array) if hasattr(array, "mask") else array, Positions)


def read_numbers(reading: Reading, nodes: list[int], array: Any) -> Ints:
    """Unless told which, it takes the one reading that fits the whole array."""
    graph, numbers = reading.graph, reading.numbers
    numbers = numbers or ("positions" if holds_positions(array) else None)
    array = np.asarray(array.astype(np.float64).filled(np.nan) if hasattr(array, "mask") else array)
    if numbers == "positions" or not any(graph.scale(v).has_values for v in nodes):
        return _positions(graph, nodes, array)
    if numbers == "values":
        return _values(graph, nodes, array)
    try:
        positions = _positions(graph, nodes, array)
    except InputError:
        if not any(graph.scale(v).is_numeric for v in nodes):
            raise
        return _values(graph, nodes, array)
    if all(graph.scale(v).agrees_with_positions for v in nodes):
        return positions
    with contextlib.suppress(_NoValue):
        _values(graph, nodes, array[:_SAMPLE])  # Most often this shows that they are no values.
        values = _values(graph, nodes, array)
        for row, column in np.argwhere(values != positions)[:1]:
            v = nodes[column]
            states = [*map(shown, graph.states[v]), "missing"]
            raise InputError(
                f"Row {row}: for {shown(graph.names[v])}, {array[row, column]} is "
                f"{states[values[row, column]]} as a value, but {states[positions[row, column]]} "
                "as a position. Say which with numbers='values' or numbers='positions'."
            )
    return positions


class _NoValue(InputError):
    """A number in the array is the value of no state."""


def _positions(graph: Graph, nodes: list[int], array: Any) -> Ints:
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), UNSEEN, array)
    cards, whole = graph.cards[nodes], array.dtype.kind != "f" or (array == np.floor(array)).all()
    if array.size and not (whole and array.min() >= UNSEEN and (array.max(axis=0) < cards).all()):
        wrong = (array < UNSEEN) | (array >= cards) | (array != np.floor(array))
        row, column = np.argwhere(wrong)[0]
        raise InputError(f"Row {row}: {no_position(graph, nodes[column], array[row, column])}")
    return np.require(array, np.int64, ["C", "W"])


def _values(graph: Graph, nodes: list[int], array: Any) -> Ints:
    """A node whose states have no values still takes positions."""
    states = np.empty(array.shape, np.int64)
    for column, v in enumerate(nodes):
        numbers, first, places = np.unique(array[:, column], True, True)
        found = []
        for number, row in zip(numbers.tolist(), first, strict=True):
            missing = number == UNSEEN and not graph.scale(v).by_value(number)
            try:
                found.append(UNSEEN if missing else state_number(graph, v, number, "values"))
            except InputError as error:
                raise _NoValue(f"Row {row}: {error}") from None
        states[:, column] = np.array(found, np.int64)[places]
    return states
