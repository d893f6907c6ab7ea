"""Each move leaves its target exactly invariant, however poorly it is tuned."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
import scipy.stats as st
from exact import LIMIT, invariance_error, mean_error

import mcmc_mpi as mm
from mcmc_mpi.lanes.streams import key_stream, normal_pair, seed_streams, uniform
from mcmc_mpi.samplers import SAMPLERS
from mcmc_mpi.samplers.auto import Auto
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.blend import around_normal
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.engine import MoveSampler, begin_round
from mcmc_mpi.samplers.moves.contract import NOTHING, POINT
from mcmc_mpi.samplers.tracks import Recipe
from tests.samplers.emulators import random_emulator, warp_of

CHAINS = 8_000
ONE, TWO = (0.97,), (0.7, 0.45)  # Emulators, by their shares.
PRIORS = {
    "a": st.norm(),
    "b": st.gamma(2),
    "c": st.beta(2, 3),
    "d": st.expon(),
    "e": (-np.inf, np.inf),
}


@numba.njit
def bent(x):
    return -0.5 * (x[4] - x[0] * x[1]) ** 2


def exact_draws(seed):
    random = np.random.default_rng(seed)
    x = np.column_stack([PRIORS[name].rvs(CHAINS, random_state=random) for name in "abcd"])
    return np.column_stack([x, random.normal(x[:, 0] * x[:, 1])])


def error_after_steps(sampler="auto"):
    """The chains start at exact draws."""
    first, options = exact_draws(0), {"warmup": 0, "draws": 1, "thin": 22, "seed": 1, "quiet": True}
    last = mm.sample(mm.Model(bent, PRIORS), sampler=sampler, initial=first, **options).draws[:, 0]
    assert (last != first).any(axis=1).mean() > 0.5
    return invariance_error(*(np.column_stack([x, bent(x.T)]) for x in (last, exact_draws(1))))


def use_a_poor_mixture(monkeypatch, options, block, change=lambda state: None):
    start = Auto.start

    def start_poorly(self, state):
        upcoming, recipe = start(self, state), state[Recipe]
        recipe.space[3].kind = unbounded.ROOT_ABOVE
        z = unbounded.to_unbounded(recipe.space, state[Walkers].x[:, 0])[0]
        factor = np.linalg.cholesky(np.cov(z.T))
        means = z.mean(axis=0) + np.outer([-0.4, 0.5], z.std(axis=0))
        factors = np.stack([0.7 * factor, 1.2 * factor])
        mixture = Mixture(np.array([0.3, 0.7]), means, factors, np.array([3.0, 12]))
        state[Proposals].tables.put(0, mixture)
        recipe.shares[0] = np.isin(range(len(self.menu)), options) / len(options)
        recipe.span.block = block
        change(state)
        begin_round(state, 0, 0)
        return upcoming

    monkeypatch.setattr(Auto, "start", start_poorly)


@pytest.mark.parametrize(
    ("options", "block"), [([0], 1), ([1], 1), ([3], 1), ([1], 4), ([2], 2), ([0, 1, 3], 3)]
)
def test_the_moves_on_a_mixture_are_invariant(monkeypatch, options, block):
    use_a_poor_mixture(monkeypatch, options, block)
    assert error_after_steps() < LIMIT


@pytest.mark.parametrize(("options", "block"), [([0], 1), ([1], 1), ([1], 4)])
def test_refusing_leaps_keeps_them_invariant(monkeypatch, options, block):
    def fence_one(state):
        axis = state[Recipe].space[0]
        axis.low_fence, axis.high_fence, axis.low_stride, axis.high_stride = -0.5, 0.2, 0.6, 0.4

    use_a_poor_mixture(monkeypatch, options, block, fence_one)
    assert error_after_steps() < LIMIT


def wrong_weight(state):
    """The first component's density no longer matches the chance of drawing from it."""
    state[Proposals].tables.components.log_constant[0, 0] += 1.5


def wrong_temperature(state):
    state[Recipe].betas[0] = 0.7


def moving_centre(state):
    """Each step of a block starts from the present point, with the block's random numbers."""
    state[Recipe].options.needs = POINT


@pytest.mark.parametrize(
    ("option", "block", "damage"),
    [(0, 1, wrong_weight), (1, 1, wrong_temperature), (1, 8, moving_centre)],
)
def test_a_broken_kernel_fails(monkeypatch, option, block, damage):
    use_a_poor_mixture(monkeypatch, [option], block, damage)
    assert error_after_steps() > LIMIT


