"""Samples the points that a model was called at, so that a later run can ask it again."""

import math

from mcmc_mpi.findings import Witness
from mcmc_mpi.model.target import WANTS_FINITE, WANTS_ZERO, Target

_AT_A_TIME = 8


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
