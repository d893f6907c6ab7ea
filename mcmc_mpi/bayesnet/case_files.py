"""Read cases from a CSV file that has a column for each observed node."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mcmc_mpi.bayesnet.cases import Cases, Numbering
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.names import shown, unknown_node
from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import CodedTable, read_coded


def read_case_file(graph: Graph, path: str | os.PathLike[str], keep: Sequence[str]) -> Cases:
    table = read_coded(path, [*graph.names, *keep])
    if not any(table.header):
        raise InputError(f"{table.path} needs a header that names the observed nodes.")
    columns = _columns(table, graph.names, keep)
    labels = {name: columns.pop(name) for name in ("", *keep) if name in columns}
    filled = table.codes.any(axis=0)
    if labels and not filled.all():  # Where rows carry labels, an empty row is only a gap.
        table.codes, table.lines = table.codes[:, filled], table.lines[filled]
    if not len(table.lines):
        raise InputError(f"{table.path} has no evidence below its header.")

    nodes = graph.find_all(list(columns))
    states = np.empty((len(nodes), len(table.lines)), np.int32)
    for v, column, out in zip(nodes, columns.values(), states, strict=True):
        codes, numbering = table.codes[column].astype(np.intp), Numbering(graph, v)
        numbers = np.bincount(codes)
        for code in np.flatnonzero(numbers):
            try:
                numbers[code] = numbering[table.texts[code]]
            except InputError as error:
                line = table.lines[np.argmax(codes == code)]
                raise InputError(f"{table.path}, line {line}: {error}") from None
        out[:] = numbers[codes]
    return Cases(
        nodes,
        states.T.astype(np.int64, "C"),
        labels={n: [table.texts[c] for c in table.codes[i].tolist()] for n, i in labels.items()},
        path=table.path,
        lines=table.lines,
        empty_lines=[] if labels else table.lines[~filled].tolist(),
    )


def _columns(table: CodedTable, nodes: Sequence[str], keep: Sequence[str]) -> dict[str, int]:
    """The columns, under the names of their nodes or labels. A row index has the name ""."""
    exact, folded = {*nodes, *keep}, defaultdict(set)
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
            raise InputError(
                f"{table.path}, header: {unknown_node(cell, nodes)} If the column is a "
                "label and not evidence, name it with --keep (in Python, keep=)."
            )
        elif table.codes[i].any():
            if i:
                raise InputError(f"{table.path}: column {i + 1} has values but no name.")
            columns[""] = 0  # As pandas and R write it.
    for name in keep:
        if name not in columns:
            raise InputError(f"{table.path} has no column {shown(name)} to keep.")
    return columns
