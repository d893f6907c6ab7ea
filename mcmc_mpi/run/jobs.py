"""One job on one rank: the order that comes in, the work, and the reply that goes back."""

import dataclasses
import json
import math
import struct
import time
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, join, rows, scatter
from mcmc_mpi.errors import ModelError
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.external import SIGNAL_GRACE
from mcmc_mpi.model.target import evaluate_places
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import Shapes, Window, shapes_of
from mcmc_mpi.samplers.contract import Sampler, State, Stretch
from mcmc_mpi.storage.layout import Header, block_length
from mcmc_mpi.storage.status import Incident, Tally

ADVANCE, EVALUATE = range(2)
NOT_KEEPING = -1
_ORDER = struct.Struct("8q")
_REPLY = struct.Struct("d4q")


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
    incidents: list[Incident] = field(default_factory=list)
    error: str | None = None

    def pack(self) -> bytes:
        text = b""
        if self.incidents or self.error:
            text = json.dumps([self.error, *map(dataclasses.astuple, self.incidents)]).encode()
        return _REPLY.pack(self.seconds, *vars(self.tally).values(), len(text)) + text

    @classmethod
    def unpack(cls, message: Message) -> tuple[Self, memoryview]:
        seconds, *counts, length = _REPLY.unpack_from(message)
        end = _REPLY.size + length
        error, *incidents = json.loads(message[_REPLY.size : end] or b"[null]")
        reply = cls(seconds, Tally(*counts), [Incident(*one) for one in incidents], error)
        return reply, memoryview(message)[end:]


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


class Stepper:
    """Carries out orders, in a thread or in a child process."""

    def __init__(self, sampler: Sampler, evaluator: Evaluator, matrix: Matrix) -> None:
        self._sampler, self.evaluator, self.matrix = sampler, evaluator, matrix
        self.lost: dict[int, str] = {}  # For the next job; see `Evaluator.begin`.

    def compile(self) -> None:
        """Load the kernels now, so that a forked child inherits them and no job is slowed."""
        nothing = slice(0, 0)
        stretch = Stretch(0, 0, 1, 1, self.matrix.ring[nothing], 0)
        chains, target = rows(self.matrix.chains, nothing), self.evaluator.target
        self._sampler.advance(chains, self.matrix.shared, target, stretch)
        evaluate_places(target, 0)

    def __call__(self, message: Message) -> bytes:
        began = time.perf_counter()
        order, payload = Order.unpack(message)
        matrix, evaluator, job = self.matrix, self.evaluator, order.job
        if not matrix.window.with_root:
            scatter(payload, matrix.inputs(order))
        evaluator.begin(self.lost, reject=order.reject)
        self.lost = {}
        chains = rows(matrix.chains, job.chains)
        for start in range(0, job.stop - job.first, evaluator.capacity):
            pack = rows(chains, slice(start, start + evaluator.capacity))
            evaluator.first_chain = job.first + start
            if order.kind == EVALUATE:
                self._evaluate(pack)
            else:
                stretch = self._stretch(order, evaluator.first_chain)
                self._sampler.advance(pack, matrix.shared, evaluator.target, stretch)
            if evaluator.error is not None:
                break
        tally = Tally(*evaluator.target.tally.tolist())
        reply = Reply(time.perf_counter() - began, tally, evaluator.incidents)
        if isinstance(evaluator.error, ModelError):
            reply.error = str(evaluator.error)
        elif evaluator.error is not None:
            raise evaluator.error
        self._await_stop_signal(reply)
        return reply.pack() + (b"" if matrix.window.with_root else join(matrix.outputs(order)))

    def _evaluate(self, pack: Arrays) -> None:
        """Fill in the density of the chains that have none."""
        target, count = self.evaluator.target, len(pack["x"])
        wanted = np.isneginf(pack["log_likelihood"])
        target.x[:, :count] = np.where(wanted, pack["x"].T, math.nan)
        evaluate_places(target, count)
        for name in "log_prior", "log_likelihood", "derived":
            pack[name][wanted] = getattr(target, name)[:count][wanted]

    def _stretch(self, order: Order, first: int) -> Stretch:
        job, thin = order.job, self.matrix.thin
        steps = job.end - job.step
        keeping = order.kept_from != NOT_KEEPING
        until_kept = thin - (job.step - order.kept_from) % thin if keeping else steps + 1
        draws = self.matrix.ring[first : first + self.evaluator.capacity]
        return Stretch(job.step, steps, until_kept, thin, draws, self.matrix.slots(order).start)

    def _await_stop_signal(self, reply: Reply) -> None:
        """A signal may reach a simulator before its rank. Give it time to void this reply."""
        if self.evaluator.signalled:
            time.sleep(SIGNAL_GRACE)
        elif reply.error and not self.evaluator.cancelled:
            time.sleep(0.25)
        elif (reply.tally.failures or reply.tally.nans) and not self.evaluator.is_linked:
            time.sleep(min(1.0, 0.2 * reply.seconds / max(1, reply.tally.calls)))
