"""One variable's draws, read and written a chunk at a time under each chunk's checksum.

A block is the chunks that hold the same draws. The checksum of a full chunk covers all of it. In
the block that is still being filled, it covers the draws that are final, which never change.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.storage.layout import LOG_DENSITY, chunk_grid
from mcmc_mpi.storage.medium import Medium, as_bytes, checksum

Cell = tuple[int, ...]  # A chunk's place in the grid: (chain, draw, ...).
Slices = tuple[slice, ...]


class Variable:
    def __init__(
        self, medium: Medium, name: str, shape: tuple[int, ...], chunk: tuple[int, ...]
    ) -> None:
        self.medium, self.name, self.shape, self.chunk = medium, name, shape, chunk
        self.grid = chunk_grid(shape, chunk)
        self.length = chunk[1]  # The draws in a block.
        self.final = 0  # The draws that the checksums cover.
        self.label = "draws"
        # Both have a row for each block.
        self.checksums: Words = np.zeros(
            (self.grid[1], math.prod(self.grid) // self.grid[1]), "<u8"
        )
        self.offsets: Words = np.zeros_like(self.checksums)

    def by_cell(self, table: Words) -> Words:
        return table.reshape(self.grid[1], self.grid[0], *self.grid[2:]).swapaxes(0, 1)

    @property
    def tail(self) -> Words:
        """The checksums of the block that is being filled, or else of the last one."""
        tail: Words = self.checksums[min(self.final // self.length, self.grid[1] - 1)]
        return tail

    def whole(self, draws: range) -> list[range]:
        return [range(self.shape[0]), draws, *map(range, self.shape[2:])]

    def read(self, wanted: Sequence[range]) -> Floats:
        shape = [len(axis) for axis in wanted]
        if len(shape) == 3 and self.chunk[2] == 1:
            out = np.empty((shape[2], *shape[:2])).transpose(1, 2, 0)  # A column at a time.
        else:
            out = np.empty(shape)
        chunks = _Loader(self)
        for cell, inside, outside in self._overlaps(wanted):
            out[outside] = chunks.load(cell)[inside]
        return out

    def verify(self, draws: range) -> None:
        chunks = _Loader(self)
        for cell, _, _ in self._overlaps(self.whole(draws)):
            chunks.load(cell)

    def write(self, first: int, values: Floats, final: int) -> None:
        """Store (chain, draw, ...) from draw `first`. The draws before `final` are then final."""
        chunks, offsets = _Loader(self), self.by_cell(self.offsets)
        tail = self.tail.copy()
        try:
            for cell, chunk in self.tiles(first, values, final, chunks):
                self.medium.write(chunk, offsets.item(cell))
        except OSError:
            self.tail[:] = tail  # So that another try does not take it for damage.
            raise
        self.final = final

    def tiles(
        self, first: int, values: Floats, final: int, old: "_Loader | None" = None
    ) -> Iterator[tuple[Cell, Floats]]:
        """The chunks that hold these values, each valid until the next. Notes their checksums."""
        fresh, checksums = np.empty(self.chunk, "<f8"), self.by_cell(self.checksums)
        draws = range(first, first + values.shape[1])
        for cell, inside, outside in self._overlaps(self.whole(draws)):
            part, chunk = values[outside], fresh
            if old and part.shape[1] < self.length:
                chunk = old.load(cell)
            elif part.shape != self.chunk:
                chunk.fill(np.nan)
            chunk[inside] = part
            if (count := final - cell[1] * self.length) > 0:
                checksums[cell] = _checksum(chunk, count)
            yield cell, chunk

    def _overlaps(self, wanted: Sequence[range]) -> Iterator[tuple[Cell, Slices, Slices]]:
        """Each chunk that has wanted values, their place in it, and their place among them."""
        for pieces in itertools.product(*map(_pieces, wanted, self.chunk)):
            cell, inside, outside = zip(*pieces, strict=True)
            yield cell, inside, outside


class Variables(NamedTuple):
    """All of a file's, by name."""

    kept: dict[str, Variable]
    warmup: dict[str, Variable]  # Empty, unless the sampler has learned again.

    def each(self) -> list[Variable]:
        return [*self.kept.values(), *self.warmup.values()]

    def tables(self) -> list[Words]:
        """All that never changes, and so stands in the index."""
        offsets = [variable.offsets for variable in self.each()]
        return offsets + [variable.checksums for variable in self.warmup.values()]


class _Loader:
    """Reads chunks into one buffer, which stays in the processor's cache."""

    def __init__(self, variable: Variable) -> None:
        self._variable, self._chunk = variable, np.empty(variable.chunk, "<f8")
        self._bytes = as_bytes(self._chunk)
        self._offsets, self._checksums = map(
            variable.by_cell, (variable.offsets, variable.checksums)
        )

    def load(self, cell: Cell) -> Floats:
        variable = self._variable
        variable.medium.read_into(self._bytes, self._offsets.item(cell))
        first = cell[1] * variable.length
        count = min(variable.final - first, variable.length)
        if count > 0 and _checksum(self._chunk, count) != self._checksums.item(cell):
            name = "the log density" if variable.name == LOG_DENSITY else repr(variable.name)
            span = f"{first:,} to {first + count - 1:,}"
            raise variable.medium.damaged(f"{variable.label} {span} of {name}")
        return self._chunk


def _checksum(chunk: Floats, draws: int) -> int:
    return checksum(chunk if draws >= chunk.shape[1] else np.ascontiguousarray(chunk[:, :draws]))


@functools.lru_cache(maxsize=16)  # Variables are read in turn, with the same ranges.
def _pieces(wanted: range, length: int) -> list[tuple[int, slice, slice]]:
    """`_overlaps` along one axis."""
    pieces, done = [], 0
    while done < len(wanted):
        number, start = divmod(wanted[done], length)
        count = min(len(wanted) - done, (length - 1 - start) // wanted.step + 1)
        inside = slice(start, start + (count - 1) * wanted.step + 1, wanted.step)
        pieces.append((number, inside, slice(done, done + count)))
        done += count
    return pieces
