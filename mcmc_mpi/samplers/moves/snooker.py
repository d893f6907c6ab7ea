"""A jump along the line to an archived state (ter Braak and Vrugt, 2008)."""

import math
from typing import NamedTuple

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import below, uniform
from mcmc_mpi.samplers.moves.contract import Turn
from mcmc_mpi.samplers.moves.screen import screened


class Snooker(NamedTuple):
    archive: Floats
    screen: Floats
    units: Floats  # Of each parameter, for the projection on that line.

    def propose(self, turn: Turn) -> float:
        stream, z, archive = turn.stream, turn.z, self.archive
        pivot = archive[below(stream, len(archive))]
        one, other = archive[below(stream, len(archive))], archive[below(stream, len(archive))]
        square = along = 0.0
        for j in range(len(z)):
            line = (z[j] - pivot[j]) / self.units[j]
            square += line * line
            along += line * (one[j] - other[j]) / self.units[j]
        stretch = (1.2 + uniform(stream)) * along / square  # NaN on the pivot, which costs no call.
        for j in range(len(z)):
            turn.trial[j] = z[j] + stretch * (z[j] - pivot[j])
        return screened(self.screen, turn, (len(z) - 1) * math.log(abs(1 + stretch)))
