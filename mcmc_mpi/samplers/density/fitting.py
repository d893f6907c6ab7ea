"""Fits a Student-t mixture to weighted points. Held-out points choose how many components."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.density.importance import effective_size
from mcmc_mpi.samplers.density.mixture import Mixture, invert, log_t_constant
from mcmc_mpi.samplers.density.rivals import Rivals, clusters, farthest_points

_DOFS = np.array([1.0, 2, 3, 5, 8, 13, 20, 35, 60, 150, 500, 2000])
OUTER_COMPONENTS, LOST_COMPONENTS = 6, 24
_MANY_DIMENSIONS = 12  # Beyond these, draws tell weak correlations too poorly.
_GAIN = 0.006  # Held-out nats that more components must bring.


class Sample(NamedTuple):
    z: Floats  # (n, d)
    weights: Floats  # Their sum is the number of independent draws that they are worth.
    held_out: Bools  # About a quarter, independent of the rest.
    log_target: Floats  # Up to a constant. It shows where the mixture is too thin.
    has_many_modes: bool = False  # Perhaps. New components are then also tried at such places.


class Fit(NamedTuple):
    trained: Mixture  # Has never seen a held-out point. The next fit starts from it.
    final: Mixture  # Has seen them all.


def most_components(d: int) -> int:
    return max(1, min(max(40, 200 // max(d, 2)), 400 // d, 30_000 // (d * d)))


def held_out(chains: int, times: int) -> Bools:
    """Of a trail, flattened: every fourth chain, or with fewer a quarter of the time."""
    quarter = np.arange(chains)[:, None] + (chains < 4) * (4 * np.arange(times) // times)
    return np.ravel(quarter % 4 == 3)


def fit(
    sample: Sample, start: Mixture, most: int, generator: np.random.Generator, poorly: bool = False
) -> Fit:
    """Improve `start`, ending with at most `most` components.

    If it fits `poorly`, many small clusters are tried too: splitting stalls on a grid of modes.
    """
    found, held = _checked_fit(sample, start, most, generator), sample.held_out
    if poorly and held.any() and (many := clusters(sample.z[~held], found.trained, most)):
        return max(
            found,
            _checked_fit(sample, many, most, generator),
            key=lambda one: sample.weights[held] @ one.trained.log_density(sample.z[held].T),
        )
    return found


def _checked_fit(sample: Sample, start: Mixture, most: int, generator: np.random.Generator) -> Fit:
    """The start itself, where the points are degenerate."""
    try:
        found = _fit(sample, start, most, generator)
    except np.linalg.LinAlgError:
        return Fit(start, start)
    parts = *found.trained, *found.final, found.final.log_constants()
    return found if all(np.isfinite(part).all() for part in parts) else Fit(start, start)


def _fit(sample: Sample, start: Mixture, most: int, generator: np.random.Generator) -> Fit:
    centre, factor = start.envelope()
    inverse = invert(factor)
    start = start._replace(means=start.means - centre).mapped(np.zeros_like(centre), inverse)
    # In these coordinates the points are about standard, however extreme z is.
    points = np.clip(inverse @ (sample.z - centre).T, -1e6, 1e6)
    everything = _Fitter(points, sample.weights, start, factor, inverse)
    held, rest = sample.held_out, ~sample.held_out
    if min(sample.weights[held].sum(), sample.weights[rest].sum()) < 2:
        trained = final = everything.improve(start, 2)
    else:
        training = _Fitter(points[:, rest], sample.weights[rest], start, factor, inverse)
        checks, check_weights = points[:, held], sample.weights[held] / sample.weights[held].sum()
        if len(centre) > _MANY_DIMENSIONS:
            everything.sparsity = training.choose_sparsity(checks, check_weights)

        def score(mixture: Mixture) -> float:
            return float(check_weights @ mixture.log_density(checks))

        trained = training.improve(start, 2)
        best, count = score(trained), len(trained.weights)
        rivals = Rivals(training.points, training.weights, factor, sample.has_many_modes)
        for rival in rivals.of(trained, most, sample.log_target[rest], generator):
            improved = training.improve(rival, 5 if len(rival.weights) > count else 2)
            found = score(improved) - _GAIN * np.sign(len(improved.weights) - count)
            if found > best:
                trained, best = improved, found
        trained = training.with_best_dofs(trained)
        final = everything.with_best_dofs(everything.improve(trained, 2))
    return Fit(trained.mapped(centre, factor), final.mapped(centre, factor))


def defended(mixture: Mixture, *, learning: bool = False, outer: bool = False) -> Mixture:
    """A safer proposal: small components gain weight, and one more spans all with heavy tails.

    With `outer`, a mixture that may be curved also gets `outer_tails`.
    """
    weights = mixture.weights ** (1 - tuning.EVENNESS[learning])
    centre, factor = mixture.envelope()
    even = mixture._replace(weights=weights / weights.sum())
    wide = Mixture.single(centre, factor * (1 + 1.5 / math.sqrt(len(centre))), 3.0)
    if outer and len(weights) > 2:
        wide = wide.joined(outer_tails(mixture), 0.5)
    return even.joined(wide, tuning.WIDE_SHARE[learning])


def outer_tails(mixture: Mixture) -> Mixture:
    """Heavy-tailed components beyond the outermost ones, through which curved tails leave."""
    centre, factor = mixture.envelope()
    inverse = invert(factor)
    places = (mixture.means - centre) @ inverse.T
    gaps = np.square(places).sum(axis=1)
    count = 3 + int(np.searchsorted(mixture.weights[np.argsort(-gaps)].cumsum(), 0.03))
    # Each is the farthest from those before, or one long tail would take them all.
    chosen = farthest_points(places, min(count, OUTER_COMPONENTS), gaps)[0]
    outer, ones = mixture.only(chosen), np.ones(len(chosen))
    # Two standard deviations further out, along the component's own shape.
    outward = np.einsum("kji,kj->ki", inverse @ outer.factors, places[chosen])
    outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-300
    means = outer.means + 2 * np.einsum("kij,kj->ki", outer.factors, outward)
    return Mixture(ones / len(ones), means, 2.5 * outer.factors, 2 * ones)


def _within(weights: Floats, scales: Floats) -> Floats:
    """The components' mean shape, to which a wide component adds no more than a narrow one."""
    sizes = scales.trace(axis1=1, axis2=2) + 1e-300
    shape: Floats = np.einsum("k,kij->ij", weights / sizes, scales) * np.exp(
        weights @ np.log(sizes)
    )
    return shape


