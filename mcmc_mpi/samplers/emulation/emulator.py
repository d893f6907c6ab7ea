"""An emulator of the log density that is itself a density, and can be drawn from directly.

It is the standard normal seen through a `Warp`. Being normalised, it cannot raise a peak in one
place without losing height in another.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.density.mixture import factor_of, log_volume
from mcmc_mpi.samplers.density.warp import LARGEST_LOG_SCALE, MOST_PRODUCTS, MOST_WARPED, Warp

MEAN, OFFSET, SCALE, KINDS = range(4)
Monomial: TypeAlias = tuple[int, ...]  # The coordinates to multiply, rising.
Polynomial: TypeAlias = dict[Monomial, float]

_MOST_EMULATORS, _MOST_ADDED_TERMS = 4, 2_000
_REACH = 1.4  # The polynomials are trusted this many times as far out as the points go.
_LARGEST_LOG_TAIL = 1.2


def warp_sizes(d: int) -> dict[str, int]:
    if d > MOST_WARPED:
        return dict.fromkeys(("emulator", "warped", "term", "product"), 0)
    added = min(_MOST_ADDED_TERMS, 60 * d)
    terms = d * (d + 3) // 2 + added
    return {
        "emulator": min(_MOST_EMULATORS, max(1, 40 // d)),
        "warped": d,
        "term": terms,
        "product": min(MOST_PRODUCTS, 1 + 2 * terms),
    }


def is_fixed(place: int, monomial: Monomial) -> bool:
    """Whether every emulator has that term in its polynomial: they make up a normal."""
    return len(monomial) < {MEAN: 2, OFFSET: 0, SCALE: 1}[place % KINDS]


class Frame(NamedTuple):
    """z = centre + root @ y"""

    centre: Floats
    root: Floats
    inverse: Floats
    low: Floats
    high: Floats

    def coordinates(self, z: Floats) -> Floats:
        """(d, n), of (n, d) points."""
        return self.inverse @ (z - self.centre).T

    def reaching(self, z: Floats) -> "Frame":
        y = self.coordinates(z)
        low, high, middle = y.min(axis=1), y.max(axis=1), np.median(y, axis=1)
        return self._replace(
            low=middle + _REACH * (low - middle), high=middle + _REACH * (high - middle)
        )

    @property
    def log_volume(self) -> float:
        return log_volume(self.root)


class Products(dict[Monomial, Floats]):
    """Each monomial's values at some points, worked out when they are first asked for."""

    def __init__(self, frame: Frame, z: Floats) -> None:
        self.y, self.log_volume = frame.coordinates(z), frame.log_volume
        self.held = np.clip(self.y, frame.low[:, None], frame.high[:, None])
        super().__init__({(): np.ones(len(z))} | {(j,): row for j, row in enumerate(self.y)})

    def __missing__(self, monomial: Monomial) -> Floats:
        self[monomial] = self[monomial[:-1]] * self.held[monomial[-1]]
        return self[monomial]

    def of(self, monomials: "Polynomial | list[Monomial]") -> Floats:
        return np.array([self[one] for one in monomials]).reshape(len(monomials), self.y.shape[1])

    def sum(self, polynomial: Polynomial) -> Floats:
        if len(polynomial) < 2:  # As most are, and stacking would take longer.
            return polynomial.get(key := next(iter(polynomial), ()), 0.0) * self[key]
        return np.asarray(np.array([*polynomial.values()]) @ self.of(polynomial))


class Standardised:
    """The steps from the polynomials' sums to the density, and its derivatives by them."""

    def __init__(self, products: Products, sums: Floats, shapes: Floats) -> None:
        log_scales = np.clip(sums[SCALE::KINDS], -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)
        self.precisions = np.exp(-log_scales)
        self.scaled = np.clip((products.y - sums[MEAN::KINDS]) * self.precisions, -1e30, 1e30)
        self.u = u = self.scaled - sums[OFFSET::KINDS]
        self.tails = low, high = _tails(shapes)[:, :, None]
        self.squares, self.a = 1 + u * u, np.arcsinh(u)
        self.bend, self.half = np.sqrt(1 + self.a * self.a), (high - low) / 2
        angle = (high + low) / 2 * self.a + self.half * (self.bend - 1) - shapes[0, :, None]
        self.w = np.sinh(np.clip(angle, -70, 70))
        self.slope = (high + low) / 2 + self.half * self.a / self.bend
        self.cosh = np.sqrt(1 + self.w * self.w)
        logs = np.log(self.slope * self.cosh / np.sqrt(self.squares)) - log_scales
        self.log_jacobian: Floats = logs.sum(axis=0) - products.log_volume
        normal = np.einsum("dn,dn->n", self.w, self.w) + len(u) * math.log(math.tau)
        self.log_density: Floats = self.log_jacobian - normal / 2

    @functools.cached_property
    def derivatives(self) -> Floats:
        """(6, d, n): by each kind of polynomial, and by the three numbers of the shape."""
        a, bend, slope = self.a, self.bend, self.slope
        by_angle = self.w * (1 / self.cosh - self.cosh)
        by_a = by_angle * slope + self.half / (bend * bend * bend * slope)
        by_u = by_a / np.sqrt(self.squares) - self.u / self.squares
        by_middle, by_half = by_angle * a + 1 / slope, by_angle * (bend - 1) + a / (bend * slope)
        low, high = self.tails / 2
        by_tails = low * (by_middle - by_half), high * (by_middle + by_half)
        return np.array(
            [-by_u * self.precisions, -by_u, -by_u * self.scaled - 1, -by_angle, *by_tails]
        )


