"""DREAM(ZS): jumps built from an archive of past states (ter Braak and Vrugt, 2008)."""

import enum
import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.edge_checks import warn_of_wide_priors
from mcmc_mpi.samplers.adaptation.rescue import Arrivals, rescue
from mcmc_mpi.samplers.contract import Evaluate, Outlook, Problem, Round, Walkers
from mcmc_mpi.samplers.engine import MoveSampler, begin_round, held_trail, total_scores
from mcmc_mpi.samplers.moves.evolution import WHOLE, Evolution
from mcmc_mpi.samplers.moves.nudge import Nudge, NudgeSizes
from mcmc_mpi.samplers.moves.screen import fit_screen, screen_rows
from mcmc_mpi.samplers.moves.snooker import Snooker
from mcmc_mpi.samplers.state import Record, State
from mcmc_mpi.samplers.tracks import Recipe

_RATES = 1.0, 0.25, WHOLE
_CROSSOVERS = 4
_EVOLVING = 2 * _CROSSOVERS  # The first options: each crossover at the first two rates.


class Phase(enum.IntEnum):
    OPENING = 0  # Each chain climbs alone, so that the archive learns of every mode within reach.
    MIXING = 1
    SAMPLING = 2


class Pace(Record):
    phase: Phase
    length: float  # Of a round.
    calm_rounds: int  # Since the opening, or the last rescue.


class Archive(NamedTuple):
    pace: Pace
    x: Annotated[Floats, "archived", "d"]  # The oldest first.
    log_density: Annotated[Floats, "archived"]
    screen: Annotated[Floats, "screen", "d"]


class Gains(NamedTuple):
    """Fading sums over the rounds of warm-up, and plain ones after it."""

    tried: Annotated[Floats, "option"]
    accepted: Annotated[Floats, "option"]
    progress: Annotated[Floats, "option"]


