"""`auto`: annealing from the priors, a learned mixture proposal, and checks beyond R-hat."""

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.findings import Report
from mcmc_mpi.model.target import Target
from mcmc_mpi.samplers.auto import checks, kernel
from mcmc_mpi.samplers.auto.learning import private_arrays
from mcmc_mpi.samplers.auto.warmup import WarmUp
from mcmc_mpi.samplers.contract import Round, Sampler, State, Stretch
from mcmc_mpi.samplers.mixture import table_shape
from mcmc_mpi.samplers.mixture_fit import OUTER_COMPONENTS, most_components
from mcmc_mpi.samplers.moves import Z, scratch_size
from mcmc_mpi.samplers.unbounded import SPACE_COLUMNS

_RECORD_BYTES = 6 * 2**20
_MOST_RECORDS = 3_072
_LARGEST_RATIOS = 512


class Auto(Sampler):
    roams = True

    def allocate(self) -> State:
        d, count = self.problem.dimensions, self.problem.chains
        records = min(_MOST_RECORDS, _RECORD_BYTES // (16 * (Z + d + 1)))
        chains = {
            "point": self.per_chain(Z + d),
            "records": self.per_chain(max(1, records // count), 2, Z + d + 1),
            "moves": self.per_chain(3, len(kernel.SIZES)),
            "watch": self.per_chain(kernel.WATCHED),
            "reach": self.per_chain(),
            "largest": self.per_chain(max(2, _LARGEST_RATIOS // count)),
        }
        most = most_components(d)
        shared = {
            "table": np.zeros(table_shape(most + 1 + OUTER_COMPONENTS * (most > 2), d)),
            "space": np.zeros((d, SPACE_COLUMNS)),
            "shares": np.zeros(len(kernel.SIZES)),
            "spreads": np.zeros(d),
            "plan": np.zeros(4),
        }
        return State(chains, shared, private_arrays(d))

    def start(self, state: State) -> Round:
        with np.errstate(all="ignore"):
            return WarmUp(self.problem, state, 0).start()

    def adapt(self, state: State, step: int) -> Round:
        with np.errstate(all="ignore"):
            return WarmUp(self.problem, state, step).adapt()

    def advance(self, chains: Arrays, shared: Arrays, target: Target, stretch: Stretch) -> None:
        count, d = chains["x"].shape
        scratch = np.empty(scratch_size(shared["table"], d))
        arguments = (
            kernel.Chains(*(chains[name] for name in kernel.Chains._fields)),
            kernel.Proposal(*(shared[name] for name in kernel.Proposal._fields)),
            kernel.Work(np.empty((count, Z + d + 1)), np.empty((count, d)), scratch),
            target,
        )
        scouting = shared["plan"][kernel.SCOUTING]
        if scouting or not count:
            kernel.climb(*arguments, stretch.steps)
        if not scouting or not count:
            kernel.advance(*arguments, stretch)

    def report(self, state: State, kept_steps: float) -> Report:
        with np.errstate(all="ignore"):
            return checks.report(self.problem, state) if kept_steps else Report()
