"""The banana: x1 ~ N(0, 100) and, independently, x2 + B x1² - 100 B ~ N(0, 1)."""

import math

import numba

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats

B = 0.04


def log_density(x: Floats) -> float:
    bend: float = x[1] + B * x[0] * x[0] - 100 * B
    return float(-x[0] * x[0] / 200 - bend * bend / 2)


model = mm.Model(
    numba.njit(log_density),
    parameters={"x1": (-math.inf, math.inf), "x2": (-math.inf, math.inf)},
)
