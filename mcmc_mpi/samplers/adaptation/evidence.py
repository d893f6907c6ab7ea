"""The log evidence, from what sampling leaves behind at no further calls."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.state import Records


class Estimate(NamedTuple):
    value: float
    error: float

    def plus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, math.hypot(self.error, other.error))

    def pooled(self, other: "Estimate") -> "Estimate":
        """By precision, with an independent estimate of the same."""
        share = self.error**2 / (self.error**2 + other.error**2 + 1e-300)
        error = math.hypot((1 - share) * self.error, share * other.error)
        return Estimate(self.value + share * (other.value - self.value), error)


class Importance(NamedTuple):
    """Of the independent proposals on one rung, whose mean weight is that rung's evidence."""

    drawn: float
    effective: float
    evidence: Estimate


def importance(ratios: Records) -> Importance:
    """From each chain's `Ratios`."""
    drawn, ratios = float(ratios.drawn.sum()), ratios[ratios.total > 0]
    if not len(ratios):
        return Importance(drawn, 0.0, Estimate(-math.inf, math.inf))
    unit = float(ratios.log_unit.max())
    scales = np.exp(ratios.log_unit - unit)
    total, squares = float(scales @ ratios.total), float(scales**2 @ ratios.squares)
    effective = total * total / squares
    error = math.sqrt(max(0, 1 / effective - 1 / drawn))
    return Importance(drawn, effective, Estimate(unit + math.log(total / drawn), error))


def share_of(part: Importance, rest: Importance) -> Estimate:
    """The logarithm of one part's share of the mass that both hold."""
    if not rest.effective:
        return Estimate(0.0, 0.0)
    logs = [one.evidence.value + math.log(one.drawn) for one in (part, rest)]
    value = logs[0] - float(np.logaddexp.reduce(logs))
    spread = math.sqrt(1 / max(part.effective, 1e-9) + 1 / rest.effective)
    return Estimate(value, -math.expm1(value) * spread)


def bridged(sums: Floats) -> Estimate:
    """A product of ratios, from the logarithms (batch, ratio, 2) of the sums above and below.

    The error comes from the spread between batches, widened as Student's t is for their few.
    """
    top, signs, freedom = sums.max(axis=0), np.array([1.0, -1.0]), len(sums) - 1
    parts = np.exp(sums - top)
    totals = parts.sum(axis=0)
    influence = (parts / totals).sum(axis=1) @ signs
    error = math.sqrt(influence @ influence * (freedom + 1) / freedom) * (1 + 1.5 / freedom)
    return Estimate(float(((top + np.log(totals)) @ signs).sum()), error)
