"""Turns what `auto` has seen into its next proposal: an emulator, and a mixture for the rest."""

from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation import shapes
from mcmc_mpi.samplers.adaptation.history import Seen, Weighted
from mcmc_mpi.samplers.adaptation.memory import Memory
from mcmc_mpi.samplers.adaptation.survey import Ground
from mcmc_mpi.samplers.density import maps
from mcmc_mpi.samplers.density.blend import around_normal, best_blend
from mcmc_mpi.samplers.density.fitting import Sample, defended, fit, most_components
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.tables import Proposals, Tables
from mcmc_mpi.samplers.density.unbounded import IDENTITY, SINH, has_edges, to_unbounded
from mcmc_mpi.samplers.density.warp import Warp
from mcmc_mpi.samplers.emulation.contest import Draws, Entry
from mcmc_mpi.samplers.emulation.emulator import Emulator
from mcmc_mpi.samplers.emulation.frames import widest_first
from mcmc_mpi.samplers.emulation.from_values import DEPTH, Calls
from mcmc_mpi.samplers.emulation.team import Selection, Team
from mcmc_mpi.samplers.state import Record, Records, State
from mcmc_mpi.samplers.tracks import Recipe

_FITTED_POINTS = tuning.Linear(400, 350)  # More cost time, and hardly improve a fit.
_FITTED_CALLS = tuning.Linear(500, 150)
_FEWEST_TO_REMAP = 50  # Independent draws.
_FEWEST_TO_REWEIGHT = tuning.Linear(100, 20)
_DEEPEST = tuning.Linear(300, 10)  # Nats under its level, beyond which a call may be a sentinel.
_BODY = 0.023, 0.977
_FIRST_SHARE = 0.7  # Of a peak's weight, for its emulator.
_USELESS = 0.15  # A share of the proposals at which emulators have no say in the maps.
_WORTH_NEW_MAPS = 0.005  # Nats of score.
_LEAST_LEFT = 0.1  # Of each draw's weight, for the mixture.


class Standing(Record):
    """Of an emulator."""

    share: float  # Of the proposals, that it has earned. 0 where there is none.
    error: float  # Of its log density, in nats.


class Learned(NamedTuple):
    standings: Annotated[Records, Standing, "emulator"]
    # The mixture that has never seen a held-out point, and the one that has seen them all.
    mixtures: Annotated[Tables, 2]


