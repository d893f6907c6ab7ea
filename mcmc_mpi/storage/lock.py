"""One run at a time on a name, and on a file whatever its name. Locks die with their holder."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from mcmc_mpi.errors import InputError
from mcmc_mpi.files import beside
from mcmc_mpi.storage.claim import Claim, busy

_claims: dict[Path, Claim] = {}  # POSIX locks do not guard a process against itself.


@contextlib.contextmanager
def lock(output: Path) -> Iterator[None]:
    """Locks a file beside the output, which is itself replaced when it grows, and the output."""
    output = output.resolve()
    if output in _claims:
        raise busy(output)
    if output.name.startswith(".") and output.suffix in (".lock", ".partial"):
        raise InputError(f"--output {output}: runs keep such names for their own use")
    with contextlib.ExitStack() as held:
        writable = not output.exists() or os.access(output.parent, os.W_OK)
        if writable:
            path = beside(output, "lock")
            held.callback(_release, path, _acquire(path, output))
        _claims[output] = claim = Claim(output, exclusive=writable)
        held.callback(_claims.pop, output)
        held.callback(claim.release)
        yield


@contextlib.contextmanager
def claim_on(output: Path) -> Iterator[Claim]:
    """That of the lock that this process holds, or else of a new one."""
    with contextlib.nullcontext() if output.resolve() in _claims else lock(output):
        yield _claims[output.resolve()]


def _acquire(path: Path, output: Path) -> int:
    while True:
        try:
            if _holds_something(path):
                raise InputError(f"{path} is in the way of the run's lock: rename it")
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            raise InputError(f"cannot write in {output.parent}: {error.strerror}") from None
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                os.close(descriptor)
                raise busy(output) from None
            return descriptor  # Some cluster file systems have no locks.
        if _names(path, descriptor):
            return descriptor
        os.close(descriptor)  # Its last holder removed it meanwhile.


def _holds_something(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.lstat().st_size > 0
    return False


def _names(path: Path, descriptor: int) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False


def _release(path: Path, descriptor: int) -> None:
    with contextlib.suppress(OSError):
        if _names(path, descriptor) and not _holds_something(path):
            path.unlink()
    os.close(descriptor)
