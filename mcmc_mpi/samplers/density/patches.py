"""Components for the places that a fitted proposal covers too thinly.

A fit aims at the mean log density, and gives up a small gap for a small gain elsewhere. But a chain
that enters a gap stays there for thousands of steps.
"""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.mixture import Mixture, factor_of, invert

_WIDENING, _DOF = 1.3, 4.0


def patches(z: Floats, weights: Floats, excess: Floats, most: int) -> tuple[Mixture, float] | None:
    """At weighted (n, d) draws whose log ratio to the proposal has an `excess` over the tolerable.

    Each has the shape of its nearest draws. Also gives the share of the mass that they stand for.
    """
    if not (excess > 0).any():
        return None
    z, first, places = np.unique(z, axis=0, return_index=True, return_inverse=True)
    weights, excess = np.bincount(places.ravel(), weights) / weights.sum(), excess[first]
    (count, d), neighbours = z.shape, 4 + 4 * z.shape[1]
    if count < 4 * neighbours:
        return None
    white = (z - z.mean(axis=0)) @ invert(factor_of(z - z.mean(axis=0))).T
    # A point adds to the Monte Carlo variance by its weight times its ratio.
    harm = np.where(excess > 0, np.log(weights) + excess, -np.inf)
    found: list[tuple[float, Floats, Floats, float]] = []
    while len(found) < most and harm.max() > -np.inf:
        at = int(harm.argmax())
        near = np.argpartition(np.square(white - white[at]).sum(axis=1), neighbours)[:neighbours]
        factor = _WIDENING * factor_of((z[near] - z[near].mean(axis=0)) / np.sqrt(neighbours))
        patched = (harm > -np.inf) & (np.square((z - z[at]) @ invert(factor).T).sum(axis=1) < d)
        patched[at], harm[patched] = True, -np.inf
        found.append((weights[patched].sum(), z[at], factor, _DOF))
    masses, *rest = map(np.array, zip(*found, strict=True))
    return Mixture(np.sqrt(masses) / np.sqrt(masses).sum(), *rest), float(masses.sum())
