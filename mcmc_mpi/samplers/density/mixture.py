"""A mixture of Student-t densities, in NumPy."""

import math
from typing import NamedTuple, Self

import numpy as np

from mcmc_mpi.arrays import Floats


def log_sum_exp(terms: Floats) -> Floats:
    """Over the first axis."""
    top = terms.max(axis=0)
    total: Floats = top + np.log(np.exp(terms - top).sum(axis=0))
    return total


def invert(factors: Floats) -> Floats:
    """Of Cholesky factors whose rows may differ in scale by many orders of magnitude."""
    scales = np.abs(factors).max(axis=-1)
    # The transpose is upper triangular, so elimination neither pivots nor fills in.
    inverse: Floats = np.linalg.inv((factors / scales[..., None]).mT).mT / scales[..., None, :]
    return inverse


def factor_of(rows: Floats) -> Floats:
    """The Cholesky factor of rowsᵀ rows. Forming that would square the condition number."""
    upper = np.asarray(np.linalg.qr(rows, mode="r"))
    factor: Floats = upper.T * np.where(upper.diagonal() < 0, -1, 1)
    # What rounding has left of a direction that is too thin for floats.
    np.fill_diagonal(
        factor, np.maximum(factor.diagonal(), 1e-16 * np.abs(factor).max(axis=1) + 1e-300)
    )
    return factor


def log_volume(basis: Floats) -> float:
    """Of a square matrix whose rows may differ in scale by many orders of magnitude."""
    scales = np.abs(basis).max(axis=1, initial=0)
    return float(np.linalg.slogdet(basis / scales[:, None])[1] + np.log(scales).sum())


def log_t_constant(dof: float, d: int) -> float:
    return math.lgamma((dof + d) / 2) - math.lgamma(dof / 2) - d / 2 * math.log(dof * math.pi)


class Mixture(NamedTuple):
    weights: Floats  # (k,), summing to 1
    means: Floats  # (k, d)
    factors: Floats  # (k, d, d): lower Cholesky factors of the scale matrices
    dofs: Floats  # (k,)

    @classmethod
    def single(cls, mean: Floats, factor: Floats, dof: float) -> Self:
        return cls(np.ones(1), mean[None], factor[None], np.array([float(dof)]))

    def log_constants(self) -> Floats:
        d = self.means.shape[1]
        log_volumes = np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        constants: Floats = np.log(self.weights) - log_volumes
        constants += np.array([log_t_constant(dof, d) for dof in self.dofs.tolist()])
        return constants

    def distances(self, points: Floats) -> Floats:
        """(k, n) squared Mahalanobis distances of (d, n) points."""
        white = invert(self.factors) @ (points - self.means[:, :, None])
        squares: Floats = np.einsum("kdn,kdn->kn", white, white)
        return squares

    def log_terms(self, distances: Floats) -> Floats:
        """(k, n) logarithms of each component's weight times its density."""
        dofs, d = self.dofs[:, None], self.means.shape[1]
        terms: Floats = np.log(distances + dofs)
        terms *= -(dofs + d) / 2
        terms += self.log_constants()[:, None] + (dofs + d) / 2 * np.log(dofs)
        return terms

    def log_density(self, points: Floats) -> Floats:
        """At (d, n) points."""
        return log_sum_exp(self.log_terms(self.distances(points)))

    def envelope(self) -> tuple[Floats, Floats]:
        """The centre and the Cholesky factor of the components' joint spread."""
        if len(self.weights) == 1:
            return self.means[0], self.factors[0]
        centre, roots = self.weights @ self.means, np.sqrt(self.weights)[:, None, None]
        rows = np.concatenate([self.factors.mT, (self.means - centre)[:, None]], axis=1) * roots
        return centre, factor_of(rows.reshape(-1, len(centre)))

    def spreads(self) -> Floats:
        """Of each coordinate."""
        spreads: Floats = np.hypot.reduce(self.envelope()[1], axis=1)
        return spreads

    def mapped(self, shift: Floats, factor: Floats) -> "Mixture":
        """The distribution of shift + factor @ z, for a lower triangular factor."""
        return self._replace(means=shift + self.means @ factor.T, factors=factor @ self.factors)

    def joined(self, other: "Mixture", share: float) -> "Mixture":
        """With the other's components added, at that share of the weight."""
        own = self._replace(weights=self.weights * (1 - share))
        added = other._replace(weights=other.weights * share)
        return Mixture(*(np.concatenate(pair) for pair in zip(own, added, strict=True)))

    def only(self, which: "np.typing.ArrayLike") -> "Mixture":
        weights, *rest = (part[np.asarray(which)] for part in self)
        return Mixture(weights / weights.sum(), *rest)
