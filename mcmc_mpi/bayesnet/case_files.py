"""Match the columns of a CSV file to nodes, and tell its empty cases from its gaps."""

import os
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
    folded = {name.casefold(): name for name in [*keep, *nodes]}
    present = [name for name in [*nodes, *keep] if name in table.header]
    present += [folded[cell.casefold()] for cell in table.header if cell.casefold() in folded]
    names: dict[int | None, str] = {}
    for name in present:
        if name not in names.values():
            names.setdefault(table.find(name), name)
    kept = list(keep)
    for i, cell in enumerate(table.header):
        if i in names:
            continue
        if cell.casefold() in folded:
            raise InputError(f"{table.path}: column {shown(cell)} is repeated or ambiguous.")
        if i == 0 and not cell:  # Row labels, as pandas and R write them.
            names[0] = ""
            kept.insert(0, "")
        elif cell or any(row[i] for row in table.rows):
            raise InputError(
                f"{table.path}, header: {unknown_node(cell, nodes)} If the column is a "
                "label and not evidence, name it with --keep (in Python, keep=)."
            )
    _settle_empty_rows(table, path, labelled=bool(kept))
    source = {name: [row[i] for row in table.rows] for i, name in names.items() if i is not None}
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
