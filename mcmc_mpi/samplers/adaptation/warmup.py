"""The phases of `auto`'s warm-up. Each is a method that does its work and names the next.

`anneal` leads to `fit`, and that through `inspect` to sampling. On the way, `search` looks for
other modes between two rounds. If it finds one, the fitting starts afresh.
"""

import enum
import math
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import annealing, shapes, shares
from mcmc_mpi.samplers.adaptation.learning import Learner
from mcmc_mpi.samplers.adaptation.rescue import rescue
from mcmc_mpi.samplers.adaptation.search import Search, Visited, climb_calls, count_modes
from mcmc_mpi.samplers.contract import Evaluate, Problem, Round, Walkers
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.fitting import defended, most_components
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.density.unbounded import from_unbounded, to_unbounded
from mcmc_mpi.samplers.engine import begin_round, chains_lift, total_scores
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe, Tracks, draws_a_step

_MOST_MODES = 4  # Among more, some are likely to have been missed.
_PEAKS_REMEMBERED = 64


class Phase(enum.IntEnum):
    ANNEALING = 0
    FITTING = 1
    SAMPLING = 2


class Progress(Record):
    phase: Phase
    fitting_calls: float  # At the posterior itself, since the chains last found new ground,
    fitting_draws: float  # and the independent draws that they were worth.
    rate: float  # Independent draws a call, in the last round.
    gaussian: bool  # Whether the mixture came from a quadratic fit.
    searches: int
    searched: bool  # Whether those are enough.
    peaks: int


class Doubts(Record):
    hurried: bool  # --warmup forced the cooling.
    improper: bool
    missed_mode: bool
    funnel: bool
    neck: int  # The parameter along which it narrows.


class Peaks(NamedTuple):
    """Those that the search has found."""

    x: Annotated[Floats, _PEAKS_REMEMBERED, "d"]
    log_density: Annotated[Floats, _PEAKS_REMEMBERED]


