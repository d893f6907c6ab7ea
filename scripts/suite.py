"""Posteriors with real data and reference answers, read from a folder outside the repository.

They are from posteriordb (stan-dev/posteriordb, BSD-3-Clause), spotpy (MIT; the catchment) and
NIST's Statistical Reference Datasets (public domain). The aquifers are synthetic.
"""

import functools
import json
import math
from pathlib import Path

import numba
import numpy as np
import scipy.stats as st
from posteriors import POSITIVE, PROBABILITIES, REAL, Posterior
from scipy.linalg import solveh_banded

import mcmc_mpi as mm

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def _with_reference(model, reference, size, **others):
    keys = "mean", "sd", *(f"q{round(100 * share):02}" for share in PROBABILITIES)
    mean, sd, *quantiles = (
        np.array([row.get(key, math.nan) for row in reference.values()]) for key in keys
    )
    return Posterior(model, mean, sd, np.array(quantiles), reference_size=size, **others)


def _given(data, folder, keys):
    given = json.loads((Path(data) / "posteriordb" / folder / "data.json").read_text())
    return {key: np.array(given[key], float) for key in keys}


def _from_posteriordb(data, folder, function, parameters, keys, arrays=None, **others):
    reference = json.loads((Path(data) / "posteriordb" / folder / "reference.json").read_text())
    model = mm.Model(function, parameters, data=arrays or _given(data, folder, keys))
    return _with_reference(model, reference["parameters"], 10_000, **others)


@numba.njit
def _kidiq(x, data):
    squares = 0.0
    for i in range(len(data.kid_score)):
        squares += (data.kid_score[i] - x[0] - x[1] * data.mom_iq[i]) ** 2
    return -len(data.kid_score) * math.log(x[2]) - squares / (2 * x[2] * x[2])


def kidiq(data=DATA):
    parameters = {"beta": [(-100, 100), (-10, 10)], "sigma": st.halfcauchy(scale=2.5)}
    keys = "kid_score", "mom_iq"
    return _from_posteriordb(
        data, "kidiq-kidscore_momiq", _kidiq, parameters, keys, log_evidence=-1491.13
    )


@numba.njit
def _garch11(x, data):
    if x[2] + x[3] >= 1:
        return -math.inf
    variance, total = 0.25, 0.0
    for y in data.y:
        square = (y - x[0]) ** 2
        total -= 0.5 * (math.log(variance) + square / variance)
        variance = x[1] + x[2] * square + x[3] * variance
    return total


def garch11(data=DATA):
    parameters = {"mu": (-20, 20), "alpha0": (0, 20), "alpha1": (0, 1), "beta1": (0, 1)}
    return _from_posteriordb(
        data, "garch-garch11", _garch11, parameters, ["y"], log_evidence=-273.91
    )


def hymod(data=DATA):
    from mcmc_mpi.examples import hymod as example

    simulate = example.simulate

    @numba.njit
    def log_likelihood(x, data):
        squares = np.nansum((simulate(x, data.rain, data.pet) * data.per_mm - data.observed) ** 2)
        return -data.count / 2 * math.log(squares)

    priors = example.model.priors
    bounds = zip(priors.lower, priors.upper, strict=True)
    model = mm.Model(
        log_likelihood,
        dict(zip(example.model.names, bounds, strict=True)),
        data=example.load(str(Path(data) / "hymod" / "hymod_input.csv")),
    )
    mean, sd = [194.8, 0.1025, 0.439, 0.0459, 0.527], [3.0, 0.0025, 0.029, 0.0056, 0.014]
    return Posterior(model, np.array(mean), np.array(sd), log_evidence=-8286.94)


@numba.njit
def _sblrc(x, data):
    squares = 0.0
    for i in range(len(data.y)):
        residual = data.y[i]
        for j in range(5):
            residual -= data.X[i, j] * x[j]
        squares += residual * residual
    return -len(data.y) * math.log(x[5]) - squares / (2 * x[5] * x[5])


def sblrc(data=DATA):
    parameters = {"beta": [st.norm(0, 10)] * 5, "sigma": st.halfnorm(scale=10)}
    return _from_posteriordb(data, "sblrc-blr", _sblrc, parameters, "Xy", log_evidence=-103.07)


