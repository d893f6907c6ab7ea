"""What ranks exchange: the order for a job, its reply, and the arrays that go with them."""

import functools
import json
import mmap
import os
import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

from mcmc_mpi.arrays import Arrays, Floats, join, rows, scatter
from mcmc_mpi.findings import Incident, Tally, Witness
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import Shapes, Window, arrays_in, room_for, shapes_of
from mcmc_mpi.samplers.contract import State
from mcmc_mpi.storage.layout import Header, block_length

ADVANCE, EVALUATE, START = range(3)  # START evaluates too, and checks the indices of `njit` code.
NOT_KEEPING = -1
_ORDER = struct.Struct("8q")
_SECONDS_AND_LENGTH = struct.Struct("dq")


class Order(NamedTuple):
    job: Job
    kind: int
    kept_from: int  # The step at which warm-up ended.
    reject: bool  # Whether a failed call counts as zero density.
    with_shared: bool  # Whether the shared arrays follow the chains' rows.

    def draws(self, thin: int) -> tuple[int, int]:
        """The first draw that the job keeps, and the one after its last."""
        if self.kept_from == NOT_KEEPING:
            return 0, 0
        return (self.job.step - self.kept_from) // thin, (self.job.end - self.kept_from) // thin

    def pack(self) -> bytes:
        return _ORDER.pack(*self.job, *self[1:])

    @classmethod
    def unpack(cls, message: Message) -> tuple[Self, memoryview]:
        numbers = _ORDER.unpack_from(message)
        return cls(Job(*numbers[:4]), *numbers[4:]), memoryview(message)[_ORDER.size :]


@dataclass
class Reply:
    seconds: float
    tally: Tally
    done: list[Job]
    incidents: list[Incident]
    witnesses: list[Witness]
    error: str | None = None

    def pack(self) -> bytes:
        parts = self.tally, self.done, self.incidents, self.witnesses, self.error
        text = json.dumps(parts, default=vars).encode()
        return _SECONDS_AND_LENGTH.pack(self.seconds, len(text)) + text

    @classmethod
    def unpack(cls, message: Message) -> tuple[Self, memoryview]:
        seconds, length = _SECONDS_AND_LENGTH.unpack_from(message)
        end = _SECONDS_AND_LENGTH.size + length
        tally, done, incidents, seen, error = json.loads(message[_SECONDS_AND_LENGTH.size : end])
        jobs, found = [Job(*job) for job in done], [Incident(**one) for one in incidents]
        reply = cls(seconds, Tally(**tally), jobs, found, [Witness(**one) for one in seen], error)
        return reply, memoryview(message)[end:]


class Workspace(NamedTuple):
    """The arrays that one job works on."""

    chains: Arrays  # The job's rows.
    shared: Arrays
    ring: Floats  # (chain, slot, value)
    slots: slice  # Where the job's draws go.

    def inputs(self, with_shared: bool) -> list[Floats]:
        return [*self.chains.values(), *(self.shared.values() if with_shared else ())]

    def outputs(self) -> list[Floats]:
        return [*self.chains.values(), self.ring[:, self.slots]]


def _part(arrays: Arrays, prefix: str) -> Arrays:
    return {
        name.removeprefix(prefix): one for name, one in arrays.items() if name.startswith(prefix)
    }


class Matrix:
    """A node's working copy of the chains, and a ring of two blocks for their newest draws."""

    def __init__(self, window: Window, header: Header) -> None:
        self.window, self.thin = window, header.settings["thin"]
        self.chains, self.shared = _part(window.arrays, "chains/"), _part(window.arrays, "shared/")
        self.ring: Floats = window.arrays["ring"]
        self.block = self.ring.shape[1] // 2

    @staticmethod
    def shapes(state: State, header: Header) -> Shapes:
        shapes = {f"chains/{name}": shape for name, shape in shapes_of(state.chains).items()}
        shapes |= {f"shared/{name}": shape for name, shape in shapes_of(state.shared).items()}
        ring = header.chains, 2 * block_length(header.draw_bytes), header.draw_values
        return shapes | {"ring": (ring, "f8")}

    def workspace(self, order: Order) -> Workspace:
        """A job stays within one block."""
        first, stop = order.draws(self.thin)
        start, chains = first % self.ring.shape[1], order.job.chains
        slots = slice(start, start + stop - first)
        return Workspace(rows(self.chains, chains), self.shared, self.ring[chains], slots)

    def receive(self, message: Message) -> Order:
        """On another node than rank 0's, the job's rows come with the order."""
        order, payload = Order.unpack(message)
        if not self.window.with_root:
            scatter(payload, self.workspace(order).inputs(order.with_shared))
        return order

    def results(self, order: Order) -> bytes:
        """What has to follow the reply."""
        return b"" if self.window.with_root else join(self.workspace(order).outputs())


class JobFile:
    """Room for one job, which a rank shares with the model's process. It grows as jobs do."""

    def __init__(self, file: int, shapes: Shapes, thin: int) -> None:
        self._file, self._thin = file, thin
        self._memory: bytes | mmap.mmap = b""
        # The shared arrays come first, and so stay in place from job to job.
        self._shapes = dict(
            sorted(shapes.items(), key=lambda one: not one[0].startswith("shared/"))
        )
        self._sized = functools.lru_cache(64)(self._lay_out)

    def workspace(self, order: Order) -> Workspace:
        first, stop = order.draws(self._thin)
        return self._sized(order.job.stop - order.job.first, stop - first)

    def _lay_out(self, chains: int, draws: int) -> Workspace:
        shapes = {
            name: (shape if name.startswith("shared/") else (chains, *shape[1:]), kind)
            for name, (shape, kind) in self._shapes.items()
        }
        shapes["ring"] = (chains, draws, shapes["ring"][0][2]), shapes["ring"][1]
        if (size := room_for(shapes)) > len(self._memory):
            self._sized.cache_clear()  # That frees the smaller map.
            if size > os.fstat(self._file).st_size:
                os.ftruncate(self._file, size)
            self._memory = mmap.mmap(self._file, size)
        arrays = arrays_in(self._memory, shapes)
        parts = _part(arrays, "chains/"), _part(arrays, "shared/")
        return Workspace(*parts, arrays["ring"], slice(0, draws))