def _tails(shapes: Floats) -> Floats:
    return np.exp(np.clip(shapes[1:], -_LARGEST_LOG_TAIL, _LARGEST_LOG_TAIL))


@dataclass(frozen=True)
class Emulator:
    frame: Frame
    polynomials: list[Polynomial]  # Each coordinate's three kinds in turn.
    shapes: Floats  # (3, d): the skew, and the logarithms of both tails' powers.

    @classmethod
    def normal(cls, frame: Frame) -> Self:
        d, polynomials = len(frame.centre), list[Polynomial]()
        for j in range(d):
            polynomials += [dict.fromkeys([(), *((i,) for i in range(j))], 0.0), {}, {(): 0.0}]
        return cls(frame, polynomials, np.zeros((3, d)))

    def reaching(self, z: Floats) -> Self:
        return replace(self, frame=self.frame.reaching(z))

    @property
    def size(self) -> int:
        return sum(map(len, self.polynomials))

    @property
    def is_linear(self) -> bool:
        d = len(self.frame.centre)
        return self.size == d * (d + 3) // 2

    def monomials(self) -> list[Monomial]:
        """All that it multiplies out, each after those that it is made from."""
        used = set[Monomial]().union(*self.polynomials)
        needed = {one[:length] for one in used for length in range(len(one) + 1)}
        return sorted(needed, key=lambda one: (one[-1:], len(one), one))

    def linear_part(self) -> tuple[Floats, Floats]:
        """The centre and the Cholesky factor of the normal that its first terms describe."""
        means, scales = self.polynomials[MEAN::KINDS], self.polynomials[SCALE::KINDS]
        slopes = [[one.get((i,), 0.0) for i in range(len(means))] for one in means]
        root = self.frame.root @ np.linalg.inv(np.eye(len(means)) - slopes)
        centre = self.frame.centre + root @ [one[()] for one in means]
        return centre, factor_of((root * np.exp([one[()] for one in scales])).T)

    def fits_in(self, warp: Warp) -> bool:
        return self.size <= len(warp.terms) and len(self.monomials()) <= len(warp.products)

    def at(self, products: Products) -> Standardised:
        return Standardised(products, np.array([*map(products.sum, self.polynomials)]), self.shapes)

    def standardised(self, z: Floats) -> Standardised:
        return self.at(Products(self.frame, z))

    def put(self, warp: Warp) -> None:
        frame, each, monomials = self.frame, warp.coordinates, self.monomials()
        places = {monomial: place for place, monomial in enumerate(monomials)}
        each.log_volume = frame.log_volume / len(each)
        warp.root[:], warp.inverse[:] = frame.root, frame.inverse
        each.centre, each.low, each.high = frame.centre, frame.low, frame.high
        each.skew, (each.low_tail, each.high_tail) = self.shapes[0], _tails(self.shapes)
        ends = np.cumsum([len(one) for one in self.polynomials])
        each.last_mean, each.last_offset, each.last_scale = ends.reshape(-1, KINDS).T
        lasts = [one[-1] for one in monomials[1:]]
        each.last_product = 1 + np.searchsorted(lasts, np.arange(len(each)), side="right")
        warp.products.earlier[: len(places)] = [places[one[:-1]] for one in monomials]
        warp.terms.product[: ends[-1]] = [places[key] for one in self.polynomials for key in one]
        warp.terms.coefficient[: ends[-1]] = [v for one in self.polynomials for v in one.values()]

    @classmethod
    def get(cls, warp: Warp) -> Self:
        each, monomials = warp.coordinates.copy(), list[Monomial]([()])
        for j, end in enumerate(each.last_product):
            for earlier in warp.products.earlier[len(monomials) : end].tolist():
                monomials.append((*monomials[earlier], j))
        ends = np.column_stack([each.last_mean, each.last_offset, each.last_scale]).ravel()
        polynomials = [
            {monomials[product]: coefficient for product, coefficient in terms.tolist()}
            for terms in np.split(np.asarray(warp.terms), ends)[:-1]
        ]
        frame = Frame(each.centre, warp.root.copy(), warp.inverse.copy(), each.low, each.high)
        return cls(
            frame, polynomials, np.array([each.skew, *np.log([each.low_tail, each.high_tail])])
        )
