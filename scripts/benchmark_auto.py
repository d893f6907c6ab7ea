"""Measure `auto` beside version 0.1.0 and its peers, and print Markdown tables.

Figures are medians over the seeds, and errors the worst. Only `overhead` and `time` depend
on the machine's load. `--peers` runs emcee, DIME and nautilus for the parts `calls` and `budget`,
which takes about half an hour, in place of their figures below.
"""

import argparse
import contextlib
import copy
import math
import tempfile
import time
import warnings
from pathlib import Path

import numba
import numpy as np
import posteriors
import scipy.stats as st
from exact import body_error
from measuring import row, table
from scipy.special import ndtr
from suite import DATA, NIST, SUITE, WITH_EVIDENCE, aquifer, correlated_hymod, hymod

import mcmc_mpi as mm
from mcmc_mpi.analysis.diagnostics import diagnose
from mcmc_mpi.model.data import as_named_tuple, load_data

# Version 0.1.0: calls to bulk ESS 1,000, the median of three seeds.
RELEASED = {
    "kidiq": 6_735,
    "earn_height": 14_640,
    "garch11": 11_664,
    "hmm_example": 6_536,
    "one_comp": 12_192,
    "hymod": 11_081,
    "sblrc": 22_958,
    "lotka_volterra": 26_788,
    "eight_schools": 17_776,
    "gp_pois_regr": 968_900,
    "diamonds": 103_024,
}
# nautilus 1.0.6: calls to ESS 10,000. The better of emcee and DIME: ESS from 100,000 calls.
EARLIER = {
    "kidiq": (69_600, 4_200),
    "garch11": (59_100, 2_500),
    "hymod": (84_400, 4_200),
    "sblrc": (190_800, 4_100),
    "lotka_volterra": (105_900, 1_400),
    "eight_schools": (37_800, 2_500),
}
ESS, BUDGET = 10_000, 100_000
CAP = 25_000  # Draws a chain, at which a hard posterior is given up.
VERDICT = "Converged", "Worst 5%, 50% or 95% quantile, standard errors"


