"""The points that warm-up has seen, and their weights at any inverse temperature."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.moves import (
    LOG_JACOBIAN,
    LOG_LIKELIHOOD,
    LOG_MIXTURE,
    LOG_PRIOR,
    LOG_REFERENCE,
    Z,
)

# A row. All densities are of x, and the target's is PRIOR + REFERENCE + beta * SLOPE.
# BATCH is 0 in an empty row. WORTH is the independent draws that a point stands for.
PRIOR, REFERENCE, SLOPE, SOURCE, BATCH, WORTH, HELD_OUT, X = range(8)


def rows_of(records: Floats, batch: int, held_out: NDArray[np.bool_]) -> Floats:
    """From (chain, slot, Z + d + 1) records, as if they were independent draws of the mixture."""
    records = records.reshape(-1, records.shape[-1])
    rows = np.empty((len(records), X + records.shape[1] - Z - 1))
    rows[:, PRIOR], rows[:, REFERENCE] = records[:, LOG_PRIOR], records[:, LOG_REFERENCE]
    rows[:, SLOPE] = records[:, LOG_LIKELIHOOD] - records[:, LOG_REFERENCE]
    rows[:, SOURCE] = records[:, LOG_MIXTURE] - records[:, LOG_JACOBIAN]
    rows[:, BATCH], rows[:, WORTH], rows[:, HELD_OUT] = batch, 1, held_out.ravel()
    rows[:, X:] = records[:, Z:-1]
    return rows


def log_target(rows: Floats, beta: float) -> Floats:
    return rows[:, PRIOR] + rows[:, REFERENCE] + beta * rows[:, SLOPE]


def remember(store: Floats, rows: Floats) -> None:
    """Put the usable rows first, pushing the oldest out."""
    rows = rows[np.isfinite(rows[:, :X].sum(axis=1))][: len(store)]
    staying = min(int(np.count_nonzero(store[:, BATCH])), len(store) - len(rows))
    store[len(rows) : len(rows) + staying] = store[:staying]
    store[: len(rows)] = rows


def recall(store: Floats, since: float) -> Floats:
    """The rows of batch `since` and later, the newest first."""
    return store[: np.count_nonzero(store[:, BATCH] >= max(since, 1))]


class Weighted(NamedTuple):
    rows: Floats
    weights: Floats  # Their sum is the number of independent draws that they are worth.


def weigh(rows: Floats, beta: float) -> Floats:
    """Each batch estimates the target alone, and counts by its effective size."""
    if not len(rows):
        return np.zeros(0)
    starts = np.flatnonzero(np.diff(rows[:, BATCH], prepend=0))
    lengths = np.diff(starts, append=len(rows))

    def totals(values: Floats) -> Floats:
        return np.repeat(np.add.reduceat(values, starts), lengths)

    logs = log_target(rows, beta) - rows[:, SOURCE]
    weights = np.exp(logs - np.repeat(np.maximum.reduceat(logs, starts), lengths))
    sums = totals(weights)
    sizes = sums * sums / totals(weights * weights)
    # One point always looks like an effective size of 1, however poor it is.
    found: Floats = weights / sums * np.maximum(sizes - 1.5, 1e-3) * rows[:, WORTH]
    return found


def thinned(pool: Weighted, most: int, generator: np.random.Generator) -> Weighted:
    """At most about so many points with the same weighted averages. Light regions keep a voice."""
    roots = np.sqrt(pool.weights)
    chances = np.minimum(1, roots * min(most / roots.sum(), 10 / roots.max()))
    kept = np.diff(np.floor(np.cumsum(chances) + generator.random()), prepend=0) > 0
    return Weighted(pool.rows[kept], pool.weights[kept] / chances[kept])
