"""The frozen kernel of `auto` leaves its target exactly invariant, whatever the mixture."""

import numba
import numpy as np
import pytest
import scipy.stats as st

import mcmc_mpi as mm
from mcmc_mpi.samplers import moves, unbounded
from mcmc_mpi.samplers.auto import kernel
from mcmc_mpi.samplers.auto.sampler import Auto
from mcmc_mpi.samplers.mixture import LOG_CONSTANT, Mixture
from tests.samplers.exact import LIMIT, invariance_error

CHAINS = 8_000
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


def error_after_steps(monkeypatch, level, damage=None):
    """Start at exact draws, under a poor mixture, with one step size."""
    start = Auto.start

    def start_poorly(self, state):
        upcoming, shared = start(self, state), state.shared
        shared["space"][3, unbounded.KIND] = unbounded.ROOT_ABOVE
        z = unbounded.to_unbounded(shared["space"], state.chains["x"])[0]
        state.chains["point"][:, moves.Z :] = z
        factor = np.linalg.cholesky(np.cov(z.T))
        means = z.mean(axis=0) + np.outer([-0.4, 0.5], z.std(axis=0))
        factors = np.stack([0.7 * factor, 1.2 * factor])
        Mixture(np.array([0.3, 0.7]), means, factors, np.array([3.0, 12])).pack(shared["table"])
        shared["shares"][:] = np.arange(len(kernel.SIZES)) == level
        return upcoming

    monkeypatch.setattr(Auto, "start", start_poorly)
    if damage:
        monkeypatch.setattr(kernel, "advance", damage)
    first = exact_draws(0)
    result = mm.sample(
        mm.Model(bent, PRIORS), initial=first, warmup=0, draws=1, thin=12, seed=1, quiet=True
    )
    last = result.draws[:, 0]
    assert (last != first).any(axis=1).mean() > 0.5
    return invariance_error(*(np.column_stack([x, bent(x.T)]) for x in (last, exact_draws(1))))


@pytest.mark.parametrize("level", [0, 1, 3])
def test_each_move_is_invariant(monkeypatch, level):
    assert error_after_steps(monkeypatch, level) < LIMIT


def wrong_weight(proposal):
    """The first component's density no longer matches the chance of drawing from it."""
    table = proposal.table.copy()
    table[0, LOG_CONSTANT] += 1.5
    return proposal._replace(table=table)


def wrong_temperature(proposal):
    return proposal._replace(plan=proposal.plan * [0.7, 1, 1, 1])


@pytest.mark.parametrize(("level", "damage"), [(0, wrong_weight), (1, wrong_temperature)])
def test_a_broken_kernel_fails(monkeypatch, level, damage):
    advance = kernel.advance

    def broken(chains, proposal, *rest):
        advance(chains, damage(proposal), *rest)

    assert error_after_steps(monkeypatch, level, broken) > LIMIT
