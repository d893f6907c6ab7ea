"""How far values lie above the best quadratic. Its error shows even another basin's edge."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.mixture import factor_of, invert
from mcmc_mpi.samplers.density.unbounded import PROBIT, to_unbounded
from mcmc_mpi.samplers.state import Records

_MOST_DIMENSIONS = 40


def quadratic_errors(points: Floats, values: Floats, weights: Floats) -> Floats:
    """Of the best one at (n, d) points. NaN where they are too few."""
    (count, d), roots = points.shape, np.sqrt(weights / weights.sum())
    if d > _MOST_DIMENSIONS or count < 0.75 * (d + 1) * (d + 2) + 30:
        return np.full(count, math.nan)
    centred = points - roots**2 @ points
    white = np.vstack([np.ones(count), invert(factor_of(centred * roots[:, None])) @ centred.T])
    first, second = np.triu_indices(d + 1)
    terms, values = white[first] * white[second], values - np.median(values)
    gram = (rows := terms * roots) @ rows.T
    if not math.isfinite(gram.sum() + values.sum()):
        return np.full(count, math.nan)
    gram += 1e-11 * gram.trace() * np.eye(len(gram))
    errors: Floats = values - np.linalg.solve(gram, rows @ (values * roots)) @ terms
    return errors


def above_trend(space: Records, x: Floats, log_likelihood: Floats) -> Floats:
    """In robust standard deviations, at (n, d) points. Zeros where they are too few."""
    if not len(x):
        return np.zeros(0)
    # The probit bends a likelihood, where a logarithm tends to straighten it.
    points = np.where(space.kind == PROBIT, x, to_unbounded(space, x)[0])
    errors = quadratic_errors(points, log_likelihood, np.ones(len(x)))
    errors -= np.median(errors)
    return np.nan_to_num(errors / float(np.median(np.abs(errors))))