def run(model, seed, **options):
    """The draws, verdict and cost of one run."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        output = Path(folder) / "run.h5"
        with mm.sample(model, seed=seed, quiet=True, output=output, **options) as result:
            seconds = time.perf_counter() - began
            return argparse.Namespace(
                seconds=seconds,
                draws=result.draws,
                calls=result.evaluations,
                converged=result.converged,
                warnings=result.warnings,
                log_evidence=result.log_evidence,
                error=result.log_evidence_error,
            )


def least_ess(draws):
    return min(diagnose(draws[..., j].copy()).ess_bulk for j in range(draws.shape[-1]))


def likelihood_of(model):
    function, data = model.log_likelihood, as_named_tuple(load_data(model, None))
    return function, data


@numba.njit
def _densities(z, grid, lookup, function, data):
    values, x = np.empty(len(z)), np.empty(z.shape[1])
    for i in range(len(z)):
        for j in range(len(x)):
            x[j] = np.interp(z[i, j], grid, lookup[j])
        inside = np.abs(z[i]).max() < grid[-1]
        values[i] = function(x, data) - 0.5 * (z[i] ** 2).sum() if inside else -np.inf
    return values


def ensemble(model, peer, seed, calls):
    """ESS and seconds of a peer, vectorised and compiled, where the prior is standard normal.

    The first half is dropped but counted.
    """
    import emcee
    from dime_sampler import DIMEMove

    d, grid = len(model.names), np.linspace(-7, 7, 28_001)
    lookup = model.priors.quantiles(np.repeat(ndtr(grid)[:, None], d, axis=1)).T.copy()
    arguments = grid, lookup, *likelihood_of(model)
    starts = np.random.default_rng(seed).uniform(-2, 2, (50 * d + 500, d))
    starts = starts[np.isfinite(_densities(starts, *arguments))][: max(32, 5 * d)]
    moves = DIMEMove() if peer == "DIME" else emcee.moves.DEMove()
    sampler = emcee.EnsembleSampler(
        len(starts), d, _densities, moves=moves, args=arguments, vectorize=True
    )
    sampler.random_state = np.random.RandomState(seed).get_state()
    steps, began = calls // len(starts), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        sampler.run_mcmc(starts, steps)
    seconds = time.perf_counter() - began
    return least_ess(sampler.get_chain(discard=steps // 2).swapaxes(0, 1)), seconds


def nautilus_calls(model):
    from nautilus import Sampler

    function, data = likelihood_of(model)
    d = len(model.names)
    sampler = Sampler(model.priors.quantiles, lambda x: function(x, data), n_dim=d, seed=1)
    sampler.run(n_eff=ESS, discard_exploration=True)
    return sampler.n_like


def ess_within_budget(model, seed):
    """A first run shows what warm-up costs. The second spends the rest of the budget."""
    left = BUDGET - run(model, seed, draws=1).calls
    return least_ess(run(model, seed, draws=left // 16).draws)


class Meter:
    """`model` is the given one as a plain Python function in this process, which it times."""

    def __init__(self, model, most_calls=math.inf):
        self.seconds, self._function, self._left = 0.0, model.log_likelihood, most_calls
        self.model = copy.copy(model)
        self.model.log_likelihood, self.model.isolate = self._call, False

    def _call(self, *arguments):
        self._left -= 1
        if self._left < 0:
            raise RuntimeError("the calls are spent")
        began, value = time.thread_time(), self._function(*arguments)
        self.seconds += time.thread_time() - began
        return value


def _runs(model, options, **settings):
    return [run(Meter(model).model, seed, **settings) for seed in options.seeds]


def _calls(runs):
    """A run that does not converge counts as endless."""
    return np.median([one.calls if one.converged else np.inf for one in runs])


def _verdict(posterior, runs):
    """The cells under VERDICT."""
    converged = f"{sum(one.converged for one in runs)} of {len(runs)}"
    if posterior.quantiles is None:
        return converged, ""
    return converged, f"{np.max([body_error(posterior, one.draws) for one in runs]):.1f}"


def _posteriors(options, names=SUITE):
    return ((name, SUITE[name](options.data)) for name in names)


def suite(options):
    table("Posterior", "Parameters", "Calls to ESS 1,000", "Version 0.1.0", "Ratio", *VERDICT)
    ratios = []
    for name, posterior in _posteriors(options):
        runs = _runs(posterior.model, options, ess=1_000)
        ratios.append(_calls(runs) / RELEASED[name])
        figures = f"{_calls(runs):,.0f}", f"{RELEASED[name]:,}", f"{ratios[-1]:.2f}"
        row(name, len(posterior.model.names), *figures, *_verdict(posterior, runs))
    row("Geometric mean", "", "", "", f"{st.gmean(ratios):.2f}", "", "")


def calls(options):
    errors = "Worst mean, sd", "Worst sd", "Worst log evidence"
    table("Posterior", "Calls to ESS 10,000", "nautilus", "Ratio", *errors)
    ratios = []
    for name, posterior in _posteriors(options, WITH_EVIDENCE):
        nautilus = nautilus_calls(posterior.model) if options.peers else EARLIER[name][0]
        runs = _runs(posterior.model, options, ess=ESS)
        views = [posterior.view(one.draws) for one in runs]
        mean = np.abs([(v.mean(axis=(0, 1)) - posterior.mean) / posterior.sd for v in views]).max()
        sd = np.abs([v.std(axis=(0, 1)) / posterior.sd - 1 for v in views]).max()
        evidence = max(abs((one.log_evidence or np.inf) - posterior.log_evidence) for one in runs)
        ratios.append(_calls(runs) / nautilus)
        figures = f"{_calls(runs):,.0f}", f"{nautilus:,}", f"{ratios[-1]:.2f}"
        row(name, *figures, f"{mean:.3f}", f"{sd:.1%}", f"{evidence:.3f}")
    row("Geometric mean", "", "", f"{st.gmean(ratios):.2f}", "", "", "")


def budget(options):
    table("Posterior", "ESS from 100,000 calls", "emcee or DIME", "Ratio")
    for name, posterior in _posteriors(options, WITH_EVIDENCE):
        model, best = posterior.model, EARLIER[name][1]
        if options.peers:
            best = max(
                np.median([ensemble(model, peer, seed, BUDGET)[0] for seed in options.seeds[:3]])
                for peer in ("emcee", "DIME")
            )
        ess = np.median([ess_within_budget(model, seed) for seed in options.seeds])
        row(name, f"{ess:,.0f}", f"{best:,.0f}", f"{ess / best:.1f}")


def hard(options):
    table("Posterior", "Parameters", "Calls to ESS 1,000", *VERDICT)
    builders = NIST | {
        "HYMOD, correlated errors": correlated_hymod,
        "aquifer50": aquifer,
        "Rotated Gaussian, d = 50": lambda data: posteriors.rotated_gaussian(50),
        "Rotated Gaussian, d = 100": lambda data: posteriors.rotated_gaussian(100),
    }
    for name, build in builders.items():
        posterior = build(data=options.data)
        runs = _runs(posterior.model, options, ess=1_000, draws=CAP)
        made = np.median([one.calls for one in runs])
        row(name, len(posterior.model.names), f"{made:,.0f}", *_verdict(posterior, runs))


def overhead(options):
    """Default runs. The processor time is all that is spent outside the model."""
    table("Posterior", "Parameters", "Calls", "Own processor seconds", "Milliseconds a call")
    for name, posterior in _posteriors(options):
        run(Meter(posterior.model).model, 0, warmup=20, draws=20)  # To compile.
        found = []
        for seed in options.seeds:
            meter, began = Meter(posterior.model), time.process_time()
            made = run(meter.model, seed).calls
            seconds = time.process_time() - began - meter.seconds
            found.append((made, seconds, 1000 * seconds / made))
        made, seconds, each = np.median(found, axis=0)
        row(name, len(posterior.model.names), f"{made:,.0f}", f"{seconds:.1f}", f"{each:.2f}")


def _provisional_error(posterior, seed, most_calls):
    """Of the worst mean, in sd, in the summary of a run that is stopped after so many calls."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "run.h5"
        with contextlib.suppress(mm.ModelError):
            mm.sample(
                Meter(posterior.model, most_calls).model, seed=seed, quiet=True, output=output
            )
        with mm.load(output) as result:
            ahead = result.summary()["outlook"]
    if not (ahead and ahead["provisional"]):
        return math.inf
    means = [one["mean"] for one in ahead["provisional"].values()]
    return np.abs((means - posterior.mean) / posterior.sd).max()


