"""Measure `auto` beside its targets and peers, and print Markdown tables.

Only the part `time` depends on the machine's load. `--peers` runs emcee, DIME and nautilus for the
part `calls`, which takes about half an hour, in place of their figures below.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numba
import numpy as np
import posteriors
import scipy.stats as st
from scipy.special import ndtr

import mcmc_mpi as mm
from mcmc_mpi.analysis.diagnostics import diagnose
from mcmc_mpi.model.data import as_named_tuple, load_data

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
def _densities(z, grid, table, function, data):
    values, x = np.empty(len(z)), np.empty(z.shape[1])
    for i in range(len(z)):
        for j in range(len(x)):
            x[j] = np.interp(z[i, j], grid, table[j])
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
    table = model.priors.quantiles(np.repeat(ndtr(grid)[:, None], d, axis=1)).T.copy()
    arguments = grid, table, *likelihood_of(model)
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


def calls_part(suite, seeds, peers):
    print("| Posterior | Calls to ESS 10,000 | nautilus | Ratio (at most 1.25) "
          "| ESS from 100,000 calls | emcee or DIME | Ratio (at least 5) "
          "| Worst mean (0.06 sd) | Worst sd (8%) | Worst log evidence (0.1) |")  # fmt: skip
    print("|---" * 10 + "|")
    ratios = []
    for name, posterior in suite.items():
        model, (nautilus, best) = posterior.model, EARLIER[name]
        if peers:
            nautilus = nautilus_calls(model)
            best = max(
                np.median([ensemble(model, peer, seed, BUDGET)[0] for seed in seeds[:3]])
                for peer in ("emcee", "DIME")
            )
        runs = [run(model, seed, ess=ESS) for seed in seeds]
        calls = np.median([one.calls if one.converged else np.inf for one in runs])
        ess = np.median([ess_within_budget(model, seed) for seed in seeds])
        views = [posterior.view(one.draws) for one in runs]
        mean = max(
            np.abs((v.mean(axis=(0, 1)) - posterior.mean) / posterior.sd).max() for v in views
        )
        sd = max(np.abs(v.std(axis=(0, 1)) / posterior.sd - 1).max() for v in views)
        evidence = max(abs((one.log_evidence or np.inf) - posterior.log_evidence) for one in runs)
        ratios.append(calls / nautilus)
        print(f"| {name} | {calls:,.0f} | {nautilus:,} | {ratios[-1]:.2f} | {ess:,.0f} "
              f"| {best:,.0f} | {ess / best:.1f} | {mean:.3f} "
              f"| {sd:.1%} | {evidence:.3f} |")  # fmt: skip

    print("\n| What | Measured | Target |\n|---|---|---|")
    print(f"| Calls against nautilus, geometric mean | {st.gmean(ratios):.2f} | 0.5 |")
    few = np.median([run(suite["hymod"].model, seed, ess=1_000).calls for seed in seeds])
    print(f"| Calls to ESS 1,000 on HYMOD | {few:,.0f} | under 10,000 |")
    for d, target in (50, "100"), (100, "converges"):
        runs = [run(posteriors.rotated_gaussian(d).model, seed) for seed in seeds]
        rate = np.median([1000 * least_ess(one.draws) / one.calls for one in runs])
        converged = sum(one.converged for one in runs)
        print(f"| Rotated Gaussian, d = {d}: ESS for 1,000 calls | {rate:.0f}, "
              f"{converged} of {len(runs)} converged | {target} |")  # fmt: skip


def time_part(suite, seeds):
    """A peer's time is scaled from 100,000 calls to ESS 10,000."""
    print("| Posterior | Seconds to ESS 10,000 | emcee | DIME | Ratio (at least 5) |")
    print("|---" * 5 + "|")
    for name, posterior in suite.items():
        run(posterior.model, 0, draws=20)  # To compile.
        own = np.median([run(posterior.model, seed, ess=ESS).seconds for seed in seeds[:3]])
        found = [ensemble(posterior.model, peer, 1, BUDGET) for peer in ("emcee", "DIME")]
        emcee, dime = (seconds * ESS / ess for ess, seconds in found)
        print(f"| {name} | {own:.2f} | {emcee:.1f} | {dime:.1f} | {min(emcee, dime) / own:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["calls", "time"], help="default: both")
    parser.add_argument("--data", default=posteriors.DATA, type=Path)
    parser.add_argument("--seeds", default=5, type=int)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    if not (options.data / "posteriordb").is_dir():
        parser.error(f"{options.data} has no folder posteriordb: give --data")
    suite = {name: build(options.data) for name, build in posteriors.SUITE.items()}
    seeds = range(1, options.seeds + 1)
    if options.part != "time":
        calls_part(suite, seeds, options.peers)
    if options.part != "calls":
        print()
        time_part(suite, seeds)


if __name__ == "__main__":
    main()
