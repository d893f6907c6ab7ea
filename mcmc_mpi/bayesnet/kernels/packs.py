"""Pass the messages of many cases at once, a case in each lane."""

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.message import lay_out, next_block
from mcmc_mpi.bayesnet.kernels.space import BASE, INDEX, INNER, TINY, Space
from mcmc_mpi.lanes.vector import WIDTH, load, spread, store

_VECTORS = 4
PACK = _VECTORS * WIDTH  # Enough cases to share the cost of laying out each message.


@kernel
def propagate_packs(
    space: Space, steps: Ints, wide: Floats, columns: Ints, cases: Ints, beliefs: Ints, out: Floats
) -> None:
    """Write each case's beliefs to `out`, or NaN where it may be impossible or may underflow.

    `wide` is `values` with each number repeated PACK times. Evidence enters as soft evidence.
    """
    factors = space.factors
    for first in range(0, len(cases), PACK):
        count = len(cases) - first if first + PACK > len(cases) else PACK
        for column in range(len(columns)):
            leaf = factors[len(space.nodes) + columns[column]]
            _fill(wide, leaf["offset"], leaf["size"], 1.0)
            for lane in range(count):
                state = cases[first + lane, column]
                if state >= 0:
                    for other in range(leaf["size"]):
                        wide[leaf["offset"] + other, lane] = other == state

        for message in steps:
            _fill(wide, factors[message]["offset"], factors[message]["size"], 0.0)
            size, outer, axes = lay_out(space, message)
            while True:
                _add_products(wide, space.work, factors[message]["count"], size)
                if not next_block(space.work, outer, axes):
                    break

        at = 0
        for message in beliefs:
            offset, size = factors[message]["offset"], factors[message]["size"]
            for lane in range(count):
                total = 0.0
                for state in range(size):
                    total += wide[offset + state, lane]
                if total <= TINY:
                    total = np.nan
                for state in range(size):
                    out[first + lane, at + state] = wide[offset + state, lane] / total
            at += size


@inline
def _fill(wide: Floats, offset: int, size: int, value: float) -> None:
    for block in range(offset * _VECTORS, (offset + size) * _VECTORS):
        store(wide, block, spread(value))


@inline
def _add_products(wide: Floats, work: Ints, count: int, size: int) -> None:
    for j in range(size):
        at = INDEX + 4 * j
        out = (work[BASE] + work[at]) * _VECTORS
        for state in range(work[INNER]):
            a = (work[BASE + 1] + work[at + 1] + state * work[INNER + 1]) * _VECTORS
            b = (work[BASE + 2] + work[at + 2] + state * work[INNER + 2]) * _VECTORS
            c = (work[BASE + 3] + work[at + 3] + state * work[INNER + 3]) * _VECTORS
            for k in range(_VECTORS):
                term = load(wide, a + k) if count else spread(1.0)
                if count > 1:
                    term = term * load(wide, b + k)
                if count > 2:
                    term = term * load(wide, c + k)
                store(wide, out + k, load(wide, out + k) + term)
