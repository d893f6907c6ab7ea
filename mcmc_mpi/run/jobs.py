"""One job on one rank: the order that comes in, the work, and the reply that goes back."""

import json
import math
import struct
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, join, rows, scatter
from mcmc_mpi.errors import ModelError
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.external import SIGNAL_GRACE
from mcmc_mpi.model.target import HURRY, STEPS_TAKEN, evaluate_places
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import Shapes, Window, shapes_of
from mcmc_mpi.samplers.contract import Sampler, State, Stretch
from mcmc_mpi.storage.layout import Header, block_length
from mcmc_mpi.storage.status import Incident, Tally

ADVANCE, EVALUATE = range(2)
NOT_KEEPING = -1
OVERDUE = 1.0  # Seconds after which a job ends at its next step, so that its work can be saved.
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


class Stepper:
    """Carries out orders, wherever the supervisor runs it."""

    def __init__(self, sampler: Sampler, evaluator: Evaluator, matrix: Matrix) -> None:
        self._sampler, self.evaluator, self.matrix = sampler, evaluator, matrix
        self.known: dict[int, Any] = {}  # For the next job; see `Calls.begin`.

    def compile(self) -> None:
        """Load the kernels now, so that a forked child inherits them and no job is slowed."""
        nothing = slice(0, 0)
        stretch = Stretch(0, 0, 1, 1, self.matrix.ring[nothing], 0)
        chains, target = rows(self.matrix.chains, nothing), self.evaluator.target
        self._sampler.advance(chains, self.matrix.shared, target, stretch)
        evaluate_places(target, 0)

    def __call__(self, message: Message, in_child: bool = False) -> bytes:
        began = time.perf_counter()
        order, payload = Order.unpack(message)
        matrix, evaluator = self.matrix, self.evaluator
        if not matrix.window.with_root:
            scatter(payload, matrix.inputs(order))
        evaluator.begin(reject=order.reject, seconds=0 if self.known else OVERDUE)
        evaluator.calls.begin(self.known, journal=in_child and order.reject)
        self.known = {}
        done = self._work(order)
        tally = Tally(*evaluator.target.tally[:HURRY].tolist())
        reply = Reply(time.perf_counter() - began, tally, done, evaluator.incidents)
        if isinstance(evaluator.error, ModelError):
            reply.error = str(evaluator.error)
        elif evaluator.error is not None and not evaluator.calls.cancelled:
            raise evaluator.error
        self._await_stop_signal(reply)
        return reply.pack() + (b"" if matrix.window.with_root else join(matrix.outputs(order)))

    def _work(self, order: Order) -> list[Job]:
        """Pack after pack. Returns what was done: the whole job, unless it became overdue."""
        evaluator, job, tally = self.evaluator, order.job, self.evaluator.target.tally
        for first in range(job.first, job.stop, evaluator.capacity):
            stop = min(first + evaluator.capacity, job.stop)
            pack = rows(self.matrix.chains, slice(first, stop))
            evaluator.first_chain = first
            if order.kind == EVALUATE:
                self._evaluate(pack)
            else:
                stretch = self._stretch(order, first)
                self._sampler.advance(pack, self.matrix.shared, evaluator.target, stretch)
            if taken := int(tally[STEPS_TAKEN]):
                return [job._replace(stop=first), Job(first, stop, job.step, job.step + taken)]
            if tally[HURRY] or evaluator.error is not None:
                return [job._replace(stop=stop)]
        return [job]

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
        if self.evaluator.calls.cancelled:
            return
        if self.evaluator.signalled:
            time.sleep(SIGNAL_GRACE)
        elif reply.error:
            time.sleep(0.25)
        elif (reply.tally.failures or reply.tally.nans) and not self.evaluator.is_linked:
            time.sleep(min(1.0, 0.2 * reply.seconds / max(1, reply.tally.calls)))
