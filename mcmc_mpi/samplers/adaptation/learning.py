"""Turns what `auto` has seen into its next proposal: an emulator, and a mixture for the rest."""

from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import shapes
from mcmc_mpi.samplers.adaptation.history import Seen, Weighted
from mcmc_mpi.samplers.adaptation.memory import Memory
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.blend import around_normal, best_blend
from mcmc_mpi.samplers.density.fitting import Sample, defended, fit, most_components
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import Proposals, Tables
from mcmc_mpi.samplers.density.unbounded import to_unbounded
from mcmc_mpi.samplers.emulation.contest import Contest, Draws, Entry, log_emulated
from mcmc_mpi.samplers.emulation.emulator import Emulator
from mcmc_mpi.samplers.emulation.frames import widest_first
from mcmc_mpi.samplers.emulation.from_values import DEPTH, Calls
from mcmc_mpi.samplers.state import Record, Records, State
from mcmc_mpi.samplers.tracks import Recipe

_FITTED_POINTS = tuning.Linear(400, 350)  # More cost time, and hardly improve a fit.
_FITTED_CALLS = tuning.Linear(500, 150)
_FEWEST_TO_REMAP = 50  # Independent draws.
_FEWEST_TO_REWEIGHT = tuning.Linear(100, 20)
_DEEPEST = tuning.Linear(300, 10)  # Nats under its level, beyond which a call may be a sentinel.
_BODY = 0.023, 0.977
_LEAST_LEFT = 0.1  # Of each draw's weight, for the mixture.


class Standing(Record):
    """Of the emulator."""

    exists: bool
    share: float  # Of the proposals, that it has earned.
    error: float  # Of its log density, in nats.


class Learned(NamedTuple):
    standing: Standing
    # The mixture that has never seen a held-out point, and the one that has seen them all.
    mixtures: Annotated[Tables, 2]


