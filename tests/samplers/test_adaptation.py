"""The parts of warm-up, and its phases, reached without a run."""

import itertools
import math

import numpy as np
import pytest
from exact import LIMIT
from hypothesis import given, settings
from hypothesis import strategies as some

import mcmc_mpi as mm
from mcmc_mpi.lanes.streams import seed_streams
from mcmc_mpi.model.evaluator import Evaluator
from mcmc_mpi.model.target import evaluate_places
from mcmc_mpi.samplers import dream, sampler_class, tuning
from mcmc_mpi.samplers.adaptation import annealing, ladder_warmup, shares
from mcmc_mpi.samplers.adaptation.climb import climb
from mcmc_mpi.samplers.adaptation.evidence import Estimate, importance
from mcmc_mpi.samplers.adaptation.exploration import Explorer
from mcmc_mpi.samplers.adaptation.rescue import rescue
from mcmc_mpi.samplers.adaptation.search import Search, climb_calls
from mcmc_mpi.samplers.adaptation.warmup import Phase, Progress, WarmUp
from mcmc_mpi.samplers.contract import Problem, Stretch, Values, Walkers
from mcmc_mpi.samplers.density.importance import effective_size, normalised
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.unbounded import plain_space
from mcmc_mpi.samplers.state import records
from mcmc_mpi.samplers.tracks import Ratios, Score


class Bench:
    """A sampler and its state, driven by hand."""

    def __init__(self, function, sampler="auto", d=3, chains=16, spread=5.0):
        model = mm.Model(function, {"x": [(-20, 20)] * d})
        self.problem = Problem(model.priors, model.names, 0, chains, seed=1)
        self.sampler = sampler_class(sampler)(self.problem)
        self.state, self.step, self.batches = self.sampler.allocate(), 0, []
        self.evaluator = Evaluator(model, None, chains, link=False)
        self.evaluator.begin(reject=False, seconds=math.inf)
        self.walkers = walkers = self.state[Walkers]
        walkers.stream[:] = seed_streams(1, chains)
        walkers.x[:, 0] = np.random.default_rng(1).normal(0, spread, (chains, d))
        for own, new in zip(walkers.values(), self.evaluate(walkers.x[:, 0]), strict=True):
            own[:] = new
        self.round = self.sampler.start(self.state)

    def evaluate(self, points, derived=False):
        target, found = self.evaluator.target, np.empty((2, len(points)))
        self.batches.append(len(points))
        for place, x in enumerate(points):
            target.x[:, 0] = x
            evaluate_places(target, 1)
            found[:, place] = target.log_prior[0], target.log_likelihood[0]
        return Values(*found, np.empty((len(points), 0)))

    def advance(self):
        steps = self.round.steps
        stretch = Stretch(self.step, steps, steps + 1, 1, np.empty((len(self.walkers.x), 1, 1)), 0)
        self.sampler.advance(self.state, self.evaluator.target, stretch)
        self.step += steps

    def next_round(self):
        if self.round.steps:
            self.advance()
        self.round = self.sampler.adapt(self.state, self.step, self.evaluate)

    def phases(self, part):
        """Those that warm-up goes through. `part` finds the state's record of them."""
        seen = [part(self.state).phase]
        while not self.round.keep:
            self.next_round()
            seen.append(part(self.state).phase)
        return [phase for phase, _ in itertools.groupby(seen)]

    def warm_up(self):
        return WarmUp(self.problem, self.state, self.step)


def narrow(x):
    return -50 * x @ x


def with_a_hidden_mode(x):
    return np.logaddexp(-0.5 * np.sum((x + 5) ** 2), 3 * math.log(2) - 2 * np.sum((x - 5) ** 2))


@pytest.mark.parametrize(
    ("sampler", "part", "phases"),
    [
        ("tempering", lambda state: state[ladder_warmup.LadderProgress], [*ladder_warmup.Phase]),
        ("dream", lambda state: state[dream.Archive].pace, [*dream.Phase]),
    ],
)
def test_warm_up_goes_through_its_phases_in_order(sampler, part, phases):
    assert Bench(narrow, sampler).phases(part) == phases


@pytest.mark.parametrize("rugged", [False, True])
def test_auto_fits_early_in_its_search_and_anneals_only_on_rugged_ground(monkeypatch, rugged):
    if rugged:
        monkeypatch.setattr(Explorer, "is_rugged", True)
    opening = [Phase.SEARCHING, Phase.FITTING, Phase.SEARCHING] + [Phase.ANNEALING] * rugged
    phases = Bench(narrow).phases(lambda state: state[Progress])
    assert phases == [*opening, Phase.FITTING, Phase.SAMPLING]


def test_annealing_cools_part_of_the_way_and_narrows_the_mixture(monkeypatch):
    monkeypatch.setattr(Explorer, "is_rugged", True)
    bench = Bench(narrow)
    while bench.state[Progress].phase != Phase.ANNEALING:
        bench.next_round()
    before = bench.warm_up().learner.mixture.spreads()
    bench.next_round()
    warm_up = bench.warm_up()
    assert warm_up.progress.phase == Phase.ANNEALING and 0 < warm_up.beta < 0.01
    assert (warm_up.learner.mixture.spreads() < 0.6 * before).all()