class Learner:
    def __init__(self, state: State, ground: Ground, generator: np.random.Generator) -> None:
        self._ground, self._generator, self._memory = ground, generator, state[Memory]
        self._proposals, self._recipe = state[Proposals], state[Recipe]
        self._standings, self._mixtures = state[Learned]
        self._space, self._d = self._recipe.space, len(ground.space)
        self._warps = [Warp(*parts) for parts in zip(*self._proposals.warps, strict=True)]

    @property
    def mixture(self) -> Mixture:
        return self._mixtures.get(1)

    @property
    def doubt(self) -> float:
        """From 0 where emulators fit all of the posterior well, to 1 where they do not."""
        shares, errors = self._standings.share, self._standings.error
        doubts = np.interp(errors, (tuning.GOOD_ERROR, tuning.POOR_ERROR), (0, 1))
        return float(np.clip(max(shares @ doubts, 2 * (0.9 - shares.sum())), 0, 1))

    def _units(self, space: Records) -> Floats:
        """The priors' spreads in z."""
        ground, centre, spreads = self._ground
        return maps.carried(Mixture.single(centre, np.diag(spreads), 1), ground, space).spreads()

    def _team(self) -> Team:
        rows = zip(self._warps, self._standings.tolist(), strict=True)
        return Team(
            [Entry(Emulator.get(warp), share, 0, error) for warp, (share, error) in rows if share]
        )

    def _adopt(self, entries: list[Entry]) -> None:
        self._standings[:] = 0
        for place, entry in enumerate(entries):
            self._standings[place] = max(entry.share, 1e-9), min(entry.error, 1e9)
            entry.emulator.put(self._warps[place])

    def begin_with(self, mixture: Mixture, peaks: int = 0, old_share: float = 0) -> None:
        """The rounds so far no longer describe the target.

        The mixture's first components are `peaks`, each the seed of an emulator. The earlier
        emulators keep some of their shares.
        """
        for place in 0, 1:
            self._mixtures.put(place, mixture)
        self._memory.rounds.oldest = self._memory.rounds.last + 1
        self._memory.body[:] = mixture.envelope()[0] + np.outer([-2, 2], mixture.spreads())
        entries = [
            one._replace(share=one.share * old_share) for one in self._team().entries if old_share
        ]
        for weight, mean, factor, _ in [*zip(*mixture, strict=True)][
            : min(peaks, len(self._warps))
        ]:
            emulator = Emulator.normal(widest_first(mean, factor, self._units(self._space)))
            entries.append(Entry(emulator, _FIRST_SHARE * weight, 0, tuning.POOR_ERROR))
        self._adopt(sorted(entries, key=lambda one: -one.share)[: len(self._warps)])

    def fit(self, beta: float) -> None:
        seen, weights = self._memory.pool(beta).thinned(_FITTED_POINTS(self._d), self._generator)
        start, team = self._mixtures.get(0), Team([])
        if beta == 1:
            start, team = self._choose_maps_and_emulators(seen, weights, start)
        z, log_jacobian = to_unbounded(self._space, seen.x)
        heights, left = seen.log_target(beta) + log_jacobian, weights
        self._memory.body[:] = np.quantile(z, _BODY, axis=0, weights=weights, method="inverted_cdf")
        if share := team.share:
            emulated = team.log_density(z) - np.log(share)
            covered = np.exp(emulated - heights - shapes.middle(emulated - heights, weights, 0.75))
            left = weights * np.maximum(1 - covered, _LEAST_LEFT if share > 0.9 else 1)
        if beta == 1 and left.sum() > _FEWEST_TO_REWEIGHT(self._d):
            left = shapes.favour_thin(left, heights - start.log_density(z.T))
        rows, left = Weighted(seen, left).thinned_rows(200 + 20 * left.sum(), self._generator)
        sample = Sample(z[rows], left, seen.held_out[rows], heights[rows], beta == 1)
        found = fit(sample, start, most_components(self._d), self._generator)
        for place, mixture in enumerate(found):
            self._mixtures.put(place, mixture)
        if share:
            held = seen.held_out if seen.held_out.any() else ~seen.held_out
            rival = found.trained.log_density(z[held].T)
            earned = best_blend(emulated[held], rival, heights[held], weights[held]).share / share
            team = Team([one._replace(share=one.share * earned) for one in team.entries])
        self._adopt(team.entries)

    def _choose_maps_and_emulators(
        self, seen: Seen, weights: Floats, mixture: Mixture
    ) -> tuple[Mixture, Team]:
        """Other maps need new emulators, so they must show that those are better."""
        calls, space = self._telling_calls(), self._space.copy()
        team = self._select(space, calls, seen, weights, mixture, self._team())
        if weights.sum() < _FEWEST_TO_REMAP or team.is_good:
            return mixture, team
        is_fair = team.share > 0.9 and all(one.error < tuning.POOR_ERROR for one in team.entries)
        if is_fair and self._memory.rounds.last % 2 == 0:
            return mixture, team
        moved = self._other_maps(space, seen, weights, mixture, has_team=team.share > _USELESS)
        if (space.kind == self._space.kind).all():
            return mixture, team
        other = self._select(space, calls, seen, weights, moved, Team([]))
        if team.share > _USELESS and other.score < team.score + _WORTH_NEW_MAPS:
            return mixture, team
        self._space[:] = space
        return moved, other

    def _other_maps(
        self, space: Records, seen: Seen, weights: Floats, mixture: Mixture, *, has_team: bool
    ) -> Mixture:
        """Change `space`, and carry the mixture over.

        Maps that make each parameter normal suit a mixture. But a ridge may be simplest in the
        user's own units, and a funnel or a product in logarithms, so these take turns.
        """
        turn = self._memory.rounds.last % 8 if has_team else 1
        if turn in (1, 4):
            return maps.remap(space, seen.x, weights, mixture)
        space.kind = self._ground.space.kind
        if turn in (2, 5, 7):
            maps.take_logarithms(space, seen.x, weights, self._space.kind != SINH)
        elif turn in (3, 6):
            space.kind[np.isfinite(space.upper - space.lower) & ~has_edges(space)] = IDENTITY
        return maps.carried(mixture, self._space, space)

    def _select(
        self,
        space: Records,
        calls: Seen,
        seen: Seen,
        weights: Floats,
        mixture: Mixture,
        holders: Team,
    ) -> Team:
        if not (self._warps and len(calls.x)):
            return holders
        rounds, (z, log_jacobian) = self._memory.rounds, to_unbounded(space, calls.x)
        heights = calls.log_target(1) + log_jacobian
        levels = np.maximum(heights, calls.log_source + log_jacobian + rounds.level)
        values, (z, log_jacobian) = Calls(z, heights, levels), to_unbounded(space, seen.x)
        rival = defended(mixture).log_density(z.T)
        draws = Draws(z, weights, seen.held_out, seen.log_target(1) + log_jacobian, rival)
        return Selection(
            values, draws, self._warps, self._units(space), int(rounds.last)
        ).best_team(holders)

    def _telling_calls(self) -> Seen:
        """Newer ones reach further, and a few deep ones show where the posterior ends."""
        rounds, seen = self._memory.rounds, self._memory.trials.since(1)
        excess = seen.log_target(1) - seen.log_source - rounds.level
        ranks = np.log1p(np.maximum(-excess, 0) / DEPTH) - 0.4 * np.clip(excess, 0, 3)
        ranks += 0.25 * (rounds.last - seen.round) + self._generator.logistic(0, 0.3, len(ranks))
        usable = np.flatnonzero(~seen.held_out & (excess > -_DEEPEST(self._d)))
        terms = self._proposals.warps.coordinates.last_scale.max(initial=0)
        members = max(1, int((self._standings.share > 0).sum()))
        most = members * max(int(_FITTED_CALLS(self._d)), 4 * int(terms))
        return seen.rows(usable[np.argsort(ranks[usable], kind="stable")[:most]])

    def log_proposal(self, x: Floats) -> Floats:
        """The density of (n, d) points x under the proposal for kept draws."""
        z, log_jacobian = to_unbounded(self._space, x)
        logs, shares = defended(self.mixture, outer=True).log_density(z.T), self._shares(False)
        if len(shares):
            entries = [
                one._replace(share=s) for one, s in zip(self._team().entries, shares, strict=True)
            ]
            emulated = Team(entries).log_density(z, self._caution(False))
            logs = np.logaddexp(logs + np.log(1 - shares.sum()), emulated)
        return logs - log_jacobian

    def _shares(self, learning: bool) -> Floats:
        """Light islands are favoured, like a mixture's light components."""
        shares = self._standings.share[self._standings.share > 0]
        even = shares ** (1 - tuning.EVENNESS[learning])
        total = np.clip(shares.sum(), *tuning.EMULATOR_SHARES[learning])
        return np.asarray(total * even / even.sum())

    def _caution(self, learning: bool) -> float:
        """The worse the fit within the draws, the less it is trusted beyond them."""
        return float(np.interp(self.doubt, (0, 1), tuning.CAUTION[learning]))

    def publish(self, *, learning: bool, lost: tuple[Mixture, float] | None = None) -> None:
        """Give the chains their proposal, with what the fits have `lost`."""
        proposal, shares = (
            defended(self.mixture, learning=learning, outer=True),
            self._shares(learning),
        )
        if lost is not None:
            (added, share), trained = lost, self._mixtures.get(0)
            shares *= 1 - share
            proposal = proposal.joined(added, share / (1 - shares.sum()))
            if room := min(len(added.weights), most_components(self._d) - len(trained.weights)):
                self._mixtures.put(0, trained.joined(added.only(np.arange(room)), share))
        warps, around = (
            [-1] * len(proposal.weights),
            around_normal(self._d, self._caution(learning)),
        )
        for place, share in enumerate(shares):
            proposal = proposal.joined(around, share / (1 - shares[place + 1 :].sum()))
            warps += [place] * len(around.weights)
        self._proposals.tables.put(0, proposal, np.array(warps))
        low, high = self._memory.body
        self._recipe.units[0] = np.where(high > low, (high - low) / 4, self.mixture.spreads())
