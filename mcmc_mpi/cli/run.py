"""The `run` command."""

import gc
from typing import Any

from mcmc_mpi.parallel.world import connect
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.settings import Settings

NOT_CONVERGED = 3


def run(options: dict[str, Any], began: float) -> int:
    spec = options.pop("model")
    if options["scale"]:
        options["scale"] = ",".join(options["scale"]).replace(",", " ").split()
    Settings.checked(options)  # Refuse at once, before the slow imports.
    with Interrupts(began) as interrupts:
        world = interrupts.unwatched = connect()
        # Collecting during imports finds nothing, and takes a tenth of their time.
        gc.disable()
        from mcmc_mpi.cli.models import default_output, load_model
        from mcmc_mpi.run.sample import Run

        gc.freeze()
        gc.enable()
        options["output"] = options["output"] or default_output(spec)
        job = Run(world, world.on_all(lambda: load_model(spec)), interrupts)
        result = job.execute(options, unattended=True)
        interrupts.unwatched = world
        if result is not None:
            print(result.summary(), flush=True)
        world.close()
    gc.freeze()  # Spares the interpreter's exit a last collection.
    return NOT_CONVERGED if job.status is not None and job.status.capped else 0
