"""`auto` from start to verdict: right answers, few calls, and a warning where it is wrong."""

import math

import calibration
import numba
import numpy as np
import posteriors
import pytest
import scipy.stats as st
import suite
from awkward import normal
from exact import LIMIT, assert_right, mean_error
from posteriors import POSITIVE, REAL

import mcmc_mpi as mm


@pytest.mark.skipif(not suite.DATA.is_dir(), reason="needs the posteriordb data folder")
@pytest.mark.parametrize("name", ["kidiq", "sblrc", "lotka_volterra", "eight_schools"])
def test_real_posteriors_and_their_evidence(sample, name):
    posterior = suite.SUITE[name]()
    result = sample(posterior.model, ess=10_000)
    draws = posterior.view(result.draws)
    assert result.converged and result.evaluations < 100_000
    assert np.abs((draws.mean(axis=(0, 1)) - posterior.mean) / posterior.sd).max() < 0.06
    assert np.abs(draws.std(axis=(0, 1)) / posterior.sd - 1).max() < 0.08
    assert result.log_evidence == pytest.approx(posterior.log_evidence, abs=0.1)


@pytest.mark.parametrize(
    ("posterior", "options"),
    [
        (normal(0, [1]), {}),
        (normal(0, [1e-20, 1, 1e20]), {}),
        (normal([1e6, -1e4, 1e9], [1e-3, 1, 10]), {}),
        (normal([1e3, 1e4, 1e-20], [1e-3, 1, 1e-25], POSITIVE), {}),
        (normal([1, 0, 0], [1e-8, 1, 1e8]), {"initial": [1, 0, 0]}),
        (normal(1000, [0.1, 1, 10], (-1e4, 1e4)), {"initial": [1, 1, 1]}),
        (normal(3, [0.1, 1, 10]), {"chains": 1}),
        (normal(3, [0.1, 1, 10]), {"chains": 1000}),
        (normal(3, [0.1, 1, 10]), {"warmup": 300}),
        (normal(0, [1, 2, 3], (-15, 15)), {"warmup": 0}),
        (normal(0, np.geomspace(0.1, 10, 150)), {}),
    ],
)
def test_awkward_normals(sample, posterior, options):
    assert_right(posterior, sample(posterior.model, **options))


def test_a_rotated_gaussian_in_50_dimensions_takes_few_calls(sample):
    posterior = posteriors.rotated_gaussian(50, (-100, 100))
    result = sample(posterior.model)
    assert_right(posterior, result)
    assert result.evaluations < 20_000
    assert abs(result.log_evidence - posterior.log_evidence) < LIMIT * result.log_evidence_error


def test_a_flat_likelihood_gives_the_priors(sample):
    priors = {"a": st.expon(), "b": st.beta(0.5, 0.5), "c": st.norm(5, 1e-6), "d": st.halfcauchy()}
    quantiles = np.column_stack([prior.ppf(posteriors.PROBABILITIES) for prior in priors.values()])
    posterior = posteriors.Posterior(mm.Model(lambda x: 0.0, priors), quantiles=quantiles)
    result = sample(posterior.model)
    assert_right(posterior, result)
    assert abs(result.log_evidence) < LIMIT * result.log_evidence_error


def test_a_likelihood_that_is_zero_almost_everywhere(sample):
    model = mm.Model(lambda x: 0.0 if x.sum() < 0.3 else -math.inf, {"x": [(0, 1)] * 3})
    result = sample(model)
    assert result.converged and mean_error(result.draws[..., 0], 0.3 / 4) < LIMIT
    assert abs(result.log_evidence - math.log(0.3**3 / 6)) < LIMIT * result.log_evidence_error


def test_an_unbiased_noisy_likelihood(sample):
    random = np.random.default_rng(0)
    model = mm.Model(lambda x: -x @ x / 2 + random.normal(), {"x": [(-9, 9)] * 3}, noisy=True)
    result = sample(model)
    assert result.converged and mean_error(result.draws[..., 0] ** 2, 1) < LIMIT


@pytest.mark.parametrize(
    ("function", "priors"),
    [
        (lambda x: -((x[0] + x[1]) ** 2), [REAL, REAL]),
        (lambda x: 0.0, [POSITIVE]),
        (lambda x: -math.log1p(abs(x[0])), [REAL]),
        (lambda x: -math.log(x[0]), [(0, 1)]),
    ],
)
def test_improper_posteriors_never_converge(sample, function, priors):
    result = sample(mm.Model(function, {"x": priors}), ess=400, draws=3_000)
    assert not result.converged and result.log_evidence is None


def test_an_improper_prior_gives_a_note_in_place_of_the_evidence(sample):
    result = sample(normal(0, [1, 1]).model)
    assert result.log_evidence is None
    assert "prior of x[0] is improper" in " ".join(repr(result.summary()).split())


def test_simulation_based_calibration_passes_and_can_fail():
    def worst(shares):
        return min(st.kstest(column, "uniform").pvalue for column in shares.T)

    decay = calibration.decay
    overconfident = numba.njit(lambda x, data: 25 * decay(x, data))
    assert worst(calibration.calibration_ranks(25)) > 1e-3
    assert worst(calibration.calibration_ranks(12, overconfident)) < 1e-3
