"""Forward selection of a polynomial's terms, as in Baptista, Marzouk and Zahm (2024)."""

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.emulation.emulator import Monomial, Polynomial, Products

_HIGHEST_DEGREE = 8
_SHORTLIST = 24
_COLLINEAR = 1e-11  # The share of a column's square that must be its own.


def grown(
    polynomial: Polynomial,
    before: int,
    products: Products,
    effect: Floats,
    errors: Floats,
    *,
    share: float,
    least: float = 0.0,
    most: int,
) -> tuple[Polynomial, Floats]:
    """Least squares for a change whose values, times `effect`, explain the errors.

    It adds at most so many terms in the coordinates `before` this one. Each must remove that
    `share` of the squared errors, and at `least` so much. Gives the change and the errors left.
    """
    monomials = [*polynomial]
    if before and most > 0:
        monomials += _shortlist(polynomial, before, products, effect, errors, share, least)
    columns = np.vstack([products.of(monomials) * effect, errors])
    gram = columns @ columns.T
    sizes = np.sqrt(gram.diagonal()) + 1e-300
    gram /= np.outer(sizes, sizes)
    own, chosen = len(polynomial), list(range(len(polynomial)))
    gram[chosen, chosen] += _COLLINEAR
    left = gram[own:, own:] - gram[own:, :own] @ np.linalg.solve(gram[:own, :own], gram[:own, own:])
    for _ in range(min(most, len(monomials) - own)):
        spare = left.diagonal()[:-1]
        gains = np.where(spare > 100 * _COLLINEAR, left[-1, :-1] ** 2 / spare, 0)
        best = int(gains.argmax())
        if not gains[best] > max(share * left[-1, -1], least / sizes[-1] ** 2):
            break
        chosen.append(own + best)
        left = left - np.outer(left[best], left[best] / left[best, best])
    change = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
    change *= sizes[-1] / sizes[chosen]
    found = dict(zip([monomials[place] for place in chosen], change.tolist(), strict=True))
    return found, errors - change @ columns[chosen]


def _shortlist(
    polynomial: Polynomial,
    before: int,
    products: Products,
    effect: Floats,
    errors: Floats,
    share: float,
    least: float,
) -> list[Monomial]:
    """Of the present terms and the coordinates, each times one more coordinate."""
    stems = [one for one in polynomial if 1 < len(one) < _HIGHEST_DEGREE]
    stems += [(), *((j,) for j in range(before))]
    columns, held = products.of(stems), products.held[:before]
    gains = np.square(columns @ (held * (effect * errors)).T)
    gains /= np.square(columns, out=columns) @ np.square(held * effect).T + 1e-300
    found: dict[Monomial, None] = {}
    for place in np.argsort(-gains, axis=None)[: 3 * _SHORTLIST].tolist():
        monomial = tuple(sorted((*stems[place // before], place % before)))
        if monomial not in polynomial and len(found) < _SHORTLIST:
            found[monomial] = None
    return [*found]


def added(polynomial: Polynomial, change: Polynomial, share: float = 1.0) -> Polynomial:
    return {key: polynomial.get(key, 0.0) + share * value for key, value in change.items()}
