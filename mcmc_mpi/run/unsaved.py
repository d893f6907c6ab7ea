"""Keeps finished calls in the journal, until a save holds what was made of them."""

from mcmc_mpi.arrays import Floats
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.storage.journal import Journal

_WORTH_A_WRITE, _LONGEST_GATHERING = 0.001, 0.5  # Seconds of the model's time.
_SLACK = 2**24  # Bytes that the journal may hold beyond what is needed.


class UnsavedCalls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._journal: Journal | None = None
        self._in_use = False  # Whether the ledger lacks some of the journal's calls.
        self._has_missed = False
        self._gathered: list[Floats] = []
        self._gathered_seconds = 0.0

    def open(self, *, outdated: bool = False) -> None:
        """Once the run has a file. The journal of any other, or of an edited model, goes."""
        writer, d = self._ledger.writer, self._ledger.walkers.x.shape[2]
        if self._journal is None and writer.path is not None and writer.exists:
            self._journal = Journal(writer.path, writer.origin, d)
            if outdated:
                self._journal.forget_recalled()
                self._journal.keep_only([])

    @property
    def can_recall(self) -> bool:
        return self._journal is not None and self._journal.has_recalled

    @property
    def has_caught_up(self) -> bool:
        """With the stopped run, so that what is left to recall may be of no use."""
        return self._has_missed or not self.can_recall

    def recall(self, points: Floats) -> list[Floats] | None:
        assert self._journal is not None
        found = self._journal.recall(points)
        self._in_use, self._has_missed = True, self._has_missed or found is None
        return found

    def add(self, calls: Floats, seconds: float) -> None:
        """A row for each: its point and its outcome. Quick ones are gathered for a while first."""
        self._gathered.append(calls)
        self._gathered_seconds += seconds
        self._in_use = True
        if seconds >= _WORTH_A_WRITE * len(calls) or self._gathered_seconds >= _LONGEST_GATHERING:
            self._write()

    def _write(self) -> None:
        ledger, gathered = self._ledger, self._gathered
        self._gathered, self._gathered_seconds = [], 0.0
        if ledger.may_save and ledger.writer.path is not None:
            if not ledger.writer.exists:
                ledger.save()
            self.open()
            assert self._journal is not None
            self._journal.add(gathered)

    def has_grown_by(self, size: int) -> bool:
        return self._journal is not None and self._journal.growth > size + _SLACK

    def keep_only(self, calls: list[Floats]) -> None:
        """Save the ledger, which must have all the others."""
        assert self._journal is not None
        self._ledger.save()
        self._ledger.writer.wait()
        self._journal.keep_only(calls)

    def trim(self) -> None:
        """Where the ledger is whole, and has every call."""
        if self.has_grown_by(0):
            self.keep_only([])

    def settle(self) -> None:
        """The ledger now has every call so far."""
        self._ledger.status.calls_under_way = 0
        if self._journal is not None and self.has_caught_up:
            self._journal.forget_recalled()
        self._in_use, self._gathered, self._gathered_seconds = False, [], 0.0

    def close(self, *, saved: bool) -> None:
        """`saved` says that the file holds the ledger as it stands."""
        if saved:
            self._write()
        if self._journal is not None:
            if saved and self._ledger.status.complete:
                self._journal.forget_recalled()
            if (saved and not self._in_use) or not self._ledger.writer.exists:
                self._journal.keep_only([])
            self._journal.close()
