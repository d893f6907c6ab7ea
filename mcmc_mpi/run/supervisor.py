"""Chooses where a rank's jobs run, and moves them where that place turns out wrong."""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator

import numpy as np

from mcmc_mpi.errors import InputError
from mcmc_mpi.model.calls import IDLE
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.runners import InlineRunner, Message, Runner, ThreadRunner
from mcmc_mpi.parallel.world import World
from mcmc_mpi.processes import descendants, kill_all
from mcmc_mpi.run.child import ChildRunner, Unfit
from mcmc_mpi.run.isolation import Route
from mcmc_mpi.run.jobs import NodeCopy, Reply, unpack
from mcmc_mpi.run.resume import LOOSELY, agree
from mcmc_mpi.run.stepper import OVERDUE, Stepper

SLOW_CALL = 0.1  # Seconds. A slower Python model moves to a process of its own.
_CHANCES = 3  # The original may fail now and then where its copy did not.
_REMEDY = (
    "Build the Model in a file of its own that does not use MPI, with all its set-up at import, "
    "and import it from there; see docs/models.md"
)


class Supervisor:
    """A `Runner`. A linked model releases the GIL, so a thread serves it. Others run in a child
    process, or else in a thread where the rank has messages to answer, or else inline.
    """

    def __init__(
        self,
        world: World,
        stepper: Stepper,
        node: NodeCopy,
        timeout: float | None,
        routes: Iterator[Route],
        reasons: list[str],
        say: Callable[[str], None],
    ) -> None:
        self._stepper, self._timeout, self._evaluator = stepper, timeout, stepper.evaluator
        self._node, self._routes, self._reasons, self._say = node, routes, reasons, say
        self._model, self._calls = self._evaluator.model, self._evaluator.calls
        linked, in_rank = self._evaluator.is_linked, self._model.isolate is False
        self._may_isolate = not (linked or in_rank)
        self._inline = world.size == 1 and not linked
        # The model may call MPI, which not every library allows from a second thread.
        self._inline |= (in_rank or not linked) and not world.allows_threads
        self._runner: Runner | None = None
        self._others = set() if linked else descendants()
        self._unchecked: set[bool] = set()  # Whether finite, of outcomes to compare in a copy.
        self._demanded = timeout is not None or bool(self._model.isolate)
        self._self_contained, self._lost_here = True, itertools.count(1)
        self._order: Message | None = None
        self._since = 0.0
        self._stopping = self._calling_here = False
        self._cut_short = False  # A stop came in the middle of a call in this process.
        self.abandoned = False  # A thread is still inside the model.

    @property
    def is_isolated(self) -> bool:
        return isinstance(self._runner, ChildRunner)

    def isolate(self) -> None:
        """Move to the next way that is left to give the model a process of its own."""
        if not self._may_isolate:
            return
        self._close_runner()
        if route := next(self._routes, None):
            self._runner = ChildRunner(
                route,
                self._node,
                self._timeout,
                self._model.program,
                lambda: self._stopping,
            )
            self._unchecked = {True, False} if route.is_copy and not self._model.noisy else set()
            self._self_contained = route.self_contained
            return
        self._may_isolate, why = False, self._why()
        if self._demanded:
            raise InputError(f"the model needs a process of its own, but {why}. {_REMEDY}")
        self._say(f"note: the model runs in the rank's process, where a crash ends the run: {why}")

    def start(self, order: Message) -> None:
        self._node.window.sync()
        self._order, self._since = order, time.monotonic()
        if self._runner is None:
            self._runner = (InlineRunner if self._inline else ThreadRunner)(self._work_here)
        self._runner.start(order)

    def _work_here(self, message: Message) -> Message:
        order = self._node.receive(message)
        return self._stepper(order) + self._node.results(order)

    def poll(self, timeout: float) -> Message | None:
        runner = self._runner
        assert runner is not None and self._order is not None
        try:
            self._calling_here = isinstance(runner, InlineRunner)
            reply = runner.poll(timeout)
            if reply is not None and isinstance(runner, ChildRunner):
                if self._unchecked:
                    self._check_copy(unpack(reply)[0], crashed=bool(runner.known))
                reply = runner.deliver(reply)
        except Unfit as unfit:
            self._reasons.append(str(unfit))
            self.isolate()
            self.start(self._order)
            return None
        finally:
            self._calling_here = False
        if reply is None:
            if self._evaluator.is_linked and time.monotonic() - self._since > OVERDUE:
                self._evaluator.hurry()  # Python calls watch the clock themselves.
            return None
        self._node.window.sync()
        if self._may_isolate and not self.is_isolated and not self._stopping:
            done = unpack(reply)[0]
            if done.seconds > SLOW_CALL * done.tally.calls > 0 and not done.error:
                self.isolate()
        return reply

    def _check_copy(self, reply: Reply, *, crashed: bool) -> None:
        """Ask the original for the copy's first finite value, and for its first other outcome."""
        seen = [one for one in reply.witnesses if one.kind != "lost"]
        pairs = [(one.parameters, one.log_likelihood) for one in seen]
        # A failure may be chance, so it counts only where the rank itself can take over.
        if not self._demanded:
            if not crashed:
                pairs += [(one.parameters, -math.inf) for one in reply.incidents]
            elif reply.error and not self._self_contained:
                raise Unfit("its copy crashed before it gave any value")
        for x, there in sorted(pairs, key=lambda pair: -pair[1]):
            finite = there > -math.inf
            if finite not in self._unchecked:
                continue
            here = self._ask_original(x)
            self._unchecked.discard(False)
            if math.isnan(here) and (not finite or next(self._lost_here) < _CHANCES):
                continue
            if not (agree(here, there, LOOSELY) or self._stopping):
                raise Unfit(f"its copy gives a log-likelihood of {there:.10g}, not {here:.10g}")
            if finite and there:  # 0 proves little.
                self._unchecked.clear()

    def _ask_original(self, x: list[float]) -> float:
        usual, self._calling_here = dict(os.environ), True
        launcher.forget_launcher()  # As for the copy: the model may start programs that use MPI.
        try:
            return self._stepper.log_likelihood_at(np.array(x))
        finally:
            os.environ.update(usual)

    def interrupt(self) -> None:
        """From a signal handler. A call in this very thread is ended as Ctrl-C would end it."""
        self._stopping = True
        if self._calling_here and not self._calls.cancelled:
            self._calls.cancelled = True
            self._evaluator.hurry()
            if self._calls.log.under_way != IDLE:
                self._cut_short = True
                raise KeyboardInterrupt

    def explain_exit(self) -> str:
        x, in_call = self._calls.latest, self._calls.log.under_way != IDLE
        where = f", at {self._model.show(x)}" if in_call and x is not None and x.ndim == 1 else ""
        advice = "With Model(isolate=True) and --on-error reject it would be one failed call"
        if self._reasons:
            advice = f"It had no process of its own: {self._why()}. {_REMEDY}"
        return f"{where}. Saved work is intact. {advice}"

    def _why(self) -> str:
        return "; ".join(dict.fromkeys(self._reasons))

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
            kill_all(descendants() - self._others)
