"""Write a picture or a table so that its name never stands for half a file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.tables import printable


@contextlib.contextmanager
def whole_file(path: str | os.PathLike[str], source: Path | None) -> Iterator[IO[bytes]]:
    """A file that takes its name once it is written. It never replaces `source` or another run."""
    shown, target = printable(os.fspath(path)), Path(path)
    partial = None
    try:
        # A pipe or a device is written directly: renaming would replace it.
        if target.is_file() or not target.exists():
            target = target.resolve()
            if target.suffix.lower() == ".h5" or (source and target == source.resolve()):
                raise InputError(f"{shown} is the name of a run's file: choose another.")
            partial = target.with_name(f".{target.name}.{os.getpid()}.part")
        file = (partial or target).open("wb")
    except OSError as error:
        raise InputError(f"Cannot write {shown}: {error.strerror}.") from None
    try:
        with file:
            yield file
        if partial:
            partial.replace(target)
    except OSError as error:
        raise RunError(f"Writing {shown} failed: {error.strerror or error}.") from None
    finally:
        if partial:
            partial.unlink(missing_ok=True)
