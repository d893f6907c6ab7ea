"""Write a picture or a table so that its name never stands for half a file, or replaces a run."""

import contextlib
import hashlib
import os
import secrets
import signal
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.tables import printable

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
INDEX_MARK = b"\x89mcmc_mpi index\0"
RUN_MARKS = (INDEX_MARK, b"mcmc_mpi_format\0")
MARKED_BYTES = 2**22  # So much of a file's start holds marks even where its first pages are lost.
_HDF5_MARKS = (HDF5_SIGNATURE, b"DIMENSION_LIST\0", b"DIMENSION_SCALE\0")
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
_MOST_LINKS = 40
_LONGEST_STEM = 220  # Bytes. A name may have 255.


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str], source: Path | None) -> Iterator[IO[bytes]]:
    """A file that takes its name once it is written. It never replaces `source` or another run."""
    shown, target = printable(os.fspath(path)), Path(path)
    with contextlib.ExitStack() as cleanup:
        partial = None
        try:
            descriptor = descriptor_of(target)
            # A stream, a pipe or a device is written directly: renaming would replace it.
            if _is_regular_or_absent(target):
                target = Path(os.path.realpath(target))
                if target.suffix.lower() == ".h5" or (source and target == source.resolve()):
                    raise InputError(f"{shown} is the name of a run's file: choose another.")
                _spare_a_run(target, shown)
                if descriptor is None:
                    partial = cleanup.enter_context(temporary_name(target, "part"))
            if descriptor is None:
                file = partial.open("xb") if partial else target.open("wb")
            else:  # Opening it afresh would empty a file that the shell appends to.
                file = os.fdopen(os.dup(descriptor), "wb")
        except OSError as error:
            raise InputError(f"Cannot write {shown}: {error.strerror}.") from None
        try:
            with file:
                yield file
            if partial:
                _spare_a_run(target, shown)  # One may have started meanwhile.
                partial.replace(target)
        except OSError as error:
            raise RunError(f"Writing {shown} failed: {error.strerror or error}.") from None


def descriptor_of(path: str | os.PathLike[str]) -> int | None:
    """The open file that a name such as /dev/stdout or /dev/fd/3 stands for."""
    name = Path(path)
    with contextlib.suppress(OSError):  # It is no link.
        for _ in range(_MOST_LINKS):
            if name.name.isdecimal() and name.parent.samefile("/dev/fd"):
                return int(name.name)
            name = name.parent / name.readlink()
    return None


def _is_regular_or_absent(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        return True


def _spare_a_run(target: Path, shown: str) -> None:
    """Any HDF5 counts, since a damaged run may show no more of itself."""
    with contextlib.suppress(FileNotFoundError), target.open("rb") as file:
        start = file.read(MARKED_BYTES)
        if any(mark in start for mark in (*RUN_MARKS, *_HDF5_MARKS)):
            raise InputError(f"{shown} holds a run or other HDF5 data: choose another name.")


def beside(path: Path, ending: str) -> Path:
    """The hidden name `.NAME.ending`."""
    name = os.fsencode(path.name)
    stem = path.name if len(name) <= _LONGEST_STEM else hashlib.sha256(name).hexdigest()
    return path.with_name(f".{stem}.{ending}")


@contextlib.contextmanager
def temporary_name(target: Path, ending: str) -> Iterator[Path]:
    """An unused name beside the target. Its file is removed at the end, also by a fatal signal."""
    path = beside(target, f"{secrets.token_hex(8)}.{ending}")

    def remove() -> None:
        with contextlib.suppress(OSError):
            path.unlink()

    def remove_and_die(number: int, _frame: object) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                # A handler of the program's own either raises, which cleans up, or lets us finish.
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, remove_and_die)
                    cleanup.callback(signal.signal, number, signal.SIG_DFL)
        cleanup.callback(remove)
        yield path
