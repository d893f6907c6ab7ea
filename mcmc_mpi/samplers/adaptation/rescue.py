"""Chains that are nowhere near the posterior: restarting them, and telling if they kept draws."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Bools, Floats, Ints
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.state import Record, Records

_TOLERATED_LOSS = 0.025  # Of log density a step. In a normal posterior it adds 5% to a variance.


class Arrival(Record):
    """The chains' log densities as a kept round began."""

    steps: int
    lowest: float
    average: float


class Arrivals(NamedTuple):
    rounds: Annotated[Records, Arrival, 256]  # The first ones.

    def note(self, walkers: Walkers, steps: int, lift: Floats | float = 0.0) -> None:
        density = walkers.log_density() + lift
        for row in np.flatnonzero(self.rounds.steps == 0)[:1]:
            self.rounds[row] = steps, density.min(), density.mean()

    def warnings(
        self, walkers: Walkers, kept_steps: float, lift: Floats | float = 0.0
    ) -> list[str]:
        """R-hat overlooks a few wild first draws, which can still spoil a mean or a variance."""
        rounds = self.rounds[self.rounds.steps > 0]
        usual = float(np.median(walkers.log_density() + lift))
        wild = rounds.lowest < usual - tuning.FAR_BELOW(walkers.x.shape[2])
        if (rounds.steps * (usual - rounds.average))[wild].sum() <= _TOLERATED_LOSS * kept_steps:
            return []
        return [
            "Warm-up ended before the chains had reached the posterior, and their first draws "
            "distort it. Start again with a longer --warmup."
        ]


def restart(walkers: Walkers, which: Bools, donors: Ints, *also: NDArray[Any]) -> None:
    """Move some chains to their donors' points. They keep their own streams, and so part again."""
    for array in walkers.x[:, 0], walkers.point[:, 0], walkers.derived[:, 0], *also:
        array[which] = array[donors]


def rescue(
    walkers: Walkers,
    generator: np.random.Generator,
    *also: Floats,
    best: float | None = None,
    lift: Floats | float = 0.0,
) -> bool:
    """Restart chains that sit so far below the best that they hold no posterior mass, if any.

    `also` are arrays with a row for each chain, which go with the point. For `lift`, see
    `unbounded.wide_lift`.
    """
    density = walkers.log_density() + lift
    level = density.max() if best is None else best
    behind = density < level - tuning.FAR_BELOW(walkers.x.shape[2])
    restart(walkers, behind, generator.choice(np.flatnonzero(~behind), behind.sum()), *also)
    return bool(behind.any())
