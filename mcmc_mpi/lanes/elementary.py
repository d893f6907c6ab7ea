"""Logarithm, exponential, sine and cosine on lanes, by argument reduction and power series."""

import math

import numpy as np

from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.lanes.vector import Lanes, as_floats, as_words, fma, polynomial, select

MANTISSA = np.uint64(2**52 - 1)
ONE = np.float64(1.0).view(np.uint64)
_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.uint64)
_TO_NEXT_EXPONENT = ONE - _ROOT_HALF
_TWO_TO_52 = np.float64(2.0**52).view(np.uint64)
_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it leaves a rounded, biased exponent in the low bits.
_LN2 = math.log(2.0)
_LN2_HIGH = float(np.float32(_LN2))
_LN2_LOW = -1.904654299957768e-09  # ln 2 - _LN2_HIGH, beyond double precision.

_ATANH = tuple(2.0 / (2 * k + 1) for k in range(10))
_EXP = tuple(1.0 / math.factorial(k) for k in range(13))
_SIN = tuple((-1.0) ** k / math.factorial(2 * k + 1) for k in range(8))
_COS = tuple((-1.0) ** k / math.factorial(2 * k) for k in range(8))


@inline
def log(x: Lanes) -> Lanes:
    """For positive, finite, normal x."""
    bits = as_words(x) + _TO_NEXT_EXPONENT
    exponent = as_floats((bits >> 52) | _TWO_TO_52) - (2.0**52 + 1023)
    near_one = as_floats((bits & MANTISSA) + _ROOT_HALF)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    return fma(ratio, polynomial(ratio * ratio, _ATANH), exponent * _LN2)


@inline
def exp(x: Lanes) -> Lanes:
    """For x up to 709. Zero below -708 and for NaN."""
    rounded = fma(x, 1.0 / _LN2, _ROUNDER)
    halvings = _ROUNDER - rounded
    rest = fma(halvings, _LN2_LOW, fma(halvings, _LN2_HIGH, x))
    return select(x > -708.0, polynomial(rest, _EXP) * as_floats(as_words(rounded) << 52), 0.0)


@inline
def sincos(x: Lanes) -> tuple[Lanes, Lanes]:
    """For x within ±π/4."""
    square = x * x
    return x * polynomial(square, _SIN), polynomial(square, _COS)
