"""Carries out one job on one rank."""

import collections
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, rows
from mcmc_mpi.errors import ModelError
from mcmc_mpi.findings import Tally
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.target import HURRY, STEPS_TAKEN, evaluate_places
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.processes import SIGNAL_GRACE
from mcmc_mpi.run.jobs import ADVANCE, EVALUATE, NOT_KEEPING, START, Order, Reply, Workspace
from mcmc_mpi.samplers.contract import Sampler, Stretch

OVERDUE = 1.0  # Seconds after which a job ends at its next step, so that its work can be saved.


class Stepper:
    """Carries out orders, wherever the supervisor runs it."""

    def __init__(
        self,
        sampler: Sampler,
        evaluator: Evaluator,
        workspace: Callable[[Order], Workspace],
        thin: int,
    ) -> None:
        self._sampler, self.evaluator = sampler, evaluator
        self._workspace, self._thin = workspace, thin
        self._jobs = collections.Counter[tuple[int, int]]()

    def compile(self) -> None:
        """Load the kernels now, so that no job is slowed."""
        space = self._workspace(Order(Job(0, 0, 0, 0), ADVANCE, NOT_KEEPING, False, False))
        stretch, target = Stretch(0, 0, 1, 1, space.ring, 0), self.evaluator.target
        self._sampler.advance(space.chains, space.shared, target, stretch)
        evaluate_places(target, 0)

    def __call__(self, order: Order, known: dict[int, Any] | None = None) -> bytes:
        """Returns the reply. `known` is given in a process that may die; see `Calls.begin`."""
        began, evaluator = time.perf_counter(), self.evaluator
        evaluator.begin(reject=order.reject, seconds=0 if known else OVERDUE)
        evaluator.calls.begin(known or {}, journal=known is not None and order.reject)
        evaluator.probing = order.kind == EVALUATE
        self._ask_for_witnesses(order)
        done = self._work(order)
        tally = Tally(*evaluator.target.tally[:HURRY].tolist())
        seconds = time.perf_counter() - began
        reply = Reply(seconds, tally, done, evaluator.incidents, evaluator.witnesses.take())
        if isinstance(evaluator.error, ModelError):
            reply.error = str(evaluator.error)
        elif evaluator.error is not None and not evaluator.calls.cancelled:
            raise evaluator.error
        self._await_stop_signal(reply)
        return reply.pack()

    def log_likelihood_at(self, x: Floats) -> float:
        """One call, outside any job. A failure gives NaN."""
        evaluator, target = self.evaluator, self.evaluator.target
        evaluator.begin(reject=True, seconds=math.inf)
        evaluator.calls.begin({}, journal=False)
        target.x[:, 0] = x
        is_sound = evaluate_places(target, 1) and not evaluator.incidents
        return float(target.log_likelihood[0]) if is_sound else math.nan

    def _ask_for_witnesses(self, order: Order) -> None:
        """Ever more seldom within each phase of the run, so that they cost nothing."""
        phase = order.kind, order.kept_from
        self._jobs[phase] += 1
        if self._jobs[phase].bit_count() == 1 or self._jobs[phase] < 4:
            self.evaluator.witnesses.want_more()

    def _work(self, order: Order) -> list[Job]:
        """Pack after pack. Returns what was done: the whole job, unless it became overdue."""
        evaluator, job, tally = self.evaluator, order.job, self.evaluator.target.tally
        space = self._workspace(order)
        for first in range(job.first, job.stop, evaluator.capacity):
            stop = min(first + evaluator.capacity, job.stop)
            some = slice(first - job.first, stop - job.first)
            pack = rows(space.chains, some)
            evaluator.first_chain = first
            if order.kind == START and first == 0 and pack["log_likelihood"][0] == -math.inf:
                evaluator.check_bounds(pack["x"][0])
            if order.kind == ADVANCE:
                stretch = self._stretch(order, space.ring[some], space.slots.start)
                self._sampler.advance(pack, space.shared, evaluator.target, stretch)
            elif evaluator.error is None:
                self._evaluate(pack)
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

    def _stretch(self, order: Order, draws: Floats, slot: int) -> Stretch:
        job, thin = order.job, self._thin
        steps = job.end - job.step
        keeping = order.kept_from != NOT_KEEPING
        until_kept = thin - (job.step - order.kept_from) % thin if keeping else steps + 1
        return Stretch(job.step, steps, until_kept, thin, draws, slot)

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
