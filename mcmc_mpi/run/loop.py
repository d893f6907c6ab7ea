"""The one loop, on rank 0: find starts, then advance, adapt and check until the run ends."""

import math

import numpy as np

from mcmc_mpi.analysis.verdict import Assessment
from mcmc_mpi.arrays import rows
from mcmc_mpi.errors import InputError, Interrupted, ModelError, RunError
from mcmc_mpi.lanes.streams import seed_streams
from mcmc_mpi.model.model import Model
from mcmc_mpi.run import resume, starts
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import ADVANCE, EVALUATE
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.plan import Plan
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.stopping import StopRule
from mcmc_mpi.samplers.contract import Round, Sampler
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status

_STATES_TO_VERIFY = 16
_TRIES_TO_VERIFY = 8


class Loop:
    """Its whole place is in `Status.position`:

    attempt: the attempt to find starts that is under way, or None once they are found.
    failed: whether the model ended the run.
    round_end: the step of the next adaptation, if any.
    rule, check: the stop rule's options, and the draws at which it next checks.
    """

    def __init__(
        self,
        model: Model,
        plan: Plan,
        sampler: Sampler,
        ledger: Ledger,
        dispatcher: Dispatcher,
        progress: Progress,
    ) -> None:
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
            self._verify_model()
            if self._status.complete and self._position["rule"] == self._rule.key:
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

    def _verify_model(self) -> None:
        """Evaluate some saved states again. It changes nothing and counts for nothing."""
        ledger, dispatcher, status = self._ledger, self._dispatcher, self._status
        saved, again = ledger.state.chains, ledger.matrix.chains
        slow = ledger.seconds_per_call() > 0.1
        count = dispatcher.crew.dealer.ranks if slow else _STATES_TO_VERIFY
        grain = self._plan.header.settings["batch"] or 1
        some = slice(0, grain * math.ceil(count / grain))
        known = np.isfinite(saved["log_likelihood"][some])
        if self._model.noisy or not known.any():
            return
        dispatcher.publish()
        again["log_likelihood"][some] = np.where(known, -math.inf, 0.0)
        with self._progress.waiting_for("checking that the model is the same as in the file"):
            # A simulator that crashes now and then is the same model still.
            for _ in range(_TRIES_TO_VERIFY):
                steps = np.ones_like(ledger.steps)
                steps[some] = 0
                replies = dispatcher.run(EVALUATE, steps, 1, reject=True, tick=lambda: None)
                failed = [one for _, reply in replies for one in reply.incidents if one.message]
                if not failed:
                    break
            else:
                cause = failed[0].message.splitlines()[-1]
                resume.refuse(ledger.writer.path, f"the model now fails at a saved state ({cause})")
        saved, again = (
            {k: v[known] for k, v in rows(part, some).items()} for part in (saved, again)
        )
        resume.check_same_model(ledger.writer.path, saved, again)
        if not status.complete:
            self._progress.say(
                f"resuming at step {ledger.steps.min():,}, with {status.draws:,} draws"
            )

    def _draw_candidates(self, attempt: int) -> None:
        chains, steps = self._ledger.state.chains, self._ledger.steps
        lacking = np.isneginf(chains["log_likelihood"])
        points = self._plan.initial
        if points is None:
            seed = self._sampler.problem.seed
            points = starts.candidates(self._model.priors, seed, attempt - 1, len(steps))
        chains["x"][lacking] = points[lacking]
        # A vectorised model's batch moves as one; chains that have a start are skipped anyway.
        steps[:] = 0 if self._model.vectorized else ~lacking
        self._position["attempt"] = attempt

    def _find_starts(self) -> None:
        ledger, given = self._ledger, self._plan.initial is not None
        while (attempt := self._position["attempt"]) is not None:
            self._advance(1, EVALUATE)
            try:
                found = starts.settle(
                    ledger.state.chains, attempt, self._model, given, self._status
                )
            except InputError:
                ledger.writer.discard()
                raise
            if found:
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
        self._dispatcher.publish()

    def _advance_within_round(self, goal: int | None) -> None:
        end = self._position["round_end"]
        step = min(step for step in (goal, end) if step is not None)
        self._advance(step, ADVANCE)
        if step == end:
            with self._progress.waiting_for("adapting the proposal (the first run also compiles)"):
                upcoming = self._sampler.adapt(self._ledger.state, step)
            self._begin_round(step, upcoming)

    def _warm_up(self) -> None:
        while self._status.warmup_steps is None:
            self._advance_within_round(None)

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
        for job in self._dispatcher.run(kind, ledger.steps, goal, reject=reject, tick=self._tick):
            ledger.enter(*job)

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
