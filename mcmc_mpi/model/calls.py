"""Calls a Python model so that a parent process can watch, and need not repeat, the calls."""

import contextlib
import io
import mmap
import pickle
from collections.abc import Callable
from typing import Any

from numba.core import event

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.data import user_traceback

IDLE = -1
_UNDER_WAY, _COMPILING, _JOURNAL_END = range(3)
_JOURNAL_BYTES = 2**25


class FailedCall(Exception):
    """Stands in for a call that failed elsewhere. Its text is the whole description."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, FailedCall) else user_traceback(error)


class Calls:
    """Numbers the calls of one job. What a parent needs is in memory that a fork shares."""

    def __init__(self, function: Callable[..., Any], data: Any) -> None:
        self.function: Callable[[Floats], Any] = (
            function if data is None else lambda x: function(x, data)
        )
        self.cancelled = False
        self._shown = memoryview(mmap.mmap(-1, 24)).cast("q")
        self._journal = mmap.mmap(-1, _JOURNAL_BYTES)
        self.begin({}, journal=False)

    def begin(self, known: dict[int, Any], *, journal: bool) -> None:
        """`known` has the outcomes, by number, from a try of this job whose process died."""
        self._next, self._known, self._journalling = 0, known, journal
        self._last_known = max(known, default=-1)
        self.reset()

    def reset(self) -> None:
        self._shown[_UNDER_WAY] = IDLE
        self._shown[_COMPILING] = self._shown[_JOURNAL_END] = 0

    @property
    def replaying(self) -> bool:
        return self._next <= self._last_known

    @property
    def under_way(self) -> int:
        return self._shown[_UNDER_WAY]

    @property
    def compiling(self) -> bool:
        return self._shown[_COMPILING] > 0

    def rest(self) -> None:
        self._shown[_UNDER_WAY] = IDLE

    def call(self, x: Floats) -> Any:
        number = self._shown[_UNDER_WAY] = self._next
        self._next = number + 1
        if self.cancelled:
            raise FailedCall("The run is stopping.")
        if number in self._known:
            if isinstance(self._known[number], FailedCall):
                raise self._known[number]
            return self._known[number]
        if not self._journalling:
            return self.function(x)
        try:
            result = self.function(x)
        except BaseException as error:
            self._write(number, FailedCall(describe(error)))
            raise
        self._write(number, result)
        return result

    def _write(self, number: int, outcome: Any) -> None:
        start = self._shown[_JOURNAL_END]
        try:
            entry = pickle.dumps((number, outcome))
            self._journal[start : start + len(entry)] = entry
        except Exception:  # The journal is full, or it is no number: these calls are repeated.
            self._journalling = False
        else:
            self._shown[_JOURNAL_END] = start + len(entry)

    def outcomes(self) -> dict[int, Any]:
        """In the parent: what the child's calls gave before it died."""
        entries, found = io.BytesIO(self._journal[: self._shown[_JOURNAL_END]]), []
        with contextlib.suppress(EOFError):
            while True:
                found.append(pickle.load(entries))
        return dict(found)

    def showing_compilation(self) -> contextlib.AbstractContextManager[Any]:
        """A model's `njit` helpers compile in its first call, which a time limit must not count."""
        shown = self._shown

        class Listener(event.Listener):  # type: ignore[misc]
            def on_start(self, _: Any) -> None:
                shown[_COMPILING] += 1

            def on_end(self, _: Any) -> None:
                shown[_COMPILING] -= 1

        manager: contextlib.AbstractContextManager[Any]
        manager = event.install_listener("numba:compiler_lock", Listener())
        return manager
