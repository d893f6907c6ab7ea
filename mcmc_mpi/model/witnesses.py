"""Samples the points that a model was called at, so that a later run can ask it again."""

import math

import numpy as np

from mcmc_mpi.findings import Witness
from mcmc_mpi.model.target import WANTS_FINITE, WANTS_ZERO, Target

_AT_A_TIME = 8
_MOST_ALIKE = 8  # Witnesses of finite and of zero density, in warm-up and after it.
_ROOM, _ROOM_PER_PARAMETER = 500, 1  # The values that each of those four groups may take.


class Witnesses:
    """After `want_more`, the kernels stop by at the next finite points and the next zero ones."""

    def __init__(self, target: Target) -> None:
        self._target, self._tally = target, target.tally
        self._found: list[Witness] = []
        self._lost: dict[bytes, bool] = {}

    def want_more(self) -> None:
        self._tally[[WANTS_FINITE, WANTS_ZERO]] = _AT_A_TIME

    def take(self) -> list[Witness]:
        found, self._found, self._lost = self._found, [], {}
        return found

    def note_lost(self, place: int, *, repeatable: bool) -> None:
        if self._tally[WANTS_ZERO]:
            self._lost[self._target.x[:, place].tobytes()] = repeatable

    def look(self, places: int) -> None:
        target = self._target
        for place, value in enumerate(target.log_likelihood[:places].tolist()):
            wish = WANTS_FINITE if value > -math.inf else WANTS_ZERO
            if self._tally[wish] and target.log_prior[place] > -math.inf:
                x, kind = target.x[:, place], "finite" if wish == WANTS_FINITE else "zero"
                repeatable = self._lost.pop(x.tobytes(), None)
                if repeatable is not False:
                    self._found.append(Witness("lost" if repeatable else kind, x.tolist(), value))
                    self._tally[wish] -= 1


def remember(kept: list[Witness], new: list[Witness], *, warmup: bool) -> None:
    """Keep a few witnesses of each group, as far apart as possible."""
    for witness in new:
        witness.warmup = warmup
        kept.append(witness)
    for group in {group_of(witness) for witness in new}:
        alike = [one for one in kept if group_of(one) == group]
        most = min(_MOST_ALIKE, _ROOM // len(alike[0].parameters) + _ROOM_PER_PARAMETER)
        if len(alike) > most:
            others = [one for one in kept if group_of(one) != group]
            kept[:] = others + _spread(alike, most)


def group_of(witness: Witness) -> tuple[bool, bool]:
    return witness.kind == "finite", witness.warmup


def _spread(witnesses: list[Witness], count: int) -> list[Witness]:
    """By ranks, which no scale of a parameter distorts. The first one stays."""
    ranks = np.array([one.parameters for one in witnesses]).argsort(0).argsort(0)
    distances, chosen = np.square(ranks[:, None] - ranks).sum(2), [0]
    while len(chosen) < count:
        chosen.append(int(distances[chosen].min(0).argmax()))
    return [witnesses[index] for index in chosen]
