"""Posteriors with exact answers, which are hard on purpose. Those with real data are in `suite`."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numba
import numpy as np
import scipy.stats as st
from scipy.special import logsumexp

import mcmc_mpi as mm

REAL, POSITIVE = (-math.inf, math.inf), (0, math.inf)
PROBABILITIES = (0.01, 0.05, 0.5, 0.95, 0.99)


@dataclass
class Posterior:
    """The references describe `view(draws)`, an array (chain, draw, quantity)."""

    model: mm.Model
    mean: np.ndarray | None = None
    sd: np.ndarray | None = None
    quantiles: np.ndarray | None = None  # (probability, quantity), at PROBABILITIES
    log_evidence: float | None = None
    view: Callable = field(default=lambda draws: draws)
    mode_of: Callable | None = None  # Draws to the number of their mode.
    mode_weights: np.ndarray | None = None
    reference_size: float = math.inf  # The ESS of the draws that the references come from, if any.

    def weight_error(self, draws):
        modes = self.mode_of(draws).ravel()
        shares = np.bincount(modes, minlength=len(self.mode_weights)) / modes.size
        return np.abs(shares - self.mode_weights).max()


def _quantiles_of(distribution, d):
    return np.repeat(distribution.ppf(PROBABILITIES)[:, None], d, axis=1)


def _invert(cdf, low, high):
    from scipy.optimize import brentq

    return np.array([brentq(lambda x, p=p: cdf(x) - p, low, high) for p in PROBABILITIES])


@numba.njit
def _gaussian(x, data):
    total = 0.0
    for row in data.root:
        white = 0.0
        for j in range(len(x)):
            white += row[j] * (x[j] - data.centre[j])
        total -= 0.5 * white * white
    return total


def rotated_gaussian(d=50, prior=REAL, scales=(0.1, 10), centre=0.0):
    """The references hold where the prior is flat and wide enough to cut nothing off."""
    axes = np.linalg.qr(np.random.default_rng(d).normal(size=(d, d)))[0]
    widths, mean = np.geomspace(*scales, d), np.full(d, float(centre))
    data = {"root": np.ascontiguousarray(axes.T / widths[:, None]), "centre": mean}
    model, sd = (
        mm.Model(_gaussian, {"x": [prior] * d}, data=data),
        np.hypot.reduce(axes * widths, 1),
    )
    evidence = np.log(widths).sum() + d / 2 * math.log(math.tau) + model.priors.log_constant
    quantiles = mean + sd * _quantiles_of(st.norm(), d)
    return Posterior(model, mean, sd, quantiles, evidence if prior != REAL else None)


@numba.njit
def _funnel(x):
    squares = 0.0
    for value in x[1:]:
        squares += value * value
    return -(x[0] ** 2) / 18 - (len(x) - 1) * x[0] / 2 - squares / 2 * math.exp(min(-x[0], 700))


def funnel(d=10):
    """Neal's: v ~ N(0, 3), and the others ~ N(0, exp(v / 2))."""
    v = st.norm(0, 3).ppf((np.arange(20_000) + 0.5) / 20_000)
    others = _invert(lambda x: st.norm.cdf(x / np.exp(v / 2)).mean(), -100, 100)
    quantiles = np.column_stack([st.norm(0, 3).ppf(PROBABILITIES)] + [others] * (d - 1))
    return Posterior(mm.Model(_funnel, {"v": REAL, "x": [REAL] * (d - 1)}), quantiles=quantiles)


@numba.njit
def _centred_schools(x, data):
    total = -8 * math.log(x[9])
    for j in range(8):
        total -= 0.5 * (((data.y[j] - x[j]) / data.sigma[j]) ** 2 + ((x[j] - x[8]) / x[9]) ** 2)
    return total


