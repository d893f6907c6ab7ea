"""Carries out one job on one rank."""

import collections
import math
import time
from collections.abc import Callable
from typing import Any

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import ModelError
from mcmc_mpi.findings import Tally
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.target import HURRY, STEPS_TAKEN, evaluate_places
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.processes import SIGNAL_GRACE
from mcmc_mpi.run.jobs import Advance, Calls, Order, Outcomes, Purpose, Reply, Workspace, pack
from mcmc_mpi.samplers.contract import Sampler, Stretch

# Seconds after which a job ends early, so that its work can be saved and the rest dealt again.
OVERDUE, _OVERDUE_CALLS = 1.0, 0.05
_QUICK_CALLS = 64


class Stepper:
    """Carries out orders, wherever the supervisor runs it."""

    def __init__(
        self,
        sampler: Sampler,
        evaluator: Evaluator,
        workspace: Callable[[Advance], Workspace],
        thin: int,
    ) -> None:
        self._sampler, self.evaluator = sampler, evaluator
        self._workspace, self._thin = workspace, thin
        self._jobs = collections.Counter[object]()

    def compile(self) -> None:
        """Load the kernels now, so that no job is slowed."""
        space = self._workspace(Advance(Job(0, 0, 0, 0), None, False, False))
        stretch, target = Stretch(0, 0, 1, 1, space.ring, 0), self.evaluator.target
        self._sampler.advance(space.state, target, stretch)
        evaluate_places(target, 0)

    def __call__(self, order: Order, known: dict[int, Any] | None = None) -> bytes:
        """Returns the reply. `known` is given in a process that may die; see `Calls.begin`."""
        began, evaluator = time.perf_counter(), self.evaluator
        overdue = OVERDUE if isinstance(order, Advance) else _OVERDUE_CALLS
        evaluator.begin(reject=order.reject, seconds=0 if known else overdue)
        evaluator.calls.begin(known or {}, journal=known is not None and order.reject)
        evaluator.probing = isinstance(order, Calls) and order.purpose >= Purpose.SURVEY
        self._ask_for_witnesses(order)
        reply = Reply(0.0, Tally(), evaluator.incidents, [])
        if isinstance(order, Advance):
            reply.done = self._advance(order)
        else:
            reply.outcomes = self._evaluate(order)
        reply.tally = Tally(*evaluator.target.tally[:HURRY].tolist())
        reply.seconds, reply.witnesses = time.perf_counter() - began, evaluator.witnesses.take()
        reply.longest = evaluator.longest
        if isinstance(evaluator.error, ModelError):
            reply.error = str(evaluator.error)
        elif evaluator.error is not None and not evaluator.calls.cancelled:
            raise evaluator.error
        self._await_stop_signal(reply)
        return pack(reply)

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
        phase = order.kept_from if isinstance(order, Advance) else (order.purpose, order.keeping)
        self._jobs[phase] += 1
        if self._jobs[phase].bit_count() == 1 or self._jobs[phase] < 4:
            self.evaluator.witnesses.want_more()

    def _advance(self, order: Advance) -> list[Job]:
        """Pack after pack. Returns what was done: the whole job, unless it became overdue."""
        evaluator, job, tally = self.evaluator, order.job, self.evaluator.target.tally
        space = self._workspace(order)
        for first in range(job.first, job.stop, evaluator.capacity):
            stop = min(first + evaluator.capacity, job.stop)
            some, evaluator.chains = slice(first - job.first, stop - job.first), range(first, stop)
            stretch = self._stretch(order, space.ring[some], space.slots.start)
            self._sampler.advance(space.state.of_chains(some), evaluator.target, stretch)
            if taken := int(tally[STEPS_TAKEN]):
                return [job._replace(stop=first), Job(first, stop, job.step, job.step + taken)]
            if tally[HURRY] or evaluator.error is not None:
                return [job._replace(stop=stop)]
        return [job]

    def _stretch(self, order: Advance, draws: Floats, slot: int) -> Stretch:
        job, thin, kept_from = order.job, self._thin, order.kept_from
        steps = job.end - job.step
        until_kept = steps + 1 if kept_from is None else thin - (job.step - kept_from) % thin
        return Stretch(job.step, steps, until_kept, thin, draws, slot)

    def _evaluate(self, order: Calls) -> Floats:
        """The outcomes of the first points: of all, unless the job became overdue."""
        evaluator, target, done = self.evaluator, self.evaluator.target, 0
        outcomes = Outcomes.empty(len(order.points), target.derived.shape[1] * order.derived)
        whole = evaluator.model.vectorized or evaluator.is_linked
        while done < len(order.points) and not (done and target.tally[HURRY]):
            # One at a time, so that a slow call ends the job, until many have been quick.
            size = evaluator.capacity if whole or done >= _QUICK_CALLS else 1
            some, before = slice(done, done + size), target.tally[:HURRY].copy()
            points, evaluator.chains = order.points[some], order.chains[some]
            if order.checks_bounds and not done:
                evaluator.check_bounds(points[0])
            target.x[:, : len(points)] = points.T
            if evaluator.error is not None or not evaluate_places(target, len(points)):
                break
            found = Outcomes(outcomes.table[some])
            log_prior, log_likelihood, derived = found.values()
            log_prior[:] = target.log_prior[: len(points)]
            log_likelihood[:] = target.log_likelihood[: len(points)]
            derived[:] = target.derived[: len(points), : derived.shape[1]]
            # Only sums are known of the rest, so the first call stands for them.
            tallies, called = found.tallies(), log_prior > -math.inf
            tallies[:, 0] = called
            tallies[called.argmax()] += target.tally[:HURRY] - before - tallies.sum(axis=0)
            done += len(points)
        return Outcomes(outcomes.table[:done]).narrowed()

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
