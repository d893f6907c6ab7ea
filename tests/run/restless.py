"""A sampler that uses all that the contract allows between rounds."""

import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.lanes.streams import keyed_generator
from mcmc_mpi.samplers.contract import Outlook, Round
from mcmc_mpi.samplers.dream import Archive, Dream
from mcmc_mpi.samplers.state import Record
from tests.support import BOX, gaussian

ENTRY = f"{__name__}:Restless"
OPTIONS = {"sampler": "restless", "chains": 4, "warmup": 10, "thin": 2, "seed": 3, "quiet": True}
BATCH, VISITS = 6, 2
MODEL = mm.Model(lambda x: (gaussian(x), 2 * x), BOX, derived={"twice": 3}, noisy=True)


class Visits(Record):
    made: int
    left: int
    rounds: int
    steps: int


class Restless(Dream):
    """Searches twice before each round, and keeps all rounds but the first and `unkept`."""

    private = (*Dream.private, Visits)
    unkept = (3, 6)

    def start(self, state):
        return self._search_before(state, super().start(state))

    def _search_before(self, state, upcoming):
        state[Visits].left, state[Visits].steps = VISITS, upcoming.steps
        return Round(0, keep=False)

    def adapt(self, state, step, evaluate):
        visits = state[Visits]
        if not visits.left:
            visits.rounds += 1
            return self._search_before(state, super().adapt(state, step, evaluate))
        for point in self.search(visits.made, evaluate):
            state[Archive].x[visits.made :: 7] = point  # So that the draws depend on each visit.
        visits.made, visits.left = visits.made + 1, visits.left - 1
        if visits.left:
            return Round(0, keep=False)
        return Round(visits.steps, keep=visits.rounds not in (0, *self.unkept))

    def search(self, visit, evaluate):
        generator = keyed_generator(self.problem.seed, 99, visit)
        for points in generator.uniform(-9, 9, (2, BATCH, self.problem.dimensions)):
            yield points[evaluate(points).log_likelihood.argmax()]

    def outlook(self, state):
        visits, shape = state[Visits], (400, self.problem.dimensions)
        draws = np.random.default_rng(0).normal(5, 2, shape) if visits.made else None
        return Outlook(f"visit {visits.made}", 1000, 0.1, draws)
