"""One run at a time on a file. The system frees the lock when its holder dies."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from mcmc_mpi.errors import InputError

_held: set[Path] = set()  # POSIX locks do not guard a process against itself.


@contextlib.contextmanager
def lock(output: Path) -> Iterator[None]:
    """Locks a file beside the output, which is itself replaced when it grows."""
    if output.exists() and not os.access(output.parent, os.W_OK):
        yield  # It can only be read.
        return
    path = output.with_name(f".{output.name}.lock")
    descriptor = _acquire(path, output)
    _held.add(path)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
        _held.remove(path)


def _acquire(path: Path, output: Path) -> int:
    busy = InputError(f"another run is writing {output}: wait for it, or choose another --output")
    while path not in _held:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write in {output.parent}: {error.strerror}") from None
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                raise busy from None
            return descriptor  # Some cluster file systems have no locks.
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)  # Its last holder removed it meanwhile.
    raise busy
