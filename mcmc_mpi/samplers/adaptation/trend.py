"""How far values lie above the best quadratic. Its error shows even another basin's edge."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.unbounded import PROBIT, to_unbounded
from mcmc_mpi.samplers.state import Records

_MOST_DIMENSIONS = 40


def above_trend(space: Records, x: Floats, log_likelihood: Floats) -> Floats:
    """In robust standard deviations, at (n, d) points. Zeros where they are too few."""
    (count, d), none = x.shape, np.zeros(len(x))
    if d > _MOST_DIMENSIONS or count < 0.75 * (d + 1) * (d + 2) + 30:
        return none
    # The probit bends a likelihood, where a logarithm tends to straighten it.
    points = np.where(space.kind == PROBIT, x, to_unbounded(space, x)[0])
    white = np.vstack([none + 1, ((points - points.mean(axis=0)) / points.std(axis=0)).T])
    first, second = np.triu_indices(d + 1)
    terms, values = white[first] * white[second], log_likelihood - np.median(log_likelihood)
    gram = terms @ terms.T
    if not math.isfinite(gram.sum() + values.sum()):
        return none
    errors = values - np.linalg.solve(gram + 1e-9 * count * np.eye(len(gram)), terms @ values) @ terms
    errors -= np.median(errors)
    return np.nan_to_num(errors / float(np.median(np.abs(errors))))
