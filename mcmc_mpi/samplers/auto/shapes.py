"""Shapes of posterior for which no draws can vouch, as the last rounds of warm-up show them."""

from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats

_WIDER_THAN_CAUCHY = 5.0  # Its quartiles of |x| are 2.4 times apart.
_SLICES = np.array([0.05, 0.15, 0.35])  # Of the mass, from one end of a coordinate.
_RISE = 1.3  # Nats from slice to slice. A normal's density falls by about as much.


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
    size = weights.sum()
    shares = weights / size
    # A few early states, far below the rest, would outweigh all others in their slice.
    heights = np.maximum(heights, np.quantile(heights, 0.05, weights=shares, method="inverted_cdf"))
    heights = heights - shares @ heights
    noise = np.sqrt(z.shape[1] / 2 / (size * _SLICES[0]))
    rises = np.zeros(z.shape[1])
    for j, column in enumerate(z.T):
        rising = np.argsort(column, kind="stable")
        for order in rising, rising[::-1]:
            sums = np.interp(_SLICES, shares[order].cumsum(), (shares * heights)[order].cumsum())
            means = np.diff(sums, prepend=0) / np.diff(_SLICES, prepend=0)
            rises[j] = max(rises[j], -np.diff(means).max())
    return int(rises.argmax()) if rises.max() > max(_RISE, 3 * noise) else None
