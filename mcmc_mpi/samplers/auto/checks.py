"""What the frozen proposal's records say: the evidence, and signs of a region left out."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.findings import Report
from mcmc_mpi.samplers.auto import kernel
from mcmc_mpi.samplers.auto.learning import notes_of
from mcmc_mpi.samplers.contract import Problem, State
from mcmc_mpi.samplers.importance import tail_shape
from mcmc_mpi.samplers.mixture import WEIGHT

_HEAVY_TAIL = 0.7  # Pareto shape (Vehtari and others, 2024).
_UNEVEN = 0.1  # With a larger share of effective proposals, no ratio is large enough to matter.
_LONGEST_SHARE = 0.12  # Of the squared waits, which make up the Monte Carlo variance.
_EVIDENCE_SIZE = 400
_ADVICE = (
    "If more draws do not help, try --sampler tempering in case there are separate modes, or "
    "write a hierarchical model in its non-centred form."
)


class Ratios(NamedTuple):
    """Of the posterior to the mixture, at the independent proposals."""

    drawn: float
    log_mean: float
    size: float  # Effective.
    shape: float  # Of their tail.


def ratios(chains: Arrays) -> Ratios:
    watch = chains["watch"]
    count, unit = float(watch[:, kernel.DRAWN].sum()), float(watch[:, kernel.LOG_UNIT].max())
    if unit == -math.inf:
        return Ratios(count, -math.inf, 0.0, math.nan)
    scales = np.exp(watch[:, kernel.LOG_UNIT] - unit)
    total, squares = scales @ watch[:, kernel.SUM], scales**2 @ watch[:, kernel.SQUARES]
    largest = np.sort(chains["largest"].ravel())
    tail = int(min(count / 5, 3 * math.sqrt(count), len(largest) / 2)) + 1
    shape = tail_shape(largest[-tail:])
    return Ratios(count, unit + math.log(total / count), float(total * total / squares), shape)


def report(problem: Problem, state: State) -> Report:
    found, seen, notes = Report(), ratios(state.chains), notes_of(state.private)
    moves, watch = state.chains["moves"].sum(axis=0), state.chains["watch"]
    longest = float(watch[:, kernel.LONGEST_WAIT].max())
    found.statistics = {
        "acceptance": float(moves[kernel.ACCEPTED].sum() / moves[kernel.TRIED].sum()),
        "components": float(np.count_nonzero(state.shared["table"][:, WEIGHT])),
        "importance_efficiency": seen.size / max(seen.drawn, 1),
        "longest_wait": longest,
    }
    if math.isfinite(seen.shape):
        found.statistics["importance_tail_shape"] = seen.shape
    uneven = seen.size < _UNEVEN * seen.drawn
    heavy = uneven and seen.shape > _HEAVY_TAIL
    found.hopeless = bool(notes["runaway"] or notes["neck"] or notes["peak_missed"])
    if notes["runaway"]:
        found.warnings.append(
            "The posterior seems improper: in warm-up the chains never stopped spreading. Give "
            "finite bounds or proper priors to the parameters that the data do not constrain."
        )
    elif notes["neck"]:
        found.warnings.append(
            f"The posterior narrows like a funnel along {problem.names[int(notes['neck']) - 1]}, "
            "and the chains may all miss its neck. Write the parameters that it scales in "
            "non-centred form: theta = mu + tau * eta, with a standard normal prior on eta."
        )
    elif notes["peak_missed"]:
        found.warnings.append(
            "Warm-up found many separate modes, or one that the proposal does not cover, so the "
            "draws may leave some out. Use --sampler tempering."
        )
    elif longest**2 > _LONGEST_SHARE * watch[:, kernel.SQUARED_WAITS].sum() and longest > 10:
        found.warnings.append(
            f"A chain hardly moved for {longest:,.0f} steps, so the proposal covers some of the "
            f"posterior too thinly, and may miss more. {_ADVICE}"
        )
    elif heavy and moves[kernel.ACCEPTED, 0] > 0.1 * moves[kernel.TRIED, 0]:
        # Where independent proposals are seldom accepted anyway, their ratios tell nothing.
        found.warnings.append(
            f"The ratios of posterior to proposal have a heavy tail (shape {seen.shape:.2f}, "
            f"should be under {_HEAVY_TAIL}), so all chains may miss the same region. {_ADVICE}"
        )
    hurried = bool(notes["hurried"] or problem.warmup == 0)
    if hurried:
        found.notes.append(
            "--warmup was too short to search the priors with care, so a mode may be missing. "
            "Leave it out, and warm-up takes as long as it needs."
        )
    _add_evidence(found, problem, seen, heavy or (hurried and uneven))
    return found


def _add_evidence(found: Report, problem: Problem, seen: Ratios, doubtful: bool) -> None:
    if not problem.priors.proper.all():
        name = problem.names[int(problem.priors.proper.argmin())]
        found.notes.append(f"There is no log evidence, as the prior of {name} is improper.")
    elif found.warnings or doubtful or seen.size < _EVIDENCE_SIZE:
        found.notes.append(
            f"The log evidence cannot be trusted and is left out: it rests on {seen.size:,.0f} "
            f"effective proposals of {seen.drawn:,.0f}. Use more draws, or --sampler tempering."
        )
    else:
        found.log_evidence = seen.log_mean
        found.log_evidence_error = math.sqrt(max(0, 1 / seen.size - 1 / seen.drawn))
