"""Decides whether a fork of this process would be whole, from what the process really holds."""

import contextlib
import ctypes
import os
import sys
import threading
import time
import warnings
from pathlib import Path

import psutil
import threadpoolctl

from mcmc_mpi.parallel import launcher

# Threads that no model depends on. Any other one rules a fork out.
_IDLE_PYTHON_THREADS = ("ipykernel", "IPython", "tqdm")
_IDLE_NATIVE_THREADS = ("ZMQbg/", "jemalloc_bg_thd")
_OPENMP_PAUSE_SOFT = 1


def mpi_has_started() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and bool(mpi.Is_initialized())


def obstacle_to_forking() -> str | None:
    """A fork lacks its parent's other threads, and the pages that MPI gave a network card."""
    if mpi_has_started():
        return "MPI has started"
    for thread in threading.enumerate():
        if not _is_idle(thread):
            return f"the thread {thread.name!r} is running"
    if _native_threads():
        _ask_pools_to_end()
        for _ in range(20):  # The system lists a thread for a moment after it has ended.
            if not _native_threads():
                return None
            time.sleep(0.002)
        return "a library has started threads"
    return None


def fork() -> int:
    launcher.flush_output()  # The child would print it again.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about threads, which have been looked at.
        return os.fork()


def _is_idle(thread: threading.Thread) -> bool:
    return (
        thread in (threading.main_thread(), threading.current_thread())
        or thread.name.startswith("mcmc_mpi")
        or isinstance(thread, threading.Timer)
        or type(thread).__module__.startswith(_IDLE_PYTHON_THREADS)
        or _target_of(thread).startswith(_IDLE_PYTHON_THREADS)
    )


def _target_of(thread: threading.Thread) -> str:
    return getattr(getattr(thread, "_target", None), "__module__", None) or ""


def _native_threads() -> bool:
    # In a fork, `threading` may still give the main thread the id that it had in the parent.
    others = (one for one in threading.enumerate() if one is not threading.current_thread())
    known = {threading.get_native_id(), *(thread.native_id for thread in others)}
    tasks = Path("/proc/self/task")
    if not tasks.is_dir():
        return bool(psutil.Process().num_threads() > len(known))
    for task in tasks.iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            name = (task / "comm").read_text(errors="replace")
            if int(task.name) not in known and not name.startswith(_IDLE_NATIVE_THREADS):
                return True
    return False


def _ask_pools_to_end() -> None:
    """OpenMP 5 ends its threads on request, and OpenBLAS at a fork. Both start them again."""
    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        if pause := getattr(ctypes.CDLL(library.filepath), "omp_pause_resource_all", None):
            pause(_OPENMP_PAUSE_SOFT)
    if not (trial := fork()):
        os._exit(0)
    os.waitpid(trial, 0)
