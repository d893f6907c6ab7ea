"""A fresh draw from a Student-t mixture (Tierney, 1994). Any number can be evaluated at once."""

import math
from typing import NamedTuple

from mcmc_mpi.lanes.streams import gamma, uniform
from mcmc_mpi.samplers.contract import copy
from mcmc_mpi.samplers.density.tables import Proposals, add_noise, log_proposal, warp_scratch
from mcmc_mpi.samplers.density.warp import from_normal, nth
from mcmc_mpi.samplers.moves.contract import NOTHING, Turn


class Independent(NamedTuple):
    proposals: Proposals

    needs = NOTHING  # type: ignore[misc]
    log_base = log_proposal  # type: ignore[misc]

    def propose(self, turn: Turn) -> float:
        tables, table = self.proposals.tables, self.proposals.table_of_rung[turn.rung]
        components = tables.components[table]
        k, chance = 0, uniform(turn.stream) - components[0].weight
        while chance > 0 and k + 1 < len(components) and components[k + 1].weight > 0:
            k += 1
            chance -= components[k].weight
        dof = components[k].dof
        copy(tables.means[table, k], turn.trial)
        spread = math.sqrt(0.5 * dof / gamma(turn.stream, 0.5 * dof))
        add_noise(tables.factors[table, k], spread, turn.stream, turn.trial, turn.scratch)
        if components[k].warp >= 0:
            products = warp_scratch(turn.scratch, len(turn.z))[1]
            from_normal(
                nth(self.proposals.warps, components[k].warp), turn.trial, turn.trial, products
            )
        copy(tables.means[table, 0], turn.origin)
        return 0.0
