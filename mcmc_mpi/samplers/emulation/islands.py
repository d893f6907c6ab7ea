"""Parts draws at empty gaps, so that each separate mode can have an emulator of its own."""

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints

_LIGHTEST = 0.02  # The share of the mass on an island.
_SHORE = 0.2  # A gap counts if it is wider than the stretches beside it that hold so much of each.


def islands(z: Floats, weights: Floats, others: Floats, most: int) -> tuple[Ints, Ints] | None:
    """The island of each weighted draw and of some other points. None if there are too many."""
    labels, other_labels = np.zeros(len(z), np.int64), np.zeros(len(others), np.int64)
    lightest, label, count = _LIGHTEST * weights.sum(), 0, 1
    while label < count:
        own = labels == label
        if (cut := _widest_gap(z[own], weights[own], lightest)) is None:
            label += 1
            continue
        if count == most:
            return None
        for points, marks in (z, labels), (others, other_labels):
            marks[(marks == label) & _beyond(points, *cut)] = count
        count += 1
    return labels, other_labels


def _beyond(points: Floats, direction: Floats, place: float) -> Bools:
    return points @ direction > place


def _widest_gap(z: Floats, weights: Floats, lightest: float) -> tuple[Floats, float] | None:
    """Across a coordinate or the longest axis."""
    shares = weights / weights.sum()
    spreads = np.sqrt(shares @ (z - shares @ z) ** 2) + 1e-300
    standard = (z - shares @ z) / spreads
    if len(z) < 2 or not np.isfinite(standard).all():
        return None
    longest = np.linalg.eigh((standard.T * shares) @ standard)[1][:, -1]
    best, found = 1.0, None
    for direction in np.vstack([longest, np.eye(z.shape[1])]) / spreads:
        along = z @ direction
        order = np.argsort(along, kind="stable")
        along, below = along[order], np.cumsum(weights[order])
        gaps = np.diff(along) * (np.minimum(below, below[-1] - below)[:-1] > lightest)
        at = int(gaps.argmax())
        marks = below[at] * (1 - _SHORE), below[at] + _SHORE * (below[-1] - below[at])
        low, high = along[np.searchsorted(below, marks).clip(max=len(along) - 1)]
        if (ratio := gaps[at] / (high - low - gaps[at] + 1e-300)) > best:
            best, found = ratio, (direction, float(along[at] + gaps[at] / 2))
    return found
