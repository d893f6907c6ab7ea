"""`dream` against exact answers."""

import math

import numba
import numpy as np
import pytest
from exact import LIMIT, invariance_error, mean_error
from hypothesis import given, settings
from hypothesis import strategies as some

import mcmc_mpi as mm
from mcmc_mpi.lanes.streams import seed_streams
from mcmc_mpi.samplers import dream
from mcmc_mpi.samplers.engine import begin_round
from mcmc_mpi.samplers.moves.contract import Turn, propose
from mcmc_mpi.samplers.moves.snooker import Snooker
from mcmc_mpi.samplers.tracks import Recipe

REAL = (-math.inf, math.inf)


@numba.njit
def chained(x, data):
    """Normal, with a correlation of 0.8 between neighbours."""
    total = (x[0] / data.scales[0]) ** 2
    for j in range(1, len(x)):
        total += (x[j] / data.scales[j] - 0.8 * x[j - 1] / data.scales[j - 1]) ** 2 / 0.36
    return -0.5 * total, x[0] + 1


def model_of(scales, prior=REAL):
    data = {"scales": np.array(scales, float)}
    return mm.Model(chained, {"x": [prior] * len(scales)}, data=data, derived={"shifted": ()})


def run(model, **options):
    return mm.sample(model, sampler="dream", seed=1, quiet=True, **options)


def exact_draws(count, d, seed):
    covariance = 0.8 ** np.abs(np.subtract.outer(range(d), range(d)))
    return np.random.default_rng(seed).multivariate_normal(np.zeros(d), covariance, count)


def worst_error(z):
    z = np.vstack(np.split(z[:, z.shape[1] % 2 :], 2, axis=1))  # For one chain.
    products = [mean_error(z[..., j] * z[..., j - 1], 0.8) for j in range(1, z.shape[-1])]
    moments = [mean_error(z[..., j] ** k, k - 1) for j in range(z.shape[-1]) for k in (1, 2)]
    return max(products + moments)


def only_one_option(monkeypatch, option, screened):
    start = dream.Dream.start

    def start_with_it(self, state):
        upcoming = start(self, state)
        state[Recipe].shares[0] = (np.arange(len(self.menu)) == option) + 1e-30
        # A poor fit, on purpose.
        state[dream.Archive].screen[:] = screened * np.vstack([np.full(5, 0.7), np.eye(5)])
        begin_round(state, 0, 0)
        return upcoming._replace(steps=None)

    monkeypatch.setattr(dream.Dream, "start", start_with_it)


@pytest.mark.parametrize("option", [0, 2, 3, 7, 8, 9, 10])
@pytest.mark.parametrize("screened", [False, True])
def test_each_move_leaves_the_target_invariant(option, screened, monkeypatch):
    only_one_option(monkeypatch, option, screened)
    starts = exact_draws(4000, 5, 1)
    moved = run(model_of([1] * 5), initial=starts, warmup=0, draws=1, thin=30).draws[:, 0]
    assert (moved != starts).any(axis=1).mean() > 0.5
    assert invariance_error(moved, exact_draws(40_000, 5, 2)) < LIMIT


@pytest.mark.parametrize(("power", "right"), [(4, True), (5, False), (2, False), (0, False)])
def test_the_snooker_factor_must_be_the_distance_to_the_power_d_less_1(power, right):
    move = Snooker(exact_draws(50, 5, 3), np.zeros((1, 5)), np.geomspace(0.5, 2, 5))
    generator, stream = np.random.default_rng(4), seed_streams(1, 1)[0]
    x, trials = generator.normal(size=(3000, 5)), np.empty((3000, 5))
    for _ in range(25):
        factors = power / 4 * snooker_for_each(move, stream, x, trials)
        rise = factors + 0.5 * ((x * x).sum(axis=1) - (trials * trials).sum(axis=1))
        taken = np.log(generator.random(len(x))) < rise
        x[taken] = trials[taken]
    assert (invariance_error(x, generator.normal(size=(30_000, 5))) < LIMIT) == right


@numba.njit
def snooker_for_each(move, stream, x, trials):
    factors = np.empty(len(x))
    for i in range(len(x)):
        turn = Turn(0, 0, 0.0, 1, stream, stream, x[i], trials[i], x[i], x[i])
        factors[i] = propose((move,), 0, (turn,))
    return factors


@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ([1], {}),
        ([1] * 12, {}),
        ([1e-20, 1e20, 1], {}),
        ([1] * 3, {"chains": 1}),
        ([1e-6] * 3, {"initial": [0, 0, 0]}),
        ([1] * 3, {"warmup": 0}),
    ],
)
def test_it_converges_to_the_right_moments(scales, options):
    result = run(model_of(scales), **options)
    assert result.converged
    assert worst_error(result.draws / scales) < LIMIT


def test_draws_are_chain_states_with_their_own_density_and_derived_values():
    result = run(model_of([1] * 3, (-1, 3)), warmup=300, draws=500)
    z = result.draws
    moved = (np.diff(z, axis=1) != 0).any(axis=2).mean()
    error = math.sqrt(moved * (1 - moved) / z[..., 0].size)
    assert moved == pytest.approx(result.statistics["acceptance"], abs=LIMIT * error)
    assert 0.1 < moved < 0.7
    squares = z[..., 0] ** 2 + ((z[..., 1:] - 0.8 * z[..., :-1]) ** 2).sum(axis=-1) / 0.36
    np.testing.assert_allclose(result["lp"], -0.5 * squares - 3 * math.log(4))
    np.testing.assert_array_equal(result["shifted"], z[..., 0] + 1)


def test_crossover_learns_to_move_correlated_parameters_together():
    shares = run(model_of([1] * 8), warmup=3000, draws=10).statistics["crossover_shares"]
    assert shares[-1] == max(shares)


def test_first_draws_from_far_away_are_not_called_converged():
    result = run(model_of([0.01] * 3, (-10, 10)), warmup=0, draws=20_000)
    assert result.draws.std() > 0.02
    assert not result.converged
    assert any("longer --warmup" in warning for warning in result.warnings)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(some.integers(1, 4), some.integers(1, 600), some.integers(0, 150), some.integers(1, 4))
def test_thinning_and_length_do_not_change_the_chains(d, chains, warmup, thin):
    model, options = model_of([1] * d), {"chains": chains, "warmup": warmup}
    every = run(model, draws=15 * thin + 7, **options).draws
    thinned = run(model, draws=15, thin=thin, **options).draws
    np.testing.assert_array_equal(thinned, every[:, thin - 1 :: thin][:, :15])