@numba.njit
def _lotka_volterra(x, data):
    """Runge-Kutta 4 on the logarithms of both populations, at ten steps a year."""

    def rates(u, v):
        return x[0] - x[1] * math.exp(v), x[3] * math.exp(u) - x[2]

    u, v, h = math.log(x[4]), math.log(x[5]), 0.1
    prey, predators = (math.log(data.y_init[0]) - u) ** 2, (math.log(data.y_init[1]) - v) ** 2
    for year in range(len(data.y)):
        for _ in range(10):
            u1, v1 = rates(u, v)
            u2, v2 = rates(u + h / 2 * u1, v + h / 2 * v1)
            u3, v3 = rates(u + h / 2 * u2, v + h / 2 * v2)
            u4, v4 = rates(u + h * u3, v + h * v3)
            u, v = u + h / 6 * (u1 + 2 * u2 + 2 * u3 + u4), v + h / 6 * (v1 + 2 * v2 + 2 * v3 + v4)
        prey += (math.log(data.y[year, 0]) - u) ** 2
        predators += (math.log(data.y[year, 1]) - v) ** 2
    total = -(len(data.y) + 1) * (math.log(x[6]) + math.log(x[7]))
    total -= prey / (2 * x[6] * x[6]) + predators / (2 * x[7] * x[7])
    return total if math.isfinite(total) else -math.inf


def lotka_volterra(data=DATA):
    rate, coupling = st.truncnorm(-2, np.inf, 1, 0.5), st.truncnorm(-1, np.inf, 0.05, 0.05)
    parameters = {
        "theta": [rate, coupling, rate, coupling],
        "z_init": [st.lognorm(1, scale=10)] * 2,
        "sigma": [st.lognorm(1, scale=math.exp(-1))] * 2,
    }
    folder, keys = "hudson_lynx_hare-lotka_volterra", ("y_init", "y")
    return _from_posteriordb(data, folder, _lotka_volterra, parameters, keys, log_evidence=18.99)


@numba.njit
def _eight_schools(x, data):
    total = 0.0
    for j in range(8):
        total -= 0.5 * ((data.y[j] - x[8] - x[9] * x[j]) / data.sigma[j]) ** 2
    return total


def eight_schools(data=DATA):
    def effects(draws):
        theta = draws[..., 8:9] + draws[..., 9:] * draws[..., :8]
        return np.concatenate([theta, draws[..., 8:]], axis=-1)

    parameters = {"eta": [st.norm()] * 8, "mu": st.norm(0, 5), "tau": st.halfcauchy(scale=5)}
    folder, keys = "eight_schools-eight_schools_noncentered", ("y", "sigma")
    return _from_posteriordb(
        data, folder, _eight_schools, parameters, keys, log_evidence=-3.99, view=effects
    )


@numba.njit
def _earn_height(x, data):
    squares = np.sum((data.earn - x[0] - x[1] * data.height) ** 2)
    return -len(data.earn) * math.log(x[2]) - squares / (2 * x[2] * x[2])


def earn_height(data=DATA):
    parameters, keys = {"beta": [REAL] * 2, "sigma": POSITIVE}, ("earn", "height")
    return _from_posteriordb(data, "earnings-earn_height", _earn_height, parameters, keys)


@numba.njit
def _hmm_example(x, data):
    if x[2] >= x[3]:
        return -math.inf
    chance, total = 0.5, 0.0  # Of the first state.
    for y in data.y:
        first = chance * math.exp(-0.5 * (y - x[2]) ** 2)
        second = (1 - chance) * math.exp(-0.5 * (y - x[3]) ** 2)
        if first + second == 0:
            return -math.inf
        total += math.log(first + second)
        chance = (first * x[0] + second * x[1]) / (first + second)
    return total


def hmm_example(data=DATA):
    def rows(draws):
        return draws[..., [0, 0, 1, 1, 2, 3]] * [1, -1, 1, -1, 1, 1] + [0, 1, 0, 1, 0, 0]

    means = [st.truncnorm(-3, np.inf, 3), st.truncnorm(-10, np.inf, 10)]
    parameters, folder = {"theta": [(0, 1)] * 2, "mu": means}, "hmm_example-hmm_example"
    return _from_posteriordb(data, folder, _hmm_example, parameters, "y", view=rows)


