"""Turns the records of warm-up into the next mixture."""

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.samplers.auto import history, maps, shapes
from mcmc_mpi.samplers.auto.history import Weighted, X
from mcmc_mpi.samplers.auto.quadratic import fit_quadratic, points_needed
from mcmc_mpi.samplers.mixture import Mixture, table_shape
from mcmc_mpi.samplers.mixture_fit import Sample, fit, most_components
from mcmc_mpi.samplers.unbounded import IDENTITY, KIND, LOWER, UPPER, to_unbounded

NOTES = np.dtype(
    [
        (name, np.float64)
        for name in (
            "round",
            "calls",
            "since",  # The oldest round that still describes the target.
            "drifted",  # The last round in which the chains moved to new ground.
            "cold_calls",  # At the posterior itself, since then,
            "cold_size",  # and the independent draws that they were worth.
            "rate",  # Independent draws a call, in the last round.
            "fresh",  # Trials since the last quadratic fit.
            "quadratic",  # Whether the mixture came from one.
            "hurried",  # Whether --warmup forced the cooling.
            "scoutings",
            "fruitless",  # Scoutings in a row that found nothing new,
            "scouted",  # and whether those are enough.
            "peaks",  # The rows in use of the array of that name,
            "candidates",  # the further rows that await the search for a valley,
            "peak_missed",  # and whether the final proposal leaves a peak out.
            "neck",  # The parameter along which the posterior is a funnel, counted from 1.
            "runaway",  # Whether warm-up ended on signs of an improper posterior.
        )
    ]
)
_ROUNDS_REMEMBERED = 8
_PEAKS_REMEMBERED = 64
_NEARLY_EXACT = 0.5  # Nats.


