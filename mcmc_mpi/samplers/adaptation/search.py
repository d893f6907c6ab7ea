"""The search for modes that annealing passed by.

A narrow mode holds little mass while the likelihood is hot, so annealing loses it and swaps seldom
bring it down. But a point on its slopes has more density than the known modes explain, and a
scout that climbs from there finds it.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.climb import Summits, climb, measured
from mcmc_mpi.samplers.contract import Evaluate, Walkers
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import PROBIT, from_unbounded, to_unbounded
from mcmc_mpi.samplers.emulation.quadratic import residuals
from mcmc_mpi.samplers.state import Records

_ON_THE_WAY = 0.38  # Not halfway, where evenly spaced modes have another peak.
_FIRST_STEP = 0.25  # Of the distance to the known modes.
_TOUCHING = tuning.Linear(50, 5)  # The squared distance within which components are of one mode.
_NEW_DOF = 5.0  # A new component's shape is a guess, so its tails are heavy.


class Visited(NamedTuple):
    """Points from about one temperature."""

    x: Floats
    log_prior: Floats
    log_likelihood: Floats


class Search:
    """Around a mixture of the known modes, in which the chains are. Heights are densities of z."""

    def __init__(self, known: Mixture, space: Records, walkers: Walkers) -> None:
        self._known, self._space, self._d = known, space, len(space)
        self._factor = known.factors[known.weights.argmax()]
        z, heights = self.located(walkers.x[:, 0], walkers.log_density())
        self._usual_height = float(np.median(heights))
        self._usual_ratio = float(np.median(heights - known.log_density(z.T)))

    def located(self, x: Floats, log_density: Floats) -> tuple[Floats, Floats]:
        z, log_jacobian = to_unbounded(self._space, x)
        return z, log_density + log_jacobian

    def uncovered(self, z: Floats, heights: Floats) -> Bools:
        """Which points are about as high as the chains, where the mixture is not."""
        return (heights > self._usual_height - tuning.TOO_LOW) & self._surprising(z, heights)

    def _surprising(self, z: Floats, heights: Floats) -> Bools:
        return heights - self._known.log_density(z.T) > self._usual_ratio + tuning.UNCOVERED

    def _distances(self, z: Floats) -> Floats:
        distances: Floats = self._known.distances(z.T).min(axis=0)
        return distances

    def starts(
        self, groups: list[Visited], count: int, generator: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Far-off points and their heights, the most promising first. There may be none.

        They are in turn those highest for their distance, those highest above their group's
        trend, and any at all.
        """
        x, log_prior, log_likelihood = (np.concatenate(part) for part in zip(*groups, strict=True))
        z, heights = self.located(x, log_prior + log_likelihood)
        distances = self._distances(z)
        far = np.flatnonzero(distances > tuning.OUTSIDE(self._d))
        if not len(far):
            return z[far], heights[far]
        steepness = (max(heights.max(), self._usual_height) - heights) / distances
        above = np.concatenate([self._above_trend(group) for group in groups])
        orders = [np.argsort(key[far], kind="stable") for key in (steepness, -above)]
        in_turn = np.column_stack([*orders, generator.permutation(len(far))])[:count].ravel()
        chosen = far[list(dict.fromkeys(in_turn.tolist()))[:count]]
        return z[chosen], heights[chosen]

    def _above_trend(self, group: Visited) -> Floats:
        """In robust standard deviations. A quadratic's error shows even another basin's edge."""
        # The probit bends a likelihood, where a logarithm tends to straighten it.
        points = np.where(
            self._space.kind == PROBIT, group.x, to_unbounded(self._space, group.x)[0]
        )
        with contextlib.suppress(np.linalg.LinAlgError):
            errors = residuals(points, group.log_likelihood)
            errors -= np.median(errors)
            return np.nan_to_num(errors / float(np.median(np.abs(errors))))
        return np.zeros(len(points))

    def peaks(self, starts: Floats, heights: Floats, evaluate: Evaluate) -> Summits:
        """Climb from those starts. Gives one summit for each new mode, the highest first."""

        def heights_at(z: Floats, near: Floats) -> Floats:
            origins = np.repeat(near, z.shape[1], axis=0)
            x, log_jacobian = from_unbounded(self._space, z.reshape(-1, self._d), origins)
            x[(z == near[:, None]).all(axis=2).ravel()] = math.nan
            values = evaluate(x)
            found = values.log_prior + values.log_likelihood + log_jacobian
            return np.where(found < math.inf, found, -math.inf).reshape(z.shape[:2])

        def is_known(z: Floats, heights: Floats) -> Bools:
            return (self._distances(z) < tuning.OUTSIDE(self._d)) & ~self._surprising(z, heights)

        steps, iterations = _FIRST_STEP * np.sqrt(self._distances(starts)), tuning.CLIMB_ITERATIONS
        found = climb(heights_at, starts, heights, self._factor, steps, iterations, is_known)
        new = np.flatnonzero(self.uncovered(found.z, found.heights))
        z = found.z[new]
        nearest = self._known.means[self._known.distances(z.T).argmin(axis=0)]
        between = heights_at((z + _ON_THE_WAY * (nearest - z))[:, None], z)[:, 0]
        new = new[between < self._usual_height - tuning.VALLEY]
        new, distinct = new[np.argsort(-found.heights[new], kind="stable")], []
        while len(new):
            distinct.append(new[0])
            peak = Mixture.single(found.z[new[0]], self._factor, _NEW_DOF)
            new = new[peak.distances(found.z[new].T)[0] > tuning.OUTSIDE(self._d)]
        found = measured(heights_at, found.only(np.array(distinct, int)))
        # The tail of a curved ridge passes all those tests, but is too thin to hold any mass.
        volumes = np.log(math.sqrt(math.tau) * found.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        masses = found.heights + volumes - self._usual_ratio
        return found.only(np.flatnonzero(masses > math.log(tuning.LEAST_MASS)))


def with_peaks(mixture: Mixture, peaks: Summits, most: int) -> Mixture:
    """A component for each, in place of the lightest ones if there is no room."""
    count = min(len(peaks.z), most // 2)
    mixture = mixture.only(np.argsort(-mixture.weights, kind="stable")[: most - count])
    for z, factor in zip(peaks.z[:count], peaks.factors, strict=False):
        share = max(0.1, 1 / (len(mixture.weights) + 1))
        mixture = mixture.joined(Mixture.single(z, factor, _NEW_DOF), share)
    return mixture


def count_modes(mixture: Mixture) -> int:
    """The number of groups of components that do not touch."""
    distances = mixture.distances(mixture.means.T)
    touching = np.minimum(distances, distances.T) < _TOUCHING(mixture.means.shape[1])
    return len(np.unique(np.linalg.matrix_power(touching, len(touching)), axis=0))
