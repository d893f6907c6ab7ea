"""A fit that also tries many small clusters. Splitting one at a time stalls on a grid of modes."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.mixture import Mixture, invert
from mcmc_mpi.samplers.mixture_fit import Fit, Sample, fit


def fit_with_clusters(sample: Sample, usual: Fit, most: int, generator: np.random.Generator) -> Fit:
    """The usual fit, unless one that starts from clusters suits the held-out points better."""
    held, d = sample.held_out, sample.z.shape[1]
    count = min(most, int((~held).sum()) // (10 + 4 * d))
    if count < 2 * len(usual.trained.weights) or count < 4 or not held.any():
        return usual
    centre, factor = usual.trained.envelope()
    points = (sample.z[~held] - centre) @ invert(factor).T
    # Each centre is the point farthest from those before it.
    seeds: list[Floats] = []
    owners, squares = np.zeros(len(points), int), np.full(len(points), np.inf)
    while len(seeds) < count and squares.max() > 0:
        seeds.append(points[squares.argmax()])
        new = np.square(points - seeds[-1]).sum(axis=1)
        owners[new < squares], squares = len(seeds) - 1, np.minimum(new, squares)
    width = np.sqrt(squares.mean() / d)
    if not width > 0:
        return usual
    shapes = np.repeat(width * np.eye(d)[None], len(seeds), axis=0)
    start = Mixture(
        np.bincount(owners) / len(owners), np.array(seeds), shapes, np.full(len(seeds), 8.0)
    )
    rival = fit(sample, start.mapped(centre, factor), most, generator)
    return max(
        usual,
        rival,
        key=lambda one: sample.weights[held] @ one.trained.log_density(sample.z[held].T),
    )
