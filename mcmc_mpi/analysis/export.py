"""Write a run as CSV, one row per draw, a block at a time."""

import csv
import io
import os

import numpy as np
import orjson

from mcmc_mpi.analysis.columns import all_shapes, columns_of
from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.files import whole_file
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.tables import spreadsheet_text

_VALUES_READ = 4_000_000
_VALUES_FORMATTED = 20_000  # Their text stays in the processor's cache.


def export_csv(stored: Stored, path: str | os.PathLike[str]) -> None:
    """Chain by chain: chain, draw, the parameters, the derived quantities and the log density."""
    shapes = all_shapes(stored)
    names = ["chain", "draw", *(spreadsheet_text(column.name) for column in columns_of(shapes))]
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)

    # A block is part of one chain, or several whole ones.
    rows_read = max(_VALUES_READ // len(names), 1)
    chain_step = max(rows_read // max(stored.draws, 1), 1)
    rows_formatted = max(_VALUES_FORMATTED // len(names), 1)
    with whole_file(path, stored.path) as file:
        file.write(header.getvalue().encode())
        for chain in range(0, stored.chains, chain_step):
            chains = slice(chain, min(chain + chain_step, stored.chains))
            for draw in range(0, stored.draws, rows_read):
                draws = slice(draw, min(draw + rows_read, stored.draws))
                labels = np.mgrid[chains, draws].reshape(2, -1).T
                values = np.hstack(
                    [stored.read(n, draws, chains=chains).reshape(len(labels), -1) for n in shapes]
                )
                for row in range(0, len(labels), rows_formatted):
                    rows = slice(row, row + rows_formatted)
                    file.write(_lines(labels[rows], values[rows]))


def _lines(labels: Ints, values: Floats) -> bytes:
    # A JSON matrix is CSV but for its brackets, and orjson writes the shortest exact digits.
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    unusual = values[~np.isfinite(values)]
    if unusual.size:
        text = text.replace(b"null", b"%r") % tuple(unusual.tolist())
    template = b"%d,%d," + text[2:-2].replace(b"],[", b"\n%d,%d,") + b"\n"
    return template % tuple(labels.ravel().tolist())
