"""The phases of `tempering`'s warm-up. Each is a method that does its work and names the next.

GROWING -> SEARCHING -> SETTLED. Where --warmup ends first, they go on among the kept draws.
"""

import enum
import math
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import annealing, shares
from mcmc_mpi.samplers.adaptation.ladder import Ladder, even_betas
from mcmc_mpi.samplers.adaptation.rescue import Arrivals
from mcmc_mpi.samplers.adaptation.search import Search, Visited
from mcmc_mpi.samplers.contract import Evaluate, Problem, Round, Walkers
from mcmc_mpi.samplers.density.fitting import Sample, fit, held_out
from mcmc_mpi.samplers.density.importance import effective_size, normalised
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import from_unbounded, to_unbounded
from mcmc_mpi.samplers.engine import begin_round, chains_lift, held_trail, total_scores
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe, Tracks, draws_a_step

_FITTED_POINTS = tuning.Linear(2_000, 100)
_FEWEST_SWAPS = 30  # Of each pair, to measure its rate.


class Phase(enum.IntEnum):
    GROWING = 0
    SEARCHING = 1
    SETTLED = 2


class LadderProgress(Record):
    phase: Phase
    keeping: bool
    rounds: int  # In this phase.
    calm_rounds: int  # Since the ladder last changed.
    length: float  # Of the next round.
    level: float  # The posterior's mean log-likelihood in the last one.
    next_focus: int
    wrong_steps: int  # Kept before the ladder was grown or the last mode was found.


class Totals(NamedTuple):
    """Over the earlier rounds behind the evidence. Pairs go by their colder rung."""

    swaps: Annotated[Floats, "rung"]
    refusals: Annotated[Floats, "rung"]
    accepted: Annotated[Floats, 1]  # Of the posterior's independent proposals.


