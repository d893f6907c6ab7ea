"""Rank 0 deals jobs, gathers their replies and saves meanwhile."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from mcmc_mpi.arrays import join, scatter
from mcmc_mpi.errors import Interrupted, ModelError
from mcmc_mpi.parallel.crew import Crew, Dealt
from mcmc_mpi.parallel.dealing import Dealer, Pace
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.jobs import Advance, Reply, pack, unpack
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.supervisor import SLOW_CALL

_TICK = 0.05
_SILENT_FACTOR, _SILENT_SECONDS, _SILENT_FIRST = 10, 10.0, 600.0
_SHORTEST_DEALT_CALL = 0.001  # Seconds. About what its messages take.
_SHORTEST_NOTED_CALL = 0.01
_WARY_CALLS = 300  # For each second of a slow call. Dealing them singly adds about a tenth to it.
_COMPILING_JOBS = 2  # A rank's first ones say little about the model.


class Dispatcher:
    def __init__(
        self,
        crew: Crew,
        dealer: Dealer,
        ledger: Ledger,
        interrupts: Interrupts,
        progress: Progress,
        with_root: list[bool],
    ) -> None:
        self.crew, self.dealer, self.interrupts = crew, dealer, interrupts
        self._ledger, self._progress = ledger, progress
        self._with_root = with_root  # By rank: whether it shares rank 0's copy of the state.
        self.ranks, self.pace = len(with_root), Pace()  # Of one call.
        self._have_shared: set[int] = set()
        self._usual_job = self._wary_calls = 0.0
        self._jobs_done = [0] * self.ranks
        self._named_silent: set[tuple[int, float]] = set()
        self._next_roll_call = 0.0

    def publish(self) -> None:
        self._ledger.publish()
        self.resend_shared()

    def resend_shared(self) -> None:
        self._have_shared.clear()

    def raise_if_stopped(self) -> None:
        if reason := self.interrupts.reason() or self.crew.stop_request:
            raise Interrupted(f"stopped by {reason}")

    @property
    def is_wary(self) -> bool:
        """Whether a call was slow not long ago. A mean would hide it among quick ones."""
        return self._wary_calls > 0

    def slowness(self) -> float:
        """Above 1, dealing single calls pays: it fills more ranks, and a kill loses none."""
        if self.is_wary:
            return math.inf
        threshold = _SHORTEST_DEALT_CALL
        if self.dealer.is_ample:  # Then only where rank 0 has time to spare.
            threshold = min(max(_SHORTEST_NOTED_CALL, self.ranks * threshold), SLOW_CALL)
        return self.pace.per_step * self.dealer.grain / threshold

    def advance_chains(
        self, goal: int, *, reject: bool, tick: Callable[[], None], until: Callable[[], bool]
    ) -> None:
        """Deal whole chains, and enter each job, up to the goal or until told to stop dealing."""
        ledger, dealer, node = self._ledger, self.dealer, self._ledger.node
        kept_from = None if ledger.is_warming_up else ledger.step_of(0)

        def next_job(rank: int) -> Dealt | None:
            dealer.singly = self.is_wary
            if kept_from is None:
                job = dealer.take(rank, goal)
            else:
                limit = min(goal, ledger.ring_limit())
                job = dealer.take(rank, limit, node.block * node.thin, kept_from)
            if job is None:
                return None
            order = Advance(job, kept_from, reject, rank not in self._have_shared)
            self._have_shared.add(rank)
            message = pack(order)
            if not self._with_root[rank]:
                message += join(node.workspace(order).inputs(order.with_shared))
            what = f"chain {job.first} at step {job.step}"
            return Dealt(order, message, 0.9 * dealer.expected(rank, job), lambda: what)

        def deal() -> None:
            if not until():
                self.crew.deal(next_job, ask_each=dealer.static)
                if kept_from is not None:
                    ledger.write_full_blocks()  # While the ranks fill the other block.
                    self.crew.deal(next_job, ask_each=dealer.static)

        dealer.begin(ledger.steps, goal)
        for rank, order, reply, payload in self.exchange(deal, tick):
            node.window.sync()
            if not self._with_root[rank]:
                scatter(payload, node.workspace(order).outputs())
            dealer.finish(rank, order.job, reply.seconds, reply.done)
            ledger.enter(rank, reply)

    def exchange(
        self, deal: Callable[[], None], tick: Callable[[], None]
    ) -> Iterator[tuple[int, Any, Reply, memoryview]]:
        """Yield each job's rank, ticket, reply and arrays, until `deal` leaves no job out."""
        while True:
            self.raise_if_stopped()
            deal()
            if not self.crew.out:
                return
            tick()
            self._name_silent_ranks()
            for rank, ticket, message in self.crew.collect(_TICK):
                # The signal that stops us may have killed a simulator: drop what came with it.
                self.raise_if_stopped()
                reply, payload = unpack(message)
                if reply.error is not None:
                    raise ModelError(reply.error)
                self._time(rank, reply)
                yield rank, ticket, reply, payload

    def _time(self, rank: int, reply: Reply) -> None:
        self._usual_job = max(0.9 * self._usual_job, reply.seconds)
        if reply.tally.calls:
            self.pace.add(reply.seconds, reply.tally.calls, fading=0.8)
        self._jobs_done[rank] += 1
        self._wary_calls -= reply.tally.calls
        if reply.longest > SLOW_CALL and self._jobs_done[rank] > _COMPILING_JOBS:
            self._wary_calls = max(self._wary_calls, _WARY_CALLS * min(reply.longest, 60))

    def _name_silent_ranks(self) -> None:
        now = time.monotonic()
        if now < self._next_roll_call:
            return
        self._next_roll_call = now + 1
        unusual = max(_SILENT_SECONDS, _SILENT_FACTOR * self._usual_job or _SILENT_FIRST)
        for rank, (job, since) in self.crew.out.items():
            if now - since > unusual and (rank, since) not in self._named_silent:
                self._named_silent.add((rank, since))
                self._progress.note(
                    f"note: rank {rank} has been silent for {now - since:.0f} s, on "
                    f"{job.describe()}; --timeout ends evaluations that hang"
                )
