"""The `run` command."""

import atexit
import contextlib
import faulthandler
import functools
import gc
import re
from typing import TYPE_CHECKING, Any

from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.exits import ExitGuard
from mcmc_mpi.parallel.world import World
from mcmc_mpi.processes import ignore_stop_signals
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.paths import working_folder
from mcmc_mpi.run.settings import Settings

if TYPE_CHECKING:
    from mcmc_mpi.analysis.result import Result
    from mcmc_mpi.run.rank import Run

NOT_CONVERGED = 3
_NUMBERS = re.compile(r"[-+.,\deE ]+")


def run(options: dict[str, Any], arguments: list[str], began: float) -> int:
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
    atexit.register(ignore_stop_signals)
    if (workers := settings.workers or 1) > 1:
        from mcmc_mpi.cli.relaunch import relaunch
        from mcmc_mpi.parallel import local_rank

        if not local_rank.is_local_rank():
            return relaunch(workers, arguments, began, resumable=True)
    if not faulthandler.is_enabled():
        faulthandler.enable(2, all_threads=False)  # Names a crash in a compiled model.
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(working_folder())
        interrupts, guard = stack.enter_context(Interrupts(began)), stack.enter_context(ExitGuard())
        if workers > 1:
            local_rank.accept_signals()
        if isinstance(settings.max_time, float):
            interrupts.limit_time(settings.max_time)
        # The model comes first: its process can be forked only before MPI starts.
        try:
            job = _load(spec, options, folder, interrupts, guard)
        except Exception as error:
            interrupts.unwatched = None
            connect().on_all(functools.partial(_raise, error))
            raise
        stack.callback(job.close)
        world = interrupts.unwatched = connect()
        world.on_all(lambda: None)  # Meets the ranks that could not load it.
        result = job.execute(world, unattended=True)
        interrupts.unwatched = world
        world.on_root(lambda: _show(result))
    gc.freeze()  # Spares the interpreter's exit a last collection.
    return NOT_CONVERGED if job.status is not None and job.status.capped else 0


def _load(
    spec: str, options: dict[str, Any], folder: str, interrupts: Interrupts, guard: ExitGuard
) -> "Run":
    interrupts.unwatched = World()
    # Collecting during imports finds nothing, and takes a tenth of their time.
    gc.disable()
    from mcmc_mpi.cli.models import default_output, load_model
    from mcmc_mpi.lanes.jit import load_compiler
    from mcmc_mpi.run.rank import Run

    load_compiler()
    gc.freeze()
    gc.enable()
    options["output"] = options["output"] or default_output(spec)
    model = load_model(spec)
    interrupts.unwatched = None
    return Run(model, options, folder, interrupts, guard)


def _raise(error: Exception) -> None:
    raise error


def _show(result: "Result | None") -> None:
    if result is not None:
        with contextlib.suppress(BrokenPipeError):  # The run's status matters more.
            print(result.summary(), flush=True)
