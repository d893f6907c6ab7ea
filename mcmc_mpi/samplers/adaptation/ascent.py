"""Climbs by Newton's method with differences, many side by side. Each ends with a peak's shape.

A climb keeps a basis in which the curvature is about 1, and takes its differences along that. So
scales of 1e30 and thin ridges are no harder than round hills. Libraries' optimisers wait for one
call at a time and fix their own differences, which noise and walls defeat.
"""

import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers.density.mixture import log_volume
from mcmc_mpi.samplers.tuning import Linear

_NARROWEST = 0.1  # Of the differences, in the basis.
_PROBE = 0.02  # Of a difference: so near that only noise can change the height unexpectedly.
_GROWTH = 4.0  # Of a basis vector in one iteration, where there is no curvature.
_LENGTHS, _SHORTER = np.array([0.1, 0.4, 1, 2.5]), np.array([0.02, 0.004, 0.0008])
_LONGEST = 1.5  # Of a step, in the priors' spreads.
_PATIENCE = 3, 24  # Iterations without a gain, and while the basis still grows.
# Nats by which the mass must fall as the density rises, to show a funnel. The mass stays behind.
_FUNNEL = Linear(8, 1)
_FIRST_REACH, _FARTHEST = 10.0, 1e70
_SPACINGS = 300
_WALL = 1e150
_SHRINKINGS = np.array([1, 0.5, 0.2, 0.05, 0.005, 1e-8])
_FLATTEST = 4e-3  # Of a curvature across the basis, that is believed.
_UNSEEN = 1e-7  # Nats.
_MOST_CROSSED = 128  # With more parameters, curvatures across the basis cost too many calls.


Found = TypeVar("Found")


class Summit(NamedTuple):
    z: Floats
    height: float
    basis: Floats  # Its columns span one standard deviation of the normal that fits there.
    is_top: bool = False  # Whether the climb had converged.

    @property
    def log_mass(self) -> float:
        return float(self.height + log_volume(self.basis) + len(self.z) / 2 * math.log(math.tau))


# It yields its point and (n, d) steps from there, and is sent their heights.
Asking: TypeAlias = Generator[tuple[Floats, Floats], Floats, Found]


def side_by_side(
    ascents: Sequence[Asking[Found]], heights_at: Callable[[Floats, Floats], Floats]
) -> list[Found]:
    """`heights_at` takes points and the points that they were reached from, all in one batch."""
    found: dict[int, Found] = {}
    asking = {number: next(ascent) for number, ascent in enumerate(ascents)}
    while asking:
        counts = [len(steps) for _, steps in asking.values()]
        origins = np.repeat([z for z, _ in asking.values()], counts, axis=0)
        heights = heights_at(origins + np.vstack([steps for _, steps in asking.values()]), origins)
        for number, own in zip([*asking], np.split(heights, np.cumsum(counts)), strict=False):
            try:
                asking[number] = ascents[number].send(own)
            except StopIteration as end:
                found[number] = end.value
                del asking[number]
    return [found[number] for number in range(len(ascents))]