def centred_eight_schools():
    """Rubin's (1981) data. Given tau all is normal, so the quantiles follow by quadrature."""
    y, sigma = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    prior = st.halfcauchy(scale=5)
    tau = prior.ppf((np.arange(20_000) + 0.5) / 20_000)[:, None]
    variances = sigma**2 + tau**2
    precision = (1 / variances).sum(axis=1, keepdims=True) + 1 / 25
    mu = (y / variances).sum(axis=1, keepdims=True) / precision
    logs = (
        mu**2 * precision
        - np.log(precision)
        - (y**2 / variances + np.log(variances)).sum(1)[:, None]
    )
    weights = np.exp(logs[:, 0] / 2 - logsumexp(logs / 2))
    pooling = sigma**2 / variances
    means = np.hstack([pooling * mu + (1 - pooling) * y, mu])
    sds = np.sqrt(np.hstack([pooling * tau**2 + pooling**2 / precision, 1 / precision]))
    columns = [
        _invert(lambda x, j=j: weights @ st.norm.cdf(x, means[:, j], sds[:, j]), -99, 99)
        for j in range(9)
    ]
    columns.append(np.interp(PROBABILITIES, np.cumsum(weights), tau[:, 0]))
    parameters = {"theta": [REAL] * 8, "mu": st.norm(0, 5), "tau": prior}
    model = mm.Model(_centred_schools, parameters, data={"y": y, "sigma": sigma})
    return Posterior(model, quantiles=np.column_stack(columns))


@numba.njit
def _cauchy(x):
    total = 0.0
    for value in x:
        total -= math.log1p(value * value)
    return total


def cauchy(d=5):
    """Independent, so that no elliptical proposal has the right tails."""
    return Posterior(mm.Model(_cauchy, {"x": [REAL] * d}), quantiles=_quantiles_of(st.cauchy, d))


@numba.njit
def _ring(x, data):
    return -0.5 * ((math.hypot(x[0], x[1]) - 1) / data.width) ** 2


def ring(width=0.01):
    radii = 1 + width * st.norm.ppf((np.arange(2_000) + 0.5) / 2_000)
    column = _invert(
        lambda x: 1 - np.average(np.arccos(np.clip(x / radii, -1, 1)), weights=radii) / np.pi, -2, 2
    )
    model = mm.Model(_ring, {"x": [(-3, 3)] * 2}, data={"width": width})
    evidence = math.log(math.tau**1.5 * width / 36)
    return Posterior(model, quantiles=np.column_stack([column] * 2), log_evidence=evidence)


@numba.njit
def _steps(x):
    total = 0.0
    for value in x:
        if -1 < value < -0.5:
            return -math.inf
        total += math.log(5.0) * (value > 0.5) - value * value / 2
    return total


def discontinuous(d=4):
    """Standard normals with a gap from -1 to -0.5, and five times the density above 0.5."""
    cdf = st.norm.cdf

    def mass(x):
        gap = cdf(np.clip(x, -1, -0.5)) - cdf(-1)
        return cdf(x) - gap + 4 * (cdf(max(x, 0.5)) - cdf(0.5))

    column = _invert(lambda x: mass(x) / mass(10), -10, 10)
    evidence = d * math.log(mass(10) * math.sqrt(math.tau) / 20)
    model = mm.Model(_steps, {"x": [(-10, 10)] * d})
    return Posterior(model, quantiles=np.column_stack([column] * d), log_evidence=evidence)


@numba.njit
def _groups(x, data):
    return -0.5 * np.sum(((data.y - x[0] - x[1] * x[2:]) / data.error) ** 2)


def measured_groups(count=5, error=0.3):
    """In non-centred form, which narrows as tau grows. Given tau all is normal."""
    y, prior = np.random.default_rng(count).normal(3, 4, count), st.halfcauchy(scale=5)
    tau = prior.ppf((np.arange(40_000) + 0.5) / 40_000)
    variance = error**2 + tau**2
    precision = count / variance + 1 / 100
    mu = y.sum() / variance / precision
    logs = (mu**2 * precision - np.log(precision) - count * np.log(variance) - y @ y / variance) / 2
    weights = np.exp(logs - logsumexp(logs))
    columns = (
        _invert(lambda x: weights @ st.norm.cdf(x, mu, precision**-0.5), -99, 99),
        np.interp(PROBABILITIES, np.cumsum(weights), tau),
    )
    parameters = {"mu": st.norm(0, 10), "tau": prior, "eta": [st.norm()] * count}
    model = mm.Model(_groups, parameters, data={"y": y, "error": error})
    return Posterior(model, quantiles=np.column_stack(columns), view=lambda draws: draws[..., :2])


HARD = {
    "funnel": funnel,
    "centred_eight_schools": centred_eight_schools,
    "measured_groups": measured_groups,
    "cauchy": cauchy,
    "ring": ring,
    "discontinuous": discontinuous,
}


