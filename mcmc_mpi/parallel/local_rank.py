"""A rank of a `LocalJob`: how it starts, and how it reaches the caller's files."""

import gc
import os
import pkgutil
import sys
from typing import IO, Any

from mcmc_mpi.parallel.world import wait_until

_files: dict[str, str] = {}


def boot(order: dict[str, Any]) -> None:
    _files.update(order["files"])
    for name, value in order["environment"].items():  # As it was before the launcher's.
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.argv[:] = order["argv"]
    gc.disable()  # Collecting during imports finds nothing, and takes a tenth of their time.
    entry = pkgutil.resolve_name(order["entry"])
    gc.freeze()
    gc.enable()
    status = entry(*order["arguments"])
    gc.freeze()  # Spares the interpreter's exit a last collection.
    sys.exit(status)


def is_local_rank() -> bool:
    return bool(_files)


def open_file(name: str, mode: str = "rb") -> IO[bytes]:
    """One of the job's files, with a position of its own."""
    return open(_files[name], mode)


def wait_for(name: str) -> None:
    """Until the caller has written to that file. Raises if the job's steward has died."""
    wait_until(lambda: os.path.getsize(_files[name]))


def accept_signals() -> None:
    """Once all ranks have said so, a stop is a signal to each. Until then it kills them."""
    with open_file("roll", "ab") as roll:
        roll.write(b"%d\n" % os.getpid())
