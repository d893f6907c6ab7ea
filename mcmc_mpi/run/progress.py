"""Progress on standard error: a bar on a terminal, occasional plain lines in a log."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Iterator

from mcmc_mpi.parallel.launcher import shows_terminal

_FIRST_LINE, _LONGEST_GAP = 5.0, 600.0
_CLEAR_LINE = "\x1b[K"
_COUNT = "{n_fmt}/{total_fmt} steps [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"
_OPEN_ENDED = "{desc}: {n_fmt} steps [{elapsed}, {rate_noinv_fmt}{postfix}]"


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = not quiet and shows_terminal()
        self._bar_shows = False
        self._phase, self._since, self._first = "", 0.0, 0
        self._gap = 0.2 if self._terminal else _FIRST_LINE
        self._next = time.monotonic() + self._gap

    def note(self, text: str) -> None:
        """Shown even when quiet."""
        self.close()
        _write(f"{text}\n")

    def say(self, text: str) -> None:
        if not self._quiet:
            self.note(text)

    @contextlib.contextmanager
    def waiting_for(self, what: str) -> Iterator[None]:
        """Says what is going on, if it takes long enough to wonder."""
        if self._quiet:
            yield
            return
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
            ncols=shutil.get_terminal_size().columns - 1 if self._terminal else None,
            prefix=phase,
            unit="",
            unit_scale=steps >= 1000 or (total or 0) >= 1000,
            bar_format=layout if total else _OPEN_ENDED,
            postfix=remark,
            initial=self._first,
        )
        if self._terminal:
            _write(f"\r{line}{_CLEAR_LINE}")
            self._bar_shows = True
        else:
            _write(f"{line}\n")
            self._gap = min(2 * self._gap, _LONGEST_GAP)
        self._next = now + self._gap

    def close(self) -> None:
        if self._bar_shows:
            _write(f"\r{_CLEAR_LINE}")
            self._bar_shows = False


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the run.
        print(text, end="", file=sys.stderr, flush=True)
