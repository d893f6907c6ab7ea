"""Between rounds of warm-up: cool the target, refit the proposal, and decide when to stop."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers.auto import history, kernel, maps, scouts
from mcmc_mpi.samplers.auto.learning import Learner
from mcmc_mpi.samplers.contract import Problem, Round, State, restart
from mcmc_mpi.samplers.importance import normalised, tempering_step
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.mixture_fit import defended, outer_tails
from mcmc_mpi.samplers.moves import LOG_LIKELIHOOD, LOG_PRIOR, LOG_REFERENCE, Z
from mcmc_mpi.samplers.unbounded import (
    ABOVE,
    BELOW,
    FARTHEST,
    KIND,
    LOWER,
    SINH,
    UPPER,
    to_unbounded,
)

_SHORTEST_ROUND = 8  # Steps. Ranks wait for each other at the end of a round.
_MOST_ROUNDS = 400
_USUAL_ESS = 8_000  # A round must save its own calls in a run of this length.
_MANY_DIMENSIONS = 12
_MOST_SCOUTINGS = 10
_CLIMBING, _PROBING = 1, 2
_TOO_FAR = 1e-10 * FARTHEST


class WarmUp:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, state: State, step: int) -> None:
        self.problem, self.step, self.d = problem, step, problem.dimensions
        self.chains, self.shared, self.private = state.chains, state.shared, state.private
        self.generator = keyed_generator(problem.seed, step)
        self.beta, self.space = float(self.shared["plan"][kernel.BETA]), self.shared["space"]
        self.learner = Learner(self.private, self.space, self.generator)
        self.notes, self.scouts = self.learner.notes, scouts.Scouts(self.learner, self.chains)
        self.usual_calls = min(250 + 45 * self.d, 3_072)

    def start(self) -> Round:
        mixture = maps.first_mixture(self.problem, self.space, self.chains["x"])
        mixture.pack(self.private["trained"])
        self.beta = float(self.problem.has_initial)
        local = 0.1 if self.problem.has_initial or self.problem.warmup == 0 else 0.02
        self.shared["shares"][:] = local
        self.shared["shares"][0] = 1 - local * (len(kernel.SIZES) - 1)
        # Draws from the priors are the scouts' best chance, and slopes get rarer as d grows.
        calls = self.usual_calls * (3 if 7 <= self.d <= scouts.MOST_DIMENSIONS else 1)
        return self._next_round(mixture, calls, done=self.problem.warmup == 0)

    def adapt(self) -> Round:
        notes, plan = self.notes, self.shared["plan"]
        if plan[kernel.SCOUTING]:
            if plan[kernel.SCOUTING] == _CLIMBING and self.scouts.seek_valleys():
                plan[kernel.SCOUTING] = _PROBING
                return Round(1, keep=False)
            return self._next_round(self.scouts.add_peaks(), self.usual_calls)
        moves = self.chains["moves"].sum(axis=0)
        calls = float(moves[kernel.TRIED].sum())
        notes["round"] += 1
        notes["calls"] += calls
        slots = int((self.step - plan[kernel.FIRST_STEP]) // plan[kernel.STRIDE])
        self.learner.remember(self.chains["records"][:, :slots], self.beta)
        progress = min(1.0, moves[kernel.PROGRESS].sum() / calls)
        acceptance = moves[kernel.ACCEPTED, 0] / max(1, moves[kernel.TRIED, 0])
        rate = max(progress / (2 - progress), 1e-9)
        if acceptance > 0.15:  # Far less noisy, and the same on heavy tails and separate modes.
            waits = self.chains["watch"][:, kernel.SQUARED_WAITS].sum()
            rate = min(acceptance / (2 - acceptance), calls / waits)
        done = self.beta == 1 and self._has_settled(rate, calls, acceptance)
        mixture = self._learn(acceptance)
        if self.problem.warmup is not None:
            done = self.step >= self.problem.warmup
        elif notes["round"] >= _MOST_ROUNDS:
            done, notes["runaway"] = True, self.beta < 1 or notes["drifted"] > _MOST_ROUNDS - 20
        if self._has_run_away(mixture):
            done, notes["runaway"] = True, True
        if self._scouts_are_due(done):
            done = False
            self._share_moves(moves, done)
            upcoming = self._next_round(mixture, self.usual_calls)
            if not self.scouts.send(mixture):
                return upcoming
            mixture.only([mixture.weights.argmax()]).pack(self.shared["table"])
            plan[kernel.SCOUTING] = _CLIMBING
            return Round(scouts.climb_steps(self.d), keep=False)
        if done and self.beta == 1 and not (notes["quadratic"] and acceptance > 0.7):
            self.learner.note_shapes(self.problem.priors.proper)
        notes["peak_missed"] = done and self.scouts.misses_a_peak(mixture)
        self._share_moves(moves, done)
        slow = 1 if notes["drifted"] == notes["round"] else np.clip(0.1 / rate, 1, 3)
        slow = 1 if notes["quadratic"] else slow
        calls = max(self.usual_calls * slow, 0.4 * notes["cold_calls"])
        return self._next_round(mixture, calls, done=done)

    def _scouts_are_due(self, done: bool) -> bool:
        notes, warmup = self.notes, self.problem.warmup
        if notes["scouted"] or notes["runaway"] or notes["scoutings"] == _MOST_SCOUTINGS:
            return False
        has_time = warmup is None or warmup - self.step > 2 * scouts.climb_steps(self.d)
        ready = self.beta == 1 and (done or notes["cold_size"] > 100 + 20 * self.d)
        return bool(has_time and ready and self.d <= scouts.MOST_DIMENSIONS)

    def _learn(self, acceptance: float) -> Mixture:
        notes, learner = self.notes, self.learner
        if self.beta == 1:
            if notes["quadratic"] and acceptance > 0.7:
                return learner.trained()
            self._rescue_stragglers()
        else:
            self._cool()
        mixture = learner.fit_mixture(learner.pool(self.beta), self.beta)
        wanted = acceptance < 0.1 or bool(notes["quadratic"])
        if self.d > _MANY_DIMENSIONS:
            wanted = wanted or acceptance < 0.7 or self.beta < 1
        found = learner.fit_gaussian(self.beta, mixture) if wanted else None
        notes["quadratic"] = found is not None
        if found is None:
            return mixture
        if found[1] > self.beta:
            notes["since"] = notes["round"]
        mixture, self.beta = found
        mixture.pack(self.private["trained"])
        return mixture

    def _cool(self) -> None:
        pool, room = self.learner.pool(self.beta), 1 - self.beta
        share = np.clip((40 + 10 * self.d) / pool.weights.sum(), 0.25, 0.6)
        if self.d > _MANY_DIMENSIONS:
            share = 0.3
        rise = tempering_step(pool.weights, pool.rows[:, history.SLOPE], share, room)
        if (warmup := self.problem.warmup) is not None:
            # Reach the posterior with a third of the steps to spare.
            length = self.step - self.shared["plan"][kernel.FIRST_STEP]
            rounds_left = max(1.0, (2 * warmup / 3 - self.step) / length)
            due = (self.beta + rise) ** (1 - 1 / rounds_left) if self.beta else 0
            due = 1 if rounds_left == 1 else due * (rounds_left < 6)
            if due > self.beta + rise:
                # No resampling: chains left in different modes must show in R-hat.
                self.beta, self.notes["hurried"] = due, True
                return
        slopes = self.chains["log_likelihood"] - self.chains["point"][:, LOG_REFERENCE]
        self._resample(rise * (slopes - slopes.max()))
        self.beta = 1.0 if rise == room else self.beta + rise

    def _rescue_stragglers(self) -> None:
        """Restart chains that sit so far below the best that they hold no posterior mass."""
        density = self.chains["log_prior"] + self.chains["log_likelihood"]
        behind = density < density.max() - (30 + 10 * self.d)
        if behind.any():
            self._resample(np.where(behind, -np.inf, 0.0))

    def _resample(self, log_weights: Floats) -> None:
        count = len(log_weights)
        ends = np.cumsum(normalised(log_weights)) * count + self.generator.uniform(0.001, 0.999)
        copies = np.diff(np.floor(ends), prepend=0).astype(int)
        lost, donors = copies == 0, np.repeat(np.arange(count), np.maximum(copies - 1, 0))
        restart(self.chains, lost, donors)

    def _has_settled(self, rate: float, calls: float, acceptance: float) -> bool:
        notes, d = self.notes, self.d
        if notes["drifted"] == notes["round"]:
            notes["cold_size"] = notes["cold_calls"] = notes["rate"] = 0
            return False
        notes["cold_size"] += rate * calls
        notes["cold_calls"] += calls
        saving = _USUAL_ESS * (1 / max(notes["rate"], 1e-9) - 1 / rate)
        notes["rate"] = rate
        # A proposal that fits poorly is the likeliest to have left something out.
        enough = (300 + 40 * d) * np.clip(0.7 / rate, 1, 3) ** 2
        learned = notes["cold_size"] > enough and saving < calls
        exact = notes["quadratic"] and acceptance > 0.7
        return bool(learned or exact or notes["cold_calls"] > 20_000 + 3_000 * d)

    def _has_run_away(self, mixture: Mixture) -> bool:
        """Off to infinity, into a bound, or along a ridge until rounding hides its width."""
        centre, factor = mixture.envelope()
        spreads = np.hypot.reduce(factor, axis=1)
        logarithms = np.isin(self.space[:, KIND], (ABOVE, BELOW, SINH))
        far = np.abs(centre) + spreads > np.where(logarithms, math.log(_TOO_FAR), _TOO_FAR)
        far |= (
            np.abs(self.chains["x"][..., None] - self.space[:, [LOWER, UPPER]]) < 1 / _TOO_FAR
        ).any((0, 2))
        return bool(self.beta == 1 and (far.any() or (factor.diagonal() < 1e-14 * spreads).any()))

    def _share_moves(self, moves: Floats, final: bool) -> None:
        gains = moves[kernel.PROGRESS] / (moves[kernel.TRIED] + 2) + 1e-30 / kernel.SIZES
        # Independent proposals also train the mixture, and give the evidence.
        gains[0] *= 1.2 if final else 2
        shares = (gains / gains.max()) ** 3
        floor = np.array([0.1, 0.03, 0.03, 0.02, 0.01, 0.01, 0.005, 0.005, 0.005])
        if not final:
            floor = np.maximum(floor, 0.015)
        if self.notes["quadratic"]:
            floor[0] = 0.5
        self.shared["shares"][:] = floor + (1 - floor.sum()) * shares / shares.sum()

    def _next_round(self, mixture: Mixture, calls: float, *, done: bool = False) -> Round:
        chains, point, warmup = self.chains, self.chains["point"], self.problem.warmup
        # The worse the fit, the more is left to the component with heavy tails.
        defence = float(np.clip(0.25 * (1 - self.notes["rate"]), 0.04, 0.12))
        evenness = 0.1 if done else 0.3
        proposal = defended(mixture, defence, evenness)
        if len(mixture.weights) > 2:
            proposal = defended(mixture, 0.6 * defence, evenness)
            proposal = proposal.joined(outer_tails(mixture), 0.5 * defence)
        proposal.pack(self.shared["table"])
        self.shared["spreads"][:] = np.hypot.reduce(mixture.envelope()[1], axis=1)
        point[:, Z:] = to_unbounded(self.space, chains["x"])[0]
        point[:, LOG_PRIOR] = chains["log_prior"]
        point[:, LOG_LIKELIHOOD] = chains["log_likelihood"]
        chains["moves"][:] = chains["watch"][:] = 0
        chains["watch"][:, kernel.LOG_UNIT] = chains["largest"][:] = -math.inf
        if done:
            self.shared["plan"][:] = 1, self.step, 0, 0
            return Round(None, keep=True)
        steps = max(_SHORTEST_ROUND, math.ceil(calls / self.problem.chains))
        if warmup is not None:
            if self.notes["cold_calls"] == 0:
                steps = min(steps, max(_SHORTEST_ROUND // 2, warmup // 24))
            steps = warmup - self.step if self.step + 1.5 * steps > warmup else steps
        stride = math.ceil(steps / chains["records"].shape[1])
        self.shared["plan"][:] = self.beta, self.step, stride, 0
        return Round(steps, keep=False)
