"""Turns signals and the time limit into a reason to stop, which the loop asks for."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

from mcmc_mpi.errors import Interrupted
from mcmc_mpi.parallel.runners import STOP_SIGNALS


class Interrupts:
    def __init__(self, began: float | None = None) -> None:
        self.began = time.monotonic() if began is None else began
        self.at_once = False  # While there is nothing to save and no other rank to tell.
        self._deadline = float("inf")
        self._signal: tuple[str, float] | None = None
        self._usual: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._usual = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or (signal.Signals(number).name, time.monotonic())
        if number == signal.SIGINT and time.monotonic() - self._signal[1] > 10:
            raise KeyboardInterrupt  # The first one was not heard.
        if self.at_once:
            self.at_once = False
            raise Interrupted(f"stopped by {self._signal[0]} before sampling began")

    def limit_time(self, seconds: float) -> None:
        """Leave time to save and exit."""
        self._deadline = self.began + seconds - min(seconds / 4, 1 + seconds / 50, 30)

    def reason(self) -> str | None:
        if self._signal is not None:
            return self._signal[0]
        return "--max-time" if time.monotonic() > self._deadline else None
