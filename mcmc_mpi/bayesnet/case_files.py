"""Read cases from a CSV file that has a column for each observed node."""

import contextlib
import functools
import os
import re
from collections import defaultdict

import numpy as np

from mcmc_mpi.bayesnet.cases import Cases, Numbering, Reading, require_room
from mcmc_mpi.bayesnet.kernels.space import UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.scales import as_number
from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import (
    CodedTable,
    are_units,
    decimal_mark,
    read_coded,
    read_number,
    unbracketed,
)

_SAMPLED_ROWS = 50
_DIGITS = re.compile(r"[-+−]?[\d.,]+(?:[eE][-+]?\d+)?")


def read_case_file(reading: Reading, path: str | os.PathLike[str]) -> Cases:
    graph, keep = reading.graph, reading.keep
    table = read_coded(path, [*graph.names, *keep])
    if not any(table.header):
        raise InputError(f"{table.path} needs a header that names the observed nodes.")
    columns = _columns(table, reading)
    labels = {name: columns.pop(name) for name in ("", *keep) if name in columns}
    nodes = dict(zip(graph.find_all(list(columns)), columns.values(), strict=True))
    units_line = 0
    if _begins_with_units(reading, table, nodes):
        units_line, table.codes, table.lines = table.lines[0], table.codes[:, 1:], table.lines[1:]
    filled = table.codes.any(axis=0)
    if labels and not filled.all():  # Where rows carry labels, an empty row is only a gap.
        table.codes, table.lines = table.codes[:, filled], table.lines[filled]
    if not len(table.lines):
        raise InputError(f"{table.path} has no evidence below its header.")

    require_room(len(table.lines), len(nodes), 16)
    states = np.empty((len(nodes), len(table.lines)), np.int32)
    for (v, column), out in zip(nodes.items(), states, strict=True):
        codes = table.codes[column].astype(np.intp)
        numbers = np.bincount(codes)
        texts = {code: table.texts[code] for code in np.flatnonzero(numbers).tolist()}
        mark = decimal_mark(list(texts.values()), table.texts)
        numbering = Numbering(reading, v, functools.partial(_measurement, mark))
        for code, text in texts.items():
            try:
                numbers[code] = numbering[text]
            except InputError as error:
                line = table.lines[np.argmax(codes == code)]
                is_word = graph.scale(v).is_numeric and not text[0].isdigit()
                may_be_unit = is_word and line == table.lines[0] and not units_line
                advice = " If this row holds units, put each in brackets." if may_be_unit else ""
                raise InputError(f"{table.path}, line {line}: {error}{advice}") from None
        out[:] = numbers[codes]
    return Cases(
        list(nodes),
        states.T.astype(np.int64, "C"),
        labels={n: [table.texts[c] for c in table.codes[i].tolist()] for n, i in labels.items()},
        path=table.path,
        lines=table.lines,
        empty_lines=[] if labels else table.lines[~filled].tolist(),
        units_line=units_line,
    )


def _measurement(mark: str | None, cell: str) -> float | None:
    return read_number(cell, mark) if _DIGITS.fullmatch(cell) else as_number(cell)


def _begins_with_units(reading: Reading, table: CodedTable, nodes: dict[int, int]) -> bool:
    """A state may be called m or s, so a row that names any state is a case."""
    rows = [[table.texts[code] for code in row] for row in table.codes.T[:_SAMPLED_ROWS].tolist()]
    if len(rows) < 2 or not are_units(rows[0], rows[1:]):
        return False
    for v, column in nodes.items():
        with contextlib.suppress(InputError):
            if Numbering(reading, v)[unbracketed(rows[0][column])] != UNSEEN:
                return False
    return True


def _columns(table: CodedTable, reading: Reading) -> dict[str, int]:
    """The columns, under the names of their nodes or labels. A row index has the name ""."""
    keep = reading.keep
    exact, folded = {*reading.graph.names, *keep}, defaultdict(set)
    for name in exact:
        folded[name.casefold()].add(name)
    columns: dict[str, int] = {}
    for i, cell in enumerate(table.header):
        matches = {cell} if cell in exact else folded[cell.casefold()]
        if len(matches) > 1 or any(name in columns for name in matches):
            raise InputError(f"{table.path}: column {shown(cell)} is repeated or ambiguous.")
        if matches:
            columns[min(matches)] = i
        elif cell:
            raise InputError(f"{table.path}, header: {reading.no_node(cell)}")
        elif table.codes[i].any():
            if i:
                raise InputError(f"{table.path}: column {i + 1} has values but no name.")
            columns[""] = 0  # As pandas and R write it.
    for name in keep:
        if name not in columns:
            raise InputError(f"{table.path} has no column {shown(name)} to keep.")
    return columns