class WarmUp:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, state: State, step: int) -> None:
        self.problem, self.state, self.step, self.d = problem, state, step, problem.dimensions
        self.walkers, self.recipe = state[Walkers], state[Recipe]
        self.progress, self.doubts = state[Progress], state[Doubts]
        self.generator = keyed_generator(problem.seed, step)
        self.learner = Learner(state, self.generator)
        self.beta, self.scores = float(self.recipe.betas[0]), total_scores(state)[0]
        self.calls = float(self.scores.tried.sum())
        self.acceptance = float(self.scores.accepted[0] / max(1, self.scores.tried[0]))
        self.next_calls = min(tuning.ROUND_CALLS(self.d), tuning.MOST_ROUND_CALLS)

    def start(self) -> Round:
        problem = self.problem
        self.mixture = maps.first_mixture(problem, self.recipe.space, self.walkers.x[:, 0])
        self.learner.trained, self.beta = self.mixture, float(problem.has_initial)
        # Draws from the priors are the search's best chance, and slopes get rarer as d grows.
        self.next_calls *= 3 if 7 <= self.d <= tuning.SEARCH_DIMENSIONS else 1
        local = 0.1 if problem.has_initial or problem.warmup == 0 else 0.02
        self.recipe.shares[0] = shares.first_shares(local)
        return self._begin(Phase.SAMPLING if problem.warmup == 0 else self._learning_phase())

    def adapt(self, evaluate: Evaluate) -> Round:
        self.learner.remember(self.beta)
        phase = self.anneal() if self.progress.phase == Phase.ANNEALING else self.fit()
        if self._must_end():
            phase = Phase.SAMPLING
        elif self._search_is_due(phase):
            phase = self.search(evaluate, otherwise=phase)
        if phase == Phase.SAMPLING:
            self.inspect()
        learning, least = phase != Phase.SAMPLING, 0.5 * self.progress.gaussian
        found = shares.share_by_progress(self.scores, learning=learning, independent=least)
        self.recipe.shares[0] = found
        if not learning:  # Warm-up needs its local steps to explore.
            self.recipe.span.block = shares.block_length(self.scores, found, self.problem.chains)
        return self._begin(phase)

    def _learning_phase(self) -> Phase:
        return Phase.FITTING if self.beta == 1 else Phase.ANNEALING

    def anneal(self) -> Phase:
        """Cool as far as the points seen allow, and fit the mixture there."""
        seen, weights = self.learner.pool(self.beta)
        overlap = np.clip(tuning.ANNEALING_SAMPLE(self.d) / weights.sum(), *tuning.OVERLAPS)
        beta = annealing.next_beta(self.beta, weights, seen.slopes(), overlap)
        if (due := self._beta_on_schedule(beta)) > beta:
            # No resampling: chains left in different modes must show in R-hat.
            beta, self.doubts.hurried = due, True
        else:
            annealing.resample(self.walkers, beta - self.beta, self.generator)
        self.beta = beta
        self._refit()
        return self._learning_phase()

    def _beta_on_schedule(self, beta: float) -> float:
        """What it takes to reach the posterior with a third of a given --warmup to spare."""
        if self.problem.warmup is None:
            return 0.0
        rounds_left = (2 * self.problem.warmup / 3 - self.step) / self.recipe.span.length
        if rounds_left <= 1:
            return 1.0
        return float(beta ** (1 - 1 / rounds_left)) if self.beta and rounds_left < 6 else 0.0

    def fit(self) -> Phase:
        """Improve the mixture at the posterior, until a round no longer saves its own calls."""
        exact = self.progress.gaussian and self.acceptance > tuning.GOOD_RATE
        settled = self._has_settled(self._rate(), exact)
        if exact:
            self.mixture = self.learner.trained
        else:
            rescue(self.walkers, self.generator, lift=chains_lift(self.state))
            self._refit()
        return Phase.SAMPLING if settled and self.problem.warmup is None else Phase.FITTING

    def _rate(self) -> float:
        """Independent draws a call."""
        if self.acceptance > 0.15:  # Far less noisy, and the same on heavy tails and modes.
            waits = self.state[Tracks].waits.squares.sum()
            return float(min(draws_a_step(self.acceptance), self.calls / waits))
        return draws_a_step(self.scores.progress.sum() / self.calls)

    def _has_settled(self, rate: float, exact: bool) -> bool:
        progress = self.progress
        if self.learner.has_drifted:
            self._start_fitting_again()
            return False
        progress.fitting_draws += rate * self.calls
        progress.fitting_calls += self.calls
        saving, progress.rate = tuning.USUAL_ESS * (1 / max(progress.rate, 1e-9) - 1 / rate), rate
        # A proposal that fits poorly is the likeliest to have left something out.
        poorness = np.clip(tuning.GOOD_RATE / rate, 1, tuning.POOREST)
        enough = progress.fitting_draws > tuning.ENOUGH_DRAWS(self.d) * poorness**2
        spent = progress.fitting_calls > tuning.MOST_FITTING_CALLS(self.d)
        return bool(exact or spent or (enough and saving < self.calls))

    def _start_fitting_again(self) -> None:
        self.progress.fitting_draws = self.progress.fitting_calls = self.progress.rate = 0

    def _refit(self) -> None:
        progress, learner = self.progress, self.learner
        self.mixture = learner.fit_mixture(self.beta)
        wanted = self.acceptance < tuning.POOR_ACCEPTANCE or progress.gaussian
        if self.d > tuning.MANY_DIMENSIONS:
            wanted = wanted or self.acceptance < tuning.GOOD_RATE or self.beta < 1
        found = learner.fit_gaussian(self.beta, self.mixture) if wanted else None
        progress.gaussian = found is not None
        if found is not None:
            if found[1] > self.beta:
                learner.rounds.oldest = learner.rounds.last
            self.mixture, self.beta = found
            learner.trained = self.mixture
        elif not learner.has_drifted:
            self.next_calls *= np.clip(tuning.SLOW_RATE / self._rate(), 1, tuning.POOREST)

    def _must_end(self) -> bool:
        rounds, warmup = self.learner.rounds, self.problem.warmup
        if self.beta == 1 and shapes.has_run_away(self.mixture, self.recipe.space, self.walkers):
            self.doubts.improper = True
            return True
        if warmup is None and rounds.last >= tuning.MOST_ROUNDS:
            self.doubts.improper = self.beta < 1 or rounds.drifted > tuning.MOST_ROUNDS - 20
            return True
        return warmup is not None and self.step >= warmup

    def _search_is_due(self, phase: Phase) -> bool:
        problem, progress = self.problem, self.progress
        if progress.searched or self.beta < 1 or self.d > tuning.SEARCH_DIMENSIONS:
            return False
        cost = self._scouts() * climb_calls(self.d)
        affordable = problem.warmup is None or (problem.warmup - self.step) * problem.chains > cost
        ready = phase == Phase.SAMPLING or progress.fitting_draws > tuning.SEARCH_AFTER(self.d)
        return bool(affordable and ready)

    def _scouts(self) -> int:
        return int(np.clip(self.problem.chains, *tuning.SCOUTS))

    def search(self, evaluate: Evaluate, otherwise: Phase) -> Phase:
        """Send scouts until they find a mode, which starts the fitting afresh, or give up."""
        progress, learner, count = self.progress, self.learner, self._scouts()
        search = Search(self.mixture, self.recipe.space, self.walkers)
        seen = learner.memory.trials.since(1)
        columns = seen.x, seen.log_prior, seen.log_likelihood
        parts = (np.split(column, seen.round_starts()[1:]) for column in columns)
        tries = tuning.PATIENCE if progress.peaks or count_modes(self.mixture) > 1 else 1
        starts = search.starts(list(map(Visited, *parts)), tries * count, self.generator)
        progress.searches += 1
        progress.searched = True
        peaks = search.peaks(starts, evaluate, self.generator)
        if not len(peaks.z):
            return otherwise
        x, log_jacobian = from_unbounded(self.recipe.space, peaks.z, peaks.z)
        for column, new in zip(self.state[Peaks], (x, peaks.heights - log_jacobian), strict=True):
            room = column[progress.peaks :]
            room[: len(new)] = new[: len(room)]
        progress.peaks = min(progress.peaks + len(x), _PEAKS_REMEMBERED)
        progress.searched = progress.searches == tuning.MOST_SEARCHES
        progress.gaussian, learner.rounds.oldest = False, learner.rounds.last + 1
        self._start_fitting_again()
        self.mixture = search.with_peaks(learner.trained, peaks, most_components(self.d))
        learner.trained = self.mixture
        return Phase.FITTING

    def inspect(self) -> None:
        """As warm-up ends: look for what the draws will not be able to show."""
        doubts, space = self.doubts, self.recipe.space
        doubts.missed_mode = count_modes(self.mixture) > _MOST_MODES
        if self.progress.peaks:
            search = Search(self.mixture, space, self.walkers)
            z, heights = search.located(*(one[: self.progress.peaks] for one in self.state[Peaks]))
            doubts.missed_mode |= bool(search.uncovered(z, heights).any())
        if self.beta < 1 or (self.progress.gaussian and self.acceptance > tuning.GOOD_RATE):
            return
        seen, weights = self.learner.pool(1).thinned(shapes.POINTS, self.generator)
        if weights.sum() < shapes.FEWEST_DRAWS:
            return
        free = np.isinf(space.lower) & np.isinf(space.upper) & ~self.problem.priors.proper
        doubts.improper |= bool(free.any() and shapes.spans_all_scales(seen.x[:, free], weights))
        z, log_jacobian = to_unbounded(space, seen.x)
        neck = shapes.neck(z, seen.log_target(1) + log_jacobian, weights)
        doubts.funnel, doubts.neck = neck is not None, neck or 0

    def _begin(self, phase: Phase) -> Round:
        done = phase == Phase.SAMPLING
        self.progress.phase, self.recipe.betas[0] = phase, 1 if done else self.beta
        self.state[Proposals].tables.put(0, defended(self.mixture, learning=not done, outer=True))
        self.recipe.units[0] = self.mixture.spreads()
        steps = 0 if done else self._next_steps()
        begin_round(self.state, self.step, steps)
        return Round(steps or None, keep=done)

    def _next_steps(self) -> int:
        calls = max(self.next_calls, tuning.ROUND_GROWTH * self.progress.fitting_calls)
        steps = max(tuning.SHORTEST_ROUND, math.ceil(calls / self.problem.chains))
        if (warmup := self.problem.warmup) is None:
            return steps
        if not self.progress.fitting_calls:  # Annealing needs a few dozen rounds, however short.
            steps = min(steps, max(tuning.SHORTEST_ROUND // 2, warmup // 24))
        return warmup - self.step if self.step + 1.5 * steps > warmup else steps
