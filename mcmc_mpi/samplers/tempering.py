"""`tempering`: one chain is one whole ladder, and its draws are those of the posterior's rung."""

import math

import numpy as np

from mcmc_mpi.errors import InputError
from mcmc_mpi.findings import Report
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.adaptation.edge_checks import EdgeCheck
from mcmc_mpi.samplers.adaptation.evidence import bridged, importance, share_of
from mcmc_mpi.samplers.adaptation.ladder import ADDED_COMPONENTS, Ladder
from mcmc_mpi.samplers.adaptation.ladder_warmup import LadderProgress, LadderWarmUp, Phase, Totals
from mcmc_mpi.samplers.adaptation.rescue import Arrivals
from mcmc_mpi.samplers.adaptation.shares import MixtureSampler
from mcmc_mpi.samplers.contract import Evaluate, Outlook, Problem, Round, Walkers
from mcmc_mpi.samplers.density.fitting import most_components
from mcmc_mpi.samplers.engine import chains_lift, held_trail, total_scores
from mcmc_mpi.samplers.state import State
from mcmc_mpi.samplers.tracks import Tracks

_FEWEST_RUNGS, _MOST_RUNGS = 32, 128  # The room for rungs, of which warm-up uses what it needs.
_STATE_VALUES, _TABLE_VALUES, _TRAIL_VALUES = 2**21, 2**20, 2**19
_BATCHES = 16

FEWEST_ROUND_TRIPS = 200
_WRONG_SHARE = 0.03  # Of the kept steps, which may come before the last mode was found.
_FEWEST_BATCHES = 8
_LARGEST_ERROR = 0.5
_DIRECT_ACCEPTANCE = 0.1  # Below this, the importance weights may have too heavy a tail.


