"""The one loop, on rank 0: find starts, then advance, adapt and check until the run ends."""

import math

import numpy as np

from mcmc_mpi.analysis.verdict import Assessment
from mcmc_mpi.arrays import assign, short_hash
from mcmc_mpi.errors import InputError, Interrupted, ModelError, RunError
from mcmc_mpi.lanes.streams import keyed_generator, seed_streams
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.sources import edited
from mcmc_mpi.run import same_model, starts
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import ADVANCE, START
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.plan import Plan
from mcmc_mpi.run.probe import Probe
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.stopping import StopRule
from mcmc_mpi.samplers.contract import Round, Sampler
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.tables import printable

_LARGE_STATE = 2**26  # Bytes. Below that, adapting takes about a second at most.
_SURVEY_KEY = 2**32 - 3


def _survey_size(calls: int) -> int:
    """2% of the calls of warm-up, from 50 to 200 points, and fewer after a very short one."""
    return min(200, max(50, calls // 50), math.ceil(calls / 4))


class Loop:
    """Its whole place is in `Status.position`:

    attempt: the attempt to find starts that is under way, or None once they are found.
    failed: whether the model ended the run.
    round_end: the step of the next adaptation, if any.
    rule, check: the stop rule's options, and the draws at which it next checks.
    survey: the next and the last of the draws from the priors that are still to be tried.
    source: a digest of the model's source when it was last compared with the file.
    """

    def __init__(
        self,
        model: Model,
        plan: Plan,
        sampler: Sampler,
        ledger: Ledger,
        dispatcher: Dispatcher,
        progress: Progress,
        source: dict[str, str],
    ) -> None:
        self._source = source
        self._probe = Probe(ledger, dispatcher, plan.header.settings["batch"] or 1)
        self._model, self._plan, self._sampler = model, plan, sampler
        self._ledger, self._dispatcher, self._progress = ledger, dispatcher, progress
        self._status, self._position = ledger.status, ledger.status.position
        self._rule = StopRule(plan.settings, plan.header)
        path = ledger.writer.path
        # --overwrite replaces nothing until the new run has shown that it can start.
        self._replaces = (
            plan.settings.overwrite
            and not ledger.writer.exists
            and path is not None
            and path.exists()
        )

    def run(self) -> Assessment | None:
        """Returns the verdict, if it has just been made."""
        if self._ledger.writer.exists:
            self._check_saved_run()
            if self._is_finished:
                return None
        else:
            self._ledger.state.chains["stream"][:] = seed_streams(
                self._sampler.problem.seed, len(self._ledger.steps)
            )
            self._ledger.state.chains["log_likelihood"][:] = -math.inf
            self._draw_candidates(attempt=1)
        self._ledger.writer.check_writable()
        self._status.complete = self._status.capped = False
        self._position["failed"] = False
        self._status.ess_wanted = self._rule.ess
        self._dispatcher.publish()
        try:
            self._find_starts()
            self._warm_up()
            self._survey_priors()
            self._sample()
        except (Interrupted, RunError) as error:
            self._position["failed"] = isinstance(error, ModelError)
            self._status.complete = self._status.capped = False
            if not self._replaces:
                try:
                    self._ledger.save()
                    self._ledger.writer.wait()
                except RunError:
                    if isinstance(error, Interrupted):
                        raise  # Otherwise the first error is the one to report.
            raise
        return self._rule.passed

    def _check_saved_run(self) -> None:
        """Refuse another model, and say what comes from the file. It counts for nothing."""
        ledger, status, path = self._ledger, self._status, self._ledger.writer.path
        self._dispatcher.publish()
        changed = edited(self._plan.header.model.get("source", {}), self._source)
        if not self._model.noisy:
            # An edit that has passed once need not be paid for at every requeue.
            new = bool(changed) and self._position.get("source") != self._source_digest
            with self._progress.waiting_for("checking that the model is the same as in the file"):
                same_model.check_states(path, ledger.state.chains, self._probe)
                same_model.check_witnesses(
                    path, self._model, status.witnesses, self._probe, edited=new
                )
        if self._is_finished:
            self._progress.note(f"note: this result comes from the file {path}, a finished run")
        else:
            status.edited = sorted({*status.edited, *changed})
            self._position["source"] = self._source_digest
            place = f"at step {ledger.steps.min():,}, with {status.draws:,} draws"
            self._progress.note(f"resuming {place} from the file {path}")
        if changed:
            found = "It is noisy, so it could not be compared"
            if not self._model.noisy:
                found = "It gives the same values at the saved points, but may not elsewhere"
            self._progress.note(
                f"note: the model's source has changed since the run began "
                f"({printable(', '.join(changed))}). {found}; --overwrite starts again"
            )

    @property
    def _is_finished(self) -> bool:
        return self._status.complete and self._position["rule"] == self._rule.key

    @property
    def _source_digest(self) -> str:
        return short_hash(repr(sorted(self._source.items())).encode())

    def _draw_candidates(self, attempt: int) -> None:
        chains, steps = self._ledger.state.chains, self._ledger.steps
        lacking = np.isneginf(chains["log_likelihood"])
        points = self._plan.initial
        if points is None:
            seed = self._sampler.problem.seed
            points = starts.candidates(self._model.priors, seed, attempt - 1, len(steps))
            self._status.at_starts.calls += int(lacking.sum() * self._model.priors.proper.all())
        elif self._plan.pool is not None and attempt > 1:
            points = starts.replacements(self._plan.pool, chains)
        chains["x"][lacking] = points[lacking]
        # A vectorised model's batch moves as one; chains that have a start are skipped anyway.
        steps[:] = 0 if self._model.vectorized else ~lacking
        self._position["attempt"] = attempt

    def _find_starts(self) -> None:
        ledger, given = self._ledger, self._plan.initial is not None
        while (attempt := self._position["attempt"]) is not None:
            self._advance(1, START)
            try:
                found = starts.settle(
                    ledger.state.chains, attempt, self._model, given, self._status, self._plan.pool
                )
            except InputError:
                ledger.writer.discard()
                raise
            if found:
                if (at_starts := self._status.at_starts).calls:
                    so_far = self._status.in_warmup
                    at_starts.nans, at_starts.failures = so_far.nans, so_far.failures
                ledger.steps[:] = 0
                self._position["attempt"], self._replaces = None, False
                self._begin_round(0, self._sampler.start(ledger.state))
            else:
                if attempt == 1 and self._status.in_warmup.failures == len(ledger.steps):
                    cause = self._status.incidents[0].message
                    self._progress.note(f"note: the first call of every chain failed:\n{cause}")
                self._draw_candidates(attempt + 1)
                self._dispatcher.publish()
        self._dispatcher.crew.dealer.forget_pace()

    def _begin_round(self, step: int, upcoming: Round) -> None:
        self._position["round_end"] = None if upcoming.steps is None else step + int(upcoming.steps)
        if upcoming.keep and self._status.warmup_steps is None:
            self._status.warmup_steps = step
            tally = self._status.in_warmup
            # Elsewhere a model may hang at values that the run would never have tried.
            if tally.lost and self._status.at_starts.calls and self._sampler.roams:
                self._position["survey"] = [0, _survey_size(tally.calls)]
        self._dispatcher.publish()

    def _advance_within_round(self, goal: int | None) -> None:
        end = self._position["round_end"]
        step = min(step for step in (goal, end) if step is not None)
        self._advance(step, ADVANCE)
        if step == end:
            with self._progress.waiting_for("adapting the proposal (the first run also compiles)"):
                upcoming = self._adapt(step)
            self._begin_round(step, upcoming)

    def _adapt(self, step: int) -> Round:
        """With a large state that can take many seconds, so a stop cuts it short and undoes it."""
        state, matrix = self._ledger.state, self._ledger.matrix
        if self._plan.header.state_bytes < _LARGE_STATE:
            return self._sampler.adapt(state, step)
        private = {name: array.copy() for name, array in state.private.items()}
        try:
            with self._dispatcher.interrupts.at_once():
                return self._sampler.adapt(state, step)
        except Interrupted:
            assign(state.chains, matrix.chains)
            assign(state.shared, matrix.shared)
            assign(state.private, private)
            raise

    def _warm_up(self) -> None:
        while self._status.warmup_steps is None:
            self._advance_within_round(None)

    def _survey_priors(self) -> None:
        """Chains learn to avoid where the model fails, so only fresh draws show how much does."""
        priors, place = self._model.priors, self._position.get("survey", [0, 0])
        while place[0] < place[1]:
            generator = keyed_generator(self._sampler.problem.seed, _SURVEY_KEY)
            points = priors.quantiles(generator.uniform(size=(place[1], len(priors))))[place[0] :]
            points = points[: self._probe.affordable(len(points))]
            with self._progress.waiting_for("measuring the share of the priors that fails"):
                tally = self._probe(points).tally
            self._status.at_prior.add(tally)
            self._status.in_warmup.add(tally)
            place[0] += len(points)

    def _sample(self) -> None:
        ledger, writer, position, rule = (
            self._ledger,
            self._ledger.writer,
            self._position,
            self._rule,
        )
        if position.get("rule") != rule.key:
            reached = -((ledger.step_of(0) - int(ledger.steps.max())) // ledger.matrix.thin)
            position["check"] = rule.first_check(reached, self._view, self._status)
            position["rule"] = rule.key
        while True:
            draws, check = int(ledger.kept().min()), position["check"]
            if draws >= check:
                ledger.bring_up_to_date()
                with self._progress.waiting_for(
                    "checking convergence (the first run also compiles)"
                ):
                    upcoming = rule.check(self._view, self._status)
                if upcoming is None:
                    break
                position["check"] = upcoming
            elif draws >= writer.capacity:
                ledger.resize(rule.room_for(draws, check), self._dispatcher.raise_if_stopped)
            else:
                self._advance_within_round(ledger.step_of(min(check, writer.capacity)))
        if writer.path is not None and writer.capacity > self._status.draws:
            ledger.resize(self._status.draws, self._dispatcher.raise_if_stopped)
        else:
            ledger.save()
        writer.wait()

    def _view(self, status: Status) -> Stored:
        stored = self._ledger.writer.view(status)
        stored.before_read = self._dispatcher.raise_if_stopped
        return stored

    def _advance(self, goal: int, kind: int) -> None:
        ledger, reject = self._ledger, self._plan.settings.on_error == "reject"
        jobs = self._dispatcher.run(kind, ledger.steps, goal, reject=reject, tick=self._tick)
        for rank, reply in jobs:
            ledger.enter(rank, reply)
            same_model.remember(self._status, reply.witnesses)

    def _tick(self) -> None:
        ledger, status, position = self._ledger, self._status, self._position
        if not self._replaces:
            ledger.save_if_due()
        phase = "warm-up" if status.warmup_steps is None else "sampling"
        if position["attempt"] is not None:
            phase = "finding starts"
        if self._progress.is_due(phase):
            done, total, remark = int(ledger.steps.sum()), self._sampler.warmup, ""
            if position["attempt"] is not None:
                total, remark = 1, f"attempt {position['attempt']}"
            elif status.warmup_steps is not None:
                done -= status.warmup_steps * len(ledger.steps)
                total = position["check"] * ledger.matrix.thin
                if self._rule.ess and "ess" in position:
                    remark = f"ESS {position['ess']:,.0f} of {self._rule.ess:,}"
            self._progress.show(phase, done, total and total * len(ledger.steps), remark)
