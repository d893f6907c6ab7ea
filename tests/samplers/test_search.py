"""Whole runs of `auto` on models that mislead a search by climbs."""

import math

import numpy as np
import pytest
import scipy.stats as st
from exact import LIMIT, mean_error
from posteriors import REAL

import mcmc_mpi as mm


def run(function, priors, **options):
    return mm.sample(mm.Model(function, {"x": priors}), seed=1, quiet=True, ess=1_000, **options)


def mirrored(x):
    return np.logaddexp(-2 * np.sum((x - 2) ** 2), -2 * np.sum((x + 2) ** 2))


def assert_half_are_positive(result):
    assert result.converged and mean_error(result.draws[..., 0] > 0, 0.5) < LIMIT


def test_starts_in_two_modes_keep_both_in_many_dimensions():
    starts = np.repeat([[2.0], [-2.0]], 8, axis=0) + np.random.default_rng(0).normal(
        0, 0.1, (16, 21)
    )
    assert_half_are_positive(run(mirrored, [(-10, 10)] * 21, initial=starts))


def test_a_short_warmup_still_searches():
    assert_half_are_positive(run(mirrored, [(-10, 10)] * 3, warmup=5))


def test_modes_far_out_on_both_sides_of_a_prior_have_the_right_evidence():
    result = run(lambda x: -50 * (abs(x[0]) - 8) ** 2, [st.norm()] * 3)
    assert_half_are_positive(result)
    exact = math.log(2 * 0.1 * math.sqrt(math.tau)) + st.norm(0, math.sqrt(1.01)).logpdf(8)
    assert abs(result.log_evidence - exact) < LIMIT * result.log_evidence_error


def test_a_mode_in_a_priors_tail_is_found_beside_one_in_its_bulk():
    def function(x):
        return np.logaddexp(-50 * (x[0] + 0.5) ** 2, -50 * (x[0] - 9) ** 2 + (81 - 0.25) / 2.02)

    assert_half_are_positive(run(function, [st.norm()] * 3))


def test_flat_priors_without_limits_do_not_lead_to_an_overflow():
    y = np.random.default_rng(0).normal(3, 2, 30)
    result = run(
        lambda x: -np.sum((y - x[0]) ** 2) / (2 * math.exp(2 * x[1])) - 30 * x[1], [REAL] * 2
    )
    assert result.converged and mean_error(result.draws[..., 0], y.mean()) < LIMIT


@pytest.mark.parametrize("code", [lambda x: -1e20 if x[0] < -5 else -1e10, lambda x: -1e10 - x @ x])
def test_a_plateau_need_not_be_one_value(code):
    def function(x):
        return -50 * np.sum((x - 3) ** 2) if np.abs(x - 3).max() < 0.6 else code(x)

    result = run(function, [(-10, 10)] * 3)
    assert result.converged and mean_error(result.draws[..., 0], 3) < LIMIT


def test_starts_on_a_plateau_are_not_converged():
    result = run(lambda x: -x @ x if x @ x < 1e-6 else -1e10, [(-9, 9)] * 3, initial=[5, 5, 5])
    assert not result.converged and "-1e+10 at all points" in " ".join(result.warnings)


def test_kinks_in_many_dimensions_do_not_strand_the_chains():
    result = run(lambda x: -10 * np.abs(x - 1).sum(), [(-10, 10)] * 20)
    assert result.converged
    assert max(mean_error(abs(result.draws[..., j] - 1), 0.1) for j in range(20)) < LIMIT


def test_a_product_under_priors_of_both_signs():
    result = run(lambda x: -0.5 * ((x[0] * x[1] - 2) / 0.01) ** 2, [(-10, 10)] * 2)
    assert_half_are_positive(result)
    assert mean_error(np.log(abs(result.draws[..., 0])), math.log(2) / 2) < LIMIT
