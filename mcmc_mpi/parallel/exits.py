"""What happens when foreign code calls C's `exit`, as Fortran's STOP does."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn, Self

from mcmc_mpi.errors import RunError
from mcmc_mpi.parallel import launcher

_LIBC = ctypes.CDLL(None)
_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_GIL_PATIENCE = 10  # Seconds. An OpenMP thread may exit while another holds the GIL and waits.
_exit_now = os._exit


def skip_inherited_cleanup() -> None:
    """In a fork, `exit` must not run the parent's handlers: HDF5's would write to its files."""
    if hasattr(_LIBC, "on_exit"):
        _LIBC.on_exit(_LIBC["_exit"], None)
        _LIBC["__cxa_atexit"](_LIBC.fflush, None, None)  # The last one registered runs first.


class ExitGuard:
    """While it is entered, an exit of this process is reported and gets a failure's status."""

    _entered: "list[ExitGuard]" = []  # noqa: RUF012

    def __init__(self) -> None:
        self.explain: Callable[[], str] = str
        self.end: Callable[[int], object] = _die_visibly
        self._pid: int | None = None
        self._handler = _HANDLER(lambda _: self._report())
        self._key = ctypes.cast(self._handler, ctypes.c_void_p)

    def __enter__(self) -> Self:
        self._pid = os.getpid()
        self._entered.append(self)
        _LIBC["__cxa_atexit"](self._handler, None, self._key)
        _LIBC["__cxa_atexit"](_LIBC.alarm, ctypes.c_void_p(_GIL_PATIENCE), self._key)
        os._exit = _guarded_exit
        return self

    def __exit__(self, *_: object) -> None:
        if self in self._entered:
            self._pid = None
            self._entered.remove(self)
            # Handlers can only be removed by running them, and one of them sets the alarm.
            timer = signal.getitimer(signal.ITIMER_REAL)
            _LIBC["__cxa_finalize"](self._key)
            signal.setitimer(signal.ITIMER_REAL, *timer)
        if not self._entered:
            os._exit = _exit_now

    @classmethod
    def stand_down(cls) -> None:
        """For an exit that is meant."""
        for guard in cls._entered[::-1]:
            guard.__exit__()

    def _report(self) -> None:
        if self._pid != os.getpid():
            return
        self._pid = None
        _LIBC.fflush(None)
        with contextlib.suppress(OSError):
            text = "the model's code ended the process, as Fortran's STOP does"
            print(f"error: {text}{self.explain()}", file=sys.stderr)
            launcher.flush_output()
        self.end(RunError.status)
        _exit_now(RunError.status)


def _die_visibly(_: int) -> None:
    """MPICH's launcher overlooks an exit before MPI_Init, where the other ranks then wait."""
    if launcher.is_launched():
        time.sleep(0.2)  # It drops output that it has not yet passed on.
        os.kill(os.getpid(), signal.SIGKILL)


def _guarded_exit(status: int) -> NoReturn:
    for guard in ExitGuard._entered[-1:]:
        guard._report()
    _exit_now(status)


os.register_at_fork(after_in_child=ExitGuard.stand_down)
