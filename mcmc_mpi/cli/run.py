"""The `run` command."""

import atexit
import contextlib
import faulthandler
import gc
import re
import signal
from typing import TYPE_CHECKING, Any

from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.runners import STOP_SIGNALS
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.settings import Settings

if TYPE_CHECKING:
    from mcmc_mpi.analysis.result import Result

NOT_CONVERGED = 3
_NUMBERS = re.compile(r"[-+.,\deE ]+")


def run(options: dict[str, Any], began: float) -> int:
    spec = options.pop("model")
    if options["scale"]:
        # argparse gives --scale a model's name that follows it.
        if (
            spec is None
            and len(options["scale"]) > 1
            and not _NUMBERS.fullmatch(options["scale"][-1])
        ):
            spec = options["scale"].pop()
        options["scale"] = ",".join(options["scale"]).replace(",", " ").split()
    spec = spec or "banana"
    settings = Settings.checked(options)  # Refuse at once, before the slow imports.
    atexit.register(_ignore_stop_signals)
    if not faulthandler.is_enabled():
        faulthandler.enable(2, all_threads=False)  # Names a crash in a compiled model.
    with Interrupts(began) as interrupts:
        world = interrupts.unwatched = connect()
        if isinstance(settings.max_time, float):
            interrupts.limit_time(settings.max_time)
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
        world.on_root(lambda: _show(result))
    gc.freeze()  # Spares the interpreter's exit a last collection.
    return NOT_CONVERGED if job.status is not None and job.status.capped else 0


def _show(result: "Result | None") -> None:
    if result is not None:
        with contextlib.suppress(BrokenPipeError):  # The run's status matters more.
            print(result.summary(), flush=True)


def _ignore_stop_signals() -> None:
    """SLURM may signal twice, which must not replace the status while MPI shuts down."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
