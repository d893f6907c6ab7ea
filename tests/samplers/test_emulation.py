"""The emulator: as a density, as kernels see it, and as it is fitted."""

import numpy as np
import pytest
import scipy.stats as st
from hypothesis import given, settings
from hypothesis import strategies as some

from mcmc_mpi.samplers.density.warp import WARP_SCRATCH, from_normal, to_normal
from mcmc_mpi.samplers.emulation.emulator import KINDS, Emulator, Products, Standardised
from mcmc_mpi.samplers.emulation.frames import drivers_first
from mcmc_mpi.samplers.emulation.from_values import Calls, ValueFit
from mcmc_mpi.samplers.emulation.islands import islands
from tests.samplers.emulators import empty_proposals, random_emulator, warp_of

SEEDS = some.integers(0, 9_999)
FEW = settings(max_examples=25)


@some.composite
def emulators(draw, most=12):
    """Each with some points around it. Parameters' scales range from 1e-20 to 1e20."""
    d, random = draw(some.integers(1, most)), np.random.default_rng(draw(SEEDS))
    factor = np.tril(random.normal(0, 0.3, (d, d)), -1) + np.eye(d)
    factor *= 10 ** random.uniform(-20, 20, (d, 1))
    centre = factor @ random.normal(0, 3, d)
    return random_emulator(random, centre, factor), centre + random.normal(
        0, 1.5, (6, d)
    ) @ factor.T


def stored(emulator):
    warp = warp_of(empty_proposals(len(emulator.frame.centre)))
    assert emulator.fits_in(warp)
    emulator.put(warp)
    return warp


@given(emulators())
def test_the_kernels_invert_each_other_and_agree_with_numpy(case):
    emulator, points = case
    warp, expected, scratch = (
        stored(emulator),
        emulator.standardised(points),
        np.empty(WARP_SCRATCH),
    )
    for z, exact, log_jacobian in zip(points, expected.w.T, expected.log_jacobian, strict=True):
        w = np.empty_like(z)
        assert to_normal(warp, z, w, scratch) == pytest.approx(log_jacobian, abs=1e-8)
        np.testing.assert_allclose(w, exact, rtol=1e-8, atol=1e-8)
        from_normal(warp, w, w, scratch)  # In place, as the moves do.
        np.testing.assert_allclose((w - z) / points.std(axis=0), 0, atol=1e-7)


@FEW
@given(emulators(), SEEDS)
def test_an_emulator_comes_back_from_a_warp_that_held_another(case, seed):
    emulator, d = case[0], case[1].shape[1]
    warp = stored(random_emulator(np.random.default_rng(seed), np.zeros(d), np.eye(d)))
    emulator.put(warp)
    back = Emulator.get(warp)
    warp.root[:] = warp.coordinates[:] = 0  # It must be a copy.
    assert back.polynomials == emulator.polynomials
    np.testing.assert_equal(tuple(back.frame), tuple(emulator.frame))
    np.testing.assert_allclose(back.shapes, emulator.shapes, atol=1e-14)


@FEW
@given(emulators(most=2))
def test_the_density_integrates_to_one(case):
    emulator, d = case[0], case[1].shape[1]
    angles, step = np.linspace(-5.5, 5.5, 250, retstep=True)
    y = np.sinh(np.stack(np.meshgrid(*[angles] * d)).reshape(d, -1).T)
    root, scales = emulator.frame.root, np.abs(emulator.frame.root).max(axis=1)
    cells = np.prod(step * np.hypot(1, y) * scales, axis=1) * abs(np.linalg.det(root.T / scales))
    density = np.exp(emulator.standardised(emulator.frame.centre + y @ root.T).log_density)
    assert cells @ density == pytest.approx(1, abs=2e-3)


