"""Where warm-up starts, and which map makes each bounded parameter most nearly normal."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import unbounded
from mcmc_mpi.samplers.contract import Problem
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.unbounded import IDENTITY, KIND, LOWER, UPPER, to_unbounded

_WORTH_A_CHANGE = 0.015  # Nats.
_CLEAR_OF_BOUNDS = 4.0  # Standard deviations.


def first_mixture(problem: Problem, space: Floats, starts: Floats) -> Mixture:
    """Around the user's starts, or else like the priors. It also fills in `space`."""
    priors, d = problem.priors, problem.dimensions
    space[:] = unbounded.space_for(priors)
    z, mapped = to_unbounded(space, starts)[0], space[:, KIND] != IDENTITY
    centre, spread = np.median(z, axis=0), (z - z[0]).std(axis=0)
    if problem.has_initial:
        guess = np.where(mapped | (centre == 0), 0.05, 0.01 * np.abs(centre))
        return Mixture.single(centre, np.diag(np.where(spread > 0, spread, guess)), 10 + 2 * d)
    scale = np.where(mapped, 1.5, 3 * np.maximum(spread, 1))
    space[:, unbounded.CENTRE], space[:, unbounded.SCALE] = centre, scale * ~priors.proper
    inside = np.nextafter(priors.lower, np.inf), np.nextafter(priors.upper, -np.inf)
    marks = np.clip(priors.quantiles(np.repeat([[0.16], [0.5], [0.84]], d, axis=1)), *inside)
    low, middle, high = to_unbounded(space, marks)[0]
    scale = np.where(priors.proper & (low != high), np.abs(high - low) / 2, scale)
    return Mixture.single(np.where(priors.proper, middle, centre), np.diag(scale), 10 + 2 * d)


def clear_of_bounds(space: Floats, mean: Floats, spread: Floats) -> Floats:
    room = np.minimum(mean - space[:, LOWER], space[:, UPPER] - mean)
    return np.asarray(room > _CLEAR_OF_BOUNDS * spread)


def remap(space: Floats, x: Floats, weights: Floats, mixture: Mixture) -> Mixture:
    """Change `space` to suit weighted (n, d) points, and carry the mixture over.

    Mass against a bound has a long tail in its logarithm, where chains stick, and none in its
    cube root. Far from the bounds, the identity keeps straight ridges straight.
    """
    size, shares = weights.sum(), weights / weights.sum()
    means, factors = mixture.means.copy(), mixture.factors.copy()
    for j in np.flatnonzero(np.isfinite(space[:, [LOWER, UPPER]]).any(axis=1)):
        row, column = space[j : j + 1], x[:, j : j + 1]
        mean = shares @ column
        has_lower, has_upper = np.isfinite(row[0, [LOWER, UPPER]])
        nearer_lower = mean[0] - row[0, LOWER] < row[0, UPPER] - mean[0]
        bonuses = {
            row[0, KIND]: 0.0,
            unbounded.ABOVE * has_lower + unbounded.BELOW * has_upper: 0.0,
        }
        if has_lower != has_upper or not 0.2 < (mean - row[0, LOWER]) / np.ptp(row[0, 1:3]) < 0.8:
            bonuses[unbounded.ROOT_ABOVE if nearer_lower else unbounded.ROOT_BELOW] = 0.0
        if clear_of_bounds(row, mean, 2 * np.sqrt(shares @ (column - mean) ** 2))[0]:
            bonuses[IDENTITY] = 1.5 * _WORTH_A_CHANGE + 2 / size
        bonuses[row[0, KIND]] += _WORTH_A_CHANGE + 2 / size
        scores, columns = {}, {}
        for kind, bonus in bonuses.items():
            other = row.copy()
            other[0, KIND] = kind
            z, log_jacobian = to_unbounded(other, column)
            columns[kind] = z[:, 0], log_jacobian
            variance = shares @ (z[:, 0] - shares @ z[:, 0]) ** 2
            scores[kind] = bonus - 0.5 * np.log(variance) - shares @ log_jacobian
        best = max(scores, key=lambda kind: np.nan_to_num(scores[kind], nan=-np.inf))
        if best == row[0, KIND] or not np.isfinite(scores[best]):
            continue
        (old, old_slope), (new, new_slope) = columns[row[0, KIND]], columns[best]
        nearest = np.abs(old - means[:, j, None]).argmin(axis=1)
        sign = np.sign((old - old.mean()) @ (new - new.mean()))
        means[:, j] = new[nearest]
        factors[:, j] *= sign * np.exp(old_slope - new_slope)[nearest, None]
        factors[:, :, j] *= sign
        space[j, KIND] = best
    return mixture._replace(means=means, factors=factors)
