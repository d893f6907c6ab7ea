"""What ranks exchange: the order for a job, its reply, and the arrays that go with them."""

import json
import struct
from dataclasses import dataclass
from typing import NamedTuple, Self

from mcmc_mpi.arrays import Floats, rows
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import Shapes, Window, shapes_of
from mcmc_mpi.samplers.contract import State
from mcmc_mpi.storage.layout import Header, block_length
from mcmc_mpi.storage.status import Incident, Tally, Witness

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
        return reply, cls.payload(message)

    @staticmethod
    def payload(message: Message) -> memoryview:
        length = _SECONDS_AND_LENGTH.unpack_from(message)[1]
        return memoryview(message)[_SECONDS_AND_LENGTH.size + length :]


class Matrix:
    """A node's working copy of the chains, and a ring of two blocks for their newest draws.

    With `one_job`, every job takes the first rows and slots, so the rest never costs memory.
    """

    def __init__(self, window: Window, header: Header, *, one_job: bool = False) -> None:
        self.window, self.thin, self._one_job = window, header.settings["thin"], one_job
        self.with_root = window.with_root and not one_job  # Otherwise rows travel in messages.
        self.chains, self.shared = (
            {k.split("/", 1)[1]: array for k, array in window.arrays.items() if k.startswith(part)}
            for part in ("chains/", "shared/")
        )
        self.ring: Floats = window.arrays["ring"]
        self.block = self.ring.shape[1] // 2

    @staticmethod
    def shapes(state: State, header: Header) -> Shapes:
        shapes = {f"chains/{name}": shape for name, shape in shapes_of(state.chains).items()}
        shapes |= {f"shared/{name}": shape for name, shape in shapes_of(state.shared).items()}
        ring = header.chains, 2 * block_length(header.draw_bytes), header.draw_values
        return shapes | {"ring": (ring, "f8")}

    def rows(self, order: Order) -> slice:
        job = order.job
        return slice(0, job.stop - job.first) if self._one_job else job.chains

    def slots(self, order: Order) -> slice:
        """Where in the ring the job's draws go. A job stays within one block."""
        if order.kept_from == NOT_KEEPING:
            return slice(0, 0)
        first, stop = ((step - order.kept_from) // self.thin for step in order.job[2:])
        start = 0 if self._one_job else first % self.ring.shape[1]
        return slice(start, start + stop - first)

    def inputs(self, order: Order) -> list[Floats]:
        """What travels to a rank on another node."""
        shared = self.shared.values() if order.with_shared else ()
        return [*rows(self.chains, self.rows(order)).values(), *shared]

    def outputs(self, order: Order) -> list[Floats]:
        """What travels back."""
        draws = self.ring[self.rows(order), self.slots(order)]
        return [*rows(self.chains, self.rows(order)).values(), draws]