def provisional(options):
    table("Posterior", "Calls to a provisional posterior within 0.3 sd", "Range")
    posterior, stops = hymod(options.data), range(100, 4_000, 50)
    found = [
        next((stop for stop in stops if _provisional_error(posterior, seed, stop) < 0.3), math.inf)
        for seed in options.seeds
    ]
    row("hymod", f"{np.median(found):,.0f}", f"{min(found):,} to {max(found):,}")


def whole_time(options):
    """A peer's time is scaled from 100,000 calls to ESS 10,000."""
    table("Posterior", "Seconds to ESS 10,000", "emcee", "DIME", "Ratio")
    for name, posterior in _posteriors(options, WITH_EVIDENCE):
        run(posterior.model, 0, draws=20)  # To compile.
        own = np.median([run(posterior.model, seed, ess=ESS).seconds for seed in options.seeds[:3]])
        found = [ensemble(posterior.model, peer, 1, BUDGET) for peer in ("emcee", "DIME")]
        emcee, dime = (seconds * ESS / ess for ess, seconds in found)
        row(name, f"{own:.2f}", f"{emcee:.1f}", f"{dime:.1f}", f"{min(emcee, dime) / own:.1f}")


def main():
    parts = {one.__name__: one for one in (suite, calls, budget, hard, overhead, provisional)}
    parts["time"] = whole_time
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--data", default=DATA, type=Path)
    parser.add_argument("--seeds", default=5, type=int)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if not (options.data / "posteriordb").is_dir():
        parser.error(f"{options.data} has no folder posteriordb: give --data")
    options.seeds = range(1, options.seeds + 1)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
