"""The ranks of a job: agreement and messages, with waits that sleep instead of spinning."""

import functools
import os
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from mcmc_mpi.errors import OUR_ERRORS, RunError
from mcmc_mpi.parallel.exits import ExitGuard
from mcmc_mpi.parallel.launcher import flush_output

T = TypeVar("T")


def pause_after(waited: float, longest: float = 0.01) -> float:
    """A sleep that adds at most a twentieth to a wait, and costs a long wait almost nothing."""
    return min(max(waited / 20, 5e-5), longest)


def wait_until(ready: Callable[[], T | None]) -> T:
    began = time.monotonic()
    while not (outcome := ready()):
        time.sleep(pause_after(time.monotonic() - began))
    return outcome


def running_mpi() -> Any:
    """The MPI module between its start and its end, and otherwise None. It imports nothing."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized() else None


class World:
    """One process, without MPI. `MpiWorld` is the same for several."""

    rank = 0
    size = 1

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    @property
    def allows_threads(self) -> bool:
        """Whether any thread may call MPI, as far as that has started."""
        mpi = running_mpi()
        return mpi is None or mpi.Query_thread() == mpi.THREAD_MULTIPLE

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
        raise SystemExit(status)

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
        failure: BaseException | None = None
        shared = None
        try:
            value = function()
        except OUR_ERRORS as error:
            failure, shared = error, type(error)(str(error))
        except (Exception, SystemExit) as error:
            text = (
                str(error)
                if isinstance(error, OSError | MemoryError)
                else traceback.format_exc().rstrip()
            )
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
        abort(self.comm, status)

    def close(self) -> None:
        wait_until(lambda: self.mpi.Request.Testall(self._sending))
        self.barrier()
        if "node" in vars(self):
            self.node.Free()
        self.comm.Free()


def abort(comm: Any, status: int) -> NoReturn:
    ExitGuard.stand_down()
    flush_output()
    time.sleep(0.2)  # The launcher drops output that it has not yet passed on.
    comm.Abort(status)
    os._exit(status)


def _usable_cores() -> set[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return set(affinity(0) if affinity else range(os.cpu_count() or 1))
