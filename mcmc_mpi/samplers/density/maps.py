"""Where warm-up starts, and which map makes each parameter most nearly normal."""

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers.contract import Problem
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import IDENTITY, to_unbounded
from mcmc_mpi.samplers.state import Records

_WORTH_A_CHANGE = 0.015  # Nats.
# The 8% and 2% points, in half interquartile ranges: a normal's are 2.1 and 3, Cauchy's 3.9 and 16.
_POWER_TAILS = 2.7, 6.5
_CLEAR_OF_BOUNDS = 4.0  # Standard deviations.


def first_mixture(problem: Problem, space: Records, starts: Floats) -> Mixture:
    """Around the user's starts, or else like the priors. It also fills in `space`."""
    priors, dof = problem.priors, 10 + 2 * problem.dimensions
    space[:] = unbounded.space_for(priors)
    z, mapped = to_unbounded(space, starts)[0], space.kind != IDENTITY
    centre, spread = np.median(z, axis=0), (z - z[0]).std(axis=0)
    if problem.has_initial:
        guess = np.where(mapped | (centre == 0), 0.05, 0.01 * np.abs(centre))
        return Mixture.single(centre, np.diag(np.where(spread > 0, spread, guess)), dof)
    scale = np.where(mapped, 1.5, 3 * np.maximum(spread, 1))
    space.reference_centre, space.reference_scale = centre, scale * ~priors.proper
    low, middle, high = unbounded.prior_quantiles(space, priors, [0.16, 0.5, 0.84])
    scale = np.where(priors.proper & (low != high), np.abs(high - low) / 2, scale)
    return Mixture.single(np.where(priors.proper, middle, centre), np.diag(scale), dof)


def clear_of_bounds(space: Records, mean: Floats, spread: Floats) -> Floats:
    room = np.minimum(mean - space.lower, space.upper - mean)
    return np.asarray(room > _CLEAR_OF_BOUNDS * spread)


def remap(space: Records, x: Floats, weights: Floats, mixture: Mixture) -> Mixture:
    """Change `space` to suit weighted (n, d) points, and carry the mixture over.

    Mass against a bound has a long tail in its logarithm, where chains stick, and none in its
    cube root. Far from the bounds, the identity keeps straight ridges straight. A wide prior keeps
    its map, as any other would squeeze most of its mass into a point.
    """
    means, factors = mixture.means.copy(), mixture.factors.copy()
    bounded = np.isfinite(space.lower) | np.isfinite(space.upper)
    for j in np.flatnonzero(~unbounded.has_edges(space)):
        row, column = space[j : j + 1], x[:, j : j + 1]
        better = _most_normal(row, column, weights) if bounded[j] else None
        if better is None and row[0].kind == IDENTITY:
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


def take_logarithms(space: Records, x: Floats, weights: Floats, which: Bools) -> None:
    """Change `space` for those parameters that cannot be negative, or whose draws shun zero."""
    which = which & ~unbounded.has_edges(space)
    nearest, near = np.quantile(
        np.abs(x), [1e-3, 0.02], axis=0, weights=weights, method="inverted_cdf"
    )
    space.kind[which & (space.lower >= 0)] = unbounded.ABOVE
    signed = which & (space.lower < 0) & (space.upper > 0) & (near < 2 * nearest)
    space.kind[signed], space.sinh_centre[signed] = unbounded.SINH, 0
    space.sinh_scale[signed] = nearest[signed] / 30


def carried(mixture: Mixture, old: Records, new: Records) -> Mixture:
    """From one space to another, by the maps' slopes at each component's centre."""
    means, factors = mixture.means.copy(), mixture.factors.copy()
    for j in np.flatnonzero(old.kind != new.kind):
        z, rows = mixture.means[:, j : j + 1], (old[j : j + 1], new[j : j + 1])
        x, old_slope = unbounded.from_unbounded(rows[0], z, z)
        x = np.clip(x, *np.nextafter([old[j].lower, old[j].upper], [np.inf, -np.inf]))
        means[:, j : j + 1], new_slope = to_unbounded(rows[1], x)
        sign = -1 if (old[j].kind == unbounded.BELOW) != (new[j].kind == unbounded.BELOW) else 1
        factors[:, j] *= sign * np.exp(old_slope - new_slope)[:, None]
        factors[:, :, j] *= sign
    return mixture._replace(means=means, factors=factors)


def _most_normal(row: Records, column: Floats, weights: Floats) -> Records | None:
    """A bounded parameter's row of `space` with a better map, if there is one."""
    size, shares = weights.sum(), weights / weights.sum()
    mean = shares @ column
    now, lower, upper = int(row[0].kind), row[0].lower, row[0].upper
    has_lower, has_upper = np.isfinite([lower, upper])
    nearer_lower = mean[0] - lower < upper - mean[0]
    bonuses = {now: 0.0, unbounded.ABOVE * has_lower + unbounded.BELOW * has_upper: 0.0}
    if has_lower != has_upper or not 0.2 < (mean[0] - lower) / (upper - lower) < 0.8:
        bonuses[unbounded.ROOT_ABOVE if nearer_lower else unbounded.ROOT_BELOW] = 0.0
    if clear_of_bounds(row, mean, 2 * np.sqrt(shares @ (column - mean) ** 2))[0]:
        bonuses[IDENTITY] = 1.5 * _WORTH_A_CHANGE + 2 / size
    bonuses[now] += _WORTH_A_CHANGE + 2 / size
    scores, other = {}, row.copy()
    for kind, bonus in bonuses.items():
        other.kind = kind
        z, log_jacobian = to_unbounded(other, column)
        variance = shares @ (z[:, 0] - shares @ z[:, 0]) ** 2
        scores[kind] = bonus - 0.5 * np.log(variance) - shares @ log_jacobian
    other.kind = best = max(scores, key=lambda kind: np.nan_to_num(scores[kind], nan=-np.inf))
    return other if best != now and np.isfinite(scores[best]) else None


def _for_power_tails(row: Records, values: Floats, weights: Floats) -> Records | None:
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
    other.kind, other.sinh_centre, other.sinh_scale = unbounded.SINH, marks[3], scale
    return other