class Dream(MoveSampler):
    parts, private = (Archive, NudgeSizes), (Gains, Arrivals)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        d, warmup = problem.dimensions, problem.warmup
        self._rows_a_round = min(512, max(2**16 // d, d // 3))
        self._longest = int(tuning.MOST_DREAM_STEPS(d)) if warmup is None else warmup
        self._opening = min(tuning.OPENING_STEPS(d), self._longest // 4)
        self._crossovers = [min(1 / 6, 3 / d), 1 / 3, 2 / 3, 1.0]
        evolving = [(move, crossover) for move in (0, 1) for crossover in self._crossovers]
        self.menu = (*evolving, (2, 1.0), (3, 0.0), (4, 0.0))

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {
            "focus": 1,
            "time": math.ceil(self._rows_a_round / self.problem.chains),
            "archived": tuning.ARCHIVE_ROUNDS * self._rows_a_round,
            "screen": screen_rows(self.problem.dimensions),
        }

    def moves(self, state: State) -> tuple[Any, ...]:
        archive = state[Archive]
        return (
            *(Evolution(archive.x, archive.screen, rate) for rate in _RATES),
            Snooker(archive.x, archive.screen, state[Recipe].units[0]),
            Nudge(state[NudgeSizes], bool(archive.pace.phase != Phase.SAMPLING)),
        )

    def start(self, state: State) -> Round:
        self.prepare(state)
        problem, walkers, archive = self.problem, state[Walkers], state[Archive]
        generator = keyed_generator(problem.seed, 0)
        sd = state[NudgeSizes].sd[:] = 0.1 * problem.priors.widths()
        owners = generator.integers(problem.chains, size=len(archive.x))
        archive.log_density[:] = walkers.log_density()[owners]
        archive.x[:] = walkers.x[owners, 0] + sd * generator.normal(size=archive.x.shape)
        archive.pace.length = max(10, problem.dimensions)
        return self._begin(state, 0, self._phase_at(0))

    def _phase_at(self, step: int) -> Phase:
        return Phase((step >= self._opening) + (step >= self._longest))

    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        archive, generator = state[Archive], keyed_generator(self.problem.seed, step)
        self._archive(state, generator)
        sampling, scores = archive.pace.phase == Phase.SAMPLING, total_scores(state)[0]
        for name, total in state[Gains]._asdict().items():
            total[:] = (1 if sampling else 0.8) * total + scores[name]
        if not sampling:
            return self._begin(state, step, self.warm_up(state, step, generator))
        archive.pace.length *= tuning.DREAM_GROWTH[2]
        fit_screen(archive.screen, archive.x)
        return self._begin(state, step, Phase.SAMPLING)

    def _archive(self, state: State, generator: np.random.Generator) -> None:
        """The last round's states push the oldest round's out."""
        archive, fresh, (x, point) = state[Archive], self._rows_a_round, held_trail(state, 0)
        chosen = np.resize(generator.permutation(point.size), fresh)
        density = (point.log_prior + point.log_likelihood).ravel()
        for column, new in (archive.x, x.reshape(point.size, -1)), (archive.log_density, density):
            column[:-fresh] = column[fresh:]
            column[-fresh:] = new[chosen]

    def warm_up(self, state: State, step: int, generator: np.random.Generator) -> Phase:
        archive, walkers = state[Archive], state[Walkers]
        pace, (older, newer) = archive.pace, map(np.median, np.split(archive.log_density, 2))
        # While the chains climb, short rounds let the archive shrink with them.
        climbing = bool(newer - older > 2 * math.sqrt(self.problem.dimensions))
        pace.length *= tuning.DREAM_GROWTH[not climbing]
        pace.calm_rounds += step > self._opening
        archive.screen[:] = 0
        if pace.calm_rounds < tuning.ARCHIVE_ROUNDS:
            return self._phase_at(step)
        if not climbing:
            fit_screen(archive.screen, archive.x)
        density = walkers.log_density()
        best = max(min(older, density.max()), np.quantile(density, 0.9, method="lower"))
        if rescue(walkers, generator, state[NudgeSizes].sd, best=float(best)):
            pace.calm_rounds = 0
        elif self.warmup is None and not climbing and _halves_agree(archive):
            return Phase.SAMPLING
        return self._phase_at(step)

    def _begin(self, state: State, step: int, phase: Phase) -> Round:
        archive, recipe, gains = state[Archive], state[Recipe], state[Gains]
        spread, sampling = archive.x.std(axis=0), phase == Phase.SAMPLING
        recipe.units[0] = np.where(spread > 0, spread, state[NudgeSizes].sd[0])
        if archive.pace.phase != Phase.SAMPLING:
            recipe.shares[0] = _shares(gains, phase)
            for total in gains:
                total *= not sampling
        archive.pace.phase, steps = phase, int(archive.pace.length)
        if sampling:
            state[Arrivals].note(state[Walkers], steps)
        else:
            steps = min(steps, self._longest - step)
        begin_round(state, step, steps)
        return Round(steps, keep=sampling)

    def outlook(self, state: State) -> Outlook:
        archive, calls, draws = state[Archive], None, None
        if self.warmup is None:
            # The archive's halves seldom agree before it has been renewed twice.
            rounds = max(2 * tuning.ARCHIVE_ROUNDS - archive.pace.calm_rounds, 2)
            lengths = archive.pace.length * tuning.DREAM_GROWTH[1] ** np.arange(rounds)
            calls = self.problem.chains * float(lengths.sum())
        if archive.pace.calm_rounds >= tuning.ARCHIVE_ROUNDS:
            draws = archive.x[-self._rows_a_round :][:400]
        return Outlook("filling the archive", calls, None, draws)

    def report(self, state: State, kept_steps: float) -> Report:
        report = Report()
        if kept_steps:
            gains, scores = state[Gains], total_scores(state)[0]
            accepted, tried = gains.accepted + scores.accepted, gains.tried + scores.tried
            shares = state[Recipe].shares[0, :_EVOLVING].reshape(-1, _CROSSOVERS).sum(axis=0)
            report.statistics = {
                "acceptance": float(accepted.sum() / tried.sum()),
                "crossovers": self._crossovers,
                "crossover_shares": (shares / shares.sum()).tolist(),
            }
            report.warnings += state[Arrivals].warnings(state[Walkers], kept_steps)
        warn_of_wide_priors(self.problem, state[Walkers].x[:, 0], report)
        return report


def _shares(gains: Gains, phase: Phase) -> Floats:
    tried, progress = gains.tried[:_EVOLVING], gains.progress[:_EVOLVING]
    # Drawn towards the mean, or a seldom-tried move would win by luck.
    gain = (progress + 20 * (progress.sum() + 1e-9) / (tried.sum() + 1)) / (tried + 20)
    wanted = 0.9 * gain**tuning.GREED / (gain**tuning.GREED).sum() + 0.1 / _EVOLVING
    nudges = (1.0, *tuning.NUDGE_SHARES)[phase]
    evolution, *others = tuning.JUMP_SHARES
    return np.append((1 - nudges) * np.append(evolution * wanted, others), nudges)


def _halves_agree(archive: Archive) -> bool:
    """Whether each parameter, and the density, has about the same quantiles in both."""
    halves = np.split(np.column_stack([archive.log_density, archive.x]), 2)
    before, after = (np.quantile(half, [0.16, 0.5, 0.84], axis=0) for half in halves)
    width = np.minimum(before[2] - before[0], after[2] - after[0])
    return bool((width[1:] > 0).all() and (np.abs(after - before) <= tuning.ALIKE * width).all())