class Learner:
    """`units` are the priors' spreads in z."""

    def __init__(self, state: State, units: Floats, generator: np.random.Generator) -> None:
        self._units, self._generator, self._memory = units, generator, state[Memory]
        self._proposals, self._recipe = state[Proposals], state[Recipe]
        self.standing, self._mixtures = state[Learned]
        self._space, self._warp, self._d = self._recipe.space, self._proposals.warp, len(units)

    @property
    def mixture(self) -> Mixture:
        return self._mixtures.get(1)

    def _emulator(self) -> Emulator | None:
        return Emulator.get(self._warp) if self.standing.exists else None

    def begin_with(self, mixture: Mixture) -> None:
        """The rounds so far no longer describe the target."""
        for place in 0, 1:
            self._mixtures.put(place, mixture)
        self._memory.rounds.oldest = self._memory.rounds.last + 1
        self._memory.body[:] = mixture.envelope()[0] + np.outer([-2, 2], mixture.spreads())

    def emulate_peak(self, peak: Mixture, share: float) -> None:
        if len(self._warp.coordinates):
            emulator = Emulator.normal(widest_first(peak.means[0], peak.factors[0], self._units))
            self._adopt(Entry(emulator, share, 0, tuning.POOR_ERROR))

    def _adopt(self, entry: Entry | None) -> None:
        self.standing.exists = entry is not None
        self.standing.share, self.standing.error = (entry.share, entry.error) if entry else (0, 1)
        if entry is not None:
            entry.emulator.put(self._warp)

    def fit(self, beta: float) -> None:
        seen, weights = self._memory.pool(beta).thinned(_FITTED_POINTS(self._d), self._generator)
        start, entry = self._mixtures.get(0), None
        if beta == 1:
            start, entry = self._choose_maps_and_emulator(seen, weights, start)
        self._adopt(entry)
        z, log_jacobian = to_unbounded(self._space, seen.x)
        heights, left = seen.log_target(beta) + log_jacobian, weights
        self._memory.body[:] = np.quantile(z, _BODY, axis=0, weights=weights, method="inverted_cdf")
        if entry is not None:
            emulated = log_emulated(entry.emulator, z)
            covered = np.exp(emulated - heights - shapes.middle(emulated - heights, weights, 0.75))
            left = weights * np.maximum(1 - covered, _LEAST_LEFT if entry.share > 0.9 else 1)
        if beta == 1 and left.sum() > _FEWEST_TO_REWEIGHT(self._d):
            left = shapes.favour_thin(left, heights - start.log_density(z.T))
        rows, left = Weighted(seen, left).thinned_rows(200 + 20 * left.sum(), self._generator)
        sample = Sample(z[rows], left, seen.held_out[rows], heights[rows], entry is not None)
        found = fit(sample, start, most_components(self._d), self._generator)
        for place, mixture in enumerate(found):
            self._mixtures.put(place, mixture)
        if entry is not None:
            held = seen.held_out if seen.held_out.any() else ~seen.held_out
            rival = found.trained.log_density(z[held].T)
            blend = best_blend(emulated[held], rival, heights[held], weights[held])
            self.standing.share = blend.share

    def _choose_maps_and_emulator(
        self, seen: Seen, weights: Floats, mixture: Mixture
    ) -> tuple[Mixture, Entry | None]:
        """Other maps need a new emulator, so they must show that it is a better one."""
        calls, entry, space = self._telling_calls(), None, self._space.copy()
        if can_emulate := len(self._warp.coordinates) > 0:
            entry = self._contest(space, calls, seen, weights, mixture, self._emulator())
        if weights.sum() < _FEWEST_TO_REMAP or (entry is not None and entry.is_good):
            return mixture, entry
        moved, other = maps.remap(space, seen.x, weights, mixture), None
        if (space.kind == self._space.kind).all():
            return mixture, entry
        if can_emulate:
            other = self._contest(space, calls, seen, weights, moved, None)
        if entry is not None and entry.share > 0.5 and not (other and other.score > entry.score):
            return mixture, entry
        self._space[:] = space
        return moved, other

    def _contest(
        self,
        space: Records,
        calls: Seen,
        seen: Seen,
        weights: Floats,
        mixture: Mixture,
        holder: Emulator | None,
    ) -> Entry | None:
        rounds, (z, log_jacobian) = self._memory.rounds, to_unbounded(space, calls.x)
        heights = calls.log_target(1) + log_jacobian
        levels = np.maximum(heights, calls.log_source + log_jacobian + rounds.level)
        values, (z, log_jacobian) = Calls(z, heights, levels), to_unbounded(space, seen.x)
        rival = defended(mixture).log_density(z.T)
        draws = Draws(z, weights, seen.held_out, seen.log_target(1) + log_jacobian, rival)
        return Contest(values, draws, self._warp, self._units).winner(holder, int(rounds.last))

    def _telling_calls(self) -> Seen:
        """Newer ones reach further, and a few deep ones show where the posterior ends."""
        rounds, seen = self._memory.rounds, self._memory.trials.since(1)
        excess = seen.log_target(1) - seen.log_source - rounds.level
        ranks = np.log1p(np.maximum(-excess, 0) / DEPTH) - 0.4 * np.clip(excess, 0, 3)
        ranks += 0.25 * (rounds.last - seen.round) + self._generator.logistic(0, 0.3, len(ranks))
        usable = np.flatnonzero(~seen.held_out & (excess > -_DEEPEST(self._d)))
        terms = self._warp.coordinates.last_scale.max(initial=0)
        most = int(max(_FITTED_CALLS(self._d), 4 * terms))
        return seen.rows(usable[np.argsort(ranks[usable], kind="stable")[:most]])

    def log_proposal(self, x: Floats) -> Floats:
        """The density of (n, d) points x under the proposal for kept draws."""
        z, log_jacobian = to_unbounded(self._space, x)
        logs = defended(self.mixture, outer=True).log_density(z.T)
        if (emulator := self._emulator()) is not None:
            share = self._share(learning=False)
            emulated = log_emulated(emulator, z, self._caution(learning=False))
            logs = np.logaddexp(logs + np.log(1 - share), emulated + np.log(share))
        return logs - log_jacobian

    def _share(self, *, learning: bool) -> float:
        return float(np.clip(self.standing.share, *tuning.EMULATOR_SHARES[learning]))

    def _caution(self, *, learning: bool) -> float:
        """The worse an emulator fits within the draws, the less it is trusted beyond them."""
        errors = tuning.GOOD_ERROR, tuning.POOR_ERROR
        return float(np.interp(self.standing.error, errors, tuning.CAUTION[learning]))

    def publish(self, *, learning: bool, peaks: Mixture | None = None) -> None:
        """Give the chains their proposal, with some peaks that the fits have lost."""
        proposal, warped = defended(self.mixture, learning=learning, outer=True), 0
        share = self._share(learning=learning) * self.standing.exists
        if peaks is not None:
            lost = tuning.LOST_PEAKS[learning]
            proposal = proposal.joined(peaks, lost / (1 - share + lost * share))
            share *= 1 - lost
            trained = self._mixtures.get(0)
            if room := min(len(peaks.weights), most_components(self._d) - len(trained.weights)):
                self._mixtures.put(0, trained.joined(peaks.only(np.arange(room)), lost))
        if self.standing.exists:
            around = around_normal(self._d, self._caution(learning=learning))
            proposal, warped = proposal.joined(around, share), len(around.weights)
        self._proposals.tables.put(0, proposal, warped)
        low, high = self._memory.body
        self._recipe.units[0] = np.where(high > low, (high - low) / 4, self.mixture.spreads())
