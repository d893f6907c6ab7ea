"""Scouts climb from the points that the rungs' proposals explain worst, in search of new modes.

A narrow mode holds next to no mass on the hot rungs, so swaps alone would need thousands of round
trips to bring it down. A climb needs only one point in its basin.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.moves import LOG_LIKELIHOOD, LOG_MIXTURE, Z
from mcmc_mpi.samplers.tempering.ladder import Ladder, log_target
from mcmc_mpi.samplers.unbounded import KIND, PROBIT, to_bounded

_SURPRISE = 5.0  # The log of how far a new mode's density exceeds what the proposal expects.
_MOST_AT_ONCE = 4
_MOST_RECORDS = 4_000


def _surprise(ladder: Ladder, points: Floats) -> Floats:
    return log_target(points, 1.0) - ladder.proposal(ladder.rungs - 1).log_density(points[:, Z:].T)


def bring_in(ladder: Ladder, posterior: Floats) -> bool:
    """Move scouts that have found a mode onto the posterior's rung, whose points are given."""
    chains, cold, d = ladder.chains, ladder.rungs - 1, posterior.shape[1] - Z
    points = chains["points"][:, ladder.room :].reshape(-1, Z + d)
    usual = np.median(_surprise(ladder, posterior))
    # A lower mode matters only if it is wider, and those are the ones that swaps find.
    high = log_target(points, 1.0) > np.median(log_target(posterior, 1.0)) - 3 - math.sqrt(d)
    found = False
    for _ in range(_MOST_AT_ONCE):
        surprise = np.where(high, _surprise(ladder, points), -math.inf)
        best = int(surprise.argmax())
        if not surprise[best] > usual + _SURPRISE:
            break
        found, high[best] = True, False
        chain, scout = divmod(best, len(ladder.rows) - ladder.room)
        for name in "points", "xs", "deriveds":
            chains[name][chain, cold] = chains[name][chain, ladder.room + scout]
        known, z = ladder.fitted(cold), points[best, Z:]
        nearest = known.distances(z[:, None]).argmin()
        new = Mixture.single(z, known.factors[nearest], min(known.dofs[nearest], 5.0))
        if ladder.most_components > 1:
            known = known.only(np.argsort(-known.weights)[: ladder.most_components - 1])
            ladder.publish(cold, known.joined(new, 0.25))
    return found


def send_out(ladder: Ladder, records: dict[int, Floats], generator: np.random.Generator) -> None:
    """The most promising quarter climb on. The others start again from the rungs' records."""
    points, sizes = (ladder.chains[name][:, ladder.room :] for name in ("points", "sizes"))
    flat = points.reshape(-1, points.shape[-1])
    promise = np.where(flat[:, Z:].any(axis=1), _surprise(ladder, flat), -math.inf)
    usual = np.median(_surprise(ladder, ladder.chains["points"][:, ladder.rungs - 1]))
    # One that has reached a known mode is as surprising as any other point there.
    home = ladder.fitted(ladder.rungs - 1).distances(flat[:, Z:].T).min(axis=0)
    promise[(home < 30 + 6 * (flat.shape[1] - Z)) & (promise < usual + _SURPRISE)] = -math.inf
    done = np.flatnonzero(~(promise > np.quantile(promise, 0.75, method="lower")))

    starts, ranks = [], []
    for rung, seen in records.items():
        seen = seen[np.unique(seen[:_MOST_RECORDS, Z], return_index=True)[1]]
        ratios = log_target(seen, ladder.betas[rung]) - seen[:, LOG_MIXTURE]
        for oddness in ratios, _above_trend(ladder.shared["space"], seen):
            best = np.argsort(-oddness)[: len(done)]
            starts.append(seen[best])
            ranks.append((np.arange(len(best)) + generator.random()) * (1 + rung / ladder.rungs))
    chosen = np.resize(np.concatenate(ranks).argsort(), len(done))
    chain, scout = np.divmod(done, sizes.shape[1])
    points[chain, scout], sizes[chain, scout] = np.concatenate(starts)[chosen], 0.05
    # Records hold no derived quantities, so the first move must be taken.
    points[chain, scout, LOG_LIKELIHOOD] = -math.inf


def _above_trend(space: Floats, points: Floats) -> Floats:
    """The log-likelihood less a quadratic fit, which shows even the edge of another basin."""
    z, x = points[:, Z:].copy(), np.empty((len(points), len(space)))
    for unbounded, bounded in zip(z, x, strict=True):
        to_bounded(space, unbounded, bounded)
    # The probit bends a likelihood, where a logarithm tends to straighten it.
    z = np.where(space[:, KIND] == PROBIT, x, z)
    z -= z.mean(axis=0)
    z /= z.std(axis=0) + 1e-300
    d = z.shape[1]
    first, second = np.triu_indices(d) if d <= 20 else (np.arange(d), np.arange(d))
    mixture = points[:, LOG_MIXTURE] - points[:, LOG_MIXTURE].mean()
    terms = np.column_stack([np.ones(len(z)), mixture, z, z[:, first] * z[:, second]])
    levels = points[:, LOG_LIKELIHOOD] - np.median(points[:, LOG_LIKELIHOOD])
    normal = terms.T @ terms + 1e-6 * np.eye(terms.shape[1])
    residuals: Floats = levels - terms @ np.linalg.solve(normal, terms.T @ levels)
    return residuals
