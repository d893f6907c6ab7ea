"""Compares a model with its copy in a new interpreter, before any worker uses that copy."""

import contextlib
import copy
import functools
import itertools
import os
import pickle
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mcmc_mpi import processes
from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError, Interrupted
from mcmc_mpi.model import compiled
from mcmc_mpi.model.calls import CallLog
from mcmc_mpi.model.data import as_named_tuple, masked_as_nan
from mcmc_mpi.model.model import Model
from mcmc_mpi.parallel.forking import obstacle_to_forking
from mcmc_mpi.parallel.keeper import ChildDied, Keeper
from mcmc_mpi.parallel.shared_data import SharedData
from mcmc_mpi.parallel.windows import Shapes
from mcmc_mpi.run import starts
from mcmc_mpi.run.initial import read_initial
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.resume import LOOSELY, agree
from mcmc_mpi.run.settings import DEFAULT_CHAINS, Settings

_TRIES = 8  # A simulator that fails now and then is the same model still.
_MOST_VALUES, _MOST_ZEROS, _MOST_FAILURES = 16, 3, 500
_QUICK = 0.1  # Seconds. Beyond that, one finite value is enough.
_LOOK_AGAIN = 0.05
_loading = False


class BadCopy(Exception):
    """Its text says what is wrong with the copy."""


class Outcome(NamedTuple):
    values: Floats | None  # The log-likelihood and the derived quantities, unless the call failed.
    failure: str = ""
    is_fatal: bool = False  # It ended its process, or would not return.


def load_copy(file: IO[bytes]) -> Model:
    """From a file of `copying.writers`."""
    global _loading
    _loading = True
    try:
        with processes.silence():  # The caller has shown whatever the imports print.
            model: Model = pickle.load(file)(file)
    finally:
        _loading = False
    return model


def is_loading_a_copy() -> bool:
    return _loading


def trial_points(model: Model, settings: Settings) -> Iterator[Floats]:
    """Where the run will look for its starts. Elsewhere, a model may hang."""
    given = None
    if settings.initial is not None:
        try:
            initial = read_initial(settings, model, None)
            given = initial.points if initial.pool is None else initial.pool
        except InputError:  # A resumed run may no longer need it, and decides that itself.
            if not (settings.output and os.path.exists(settings.output)):
                raise
    if given is not None:
        return iter(given)
    chains = settings.chains or DEFAULT_CHAINS
    draw = functools.partial(starts.candidates, model.priors, settings.seed or 0, chains=chains)
    points = itertools.chain.from_iterable(map(draw, itertools.count()))
    return itertools.islice(points, starts.MOST_CANDIDATES)


class CopyCheck:
    """Making it starts the processes, which then load while the workers do."""

    def __init__(
        self,
        model: Model,
        copied: IO[bytes],
        data: SharedData,
        settings: Settings,
        note_folder: Callable[[Path], None],
    ) -> None:
        self._model, self._data, self._settings = model, data, settings
        with contextlib.ExitStack() as held:

            def scratch() -> Path | None:
                if (program := copy.copy(model.program)) is None:
                    return None
                program.open()
                held.callback(program.close)
                assert program.home is not None
                note_folder(program.home)
                return program.home

            def examine(keeper: Keeper, files: list[IO[bytes]], home: Path | None) -> _Examinee:
                log = held.enter_context(processes.memory_file())
                held.callback(keeper.close)
                setup = _Setup(data.shapes, home, np.geterr())
                return _Examinee(keeper, [log, data.file, *files], setup, settings.timeout)

            homes = scratch(), scratch()
            self._home, self._fork = homes[0], None
            if not (model.noisy or obstacle_to_forking()):
                life = functools.partial(_answer, model=model)
                self._fork = examine(Keeper.forked(life), [], homes[0])
            elif self._home is not None:
                held.callback(processes.end_programs_in, self._home, os.getsid(0))
            self._copy = examine(Keeper.fresh(f"{__name__}:_answer"), [copied], homes[1])
            self._held = held.pop_all()

    def run(self, points: Iterator[Floats], interrupts: Interrupts) -> None:
        """Raises `BadCopy`."""
        if self._model.noisy:
            self._copy.wait_until_loaded()
            return
        original = self._fork or _InThisProcess(self._model, self._data, self._home, interrupts)
        values: list[float] = []
        failures, deadline = 0, None
        for x in filter(self._is_inside, points):
            outcome = self._compare(x, original)
            deadline = deadline or time.monotonic() + _QUICK
            if outcome.values is None:
                failures += 1
                if self._settings.on_error == "stop" or failures == _MOST_FAILURES:
                    return  # The run reports it.
            elif np.isfinite(outcome.values[0]):
                values.append(outcome.values[0])
            enough = any(values) or len(values) >= _MOST_ZEROS  # 0 proves little.
            if len(values) == _MOST_VALUES or (enough and time.monotonic() > deadline):
                return

    def _is_inside(self, x: Floats) -> bool:
        return bool(((self._model.priors.lower < x) & (x < self._model.priors.upper)).all())

    def _compare(self, x: Floats, original: "_Examinee | _InThisProcess") -> Outcome:
        original.ask(x)
        self._copy.ask(x)
        there = self._copy.answer()
        if there.is_fatal and original is not self._fork:
            return there  # It might end this process too.
        here = original.answer()
        for _ in range(_TRIES):
            if here.values is None and there.values is not None:
                original.ask(x)
                here = original.answer()
            elif there.values is None and here.values is not None:
                self._copy.ask(x)
                there = self._copy.answer()
        if difference := _difference(here, there):
            raise BadCopy(f"at {self._model.show(x)} its copy {difference}")
        return here

    def close(self) -> None:
        self._held.close()


