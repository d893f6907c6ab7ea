"""Signs that a proposal covers some of the posterior too thinly."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.evidence import Importance, importance
from mcmc_mpi.samplers.adaptation.shapes import middle
from mcmc_mpi.samplers.density.importance import tail_shape
from mcmc_mpi.samplers.engine import total_scores
from mcmc_mpi.samplers.state import State
from mcmc_mpi.samplers.tracks import Recipe, Tracks

HEAVY_TAIL = 0.7  # Pareto shape (Vehtari and others, 2024).
_UNEVEN = 0.1  # With a larger share of effective proposals, no ratio is large enough to matter.
_LONGEST_SHARE = 0.12  # Of the squared waits, which make up the Monte Carlo variance.
_RELIANCE = 0.1  # The share of the steps that are accepted independent draws.
_SURPRISE = 2.3  # Nats over the usual ratio of target to proposal,
_SURPRISE_SPREADS = 3.5  # and so many of its standard deviations.


class Coverage(NamedTuple):
    """As the kept steps show it."""

    seen: Importance
    tail_shape: float  # Of the ratios of posterior to proposal.
    longest_wait: float
    has_stalled: bool
    relies_on_ratios: bool

    @classmethod
    def of(cls, state: State) -> "Coverage":
        tracks, independent = state[Tracks], total_scores(state)[0, 0]
        seen, largest = importance(tracks.ratios[:, 0]), np.sort(tracks.largest.ravel())
        tail = int(min(seen.drawn / 5, 3 * math.sqrt(seen.drawn), len(largest) / 2)) + 1
        longest = float(tracks.waits.longest.max())
        stalled = longest**2 > _LONGEST_SHARE * tracks.waits.squares.sum() and longest > 10
        # Where local steps do the work, the ratios are uneven anyway and tell nothing.
        relies = independent.accepted > _RELIANCE * total_scores(state)[0].tried.sum()
        relies &= len(state[Recipe].space) <= tuning.FEW_DIMENSIONS
        return cls(seen, tail_shape(largest[-tail:]), longest, bool(stalled), bool(relies))

    @property
    def is_uneven(self) -> bool:
        return self.seen.effective < _UNEVEN * self.seen.drawn

    @property
    def is_heavy(self) -> bool:
        return self.is_uneven and self.tail_shape > HEAVY_TAIL

    @property
    def is_thin(self) -> bool:
        return self.has_stalled or (self.is_heavy and self.relies_on_ratios)


def excesses(log_ratios: Floats, weights: Floats) -> Floats:
    """By how much the ratios of target to proposal, at weighted draws, are more than surprising."""
    low, usual, high = (middle(log_ratios, weights, share) for share in (0.25, 0.5, 0.75))
    return log_ratios - usual - max(_SURPRISE, _SURPRISE_SPREADS * (high - low) / 1.35)