@numba.njit
def _one_comp(x, data):
    """Each step adds the dose exactly, and solves the trapezoidal rule for the elimination."""
    step, rate, level, squares, waiting = 0.005, x[2] / 2, 0.0, 0.0, 15.0
    staying = math.exp(-x[0] * step)
    for measured in data.C_hat:
        for _ in range(100):
            earlier = min(step / 2 * rate * level / (x[1] + level), level)
            rest = level + waiting * (1 - staying) - earlier
            b = rest - x[1] - (step * rate if level == 0 else step / 2 * rate)
            root = math.sqrt(b * b + 4 * rest * x[1])
            level = (b + root) / 2 if b > 0 else 2 * rest * x[1] / (root - b)
            waiting *= staying
        if not level > 0:
            return -math.inf
        squares += math.log(measured / level) ** 2
    return -len(data.C_hat) * math.log(x[3]) - squares / (2 * x[3] * x[3])


def one_comp(data=DATA):
    parameters = dict.fromkeys(("k_a", "K_m", "V_m", "sigma"), st.halfcauchy())
    folder = "one_comp_mm_elim_abs-one_comp_mm_elim_abs"
    return _from_posteriordb(data, folder, _one_comp, parameters, ["C_hat"])


@numba.njit
def _field(x, places):
    """The Cholesky factor of the covariance, times the standard normal parameters."""
    factor, field = np.zeros((len(places), len(places))), np.zeros(len(places))
    for i in range(len(places)):
        for j in range(i + 1):
            rest = x[1] ** 2 * math.exp(-0.5 * ((places[i] - places[j]) / x[0]) ** 2)
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest / factor[j, j] if j < i else math.sqrt(max(rest + 1e-10, 1e-30))
            field[i] += factor[i, j] * x[2 + j]
    return field


@numba.njit
def _gp_pois_regr(x, data):
    field = _field(x, data.x)
    total = np.sum(data.k * field - np.exp(field))
    return total if math.isfinite(total) else -math.inf


def gp_pois_regr(data=DATA):
    def fields(draws):
        found = np.apply_along_axis(_field, -1, draws, np.linspace(-10, 10, 11))
        return np.concatenate([draws[..., :2], found], axis=-1)

    parameters = {
        "rho": st.gamma(25, scale=0.25),
        "alpha": st.halfnorm(scale=2),
        "eta": [st.norm()] * 11,
    }
    folder = "gp_pois_regr-gp_pois_regr"
    return _from_posteriordb(data, folder, _gp_pois_regr, parameters, "xk", view=fields)


@numba.njit
def _diamonds(x, data):
    squares = data.rest
    for row in range(25):
        squares += (np.sum(data.upper[row] * x[:25]) - data.projected[row]) ** 2
    return -5_000 * math.log(x[25]) - squares / (2 * x[25] ** 2) - 2 * math.log1p(x[25] ** 2 / 300)


def diamonds(data=DATA):
    """The 5,000 rows are reduced by a QR decomposition, which changes no value."""
    x, y = _given(data, "diamonds-diamonds", "XY").values()
    axes, upper = np.linalg.qr(np.column_stack([x[:, 1:] - x[:, 1:].mean(axis=0), x[:, 0]]))
    projected = axes.T @ y
    arrays = {"upper": upper, "projected": projected, "rest": y @ y - projected @ projected}
    parameters = {"b": [st.norm()] * 24, "intercept": st.t(3, 8, 10), "sigma": POSITIVE}
    return _from_posteriordb(data, "diamonds-diamonds", _diamonds, parameters, (), arrays)


SUITE = {
    one.__name__: one
    for one in (
        *(kidiq, earn_height, garch11, hmm_example, one_comp, hymod, sblrc, lotka_volterra),
        *(eight_schools, gp_pois_regr, diamonds),
    )
}
WITH_EVIDENCE = "kidiq", "garch11", "hymod", "sblrc", "lotka_volterra", "eight_schools"


