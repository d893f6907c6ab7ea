"""A local step that leaves a Student-t mixture invariant (Grumitt and others, 2024).

It is a preconditioned Crank-Nicolson step, of a size between 0 and 1, within a component that is
picked by its responsibility for the point. In one of the emulator's, it follows the curves.

A block of steps goes half of the way together, to a centre, and each then goes the other half
alone. Given the centre, they and the chain's point are independent draws of one density
(Tjelmeland, 2004), so their calls need not wait for each other.
"""

import math
from typing import NamedTuple

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.lanes.jit import lean_kernel
from mcmc_mpi.lanes.streams import gamma, uniform
from mcmc_mpi.samplers.density.tables import (
    Proposals,
    add_noise,
    log_mixture,
    log_proposal,
    warp_scratch,
)
from mcmc_mpi.samplers.density.warp import from_normal, nth, to_normal
from mcmc_mpi.samplers.moves.contract import BLOCK_START, Turn


class CrankNicolson(NamedTuple):
    proposals: Proposals

    needs = BLOCK_START  # type: ignore[misc]
    log_base = log_proposal  # type: ignore[misc]

    def propose(self, turn: Turn) -> float:
        tables, table = self.proposals.tables, self.proposals.table_of_rung[turn.rung]
        components, scratch, d = tables.components[table], turn.scratch, len(turn.z)
        log_mixture(self.proposals, table, turn.z, scratch)
        k, chance = 0, uniform(turn.block_stream) - scratch[d]
        while chance > 0 and k + 1 < len(components) and components[k + 1].weight > 0:
            k += 1
            chance -= scratch[d + 2 * k]
        dof, distance = components[k].dof, scratch[d + 2 * k + 1]
        spread = math.sqrt(0.5 * (dof + distance) / gamma(turn.block_stream, 0.5 * (dof + d)))
        mean, factor, size = tables.means[table, k], tables.factors[table, k], turn.setting
        products = warp_scratch(scratch, d)[1]
        number = components[k].warp
        if number >= 0:
            to_normal(nth(self.proposals.warps, number), turn.z, turn.origin, products)
        if turn.block > 1:
            size = math.sqrt(_pull(size))
            _step(mean, factor, spread, size, turn.block_stream, turn.origin, turn.origin, scratch)
        _step(mean, factor, spread, size, turn.stream, turn.origin, turn.trial, scratch)
        if number >= 0:
            for point in turn.origin, turn.trial:
                from_normal(nth(self.proposals.warps, number), point, point, products)
        return 0.0


@lean_kernel
def _pull(size: float) -> float:
    """1 - sqrt(1 - size²), with all its digits."""
    return size * size / (1.0 + math.sqrt(1.0 - size * size))


@lean_kernel
def _step(
    mean: Floats,
    factor: Floats,
    spread: float,
    size: float,
    stream: Words,
    start: Floats,
    end: Floats,
    scratch: Floats,
) -> None:
    pull = _pull(size)
    for j in range(len(mean)):
        end[j] = start[j] + pull * (mean[j] - start[j])
    add_noise(factor, size * spread, stream, end, scratch)
