"""The model's process: it sets itself up from a file, then carries out its rank's jobs."""

import contextlib
import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

import numba
import numpy as np
import threadpoolctl

from mcmc_mpi import processes
from mcmc_mpi.arrays import Arrays
from mcmc_mpi.model.calls import CallLog
from mcmc_mpi.model.data import as_named_tuple
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.forking import obstacle_to_forking
from mcmc_mpi.parallel.keeper import keep
from mcmc_mpi.parallel.shared_data import SharedData
from mcmc_mpi.parallel.windows import Shapes
from mcmc_mpi.run.jobs import JobFile
from mcmc_mpi.run.plan import build_sampler
from mcmc_mpi.run.stepper import Stepper
from mcmc_mpi.storage.layout import Header

# Its first message is one of these, or else the reason why it could not be set up.
READY, KEEPING = b"ready", b"keeping"


@dataclass
class Setup:
    """Starts the first file. Unless the model is inherited, a function that loads it follows."""

    header: Header
    state: Shapes
    capacity: int
    timed: bool
    restarts_often: bool
    one_thread: bool
    float_errors: Any
    data: Shapes | None = None  # Of the fourth file, where the data is not inherited.
    scratch: Path | None = None


def live(
    connection: Connection, files: list[int], model: Model | None = None, data: Arrays | None = None
) -> None:
    """`files` are the set-up, the log of calls, the job and perhaps the data."""
    try:
        with open(files[0], "rb") as file:
            file.seek(0)
            setup: Setup = pickle.load(file)
            model = (model or _load(file)).with_shapes(setup.header.derived)
        if setup.data is not None:
            data = SharedData(open(files[3], "rb"), setup.data).arrays  # noqa: SIM115
        stepper = _build(setup, model, data, CallLog(files[1]), files[2])
    except (Exception, SystemExit) as error:
        connection.send_bytes(f"{type(error).__name__}: {error}".encode(errors="replace"))
        return
    if setup.restarts_often and not _numba_forbids_a_fork() and not obstacle_to_forking():
        connection.send_bytes(KEEPING)
        keep(connection, lambda own, _: _serve(own, stepper, setup))
    else:
        connection.send_bytes(READY)
        _serve(connection, stepper, setup)


def _numba_forbids_a_fork() -> bool:
    """Its OpenMP layer kills a child of the process that started it, even one without threads."""
    with contextlib.suppress(ValueError):  # No layer has started.
        return bool(numba.threading_layer() == "omp")
    return False


def _load(file: IO[bytes]) -> Model:
    with processes.silence():  # The rank has shown whatever the imports print.
        model: Model = pickle.load(file)(file)
    return model


def _build(setup: Setup, model: Model, data: Arrays | None, log: CallLog, job: int) -> Stepper:
    if model.program is not None:
        model.program.home, model.program.ends_leftovers = setup.scratch, True
    np.seterr(**setup.float_errors)
    given = None if model.data is None else as_named_tuple(data or {})
    evaluator = Evaluator(model, given, setup.capacity, link=False, log=log)
    thin = setup.header.settings["thin"]
    workspace = JobFile(job, setup.state, thin).workspace
    stepper = Stepper(build_sampler(model, setup.header), evaluator, workspace, thin)
    stepper.compile()
    if setup.one_thread:
        threadpoolctl.threadpool_limits(1)
    return stepper


def _serve(connection: Connection, stepper: Stepper, setup: Setup) -> None:
    if setup.scratch is not None:
        processes.adopt_orphans()
    log = stepper.evaluator.calls.log
    with log.showing_compilation() if setup.timed else contextlib.nullcontext():
        while True:
            reply = stepper(*pickle.loads(connection.recv_bytes()))
            launcher.flush_output()
            connection.send_bytes(reply)
