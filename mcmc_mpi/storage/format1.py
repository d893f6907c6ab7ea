"""Reads a file through HDF5, unchecked: one of format 1, which has no index and no checksums."""

import contextlib
import errno
import io
import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays, Bytes, Floats, Ints
from mcmc_mpi.errors import InputError
from mcmc_mpi.storage.content import NO_DRAWS
from mcmc_mpi.storage.layout import (
    CHUNK_VALUES,
    LOG_DENSITY,
    WORK,
    Header,
    dataset_path,
    stored_name,
)
from mcmc_mpi.storage.medium import Medium, as_bytes, checksum
from mcmc_mpi.storage.status import Status

_STATE_PIECE = 2**22
_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP_ENTRY = struct.Struct("<H6xQ")  # An object's number and size. A heap's header is as long.
_SETTINGS = {"sampler", "chains", "seed", "warmup", "thin", "scale", "target_acceptance"}
_SETTINGS |= {"initial", "batch"}
_MODEL = {"parameters", "derived", "priors", "data"}
_POSITION = {"attempt", "failed", "round_end", "rule", "check", "ess"}


class _Stream(io.RawIOBase):
    """The file as HDF5 reads it. It withholds a global heap on which HDF5 would loop for ever."""

    def __init__(self, medium: Medium, may_be_cut: bool) -> None:
        # HDF5 opens no file that is too short. Told it is endless, it fails only on missing bytes.
        self._medium, self._size, self._position = medium, 2**62 if may_be_cut else medium.size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = as_bytes(buffer)[: max(0, self._size - self._position)]
        self._medium.read_into(target, self._position)
        if target[:8].tobytes() == _HEAP_SIGNATURE:
            self._walk_heap(self._position)
        self._position += len(target)
        return len(target)

    def _walk_heap(self, start: int) -> None:
        """As HDF5's File Format Specification has it. Object 0 is the free space."""

        def entry(offset: int) -> tuple[int, ...]:
            return _HEAP_ENTRY.unpack(self._medium.read(start + offset, _HEAP_ENTRY.size).data)

        offset, end = _HEAP_ENTRY.size, entry(0)[1]
        while offset + _HEAP_ENTRY.size <= end:
            number, size = entry(offset)
            step = _HEAP_ENTRY.size + size + -size % 8 if number else size
            offset += step
            if not step or offset > end:
                raise self._medium.damaged("its HDF5 structure")


