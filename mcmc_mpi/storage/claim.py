"""A run's hold on its file: it keeps other runs out, and replaces no file but its own."""

import contextlib
import fcntl
import glob
import itertools
import os
import shutil
import stat
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mcmc_mpi.arrays import size_text
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import beside, temporary_name
from mcmc_mpi.tables import printable

_FLOCK = struct.Struct("hhqqi0q")  # Linux's `struct flock`.
_PINNED_BYTE = 2**62
_pins: set[int] = set()


def busy(output: Path) -> InputError:
    return InputError(f"another run is writing {output}: wait for it, or choose another --output")


class Claim:
    """`path` changes only where another file has taken that name, or its folder is beyond use."""

    def __init__(self, path: Path, *, exclusive: bool) -> None:
        self.path = path
        self._pin = _pin(path) if exclusive else None
        self._linked: list[int] = []  # Pins on the run's earlier files, which have other names.
        self._own = _status(path)

    def is_in_place(self) -> bool:
        now = _status(self.path)
        return now is not None and self._own is not None and os.path.samestat(now, self._own)

    def open(self, mode: str) -> IO[bytes]:
        if not self.is_in_place():
            raise InputError(f"{self.path} was removed or replaced as the run started")
        stream = self.path.open(mode)
        self._own = _status(self.path)  # On an overlay, opening to write may change the inode.
        return stream

    def disown(self) -> None:
        """The file is no longer the run's, and must be left as it is."""
        _unpin(self._pin)
        self._pin = self._own = None

    def remove_leftovers(self) -> None:
        """Remove what a killed run was building."""
        pattern = glob.escape(beside(self.path, "").name) + "[0-9a-f]" * 16 + ".partial"
        for path in self.path.parent.glob(pattern):
            with contextlib.suppress(InputError, OSError):
                _unpin(_pin(path))
                path.unlink()

    def _folder_for(self, size: int) -> Path:
        """A run whose file has no name would lose everything, so it takes any folder with room."""
        folder = self.path.parent
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if self._own is not None and not self.is_in_place():
            for other in folder, os.path.expanduser("~"), tempfile.gettempdir():
                usable = os.path.isdir(other) and os.access(other, os.W_OK)
                if usable and shutil.disk_usage(other).free >= size:
                    return Path(other)
        if (free := shutil.disk_usage(folder).free) < size:
            raise OSError(0, f"the disk has {size_text(free)} free and {size_text(size)} is needed")
        return folder

    @contextlib.contextmanager
    def replacement(self, size: int) -> Iterator[IO[bytes]]:
        """A new file, which takes the run's name in one step. It is left open."""
        self.remove_leftovers()
        wanted = self._folder_for(size) / self.path.name
        with temporary_name(wanted, "partial") as partial, contextlib.ExitStack() as undo:
            stream = partial.open("x+b")
            undo.callback(_close, stream)
            pin = _pin(partial)
            undo.callback(_unpin, pin)
            yield stream
            stream.flush()
            if self._own is not None:
                mode = (self.path.stat() if self.is_in_place() else self._own).st_mode
                with contextlib.suppress(PermissionError):  # Some file systems have no modes.
                    os.fchmod(stream.fileno(), stat.S_IMODE(mode))
            os.fsync(stream.fileno())
            own = _status(partial) or os.fstat(stream.fileno())
            if self._rename(partial, wanted):
                own = _status(self.path) or own  # On some file systems it follows from the name.
            self._pin, self._own = pin, own
            undo.pop_all()

    def _rename(self, partial: Path, wanted: Path) -> bool:
        """False if the new file has been removed too. The next look at its place puts it back."""
        in_place = self.is_in_place()
        linked = in_place and self.path.stat().st_nlink > 1
        target = self.path if in_place else _unused(wanted)
        renamed = False
        with contextlib.suppress(FileNotFoundError):
            partial.replace(target)
            renamed = True
        if linked and self._pin is not None:
            self._linked.append(self._pin)
        else:
            _unpin(self._pin)
        if target != self.path:
            _note(f"{self.path} is no longer this run's file: it is saved in {target} instead")
        elif not in_place and self._own is not None:
            _note(f"{target} was removed or renamed during the run, which has written it again")
        self.path = target
        return renamed

    def release(self) -> None:
        self.disown()
        while self._linked:
            _unpin(self._linked.pop())


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None


def _unused(path: Path) -> Path:
    endings = (f".rescued{number if number > 1 else ''}" for number in itertools.count(1))
    names = itertools.chain([path], (path.with_stem(path.stem + ending) for ending in endings))
    return next(name for name in names if not os.path.lexists(name))


def _note(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"note: {printable(text)}", file=sys.stderr, flush=True)


def _close(stream: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # A full disk has been reported already.
        stream.close()


def _pin(path: Path) -> int | None:
    """Lock the file itself, which a hard link shares.

    An ordinary POSIX lock would end whenever this process closes the file as a reader. The lock
    is a shared one, because on NFS an exclusive one would shut out HDF5's readers.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    _pins.add(descriptor)
    if sys.platform == "linux":
        shared, exclusive = (
            _FLOCK.pack(kind, os.SEEK_SET, _PINNED_BYTE, 1, 0)
            for kind in (fcntl.F_RDLCK, fcntl.F_WRLCK)
        )
        with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, shared)
            kind, _, start, *_ = _FLOCK.unpack(
                fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, exclusive)
            )
            if kind != fcntl.F_UNLCK and start == _PINNED_BYTE:
                _unpin(descriptor)
                raise busy(path)
    return descriptor


def _unpin(descriptor: int | None) -> None:
    if descriptor in _pins:
        _pins.remove(descriptor)
        os.close(descriptor)


def _unpin_all() -> None:
    for descriptor in list(_pins):
        _unpin(descriptor)


# A child shares these locks, and would keep them after the run has been killed.
os.register_at_fork(after_in_child=_unpin_all)