@numba.njit
def _two_gaussians(x, data):
    first = second = 0.0
    for value in x:
        first -= 0.5 * (value + data.offset) ** 2
        second -= 0.5 * ((value - data.offset) / data.width) ** 2 + math.log(data.width)
    return np.logaddexp(first + math.log(1 / 3), second + math.log(2 / 3))


def two_gaussians(width=1.0, d=10, offset=5.0, bound=20.0):
    """A third of the mass in a unit Gaussian at -offset, the rest in one of `width` at +offset."""
    data = {"offset": float(offset), "width": float(width)}
    return Posterior(
        mm.Model(_two_gaussians, {"x": [(-bound, bound)] * d}, data=data),
        log_evidence=d * math.log(math.sqrt(math.tau) / (2 * bound)),
        mode_of=lambda draws: (draws.mean(axis=-1) > 0).astype(int),
        mode_weights=np.array([1 / 3, 2 / 3]),
    )


@numba.njit
def _egg_box(x):
    return (2 + math.cos(x[0] / 2) * math.cos(x[1] / 2)) ** 5


def egg_box():
    """18 peaks on a grid of 6 by 6. Those on an edge have half the mass, in a corner a quarter."""
    cut = np.array([0.5, 1, 1, 1, 1, 0.5])
    weights = (np.outer(cut, cut) * (np.add.outer(range(6), range(6)) % 2 == 0)).ravel()
    return Posterior(
        mm.Model(_egg_box, {"x": [(0, 10 * math.pi)] * 2}),
        log_evidence=235.856,
        mode_of=lambda draws: np.rint(draws / math.tau).astype(int) @ [6, 1],
        mode_weights=weights / weights.sum(),
    )


@numba.njit
def _three_means(x, data):
    total = 0.0
    for y in data.y:
        a, b, c = -0.5 * (y - x[0]) ** 2, -0.5 * (y - x[1]) ** 2, -0.5 * (y - x[2]) ** 2
        total += np.logaddexp(np.logaddexp(a, b), c)
    return total


def label_switching():
    """The means of three unit normals of equal weight: six orderings, equally likely."""
    y = np.random.default_rng(0).normal(np.repeat([-4.0, 0, 4], 30))
    numbers = np.zeros(27, int)
    numbers[np.array(list(itertools.permutations(range(3)))) @ [9, 3, 1]] = range(6)
    return Posterior(
        mm.Model(_three_means, {"mean": [st.norm(0, 10)] * 3}, data={"y": y}),
        mode_of=lambda draws: numbers[draws.argsort(axis=-1) @ [9, 3, 1]],
        mode_weights=np.full(6, 1 / 6),
    )


def _normals(weights, centres, widths, bound):
    """Round, and far enough apart for each draw to belong clearly to one."""
    d = centres.shape[1]

    def logs(x):
        squares = np.square(x[..., None, :] - centres).sum(axis=-1)
        return np.log(weights / widths**d) - squares / (2 * widths**2)

    def function(x):
        return np.logaddexp.reduce(logs(x), axis=-1)

    return Posterior(
        mm.Model(function, {"x": [(-bound, bound)] * d}, vectorized=True),
        log_evidence=d * math.log(math.sqrt(math.tau) / (2 * bound)),
        mode_of=lambda draws: np.array([logs(chain).argmax(axis=-1) for chain in draws]),
        mode_weights=weights,
    )


def narrow_mode():
    """In four dimensions, most of the mass is in a mode a fifth as wide as the obvious one."""
    centres = np.array([[3.0, -3, 2.5, -3.5], [-4, 4.5, -3.5, 4]])
    return _normals(np.array([0.15, 0.85]), centres, np.array([1, 0.2]), 9)


def random_modes(count=20, d=4):
    random = np.random.default_rng(count)
    weights, centres = random.uniform(1, 3, count), random.uniform(-8.5, 8.5, (count, d))
    return _normals(weights / weights.sum(), centres, random.uniform(0.15, 0.3, count), 10)


MULTIMODAL = {
    "equal_widths": two_gaussians,
    "unequal_widths": functools.partial(two_gaussians, 0.5),
    "egg_box": egg_box,
    "label_switching": label_switching,
}
