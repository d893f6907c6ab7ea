"""Calls a Python model so that another process can watch, and need not repeat, the calls."""

import contextlib
import io
import mmap
import os
import pickle
from collections.abc import Callable
from typing import Any

from numba.core import event

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.data import user_traceback

IDLE = -1
_UNDER_WAY, _COMPILING, _JOURNAL_LENGTH = range(3)
_SHOWN_BYTES = 24
_JOURNAL_BYTES = 2**25


class FailedCall(Exception):
    """Stands in for a call that failed elsewhere. Its text is the whole description."""


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, FailedCall) else user_traceback(error)


class CallLog:
    """The call under way and the outcomes of a job's earlier ones. With a `file`, all can see."""

    def __init__(self, file: int = -1) -> None:
        self._file = file
        if file >= 0 and not os.fstat(file).st_size:
            os.ftruncate(file, _SHOWN_BYTES)
        self.shown = memoryview(mmap.mmap(file, _SHOWN_BYTES)).cast("q")
        self.reset()

    def reset(self) -> None:
        self.shown[_UNDER_WAY] = IDLE
        self.shown[_COMPILING] = self.shown[_JOURNAL_LENGTH] = 0

    @property
    def under_way(self) -> int:
        return self.shown[_UNDER_WAY]

    @property
    def compiling(self) -> bool:
        return self.shown[_COMPILING] > 0

    def write(self, number: int, outcome: Any) -> bool:
        """False if the journal is full, or the outcome is no number."""
        length = self.shown[_JOURNAL_LENGTH]
        try:
            # NumPy's scalars take ten times as long to pickle.
            entry = pickle.dumps(
                (number, float(outcome) if isinstance(outcome, float) else outcome)
            )
            fits = length + len(entry) <= _JOURNAL_BYTES
            if not fits or os.pwrite(self._file, entry, _SHOWN_BYTES + length) < len(entry):
                return False
        except Exception:
            return False
        self.shown[_JOURNAL_LENGTH] = length + len(entry)
        return True

    def outcomes(self) -> dict[int, Any]:
        """What the calls gave before their process died."""
        entries = io.BytesIO(os.pread(self._file, self.shown[_JOURNAL_LENGTH], _SHOWN_BYTES))
        found = []
        with contextlib.suppress(Exception):  # The end, or a type that only that process knew.
            while True:
                found.append(pickle.load(entries))
        return dict(found)

    def showing_compilation(self) -> contextlib.AbstractContextManager[Any]:
        """A model's `njit` helpers compile in its first call, which a time limit must not count."""
        shown = self.shown

        class Listener(event.Listener):  # type: ignore[misc]
            def on_start(self, _: Any) -> None:
                shown[_COMPILING] += 1

            def on_end(self, _: Any) -> None:
                shown[_COMPILING] -= 1

        manager: contextlib.AbstractContextManager[Any]
        manager = event.install_listener("numba:compiler_lock", Listener())
        return manager


class Calls:
    """Numbers the calls of one job."""

    def __init__(self, function: Callable[..., Any], data: Any, log: CallLog) -> None:
        self.function: Callable[[Floats], Any] = (
            function if data is None else lambda x: function(x, data)
        )
        self.log, self._shown = log, log.shown
        self.cancelled = False
        self.latest: Floats | None = None
        self.begin({}, journal=False)

    def begin(self, known: dict[int, Any], *, journal: bool) -> None:
        """`known` has the outcomes, by number, from a try of this job whose process died."""
        self._next, self._known, self._journalling = 0, known, journal
        self._last_known = max(known, default=-1)
        self.log.reset()

    @property
    def replaying(self) -> bool:
        return self._next <= self._last_known

    def rest(self) -> None:
        self._shown[_UNDER_WAY] = IDLE

    def call(self, x: Floats, instead: Callable[[Floats], Any] | None = None) -> Any:
        number = self._shown[_UNDER_WAY] = self._next
        self._next, self.latest = number + 1, x
        if self.cancelled:
            raise FailedCall("The run is stopping.")
        if number in self._known:
            if isinstance(self._known[number], FailedCall):
                raise self._known[number]
            return self._known[number]
        function = instead or self.function
        if not self._journalling:
            return function(x)
        try:
            result = function(x)
        except BaseException as error:
            self._journalling = self.log.write(number, FailedCall(describe(error)))
            raise
        self._journalling = self.log.write(number, result)
        return result
