"""What the environment says about the launcher. Importing this starts nothing."""

import itertools
import os
import sys
from typing import Any

_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
_PREFIXES = (
    *("PMI_", "PMIX_", "HYDRA_", "HYDI_", "MPI_LOCAL", "MPIR_CVAR_"),
    *("OMPI_", "OPAL_", "ORTE_", "PRTE_"),
    *("SLURM_STEP", "SLURM_PMI", "SLURM_MPI_TYPE", "SLURM_PROCID", "SLURM_LOCALID"),
)
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def _first(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def launched_size() -> int:
    return _first(_SIZES) or 1


def launched_rank() -> int:
    in_step = ("SLURM_PROCID",) if "SLURM_STEP_NUM_TASKS" in os.environ else ()
    return _first(_RANKS + in_step) or 0


def is_launched() -> bool:
    return launched_size() > 1 or _first(_RANKS) is not None


def forget_launcher() -> None:
    """Unset the variables that would make a child program try to join this job."""
    import ctypes

    # MPI sets some in C, where `os.environ` does not see them.
    entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    names = [os.fsdecode(entry).partition("=")[0] for entry in itertools.takewhile(bool, entries)]
    for name in names:
        if name.startswith(_PREFIXES + _RANKS):
            os.environ.pop(name, None)
            os.unsetenv(name)


def threads_are_chosen() -> bool:
    return any(os.environ.get(name) for name in THREAD_VARIABLES)


def default_to_one_thread() -> None:
    """For libraries that load later, and for child programs."""
    if not threads_are_chosen():
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))


def flush_output() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except BrokenPipeError:  # No one reads it, which must not fail a model or change a status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def shows_terminal() -> bool:
    """Whether standard error reaches a terminal. A launcher puts a pipe in between."""
    if not is_launched():
        return os.isatty(2)
    import psutil

    for parent in psutil.Process().parents()[:4]:
        try:
            if parent.name().startswith(("mpiexec", "mpirun", "prterun", "orterun")):
                return os.readlink(f"/proc/{parent.pid}/fd/2").startswith(("/dev/pts", "/dev/tty"))
        except (OSError, psutil.Error):
            break
    return os.isatty(2)
