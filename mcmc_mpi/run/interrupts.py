"""Turns signals and the time limit into a reason to stop, which the loop asks for."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Self

from mcmc_mpi.errors import Interrupted
from mcmc_mpi.parallel.world import World
from mcmc_mpi.processes import STOP_SIGNALS

_PATIENCE = 3.0  # Seconds that several ranks get to reach the loop and stop in good order.
_SECOND_CTRL_C = 10.0
_listening: "list[Interrupts]" = []
_forking = threading.local()


class Interrupts:
    def __init__(self, began: float | None = None) -> None:
        self.began = time.monotonic() if began is None else began
        # Set outside the loop, where nothing asks and there is nothing to save.
        self.unwatched: World | None = None
        self.on_signal: Callable[[], None] = lambda: None  # Called within the loop.
        self._signal: tuple[str, float] | None = None
        self._at_once = False
        self._usual: dict[signal.Signals, Any] = {}
        self._timers: dict[str, threading.Timer] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
            _listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.unwatched, self.on_signal = None, lambda: None
        for timer in list(self._timers.values()):
            timer.cancel()
            timer.join()
        self.stop_listening()

    def stop_listening(self) -> None:
        if self not in _listening:
            return
        _listening.remove(self)
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = name, since = self._signal or (signal.Signals(number).name, time.monotonic())
        waited, world = time.monotonic() - since, self.unwatched
        if world is None:
            if number == signal.SIGINT and waited > _SECOND_CTRL_C:
                raise KeyboardInterrupt  # The first one was not heard.
            self.on_signal()
            if self._at_once:
                self._at_once = False
                raise Interrupted(f"stopped by {name}")
        elif world.size == 1:
            self.unwatched = None
            raise Interrupted(f"stopped by {name}")
        elif waited >= _PATIENCE:
            if world.is_root:
                print(f"stopped by {name}", file=sys.stderr)
            else:
                time.sleep(1)  # Rank 0 may have the signal too, and one abort is enough.
            world.abort(Interrupted.status)
        else:
            self._stop_after(_PATIENCE, name)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """For long work that never asks, and can be undone: a stop raises wherever it is."""
        try:
            self._at_once = True
            if self._signal is None:
                yield
        finally:
            self._at_once = False
            if self._signal is not None:  # Also where the work has swallowed the first one.
                raise Interrupted(f"stopped by {self._signal[0]}")

    def limit_time(self, seconds: float) -> None:
        """Leave time to save and exit."""
        deadline = self.began + seconds - min(seconds / 4, 1 + seconds / 50, 30)
        self._stop_after(deadline - time.monotonic(), "--max-time", name="limit")

    def _stop_after(self, seconds: float, reason: str, name: str = "reminder") -> None:
        def stop() -> None:
            self._signal = self._signal or (reason, time.monotonic())
            if self._usual:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

        if name not in self._timers:
            self._timers[name] = threading.Timer(min(seconds, threading.TIMEOUT_MAX), stop)
            self._timers[name].start()

    def reason(self) -> str | None:
        return None if self._signal is None else self._signal[0]


# A model's own forks, such as a pool's, must die of these signals as usual. One that comes
# before the child has its handlers back would be lost, so they wait meanwhile.
def _hold_signals() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS) if _listening else None


def _release_signals() -> None:
    if _forking.mask is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _give_back_signals() -> None:
    for interrupts in _listening[::-1]:
        interrupts.stop_listening()
    _release_signals()


os.register_at_fork(
    before=_hold_signals, after_in_parent=_release_signals, after_in_child=_give_back_signals
)
