"""Run a command so that a signal ends it at once and cleanly."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from mcmc_mpi.parallel import launcher

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_TIME_TO_TIDY = 1.0  # Seconds.


def command() -> contextlib.AbstractContextManager[None]:
    """There is nothing to save, so a signal just exits.

    An exception could be swallowed inside an import or the compiler, or leave ranks waiting.
    """
    return _handling(_exit)


def blocking() -> contextlib.AbstractContextManager[None]:
    """For a call that may wait in C for ever, where no handler of Python's would run."""
    return _handling(signal.SIG_DFL)


def awaiting_output() -> contextlib.AbstractContextManager[None]:
    """Once one rank has gone the launcher kills rank 0, which must first remove its file."""

    def linger(number: int, _: object) -> None:
        time.sleep(_TIME_TO_TIDY * bool(launcher.launched_rank()))
        _exit(number)

    return _handling(linger)


@contextlib.contextmanager
def writing() -> Iterator[None]:
    """Here a signal unwinds first, which removes an unfinished file."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second one must not cut the tidying short.
            raise KeyboardInterrupt

    try:
        with _handling(unwind):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


def _exit(number: int, _: object = None) -> NoReturn:
    os._exit(128 + number)


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    usual = {}
    if threading.current_thread() is threading.main_thread():
        heard = [own for own in _SIGNALS if signal.getsignal(own) not in (signal.SIG_IGN, None)]
        usual = {number: signal.signal(number, handler) for number in heard}
    try:
        yield
    finally:
        for number, before in usual.items():
            signal.signal(number, before)
