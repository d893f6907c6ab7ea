"""What ranks exchange: the order for a job, its reply, and the arrays that go with them."""

import enum
import functools
import math
import mmap
import os
import pickle
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, Ints, join, scatter
from mcmc_mpi.findings import Incident, Tally, Witness
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import Shapes, Window, arrays_in, room_for, shapes_of
from mcmc_mpi.samplers.contract import Values
from mcmc_mpi.samplers.state import State
from mcmc_mpi.storage.layout import Header, block_length

NO_CHAIN = -1
_LENGTH = struct.Struct("q")


class Advance(NamedTuple):
    """An order to move whole chains."""

    job: Job
    kept_from: int | None  # The step after which the first draw began. None in warm-up.
    reject: bool  # Whether a failed call counts as zero density.
    with_shared: bool  # Whether the shared arrays follow the chains' rows.

    def draws(self, thin: int) -> tuple[int, int]:
        """The first draw that the job keeps, and the one after its last."""
        if self.kept_from is None:
            return 0, 0
        return (self.job.step - self.kept_from) // thin, (self.job.end - self.kept_from) // thin


class Purpose(enum.IntEnum):
    START = 0
    SAMPLER = 1
    SURVEY = 2  # Of the priors. From here on the points are not the sampler's: +inf only fails.
    COMPARISON = 3  # With a file. These calls count for nothing.


class Calls(NamedTuple):
    """An order to evaluate points."""

    chains: Ints
    points: Floats
    purpose: Purpose
    reject: bool
    derived: bool  # Whether those values are wanted.
    checks_bounds: bool  # Whether an extra call at the first point checks `njit` indices.
    keeping: bool  # Whether warm-up is over.


Order: TypeAlias = Advance | Calls


class Outcomes(NamedTuple):
    """A row for each point: log prior, log likelihood, its `Tally`, and any derived values."""

    table: Floats

    @classmethod
    def empty(cls, count: int, derived_size: int) -> Self:
        """Of zero density, at no call."""
        table = np.zeros((count, 5 + derived_size))
        table[:, :2] = -math.inf
        return cls(table)

    def narrowed(self) -> Floats:
        """Without derived values, if no point has any."""
        return self.table if (self.table[:, 1] > -math.inf).any() else self.table[:, :5]

    @classmethod
    def widened(cls, rows: Floats | list[Floats], derived_size: int) -> Self | None:
        """The reverse. None if a row of finite density is not that wide."""
        if isinstance(rows, np.ndarray) and rows.shape[1] == 5 + derived_size:
            return cls(rows)
        wide = cls.empty(len(rows), derived_size)
        for row, given in zip(wide.table, rows, strict=True):
            if len(given) != len(row) and given[1] > -math.inf:
                return None
            row[: len(given)] = given[: len(row)]
        return wide

    def values(self) -> Values:
        return Values(self.table[:, 0], self.table[:, 1], self.table[:, 5:])

    def tallies(self) -> Floats:
        return self.table[:, 2:5]

    def tally(self) -> Tally:
        return Tally(*map(int, self.tallies().sum(axis=0)))


@dataclass
class Reply:
    """An overdue job ends early, so it may cover less than its order."""

    seconds: float
    tally: Tally
    incidents: list[Incident]
    witnesses: list[Witness]
    done: list[Job] = field(default_factory=list)  # To `Advance`.
    outcomes: Floats | None = None  # To `Calls`.
    longest: float = 0.0  # The seconds of a Python model's slowest pack of calls.
    error: str | None = None


def pack(message: Order | Reply) -> bytes:
    """Arrays may follow."""
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(pickled)) + pickled


def unpack(message: Message) -> tuple[Any, memoryview]:
    view, end = memoryview(message), _LENGTH.size + _LENGTH.unpack_from(message)[0]
    return pickle.loads(view[_LENGTH.size : end]), view[end:]


class Workspace(NamedTuple):
    """The arrays that one job works on."""

    state: State  # With the job's rows.
    ring: Floats  # (chain, slot, value)
    slots: slice  # Where the job's draws go.

    def inputs(self, with_shared: bool) -> list[Floats]:
        return [*self.state.chains.values(), *(self.state.shared.values() if with_shared else ())]

    def outputs(self) -> list[Floats]:
        return [*self.state.chains.values(), self.ring[:, self.slots]]


def _state_in(arrays: Arrays) -> State:
    def part(prefix: str) -> Arrays:
        return {n.removeprefix(prefix): one for n, one in arrays.items() if n.startswith(prefix)}

    return State(part("chains/"), part("shared/"))


class NodeCopy:
    """A node's working copy of the chains, and a ring of two blocks for their newest draws."""

    def __init__(self, window: Window, header: Header) -> None:
        self.window, self.thin = window, header.settings["thin"]
        self.state = _state_in(window.arrays)
        self.ring: Floats = window.arrays["ring"]
        self.block = self.ring.shape[1] // 2

    @staticmethod
    def shapes(state: State, header: Header) -> Shapes:
        shapes = shapes_of(State(state.chains, state.shared).named_arrays())
        ring = header.chains, 2 * block_length(header.draw_bytes), header.draw_values
        return shapes | {"ring": (ring, "f8")}

    def workspace(self, order: Advance) -> Workspace:
        """A job stays within one block."""
        first, stop = order.draws(self.thin)
        start, chains = first % self.ring.shape[1], order.job.chains
        slots = slice(start, start + stop - first)
        return Workspace(self.state.of_chains(chains), self.ring[chains], slots)

    def receive(self, message: Message) -> Order:
        """On another node than rank 0's, the job's rows come with the order."""
        order: Order
        order, payload = unpack(message)
        if isinstance(order, Advance) and not self.window.with_root:
            scatter(payload, self.workspace(order).inputs(order.with_shared))
        return order

    def results(self, order: Order) -> bytes:
        """What has to follow the reply."""
        if self.window.with_root or isinstance(order, Calls):
            return b""
        return join(self.workspace(order).outputs())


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

    def workspace(self, order: Advance) -> Workspace:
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
        return Workspace(_state_in(arrays), arrays["ring"], slice(0, draws))
