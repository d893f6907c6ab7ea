"""Read a table as one time series or as several, and refuse one that leaves it open which."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from mcmc_mpi.arrays import Ints
from mcmc_mpi.bayesnet.case_forms import is_frame, read_cases
from mcmc_mpi.bayesnet.cases import Cases, Reading
from mcmc_mpi.bayesnet.evidence import ImpossibleEvidence, is_missing
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.errors import InputError

_NAME_THE_COLUMN = (
    "name the column that tells them apart with --sequence (in Python, "
    "read(table, sequence='COLUMN'))"
)


def read_series(
    reading: Reading,
    statics: int,
    source: Any,
    columns: Sequence[str] | None,
    sequence: str | Literal[False] | None,
) -> Cases:
    """The first `statics` nodes are static."""
    graph, keep = reading.graph, [reading.keep] if isinstance(reading.keep, str) else reading.keep
    if not (sequence is None or sequence is False or isinstance(sequence, str)):
        raise InputError(f"sequence must be a column's name or False, not {shown(sequence)}.")
    if sequence and is_frame(source) and sequence in source.index.names:
        source = source.reset_index(sequence, drop=sequence in source.columns)
    # A node that names the sequences is evidence too.
    is_node = sequence in graph.index and sequence not in keep
    if sequence and not is_node and sequence not in keep:
        keep = [sequence, *keep]
    cases = read_cases(reading._replace(keep=keep), source, columns)

    if sequence:
        if is_node:
            cases.labels = {sequence: _state_names(graph, cases, sequence), **cases.labels}
        cases.sequence, cases.sequences = sequence, _rows_by_sequence(cases, sequence)
    elif sequence is None:
        _refuse_changing_statics(graph, statics, cases)
        for name, labels in cases.labels.items():
            _refuse_chaining(f"column {shown(name)}" if name else "the index", labels)
        if is_frame(source) and (source.index.nlevels > 1 or not source.index.is_unique):
            for level in range(source.index.nlevels):
                _refuse_chaining("the index", source.index.get_level_values(level))
    for v, weights in cases.likelihoods.items():
        # One likelihood on a static node is one finding in each sequence, not one in each slice.
        if (
            v < statics
            and isinstance(source, Mapping)
            and isinstance(source[graph.names[v]], Mapping)
        ):
            firsts = [rows[0] for rows in cases.sequences.values()] or [0]
            weights[np.setdiff1d(np.arange(len(cases)), firsts)] = 1.0
    return cases


def _state_names(graph: Graph, cases: Cases, name: str) -> list[Any]:
    v = graph.index[name]
    if v not in cases.columns:
        raise InputError(f"There is no column {shown(name)} to name the sequences.")
    states = [*graph.states[v], None]
    return [states[state] for state in cases.states[:, cases.columns.index(v)].tolist()]


def _refuse_chaining(where: str, labels: Sequence[Any]) -> None:
    """Labels that repeat may name sequences, or count the slices of each afresh.

    A spreadsheet's merged cells repeat a label by leaving the rows below it blank.
    """
    filled = [str(label) for label in labels if not _is_blank(label)]
    merged = 0 < len(filled) < len(labels) and not _is_blank(next(iter(labels)))
    if 1 < len(set(filled)) < (len(labels) if merged else len(filled)):
        fault, remedy = ("have gaps", "label every row and ") if merged else ("repeat", "")
        raise InputError(
            f"The labels in {where} {fault}, so the rows may be separate sequences. If they are, "
            f"{remedy}{_NAME_THE_COLUMN}. If they are one, say so with --one-sequence "
            "(sequence=False)."
        )


def _refuse_changing_statics(graph: Graph, statics: int, cases: Cases) -> None:
    for v, column in zip(cases.columns, cases.states.T, strict=True):
        if v < statics and len(rows := np.flatnonzero(column != UNSEEN)):
            for row in rows[column[rows] != column[rows[0]]][:1]:
                raise ImpossibleEvidence(
                    f"{cases.place(row)}: The evidence is impossible: the static node "
                    f"{shown(graph.names[v])} changes its state. If the rows are separate "
                    f"sequences, {_NAME_THE_COLUMN}."
                )


def _rows_by_sequence(cases: Cases, name: str) -> dict[Any, Ints]:
    """In order of appearance. A sequence's rows need not be next to each other."""
    rows = defaultdict(list)
    for row, label in enumerate(cases.labels[name]):
        if _is_blank(label):
            raise InputError(f"{cases.place(row)}: column {shown(name)} names no sequence.")
        rows[label].append(row)
    return {label: np.array(own) for label, own in rows.items()}


def _is_blank(label: Any) -> bool:
    return is_missing(label) or (isinstance(label, str) and not label)
