"""One rank's part in a run: it sets itself up, then runs the loop on rank 0 or serves it."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import threadpoolctl

from mcmc_mpi.analysis.result import Result
from mcmc_mpi.analysis.verdict import Assessment
from mcmc_mpi.arrays import Arrays
from mcmc_mpi.errors import InputError, Interrupted
from mcmc_mpi.model.data import as_named_tuple, fingerprints, load_data, observations
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.sources import source_fingerprints
from mcmc_mpi.parallel import launcher
from mcmc_mpi.parallel.crew import Crew, serve
from mcmc_mpi.parallel.dealing import Dealer
from mcmc_mpi.parallel.exits import ExitGuard
from mcmc_mpi.parallel.shared_data import SharedData, share
from mcmc_mpi.parallel.windows import Window, shapes_of
from mcmc_mpi.parallel.world import MpiWorld, World
from mcmc_mpi.run import resume
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.interrupts import Interrupts
from mcmc_mpi.run.isolation import Isolation, is_linked
from mcmc_mpi.run.jobs import NodeCopy
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.loop import Loop
from mcmc_mpi.run.paths import anchored, output_path
from mcmc_mpi.run.plan import Plan, allocate, build_sampler, make_plan
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.settings import Settings
from mcmc_mpi.run.stepper import Stepper
from mcmc_mpi.run.supervisor import Supervisor
from mcmc_mpi.run.worker import Setup
from mcmc_mpi.samplers.contract import Sampler
from mcmc_mpi.storage.lock import lock
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Writer

_PYTHON_PACK = 32


class Run:
    """One rank's part in one run. It is made before the ranks connect. From then on every step
    is collective, and fails on all ranks or none.
    """

    def __init__(
        self,
        model: Model,
        options: Mapping[str, Any],
        folder: str,
        interrupts: Interrupts,
        guard: ExitGuard,
    ) -> None:
        """Relative paths among the `options` start from `folder`."""
        self._model, self._interrupts, self._guard = model, interrupts, guard
        self._options, self._output_name = anchored(options, folder), options.get("output")
        self._isolation = Isolation(model, options, folder)
        self._world = World()
        self._cleanup = contextlib.ExitStack()
        self._window: Window | None = None
        self._progress = Progress(quiet=True)
        self._supervisor: Supervisor | None = None
        # On rank 0 only:
        self.status: Status | None = None
        self._verdict: Assessment | None = None
        self._stored: Stored | None = None
        self._writer: Writer | None = None
        self._arrays: Arrays | None = None
        self._observed: Arrays = {}
        self._source: dict[str, str] = {}

    def execute(self, world: World, *, unattended: bool) -> Result | None:
        """`unattended` says that no caller looks at the model's side effects."""
        self._world, self._guard.end = world, world.abort if world.size > 1 else self._guard.end
        try:
            with self._cleanup:
                self._interrupts.unwatched = world
                self._set_up_and_run(unattended)
        except Interrupted as error:
            error.result = self._result()
            if error.result is not None and self._output_name:
                name, again = self._output_name, "run it again"
                if self._writer is not None and self._writer.has_moved:
                    name, again = self._writer.path, "run it again with that as --output"
                again += " without --overwrite" * bool(self._options.get("overwrite"))
                error.args = (f"{error}: saved in {name}; {again} to go on",)
            self._free_window()
            raise
        except Exception:
            self._free_window()
            raise
        finally:
            self._interrupts.unwatched = None
        self._free_window()
        return self._result()

    def close(self) -> None:
        self._isolation.close()

    def _result(self) -> Result | None:
        writer = self._writer
        return self._world.on_root(
            lambda: Result(writer.reopen(), self._verdict) if writer and writer.exists else None
        )

    def _free_window(self) -> None:
        left_a_thread = self._supervisor is not None and self._supervisor.abandoned
        if not any(self._world.gather_all(left_a_thread)) and self._window is not None:
            self._window.free()

    def _set_up_and_run(self, unattended: bool) -> None:
        world = self._world
        world.on_all(self._check_model)
        neighbours = world.node.size if isinstance(world, MpiWorld) else 1
        plan = world.from_root(lambda: self._decide(neighbours))
        settings, header = plan.settings, plan.header
        model = self._model = world.on_all(lambda: self._same_model(plan))
        sampler, data = world.on_all(lambda: build_sampler(model, header)), self._share_data()
        shapes = world.on_all(lambda: NodeCopy.shapes(allocate(sampler), header))
        self._window = Window(world, shapes)
        node = NodeCopy(self._window, header)
        with_root = world.gather_all(node.window.with_root)
        batch, cores = header.settings["batch"], world.cores()
        dealer = Dealer(header.chains, world.size, cores, settings.schedule, batch or 1)
        self._announce(plan, cores, world.size if sampler.works_ahead else dealer.ranks)

        if not unattended:
            self._interrupts.unwatched = None  # Compiling ends soon, and a script wants its result.
        with self._progress.waiting_for("compiling (the sampler's kernels only on the first run)"):
            stepper = world.on_all(
                lambda: Stepper(
                    sampler, self._evaluator(plan, sampler, data), node.workspace, node.thin
                )
            )
            world.on_root(stepper.compile)  # The others then find the kernels on disk.
            self._cleanup.enter_context(_shared_cpu())
            supervisor = world.on_all(
                lambda: self._supervise(plan, stepper, node, data, unattended=unattended)
            )
        self._interrupts.on_signal, self._guard.explain = (
            supervisor.interrupt,
            supervisor.explain_exit,
        )
        self._interrupts.unwatched = None

        def lead() -> None:
            crew = Crew(world, supervisor)
            try:
                ledger = self._ledger(plan, sampler, node)
                dispatcher = Dispatcher(
                    crew, dealer, ledger, self._interrupts, self._progress, with_root
                )
                loop = Loop(model, plan, sampler, ledger, dispatcher, self._progress, self._source)
                self._verdict = loop.run()
            finally:
                self._progress.close()
                crew.dismiss(sys.exc_info()[1])

        def follow() -> None:
            serve(world, supervisor, self._interrupts.reason)

        world.on_all(lead if world.is_root else follow)

    def _supervise(
        self,
        plan: Plan,
        stepper: Stepper,
        node: NodeCopy,
        data: SharedData | Arrays | None,
        *,
        unattended: bool,
    ) -> Supervisor:
        settings, model, world = plan.settings, self._model, self._world
        if model.program is not None:
            model.program.open()
            self._cleanup.callback(model.program.close)
        setup = Setup(
            plan.header,
            shapes_of(node.window.arrays),
            stepper.evaluator.capacity,
            timed=settings.timeout is not None,
            restarts_often=settings.on_error == "reject",
            one_thread=not launcher.threads_are_chosen(),
            float_errors=np.geterr(),
            scratch=model.program.home if model.program else None,
        )
        keen = setup.timed or setup.restarts_often or bool(model.isolate)
        routes, reasons = self._isolation.routes(setup, data, keen), self._isolation.reasons
        say = self._progress.note if keen and world.is_root else self._progress.say
        supervisor = Supervisor(world, stepper, node, settings.timeout, routes, reasons, say)
        self._supervisor = supervisor
        self._cleanup.callback(supervisor.close)
        if keen or unattended or world.size > 1 or settings.max_time is not None:
            supervisor.isolate()
        if not (world.is_root or supervisor.is_isolated):
            stepper.compile()
        return supervisor

    def _check_model(self) -> None:
        if not isinstance(self._model, Model):
            raise InputError("sample needs a Model: wrap the function in mcmc_mpi.Model(...)")

    def _decide(self, ranks_on_node: int) -> Plan:
        settings = Settings.checked(self._options)
        if settings.timeout is not None and self._model.isolate is False:
            raise InputError("--timeout needs a child process, but the model says isolate=False")
        self._progress = Progress(settings.quiet)
        if isinstance(settings.max_time, float):
            self._interrupts.limit_time(settings.max_time)
        if settings.output is not None:
            settings.output = path = output_path(settings.output)
            self._cleanup.enter_context(lock(path))
            self._stored = resume.open_existing(path, settings.overwrite)
            if self._stored is not None:
                self._cleanup.callback(self._stored.close)
        with self._progress.waiting_for("loading the model's data"):
            path_given = None if settings.data is None else str(settings.data)
            self._arrays = load_data(self._model, path_given)
            data_fingerprints = fingerprints(self._arrays)
        observed = observations(self._model, self._arrays)
        self._observed = {name: values.copy() for name, values in observed.items()}
        model = self._model.with_shapes({name: values.shape for name, values in observed.items()})
        plan = make_plan(model, settings, self._stored, ranks_on_node)
        self._source = source_fingerprints(model) if settings.output else {}
        plan.header.model |= {"data": data_fingerprints, "source": self._source}
        if self._stored is not None and resume.never_started(self._stored):
            self._stored = None
        if self._stored is not None:
            resume.check_same_run(self._stored, plan.header, model)
            plan.header = dataclasses.replace(self._stored.header, state=plan.header.state)
        if self._world.size > max(plan.header.chains, plan.header.ranks):
            plan.header.ranks = self._world.size
        return plan

    def _same_model(self, plan: Plan) -> Model:
        model = self._model.with_shapes(plan.header.derived)
        if any(plan.header.model[key] != value for key, value in model.describe().items()):
            raise InputError(f"rank {self._world.rank} has other parameters or priors than rank 0")
        return model

    def _share_data(self) -> SharedData | Arrays | None:
        if self._model.data is not None and isinstance(self._world, MpiWorld):
            return share(self._world, self._arrays)
        if self._arrays is not None and self._isolation.forked_early:
            return SharedData.holding(self._arrays)
        return self._arrays

    def _announce(self, plan: Plan, cores: int, working: int) -> None:
        fixed, ranks = plan.header.settings, self._world.size
        if not self._world.is_root:
            return
        self._progress.say(
            f"{fixed['sampler']}: {fixed['chains']:,} chains on {ranks:,} "
            f"rank{'s' * (ranks > 1)}, seed {fixed['seed']}"
        )
        enough = f"--chains {ranks * (fixed['batch'] or 1)} or more"
        remarks = []
        if ranks > cores:
            remarks.append(f"{ranks} ranks share {cores} core{'s' * (cores > 1)}")
        if working < ranks:
            remarks.append(f"only {working} of {ranks} ranks have chains")
        if remarks:
            enough += f", with Model(batch={fixed['batch']})" if fixed["batch"] else ""
            advice = f"use {enough}" if working < ranks else f"--chains {fixed['chains']} is enough"
            self._progress.note(f"note: {'; '.join(remarks)}; {advice}")

    def _evaluator(
        self, plan: Plan, sampler: Sampler, data: SharedData | Arrays | None
    ) -> Evaluator:
        link = is_linked(self._model, plan.settings.timeout)
        capacity = plan.header.settings["batch"] or (sampler.pack if link else _PYTHON_PACK)
        arrays = data.arrays if isinstance(data, SharedData) else data
        given = None if arrays is None else as_named_tuple(arrays)
        return Evaluator(self._model, given, capacity, link=link)

    def _ledger(self, plan: Plan, sampler: Sampler, node: NodeCopy) -> Ledger:
        output = plan.settings.output
        self._writer = Writer(None if output is None else Path(output), plan.header, self._observed)
        self._cleanup.callback(self._writer.close)
        ledger = Ledger(sampler, node, self._writer, plan.settings.checkpoint)
        if self._stored is not None:
            ledger.restore(self._stored)
            self._stored.close()
        self.status = ledger.status
        return ledger


@contextlib.contextmanager
def _shared_cpu() -> Iterator[None]:
    """One BLAS thread, and a GIL that a Python model soon yields to the main thread."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    try:
        if launcher.threads_are_chosen():
            yield
        else:
            with threadpoolctl.threadpool_limits(1):
                yield
    finally:
        sys.setswitchinterval(usual)