class Format1:
    """A `Content`. Without checksums, it finds only damage that leaves nonsense."""

    def __init__(self, medium: Medium, may_be_cut: bool = False) -> None:
        self.medium, self.warmup = medium, NO_DRAWS
        with self._reading("its HDF5 structure"):
            # Through a Python file, HDF5 takes no lock and shares nothing with other readers.
            self._file = h5py.File(_Stream(medium, may_be_cut), "r", rdcc_nbytes=16 * CHUNK_VALUES)
        try:
            self._open()
        except BaseException:
            self._file.close()
            raise

    def _open(self) -> None:
        file = self._file
        with self._reading("its header"):
            self.version = int(file.attrs["mcmc_mpi_format"])
            text = file["run"].attrs["header"]
            self.header = header = Header.from_json(text)
            self.capacity = int(file[dataset_path(LOG_DENSITY)].shape[1])
            _require(file["run/state"].shape == (2, header.state_bytes))
            if self.version == 1:
                _require(header.settings.keys() <= _SETTINGS and header.model.keys() <= _MODEL)
            for name, shape in header.variables.items():
                dataset = file[dataset_path(name)]
                _require(dataset.shape == (header.chains, self.capacity, *shape))
                _require(dataset.dtype == np.float64)
        with self._reading("the run's status"):
            self._commits = -1
            # The writer may have reused the slot meanwhile, but not without counting.
            while self._commits != (commits := int(file["run/commits"][()])):
                self._commits, status = commits, file["run/status"][commits % 2].tobytes()
            self.status = Status.from_json(status.rstrip(b"\0"))
            _require(0 <= self.status.draws <= self.capacity)
            _require(self.version != 1 or self.status.position.keys() <= _POSITION)
        self.origin = f"{checksum(text.encode() + status):016x}"

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # h5py has no one type for what damage causes.
            if getattr(error, "errno", None) == errno.ESTALE or self.medium.stream.closed:
                raise
            raise self.medium.damaged(what) from None

    def read(self, name: str, wanted: Sequence[range]) -> Floats:
        with self._reading(f"the draws of {dataset_path(name)!r}"):
            dataset, (chains, draws, *part) = self._file[dataset_path(name)], wanted
            if len(part) != 1 or not dataset.chunks or dataset.chunks[2] > 1:
                return _read_draws(dataset, chains, draws, part)
            # HDF5 spends kilobytes on each chunk that one read touches, so go by column.
            out = np.empty((len(part[0]), len(chains), len(draws)))
            for values, column in zip(out, part[0], strict=True):
                alone = [range(column, column + 1)]
                values[...] = _read_draws(dataset, chains, draws, alone)[..., 0]
            return out.transpose(1, 2, 0)

    def observed(self) -> Arrays:
        return {name: self.observed_series(name) for name in self.observed_names()}

    def observed_names(self) -> list[str]:
        with self._reading("the observed data"):
            group = self._file.get("observed_data", {})
            return [name for name in self.header.derived if stored_name(name) in group]

    def observed_series(self, name: str) -> Floats:
        with self._reading(f"the observed data of {name!r}"):
            dataset = self._file["observed_data"][stored_name(name)]
            _require(dataset.shape == self.header.derived[name] and dataset.dtype.kind in "biufc")
            return np.asarray(dataset[()])

    def work(self) -> Arrays:
        with self._reading("the ranks' work"):
            datasets = [self._file["run"][name] for name in WORK]
            _require(all(dataset.shape == (self.header.chains,) for dataset in datasets))
            return {name: dataset[()] for name, dataset in zip(WORK, datasets, strict=True)}

    def kept(self) -> Ints:
        header, status, start = self.header, self.status, 0
        for name, kind, shape in header.state:
            size = np.dtype(kind).itemsize * math.prod(shape)
            if name == "private/steps" and status.warmup_steps is not None:
                steps = self._state_bytes(start, start + size).view(np.int64)
                kept: Ints = (steps - status.warmup_steps) // header.settings["thin"]
                if kept.min() != status.draws or kept.max() > self.capacity:
                    raise self.medium.damaged("the sampler's state")
                return kept
            start += size
        return np.full(header.chains, status.draws)

    def _state_bytes(self, start: int, stop: int) -> Bytes:
        with self._reading("the sampler's state"):
            return np.asarray(self._file["run/state"][self._commits % 2, start:stop], np.uint8)

    def state(self) -> Iterator[Bytes]:
        for start in range(0, self.header.state_bytes, _STATE_PIECE):
            yield self._state_bytes(start, start + _STATE_PIECE)

    def verify_ahead(self) -> None:
        ahead = range(self.status.draws, int(self.kept().max()))
        for name, shape in self.header.variables.items():
            self.read(name, [range(self.header.chains), ahead, *map(range, shape)])

    def verify(self) -> None:
        self.observed()

    def close(self) -> None:
        self._file.close()
        self.medium.stream.close()


def _require(sound: bool) -> None:
    if not sound:
        raise ValueError


def _read_draws(dataset: h5py.Dataset, chains: range, draws: range, part: list[range]) -> Floats:
    rows, *rest = (slice(axis.start, axis.stop, axis.step) for axis in (chains, *part))
    if draws.step == 1 or not draws:
        return np.asarray(dataset[(rows, slice(draws.start, draws.start + len(draws)), *rest)])
    # HDF5 reads strided selections a number at a time, so read slabs and thin them here.
    out = np.empty((len(chains), len(draws), *map(len, part)))
    sparse = dataset.chunks and draws.step > dataset.chunks[1]
    slab = 1 if sparse else max(1, 2**21 // (out[:, 0].size * draws.step))
    for at in range(0, len(draws), slab):
        some = draws[at : at + slab]
        values = dataset[(rows, slice(some[0], some[-1] + 1), *rest)]
        out[:, at : at + slab] = values[:, :: draws.step]
    return out
