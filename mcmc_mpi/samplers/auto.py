"""`auto`: annealing from the priors, a learned mixture proposal, and checks beyond R-hat."""

import math

import numpy as np

from mcmc_mpi.findings import Report
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.edge_checks import EdgeCheck
from mcmc_mpi.samplers.adaptation.evidence import Importance, importance
from mcmc_mpi.samplers.adaptation.learning import Memory, memory_sizes
from mcmc_mpi.samplers.adaptation.shares import MixtureSampler
from mcmc_mpi.samplers.adaptation.warmup import Doubts, Peaks, Progress, WarmUp
from mcmc_mpi.samplers.contract import Evaluate, Round
from mcmc_mpi.samplers.density.fitting import OUTER_COMPONENTS, most_components
from mcmc_mpi.samplers.density.importance import tail_shape
from mcmc_mpi.samplers.density.tables import Proposals
from mcmc_mpi.samplers.engine import held_trail, total_scores
from mcmc_mpi.samplers.state import State
from mcmc_mpi.samplers.tracks import Tracks

_TRAIL_VALUES = 3 * 2**17
_LARGEST_RATIOS = 512

_HEAVY_TAIL = 0.7  # Pareto shape (Vehtari and others, 2024).
_UNEVEN = 0.1  # With a larger share of effective proposals, no ratio is large enough to matter.
_LONGEST_SHARE = 0.12  # Of the squared waits, which make up the Monte Carlo variance.
_EVIDENCE_SIZE = 400
_ADVICE = (
    "If more draws do not help, try --sampler tempering in case there are separate modes, or "
    "write a hierarchical model in its non-centred form."
)


class Auto(MixtureSampler):
    private = Progress, Doubts, Peaks, Memory, EdgeCheck

    def sizes(self) -> dict[str, int]:
        d, chains = self.problem.dimensions, self.problem.chains
        times = max(1, min(tuning.MOST_ROUND_CALLS, _TRAIL_VALUES // (d + 6)) // chains)
        most = most_components(d)
        return {
            **super().sizes(),
            **memory_sizes(d),
            "focus": 1,
            "time": times,
            "tried": times,
            "largest": max(2, _LARGEST_RATIOS // chains),
            "table": 1,
            "component": most + 1 + OUTER_COMPONENTS * (most > 2),
        }

    @np.errstate(all="ignore")
    def start(self, state: State) -> Round:
        self.prepare(state)
        return WarmUp(self.problem, state, 0).start()

    @np.errstate(all="ignore")
    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        x = held_trail(state, 0).x
        upcoming = WarmUp(self.problem, state, step).adapt(evaluate)
        if upcoming.keep:
            state[EdgeCheck].look(self.problem, x, evaluate)
        return upcoming

    @np.errstate(all="ignore")
    def report(self, state: State, kept_steps: float) -> Report:
        found = super().report(state, kept_steps)
        if not kept_steps:
            return found
        tracks, doubts = state[Tracks], state[Doubts]
        seen, largest = importance(tracks.ratios[:, 0]), np.sort(tracks.largest.ravel())
        tail = int(min(seen.drawn / 5, 3 * math.sqrt(seen.drawn), len(largest) / 2)) + 1
        shape, uneven = tail_shape(largest[-tail:]), seen.effective < _UNEVEN * seen.drawn
        found.statistics |= {
            "components": float(len(state[Proposals].tables.get(0).weights)),
            "importance_efficiency": seen.effective / max(seen.drawn, 1),
            "longest_wait": float(tracks.waits.longest.max()),
        }
        if math.isfinite(shape):
            found.statistics["importance_tail_shape"] = shape
        heavy = uneven and shape > _HEAVY_TAIL
        lasting = self._lasting_warning(doubts)
        warning = lasting or _passing_warning(state, shape if heavy else None)
        found.hopeless, found.warnings = bool(lasting), [warning] if warning else []
        state[EdgeCheck].warn(self.problem, found)
        hurried = bool(doubts.hurried or self.problem.warmup == 0)
        if hurried:
            found.notes.append(
                "--warmup was too short to search the priors with care, so a mode may be missing. "
                "Leave it out, and warm-up takes as long as it needs."
            )
        self._add_evidence(found, seen, doubtful=heavy or (hurried and uneven))
        return found

    def _lasting_warning(self, doubts: Doubts) -> str | None:
        """One that more draws cannot lift."""
        if doubts.improper:
            return (
                "The posterior seems improper: in warm-up the chains never stopped spreading. Give "
                "finite bounds or proper priors to the parameters that the data do not constrain."
            )
        if doubts.funnel:
            return (
                f"The posterior narrows like a funnel along {self.problem.names[doubts.neck]}, "
                "and the chains may all miss its neck. Write the parameters that it scales in "
                "non-centred form: theta = mu + tau * eta, with a standard normal prior on eta."
            )
        if doubts.missed_mode:
            return (
                "Warm-up found many separate modes, or one that the proposal does not cover, so "
                "the draws may leave some out. Use --sampler tempering."
            )
        return None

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


def _passing_warning(state: State, heavy_shape: float | None) -> str | None:
    waits, independent = state[Tracks].waits, total_scores(state)[0, 0]
    longest = float(waits.longest.max())
    if longest**2 > _LONGEST_SHARE * waits.squares.sum() and longest > 10:
        return (
            f"A chain hardly moved for {longest:,.0f} steps, so the proposal covers some of the "
            f"posterior too thinly, and may miss more. {_ADVICE}"
        )
    # Where independent proposals are seldom accepted anyway, their ratios tell nothing.
    if heavy_shape is not None and independent.accepted > 0.1 * independent.tried:
        return (
            f"The ratios of posterior to proposal have a heavy tail (shape {heavy_shape:.2f}, "
            f"should be under {_HEAVY_TAIL}), so all chains may miss the same region. {_ADVICE}"
        )
    return None
