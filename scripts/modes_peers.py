"""PyDREAM, spotpy and ptemcee behind one call each, for benchmark_modes.py.

Each takes a log-likelihood, its priors or their bounds, a number of calls and a seed, and returns
(chain, draw, parameter) with the first half dropped. Settings are the peer's defaults, except
where a comment says why.
"""

import contextlib
import io
import multiprocessing
import random
from unittest import mock

import numpy as np

from mcmc_mpi.model.families import log_shape

INHERITED = []  # PyDREAM pickles its function by name, so forked children find ours here.


def call_inherited(x):
    return INHERITED[0](x)


def later_half(chains):
    chains = np.asarray(chains)
    return chains[:, chains.shape[1] // 2 :]


def run_pydream(log_likelihood, lower, upper, calls, seed, adapt=True):
    """Its chains race in five processes, so the seed does not fix its draws.

    It can adapt its crossover only on a NumPy older than 2.4.
    """
    import scipy.stats
    from pydream.core import run_dream
    from pydream.parameters import SampledParam

    np.random.seed(seed)
    prior = SampledParam(scipy.stats.uniform, loc=lower, scale=upper - lower)
    # Adapting ends in a sleep of 10 to 40 s, which a short timing can do without.
    options = {} if adapt else {"adapt_crossover": False, "crossover_burnin": -1}
    options |= {"niterations": calls // 5, "verbose": False, "save_history": False}
    INHERITED[:] = [log_likelihood]
    fork = multiprocessing.get_context("fork")
    chains, _ = run_dream([prior], call_inherited, mp_context=fork, **options)
    return later_half(chains)


def run_spotpy(log_likelihood, lower, upper, calls, seed, r_hat=False):
    import spotpy

    class Setup:
        def __init__(self):
            bounds = enumerate(zip(lower, upper, strict=True))
            self.priors = [
                spotpy.parameter.Uniform(f"x{j}", low, high, minbound=low, maxbound=high)
                for j, (low, high) in bounds
            ]

        def parameters(self):
            return spotpy.parameter.generate(self.priors)

        def simulation(self, x):
            return [log_likelihood(np.array(list(x)))]

        def evaluation(self):
            return [0.0]

        def objectivefunction(self, simulation, evaluation):
            return simulation[0]

    random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        sampler = spotpy.algorithms.dream(
            Setup(), dbformat="ram", save_sim=False, random_state=seed
        )
        if not r_hat:  # It scans the whole run at every step, and here changes no draw.
            sampler.get_r_hat = lambda _: np.full(len(lower), np.inf)
        # Option 2 is Metropolis on a log-likelihood, and a limit of 0 never stops early.
        sampler.sample(calls, acceptance_test_option=2, convergence_limit=0)
    return later_half(sampler.bestpar[:, : min(sampler.nChainruns)])


def run_ptemcee(log_likelihood, priors, calls, seed, rungs=5):
    """The ladder adapts in the first half, and its top rung is the prior.

    Of 3, 5 and 8 rungs, 5 did best on the egg-box.
    """
    import ptemcee

    forms = priors.forms.tolist()

    def log_prior(x):
        if not ((priors.lower < x) & (x < priors.upper)).all():
            return -np.inf
        return sum(
            log_shape(form, (x[int(j)] - at) / scale, *rest) for j, form, at, scale, *rest in forms
        )

    d, generator = len(priors), np.random.RandomState(seed)
    walkers = max(16, 4 * d)
    steps = calls // (rungs * walkers)
    with mock.patch.object(np, "float", float, create=True):  # An alias that NumPy has dropped.
        sampler = ptemcee.Sampler(
            walkers, d, log_likelihood, log_prior, ntemps=rungs, Tmax=np.inf, random=generator
        )
        starts = priors.quantiles(generator.random((rungs, walkers, d)))
        sampler.run_mcmc(starts, iterations=steps // 2, adapt=True)
        sampler.run_mcmc(iterations=steps // 2)
    return later_half(sampler.chain[0])
