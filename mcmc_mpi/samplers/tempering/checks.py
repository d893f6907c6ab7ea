"""What the ladders' counts say: swap rates, round trips and the evidence."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.findings import Report
from mcmc_mpi.samplers.contract import State, arrival_warnings
from mcmc_mpi.samplers.tempering import kernel
from mcmc_mpi.samplers.tempering.tuning import NOTES

FEWEST_ROUND_TRIPS = 200
_WRONG_SHARE = 0.03  # Of the kept steps, which may come before the last mode was found.
_FEWEST_BATCHES = 8
_LARGEST_ERROR = 0.5
_DIRECT_ACCEPTANCE = 0.1  # Below this, the importance weights may have too heavy a tail.


class Estimate(NamedTuple):
    value: float
    influence: Floats  # Of each batch on the value.

    @property
    def error(self) -> float:
        """Widened, as Student's t is, for the few batches behind it."""
        freedom = len(self.influence) - 1
        variance = float(self.influence @ self.influence) * (freedom + 1) / freedom
        return math.sqrt(variance) * (1 + 1.5 / freedom)


def log_product(sums: Floats) -> Estimate:
    """Of ratios, given the logarithms (batch, ratio, 2) of their numerators and denominators."""
    top = sums.max(axis=0)
    parts = np.exp(sums - top)
    totals = parts.sum(axis=0)
    signs = np.array([1.0, -1.0])
    value = float(((top + np.log(totals)) @ signs).sum())
    return Estimate(value, (parts / totals).sum(axis=1) @ signs)


def report(state: State, kept_steps: float) -> Report:
    chains, rungs = state.chains, int(state.shared["span"][kernel.RUNGS])
    notes = dict(zip(NOTES, state.private["notes"].tolist(), strict=True))
    counts = state.private["counts"][:rungs] + chains["counts"][:, :rungs].sum(axis=0)
    swaps = counts[:-1, kernel.SWAPS]
    rates = (swaps - counts[:-1, kernel.REFUSED]) / np.maximum(swaps, 1)
    fresh = counts[-1, kernel.FRESH_TAKEN] / max(counts[-1, kernel.FRESH], 1)
    trips = int(chains["crossings"].sum() // 2)
    found = Report()
    found.statistics = {
        "inverse_temperatures": state.shared["rows"][:rungs, kernel.BETA].tolist(),
        "swap_rates": rates.tolist(),
        "round_trips": trips,
        "independent_acceptance": float(fresh),
    }
    found.notes.append(
        f"The ladder has {rungs} rungs, swap rates of {rates.min():.2f} to {rates.max():.2f}, and "
        f"{trips:,} round trips between the prior and the posterior."
    )
    if trips < FEWEST_ROUND_TRIPS:
        advice = "Extend the run with a larger --draws."
        if rungs == len(state.private["counts"]) and rates.mean() < 0.3:
            advice = "The ladder has no room for more rungs: narrow the priors."
        found.warnings.append(
            f"{trips} round trips are too few to trust that every mode was found: there should "
            f"be at least {FEWEST_ROUND_TRIPS}. {advice}"
        )
    if notes["wrong_steps"] > _WRONG_SHARE * kept_steps:
        found.warnings.append(
            f"The ladder was still growing or finding modes {notes['wrong_steps']:,.0f} steps "
            "after warm-up. Start again with a longer --warmup, or without that option."
        )
    else:
        found.warnings += arrival_warnings(state.private["arrival"], chains, kept_steps)

    sums = chains["sums"][:, :, : kernel.BRIDGES + rungs - 1]
    doubt = "the ladder has not converged"
    if not found.warnings:
        doubt = _add_evidence(found, sums.reshape(-1, *sums.shape[2:]), fresh > _DIRECT_ACCEPTANCE)
    if doubt:
        found.notes.append(f"No log evidence is given, because {doubt}.")
    return found


def _add_evidence(found: Report, sums: Floats, use_direct: bool) -> str:
    """Returns why there is none, if so.

    The ladder's estimate is the prior's mass where the likelihood is not zero, times a geometric
    bridge from each rung to the next. Importance sampling on the posterior's rung sharpens it.
    """
    sums = sums[np.isfinite(sums[:, kernel.BRIDGES, 0])]
    if len(sums) < _FEWEST_BATCHES:
        return "the run is too short to estimate its error"
    best = ladder = log_product(sums[:, kernel.SUPPORT :])
    if not ladder.error < _LARGEST_ERROR:
        return f"its standard error is over {_LARGEST_ERROR}: extend the run with a larger --draws"
    found.statistics["ladder_log_evidence"] = [ladder.value, ladder.error]
    if use_direct:
        direct = log_product(sums[:, kernel.DIRECT : kernel.DIRECT + 1])
        if not abs(direct.value - ladder.value) <= 5 * math.hypot(direct.error, ladder.error):
            return "its two estimates disagree: start again with a longer --warmup"
        share = ladder.error**2 / (ladder.error**2 + direct.error**2 + 1e-300)
        best = Estimate(
            ladder.value + share * (direct.value - ladder.value),
            ladder.influence + share * (direct.influence - ladder.influence),
        )
    found.log_evidence, found.log_evidence_error = best.value, best.error
    return ""
