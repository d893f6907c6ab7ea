"""Decides whether a fork of this process would be whole, from what the process really holds."""

import contextlib
import ctypes
import os
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from types import FrameType

import psutil
import threadpoolctl

from mcmc_mpi.parallel import launcher

# Threads that no model depends on. Any other one rules a fork out.
_IDLE_PYTHON_THREADS = ("ipykernel", "IPython", "tqdm", "debugpy", "_pydevd", "pydevd", "execnet")
_IDLE_NATIVE_THREADS = ("ZMQbg/", "jemalloc_bg_thd")
_OPENMP_PAUSE_SOFT = 1


def mpi_has_started() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and bool(mpi.Is_initialized())


def obstacle_to_forking() -> str | None:
    """A fork lacks its parent's other threads, and the pages that MPI gave a network card."""
    if mpi_has_started():
        return "MPI has started"
    threads = {thread.ident: thread for thread in threading.enumerate()}
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # A cycle would keep all that the callers hold.
    for ident, frame in frames.items():
        thread = threads.get(ident)
        if not _is_idle(thread, frame):
            return f"the thread {thread.name!r} is running" if thread else "a thread is running"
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


def _is_idle(thread: threading.Thread | None, frame: FrameType) -> bool:
    if (
        thread is threading.main_thread()
        or isinstance(thread, threading.Timer)
        or (thread and thread.name.startswith("mcmc_mpi"))
    ):
        return True
    modules = [one.f_globals.get("__name__", "") for one, _ in traceback.walk_stack(frame)]
    origin = next((name for name in reversed(modules) if name != "threading"), "")
    return bool(origin.startswith(_IDLE_PYTHON_THREADS))


def _native_threads() -> bool:
    """Whether the system lists more threads than Python knows."""
    tasks, count = Path("/proc/self/task"), 0
    if not tasks.is_dir():
        count = psutil.Process().num_threads()
    for name in tasks.glob("*/comm"):
        with contextlib.suppress(OSError):  # It has just ended.
            count += not name.read_text(errors="replace").startswith(_IDLE_NATIVE_THREADS)
    return count > len(sys._current_frames())


def _ask_pools_to_end() -> None:
    """OpenMP 5 ends its threads on request, and OpenBLAS at a fork. Both start them again."""
    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        if pause := getattr(ctypes.CDLL(library.filepath), "omp_pause_resource_all", None):
            pause(_OPENMP_PAUSE_SOFT)
    if not (trial := fork()):
        os._exit(0)
    os.waitpid(trial, 0)
