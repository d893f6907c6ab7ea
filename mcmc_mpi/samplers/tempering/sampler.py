"""`tempering`: one chain is one whole ladder, and its draws are those of the posterior's rung."""

import math

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.errors import InputError
from mcmc_mpi.findings import Report
from mcmc_mpi.model.target import Target
from mcmc_mpi.samplers.contract import Problem, Round, Sampler, State, Stretch
from mcmc_mpi.samplers.mixture import table_shape
from mcmc_mpi.samplers.mixture_fit import most_components
from mcmc_mpi.samplers.moves import Z, scratch_size
from mcmc_mpi.samplers.tempering import checks, kernel
from mcmc_mpi.samplers.tempering.ladder import Ladder, show_posterior_rung
from mcmc_mpi.samplers.tempering.tuning import NOTES, Tuning
from mcmc_mpi.samplers.unbounded import SPACE_COLUMNS

_FEWEST_RUNGS, _MOST_RUNGS = 32, 128  # The room for rungs, of which tuning uses what it needs.
_STATE_VALUES, _TABLE_VALUES, _RECORD_VALUES = 2**21, 2**20, 2**19
_SCOUTS = 64
_BATCHES = 16


class Tempering(Sampler):
    roams = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if not problem.priors.proper.all():
            name = problem.names[int(problem.priors.proper.argmin())]
            raise InputError(
                f"--sampler tempering draws from the priors, but the prior of {name!r} is "
                "improper: give every parameter two finite bounds or a scipy.stats distribution"
            )

    def allocate(self) -> State:
        problem, d, count = self.problem, self.problem.dimensions, self.problem.chains
        affordable = _STATE_VALUES // (count * (Z + 2 * d + problem.derived_size))
        rungs = min(max(affordable, _FEWEST_RUNGS), _MOST_RUNGS)
        rows = rungs + math.ceil(_SCOUTS / count)
        times = math.ceil(min(1_000 + 60 * d, _RECORD_VALUES // d) / count)
        focus = min(max(_RECORD_VALUES // (count * times * (Z + d)), 2), rungs)
        # In many dimensions, first the mixtures get fewer components, and then rungs share them.
        components = _TABLE_VALUES // (rungs * table_shape(1, d)[1])
        table = table_shape(min(most_components(d), max(components - 2, 1)) + 2, d)
        tables = min(max(2 * _TABLE_VALUES // math.prod(table), 4), rungs)
        chains = {
            "order": np.zeros((count, rows), np.int64),
            "points": self.per_chain(rows, Z + d),
            "xs": self.per_chain(rows, d),
            "deriveds": self.per_chain(rows, problem.derived_size),
            "last_end": self.per_chain(rows),
            "crossings": self.per_chain(),
            "sizes": self.per_chain(rows),
            "counts": self.per_chain(rows, 6),
            "records": self.per_chain(focus, times, Z + d),
            "sums": self.per_chain(math.ceil(_BATCHES / count), kernel.BRIDGES + rungs, 2),
        }
        shared = {
            "tables": np.zeros((tables, *table)),
            "space": np.zeros((d, SPACE_COLUMNS)),
            "prior": np.zeros((4, d)),
            "rows": np.zeros((rows, 6)),
            "span": np.zeros(4, np.int64),
        }
        private = {
            "notes": np.zeros(len(NOTES)),
            "counts": np.zeros((rungs, 6)),
            "arrival": np.zeros((256, 3)),
        }
        return State(chains, shared, private)

    def start(self, state: State) -> Round:
        with np.errstate(all="ignore"):
            return Tuning(self.problem, Ladder.started(self.problem, state), 0).start()

    def adapt(self, state: State, step: int) -> Round:
        with np.errstate(all="ignore"):
            return Tuning(self.problem, Ladder(state), step).adapt()

    def advance(self, chains: Arrays, shared: Arrays, target: Target, stretch: Stretch) -> None:
        count, d = chains["x"].shape
        shapes = (count, Z + d), (count, d), count, scratch_size(shared["tables"], d)
        work = kernel.Work(*map(np.empty, shapes))
        ladders = kernel.Ladders(*(chains[name] for name in kernel.Ladders._fields))
        kernel.advance(ladders, kernel.Plan(**shared), work, target, stretch)
        show_posterior_rung(chains, shared)

    def report(self, state: State, kept_steps: float) -> Report:
        with np.errstate(all="ignore"):
            return checks.report(state, kept_steps) if kept_steps else Report()
