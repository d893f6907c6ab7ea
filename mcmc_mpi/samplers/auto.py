"""`auto`: a search for peaks, a proposal learned from the values, and checks beyond R-hat."""

import math

import numpy as np

from mcmc_mpi.findings import Report
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.coverage import HEAVY_TAIL, Coverage
from mcmc_mpi.samplers.adaptation.edge_checks import EdgeCheck
from mcmc_mpi.samplers.adaptation.evidence import Importance
from mcmc_mpi.samplers.adaptation.exploration import Effort, Explored, exploration_sizes
from mcmc_mpi.samplers.adaptation.learning import Learned
from mcmc_mpi.samplers.adaptation.memory import Memory, memory_sizes
from mcmc_mpi.samplers.adaptation.pace import Fitting
from mcmc_mpi.samplers.adaptation.shares import MixtureSampler
from mcmc_mpi.samplers.adaptation.warmup import Doubts, Phase, Progress, WarmUp
from mcmc_mpi.samplers.contract import Evaluate, Outlook, Round, Walkers
from mcmc_mpi.samplers.density.blend import WARPED_COMPONENTS
from mcmc_mpi.samplers.density.fitting import LOST_COMPONENTS, OUTER_COMPONENTS, most_components
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.emulation.emulator import warp_sizes
from mcmc_mpi.samplers.state import State

_TRAIL_VALUES = 2**20
_LARGEST_RATIOS = 512
_FAILURE_CODE = -5e3  # Above it, equal values may be one step of a staircase.
_EVIDENCE_SIZE = 400
_FEWEST_TO_SHOW, _SHOWN = 30, 400  # Independent draws behind a provisional posterior, and its own.
_PHASES = "searching for peaks", "annealing", "learning the posterior's shape", "starting to sample"
_ADVICE = "If more draws do not help, try --sampler tempering, or other parameters for the model."


