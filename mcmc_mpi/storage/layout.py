"""The file's format: its names, its fixed description, and how a new one is laid out.

Every dataset has a fixed shape and all its space from the start. After that only raw data
changes, never HDF5's own structures, which is what lets the file survive `kill -9`.
"""

import dataclasses
import functools
import json
import math
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays

FORMAT_VERSION = 1
LOG_DENSITY = "\0lp"  # A name that no quantity of a model can have.
WORK = ("rank_seconds", "rank_steps", "rank_calls", "chain_seconds", "chain_last_rank")
CHUNK_VALUES = 2**15
CHUNK_CACHE = 2 * 8 * CHUNK_VALUES
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


@dataclass
class Header:
    """What never changes in a run."""

    settings: dict[str, Any]
    model: dict[str, Any]  # `Model.describe`, and a fingerprint of each piece of data.
    state: list[list[Any]]  # The name, type and shape of each array in a saved state.
    versions: dict[str, str]
    slurm_job: str | None = None

    @property
    def chains(self) -> int:
        return int(self.settings["chains"])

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

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**json.loads(text))


def stored_name(name: str) -> str:
    """HDF5 reads a slash as a path, so it becomes a division slash."""
    return name.replace("/", "\N{DIVISION SLASH}")


def dataset_path(name: str) -> str:
    return "sample_stats/lp" if name == LOG_DENSITY else f"posterior/{stored_name(name)}"


def block_length(draw_bytes: int) -> int:
    """Draws per chain in a block: 8 MB, or more to hold 32 draws, within 64 MB. A power of two."""
    return _power_of_two(max(2**23 // draw_bytes, min(32, 2**26 // draw_bytes)))


def _power_of_two(at_most: int) -> int:
    return 1 << (max(1, at_most).bit_length() - 1)


def lay_out(file: h5py.File, header: Header, observed: Arrays, capacity: int) -> None:
    """Create every dataset. The space of the draws is left for the caller to fill."""
    file.attrs["mcmc_mpi_format"] = FORMAT_VERSION
    sizes = {"chain": header.chains, "draw": capacity}
    scales: dict[str, list[h5py.Dataset]] = {}
    for name in "posterior", "sample_stats":
        group = file.create_group(name, track_order=True)
        group.attrs["inference_library"] = "mcmc_mpi"
        scales[name] = [_scale(group, *dimension) for dimension in sizes.items()]
    for name, shape in header.variables.items():
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        dataset = file.create_dataset(
            dataset_path(name),
            (*sizes.values(), *shape),
            np.float64,
            chunks=_chunks(header, name, capacity),
            fill_time="never",
            dcpl=early,
        )
        _attach(dataset, scales[dataset.parent.name[1:]] + _own_scales(dataset.parent, name, shape))
    for name, values in observed.items():
        group = file.require_group("observed_data")
        dataset = group.create_dataset(stored_name(name), data=values)
        _attach(dataset, _own_scales(group, name, values.shape))
    _lay_out_run(file.create_group("run"), header)


def _lay_out_run(run: h5py.Group, header: Header) -> None:
    run.attrs["header"] = header.to_json()
    run.attrs["seed"] = str(header.settings["seed"])
    run["commits"] = np.int64(0)
    slot = _scale(run, "slot", 2)
    for name, size in ("status", header.status_bytes), ("state", header.state_bytes):
        length = run.create_dataset(f"{name}_byte", (size,), np.uint8)
        length.make_scale(f"{_ONLY_A_DIMENSION}{size:10d}")
        slots = run.create_dataset(name, (2, size), np.uint8, fill_time="never")
        slots[0], slots[1] = 2 * [np.zeros(size, np.uint8)]
        _attach(slots, [slot, length])
    # No more ranks work than there are chains.
    scales = {name: _scale(run, name, header.chains) for name in ("rank", "chain")}
    for name in WORK:
        _attach(
            run.create_dataset(name, data=np.zeros(header.chains)), [scales[name.split("_")[0]]]
        )


def _chunks(header: Header, name: str, capacity: int) -> tuple[int, ...]:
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


def _scale(group: h5py.Group, name: str, length: int) -> h5py.Dataset:
    scale = group.create_dataset(name, (length,), np.int64)
    for start in range(0, length, 2**20):
        scale[start : start + 2**20] = np.arange(start, min(length, start + 2**20))
    scale.make_scale(name)
    return scale


def _own_scales(group: h5py.Group, name: str, shape: tuple[int, ...]) -> list[h5py.Dataset]:
    return [_scale(group, f"{stored_name(name)}_dim_{axis}", n) for axis, n in enumerate(shape)]


def _attach(dataset: h5py.Dataset, scales: list[h5py.Dataset]) -> None:
    for axis, scale in enumerate(scales):
        h5py.h5ds.attach_scale(dataset.id, scale.id, axis)
