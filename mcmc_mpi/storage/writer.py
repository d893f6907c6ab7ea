"""Writes draws and checkpoints so that the file is whole at every moment."""

import contextlib
import io
import math
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

import h5py
import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, size_text
from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.storage.layout import CHUNK_CACHE, Header, block_length, dataset_path, lay_out
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status


class Checkpoint(NamedTuple):
    status: Status
    state: bytes
    work: Arrays


class _OpenFile:
    """HDF5 on a Python file: it takes no lock, and a full disk is an ordinary `OSError`."""

    def __init__(self, stream: IO[bytes], mode: str) -> None:
        self.stream = stream
        self.file = h5py.File(stream, mode, rdcc_nbytes=CHUNK_CACHE)
        self._datasets: dict[str, h5py.Dataset] = {}

    def dataset(self, name: str) -> h5py.Dataset:
        if name not in self._datasets:
            self._datasets[name] = self.file[dataset_path(name)]
        return self._datasets[name]

    def pieces(self, header: Header) -> Iterator[tuple[h5py.Dataset, tuple[int, ...], slice]]:
        """Each dataset or column that is written as one, and its place among a draw's values."""
        offset = 0
        for name, shape in header.variables.items():
            dataset = self.dataset(name)
            by_column = math.prod(dataset.chunks[2:]) == 1
            for index in np.ndindex(shape if by_column else ()):
                size = 1 if by_column else math.prod(shape)
                yield dataset, index, slice(offset, offset + size)
                offset += size

    def write_slot(self, slot: int, checkpoint: Checkpoint) -> None:
        run = self.file["run"]
        text = checkpoint.status.to_json().encode().ljust(run["status"].shape[1], b"\0")
        run["status"][slot] = np.frombuffer(text, np.uint8)
        run["state"][slot] = np.frombuffer(checkpoint.state, np.uint8)
        for name, values in checkpoint.work.items():
            run[name][:] = values
        self.file.flush()
        self.stream.flush()

    def close(self) -> None:
        # All that matters was flushed by a commit, and a full disk has been reported already.
        with contextlib.suppress(OSError, RuntimeError):
            self.file.close()
        if not isinstance(self.stream, io.BytesIO):
            with contextlib.suppress(OSError):
                self.stream.close()


