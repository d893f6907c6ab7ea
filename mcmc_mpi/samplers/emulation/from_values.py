"""Fits an emulator to the model's log densities, by Levenberg-Marquardt.

A value is exact, so a few calls for each coefficient do what hundreds of draws would. It also
tells of tails, in which there are hardly any draws.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Bools, Floats
from mcmc_mpi.samplers.emulation.emulator import KINDS, Emulator, Products, Standardised, is_fixed
from mcmc_mpi.samplers.emulation.terms import Bar, grown

DEPTH = 4.0  # Nats under a point's level, from which errors count less and less.
_PENALTY = 16.0  # A term must remove so many points' worth of the squared error,
_NEGLIGIBLE = 1e-4  # and so much variance, in nats squared.
_EXACT = 0.05  # Nats of error that leave nothing to gain.
_CALLS_A_TERM = 3.0
_TERMS_A_PASS = 16
_MOST_SOLVED = 1_500  # More coefficients are solved for by iteration.


class Calls(NamedTuple):
    z: Floats
    heights: Floats  # The log densities of z.
    levels: Floats  # What each height would be if it mattered as much as most do.

    def rows(self, which: Bools) -> "Calls":
        return Calls(*(column[which] for column in self))


def _softened(excess: Floats) -> tuple[Floats, Floats]:
    """The value and the slope of a curve that follows heights, but depths only in logarithm."""
    deep = 1 + np.maximum(-excess, 0) / DEPTH
    return np.maximum(excess, 0) - DEPTH * np.log(deep), 1 / deep


class ValueFit:
    def __init__(self, start: Emulator, calls: Calls) -> None:
        self._products, self._levels = Products(start.frame, calls.z), calls.levels
        self.z = calls.z
        self._wanted, slopes = _softened(calls.heights - calls.levels)
        self.worth = float(slopes.sum())  # In calls that count fully.
        self.emulator, self._at = start, start.at(self._products)
        gaps = calls.heights - self._at.log_density
        self._offset = float(np.quantile(gaps, 0.5, weights=slopes**2, method="inverted_cdf"))
        self._damping = 1e-4
        self._spent = 0  # Coefficients that have been fitted to these calls.

    def _errors(self, at: Standardised, offset: float) -> tuple[Floats, Floats]:
        found, slopes = _softened(at.log_density + offset - self._levels)
        return self._wanted - found, slopes

    def _squares(self) -> float:
        errors = self._errors(self._at, self._offset)[0]
        return float(errors @ errors)

    @property
    def can_improve(self) -> bool:
        unknowns = self.emulator.size + self.emulator.shapes.size
        return self.error > _EXACT and len(self.z) > 1.2 * unknowns

    @property
    def error(self) -> float:
        """Typical at fresh calls, in nats."""
        return float(np.sqrt(self._squares() / max(self.worth - self._spent, self.worth / 10)))

    @property
    def pulls(self) -> Floats:
        """By how much each call would have the emulator rise."""
        errors, slopes = self._errors(self._at, self._offset)
        return errors * slopes

    def grow(self, room: int) -> bool:
        """Add the terms that the errors ask for, if any, up to that many in all."""
        errors, slopes = self._errors(self._at, self._offset)
        polynomials, size = [], self.emulator.size
        room = min(room, int(self.worth / _CALLS_A_TERM)) - size
        d = len(self._products.y)
        share, least = _PENALTY / max(self.worth - size, 1), _NEGLIGIBLE * self.worth
        for j in range(d):
            own = self.emulator.polynomials[KINDS * j : KINDS * (j + 1)]
            bar = Bar(min(_TERMS_A_PASS, 1 + 3 * room // d, room), share, least)
            effects = self._at.derivatives[:KINDS, j] * slopes
            changes, errors = grown(own, effects, errors, self._products, j, bar)
            room -= sum(map(len, changes)) - sum(map(len, own))
            polynomials += [
                dict.fromkeys(new, 0.0) | old for new, old in zip(changes, own, strict=True)
            ]
        self.emulator = replace(self.emulator, polynomials=polynomials)
        return self.emulator.size > size

    def descend(self, iterations: int) -> None:
        for _ in range(iterations):
            before = self._squares()
            if not self._step() or self._squares() > 0.94 * before:
                return

    def prune(self) -> None:
        """Drop the terms that no longer earn their place, as they do harm beyond the calls."""
        emulator, (errors, slopes) = self.emulator, self._errors(self._at, self._offset)
        if emulator.is_linear or emulator.size > _MOST_SOLVED or not self._spent:
            return
        jacobian, sizes = self._jacobian(slopes)
        covariance = np.linalg.inv(jacobian @ jacobian.T + 1e-10 * np.eye(len(sizes)))
        terms = [(place, key) for place, one in enumerate(emulator.polynomials) for key in one]
        values = np.zeros(len(sizes))
        values[: len(terms)] = [value for one in emulator.polynomials for value in one.values()]
        optional = [k for k, (place, key) in enumerate(terms) if not is_fixed(place, key)]
        bar = max(_PENALTY / 2 * self.error**2, _NEGLIGIBLE * self.worth / 2)
        left, dropped, allowed = values * sizes, set(), float(errors @ errors)
        while optional:
            losses = left[optional] ** 2 / covariance.diagonal()[optional]
            if not losses.min() < bar:
                break
            k, allowed = optional.pop(int(losses.argmin())), allowed + 2 * bar
            direction = covariance[k] / covariance[k, k]
            left, covariance = (
                left - left[k] * direction,
                covariance - np.outer(covariance[k], direction),
            )
            dropped.add(terms[k])
        if dropped and self._take(left / sizes - values, allowed):
            polynomials = [
                {key: value for key, value in one.items() if (place, key) not in dropped}
                for place, one in enumerate(self.emulator.polynomials)
            ]
            self.emulator = replace(self.emulator, polynomials=polynomials)

    def _jacobian(self, slopes: Floats) -> tuple[Floats, Floats]:
        """(coefficient, call), with rows of length 1, and the lengths that they had."""
        effects, rows = self._at.derivatives * slopes, []
        for place, polynomial in enumerate(self.emulator.polynomials):
            rows.append(self._products.of(polynomial) * effects[place % KINDS, place // KINDS])
        jacobian = np.vstack([*rows, effects[KINDS:].reshape(-1, len(slopes)), slopes])
        sizes = np.sqrt(np.einsum("pn,pn->p", jacobian, jacobian)) + 1e-300
        jacobian /= sizes[:, None]
        return jacobian, sizes

    def _step(self) -> bool:
        emulator, (errors, slopes) = self.emulator, self._errors(self._at, self._offset)
        jacobian, sizes = self._jacobian(slopes)
        gram = jacobian @ jacobian.T if len(sizes) <= _MOST_SOLVED else None
        # Shapes are nearly told by means and scales, so they are drawn towards the normal one.
        shapes, firmness = np.s_[-1 - emulator.shapes.size : -1], np.zeros(len(sizes))
        firmness[shapes] = 25 * (errors @ errors) / self.worth / sizes[shapes] ** 2
        pull = jacobian @ errors
        pull[shapes] -= firmness[shapes] * sizes[shapes] * emulator.shapes.ravel()
        for _ in range(6):
            step = _solve(jacobian, gram, firmness + self._damping, pull) / sizes
            if self._take(step, float(errors @ errors)):
                self._damping = max(self._damping / 30, 1e-12)
                return True
            self._damping = max(30 * self._damping, 1e-7)
        return False

    def _take(self, step: Floats, to_beat: float) -> bool:
        emulator, changes = self.emulator, iter(step.tolist())
        polynomials = [
            {key: value + next(changes) for key, value in one.items()}
            for one in emulator.polynomials
        ]
        shapes = emulator.shapes + step[emulator.size : -1].reshape(3, -1)
        moved = Emulator(emulator.frame, polynomials, shapes)
        at = moved.at(self._products)
        errors = self._errors(at, self._offset + step[-1])[0]
        if better := bool(errors @ errors < to_beat):
            self.emulator, self._at, self._offset = moved, at, self._offset + step[-1]
            self._spent = len(step)
        return better


def _solve(jacobian: Floats, gram: Floats | None, damping: Floats, pull: Floats) -> Floats:
    if gram is not None:
        return np.asarray(np.linalg.solve(gram + np.diag(damping), pull))
    from scipy.sparse.linalg import LinearOperator, cg

    def times(step: Floats) -> Floats:
        return jacobian @ (step @ jacobian) + damping * step

    operator = LinearOperator((len(pull), len(pull)), times, dtype=float)
    return np.asarray(cg(operator, pull, rtol=0.01, maxiter=30)[0])
