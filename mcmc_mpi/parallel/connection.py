"""Joins the MPI job, and leaves it without keeping another rank waiting."""

import atexit
import contextlib
import functools
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from mcmc_mpi.errors import OUR_ERRORS, InputError, RunError
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.world import MpiWorld, World, abort, running_mpi, wait_until

_WAY_ROUND = f"To run each process on its own, set {launcher.ALONE}=1"
_MISMATCH = (
    "the launcher does not match the MPI library that mpi4py loaded ({}). Use that library's "
    f"own mpiexec; with srun, add --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI. {_WAY_ROUND}"
)
_NOT_STARTED = (
    "MPI has not started. Every rank must run this command, and the launcher must match the MPI "
    f"library. {_WAY_ROUND}"
)
_SLOW_START = 20
_PATIENCE = 5.0


@dataclass
class Attendance:
    """How far this process has come in joining the others."""

    command: str = "a script"
    streams: dict[int, str] = field(default_factory=dict)  # Redirected ones that the job uses.
    tried: bool = False
    met: bool = False
    rank: int | None = None  # Set once all ranks are known to have the same command.


_attendance = Attendance()


def attend(arguments: list[str]) -> Attendance:
    """Name the command that `connect` requires of every rank. It starts nothing."""
    global _attendance
    folder = "a deleted folder"
    with contextlib.suppress(OSError):
        folder = os.getcwd()
    _attendance = Attendance(f"`{shlex.join(arguments)}` in {folder}")
    return _attendance


def use_streams(descriptors: Container[int | None]) -> None:
    """Only rank 0's will be used, so `connect` refuses ranks that have been given others."""
    if launcher.is_launched():
        redirected = launcher.redirections(os.getpid()).items()
        _attendance.streams = {fd: place for fd, place in redirected if fd in descriptors}


def connect(comm: Any = None) -> World:
    """Collective over `comm`, by default the world. MPI starts only under a launcher."""
    end_scripts_with_statuses()
    if comm is not None:
        return World() if comm.size == 1 else MpiWorld(comm)
    _attendance.tried = True
    uses_mpi = launcher.is_launched() or "mpi4py.MPI" in sys.modules
    if launcher.told_to_run_alone() or not uses_mpi or (comm := _start_mpi()).size == 1:
        return World()
    if _ranks_leaving(leaving=False):
        raise RunError("a rank has ended its script while the others wait for it")
    world = MpiWorld(comm)
    _require_one_command(world)
    return world


def end_scripts_with_statuses() -> None:
    if sys.excepthook is sys.__excepthook__ and not sys.flags.inspect and not hasattr(sys, "ps1"):
        sys.excepthook = _end_script


def _require_one_command(world: World) -> None:
    everyone = world.gather_all((_attendance.command, _attendance.streams))
    _attendance.met = True
    first_command, first_streams = everyone[0]
    for rank, (command, streams) in enumerate(everyone):
        if command != first_command:
            difference = f"rank 0 has {first_command} and rank {rank} has {command}"
        elif not streams.items() <= first_streams.items():
            difference = (
                f"rank {rank} has its own input or output ({', '.join(streams.values())}). "
                "For one job, name its files as arguments"
            )
        else:
            continue
        world.close()
        raise InputError(f"the ranks of a launcher share one job, but {difference}. {_WAY_ROUND}")
    _attendance.rank = world.rank


def load_mpi() -> Any:
    """The MPI module, which this does not start."""
    import mpi4py

    mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        advice = "load your site's MPI module, or install the 'mpich' package with pip"
        raise InputError(f"no MPI library was found: {advice} ({error})") from None
    return MPI


def _start_mpi() -> Any:
    MPI = load_mpi()
    vendor = MPI.get_vendor()[0]
    if not MPI.Is_initialized():
        only_pmix = "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ
        if only_pmix and vendor == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
            raise InputError(_MISMATCH.format(vendor))  # It would abort in Init.
        with _advice_unless_done():
            MPI.Init_thread(MPI.THREAD_MULTIPLE)  # A model may call MPI from its own thread.
    if MPI.COMM_WORLD.size == 1 < launcher.launched_size():
        raise InputError(_MISMATCH.format(vendor))
    return MPI.COMM_WORLD


@contextlib.contextmanager
def _advice_unless_done() -> Iterator[None]:
    """MPI_Init may abort, or wait for absent ranks with the GIL held. So a shell gives advice."""
    if launcher.has_earlier_twin():  # That one speaks for both.
        yield
        return
    script = f'[ -n "$(timeout {_SLOW_START} cat)" ] || echo "$0" >&2'
    watcher = subprocess.Popen(["/bin/sh", "-c", script, _NOT_STARTED], stdin=subprocess.PIPE)
    try:
        yield
    finally:
        watcher.communicate(b"done")


@functools.cache
def _roll_call_comm() -> Any:
    from mpi4py import MPI

    comm, request = MPI.COMM_WORLD.Idup()
    wait_until(request.Test)
    if "mpi4py.run" not in sys.modules:  # `python -m mpi4py` aborts the job itself.
        atexit.register(_leave)
        # A script's own Finalize deletes this attribute first.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: _leave()), True)
    return comm


def _ranks_leaving(*, leaving: bool) -> int:
    """Ranks answer both to start a run and to exit, so neither kind waits for ever."""
    count = memoryview(bytearray(8)).cast("i")
    count[0] = leaving
    wait_until(_roll_call_comm().Iallreduce(count[:1], count[1:]).Test)
    return count[1]


@functools.cache
def _leave() -> None:
    from mpi4py import MPI

    while not MPI.Is_finalized() and _ranks_leaving(leaving=True) < MPI.COMM_WORLD.size:
        pass


def _end_script(
    kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """For an uncaught exception: one traceback, the documented status, and no rank left waiting."""
    mpi = running_mpi()
    world = mpi.COMM_WORLD if mpi is not None and mpi.COMM_WORLD.size > 1 else None
    status = error.status if isinstance(error, OUR_ERRORS) else None
    speaks = world is None or world.rank == 0 or status is None
    if speaks:
        sys.__excepthook__(kind, error, frames)
    if world is not None and (status is None or not _all_arrive(world)):
        if not speaks:
            sys.__excepthook__(kind, error, frames)
        abort(world, status or 1)
    if status is not None:
        sys.exit(status)


def _all_arrive(world: Any) -> bool:
    """Our errors are normally raised on every rank, but a model's own call may raise one too."""
    deadline, request = time.monotonic() + _PATIENCE, world.Ibarrier()
    wait_until(lambda: request.Test() or time.monotonic() > deadline)
    return bool(request.Test())
