"""`sample(workers=N)` in the calling process: it sends out the model and waits for the result."""

import contextlib
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

import cloudpickle
import numpy as np

from mcmc_mpi.analysis.result import Result, load
from mcmc_mpi.errors import InputError, Interrupted, RunError
from mcmc_mpi.model import copying
from mcmc_mpi.model.data import load_data
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.sources import file_of, users_modules
from mcmc_mpi.parallel.connection import connect, end_scripts_with_statuses
from mcmc_mpi.parallel.local_job import LocalJob, check_may_start
from mcmc_mpi.parallel.shared_data import SharedData
from mcmc_mpi.processes import memory_file
from mcmc_mpi.run import copied_rank
from mcmc_mpi.run.copied_rank import Ending, Task
from mcmc_mpi.run.copy_check import BadCopy, CopyCheck, is_loading_a_copy, trial_points
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.paths import anchored, working_folder
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.settings import Settings
from mcmc_mpi.samplers import SAMPLERS

_REMEDY = (
    "Build the Model in a file of its own that does not use MPI, with all its set-up at import, "
    "and import it from there. Pass large arrays as data=, and say Model(noisy=True) if it is "
    "random on purpose; see docs/workers.md"
)


def sample_with_workers(model: Model, comm: Any, options: Mapping[str, Any]) -> Result:
    end_scripts_with_statuses()
    _check_call(model, comm)
    with working_folder() as folder, Interrupts() as interrupts:
        caller = _Caller(model, options, folder, interrupts)
        reasons = []
        with contextlib.closing(caller):
            for write in copying.writers(model, folder, keen=True):
                try:
                    return caller.run(write)
                except BadCopy as reason:
                    reasons.append(str(reason))
    why = "; ".join(dict.fromkeys(reasons))
    raise InputError(f"workers need a copy of the model, but {why}. {_REMEDY}")


def _check_call(model: Model, comm: Any) -> None:
    if comm is not None:
        raise InputError("workers= starts its own ranks, and comm= gives others: leave out one")
    if is_loading_a_copy():
        raise InputError("its file samples when it is imported: move that call to another file")
    try:
        check_may_start()
    except InputError:
        connect().close()  # Ranks that have met report an error once.
        raise
    if not isinstance(model, Model):
        raise InputError("sample needs a Model: wrap the function in mcmc_mpi.Model(...)")


class _Caller:
    """The data is loaded here, once, so that its function need not be copied."""

    def __init__(
        self, model: Model, options: Mapping[str, Any], folder: str, interrupts: Interrupts
    ) -> None:
        self._model, self._folder, self._interrupts = model, folder, interrupts
        self._settings = settings = Settings.checked(anchored(options, folder))
        self._options = {**options, "workers": None, "data": None}
        self._progress = Progress(settings.quiet)
        if SAMPLERS[settings.sampler].startswith("__main__:"):
            raise InputError(f"workers must import the sampler {settings.sampler!r} from a module")
        if isinstance(settings.max_time, float):
            interrupts.limit_time(settings.max_time)
        with interrupts.at_once(), self._progress.waiting_for("loading the model's data"):
            path = None if settings.data is None else str(settings.data)
            self._data = SharedData.holding(load_data(model, path) or {})

    def run(self, write_model: Callable[[IO[bytes]], bool]) -> Result:
        """Raises `BadCopy` before the workers have touched the output."""
        settings, interrupts = self._settings, self._interrupts
        with contextlib.ExitStack() as held:
            files = {name: held.enter_context(memory_file()) for name in copied_rank.FILES}
            with interrupts.at_once():
                points = trial_points(self._model, settings)
                self._write(write_model, files)
            assert settings.workers is not None
            entry = f"{copied_rank.__name__}:main"
            job = LocalJob(settings.workers, entry, [], files | {"data": self._data.file})
            held.callback(job.close)
            check = CopyCheck(self._model, files["model"], self._data, settings, job.remove_at_end)
            waiting = self._progress.waiting_for("starting the workers and checking their model")
            with contextlib.closing(check), waiting, interrupts.at_once():
                check.run(points, interrupts)
            files["go"].write(b"go")
            return self._outcome(job.wait(interrupts.reason), files["outcome"])

    def _write(self, write_model: Callable[[IO[bytes]], bool], files: dict[str, IO[bytes]]) -> None:
        try:
            self_contained = write_model(files["model"])
        except Exception as error:  # Pickling runs the user's code, and fails in any way.
            raise BadCopy(f"it cannot be copied: {error}") from None
        if self._model.noisy and not self_contained:
            raise BadCopy("it uses libraries, and a noisy copy cannot be checked")
        options, sampler = dict(self._options), self._settings.sampler
        initial = options.pop("initial", None)
        task = Task(
            options,
            self._folder,
            self._interrupts.began,
            self._data.shapes,
            np.geterr(),
            {sampler: SAMPLERS[sampler]},
            list(filter(None, map(file_of, users_modules().values()))),
        )
        # A write to a bare file may take only a part of what it is given.
        with open(files["task"].fileno(), "wb", closefd=False) as file:
            cloudpickle.dump(task, file)
            cloudpickle.dump(initial, file)

    def _outcome(self, status: int | None, file: IO[bytes]) -> Result:
        try:
            with open(file.fileno(), "rb", closefd=False) as buffered:
                ending: Ending = pickle.load(buffered)
        except (EOFError, pickle.UnpicklingError):
            if (reason := self._interrupts.reason()) or status == Interrupted.status:
                raise Interrupted(f"stopped by {reason or 'a signal'}") from None
            raise RunError(
                f"a worker has died, and the launcher ended with status {status}. Saved work is "
                "intact. With Model(isolate=True), a crash of the model would be one failed call"
            ) from None
        result = ending.result if ending.path is None else load(ending.path)
        if ending.error is Interrupted:
            raise Interrupted(ending.message, result)
        if ending.error is not None:
            raise ending.error(ending.message)
        assert result is not None
        return result

    def close(self) -> None:
        self._data.file.close()
