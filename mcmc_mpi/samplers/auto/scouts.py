"""Climbs from far-off points of the search, to find peaks that annealing passed by.

Annealing loses a narrow mode, which holds little mass while the likelihood is hot. A point on its
slopes still has more density than the known modes explain, and a climb from there finds it.
"""

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, Ints
from mcmc_mpi.samplers.auto import history
from mcmc_mpi.samplers.auto.learning import Learner
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.mixture_fit import most_components
from mcmc_mpi.samplers.moves import LOG_JACOBIAN, LOG_LIKELIHOOD, LOG_PRIOR, Z
from mcmc_mpi.samplers.unbounded import to_bounded, to_unbounded

MOST_DIMENSIONS = 20
_MOST_SCOUTS = 256
_MOST_MODES = 4  # Among more, some are likely to have been missed.
_PATIENCE = 3  # Fruitless climbs in a row that end the search, once there are several modes.
_UNCOVERED = 7.0  # Nats by which a peak's ratio to the mixture exceeds that of the chains.
_TOO_LOW = 3.0  # Nats below the chains' usual density, at which a peak is of no interest.
_VALLEY = 8.0  # Nats below that density, somewhere on the way to a known mode.
_ON_THE_WAY = 0.38  # Not halfway, where evenly spaced modes have another peak.


def climb_steps(d: int) -> int:
    return max(20 + 10 * d, min(2 * d * d, 20 * d))


class Scouts:
    """A scout is a chain's `point`, while its `x` stays at home. Heights are log densities of z."""

    def __init__(self, learner: Learner, chains: Arrays) -> None:
        self.learner, self.chains = learner, chains
        self.notes, self.space, self.d = learner.notes, learner.space, learner.d
        self.points, self.reaches = chains["point"], chains["reach"]
        self.peaks = learner.private["peaks"]

    def send(self, mixture: Mixture) -> bool:
        """Place the scouts. False if the search has seen nothing far from the known modes."""
        rows = history.recall(self.learner.private["trials"], 1)
        z, log_jacobian = to_unbounded(self.space, rows[:, history.X :])
        density, distances = history.log_target(rows, 1), mixture.distances(z.T).min(axis=0)
        far = np.flatnonzero(distances > 25 + 3 * self.d)
        self.notes["scoutings"] += 1
        self.notes["scouted"] = not len(far)
        if not len(far):
            return False
        heights, count = density + log_jacobian, min(len(self.points), _MOST_SCOUTS)
        steepness = (heights.max() - heights[far]) / distances[far]
        by_chance = count if self.notes["fruitless"] else count // 3
        surprising = far[np.argsort(steepness, kind="stable")[: count - by_chance]]
        chosen = np.concatenate([surprising, self.learner.generator.choice(far, by_chance)])
        self._place(z[chosen], density[chosen], 0.4 * np.sqrt(distances[chosen]) / self.d)
        return True

    def _place(self, z: Floats, density: Floats | float, reaches: Floats | float) -> None:
        points = self.points[: len(z)]
        points[:, Z:], points[:, LOG_PRIOR], points[:, LOG_LIKELIHOOD] = z, density, 0
        self.reaches[:] = 0
        self.reaches[: len(z)] = reaches

    def seek_valleys(self) -> bool:
        """After a climb, set one step to probe between each uncovered summit and a known mode."""
        mixture, points = self.learner.trained(), self.points[self.reaches > 0]
        room = self.peaks[int(self.notes["peaks"]) :]
        points = points[self._uncovered(points[:, Z:], _heights(points), mixture)[: len(room)]]
        self.notes["candidates"] = len(points)
        for point, row in zip(points, room, strict=False):
            to_bounded(self.space, point[Z:], row[:-1])
            row[-1] = point[LOG_PRIOR] + point[LOG_LIKELIHOOD]
        nearest = mixture.means[mixture.distances(points[:, Z:].T).argmin(axis=0)]
        self._place(points[:, Z:] + _ON_THE_WAY * (nearest - points[:, Z:]), -np.inf, 1e-9)
        return len(points) > 0

    def add_peaks(self) -> Mixture:
        """Give a component to each summit beyond a valley, and if so start learning afresh."""
        notes, mixture = self.notes, self.learner.trained()
        first, count = int(notes["peaks"]), int(notes["candidates"])
        apart = ~(_heights(self.points[:count]) > np.median(self._home()[1]) - _VALLEY)
        found = self.peaks[first : first + count][apart]
        self.peaks[first : first + len(found)] = found
        notes["peaks"] += len(found)
        notes["fruitless"] = 0 if len(found) else notes["fruitless"] + 1
        several = notes["peaks"] or _modes(mixture) > 1
        notes["scouted"] = notes["fruitless"] >= (_PATIENCE if several else 1)
        if len(found):
            notes["since"] = notes["round"] + 1
            notes["cold_calls"] = notes["cold_size"] = notes["rate"] = notes["quadratic"] = 0
        z, factor = to_unbounded(self.space, found[:, :-1])[0], mixture.factors[0]
        while len(z) and len(mixture.weights) < most_components(self.d):
            new = Mixture.single(z[0], 0.8 * factor, 5)
            mixture = mixture.joined(new, max(0.1, 1 / (len(mixture.weights) + 1)))
            z = z[new.distances(z.T)[0] > 9 + 3 * self.d]
        mixture.pack(self.learner.private["trained"])
        return mixture

    def misses_a_peak(self, mixture: Mixture) -> bool:
        if _modes(mixture) > _MOST_MODES:
            return True
        peaks = self.peaks[: int(self.notes["peaks"])]
        z, log_jacobian = to_unbounded(self.space, peaks[:, :-1])
        return len(z) > 0 and len(self._uncovered(z, peaks[:, -1] + log_jacobian, mixture)) > 0

    def _home(self) -> tuple[Floats, Floats]:
        z, log_jacobian = to_unbounded(self.space, self.chains["x"])
        return z, self.chains["log_prior"] + self.chains["log_likelihood"] + log_jacobian

    def _uncovered(self, z: Floats, heights: Floats, mixture: Mixture) -> Ints:
        """The points about as high as the chains where the mixture is not, the highest first."""
        home, home_heights = self._home()
        usual = np.median(home_heights - mixture.log_density(home.T))
        high = heights > np.median(home_heights) - _TOO_LOW
        missed = np.flatnonzero(high & (heights - mixture.log_density(z.T) > usual + _UNCOVERED))
        return missed[np.argsort(-heights[missed], kind="stable")]


def _modes(mixture: Mixture) -> int:
    """The number of groups of components that do not touch."""
    distances = mixture.distances(mixture.means.T)
    touching = np.minimum(distances, distances.T) < 50 + 5 * mixture.means.shape[1]
    return len(np.unique(np.linalg.matrix_power(touching, len(touching)), axis=0))


def _heights(points: Floats) -> Floats:
    return points[:, LOG_PRIOR] + points[:, LOG_LIKELIHOOD] + points[:, LOG_JACOBIAN]
