"""Several emulators that share the posterior: separate modes, lobes, or the parts of a curve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.density.blend import best_blend
from mcmc_mpi.samplers.density.warp import Warp
from mcmc_mpi.samplers.emulation.contest import Contest, Draws, Entry, log_emulated
from mcmc_mpi.samplers.emulation.emulator import Emulator
from mcmc_mpi.samplers.emulation.from_values import Calls
from mcmc_mpi.samplers.emulation.islands import islands

_USELESS = 0.1, 10.0  # A share and an error at which an emulator is not even worth improving.
_LIGHTEST = 0.002  # The share of the mass for which an emulator is kept.
_SHARPNESS = 1.5  # Of the members' claims. Above 1, of two that do the same job one gives way.
_WEAKEST_CLAIM = -4.0  # Its logarithm, on a point that a member is still fitted to.
_PRICE = 0.01  # Nats of score that each further member must bring.


class Team(NamedTuple):
    entries: list[Entry]  # Their shares are of all proposals.
    score: float = -math.inf

    @property
    def share(self) -> float:
        return sum(one.share for one in self.entries)

    @property
    def is_good(self) -> bool:
        return self.share > 0.9 and all(one.error < tuning.GOOD_ERROR for one in self.entries)

    def log_terms(self, z: Floats, *caution: float) -> Floats:
        logs = [log_emulated(one.emulator, z, *caution) for one in self.entries]
        return np.log([[one.share] for one in self.entries]) + logs

    def log_density(self, z: Floats, *caution: float) -> Floats:
        """It integrates to the team's share."""
        return np.asarray(np.logaddexp.reduce(self.log_terms(z, *caution)))


class Selection(NamedTuple):
    calls: Calls
    draws: Draws
    rooms: list[Warp]
    units: Floats  # The priors' spreads in z.
    turn: int

    def best_team(self, holders: Team) -> Team:
        """The holders go on with what they cover, or the gaps in the draws part it afresh."""
        draws, teams = self.draws, []
        if len(holders.entries) > 1:
            claims = [_SHARPNESS * holders.log_terms(z) for z in (draws.z, self.calls.z)]
            on_draws, on_calls = (one - np.logaddexp.reduce(one) for one in claims)
            teams.append(self._team(on_draws, on_calls, [one.emulator for one in holders.entries]))
            if teams[0].is_good and len(teams[0].entries) == 1:
                return teams[0]
        labels = islands(draws.z, draws.weights, self.calls.z, len(self.rooms))
        if labels is not None and (not teams or labels[0].max() + 1 != len(teams[0].entries)):
            numbers = np.arange(labels[0].max() + 1)[:, None]
            on_draws, on_calls = (np.where(one == numbers, 0.0, -math.inf) for one in labels)
            seeds: list[Emulator | None] = [None] * len(numbers)
            if holders.entries:
                fits = (
                    np.maximum(holders.log_terms(draws.z), -1e9)
                    @ (np.exp(on_draws) * draws.weights).T
                )
                seeds = [holders.entries[k].emulator for k in fits.argmax(axis=0)]
            teams.append(self._team(on_draws, on_calls, seeds))
        return max(teams, key=lambda one: one.score - _PRICE * len(one.entries), default=Team([]))

    def _team(self, on_draws: Floats, on_calls: Floats, seeds: Sequence[Emulator | None]) -> Team:
        """From the logarithms of each member's claims on the draws and on the calls."""
        draws, entries = self.draws, []
        for claims, call_claims, seed in zip(on_draws, on_calls, seeds, strict=True):
            own, own_calls = claims > _WEAKEST_CLAIM, call_claims > _WEAKEST_CLAIM
            weights = draws.weights * np.exp(claims)
            if not (mass := float(weights[own].sum() / draws.weights.sum())) > _LIGHTEST:
                continue
            shift = claims - math.log(mass)
            part = Draws(
                draws.z, weights, draws.held_out, draws.heights + shift, draws.rival + shift
            )
            calls = self.calls._replace(heights=self.calls.heights + call_claims)
            contest = Contest(
                calls.rows(own_calls),
                part.rows(own),
                self.rooms[0],
                self.units,
            )
            entry = contest.winner(seed, self.turn)
            if entry is not None and (entry.share > _USELESS[0] or entry.error < _USELESS[1]):
                entries.append(entry._replace(share=mass * max(entry.share, _USELESS[0])))
        if not entries:
            return Team([])
        z, weights, _, heights, rival = draws.for_checking()
        team = Team(entries)
        emulated = team.log_density(z) - math.log(team.share)
        return Team(entries, best_blend(emulated, rival, heights, weights).score)
