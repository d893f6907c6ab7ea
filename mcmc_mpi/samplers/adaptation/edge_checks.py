"""What can still go wrong under a wide prior; see `model.edges`."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.findings import Report
from mcmc_mpi.samplers.contract import Evaluate, Problem
from mcmc_mpi.samplers.state import Record

_HELD_WITHIN = 1e3  # The ratio of the chains' distances from a bound.
_TOLERATED_SHARE = 0.005  # Of the posterior, that an edge may misplace.


class Slope(Record):
    found: bool
    parameter: int


class EdgeCheck(NamedTuple):
    """An edge can stand for what lies beyond it only if the likelihood has levelled off there."""

    slope: Slope

    def look(self, problem: Problem, x: Floats, evaluate: Evaluate) -> None:
        """With (..., d) draws of the posterior. It costs two calls for each edge that they hold."""
        x, pairs, held = x.reshape(-1, problem.dimensions), [], []
        for j, edges in problem.priors.wide().items():
            prior = problem.priors.each[j]
            for edge, bound in zip(edges, (prior.lower, prior.upper), strict=True):
                if len(there := np.flatnonzero(x[:, j] == edge.x)):
                    gap = edge.x - bound if math.isfinite(bound) else edge.x
                    pairs.append(x[[there[-1]] * 2])
                    pairs[-1][1, j] += gap if math.isfinite(bound) else -gap / 2
                    held.append((j, len(there) / len(x), edge.width / abs(gap)))
        self.slope.found = False
        if held:
            parameters, shares, tails = np.array(held).T
            outer, inner = evaluate(np.vstack(pairs)).log_likelihood.reshape(-1, 2).T
            # If it went on as a power law, it would divide the mass beyond the edge by this.
            factors = 1 + tails * (inner - outer) / math.log(2)
            errors = np.where(factors > 0, shares * np.abs(1 / factors - 1), math.inf)
            self.slope.found = errors.max() > _TOLERATED_SHARE
            self.slope.parameter = int(parameters[errors.argmax()])

    def warn(self, problem: Problem, report: Report) -> None:
        if self.slope.found:
            report.hopeless = True
            report.warnings.append(
                f"The posterior of {problem.names[self.slope.parameter]} reaches the last value "
                "that floats allow, and the likelihood still changes there, so it may be improper. "
                "Use a less extreme prior, or make its logarithm the parameter."
            )


def warn_of_wide_priors(problem: Problem, x: Floats, report: Report) -> None:
    """For samplers that step in the model's units, whose chains may all miss the same mass.

    Where the data hold the chains' (n, d) points within a few decades, the prior's reach is moot.
    """
    lower, upper = problem.priors.lower, problem.priors.upper
    gaps = np.minimum(x - lower, upper - x)
    gaps = np.where(np.isfinite(gaps), gaps, 1 + np.abs(x - np.median(x, axis=0)))
    is_spread = gaps.max(axis=0) > _HELD_WITHIN * gaps.min(axis=0)
    if wide := [j for j in problem.priors.wide() if is_spread[j]]:
        report.hopeless = True
        report.warnings.append(
            f"The prior of {problem.names[min(wide)]} spreads over more orders of magnitude than "
            "this sampler can cross, so the draws may miss much of the posterior. "
            "Use --sampler auto."
        )