class Writer:
    """The run's file, or its image in memory where `path` is None."""

    def __init__(self, path: Path | None, header: Header, observed: Arrays) -> None:
        self.path, self.header, self._observed = path, header, observed
        self.capacity = 0
        self._open: _OpenFile | None = None
        self._commits = 0
        self._mode = "r+"
        self._syncer = ThreadPoolExecutor(1, "mcmc_mpi")
        self._syncing: Future[None] | None = None

    @property
    def exists(self) -> bool:
        return self._open is not None

    @property
    def busy(self) -> bool:
        return self._syncing is not None and not self._syncing.done()

    def adopt(self, stored: Stored) -> None:
        """Go on with an existing file. Nothing in it changes until the first write."""
        assert self.path is not None
        with self._reporting():
            with contextlib.suppress(OSError):
                self._partial_path().unlink()
            # A finished run may have been made read-only, and needs no more than reading.
            self._mode = "r+" if os.access(self.path, os.W_OK) else "r"
            self._open = _OpenFile(self.path.open(f"{self._mode}b"), self._mode)
        self.capacity, self._commits = stored.capacity, stored.commits

    def check_writable(self) -> None:
        if self.path is not None and (
            self._mode == "r" or not os.access(self.path.parent, os.W_OK)
        ):
            raise InputError(f"cannot write {self.path}: it or its folder is read-only")

    def write(self, first: int, block: Floats) -> None:
        """Store (chain, draw, value), from draw `first` on. It counts once committed."""
        assert self._open is not None
        draws = slice(first, first + block.shape[1])
        with self._reporting():
            for dataset, index, values in self._open.pieces(self.header):
                shape = block.shape[:2] + dataset.shape[2 + len(index) :]
                dataset[(slice(None), draws, *index)] = block[:, :, values].reshape(shape)

    def read(self, first: int, block: Floats) -> None:
        """The reverse of `write`."""
        assert self._open is not None
        draws = slice(first, first + block.shape[1])
        for dataset, index, values in self._open.pieces(self.header):
            block[:, :, values] = dataset[(slice(None), draws, *index)].reshape(
                *block.shape[:2], -1
            )

    def commit(self, checkpoint: Checkpoint) -> None:
        """Fill the idle slot; then, in the background, sync and count it."""
        assert self._open is not None
        self.wait()
        with self._reporting():
            self._open.write_slot((self._commits + 1) % 2, checkpoint)
        self._commits += 1
        counter = self._open.file["run/commits"]
        if self.path is None:
            counter[()] = self._commits
        else:
            arguments = self._open.stream.fileno(), counter.id.get_offset(), self._commits
            self._syncing = self._syncer.submit(_count_durably, *arguments)

    def wait(self) -> None:
        syncing, self._syncing = self._syncing, None
        if syncing is not None:
            with self._reporting():
                syncing.result()

    def rebuild(self, capacity: int, checkpoint: Checkpoint, poll: Callable[[], None]) -> None:
        """Replace the file, in one step, by one with room for `capacity` draws per chain.

        `poll` is called often and may raise, which leaves the old file as it was.
        """
        self.wait()
        with self._reporting(), contextlib.ExitStack() as undo:
            stream: IO[bytes] = io.BytesIO()
            if self.path is not None:
                self._check_room(capacity)
                undo.callback(self._partial_path().unlink, missing_ok=True)
                stream = self._partial_path().open("w+b")
            new = _OpenFile(stream, "w")
            undo.callback(new.close)
            lay_out(new.file, self.header, self._observed, capacity)
            self._fill(new, capacity, checkpoint.status.draws, poll)
            new.write_slot(0, checkpoint)
            if self.path is not None:
                self._put_in_place(stream, self.path)
            undo.pop_all()
        if self._open is not None:
            self._open.close()
        self._open, self.capacity, self._commits = new, capacity, 0

    def _fill(self, new: _OpenFile, capacity: int, draws: int, poll: Callable[[], None]) -> None:
        """Copy the stored draws, and mark the rest as NaN so that it never looks like samples."""
        end = draws if self.path is None else capacity
        for dataset, index, values in new.pieces(self.header):
            shape = dataset.shape[2 + len(index) :]
            length = block_length(8 * self.header.chains * (values.stop - values.start))
            length = max(length, dataset.chunks[1])
            for start in range(0, end, length):
                slab = np.full((self.header.chains, min(length, end - start), *shape), np.nan)
                kept = min(length, draws - start)
                if self._open is not None and kept > 0:
                    old = self._open.file[dataset.name]
                    slab[:, :kept] = old[(slice(None), slice(start, start + kept), *index)]
                dataset[(slice(None), slice(start, start + slab.shape[1]), *index)] = slab
                poll()

    def _put_in_place(self, stream: IO[bytes], path: Path) -> None:
        os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, self._partial_path())
        self._partial_path().replace(path)

    def _partial_path(self) -> Path:
        assert self.path is not None
        return self.path.with_name(f".{self.path.name}.partial")

    def _check_room(self, capacity: int) -> None:
        assert self.path is not None
        needed, free = file_size(self.header, capacity), shutil.disk_usage(self.path.parent).free
        if needed > free:
            raise OSError(
                0, f"the disk has {size_text(free)} free and {size_text(needed)} is needed"
            )

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Saved draws are intact: make room, and run the same command to go on."
            raise RunError(
                f"cannot write {self.path}: {error.strerror or error}. {advice}"
            ) from None

    def view(self, status: Status) -> Stored:
        """For reading while this writer lives. Not to be closed."""
        assert self._open is not None
        return Stored(self._open.file, self.path, status)

    def close(self) -> None:
        self._syncer.shutdown()
        if self._open is not None:
            self._open.close()

    def discard(self) -> None:
        """Remove a file that holds no work worth keeping."""
        if self.exists and self.path is not None:
            self.wait()
            self.path.unlink()

    def reopen(self) -> Stored:
        """For reading, after `close`."""
        assert self._open is not None
        return Stored.open(self.path) if self.path else Stored.from_stream(self._open.stream)


def file_size(header: Header, draws: int) -> int:
    """A little over the truth: chunks overhang the last draw."""
    per_draw = header.draw_bytes + 16
    overhang = min(draws // 8 + 64, draws, block_length(header.draw_bytes))
    return (draws + overhang) * per_draw + 2 * (header.state_bytes + header.status_bytes) + 2**16


def _count_durably(descriptor: int, offset: int, commits: int) -> None:
    os.fsync(descriptor)
    os.pwrite(descriptor, np.int64(commits).tobytes(), offset)
    os.fsync(descriptor)
