"""Fixes what the user's paths mean before the user's code can change the working folder."""

import contextlib
import glob
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mcmc_mpi.errors import InputError


@contextlib.contextmanager
def working_folder() -> Iterator[str]:
    """The present folder, which is the working folder again afterwards."""
    try:
        folder = os.getcwd()
    except OSError:  # It has been removed. Absolute paths still work.
        folder = os.curdir
    try:
        yield folder
    finally:
        with contextlib.suppress(OSError):
            os.chdir(folder)


def anchored(options: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """The options with absolute paths. Whatever is no path is left for the checks to name."""
    found = dict(options)
    for name in "output", "initial", "data":
        given = options.get(name)
        if isinstance(given, str | os.PathLike) and (text := os.fsdecode(given)):
            path = os.path.join(folder, os.path.expanduser(text))
            # A data function may read its argument in another way than as a local file.
            if name != "data" or os.path.lexists(path) or glob.glob(text, root_dir=folder):
                found[name] = path
    return found


def output_path(given: str | os.PathLike[str]) -> Path:
    path = Path(os.path.realpath(given))  # Growing replaces the file, which must not be a link.
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"--output {given} is not a regular file")
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise InputError(f"--output {given}: the folder {path.parent} does not exist") from None
    except OSError as error:
        raise InputError(f"--output {given}: {error.strerror}") from None
    return path
