"""Finds the launcher of the MPI library that mpi4py loads, and keeps it on this node."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mcmc_mpi.errors import InputError
from mcmc_mpi.parallel.connection import load_mpi
from mcmc_mpi.processes import files_in_use

# From these a launcher learns of other nodes, and that a scheduler should start the ranks.
OF_A_CLUSTER = re.compile(
    r"(SLURM|PBS|LSB|LSF|SGE|PE|LOADL|COBALT|FLUX|HYDRA|I_MPI_HYDRA)_.*"
    r"|(OMPI|PRTE)_MCA_(plm|ras|rmaps|.*_hostfile).*"
)


class _Kind(NamedTuple):
    names: tuple[str, ...]
    version: str  # A pattern for what it answers to --version.
    options: str


_HYDRA = _Kind(("mpiexec.hydra", "mpiexec"), r"HYDRA|Intel\(R\) MPI", "-launcher fork")
_OPEN_MPI = _Kind(
    ("mpiexec.openmpi", "mpiexec"),
    "OpenRTE|Open MPI",
    # Bound, two runs would share the first cores. In a container, the user is often root.
    "--host localhost:{ranks} --oversubscribe --bind-to none --allow-run-as-root",
)


def command(ranks: int) -> list[str]:
    """What goes before the ranks' own command. This loads the library, but does not start it."""
    vendor = load_mpi().get_vendor()[0]
    kind = _OPEN_MPI if vendor == "Open MPI" else _HYDRA
    for folder in dict.fromkeys(_folders()):
        for name in kind.names:
            if (path := shutil.which(name, path=folder)) and _is_of_kind(path, kind):
                return [path, *kind.options.format(ranks=ranks).split(), "-n", str(ranks)]
    raise InputError(
        f"--workers needs the mpiexec of the MPI library that mpi4py loads ({vendor}): put its "
        "folder on PATH, or install the 'mpich' package with pip"
    )


def _folders() -> Iterator[str]:
    """The library's own come first. It may lie as deep as in /usr/lib/x86_64-linux-gnu."""
    for file in map(Path, sorted(files_in_use(os.getpid()))):
        if file.name.startswith(("libmpi.", "libmpich.", "libmpi_abi.")):
            yield from (str(prefix / "bin") for prefix in file.parents[1:3])
    yield os.path.dirname(sys.executable)
    yield from os.get_exec_path()


def _is_of_kind(path: str, kind: _Kind) -> bool:
    with contextlib.suppress(OSError):
        said = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True)
        return bool(re.search(kind.version.encode(), said.stdout))
    return False
