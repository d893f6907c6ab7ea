"""`sample`: a run from Python."""

import contextlib
import sys
from typing import Any

from mcmc_mpi.analysis.result import Result
from mcmc_mpi.errors import InputError
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.exits import ExitGuard
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.paths import working_folder
from mcmc_mpi.run.rank import Run
from mcmc_mpi.run.settings import worker_count


def sample(model: Model, *, comm: Any = None, **options: Any) -> Result | None:
    """Sample a model's posterior. Collective over `comm`, by default all ranks.

    The options are those of `mcmc-mpi run`, by name: sampler, chains, draws, ess, warmup, thin,
    seed, schedule, initial, scale, target_acceptance, data, output, overwrite, max_time,
    on_error, timeout, checkpoint, quiet and workers. Without `output`, nothing is written.
    `workers=4` starts four ranks on this machine, without a launcher.

    Returns the result on rank 0 and None elsewhere. A signal or `max_time` saves the run and
    raises `Interrupted`, which carries the partial result.
    """
    if _wants_workers(options):
        from mcmc_mpi.run.with_workers import sample_with_workers

        return sample_with_workers(model, comm, options)
    with working_folder() as folder, Interrupts() as interrupts, ExitGuard() as guard:
        run = Run(model, options, folder, interrupts, guard)
        with contextlib.closing(run):
            world = connect(comm)
            try:
                return run.execute(world, unattended=False)
            finally:
                if sys.exc_info()[0] is not KeyboardInterrupt:
                    world.close()


def _wants_workers(options: dict[str, Any]) -> bool:
    with contextlib.suppress(InputError):  # The run refuses it, like any other bad option.
        return worker_count(options.get("workers")) > 1
    return False
