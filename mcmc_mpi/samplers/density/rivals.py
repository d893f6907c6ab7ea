"""Starting points for fits with more components than a mixture has, or fewer."""

import math

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.samplers.density.mixture import Mixture, invert, log_sum_exp


def farthest_points(points: Floats, count: int, gaps: Floats) -> tuple[list[int], Ints, Floats]:
    """Up to `count` of (n, d) points, each the farthest from those before. The first has the
    largest of `gaps`. Also gives each point's nearest choice, and its squared distance.
    """
    chosen: list[int] = []
    owners = np.zeros(len(points), np.int64)
    while len(chosen) < count and (not chosen or gaps.max() > 0):
        chosen.append(int(gaps.argmax()))
        new = np.square(points - points[chosen[-1]]).sum(axis=1)
        owners[new < gaps], gaps = len(chosen) - 1, np.minimum(new, gaps)
    return chosen, owners, gaps


def clusters(z: Floats, usual: Mixture, most: int) -> Mixture | None:
    """Narrow components far apart, if (n, d) points afford many more than the usual mixture has."""
    d, (centre, factor) = z.shape[1], usual.envelope()
    count = min(most, len(z) // (10 + 4 * d))
    if count < max(4, 2 * len(usual.weights)):
        return None
    points = (z - centre) @ invert(factor).T
    chosen, owners, gaps = farthest_points(points, count, np.full(len(z), np.inf))
    if not (width := math.sqrt(gaps.mean() / d)) > 0:
        return None
    factors, dofs = np.tile(width * np.eye(d), (len(chosen), 1, 1)), np.full(len(chosen), 8.0)
    return Mixture(np.bincount(owners) / len(z), points[chosen], factors, dofs).mapped(
        centre, factor
    )


class Rivals:
    """For weighted (d, n) points in standard coordinates, which `factor` maps back to z."""

    def __init__(self, points: Floats, weights: Floats, factor: Floats, births: bool) -> None:
        self.points, self.weights, self.factor, self.births = points, weights, factor, births
        self.d, self.size = len(points), float(weights.sum())

    def of(
        self, mixture: Mixture, most: int, log_target: Floats, generator: np.random.Generator
    ) -> list[Mixture]:
        count, found = len(mixture.weights), []
        affordable = int(self.size / (2 + 3 * self.d))
        room = min(most, max(affordable, 2 if self.size > 3 * self.d else 1)) - count
        if room > 0:
            terms = mixture.log_terms(mixture.distances(self.points))
            owners, thinness = terms.argmax(axis=0), log_target - log_sum_exp(terms)
            found.append(self._split(mixture, min(room, count), owners, thinness, generator))
            if self.births:
                found.append(self._born(mixture, min(room, 1 + count // 3), owners, thinness))
        if count > 1 and (room <= 0 or generator.random() < 0.3):
            order = np.argsort(-mixture.weights * generator.uniform(0.3, 1, count))
            found.append(mixture.only(order[: count - 1 - count // 6]))
        return found

    def _split(
        self,
        mixture: Mixture,
        extra: int,
        owners: NDArray[np.intp],
        thinness: Floats,
        generator: np.random.Generator,
    ) -> Mixture:
        """Halve the components that follow the target worst."""
        count = len(mixture.weights)
        misfit = np.abs(thinness - self.weights @ thinness / self.size)
        misfits = np.bincount(owners, self.weights * misfit, count)
        chosen = np.argsort(-misfits)[: max(1, math.ceil(extra * generator.uniform(0.4, 1)))]
        weights, means, factors, dofs = (part.copy() for part in mixture)
        others = means[chosen]
        for index, k in enumerate(chosen):
            mine = owners == k
            white = invert(factors[k]) @ (self.points[:, mine] - means[k][:, None])
            axis = self._axis(white, self.weights[mine], self.factor @ factors[k], generator)
            shift = 0.75 * factors[k] @ axis
            means[k], others[index] = means[k] + shift, means[k] - shift
            narrower = np.eye(self.d) - 0.6 * np.outer(axis, axis)
            factors[k] = factors[k] @ np.linalg.cholesky(narrower)
        weights[chosen] /= 2
        parts = zip(
            (weights, means, factors, dofs),
            (weights[chosen], others, factors[chosen], dofs[chosen]),
            strict=True,
        )
        return Mixture(*map(np.concatenate, parts))

    def _axis(
        self, white: Floats, weights: Floats, factor: Floats, generator: np.random.Generator
    ) -> Floats:
        """Of some likely directions, the one along which a component is least like a bell."""
        d = self.d
        rows = factor / np.abs(factor).max(axis=1, keepdims=True)
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        if len(weights) < 5:
            return np.asarray(rows[generator.integers(d)])
        weights = weights / weights.sum()
        white = np.clip(white, -5, 5)
        radii = np.einsum("dn,dn->n", white, white)
        skew = white @ (weights * (radii - weights @ radii)) + 1e-12
        longest = np.linalg.eigh(rows.T @ rows)[1][:, -1]
        axes = np.vstack([rows, longest, skew / np.linalg.norm(skew)])
        along = axes @ white
        along -= (along @ weights)[:, None]
        along /= np.sqrt(along**2 @ weights + 1e-12)[:, None]
        squares = along * along
        # Two humps, a skew, and a curve or a widening of the other directions along this one.
        low_kurtosis = np.maximum(3 - (squares * squares) @ weights, 0) ** 2 / 24
        skewness = ((squares * along) @ weights) ** 2 / 6
        curvature = np.square(((squares - 1) * weights) @ white.T).sum(axis=1) / 4
        widening = (along @ (weights * radii)) ** 2 / (4 * d)
        non_normality = (4 * low_kurtosis + skewness + curvature + widening) * generator.uniform(
            0.5, 1, len(axes)
        )
        return np.asarray(axes[non_normality.argmax()])

    def _born(
        self, mixture: Mixture, extra: int, owners: NDArray[np.intp], thinness: Floats
    ) -> Mixture:
        """Add components where the target most exceeds the mixture."""
        need = thinness + 0.5 * np.log(self.weights)
        born = mixture
        for _ in range(extra):
            at = int(need.argmax())
            k = owners[at]
            child = Mixture.single(self.points[:, at], 0.7 * mixture.factors[k], mixture.dofs[k])
            born = born.joined(child, 0.15 / len(born.weights))
            need = np.where(child.distances(self.points)[0] < 4 * self.d, -np.inf, need)
        return born