class _Fitter:
    """Expectation-maximisation on (d, n) points in the start's standard coordinates."""

    def __init__(
        self, points: Floats, weights: Floats, start: Mixture, factor: Floats, inverse: Floats
    ) -> None:
        self.points, self.weights = np.ascontiguousarray(points), weights
        self.d, self.size = len(points), float(weights.sum())
        self.worth = min(1.0, self.size / effective_size(weights))
        self.start, self.factor, self.inverse = start, factor, inverse
        self.anchor = _within(start.weights, start.factors @ start.factors.mT)
        self.sparsity = 0.0  # How far correlations between parameters are shrunk to zero.

    def improve(self, mixture: Mixture, iterations: int) -> Mixture:
        for _ in range(iterations):
            mixture = self._iterate(mixture)
        return mixture

    def _shares(self, mixture: Mixture) -> tuple[Floats, Floats]:
        """Each point's weight in each component, and its distance."""
        distances = mixture.distances(self.points)
        shares = mixture.log_terms(distances)
        shares -= shares.max(axis=0)
        np.exp(np.maximum(shares, -200, out=shares), out=shares)
        shares *= self.weights / shares.sum(axis=0)
        return shares, distances

    def _iterate(self, mixture: Mixture) -> Mixture:
        d, dofs = self.d, mixture.dofs
        shares, distances = self._shares(mixture)
        masses = shares.sum(axis=1)
        sizes = self.worth * masses**2 / (np.einsum("kn,kn->k", shares, shares) + 1e-300)
        alive = (sizes > 2 + d / 4) & (masses > 1e-6 * self.size)
        alive[masses.argmax()] = True
        if not alive.all():
            return self._iterate(mixture.only(alive))
        # Dividing by the sum of these, not by the mass, converges faster (Kent and others, 1994).
        shares /= distances + dofs[:, None]
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ self.points.T
        centred = self.points - means[:, :, None]
        centred *= np.sqrt(shares)[:, None, :]
        weights = masses / masses.sum()
        scales = self._regularised(centred @ centred.mT, weights, sizes)
        return Mixture(weights, means, np.asarray(np.linalg.cholesky(scales), float), dofs)

    def _regularised(self, scales: Floats, weights: Floats, sizes: Floats) -> Floats:
        """Few points cannot fix a shape: borrow from the other components and from the start."""
        d, within = self.d, _within(weights, scales)
        borrowed = d / (d + self.size)
        narrowing = np.clip(2 * within.trace() / self.anchor.trace(), 0.01, 1)
        within = (1 - borrowed) * within + borrowed * narrowing * self.anchor
        within = self._sparser(within, self.sparsity)
        within.flat[:: d + 1] *= 1 + 1e-10
        if len(weights) == 1:
            return within[None]
        share = (1.5 * d / (1.5 * d + sizes))[:, None, None]
        ratios = np.einsum("ij,kij->k", np.linalg.inv(within), scales)[:, None, None] / d
        full = scales + (share * share + 1e-8) * (ratios + 1e-8) * within
        volumes = np.exp((np.linalg.slogdet(full)[1] - np.linalg.slogdet(within)[1]) / d)
        blended: Floats = (1 - share) * full + share * volumes[:, None, None] * within
        return blended

    def _sparser(self, scale: Floats, sparsity: float) -> Floats:
        if not sparsity:
            return scale
        spreads = np.sqrt(np.einsum("ij,ij->i", self.factor @ scale, self.factor))
        root = self.inverse * spreads
        blended: Floats = (1 - sparsity) * scale + sparsity * (root @ root.T)
        return blended

    def choose_sparsity(self, checks: Floats, check_weights: Floats) -> float:
        centred = self.points - (self.points @ self.weights / self.size)[:, None]
        scale = (centred * self.weights) @ centred.T + self.d * np.eye(self.d)
        scale = self.factor @ (scale / (self.size + self.d)) @ self.factor.T
        spreads = np.sqrt(scale.diagonal())
        values, axes = np.linalg.eigh(scale / spreads / spreads[:, None])
        offsets = checks - (self.points @ self.weights / self.size)[:, None]
        seen = (axes.T @ (self.factor / spreads[:, None]) @ offsets) ** 2 @ check_weights
        options = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.95, 1])[:, None]
        shrunk = (1 - options) * values + options
        if values[0] > 1e-9:
            self.sparsity = float(options[(np.log(shrunk) + seen / shrunk).sum(axis=1).argmin(), 0])
        return self.sparsity

    def with_best_dofs(self, mixture: Mixture) -> Mixture:
        """The tail weight that suits all components best, with the scale that goes with it."""
        shares, distances = self._shares(mixture)
        matter = shares > 1e-3 * self.weights
        shares, distances, d = shares[matter] / self.size, distances[matter], self.d
        now = int(np.abs(_DOFS - mixture.dofs[0]).argmin())
        # Tails are never lighter than the points can vouch for.
        limit = max(5.0, min(12.0 + d + d * d / 8, self.size / 5 + 2 * d))
        dofs = _DOFS[max(0, now - 2) : now + 4]
        dofs = np.unique(np.minimum(dofs, limit))[:, None]
        stretch = np.ones_like(dofs)
        for _ in range(2):
            pull = 1 / (dofs + distances / stretch)
            stretch = ((pull * distances) @ shares / (d * pull @ shares))[:, None]
            stretch = np.clip(stretch, 0.5, 2) if self.size > 5 * d else np.ones_like(dofs)
        fits = -((dofs + d) / 2 * np.log1p(distances / (stretch * dofs)) + d / 2 * np.log(stretch))
        best = np.argmax(fits @ shares / shares.sum() + [log_t_constant(v, d) for v in dofs[:, 0]])
        return mixture._replace(
            factors=mixture.factors * math.sqrt(stretch[best, 0]),
            dofs=np.full(len(mixture.dofs), dofs[best, 0]),
        )
