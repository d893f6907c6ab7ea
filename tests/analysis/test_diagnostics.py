"""The diagnostics equal ArviZ's, also on awkward chains."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcmc_mpi.analysis.diagnostics import diagnose
from mcmc_mpi.analysis.ranks import sort_with_order
from tests.analysis.runs import correlated

az = pytest.importorskip("arviz")


def assert_as_in_arviz(draws):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = {
            "mean": draws.mean(),
            "sd": draws.std(ddof=1),
            **dict(zip(("q05", "q50", "q95"), np.quantile(draws, [0.05, 0.5, 0.95]), strict=True)),
            "mcse_mean": az.mcse(draws, method="mean"),
            "ess_bulk": az.ess(draws, method="bulk"),
            "ess_tail": az.ess(draws, method="tail", prob=(0.05, 0.95)),
            "r_hat": az.rhat(draws),
        }
    if not az.__version__.startswith("0."):
        del expected["ess_tail"]  # From 1.0 on, its quantiles differ from 0.x's in the last bit.
    before = draws.copy()
    found = diagnose(draws)
    assert np.array_equal(draws, before)
    if found.r_hat > 1e6:  # No variance within chains, so rounding decides.
        assert not expected["r_hat"] < 1e6
        del expected["r_hat"]
    for key, value in expected.items():
        value = np.asarray(value).item()
        assert getattr(found, key) == pytest.approx(value, rel=1e-7, abs=1e-12, nan_ok=True), key


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    chains=st.sampled_from([1, 2, 3, 16, 41]),
    length=st.integers(1, 12) | st.integers(13, 900),
    correlation=st.sampled_from([-0.9, 0, 0.5, 0.9, 0.995]),
    acceptance=st.sampled_from([1, 0.25, 0.02]),
    spread=st.sampled_from([0, 3]),
    seed=st.integers(0, 1000),
)
def test_metropolis_like_chains(chains, length, correlation, acceptance, spread, seed):
    random = np.random.default_rng(seed)
    moves = correlated(chains, length, correlation, seed) + spread * random.normal(size=(chains, 1))
    accepted = random.random((chains, length)) < acceptance
    latest = np.maximum.accumulate(accepted * np.arange(length), axis=1)
    assert_as_in_arviz(np.take_along_axis(moves, latest, axis=1))


@pytest.mark.parametrize(
    "change",
    [
        np.round,
        np.sign,
        np.zeros_like,
        lambda x: 1e3 + x,
        lambda x: 1 / x**3,
        lambda x: np.repeat(x[:, :1], x.shape[1], axis=1),
        lambda x: np.vstack([x[1:], np.full(x.shape[1], 0.3)]),
        np.asfortranarray,
    ],
)
def test_awkward_values(change):
    assert_as_in_arviz(change(correlated(4, 3001, 0.8)))


@pytest.mark.parametrize("correlation", [0.98, 0.9999])
def test_long_chains_are_transformed_in_pieces(monkeypatch, correlation):
    monkeypatch.setattr("mcmc_mpi.analysis.ess._LONG_PIECE", 4096)
    monkeypatch.setattr("mcmc_mpi.analysis.ess._SHORT_PIECE", 2048)
    assert_as_in_arviz(correlated(2, 40_001, correlation))


def test_units_do_not_matter():
    draws = correlated(4, 500, 0.9)
    assert diagnose(draws * 1e-20).mcse_mean * 1e20 == pytest.approx(diagnose(draws).mcse_mean)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_give_no_diagnostics(bad):
    draws = correlated(2, 50, 0)
    draws[1, 3] = bad
    assert np.isnan(list(vars(diagnose(draws)).values())).all()


@pytest.mark.parametrize("width", [1e-9, 1e-14])
def test_sorting_values_that_share_their_leading_bits(width):
    values = np.append(1 + width * np.random.default_rng(0).random(5000), [-1e300, 0.0, -0.0])
    values[:2500] += 1e-12 * np.arange(2500)[::-1] / 2500
    rising, order = sort_with_order(values)
    assert np.array_equal(rising, np.sort(values))
    assert np.array_equal(values[order], rising)
    assert np.array_equal(np.sort(order), np.arange(values.size))