def private_arrays(d: int) -> Arrays:
    rows = max(min(16_384, 2**21 // d), points_needed(d))
    return {
        "trials": np.zeros((rows, X + d)),
        "states": np.zeros((rows // 2, X + d)),
        "trained": np.zeros(table_shape(most_components(d), d)),
        "peaks": np.zeros((_PEAKS_REMEMBERED, d + 1)),  # x, and the log density there.
        "notes": np.zeros(NOTES.itemsize // 8),
    }


def notes_of(private: Arrays) -> np.void:
    """A view, by name."""
    notes: np.void = private["notes"].view(NOTES)[0]
    return notes


def _favour_thin(weights: Floats, log_ratios: Floats) -> Floats:
    """Chains stick where the mixture is too thin, which costs more than where it is too thick."""
    excess = log_ratios - weights @ log_ratios / weights.sum()
    favoured: Floats = weights * np.exp(0.5 * np.clip(excess, 0, 3))
    return favoured * float(weights.sum() / favoured.sum())


class Learner:
    def __init__(self, private: Arrays, space: Floats, generator: np.random.Generator) -> None:
        self.private, self.space, self.generator = private, space, generator
        self.notes, self.d = notes_of(private), len(space)

    def trained(self) -> Mixture:
        return Mixture.unpack(self.private["trained"])

    def remember(self, records: Floats, beta: float) -> None:
        """Store a round's (chain, slot, 2, ...) records."""
        records = records[: len(self.private["states"])]
        (count, slots), batch = records.shape[:2], int(self.notes["round"])
        quarter = np.arange(count)[:, None] + (count < 4) * (4 * np.arange(slots) // slots)
        held_out = quarter % 4 == 3
        trials = history.rows_of(records[:, :, 0], batch, held_out)
        trials[:, history.WORTH] = records[:, :, 0, -1].ravel() == 0
        history.remember(self.private["trials"], trials)
        self.notes["fresh"] += len(trials)

        states = history.rows_of(records[:, :, 1], batch, held_out)
        states[:, history.SOURCE] = history.log_target(states, beta)
        z = to_unbounded(self.space, states[:, X:])[0]
        paths = (z - z[0]).reshape(count, slots, self.d)
        jumps = np.square(np.diff(paths, axis=1)).sum(axis=(0, 1)) / max(1, count * (slots - 1))
        progress = min(1.0, float(np.mean(jumps / (2 * paths.var(axis=(0, 1)) + 1e-300))))
        worth = 0.5 * max(progress / (2 - progress), 1 / slots)
        states[:, history.WORTH] = worth
        if self._drifted(states, z, beta):
            self.notes["since"] = self.notes["drifted"] = batch
        history.remember(self.private["states"], states)

    def _drifted(self, states: Floats, z: Floats, beta: float) -> bool:
        """Whether the chains have climbed, or spread, beyond what earlier rounds describe."""
        earlier = history.recall(self.private["states"], self.notes["round"] - 1)
        if len(earlier):
            weights = history.weigh(earlier, beta)
            before = weights @ history.log_target(earlier, beta) / weights.sum()
            if np.median(states[:, history.SOURCE]) - before > 4 + 2 * np.sqrt(self.d):
                return True
        centre, factor = self.trained().envelope()
        offsets = np.median(np.abs(z - centre), axis=0) / np.hypot.reduce(factor, axis=1)
        return bool(offsets.max() > 2)

    def pool(self, beta: float) -> Weighted:
        now = self.notes["round"]
        since = max(self.notes["since"], now - _ROUNDS_REMEMBERED)
        trials = history.recall(self.private["trials"], since)
        states = history.recall(self.private["states"], since if beta == 1 else max(since, now - 3))
        parts = trials[trials[:, history.WORTH] > 0], states
        weights = np.concatenate([history.weigh(part, beta) for part in parts])
        matter = weights > 1e-8 * weights.max()
        return Weighted(np.concatenate(parts)[matter], weights[matter])

    def note_shapes(self, proper: NDArray[np.bool_]) -> None:
        rows, weights = history.thinned(self.pool(1), 4_000, self.generator)
        if weights.sum() < 100:
            return
        free = np.isinf(self.space[:, [LOWER, UPPER]]).all(axis=1) & ~proper
        if free.any() and shapes.spans_all_scales(rows[:, X:][:, free], weights):
            self.notes["runaway"] = True
        z, log_jacobian = to_unbounded(self.space, rows[:, X:])
        neck = shapes.neck(z, history.log_target(rows, 1) + log_jacobian, weights)
        self.notes["neck"] = 0 if neck is None else neck + 1

    def fit_mixture(self, pool: Weighted, beta: float) -> Mixture:
        rows, weights = history.thinned(pool, 400 + 350 * self.d, self.generator)
        start = self.trained()
        if beta == 1 and weights.sum() > 50:
            start = maps.remap(self.space, rows[:, X:], weights, start)
        z, log_jacobian = to_unbounded(self.space, rows[:, X:])
        log_target = history.log_target(rows, beta) + log_jacobian
        if beta == 1 and weights.sum() > 20 * self.d + 100:
            weights = _favour_thin(weights, log_target - start.log_density(z.T))
            if len(start.weights) > 2:
                weights = shapes.favour_narrowing(z, log_target, weights)
        sample = Sample(z, weights, rows[:, history.HELD_OUT] > 0, log_target)
        try:
            trained, final = fit(sample, start, most_components(self.d), self.generator)
        except np.linalg.LinAlgError:
            trained = final = start
        if not all(np.isfinite(part).all() for part in (*trained, *final, final.log_constants())):
            trained = final = start
        trained.pack(self.private["trained"])
        return final

    def fit_gaussian(self, beta: float, rival: Mixture) -> tuple[Mixture, float] | None:
        """A Gaussian that beats the rival, and its inverse temperature: 1 if it is nearly exact."""
        needed = points_needed(self.d)
        rows = history.recall(self.private["trials"], 1)[: max(needed, 500)]
        if len(rows) < needed or self.notes["fresh"] < needed / 2:
            return None
        self.notes["fresh"] = 0
        try:
            return self._leap(rows) or self._gaussian_at(beta, rows, rival)
        except np.linalg.LinAlgError:
            return None

    def _leap(self, rows: Floats) -> tuple[Mixture, float] | None:
        found = fit_quadratic(rows[:, X:], history.log_target(rows, 1))
        if found is None or not found.misfit < _NEARLY_EXACT:
            return None
        mean, factor = found.gaussian.envelope()
        if not maps.clear_of_bounds(self.space, mean, np.hypot.reduce(factor, axis=1)).all():
            return None
        self.space[:, KIND] = IDENTITY
        return found.gaussian, 1.0

    def _gaussian_at(
        self, beta: float, rows: Floats, rival: Mixture
    ) -> tuple[Mixture, float] | None:
        z, log_jacobian = to_unbounded(self.space, rows[:, X:])
        values = history.log_target(rows, beta) + log_jacobian
        likely = values > np.quantile(values, 0.08)
        if not likely.any():  # A plateau.
            return None
        found = fit_quadratic(z[likely], values[likely])
        ratios = values[likely][:500] - rival.log_density(z[likely][:500].T)
        if found is None or not found.misfit < min(0.6 * ratios.std(), 1 + np.sqrt(self.d) / 4):
            return None
        dofs = np.minimum(found.gaussian.dofs, 10 + 2 * self.d / found.misfit)
        return found.gaussian._replace(dofs=dofs), beta
