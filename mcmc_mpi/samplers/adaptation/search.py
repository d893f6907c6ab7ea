"""The scouts of `tempering`, which look for modes that its ladder passed by.

A narrow mode holds little mass while the likelihood is hot, so annealing loses it and swaps seldom
bring it down. But a point on its slopes has more density than the known modes explain, and a
scout that climbs from there finds it.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.climb import DIRECTIONS, climb
from mcmc_mpi.samplers.adaptation.trend import above_trend
from mcmc_mpi.samplers.contract import Evaluate, Walkers
from mcmc_mpi.samplers.density.mixture import Mixture, invert
from mcmc_mpi.samplers.density.unbounded import from_unbounded, to_unbounded
from mcmc_mpi.samplers.state import Records

_ON_THE_WAY = 0.38  # Not halfway, where evenly spaced modes have another peak.
_FIRST_STEP = 0.2  # In each coordinate, times the distance to the known modes, over d.
_NEW_DOF = 5.0  # A new component's shape is a guess, so its tails are heavy.


class Visited(NamedTuple):
    """Points from about one temperature."""

    x: Floats
    log_prior: Floats
    log_likelihood: Floats


class Summits(NamedTuple):
    z: Floats
    heights: Floats


class Search:
    """Around a mixture of the known modes, in which the chains are. Heights are densities of z.

    It also looks for spikes inside those modes, which need no valley around them.
    """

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
        """Points and their heights. There may be none.

        They are in turn the far-off ones that are highest for their distance, those highest above
        their group's trend, and any far-off ones at all.
        """
        x, log_prior, log_likelihood = (np.concatenate(part) for part in zip(*groups, strict=True))
        z, heights = self.located(x, log_prior + log_likelihood)
        distances = self._distances(z)
        far = np.flatnonzero(distances > tuning.OUTSIDE(self._d))
        steepness = (max(heights.max(), self._usual_height) - heights) / distances
        above = np.concatenate([above_trend(self._space, x, levels) for x, _, levels in groups])
        orders = [
            far[np.argsort(steepness[far], kind="stable")],
            np.argsort(-above, kind="stable"),
            generator.permutation(far),
        ]
        in_turn = itertools.zip_longest(*(order[:count].tolist() for order in orders))
        chosen = [one for one in dict.fromkeys(itertools.chain(*in_turn)) if one is not None]
        return z[chosen[:count]], heights[chosen[:count]]

    def peaks(
        self, starts: tuple[Floats, Floats], evaluate: Evaluate, generator: np.random.Generator
    ) -> Summits:
        """Climb from those starts. Gives one summit for each new mode, the highest first."""
        d, calls = self._d, itertools.count(0, 2 * DIRECTIONS)

        def heights_at(z: Floats, near: Floats) -> Floats:
            origins = np.repeat(near, z.shape[1], axis=0)
            x, log_jacobian = from_unbounded(self._space, z.reshape(-1, d), origins)
            values = evaluate(x)
            found = values.log_prior + values.log_likelihood + log_jacobian
            return np.where(found < math.inf, found, -math.inf).reshape(z.shape[:2])

        def climb_from(starts: tuple[Floats, Floats], factors: Floats, ends: Any) -> Summits:
            iterations = math.ceil(climb_calls(d) / (2 * DIRECTIONS))
            return Summits(*climb(heights_at, starts, factors, iterations, ends, generator))

        def is_home(which: Ints, z: Floats, heights: Floats) -> Bools:
            inside = (self._distances(z) < tuning.OUTSIDE(d)) & ~self._surprising(z, heights)
            # One that began inside has half of the climb to find a spike.
            is_late = next(calls) > climb_calls(d) / 2
            return inside & (is_late | (distances[which] > tuning.OUTSIDE(d)))

        def beyond_valleys(z: Floats) -> Bools:
            """A ridge may curve, so the way to the nearest known mode is also searched across."""
            ways = self._known.means[self._known.distances(z.T).argmin(axis=0)] - z
            middles, floor = z + _ON_THE_WAY * ways, self._usual_height - tuning.VALLEY
            along = ways @ invert(self._factor).T
            lengths = np.linalg.norm(along, axis=1)[:, None, None]
            across = np.eye(d) - along[:, :, None] * along[:, None] / lengths**2
            factors = _FIRST_STEP * self._factor @ across
            passes = middles, heights_at(middles[:, None], z)[:, 0]
            return climb_from(passes, factors, lambda _, z, height: height > floor).heights < floor

        if not len(starts[0]):
            return Summits(*starts)
        distances = self._distances(starts[0])
        factors = (_FIRST_STEP * np.sqrt(distances) / d)[:, None, None] * self._factor
        z, heights = climb_from(starts, factors, is_home)
        new = np.flatnonzero(self.uncovered(z, heights))
        new, distinct = new[np.argsort(-heights[new], kind="stable")], []
        while len(new):
            distinct.append(new[0])
            peak = Mixture.single(z[new[0]], self._factor, _NEW_DOF)
            new = new[peak.distances(z[new].T)[0] > tuning.OUTSIDE(d)]
        z, heights = z[distinct], heights[distinct]
        # A normal mode's own top lies d / 2 above its usual height.
        apart = heights > self._usual_height + d / 2 + tuning.TOO_LOW
        if not apart.all():
            apart[~apart] = beyond_valleys(z[~apart])
        return Summits(z[apart], heights[apart])

    def with_peaks(self, mixture: Mixture, peaks: Summits, most: int) -> Mixture:
        """A component for each, in place of the lightest ones if there is no room."""
        count = min(len(peaks.z), most // 2)
        mixture = mixture.only(np.argsort(-mixture.weights, kind="stable")[: most - count])
        for z, height in zip(peaks.z[:count], peaks.heights, strict=False):
            # A mode of like mass is narrower by as much as it is higher.
            width = np.clip(np.exp((self._usual_height - height) / self._d + 0.5), 1e-3, 0.8)
            share = max(0.1, 1 / (len(mixture.weights) + 1))
            mixture = mixture.joined(Mixture.single(z, width * self._factor, _NEW_DOF), share)
        return mixture


def climb_calls(d: int) -> float:
    """Of one scout. It closes in on a peak by a factor of e in about 6 d calls."""
    return max(tuning.SCOUT_CALLS(d), min(2.4 * d, 24) * d)