def add_emulators(state, shares):
    """Poor ones, which take those shares of the proposal in turn."""
    proposals, random = state[Proposals], np.random.default_rng(0)
    mixture, around = proposals.tables.get(0), around_normal(len(PRIORS), 0.3)
    (centre, factor), warps = mixture.envelope(), [-1] * len(mixture.weights)
    for place, share in enumerate(shares):
        random_emulator(random, centre, 0.8 * factor).put(warp_of(proposals, place))
        mixture = mixture.joined(around, share)
        warps += [place] * len(around.weights)
    proposals.tables.put(0, mixture, np.array(warps))


@pytest.mark.parametrize(
    ("options", "block", "shares"),
    [
        ([0], 1, ONE),
        ([1], 1, ONE),
        ([1], 4, ONE),
        ([0], 1, TWO),
        ([1], 1, TWO),
        ([0, 1, 3], 3, TWO),
    ],
)
def test_the_moves_through_emulators_are_invariant(monkeypatch, options, block, shares):
    use_a_poor_mixture(monkeypatch, options, block, lambda state: add_emulators(state, shares))
    assert error_after_steps() < LIMIT


def wrong_jacobian(warp):
    warp.coordinates.log_volume[0] += 3


def wrong_inverse(warp):
    warp.inverse[:] *= 1.15


@pytest.mark.parametrize(
    ("option", "block", "damage"), [(0, 1, wrong_jacobian), (1, 4, wrong_inverse)]
)
def test_a_broken_warp_fails(monkeypatch, option, block, damage):
    def change(state):
        add_emulators(state, TWO)
        damage(warp_of(state[Proposals], 1))

    use_a_poor_mixture(monkeypatch, [option], block, change)
    assert error_after_steps() > LIMIT


class Stretching(NamedTuple):
    """Multiplies one parameter by a random factor, whose Jacobian is the correction."""

    power: float

    def propose(self, turn):
        for j in range(len(turn.z)):
            turn.trial[j] = turn.z[j]
        log_factor = normal_pair(turn.stream)[0]
        turn.trial[int(turn.setting)] *= np.exp(log_factor)
        return self.power * log_factor


class Stepping(NamedTuple):
    size: float

    def propose(self, turn):
        for j in range(len(turn.z)):
            turn.trial[j] = turn.z[j] + self.size * (uniform(turn.stream) - 0.5)
        return 0.0


class Mixed(MoveSampler):
    menu = ((0, 1.0), (0, 3.0), (1, 0.0))
    power = 1.0

    def moves(self, state):
        return Stretching(self.power), Stepping(0.7)


def test_a_users_moves_can_be_mixed_and_their_correction_counts(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "mixed", f"{__name__}:Mixed")
    assert error_after_steps("mixed") < LIMIT
    monkeypatch.setattr(Mixed, "power", 0.0)
    assert error_after_steps("mixed") > LIMIT


class Fresh(NamedTuple):
    sd: float

    needs = NOTHING

    def propose(self, turn):
        for j in range(len(turn.z)):
            turn.trial[j], turn.origin[j] = self.sd * normal_pair(turn.stream)[0], 0.0
        return 0.0

    def log_base(self, rung, z, scratch):
        total = 0.0
        for value in z:
            total -= 0.5 * (value / self.sd) ** 2
        return total


class TwoWidths(MoveSampler):
    def moves(self, state):
        return Fresh(0.9), Fresh(2.0)


def test_two_moves_of_one_kind_have_their_own_bases(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "widths", f"{__name__}:TwoWidths")
    model = mm.Model(lambda x: -x @ x / 2, {"x": [(-9, 9)] * 3})
    draws = mm.sample(model, sampler="widths", draws=2_000, seed=1, quiet=True).draws
    assert max(mean_error(draws[..., j] ** 2, 1) for j in range(3)) < LIMIT


@numba.njit
def first_numbers(keys):
    """(chain, step, rung, purpose, number)"""
    found, stream = np.empty((len(keys), 2_000, 2, 4, 2)), np.empty(4, np.uint64)
    for chain, step, rung, purpose in np.ndindex(found.shape[:4]):
        key_stream(stream, keys[chain], step, rung, purpose)
        found[chain, step, rung, purpose] = uniform(stream), uniform(stream)
    return found


def test_keyed_streams_are_uniform_and_unrelated_to_their_neighbours():
    numbers = first_numbers(seed_streams(1, 4))
    assert len(np.unique(numbers)) == numbers.size
    assert st.kstest(numbers.ravel(), "uniform").pvalue > 1e-4
    for axis in range(numbers.ndim):
        scores = np.moveaxis(st.norm.ppf(numbers), axis, 0)
        products = scores[1:] * scores[:-1]
        assert abs(products.mean()) * np.sqrt(products.size) < LIMIT