def ascend(
    start: Summit,
    given_limits: Floats,
    most_calls: float,
    is_known: Callable[[Floats, float], bool],
    tolerance: float = 0.05,
) -> Asking[Summit]:
    """No step exceeds the limits by much. It gives up once it `is_known` where it leads.

    An infinite limit grows from the start's own scale, with the way that the climb has come and
    along vectors where little changes. Models overflow if they are called much further out.
    """
    (z, height, basis, _), d = start, len(start.z)
    width, noise, calls, idle, seems_top = 1.0, 0.0, 0, 0, False
    last: tuple[Floats, Floats] | None = None  # The step and the slopes before it, in the basis.
    heaviest = start._replace(height=-math.inf)
    first = np.where(np.isinf(given_limits), _FIRST_REACH * np.abs(basis).max(axis=1), given_limits)
    limits = first
    for iteration in itertools.count(1):
        crossed = d <= _MOST_CROSSED and (seems_top or iteration % _crossing(d) == 0)
        width = min(width, max(1, 1 / np.abs(basis / (2 * limits[:, None])).max()))
        # A difference must stay well above the spacing of floats, or rounding passes for curvature.
        width = max(width, _SPACINGS / np.abs(basis.T / np.spacing(np.abs(z))).max(axis=1).min())
        stencil = _stencil(d, crossed) * width
        heights = yield z, stencil @ basis.T
        seen = _differences(heights - height, d, width, abs(height))
        noise = (noise + seen.noise) / 2
        quiet = np.abs(basis * seen.is_quiet * np.where(seen.is_flat, _GROWTH**4, _GROWTH)).max(
            axis=1
        )
        reach = np.minimum(np.maximum(quiet, np.abs(z - start.z)), _FARTHEST)
        limits = np.maximum(first, reach * np.isinf(given_limits))
        turn = _rounding(seen, last, np.abs(basis / (2 * limits[:, None])).max(axis=0))
        basis, slopes, stencil = basis @ turn.matrix, seen.slopes @ turn.matrix, stencil @ turn.back
        here, hope = Summit(z, height, basis), slopes @ slopes / 2

        step = slopes * min(1.0, _LONGEST / (np.abs(basis @ slopes / limits).max() + 1e-300))
        for lengths in _LENGTHS, _SHORTER:
            steps = lengths[:, None] * step
            along = yield z, steps @ basis.T
            stencil, heights = np.vstack([stencil, steps]), np.append(heights, along)
            if along.max() > height or hope < tolerance:
                break
        calls, best, gain = calls + len(heights), stencil[heights.argmax()], heights.max() - height
        last, was_fine = None, width <= max(1, math.sqrt(16 * noise))
        width = min(width / _GROWTH, 1)
        if gain > 0:
            z, height, last = z + basis @ best, heights.max(), (best, slopes)
            width = _NARROWEST * math.sqrt(min(best @ best, 2 * gain))
        width = max(width, _NARROWEST, math.sqrt(8 * noise))

        if (
            crossed
            and turn.size < _GROWTH
            and hope < 4 * d
            and not here.log_mass < heaviest.log_mass
        ):
            heaviest = here
        if here.log_mass < heaviest.log_mass - _FUNNEL(d):
            return (yield from checked(heaviest))
        idle = 0 if gain > tolerance + noise else idle + 1
        seems_top = was_fine and bool(
            idle and turn.is_round and turn.size < 2 and hope < tolerance + (0.05 + noise) * d
        )
        is_top = seems_top and (crossed or d > _MOST_CROSSED) and math.ulp(height) < tolerance
        is_stuck = idle >= _PATIENCE[turn.is_growing] and (crossed or not seems_top)
        if is_top or is_stuck or calls > most_calls or is_known(z, height):
            break
    summit = Summit(z, height, basis, is_top)
    return summit if is_top or is_known(z, height) else (yield from checked(summit))


def checked(summit: Summit) -> Asking[Summit]:
    """Short of a top, the basis may be far too wide. It shrinks until its corners stay high."""
    d = len(summit.z)
    corners = np.where(np.arange(d) >> np.arange(2)[:, None] & 1, 1.0, -1.0) @ summit.basis.T
    steps = _SHRINKINGS[:, None, None] * np.vstack([corners, -corners])
    drops = summit.height - (yield summit.z, steps.reshape(-1, d)).reshape(len(steps), -1)
    is_high = np.sort(drops, axis=1)[:, 1] < 2 * d + 2
    is_high[-2] |= np.isinf(drops[-2]).any()  # In a corner between walls.
    return summit._replace(
        basis=summit.basis * _SHRINKINGS[is_high.argmax() if is_high.any() else -1]
    )


def iteration_calls(d: int) -> float:
    """On average."""
    return 2 * d + 1 + len(_LENGTHS) + d * (d - 1) / 2 / _crossing(d)


