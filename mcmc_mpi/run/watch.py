"""Keeps the best fit, the provisional posterior and the time left in the status.

It only looks on: the draws depend on nothing here.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from mcmc_mpi.analysis import outlook
from mcmc_mpi.arrays import Floats
from mcmc_mpi.findings import BestFit, Prospect
from mcmc_mpi.run.jobs import Outcomes
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.settings import Settings
from mcmc_mpi.samplers.contract import Sampler

_PATIENCE = 50  # The progress line asks the sampler at most once in so many times what that takes.
_OVERDUE_SHARE = 0.05  # Of the calls so far: what is taken to be left once a forecast has run out.


class _Reading(NamedTuple):
    seconds: float
    calls_made: float
    calls_in_steps: float
    steps: float


class Watch:
    def __init__(
        self, names: list[str], settings: Settings, sampler: Sampler, ledger: Ledger
    ) -> None:
        self._names, self._settings, self._sampler = names, settings, sampler
        self._ledger, self._status = ledger, ledger.status
        self._calls_in_batches = 0
        self._next_question = 0.0
        # The calls when the round began, until the sampler has given its outlook for that round.
        self._unasked: int | None = None
        if self._status.prospect is None and "round_end" in self._status.position:
            self.begin_round()
        self.begin()

    def begin(self) -> None:
        """The pace is measured from here, as a resumed run may have other ranks."""
        self._first = self._reading()

    def begin_round(self) -> None:
        self._unasked = self._status.evaluations

    def see_calls(self, points: Floats, outcomes: Outcomes) -> None:
        values, calls = outcomes.values(), outcomes.tally().calls
        self._status.calls_under_way += calls
        self._calls_in_batches += calls
        self._see(points, values.log_prior + values.log_likelihood)

    def see_chains(self) -> None:
        walkers = self._ledger.walkers
        self._see(walkers.x[:, 0], walkers.log_density())

    def _see(self, points: Floats, log_densities: Floats) -> None:
        place, best = int(log_densities.argmax()), self._status.best
        if (best.log_density if best else -math.inf) < log_densities[place] < math.inf:
            self._status.best = BestFit(float(log_densities[place]), points[place].tolist())

    def line(self, width: int) -> str:
        self.update(may_ask=time.monotonic() >= self._next_question)
        return outlook.line(outlook.describe(self._status, self._names), width)

    def update(self, *, may_ask: bool = True) -> None:
        """Before the status is saved or shown."""
        status, warming_up = self._status, self._ledger.is_warming_up
        self.see_chains()
        if status.draws and not warming_up:
            status.prospect = None
            return
        if status.prospect is None:
            status.prospect, may_ask = Prospect(), True
        if "round_end" not in status.position:
            attempt = status.position["attempt"] or 1
            status.prospect.phase = "finding starts" + f", attempt {attempt}" * (attempt > 1)
        elif self._unasked is not None and may_ask and (warming_up or status.prospect.marginals):
            status.prospect, self._unasked = self._ask(self._unasked), None
        if not warming_up:
            status.prospect.phase = "starting to sample"
        self._forecast(status.prospect)

    def _ask(self, calls_then: int) -> Prospect:
        began = time.monotonic()
        phase, calls_left, draws_a_call, draws = self._sampler.outlook(self._ledger.state)
        calls = None if calls_left is None else calls_then + float(calls_left)
        prospect = Prospect(phase, calls, None if draws_a_call is None else float(draws_a_call))
        prospect.marginals = [] if draws is None else outlook.marginals(draws)
        self._next_question = began + _PATIENCE * (time.monotonic() - began)
        return prospect

    def _reading(self) -> _Reading:
        ledger, in_steps = self._ledger, self._status.calls_so_far - self._calls_in_batches
        return _Reading(time.monotonic(), ledger.calls_made(), in_steps, float(ledger.steps.sum()))

    def _forecast(self, prospect: Prospect) -> None:
        since = _Reading(*np.subtract(self._reading(), self._first).tolist())
        if not since.calls_made:
            return
        pace = since.seconds / since.calls_made
        # Of every chain. A step may take several calls, or none where it leaves the priors.
        a_step = len(self._ledger.steps) * (
            since.calls_in_steps / since.steps if since.steps else 1
        )
        prospect.warmup_seconds, prospect.sampling_seconds = (
            pace * calls if calls < math.inf else None
            for calls in (self._warmup_calls(prospect, a_step), self._kept_calls(prospect, a_step))
        )

    def _warmup_calls(self, prospect: Prospect, a_step: float) -> float:
        """Those that are left, or infinity if there is no telling."""
        calls, steps = self._status.calls_so_far, float(self._ledger.steps.mean())
        if not self._ledger.is_warming_up:
            return 0.0
        if prospect.warmup_calls is not None:
            return max(prospect.warmup_calls - calls, _OVERDUE_SHARE * calls)
        planned = self._sampler.warmup
        return (planned - steps) * a_step if planned is not None and steps <= planned else math.inf

    def _kept_calls(self, prospect: Prospect, a_step: float) -> float:
        draws, ess = self._settings.draws, self._settings.ess
        most = draws * self._settings.thin * a_step if draws else math.inf
        if ess is None:
            return most
        return min(most, ess / prospect.draws_a_call) if prospect.draws_a_call else math.inf
