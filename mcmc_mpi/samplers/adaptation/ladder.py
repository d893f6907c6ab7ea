"""The rungs as rank 0 sees them between rounds: their states, temperatures and proposals.

Rung 0 is the coldest, and the last is the prior.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.density.fences import set_fences
from mcmc_mpi.samplers.density.fitting import defended
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.density.unbounded import prior_quantiles, space_for
from mcmc_mpi.samplers.state import State
from mcmc_mpi.samplers.tracks import Recipe, Tracks

ADDED_COMPONENTS = 2  # By `Ladder.publish`.
_PRIOR_SHARE = 0.4


def even_betas(betas: Floats, refusals: Floats, rungs: int) -> tuple[Floats, Ints]:
    """Inverse temperatures that share out the refused swaps equally, and the nearest old rungs."""
    barrier, last = np.append(0, np.cumsum(refusals + 1e-6)), len(betas) - 1
    places = np.interp(np.linspace(0, barrier[-1], rungs), barrier, np.arange(len(betas)))
    geometric = np.exp(np.interp(places, np.arange(last), np.log(betas[:-1])))
    evened = np.where(places > last - 1, (last - places) * betas[-2], geometric)
    return evened, np.rint(places).astype(np.int64)


class Ladder:
    def __init__(self, state: State, priors: Priors) -> None:
        self._walkers, self._tracks, self._recipe = state[Walkers], state[Tracks], state[Recipe]
        self._tables, self._table_of_rung, _ = state[Proposals]
        self._priors = priors
        self.room = len(self._recipe.betas)
        self.most_components = self._tables.means.shape[1] - ADDED_COMPONENTS

    def start(self) -> None:
        """One rung, at the prior."""
        space = self._recipe.space
        space[:] = space_for(self._priors)
        set_fences(space, self._priors)
        self._recipe.betas[:] = 0
        self.publish(0, self._prior())

    @property
    def rungs(self) -> int:
        return 1 + int(np.count_nonzero(self._recipe.betas))

    @property
    def betas(self) -> Floats:
        return self._recipe.betas[: self.rungs]

    def _prior(self) -> Mixture:
        low, centre, high = prior_quantiles(self._recipe.space, self._priors, [0.16, 0.5, 0.84])
        return Mixture.single(centre, np.diag(np.abs(high - low) / 2), 10 + 4 * len(centre))

    def fitted(self, rung: int) -> Mixture:
        """The proposal without what `publish` adds to it."""
        proposal = self._tables.get(self._table_of_rung[rung])
        return proposal.only(np.arange(len(proposal.weights) - 1 - (rung == self.rungs - 1)))

    def publish(self, rung: int, mixture: Mixture) -> None:
        self._recipe.units[rung] = mixture.spreads()
        proposal = defended(mixture)
        if rung == self.rungs - 1:
            # Its fit follows where the likelihood is not zero, and may miss an island.
            proposal = proposal.joined(self._prior(), _PRIOR_SHARE)
        self._tables.put(self._table_of_rung[rung], proposal)

    def rebuild(self, betas: Floats, sources: Ints) -> None:
        """Each new rung takes its states and its proposal from an old one."""
        rungs, walkers, recipe = len(betas), self._walkers, self._recipe
        # Both ends have a table of their own. The rungs between may have to share.
        last = len(self._tables.means) - 1
        between = np.arange(rungs - 2) * min(1, (last - 1) / max(rungs - 2, 1))
        tables = [0, *(1 + between.astype(int)).tolist(), last]
        owners = {table: rung for rung, table in enumerate(tables)}.values()
        fits = {rung: self.fitted(int(sources[rung])) for rung in owners}
        for array in walkers.x, walkers.point, walkers.derived, self._tracks.swaps.last_end:
            array[:, :rungs] = array[:, sources]
        recipe.shares[:rungs], recipe.units[:rungs] = recipe.shares[sources], recipe.units[sources]
        recipe.betas[:rungs], recipe.betas[rungs:] = betas, 0
        self._table_of_rung[:rungs] = tables
        for rung, mixture in fits.items():
            self.publish(rung, mixture)

    def insert(self, rung: int, beta: float) -> None:
        """A colder copy of that rung takes its place.

        With no room left, every other hotter rung goes. Evening out spreads the rest again.
        """
        rungs = self.rungs
        hotter = np.unique([*range(rung, rungs, 1 + (rungs == self.room)), rungs - 1])
        sources = np.append(np.arange(rung + 1), hotter)
        betas = self.betas[sources]
        betas[rung] = max(beta, math.ulp(0))
        self.rebuild(betas, sources)