def searching(function, centre):
    bench = Bench(function, spread=1)
    bench.walkers.x[:, 0] += centre
    bench.walkers.values().log_likelihood[:] = bench.evaluate(bench.walkers.x[:, 0]).log_likelihood
    known = Mixture.single(np.full(3, centre), np.eye(3), 30)
    search = Search(known, plain_space(bench.problem.priors), bench.walkers)

    def peaks_from(starts):
        heights = sum(bench.evaluate(starts)[:2])
        bench.batches.clear()
        with np.errstate(all="ignore"):
            return search.peaks((starts, heights), bench.evaluate, np.random.default_rng(0))

    return bench, peaks_from


@pytest.mark.parametrize("roughness", [0, 1])
def test_scouts_find_a_new_mode_once_and_in_batches(roughness):
    def rough(x):
        return with_a_hidden_mode(x) + roughness * math.sin(1e4 * x.sum())

    bench, peaks_from = searching(rough, -5.0)
    peaks = peaks_from(np.random.default_rng(0).uniform(-15, 15, (40, 3)))
    np.testing.assert_allclose(peaks.z, [[5, 5, 5]], atol=0.7)
    assert max(bench.batches) == 40 * 4 and len(bench.batches) <= climb_calls(3) / 2 + 3


def test_the_far_end_of_a_curved_ridge_is_no_mode():
    def curved(x):
        return -abs(x[0]) / 6 - 2 * (x[1] - x[0] ** 2 / 12) ** 2 - 0.5 * x[2] ** 2

    assert not len(searching(curved, 0.0)[1](np.tile([15.0, 18.75, 0], (4, 1))).z)


def test_scouts_find_a_spike_inside_a_mode():
    def spiked(x):
        return np.logaddexp(-0.5 * x @ x, 10 - 500 * np.sum((x - 1) ** 2))

    starts = np.tile([1.03, 1, 0.98], (8, 1))
    assert len(searching(spiked, 0.0)[1](starts).z) == 1


@settings(derandomize=True, deadline=None, max_examples=20)
@given(some.integers(1, 6), some.integers(0, 999), some.floats(-3, 3))
def test_a_climb_reaches_the_top_of_a_quadratic_from_any_first_step(d, seed, log_size):
    random = np.random.default_rng(seed)
    root = np.linalg.qr(random.normal(size=(d, d)))[0] * random.uniform(0.5, 2, d)

    def heights_at(z, _=None):
        return -0.5 * np.square(z @ root).sum(axis=-1)

    starts, factors = random.normal(0, 30, (3, d)), np.tile(10**log_size * np.eye(d), (3, 1, 1))
    begun = starts, heights_at(starts)
    z, heights = climb(heights_at, begun, factors, 300, lambda _, z, height: height > -0.1, random)
    assert (heights > -0.1).all()
    np.testing.assert_allclose(heights, heights_at(z))


def test_a_cooling_step_keeps_the_share_asked_for():
    slopes = 1e12 * np.random.default_rng(0).normal(size=5000)
    beta = annealing.next_beta(0, np.ones(5000), slopes, 0.5)
    assert effective_size(normalised(beta * slopes)) / 5000 == pytest.approx(0.5, abs=0.03)


def test_resampling_gives_each_chain_its_due_within_one_copy():
    walkers = Bench(narrow, chains=200).walkers
    before = walkers.values().log_likelihood.copy()
    annealing.resample(walkers, 1e-3, np.random.default_rng(0))
    copies = (walkers.values().log_likelihood == before[:, None]).sum(axis=1)
    assert (np.abs(copies - 200 * normalised(1e-3 * before)) < 1).all()
    np.testing.assert_array_equal(walkers.values().log_likelihood, [*map(narrow, walkers.x[:, 0])])


def test_only_chains_far_below_are_rescued_and_they_keep_their_streams():
    walkers, sizes = Bench(narrow, chains=4).walkers, np.arange(4.0)
    walkers.values().log_likelihood[:], streams = [0, -10, -500, 0], walkers.stream.copy()
    assert rescue(walkers, np.random.default_rng(0), sizes)
    assert sizes[[0, 1, 3]].tolist() == [0, 1, 3] and sizes[2] != 2
    assert (walkers.x[2] == walkers.x[int(sizes[2])]).all() and (walkers.stream == streams).all()
    assert not rescue(walkers, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("independent", "chains", "blocked"), [(0.6, 4, True), (0.6, 256, False), (0.001, 4, False)]
)
def test_local_steps_go_in_blocks_only_where_that_helps_and_costs_little(
    independent, chains, blocked
):
    scores, sizes = records(Score, 9), np.array([1, *tuning.LOCAL_SIZES])
    scores.tried, scores.accepted = 1000, 1000 * independent**sizes
    scores.progress = scores.accepted * (1 - np.sqrt(1 - sizes**2))
    found = shares.share_by_progress(scores, learning=False)
    assert found.sum() == pytest.approx(1)
    assert (shares.block_length(scores, found, chains) > 1) == blocked


def test_importance_sums_of_unlike_scales_give_the_mean_weight():
    logs, ratios = 900 + np.random.default_rng(0).normal(size=(4, 500)), records(Ratios, 5)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    ratios.drawn[:4], ratios.log_unit[:4] = 500, logs.max(axis=1)
    ratios.total[:4], ratios.squares[:4] = weights.sum(axis=1), (weights**2).sum(axis=1)
    value, error = importance(ratios).evidence
    assert abs(value - 900.5) < LIMIT * error < 0.2
    assert Estimate(1, 1).pooled(Estimate(6, 2)) == pytest.approx((2, math.sqrt(0.8)))