class LadderWarmUp:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, state: State, step: int) -> None:
        self.problem, self.state, self.step, self.d = problem, state, step, problem.dimensions
        self.walkers, self.tracks, self.recipe = state[Walkers], state[Tracks], state[Recipe]
        self.progress, self.ladder = state[LadderProgress], Ladder(state, problem.priors)
        self.generator, self.scores = keyed_generator(problem.seed, step), total_scores(state)
        self.swaps = self.tracks.swaps.tried.sum(axis=0)
        self.refusals = self.tracks.swaps.refused.sum(axis=0)
        self.changed = False  # The sums so far are of another ladder, or lack a mode.
        # A given --warmup may end during growth, so rung 0 is then the posterior from the start.
        self.newest = int(problem.warmup is not None)

    def start(self) -> Round:
        self.ladder.start()
        self.recipe.shares[0] = shares.first_shares(0.025)
        if self.newest:
            self.ladder.insert(0, 1.0)
            self.recipe.shares[0] = shares.first_shares(0.1)
        self._pace_growth(1.0)
        return self._begin(Phase.GROWING)

    def adapt(self, evaluate: Evaluate) -> Round:
        progress, totals = self.progress, self.state[Totals]
        for rung, scores in enumerate(self.scores):
            self.recipe.shares[rung] = shares.share_by_progress(scores, learning=True)
        totals.swaps[:] += self.swaps
        totals.refusals[:] += self.refusals
        totals.accepted[:] += self.scores.accepted[0, 0]
        progress.rounds += 1
        if progress.phase == Phase.GROWING:
            return self._begin(self.grow())
        self.tune()
        return self._begin(
            self.search(evaluate) if progress.phase == Phase.SEARCHING else self.rest()
        )

    def grow(self) -> Phase:
        """Anneal the newest rung, and leave a copy of it behind. The hotter ones stand still."""
        ladder, progress, rung = self.ladder, self.progress, self.newest
        beta, colder = float(ladder.betas[rung]), 1.0
        if progress.rounds < tuning.MOST_GROWTH_ROUNDS:
            slopes = held_trail(self.state, rung).point.log_likelihood.ravel()
            colder = annealing.next_beta(beta, np.ones(len(slopes)), slopes, tuning.RUNG_OVERLAP)
        mixture = self._fit(rung, colder)
        if colder < 1 or not rung:
            ladder.insert(rung, colder)
            annealing.resample(self.walkers, colder - beta, self.generator, rung)
            ladder.publish(rung, mixture)
        ladder.publish(0, mixture)
        self._upset()
        if colder < 1:
            self._pace_growth(self._rate(rung))
            return Phase.GROWING
        progress.rounds = 0
        steps = tuning.LADDER_CALLS(self.d) / self.problem.chains
        progress.length = max(steps, tuning.LADDER_STEPS(self.d))
        return Phase.SEARCHING

    def _pace_growth(self, rate: float) -> None:
        calls = tuning.GROWTH_CALLS(self.d) * np.clip(tuning.GROWTH_RATE / max(rate, 1e-9), 1, 4)
        steps = max(calls / self.problem.chains, 6)
        if self.problem.warmup is not None:
            steps = min(steps, max(self.problem.warmup / 60, steps / 2))
        self.progress.length = steps

    def _upset(self) -> None:
        self.progress.calm_rounds, self.changed = 0, True
        if self.progress.keeping:
            self.progress.wrong_steps = self.step - (self.problem.warmup or 0)

    def _in_focus(self) -> list[int]:
        return [rung for rung in range(len(self.scores)) if self.recipe.focus[rung] >= 0]

    def _rate(self, rung: int) -> float:
        scores = self.scores[rung]
        return draws_a_step(scores.progress.sum() / scores.tried.sum())

    def _fit(self, rung: int, beta: float) -> Mixture:
        """To a rung's trail, reweighted to that inverse temperature."""
        ladder, trail, scores = self.ladder, held_trail(self.state, rung), self.scores[rung, 0]
        x, point, times = trail.x.reshape(-1, self.d), trail.point.ravel(), trail.x.shape[1]
        weights = normalised((beta - ladder.betas[rung]) * point.log_likelihood)
        some = np.flatnonzero(weights > 1e-8 * weights.max())[: int(_FITTED_POINTS(self.d))]
        # Steps that look tiny beside the mixture still explore modes that it has yet to resolve.
        distinct = len(np.unique(x[:, 0])) / len(x) / (1 + self.d / 2)
        worth = min(1.0, max(distinct, (1 + self._rate(rung) * self.recipe.span.length) / times))
        weights = weights[some] * (worth * effective_size(weights[some]) / weights[some].sum())
        z, log_jacobian = to_unbounded(self.recipe.space, x[some])
        heights = (point.log_prior + beta * point.log_likelihood)[some] + log_jacobian
        sample = Sample(
            z, weights, held_out(*trail.point.shape)[some], heights, has_many_modes=True
        )
        poorly = scores.accepted < 0.25 * scores.tried
        return fit(
            sample, ladder.fitted(rung), ladder.most_components, self.generator, poorly
        ).final

    def tune(self) -> None:
        """Refit the rungs that have left a trail, and see whether the posterior's has drifted."""
        progress = self.progress
        for rung in self._in_focus():
            self.ladder.publish(rung, self._fit(rung, float(self.ladder.betas[rung])))
        levels = held_trail(self.state, 0).point.log_likelihood
        drifted = progress.rounds > 1 and abs(levels.mean() - progress.level) > 0.5 * levels.std()
        progress.calm_rounds = 0 if drifted else progress.calm_rounds + 1
        progress.level = levels.mean()

    def search(self, evaluate: Evaluate) -> Phase:
        """Send scouts from all rungs, until some rounds have passed calmly."""
        self._send_scouts(evaluate)
        self._even_out()
        progress = self.progress
        least = 3 if self.problem.chains >= 256 else tuning.SEARCH_ROUNDS[self.d > 5]
        calm = progress.rounds >= least and progress.calm_rounds >= tuning.CALM_ROUNDS
        settled = calm or progress.rounds >= tuning.MOST_LADDER_ROUNDS
        progress.length *= 2 if settled else tuning.LADDER_GROWTH
        return Phase.SETTLED if settled else Phase.SEARCHING

    def rest(self) -> Phase:
        self._even_out()
        self.progress.length *= 2
        return Phase.SETTLED

    def _send_scouts(self, evaluate: Evaluate) -> None:
        ladder, walkers, groups = self.ladder, self.walkers, []
        for rung in self._in_focus():
            x, point = held_trail(self.state, rung)
            x, point = x.reshape(-1, self.d), point.ravel()
            once = np.unique(x[: int(_FITTED_POINTS(self.d)), 0], return_index=True)[1]
            groups.append(Visited(x[once], point.log_prior[once], point.log_likelihood[once]))
        search = Search(ladder.fitted(0), self.recipe.space, walkers)
        count = int(np.clip(self.problem.chains, tuning.LADDER_SCOUTS, tuning.MOST_SCOUTS))
        peaks = search.peaks(search.starts(groups, count, self.generator), evaluate, self.generator)
        if not len(peaks.z):
            return
        self._upset()
        ladder.publish(0, search.with_peaks(ladder.fitted(0), peaks, ladder.most_components))
        # The new component may not suit its mode, so a chain goes there too.
        z = peaks.z[: math.ceil(self.problem.chains / 4)]
        x = from_unbounded(self.recipe.space, z, z)[0]
        values = evaluate(x, derived=True)
        sound = np.isfinite(values.log_likelihood)
        chains = self.generator.permutation(self.problem.chains)[: sound.sum()]
        for array, new in zip((walkers.x[:, 0], *walkers.values()), (x, *values), strict=True):
            array[chains] = new[sound]

    def _even_out(self) -> None:
        ladder, keeping = self.ladder, self.progress.keeping
        swaps = self.swaps[: ladder.rungs - 1]
        if swaps.min() < _FEWEST_SWAPS:
            return
        refusals = self.refusals[: len(swaps)] / swaps
        rungs = min(max(math.ceil(refusals.sum() / tuning.REFUSED_SWAPS), 1) + 1, ladder.room)
        worst = max(tuning.WORST_REFUSED[bool(keeping)], refusals.sum() / (rungs - 1) + 0.1)
        if refusals.max() >= worst or (not keeping and rungs < 0.8 * ladder.rungs):
            ladder.rebuild(*even_betas(ladder.betas, refusals, rungs))
            self.progress.calm_rounds, self.changed = 0, True

    def _begin(self, phase: Phase) -> Round:
        progress, swaps, warmup = self.progress, self.tracks.swaps, self.problem.warmup
        was_keeping, steps = bool(progress.keeping), math.ceil(progress.length)
        keeping = phase == Phase.SETTLED if warmup is None else self.step >= warmup
        if not keeping and warmup is not None:
            steps = min(steps, warmup - self.step)
        if not was_keeping:
            swaps.crossings = 0
        if phase == Phase.GROWING:
            swaps.crossings = swaps.last_end = 0
        swaps.tried = swaps.refused = 0
        if forget := self.changed or not was_keeping:
            for total in self.state[Totals]:
                total[:] = 0
        progress.phase, progress.keeping = phase, keeping
        self.recipe.span.moving = self.newest + 1 if phase == Phase.GROWING else self.ladder.rungs
        self._turn_focus()
        begin_round(self.state, self.step, steps, forget=forget)
        if keeping:
            self.state[Arrivals].note(self.walkers, steps, chains_lift(self.state))
        return Round(steps, keeping)

    def _turn_focus(self) -> None:
        """The posterior's rung always leaves a trail, and the others do in turn."""
        focus, others = self.recipe.focus, self.recipe.span.moving - 1
        focus[1:] = -1
        if others:
            count = min(self.tracks.held.x.shape[1] - 1, others)
            turn = (self.progress.next_focus + np.arange(count)) % others
            focus[1 + turn], self.progress.next_focus = 1 + np.arange(count), turn[-1] + 1
