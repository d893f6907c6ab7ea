"""Whole runs of `auto` on hard shapes. Each must converge, and to the exact answer."""

import re

import numpy as np
import posteriors
import pytest
import scipy.stats as st
from awkward import AWKWARD, normal
from exact import LIMIT, assert_right, mean_error

import mcmc_mpi as mm
from mcmc_mpi.samplers.adaptation.exploration import Explorer

CAP = {"ess": 2_000, "draws": 12_500}  # So that a run which cannot converge fails soon.
TARGETS = posteriors.HARD | AWKWARD | posteriors.MULTIMODAL
TARGETS |= {"narrow_mode": posteriors.narrow_mode}


@pytest.mark.parametrize("name", TARGETS)
def test_a_hard_shape_converges_to_its_exact_answer(sample, name):
    posterior = TARGETS[name]()
    assert_right(posterior, sample(posterior.model, **CAP))


def test_the_far_tail_of_a_hierarchy_has_its_share(sample):
    """The run is long enough to tell a third of that share from all of it."""
    posterior = posteriors.measured_groups()
    result = sample(posterior.model, **CAP | {"ess": 20_000})
    beyond = result["tau"] > posterior.quantiles[-1, 1]
    assert result.converged, result.warnings
    assert mean_error(beyond, 0.01) < LIMIT < mean_error(beyond, 0.0033)


@pytest.mark.parametrize("sentinel", [-1e10, -1e30])
def test_a_sentinel_everywhere_is_named_in_the_verdict(sample, sentinel):
    model = mm.Model(lambda x: np.full(len(x), sentinel), {"x": [(0, 1)] * 2}, vectorized=True)
    result = sample(model, **CAP)
    assert not result.converged and result.log_evidence is None
    assert f"log-likelihood was {sentinel:g} at all" in " ".join(result.warnings)


def test_the_model_is_never_called_far_out_in_normal_priors(sample):
    furthest = []

    def curved(x):
        furthest.append(np.abs(x).max())
        return -8 * (x[:, 3] - x[:, 7] ** 2 + 0.5) ** 2

    model = mm.Model(curved, {"x": [st.norm()] * 20}, vectorized=True, isolate=False)
    result = sample(model, **CAP)
    assert result.converged, result.warnings
    for seed in range(2, 9):  # The first rounds are the wildest.
        sample(model, seed, warmup=60, draws=10)
    assert 4 < max(furthest) < 8
    assert mean_error(result.draws[..., 0] ** 2, 1) < LIMIT


def test_a_mode_that_only_the_later_search_finds_turns_kept_draws_into_warmup(sample, monkeypatch):
    posterior, later, go_on = posteriors.narrow_mode(), [], Explorer.go_on
    monkeypatch.setattr(Explorer, "go_on", lambda *given: later.append(1) or go_on(*given))

    def hiding(x):
        """Warm-up is made to overlook the narrow mode, whatever the seed."""
        shown = bool(later) | (posterior.mode_of(x[None])[0] == 0)
        return np.where(shown, posterior.model.log_likelihood(x), -np.inf)

    model = mm.Model(hiding, {"x": [(-9, 9)] * 4}, vectorized=True, isolate=False)
    result = sample(model, draws=12_000)
    assert_right(posterior, result)
    assert result.draws.shape[1] == 12_000 and result.warmup_draws.shape[1] > 100
    assert not posterior.mode_of(result.warmup_draws[:, :100]).any()


def test_a_longer_run_could_miss_only_a_smaller_basin(sample):
    def basin(draws):
        text = " ".join(
            repr(sample(normal(1, [1, 2], (-20, 20)).model, draws=draws).summary()).split()
        )
        return float(re.search(r"basin holds under (\S+)% of the priors", text)[1])

    assert 0 < 2 * basin(10_000) < basin(100) < 2


def test_a_run_stopped_in_warmup_shows_a_provisional_posterior(sample, tmp_path):
    mean, sd, calls = np.array([3.0, -40, 0.2]), np.array([0.5, 2, 0.01]), []

    def failing(x):
        calls.append(1)
        if len(calls) > 800:
            raise ValueError("enough")
        return -0.5 * np.sum(((x - mean) / sd) ** 2)

    with pytest.raises(mm.ModelError):
        sample(mm.Model(failing, dict.fromkeys("abc", (-100, 100)), isolate=False))
    summary = mm.load(tmp_path / "run.h5").summary()
    assert "Provisional posterior" in repr(summary)
    rows = summary["outlook"]["provisional"].values()
    assert np.abs(([row["mean"] for row in rows] - mean) / sd).max() < 0.3
    np.testing.assert_allclose([row["sd"] for row in rows], sd, rtol=0.3)


def test_an_easy_posterior_takes_few_calls(sample):
    posterior = normal([3, -40, 0.2], [0.5, 2, 0.01], (-100, 100))
    result = sample(posterior.model, ess=1_000)
    assert_right(posterior, result)
    assert result.evaluations < 4_000
