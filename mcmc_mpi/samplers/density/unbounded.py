"""Maps parameters x to unbounded coordinates z, and gives annealing a proper place to start.

A `space` has an `Axis` for each parameter. Under a wide prior (see `model.edges`), z goes on
beyond each edge while x stays there. The Jacobian then falls exponentially, at the rate that gives
this tail of z the prior's mass beyond the edge. So prior times Jacobian is the density of z.
"""

import math
from collections.abc import Sequence

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.model.edges import FARTHEST, WIDEST_RATIO
from mcmc_mpi.model.priors import Priors
from mcmc_mpi.samplers.state import Record, Records, records

# With the identity and the cube roots, some z lie beyond a bound. Those cost no call of the model.
IDENTITY, ABOVE, BELOW, PROBIT, SINH, ROOT_ABOVE, ROOT_BELOW = range(7)
REFERENCE_DOF = 4.0

_LONGEST_LEAP = math.log(WIDEST_RATIO)
_STRIDE_GROWTH = 0.5  # With the distance beyond a fence: a dozen strides go 400 prior sds.
_ROOT_HALF = math.sqrt(0.5)
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Axis(Record):
    kind: int  # Of map.
    lower: float
    upper: float
    sinh_centre: float
    sinh_scale: float
    # The reference density stands in for an improper prior while the likelihood is hot.
    reference_centre: float
    reference_scale: float  # 0 for none.
    # Beyond these fences in z, a chain may only walk.
    low_fence: float
    high_fence: float
    low_stride: float  # 0 for no fence.
    high_stride: float
    # The map that suits a wide prior, or 0. The rest holds only while that is the `kind`.
    wide_kind: int
    low_edge: float  # In z,
    high_edge: float
    low_x: float  # and in x.
    high_x: float
    low_slope: float  # The log Jacobian there.
    high_slope: float
    low_tail: float  # The mean distance of z beyond it; 0 where there is no mass.
    high_tail: float


def plain_space(priors: Priors) -> Records:
    """z is x."""
    space = records(Axis, len(priors))
    space.lower, space.upper = priors.lower, priors.upper
    return space


def space_for(priors: Priors) -> Records:
    """Logarithms for one bound and the probit for two."""
    space = plain_space(priors)
    space.kind = ABOVE * np.isfinite(priors.lower) + BELOW * np.isfinite(priors.upper)
    for j, edges in priors.wide().items():
        axis, prior = space[j], priors.each[j]
        if axis.kind == IDENTITY:
            axis.kind, axis.sinh_centre, axis.sinh_scale = SINH, prior.location, prior.scale
        x, _, widths = np.array(edges[::-1] if axis.kind == BELOW else edges).T
        z, slopes = to_unbounded(space[j : j + 1], x[:, None])
        axis.low_edge, axis.high_edge = z[:, 0]
        axis.low_x, axis.high_x = x
        axis.low_slope, axis.high_slope = slopes
        axis.low_tail, axis.high_tail = widths * np.exp(-slopes)
        axis.wide_kind = axis.kind
    return space


def has_edges(space: Records) -> Bools:
    return np.asarray((space.wide_kind == space.kind) & (space.kind != IDENTITY))


def prior_quantiles(space: Records, priors: Priors, shares: list[float]) -> Floats:
    """(share, d), in z. A map may reverse their order."""
    inside = np.nextafter(priors.lower, math.inf), np.nextafter(priors.upper, -math.inf)
    z, below = to_unbounded(space, np.clip(priors.marks(*shares), *inside))[0], np.array(shares)
    for j in np.flatnonzero(has_edges(space)).tolist():
        axis, (low, high) = space[j], priors.wide()[j]
        ends = [(low.mass, below), (high.mass, 1 - below)][:: -1 if axis.kind == BELOW else 1]
        for (mass, beyond), (_, edge, tail) in zip(ends, _tails(axis), strict=True):
            z[beyond <= mass, j] = edge + tail * np.log(mass / beyond[beyond <= mass])
    return z


def _tails(axis: Axis) -> list[tuple[float, float, float]]:
    """At the low and the high end of z: the edge in x and in z, and the tail with its sign."""
    return [
        (axis.low_x, axis.low_edge, -axis.low_tail),
        (axis.high_x, axis.high_edge, axis.high_tail),
    ]


