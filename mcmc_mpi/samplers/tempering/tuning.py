"""Between rounds: grow the ladder, even it out, refit the proposals, and end the warm-up.

The ladder first grows from the prior by one rung a round, and only its two coldest rungs move.
Then all rungs move, and scouts search beside them until some rounds have passed calmly.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers.contract import Problem, Round, note_arrival
from mcmc_mpi.samplers.importance import effective_size, normalised, tempering_step
from mcmc_mpi.samplers.mixture import Mixture
from mcmc_mpi.samplers.mixture_fit import Sample, fit
from mcmc_mpi.samplers.moves import LOG_LIKELIHOOD, LOG_MIXTURE, Z
from mcmc_mpi.samplers.tempering import kernel, scouts
from mcmc_mpi.samplers.tempering.clusters import fit_with_clusters
from mcmc_mpi.samplers.tempering.kernel import FOCUS, FRESH_SHARE, MOVING, TUNED
from mcmc_mpi.samplers.tempering.ladder import (
    BY_SLOT,
    Ladder,
    even_betas,
    log_target,
    show_posterior_rung,
)

# grown, keeping: 0 or 1. rounds, calm: since the ladder was grown, and since it last changed.
# level: the posterior's mean log-likelihood. wrong_steps: kept before the last mode was found.
NOTES = "grown", "keeping", "rounds", "calm", "length", "level", "next_focus", "wrong_steps"

_OVERLAP = 0.45  # The share of a rung's sample that serves the next. About half of swaps pass.
_REFUSALS = 0.5  # Gives the most round trips for a call.
_CALM_ROUNDS, _MOST_ROUNDS = 2, 20
_MOST_GROWTH_ROUNDS = 600


class Tuning:
    """One visit between two rounds. All that outlives it is in the state."""

    def __init__(self, problem: Problem, ladder: Ladder, step: int) -> None:
        self.problem, self.ladder, self.step, self.d = problem, ladder, step, problem.dimensions
        self.chains, self.generator = ladder.chains, keyed_generator(problem.seed, step)
        self.notes = dict(zip(NOTES, ladder.private["notes"].tolist(), strict=True))
        self.counts = self.chains["counts"][:, : ladder.rungs].sum(axis=0)
        self.length = max(int(ladder.shared["span"][kernel.LENGTH]), 1)
        self.times = min(self.length, self.chains["records"].shape[2])

    def start(self) -> Round:
        self._pace_growth(1.0)
        return self._next_round(changed=True)

    def adapt(self) -> Round:
        ladder, notes = self.ladder, self.notes
        moved = np.flatnonzero(ladder.rows[: ladder.rungs, MOVING])
        fresh = self.counts[moved, kernel.FRESH_TAKEN] / (self.counts[moved, kernel.FRESH] + 1)
        ladder.rows[moved, FRESH_SHARE] = np.clip(4 * fresh, 0.1, 0.85)
        ladder.private["counts"][: ladder.rungs] += self.counts
        notes["rounds"] += 1
        changed = self._tune() if notes["grown"] else self._grow()
        return self._next_round(changed)

    def _records(self, rung: int) -> Floats:
        records: Floats = self.chains["records"][
            :, int(self.ladder.rows[rung, FOCUS]), : self.times
        ]
        return records.reshape(-1, Z + self.d)

    def _rate(self, rung: int) -> float:
        """Roughly, independent draws for a step."""
        progress = self.counts[rung, kernel.PROGRESS] / (self.length * self.problem.chains)
        return float(progress / (2 - progress))

    def _fit(self, rung: int, beta: float) -> Mixture:
        """To a rung's records, reweighted to that inverse temperature."""
        ladder, count, points = self.ladder, self.problem.chains, self._records(rung)
        quarter = np.arange(count)[:, None] + (count < 4) * (
            4 * np.arange(self.times) // self.times
        )
        weights = normalised((beta - ladder.betas[rung]) * points[:, LOG_LIKELIHOOD])
        some = np.flatnonzero(weights > 1e-8 * weights.max())[: 2_000 + 100 * self.d]
        # Steps that look tiny beside the mixture still explore modes that it has yet to resolve.
        distinct = len(np.unique(points[:, Z])) / len(points) / (1 + self.d / 2)
        worth = min(1.0, max(distinct, (1 + self._rate(rung) * self.length) / self.times))
        weights = weights[some] * (worth * effective_size(weights[some]) / weights[some].sum())
        held_out = quarter.ravel()[some] % 4 == 3
        sample = Sample(points[some, Z:], weights, held_out, log_target(points[some], beta))
        found = fit(sample, ladder.fitted(rung), ladder.most_components, self.generator)
        if self.counts[rung, kernel.FRESH_TAKEN] < 0.25 * self.counts[rung, kernel.FRESH]:
            found = fit_with_clusters(sample, found, ladder.most_components, self.generator)
        return found.final

    def _grow(self) -> bool:
        ladder, chains = self.ladder, self.chains
        newest = ladder.rungs - 2
        beta, slopes = float(ladder.betas[newest]), self._records(newest)[:, LOG_LIKELIHOOD]
        rise = 1 - beta
        if self.notes["rounds"] < _MOST_GROWTH_ROUNDS:
            rise = tempering_step(np.ones(len(slopes)), slopes, _OVERLAP, rise)
        self._pace_growth(self._rate(newest))
        self._mark_upset()
        if rise == 1 - beta:
            ladder.publish(newest + 1, self._fit(newest, 1.0))
            ladder.rows[newest + 1, FRESH_SHARE] = ladder.rows[newest, FRESH_SHARE]
            chains["sizes"][:, newest + 1] = chains["sizes"][:, newest]
            steps = max((600 + 60 * self.d) / self.problem.chains, 30 + 6 * self.d)
            self.notes |= {"grown": 1, "rounds": 0, "length": steps}
            return True
        mixture = self._fit(newest, beta + rise)
        weights = normalised(rise * chains["points"][:, newest, LOG_LIKELIHOOD])
        # With no room left, every other rung goes. Evening out spreads the rest again.
        kept = np.unique([*range(0, newest, 1 + (ladder.rungs == ladder.room)), newest])
        betas = np.append(ladder.betas[kept], [beta + rise, 1])
        ladder.rebuild(betas, np.append(kept, [newest, newest + 1]))
        ladder.publish(len(kept), mixture)
        donors = self.generator.choice(len(weights), len(weights), p=weights)
        for name in BY_SLOT:
            chains[name][:, len(kept)] = chains[name][donors, len(kept)]
        return True

    def _pace_growth(self, rate: float) -> None:
        calls = (150 + 30 * self.d) * min(max(0.2 / max(rate, 1e-9), 1), 4)
        steps = max(calls / self.problem.chains, 6)
        if self.problem.warmup is not None:
            steps = min(steps, max(self.problem.warmup / 60, steps / 2))
        self.notes["length"] = steps

    def _mark_upset(self) -> None:
        self.notes["calm"] = 0
        if self.notes["keeping"]:
            self.notes["wrong_steps"] = self.step - (self.problem.warmup or 0)

    def _tune(self) -> bool:
        ladder, notes, cold = self.ladder, self.notes, self.ladder.rungs - 1
        focus = np.flatnonzero(ladder.rows[: ladder.rungs, FOCUS] >= 0).tolist()
        records = {rung: self._records(rung) for rung in focus}
        for rung in focus:
            ladder.publish(rung, self._fit(rung, float(ladder.betas[rung])))
        notes["calm"] += 1
        levels = records[cold][:, LOG_LIKELIHOOD]
        if notes["rounds"] > 1 and abs(levels.mean() - notes["level"]) > 0.5 * levels.std():
            notes["calm"] = 0
        notes["level"] = float(levels.mean())
        found = bool(ladder.rows[-1, MOVING]) and scouts.bring_in(ladder, records[cold])
        if found:
            self._mark_upset()
        if not self._settled():
            scouts.send_out(ladder, records, self.generator)
        notes["length"] *= 2 if self._settled() else 1.15
        return self._even_out() or found

    def _even_out(self) -> bool:
        ladder, counts = self.ladder, self.counts[:-1]
        if counts[:, kernel.SWAPS].min() < 30:
            return False
        refusals = counts[:, kernel.REFUSED] / counts[:, kernel.SWAPS]
        rungs = min(max(math.ceil(refusals.sum() / _REFUSALS), 1) + 1, ladder.room)
        worst = max(0.85 if self.notes["keeping"] else 0.7, refusals.sum() / (rungs - 1) + 0.1)
        wasteful = not self.notes["keeping"] and rungs < 0.8 * ladder.rungs
        if refusals.max() < worst and not wasteful:
            return False
        ladder.rebuild(*even_betas(ladder.betas, refusals, rungs))
        self.notes["calm"] = 0
        return True

    def _settled(self) -> bool:
        rounds, calm = self.notes["rounds"], self.notes["calm"]
        # Basins are harder to hit in more dimensions, and easier with a scout on many chains.
        search = 3 if self.problem.chains >= 256 else 5 if self.d <= 5 else 8
        enough = rounds >= _MOST_ROUNDS or (rounds >= search and calm >= _CALM_ROUNDS)
        over = self.notes["keeping"] and not self.ladder.rows[-1, MOVING] and rounds > 1
        return bool(self.notes["grown"] and (enough or over))

    def _next_round(self, changed: bool) -> Round:
        """`changed` says that the sums so far are of another ladder, or lack a mode."""
        ladder, chains, notes, warmup = self.ladder, self.chains, self.notes, self.problem.warmup
        settled, steps = self._settled(), math.ceil(notes["length"])
        keeping = bool(notes["keeping"]) or (settled if warmup is None else self.step >= warmup)
        if not keeping and warmup is not None:
            steps = min(steps, warmup - self.step)
        if changed or not notes["keeping"]:
            chains["sums"][:], ladder.private["counts"][:] = -math.inf, 0
        if not (notes["keeping"] and notes["grown"]):
            chains["crossings"][:] = 0
        notes["keeping"] = keeping
        chains["counts"][:], chains["points"][..., LOG_MIXTURE] = 0, math.nan
        self._plan_rows(settled)
        show_posterior_rung(chains, ladder.shared)
        if keeping:
            note_arrival(ladder.private["arrival"], chains, steps)
        ladder.private["notes"][:] = [notes[name] for name in NOTES]
        ladder.shared["span"][kernel.FIRST_STEP :] = self.step, steps, self.step + 60 + 10 * self.d
        return Round(steps, keeping)

    def _plan_rows(self, settled: bool) -> None:
        ladder, notes = self.ladder, self.notes
        rows, rungs, sizes = ladder.rows, ladder.rungs, self.chains["sizes"]
        rows[:, MOVING], rows[:, FOCUS], rows[:, TUNED], rows[rungs:, kernel.BETA] = 0, -1, 1, 1
        rows[0 if notes["grown"] else rungs - 2 : rungs, MOVING] = 1
        if not notes["grown"]:
            rows[rungs - 2, FOCUS] = 0
            self.chains["last_end"][:] = 0
            return
        rows[ladder.room :, MOVING] = notes["rounds"] > 0 and not settled
        if notes["keeping"]:
            rows[:rungs, TUNED], sizes[:, :rungs] = 0, np.median(sizes[:, :rungs], axis=0)
        # The posterior's rung is always recorded, and the others in turn.
        others = min(self.chains["records"].shape[1], rungs) - 1
        turn = (int(notes["next_focus"]) + np.arange(others)) % (rungs - 1)
        rows[np.append(turn, rungs - 1), FOCUS] = np.arange(others + 1)
        notes["next_focus"] = turn[-1] + 1
