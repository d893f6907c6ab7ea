"""Reads a run's file, also while the run is still writing it."""

import json
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays, Bytes, Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.storage.layout import (
    CHUNK_CACHE,
    FORMAT_VERSION,
    LOG_DENSITY,
    WORK,
    Header,
    dataset_path,
    stored_name,
)
from mcmc_mpi.storage.status import Status

_ALL = slice(None)


class Stored:
    """A run as of its last checkpoint. It goes on reading the same file if that is replaced."""

    def __init__(self, file: h5py.File, path: Path | None, status: Status | None = None) -> None:
        self.file, self.path = file, path
        self.close: Callable[[], object] = lambda: None
        self.before_read: Callable[[], None] = lambda: None  # May raise, to end a long analysis.
        self.header = header = Header.from_json(file["run"].attrs["header"])
        self.parameters, self.derived = header.parameters, header.derived
        self.settings, self.versions, self.chains = header.settings, header.versions, header.chains
        self.status = status or self._last_status()

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        # Through a Python file, HDF5 takes no lock and shares nothing with other readers.
        try:
            stream = open(path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        try:
            stored = cls.from_stream(stream, Path(path))
        except BaseException:
            stream.close()
            raise
        return stored

    @classmethod
    def from_stream(cls, stream: IO[bytes], path: Path | None = None) -> Self:
        try:
            file = h5py.File(stream, "r", rdcc_nbytes=CHUNK_CACHE)
            version = file.attrs["mcmc_mpi_format"]
            if version > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}: it needs a newer mcmc_mpi")
            stored = cls(file, path)
            if not all(dataset_path(name) in file for name in stored.header.variables):
                raise KeyError
        except (OSError, KeyError, RuntimeError, json.JSONDecodeError, UnicodeError):
            raise InputError(f"{path} is not a file of mcmc_mpi, or is damaged") from None
        # Left open, HDF5 would close it at exit, through a Python that is gone by then.
        stored.close = weakref.finalize(stored, _close, file, stream)
        return stored

    def _last_status(self) -> Status:
        while True:
            self.commits = int(self.file["run/commits"][()])
            text = self.file["run/status"][self.commits % 2].tobytes()
            # The writer may have reused this slot meanwhile, but not without counting.
            if self.commits == self.file["run/commits"][()]:
                return Status.from_json(text.rstrip(b"\0"))

    @property
    def draws(self) -> int:
        return self.status.draws

    @property
    def observed(self) -> Arrays:
        group = self.file.get("observed_data", {})
        names = [name for name in self.derived if stored_name(name) in group]
        return {name: group[stored_name(name)][()] for name in names}

    @property
    def work(self) -> Arrays:
        return {name: self.file["run"][name][()] for name in WORK}

    @property
    def capacity(self) -> int:
        """The draws per chain that the file has room for."""
        return int(self.file[dataset_path(LOG_DENSITY)].shape[1])

    def saved_state(self) -> Bytes:
        return np.asarray(self.file["run/state"][self.commits % 2])

    def read(self, name: str, draws: slice = _ALL, part: Any = ..., chains: slice = _ALL) -> Floats:
        """(chain, draw, ...). "lp" is the log density, unless the model has taken that name."""
        self.before_read()
        known = name in self.parameters or name in self.derived
        dataset = self.file[dataset_path(name if known or name != "lp" else LOG_DENSITY)]
        wanted = range(self.draws)[draws]
        if (
            dataset.ndim == 3
            and dataset.chunks[2] == 1
            and (part is ... or isinstance(part, slice))
        ):
            # HDF5 spends kilobytes on each chunk that one read touches, so go by column.
            columns = range(dataset.shape[2])[_ALL if part is ... else part]
            out = np.empty((len(columns), len(range(self.chains)[chains]), len(wanted)))
            for values, column in zip(out, columns, strict=True):
                values[...] = _read_draws(dataset, chains, wanted, (column,))
            return out.transpose(1, 2, 0)
        return _read_draws(dataset, chains, wanted, part if isinstance(part, tuple) else (part,))

    def image(self) -> bytes:
        """The whole file, for `from_stream`."""
        return bytes(self.file.id.get_file_image())


def _close(file: h5py.File, stream: IO[bytes]) -> None:
    file.close()
    stream.close()


def _read_draws(
    dataset: h5py.Dataset, chains: slice, draws: range, part: tuple[Any, ...]
) -> Floats:
    if draws.step == 1 or not draws:
        return np.asarray(dataset[(chains, slice(draws.start, draws.start + len(draws)), *part)])
    # HDF5 reads strided selections a number at a time, so read slabs and thin them here.
    first = dataset[(chains, slice(0, 1), *part)]
    out = np.empty((len(first), len(draws), *first.shape[2:]))
    sparse = draws.step > dataset.chunks[1]
    slab = 1 if sparse else max(1, 2**21 // (first.size * draws.step))
    for at in range(0, len(draws), slab):
        some = draws[at : at + slab]
        values = dataset[(chains, slice(some[0], some[-1] + 1), *part)]
        out[:, at : at + slab] = values[:, :: draws.step]
    return out
