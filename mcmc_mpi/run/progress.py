"""Progress on standard error: a bar on a terminal, occasional plain lines in a log."""

import contextlib
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator

from mcmc_mpi.parallel.launcher import shows_terminal

_FIRST_LINE, _LONGEST_GAP = 5.0, 600.0
_CLEAR_LINE = "\x1b[K"
_COUNT = "{n_fmt}/{total_fmt} steps [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"
_LOG_WIDTH = 200


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._terminal = not quiet and shows_terminal()
        self._bar_shows = False
        self._phase, self._since = "", 0.0
        self._first: int | None = None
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
        """Whether to show that phase now."""
        if self._quiet:
            return False
        if phase != self._phase:
            self._phase, self._since, self._first = phase, time.monotonic(), None
        return time.monotonic() >= self._next or (phase == "sampling" and self._first is None)

    def show_outlook(self, line: Callable[[int], str]) -> None:
        """`line` is given the width that there is."""
        self._show(line(self._width() or _LOG_WIDTH))

    def show_steps(self, steps: int, total: int, remark: str) -> None:
        if self._first is None:  # The rate is measured from here.
            self._first = steps
            return
        from tqdm import tqdm

        line = tqdm.format_meter(
            steps,
            total,
            time.monotonic() - self._since,
            ncols=self._width(),
            prefix=self._phase,
            unit="",
            unit_scale=total >= 1000,
            bar_format="{desc}: {percentage:3.0f}% " + "|{bar}| " * self._terminal + _COUNT,
            postfix=remark,
            initial=self._first,
        )
        self._show(line)

    def _width(self) -> int | None:
        return shutil.get_terminal_size().columns - 1 if self._terminal else None

    def _show(self, line: str) -> None:
        if self._terminal:
            _write(f"\r{line}{_CLEAR_LINE}")
            self._bar_shows = True
        else:
            _write(f"{line}\n")
            self._gap = min(2 * self._gap, _LONGEST_GAP)
        self._next = time.monotonic() + self._gap

    def close(self) -> None:
        if self._bar_shows:
            _write(f"\r{_CLEAR_LINE}")
            self._bar_shows = False


def _write(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe or a full log must not end the run.
        print(text, end="", file=sys.stderr, flush=True)
