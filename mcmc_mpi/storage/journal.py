"""The calls that have finished but are not yet part of a save, in a file beside the run's.

It starts with the origin of the run's file. Each entry is a checksum, two counts, and a table
with a row for each call: its point, then its outcome. A torn entry ends it.
"""

import contextlib
import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.files import beside
from mcmc_mpi.storage.medium import checksum

_MARK = b"mcmc_mpi calls of "
_CHECKSUM, _SHAPE = struct.Struct("<Q"), struct.Struct("<II")


class Journal:
    """Trouble with its file only costs calls that are made again, so it never ends a run."""

    def __init__(self, output: Path, origin: str, dimensions: int) -> None:
        self._path, self._dimensions = beside(output.resolve(), "calls"), dimensions
        self._draft = beside(output.resolve(), "calls.partial")
        self._title = _MARK + origin.encode() + b"\n"
        self._recalled: dict[bytes, list[Floats]] = defaultdict(list)
        self._file: IO[bytes] | None = None
        self._syncer = ThreadPoolExecutor(1, "mcmc_mpi")
        self._syncing: Future[None] | None = None
        self.growth = 0  # Bytes, since it was last written anew.
        with contextlib.suppress(OSError), self._path.open("rb") as file:
            if file.read(len(self._title)) == self._title:
                for row in _rows(file):
                    self._recalled[row[:dimensions].tobytes()].append(row)
        self.keep_only([])

    @property
    def has_recalled(self) -> bool:
        return bool(self._recalled)

    def recall(self, points: Floats) -> list[Floats] | None:
        """The outcomes that an earlier run left for all these points. Each is given once."""
        keys, d = [point.tobytes() for point in points], self._dimensions
        if any(len(self._recalled.get(key, ())) < keys.count(key) for key in keys):
            return None
        outcomes = [self._recalled[key].pop()[d:] for key in keys]
        for key in set(keys):
            if not self._recalled[key]:
                del self._recalled[key]
        return outcomes

    def forget_recalled(self) -> None:
        self._recalled.clear()

    def add(self, tables: list[Floats]) -> None:
        if self._file is None:
            self.keep_only(tables)
            return
        with contextlib.suppress(OSError):
            self.growth += self._file.write(b"".join(map(_entry, tables)))
            if self._syncing is None or self._syncing.done():
                self._syncing = self._syncer.submit(os.fsync, self._file.fileno())

    def keep_only(self, tables: list[Floats]) -> None:
        """Besides what is still to be recalled. With nothing to keep, the file goes."""
        tables = [*tables, *(row[None] for rows in self._recalled.values() for row in rows)]
        self._close_file()
        content = b"".join(_entry(table) for table in tables if len(table))
        self.growth = 0
        with contextlib.suppress(OSError):
            self._draft.unlink(missing_ok=True)
            if not content:
                self._path.unlink(missing_ok=True)
                return
            self._file = self._draft.open("xb", buffering=0)
            self._file.write(self._title + content)
            self._draft.replace(self._path)

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            self._syncer.submit(file.close)  # After any sync that is under way.

    def close(self) -> None:
        self._close_file()
        self._syncer.shutdown()


def _entry(table: Floats) -> bytes:
    body = _SHAPE.pack(*table.shape) + table.astype("<f8").tobytes()
    return _CHECKSUM.pack(checksum(body)) + body


def _rows(file: IO[bytes]) -> Iterator[Floats]:
    rest = memoryview(file.read())
    while len(rest) >= (start := _CHECKSUM.size + _SHAPE.size):
        count, width = _SHAPE.unpack_from(rest, _CHECKSUM.size)
        end = start + 8 * count * width
        if checksum(bytes(rest[_CHECKSUM.size : end])) != _CHECKSUM.unpack_from(rest)[0]:
            return
        yield from np.frombuffer(rest[start:end], "<f8").reshape(count, width)
        rest = rest[end:]