def _crossing(d: int) -> int:
    """Curvatures across the basis are measured so seldom that they take half of the calls."""
    return max(2, d // 4)


def _stencil(d: int, crossed: bool) -> Floats:
    axes = np.eye(d)
    first, second = np.triu_indices(d * crossed, 1)
    return np.vstack([axes, -axes, _PROBE * axes[:1], (axes[first] + axes[second]) / math.sqrt(2)])


class Differences(NamedTuple):
    slopes: Floats
    curvature: Floats  # Downwards.
    is_crossed: bool  # Whether more than its diagonal was measured.
    is_flat: Bools  # Nothing changes along that vector, so its scale may be wrong by any factor.
    is_drowned: Bools  # The same, but perhaps through rounding.
    is_quiet: Bools  # The height changes by under a nat along it.
    noise: float
    steepest: float  # The curvature beyond which a difference has rather met a cliff.


def _differences(rises: Floats, d: int, width: float, size: float) -> Differences:
    """A wall on one side halves the basis vector, and leaves only a slope away from it."""
    up, down, probe, across = rises[:d], rises[d : 2 * d], rises[2 * d], rises[2 * d + 1 :]
    clear, change = np.abs(up + down) < _WALL, np.maximum(np.abs(up), np.abs(down))
    slopes = np.where(clear, (up - down) / 2, np.clip(up, 0, _WALL) - np.clip(down, 0, _WALL))
    bends = np.where(clear, -(up + down), 4 * width**2)
    curvature, (i, j) = np.diag(bends), np.triu_indices(d if len(across) else 0, 1)
    mixed = 2 * ((slopes[i] + slopes[j]) / math.sqrt(2) - (bends[i] + bends[j]) / 4 - across)
    curvature[i, j] = curvature[j, i] = np.where(clear[i] & clear[j] & (across > -_WALL), mixed, 0)
    misfit = abs(probe - _PROBE * slopes[0] + _PROBE**2 * bends[0] / 2)
    # A smooth but steep hill has such an error too, from its third derivative.
    noise = float(misfit) if clear[0] and 5 * _PROBE * abs(bends[0]) < misfit < 10 else 0.0
    is_drowned = change < max(_UNSEEN, 1e-12 * size)
    slopes[is_drowned] = 0
    is_flat = is_drowned & (1e-12 * size < _UNSEEN)
    return Differences(
        slopes / width,
        curvature / width**2,
        len(across) > 0,
        is_flat,
        is_drowned,
        change < width,
        noise,
        1e4 * max(1, size),
    )


class Turn(NamedTuple):
    """A change of basis."""

    matrix: Floats
    back: Floats  # The transpose of its inverse.
    size: float  # The largest factor by which a vector's length changes.
    is_round: bool  # Whether the ground curves downwards every way.
    is_growing: bool  # As fast as it may, in some direction.


def _rounding(seen: Differences, last: tuple[Floats, Floats] | None, least: Floats) -> Turn:
    """The change that makes the hill round. Each vector is divided by at `least` so much."""
    scales = np.sqrt(np.clip(np.abs(seen.curvature.diagonal()), _GROWTH**-2, seen.steepest))
    scales = np.maximum(np.where(seen.is_flat, _GROWTH**-4, scales), least)
    curvature = np.clip(seen.curvature / np.outer(scales, scales), -3, 3)
    np.fill_diagonal(curvature, np.sign(curvature.diagonal()) if seen.is_crossed else 1)
    if last is not None and not seen.is_crossed:
        curvature += _secant(last[0] * scales, (last[1] - seen.slopes) / scales)
    # Rounding must not mix a vector that has far to grow with the others.
    live, (matrix, back) = np.ix_(*[~seen.is_drowned] * 2), np.eye(len(scales))[None].repeat(2, 0)
    values, axes = np.linalg.eigh(curvature[live])
    sizes = np.sqrt(np.maximum(np.abs(values), np.where(values > 0, _FLATTEST, 4 * _FLATTEST)))
    matrix[live], back[live] = (axes / sizes) @ axes.T, (axes * sizes) @ axes.T
    return Turn(
        matrix / scales[:, None],
        back * scales[:, None],
        size=float(np.maximum(scales, 1 / scales).max()),
        is_round=bool(values.min(initial=1) > _FLATTEST),
        is_growing=bool(scales.min() <= 1 / _GROWTH),
    )


def _secant(step: Floats, change: Floats) -> Floats:
    """The BFGS update of the identity, with Powell's damping."""
    length, along = step @ step, step @ change
    if along < 0.1 * length:
        share = 0.9 * length / (length - along)
        change, along = share * change + (1 - share) * step, 0.1 * length
    update = np.outer(change, change) / along - np.outer(step, step) / length
    return update if np.isfinite(update).all() else np.zeros_like(update)
