"""Turns signals and the time limit into a reason to stop, which the loop asks for."""

import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Self

from mcmc_mpi.errors import Interrupted
from mcmc_mpi.parallel.runners import STOP_SIGNALS
from mcmc_mpi.parallel.world import World

_PATIENCE = 3.0  # Seconds that several ranks get to reach the loop and stop in good order.
_SECOND_CTRL_C = 10.0


class Interrupts:
    def __init__(self, began: float | None = None) -> None:
        self.began = time.monotonic() if began is None else began
        # Set outside the loop, where nothing asks and there is nothing to save.
        self.unwatched: World | None = None
        self._deadline = float("inf")
        self._signal: tuple[str, float] | None = None
        self._usual: dict[signal.Signals, Any] = {}
        self._reminder: threading.Timer | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        self.unwatched = None
        if self._reminder is not None:
            self._reminder.cancel()
            self._reminder.join()
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = name, since = self._signal or (signal.Signals(number).name, time.monotonic())
        waited, world = time.monotonic() - since, self.unwatched
        if world is None:
            if number == signal.SIGINT and waited > _SECOND_CTRL_C:
                raise KeyboardInterrupt  # The first one was not heard.
        elif world.size == 1:
            self.unwatched = None
            raise Interrupted(f"stopped by {name}")
        elif waited >= _PATIENCE:
            if world.is_root:
                print(f"stopped by {name}", file=sys.stderr)
            world.abort(Interrupted.status)
        elif self._reminder is None:
            arguments = threading.get_ident(), number
            self._reminder = threading.Timer(_PATIENCE, signal.pthread_kill, arguments)
            self._reminder.start()

    def limit_time(self, seconds: float) -> None:
        """Leave time to save and exit."""
        self._deadline = self.began + seconds - min(seconds / 4, 1 + seconds / 50, 30)

    def reason(self) -> str | None:
        if self._signal is not None:
            return self._signal[0]
        return "--max-time" if time.monotonic() > self._deadline else None
