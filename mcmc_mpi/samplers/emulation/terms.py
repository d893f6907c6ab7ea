"""Forward selection of polynomials' terms, as in Baptista, Marzouk and Zahm (2024)."""

from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.emulation.emulator import Monomial, Polynomial, Products

_HIGHEST_DEGREE = 8
_SHORTLIST = 16  # For each polynomial.
_COLLINEAR = 1e-11  # The share of a column's square that must be its own.


class Bar(NamedTuple):
    """What new terms must clear."""

    most: int
    share: float = 0.0  # Of the squared errors, that each must remove,
    least: float = 0.0  # and at least so much.


def grown(
    polynomials: list[Polynomial],
    effects: Floats,
    errors: Floats,
    products: Products,
    before: int,
    bar: Bar,
) -> tuple[list[Polynomial], Floats]:
    """Least squares for changes to polynomials whose values, times their effects, explain errors.

    New terms are in the coordinates `before` this one. Gives the changes and the errors left.
    """
    terms = [(kind, one) for kind, polynomial in enumerate(polynomials) for one in polynomial]
    own = len(terms)
    for kind, polynomial in enumerate(polynomials if before and bar.most > 0 else []):
        found = _shortlist(polynomial, effects[kind], errors, products, before)
        terms += [(kind, one) for one in found]
    columns = np.empty((len(terms) + 1, len(errors)))
    for column, (kind, monomial) in zip(columns, terms, strict=False):
        np.multiply(products[monomial], effects[kind], out=column)
    columns[-1], chosen = errors, list(range(own))
    gram = columns @ columns.T
    sizes = np.sqrt(gram.diagonal()) + 1e-300
    gram /= np.outer(sizes, sizes)
    gram[chosen, chosen] += _COLLINEAR
    left = gram[own:, own:] - gram[own:, :own] @ np.linalg.solve(gram[:own, :own], gram[:own, own:])
    for _ in range(min(bar.most, len(terms) - own)):
        spare = left.diagonal()[:-1]
        gains = np.where(spare > 100 * _COLLINEAR, left[-1, :-1] ** 2 / spare, 0)
        best = int(gains.argmax())
        if not gains[best] > max(bar.share * left[-1, -1], bar.least / sizes[-1] ** 2):
            break
        chosen.append(own + best)
        left = left - np.outer(left[best], left[best] / left[best, best])
    values = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
    values *= sizes[-1] / sizes[chosen]
    changes: list[Polynomial] = [{} for _ in polynomials]
    for place, value in zip(chosen, values.tolist(), strict=True):
        changes[terms[place][0]][terms[place][1]] = value
    return changes, errors - values @ columns[chosen]


def _shortlist(
    polynomial: Polynomial, effect: Floats, errors: Floats, products: Products, before: int
) -> list[Monomial]:
    """Of the present terms and the coordinates, each times one more coordinate."""
    stems = [one for one in polynomial if 1 < len(one) < _HIGHEST_DEGREE]
    stems += [(), *((j,) for j in range(before))]
    columns, held = products.of(stems), products.held[:before]
    gains = np.square(columns @ (held * (effect * errors)).T)
    gains /= np.square(columns, out=columns) @ np.square(held * effect).T + 1e-300
    found: dict[Monomial, None] = {} if () in polynomial else {(): None}
    for place in np.argsort(-gains, axis=None)[: 3 * _SHORTLIST].tolist():
        monomial = tuple(sorted((*stems[place // before], place % before)))
        if monomial not in polynomial and len(found) < _SHORTLIST:
            found[monomial] = None
    return [*found]


def added(polynomial: Polynomial, change: Polynomial) -> Polynomial:
    return {key: polynomial.get(key, 0.0) + value for key, value in change.items()}
