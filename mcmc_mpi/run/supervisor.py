"""Chooses where a rank's jobs run, and recovers from evaluations that hang or crash."""

import sys
import time

from mcmc_mpi.arrays import Floats, join, rows, scatter
from mcmc_mpi.errors import InputError, ModelError
from mcmc_mpi.model.evaluator import IDLE
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel.runners import ChildDied, ChildRunner, Message, Runner, ThreadRunner
from mcmc_mpi.run.jobs import Order, Reply, Stepper

SLOW_CALL = 0.1  # Seconds. A slower Python model moves to a child process.
# These start threads or hold devices, which a forked child does not inherit.
_UNSAFE_TO_FORK = ("jax", "tensorflow", "torch", "cupy", "juliacall", "jpype", "petsc4py")


def may_isolate(model: Model, timeout: float | None) -> bool:
    if timeout is not None and model.isolate is False:
        raise InputError("--timeout needs a child process, but the model says isolate=False")
    if timeout is not None or model.isolate is not None:
        return model.isolate is not False
    parallel = sys.modules.get("numba.np.ufunc.parallel")
    if getattr(parallel, "_is_initialized", False):
        return False
    return not any(name in sys.modules for name in _UNSAFE_TO_FORK)


class Supervisor:
    """A `Runner`. Linked models release the GIL, so a thread serves; others may need a child."""

    def __init__(self, stepper: Stepper, timeout: float | None, unattended: bool) -> None:
        evaluator = stepper.evaluator
        self._stepper, self._timeout = stepper, timeout
        self._may_isolate = may_isolate(evaluator.model, timeout) and not evaluator.is_linked
        wanted = unattended or timeout is not None or bool(evaluator.model.isolate)
        self._isolated = self._may_isolate and wanted
        self._program = evaluator.model.program
        self._runner: Runner | None = None
        self._order: Message = b""
        self._rows_before = b""
        self._watched = IDLE, 0.0
        self.abandoned = False  # A thread is still inside the model.

    def start(self, order: Message) -> None:
        self._stepper.matrix.window.sync()
        self._order = order
        if self._isolated:
            self._rows_before = join(self._rows())
        self._launch()

    def _rows(self) -> list[Floats]:
        chains = Order.unpack(self._order)[0].job.chains
        return list(rows(self._stepper.matrix.chains, chains).values())

    def _launch(self) -> None:
        self._stepper.evaluator.call_under_way[0] = IDLE
        self._watched = IDLE, 0.0
        if self._runner is None:
            if self._program is not None:
                self._program.open()
            self._runner = (ChildRunner if self._isolated else ThreadRunner)(self._stepper)
        self._runner.start(self._order)

    def poll(self, timeout: float) -> Message | None:
        assert self._runner is not None
        try:
            reply = self._runner.poll(min(timeout, (self._timeout or 1e9) / 10))
        except ChildDied as death:
            self._retry_without(self._stepper.evaluator.call_under_way[0], str(death))
            return None
        if reply is None:
            self._watch()
            return None
        self._stepper.lost = {}
        self._stepper.matrix.window.sync()
        if self._may_isolate and not self._isolated:
            done = Reply.unpack(reply)[0]
            if done.seconds > SLOW_CALL * done.tally.calls > 0:
                self._close_runner()
                self._isolated = True
        return reply

    def _watch(self) -> None:
        call, now = self._stepper.evaluator.call_under_way[0], time.monotonic()
        if call != self._watched[0]:
            self._watched = call, now
        elif self._timeout is not None and call != IDLE and now - self._watched[1] > self._timeout:
            self._retry_without(call, f"The call took longer than --timeout {self._timeout:g}.")

    def _retry_without(self, call: int, cause: str) -> None:
        """Run the job again in a new child, where that call fails instead of being made."""
        self._close_runner()
        if call == IDLE:
            raise ModelError(cause)
        if self._program is not None:
            cause += f" {self._program.keep_failure()}"
        self._stepper.lost[call] = cause
        scatter(self._rows_before, self._rows())  # The child had moved them.
        self._launch()

    def _close_runner(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.close()
        self.abandoned |= isinstance(runner, ThreadRunner) and runner.thread.is_alive()

    def close(self) -> None:
        self._stepper.evaluator.cancelled = True
        self._close_runner()
        if self._program is not None:
            self._program.close()
