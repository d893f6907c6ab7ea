"""Fences in the priors' far tails, which keep a model from being called at absurd values."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.density.unbounded import prior_quantiles
from mcmc_mpi.samplers.state import Records

# The share of a prior beyond a fence, and beyond one more stride: a normal's 4.75 and 6.25 sd.
_FENCE, _STRIDE = 1e-6, 2e-10


def set_fences(
    space: Records, priors: Priors, z_low: Floats | None = None, z_high: Floats | None = None
) -> None:
    """For the maps that `space` has now, and never between `z_low` and `z_high`."""
    marks = prior_quantiles(space, priors, [_STRIDE, _FENCE, 1 - _FENCE, 1 - _STRIDE])
    known = np.isfinite(marks).all(axis=0)  # An improper prior has no quantiles.
    lowest, low, high, highest = np.sort(np.where(known, marks, 0.0), axis=0)
    space.low_stride, space.high_stride = low - lowest, highest - high
    space.low_fence = low if z_low is None else np.fmin(low, z_low)
    space.high_fence = high if z_high is None else np.fmax(high, z_high)
