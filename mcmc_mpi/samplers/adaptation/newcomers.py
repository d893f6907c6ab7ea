"""Brings the peaks that the search finds to the proposal and the chains."""

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.ascent import Summit
from mcmc_mpi.samplers.adaptation.coverage import excesses
from mcmc_mpi.samplers.adaptation.exploration import Explorer
from mcmc_mpi.samplers.adaptation.learning import Learner
from mcmc_mpi.samplers.adaptation.memory import Memory
from mcmc_mpi.samplers.adaptation.summits import normals_at
from mcmc_mpi.samplers.contract import Evaluate, Walkers
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.fitting import LOST_COMPONENTS, most_components
from mcmc_mpi.samplers.density.importance import normalised
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.patches import patches
from mcmc_mpi.samplers.density.unbounded import from_unbounded, to_unbounded
from mcmc_mpi.samplers.state import State
from mcmc_mpi.samplers.tracks import Recipe

_AMPLE = 4.0  # Proposals for what has been left out, over its share of the mass.
_TRUST = 0.5  # The power of the peaks' masses in their first weights, as those are guesses.


class Newcomers:
    def __init__(
        self, state: State, explorer: Explorer, learner: Learner, generator: np.random.Generator
    ) -> None:
        self._explorer, self._learner, self._generator = explorer, learner, generator
        self._walkers, self._space = state[Walkers], state[Recipe].space
        self._memory = state[Memory]
        self._rounds, self._d = self._memory.rounds, len(self._space)

    def lacking(
        self, summits: list[Summit], lightest: float, thin: float = tuning.THIN
    ) -> list[Summit]:
        """Those that the proposal hardly covers, down to so many nats under the whole mass."""
        if not summits:
            return []
        heaviest, level = self._explorer.peaks.all()[0], self._rounds.level
        total = max(heaviest.log_mass, level) if self._rounds.last else heaviest.log_mass
        # On rough ground a peak's curvature understates its mass, so its height counts too.
        total = max(total - heaviest.log_mass, 0)
        summits = [
            one
            for one in summits
            if max(one.log_mass - heaviest.log_mass, one.height - heaviest.height - lightest / 2)
            > total - lightest
        ]
        return self.uncovered(summits, thin) if self._rounds.last else summits

    def overlooked(self) -> list[Summit]:
        """Peaks that outweigh all that the chains know."""
        heavy = [
            one
            for one in self._explorer.heavy()
            if one.log_mass > self._rounds.level + tuning.LIGHT
        ]
        return self.uncovered(heavy) if self._memory.has_draws else []

    def uncovered(self, summits: list[Summit], thin: float = tuning.THIN) -> list[Summit]:
        if not summits:
            return []
        z = np.array([one.z for one in summits])
        x, log_jacobian = from_unbounded(self._explorer.ground.space, z, z)
        ratios = [one.height for one in summits] - log_jacobian - self._learner.log_proposal(x)
        return [
            one
            for one, ratio in zip(summits, ratios, strict=True)
            if ratio > self._rounds.level + thin
        ]

    def mixture(self, summits: list[Summit]) -> Mixture:
        weights = normalised(_TRUST * np.array([one.log_mass for one in summits])) + 1e-3
        peaks = normals_at(summits)._replace(weights=weights / weights.sum())
        return maps.carried(peaks, self._explorer.ground.space, self._space)

    def welcome(self, summits: list[Summit], evaluate: Evaluate) -> None:
        """Start the proposal afresh with these, the heaviest first, and with what still matters."""
        learner, most = self._learner, most_components(self._d)
        rise = summits[0].log_mass - self._rounds.level if self._rounds.last else np.inf
        keeps_old = rise < tuning.TOO_LIGHT and most > 1
        peaks = mixture = self.mixture(summits[: most - keeps_old])
        chains, count = self._generator.permutation(len(self._walkers.x)), len(peaks.weights)
        if keeps_old:
            old = learner.mixture
            old = old.only(np.argsort(-old.weights, kind="stable")[: most - count])
            new = count / max(count + 1, len(self._explorer.heavy()))
            mixture, chains = peaks.joined(old, 1 - new), chains[: int(new * len(chains))]
        learner.begin_with(mixture, count, 1 - mixture.weights[:count].sum() if keeps_old else 0)
        if len(chains):
            self._send(chains, peaks, evaluate)

    def lost_beads(self, thin: float = tuning.THIN) -> list[Summit]:
        return self.uncovered(self._explorer.beads.all(), thin)

    def lost_mass(self, thin: float = tuning.THIN) -> float:
        """Of those beads, as a rough share of all."""
        masses = [one.log_mass - self._rounds.level for one in self.lost_beads(thin)]
        return float(np.exp(masses).sum())

    def lost(self, *, learning: bool) -> tuple[Mixture, float] | None:
        """Components for the peaks, beads and draws that the fits leave out, and their share."""
        most, parts = min(LOST_COMPONENTS, most_components(self._d)), []
        summits = self.lacking(self._explorer.heavy(), tuning.LIGHT) + self.lost_beads()
        if self._rounds.last and (summits := summits[: most - most // 3]):
            masses = np.exp([min(one.log_mass - self._rounds.level, 0) for one in summits])
            parts.append((self.mixture(summits), float(masses.sum())))
            most -= len(summits)
        if (
            self._memory.has_draws
            and self._learner.doubt
            and most
            and self._d <= tuning.FEW_DIMENSIONS
        ):
            seen, weights = self._memory.pool(1)
            excess = excesses(seen.log_target(1) - self._learner.log_proposal(seen.x), weights)
            if found := patches(to_unbounded(self._space, seen.x)[0], weights, excess, most):
                parts.append(found)
        if not parts:
            return None
        shares = [np.clip(_AMPLE * mass, *tuning.LOST_SHARES[learning]) for _, mass in parts]
        mixture = (
            parts[0][0].joined(parts[1][0], shares[1] / sum(shares)) if parts[1:] else parts[0][0]
        )
        return mixture, sum(shares)

    def bodies(self) -> list[Floats]:
        """The ends of the bulk of the draws, and of each top that matters."""
        found = [self._memory.body]
        if tops := [one for one in self._explorer.heavy() if one.is_top]:
            _, means, factors, _ = self.mixture(tops)
            halves = 2 * np.hypot.reduce(factors, axis=2)
            found += list(np.stack([means - halves, means + halves], axis=1))
        return found

    def _send(self, chains: Ints, peaks: Mixture, evaluate: Evaluate) -> None:
        """To draws around the peaks, or to their tops where those fall far below."""
        count, walkers = len(chains), self._walkers
        which = np.searchsorted(peaks.weights.cumsum(), (np.arange(count) + 0.5) / count)
        noise = peaks.factors[which] @ self._generator.normal(size=(count, self._d, 1))
        origins = np.vstack([peaks.means[which], peaks.means])
        z = np.vstack([origins[:count] + noise[..., 0], peaks.means])
        x, log_jacobian = from_unbounded(self._space, z, origins)
        values = evaluate(x, derived=True)
        heights, tops = values.log_prior + values.log_likelihood + log_jacobian, count + which
        rows = np.where(heights[:count] > heights[tops] - 4 - self._d, np.arange(count), tops)
        sound = np.isfinite(heights[rows])
        for array, new in zip((walkers.x[:, 0], *walkers.values()), (x, *values), strict=True):
            array[chains[sound]] = new[rows[sound]]
