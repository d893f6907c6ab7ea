"""Evaluates the model at chosen points, on all ranks, and leaves the chains as they are."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.findings import Tally
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.run.jobs import EVALUATE
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.run.supervisor import SLOW_CALL


class Probed(NamedTuple):
    values: Arrays  # log_prior, log_likelihood and derived, with a row for each point.
    tally: Tally
    failures: list[str]


class Probe:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, grain: int) -> None:
        self._ledger, self._dispatcher, self.grain = ledger, dispatcher, grain

    def affordable(self, wanted: int) -> int:
        """Of a slow model, only as many points as the ranks take at once."""
        slow = self._ledger.seconds_per_call() > SLOW_CALL
        return min(wanted, self._dispatcher.crew.dealer.ranks * self.grain) if slow else wanted

    def __call__(self, points: Floats) -> Probed:
        """A call that fails counts as zero density."""
        chains, count = self._ledger.matrix.chains, len(self._ledger.steps)
        names = "log_prior", "log_likelihood", "derived"
        values = {name: np.empty((len(points), *chains[name].shape[1:])) for name in names}
        found = Probed(values, Tally(), [])
        for first in range(0, len(points), count):
            some = points[first : first + count]
            chains["x"][: len(some)] = some
            chains["log_likelihood"][:] = np.where(np.arange(count) < len(some), -math.inf, 0.0)
            steps = np.ones(count, np.int64)
            steps[: self.grain * math.ceil(len(some) / self.grain)] = 0
            self._ledger.matrix.window.sync()
            for _, reply in self._dispatcher.run(
                EVALUATE, steps, 1, reject=True, tick=lambda: None
            ):
                found.tally.add(reply.tally)
                found.failures.extend(one.message for one in reply.incidents if one.message)
            for name in names:
                values[name][first : first + len(some)] = chains[name][: len(some)]
        self._dispatcher.publish()
        return found
