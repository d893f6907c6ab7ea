"""Priors with mass that floats cannot reach, and the fences in the tails of all priors."""

import math

import numpy as np
import pytest
import scipy.stats as st
from exact import LIMIT, mean_error
from scipy.special import betaln

import mcmc_mpi as mm
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.fences import set_fences

WIDE = [
    st.beta(0.05, 0.05),
    st.beta(0.001, 0.02, loc=-3, scale=3),
    st.gamma(0.01),
    st.chi2(0.02, loc=5),
    st.weibull_min(0.01),
    st.weibull_max(0.01),
    st.invgamma(0.001, scale=0.001),
    st.pareto(0.01),
    st.lognorm(100),
    st.loguniform(1e-100, 1e100),
    st.betaprime(0.02, 0.01),
    st.t(0.01),
]


def space_of(*given):
    priors = Priors(["x"] * len(given), given)
    space = unbounded.space_for(priors)
    set_fences(space, priors)
    return priors, space


@pytest.mark.parametrize("prior", WIDE, ids=lambda prior: prior.dist.name)
def test_prior_times_jacobian_is_a_whole_density_of_z(prior):
    priors, space = space_of(prior)
    z = np.linspace(space.low_fence, space.high_fence, 100_001)
    x, log_jacobian = unbounded.from_unbounded(space, z, z)
    assert (priors.lower < x).all() and (x < priors.upper).all()
    below = np.cumsum(np.exp(prior.logpdf(x[:, 0]) + log_jacobian)) * (z[1] - z[0])
    marks = unbounded.prior_quantiles(space, priors, [0.01, 0.5, 0.99])[:, 0]
    assert below[-1] == pytest.approx(1, abs=1e-3)
    assert np.interp(np.sort(marks), z[:, 0], below) == pytest.approx([0.01, 0.5, 0.99], abs=1e-3)


def test_an_edge_maps_back_to_a_draw_from_its_tail():
    priors, space = space_of(st.gamma(0.01))
    x = np.full((2_000, 1), priors.wide()[0][0].x)
    z, log_jacobian = unbounded.to_unbounded(space, x)
    assert st.kstest(np.log(x)[:, 0] - z[:, 0], st.expon(scale=100).cdf).pvalue > 1e-3
    back, slopes = unbounded.from_unbounded(space, z, z)
    assert (back == x).all() and slopes == pytest.approx(log_jacobian)


def test_ordinary_priors_have_no_edges():
    given = st.beta(0.5, 0.5), st.gamma(0.1), st.cauchy(), st.norm(0, 1e80), st.uniform(2e9, 0.1)
    assert not space_of(*given, (0, 1), (0, math.inf))[0].wide()


@pytest.mark.parametrize("sampler", ["auto", "tempering"])
def test_conjugate_posteriors_and_their_evidence(sampler):
    def counts(x):
        assert 0 < x[0] < 1 and 0 < x[1] < 1 and 1e-76 < x[2:].min() <= x[2:].max() < 1e76
        return 20 * math.log(x[0]) + 5 * math.log(x[1]) - 3 * x[2] - 1 / x[3]

    given = [st.beta(0.05, 0.05), st.beta(0.001, 0.001), st.gamma(0.01), st.invgamma(0.001)]
    exact = [st.beta(20.05, 0.05), st.beta(5.001, 0.001), st.gamma(0.01, 0, 1 / 4)]
    exact.append(st.invgamma(0.001, 0, 2))
    evidence = betaln(20.05, 0.05) - betaln(0.05, 0.05) + betaln(5.001, 0.001)
    evidence -= betaln(0.001, 0.001) + 0.01 * math.log(4) + 0.001 * math.log(2)
    result = mm.sample(mm.Model(counts, {"x": given}), sampler=sampler, seed=1, quiet=True)
    assert result.converged, result.warnings
    assert abs(result.log_evidence - evidence) < LIMIT * result.log_evidence_error < 0.1
    for j, marks in enumerate([(0.99, 1 - 1e-14), (1 - 1e-14,), (2e-75, 1e-9), (1e20, 9e74)]):
        for mark in marks:
            assert mean_error(result.draws[..., j] <= mark, exact[j].cdf(mark)) < LIMIT


@pytest.mark.parametrize(
    ("sampler", "power", "words"),
    [
        ("auto", -0.5, "still changes"),
        ("tempering", 0.005, "still changes"),
        ("dream", 0.05, "--sampler auto"),
        ("ram", 0.05, "--sampler auto"),
    ],
)
def test_what_cannot_be_right_is_not_converged(sampler, power, words):
    model = mm.Model(lambda x: power * math.log(x[0]), {"rate": st.gamma(0.01)})
    result = mm.sample(model, sampler=sampler, seed=1, quiet=True, draws=200)
    assert not result.converged and words in " ".join(result.warnings)


def test_a_wide_prior_is_no_bar_to_other_samplers_where_the_data_hold_the_chains():
    model = mm.Model(lambda x: 30 * math.log(x[0]), {"rate": st.gamma(0.01)})
    result = mm.sample(model, sampler="ram", seed=1, quiet=True)
    assert result.converged and mean_error(result["rate"], 30.01) < LIMIT


def test_fences_hold_calls_near_but_let_a_climb_go_far():
    priors, space = space_of(st.norm(), (0, math.inf))

    def leaps(start, end):
        one, other = np.array([start, 0.0]), np.array([end, 50.0])
        assert unbounded.is_leap(space, one, other) == unbounded.is_leap(space, other, one)
        return unbounded.is_leap(space, one, other)

    assert leaps(0, 7) and leaps(4, -7) and not leaps(-4, 6)
    way = np.geomspace(6, 400, 20)
    assert not any(map(leaps, way, way[1:]))
    set_fences(space, priors, np.array([[400.0, 0], [405, 0]]))
    assert not leaps(0, 410) and leaps(410, 415) and leaps(0, -7)
