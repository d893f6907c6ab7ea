"""Swaps between the rungs of one chain, without calls (Syed and others, 2022)."""

import math

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.lanes.streams import uniform
from mcmc_mpi.samplers.contract import Walkers
from mcmc_mpi.samplers.tracks import Recipe, Tracks


@inline
def swap_rungs(
    walkers: Walkers, tracks: Tracks, recipe: Recipe, chain: int, step: int, stream: Words
) -> None:
    """Even pairs on even steps and odd pairs on odd ones, so that a state keeps its direction."""
    points, swaps, rungs = walkers.point[chain], tracks.swaps[chain], recipe.span.moving
    # A batch lasts several times as long as a rung's likelihood stays correlated.
    bridges = tracks.bridges[chain, step // (8 * rungs + 32) % tracks.bridges.shape[1]]
    for rung in range(step % 2, rungs - 1, 2):
        cold, hot = points[rung], points[rung + 1]
        gap = recipe.betas[rung] - recipe.betas[rung + 1]
        up, down = gap * hot.log_likelihood, -gap * cold.log_likelihood
        bridges[rung, 0] = _log_add(bridges[rung, 0], 0.5 * up)
        bridges[rung, 1] = _log_add(bridges[rung, 1], 0.5 * down)
        probability = math.exp(min(up + down, 0.0))
        own, next_one = swaps[rung], swaps[rung + 1]
        own.tried += 1
        own.refused += 1.0 - probability
        if uniform(stream) < probability:
            cold.log_prior, hot.log_prior = hot.log_prior, cold.log_prior
            cold.log_likelihood, hot.log_likelihood = hot.log_likelihood, cold.log_likelihood
            cold.log_jacobian, hot.log_jacobian = hot.log_jacobian, cold.log_jacobian
            cold.base_number = hot.base_number = 0
            own.last_end, next_one.last_end = next_one.last_end, own.last_end
            _exchange(walkers.x[chain], rung)
            _exchange(walkers.derived[chain], rung)
            _exchange(tracks.z[chain], rung)
    for rung, end in (0, 1), (rungs - 1, -1):
        swaps[0].crossings += swaps[rung].last_end == -end
        swaps[rung].last_end = end


@inline
def _exchange(rows: Floats, rung: int) -> None:
    for j in range(rows.shape[1]):
        rows[rung, j], rows[rung + 1, j] = rows[rung + 1, j], rows[rung, j]


@inline
def _log_add(total: float, term: float) -> float:
    if not abs(term) < math.inf:
        return total
    return max(term, total) + math.log1p(math.exp(-abs(term - total)))
