"""What `auto` remembers of its rounds, and whether the chains have moved on from there."""

from typing import Annotated, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.history import Seen, Weighted
from mcmc_mpi.samplers.density.unbounded import to_unbounded, wide_lift
from mcmc_mpi.samplers.engine import held_trail, tried_trail
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe, draws_a_step


class Rounds(Record):
    last: int  # Counted from 1.
    oldest: int  # That still describes the target.
    drifted: int  # The last one in which the chains moved to new ground.
    level: float  # The usual log ratio of target to proposal, which is about the log evidence.


class Memory(NamedTuple):
    rounds: Rounds
    trials: Annotated[Seen, "trial"]
    states: Annotated[Seen, "state"]
    body: Annotated[Floats, 2, "d"]  # The ends of the target's bulk in z, four sd apart.

    @property
    def has_drifted(self) -> bool:
        return bool(self.rounds.drifted == self.rounds.last)

    @property
    def has_draws(self) -> bool:
        """Whether some round still describes the target."""
        return bool(self.rounds.oldest <= self.rounds.last)

    def remember(self, state: State, beta: float) -> None:
        """Store the round that has just ended."""
        rounds, room, space = self.rounds, slice(len(self.states.x)), state[Recipe].space
        rounds.last += 1
        tried, held = tried_trail(state).part(room), held_trail(state, 0).part(room)
        trials, states = Seen.of(tried, rounds.last), Seen.of(held, rounds.last)
        trials.worth[:] = tried.point.base_number.ravel() > 0
        self.trials.remember(trials)

        ratios = (trials.log_target(beta) - trials.log_source)[trials.worth > 0]
        rounds.level = np.median(states.log_target(beta) - states.log_source)
        if len(ratios := ratios[ratios > rounds.level - tuning.FAR_BELOW(len(space))]):
            rounds.level = (rounds.level + np.quantile(ratios, 0.7)) / 2

        z, (chains, times) = to_unbounded(space, states.x)[0], held.point.shape
        paths = (z - z[0]).reshape(held.x.shape)
        jumps = np.square(np.diff(paths, axis=1)).sum(axis=(0, 1)) / max(1, chains * (times - 1))
        progress = np.mean(jumps / (2 * paths.var(axis=(0, 1)) + 1e-300))
        states.worth[:] = 0.5 * max(draws_a_step(progress), 1 / times)
        states.log_source[:] = states.log_target(beta)
        if self._has_climbed(state, states, beta) or self._has_left(z):
            rounds.oldest = rounds.drifted = rounds.last
        self.states.remember(states)

    def _has_climbed(self, state: State, states: Seen, beta: float) -> bool:
        earlier, space = self.states.since(self.rounds.last - 1), state[Recipe].space
        if not len(earlier.x):
            return False
        then, now = (one.log_target(beta) + wide_lift(space, one.x) for one in (earlier, states))
        rise = np.median(now) - np.average(then, weights=earlier.weights(beta))
        return bool(rise > 4 + 2 * np.sqrt(len(space)))

    def _has_left(self, z: Floats) -> bool:
        low, high = self.body
        return bool((np.mean((z < low) | (z > high), axis=0) > 0.5).any())

    def pool(self, beta: float, rounds: int = tuning.ROUNDS_REMEMBERED) -> Weighted:
        """Weighted draws of the target, from that many earlier rounds besides the last."""
        oldest = max(self.rounds.oldest, self.rounds.last - rounds)
        trials = self.trials.since(oldest)
        trials = trials.rows(trials.worth > 0)
        states = self.states.since(oldest)
        weights = np.concatenate([trials.weights(beta), states.weights(beta)])
        matter = weights > 1e-8 * weights.max()
        return Weighted(trials.joined(states).rows(matter), weights[matter])


def memory_sizes(d: int) -> dict[str, int]:
    trials = min(16_384, 2**21 // d)
    return {"trial": trials, "state": trials // 2}