@FEW
@given(emulators(most=5))
def test_the_jacobian_matches_differences(case):
    emulator, points = case
    steps = 1e-6 * points.std(axis=0)
    for z, log_jacobian in zip(points, emulator.standardised(points).log_jacobian, strict=True):
        up, down = (emulator.standardised(z + side * np.diag(steps)).w for side in (1, -1))
        measured = np.linalg.slogdet(up - down)[1] - np.log(2 * steps).sum()
        assert measured == pytest.approx(log_jacobian, abs=1e-4)


@FEW
@given(emulators(most=4))
def test_the_derivatives_of_the_log_density_match_differences(case):
    emulator, points = case
    products = Products(emulator.frame, points)
    sums = np.array([products.sum(one) for one in emulator.polynomials])

    def nudged(kind, j, step):
        moved, shapes = sums.copy(), emulator.shapes.copy()
        if kind < KINDS:
            moved[KINDS * j + kind] += step
        else:
            shapes[kind - KINDS, j] += step
        return Standardised(products, moved, shapes).log_density

    derivatives = emulator.at(products).derivatives
    for place in np.ndindex(derivatives.shape[:2]):
        measured = (nudged(*place, 1e-5) - nudged(*place, -1e-5)) / 2e-5
        np.testing.assert_allclose(derivatives[place], measured, rtol=1e-4, atol=1e-4)


def banana(w):
    """Standard normal (n, 4) points to draws, and the logarithm of the Jacobian."""
    return w + np.outer(w[:, 2] ** 2 - 1, [0.5, 0, 0, 0]), 0


def funnel(w):
    return w * np.exp(np.outer(w[:, 2], [0.5, 0.5, 0, 0.5])), 1.5 * w[:, 2]


@pytest.mark.parametrize("shape", [banana, funnel])
@settings(max_examples=5)
@given(seed=SEEDS)
@np.errstate(all="ignore")
def test_a_fit_to_values_recovers_a_shape_and_its_tails(shape, seed):
    random = np.random.default_rng(seed)

    def calls(spread):
        z, log_jacobian = shape(w := random.normal(0, spread, (600, 4)))
        return z, st.norm.logpdf(w).sum(axis=1) - log_jacobian

    z, heights = calls(1)
    frame = drivers_first(z.mean(axis=0), np.linalg.cholesky(np.cov(z.T)), z, np.ones(len(z)))
    fit = ValueFit(Emulator.normal(frame.reaching(z)), Calls(z, heights + 77, heights + 77))
    for _ in range(6):
        fit.grow(200)
        fit.descend(5)
    fit.prune()
    assert fit.error < 0.05
    fresh, exact = calls(1.3)
    assert np.quantile(np.abs(fit.emulator.standardised(fresh).log_density - exact), 0.9) < 0.1


def clusters(random, count, d):
    """Draws, and the cluster of each. The clusters stand in a row, of any direction and scale."""
    own, direction = (
        np.arange(100 * count) % count,
        st.uniform_direction(d).rvs(random_state=random),
    )
    z = random.normal(size=(len(own), d)) + np.outer(40 * own, direction)
    return z * 10 ** random.uniform(-20, 20, d), own


@FEW
@given(some.integers(1, 4), some.integers(2, 6), SEEDS)
def test_each_separate_cluster_is_one_island(count, d, seed):
    random = np.random.default_rng(seed)
    z, own = clusters(random, count, d)
    drawn, others = islands(z[50:], random.uniform(0.2, 1, len(z) - 50), z[:50], 4)
    labels = np.append(others, drawn)
    assert len({*zip(own, labels, strict=True)}) == len({*labels}) == count


@pytest.mark.parametrize("shape", [banana, funnel])
def test_a_connected_shape_is_one_island(shape):
    z = shape(np.random.default_rng(0).normal(size=(1_000, 4)))[0]
    assert not np.any(islands(z, np.ones(len(z)), z, 4))


def test_far_more_clusters_than_emulators_give_no_islands():
    z = clusters(np.random.default_rng(0), 4, 3)[0]
    assert islands(z, np.ones(len(z)), z, 1) is None
