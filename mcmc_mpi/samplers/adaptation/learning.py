"""Turns the trails of warm-up into the next mixture."""

from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import shapes
from mcmc_mpi.samplers.adaptation.history import Seen, Weighted
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.fitting import Sample, fit, most_components
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import Tables
from mcmc_mpi.samplers.density.unbounded import IDENTITY, to_unbounded, wide_lift
from mcmc_mpi.samplers.emulation.quadratic import fit_quadratic, points_needed
from mcmc_mpi.samplers.engine import held_trail, tried_trail
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe, draws_a_step

_FITTED_POINTS = tuning.Linear(400, 350)  # More cost time, and hardly improve a fit.
_FEWEST_TO_REMAP = 50  # Independent draws.
_FEWEST_TO_REWEIGHT = tuning.Linear(100, 20)
_QUADRATIC_POINTS = 500  # At least.


class Rounds(Record):
    last: int  # Counted from 1.
    oldest: int  # That still describes the target.
    drifted: int  # The last one in which the chains moved to new ground.
    new_trials: int  # Since the last quadratic fit.


class Memory(NamedTuple):
    rounds: Rounds
    trials: Annotated[Seen, "trial"]
    states: Annotated[Seen, "state"]
    trained: Annotated[Tables, 1]  # It has never seen a held-out point.


def memory_sizes(d: int) -> dict[str, int]:
    trials = max(min(16_384, 2**21 // d), points_needed(d))
    return {"trial": trials, "state": trials // 2}


class Learner:
    def __init__(self, state: State, generator: np.random.Generator) -> None:
        self._state, self._generator = state, generator
        self.memory, self.space = state[Memory], state[Recipe].space
        self.rounds, self._d = self.memory.rounds, len(self.space)

    @property
    def trained(self) -> Mixture:
        return self.memory.trained.get(0)

    @trained.setter
    def trained(self, mixture: Mixture) -> None:
        self.memory.trained.put(0, mixture)

    @property
    def has_drifted(self) -> bool:
        return bool(self.rounds.drifted == self.rounds.last)

    def remember(self, beta: float) -> None:
        """Store the round that has just ended."""
        rounds, room = self.rounds, slice(len(self.memory.states.x))
        rounds.last += 1
        tried, held = tried_trail(self._state).part(room), held_trail(self._state, 0).part(room)
        trials, states = Seen.of(tried, rounds.last), Seen.of(held, rounds.last)
        trials.worth[:] = tried.point.base_number.ravel() > 0
        self.memory.trials.remember(trials)
        rounds.new_trials += len(trials.x)

        z, (chains, times) = to_unbounded(self.space, states.x)[0], held.point.shape
        paths = (z - z[0]).reshape(held.x.shape)
        jumps = np.square(np.diff(paths, axis=1)).sum(axis=(0, 1)) / max(1, chains * (times - 1))
        progress = np.mean(jumps / (2 * paths.var(axis=(0, 1)) + 1e-300))
        states.worth[:] = 0.5 * max(draws_a_step(progress), 1 / times)
        states.log_source[:] = states.log_target(beta)
        if self._drifted(states, z, beta):
            rounds.oldest = rounds.drifted = rounds.last
        self.memory.states.remember(states)

    def _drifted(self, states: Seen, z: Floats, beta: float) -> bool:
        """Whether the chains have climbed, or spread, beyond what earlier rounds describe."""
        earlier = self.memory.states.since(self.rounds.last - 1)
        if len(earlier.x):
            then, now = (s.log_target(beta) + wide_lift(self.space, s.x) for s in (earlier, states))
            before = np.average(then, weights=earlier.weights(beta))
            if np.median(now) - before > 4 + 2 * np.sqrt(self._d):
                return True
        trained = self.trained
        offsets = np.median(np.abs(z - trained.envelope()[0]), axis=0) / trained.spreads()
        return bool(offsets.max() > 2)

    def pool(self, beta: float) -> Weighted:
        oldest = max(self.rounds.oldest, self.rounds.last - tuning.ROUNDS_REMEMBERED)
        trials = self.memory.trials.since(oldest)
        trials = trials.rows(trials.worth > 0)
        states = self.memory.states.since(oldest)
        weights = np.concatenate([trials.weights(beta), states.weights(beta)])
        matter = weights > 1e-8 * weights.max()
        return Weighted(trials.joined(states).rows(matter), weights[matter])

    def fit_mixture(self, beta: float) -> Mixture:
        seen, weights = self.pool(beta).thinned(_FITTED_POINTS(self._d), self._generator)
        start = self.trained
        if beta == 1 and weights.sum() > _FEWEST_TO_REMAP:
            start = maps.remap(self.space, seen.x, weights, start)
        z, log_jacobian = to_unbounded(self.space, seen.x)
        heights = seen.log_target(beta) + log_jacobian
        if beta == 1 and weights.sum() > _FEWEST_TO_REWEIGHT(self._d):
            weights = shapes.favour_thin(weights, heights - start.log_density(z.T))
            if len(start.weights) > 2:
                weights = shapes.favour_narrowing(z, heights, weights)
        sample = Sample(z, weights, seen.held_out, heights)
        self.trained, final = fit(sample, start, most_components(self._d), self._generator)
        return final

    def fit_gaussian(self, beta: float, rival: Mixture) -> tuple[Mixture, float] | None:
        """A Gaussian that beats the rival, and its inverse temperature: 1 if it is nearly exact."""
        needed = points_needed(self._d)
        seen = self.memory.trials.since(1).rows(slice(max(needed, _QUADRATIC_POINTS)))
        if len(seen.x) < needed or self.rounds.new_trials < needed / 2:
            return None
        self.rounds.new_trials = 0
        try:
            return self._posterior_gaussian(seen) or self._gaussian_at(beta, seen, rival)
        except np.linalg.LinAlgError:
            return None

    def _posterior_gaussian(self, seen: Seen) -> tuple[Mixture, float] | None:
        found = fit_quadratic(seen.x, seen.log_target(1))
        if found is None or not found.misfit < tuning.NEARLY_EXACT:
            return None
        gaussian = found.gaussian
        if not maps.clear_of_bounds(self.space, gaussian.means[0], gaussian.spreads()).all():
            return None
        self.space.kind = IDENTITY
        return gaussian, 1.0

    def _gaussian_at(self, beta: float, seen: Seen, rival: Mixture) -> tuple[Mixture, float] | None:
        z, log_jacobian = to_unbounded(self.space, seen.x)
        heights = seen.log_target(beta) + log_jacobian
        likely = heights > np.quantile(heights, 0.08)
        if not likely.any():  # A plateau.
            return None
        z, heights = z[likely], heights[likely]
        found, some = fit_quadratic(z, heights), slice(_QUADRATIC_POINTS)
        rivals_misfit = (heights[some] - rival.log_density(z[some].T)).std()
        if found is None or not found.misfit < min(0.6 * rivals_misfit, 1 + np.sqrt(self._d) / 4):
            return None
        dofs = np.minimum(found.gaussian.dofs, 10 + 2 * self._d / found.misfit)
        return found.gaussian._replace(dofs=dofs), beta
