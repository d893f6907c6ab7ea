"""What the system offers for child processes: signals, adoption, a clean end, shared files."""

import contextlib
import ctypes
import os
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
SIGNAL_GRACE = 2.0  # Seconds for a signal that killed a program to reach its rank too.
_SET_PARENT_DEATH_SIGNAL, _SET_NAME, _SET_CHILD_SUBREAPER = 1, 15, 36


def is_stop_signal(returncode: object) -> bool:
    """Whether a program, or a shell around it, was ended by a signal that also stops a run."""
    return any(returncode in (-number, 128 + number) for number in STOP_SIGNALS)


def ignore_stop_signals() -> None:
    """SLURM may signal twice, which must not replace the status while MPI shuts down."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _prctl(option: int, value: int | bytes) -> None:
    if sys.platform == "linux":
        given = ctypes.c_ulong(value) if isinstance(value, int) else value
        ctypes.CDLL(None).prctl(option, given, *[ctypes.c_ulong(0)] * 3)


def adopt_orphans() -> None:
    """From now on, a descendant whose parent ends becomes this process's child, even a daemon."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def name_process(name: str) -> None:
    _prctl(_SET_NAME, name.encode())


def descendants() -> set[psutil.Process]:
    try:  # Listing them reads every process of the machine, and mostly there are none.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    except AttributeError:
        pass  # macOS has no waitid before Python 3.13.
    return set(psutil.Process().children(recursive=True))


def kill_all(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Returns those that took the signal."""
    killed = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
            killed.append(process)
    return killed


def end_descendants(spared: Iterable[psutil.Process] = ()) -> None:
    """Kill and reap them, and any that they start meanwhile. For one that adopts orphans."""
    spared = set(spared)
    while killed := kill_all(descendants() - spared):
        # One that is stuck in the kernel, as on a dead file server, must not hold this up.
        spared.update(psutil.wait_procs(killed, timeout=1)[1])


def end_programs_in(folder: str | os.PathLike[str], session: int) -> None:
    """Kill that session's processes that work below a scratch folder, whoever has adopted them."""
    below = os.path.join(os.path.realpath(folder), "")

    def works_there(process: psutil.Process) -> bool:
        with contextlib.suppress(OSError, psutil.Error):
            return os.getsid(process.pid) == session and process.cwd().startswith(below)
        return False

    while killed := kill_all(filter(works_there, psutil.process_iter())):
        if psutil.wait_procs(killed, timeout=0.2)[1]:
            return


def files_in_use(pid: int) -> set[str]:
    """The paths that a process has mapped or open. Linux only."""
    paths = set()
    with contextlib.suppress(OSError):
        with open(f"/proc/{pid}/maps", "rb") as maps:
            paths = {os.fsdecode(line.split(maxsplit=5)[-1].rstrip()) for line in maps}
        for file in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # It has been closed since.
                paths.add(os.readlink(f"/proc/{pid}/fd/{file}"))
    return paths


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """Drops what Python and compiled code print."""
    with open(os.devnull, "w", errors="replace") as nowhere, contextlib.ExitStack() as undo:
        for stream in 1, 2:
            usual = os.dup(stream)
            undo.callback(os.close, usual)
            undo.callback(os.dup2, usual, stream)
            os.dup2(nowhere.fileno(), stream)
        undo.callback(lambda: (sys.stdout.flush(), sys.stderr.flush()))
        yield


def memory_file() -> IO[bytes]:
    """A file without a name, which goes with its last user. /dev/shm's size does not limit it."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("mcmc_mpi"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)
