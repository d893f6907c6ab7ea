"""Climbs to peaks, and profiles beyond the edge of the draws."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import profiles
from mcmc_mpi.samplers.adaptation.ascent import Summit, ascend, side_by_side

SEEDS = some.integers(0, 9_999)


@np.errstate(all="ignore")
def climb(function, starts, basis, limits):
    """The summits, and the sizes of the batches of calls."""
    batches, most = [], tuning.CLIMB_CALLS(len(basis))
    ascents = [
        ascend(Summit(z, height, basis), limits, most, lambda *_: False)
        for z, height in zip(starts, function(starts), strict=True)
    ]
    return side_by_side(ascents, lambda z, _: batches.append(len(z)) or function(z)), batches


@settings(max_examples=60)
@given(some.integers(1, 8), some.integers(-20, 30), some.integers(-20, 30), SEEDS)
def test_climbs_reach_the_top_of_any_quadratic_and_measure_it(d, one_order, other_order, seed):
    """They start as under flat priors without limits: near 0, and knowing nothing of the scales."""
    random = np.random.default_rng(seed)
    scales = np.logspace(one_order, other_order, d)
    root = np.linalg.qr(random.normal(size=(d, d)))[0] * random.uniform(0.3, 3, d)
    top = scales * random.normal(0, 10, d)

    def quadratic(z):
        return -0.5 * np.square((z - top) / scales @ root).sum(axis=1)

    summits, _ = climb(quadratic, random.normal(size=(3, d)), 0.1 * np.eye(d), np.full(d, 1e60))
    log_mass = np.log(scales).sum() - np.linalg.slogdet(root)[1] + d / 2 * math.log(math.tau)
    for summit in summits:
        assert summit.is_top and summit.height == pytest.approx(quadratic(summit.z[None])[0])
        assert summit.height > -0.1 and summit.log_mass == pytest.approx(log_mass, abs=0.2)


def test_climbs_side_by_side_share_batches_and_end_as_they_would_alone():
    def valley(z):
        return -np.sum(20 * (z[:, 1:] - z[:, :-1] ** 2) ** 2 + (1 - z[:, :-1]) ** 2, axis=1)

    starts, rest = np.random.default_rng(0).normal(size=(6, 3)), (0.1 * np.eye(3), np.full(3, 5))
    summits, batches = climb(valley, starts, *rest)
    alone, sizes = zip(*(climb(valley, start[None], *rest) for start in starts), strict=True)
    np.testing.assert_equal(summits, [summit for (summit,) in alone])
    assert len(batches) == max(map(len, sizes)) and sum(batches) == sum(map(sum, sizes))
    assert min(summit.height for summit in summits) > -0.5


@np.errstate(all="ignore")
def traced(function, draws):
    """The beads along the first parameter, downwards and upwards. The function's mass is 1."""
    edges = [edge for edge in profiles.edges(draws, np.ones(len(draws))) if edge.parameter == 0]
    return profiles.trace(edges, 0.0, np.full(draws.shape[1], 100.0), lambda z, _: function(z))


def bent(along, random):
    """A thin parabola whose first parameter has that log density, and draws of its middle alone."""

    def function(z):
        across = np.square((z[:, 1] - z[:, 0] ** 2 / 2) / 0.2) + np.square(z[:, 2])
        return along(z[:, 0]) - across / 2 - math.log(0.2 * math.tau**1.5)

    draws = random.normal(size=(1_000, 3))
    draws[:, 1] = 0.2 * draws[:, 1] + draws[:, 0] ** 2 / 2
    return function, draws[np.abs(draws[:, 0]) < 1.7]


@settings(max_examples=15)
@given(SEEDS)
def test_a_profile_follows_a_curved_tail_until_no_mass_is_left(seed):
    for side, beads in zip(
        (-1, 1), traced(*bent(lambda a: -a * a / 2, np.random.default_rng(seed))), strict=True
    ):
        first, second, _ = np.transpose([bead.z for bead in beads])
        assert (side * np.diff(first) > 0).all() and 3 < side * first[-1] < 5
        np.testing.assert_allclose(second, first**2 / 2, atol=0.25)
        assert profiles.hump(beads) is None


@settings(max_examples=15)
@given(SEEDS)
def test_a_profile_finds_a_lobe_beyond_a_neck(seed):
    def with_lobe(a):
        return np.logaddexp(-a * a / 2, math.log(0.03) - (a - 6) ** 2 / 2)

    down, up = traced(*bent(with_lobe, np.random.default_rng(seed)))
    assert profiles.hump(down) is None
    assert profiles.hump(up).z[0] == pytest.approx(6, abs=1.5)