def correlated_hymod(data=DATA):
    """Its errors grow with the discharge and are AR(1). A second lobe holds 3.3% of the mass."""
    from mcmc_mpi.examples import hymod as example

    simulate, plain = example.simulate, hymod(data).model

    @numba.njit
    def log_likelihood(x, data):
        discharge, total, before, fresh = simulate(x, data.rain, data.pet), 0.0, 0.0, 1.0
        for day in np.flatnonzero(~np.isnan(data.observed)):
            sd = x[5] + x[6] * discharge[day] * data.per_mm
            error = (data.observed[day] - discharge[day] * data.per_mm) / sd
            total -= 0.5 * ((error - x[7] * before) / fresh) ** 2 + math.log(sd * fresh)
            before, fresh = error, math.sqrt(1 - x[7] ** 2)
        return total

    bounds = zip(plain.priors.lower, plain.priors.upper, strict=True)
    errors = {"sd": st.halfnorm(scale=5), "relative_sd": (0, 1), "autocorrelation": (0, 0.99)}
    parameters = dict(zip(plain.names, bounds, strict=True)) | errors
    reference = json.loads((Path(data) / "hymod" / "correlated.json").read_text())
    return _with_reference(
        mm.Model(log_likelihood, parameters, data=plain.data), reference, 300_000
    )


def _peaks(b, x):
    first, second = (b[j] * np.exp(-(((x - b[j + 1]) / b[j + 2]) ** 2)) for j in (2, 5))
    return b[0] * np.exp(-b[1] * x) + first + second


def _cycles(b, x):
    cycles = (12, *b[1:3]), b[3:6], b[6:9]
    turns = math.tau * x
    return b[0] + sum(c * np.cos(turns / span) + s * np.sin(turns / span) for span, c, s in cycles)


CURVES = {
    "Misra1a": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "BoxBOD": lambda b, x: b[0] * (1 - np.exp(-b[1] * x)),
    "Chwirut2": lambda b, x: np.exp(-b[0] * x) / (b[1] + b[2] * x),
    "Eckerle4": lambda b, x: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Rat43": lambda b, x: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - np.arctan(b[2] / (x - b[3])) / np.pi,
    "Hahn1": lambda b, x: np.polyval(b[3::-1], x) / (1 + x * np.polyval(b[6:3:-1], x)),
    "Gauss1": _peaks,
    "Gauss3": _peaks,
    "ENSO": _cycles,
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "Lanczos3": lambda b, x: b[0:6:2] @ np.exp(-b[1:6:2, None] * x),
    "MGH17": lambda b, x: b[0] + b[1:3] @ np.exp(-b[3:5, None] * x),
}


def nist(name, data=DATA):
    y, x = np.loadtxt(Path(data) / "nist" / f"{name}.dat", skiprows=60).T.copy()
    reference = json.loads((Path(data) / "nist" / "reference.json").read_text())[name]

    @np.errstate(all="ignore")
    def log_likelihood(b):
        errors = (y - CURVES[name](b, x)) / b[-1]
        total = -len(y) * math.log(b[-1]) - errors @ errors / 2
        return total if math.isfinite(total) else -math.inf

    parameters = {key: tuple(row["bounds"]) for key, row in reference.items()}
    parameters["sigma"] = st.loguniform(*parameters["sigma"])
    return _with_reference(mm.Model(log_likelihood, parameters), reference, 8_000)


NIST = {name: functools.partial(nist, name) for name in CURVES}


def aquifer(d=50, data=DATA):
    """Bilinear finite elements on 16 by 16 cells, with the head measured at every second node."""
    folder = Path(data) / "fields"
    given = json.loads((folder / f"aquifer{d}.json").read_text())
    basis, measured = np.load(folder / "aquifer_basis.npy")[:, :d], given["measured"]["values"]
    measured = np.reshape(measured, (7, 7)).T

    def log_likelihood(z):
        k = np.exp(basis @ z).reshape(16, 16)
        bands = np.zeros((17, 15, 15))
        bands[0] = 4 * (k[:-1, :-1] + k[:-1, 1:] + k[1:, :-1] + k[1:, 1:])
        bands[1, :, :-1], bands[15] = -(k[:-1] + k[1:])[:, 1:-1], -(k[1:, :-1] + k[1:, 1:])
        bands[14, :, 1:] = bands[16, :, :-1] = -2 * k[1:, 1:-1]
        loads = np.full(225, 60 / 256)
        heads = solveh_banded(bands.reshape(17, -1), loads, lower=True, check_finite=False)
        return -0.5 * np.sum(((heads.reshape(15, 15)[1::2, 1::2] - measured) / 0.01) ** 2)

    return _with_reference(
        mm.Model(log_likelihood, {"z": [st.norm()] * d}), given["reference"], 2_700
    )
