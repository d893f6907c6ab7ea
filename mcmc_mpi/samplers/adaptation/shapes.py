"""Shapes of posterior for which no draws can vouch, as the last rounds of warm-up show them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.model.edges import FARTHEST
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import ABOVE, BELOW, SINH, has_edges
from mcmc_mpi.samplers.state import Records

POINTS, FEWEST_DRAWS = 4_000, 100  # To look at, and the independent ones that it takes to judge.
_TOO_FAR = 1e-10 * FARTHEST
_WIDER_THAN_CAUCHY = 5.0  # Its quartiles of |x| are 2.4 times apart.
_SLICES = np.array([0.05, 0.15, 0.35])  # Of the mass, from one end of a coordinate.
_RISE = 1.3  # Nats from slice to slice. A normal's density falls by about as much.
_OUTER_SLICES = np.array([0.1, 0.4])
_MILD_RISE = 0.4


def has_run_away(mixture: Mixture, space: Records, walkers: Walkers) -> bool:
    """Off to infinity, into a bound, or along a ridge until rounding hides its width."""
    (centre, factor), spreads, x = mixture.envelope(), mixture.spreads(), walkers.x[:, 0]
    logarithms = np.isin(space.kind, (ABOVE, BELOW, SINH))
    far = np.abs(centre) + spreads > np.where(logarithms, math.log(_TOO_FAR), _TOO_FAR)
    on_a_bound = np.minimum(x - space.lower, space.upper - x) < 1 / _TOO_FAR
    gone = (far | on_a_bound.any(axis=0)) & ~has_edges(space)  # A wide prior has its mass there.
    return bool(gone.any() or (factor.diagonal() < 1e-14 * spreads).any())


def spans_all_scales(x: Floats, weights: Floats) -> bool:
    """Whether some column spreads evenly over orders of magnitude, as under 1 / |x|."""
    options: dict[str, Any] = {"axis": 0, "weights": weights, "method": "inverted_cdf"}
    gaps = np.quantile(np.abs(x - np.quantile(x, 0.5, **options)), [0.25, 0.5, 0.75], **options)
    return bool((gaps[1:] > _WIDER_THAN_CAUCHY * gaps[:-1]).all(axis=0).any())


def neck(z: Floats, heights: Floats, weights: Floats) -> int | None:
    """The coordinate, if any, towards whose end the log density keeps rising.

    The posterior narrows there as fast as it rises, so chains and proposal stop short of the end
    together, and neither the importance ratios nor R-hat need show it.
    """
    noise = np.sqrt(z.shape[1] / 2 / (weights.sum() * _SLICES[0]))
    rise, j, _ = max(_rises(z, heights, weights, _SLICES), key=lambda end: end[0])
    return j if rise > max(_RISE, 3 * noise) else None


def favour_thin(weights: Floats, log_ratios: Floats) -> Floats:
    """Chains stick where the mixture is too thin, which costs more than where it is too thick."""
    excess = log_ratios - weights @ log_ratios / weights.sum()
    favoured: Floats = weights * np.exp(0.5 * np.clip(excess, 0, 3))
    return favoured * float(weights.sum() / favoured.sum())


def favour_narrowing(z: Floats, heights: Floats, weights: Floats) -> Floats:
    """More weight at an end where the posterior narrows, so that the fit follows it further in."""
    size = weights.sum()
    noise = np.sqrt(z.shape[1] / 2 / (size * _OUTER_SLICES[0]))
    rise, _, order = max(_rises(z, heights, weights, _OUTER_SLICES), key=lambda end: end[0])
    if not rise > max(_MILD_RISE, 3 * noise):
        return weights
    favoured = weights.copy()
    favoured[order] *= np.maximum(1, 0.3 / (weights[order].cumsum() / size + 0.01))
    return favoured * float(size / favoured.sum())


def _rises(
    z: Floats, heights: Floats, weights: Floats, slices: Floats
) -> Iterator[tuple[float, int, Ints]]:
    """For each end of each coordinate: the least rise, its index, and the points from that end."""
    shares = weights / weights.sum()
    # A few early states, far below the rest, would outweigh all others in their slice.
    heights = np.maximum(heights, np.quantile(heights, 0.05, weights=shares, method="inverted_cdf"))
    heights = heights - shares @ heights
    for j, column in enumerate(z.T):
        rising = np.argsort(column, kind="stable")
        for order in rising, rising[::-1]:
            sums = np.interp(slices, shares[order].cumsum(), (shares * heights)[order].cumsum())
            means = np.diff(sums, prepend=0) / np.diff(slices, prepend=0)
            yield -float(np.diff(means).max()), j, order
