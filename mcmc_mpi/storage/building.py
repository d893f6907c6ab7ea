"""Turns a file that HDF5 has laid out into a whole one: its draws, then its index."""

import math
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, Ints
from mcmc_mpi.storage.chunks import Variable, Variables
from mcmc_mpi.storage.content import Checkpoint, Draws, Read
from mcmc_mpi.storage.format2 import Format2
from mcmc_mpi.storage.index import COPIES, PARTS, Index
from mcmc_mpi.storage.layout import (
    LOG_DENSITY,
    WARMUP,
    Header,
    block_length,
    chunk_grids,
    dataset_path,
    lay_out_draws,
    stored_name,
)
from mcmc_mpi.storage.medium import Medium, as_bytes, checksum


def add_draws(
    file: h5py.File,
    medium: Medium,
    header: Header,
    source: Read | None,
    kept: Ints,
    poll: Callable[[], None],
    prefix: str = "",
) -> dict[str, Variable]:
    """Copy each chain's draws, and mark the rest as NaN so that it never looks like samples.

    Early draws of all variables come first, so that a file which is cut short keeps whole draws.
    """
    datasets = {name: file[dataset_path(name, prefix)] for name in header.variables}
    variables = {name: Variable(medium, name, d.shape, d.chunks) for name, d in datasets.items()}
    capacity, final = next(iter(variables.values())).shape[1], int(kept.min())
    longest = max(variable.length for variable in variables.values())
    stripe = longest * max(1, min(capacity // 16, 2 * block_length(header.draw_bytes)) // longest)
    for start in range(0, capacity, stripe):
        for name, variable in variables.items():
            poll()
            values = _values(variable, range(capacity)[start : start + stripe], source, kept)
            write = datasets[name].id.write_direct_chunk
            for cell, chunk in variable.tiles(start, values, final):
                write([n * size for n, size in zip(cell, variable.chunk, strict=True)], chunk)
    for name, variable in variables.items():
        poll()
        variable.final = final
        _locate(datasets[name], variable)
    return variables


def add_warmup(
    file: h5py.File, medium: Medium, header: Header, draws: Draws, poll: Callable[[], None]
) -> dict[str, Variable]:
    """Last in the file, as they matter least."""
    if not draws.length:
        return {}
    lay_out_draws(file, header, draws.length, poll, WARMUP)
    kept = np.full(header.chains, draws.length)
    return add_draws(file, medium, header, draws.read, kept, poll, WARMUP)


def _values(variable: Variable, draws: range, source: Read | None, kept: Ints) -> Floats:
    shape = (variable.shape[0], len(draws), *variable.shape[2:])
    some = range(draws.start, min(draws.stop, int(kept.max())))
    if source is None or not some:
        return np.broadcast_to(np.nan, shape)
    found = source(variable.name, variable.whole(some))
    if draws.stop <= kept.min():
        return found
    values = np.full(shape, np.nan)
    values[:, : len(some)] = found
    values[np.array(draws) >= kept[:, None]] = np.nan
    return values


def _locate(dataset: h5py.Dataset, variable: Variable) -> None:
    offsets = variable.by_cell(variable.offsets)

    def note(found: Any) -> None:
        corner = zip(found.chunk_offset, variable.chunk, strict=True)
        offsets[tuple([start // size for start, size in corner])] = found.byte_offset

    if hasattr(dataset.id, "chunk_iter"):
        dataset.id.chunk_iter(note)
    else:  # HDF5 before 1.10.10, and 1.12 before 1.12.3.
        for number in range(offsets.size):
            note(dataset.id.get_chunk_info(number))


def make_index(
    file: h5py.File, header: Header, observed: Arrays, variables: Variables, origin: str
) -> Index:
    """All but the size and the checksum of the structure, which HDF5 settles as it closes."""

    def place(path: str) -> list[int]:
        dataset = file[path].id
        return [dataset.get_offset() or 0, dataset.get_storage_size()]

    series = {
        name: [
            *place(f"observed_data/{stored_name(name)}"),
            values.dtype.str,
            values.shape,
            checksum(as_bytes(values)),
        ]
        for name, values in observed.items()
    }
    return Index(
        header,
        capacity=variables.kept[LOG_DENSITY].shape[1],
        origin=origin,
        size=0,
        places={name: place(f"run/{name}") for name in PARTS},
        observed=series,
        warmup=variables.warmup[LOG_DENSITY].shape[1] if variables.warmup else 0,
        chunk_shapes=[list(variable.chunk) for variable in variables.each()],
        table=np.concatenate([table.ravel() for table in variables.tables()]),
    )


def finish(medium: Medium, index: Index, variables: Variables, checkpoint: Checkpoint) -> Format2:
    """Once HDF5 has closed the file."""
    index.size = medium.size
    index.structure = index.checksum_structure(medium, variables)
    encoded = index.encode()
    for name in COPIES:
        medium.write(encoded, index.places[name][0])
    new = Format2(medium, index, variables)
    new.remember_identity()
    new.fill_slots(checkpoint, [-1, 0])  # Both, so that one can stand in for the other.
    new.count()
    return new


def file_size(header: Header, draws: int) -> int:
    """A little over the truth: chunks overhang the last draw, and each is listed four times."""
    overhang = min(draws // 8 + 64, draws, block_length(header.draw_bytes))
    listed = 100 * sum(map(math.prod, chunk_grids(header, draws))) + 4096 * len(header.variables)
    fixed = 2 * (header.state_bytes + header.status_bytes) + 2**17
    fixed += 200 * max(header.chains, header.ranks)
    return (draws + overhang) * (header.draw_bytes + 16) + listed + fixed
