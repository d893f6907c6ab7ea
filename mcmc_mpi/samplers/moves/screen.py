"""Delayed acceptance (Christen and Fox, 2005): a cheap density rejects jumps before a call.

A screen is a mean, then the rows of a whitening matrix. One of zeros lets everything pass.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.lanes.streams import uniform
from mcmc_mpi.samplers.moves.contract import Turn

_MOST_DIMENSIONS = 32  # Beyond these, a few thousand states tell the covariance too poorly.
_DOF = 15.0


def screen_rows(d: int) -> int:
    return 1 + d * (d <= _MOST_DIMENSIONS)


def fit_screen(screen: Floats, states: Floats) -> None:
    screen[:] = 0
    if len(screen) > 1 and (spread := states.std(axis=0)).all() and np.isfinite(spread).all():
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((states / spread).T)))
        if variances[0] > 1e-12:
            screen[0], screen[1:] = states.mean(axis=0), (axes / np.sqrt(variances)).T / spread


@inline
def screened(screen: Floats, turn: Turn, correction: float) -> float:
    """The correction for the second test, which undoes the first; or -inf."""
    rise = _log_screen(screen, turn.trial) - _log_screen(screen, turn.z)
    if rise == 0:
        return correction
    return -rise if math.log(uniform(turn.stream)) < rise + correction else -math.inf


@inline
def _log_screen(screen: Floats, x: Floats) -> float:
    """Student's t, whose tails let chains leave the region that the states cover."""
    square = 0.0
    for i in range(1, len(screen)):
        white = 0.0
        for j in range(len(x)):
            white += screen[i, j] * (x[j] - screen[0, j])
        square += white * white
    return -0.5 * (_DOF + len(x)) * math.log1p(square / _DOF)
