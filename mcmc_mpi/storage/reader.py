"""Reads a run's file, also while the run is still writing it."""

import contextlib
import errno
import os
import stat
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from numpy.typing import NDArray

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.files import INDEX_MARK, MARKED_BYTES, RUN_MARKS
from mcmc_mpi.storage.content import Content, Draws
from mcmc_mpi.storage.format1 import Format1
from mcmc_mpi.storage.format2 import Format2
from mcmc_mpi.storage.index import Index, check_format
from mcmc_mpi.storage.layout import LOG_DENSITY
from mcmc_mpi.storage.medium import Damaged, Medium, as_bytes
from mcmc_mpi.storage.status import Status

CHECKED_AT_ONCE = 2**25  # Bytes. In a larger file, each part is checked when it is read.
_ALL = slice(None)
_REOPENINGS = 3
_T = TypeVar("_T")


class Stored:
    """A run as of its last checkpoint. It keeps its draws if the file is replaced."""

    def __init__(self, content: Content, status: Status | None = None) -> None:
        self._content, self.path = content, content.medium.path
        self.close: Callable[[], object] = lambda: None
        self.before_read: Callable[[], None] = lambda: None  # May raise, to end a long analysis.
        self.header = header = content.header
        self.parameters, self.derived = header.parameters, header.derived
        self.settings, self.versions, self.chains = header.settings, header.versions, header.chains
        self.status, self.capacity = status or content.status, content.capacity
        self.origin = content.origin
        self._verified, self._warmup_length = False, content.warmup.length
        self._way_back: tuple[Path, int, bytes] | None = None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        for _ in range(_REOPENINGS):
            with contextlib.suppress(_Stale), reading(path), contextlib.ExitStack() as undo:
                stored = cls.from_stream(undo.enter_context(open_stream(path)), Path(path))
                undo.callback(stored.close)
                last = _last_draw(stored._content, stored.draws)
                stored._way_back = Path(path).resolve(), stored.draws, last
                undo.pop_all()
                return stored
        raise InputError(f"cannot read {path}: {os.strerror(errno.ESTALE)}")

    @classmethod
    def from_stream(cls, stream: IO[bytes], path: Path | None = None) -> Self:
        content = open_content(Medium(stream, path))
        stored = cls(content)
        # Left open, HDF5 would close it at exit, through a Python that is gone by then.
        stored.close = weakref.finalize(stored, content.close)
        if content.medium.size <= CHECKED_AT_ONCE:
            try:
                stored.verify()
            except BaseException:
                stored.close()
                raise
        return stored

    def _using(self, action: Callable[[Content], _T]) -> _T:
        """NFS drops a replaced file even while another machine has it open."""
        if self._content.medium.stream.closed:
            advice = f": open it again with load({str(self.path)!r})" if self.path else ""
            raise InputError(f"the result has been closed{advice}")
        for _ in range(_REOPENINGS):
            try:
                with reading(self.path):
                    return action(self._content)
            except _Stale:
                if self._way_back is None:
                    raise
                self._reopen(*self._way_back)
        raise InputError(f"cannot read {self.path}: {os.strerror(errno.ESTALE)}")

    def _reopen(self, path: Path, draws: int, last: bytes) -> None:
        gone = RunError(f"{self.path} no longer holds this result's draws: it has been replaced")
        try:
            newer = Stored.open(path)
        except Damaged:
            raise
        except InputError:
            raise gone from None
        same = newer.origin == self.origin and newer.draws >= draws
        # Copies of one file may have gone on differently, under a random model.
        if not (same and newer._using(lambda content: _last_draw(content, draws)) == last):
            newer.close()
            raise gone
        with contextlib.suppress(OSError):
            self.close()
        self._content, self.close = newer._content, weakref.finalize(self, _close, newer)

    def verify(self) -> None:
        """Check the whole file, as far as its format allows."""
        if not self._verified:
            self._using(lambda content: content.verify())
            self._verified = True

    @property
    def draws(self) -> int:
        return self.status.draws

    @property
    def warmup(self) -> Draws:
        return Draws(
            self._warmup_length,
            lambda name, wanted: self._using(lambda content: content.warmup.read(name, wanted)),
        )

    @property
    def observed(self) -> Arrays:
        return self._using(lambda content: content.observed())

    @property
    def work(self) -> Arrays:
        return self._using(lambda content: content.work())

    def restore_state(self, arrays: Iterable[NDArray[Any]]) -> None:
        """Fill the arrays, without a second copy of them in memory."""
        with reading(self.path):
            self._content.kept()  # In format 1, this alone checks the state against the status.
            pieces, piece = self._content.state(), as_bytes(b"")
            for array in arrays:
                assert array.flags.c_contiguous
                rest = as_bytes(array)
                while len(rest):
                    piece = piece if len(piece) else next(pieces)
                    count = min(len(rest), len(piece))
                    rest[:count], rest, piece = piece[:count], rest[count:], piece[count:]
            next(pieces, None)  # The checksum is compared at the end.

    def read(self, name: str, draws: slice = _ALL, part: Any = ..., chains: slice = _ALL) -> Floats:
        """(chain, draw, ...). `part` has a slice or an index for some of the further axes."""
        return self._read(Draws(self.draws, self._read_kept), name, draws, part, chains)

    def read_warmup(self, name: str, part: Any = ...) -> Floats:
        """As `read`, of the draws that were kept before the sampler learned again."""
        return self._read(self.warmup, name, _ALL, part, _ALL)

    def _read_kept(self, name: str, wanted: Sequence[range]) -> Floats:
        return self._using(lambda content: content.read(name, wanted))

    def _read(self, source: Draws, name: str, draws: slice, part: Any, chains: slice) -> Floats:
        self.before_read()
        variable = LOG_DENSITY if name == self.header.log_density_name else name
        shape = self.header.variables[variable]
        parts = () if part is ... else part if isinstance(part, tuple) else (part,)
        parts += (_ALL,) * (len(shape) - len(parts))
        picked = [range(length)[choice] for length, choice in zip(shape, parts, strict=True)]
        wanted = [range(self.chains)[chains], range(source.length)[draws]]
        wanted += [axis if isinstance(axis, range) else range(axis, axis + 1) for axis in picked]
        values = source.read(variable, wanted)
        return values[(_ALL, _ALL, *(_ALL if isinstance(axis, range) else 0 for axis in picked))]


