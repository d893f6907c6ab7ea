"""What the environment and the processes nearby say about the launcher. It starts nothing."""

import contextlib
import itertools
import os
import re
import stat
import sys
import time
from collections.abc import Mapping
from typing import Any

ALONE = "MCMC_MPI_ALONE"
# An inner launcher's come first: a step's variables pass through an mpiexec started in it.
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
# What ties a process to one job. Users' settings have the same prefixes, so these go by name.
_OF_THE_JOB = re.compile(
    r"""
    PMI_(RANK|SIZE|ID|FD|PORT|JOBID|HOSTNAME|SPAWNED|KVSNAME|CONTROL_(FD|PORT)|SHARED_SECRET)
    | PMI_(LOCAL_(RANK|SIZE)|UNIVERSE_SIZE) | MPI_LOCAL(NRANKS|RANKID) | HYDI_.*
    | PMIX_(RANK|ID|NAMESPACE|HOSTNAME|VERSION|SERVER_(URI.*|TMPDIR)|DSTORE_.*_BASE_PATH)
    | PMIX_(SECURITY_MODE|(GDS|PTL)_MODULE|BFROP_BUFFER_TYPE|PARAM_FILE_PASSED)
    | OMPI_((COMM_)?WORLD_.*|UNIVERSE_SIZE|APP_CTX_NUM_PROCS|NUM_APP_CTX|FIRST_RANKS)
    | OMPI_(COMMAND|ARGV|FILE_LOCATION|PARENT_PORT|TOOL_NAME|VERSION|LIBDIR_LOC)
    | OMPI_MCA_(ess|ess_base_(jobid|vpid|num_procs)|num_procs|initial_wdir|cpu_type|PREFIXES)
    | OMPI_MCA_(mpi_oversubscribe|shmem_RUNTIME_QUERY_hint)
    | OMPI_MCA_orte_(launch|app_num|ess_.*|num_(nodes|restarts)|node_regex|(top|jobfam)_session_dir)
    | OMPI_MCA_orte_((hnp|parent|local_daemon)_uri|precondition_transports)
    | OMPI_MCA_orte_(bound_at_launch|externally_bound)
    | OPAL_(USER|SYS)_PARAMS_GIVEN | ORTE_SCHIZO_DETECTION | PRTE_(LAUNCHED|SHARED_FS)
    | SLURM_(STEPID|STEP_.*|PROCID|LOCALID|PMI2_.*|PMIX_MAPPING_SERV|PMIXP_ABORT_AGENT_PORT)
    | PALS_RANKID | ALPS_APP_PE
    """,
    re.VERBOSE,
)
_TWINS_PATIENCE = 5.0
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)


