"""The phases of `auto`. Each is a method that does its work and names the next.

`search` finds peaks, `fit` learns a proposal around them, and `watch` looks on while draws are
kept. A new peak or a thinly covered region leads back to `fit`. Where climbs cannot agree,
`anneal` comes between the search and the fit.
"""

import enum
import math

import numpy as np

from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import annealing, shapes, shares
from mcmc_mpi.samplers.adaptation.ascent import Summit
from mcmc_mpi.samplers.adaptation.coverage import Coverage, excesses
from mcmc_mpi.samplers.adaptation.edge_checks import EdgeCheck
from mcmc_mpi.samplers.adaptation.exploration import Explorer
from mcmc_mpi.samplers.adaptation.learning import Learner
from mcmc_mpi.samplers.adaptation.memory import Memory
from mcmc_mpi.samplers.adaptation.newcomers import Newcomers
from mcmc_mpi.samplers.adaptation.pace import Pace
from mcmc_mpi.samplers.adaptation.rescue import rescue
from mcmc_mpi.samplers.contract import Evaluate, Problem, Round, Walkers
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.fences import set_fences
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import to_unbounded
from mcmc_mpi.samplers.density.warp import MOST_WARPED
from mcmc_mpi.samplers.engine import begin_round, chains_lift, held_trail
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe

_MOST_PEAKS = 20  # That lengthen every round.


class Phase(enum.IntEnum):
    SEARCHING = 0
    ANNEALING = 1
    FITTING = 2
    SAMPLING = 3


class Progress(Record):
    phase: Phase
    visits: int
    searched: bool  # Whether warm-up's own search is over.
    search_calls: float  # That had been made when the kept rounds began.
    annealed: bool
    probes: int  # Climbs from where chains were stuck.
    traces: int  # Of profiles,
    trace_calls: int  # their calls,
    traced: bool  # and whether those are enough.


