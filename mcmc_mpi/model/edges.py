"""Wide priors: those that span very many orders of magnitude, or more than floats can tell apart.

Such a prior ends at two edges, the last values at which a model is called. Each stands for all
that lies beyond it.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats

# Powers of values beyond FARTHEST and its inverse overflow or vanish in a model.
FARTHEST = 1e75
WIDEST_RATIO = 1e50  # Between two distances from a bound, under an ordinary prior.

_REAL_MASS, _OUTER_MASS, _NO_MASS = 1e-6, 1e-4, 1e-12
_SPACINGS = 8  # Of floats. Nearer to a bound, rounding distorts a density.
_CLEARANCE = 1e17  # The least ratio between a prior's scale and an edge.
_CROWDED = 100  # Times the density of an even spread.


class Edge(NamedTuple):
    x: float
    mass: float  # Of the prior beyond it,
    width: float  # and that divided by the density at x.


def far_quantiles(frozen: Any, shares: Floats) -> Floats:
    """NaN where SciPy's search fails, as it may for a distribution that defines only a density."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return np.asarray(frozen.ppf(shares), np.float64)
        except (ArithmeticError, RuntimeError, ValueError):
            return np.full(shares.shape, math.nan)


def find_edges(
    frozen: Any, bounds: Sequence[float], location: float, scale: float
) -> tuple[Edge, Edge] | None:
    """The lower and the upper one, or None for an ordinary prior."""
    shares = np.array([_REAL_MASS, _OUTER_MASS, 1 - _OUTER_MASS, 1 - _REAL_MASS])
    lowest, low, high, highest = far_quantiles(frozen, shares).tolist()
    finite = [bound for bound in bounds if math.isfinite(bound)]
    origin, width = finite[0] if finite else location, bounds[1] - bounds[0]
    wide = not finite and high - low > WIDEST_RATIO * scale
    for bound in finite:
        near, far = sorted((abs(low - bound), abs(high - bound)))
        wide |= far > WIDEST_RATIO * near > 0

    places = []
    for bound, inward, mark in (bounds[0], 1, lowest), (bounds[1], -1, highest):
        if math.isinf(bound):
            places.append(origin - inward * max(FARTHEST, _CLEARANCE * scale))
            wide |= abs(mark - origin) > FARTHEST
            continue
        # A density is worked out from the standardised value, which may be the coarser one.
        blur = _SPACINGS * max(math.ulp(bound), scale * math.ulp((bound - location) / scale))
        gap = blur if bound else max(blur, min(1 / FARTHEST, scale / _CLEARANCE))
        # The map between two bounds needs the gap as a share of their distance.
        places.append(bound + inward * max(gap, 1e-300 * width if len(finite) == 2 else 0))
        if abs(mark - bound) <= max(blur, 1 / FARTHEST):
            mass = _edge(frozen, bound + inward * max(blur, 1 / FARTHEST), inward).mass
            wide |= scale < 1 / FARTHEST or mass > min(_CROWDED * blur / min(scale, width), 0.1)
    if not (wide and places[0] < places[1]):
        return None
    return _edge(frozen, places[0], 1), _edge(frozen, places[1], -1)


def _edge(frozen: Any, x: float, inward: int) -> Edge:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        mass = float(frozen.cdf(x) if inward > 0 else frozen.sf(x))
        width = float(mass * np.exp(-frozen.logpdf(x)))
    return Edge(x, mass, width) if mass > _NO_MASS and width < math.inf else Edge(x, 0.0, 0.0)