def wide_lift(space: Records, x: Floats) -> Floats:
    """What to add to the log densities of (n, d) points before comparing them with each other.

    Under a wide prior, equally likely places differ by hundreds of nats in the density of x.
    """
    lift, wide = np.zeros(len(x)), has_edges(space)
    if wide.any():
        _invert(space[wide], np.ascontiguousarray(x[:, wide]), lift)
    return lift


def log_references(space: Records, x: Floats) -> Floats:
    """At (n, d) points."""
    values = np.zeros(len(x))
    if space.reference_scale.any():
        _fill_references(space, np.ascontiguousarray(x), values)
    return values


def from_unbounded(space: Records, z: Floats, origins: Floats) -> tuple[Floats, Floats]:
    """The reverse of `to_unbounded`. A point that is a leap from its origin becomes NaN."""
    x, log_jacobian = np.full(z.shape, math.nan), np.zeros(len(z))
    _fill_bounded(space, np.ascontiguousarray(z), np.array(origins, order="C"), x, log_jacobian)
    return x, log_jacobian


def to_unbounded(space: Records, x: Floats, seed: Sequence[int] = (0,)) -> tuple[Floats, Floats]:
    """For (n, d) points inside the bounds: z, and the logarithm of the Jacobian dx/dz.

    An x on an edge stands for a whole tail of z, from which one is drawn. For a chain that is a
    Gibbs step, and needs a fresh `seed`.
    """
    z, log_jacobian = np.array(x, order="C"), np.zeros(len(x))
    if space.kind.any():
        _invert(space, z, log_jacobian)
    if space["wide_kind"].any():
        wide = np.flatnonzero(has_edges(space))
        depths = np.random.default_rng(seed).standard_exponential((len(x), len(wide)))
        for j, depth in zip(wide, depths.T, strict=True):
            for last, edge, tail in _tails(space[j]):
                there = (x[:, j] == last) & (tail != 0)
                z[there, j] = edge + tail * depth[there]
                log_jacobian[there] -= depth[there]
    return z, log_jacobian


@lean_kernel
def to_bounded(space: Records, z: Floats, x: Floats) -> float:
    """Fill in x and return the logarithm of the Jacobian dx/dz.

    Under an ordinary prior, a point nearer to a bound than 1 / FARTHEST, or farther from its only
    one than FARTHEST, is put on the bound: zero density.
    """
    log_jacobian = 0.0
    for j in range(len(z)):
        kind, lower, upper = space[j].kind, space[j].lower, space[j].upper
        wide = kind == space[j].wide_kind
        if kind == IDENTITY:
            x[j] = z[j]
        elif wide and not space[j].low_edge < z[j] < space[j].high_edge:
            x[j], slope = _beyond_edge(space[j], z[j])
            log_jacobian += slope
        elif kind == PROBIT:
            half = 0.5 * upper - 0.5 * lower
            # Measured from the nearest of both bounds and the middle, to keep every digit.
            if abs(z[j]) < 0.5:
                x[j] = (0.5 * lower + 0.5 * upper) + half * math.erf(z[j] * _ROOT_HALF)
            else:
                gap = half * math.erfc(abs(z[j]) * _ROOT_HALF)
                gap = gap if wide or gap > 1 / FARTHEST else 0.0
                x[j] = lower + gap if z[j] < 0 else upper - gap
            log_jacobian += _probit_slope(half, z[j])
        elif kind == SINH:
            x[j] = space[j].sinh_centre + space[j].sinh_scale * math.sinh(z[j])
            log_jacobian += math.log(space[j].sinh_scale * math.cosh(z[j]))
        elif kind >= ROOT_ABOVE:
            gap = z[j] * z[j] * z[j]
            x[j] = lower + gap if kind == ROOT_ABOVE else upper + gap
            log_jacobian += math.log(3.0 * z[j] * z[j])
        else:
            gap = math.exp(z[j]) if wide or abs(z[j]) < math.log(FARTHEST) else 0.0
            x[j] = lower + gap if kind == ABOVE else upper - gap
            log_jacobian += z[j]
    return log_jacobian


@inline
def _beyond_edge(axis: Axis, z: float) -> tuple[float, float]:
    if z <= axis.low_edge and axis.low_tail > 0:
        return axis.low_x, axis.low_slope - (axis.low_edge - z) / axis.low_tail
    if z >= axis.high_edge and axis.high_tail > 0:
        return axis.high_x, axis.high_slope - (z - axis.high_edge) / axis.high_tail
    return axis.lower, 0.0


