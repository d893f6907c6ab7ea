"""Shapes of posterior for which no draws can vouch, as the last rounds of warm-up show them."""

import math
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.edges import FARTHEST
from mcmc_mpi.samplers.adaptation.trend import quadratic_errors
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import ABOVE, BELOW, SINH, has_edges
from mcmc_mpi.samplers.state import Records

POINTS, FEWEST_DRAWS = 4_000, 100  # To look at, and the independent ones that it takes to judge.
_TOO_FAR = 1e-10 * FARTHEST
_WIDER_THAN_CAUCHY = 5.0  # Its quartiles of |x| are 2.4 times apart.


def has_run_away(mixture: Mixture, body: Floats, space: Records, walkers: Walkers) -> bool:
    """Off to infinity, into a bound, or along a ridge until rounding hides its width."""
    factor, spreads, x = mixture.envelope()[1], mixture.spreads(), walkers.x[:, 0]
    logarithms = np.isin(space.kind, (ABOVE, BELOW, SINH))
    far = np.abs(body).max(axis=0) > np.where(logarithms, math.log(_TOO_FAR), _TOO_FAR)
    on_a_bound = np.minimum(x - space.lower, space.upper - x) < 1 / _TOO_FAR
    gone = (far | on_a_bound.any(axis=0)) & ~has_edges(space)  # A wide prior has its mass there.
    return bool(gone.any() or (factor.diagonal() < 1e-14 * spreads).any())


def spans_all_scales(x: Floats, weights: Floats) -> bool:
    """Whether some column spreads evenly over orders of magnitude, as under 1 / |x|."""
    options: dict[str, Any] = {"axis": 0, "weights": weights, "method": "inverted_cdf"}
    gaps = np.quantile(np.abs(x - np.quantile(x, 0.5, **options)), [0.25, 0.5, 0.75], **options)
    return bool((gaps[1:] > _WIDER_THAN_CAUCHY * gaps[:-1]).all(axis=0).any())


def normal_error(z: Floats, heights: Floats, weights: Floats) -> float:
    """How far the log densities at weighted draws are from any quadratic, in nats."""
    errors = quadratic_errors(z, heights, weights)
    return float(np.sqrt(weights @ errors**2 / weights.sum()))


def middle(values: Floats, weights: Floats, share: float = 0.5) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def favour_thin(weights: Floats, log_ratios: Floats) -> Floats:
    """Chains stick where the mixture is too thin, which costs more than where it is too thick."""
    excess = log_ratios - weights @ log_ratios / weights.sum()
    favoured: Floats = weights * np.exp(0.5 * np.clip(excess, 0, 3))
    return favoured * float(weights.sum() / favoured.sum())
