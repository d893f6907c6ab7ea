"""Between rounds of warm-up: cool the target, refit the proposal, and decide when to stop."""

import math
import os

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import unbounded
from mcmc_mpi.samplers.auto import history, kernel
from mcmc_mpi.samplers.auto.history import Weighted
from mcmc_mpi.samplers.contract import Problem, Round, State
from mcmc_mpi.samplers.importance import normalised, tempering_step
from mcmc_mpi.samplers.mixture import Mixture, table_shape
from mcmc_mpi.samplers.mixture_fit import Sample, defended, fit, most_components
from mcmc_mpi.samplers.moves import LOG_LIKELIHOOD, LOG_PRIOR, Z

_SHORTEST_ROUND = 8
_NOTES = "round", "since", "cold_size", "cold_calls", "rate", "calls"


def private_arrays(d: int) -> Arrays:
    rows = min(12_288, max(6_144, 120 * d), 2**21 // d)
    return {
        "trials": np.zeros((rows, history.X + d)),
        "states": np.zeros((rows // 2, history.X + d)),
        "trained": np.zeros(table_shape(most_components(d), d)),
        **{name: np.zeros(1) for name in _NOTES},
    }


class WarmUp:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, state: State, step: int) -> None:
        self.problem, self.step, self.d = problem, step, problem.dimensions
        self.chains, self.shared, self.private = state.chains, state.shared, state.private
        self.generator = keyed_generator(problem.seed, step)
        self.beta, self.space = float(self.shared["plan"][kernel.BETA]), self.shared["space"]
        self.notes = {name: float(self.private[name][0]) for name in _NOTES}

    def start(self) -> Round:
        priors, space = self.problem.priors, self.space
        space[:] = unbounded.space_for(priors)
        z = unbounded.to_unbounded(space, self.chains["x"])[0]
        shares = np.repeat([[0.16], [0.5], [0.84]], self.d, axis=1)
        x = np.clip(
            priors.quantiles(shares),
            np.nextafter(priors.lower, np.inf),
            np.nextafter(priors.upper, -np.inf),
        )
        low, centre, high = unbounded.to_unbounded(space, x)[0]
        scale = np.abs(high - low) / 2
        improper = ~priors.proper
        centre[improper] = np.median(z, axis=0)[improper]
        scale[improper] = np.where(space[:, unbounded.KIND], 1.5, 3 * np.maximum(z.std(axis=0), 1))[
            improper
        ]
        space[improper, unbounded.CENTRE], space[improper, unbounded.SCALE] = (
            centre[improper],
            scale[improper],
        )
        mixture = Mixture.single(centre, np.diag(scale), 10 + 2 * self.d)
        mixture.pack(self.private["trained"])
        self.shared["shares"][:] = [0.76] + [0.03] * 8
        self._publish(mixture, 0.1, 0)
        return self._next_round(self._usual_calls(), self.problem.warmup == 0)

    def _usual_calls(self) -> float:
        return 150 + 50 * self.d

    def adapt(self) -> Round:
        notes, d = self.notes, self.d
        notes["round"] += 1
        moves = self.chains["moves"].sum(axis=0)
        calls = moves[kernel.TRIED].sum()
        notes["calls"] += calls
        progress = min(1.0, moves[kernel.PROGRESS].sum() / calls)
        rate = progress / (2 - progress)
        self._remember(rate)
        pool = self._pool(self.beta)
        before, was_cold = pool.weights.sum(), self.beta == 1
        if not was_cold:
            share = np.clip((30 + 10 * d) / before, 0.2, 0.6)
            slopes = pool.rows[:, history.SLOPE]
            rise = tempering_step(pool.weights, slopes, share, 1 - self.beta)
            self._resample(rise * (self.chains["log_likelihood"] - self.chains["point"][:, 3]))
            self.beta = 1.0 if rise == 1 - self.beta else self.beta + rise
            pool = self._pool(self.beta)
        mixture = self._fit(pool)
        done = False
        if was_cold:
            notes["cold_size"] += rate * calls
            notes["cold_calls"] += calls
            saving = 5000 * (1 / max(notes["rate"], 1e-9) - 1 / max(rate, 1e-9))
            done = (notes["cold_size"] > 300 + 30 * d and saving < calls) or notes[
                "cold_calls"
            ] > 20000 + 4000 * d
            notes["rate"] = rate
        if self.problem.warmup is not None:
            done = self.step >= self.problem.warmup
        done |= self.problem.warmup is None and notes["round"] > 300
        self._share_moves(moves, done)
        if os.environ.get("AUTO_DEBUG"):
            print(
                f"{notes['round']:3.0f} calls {notes['calls']:7.0f} beta {self.beta:9.3g} neff {before:6.0f} {pool.weights.sum():6.0f} K {len(mixture.weights)} dof {mixture.dofs[0]:.0f} rate {rate:.3f} acc {moves[1, 0] / max(1, moves[0, 0]):.2f} ll {np.median(self.chains['log_likelihood']):.5g}",
                self.shared["shares"].round(2),
            )
        self._publish(mixture, *((0.03, 0.1) if done else (0.08, 0.3)))
        calls = self._usual_calls() * np.clip(0.2 / max(rate, 1e-9), 1, 4)
        return self._next_round(max(calls, 0.4 * notes["cold_calls"]), done)

    def _remember(self, rate: float) -> None:
        plan, count = self.shared["plan"], self.problem.chains
        slots = int((self.step - plan[kernel.FIRST_STEP]) // plan[kernel.STRIDE])
        records, batch = self.chains["records"][:, :slots], int(self.notes["round"])
        quarter = np.arange(count)[:, None] + (count < 4) * (4 * np.arange(slots) // slots)
        held_out = quarter % 4 == 3
        trials = history.rows_of(records[:, :, 0], batch, held_out)
        trials[:, history.WORTH] = records[:, :, 0, -1].ravel() == 0
        history.remember(self.private["trials"], trials)
        states = history.rows_of(records[:, :, 1], batch, held_out)
        states[:, history.SOURCE] = history.log_target(states, self.beta)
        states[:, history.WORTH] = np.clip(0.5 * rate * plan[kernel.STRIDE], 1 / len(states), 1)
        history.remember(self.private["states"], states)

    def _pool(self, beta: float) -> Weighted:
        since = max(self.notes["since"], self.notes["round"] - 8)
        trials = history.recall(self.private["trials"], since)
        parts = (
            trials[trials[:, history.WORTH] > 0],
            history.recall(self.private["states"], max(since, self.notes["round"] - 3)),
        )
        weights = np.concatenate([history.weigh(part, beta) for part in parts])
        matter = weights > 1e-8 * weights.max()
        return Weighted(np.concatenate(parts)[matter], weights[matter])

    def _fit(self, pool: Weighted) -> Mixture:
        rows, weights = history.thinned(pool, 1500 + 250 * self.d, self.generator)
        z, log_jacobian = unbounded.to_unbounded(self.space, rows[:, history.X :])
        log_target = history.log_target(rows, self.beta) + log_jacobian
        sample = Sample(z, weights, rows[:, history.HELD_OUT] > 0, log_target)
        start = Mixture.unpack(self.private["trained"])
        found = fit(sample, start, most_components(self.d), self.generator)
        found.trained.pack(self.private["trained"])
        return found.final

    def _resample(self, log_weights: Floats) -> None:
        count = len(log_weights)
        ends = np.cumsum(normalised(log_weights)) * count
        copies = np.diff(np.floor(ends + self.generator.uniform(0.001, 0.999)), prepend=0).astype(
            int
        )
        lost, donors = copies == 0, np.repeat(np.arange(count), np.maximum(copies - 1, 0))
        for name in "x", "log_prior", "log_likelihood", "derived":
            self.chains[name][lost] = self.chains[name][donors]

    def _share_moves(self, moves: Floats, final: bool) -> None:
        gains = moves[kernel.PROGRESS] / (moves[kernel.TRIED] + 2) + 1e-12 / kernel.SIZES
        gains[0] *= 1.3 if final else 3
        shares = (gains / gains.max()) ** 4
        floor = np.array([0.1] + [0.005 if final else 0.015] * 8)
        self.shared["shares"][:] = floor + (1 - floor.sum()) * shares / shares.sum()

    def _publish(self, mixture: Mixture, defence: float, evenness: float) -> None:
        defended(mixture, defence, evenness).pack(self.shared["table"])
        self.shared["spreads"][:] = np.hypot.reduce(mixture.envelope()[1], axis=1)

    def _next_round(self, calls: float, done: bool) -> Round:
        chains, point = self.chains, self.chains["point"]
        point[:, Z:] = unbounded.to_unbounded(self.space, chains["x"])[0]
        point[:, LOG_PRIOR], point[:, LOG_LIKELIHOOD] = (
            chains["log_prior"],
            chains["log_likelihood"],
        )
        chains["moves"][:] = chains["watch"][:] = 0
        chains["watch"][:, kernel.LOG_UNIT] = chains["largest"][:] = -math.inf
        for name, value in self.notes.items():
            self.private[name][0] = value
        if done:
            self.shared["plan"][:] = 1, self.step, 0
            return Round(None, keep=True)
        steps = max(_SHORTEST_ROUND, math.ceil(calls / self.problem.chains))
        if self.problem.warmup is not None:
            steps = min(steps, self.problem.warmup - self.step)
        self.shared["plan"][:] = self.beta, self.step, math.ceil(steps / chains["records"].shape[1])
        return Round(steps, keep=False)
