"""`tempering` and its evidence against exact answers."""

import math

import numba
import numpy as np
import posteriors
import pytest
import scipy.stats as st
from exact import LIMIT, mean_error
from hypothesis import given, settings
from hypothesis import strategies as some

import mcmc_mpi as mm
from mcmc_mpi.samplers.adaptation.evidence import bridged
from mcmc_mpi.samplers.adaptation.ladder import even_betas
from mcmc_mpi.samplers.tempering import FEWEST_ROUND_TRIPS, Tempering


@numba.njit
def bell(x, data):
    """Normal around 1, with `floor` as the log-likelihood where x[0] is below `edge`."""
    total = 0.0
    for j in range(len(x)):
        total -= 0.5 * ((x[j] / data.units[j] - 1) / data.width) ** 2
    return total if x[0] > data.edge else data.floor, x[0] + 1


def bell_under_normal_priors(units=(1, 1, 1), width=0.2, edge=-math.inf, floor=-math.inf):
    """The model, its evidence, and the mean and variance of an uncut parameter."""
    data = {"units": np.array(units, float), "width": width, "edge": edge, "floor": floor}
    priors = {"x": [st.norm(0, unit) for unit in units]}
    mean, variance = 1 / (1 + width**2), width**2 / (1 + width**2)
    each = st.norm(0, math.hypot(1, width)).logpdf(1) + math.log(width * math.sqrt(math.tau))
    evidence = len(units) * each + st.norm(mean, math.sqrt(variance)).logsf(edge)
    return mm.Model(bell, priors, data=data, derived={"shifted": ()}), evidence, mean, variance


def run(model, **options):
    return mm.sample(model, sampler="tempering", seed=1, quiet=True, **options)


def worst_error(values, mean, variance):
    values = np.vstack(np.split(values[:, values.shape[1] % 2 :], 2, axis=1))  # For one chain.
    return max(mean_error(values, mean), mean_error((values - mean) ** 2, variance))


def assert_evidence(result, truth):
    ladder, ladder_error = result.statistics["ladder_log_evidence"]
    assert abs(ladder - truth) < LIMIT * ladder_error < 1
    assert abs(result.log_evidence - truth) < min(0.1, LIMIT * result.log_evidence_error)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ({"units": [1]}, {}),
        ({"units": [1] * 20, "width": 0.5}, {}),
        ({"units": [1e-20, 1, 1e20]}, {}),
        ({"edge": 2.0, "width": 1.0}, {}),  # Zero likelihood on 98% of the prior.
        ({"edge": 1.0, "floor": -1e300}, {}),
        ({}, {"chains": 1}),
        ({}, {"chains": 300}),
        ({}, {"initial": [1, 1, 1]}),
        ({"width": 1.0}, {"warmup": 0}),
    ],
)
def test_moments_and_evidence(shape, options):
    model, evidence, mean, variance = bell_under_normal_priors(**shape)
    result = run(model, **options)
    assert result.converged
    assert worst_error(result.draws[..., -1] / shape.get("units", [1])[-1], mean, variance) < LIMIT
    assert_evidence(result, evidence)
    np.testing.assert_array_equal(result["shifted"], result.draws[..., 0] + 1)


def test_a_kernel_that_is_a_tenth_too_hot_fails(monkeypatch):
    engine = Tempering.engine

    def broken(self, state):
        usual = engine(self, state)
        return usual._replace(recipe=usual.recipe._replace(betas=0.9 * usual.recipe.betas))

    model, _, mean, variance = bell_under_normal_priors()
    monkeypatch.setattr(Tempering, "engine", broken)
    assert worst_error(run(model, draws=2000).draws[..., 0], mean, variance) > LIMIT


@pytest.mark.parametrize("name", ["unequal_widths", "egg_box", "label_switching"])
def test_mode_weights(name):
    posterior = posteriors.MULTIMODAL[name]()
    result = run(posterior.model, ess=4000)
    assert result.converged
    assert posterior.weight_error(result.draws) < 0.03
    if posterior.log_evidence is not None:
        assert_evidence(result, posterior.log_evidence)
    betas, rates = result.statistics["inverse_temperatures"], result.statistics["swap_rates"]
    assert (betas[0], betas[-1], len(rates)) == (0, 1, len(betas) - 1)
    assert min(rates) > 0.2


def test_too_few_round_trips_mean_no_convergence_and_no_evidence():
    result = run(bell_under_normal_priors(width=0.01)[0], draws=100)
    assert result.statistics["round_trips"] < FEWEST_ROUND_TRIPS
    assert not result.converged
    assert any("round trips are too few" in warning for warning in result.warnings)
    assert result.log_evidence is None
    assert "No log evidence" in str(result.summary())


def test_a_ladder_that_grows_among_the_kept_draws_is_not_converged():
    result = run(bell_under_normal_priors(width=0.01)[0], warmup=0, draws=1500)
    assert any("still growing" in warning for warning in result.warnings)


def test_draws_kept_while_the_ladder_grows_are_of_the_posterior():
    model, _, mean, variance = bell_under_normal_priors(width=0.01)
    first = mean + math.sqrt(variance) * np.random.default_rng(0).normal(size=(300, 3))
    result = run(model, initial=first, warmup=0, draws=10)
    assert np.abs(result.draws - mean).max() < 6 * math.sqrt(variance)


def test_an_improper_prior_is_refused_by_name():
    with pytest.raises(mm.InputError, match="prior of 'rate' is improper"):
        run(mm.Model(lambda x: 0.0, {"share": (0, 1), "rate": (0, math.inf)}))


def test_the_error_of_a_product_of_ratios_covers_the_truth():
    terms = np.random.default_rng(1).exponential(size=(1000, 16, 3, 2, 20)).sum(axis=-1)
    estimates = [bridged(sums) for sums in np.log(terms)]
    assert 0.93 < np.mean([abs(one.value) < 2 * one.error for one in estimates]) < 0.98


@settings(derandomize=True, deadline=None)
@given(some.lists(some.floats(0, 1), min_size=1, max_size=30), some.integers(2, 60))
def test_an_evened_ladder_falls_from_the_posterior_to_the_prior(refusals, rungs):
    old = np.append(np.geomspace(1, 1e-40, len(refusals)), 0)
    betas, sources = even_betas(old, np.array(refusals), rungs)
    assert (betas[0], betas[-1], sources[0], sources[-1]) == (1, 0, 0, len(refusals))
    assert (np.diff(betas) < 0).all()


@settings(derandomize=True, deadline=None, max_examples=5)
@given(some.integers(1, 40), some.integers(0, 150), some.integers(2, 4))
def test_thinning_and_length_do_not_change_the_chains(chains, warmup, thin):
    model, options = bell_under_normal_priors()[0], {"chains": chains, "warmup": warmup}
    every = run(model, draws=30 * thin + 7, **options).draws
    thinned = run(model, draws=30, thin=thin, **options).draws
    np.testing.assert_array_equal(thinned, every[:, thin - 1 :: thin][:, :30])
