"""Many climbs side by side, by random steps. Each of their iterations is one batch of calls.

Gradients by differences take fewer calls on a smooth model, but stall on noise, stairs and walls.
"""

from collections.abc import Callable

import numpy as np

from mcmc_mpi.arrays import Bools, Floats, Ints

DIRECTIONS = 2  # Each is tried both ways, and the highest of those points is taken.
_LONGER, _SHORTER = 1.4, 0.89  # For each step that succeeds or fails, so that a quarter succeed.


def climb(
    heights_at: Callable[[Floats, Floats], Floats],
    starts: tuple[Floats, Floats],
    factors: Floats,
    iterations: int,
    has_arrived: Callable[[Ints, Floats, Floats], Bools],
    generator: np.random.Generator,
) -> tuple[Floats, Floats]:
    """From (n, d) points and their heights to higher ones. The first steps have (n, d, d) factors.

    `heights_at` takes (n, k, d) points, and the n points that they were reached from.
    `has_arrived` takes the numbers of some climbs, their points and their heights.
    """
    z, heights, sizes = starts[0].copy(), starts[1].copy(), np.ones(len(factors))
    going = np.arange(len(z))
    for _ in range(iterations):
        steps = generator.normal(size=(len(going), DIRECTIONS, z.shape[1])) @ factors[going].mT
        tried = z[going, None] + sizes[going, None, None] * np.hstack([steps, -steps])
        found = heights_at(tried, z[going])
        higher = found > heights[going, None]
        sizes[going] *= np.where(higher, _LONGER, _SHORTER).prod(axis=1)
        moved = np.flatnonzero(higher.any(axis=1))
        best = moved, found[moved].argmax(axis=1)
        z[going[moved]], heights[going[moved]] = tried[best], found[best]
        going = going[~has_arrived(going, z[going], heights[going])]
        if not len(going):
            break
    return z, heights
