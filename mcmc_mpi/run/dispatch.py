"""Rank 0 brings all chains to one step: it deals jobs, gathers replies and saves meanwhile."""

import time
from collections.abc import Callable, Iterator

from mcmc_mpi.arrays import Ints, join, scatter
from mcmc_mpi.errors import Interrupted, ModelError
from mcmc_mpi.parallel.crew import Crew
from mcmc_mpi.parallel.dealing import Job
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.jobs import NOT_KEEPING, Order, Reply
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.progress import Progress

_TICK = 0.05
_SILENT_FACTOR, _SILENT_SECONDS, _SILENT_FIRST = 10, 10.0, 600.0


class Dispatcher:
    def __init__(
        self,
        crew: Crew,
        ledger: Ledger,
        interrupts: Interrupts,
        progress: Progress,
        with_root: list[bool],
    ) -> None:
        self.crew, self._ledger, self.interrupts, self._progress = (
            crew,
            ledger,
            interrupts,
            progress,
        )
        self._with_root = with_root  # By rank: whether it shares rank 0's matrix.
        self._have_shared: set[int] = set()
        self._orders: dict[int, Order] = {}
        self._usual_job = 0.0
        self._named_silent: set[tuple[int, float]] = set()
        self._next_roll_call = 0.0

    def publish(self) -> None:
        self._ledger.publish()
        self._have_shared.clear()

    def raise_if_stopped(self) -> None:
        if reason := self.interrupts.reason() or self.crew.stop_request:
            raise Interrupted(f"stopped by {reason}")

    def run(
        self, kind: int, steps: Ints, goal: int, *, reject: bool, tick: Callable[[], None]
    ) -> Iterator[tuple[int, Reply]]:
        """Yield each finished job, whose results are then in the matrix, until the goal."""
        ledger, crew, matrix = self._ledger, self.crew, self._ledger.matrix
        kept_from = ledger.status.warmup_steps
        if steps is not ledger.steps or kept_from is None:
            kept_from = NOT_KEEPING

        def order_for(rank: int, job: Job) -> bytes:
            order = Order(job, kind, kept_from, reject, rank not in self._have_shared)
            self._orders[rank] = order
            self._have_shared.add(rank)
            if self._with_root[rank]:
                return order.pack()
            return order.pack() + join(matrix.workspace(order).inputs(order.with_shared))

        def deal() -> None:
            if kept_from == NOT_KEEPING:
                crew.deal(order_for, goal)
            else:
                limit = min(goal, ledger.ring_limit())
                crew.deal(order_for, limit, matrix.block * matrix.thin, kept_from)

        crew.dealer.begin(steps, goal)
        while True:
            self.raise_if_stopped()
            deal()
            if kept_from != NOT_KEEPING:
                ledger.write_full_blocks()  # While the ranks fill the other block.
                deal()
            if not crew.out:
                return
            tick()
            self._name_silent_ranks()
            for rank, job, message in crew.collect(_TICK):
                # The signal that stops us may have killed a simulator: drop what came with it.
                self.raise_if_stopped()
                yield rank, self._receive(rank, job, message)

    def _receive(self, rank: int, job: Job, message: bytes | bytearray) -> Reply:
        reply, payload = Reply.unpack(message)
        if reply.error is not None:
            raise ModelError(reply.error)
        matrix = self._ledger.matrix
        matrix.window.sync()
        if not self._with_root[rank]:
            scatter(payload, matrix.workspace(self._orders[rank]).outputs())
        self.crew.dealer.finish(rank, job, reply.seconds, reply.done)
        self._usual_job = max(0.9 * self._usual_job, reply.seconds)
        return reply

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
                    f"note: rank {rank} has been silent for {now - since:.0f} s, on chain "
                    f"{job.first} at step {job.step}; --timeout ends evaluations that hang"
                )
