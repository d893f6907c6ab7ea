"""Cooling from the priors to the posterior: how far to go, and which chains go on."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.adaptation.rescue import restart
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.density.importance import normalised


def next_beta(beta: float, weights: Floats, slopes: Floats, share: float) -> float:
    """The highest inverse temperature, up to 1, at which that share of a sample stays useful.

    `slopes` are the log densities' derivatives by it. The measure is the conditional effective
    size of Zhou, Johansen and Aston (2016).
    """
    slopes = slopes - slopes.max()

    def kept(rise: float) -> float:
        change = np.exp(rise * slopes)
        return float((weights @ change) ** 2 / (weights @ (change * change)) / weights.sum())

    if kept(1 - beta) >= share:
        return 1.0
    low, high = math.log(1e-3) - math.log(-float(slopes.min())), math.log(1 - beta)
    while high - low > 0.03:
        middle = (low + high) / 2
        low, high = (middle, high) if kept(math.exp(middle)) >= share else (low, middle)
    return min(1.0, beta + math.exp(low))


def resample(walkers: Walkers, rise: float, generator: np.random.Generator, rung: int = 0) -> None:
    """Systematically, for that rise of the rung's inverse temperature."""
    walkers = Walkers(
        walkers.stream, walkers.x[:, rung:], walkers.point[:, rung:], walkers.derived[:, rung:]
    )
    point = walkers.point[:, 0]
    slopes, count = point.log_likelihood - point.log_reference, len(point)
    weights = normalised(rise * (slopes - slopes.max()))
    ends = np.cumsum(weights) * count + generator.uniform(0.001, 0.999)
    copies = np.diff(np.floor(ends), prepend=0).astype(int)
    restart(walkers, copies == 0, np.repeat(np.arange(count), np.maximum(copies - 1, 0)))
