"""Many quasi-Newton climbs side by side, whose gradients and line searches are batches of calls."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.samplers.density.mixture import factor_of

_STRIDES = np.array([0.25, 1.0, 2.5])  # Tried at once, as multiples of the step.
_DIFFERENCE = 0.02  # Of the last step. Differences so wide overlook noise and small stairs.
_FAILURES = 2  # In a row, which end a climb,
_SMALL_GAIN = 0.1  # as does a step that gains fewer nats.
_SECOND_DIFFERENCE = 0.2  # Standard deviations, as the climb estimated them.
_WIDEST = 10.0  # Of those, along a flat direction.

# Log densities at (n, k, d) points, each k of which lie near one of (n, d) others.
Heights = Callable[[Floats, Floats], Floats]


class Summits(NamedTuple):
    z: Floats
    heights: Floats
    factors: Floats  # Of a covariance, as far as the curvature is known.

    def only(self, which: Ints) -> "Summits":
        return Summits(*(part[which] for part in self))


def climb(
    heights_at: Heights,
    starts: Floats,
    start_heights: Floats,
    factor: Floats,
    first_steps: Floats,
    iterations: int,
    is_known: Callable[[Floats, Floats], Bools],
) -> Summits:
    """BFGS from (n, d) starts, in the units of a Cholesky factor, as `first_steps` are too.

    A climb also ends where `is_known` says so of its point and its height.
    """
    count, d = starts.shape
    z, heights, steps = starts.copy(), start_heights.copy(), first_steps.copy()
    curvature = _InverseHessians(count, d)
    failures, going = np.zeros(count, int), np.arange(count)
    for _ in range(iterations):
        here, width = z[going], _DIFFERENCE * steps[going, None] / math.sqrt(d)
        nearby = heights_at(here[:, None] + width[:, None] * factor.T, here)
        slopes = (nearby - heights[going, None]) / width
        slopes[~np.isfinite(slopes)] = 0  # Along a wall.
        moves = curvature.step(going, slopes, steps[going])[:, None] * _STRIDES[:, None]
        tried = here[:, None] + moves @ factor.T
        found = heights_at(tried, here)
        # The first summit along the line, since a higher point beyond it is in another basin.
        rising = np.diff(found, prepend=heights[going, None]) > 0
        best = np.arange(len(going)), np.maximum(rising.cumprod(axis=1).sum(axis=1) - 1, 0)
        gains = found[best] - heights[going]
        higher = gains > 0
        z[going[higher]], heights[going[higher]] = tried[best][higher], found[best][higher]
        curvature.moved(going, moves[best] * higher[:, None])
        lengths = np.linalg.norm(moves, axis=2)
        steps[going] = np.where(higher, lengths[best], lengths[:, 0] / 2)
        failures[going] = np.where(higher, 0, failures[going] + 1)
        promising = np.where(higher, gains > _SMALL_GAIN, failures[going] < _FAILURES)
        going = going[promising & (steps[going] > 0) & ~is_known(z[going], heights[going])]
        if not len(going):
            break
    return Summits(z, heights, curvature.widths()[:, None, None] * factor)


def measured(heights_at: Heights, summits: Summits) -> Summits:
    """With each one's curvature from second differences, unless a wall is in the way."""
    d = summits.z.shape[1]
    axes, (first, second) = np.eye(d), np.triu_indices(d, 1)
    offsets = _SECOND_DIFFERENCE * np.vstack([axes, -axes, axes[first] + axes[second]])
    around = heights_at(summits.z[:, None] + offsets @ summits.factors.mT, summits.z)
    drops, factors = (summits.heights[:, None] - around) / _SECOND_DIFFERENCE**2, []
    for drop, factor in zip(drops, summits.factors, strict=True):
        if np.isfinite(drop).all():
            hessian = np.diag(drop[:d] + drop[d : 2 * d])
            hessian[second, first] = drop[2 * d :] - drop[first] - drop[second]
            curvatures, directions = np.linalg.eigh(hessian)
            root = directions / np.sqrt(np.maximum(np.abs(curvatures), _WIDEST**-2))
            factor = factor @ factor_of(root.T)
        factors.append(factor)
    return summits._replace(factors=np.reshape(factors, (-1, d, d)))


class _InverseHessians:
    def __init__(self, count: int, d: int) -> None:
        self._matrices = np.tile(np.eye(d), (count, 1, 1))
        self._measured = np.zeros(count, bool)
        self._slopes, self._moves = np.zeros((count, d)), np.zeros((count, d))

    def step(self, which: Ints, slopes: Floats, last_lengths: Floats) -> Floats:
        """Newton's, within reason. Where the last step told no curvature, as long as that one."""
        moves, changes = self._moves[which], self._slopes[which] - slopes
        products = np.einsum("nd,nd->n", moves, changes)
        curved = (products > 0) & np.isfinite(products)
        self._update(which[curved], moves[curved], changes[curved], products[curved])
        self._slopes[which] = slopes
        newton = np.einsum("nij,nj->ni", self._matrices[which], slopes)
        lengths = np.hypot.reduce(newton, axis=1, initial=0.0)
        wanted = np.where(curved, np.minimum(lengths, 4 * last_lengths), last_lengths)
        steps: Floats = newton * (wanted / lengths)[:, None]
        return np.nan_to_num(steps, posinf=0, neginf=0)

    def moved(self, which: Ints, moves: Floats) -> None:
        self._moves[which] = moves

    def _update(self, which: Ints, moves: Floats, changes: Floats, products: Floats) -> None:
        scales = np.where(self._measured[which], 1, products / np.square(changes).sum(axis=1))
        moves = moves / products[:, None]
        turn = np.eye(moves.shape[1]) - moves[:, :, None] * changes[:, None]
        self._matrices[which] = turn @ (self._matrices[which] * scales[:, None, None]) @ turn.mT
        self._matrices[which] += products[:, None, None] * moves[:, :, None] * moves[:, None]
        self._measured[which] = True

    def widths(self) -> Floats:
        volumes = np.linalg.slogdet(self._matrices)[1]
        widths: Floats = np.nan_to_num(np.exp(volumes / (2 * self._matrices.shape[1])), nan=1)
        return np.clip(widths, 1e-3, 1)
