"""Parts draws at empty gaps, so that each separate mode can have an emulator of its own."""

from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.samplers.density.importance import effective_size

_LIGHTEST, _FEWEST = 0.02, 15  # The share of the mass on an island, and its effective draws.
_SHORE = 0.2  # A gap counts if it is wider than the stretches beside it that hold so much of each.
_FAR_MORE = 3


class Gap(NamedTuple):
    ratio: float  # Of its width to that of its shores.
    direction: Floats
    place: float


def islands(z: Floats, weights: Floats, others: Floats, most: int) -> tuple[Ints, Ints] | None:
    """The island of each weighted draw and of some other points, parted at the widest gaps.

    None if there are far more than so many.
    """
    labels = np.zeros(len(z), np.int64), np.zeros(len(others), np.int64)
    lightest, found = max(_LIGHTEST, _FEWEST / effective_size(weights)) * weights.sum(), labels
    gaps = [_widest_gap(z, weights, lightest)]
    while (gap := max(gaps, key=lambda one: one.ratio)).ratio > 1:
        if len(gaps) == _FAR_MORE * most:
            return None
        label = [one is gap for one in gaps].index(True)
        first, second = (
            np.where((marks == label) & (points @ gap.direction > gap.place), len(gaps), marks)
            for points, marks in zip((z, others), labels, strict=True)
        )
        labels = first, second
        parts = (
            _widest_gap(z[own], weights[own], lightest)
            for own in (first == label, first == len(gaps))
        )
        gaps[label], new = parts
        gaps.append(new)
        found = labels if len(gaps) <= most else found
    return found


def _widest_gap(z: Floats, weights: Floats, lightest: float) -> Gap:
    """Across a coordinate or the longest axis."""
    shares = weights / weights.sum()
    spreads = np.sqrt(shares @ (z - shares @ z) ** 2) + 1e-300
    standard = (z - shares @ z) / spreads
    found = Gap(0, spreads, 0)
    if len(z) < 2 or not np.isfinite(standard).all():
        return found
    longest = np.linalg.eigh((standard.T * shares) @ standard)[1][:, -1]
    for direction in np.vstack([longest, np.eye(z.shape[1])]) / spreads:
        along = z @ direction
        order = np.argsort(along, kind="stable")
        along, below = along[order], np.cumsum(weights[order])
        gaps = np.diff(along) * (np.minimum(below, below[-1] - below)[:-1] > lightest)
        at = int(gaps.argmax())
        marks = below[at] * (1 - _SHORE), below[at] + _SHORE * (below[-1] - below[at])
        low, high = along[np.searchsorted(below, marks).clip(max=len(along) - 1)]
        if (ratio := gaps[at] / (high - low - gaps[at] + 1e-300)) > found.ratio:
            found = Gap(ratio, direction, float(along[at] + gaps[at] / 2))
    return found
