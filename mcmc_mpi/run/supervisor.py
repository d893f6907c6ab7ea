"""Chooses where a rank's jobs run, and recovers from evaluations that hang or crash."""

import contextlib
import sys
import threading
import time

import psutil

from mcmc_mpi.arrays import Floats, join, rows, scatter
from mcmc_mpi.errors import InputError, ModelError
from mcmc_mpi.model.calls import IDLE, FailedCall
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel.runners import (
    ChildDied,
    ChildRunner,
    InlineRunner,
    Message,
    Runner,
    ThreadRunner,
    kill_all,
)
from mcmc_mpi.run.jobs import Order, Reply
from mcmc_mpi.run.stepper import OVERDUE, Stepper

SLOW_CALL = 0.1  # Seconds. A slower Python model moves to a child process.
# These start threads or hold devices, which a forked child does not inherit.
_UNSAFE_TO_FORK = ("jax", "tensorflow", "torch", "cupy", "juliacall", "jpype", "petsc4py")
_HARMLESS_THREADS = ("ipykernel", "IPython", "tqdm")


def may_isolate(model: Model, timeout: float | None) -> bool:
    if timeout is not None and model.isolate is False:
        raise InputError("--timeout needs a child process, but the model says isolate=False")
    if timeout is not None or model.isolate is not None:
        return model.isolate is not False
    numba_pool = getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False)
    libraries = any(name in sys.modules for name in _UNSAFE_TO_FORK)
    return not (numba_pool or libraries or any(map(_may_serve_model, threading.enumerate())))


def _may_serve_model(thread: threading.Thread) -> bool:
    """A pool that the model made at import would wait for ever in a child."""
    ours = thread in (threading.main_thread(), threading.current_thread())
    ours |= thread.name.startswith("mcmc_mpi")
    harmless = type(thread).__module__.startswith(_HARMLESS_THREADS)
    return not (ours or harmless or isinstance(thread, threading.Timer))


class Supervisor:
    """A `Runner`. A linked model releases the GIL, so a thread serves it. Others run in a child
    process, or else in a thread where the rank has messages to answer, or else inline.
    """

    def __init__(
        self, stepper: Stepper, timeout: float | None, *, isolate: bool, alone: bool
    ) -> None:
        self._stepper, self._timeout, self._evaluator = stepper, timeout, stepper.evaluator
        model, linked = self._evaluator.model, self._evaluator.is_linked
        self._calls, self._program = self._evaluator.calls, model.program
        self._may_isolate = may_isolate(model, timeout) and not linked
        self._isolated = self._may_isolate and (isolate or bool(timeout or model.isolate))
        self._inline = alone and not linked
        self._others = set() if self._isolated or linked else _descendants()
        self._runner: Runner | None = None
        self._order: Message = b""
        self._rows_before = b""
        self._since = 0.0
        self._watched = IDLE, 0.0
        self._cut_short = False  # A stop came in the middle of a call in this process.
        self.abandoned = False  # A thread is still inside the model.

    def start(self, order: Message) -> None:
        self._stepper.matrix.window.sync()
        self._order, self._since = order, time.monotonic()
        if self._isolated:
            self._rows_before = join(self._rows())
        self._launch()

    def _rows(self) -> list[Floats]:
        chains = Order.unpack(self._order)[0].job.chains
        return list(rows(self._stepper.matrix.chains, chains).values())

    def _launch(self) -> None:
        self._calls.reset()
        self._watched = IDLE, 0.0
        if self._runner is None:
            if self._program is not None:
                self._program.open()
            if self._isolated:
                self._runner = ChildRunner(self._work_in_child)
            else:
                self._runner = (InlineRunner if self._inline else ThreadRunner)(self._stepper)
        self._runner.start(self._order)

    def _work_in_child(self, order: Message) -> bytes:
        with self._calls.showing_compilation() if self._timeout else contextlib.nullcontext():
            return self._stepper(order, in_child=True)

    def poll(self, timeout: float) -> Message | None:
        assert self._runner is not None
        try:
            reply = self._runner.poll(min(timeout, (self._timeout or 1e9) / 10))
        except ChildDied as death:
            self._retry_without(self._calls.under_way, str(death))
            return None
        if reply is None:
            self._watch()
            return None
        self._stepper.known = {}
        self._stepper.matrix.window.sync()
        if self._may_isolate and not self._isolated:
            done = Reply.unpack(reply)[0]
            if done.seconds > SLOW_CALL * done.tally.calls > 0:
                self._close_runner()
                self._isolated = may_isolate(self._evaluator.model, None)
        return reply

    def _watch(self) -> None:
        call, now = self._calls.under_way, time.monotonic()
        if self._evaluator.is_linked and now - self._since > OVERDUE:
            self._evaluator.hurry()  # Python calls watch the clock themselves.
        if call != self._watched[0] or self._calls.compiling:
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
        self._stepper.known |= self._calls.outcomes() | {call: FailedCall(cause)}
        scatter(self._rows_before, self._rows())  # The child had moved them.
        self._launch()

    def interrupt(self) -> None:
        """From a signal handler. An inline call is ended as Ctrl-C would end it."""
        if isinstance(self._runner, InlineRunner) and not self._calls.cancelled:
            self._calls.cancelled = True
            if self._calls.under_way != IDLE:
                self._cut_short = True
                raise KeyboardInterrupt

    def _close_runner(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.close()
        self.abandoned |= isinstance(runner, ThreadRunner) and runner.thread.is_alive()

    def close(self) -> None:
        self._calls.cancelled = True
        self._evaluator.hurry()
        self._close_runner()
        if (self._cut_short or self.abandoned) and not self._evaluator.is_linked:
            kill_all(_descendants() - self._others)
        if self._program is not None:
            self._program.close()


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))
