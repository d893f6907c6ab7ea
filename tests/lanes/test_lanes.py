"""The elementary functions' accuracy, and the random streams' distribution and independence."""

import numba
import numpy as np
import pytest
import scipy.stats as st
from hypothesis import given
from hypothesis import strategies as some

from mcmc_mpi.lanes import elementary, streams
from mcmc_mpi.lanes.layout import from_lanes, to_lanes
from mcmc_mpi.lanes.vector import load, store


@numba.njit
def _functions(x, out):
    for block in range(len(x) // 8):
        sine, cosine = elementary.sincos(load(x, block))
        store(out[0], block, elementary.log(load(x, block)))
        store(out[1], block, elementary.exp(load(x, block)))
        store(out[2], block, sine)
        store(out[3], block, cosine)


def apply(which, x):
    out = np.empty((4, len(x)))
    _functions(np.ascontiguousarray(x), out)
    return out[which]


@pytest.mark.parametrize(
    ("which", "exact", "x"),
    [
        (0, np.log, np.geomspace(1e-300, 1e300, 80_000)),
        (0, np.log, np.linspace(0.5, 2, 80_000)),
        (1, np.exp, np.linspace(-707, 709, 80_000)),
        (2, np.sin, np.linspace(-np.pi / 4, np.pi / 4, 80_000)),
        (3, np.cos, np.linspace(-np.pi / 4, np.pi / 4, 80_000)),
    ],
)
def test_functions_are_accurate_to_a_few_last_bits(which, exact, x):
    np.testing.assert_allclose(apply(which, x), exact(x), rtol=2e-15)


def test_exp_is_one_at_zero_and_zero_for_no_density():
    assert apply(1, np.array([0, -np.inf, np.nan, -1e300] * 2)).tolist() == [1, 0, 0, 0] * 2


@numba.njit
def _lane_draws(lanes, count):
    out = np.empty((3, count, 8))
    state = streams.load_streams(lanes, 0)
    for index in range(count):
        first, second, state = streams.normal_lanes(state)
        chance, state = streams.uniform_lanes(state)
        store(out[0], index, first)
        store(out[1], index, second)
        store(out[2], index, chance)
    return out


@numba.njit
def _scalar_draws(stream, count):
    out = np.empty((5, count))
    for index in range(count):
        out[0, index], out[1, index] = streams.normal_pair(stream)
        out[2, index] = streams.uniform(stream)
        out[3, index], out[4, index] = streams.gamma(stream, 0.4), streams.gamma(stream, 7.0)
    return out


@pytest.fixture(scope="module")
def draws():
    return _lane_draws(to_lanes(streams.seed_streams(1, 8)), 500_000)


def test_lane_draws_have_their_distributions(draws):
    for values, name in zip(draws, ("norm", "norm", "uniform"), strict=True):
        assert st.kstest(values.ravel()[:500_000], name).pvalue > 1e-4
    assert 0 < draws[2].min() < draws[2].max() < 1


@pytest.mark.parametrize("edge", [-4.5, -4, -3, 3, 4, 4.5])
def test_normal_tails(draws, edge):
    expected = draws[:2].size * st.norm.sf(abs(edge))
    assert abs((draws[:2] / edge > 1).sum() - expected) < 4.5 * np.sqrt(expected)


def test_chains_pairs_and_successive_draws_are_independent(draws):
    series = np.concatenate(draws, axis=1)
    series = np.hstack([series[1:], series[:-1]])
    for values in series, np.abs(series):
        correlations = np.corrcoef(values.T) - np.eye(48)
        assert np.abs(correlations).max() < 5 / np.sqrt(len(values))


def test_scalar_draws_have_their_distributions():
    values = _scalar_draws(streams.seed_streams(2, 1)[0], 200_000)
    exact = st.norm(), st.norm(), st.uniform(), st.gamma(0.4), st.gamma(7)
    for sample, distribution in zip(values, exact, strict=True):
        assert st.kstest(sample, distribution.cdf).pvalue > 1e-4


def test_the_generator_is_numpys_sfc64():
    stream = streams.seed_streams(3, 1)[0]
    reference = np.random.SFC64()
    reference.state = reference.state | {"state": {"state": stream.copy()}}
    step = numba.njit(lambda state: streams.next_word(state))
    assert [step(stream) for _ in range(50)] == reference.random_raw(50).tolist()


@given(some.integers(0, 2**128), some.integers(1, 40))
def test_a_stream_depends_on_seed_and_chain_alone(seed, chains):
    many = streams.seed_streams(seed, 41)
    np.testing.assert_array_equal(streams.seed_streams(seed, chains), many[:chains])
    assert len(np.unique(many[:, 0])) == 41


@given(some.integers(1, 30), some.integers(1, 5))
def test_rows_survive_the_lanes(chains, width):
    rows, back = np.arange(1.0 * chains * width).reshape(chains, width), np.zeros((chains, width))
    from_lanes(to_lanes(rows), back)
    np.testing.assert_array_equal(back, rows)
