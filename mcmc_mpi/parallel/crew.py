"""The master-worker exchange. Rank 0 gives orders, to itself too, and collects the replies."""

import heapq
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mcmc_mpi.errors import OUR_ERRORS, RunError
from mcmc_mpi.parallel.runners import Message, Runner
from mcmc_mpi.parallel.world import World, pause_after

# A message's last byte says what it is.
_JOB, _DISMISS, _DISMISSED, _STOP_REQUEST, _BROKEN = (bytes([kind]) for kind in range(5))
_ROOT_PAUSE = 0.001
_WORKER_PAUSE = 0.05  # How soon a busy worker notices a dismissal or a signal.
_FEW_RANKS = 8
_PATIENCE = 3.0  # Seconds that a dismissed rank has to answer.


class Dealt(NamedTuple):
    """A job on its way."""

    ticket: Any  # Comes back with the reply.
    order: bytes
    earliest: float  # The seconds before which no reply is likely.
    describe: Callable[[], str] = str


class Crew:
    """Rank 0's side."""

    def __init__(self, world: World, runner: Runner) -> None:
        self._world, self._runner = world, runner
        self.out: dict[int, tuple[Dealt, float]] = {}  # Rank -> its job, and when it got it.
        self.stop_request: str | None = None
        self._idle = list(range(world.size))  # A heap.

    def deal(self, next_job: Callable[[int], Dealt | None], *, ask_each: bool = False) -> None:
        """Give each idle rank a job, up to the first for which there is none."""
        # Rank 0 comes first: its replies need no message. It starts last, to hold up no other.
        own, unserved = None, []
        while self._idle:
            rank = heapq.heappop(self._idle)
            if (job := next_job(rank)) is None:
                unserved.append(rank)
                if ask_each:
                    continue
                break
            self.out[rank] = job, time.monotonic()
            if rank == 0:
                own = job.order
            else:
                self._world.send(rank, job.order + _JOB)
        for rank in unserved:
            heapq.heappush(self._idle, rank)
        if own is not None:
            self._runner.start(own)

    def collect(self, timeout: float) -> Iterator[tuple[int, Any, Message]]:
        """Wait for replies, and yield all that have come, with their ranks and tickets."""
        began, pause = time.monotonic(), 0.0
        due = self._next_reply_due()
        while True:
            replies = []
            if 0 not in self.out:
                time.sleep(pause)
            elif (reply := self._runner.poll(pause)) is not None:
                replies.append((0, reply))
            while received := self._world.receive():
                rank, message = received
                kind = bytes([message.pop()])
                if kind == _BROKEN:
                    raise RunError(f"on rank {rank}: {message.decode()}")
                if kind == _STOP_REQUEST:
                    self.stop_request = message.decode()
                else:
                    replies.append((rank, message))
            for rank, reply in replies:
                heapq.heappush(self._idle, rank)
                yield rank, self.out.pop(rank)[0].ticket, reply
            waited = time.monotonic() - began
            if replies or waited >= timeout:
                return
            alone = len(self.out) == 1 and 0 in self.out
            early = min(due - time.monotonic(), _WORKER_PAUSE / 5)
            pause = timeout - waited if alone else max(early, pause_after(waited, _ROOT_PAUSE))

    def _next_reply_due(self) -> float:
        """Looking for messages takes from rank 0's own work, so look seldom until then."""
        if len(self.out) > _FEW_RANKS:
            return 0.0
        times = (since + job.earliest for rank, (job, since) in self.out.items() if rank)
        return min(times, default=0.0)

    def dismiss(self, error: BaseException | None = None) -> None:
        """End every rank's `serve`. If one does not answer, report the error and abort."""
        waiting = set(range(1, self._world.size))
        for rank in waiting:
            self._world.send(rank, _DISMISS)
        self._runner.close()
        began = time.monotonic()
        while waiting:
            waited = time.monotonic() - began
            if received := self._world.receive():
                if received[1].endswith(_DISMISSED):
                    waiting.remove(received[0])
            elif error is not None and waited > _PATIENCE:
                print(f"{error}\nRank {min(waiting)} does not answer: aborting.", file=sys.stderr)
                self._world.abort(error.status if isinstance(error, OUR_ERRORS) else 1)
            else:
                time.sleep(pause_after(waited))


def serve(world: World, runner: Runner, wants_stop: Callable[[], str | None] = str) -> None:
    """The other ranks' side, until rank 0 dismisses them."""
    busy, muted, since = False, False, time.monotonic()
    while True:
        try:
            if received := world.receive():
                if bytes([received[1].pop()]) == _DISMISS:
                    break
                runner.start(received[1])
                busy = True
            reply = runner.poll(_WORKER_PAUSE) if busy and not muted else None
            if not muted and (reason := wants_stop()):
                # The same signal may have spoilt the reply, so it is dropped.
                world.send(0, reason.encode() + _STOP_REQUEST)
                muted = True
            elif reply is not None:
                world.send(0, bytes(reply) + _JOB)
                busy, since = False, time.monotonic()
            elif muted or not busy:
                time.sleep(pause_after(time.monotonic() - since))
        except Exception as error:
            text = str(error) if isinstance(error, OUR_ERRORS) else traceback.format_exc()
            world.send(0, text.encode() + _BROKEN)
            muted = True
    runner.close()
    world.send(0, _DISMISSED)
