"""The ranks of a job: agreement and messages, with waits that sleep instead of spinning."""

import functools
import os
import sys
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from mcmc_mpi.errors import InputError, Interrupted, RunError
from mcmc_mpi.parallel import launcher

T = TypeVar("T")
_SHARED_ERRORS = (InputError, RunError, Interrupted)
_MISMATCH = (
    "the launcher does not match the MPI library that mpi4py loaded ({}). Use that library's "
    "own mpiexec; with srun, add --mpi=pmi2 for MPICH or --mpi=pmix for Open MPI"
)


def pause_after(waited: float, longest: float = 0.01) -> float:
    """A sleep that adds at most a twentieth to a wait, and costs a long wait almost nothing."""
    return min(max(waited / 20, 5e-5), longest)


def wait_until(ready: Callable[[], T | None]) -> T:
    began = time.monotonic()
    while not (outcome := ready()):
        time.sleep(pause_after(time.monotonic() - began))
    return outcome


class World:
    """One process, without MPI. `MpiWorld` is the same for several."""

    rank = 0
    size = 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def gather_all(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, value: T) -> T:
        return value

    def from_root(self, function: Callable[[], T]) -> T:
        """Rank 0 calls the function. Every rank gets its value or raises its error."""
        value = self.on_root(function)
        return self.broadcast(value)  # type: ignore[return-value]

    def on_root(self, function: Callable[[], T]) -> T | None:
        """Rank 0 calls the function and keeps the value. Every rank raises its error."""
        return self.on_all(lambda: function() if self.is_root else None)

    def on_all(self, function: Callable[[], T]) -> T:
        """Every rank calls the function. If any fails, all raise the first one's error."""
        return function()

    def cores(self) -> int:
        return len(_usable_cores())

    def send(self, rank: int, message: bytes) -> None:
        raise RuntimeError("there is no other rank")

    def receive(self) -> tuple[int, bytearray] | None:
        return None

    def abort(self, status: int) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    def close(self) -> None:
        """Collective."""


class MpiWorld(World):
    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI

        self.mpi = MPI
        wait_until(comm.Ibarrier().Test)
        self.comm, request = comm.Idup()
        wait_until(request.Test)
        self.rank, self.size = self.comm.rank, self.comm.size
        self._sending: list[Any] = []

    @functools.cached_property
    def node(self) -> Any:
        """The ranks that share this rank's memory. Collective on first use."""
        self.barrier()
        return self.comm.Split_type(self.mpi.COMM_TYPE_SHARED, key=self.rank)

    def barrier(self) -> None:
        """Comes before each blocking collective, which would spin until the last rank arrives."""
        wait_until(self.comm.Ibarrier().Test)

    def gather_all(self, value: T) -> list[T]:
        self.barrier()
        return list(self.comm.allgather(value))

    def broadcast(self, value: T) -> T:
        self.barrier()
        received: T = self.comm.bcast(value)
        return received

    def on_all(self, function: Callable[[], T]) -> T:
        import traceback

        failure: BaseException | None = None
        shared = None
        try:
            value = function()
        except _SHARED_ERRORS as error:
            failure, shared = error, type(error)(str(error))
        except (Exception, SystemExit) as error:
            text = str(error) if isinstance(error, OSError) else traceback.format_exc().rstrip()
            failure = shared = RunError(f"on rank {self.rank}: {text}")
        first = next(filter(None, self.gather_all(shared)), None)
        if first is not None:
            raise failure if self.is_root and failure else first
        return value

    def cores(self) -> int:
        """The cores that the ranks may use, over all nodes."""
        usable = self.gather_all((self.mpi.Get_processor_name(), _usable_cores()))
        return len({(node, core) for node, cores in usable for core in cores})

    def send(self, rank: int, message: bytes) -> None:
        self._sending.append(self.comm.Isend([message, self.mpi.BYTE], rank))

    def receive(self) -> tuple[int, bytearray] | None:
        self._sending = [request for request in self._sending if not request.Test()]
        status = self.mpi.Status()
        # The first probe may only make the progress that lets the second one match.
        probed = self.comm.Improbe(status=status) or self.comm.Improbe(status=status)
        if not probed:
            return None
        message = bytearray(status.Get_count(self.mpi.BYTE))
        wait_until(probed.Irecv([message, self.mpi.BYTE]).Test)
        return status.Get_source(), message

    def abort(self, status: int) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.2)  # The launcher drops output that it has not yet passed on.
        self.comm.Abort(status)
        super().abort(status)

    def close(self) -> None:
        wait_until(lambda: self.mpi.Request.Testall(self._sending))
        self.barrier()
        if "node" in vars(self):
            self.node.Free()
        self.comm.Free()


def _usable_cores() -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))


def connect(comm: Any = None) -> World:
    """Collective over `comm`, by default the world. MPI starts only under a launcher."""
    if comm is None:
        if not launcher.is_launched() and "mpi4py.MPI" not in sys.modules:
            return World()
        comm = _start_mpi()
    if comm.size == 1:
        return World()
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = functools.partial(_end_job, comm.rank)
    return MpiWorld(comm)


def _start_mpi() -> Any:
    import atexit

    import mpi4py

    mpi4py.rc.initialize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        advice = "load your site's MPI module, or install the 'mpich' package with pip"
        raise InputError(f"no MPI library was found: {advice} ({error})") from None
    vendor = MPI.get_vendor()[0]
    if not MPI.Is_initialized():
        only_pmix = "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ
        if only_pmix and vendor == "MPICH" and "pmix" not in MPI.Get_library_version().lower():
            raise InputError(_MISMATCH.format(vendor))  # It would abort in Init.
        MPI.Init_thread(MPI.THREAD_FUNNELED)
        atexit.register(lambda: None if MPI.Is_finalized() else MPI.Finalize())
    if MPI.COMM_WORLD.size == 1 < launcher.launched_size():
        raise InputError(_MISMATCH.format(vendor))
    return MPI.COMM_WORLD


def _end_job(
    rank: int, kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    """An exception that a script leaves uncaught must not leave the other ranks waiting."""
    from mpi4py import MPI

    if rank == 0 or not isinstance(error, _SHARED_ERRORS):
        sys.__excepthook__(kind, error, frames)
    if isinstance(error, _SHARED_ERRORS):
        # Normally every rank raised it. If the others do not come, it was this rank's alone.
        deadline, request = time.monotonic() + 5, MPI.COMM_WORLD.Ibarrier()
        wait_until(lambda: request.Test() or time.monotonic() > deadline)
        if request.Test():
            sys.exit(error.status)
        if rank != 0:
            sys.__excepthook__(kind, error, frames)
    sys.stderr.flush()
    time.sleep(0.2)
    MPI.COMM_WORLD.Abort(getattr(error, "status", 1))
