"""An emulator as kernels see it: an invertible map between z and standard normal coordinates w.

z is first turned and scaled into y. Then u[j] = (y[j] - mean) / exp(log scale) - offset, where
those three are polynomials in the coordinates before j. A skew and two tail weights lead from u to
w. So the map is triangular (Marzouk and others, 2016), and both of its directions take one pass.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.samplers.state import Record, Records

LARGEST_LOG_SCALE = 60.0
MOST_WARPED, MOST_PRODUCTS = 110, 1_200
WARP_SCRATCH = 2 * MOST_WARPED + MOST_PRODUCTS


class Coordinate(Record):
    centre: float  # Of z.
    low: float  # Beyond these limits of y, polynomials grow no faster than a line.
    high: float
    log_volume: float  # Its part in that of the linear map.
    skew: float
    low_tail: float  # The powers of y that w follows far out.
    high_tail: float
    last_mean: int  # The ends of its terms,
    last_offset: int
    last_scale: int
    last_product: int  # and of the products whose last factor it is.


class Term(Record):
    product: int
    coefficient: float


class Product(Record):
    """Number 0 is the constant 1, and each other an earlier one times a coordinate."""

    earlier: int


class Warp(NamedTuple):
    coordinates: Annotated[Records, Coordinate, "warped"]
    root: Annotated[Floats, "warped", "warped"]  # z = centre + root @ y
    inverse: Annotated[Floats, "warped", "warped"]
    terms: Annotated[Records, Term, "term"]
    products: Annotated[Records, Product, "product"]


@inline
def nth(warps: Warp, n: int) -> Warp:
    """Of a table of them."""
    return Warp(warps[0][n], warps[1][n], warps[2][n], warps[3][n], warps[4][n])


@lean_kernel
def to_normal(warp: Warp, z: Floats, w: Floats, products: Floats) -> float:
    """Fill in w, and return the logarithm of the Jacobian dw/dz."""
    log_jacobian, products[0] = 0.0, 1.0
    for j in range(len(z)):
        y, one = 0.0, warp.coordinates[j]
        for i in range(len(z)):
            y += warp.inverse[j, i] * (z[i] - warp.coordinates[i].centre)
        mean, offset, log_scale = _polynomials(warp, j, products)
        _multiply(warp, j, y, products)
        u = (y - mean) * math.exp(-log_scale) - offset
        middle, half = (one.high_tail + one.low_tail) / 2, (one.high_tail - one.low_tail) / 2
        a = math.asinh(u)
        bend = math.sqrt(1 + a * a)
        w[j] = math.sinh(middle * a + half * (bend - 1) - one.skew)
        slope = (middle + half * a / bend) * math.sqrt((1 + w[j] * w[j]) / (1 + u * u))
        log_jacobian += math.log(slope) - log_scale - one.log_volume
    return log_jacobian


@lean_kernel
def from_normal(warp: Warp, w: Floats, z: Floats, products: Floats) -> None:
    """Fill in z, which may be w itself."""
    d, products[0] = len(w), 1.0
    y = products[len(products) - d :]
    for j in range(d):
        one = warp.coordinates[j]
        middle, half = (one.high_tail + one.low_tail) / 2, (one.high_tail - one.low_tail) / 2
        level, both = math.asinh(w[j]) + one.skew + half, one.high_tail * one.low_tail
        a = (middle * level - half * math.sqrt(level * level + both)) / both
        mean, offset, log_scale = _polynomials(warp, j, products)
        y[j] = mean + math.exp(log_scale) * (math.sinh(a) + offset)
        _multiply(warp, j, y[j], products)
    for j in range(d):
        total = 0.0
        for i in range(d):
            total += warp.root[j, i] * y[i]
        z[j] = warp.coordinates[j].centre + total


@inline
def _polynomials(warp: Warp, j: int, products: Floats) -> tuple[float, float, float]:
    one, first = warp.coordinates[j], warp.coordinates[j - 1].last_scale if j else 0
    mean = _sum(warp.terms[first : one.last_mean], products)
    offset = _sum(warp.terms[one.last_mean : one.last_offset], products)
    log_scale = _sum(warp.terms[one.last_offset : one.last_scale], products)
    return mean, offset, min(max(log_scale, -LARGEST_LOG_SCALE), LARGEST_LOG_SCALE)


@lean_kernel
def _sum(terms: Records, products: Floats) -> float:
    total = 0.0
    for term in terms:
        total += term.coefficient * products[np.uint64(term.product)]
    return total


@inline
def _multiply(warp: Warp, j: int, y: float, products: Floats) -> None:
    one = warp.coordinates[j]
    held = min(max(y, one.low), one.high)
    for place in range(warp.coordinates[j - 1].last_product if j else 1, one.last_product):
        earlier = warp.products[place].earlier
        products[place] = products[earlier] * held if earlier else y
