"""Rank 0 drives the chains of a slow model itself, and has only their calls dealt."""

import heapq
import math

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.run.calls import Request
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import Outcomes
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.unsaved import UnsavedCalls
from mcmc_mpi.samplers import step as driver
from mcmc_mpi.samplers.contract import Sampler, Stretch
from mcmc_mpi.samplers.engine import MoveSampler, new_queue
from mcmc_mpi.samplers.step import ASKED, KNOWN

_CALLS_A_RANK = 32  # Asked ahead, so that a call which takes as long as these holds nothing up.
_QUEUE_VALUES = 2**24


class Lookahead:
    """A `Source` of the chains' proposals, as far ahead as the moves allow. All will be used.

    It steps the ledger's own state, which is whole between any two of its methods.
    """

    def __init__(
        self,
        sampler: Sampler,
        ledger: Ledger,
        dispatcher: Dispatcher,
        unsaved: UnsavedCalls,
        goal: int,
    ) -> None:
        self._ledger, self._dispatcher, self._unsaved = ledger, dispatcher, unsaved
        self._goal, self._lot = goal, dispatcher.dealer.grain
        assert isinstance(sampler, MoveSampler)
        self._engine = engine = sampler.engine(ledger.state)
        (chains, _, d), derived = engine.walkers.x.shape, engine.walkers.derived.shape[2]
        self._chains, self._rows_a_step = chains, chains * int(engine.recipe.span.moving)
        wanted = math.ceil(_CALLS_A_RANK * dispatcher.ranks * self._lot / self._rows_a_step)
        room = _QUEUE_VALUES // (self._rows_a_step * (3 * d + derived + 16))
        depth = max(1, min(wanted, room, goal - int(ledger.steps.min())))
        self._queue = queue = new_queue(engine, ledger.steps, depth)
        self._stages, self._dues = queue.tickets.stage, queue.tickets.due
        self._log_priors, self._log_likelihoods = (
            queue.points.log_prior,
            queue.points.log_likelihood,
        )
        self._bounds = sampler.problem.priors.lower, sampler.problem.priors.upper
        self._tallies = np.zeros((len(queue.x), 3))  # Of calls that no step has used yet.
        self._waiting: list[tuple[int, int]] = []  # A heap of when lots are due, and first rows.
        self._has_news = np.ones(chains, bool)
        self._limit = int(ledger.steps.max())

    def take(self, lots: int) -> Request | None:
        if not self._waiting:
            return None
        rows: list[int] = []
        for _ in range(min(lots if self._lot == 1 else 1, len(self._waiting))):
            rows += self._rows_of_lot(heapq.heappop(self._waiting)[1])
        taken = np.array(rows)
        points = self._queue.x[taken]
        points[np.isnan(points[:, 0])] = math.nan  # The rest of such a row is left from before.
        return Request(taken, taken % self._chains, points)

    def _rows_of_lot(self, first: int) -> range:
        return range(first, first + min(self._lot, self._chains - first % self._chains))

    def fill(self, rows: Ints, outcomes: Outcomes) -> None:
        values = outcomes.values()
        self._log_priors[rows], self._log_likelihoods[rows] = values[:2]
        self._queue.derived[rows], self._tallies[rows] = values.derived, outcomes.tallies()
        self._stages[rows], self._has_news[rows % self._chains] = KNOWN, True

    def put_back(self, rows: Ints) -> None:
        """They are dealt by how soon another proposal waits for them."""
        if self._lot > 1:
            firsts = np.unique(rows - rows % self._chains % self._lot).tolist()
            whole = [row for row in firsts if (self._stages[self._rows_of_lot(row)] == ASKED).all()]
            rows = np.array(whole, np.int64)
        for entry in zip(self._dues[rows].tolist(), rows.tolist(), strict=True):
            heapq.heappush(self._waiting, entry)

    def catch_up(self) -> None:
        ledger, queue = self._ledger, self._queue
        if self._dispatcher.slowness() < 0.5 and self._unsaved.has_caught_up:
            # Whole chains will do better, once the calls asked for have been used.
            self._goal = min(self._goal, int(ledger.steps.max()) + queue.depth)
        while len(chains := self._chains_to_step()):
            driver.tell(self._engine, queue, chains, self._stretch())
            used = (self._stages != KNOWN) & (self._tallies[:, 0] > 0)
            ledger.enter_steps(self._tallies[used].sum(axis=0))
            self._tallies[used] = 0
            asked = queue.asked[: driver.ask(self._engine, queue, chains, self._goal)]
            self.put_back(self._needing_calls(asked) if self._lot == 1 else asked)
        if self._unsaved.has_grown_by(2 * (queue.x.nbytes + queue.derived.nbytes)):
            self._unsaved.keep_only([self._unused_calls()])

    def _chains_to_step(self) -> Ints:
        limit = self._goal
        if not self._ledger.is_warming_up:
            self._ledger.write_full_blocks()
            limit = min(limit, self._ledger.ring_limit())
        chains = np.flatnonzero(self._has_news | (limit > self._limit))
        self._has_news[:], self._limit = False, limit
        return chains

    def _stretch(self) -> Stretch:
        ledger, ring, thin = self._ledger, self._ledger.node.ring, self._ledger.node.thin
        if ledger.is_warming_up:
            return Stretch(0, self._limit, self._limit + 1, thin, ring, 0)
        first = ledger.step_of(0)
        return Stretch(first, self._limit - first, thin, thin, ring, 0)

    def _needing_calls(self, rows: Ints) -> Ints:
        """The others lie outside the priors' bounds, and are settled here."""
        x, (lower, upper) = self._queue.x[rows], self._bounds
        inside = ((lower < x) & (x < upper)).all(axis=1)
        if not inside.all():
            self.fill(rows[~inside], Outcomes.empty((~inside).sum(), self._queue.derived.shape[1]))
        needing: Ints = rows[inside]
        return needing

    def _unused_calls(self) -> Floats:
        rows, queue = self._stages == KNOWN, self._queue
        values = self._log_priors[rows], self._log_likelihoods[rows]
        points = np.where(np.isnan(queue.x[rows, :1]), math.nan, queue.x[rows])
        return np.column_stack([points, *values, self._tallies[rows], queue.derived[rows]])
