"""Where warm-up starts, and which map makes each parameter most nearly normal."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import unbounded
from mcmc_mpi.samplers.contract import Problem
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.unbounded import IDENTITY, KIND, LOWER, UPPER, to_unbounded

_WORTH_A_CHANGE = 0.015  # Nats.
# The 8% and 2% points, in half interquartile ranges: a normal's are 2.1 and 3, Cauchy's 3.9 and 16.
_POWER_TAILS = 2.7, 6.5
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
    means, factors = mixture.means.copy(), mixture.factors.copy()
    bounded = np.isfinite(space[:, LOWER]) | np.isfinite(space[:, UPPER])
    for j in range(len(space)):
        row, column = space[j : j + 1], x[:, j : j + 1]
        better = _most_normal(row, column, weights) if bounded[j] else None
        if better is None and row[0, KIND] == IDENTITY:
            better = _for_power_tails(row, column[:, 0], weights)
        if better is None:
            continue
        (old, old_slope), (new, new_slope) = (to_unbounded(one, column) for one in (row, better))
        old, new = old[:, 0], new[:, 0]
        nearest = np.abs(old - means[:, j, None]).argmin(axis=1)
        sign = np.sign((old - old.mean()) @ (new - new.mean()))
        means[:, j] = new[nearest]
        factors[:, j] *= sign * np.exp(old_slope - new_slope)[nearest, None]
        factors[:, :, j] *= sign
        space[j] = better[0]
    return mixture._replace(means=means, factors=factors)


def _most_normal(row: Floats, column: Floats, weights: Floats) -> Floats | None:
    """A bounded parameter's row of `space` with a better map, if there is one."""
    size, shares = weights.sum(), weights / weights.sum()
    mean = shares @ column
    has_lower, has_upper = np.isfinite(row[0, [LOWER, UPPER]])
    nearer_lower = mean[0] - row[0, LOWER] < row[0, UPPER] - mean[0]
    bonuses = {row[0, KIND]: 0.0, unbounded.ABOVE * has_lower + unbounded.BELOW * has_upper: 0.0}
    if has_lower != has_upper or not 0.2 < (mean - row[0, LOWER]) / np.ptp(row[0, 1:3]) < 0.8:
        bonuses[unbounded.ROOT_ABOVE if nearer_lower else unbounded.ROOT_BELOW] = 0.0
    if clear_of_bounds(row, mean, 2 * np.sqrt(shares @ (column - mean) ** 2))[0]:
        bonuses[IDENTITY] = 1.5 * _WORTH_A_CHANGE + 2 / size
    bonuses[row[0, KIND]] += _WORTH_A_CHANGE + 2 / size
    scores, other = {}, row.copy()
    for kind, bonus in bonuses.items():
        other[0, KIND] = kind
        z, log_jacobian = to_unbounded(other, column)
        variance = shares @ (z[:, 0] - shares @ z[:, 0]) ** 2
        scores[kind] = bonus - 0.5 * np.log(variance) - shares @ log_jacobian
    other[0, KIND] = best = max(scores, key=lambda kind: np.nan_to_num(scores[kind], nan=-np.inf))
    return other if best != row[0, KIND] and np.isfinite(scores[best]) else None


def _for_power_tails(row: Floats, values: Floats, weights: Floats) -> Floats | None:
    """Both tails like Cauchy's, which no mixture covers, become exponential under asinh."""
    if weights.sum() < 200:
        return None
    shares = [0.02, 0.08, 0.25, 0.5, 0.75, 0.92, 0.98]
    marks = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    scale = (marks[4] - marks[2]) / 2
    reaches = np.minimum(marks[3] - marks[1::-1], marks[5:] - marks[3])
    if not (scale > 0 and (reaches > scale * np.array(_POWER_TAILS)).all()):
        return None
    other = row.copy()
    other[0, [KIND, unbounded.SINH_CENTRE, unbounded.SINH_SCALE]] = unbounded.SINH, marks[3], scale
    return other
