"""Where everything lies in a file, so that it can be checked and read without HDF5.

HDF5 trusts its own structures, and may crash or hang on damaged ones. The index is found by its
mark, stands in the file twice, and holds a checksum of all the bytes that never change.
"""

import contextlib
import dataclasses
import json
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mcmc_mpi.arrays import Words
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import INDEX_MARK
from mcmc_mpi.storage.chunks import Variable, Variables
from mcmc_mpi.storage.layout import FORMAT_VERSION, WORK, Header
from mcmc_mpi.storage.medium import Damaged, Medium, checksum, running_checksum

COPIES = ("index", "index_copy")
PARTS = (*COPIES, "commits", "commits_check", "status", "seal", "checksums", "state", *WORK)
# The mark; a checksum of all that follows; the lengths of the whole and of the JSON.
PREAMBLE = struct.Struct(f"<{len(INDEX_MARK)}sQQQ")
_CHECKED_FROM = len(INDEX_MARK) + 8
_NEAR_THE_START = 2**16
_SEARCH_STEP = 2**22


@dataclass
class Index:
    header: Header
    capacity: int  # The draws per chain that the file has room for.
    origin: str  # Names the run. It stays the same when the file grows.
    size: int
    places: dict[str, list[int]]  # The offset and size of each of `PARTS`.
    observed: dict[str, list[Any]]  # Offset, size, type, shape and checksum.
    warmup: int  # The draws per chain that count as warm-up. They never change.
    chunk_shapes: list[list[int]]  # Of each variable, and then of each in warm-up.
    table: Words  # `Variables.tables`, end to end.
    structure: int = 0  # The checksum of all bytes that lie in none of the above.

    def variables(self, medium: Medium) -> Variables:
        header, found = self.header, Variables({}, {})
        chunks, rest = iter(self.chunk_shapes), self.table
        for group, draws in zip(found, (self.capacity, self.warmup), strict=True):
            for name, shape in header.variables.items() if draws else ():
                whole = header.chains, draws, *shape
                group[name] = Variable(medium, name, whole, tuple(next(chunks)))
        for part in found.tables():
            part[...], rest = rest[: part.size].reshape(part.shape), rest[part.size :]
        for variable in found.warmup.values():
            variable.final, variable.label = self.warmup, "warm-up draws"
        return found

    def checksum_structure(self, medium: Medium, variables: Variables) -> int:
        offsets = [variable.offsets.ravel() for variable in variables.each()]
        counts, starts = list(map(len, offsets)), np.concatenate(offsets).astype(np.int64)
        sizes = np.repeat([8 * math.prod(chunk) for chunk in self.chunk_shapes], counts)
        others = [place[:2] for place in (*self.places.values(), *self.observed.values())]
        taken = np.vstack([np.column_stack([starts, sizes]), others])
        taken = taken[np.argsort(taken[:, 0])]
        gaps = np.column_stack([np.append(0, taken.sum(axis=1)), np.append(taken[:, 0], self.size)])
        running = running_checksum()
        for start, stop in gaps[gaps[:, 0] < gaps[:, 1]].tolist():
            for piece in medium.pieces(start, stop - start):
                running.update(piece.data)
        return running.intdigest()

    def encode(self) -> bytes:
        fields = vars(self) | {
            "header": dataclasses.asdict(self.header),
            "table": len(self.table),
        }
        text = json.dumps({"format": FORMAT_VERSION, **fields}).encode()
        size = self.places["index"][1]
        whole = PREAMBLE.pack(INDEX_MARK, 0, size, len(text)) + text + self.table.tobytes()
        assert len(whole) <= size
        checked = whole.ljust(size, b"\0")[_CHECKED_FROM:]
        return INDEX_MARK + struct.pack("<Q", checksum(checked)) + checked

    @classmethod
    def at(cls, medium: Medium, offset: int) -> Self:
        mark, expected, size, length = PREAMBLE.unpack(medium.read(offset, PREAMBLE.size).data)
        if mark == INDEX_MARK and PREAMBLE.size <= size <= medium.size - offset:
            whole = medium.read(offset, size)
            if checksum(whole[_CHECKED_FROM:]) == expected:
                fields = json.loads(whole[PREAMBLE.size :][:length].tobytes())
                check_format(fields.pop("format"), medium)
                fields["header"] = Header(**fields["header"])
                fields["table"] = np.frombuffer(
                    whole.data, "<u8", fields["table"], PREAMBLE.size + length
                )
                index = cls(**fields)
                if any(index.places[name][0] == offset for name in COPIES):
                    return index
                raise medium.damaged("its layout: another program has rewritten it")
        raise medium.damaged("its header and index")

    @classmethod
    def first(cls, medium: Medium) -> Self | None:
        """None where the file has no index, as in format 1."""
        offset = next(_marks(medium, _NEAR_THE_START), None)
        return None if offset is None else cls.at(medium, offset)

    @classmethod
    def any_sound(cls, medium: Medium) -> Self | None:
        for offset in _marks(medium, medium.size):
            with contextlib.suppress(Damaged):
                return cls.at(medium, offset)
        return None


def check_format(version: int, medium: Medium) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{medium.path} has format {version}: it needs a newer mcmc_mpi")


def _marks(medium: Medium, within: int) -> Iterator[int]:
    end = min(within, medium.size)
    for start in range(0, end, _SEARCH_STEP):
        piece = medium.read(start, min(_SEARCH_STEP + len(INDEX_MARK) - 1, end - start)).tobytes()
        found = -1
        while (found := piece.find(INDEX_MARK, found + 1)) >= 0:
            yield start + found
