"""Looks beyond the edge of the draws, by following each parameter's profile outwards.

Chains and a proposal that learns from them can stop short of a curved tail or a neck together, and
nothing in the draws shows it. So one parameter is pushed on, step by step, while climbs keep the
others on the ridge, until no mass is left. Each step leaves a bead: the normal that fits there.
"""

import itertools
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.adaptation.ascent import Summit, ascend, iteration_calls, side_by_side
from mcmc_mpi.samplers.density.mixture import factor_of

_MOST_PARAMETERS = 6
_OUTER = 0.15  # The share of the draws whose shape starts a profile.
_MOST_STEPS, _MOST_ITERATIONS = 20, 6
_MOST_FAILURES = 4  # Climbs that do not reach the ridge, less those that do.
_TOLERANCE = 0.7  # Nats, within which a climb is on the ridge.
_NO_MASS = 9.0  # Nats under the densest part of a profile.
_REACH = 0.6  # Of a bead along the profile, in steps.


class Edge(NamedTuple):
    """Where a profile leaves the draws."""

    parameter: int
    z: Floats
    step: Floats  # The first one.
    basis: Floats  # Of the other parameters, given this one.


def edges(z: Floats, weights: Floats) -> list[Edge]:
    """Of weighted (n, d) draws: both ends of those parameters that are furthest from normal."""
    shares, found = weights / weights.sum(), []
    centred = z - shares @ z
    spreads = np.sqrt(shares @ centred**2)
    for j in _least_normal(centred / spreads, shares)[:_MOST_PARAMETERS]:
        for side in -1, 1:
            order = np.argsort(-side * z[:, j], kind="stable")
            depth = np.cumsum(shares[order]) - shares[order]
            outer = order[: max(np.searchsorted(depth, _OUTER), 4 * z.shape[1])]
            middle = z[outer].mean(axis=0)
            # With this parameter first, the factor's other rows are the regression on it.
            columns = [j, *np.delete(np.arange(z.shape[1]), j)]
            factor = factor_of((z[outer] - middle)[:, columns] / math.sqrt(len(outer)))
            slopes = np.insert(factor[1:, 0] / factor[0, 0], j, 1)
            place = z[order[np.searchsorted(depth, _OUTER / 10)], j]
            start = middle + slopes * (place - middle[j])
            length = min(spreads[j], 2.5 * factor[0, 0])
            found.append(Edge(j, start, side * length * slopes, factor[1:, 1:]))
    return found


def _least_normal(standard: Floats, shares: Floats) -> list[int]:
    """In turn: those that most scale others, and those along which others most curve."""
    moments = np.square((standard**2 * shares[:, None]).T @ standard)
    orders = [np.argsort(-moments.sum(axis=axis), kind="stable") for axis in (0, 1)]
    return [*dict.fromkeys(np.ravel(orders, order="F").tolist())]


def trace(
    starts: list[Edge], level: float, limits: Floats, heights_at: Callable[[Floats, Floats], Floats]
) -> list[list[Summit]]:
    """The beads of each profile. `level` is about the logarithm of the whole mass."""
    return side_by_side([_profile(edge, level, limits) for edge in starts], heights_at)


def hump(beads: list[Summit]) -> Summit | None:
    """The heaviest bead of a profile that is heavier than the one before it."""
    rising = [bead for before, bead in itertools.pairwise(beads) if bead.log_mass > before.log_mass]
    return max(rising, key=lambda bead: bead.log_mass, default=None)


def _profile(
    edge: Edge, level: float, limits: Floats
) -> Generator[tuple[Floats, Floats], Floats, list[Summit]]:
    (j, z, step, basis), beads, failures = edge, list[Summit](), 0
    slope, bend, stride = step / step[j], np.zeros(len(z)), float(step[j])
    while len(beads) < _MOST_STEPS and failures < _MOST_FAILURES:
        step = stride * slope + stride**2 * bend
        guess = float((yield z, step[None])[0])
        found = Summit(np.delete(z + step, j), guess, basis, len(z) == 1)
        if math.isfinite(guess) and len(z) > 1:
            found = yield from _across(found, j, z[j] + stride, np.delete(limits, j))
        step = np.insert(found.z, j, z[j] + stride) - z
        whole = np.insert(np.insert(found.basis, j, 0, axis=0), j, _REACH * step, axis=1)
        bead = Summit(z + step, found.height, whole, found.is_top)
        failures = max(failures - 1, 0) if bead.is_top else failures + 1
        if not bead.log_mass > level - _NO_MASS:
            if bead.is_top:  # A climb that ended on the ridge has shown that there is no more.
                break
            stride /= 3
            continue
        # The next guess follows the parabola through the last three beads.
        chord = step / stride
        if len(beads) > 1:
            before = z - beads[-2].z
            bend = (chord - before / before[j]) / (stride + before[j])
        beads.append(bead)
        z, slope, basis, miss = bead.z, chord + stride * bend, found.basis, found.height - guess
        stride *= 1.25 if miss < 10 * len(z) else 1.0 if miss < 1_000 * len(z) else 0.5
    return beads


def _across(
    start: Summit, j: int, place: float, limits: Floats
) -> Generator[tuple[Floats, Floats], Floats, Summit]:
    """A climb with parameter j held in its place."""
    calls = _MOST_ITERATIONS * iteration_calls(len(start.z))
    ascent = ascend(start, limits, calls, lambda *_: False, _TOLERANCE)
    z, steps = next(ascent)
    try:
        while True:
            z, steps = ascent.send((yield np.insert(z, j, place), np.insert(steps, j, 0, axis=1)))
    except StopIteration as end:
        summit: Summit = end.value
        return summit