class Tempering(MixtureSampler):
    private = LadderProgress, Totals, Arrivals, EdgeCheck

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if problem.improper is not None:
            raise InputError(
                f"--sampler tempering draws from the priors, but the prior of {problem.improper!r} "
                "is improper: give every parameter two finite bounds or a scipy.stats distribution"
            )

    def sizes(self) -> dict[str, int]:
        problem, d, chains = self.problem, self.problem.dimensions, self.problem.chains
        affordable = _STATE_VALUES // (chains * (5 + 2 * d + problem.derived_size))
        rungs = min(max(affordable, _FEWEST_RUNGS), _MOST_RUNGS)
        times = math.ceil(min(1_000 + 60 * d, _TRAIL_VALUES // d) / chains)
        # In many dimensions, first the mixtures get fewer components, and then rungs share them.
        each = 3 + d + d * d
        fitted = min(most_components(d), _TABLE_VALUES // (rungs * each) - ADDED_COMPONENTS)
        components = max(fitted, 1) + ADDED_COMPONENTS
        return super().sizes() | {
            "rung": rungs,
            "time": times,
            "focus": min(max(_TRAIL_VALUES // (chains * times * (5 + d)), 2), rungs),
            "batch": math.ceil(_BATCHES / chains),
            "component": components,
            "table": min(max(2 * _TABLE_VALUES // (components * each), 4), rungs),
        }

    @np.errstate(all="ignore")
    def start(self, state: State) -> Round:
        self.prepare(state)
        return LadderWarmUp(self.problem, state, 0).start()

    @np.errstate(all="ignore")
    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        if state[LadderProgress].phase != Phase.GROWING:
            state[EdgeCheck].look(self.problem, held_trail(state, 0).x, evaluate)
        return LadderWarmUp(self.problem, state, step).adapt(evaluate)

    def outlook(self, state: State) -> Outlook:
        progress, problem = state[LadderProgress], self.problem
        if progress.phase == Phase.GROWING:  # The rungs to come are unknown.
            return Outlook("growing the ladder", None, None, None)
        least = tuning.SEARCH_ROUNDS[problem.dimensions > 5]
        rounds = max(least - progress.rounds, tuning.CALM_ROUNDS - progress.calm_rounds, 1)
        steps = progress.length * (tuning.LADDER_GROWTH ** np.arange(rounds)).sum()
        calls = steps * problem.chains * Ladder(state, problem.priors).rungs
        return Outlook("searching for modes", calls if self.warmup is None else None, None, None)

    @np.errstate(all="ignore")
    def report(self, state: State, kept_steps: float) -> Report:
        found = Report()
        if not kept_steps:
            return found
        ladder, tracks, totals = Ladder(state, self.problem.priors), state[Tracks], state[Totals]
        swaps = totals.swaps + tracks.swaps.tried.sum(axis=0)
        refusals = totals.refusals + tracks.swaps.refused.sum(axis=0)
        rates = ((swaps - refusals) / np.maximum(swaps, 1))[: max(ladder.rungs - 1, 1)]
        accepted = totals.accepted[0] + total_scores(state).accepted[0, 0]
        acceptance = float(accepted / max(tracks.ratios.drawn[:, 0].sum(), 1))
        trips = int(tracks.swaps.crossings.sum() // 2)
        found.statistics = {
            "inverse_temperatures": ladder.betas[::-1].tolist(),
            "swap_rates": rates[: ladder.rungs - 1][::-1].tolist(),
            "round_trips": trips,
            "independent_acceptance": acceptance,
        }
        found.notes.append(
            f"The ladder has {ladder.rungs} rungs, swap rates of {rates.min():.2f} to "
            f"{rates.max():.2f}, and {trips:,} round trips between the prior and the posterior."
        )
        if trips < FEWEST_ROUND_TRIPS:
            advice = "Extend the run with a larger --draws."
            if ladder.rungs == ladder.room and rates.mean() < 0.3:
                advice = "The ladder has no room for more rungs: narrow the priors."
            found.warnings.append(
                f"{trips} round trips are too few to trust that every mode was found: there should "
                f"be at least {FEWEST_ROUND_TRIPS}. {advice}"
            )
        if (wrong := state[LadderProgress].wrong_steps) > _WRONG_SHARE * kept_steps:
            found.warnings.append(
                f"The ladder was still growing or finding modes {wrong:,} steps after warm-up. "
                "Start again with a longer --warmup, or without that option."
            )
        else:
            found.warnings += state[Arrivals].warnings(
                state[Walkers], kept_steps, chains_lift(state)
            )
        state[EdgeCheck].warn(self.problem, found)
        doubt = "the ladder has not converged"
        if not found.warnings:
            doubt = _add_evidence(found, tracks, ladder.rungs, acceptance > _DIRECT_ACCEPTANCE)
        if doubt:
            found.notes.append(f"No log evidence is given, because {doubt}.")
        return found


def _add_evidence(found: Report, tracks: Tracks, rungs: int, use_direct: bool) -> str:
    """Returns why there is none, if so.

    The ladder's estimate is the prior's mass where the likelihood is not zero, times a geometric
    bridge from each rung to the next. Importance sampling on the posterior's rung sharpens it.
    """
    sums = tracks.bridges[:, :, : rungs - 1].reshape(-1, rungs - 1, 2)
    sums = sums[np.isfinite(sums[:, 0, 0])]
    if len(sums) < _FEWEST_BATCHES:
        return "the run is too short to estimate its error"
    possible = share_of(importance(tracks.ratios[:, rungs - 1]), importance(tracks.excluded))
    best = ladder = bridged(sums).plus(possible)
    if not ladder.error < _LARGEST_ERROR:
        return f"its standard error is over {_LARGEST_ERROR}: extend the run with a larger --draws"
    found.statistics["ladder_log_evidence"] = list(ladder)
    if use_direct:
        direct = importance(tracks.ratios[:, 0]).evidence
        if not abs(direct.value - ladder.value) <= 5 * math.hypot(direct.error, ladder.error):
            return "its two estimates disagree: start again with a longer --warmup"
        best = ladder.pooled(direct)
    found.log_evidence, found.log_evidence_error = best
    return ""
