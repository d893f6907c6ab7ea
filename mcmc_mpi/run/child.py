"""Runs a rank's jobs in the model's process, and recovers from calls that hang or crash."""

import contextlib
import pickle
import time
from collections.abc import Callable
from typing import Any

import psutil

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import ModelError
from mcmc_mpi.model.calls import IDLE, CallLog, FailedCall
from mcmc_mpi.model.external import External
from mcmc_mpi.parallel.keeper import ChildDied
from mcmc_mpi.parallel.runners import Message
from mcmc_mpi.parallel.windows import shapes_of
from mcmc_mpi.processes import SIGNAL_GRACE, is_stop_signal, memory_file
from mcmc_mpi.run.isolation import Route
from mcmc_mpi.run.jobs import Advance, JobFile, NodeCopy, Order
from mcmc_mpi.run.worker import KEEPING, READY

_LONGEST_LOOK = 0.05


class Unfit(Exception):
    """The model does not work in that process as it does in the rank's own."""


class ChildRunner:
    """A `Runner`. The child works on a copy of the job's rows, so its death spoils nothing."""

    def __init__(
        self,
        route: Route,
        node: NodeCopy,
        timeout: float | None,
        program: External | None,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._keepers, self._node, self._timeout = [route.keeper], node, timeout
        self._program, self._is_stopping = program, is_stopping
        self._log_file, self._job_file = memory_file(), memory_file()
        self._job = JobFile(self._job_file.fileno(), shapes_of(node.window.arrays), node.thin)
        self._log = CallLog(self._log_file.fileno())
        files = route.setup, self._log_file, self._job_file, route.data
        self._files = [file.fileno() for file in files if file]
        self._order: Order | None = None
        self.known: dict[int, Any] = {}  # The outcomes of this job's calls in children that died.
        self._ready = self._has_worked = self._has_shared = False
        self._watched, self._spent, self._looked = IDLE, 0.0, 0.0
        self._launch()

    def start(self, order: Message) -> None:
        self._order, self.known = self._node.receive(order), {}
        self._launch()

    def _launch(self) -> None:
        keeper, order = self._keepers[-1], self._order
        self._log.reset()
        self._watched = IDLE
        if not keeper.has_child:
            self._ready = len(self._keepers) > 1
            keeper.start_child([] if self._ready else self._files)
        if self._ready and order is not None:
            self._has_shared &= not self.known  # A child that died may have written anywhere.
            if isinstance(order, Advance):
                with_shared, self._has_shared = order.with_shared or not self._has_shared, True
                ours, theirs = self._node.workspace(order), self._job.workspace(order)
                _copy(ours.inputs(with_shared), theirs.inputs(with_shared))
            keeper.send(pickle.dumps((order, self.known)))

    def poll(self, timeout: float) -> Message | None:
        """A reply counts once it has been passed to `deliver`."""
        keeper = self._keepers[-1]
        if not keeper.has_child:  # The run is stopping.
            time.sleep(timeout)
            return None
        look = min(timeout, _LONGEST_LOOK, (self._timeout or 1e9) / 10)
        try:
            message = keeper.receive(look)
        except ChildDied as death:
            self._recover(death)
            return None
        if message is None:
            self._watch()
        elif self._ready:
            return message
        elif message in (READY, KEEPING):
            self._ready = self._has_worked = True
            self._keepers += [keeper.child_as_keeper()] if message == KEEPING else []
            self._launch()
        else:
            self._fail_to_start(message.decode())
        return None

    def deliver(self, reply: Message) -> Message:
        order = self._order
        assert order is not None
        if isinstance(order, Advance):
            _copy(self._job.workspace(order).outputs(), self._node.workspace(order).outputs())
        return reply + self._node.results(order)

    def _fail_to_start(self, cause: str) -> None:
        if self._has_worked:
            raise ModelError(f"the model's process could not be started again: {cause}")
        raise Unfit(f"it cannot be loaded in a new process: {cause}")

    def _recover(self, death: ChildDied) -> None:
        # A signal that is meant for the whole job may reach the child before its rank.
        deadline = time.monotonic() + SIGNAL_GRACE * is_stop_signal(death.returncode)
        while time.monotonic() < deadline and not self._is_stopping():
            time.sleep(0.01)
        if self._is_stopping():
            return
        if not self._ready:
            self._fail_to_start(str(death))
        self._retry_without(self._log.under_way, str(death))

    def _watch(self) -> None:
        if self._timeout is None:
            return
        call, now = self._log.under_way, time.monotonic()
        # A long gap between two looks is a suspension, which is not the model's time.
        gap, self._looked = min(now - self._looked, 2 * _LONGEST_LOOK, self._timeout / 5), now
        if call != self._watched or call == IDLE or self._log.compiling:
            self._watched, self._spent = call, 0.0
        elif not self._is_suspended():
            self._spent += gap
            if self._spent > self._timeout:
                self._keepers[-1].end_child()
                self._retry_without(call, f"The call took longer than --timeout {self._timeout:g}.")

    def _is_suspended(self) -> bool:
        with contextlib.suppress(psutil.Error, ValueError):
            return psutil.Process(self._keepers[-1].child_pid).status() in (psutil.STATUS_STOPPED,)
        return False

    def _retry_without(self, call: int, cause: str) -> None:
        """Run the job again in a new child, where that call fails instead of being made."""
        if call == IDLE:
            raise ModelError(cause)
        if self._program is not None:
            cause += f" {self._program.keep_failure()}"
        self.known |= self._log.outcomes() | {call: FailedCall(cause)}
        self._launch()

    def close(self) -> None:
        for keeper in reversed(self._keepers):
            keeper.close()
        self._log_file.close()
        self._job_file.close()


def _copy(sources: list[Floats], destinations: list[Floats]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        destination[...] = source
