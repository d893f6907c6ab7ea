"""The file's format: its names, its fixed description, and how a new one is laid out.

Every dataset has a fixed shape and all its space from the start. After that only raw data
changes, never HDF5's own structures, which is what lets the file survive `kill -9`.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.storage.scales import Scales

FORMAT_VERSION = 2
LOG_DENSITY = "\0lp"  # A name that no quantity of a model can have.
WORK = ("rank_seconds", "rank_steps", "rank_calls", "chain_seconds", "chain_last_rank")
CHUNK_VALUES = 2**15
WARMUP = "warmup_"  # ArviZ's prefix for groups. Here: draws from before the sampler learned again.


@dataclass
class Header:
    """What only rebuilding the file can change."""

    settings: dict[str, Any]
    model: dict[str, Any]  # `Model.describe`, and a fingerprint of each piece of data.
    state: list[list[Any]]  # The name, type and shape of each array in a saved state.
    versions: dict[str, str]
    slurm_job: str | None = None
    slurm_array: str | None = None
    ranks: int = 0  # The most that have worked on it, where those are more than the chains.

    @property
    def chains(self) -> int:
        return int(self.settings["chains"])

    @property
    def work_lengths(self) -> dict[str, int]:
        return {n: max(self.chains, self.ranks * n.startswith("rank")) for n in WORK}

    @functools.cached_property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(shape) for name, shape in self.model["parameters"]}

    @functools.cached_property
    def derived(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(shape) for name, shape in self.model["derived"]}

    @functools.cached_property
    def variables(self) -> dict[str, tuple[int, ...]]:
        """In the order of a draw's values."""
        return {LOG_DENSITY: (), **self.parameters, **self.derived}

    @functools.cached_property
    def log_density_name(self) -> str:
        """`lp`, or Stan's `lp__` where the model has taken that name."""
        name = "lp__" if "lp" in self.variables else "lp"
        while name in self.variables:
            name += "_"
        return name

    @functools.cached_property
    def draw_values(self) -> int:
        return sum(math.prod(shape) for shape in self.variables.values())

    @property
    def draw_bytes(self) -> int:
        """Of one draw of every chain."""
        return 8 * self.chains * self.draw_values

    @property
    def state_bytes(self) -> int:
        return sum(np.dtype(kind).itemsize * math.prod(shape) for _, kind, shape in self.state)

    @property
    def status_bytes(self) -> int:
        return 2**17 + 512 * len(self.model["priors"])

    def without_state(self) -> Self:
        """For a file in memory, which nothing can resume."""
        return dataclasses.replace(self, state=[])

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


def stored_name(name: str) -> str:
    """HDF5 reads a slash as a path, so it becomes a division slash."""
    return name.replace("/", "\N{DIVISION SLASH}")


def dataset_path(name: str, prefix: str = "") -> str:
    return prefix + ("sample_stats/lp" if name == LOG_DENSITY else f"posterior/{stored_name(name)}")


