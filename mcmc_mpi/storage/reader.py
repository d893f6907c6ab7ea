"""Reads a run's file, also while the run is still writing it."""

import json
import math
import os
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


class Stored:
    """A run as of its last checkpoint. It goes on reading the same file if that is replaced."""

    def __init__(self, file: h5py.File, path: Path | None, status: Status | None = None) -> None:
        self.file, self.path = file, path
        self._stream: IO[bytes] | None = None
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
        except (OSError, KeyError, json.JSONDecodeError):
            raise InputError(f"{path} is not a file of mcmc_mpi, or is damaged") from None
        stored._stream = stream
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

    def read(self, name: str, draws: slice = slice(None), part: Any = ...) -> Floats:
        """(chain, draw, ...). "lp" is the log density, unless the model has taken that name."""
        known = name in self.parameters or name in self.derived
        dataset = self.file[dataset_path(name if known or name != "lp" else LOG_DENSITY)]
        start, stop, step = draws.indices(self.draws)
        trailing = part if isinstance(part, tuple) else (part,)
        if step == 1 or start >= stop:
            return np.asarray(dataset[(slice(None), slice(start, max(start, stop)), *trailing)])
        return self._read_thinned(dataset, range(start, stop, step), trailing)

    def _read_thinned(
        self, dataset: h5py.Dataset, draws: range, trailing: tuple[Any, ...]
    ) -> Floats:
        """HDF5 reads strided selections a number at a time, so read slabs and thin them here."""
        first = dataset[(slice(None), slice(0, 1), *trailing)]
        out = np.empty((self.chains, len(draws), *first.shape[2:]))
        sparse = draws.step > dataset.chunks[1]
        slab = 1 if sparse else max(1, 2**21 // (math.prod(first.shape) * draws.step))
        for at in range(0, len(draws), slab):
            some = draws[at : at + slab]
            values = dataset[(slice(None), slice(some[0], some[-1] + 1), *trailing)]
            out[:, at : at + slab] = values[:, :: draws.step]
        return out

    def close(self) -> None:
        self.file.close()
        if self._stream is not None:
            self._stream.close()
