"""Progress on standard error: a bar on a terminal, occasional plain lines in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from mcmc_mpi.parallel.launcher import shows_terminal

_FIRST_LINE, _LONGEST_GAP = 5.0, 600.0
_COUNT = "{n_fmt}/{total_fmt} steps [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"
_OPEN_ENDED = "{desc}: {n_fmt} steps [{elapsed}, {rate_noinv_fmt}{postfix}]"


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = not quiet and shows_terminal()
        self._bar: Any = None
        self._phase, self._since, self._first = "", 0.0, 0
        self._gap = 0.2 if self._terminal else _FIRST_LINE
        self._next = time.monotonic() + self._gap

    def note(self, text: str) -> None:
        """Shown even when quiet."""
        self.close()
        print(text, file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        if not self._quiet:
            self.note(text)

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        """Says what is going on, if it takes long enough to wonder."""
        timer = threading.Timer(2.0, self.say, [what])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def is_due(self, phase: str) -> bool:
        return not self._quiet and (phase != self._phase or time.monotonic() >= self._next)

    def show(self, phase: str, steps: int, total: int | None, remark: str) -> None:
        now = time.monotonic()
        if phase != self._phase:
            self._phase, self._since, self._first = phase, now, steps
        if now < self._next or now == self._since:
            return
        from tqdm import tqdm

        layout = "{desc}: {percentage:3.0f}% " + ("|{bar}| " if self._terminal else "") + _COUNT
        line = tqdm.format_meter(
            steps,
            total,
            now - self._since,
            ncols=_terminal_width() if self._terminal else None,
            prefix=phase,
            unit="",
            unit_scale=steps >= 1000 or (total or 0) >= 1000,
            bar_format=layout if total else _OPEN_ENDED,
            postfix=remark,
            initial=self._first,
        )
        if self._terminal:
            self._bar = self._bar or tqdm.status_printer(sys.stderr)
            self._bar(line)
        else:
            print(line, file=sys.stderr, flush=True)
            self._gap = min(2 * self._gap, _LONGEST_GAP)
        self._next = now + self._gap

    def close(self) -> None:
        if self._bar is not None:
            self._bar("")
            print(end="\r", file=sys.stderr, flush=True)
            self._bar = None


def _terminal_width() -> int:
    import shutil

    return shutil.get_terminal_size().columns - 1
