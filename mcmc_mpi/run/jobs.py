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
from mcmc_mpi.storage.status import Incident, Tally

ADVANCE, EVALUATE = range(2)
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
    error: str | None = None

    def pack(self) -> bytes:
        incidents = [vars(incident) for incident in self.incidents]
        text = json.dumps([vars(self.tally), self.done, incidents, self.error]).encode()
        return _SECONDS_AND_LENGTH.pack(self.seconds, len(text)) + text

    @classmethod
    def unpack(cls, message: Message) -> tuple[Self, memoryview]:
        seconds, length = _SECONDS_AND_LENGTH.unpack_from(message)
        end = _SECONDS_AND_LENGTH.size + length
        tally, done, incidents, error = json.loads(message[_SECONDS_AND_LENGTH.size : end])
        jobs, found = [Job(*job) for job in done], [Incident(**one) for one in incidents]
        return cls(seconds, Tally(**tally), jobs, found, error), memoryview(message)[end:]


class Matrix:
    """A node's working copy of the chains, and a ring of two blocks for their newest draws."""

    def __init__(self, window: Window, header: Header) -> None:
        self.window, self.thin = window, header.settings["thin"]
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

    def slots(self, order: Order) -> slice:
        """Where in the ring the job's draws go. A job stays within one block."""
        if order.kept_from == NOT_KEEPING:
            return slice(0, 0)
        first, stop = ((step - order.kept_from) // self.thin for step in order.job[2:])
        start = first % self.ring.shape[1]
        return slice(start, start + stop - first)

    def inputs(self, order: Order) -> list[Floats]:
        """What travels to a rank on another node."""
        shared = self.shared.values() if order.with_shared else ()
        return [*rows(self.chains, order.job.chains).values(), *shared]

    def outputs(self, order: Order) -> list[Floats]:
        """What travels back."""
        draws = self.ring[order.job.chains, self.slots(order)]
        return [*rows(self.chains, order.job.chains).values(), draws]
