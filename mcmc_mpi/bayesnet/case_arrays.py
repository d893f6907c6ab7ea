"""Read an array of numbers, which may be positions of states or their values."""

from typing import Any

import numpy as np

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.cases import Positions, Reading
from mcmc_mpi.bayesnet.evidence import no_position, state_number, two_readings
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.scales import Scale
from mcmc_mpi.errors import InputError


def holds_positions(array: Any) -> bool:
    return isinstance(np.ma.getdata(array) if hasattr(array, "mask") else array, Positions)


def read_numbers(reading: Reading, nodes: list[int], array: Any) -> Ints:
    """Unless told which, it takes the one reading that fits the whole array."""
    graph, numbers, is_float = reading.graph, reading.numbers, array.dtype.kind == "f"
    numbers = numbers or ("positions" if holds_positions(array) else None)
    array = np.asarray(array.astype(np.float64).filled(np.nan) if hasattr(array, "mask") else array)
    if numbers:
        return (_positions if numbers == "positions" else _values)(graph, nodes, array)
    scales = [graph.scale(v) for v in nodes]
    try:
        positions = _positions(graph, nodes, array)
    except InputError:
        if not any(scale.is_numeric for scale in scales):
            raise
        return _values(graph, nodes, array)
    if is_float and any(scale.has_intervals for scale in scales):
        try:
            _values(graph, nodes, array)  # A measurement out of range makes no positions of them.
        except InputError as error:
            raise InputError(f"{error} For positions, say numbers='positions'.") from None
    doubtful = [column for column, scale in enumerate(scales) if scale.doubtful]
    if doubtful and not _only_positions(scales, positions, is_float):
        for column in doubtful:
            for row in np.flatnonzero(np.isin(array[:, column], list(scales[column].doubtful)))[:1]:
                problem = two_readings(graph, nodes[column], array[row, column])
                raise InputError(f"Row {row}: {problem}")
    return positions


def _only_positions(scales: list[Scale], positions: Ints, is_float: bool) -> bool:
    """Whether some column holds a number that can be read in no other way."""
    # Floats may well be values beside a column of codes, so that column settles nothing.
    codes_count = not (is_float and any(scale.has_values for scale in scales))
    return any(
        (column != UNSEEN).any()
        if scale.has_bins and not is_float
        else np.isin(column, [UNSEEN, *scale.second_readings], invert=True).any()
        for scale, column in zip(scales, positions.T, strict=True)
        if scale.has_values or codes_count
    )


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
                raise InputError(f"Row {row}: {error}") from None
        states[:, column] = np.array(found, np.int64)[places]
    return states