@lean_kernel
def is_leap(space: Records, z: Floats, other: Floats) -> bool:
    """Whether a distance from a bound changes by over 50 orders of magnitude, or one beyond a
    fence by more than a stride.

    Heavy tails propose such values now and then, and they overflow in users' models. The test is
    symmetric, so refusing these moves keeps a kernel reversible. A wide prior has only fences.
    """
    for j in range(len(z)):
        axis, change = space[j], 0.0
        if axis.kind == PROBIT:
            change = 0.5 * (z[j] * z[j] - other[j] * other[j])
        elif ABOVE <= axis.kind <= SINH:
            change = z[j] - other[j]
        if abs(change) > _LONGEST_LEAP and axis.kind != axis.wide_kind:
            return True
        if _oversteps(axis.low_fence - z[j], axis.low_fence - other[j], axis.low_stride):
            return True
        if _oversteps(z[j] - axis.high_fence, other[j] - axis.high_fence, axis.high_stride):
            return True
    return False


@inline
def _oversteps(beyond: float, other: float, stride: float) -> bool:
    nearer = max(min(beyond, other), 0.0)
    return stride > 0 and max(beyond, other) - nearer > stride + _STRIDE_GROWTH * nearer


@lean_kernel
def log_reference(space: Records, x: Floats) -> float:
    """Up to a constant: Student's t in x, or in the logarithm of its distance from a bound."""
    total = 0.0
    for j in range(len(x)):
        if space[j].reference_scale > 0:
            value = x[j]
            if space[j].lower > -math.inf or space[j].upper < math.inf:
                above, below = value - space[j].lower, space[j].upper - value
                value = math.log(above if above < below else below)
                total -= value
            value = (value - space[j].reference_centre) / space[j].reference_scale
            total -= 0.5 * (REFERENCE_DOF + 1) * math.log1p(value * value / REFERENCE_DOF)
    return total


@lean_kernel
def _probit_slope(half: float, z: float) -> float:
    return math.log(half) + (math.log(2.0) - _LOG_ROOT_TAU) - 0.5 * z * z


@lean_kernel
def _invert(space: Records, points: Floats, log_jacobian: Floats) -> None:
    for j in range(len(space)):
        kind, lower, upper = space[j].kind, space[j].lower, space[j].upper
        if kind == IDENTITY:
            continue
        half = 0.5 * upper - 0.5 * lower
        for i in range(len(points)):
            x = points[i, j]
            if kind == SINH:
                points[i, j] = math.asinh((x - space[j].sinh_centre) / space[j].sinh_scale)
                log_jacobian[i] += math.log(space[j].sinh_scale * math.cosh(points[i, j]))
                continue
            if kind >= ROOT_ABOVE:
                root = abs(x - (lower if kind == ROOT_ABOVE else upper)) ** (1 / 3)
                points[i, j] = root if kind == ROOT_ABOVE else -root
                log_jacobian[i] += math.log(3.0 * root * root)
                continue
            is_above = kind == ABOVE or (kind == PROBIT and x - lower < upper - x)
            gap = x - lower if is_above else upper - x
            if kind != PROBIT:
                points[i, j] = math.log(gap)
                log_jacobian[i] += points[i, j]
                continue
            offset, tail = (x - (0.5 * lower + 0.5 * upper)) / half, gap / half + 1e-305
            z = abs(offset) * math.sqrt(0.5 * math.pi)
            if tail < 0.99:  # Abramowitz and Stegun, 26.2.22
                t = math.sqrt(-2.0 * math.log(0.5 * tail))
                z = t - (2.30753 + 0.27061 * t) / (1.0 + t * (0.99229 + 0.04481 * t))
            for _ in range(3):  # Halley's method
                if z < 0.5:
                    miss = abs(offset) - math.erf(z * _ROOT_HALF)
                else:
                    miss = math.erfc(z * _ROOT_HALF) - tail
                step = 0.5 * miss * math.exp(0.5 * z * z + _LOG_ROOT_TAU)
                z += step / (1.0 - 0.5 * z * step)
            points[i, j] = math.copysign(z, offset)
            log_jacobian[i] += _probit_slope(half, z)


@lean_kernel
def _fill_references(space: Records, x: Floats, values: Floats) -> None:
    for i in range(len(x)):
        values[i] = log_reference(space, x[i])


@lean_kernel
def _fill_bounded(space: Records, z: Floats, origins: Floats, x: Floats, slopes: Floats) -> None:
    for i in range(len(z)):
        if not is_leap(space, origins[i], z[i]):
            slopes[i] = to_bounded(space, z[i], x[i])
