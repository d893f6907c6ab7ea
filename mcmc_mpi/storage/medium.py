"""The bytes of a run's file, on disk or in memory, and how their damage is found and named."""

import errno
import io
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash

from mcmc_mpi.arrays import Bytes
from mcmc_mpi.errors import InputError

_PIECE = 2**22


class Damaged(InputError):
    """Part of a run's file is not what was written."""

    part = ""


def checksum(buffer: Any) -> int:
    return xxhash.xxh3_64_intdigest(buffer)


def running_checksum() -> xxhash.xxh3_64:
    return xxhash.xxh3_64()


def as_bytes(buffer: Any) -> Bytes:
    """A view, where the buffer is contiguous."""
    if isinstance(buffer, np.ndarray):
        return np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
    return np.frombuffer(buffer, np.uint8)


class Medium:
    """It has no position, so threads and forked processes can share it."""

    def __init__(self, stream: IO[bytes], path: Path | None) -> None:
        self.stream, self.path = stream, path
        self._in_memory = isinstance(stream, io.BytesIO)

    def damaged(self, what: str) -> Damaged:
        command = f"mcmc-mpi recover {shlex.quote(str(self.path))} OUT.h5"
        error = Damaged(f"{self.path} is damaged in {what}. `{command}` saves what is sound")
        error.part = what
        return error

    @property
    def size(self) -> int:
        if self._in_memory:
            return len(self._memory())
        return os.fstat(self.stream.fileno()).st_size

    def _memory(self) -> memoryview:
        assert isinstance(self.stream, io.BytesIO)
        return self.stream.getbuffer()

    def read_into(self, buffer: Bytes, offset: int) -> None:
        while len(buffer):
            count = self._read_some(buffer, offset)
            if not count:
                raise self.damaged(f"its length: it is cut short, at {self.size:,} bytes")
            buffer, offset = buffer[count:], offset + count

    def _read_some(self, buffer: Bytes, offset: int) -> int:
        if self._in_memory:
            found = self._memory()[offset : offset + len(buffer)]
            buffer.data[: len(found)] = found
            return len(found)
        try:
            return os.preadv(self.stream.fileno(), [buffer.data], offset)
        except OSError as error:
            if error.errno == errno.EIO:
                raise self.damaged(f"bytes from {offset:,}, which the disk cannot read") from None
            raise

    def read(self, offset: int, size: int) -> Bytes:
        buffer = np.empty(size, np.uint8)
        self.read_into(buffer, offset)
        return buffer

    def pieces(self, offset: int, size: int) -> Iterator[Bytes]:
        for start in range(0, size, _PIECE):
            yield self.read(offset + start, min(_PIECE, size - start))

    def write(self, buffer: Any, offset: int) -> None:
        data = as_bytes(buffer).data
        if self._in_memory:
            self._memory()[offset : offset + len(data)] = data
            return
        while data:
            count = os.pwrite(self.stream.fileno(), data, offset)
            data, offset = data[count:], offset + count

    def sync(self) -> None:
        if not self._in_memory:
            os.fsync(self.stream.fileno())
