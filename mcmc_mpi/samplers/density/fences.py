"""Fences in the priors' far tails, which keep a model from being called at absurd values."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.density.unbounded import prior_quantiles
from mcmc_mpi.samplers.state import Records

# The share of a prior beyond a stride past a fence, beyond the fence, and in which a posterior's
# bulk is unusual: a normal's 6.25, 4.75 and 2.75 sd.
_MARKS = 2e-10, 1e-6, 3e-3
_REACH = 2.5  # Half widths of the bulk.


def set_fences(space: Records, priors: Priors, *bodies: Floats) -> None:
    """For the maps that `space` has now.

    A body is the low and the high end of some of the posterior in z, at about two standard
    deviations. Where one lies far out in a prior, the fence stands well beyond it.
    """
    marks = prior_quantiles(space, priors, [*_MARKS, *(1 - share for share in _MARKS)])
    known = np.isfinite(marks).all(axis=0)  # An improper prior has no quantiles.
    lowest, low, odd_low, odd_high, high, highest = np.sort(np.where(known, marks, 0.0), axis=0)
    space.low_stride, space.high_stride = low - lowest, highest - high
    for body in bodies:
        middle, half = body.mean(axis=0), (body[1] - body[0]) / 2
        # A peak's own normal may be far wider than a prior that holds it.
        is_held = (odd_low < middle) & (middle < odd_high)
        half = np.where(is_held, np.minimum(half, 0.35 * (odd_high - odd_low)), half)
        low = np.where(middle - half < odd_low, np.minimum(low, middle - _REACH * half), low)
        high = np.where(middle + half > odd_high, np.maximum(high, middle + _REACH * half), high)
    space.low_fence, space.high_fence = low, high
