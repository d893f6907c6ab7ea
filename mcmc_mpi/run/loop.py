"""The one loop, on rank 0: find starts, then advance, adapt and check until the run ends."""

import contextlib
import math

from mcmc_mpi.analysis.verdict import Assessment
from mcmc_mpi.arrays import Floats, short_hash
from mcmc_mpi.errors import Interrupted, ModelError, RunError
from mcmc_mpi.findings import Tally
from mcmc_mpi.lanes.streams import keyed_generator, seed_streams
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.sources import edited
from mcmc_mpi.run import relearning, same_model
from mcmc_mpi.run.advancing import Advancer
from mcmc_mpi.run.calls import Caller
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import Purpose
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.plan import Plan
from mcmc_mpi.run.progress import Progress
from mcmc_mpi.run.starts import StartSearch
from mcmc_mpi.run.stopping import StopRule
from mcmc_mpi.run.watch import Watch
from mcmc_mpi.samplers.contract import Round, Sampler, Values
from mcmc_mpi.storage.reader import Stored
from mcmc_mpi.storage.status import Status
from mcmc_mpi.tables import printable

_LARGE_STATE = 2**26  # Bytes. Below that, adapting takes about a second at most.
_FEWEST_STEPS = 2  # That the file has room for. The ranks wait for each other when it grows.
_SURVEY_KEY = 2**32 - 3


