"""The prior families whose densities are compiled, up to a constant that SciPy supplies."""

import math
from collections.abc import Callable

from mcmc_mpi.lanes.jit import lean_kernel

FLAT, NORMAL, POWER, LOG_NORMAL, BETA, STUDENT, LAPLACE, LOGISTIC, TRIANGLE = range(9)

# SciPy's name -> its shape parameters -> a form below and that form's coefficients.
FORMS: dict[str, Callable[..., tuple[float, ...]]] = {
    "uniform": lambda: (FLAT,),
    "norm": lambda: (NORMAL,),
    "halfnorm": lambda: (NORMAL,),
    "truncnorm": lambda a, b: (NORMAL,),
    "expon": lambda: (LAPLACE,),
    "truncexpon": lambda b: (LAPLACE,),
    "laplace": lambda: (LAPLACE,),
    "gamma": lambda a: (POWER, a - 1, 1, 1),
    "invgamma": lambda a: (POWER, -a - 1, 1, -1),
    "chi2": lambda df: (POWER, df / 2 - 1, 0.5, 1),
    "weibull_min": lambda c: (POWER, c - 1, 1, c),
    "rayleigh": lambda: (POWER, 1, 0.5, 2),
    "loguniform": lambda a, b: (POWER, -1, 0, 1),
    "reciprocal": lambda a, b: (POWER, -1, 0, 1),
    "pareto": lambda b: (POWER, -b - 1, 0, 1),
    "lognorm": lambda s: (LOG_NORMAL, s),
    "beta": lambda a, b: (BETA, a - 1, b - 1),
    "t": lambda df: (STUDENT, df) if df < math.inf else (NORMAL,),
    "cauchy": lambda: (STUDENT, 1),
    "halfcauchy": lambda: (STUDENT, 1),
    "logistic": lambda: (LOGISTIC,),
    "triang": lambda c: (TRIANGLE, c),
}


def log_shape(form: float, z: float, a: float, b: float, c: float) -> float:
    """The log density of a standardised value inside the support, without its constant."""
    if form == NORMAL:
        return -0.5 * z * z
    if form == POWER:
        return a * math.log(z) - b * (z if c == 1.0 else math.pow(z, c))
    if form == LOG_NORMAL:
        logarithm = math.log(z)
        return -logarithm * (1.0 + 0.5 * logarithm / (a * a))
    if form == BETA:
        return a * math.log(z) + b * math.log1p(-z)
    if form == STUDENT:
        return -0.5 * (a + 1.0) * math.log1p(z * z / a)
    if form == LAPLACE:
        return -abs(z)
    if form == LOGISTIC:
        return -abs(z) - 2.0 * math.log1p(math.exp(-abs(z)))
    if form == TRIANGLE:
        return math.log(z / a if z < a else (1.0 - z) / (1.0 - a))
    return 0.0


compiled_log_shape = lean_kernel(log_shape)