def _first(names: tuple[str, ...], environment: Mapping[str, str]) -> int | None:
    values = (environment.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _has_launcher(environment: Mapping[str, str]) -> bool:
    return _first(_SIZES + _RANKS, environment) is not None


def _rank(environment: Mapping[str, str]) -> int:
    in_step = ("SLURM_PROCID",) if "SLURM_STEP_NUM_TASKS" in environment else ()
    return _first(_RANKS + in_step, environment) or 0


def launched_rank() -> int:
    return _rank(os.environ)


def launched_size() -> int:
    return (is_launched() and _first(_SIZES, os.environ)) or 1


def is_launched() -> bool:
    """Whether a launcher may have started other ranks along with this process."""
    return _has_launcher(os.environ) and not (told_to_run_alone() or _is_only_rank() or _is_typed())


def told_to_run_alone() -> bool:
    return os.environ.get(ALONE, "") not in ("", "0")


def _is_only_rank() -> bool:
    if size := _first(_SIZES[:-1], os.environ):
        return size == 1
    # A step of one task may hold another launcher, which gives ranks but no size.
    ranks = {name for name in _RANKS if name in os.environ}
    if os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm"):
        ranks.discard("PMIX_RANK")
    return not ranks and _first(_SIZES, os.environ) == 1


def _is_typed() -> bool:
    """Whether this was started at the prompt of `srun --pty`, which only task 0 has."""
    task = _first(("SLURM_TASK_PID",), os.environ)
    if task is None or "SLURM_PTY_PORT" not in os.environ:
        return False
    import psutil

    with contextlib.suppress(OSError, psutil.Error):
        shell = psutil.Process(task)
        # Unlike a script, which every task runs, a prompt gives each command a process group.
        prompts = os.getpgid(task) != os.getpgid(0) or hasattr(sys, "ps1")
        no_launcher_between = _ties(os.environ) <= shell.environ().items()
        return prompts and no_launcher_between and shell.terminal() is not None
    return False


def has_earlier_twin() -> bool:
    """Whether the launcher itself gave a lower rank on this node the very same work."""
    return _has_twin_among(range(launched_rank()))


def outlast_twins() -> None:
    """Stay until they have seen this process, or they would repeat a quick command."""
    deadline, later = time.monotonic() + _TWINS_PATIENCE, range(launched_rank() + 1, sys.maxsize)
    while _has_twin_among(later) and time.monotonic() < deadline:
        time.sleep(0.01)


def _has_twin_among(ranks: range) -> bool:
    """Found without MPI, which starts once in a job, and only if every rank takes part.

    Twins are children of the launcher, so no script goes on before the work is done.
    """
    if not (ranks and is_launched()):
        return False
    import psutil

    def work(process: Any) -> object:
        return process.cmdline(), process.cwd()

    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            alike = process.ppid() == os.getppid() and work(process) == work(psutil.Process())
            alike = alike and _rank(process.environ()) in ranks
            if alike and redirections(process.pid) == redirections(os.getpid()):
                return True
    return False


def redirections(pid: int) -> dict[int, str]:
    """Standard input and output, where a rank's own shell has taken them from the launcher."""
    import psutil

    found = {}
    with contextlib.suppress(OSError, psutil.Error):
        process = psutil.Process(pid)
        found = {file.fd: file.path for file in process.open_files() if file.fd in (0, 1)}
        if stat.S_ISFIFO(os.stat(output := f"/proc/{pid}/fd/1").st_mode):
            pipe = os.readlink(output)
            if os.path.isabs(pipe) or _rank_reads(pipe, _ties(process.environ())):
                found[1] = pipe
    return found


def _ties(environment: Mapping[str, str]) -> set[tuple[str, str]]:
    return {item for item in environment.items() if _OF_THE_JOB.fullmatch(item[0])}


def _rank_reads(pipe: str, ties: set[tuple[str, str]]) -> bool:
    """Whether a process of the rank with these ties reads the pipe, rather than the launcher."""
    import psutil

    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if ties <= psutil.Process(pid).environ().items():
                for end in list(os.scandir(f"/proc/{pid}/fd")):
                    with contextlib.suppress(OSError):  # It has been closed since.
                        if os.readlink(end) == pipe and os.lstat(end).st_mode & stat.S_IRUSR:
                            return True
    return False


def forget_launcher() -> None:
    """Unset the variables that would make a child program try to join this job, and no others."""
    import ctypes

    # MPI sets some in C, where `os.environ` does not see them.
    entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    pairs = (os.fsdecode(entry).partition("=") for entry in itertools.takewhile(bool, entries))
    environment = {name: value for name, _, value in pairs} | dict(os.environ)
    if _has_launcher(environment):
        for name in filter(_OF_THE_JOB.fullmatch, environment):
            os.environ.pop(name, None)
            os.unsetenv(name)
    chosen = environment.get("HYDRA_LAUNCHER") or environment.get("HYDRA_BOOTSTRAP")
    if "SLURM_STEP_NUM_TASKS" in environment and chosen in (None, "slurm"):
        # MPICH's mpiexec calls srun, which would wait for ever for the cores that this step holds.
        os.environ.setdefault("HYDRA_LAUNCHER_EXTRA_ARGS", "--overlap")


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
    if not _has_launcher(os.environ):
        return os.isatty(2)
    import psutil

    for parent in psutil.Process().parents()[:4]:
        try:
            if parent.name().startswith(("mpiexec", "mpirun", "prterun", "orterun")):
                return os.readlink(f"/proc/{parent.pid}/fd/2").startswith(("/dev/pts", "/dev/tty"))
        except (OSError, psutil.Error):
            break
    return os.isatty(2)
