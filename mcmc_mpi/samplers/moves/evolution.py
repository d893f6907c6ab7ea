"""Differential evolution: add a difference of two archived states (ter Braak and Vrugt, 2008)."""

import math
from typing import NamedTuple

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import below, uniform
from mcmc_mpi.samplers.moves.contract import Turn
from mcmc_mpi.samplers.moves.screen import screened

WHOLE = 0.0  # The rate of a leap by the whole difference, which can cross between like modes.


class Evolution(NamedTuple):
    """Its setting is the crossover: the chance that a parameter takes part."""

    archive: Floats
    screen: Floats
    rate: float  # As a share of the one that is best for a normal posterior.

    def propose(self, turn: Turn) -> float:
        stream, z, trial, archive = turn.stream, turn.z, turn.trial, self.archive
        one, other = archive[below(stream, len(archive))], archive[below(stream, len(archive))]
        count = 0
        for j in range(len(z)):
            trial[j] = turn.setting == 1 or uniform(stream) < turn.setting
            count += int(trial[j])
        if count == 0:
            trial[below(stream, len(z))] = count = 1
        rate = self.rate * 2.38 / math.sqrt(2 * count) * (0.9 + 0.2 * uniform(stream))
        rate = 1.0 if self.rate == WHOLE else rate
        moved = False
        for j in range(len(z)):
            trial[j] = z[j] + trial[j] * rate * (one[j] - other[j])
            moved |= trial[j] != z[j]
        return screened(self.screen, turn, 0.0) if moved else -math.inf