class Auto(MixtureSampler):
    private = Progress, Fitting, Doubts, Explored, Memory, Learned, EdgeCheck

    def sizes(self) -> dict[str, int]:
        d, chains = self.problem.dimensions, self.problem.chains
        calls = min(max(tuning.MOST_ROUND_CALLS, d * d), _TRAIL_VALUES // (d + 6))
        most, warps = most_components(d), warp_sizes(d)
        added = OUTER_COMPONENTS * (most > 2) + min(most, LOST_COMPONENTS)
        return {
            **super().sizes(),
            **memory_sizes(d),
            **exploration_sizes(d),
            **warps,
            **dict.fromkeys(("time", "tried"), max(1, calls // chains)),
            "focus": 1,
            "largest": max(2, _LARGEST_RATIOS // chains),
            "table": 1,
            "component": most + 1 + added + WARPED_COMPONENTS * warps["emulator"],
        }

    @np.errstate(all="ignore")
    def start(self, state: State) -> Round:
        self.prepare(state)
        return WarmUp(self.problem, state, 0).start()

    @np.errstate(all="ignore")
    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        return WarmUp(self.problem, state, step).adapt(evaluate)

    @np.errstate(all="ignore")
    def outlook(self, state: State) -> Outlook:
        warm_up, draws = WarmUp(self.problem, state, 0), None
        progress = warm_up.progress
        if progress.phase != Phase.ANNEALING and warm_up.memory.has_draws:
            seen, weights = warm_up.memory.pool(1)
            if weights.sum() > _FEWEST_TO_SHOW:
                places = (np.arange(_SHOWN) + 0.5) / _SHOWN * weights.sum()
                draws = seen.x[np.searchsorted(np.cumsum(weights), places)]
        pace = warm_up.pace
        left = max(pace.next_calls, pace.calls_to_settle(warm_up.learner.doubt))
        if not progress.searched:
            left += warm_up.explorer.calls_left()
        elif progress.phase == Phase.ANNEALING:
            left += pace.most_calls / 2
        phase, known = _PHASES[progress.phase], left if self.problem.warmup is None else None
        if progress.phase == Phase.SAMPLING:
            known = 0
        elif progress.phase == Phase.FITTING and not progress.searched:
            phase = "taking a first look"
        elif progress.visits and not warm_up.explorer.effort.climbs:
            phase, known = "searching for a way up from a plateau", None
        return Outlook(phase, known, float(pace.fitting.rate) or None, draws)

    @np.errstate(all="ignore")
    def report(self, state: State, kept_steps: float) -> Report:
        found = super().report(state, kept_steps)
        if not kept_steps:
            return found
        coverage, doubts, effort = Coverage.of(state), state[Doubts], state[Explored].effort
        components = state[Proposals].tables.components[0]
        found.statistics |= {
            "components": float(np.count_nonzero(components.weight * (components.warp < 0))),
            "emulator_share": float(components.weight @ (components.warp >= 0)),
            "importance_efficiency": coverage.seen.effective / max(coverage.seen.drawn, 1),
            "longest_wait": coverage.longest_wait,
            "search_draws": float(effort.draws),
            "search_climbs": float(effort.climbs),
        }
        if math.isfinite(coverage.tail_shape):
            found.statistics["importance_tail_shape"] = coverage.tail_shape
        lasting = _lasting_warning(doubts, _plateau(state))
        warning = lasting or _passing_warning(coverage, doubts)
        found.hopeless, found.warnings = bool(lasting), [warning] if warning else []
        state[EdgeCheck].warn(self.problem, found)
        if hurried := bool(doubts.hurried or self.problem.warmup == 0):
            found.notes.append(
                "--warmup was too short to search the priors with care, so a mode may be missing. "
                "Leave it out, and warm-up takes as long as it needs."
            )
        elif effort.climbs:
            found.notes.append(self._reach(effort))
        doubtful = coverage.is_heavy or bool(doubts.hurried) or (hurried and coverage.is_uneven)
        self._add_evidence(found, coverage.seen, doubtful=doubtful)
        return found

    def _reach(self, effort: Effort) -> str:
        if not effort.draws:
            return "Modes were sought only uphill of --initial, so any other would be missed."
        done = f"The search for modes took {effort.draws:,} points and {effort.climbs:,} climbs."
        if self.problem.improper is not None:
            return f"{done} The priors have no limits, so a mode far from these could be missed."
        # A region of such a share escapes so many tries once in twenty runs.
        drawn, climbed = (
            -100 * math.expm1(math.log(0.05) / tries)
            for tries in (effort.plain_draws, effort.climbs)
        )
        return (
            f"{done} A mode could be missed if its basin holds under {drawn:.2g}% of the priors, "
            f"or under {climbed:.2g}% if its slopes do not stand out."
        ) + " A longer run searches wider." * (self.problem.warmup is None)

    def _add_evidence(self, found: Report, seen: Importance, *, doubtful: bool) -> None:
        if (name := self.problem.improper) is not None:
            found.notes.append(f"There is no log evidence, as the prior of {name} is improper.")
        elif found.warnings or doubtful or seen.effective < _EVIDENCE_SIZE:
            found.notes.append(
                "The log evidence cannot be trusted and is left out: it rests on "
                f"{seen.effective:,.0f} effective proposals of {seen.drawn:,.0f}. Use more draws, "
                "or --sampler tempering."
            )
        else:
            found.log_evidence, found.log_evidence_error = seen.evidence


def _plateau(state: State) -> float | None:
    """The chains' log-likelihood, if they are apart and yet it is the same for all."""
    walkers, surveyed = state[Walkers], state[Explored].survey.plateau()
    levels = walkers.values().log_likelihood
    if surveyed is not None:
        return surveyed if levels.max() <= surveyed + 1e-7 * abs(surveyed) else None
    is_level = not np.ptp(levels) and len(np.unique(walkers.x[:, 0, 0])) > 2
    return float(levels[0]) if is_level and levels[0] < _FAILURE_CODE else None


def _lasting_warning(doubts: Doubts, plateau: float | None) -> str | None:
    """One that more draws cannot lift."""
    if plateau is not None and plateau < tuning.SENTINEL:
        return (
            f"The log-likelihood was {plateau:g} at all points tried, or lower, so the draws only "
            "show the priors. If that value stands for a failure, narrow the priors, or give "
            "starts with --initial at which the model works."
        )
    if doubts.improper:
        return (
            "The posterior seems improper: in warm-up the chains never stopped spreading. Give "
            "finite bounds or proper priors to the parameters that the data do not constrain."
        )
    if doubts.missed_mode:
        return (
            "The search keeps finding new modes, so the draws leave some out. Narrow the priors, "
            "or use --sampler tempering."
        )
    return None


def _passing_warning(coverage: Coverage, doubts: Doubts) -> str | None:
    if doubts.unreached > tuning.UNREACHED:
        return (
            "A ridge or a tail goes on beyond what the proposal has learned, so the draws may cut "
            f"it short. {_ADVICE}"
        )
    if coverage.has_stalled:
        return (
            f"A chain hardly moved for {coverage.longest_wait:,.0f} steps, so the proposal covers "
            f"some of the posterior too thinly, and may miss more. {_ADVICE}"
        )
    if coverage.is_thin:
        return (
            f"The ratios of posterior to proposal have a heavy tail (shape "
            f"{coverage.tail_shape:.2f}, should be under {HEAVY_TAIL}), so all chains may miss the "
            f"same region. {_ADVICE}"
        )
    return None
