"""A normal step in one parameter, of a size that each chain learns (Haario and others, 2005)."""

import math
from typing import Annotated, NamedTuple

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import below, normal_pair
from mcmc_mpi.samplers.contract import copy
from mcmc_mpi.samplers.moves.contract import Turn


class NudgeSizes(NamedTuple):
    sd: Annotated[Floats, "chain", "d"]
    streak: Annotated[Floats, "chain", "d"]  # Nudges accepted in a row, or minus those rejected.


class Nudge(NamedTuple):
    sizes: NudgeSizes
    learning: bool

    def propose(self, turn: Turn) -> float:
        j = below(turn.stream, len(turn.z))
        copy(turn.z, turn.trial)
        turn.trial[j] += self.sizes.sd[turn.chain, j] * normal_pair(turn.stream)[0]
        return 0.0

    def learn(self, turn: Turn, accepted: bool) -> None:
        """Towards half accepted. A streak speeds it up: a size wrong by 1e20 takes 20 tries."""
        if self.learning:
            sd, streak = self.sizes.sd[turn.chain], self.sizes.streak[turn.chain]
            j = below(turn.stream, len(turn.z))  # The stream starts again.
            streak[j] = max(streak[j], 0.0) + 1 if accepted else min(streak[j], 0.0) - 1
            size = sd[j] * math.exp(0.25 * min(max(streak[j], -16.0), 16.0))
            sd[j] = min(max(size, 1e-150, 1e-15 * abs(turn.z[j])), 1e150)
