"""The phases of `auto`. Each is a method that does its work and names the next.

`search` finds peaks, `fit` learns a proposal around them, and `watch` looks on while draws are
kept. A new peak or a thinly covered region leads back to `fit`. Where climbs cannot agree,
`anneal` comes between the search and the fit.
"""

import enum
import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import annealing, shapes, shares
from mcmc_mpi.samplers.adaptation.ascent import Summit
from mcmc_mpi.samplers.adaptation.coverage import Coverage, excesses
from mcmc_mpi.samplers.adaptation.edge_checks import EdgeCheck
from mcmc_mpi.samplers.adaptation.evidence import importance
from mcmc_mpi.samplers.adaptation.exploration import Explorer
from mcmc_mpi.samplers.adaptation.learning import Learner
from mcmc_mpi.samplers.adaptation.memory import Memory
from mcmc_mpi.samplers.adaptation.newcomers import Newcomers
from mcmc_mpi.samplers.adaptation.rescue import rescue
from mcmc_mpi.samplers.contract import Evaluate, Problem, Round, Walkers
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.fences import set_fences
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import to_unbounded
from mcmc_mpi.samplers.density.warp import MOST_WARPED
from mcmc_mpi.samplers.engine import begin_round, chains_lift, held_trail, total_scores
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe, Tracks, draws_a_step


class Phase(enum.IntEnum):
    SEARCHING = 0
    ANNEALING = 1
    FITTING = 2
    SAMPLING = 3


class Progress(Record):
    phase: Phase
    visits: int
    searched: bool  # Whether warm-up's own search is over.
    fitting_calls: float  # At the posterior itself, since the chains last found new ground,
    fitting_draws: float  # and the independent draws that they were worth.
    calm_calls: float  # Since a round last found a region that was covered thinly.
    rate: float  # Independent draws a call, in the last round.
    search_calls: float  # That had been made when the kept rounds began.
    relearnings: int
    traces: int  # Of profiles,
    traced: bool  # and whether those are enough.


class Doubts(Record):
    hurried: bool  # --warmup cut the search or the cooling short.
    improper: bool
    missed_mode: bool


