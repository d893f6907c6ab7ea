"""Importance weights: their effective size and their tail."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats

_FEWEST_IN_TAIL = 10


def normalised(log_weights: Floats) -> Floats:
    weights: Floats = np.exp(log_weights - log_weights.max())
    return weights / float(weights.sum())


def effective_size(weights: Floats) -> float:
    """Kish's."""
    squares = float(weights @ weights)
    return float(weights.sum()) ** 2 / squares if squares > 0 else 0.0


def tail_shape(largest: Floats) -> float:
    """The generalised Pareto shape of the largest log weights (Zhang and Stephens, 2009).

    Their variance is finite below 0.5, and their mean below 1. NaN where they are too few.
    """
    rising = np.sort(largest[np.isfinite(largest)])
    if len(rising) <= _FEWEST_IN_TAIL:
        return math.nan
    weights = np.exp(np.maximum(rising - rising[-1], -600))
    excess = weights[1:] - weights[0]
    n, quartile = len(excess), excess[len(excess) // 4]
    if quartile <= 0:
        return math.inf if weights[0] < 1e-200 else 0.0
    grid = 30 + math.isqrt(n)
    rates = 1 / excess[-1] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    rate = normalised(n * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float(np.log1p(-rate * excess).mean())