def block_length(draw_bytes: int) -> int:
    """Draws per chain in a block: 8 MB, or more to hold 32 draws, within 64 MB. A power of two."""
    return _power_of_two(max(2**23 // draw_bytes, min(32, 2**26 // draw_bytes)))


def _power_of_two(at_most: int) -> int:
    return 1 << (max(1, at_most).bit_length() - 1)


def lay_out(file: h5py.File, header: Header, observed: Arrays, capacity: int, warmup: int) -> None:
    """Create all but the draws.

    What a recovery needs comes first, so that a file which is cut short loses only draws.
    """
    file.attrs["mcmc_mpi_format"] = FORMAT_VERSION
    scales = Scales()
    _lay_out_run(file.create_group("run"), scales, header, observed, capacity, warmup)
    for name, values in observed.items():
        group = file.require_group("observed_data")
        dataset = group.create_dataset(stored_name(name), data=values)
        scales.attach(dataset, _own_scales(group, scales, name, values.shape))
    scales.finish()


def lay_out_draws(
    file: h5py.File, header: Header, capacity: int, poll: Callable[[], None], prefix: str = ""
) -> None:
    """Their chunks are left for the caller to add."""
    scales, sizes = Scales(), {"chain": header.chains, "draw": capacity}
    for title in "posterior", "sample_stats":
        group = file.create_group(prefix + title, track_order=True)
        group.attrs["inference_library"] = "mcmc_mpi"
        shared = [scales.numbered(group, *dimension) for dimension in sizes.items()]
        for name, shape in header.variables.items():
            if dataset_path(name).startswith(title):
                poll()
                dataset = file.create_dataset(
                    dataset_path(name, prefix),
                    (*sizes.values(), *shape),
                    "<f8",
                    chunks=chunk_shape(header, name, capacity),
                    fill_time="never",
                )
                scales.attach(dataset, shared + _own_scales(group, scales, name, shape))
    scales.finish()


def _lay_out_run(
    run: h5py.Group, scales: Scales, header: Header, observed: Arrays, capacity: int, warmup: int
) -> None:
    grids = chunk_grids(header, capacity)
    chunks, in_a_block = sum(map(math.prod, grids)), sum(math.prod(g) // g[1] for g in grids)
    text = header.to_json()
    # Room for the header and for a line on each variable and each observed series.
    index_bytes = 4096 + len(text) + 8 * chunks + 16 * sum(map(len, grids))
    index_bytes += sum(len(json.dumps([name, v.shape])) + 100 for name, v in observed.items())
    if warmup:
        index_bytes += sum(16 * (math.prod(g) + len(g)) for g in chunk_grids(header, warmup))

    def reserve(name: str, shape: tuple[int, ...], kind: str) -> h5py.Dataset:
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        return run.create_dataset(name, shape, kind, fill_time="never", dcpl=early)

    def reserve_bytes(name: str, size: int, *slots: h5py.Dataset) -> None:
        dataset = reserve(name, (2, size) if slots else (size,), "u1")
        scales.attach(dataset, [*slots, scales.bare(run, f"{name}_byte", size)])

    reserve_bytes("index", index_bytes)
    run["commits"] = np.zeros((), "<i8")
    reserve_bytes("commits_check", 16)
    slot = scales.numbered(run, "slot", 2)
    reserve_bytes("status", header.status_bytes, slot)
    reserve_bytes("index_copy", index_bytes)
    reserve_bytes("seal", seal_type(header, in_a_block).itemsize, slot)
    reserve_bytes("checksums", 8 * chunks)
    reserve_bytes("state", max(1, header.state_bytes), slot)
    lengths = header.work_lengths
    each = {
        name: scales.numbered(run, name, lengths[f"{name}_seconds"]) for name in ("rank", "chain")
    }
    for name, length in lengths.items():
        scales.attach(reserve(name, (length,), "<f8"), [each[name.split("_")[0]]])
    run.attrs["header"] = text
    run.attrs["seed"] = str(header.settings["seed"])


def seal_type(header: Header, chunks_in_a_block: int) -> np.dtype[np.void]:
    """What vouches for one save."""
    return np.dtype(
        [
            ("checksum", "<u8"),  # Of the other fields.
            ("commit", "<i8"),
            ("draws", "<i8"),  # Those that every chain has, and that the chunks' checksums cover.
            ("status", "<u8"),
            ("state", "<u8"),
            ("ahead", "<u8"),  # Of the draws that only some chains have.
            ("kept", "<i8", (header.chains,)),
            ("work", "<f8", (len(WORK), max(header.work_lengths.values()))),
            ("tails", "<u8", (chunks_in_a_block,)),  # Of the chunks that are partly filled.
        ]
    )


def chunk_grids(header: Header, capacity: int) -> list[tuple[int, ...]]:
    return [
        chunk_grid((header.chains, capacity, *shape), chunk_shape(header, name, capacity))
        for name, shape in header.variables.items()
    ]


def chunk_grid(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-length // part) for length, part in zip(shape, chunk, strict=True))


def chunk_shape(header: Header, name: str, capacity: int) -> tuple[int, ...]:
    """Parameters are read a column at a time, and long derived series a draw at a time."""
    shape = header.variables[name]
    trailing = [1] * len(shape)
    if name in header.derived and math.prod(shape) > 32:
        for axis in reversed(range(len(shape))):
            trailing[axis] = _even_part(shape[axis], CHUNK_VALUES // math.prod(trailing))
    room = max(1, CHUNK_VALUES // math.prod(trailing))
    longest = min(block_length(header.draw_bytes), room, max(capacity // 8, min(capacity, 64)))
    draws = _power_of_two(longest)
    return _even_part(header.chains, room // draws), draws, *trailing


def _even_part(length: int, at_most: int) -> int:
    return math.ceil(length / math.ceil(length / max(1, at_most)))


def _own_scales(
    group: h5py.Group, scales: Scales, name: str, shape: tuple[int, ...]
) -> list[h5py.Dataset]:
    stem = stored_name(name)
    return [scales.numbered(group, f"{stem}_dim_{axis}", n) for axis, n in enumerate(shape)]