def _survey_size(calls: int) -> int:
    """2% of the calls of warm-up, from 50 to 200 points, and fewer after a very short one."""
    return min(200, max(50, calls // 50), math.ceil(calls / 4))


class Loop:
    """Its whole place is in `Status.position`:

    attempt: the attempt to find starts that is under way, or None once they are found.
    failed: whether the model ended the run.
    round_end: the step of the next adaptation, if any. Absent until the sampler has started.
    kept_since: the step at which warm-up ended. Absent in warm-up.
    learn_again: present while the draws so far have yet to be set aside; see `relearning`.
    earlier_steps: those taken before a migration started the sampler again.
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
        self._caller = Caller(model, ledger, dispatcher, plan.settings.on_error == "reject")
        self._advancer = Advancer(sampler, ledger, dispatcher, self._caller)
        self._model, self._plan, self._sampler = model, plan, sampler
        self._ledger, self._dispatcher, self._progress = ledger, dispatcher, progress
        self._status, self._position = ledger.status, ledger.status.position
        self._rule = StopRule(plan.settings, plan.header)
        self._watch = Watch(model.names, plan.settings, sampler, ledger)
        path = ledger.writer.path
        # --overwrite replaces nothing until the new run has shown that it can start.
        ledger.may_save = not (
            plan.settings.overwrite
            and not ledger.writer.exists
            and path is not None
            and path.exists()
        )

    def run(self) -> Assessment | None:
        """Returns the verdict, if it has just been made."""
        ledger, saved, newly_edited = self._ledger, False, False
        starts = StartSearch(self._model, self._plan, ledger, self._caller, self._progress)
        if ledger.writer.exists:
            newly_edited = self._check_saved_run()
            if self._is_finished:
                return None
        else:
            ledger.walkers.stream[:] = seed_streams(self._sampler.problem.seed, len(ledger.steps))
            starts.begin()
        ledger.go_on_writing(self._dispatcher.raise_if_stopped)
        self._status.complete = self._status.capped = False
        self._position["failed"] = False
        self._status.ess_wanted = self._rule.ess
        self._watch.begin()
        self._caller.tick, self._caller.see = self._tick, self._watch.see_calls
        ledger.before_save = self._watch.update
        self._caller.unsaved.open(outdated=newly_edited)
        try:
            starts.run()
            ledger.may_save = True
            self._sample()
            saved = True
        except (Interrupted, RunError) as error:
            self._position["failed"] = isinstance(error, ModelError)
            self._status.complete = self._status.capped = False
            if ledger.may_save:
                try:
                    ledger.save()
                    ledger.writer.wait()
                    saved = True
                except RunError:
                    if isinstance(error, Interrupted):
                        raise  # Otherwise the first error is the one to report.
            raise
        finally:
            self._caller.unsaved.close(saved=saved)
        return self._rule.passed

    def _check_saved_run(self) -> bool:
        """Refuse another model, and say what comes from the file. True after a new edit."""
        ledger, status, path = self._ledger, self._status, self._ledger.writer.path
        changed = edited(self._plan.header.model.get("source", {}), self._source)
        # An edit that has passed once need not be paid for at every requeue.
        new = bool(changed) and self._position.get("source") != self._source_digest
        if not self._model.noisy:
            with self._progress.waiting_for("checking that the model is the same as in the file"):
                same_model.check_states(path, ledger.walkers, self._caller)
                same_model.check_witnesses(
                    path, self._model, status.witnesses, self._caller, edited=new
                )
        if self._is_finished:
            self._progress.note(f"note: this result comes from the file {path}, a finished run")
        else:
            status.edited = sorted({*status.edited, *changed})
            self._position["source"] = self._source_digest
            step = self._position.get("earlier_steps", 0) + ledger.steps.min()
            place = f"at step {step:,}, with {status.draws:,} draws"
            self._progress.note(f"resuming {place} from the file {path}")
        if changed:
            found = "It is noisy, so it could not be compared"
            if not self._model.noisy:
                found = "It gives the same values at the saved points, but may not elsewhere"
            self._progress.note(
                f"note: the model's source has changed since the run began "
                f"({printable(', '.join(changed))}). {found}; --overwrite starts again"
            )
        return new

    @property
    def _is_finished(self) -> bool:
        return self._status.complete and self._position["rule"] == self._rule.key

    @property
    def _source_digest(self) -> str:
        return short_hash(repr(sorted(self._source.items())).encode())

    def _warm_up(self) -> None:
        ledger = self._ledger
        if "round_end" not in self._position:
            if self._status.draws:
                self._progress.note(
                    "note: an earlier version made the file, so warm-up is repeated"
                )
            self._begin_round(0, self._sampler.start(ledger.state))
        self._dispatcher.publish()
        # A stop may have cut adapting short, and that comes before any check at the same step.
        self._adapt_while_due()
        while ledger.is_warming_up:
            self._advance_within_round(None)
        self._survey_priors()

    def _begin_round(self, step: int, upcoming: Round) -> None:
        status, position = self._status, self._position
        position["round_end"] = None if upcoming.steps is None else step + int(upcoming.steps)
        self._watch.begin_round()
        if not self._ledger.is_warming_up:
            if not upcoming.keep and upcoming.steps != 0:
                relearning.ask_for(status)
        elif upcoming.keep:
            status.warmup_steps, position["kept_since"] = (status.warmup_steps or 0) + step, step
            # Elsewhere a model may hang at values that the run would never have tried.
            if status.in_warmup.lost and status.at_starts.calls and self._sampler.roams:
                position.setdefault("survey", [0, _survey_size(status.in_warmup.calls)])

    def _advance_within_round(self, goal: int | None) -> None:
        end = self._position["round_end"]
        self._advancer.advance(min(step for step in (goal, end) if step is not None))
        self._adapt_while_due()

    def _adapt_while_due(self) -> None:
        """Until the sampler asks for steps."""
        ledger, position, poll = self._ledger, self._position, self._dispatcher.raise_if_stopped
        step = int(ledger.steps.min())
        while step == position["round_end"]:
            self._adapt(step)
            if step == position["round_end"]:  # It may deal no job, which would see to these.
                self._tick()
                poll()
        if relearning.is_due(self._status):
            with self._progress.waiting_for("setting the draws so far aside, to learn again"):
                ledger.learn_again(poll)

    def _adapt(self, step: int) -> None:
        """On a copy, so that a stop can cut it short. Its calls count only once it has ended."""
        ledger, spent = self._ledger, Tally()
        interruptible = self._plan.header.state_bytes >= _LARGE_STATE

        with contextlib.ExitStack() as computing:

            def compute() -> None:
                what = "adapting the proposal (the first run also compiles)"
                computing.enter_context(self._progress.waiting_for(what))
                if interruptible:
                    computing.enter_context(self._dispatcher.interrupts.at_once())

            def evaluate(points: Floats, *, derived: bool = False) -> Values:
                computing.close()
                found = self._caller.evaluate(points, Purpose.SAMPLER, derived=derived)
                spent.add(found.tally)
                compute()
                return found.values

            draft = ledger.draft()
            compute()
            upcoming = self._sampler.adapt(draft, step, evaluate)
        self._watch.see_chains()
        ledger.adopt(draft, spent)
        self._caller.unsaved.settle()
        self._dispatcher.resend_shared()
        self._begin_round(step, upcoming)
        self._caller.unsaved.trim()

    def _survey_priors(self) -> None:
        """Chains learn to avoid where the model fails, so only fresh draws show how much does."""
        priors, place = self._model.priors, self._position.get("survey", [0, 0])
        if place[0] < place[1]:
            generator = keyed_generator(self._sampler.problem.seed, _SURVEY_KEY)
            points = priors.quantiles(generator.uniform(size=(place[1], len(priors))))[place[0] :]
            with self._progress.waiting_for("measuring the share of the priors that fails"):
                tally = self._caller.evaluate(points, Purpose.SURVEY, derived=False).tally
            self._status.at_prior.add(tally)
            self._status.in_warmup.add(tally)
            place[0] = place[1]
            self._caller.unsaved.settle()

    def _sample(self) -> None:
        ledger, position, rule = self._ledger, self._position, self._rule
        writer = ledger.writer
        # A migrated run may need no more draws, and then need not warm up again.
        if not (ledger.is_warming_up and self._status.draws):
            self._warm_up()
        while True:
            if position.get("rule") != rule.key:
                position["check"] = rule.first_check(ledger.draws_begun(), self._view, self._status)
                position["rule"] = rule.key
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
            elif ledger.is_warming_up:
                self._warm_up()
            elif writer.capacity < min(check, draws + _FEWEST_STEPS, rule.room_for(draws, check)):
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

    def _tick(self) -> None:
        ledger, position, progress = self._ledger, self._position, self._progress
        ledger.save_if_due()
        if ledger.is_warming_up:
            if progress.is_due("warm-up"):
                progress.show_outlook(self._watch.line)
        elif "check" in position and progress.is_due("sampling"):
            chains, remarks = len(ledger.steps), []
            if self._rule.ess and "ess" in position:
                remarks.append(f"ESS {position['ess']:,.0f} of {self._rule.ess:,}")
            if ledger.steps.min() == position["round_end"]:  # No steps show that it goes on.
                remarks.append(f"{self._status.calls_so_far:,} calls")
            done = int(ledger.steps.sum()) - ledger.step_of(0) * chains
            total = position["check"] * ledger.node.thin * chains
            progress.show_steps(done, total, ", ".join(remarks))