class WarmUp:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, state: State, step: int) -> None:
        self.problem, self.state, self.step, self.d = problem, state, step, problem.dimensions
        self.walkers, self.recipe, self.memory = state[Walkers], state[Recipe], state[Memory]
        self.progress, self.doubts = state[Progress], state[Doubts]
        self.generator = keyed_generator(problem.seed, step, int(self.progress.visits))
        self.explorer = Explorer(problem, state, self.generator)
        self.learner = Learner(state, self.explorer.ground, self.generator)
        self.newcomers = Newcomers(state, self.explorer, self.learner, self.generator)
        self.beta, self.scores = float(self.recipe.betas[0]), total_scores(state)[0]
        self.calls = float(self.scores.tried.sum())
        self.acceptance = float(self.scores.accepted[0] / max(1, self.scores.tried[0]))
        self.next_calls = tuning.ROUND_CALLS(min(self.d, 20))

    def start(self) -> Round:
        problem, x = self.problem, self.walkers.x[:, 0]
        first = maps.first_mixture(problem, self.recipe.space, x)
        self.learner.begin_with(first)
        self.explorer.start(self.recipe.space, first, x, self.walkers.values())
        self.recipe.shares[0] = shares.first_shares(0.1)
        return self._begin(Phase.SAMPLING if problem.warmup == 0 else Phase.SEARCHING)

    def adapt(self, evaluate: Evaluate) -> Round:
        progress, before = self.progress, self.progress.phase
        progress.visits += 1
        if before != Phase.SEARCHING:
            self.memory.remember(self.state, self.beta)
        phase = (self.search, self.anneal, self.fit, self.watch)[before](evaluate)
        import os
        if os.environ.get("V"):
            e, r = self.explorer.effort, self.learner._team().entries
            print(f"{Phase(before).name[:4]} step {self.step} calls {self.calls:.0f} b {self.beta:.2g} acc {self.acceptance:.2f} rate {self.progress.rate:.3f} drift {self.memory.has_drifted:d} calm {progress.calm_calls:.0f} | search {e.calls} climbs {e.climbs} tops {e.tops} | emu {[(o.emulator.size,round(o.error,2),round(o.share,2)) for o in r]} K {len(self.learner.mixture.weights)} kinds {''.join(map(str,self.recipe.space.kind[:13]))} ind {self.recipe.shares[0,0]:.2f} t {__import__('time').process_time():.2f}")
        if before in (Phase.ANNEALING, Phase.FITTING) and self._must_end():
            phase = Phase.SAMPLING
        if phase == Phase.SAMPLING != before:
            self.inspect(evaluate)
        return self._begin(phase)

    def search(self, evaluate: Evaluate) -> Phase:
        """One wave of draws and climbs. After the first, a round gives a provisional posterior."""
        explorer, problem, progress = self.explorer, self.problem, self.progress
        allowed = math.inf if problem.warmup is None else problem.warmup * problem.chains
        is_first, is_over = not explorer.effort.climbs, explorer.wave(evaluate)
        if not explorer.effort.climbs and not is_over:
            return Phase.SEARCHING
        self.doubts.hurried = not is_over and explorer.effort.calls > allowed
        progress.searched = is_over or self.doubts.hurried
        if progress.searched and explorer.is_rugged and not problem.has_initial:
            if allowed > 2 * tuning.SEARCH_CALLS(self.d):
                return self._start_annealing()
            self.doubts.hurried = True
        if not (is_first or progress.searched):
            return Phase.SEARCHING
        self._welcome(evaluate)
        return Phase.FITTING

    def _welcome(self, evaluate: Evaluate) -> bool:
        if summits := self._news() or self.newcomers.overlooked():
            self.newcomers.welcome(summits, evaluate)
            self.progress.traced &= self.progress.traces >= tuning.MOST_TRACES
            self._start_fitting_again()
            self.recipe.shares[0] = shares.first_shares(0.015)
        return bool(summits)

    def _news(self) -> list[Summit]:
        is_keeping = self.progress.phase == Phase.SAMPLING
        limits = (tuning.LIGHT, tuning.MISSED) if is_keeping else (tuning.TOO_LIGHT, tuning.THIN)
        return self.newcomers.lacking(self.explorer.peaks.news(), *limits)

    def _start_annealing(self) -> Phase:
        (self.recipe.space[:], centre, spreads), self.beta = self.explorer.ground, 0.0
        self.learner.begin_with(Mixture.single(centre, np.diag(spreads), 10 + 2 * self.d))
        self.recipe.shares[0] = shares.first_shares(0.02)
        self.explorer.peaks.listings.is_new = True
        self._start_fitting_again()
        self.next_calls *= 3
        return Phase.ANNEALING

    def anneal(self, evaluate: Evaluate) -> Phase:
        """Cool as far as the points seen allow, and fit the mixture there."""
        seen, weights = self.memory.pool(self.beta)
        overlap = np.clip(tuning.ANNEALING_SAMPLE(self.d) / weights.sum(), *tuning.OVERLAPS)
        beta = annealing.next_beta(self.beta, weights, seen.slopes(), overlap)
        if self.step > 2 / 3 * (self.problem.warmup or math.inf):
            # No resampling: chains left in different modes must show in R-hat.
            beta, self.doubts.hurried = 1.0, True
        else:
            annealing.resample(self.walkers, beta - self.beta, self.generator)
        self.beta = beta
        self._refit()
        self.next_calls *= 2
        return Phase.FITTING if beta == 1 else Phase.ANNEALING

    def fit(self, evaluate: Evaluate) -> Phase:
        """Improve the proposal at the posterior, until a round no longer saves its own calls."""
        progress = self.progress
        settled = self._has_settled() and self.progress.searched and self.problem.warmup is None
        rescue(self.walkers, self.generator, lift=chains_lift(self.state))
        # Kept draws get the proposal that fresh calls have just tried, unless a fit is safe.
        if not settled or self.learner.doubt < tuning.SAFE_DOUBT:
            self._refit()
        if not self.progress.searched:
            return Phase.SEARCHING
        is_due = settled or progress.fitting_draws > 3 * tuning.ENOUGH_DRAWS(self.d)
        has_found = is_due and not progress.traced and self._trace(evaluate)
        if self._welcome(evaluate) or has_found:
            return Phase.FITTING
        return Phase.SAMPLING if settled else Phase.FITTING

    def _trace(self, evaluate: Evaluate) -> bool:
        """True if the profiles lead to new ground. They are traced again once that is learned."""
        progress, beads = self.progress, self.explorer.beads
        seen, weights = self.memory.pool(1).thinned(shapes.POINTS, self.generator)
        z, log_jacobian = to_unbounded(self.recipe.space, seen.x)
        error = shapes.normal_error(z, seen.log_target(1) + log_jacobian, weights)
        if self.d <= tuning.SEARCH_DIMENSIONS and error > tuning.NEARLY_NORMAL:
            beads.keep_only(self.newcomers.lost_beads())
            self.explorer.trace(seen.x, weights, self.memory.rounds.level, evaluate)
            progress.traces += 1
            if self.newcomers.lost_mass() > tuning.NEW_GROUND and progress.traces < tuning.MOST_TRACES:
                self._start_fitting_again()
                return True
        progress.traced = True
        return self.newcomers.lost_mass() > tuning.LOST_MASS

    def _is_spent(self) -> bool:
        return bool(self.progress.fitting_calls > tuning.MOST_FITTING_CALLS(self.d))

    def _relies_on_draws(self) -> bool:
        return self.acceptance > 0.15 and self.d <= tuning.SEARCH_DIMENSIONS

    def _rate(self) -> float:
        """Independent draws a call."""
        if self._relies_on_draws():  # Far less noisy, and the same on heavy tails and modes.
            seen = importance(self.state[Tracks].ratios[:, 0])
            return float(min(draws_a_step(self.acceptance), seen.effective / seen.drawn))
        return draws_a_step(self.scores.progress.sum() / self.calls)

    def _shares(self, *, learning: bool) -> Floats:
        """Uneven ratios make chains stick, which the mean progress does not show."""
        evenness = self._rate() / draws_a_step(self.acceptance) if self._relies_on_draws() else 1
        if self.d > tuning.SEARCH_DIMENSIONS and not learning:  # No round shows the worst ones.
            evenness = self.acceptance
        return shares.share_by_progress(self.scores, learning=learning, evenness=evenness)

    def _surprise(self) -> float:
        seen, weights = self.memory.pool(1, rounds=0)
        excess = excesses(seen.log_target(1) - self.learner.log_proposal(seen.x), weights)
        return float(weights @ (excess > 0) / weights.sum())

    def _has_settled(self) -> bool:
        progress, rate = self.progress, self._rate()
        if self.memory.has_drifted:
            self._start_fitting_again()
            return False
        progress.fitting_draws += rate * self.calls
        progress.fitting_calls += self.calls
        is_calm = self.d > tuning.SEARCH_DIMENSIONS or self._surprise() < tuning.SURPRISING_SHARE
        is_calm &= self.newcomers.lost_mass() < tuning.LOST_MASS
        progress.calm_calls = (progress.calm_calls + self.calls) * is_calm
        saving, progress.rate = tuning.USUAL_ESS * (1 / max(progress.rate, 1e-9) - 1 / rate), rate
        if self._is_spent():
            return True
        is_worthwhile = rate < tuning.GOOD_RATE and saving > self.calls
        return is_calm and not is_worthwhile and self.calls_to_settle() <= 0

    def calls_to_settle(self) -> float:
        """A proposal that fits poorly is the likeliest to have left something out."""
        progress, care = self.progress, 2**self.progress.relearnings
        rate = float(progress.rate) or tuning.GOOD_RATE / 2
        poorness = np.clip(tuning.GOOD_RATE / rate, 1, tuning.POOREST)
        draws = tuning.ENOUGH_DRAWS(self.d if self.d > MOST_WARPED else min(self.d, 20)) * poorness * care
        calm = tuning.CALM_CALLS(min(self.d, 20)) * self.learner.doubt * care
        return float(max((draws - progress.fitting_draws) / rate, calm - progress.calm_calls))

    def _start_fitting_again(self) -> None:
        progress = self.progress
        progress.fitting_draws = progress.fitting_calls = progress.calm_calls = progress.rate = 0

    def _refit(self) -> None:
        self.recipe.shares[0] = self._shares(learning=True)
        self.learner.fit(self.beta)
        if not self.memory.has_drifted:
            self.next_calls *= np.clip(tuning.SLOW_RATE / self._rate(), 1, 3)
        if self.learner.doubt and self.d <= MOST_WARPED:  # Enough to fit every curvature.
            self.next_calls = max(self.next_calls, self.d**2)

    def _must_end(self) -> bool:
        rounds, warmup, mixture = self.memory.rounds, self.problem.warmup, self.learner.mixture
        if self.beta == 1 and shapes.has_run_away(mixture, self.memory.body, self.recipe.space, self.walkers):
            self.doubts.improper = True
            return True
        if warmup is None and rounds.last >= tuning.MOST_ROUNDS:
            self.doubts.improper = self.beta < 1 or rounds.drifted > tuning.MOST_ROUNDS - 20
            return True
        return warmup is not None and self.step >= warmup

    def inspect(self, evaluate: Evaluate) -> None:
        """As warm-up ends: fix the moves, and look for what the draws will not be able to show."""
        space, found = self.recipe.space, self._shares(learning=False)
        self.recipe.shares[0], self.progress.search_calls = found, self.explorer.effort.calls
        self.recipe.span.block = shares.block_length(self.scores, found, self.problem.chains)
        self.doubts.hurried |= not self.progress.searched
        self.state[EdgeCheck].look(self.problem, held_trail(self.state, 0).x, evaluate)
        free = np.isinf(space.lower) & np.isinf(space.upper) & ~self.problem.priors.proper
        if free.any() and self.memory.rounds.oldest <= self.memory.rounds.last:
            seen, weights = self.memory.pool(1).thinned(shapes.POINTS, self.generator)
            if weights.sum() > shapes.FEWEST_DRAWS:
                self.doubts.improper |= shapes.spans_all_scales(seen.x[:, free], weights)

    def watch(self, evaluate: Evaluate) -> Phase:
        """Between kept rounds: search on, and learn again if the proposal has left much out."""
        progress, spent = self.progress, self.explorer.effort.calls - self.progress.search_calls
        due = tuning.SEARCH_SHARE * min(self.calls, math.sqrt(tuning.FULL_SHARE_CALLS * self.calls))
        self.explorer.go_on(due - spent, evaluate)
        if progress.relearnings < tuning.MOST_WELCOMES and self._welcome(evaluate):
            progress.relearnings += 1
            return Phase.FITTING
        self.doubts.missed_mode |= bool(self._news())
        is_thin = Coverage.of(self.state).is_thin
        if progress.relearnings >= tuning.MOST_RELEARNINGS or not is_thin:
            return Phase.SAMPLING
        progress.relearnings, progress.traced = progress.relearnings + 1, False
        self._start_fitting_again()
        self._refit()
        return Phase.FITTING

    def _begin(self, phase: Phase) -> Round:
        progress, span, done = self.progress, self.recipe.span, phase == Phase.SAMPLING
        goes_on, progress.phase = done and progress.phase == phase, phase
        self.recipe.betas[0] = 1 if done else self.beta
        if phase == Phase.SEARCHING:
            return Round(0, keep=False)
        if goes_on:  # With the same kernel and the same sums.
            span.first, span.length = self.step, 2 * span.length
            return Round(int(span.length), keep=True)
        lost = self.newcomers.lost(learning=not done) if self.beta == 1 else None
        self.learner.publish(learning=not done, lost=lost)
        set_fences(self.recipe.space, self.problem.priors, self.memory.body)
        span.block = span.block if done else 1  # Warm-up needs its local steps to explore.
        steps = self._kept_steps() if done else self._next_steps()
        begin_round(self.state, self.step, steps)
        return Round(steps or None, keep=done)

    def _kept_steps(self) -> int:
        """0 where the proposal is frozen for good."""
        if self.problem.warmup is not None or self.doubts.improper:
            return 0
        return self._steps_for(max(tuning.FIRST_KEPT_CALLS, self.progress.fitting_calls / 2))

    def _next_steps(self) -> int:
        calls = max(self.next_calls, tuning.ROUND_GROWTH * self.progress.fitting_calls)
        steps = self._steps_for(max(calls, tuning.CALLS_A_PEAK(self.d) * min(len(self.newcomers.heavy()), 20) * (self.beta == 1)))
        if (warmup := self.problem.warmup) is None:
            return steps
        steps = min(steps, max(tuning.SHORTEST_ROUND // 2, warmup // 6))
        return warmup - self.step if self.step + 1.5 * steps > warmup else steps

    def _steps_for(self, calls: float) -> int:
        return max(tuning.SHORTEST_ROUND, math.ceil(calls / self.problem.chains))
