"""The rungs as rank 0 sees them between rounds: their states, temperatures and proposals."""

import math
from typing import Self

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, Ints
from mcmc_mpi.samplers.contract import Problem, State
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.mixture_fit import defended
from mcmc_mpi.samplers.moves import LOG_JACOBIAN, LOG_LIKELIHOOD, LOG_PRIOR, Z
from mcmc_mpi.samplers.tempering.kernel import BETA, CENTRE, FRESH_SHARE, RUNGS, SCALE, TABLE
from mcmc_mpi.samplers.unbounded import space_for, to_unbounded

BY_SLOT = "points", "xs", "deriveds", "last_end"


def show_posterior_rung(chains: Arrays, shared: Arrays) -> None:
    cold = np.arange(len(chains["x"])), chains["order"][:, shared["span"][RUNGS] - 1]
    chains["x"][:], chains["derived"][:] = chains["xs"][cold], chains["deriveds"][cold]
    point = chains["points"][cold]
    chains["log_prior"][:], chains["log_likelihood"][:] = point[:, [LOG_PRIOR, LOG_LIKELIHOOD]].T


def log_target(points: Floats, beta: float) -> Floats:
    """In the unbounded coordinates."""
    return points[..., LOG_PRIOR] + points[..., LOG_JACOBIAN] + beta * points[..., LOG_LIKELIHOOD]


def even_betas(betas: Floats, refusals: Floats, rungs: int) -> tuple[Floats, Ints]:
    """Inverse temperatures that share out the refused swaps equally, and the nearest old rungs."""
    barrier = np.append(0, np.cumsum(refusals + 1e-6))
    places = np.interp(np.linspace(0, barrier[-1], rungs), barrier, np.arange(len(betas)))
    geometric = np.exp(np.interp(places, np.arange(1, len(betas)), np.log(betas[1:])))
    return np.where(places < 1, places * betas[1], geometric), np.rint(places).astype(np.int64)


class Ladder:
    """A view of the state, in which every row's state is in the slot of the same number."""

    def __init__(self, state: State) -> None:
        self.chains, self.shared, self.private = state.chains, state.shared, state.private
        self.rows, self.tables = self.shared["rows"], self.shared["tables"]
        self.room = len(self.private["counts"])  # The rows from here on are scouts.
        self.most_components = self.tables.shape[1] - 2
        order = self.chains["order"][:, : self.rungs]
        for name in BY_SLOT:
            array = self.chains[name]
            array[:, : self.rungs] = array[np.arange(len(order))[:, None], order]
        self.chains["order"][:] = np.arange(len(self.rows))

    @classmethod
    def started(cls, problem: Problem, state: State) -> Self:
        """Two rungs, the prior and the posterior, both at the chains' starts."""
        chains, space, priors = state.chains, state.shared["space"], problem.priors
        space[:] = space_for(priors)
        points = chains["points"][:, :2].swapaxes(0, 1)
        points[..., Z:], points[..., LOG_JACOBIAN] = to_unbounded(space, chains["x"])
        points[..., LOG_PRIOR] = chains["log_prior"]
        points[..., LOG_LIKELIHOOD] = chains["log_likelihood"]
        chains["xs"][:, :2] = chains["x"][:, None]
        chains["deriveds"][:, :2] = chains["derived"][:, None]
        chains["sizes"][:] = 0.3

        x = priors.quantiles(np.outer([1e-9, 0.16, 0.5, 0.84, 1 - 1e-9], np.ones(len(priors))))
        inside = np.nextafter(priors.lower, math.inf), np.nextafter(priors.upper, -math.inf)
        lowest, low, centre, high, highest = to_unbounded(space, np.clip(x, *inside))[0]
        fences = np.minimum(lowest, highest), np.maximum(lowest, highest)
        state.shared["prior"][:] = centre, np.abs(high - low) / 2, *fences
        ladder = cls(state)
        ladder.shared["span"][RUNGS] = 2
        ladder.rows[:2, BETA], ladder.rows[:2, FRESH_SHARE] = (0, 1), (0.8, 0.1)
        ladder.rows[:, TABLE] = ladder._table_numbers(2)
        for rung in range(2):
            ladder.publish(rung, ladder._prior())
        return ladder

    @property
    def rungs(self) -> int:
        return int(self.shared["span"][RUNGS])

    @property
    def betas(self) -> Floats:
        return self.rows[: self.rungs, BETA]

    def _prior(self) -> Mixture:
        centre, scale = self.shared["prior"][[CENTRE, SCALE]]
        return Mixture.single(centre, np.diag(scale), 10 + 4 * len(centre))

    def _table_numbers(self, rungs: int) -> Ints:
        """Both ends have a table of their own. The scouts use the posterior's."""
        last = len(self.tables) - 1
        numbers = np.full(len(self.rows), last)
        between = np.arange(rungs - 2) * min(1, (last - 1) / max(rungs - 2, 1))
        numbers[: rungs - 1] = 0, *(1 + between.astype(int))
        return numbers

    def proposal(self, rung: int) -> Mixture:
        return Mixture.unpack(self.tables[int(self.rows[rung, TABLE])])

    def fitted(self, rung: int) -> Mixture:
        """The proposal without what `publish` adds to it."""
        proposal = self.proposal(rung)
        return proposal.only(np.arange(len(proposal.weights) - 1 - (rung == 0)))

    def publish(self, rung: int, mixture: Mixture) -> None:
        mixture = defended(mixture, 0.06, 0.2)
        if rung == 0:  # Its fit follows where the likelihood is not zero, and may miss an island.
            mixture = mixture.joined(self._prior(), 0.4)
        mixture.pack(self.tables[int(self.rows[rung, TABLE])])

    def rebuild(self, betas: Floats, sources: Ints) -> None:
        """Each new rung takes its states and its proposal from an old one."""
        rungs, numbers = len(betas), self._table_numbers(len(betas))
        mixtures = {numbers[rung]: rung for rung in range(rungs)}
        fits = {rung: self.fitted(int(sources[rung])) for rung in mixtures.values()}
        for name in (*BY_SLOT, "sizes"):
            self.chains[name][:, :rungs] = self.chains[name][:, sources]
        self.rows[:rungs] = self.rows[sources]
        self.rows[:rungs, BETA], self.rows[:, TABLE] = betas, numbers
        self.shared["span"][RUNGS] = rungs
        for rung, mixture in fits.items():
            self.publish(rung, mixture)
