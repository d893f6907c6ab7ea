"""DREAM(ZS): jumps built from an archive of past states (ter Braak and Vrugt, 2008)."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats, Words
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import below, keyed_generator, normal_pair, uniform
from mcmc_mpi.model.target import Target, evaluate_places, out_of_time
from mcmc_mpi.samplers.contract import (
    Problem,
    Round,
    Sampler,
    State,
    Stretch,
    arrival_warnings,
    copy,
    far_below,
    keep,
    log_density,
    note_arrival,
    restart,
)
from mcmc_mpi.samplers.screen import empty_screen, fit_screen, log_screen

# Moves below LEAP are differential evolution: four crossovers at the full rate, then at a quarter.
LEAP, SNOOKER, NUDGE = 8, 9, 10
MOVES = 11
ROUNDS_KEPT = 8  # The archive holds this many rounds, about the later half of the run.


class Pack(NamedTuple):
    stream: Words
    x: Floats
    log_prior: Floats
    log_likelihood: Floats
    derived: Floats
    trail: Floats  # (chain, slot, 1 + d): log density and state, evenly spaced over the round.
    reach: Floats  # (chain, d): the standard deviation of a nudge.
    streak: Floats  # (chain, d): nudges accepted in a row, or minus those rejected.
    tried: Floats  # (chain, move), in this round.
    jumped: Floats  # (chain, move): squared distance in units of `spread`, wild jumps capped.
    accepted: Floats


class Shared(NamedTuple):
    archive: Floats  # (row, 1 + d), oldest first.
    spread: Floats
    crossovers: Floats  # (move,): the chance that a parameter takes part.
    odds: Floats  # (move,), cumulative.
    screen: Floats
    span: Floats  # The round's first step and length, and 1 in warm-up.


class Dream(Sampler):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        d, warmup = problem.dimensions, problem.warmup
        self._rows_a_round = min(512, max(2**16 // d, d // 3))
        self._longest = 20_000 + 2_000 * d if warmup is None else warmup
        # Each chain first climbs alone, so that the archive learns of every mode within reach.
        self._opening = min(20 * d, self._longest // 4)

    def allocate(self) -> State:
        d, chains = self.problem.dimensions, self.problem.chains
        return State(
            {
                "trail": self.per_chain(math.ceil(self._rows_a_round / chains), 1 + d),
                **{name: self.per_chain(d) for name in ("reach", "streak")},
                **{name: self.per_chain(MOVES) for name in ("tried", "jumped")},
                "accepted": self.per_chain(),
            },
            {
                "archive": np.zeros((ROUNDS_KEPT * self._rows_a_round, 1 + d)),
                "spread": np.zeros(d),
                **{name: np.zeros(MOVES) for name in ("crossovers", "odds")},
                "screen": empty_screen(d),
                "span": np.zeros(3),
            },
            {
                **{name: np.zeros(MOVES) for name in ("tried", "jumped")},
                **{name: np.zeros(1) for name in ("length", "calm_rounds")},
                "arrival": np.zeros((64, 3)),
            },
        )

    def start(self, state: State) -> Round:
        problem, chains, archive = self.problem, state.chains, state.shared["archive"]
        d, generator = problem.dimensions, keyed_generator(problem.seed, 0)
        reach = chains["reach"][:] = 0.1 * problem.priors.widths()
        owners = generator.integers(problem.chains, size=len(archive))
        archive[:, 0] = log_density(chains)[owners]
        archive[:, 1:] = chains["x"][owners] + reach * generator.normal(size=(len(archive), d))
        state.shared["crossovers"][: LEAP + 1] = [min(1 / 6, 3 / d), 1 / 3, 2 / 3, 1] * 2 + [1]
        state.private["length"][:] = max(10, d)
        state.shared["span"][2] = 1
        return self._round_from(state, 0, self._longest > 0)

    def advance(self, chains: Arrays, shared: Arrays, target: Target, stretch: Stretch) -> None:
        pack, count = Pack(*(chains[name] for name in Pack._fields)), len(chains["x"])
        _advance(pack, Shared(**shared), np.zeros((count, 3)), target, stretch)

    def adapt(self, state: State, step: int) -> Round:
        archive, private, fresh = state.shared["archive"], state.private, self._rows_a_round
        generator = keyed_generator(self.problem.seed, step)
        trail = state.chains["trail"].reshape(-1, archive.shape[1])
        archive[:-fresh] = archive[fresh:]
        archive[-fresh:] = trail[generator.choice(len(trail), fresh, replace=False)]
        if not state.shared["span"][2]:
            private["length"] *= 1.2
            fit_screen(state.shared["screen"], archive[:, 1:])
            return self._round_from(state, step, warming=False)

        for name in "tried", "jumped":
            private[name][:] = 0.8 * private[name] + state.chains[name].sum(axis=0)
            state.chains[name][:] = 0
        older, newer = np.split(archive, 2)
        # While the chains climb, short rounds let the archive shrink with them.
        rise = np.median(newer[:, 0]) - np.median(older[:, 0])
        climbing = rise > 2 * math.sqrt(self.problem.dimensions)
        private["length"] *= 1.02 if climbing else 1.1
        private["calm_rounds"] += step > self._opening
        state.shared["screen"][:] = 0
        if not climbing and private["calm_rounds"][0] >= ROUNDS_KEPT:
            fit_screen(state.shared["screen"], archive[:, 1:])
        settled = False
        if private["calm_rounds"][0] >= ROUNDS_KEPT:
            if self._rescue_stragglers(state.chains, float(np.median(older[:, 0])), generator):
                private["calm_rounds"][:] = 0
            elif self.warmup is None and not climbing:
                settled = _alike(older, newer)
        return self._round_from(state, step, step < self._longest and not settled)

    @staticmethod
    def _rescue_stragglers(chains: Arrays, usual: float, generator: np.random.Generator) -> bool:
        density = log_density(chains)
        best = max(min(usual, density.max()), np.quantile(density, 0.9, method="lower"))
        behind = far_below(density, best, chains["x"].shape[1])
        donors = generator.choice(np.flatnonzero(~behind), behind.sum())
        restart(chains, behind, donors, "reach")
        return bool(behind.any())

    def _round_from(self, state: State, step: int, warming: bool) -> Round:
        shared, private = state.shared, state.private
        spread = shared["archive"][:, 1:].std(axis=0)
        shared["spread"][:] = np.where(spread > 0, spread, state.chains["reach"][0])
        if shared["span"][2]:
            tried, jumped = private["tried"][:LEAP], private["jumped"][:LEAP]
            # Drawn towards the mean, or a seldom-tried move would win by luck.
            gain = (jumped + 20 * (jumped.sum() + 1e-9) / (tried.sum() + 1)) / (tried + 20)
            shares = 0.9 * gain**3 / (gain**3).sum() + 0.1 / LEAP
            nudges = 1.0 if step < self._opening else 0.15 if warming else 0.02
            odds = [*(0.82 * shares), 0.1, 0.08]
            shared["odds"][:] = np.append((1 - nudges) * np.cumsum(odds), 1)
            state.chains["accepted"][:] = 0
        steps = int(private["length"][0])
        if warming:
            steps = min(steps, self._longest - step)
        else:
            note_arrival(private["arrival"], state.chains, steps)
        shared["span"][:] = step, steps, warming
        return Round(steps, keep=not warming)

    def report(self, state: State, kept_steps: float) -> Report:
        report = Report()
        if kept_steps:
            odds = np.diff(state.shared["odds"][:LEAP], prepend=0).reshape(2, -1).sum(axis=0)
            report.statistics = {
                "acceptance": float(state.chains["accepted"].mean()) / kept_steps,
                "crossovers": state.shared["crossovers"][: len(odds)].tolist(),
                "crossover_shares": (odds / odds.sum()).tolist(),
            }
            report.warnings += arrival_warnings(state.private["arrival"], state.chains, kept_steps)
        return report


def _alike(older: Floats, newer: Floats) -> bool:
    """Whether each column has about the same quantiles in both halves of the archive."""
    before, after = (np.quantile(half, [0.16, 0.5, 0.84], axis=0) for half in (older, newer))
    width = np.minimum(before[2] - before[0], after[2] - after[0])
    return bool((width[1:] > 0).all() and (np.abs(after - before) <= 0.25 * width).all())


@lean_kernel
def _advance(pack: Pack, shared: Shared, moves: Floats, target: Target, stretch: Stretch) -> None:
    """`moves` holds each chain's move, its log Hastings factor and the parameter nudged."""
    chains, d = pack.x.shape
    first, length, slots = int(shared.span[0]), int(shared.span[1]), pack.trail.shape[1]
    until_kept, slot = stretch.until_kept, stretch.slot
    for step in range(stretch.step, stretch.step + stretch.steps):
        if out_of_time(target, step - stretch.step):
            return
        for chain in range(chains):
            stream, x, proposal = pack.stream[chain], pack.x[chain], target.x[:, chain]
            move, chance, factor = 0, uniform(stream), 0.0
            while chance > shared.odds[move]:
                move += 1
            if move == NUDGE:
                j = moves[chain, 2] = below(stream, d)
                copy(x, proposal)
                proposal[j] += pack.reach[chain, j] * normal_pair(stream)[0]
            elif move == SNOOKER:
                factor = (d - 1) * snooker(stream, shared, x, proposal)
            else:
                _evolve(stream, shared, move, x, proposal)
            # Delayed acceptance (Christen and Fox, 2005): a jump that the screen rejects costs no
            # call, and the second test undoes the first.
            if move != NUDGE:
                screened = log_screen(shared.screen, proposal) - log_screen(shared.screen, x)
                if screened and not math.log(uniform(stream)) < screened + factor:
                    proposal[0] = math.nan
                factor = -screened if screened else factor
            moves[chain, 0], moves[chain, 1] = move, factor
        if not evaluate_places(target, chains):
            return
        until_kept -= 1
        for chain in range(chains):
            move, x = int(moves[chain, 0]), pack.x[chain]
            rise = target.log_likelihood[chain] - pack.log_likelihood[chain]
            rise += target.log_prior[chain] - pack.log_prior[chain] + moves[chain, 1]
            taken = math.log(uniform(pack.stream[chain])) < rise
            pack.tried[chain, move] += 1
            if taken:
                for j in range(d):
                    distance = (target.x[j, chain] - x[j]) / shared.spread[j]
                    pack.jumped[chain, move] += min(distance * distance, 4.0)
                    x[j] = target.x[j, chain]
                pack.log_prior[chain] = target.log_prior[chain]
                pack.log_likelihood[chain] = target.log_likelihood[chain]
                copy(target.derived[chain], pack.derived[chain])
                pack.accepted[chain] += 1
            if move == NUDGE and shared.span[2]:
                _tune_reach(pack, chain, int(moves[chain, 2]), taken)
            density, done = pack.log_prior[chain] + pack.log_likelihood[chain], step - first
            for place in range(done * slots // length, (done + 1) * slots // length):
                pack.trail[chain, place, 0] = density
                copy(x, pack.trail[chain, place, 1:])
            if until_kept == 0:
                keep(stretch.draws[chain, slot], density, x, pack.derived[chain])
        if until_kept == 0:
            until_kept, slot = stretch.thin, slot + 1


@inline
def _evolve(stream: Words, shared: Shared, move: int, x: Floats, proposal: Floats) -> None:
    """Add a difference of two archived states, in some of the parameters."""
    d, rows, crossover = len(x), len(shared.archive), shared.crossovers[move]
    one, other = shared.archive[below(stream, rows)], shared.archive[below(stream, rows)]
    count = 0
    for j in range(d):
        proposal[j] = crossover == 1 or uniform(stream) < crossover
        count += int(proposal[j])
    if count == 0:
        proposal[below(stream, d)] = count = 1
    rate = (1.0 if move < LEAP // 2 else 0.25) * 2.38 / math.sqrt(2 * count)
    rate = 1.0 if move == LEAP else rate * (0.9 + 0.2 * uniform(stream))
    moved = False
    for j in range(d):
        proposal[j] = x[j] + proposal[j] * rate * (one[1 + j] - other[1 + j])
        moved |= proposal[j] != x[j]
    if not moved:
        proposal[0] = math.nan


@inline
def snooker(stream: Words, shared: Shared, x: Floats, proposal: Floats) -> float:
    """Move along the line to an archived state. Returns the log of new over old distance to it."""
    rows = len(shared.archive)
    pivot = shared.archive[below(stream, rows)]
    one, other = shared.archive[below(stream, rows)], shared.archive[below(stream, rows)]
    square = along = 0.0
    for j in range(len(x)):
        line = (x[j] - pivot[1 + j]) / shared.spread[j]
        square += line * line
        along += line * (one[1 + j] - other[1 + j]) / shared.spread[j]
    stretch = (1.2 + uniform(stream)) * along / square  # NaN on the pivot, which skips the call.
    for j in range(len(x)):
        proposal[j] = x[j] + stretch * (x[j] - pivot[1 + j])
    return math.log(abs(1 + stretch))


@inline
def _tune_reach(pack: Pack, chain: int, j: int, taken: bool) -> None:
    """Towards half accepted. A streak speeds it up, so a scale wrong by 1e20 takes 20 tries."""
    streak = pack.streak[chain, j]
    streak = pack.streak[chain, j] = max(streak, 0.0) + 1 if taken else min(streak, 0.0) - 1
    reach = pack.reach[chain, j] * math.exp(0.25 * min(max(streak, -16.0), 16.0))
    pack.reach[chain, j] = min(max(reach, 1e-150, 1e-15 * abs(pack.x[chain, j])), 1e150)
