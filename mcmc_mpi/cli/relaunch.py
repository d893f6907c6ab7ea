"""`--workers`: the same command again, on ranks that this process starts."""

import contextlib
import signal

from mcmc_mpi.errors import Interrupted
from mcmc_mpi.parallel.local_job import LocalJob, check_may_start
from mcmc_mpi.run.interrupts import Interrupts


def relaunch(workers: int, arguments: list[str], began: float | None, *, resumable: bool) -> int:
    """Returns the exit status."""
    check_may_start()
    with Interrupts(began) as interrupts:
        job = LocalJob(workers, "mcmc_mpi.cli.main:main", [arguments, began], {}, is_command=True)
        with contextlib.closing(job):
            status = job.wait(interrupts.reason)
    if status is not None:
        return status if status >= 0 else 128 - status
    if resumable:
        raise Interrupted(f"stopped by {interrupts.reason()}")
    return 128 + signal.Signals[str(interrupts.reason())]
