"""`auto` from start to verdict: right answers, few calls, and a warning where it is wrong."""

import math

import numba
import numpy as np
import pytest
import scipy.stats as st

import mcmc_mpi as mm
from mcmc_mpi.samplers.adaptation import shapes
from scripts import calibration, posteriors
from scripts.posteriors import POSITIVE, REAL
from tests.samplers.exact import LIMIT, mean_error, quantile_errors


@pytest.fixture
def sample(tmp_path):
    def run(model, seed=1, **options):
        output = tmp_path / "run.h5"
        return mm.sample(model, seed=seed, quiet=True, output=output, overwrite=True, **options)

    return run


def assert_right(posterior, result):
    assert result.converged, result.warnings
    assert quantile_errors(posterior.view(result.draws), posterior.quantiles).max() < LIMIT


def normal(mean, sd, prior=REAL):
    mean, sd = np.broadcast_arrays(np.array(mean, float), np.array(sd, float))
    model = mm.Model(
        lambda x: -0.5 * (((x - mean) / sd) ** 2).sum(axis=1),
        {"x": [prior] * len(sd)},
        vectorized=True,
    )
    quantiles = mean + sd * st.norm.ppf(posteriors.PROBABILITIES)[:, None]
    return posteriors.Posterior(model, quantiles=quantiles)


@pytest.mark.skipif(not posteriors.DATA.is_dir(), reason="needs the posteriordb data folder")
@pytest.mark.parametrize("name", ["kidiq", "sblrc", "lotka_volterra", "eight_schools"])
def test_real_posteriors_and_their_evidence(sample, name):
    posterior = posteriors.SUITE[name]()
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


def test_cauchy_tails_converge_to_their_quantiles(sample):
    posterior = posteriors.cauchy()
    result = sample(posterior.model)
    assert result.converged and quantile_errors(result.draws, posterior.quantiles).max() < LIMIT


def test_an_unbiased_noisy_likelihood(sample):
    random = np.random.default_rng(0)
    model = mm.Model(lambda x: -x @ x / 2 + random.normal(), {"x": [(-9, 9)] * 3}, noisy=True)
    result = sample(model)
    assert result.converged and mean_error(result.draws[..., 0] ** 2, 1) < LIMIT


@pytest.mark.parametrize("name", ["equal_widths", "label_switching", "egg_box"])
def test_modes_are_weighed_rightly_or_tempering_is_advised(sample, name):
    posterior = posteriors.MULTIMODAL[name]()
    result = sample(posterior.model, ess=5_000, draws=3_000)
    if result.converged or name == "equal_widths":
        assert result.converged and posterior.weight_error(result.draws) < 0.03
    else:
        assert "--sampler tempering" in " ".join(result.warnings)


def test_scouts_find_a_narrow_mode_that_annealing_loses(sample):
    posterior = posteriors.two_gaussians(0.4, d=6)
    errors = [posterior.weight_error(sample(posterior.model, seed).draws) for seed in range(3)]
    assert np.median(errors) < 0.04


@pytest.mark.parametrize("name", posteriors.HARD)
def test_hard_targets_are_right_or_not_converged(sample, name):
    posterior = posteriors.HARD[name]()
    result = sample(posterior.model, ess=2_000, draws=5_000)
    if result.converged:
        assert_right(posterior, result)
    else:
        assert result.warnings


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


def test_the_fit_favours_a_narrowing_end_and_leaves_a_normal_alone():
    z, weights = np.random.default_rng(0).normal(size=(2_000, 4)), np.ones(2_000)
    heights = -0.5 * (z * z).sum(axis=1)
    assert (shapes.favour_narrowing(z, heights, weights) == 1).all()
    z[:, 1:] *= np.exp(-0.8 * z[:, :1])
    favoured = shapes.favour_narrowing(z, heights + 3 * 0.8 * z[:, 0], weights)
    assert favoured[z[:, 0] > 2].min() > 3 * np.median(favoured)
    assert favoured.sum() == pytest.approx(2_000)