class Doubts(Record):
    hurried: bool  # --warmup cut the search or the cooling short.
    improper: bool
    missed_mode: bool
    unreached: float  # The share of the mass that profiles found and the fits leave out.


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
        self.pace, self.beta = Pace(problem, state), float(self.recipe.betas[0])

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
        if before in (Phase.ANNEALING, Phase.FITTING) and self._must_end():
            phase = Phase.SAMPLING
        if phase == Phase.SAMPLING != before:
            self.inspect(evaluate)
        return self._begin(phase)

    def search(self, evaluate: Evaluate) -> Phase:
        """One wave of draws and climbs. After the first, a round gives a provisional posterior."""
        explorer, problem, progress = self.explorer, self.problem, self.progress
        allowed, is_first = math.inf, not explorer.effort.climbs
        if problem.warmup is not None:  # It might end in that round.
            least = tuning.PATIENCE * tuning.LEAST_SEARCH_CALLS(self.d)
            allowed, is_first = max(problem.warmup * problem.chains, least), False
        is_over = explorer.wave(evaluate)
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
            self.progress.traced &= not self._may_trace_again()
            self.pace.start_again()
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
        self.explorer.peaks.listings.is_new = self.progress.annealed = True
        self.pace.start_again()
        self.pace.next_calls *= 3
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
        self.pace.next_calls *= 2
        return Phase.FITTING if beta == 1 else Phase.ANNEALING

    def fit(self, evaluate: Evaluate) -> Phase:
        """Improve the proposal at the posterior, until a round no longer saves its own calls."""
        progress, settled = self.progress, False
        if self.memory.has_drifted:
            self.pace.start_again()
        else:
            is_calm = self._thin_share(evaluate) < tuning.SURPRISING_SHARE
            is_calm &= self.newcomers.lost_mass() < tuning.LOST_MASS
            settled = self.pace.has_settled(is_calm=is_calm, doubt=self.learner.doubt)
        rescue(self.walkers, self.generator, lift=chains_lift(self.state))
        # Without an emulator, a fit to draws would only blur a peak's normal that serves well.
        if self.d > MOST_WARPED and self.pace.acceptance > tuning.GOOD_RATE:
            settled = not self.memory.has_drifted
        else:
            self._refit()
        if not progress.searched:
            return Phase.SEARCHING
        if settled and self._is_stranded():
            return self._start_annealing()
        is_ready = self.pace.has_a_shape and self.newcomers.lost_mass() < tuning.NEW_GROUND
        has_found = (settled or is_ready) and not progress.traced and self._trace(evaluate)
        if self._welcome(evaluate) or has_found or self.problem.warmup is not None:
            return Phase.FITTING
        return Phase.SAMPLING if settled else Phase.FITTING

    def _is_stranded(self) -> bool:
        """Around climbs that were stuck, in a proposal whose thin directions have not widened."""
        problem, has_top = self.problem, self.explorer.peaks.listings.is_top.any()
        may_anneal = problem.warmup is None and not (problem.has_initial or self.progress.annealed)
        return bool(
            may_anneal and not has_top and self.pace.acceptance < tuning.HOPELESS_ACCEPTANCE
        )

    def _thin_share(self, evaluate: Evaluate) -> float:
        """Of the last round's mass, where the proposal is thin. A mode may begin at the worst."""
        if self.d > tuning.FEW_DIMENSIONS:  # There some ratios are always large.
            return 0.0
        (seen, weights), progress = self.memory.pool(1, rounds=0), self.progress
        density = seen.log_target(1)
        excess = excesses(density - self.learner.log_proposal(seen.x), weights)
        shares = weights / weights.sum()
        is_stuck = shares @ (excess > tuning.MISSED / 2) > tuning.NEW_GROUND
        if is_stuck and progress.searched and progress.probes < tuning.MOST_PROBES:
            worst, progress.probes = excess.argmax(), progress.probes + 1
            self.explorer.climb_from(seen.x[worst], density[worst], seen.x, evaluate)
        return float(shares @ (excess > 0))

    def _trace(self, evaluate: Evaluate) -> bool:
        """True if the profiles show more. New ground is traced again once it has been learned."""
        progress, newcomers = self.progress, self.newcomers
        seen, weights = self.memory.pool(1).thinned(shapes.POINTS, self.generator)
        z, log_jacobian = to_unbounded(self.recipe.space, seen.x)
        error = shapes.normal_error(z, seen.log_target(1) + log_jacobian, weights)
        progress.traced = True
        if self.d > tuning.FEW_DIMENSIONS or not error > tuning.NEARLY_NORMAL or self._is_short():
            return False
        self.explorer.beads.keep_only(newcomers.lost_beads())
        progress.trace_calls += self.explorer.trace(
            seen.x, weights, self.memory.rounds.level, evaluate
        )
        progress.traces, lost = progress.traces + 1, newcomers.lost_mass()
        # Beads overstate a little, so each further trace needs more to go on.
        if lost > tuning.NEW_GROUND * progress.traces and self._may_trace_again():
            progress.traced = False
            self.pace.start_again()
        return lost > tuning.LOST_MASS

    def _may_trace_again(self) -> bool:
        traces, calls = self.progress.traces, self.progress.trace_calls
        return bool(traces < tuning.MOST_TRACES and calls < tuning.MOST_TRACE_CALLS)

    def _is_short(self) -> bool:
        """Whether a given --warmup has too few steps left to learn from what a trace would find."""
        warmup, chains = self.problem.warmup, self.problem.chains
        return warmup is not None and (warmup - self.step) * chains < tuning.CALM_CALLS(self.d)

    def _refit(self) -> None:
        self.recipe.shares[0] = self.pace.shares(learning=True)
        self.learner.fit(self.beta)
        if not self.memory.has_drifted:
            self.pace.stretch(self.learner.doubt)

    def _must_end(self) -> bool:
        rounds, warmup, doubts = self.memory.rounds, self.problem.warmup, self.doubts
        shape = self.learner.mixture, self.memory.body, self.recipe.space, self.walkers
        if self.beta == 1 and shapes.has_run_away(*shape):
            doubts.improper = True
            return True
        if warmup is None and rounds.last >= tuning.MOST_ROUNDS:
            doubts.improper = self.beta < 1 or rounds.drifted > tuning.MOST_ROUNDS - 20
            return True
        return warmup is not None and self.step >= warmup

    def inspect(self, evaluate: Evaluate) -> None:
        """As warm-up ends: fix the moves, and look for what the draws will not be able to show."""
        space, found = self.recipe.space, self.pace.shares(learning=False)
        self.recipe.shares[0], self.progress.search_calls = found, self.explorer.effort.calls
        self.recipe.span.block = shares.block_length(self.pace.scores, found, self.problem.chains)
        self.doubts.unreached = self.newcomers.lost_mass(tuning.MISSED)
        self.state[EdgeCheck].look(self.problem, held_trail(self.state, 0).x, evaluate)
        free = np.isinf(space.lower) & np.isinf(space.upper) & ~self.problem.priors.proper
        if free.any() and self.memory.has_draws:
            seen, weights = self.memory.pool(1).thinned(shapes.POINTS, self.generator)
            if weights.sum() > shapes.FEWEST_DRAWS:
                self.doubts.improper |= shapes.spans_all_scales(seen.x[:, free], weights)

    def watch(self, evaluate: Evaluate) -> Phase:
        """Between kept rounds: search on, and learn again if the proposal has left much out."""
        fitting, calls = self.pace.fitting, self.pace.calls
        due = tuning.SEARCH_SHARE * min(calls, math.sqrt(tuning.FULL_SHARE_CALLS * calls))
        self.explorer.go_on(due + self.progress.search_calls - self.explorer.effort.calls, evaluate)
        is_thin = self._thin_share(evaluate) > tuning.THIN_SHARE or Coverage.of(self.state).is_thin
        is_thin |= self.memory.has_drifted or self.doubts.unreached > tuning.UNREACHED
        if fitting.relearnings < tuning.MOST_WELCOMES and self._welcome(evaluate):
            fitting.relearnings += 1
            return Phase.FITTING
        self.doubts.missed_mode |= bool(self._news())
        if fitting.relearnings >= tuning.MOST_RELEARNINGS or not is_thin:
            return Phase.SAMPLING
        fitting.relearnings, self.progress.traced = fitting.relearnings + 1, False
        self.pace.start_again()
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
        set_fences(self.recipe.space, self.problem.priors, *self.newcomers.bodies())
        if done:
            is_frozen = self.problem.warmup is not None or self.doubts.improper
            steps = 0 if is_frozen else self.pace.first_kept_steps()
        else:
            span.block = 1  # Warm-up needs its local steps to explore.
            # Too short a round would lose the components that it hardly samples.
            peaks = min(len(self.explorer.heavy()), _MOST_PEAKS) * (self.beta == 1)
            if not self.memory.has_draws:
                peaks = len(self.learner.mixture.weights)
            steps = self.pace.learning_steps(self.step, peaks)
        begin_round(self.state, self.step, steps)
        return Round(steps or None, keep=done)
