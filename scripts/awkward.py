"""Valid models that tend to defeat a search, as posteriors with exact answers."""

import functools
import math

import numpy as np
import scipy.stats as st
from posteriors import PROBABILITIES, REAL, Posterior

import mcmc_mpi as mm


def with_marginals(function, priors, marginals, **others):
    """`function` is vectorised, and `marginals` are the distributions of the view's quantities."""
    quantiles = np.column_stack([one.ppf(PROBABILITIES) for one in marginals])
    model = mm.Model(function, {"x": priors}, vectorized=True)
    return Posterior(model, quantiles=quantiles, **others)


def _log_normal(x, mean, sd):
    return -0.5 * np.square((x - mean) / sd).sum(axis=1)


def normal(mean, sd, prior=REAL):
    mean, sd = np.broadcast_arrays(np.array(mean, float), np.array(sd, float))
    function = functools.partial(_log_normal, mean=mean, sd=sd)
    return with_marginals(function, [prior] * len(sd), map(st.norm, mean, sd))


def _ridge(combine, bounds, along):
    """Only a combination of two parameters is measured. Its blur at the ends is negligible."""

    def view(x):
        return np.stack([x[..., 0], x[..., 1], combine(x[..., 0], x[..., 1])], axis=-1)

    def function(x):
        return _log_normal(view(x)[:, 2:], 3, 0.01)

    return with_marginals(function, [bounds] * 2, [along, along, st.norm(3, 0.01)], view=view)


def sum_ridge():
    return _ridge(np.add, (-80, 80), st.uniform(-77, 157))


def product_ridge():
    return _ridge(np.multiply, (0, 60), st.loguniform(3 / 60, 60))


def plateau(sentinel=-1e10):
    """The model gives the sentinel on all but a ten-thousandth of the priors."""
    mean, sd = np.array([-2.5, 1, 3.5, -0.5]), 0.08

    def function(x):
        return np.where((np.abs(x - mean) < 0.5).all(axis=1), _log_normal(x, mean, sd), sentinel)

    return with_marginals(function, [(-5, 5)] * 4, [st.norm(one, sd) for one in mean])


def vague_variances():
    """Three groups of normal data under the inverse-gamma(0.001, 0.001) prior of BUGS."""
    counts, squares, vague = np.array([12, 20, 50]), np.array([0.3, 70, 4_000]), 0.001
    return with_marginals(
        lambda x: -(counts * np.log(x) + squares / x).sum(axis=1) / 2,
        [st.invgamma(vague, scale=vague)] * 3,
        map(st.invgamma, vague + counts / 2, np.zeros(3), vague + squares / 2),
    )


def spectral_line(channels=10_000, place=2_871.4, noise=0.18):
    """The centre and the height of a line one channel wide. All but 1e-5 of the mass is at it."""
    window, numbers = np.arange(-8, 9), np.arange(channels + 17)
    flux = np.random.default_rng(channels).normal(np.exp(-0.5 * (numbers - place) ** 2), noise)

    def function(x):
        near = np.rint(x[:, :1]).astype(int) + window
        line = x[:, 1:] * np.exp(-0.5 * (near - x[:, :1]) ** 2)
        return (line * (flux[near] - line / 2)).sum(axis=1) / noise**2

    axes = np.linspace(place - 2, place + 2, 300), np.linspace(0, 2.5, 300)
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    density = np.exp(function(grid.reshape(-1, 2))).reshape(300, 300)
    masses = density.sum(axis=1) / density.sum(), density.sum(axis=0) / density.sum()
    columns = [
        np.interp(PROBABILITIES, np.cumsum(mass) - mass / 2, axis)
        for mass, axis in zip(masses, axes, strict=True)
    ]
    model = mm.Model(function, {"centre": (0, channels), "height": (0, 4)}, vectorized=True)
    return Posterior(model, quantiles=np.column_stack(columns))


def walls(d=6):
    """Standard normals that the likelihood keeps in order, which leaves 1 / d! of the priors."""
    return with_marginals(
        lambda x: np.where((np.diff(x) > 0).all(axis=1), 0, -math.inf),
        [st.norm()] * d,
        [st.beta(1 + j, d - j) for j in range(d)],
        view=st.norm.cdf,
    )


def far_out():
    """The data put one parameter 400 standard deviations out in its prior, and another 25."""
    measured, error = np.array([-404, 0.5, 25]), 0.1
    pull = 1 / (1 + error**2)
    return with_marginals(
        functools.partial(_log_normal, mean=measured, sd=error),
        [st.norm()] * 3,
        [st.norm(pull * one, error * math.sqrt(pull)) for one in measured],
    )


AWKWARD = {
    "sum_ridge": sum_ridge,
    "product_ridge": product_ridge,
    "plateau of -1e10": plateau,
    "plateau of -1e30": functools.partial(plateau, -1e30),
    "sizes of 1e30": functools.partial(normal, [-4e30, 0.7, 5e-20], [3e29, 0.2, 1e-21]),
    "vague_variances": vague_variances,
    "spectral_line": spectral_line,
    "walls": walls,
    "far_out": far_out,
}
