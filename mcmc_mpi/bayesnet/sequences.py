"""Keep separate time series apart, and never take one for a slice's soft evidence."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mcmc_mpi.bayesnet.cases import READINGS, Cases, Numbering, Reading
from mcmc_mpi.bayesnet.evidence import is_missing, is_soft
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError

HOW_TO_SEPARATE = (
    "For separate sequences, make a call for each, or give one table with a column that names "
    "each row's sequence to read(table, sequence='COLUMN')."
)


def refuse_sequences_as_cells(reading: Reading, v: int, cells: Sequence[Any]) -> None:
    """A column of which every cell could be a whole sequence is not taken for soft evidence."""
    filled = [cell for cell in cells if not is_missing(cell)]
    if filled and all(_could_be_sequence(reading, v, cell) for cell in filled):
        raise InputError(
            f"{shown(filled[0])} is given for {shown(reading.graph.names[v])} in one slice, but "
            f"looks like a sequence. {HOW_TO_SEPARATE} For soft evidence, give a dict of weights "
            "by state."
        )


def _could_be_sequence(reading: Reading, v: int, cell: Any) -> bool:
    states = reading.graph.states[v]
    if not is_soft(states, cell):
        return False
    if isinstance(cell, Mapping):  # A slice, where its keys are nodes.
        return all(key in reading.graph.index and key not in states for key in cell)
    if hasattr(cell, "items") and set(cell.keys()) == set(states):
        return False
    entries = cell.tolist() if hasattr(cell, "tolist") else cell
    if not entries or any(isinstance(entry, Mapping) for entry in entries):
        return True
    numeric = all(isinstance(entry, int | float) for entry in entries)
    fractional = numeric and any(isinstance(entry, float) for entry in entries)
    if fractional and len(entries) == len(states) and all(0 <= entry <= 1 for entry in entries):
        return False
    return any(_are_states(reading._replace(numbers=way), v, entries) for way in READINGS)


def _are_states(reading: Reading, v: int, entries: Sequence[Any]) -> bool:
    try:
        Numbering(reading, v).of_column(entries)
    except (TypeError, InputError):
        return False
    return True


def parts(cases: Cases) -> Iterator[Cases]:
    """Each sequence on its own."""
    if not cases.sequences:
        yield cases
    lines = np.asarray(cases.lines) if cases.path else None
    for rows in cases.sequences.values():
        soft = {v: weights[rows] for v, weights in cases.likelihoods.items()}
        places = rows if lines is None else lines[rows]
        yield Cases(cases.columns, cases.states[rows], soft, path=cases.path, lines=places)
