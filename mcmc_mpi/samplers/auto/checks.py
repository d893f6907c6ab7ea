"""What the frozen proposal's records say: the evidence, and signs of a region left out."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.samplers.auto import kernel
from mcmc_mpi.samplers.contract import Problem, State
from mcmc_mpi.samplers.importance import tail_shape
from mcmc_mpi.storage.status import Report


class Ratios(NamedTuple):
    """Of the posterior to the mixture, at the independent proposals."""

    count: float
    log_mean: float
    size: float  # Effective.
    shape: float  # Of their tail.


def ratios(chains: Arrays) -> Ratios:
    watch = chains["watch"]
    count, unit = float(watch[:, kernel.DRAWN].sum()), float(watch[:, kernel.LOG_UNIT].max())
    if unit == -math.inf:
        return Ratios(count, -math.inf, 0.0, math.nan)
    scales = np.exp(watch[:, kernel.LOG_UNIT] - unit)
    total, squares = scales @ watch[:, kernel.SUM], scales**2 @ watch[:, kernel.SQUARES]
    largest = np.sort(chains["largest"].ravel())
    tail = int(min(count / 5, 3 * math.sqrt(count), len(largest) / 2)) + 1
    shape = tail_shape(largest[-tail:])
    return Ratios(count, unit + math.log(total / count), float(total * total / squares), shape)


def report(problem: Problem, state: State) -> Report:
    found, seen = Report(), ratios(state.chains)
    moves = state.chains["moves"].sum(axis=0)
    found.statistics["acceptance"] = float(moves[kernel.ACCEPTED].sum() / moves[kernel.TRIED].sum())
    if problem.priors.proper.all() and seen.size > 100:
        found.log_evidence = seen.log_mean
        found.log_evidence_error = math.sqrt(max(0, 1 / seen.size - 1 / seen.count))
    return found
