"""Match the columns of a CSV file to nodes, and tell its empty cases from its gaps."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mcmc_mpi.bayesnet.names import shown, unknown_node
from mcmc_mpi.errors import InputError
from mcmc_mpi.tables import Table, read_table


def read_columns(
    nodes: Sequence[str], path: str | os.PathLike[str], keep: Sequence[str]
) -> tuple[Table, dict[str, list[str]], list[str]]:
    """The file, its columns under their nodes' own names, and those that are only labels."""
    table = read_table(path, [*nodes, *keep], keep_empty=True)
    if not any(table.header):
        raise InputError(f"{table.path} needs a header that names the observed nodes.")
    if not table.rows:
        raise InputError(f"{table.path} has no evidence below its header.")
    exact, folded = {*nodes, *keep}, defaultdict(set)
    for name in exact:
        folded[name.casefold()].add(name)
    kept, columns = list(keep), {}
    for i, cell in enumerate(table.header):
        matches = {cell} if cell in exact else folded[cell.casefold()]
        if len(matches) > 1 or any(name in columns for name in matches):
            raise InputError(f"{table.path}: column {shown(cell)} is repeated or ambiguous.")
        if matches:
            columns[min(matches)] = i
        elif i == 0 and not cell and any(row[0] for row in table.rows):  # As pandas and R write.
            columns[""] = 0
            kept.insert(0, "")
        elif cell or any(row[i] for row in table.rows):
            raise InputError(
                f"{table.path}, header: {unknown_node(cell, nodes)} If the column is a "
                "label and not evidence, name it with --keep (in Python, keep=)."
            )
    _settle_empty_rows(table, path, labelled=bool(kept))
    source = {name: [row[i] for row in table.rows] for name, i in columns.items()}
    return table, source, kept


def _settle_empty_rows(table: Table, path: str | os.PathLike[str], labelled: bool) -> None:
    """Keep the empty rows that stand for a case with nothing observed.

    Those are rows of bare separators, and blank lines above the last value of a lone column.
    Where rows carry labels, an empty row is only a gap.
    """
    text = Path(path).read_bytes().splitlines() if os.path.isfile(path) else []
    bare = {number for number, line in enumerate(text, 1) if not line.strip(b',;\t" ')}
    rows = dict(zip(table.lines, table.rows, strict=True))
    for line, step in (table.lines[0], -1), (table.lines[-1], 1):
        while (line := line + step) in bare:
            rows[line] = [""] * len(table.header)

    def counts(line: int) -> bool:
        written = line not in bare or bool(text[line - 1].strip(b" "))
        return not labelled and (written or (len(table.header) == 1 and line < table.lines[-1]))

    table.lines = [line for line in sorted(rows) if any(rows[line]) or counts(line)]
    table.rows = [rows[line] for line in table.lines]