class _Stale(InputError):
    """The file that was opened no longer exists on its server."""


@contextlib.contextmanager
def reading(path: str | os.PathLike[str] | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = _Stale if error.errno == errno.ESTALE else InputError
        raise kind(f"cannot read {path}: {error.strerror}") from None


def open_stream(path: str | os.PathLike[str]) -> IO[bytes]:
    if stat.S_ISFIFO(os.stat(path).st_mode):  # Opening it would wait for a writer.
        raise InputError(f"cannot read {path}: a run cannot be read from a pipe")
    return open(path, "rb", buffering=0)


def open_content(medium: Medium) -> Content:
    if (index := Index.first(medium)) is not None:
        file = Format2(medium, index)
        file.open()
        return file
    if INDEX_MARK in _start(medium):
        raise medium.damaged("its index, or another program has rewritten it")
    old = open_unchecked(medium)
    if old.version != 1:
        old.close()
        check_format(old.version, medium)
        raise medium.damaged("its index, or another program has rewritten it")
    return old


def open_unchecked(medium: Medium, may_be_cut: bool = False) -> Format1:
    start = _start(medium)
    if not any(mark in start for mark in RUN_MARKS):
        raise InputError(f"{medium.path} is not a file of mcmc_mpi, or is damaged")
    return Format1(medium, may_be_cut)


def _start(medium: Medium) -> bytes:
    return medium.read(0, min(medium.size, MARKED_BYTES)).tobytes()


def _last_draw(content: Content, draws: int) -> bytes:
    wanted = range(content.header.chains), range(draws)[-1:]
    return content.read(LOG_DENSITY, wanted).tobytes()


def _close(stored: Stored) -> None:
    stored.close()
