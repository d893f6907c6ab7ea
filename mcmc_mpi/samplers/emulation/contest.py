"""Improves an emulator, lets fresh ones challenge it, and has held-out calls choose."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers import tuning
from mcmc_mpi.samplers.density.blend import around_normal, best_blend
from mcmc_mpi.samplers.density.mixture import factor_of
from mcmc_mpi.samplers.density.warp import Warp
from mcmc_mpi.samplers.emulation import frames
from mcmc_mpi.samplers.emulation.emulator import Emulator, Frame
from mcmc_mpi.samplers.emulation.from_draws import fit_draws, with_likeliest_shapes
from mcmc_mpi.samplers.emulation.from_values import Calls, ValueFit

_MOST_PASSES = 3
_PROGRESS = 0.6  # Of its error, to which a fit that is going well falls in a round.
_LARGE = 600  # Terms, with which a fit takes one pass.
_UNRELATED = tuning.Linear(30, 1)  # Nats by which a call exceeds the emulator in another mode.
_FEWEST_DRAWS = tuning.Linear(10, 3)  # Independent ones, to regress on.
_FEWEST_CALLS = tuning.Linear(10, 5)


class Draws(NamedTuple):
    z: Floats
    weights: Floats  # Their sum is the number of independent draws that they are worth.
    held_out: Bools
    heights: Floats
    rival: Floats  # The log density of the mixture, which has not seen the held-out ones.

    def rows(self, which: Any) -> "Draws":
        columns: Iterator[Any] = (column[which] for column in self)
        return Draws(*columns)

    def for_checking(self) -> "Draws":
        return self.rows(self.held_out) if self.held_out.any() else self


class Entry(NamedTuple):
    emulator: Emulator
    share: float  # Of the proposals, that it has earned beside the mixture.
    score: float  # Of that blend. It does not depend on the maps.
    error: float  # Of its log density at the calls, in nats.

    @property
    def is_good(self) -> bool:
        return self.error < tuning.GOOD_ERROR and self.share > 0.9


def log_emulated(emulator: Emulator, z: Floats, caution: float = tuning.CAUTION[0][0]) -> Floats:
    found, around = emulator.standardised(z), around_normal(z.shape[1], caution)
    return np.nan_to_num(around.log_density(found.w) + found.log_jacobian, nan=-1e300)


def _polished(fit: ValueFit, room: int) -> tuple[Emulator, float]:
    for turn in range(1 + (_MOST_PASSES if fit.emulator.size < _LARGE else 1)):
        if not fit.can_improve or (turn and not fit.grow(room)):
            break
        fit.descend(3 if fit.error > tuning.POOR_ERROR and fit.emulator.size < _LARGE else 2)
    fit.prune()
    return fit.emulator, fit.error


class Contest:
    def __init__(self, calls: Calls, draws: Draws, room: Warp, units: Floats) -> None:
        self._calls, self._draws, self._room, self._units = calls, draws, room, units
        training = ~draws.held_out if not draws.held_out.all() else draws.held_out
        self._z, self._weights = draws.z[training], draws.weights[training]
        self._d, self._size = draws.z.shape[1], float(self._weights.sum())

    def winner(self, holder: Emulator | None, turn: int) -> Entry | None:
        """Challengers take turns with their orders of coordinates."""
        best = None
        with contextlib.suppress(np.linalg.LinAlgError):  # Degenerate points end the contest.
            for emulator, error in self._entrants(holder, turn):
                entry = self._judged(emulator, error)
                if entry.score > (best.score if best else -math.inf):
                    best = entry
                if best is not None and best.is_good:
                    break
        return best

    def _entrants(self, holder: Emulator | None, turn: int) -> Iterator[tuple[Emulator, float]]:
        if holder is not None:
            fit = self._fit(holder)
            unchanged = holder, fit.error if fit else math.inf
            if fit and fit.can_improve and holder.is_linear:
                # A normal can be put in any order, and its errors show which.
                fit.descend(5)
                if fit.can_improve:
                    frame = self._frame(*fit.emulator.linear_part(), fit.z, fit.pulls, turn)
                    fit = self._fit(Emulator.normal(frame))
            polished = _polished(fit, len(self._room.terms)) if fit else unchanged
            yield from (polished, unchanged)
            # Challengers cost as much again, so they wait while the holder does well.
            if polished[1] < max(_PROGRESS * unchanged[1], tuning.POOR_ERROR * (turn % 2)) < 1:
                return
        if self._size > max(_FEWEST_DRAWS(self._d), self._d**2 / 4):
            z, weights, shares = self._z, self._weights, self._weights / self._size
            factor = factor_of((z - shares @ z) * np.sqrt(shares)[:, None])
            frame = self._frame(shares @ z, factor, z, weights, turn).reaching(z)
            fresh = with_likeliest_shapes(fit_draws(frame, z, weights), z, weights)
            fit = self._fit(fresh)
            # Values say nothing of walls, so it may be better without them.
            unchanged = fresh, fit.error if fit else math.inf
            if fit:
                yield _polished(fit, len(self._room.terms))
            yield unchanged

    def _frame(self, centre: Floats, factor: Floats, z: Floats, pulls: Floats, turn: int) -> Frame:
        if turn % 3 == 2:
            return frames.widest_first(centre, factor, self._units)
        return frames.drivers_first(centre, factor, z, pulls)

    def _fit(self, start: Emulator) -> ValueFit | None:
        if len((calls := self._calls).z) < _FEWEST_CALLS(self._d):
            return None
        gaps = calls.heights - start.standardised(calls.z).log_density
        matter = (calls.heights > calls.levels - 3) & np.isfinite(gaps)
        if not matter.any():
            return None
        related = gaps < np.quantile(gaps[matter], 0.25) + _UNRELATED(self._d)
        if related.sum() < _FEWEST_CALLS(self._d) or not (matter & related).any():
            return None
        start = start.reaching(calls.z[matter & related])
        return ValueFit(start, calls.rows(related))

    def _judged(self, emulator: Emulator, error: float) -> Entry:
        if not emulator.fits_in(self._room):
            return Entry(emulator, 0, -math.inf, error)
        z, weights, _, heights, rival = self._draws.for_checking()
        blend = best_blend(log_emulated(emulator, z), rival, heights, weights)
        return Entry(emulator, *blend, error)
