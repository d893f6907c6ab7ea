"""A cheap stand-in for the posterior, against which proposals are screened before a call.

A screen is a mean, then the rows of a whitening matrix. One of zeros lets everything pass.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import inline

_MOST_DIMENSIONS = 32  # Beyond these, a few thousand states tell the covariance too poorly.
_DOF = 15.0


def empty_screen(d: int) -> Floats:
    return np.zeros((1 + d * (d <= _MOST_DIMENSIONS), d))


def fit_screen(screen: Floats, states: Floats) -> None:
    screen[:] = 0
    if len(screen) > 1 and (spread := states.std(axis=0)).all() and np.isfinite(spread).all():
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((states / spread).T)))
        if variances[0] > 1e-12:
            screen[0], screen[1:] = states.mean(axis=0), (axes / np.sqrt(variances)).T / spread


@inline
def log_screen(screen: Floats, x: Floats) -> float:
    """Student's t, whose tails let chains leave the region that the states cover."""
    square = 0.0
    for i in range(1, len(screen)):
        white = 0.0
        for j in range(len(x)):
            white += screen[i, j] * (x[j] - screen[0, j])
        square += white * white
    return -0.5 * (_DOF + len(x)) * math.log1p(square / _DOF)
