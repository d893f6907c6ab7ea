"""Rank 0 deals single calls of the model to all ranks, and notes each in the journal."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.findings import Tally
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel.crew import Dealt
from mcmc_mpi.parallel.dealing import SHORTEST_JOB
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import NO_CHAIN, Calls, Outcomes, Purpose, pack
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.supervisor import SLOW_CALL
from mcmc_mpi.run.unsaved import UnsavedCalls
from mcmc_mpi.samplers.contract import Values

_EARLIEST_REPLY = 0.25  # Of the usual time, since calls vary.

Watcher: TypeAlias = Callable[[Floats, Outcomes], None]


class Request(NamedTuple):
    rows: Ints  # By which its source knows the points.
    chains: Ints
    points: Floats


class Source(Protocol):
    """Of points to evaluate. It gives them in whole lots: a vectorised model's batches, or ones."""

    def take(self, lots: int) -> Request | None:
        """At most so many, the most urgent first."""

    def fill(self, rows: Ints, outcomes: Outcomes) -> None: ...

    def put_back(self, rows: Ints) -> None: ...

    def catch_up(self) -> None:
        """Use what has been filled in, which may give new points."""


class Evaluated(NamedTuple):
    values: Values
    tally: Tally
    failures: list[str]


class Caller:
    def __init__(self, model: Model, ledger: Ledger, dispatcher: Dispatcher, reject: bool) -> None:
        self._model, self._ledger, self._dispatcher, self.reject = model, ledger, dispatcher, reject
        self._derived_size, self.lot = model.derived_size, dispatcher.dealer.grain
        self.unsaved = UnsavedCalls(ledger)
        self.tick: Callable[[], None] = lambda: None
        self.see: Watcher = lambda points, outcomes: None  # A batch's calls, as they come in.

    def affordable(self, wanted: int) -> int:
        """Of a slow model, only as many points as the ranks take at once."""
        slow = self._ledger.seconds_per_call() > SLOW_CALL
        return min(wanted, self._dispatcher.ranks * self.lot) if slow else wanted

    def evaluate(
        self, points: Floats, purpose: Purpose, *, derived: bool, chains: Ints | None = None
    ) -> Evaluated:
        """The calls count for nothing until the caller adds their tally."""
        chains = np.full(len(points), NO_CHAIN) if chains is None else chains
        see = None if purpose == Purpose.COMPARISON else self.see
        batch = _Batch(points, chains, self.lot, self._derived_size * derived, see)
        failures = self.serve(batch, purpose, derived=derived)
        return Evaluated(batch.outcomes.values(), batch.outcomes.tally(), failures)

    def serve(self, source: Source, purpose: Purpose, *, derived: bool) -> list[str]:
        """Until the source has no more. Returns the messages of some calls that failed."""
        ledger, pace, failures = self._ledger, self._dispatcher.pace, list[str]()
        reject = self.reject or purpose in (Purpose.SURVEY, Purpose.COMPARISON)
        counts = purpose != Purpose.COMPARISON
        derived_size = self._derived_size * derived

        def next_job(rank: int) -> Dealt | None:
            while counts and self.unsaved.can_recall:
                if (request := source.take(1)) is None:
                    return None
                rows = self.unsaved.recall(request.points)
                if rows is None or (known := Outcomes.widened(rows, derived_size)) is None:
                    break
                source.fill(request.rows, known)
                source.catch_up()
            else:
                lots = 0 if self._dispatcher.is_wary else pace.work_in(SHORTEST_JOB) // self.lot
                request = source.take(max(1, lots))
                if request is None:
                    return None
            is_first = purpose == Purpose.START and request.rows[0] == 0
            order = Calls(
                *request[1:], purpose, reject, derived, is_first, not ledger.is_warming_up
            )
            usual = len(request.rows) * pace.per_step if pace.work else 0.0
            what = functools.partial(self._describe, request)
            return Dealt(request, pack(order), _EARLIEST_REPLY * usual, what)

        def deal() -> None:
            source.catch_up()
            self._dispatcher.crew.deal(next_job)

        for rank, request, reply, _ in self._dispatcher.exchange(deal, self.tick):
            assert reply.outcomes is not None
            done = len(reply.outcomes)
            if counts:
                ledger.enter_calls(rank, reply, request.chains[:done], purpose)
                self.unsaved.add(np.hstack([request.points[:done], reply.outcomes]), reply.seconds)
            failures += [one.message for one in reply.incidents if one.message][: not failures]
            outcomes = Outcomes.widened(reply.outcomes, derived_size)
            assert outcomes is not None
            source.fill(request.rows[:done], outcomes)
            source.put_back(request.rows[done:])
        return failures

    def _describe(self, request: Request) -> str:
        chain = f"chain {request.chains[0]}" if request.chains[0] != NO_CHAIN else "a call"
        return f"{chain} at {self._model.show(request.points[0])}"


class _Batch:
    """A `Source` of given points. One that starts with NaN costs no call."""

    def __init__(
        self, points: Floats, chains: Ints, lot: int, derived_size: int, see: Watcher | None
    ) -> None:
        self._points, self._chains, self._lot, self._see = points, chains, lot, see
        self.outcomes = Outcomes.empty(len(points), derived_size)
        self._waiting = np.arange(len(points))
        if lot == 1:
            self._waiting = np.flatnonzero(~np.isnan(points[:, 0]))

    def take(self, lots: int) -> Request | None:
        # Only the last lot can be short, and it stays last.
        rows, self._waiting = np.split(self._waiting, [lots * self._lot])
        return Request(rows, self._chains[rows], self._points[rows]) if len(rows) else None

    def fill(self, rows: Ints, outcomes: Outcomes) -> None:
        self.outcomes.table[rows] = outcomes.table
        if self._see is not None and len(rows):
            self._see(self._points[rows], outcomes)

    def put_back(self, rows: Ints) -> None:
        if len(rows):
            self._waiting = np.sort(np.append(rows, self._waiting))

    def catch_up(self) -> None:
        pass
