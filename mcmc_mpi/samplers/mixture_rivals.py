"""Starting points for fits with more components than a mixture has, or fewer."""

import math

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers.mixture import Mixture, invert, log_sum_exp


class Rivals:
    """For weighted (d, n) points in standard coordinates, which `factor` maps back to z."""

    def __init__(self, points: Floats, weights: Floats, factor: Floats) -> None:
        self.points, self.weights, self.factor = points, weights, factor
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
            found.append(self._born(mixture, min(room, 1 + count // 3), owners, thinness))
            misfit = self.weights @ np.abs(thinness - np.median(thinness)) / self.size
            if self.d <= 4 and room > 2 * count and misfit > 0.4:
                found.append(self._scattered(min(count + room, 24), generator))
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
        blame = np.bincount(owners, self.weights * misfit, count)
        chosen = np.argsort(-blame)[: max(1, math.ceil(extra * generator.uniform(0.4, 1)))]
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
        # Two humps, a lean, and a bend or a widening of the other directions along this one.
        flatness = np.maximum(3 - (squares * squares) @ weights, 0) ** 2 / 24
        lean = ((squares * along) @ weights) ** 2 / 6
        bend = np.square(((squares - 1) * weights) @ white.T).sum(axis=1) / 4
        widening = (along @ (weights * radii)) ** 2 / (4 * d)
        oddness = (4 * flatness + lean + bend + widening) * generator.uniform(0.5, 1, len(axes))
        return np.asarray(axes[oddness.argmax()])

    def _scattered(self, count: int, generator: np.random.Generator) -> Mixture:
        """Many narrow components far apart, for modes that no single split would reveal."""
        gaps, means = np.full(len(self.weights), 1e6), np.empty((count, self.d))
        for mean in means:
            need = gaps * self.weights**0.3 * generator.uniform(0.5, 1, len(gaps))
            mean[:] = self.points[:, need.argmax()]
            gaps = np.minimum(gaps, np.square(self.points - mean[:, None]).sum(axis=0))
        factors = np.tile(np.eye(self.d) * 0.5 / count ** (1 / self.d), (count, 1, 1))
        return Mixture(np.full(count, 1 / count), means, factors, np.full(count, 13.0))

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
