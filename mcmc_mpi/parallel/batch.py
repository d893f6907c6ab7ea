"""Maps a function over independent rows, dealt like chains that take one step."""

import contextlib
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats
from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.crew import Crew, Dealt, serve
from mcmc_mpi.parallel.dealing import Dealer
from mcmc_mpi.parallel.runners import Message, ThreadRunner
from mcmc_mpi.parallel.world import World

_SECONDS = struct.Struct("d")


@contextlib.contextmanager
def joined(comm: Any = None) -> Iterator[World]:
    """Collective. The ranks of `comm`, by default all."""
    world = connect(comm)
    with _unless_interrupted(world.close):
        yield world


@contextlib.contextmanager
def _unless_interrupted(finish: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C finds each rank somewhere else, so after it no rank may wait for another."""
    try:
        yield
    except Exception:
        finish()
        raise
    finish()


def map_rows(
    world: World,
    function: Callable[[NDArray[Any]], Floats],
    rows: NDArray[Any] | None,
    width: int,
    schedule: str = "dynamic",
) -> Floats | None:
    """Collective. Rank 0 gives the 2-D `rows` and gets `width` numbers for each."""
    if world.size == 1 and rows is not None:
        return function(rows)
    kind, columns = world.broadcast(("", 0) if rows is None else (rows.dtype.str, rows.shape[1]))
    cores = world.cores()

    def work(order: Message) -> bytes:
        began = time.perf_counter()
        count = int.from_bytes(order[:8])
        given = np.frombuffer(order, kind, offset=8).reshape(count, columns).copy()
        values = np.asarray(function(given), np.float64)
        return _SECONDS.pack(time.perf_counter() - began) + values.tobytes()

    def lead(rows: NDArray[Any]) -> Floats:
        results = np.empty((len(rows), width))
        # Coarse groups keep the cost of dealing apart from the number of rows.
        dealer = Dealer(len(rows), world.size, cores, schedule, grain=1 + len(rows) // 4096)
        dealer.begin(np.zeros(len(rows), np.int64), 1)
        crew = Crew(world, runner)

        def next_job(rank: int) -> Dealt | None:
            if (job := dealer.take(rank, 1)) is None:
                return None
            order = job.work.to_bytes(8) + rows[job.chains].tobytes()
            return Dealt(job, order, 0.9 * dealer.expected(rank, job))

        with _unless_interrupted(crew.dismiss):
            while True:
                crew.deal(next_job, ask_each=dealer.static)
                if not crew.out:
                    return results
                for rank, job, reply in crew.collect(1.0):
                    dealer.finish(rank, job, _SECONDS.unpack_from(reply)[0])
                    values = np.frombuffer(reply, offset=_SECONDS.size)
                    results[job.chains] = values.reshape(job.work, width)

    runner = ThreadRunner(work)
    return world.on_all(lambda: serve(world, runner) if rows is None else lead(rows))
