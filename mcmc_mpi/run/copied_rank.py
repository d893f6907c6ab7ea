"""A rank of `sample(workers=N)`: it runs a copy of the caller's model, and reports the end."""

import contextlib
import io
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mcmc_mpi.analysis.result import Result
from mcmc_mpi.errors import OUR_ERRORS, InputError, Interrupted, ModelError, RunError
from mcmc_mpi.model.data import user_traceback
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel import launcher, local_rank
from mcmc_mpi.parallel.connection import connect
from mcmc_mpi.parallel.exits import ExitGuard
from mcmc_mpi.parallel.shared_data import SharedData
from mcmc_mpi.parallel.windows import Shapes
from mcmc_mpi.processes import ignore_stop_signals
from mcmc_mpi.run.copy_check import compile_early, load_copy
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.isolation import is_linked
from mcmc_mpi.run.rank import Run
from mcmc_mpi.samplers import SAMPLERS

FILES = ("task", "model", "go", "outcome")  # "go" is empty until the copy has passed its check.
_PUBLIC_ERRORS = (ModelError, RunError, InputError, Interrupted)


class Task(NamedTuple):
    """In its file `initial` follows, which only rank 0 reads."""

    options: dict[str, Any]
    folder: str
    began: float
    data: Shapes
    float_errors: Any
    samplers: dict[str, str]
    sources: list[str]  # The user's files that the caller has loaded.


class Ending(NamedTuple):
    path: Path | None  # The caller opens it, and so reads draws only when they are asked for.
    result: Result | None
    error: type[Exception] | None
    message: str


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    is_root = launcher.launched_rank() == 0
    with local_rank.open_file("task") as file:
        task: Task = pickle.load(file)
        task.options["initial"] = pickle.load(file) if is_root else None
    np.seterr(**task.float_errors)
    SAMPLERS.update(task.samplers)
    kind, message = None, ""
    try:
        result = _run(task)
    except OUR_ERRORS as error:
        kind = next(one for one in _PUBLIC_ERRORS if isinstance(error, one))
        result, message = getattr(error, "result", None), str(error)
    ignore_stop_signals()
    if is_root:
        path = None if result is None else result.path
        with local_rank.open_file("outcome", "wb") as file:
            pickle.dump(Ending(path, None if path else result, kind, message), file)


def _run(task: Task) -> Result | None:
    with contextlib.ExitStack() as held:
        interrupts = held.enter_context(Interrupts(task.began))
        guard, run, failure = held.enter_context(ExitGuard()), None, ""
        try:
            run = Run(_load(task), task.options, task.folder, interrupts, guard)
            held.callback(run.close)
        except (Exception, SystemExit) as error:
            failure = user_traceback(error)
        local_rank.wait_for("go")
        world = connect()
        if failure := next(filter(None, world.gather_all(failure)), ""):
            raise InputError(f"a worker cannot load the model:\n{failure}")
        assert run is not None
        local_rank.accept_signals()
        return run.execute(world, unattended=False)


def _load(task: Task) -> Model:
    with local_rank.open_file("model") as file:
        model = load_copy(file)
    data = SharedData.lent(local_rank.open_file("data"), task.data)
    model.data = None if model.data is None else dict(data.arrays)
    if is_linked(model, task.options.get("timeout")):
        compile_early(model, data)
    for number, source in enumerate(task.sources):  # The file must list them as a plain run does.
        stand_in = sys.modules[f"_callers_source_{number}"] = ModuleType("stand_in")
        stand_in.__file__ = source
    return model