def _difference(here: Outcome, there: Outcome) -> str | None:
    if here.values is None:
        return None if there.values is None else f"works, but the model fails ({here.failure})"
    if there.values is None:
        return f"fails ({there.failure})"
    if not agree(here.values[0], there.values[0], LOOSELY):
        return f"gives a log-likelihood of {there.values[0]:.10g}, not {here.values[0]:.10g}"
    alike = here.values.shape == there.values.shape
    if np.isfinite(here.values[0]) and not (
        alike and agree(here.values, there.values, LOOSELY).all()
    ):
        return "gives other derived quantities"
    return None


class _Setup(NamedTuple):
    data: Shapes
    scratch: Path | None
    float_errors: Any


class _Examinee:
    """The model in a process that may crash or hang. `files` are those of `_answer`."""

    def __init__(
        self, keeper: Keeper, files: list[IO[bytes]], setup: _Setup, timeout: float | None
    ) -> None:
        self._keeper, self._setup, self._timeout = keeper, setup, timeout
        self._files, self._log = [file.fileno() for file in files], CallLog(files[0].fileno())
        self._start()

    def _start(self) -> None:
        self._log.reset()
        self._keeper.start_child(self._files)
        self._keeper.send(pickle.dumps(self._setup))
        self._loaded = False

    def wait_until_loaded(self) -> None:
        try:
            trouble = b"" if self._loaded else self._receive(None)
        except ChildDied as death:
            trouble = str(death).encode()
        if trouble:
            raise BadCopy(f"it cannot be loaded in a new process: {trouble.decode()}")
        self._loaded = True

    def ask(self, x: Floats) -> None:
        if not self._keeper.has_child:
            self._start()
        self._keeper.send(pickle.dumps(x))

    def answer(self) -> Outcome:
        self.wait_until_loaded()
        try:
            if (message := self._receive(self._timeout)) is not None:
                return Outcome(*pickle.loads(message))
        except ChildDied as death:
            return Outcome(None, str(death), is_fatal=True)
        self._keeper.end_child()
        return Outcome(None, "it takes longer than --timeout", is_fatal=True)

    def _receive(self, timeout: float | None) -> bytes | None:
        spent = 0.0
        while (message := self._keeper.receive(_LOOK_AGAIN)) is None:
            spent = 0.0 if self._log.compiling else spent + _LOOK_AGAIN
            if timeout is not None and spent > timeout:
                break
        return message


class _InThisProcess:
    """The original, where it cannot be forked."""

    def __init__(
        self, model: Model, data: SharedData, scratch: Path | None, interrupts: Interrupts
    ) -> None:
        self._call, self._interrupts = _caller(model, data, scratch), interrupts

    def ask(self, x: Floats) -> None:
        self._x = x

    def answer(self) -> Outcome:
        outcome = self._call(self._x)
        if reason := self._interrupts.reason():  # The call may have taken it for a failure.
            raise Interrupted(f"stopped by {reason}")
        return outcome


def _answer(connection: Connection, files: list[int], model: Model | None = None) -> None:
    """`files` are the log of calls, the data and, unless the model is inherited, its copy."""
    setup: _Setup = connection.recv()
    np.seterr(**setup.float_errors)
    with processes.silence(), CallLog(files[0]).showing_compilation(), open(files[1], "rb") as data:
        try:
            if model is None:
                with open(files[2], "rb") as file:
                    file.seek(0)
                    model = load_copy(file)
            call = _caller(model, SharedData(data, setup.data), setup.scratch)
        except (Exception, SystemExit) as error:
            connection.send_bytes(_named(error).encode(errors="replace"))
            return
        connection.send_bytes(b"")
        while True:
            connection.send(call(connection.recv()))


def _caller(model: Model, data: SharedData, scratch: Path | None) -> Callable[[Floats], Outcome]:
    function: Any = model.log_likelihood
    given = () if model.data is None else (as_named_tuple(data.arrays),)
    if model.program is not None:
        function = copy.copy(model.program)
        function.home, function.keep_failure = scratch, str  # The run keeps its own failures.
    compile_early(model, data)

    def call(x: Floats) -> Outcome:
        try:
            result = function(np.array([x] if model.vectorized else x), *given)
        except (Exception, SystemExit) as error:
            return Outcome(None, _named(error))
        parts = result if isinstance(result, tuple | list) else [result]
        numbers = []
        with contextlib.suppress(TypeError, ValueError):  # The run says what is wrong with them.
            for part in parts:
                numbers += np.asarray(masked_as_nan(part), np.float64).ravel().tolist()
        return Outcome(np.array(numbers)) if numbers else Outcome(None, "it returns no number")

    return call


def compile_early(model: Model, data: SharedData) -> None:
    """So that all processes do it at the same time. The run reports a failure."""
    if compiled.is_compiled(model):
        with contextlib.suppress(InputError):
            given = None if model.data is None else as_named_tuple(data.arrays)
            compiled.compile_function(model, given)


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
