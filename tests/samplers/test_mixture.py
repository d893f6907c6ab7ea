"""The parts of a learned proposal: maps, mixtures, fits and importance weights."""

import math

import numpy as np
import pytest
import scipy.stats as st
from hypothesis import given
from hypothesis import strategies as some

from mcmc_mpi.samplers.density import importance, unbounded
from mcmc_mpi.samplers.density.fitting import Sample, fit, outer_tails
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import SPARE_SCRATCH, log_mixture
from mcmc_mpi.samplers.state import records
from tests.samplers.emulators import empty_proposals

MAPS = [
    (unbounded.IDENTITY, -math.inf, math.inf),
    (unbounded.ABOVE, 0, math.inf),
    (unbounded.BELOW, -math.inf, 3),
    (unbounded.PROBIT, -1e20, 1e20),
    (unbounded.PROBIT, 0, 1e-20),
    (unbounded.ROOT_ABOVE, 0, math.inf),
    (unbounded.ROOT_BELOW, -math.inf, 0),
]


@given(some.sampled_from(MAPS), some.floats(-4, 4))
def test_a_map_inverts_and_knows_its_slope(row, z):
    space = records(unbounded.Axis, 1)
    space.kind, space.lower, space.upper = row
    z = {unbounded.ROOT_ABOVE: abs(z) + 0.1, unbounded.ROOT_BELOW: -abs(z) - 0.1}.get(row[0], z)
    x = np.empty((3, 1))
    logs = [unbounded.to_bounded(space, np.array([z + 1e-4 * (i - 1)]), x[i]) for i in range(3)]
    back, log_jacobian = unbounded.to_unbounded(space, x[1:2])
    assert back[0, 0] == pytest.approx(z, abs=1e-10)
    assert log_jacobian[0] == pytest.approx(logs[1], abs=1e-9)
    assert math.log(abs(x[2, 0] - x[0, 0]) / 2e-4) == pytest.approx(logs[1], abs=1e-5)


@given(some.integers(1, 9), some.integers(1, 4), some.integers(0, 99))
def test_both_densities_agree_with_scipy(d, count, seed):
    random = np.random.default_rng(seed)
    factors = np.tril(random.normal(0, 0.3, (count, d, d)), -1) + np.eye(d) * random.uniform(
        1, 2, d
    )
    weights, dofs = random.dirichlet(np.ones(count)), random.uniform(1, 50, count)
    mixture = Mixture(weights, random.normal(size=(count, d)), factors, dofs)
    z, proposals = 2 * random.normal(size=d), empty_proposals(d)
    tables, scratch = proposals.tables, np.empty(d + SPARE_SCRATCH)
    exact = sum(
        w * st.multivariate_t(m, f @ f.T, v).pdf(z) for w, m, f, v in zip(*mixture, strict=True)
    )
    tables.put(1, mixture)
    assert log_mixture(proposals, 1, z, scratch) == pytest.approx(math.log(exact))
    assert tables.get(1).log_density(z[:, None])[0] == pytest.approx(math.log(exact))


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_fit_finds_two_modes_and_their_weights(scale):
    random = np.random.default_rng(0)
    upper = random.random(3000) < 0.5
    z = random.normal(size=(3000, 4)) + 12 * upper[:, None]
    log_target = -0.5 * ((z - 12 * upper[:, None]) ** 2).sum(axis=1) + math.log(3) * upper
    sample = Sample(z * scale, np.where(upper, 0.9, 0.3), np.arange(3000) % 4 == 0, log_target)
    start = Mixture.single(np.zeros(4), 5 * scale * np.eye(4), 10)
    for _ in range(4):
        start, final = fit(sample, start, 8, random)
    assert final.weights[final.means[:, 0] > 6 * scale].sum() == pytest.approx(0.75, abs=0.03)
    assert np.abs(final.factors).max() < 1.5 * scale


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_tail_shape_of_pareto_weights(shape):
    weights = st.genpareto(shape).rvs(4000, random_state=0)
    error = (1 + shape) / math.sqrt(4000)
    assert importance.tail_shape(np.log(weights)) == pytest.approx(shape, abs=4 * error)


def test_heavy_tails_never_reach_values_whose_powers_break_a_model():
    space, x = records(unbounded.Axis, 1), np.empty(1)
    space.kind, space.upper = unbounded.ABOVE, math.inf
    for z in -400.0, 400.0:
        unbounded.to_bounded(space, np.array([z]), x)
        assert x[0] == 0  # On the bound, where the model is not called.


def test_outer_tails_lie_beyond_both_ends_of_a_lopsided_mixture():
    means = np.array([[-6.0, 0], [0, 0], [10, 0], [11, 0], [12, 0], [13, 0]])
    weights = np.array([0.1, 0.7, 0.05, 0.05, 0.05, 0.05])
    tails = outer_tails(Mixture(weights, means, np.tile(np.eye(2), (6, 1, 1)), np.full(6, 10.0)))
    assert tails.means[:, 0].min() < -7 and tails.means[:, 0].max() > 14
