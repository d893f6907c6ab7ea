"""`mh` and `ram` against exact answers."""

import arviz as az
import numba
import numpy as np
import pytest
import scipy.stats as st

import mcmc_mpi as mm
from mcmc_mpi.examples import banana
from mcmc_mpi.lanes.layout import aligned_zeros, to_lanes
from mcmc_mpi.lanes.vector import spread
from mcmc_mpi.samplers import metropolis
from mcmc_mpi.samplers.contract import Walkers

COVARIANCE = np.array([[4, 1.8, 0], [1.8, 1, 0.1], [0, 0.1, 0.25]])
PRECISION = np.linalg.inv(COVARIANCE)
FREE = dict.fromkeys("abc", (-np.inf, np.inf))


def errors_off(values, exact):
    return abs(values.mean() - exact) / np.squeeze(az.mcse(values.astype(float)))


def worst_error(draws):
    pairs = [(i, j) for i in range(3) for j in range(i + 1)]
    second = [errors_off(draws[..., i] * draws[..., j], COVARIANCE[i, j]) for i, j in pairs]
    return max(*second, *(errors_off(draws[..., i], 0) for i in range(3)))


def correlated(x):
    return -0.5 * np.sum(np.outer(x, x) * PRECISION)


MODEL = mm.Model(numba.njit(correlated), FREE)


@pytest.mark.parametrize("sampler", ["mh", "ram"])
def test_a_correlated_gaussian(sampler):
    result = mm.sample(MODEL, sampler=sampler, draws=5000, thin=10, seed=1, quiet=True)
    assert worst_error(result.draws) < 4.5


def test_a_kernel_that_misjudges_its_own_density_fails(monkeypatch):
    advance = metropolis.Metropolis.advance

    def broken(self, state, target, stretch):
        for step in range(stretch.steps):
            state[Walkers].point.log_likelihood -= 0.1
            one = stretch._replace(step=stretch.step + step, steps=1, slot=stretch.slot + step)
            advance(self, state, target, one)

    monkeypatch.setattr(metropolis.Metropolis, "advance", broken)
    result = mm.sample(MODEL, sampler="mh", warmup=300, draws=2000, seed=1, quiet=True)
    assert worst_error(result.draws) > 4.5


def test_the_bananas_moments_and_quantiles():
    result = mm.sample(
        banana.model, sampler="ram", chains=64, draws=2000, thin=500, seed=1, quiet=True
    )
    x1, x2 = result["x1"], result["x2"]
    for values, exact in (x1, 0), (x2, 0), (x1**2, 100), (x2**2, 33):
        assert errors_off(values, exact) < 4.5
    bend = x2 + 0.04 * x1**2 - 4
    for share in 0.05, 0.5, 0.95:
        assert errors_off(x1 < 10 * st.norm.ppf(share), share) < 4.5
        assert errors_off(bend < st.norm.ppf(share), share) < 4.5


@pytest.mark.parametrize(("model", "target"), [(MODEL, 0.5), (MODEL, None), (banana.model, None)])
def test_acceptance_reaches_its_target(model, target):
    result = mm.sample(
        model, sampler="ram", target_acceptance=target, draws=20_000, seed=1, quiet=True
    )
    moved = (np.diff(result.draws[..., 0]) != 0).mean()
    assert moved == pytest.approx(target or 0.234, abs=0.02)
    assert result.statistics["acceptance"] == pytest.approx(moved, abs=1e-3)


def test_priors_alone_are_recovered():
    priors = {"a": st.gamma(2), "b": st.beta(2, 5), "c": st.truncnorm(-1, 2), "d": st.gumbel_r()}
    result = mm.sample(
        mm.Model(lambda x: 0.0, priors), sampler="ram", warmup=500, draws=3000, seed=1, quiet=True
    )
    for name, prior in priors.items():
        assert errors_off(result[name], prior.mean()) < 4.5


def test_without_warmup_it_keeps_every_step_and_adapts():
    result = mm.sample(MODEL, sampler="ram", warmup=0, scale=1e-3, draws=4000, seed=1, quiet=True)
    assert result.evaluations == 16 * 4001
    moved = np.diff(result["a"]) != 0
    assert moved[:, :10].mean() > 0.8 and moved[:, -1000:].mean() < 0.4


def packed(factor):
    unit = factor / np.diag(factor)
    np.fill_diagonal(unit, np.diag(factor))
    return unit[np.tril_indices(len(factor))]


def test_the_update_is_viholas():
    generator, d = np.random.default_rng(0), 5
    factor, noise = (
        np.tril(generator.normal(size=(d, d)), -1) + 2 * np.eye(d),
        generator.normal(size=d),
    )
    lanes = [to_lanes(row[None]) for row in (packed(factor), noise)]
    pack = metropolis.Pack(lanes[1], lanes[1], lanes[1], lanes[1], *lanes, lanes[1])
    shapes = (1, d, 8), (d + 1, 8), (d, 3, 8), (8,), (8,)
    work = metropolis.Work(*map(aligned_zeros, shapes))
    numba.njit(lambda pack, work: metropolis._update(pack, work, 0, spread(-0.2)))(pack, work)
    middle = np.eye(d) - 0.2 * np.outer(noise, noise) / (noise @ noise)
    exact = np.linalg.cholesky(factor @ middle @ factor.T)
    np.testing.assert_allclose(pack.factor[0, :, 0], packed(exact))
