"""Good chains pass, each kind of trouble is named, and the advice on draws is about right."""

import numpy as np
import pytest

from mcmc_mpi.analysis.verdict import assess
from mcmc_mpi.findings import Incident, Report, Tally
from tests.analysis.runs import correlated, stored_run

GOOD = correlated(16, 1000, 0.5)


def judge(draws=GOOD, /, **status):
    assessment = assess(stored_run({"x": draws}, **status))
    return assessment, " ".join(assessment.warnings)


def test_good_chains_converge_whatever_is_derived():
    assessment = assess(stored_run({"x": GOOD}, {"trend": GOOD.cumsum(axis=1)}))
    assert (assessment.converged, assessment.warnings, assessment.shortfall) == (True, [], 1)
    assert assessment.min_ess_bulk == pytest.approx(16_000 / 3, rel=0.15)


@pytest.mark.parametrize(
    ("draws", "status", "words"),
    [
        (GOOD, {"complete": False}, "same command"),
        (GOOD, {"complete": False, "draws": 0}, "no draws"),
        (GOOD, {"report": Report(warnings=["Few round trips."])}, "Few round trips."),
        (GOOD, {"ess_wanted": 20_000, "capped": True}, "cap"),
        (GOOD[:, :3], {}, "too few"),
        (GOOD[:2, :300], {}, "--draws"),
        (GOOD + 5 * (np.arange(16) % 2)[:, None], {}, "--sampler tempering"),
        (GOOD * (1 + 2 * (np.arange(16) % 2))[:, None], {}, "disagree on x"),
        (GOOD.cumsum(axis=1), {}, "proper"),
        (np.ones((4, 1000)), {}, "hardly move"),
        (np.repeat(GOOD[:, :1], 1000, axis=1), {}, "disagree"),
        (GOOD + np.inf, {}, "not finite"),
    ],
)
def test_trouble_is_named(draws, status, words):
    assessment, text = judge(draws, **status)
    assert not assessment.converged
    assert words in text
    assert 1 <= assessment.shortfall < 20
    assert not assessment.hopeless


def test_one_chain_is_judged_by_its_halves():
    chain = correlated(1, 5000, 0.5)
    assessment, text = judge(chain)
    assert assessment.converged
    assert "--chains" in text
    assert not judge(chain + (np.arange(5000) > 2500))[0].converged


@pytest.mark.parametrize("seed", range(5))
def test_many_short_chains_pass_where_plain_r_hat_cannot(seed):
    draws = correlated(1000, 60, 0.6, seed)
    assessment, _ = judge(draws)
    assert assessment.parameters["x"].r_hat > 1.04
    assert assessment.converged
    assert not judge(draws[:32])[0].converged


@pytest.mark.parametrize("chains", [100, 2000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x, chain, time: x + 6 * (chain % 2),
        lambda x, chain, time: x + 6 * (chain % 100 == 0),
        lambda x, chain, time: x * (1 + 2 * (chain % 2)),
        lambda x, chain, time: x + 0.7 * time,
        lambda x, chain, time: x * (1 + time),
        lambda x, chain, time: 0.05 * x + np.sin(chain),
    ],
    ids=["modes", "strays", "widths", "drift", "spreading", "frozen"],
)
def test_many_bad_chains_do_not_pass(chains, spoil):
    draws = correlated(chains, 100, 0.5)
    assert judge(draws)[0].converged
    assert not judge(spoil(draws, np.arange(chains)[:, None], np.linspace(0, 1, 100)))[0].converged


@pytest.mark.parametrize(("correlation", "wanted"), [(0.5, 10_000), (0.9, 2000), (0.9, 400)])
def test_following_the_shortfall_needs_few_checks_and_wastes_little(correlation, wanted):
    lengths, checks = [], []
    for seed in range(5):
        draws, length, count = correlated(16, 10_000, correlation, seed), 200, 1
        while not (assessment := judge(draws[:, :length], ess_wanted=wanted)[0]).converged:
            length, count = round(length * assessment.shortfall), count + 1
        lengths.append(length)
        checks.append(count)
    # R-hat falls to 1.01 at an ESS of about 100 a chain.
    needed = max(wanted / 16, 100) * (1 + correlation) / (1 - correlation)
    assert np.median(lengths) < 1.3 * needed
    assert np.median(checks) <= 4


@pytest.mark.parametrize(
    ("nans", "failures", "converged", "hopeless"),
    [(1, 1, True, False), (60, 60, False, False), (1, 500, False, True)],
)
def test_lost_calls_are_always_named(nans, failures, converged, hopeless):
    incidents = [
        Incident("nan", 0, [9.0]),
        Incident("nan", 0, [1.5], warmup=False),
        Incident("failure", 1, [2.5], "ValueError: \x1b[2Jdry", warmup=False),
    ]
    assessment, text = judge(after_warmup=Tally(10_000, nans, failures), incidents=incidents)
    assert (assessment.converged, assessment.hopeless) == (converged, hopeless)
    assert all(words in text for words in ("NaN", "x=1.5", "x=2.5", "dry"))
    assert text.isprintable()


@pytest.mark.parametrize(
    ("at_prior", "words"),
    [
        (Tally(200, 90, 10), "about 50% of the prior (100 of 200"),
        (Tally(100), "probably less than 3% of the prior"),
        (Tally(), "unknown share"),
    ],
)
def test_lost_calls_in_warm_up_are_named_but_no_bar(at_prior, words):
    assessment, text = judge(in_warmup=Tally(100, 50, 10), at_prior=at_prior)
    assert assessment.converged and words in text and "cannot tell" in text
