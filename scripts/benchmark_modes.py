"""Measure `dream` and `tempering` beside their targets and peers, and print Markdown tables.

Efficiency is the worst parameter's bulk ESS for 1,000 calls of the model, all calls counted.
Only the part `overhead` depends on the machine's load.
"""

import argparse
import functools
import multiprocessing
import os
import time
import warnings

import modes_peers
import numba
import numpy as np
import posteriors
import scipy.stats as st
from measuring import row, table
from suite import DATA, SUITE, WITH_EVIDENCE, hymod

import mcmc_mpi as mm
from mcmc_mpi.analysis.diagnostics import diagnose
from mcmc_mpi.model.data import as_named_tuple, load_data

MODES = {
    name: posteriors.MULTIMODAL[name] for name in ("unequal_widths", "egg_box", "label_switching")
}
ANALYTIC = {
    "normal, d = 2": lambda: posteriors.rotated_gaussian(2, (-100, 100)),
    "normal, d = 20": lambda: posteriors.rotated_gaussian(20, (-20, 20), (0.5, 3)),
    "zero on half of the prior, d = 4": lambda: half_cut(4),
    "unequal_widths": MODES["unequal_widths"],
}
WEIGHT_TOLERANCE, MEAN_TOLERANCE = 0.03, 0.2
SPENT = multiprocessing.Array("d", 2)  # Calls and their CPU seconds, in all processes.


def half_cut(d):
    model = mm.Model(
        numba.njit(lambda x: -2 * np.sum(x * x) if x[0] > x[1] else -np.inf), {"x": [st.norm()] * d}
    )
    return posteriors.Posterior(model, log_evidence=np.log(0.5) - d / 2 * np.log(5))


def sample(posterior, sampler, seed, **options):
    return mm.sample(posterior.model, sampler=sampler, seed=seed, quiet=True, **options)


def efficiency(draws, calls):
    columns = np.moveaxis(draws, -1, 0)
    return 1000 * min(diagnose(np.ascontiguousarray(one)).ess_bulk for one in columns) / calls


def is_right(posterior, draws, tolerance=WEIGHT_TOLERANCE):
    if posterior.mode_of:
        return posterior.weight_error(draws) <= tolerance
    return (np.abs(draws.mean(axis=(0, 1)) - posterior.mean) < MEAN_TOLERANCE * posterior.sd).all()


def weights(options):
    table("Target", "Converged", "Largest weight error", "Allowed", "Median calls")
    for name, build in MODES.items():
        posterior = build()
        results = [sample(posterior, "tempering", seed) for seed in range(options.seeds or 10)]
        row(
            name,
            f"{sum(result.converged for result in results)} of {len(results)}",
            f"{max(posterior.weight_error(result.draws) for result in results):.3f}",
            WEIGHT_TOLERANCE,
            f"{np.median([result.evaluations for result in results]):,.0f}",
        )


def discovery(options):
    """Two Gaussians in 10 or 20 dimensions, as the heavier one narrows."""
    table("d", "Width", "Offset", "Bounds", "Narrow mode found", "Missed and called converged")
    cases = (
        (10, 0.5, 5, 50),
        (10, 0.5, 2, 20),
        (10, 0.25, 5, 20),
        (20, 0.5, 5, 20),
    )
    for d, width, offset, bound in cases:
        posterior, found, fooled = posteriors.two_gaussians(width, d, offset, bound), [], 0
        for seed in range(options.seeds or 10):
            result = sample(posterior, "tempering", seed, ess=2000, draws=5000)
            found.append(posterior.mode_of(result.draws).any())
            fooled += result.converged and not found[-1]
        row(d, width, offset, f"±{bound}", f"{sum(found)} of {len(found)}", fooled)


def evidence(options):
    table(
        "Target",
        "Given",
        "Largest error (allowed 0.1)",
        "Median standard error",
        "Within two (wanted 90%)",
        "Ladder alone: largest error",
        "Within two",
    )
    for name, build in ANALYTIC.items():
        posterior, found, seeds = build(), [], options.seeds or 50
        for seed in range(seeds):
            result = sample(posterior, "tempering", seed)
            if result.log_evidence is not None:
                ladder = result.statistics["ladder_log_evidence"]
                found.append([[result.log_evidence, result.log_evidence_error], ladder])
        values, errors = np.transpose(found)
        misses = np.abs(values - posterior.log_evidence)
        covered = [f"{share:.0%}" for share in (misses <= 2 * errors).mean(axis=1)]
        largest = [f"{miss:.3f}" for miss in misses.max(axis=1)]
        usual = f"{np.median(errors[0]):.3f}"
        row(name, f"{len(found)} of {seeds}", largest[0], usual, covered[0], largest[1], covered[1])


def suite(options):
    table("Posterior", "Log evidence", "nautilus", "Difference (allowed 0.1)", "Rungs", "Calls")
    for name in WITH_EVIDENCE:
        posterior = SUITE[name](options.data)
        result = sample(posterior, "tempering", 0)
        row(
            name,
            f"{result.log_evidence:.3f} ± {result.log_evidence_error:.3f}",
            posterior.log_evidence,
            f"{result.log_evidence - posterior.log_evidence:+.3f}",
            len(result.statistics["inverse_temperatures"]),
            f"{result.evaluations:,}",
        )


def choice(options):
    """Default runs, capped at 10,000 draws a chain, or 50,000 for HYMOD."""
    samplers = "auto", "ram", "dream", "tempering"
    table("Efficiency (right / flagged / wrong)", *samplers)
    targets = {"hymod": functools.partial(hymod, options.data), **posteriors.MULTIMODAL}
    for name, build in targets.items():
        posterior, cells, cap = build(), [], 50_000 if name == "hymod" else 10_000
        for sampler in samplers:
            rates, flagged, wrong = [], 0, 0
            for seed in range(options.seeds or (3 if name == "hymod" else 5)):
                result = sample(posterior, sampler, seed, ess=2000, draws=cap)
                if not result.converged:
                    flagged += 1
                elif is_right(posterior, result.draws, tolerance=0.05):
                    rates.append(efficiency(result.draws, result.evaluations))
                else:
                    wrong += 1
            rate = f"{np.median(rates):.1f}" if rates else "–"
            cells.append(f"{rate} ({len(rates)} / {flagged} / {wrong})")
        row(name, *cells)


def metered(posterior):
    """A plain Python function for every sampler alike, with its bounds. It adds to `SPENT`."""
    model, arrays = posterior.model, load_data(posterior.model, None)
    data = () if arrays is None else (as_named_tuple(arrays),)
    spent, lock = np.frombuffer(SPENT.get_obj()), SPENT.get_lock()

    def log_likelihood(x):
        began = time.thread_time()
        value = model.log_likelihood(np.ascontiguousarray(x), *data)
        with lock:
            spent[0] += 1
            spent[1] += time.thread_time() - began
        return value

    log_likelihood(model.priors.quantiles(np.full(len(model.priors), 0.5)))
    return log_likelihood, model.priors.lower, model.priors.upper


def run_dream(log_likelihood, lower, upper, calls, seed, chains=16):
    """As the peers are run: the first half is warm-up."""
    model = mm.Model(log_likelihood, {"x": list(zip(lower, upper, strict=True))})
    half = 5 * calls // (4 * chains)  # About two steps in five call the model.
    options = {"chains": chains, "warmup": half, "draws": half, "seed": seed}
    return mm.sample(model, sampler="dream", quiet=True, **options).draws


def measure(run, problem, calls, seed):
    """The draws, the calls made, and the CPU seconds a call that went elsewhere than the model."""
    SPENT[:] = 0, 0
    began = time.process_time() + sum(os.times()[2:4])
    draws = run(*problem, calls, seed)
    seconds = time.process_time() + sum(os.times()[2:4]) - began
    return draws, SPENT[0], (seconds - SPENT[1]) / SPENT[0]


def compare(posterior, run, calls, seeds):
    problem = metered(posterior)
    runs = [measure(run, problem, calls, seed) for seed in range(seeds)]
    rate = np.median([efficiency(draws, made) for draws, made, _ in runs])
    return rate, f"{sum(is_right(posterior, draws) for draws, _, _ in runs)} of {seeds}"


def dream(options):
    """HYMOD, 30,000 calls, the first half dropped."""
    table("Sampler", "Efficiency", "Right", "Ratio of dream with 7 chains (wanted 1 or more)")
    posterior, seeds = hymod(options.data), options.seeds or 3
    for chains in 16, 7:  # The default, and as many as spotpy has.
        ours, right = compare(posterior, functools.partial(run_dream, chains=chains), 30_000, seeds)
        row(f"dream, {chains} chains", f"{ours:.1f}", right, "")
    for name, run in ("spotpy", modes_peers.run_spotpy), ("PyDREAM", modes_peers.run_pydream):
        if name == "PyDREAM" and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
            row(name, "needs NumPy older than 2.4", "", "")
            continue
        rate, right = compare(posterior, run, 30_000, seeds)
        row(name, f"{rate:.1f}", right, f"{ours / rate:.2f}")


def overhead(options):
    """HYMOD as a plain Python function, 10,000 calls, the median of three turns each."""
    table("Sampler", "CPU µs a call outside the model", "dream's share (allowed 0.1)")
    problem = metered(hymod(options.data))
    runs = {
        "dream": run_dream,
        "spotpy": functools.partial(modes_peers.run_spotpy, r_hat=True),
        "spotpy without its R-hat": modes_peers.run_spotpy,
        "PyDREAM": functools.partial(modes_peers.run_pydream, adapt=False),
    }
    for run in runs.values():
        run(*problem, 500, 0)  # Imports and compiling.
    turns = [[measure(run, problem, 10_000, seed)[2] for run in runs.values()] for seed in range(3)]
    costs = np.median(turns, axis=0)
    for name, cost in zip(runs, costs, strict=True):
        row(name, f"{1e6 * cost:.1f}", "" if name == "dream" else f"{costs[0] / cost:.3f}")


def ptemcee(options):
    """The egg-box, with about 1.5 million calls each.

    The peer swaps states between its walkers, which hides their correlation from an ESS of each
    walker. So a second figure counts the independent draws that would give the mode weights
    with the same squared error.
    """
    table("Sampler", "Right", "Efficiency by ESS", "By error", "Ratios (wanted 2 or more)")
    posterior, seeds = posteriors.egg_box(), range(options.seeds or 3)
    results = [sample(posterior, "tempering", seed, draws=12_000) for seed in seeds]
    problem = metered(posterior)[0], posterior.model.priors
    runs = {
        "tempering": [(result.draws, result.evaluations) for result in results],
        "ptemcee": [measure(modes_peers.run_ptemcee, problem, 1_500_000, s)[:2] for s in seeds],
    }
    rates = {
        name: np.array([np.median([efficiency(*run) for run in its]), by_error(posterior, its)])
        for name, its in runs.items()
    }
    for name, its in runs.items():
        right = f"{sum(is_right(posterior, draws) for draws, _ in its)} of {len(its)}"
        ratios = " and ".join(f"{ratio:.1f}" for ratio in rates["tempering"] / rates[name])
        row(name, right, *(f"{rate:.1f}" for rate in rates[name]), ratios * (name == "ptemcee"))


def by_error(posterior, runs):
    exact, costs = posterior.mode_weights, []
    for draws, calls in runs:
        modes = posterior.mode_of(draws).ravel()
        shares = np.bincount(modes, minlength=len(exact)) / modes.size
        costs.append(calls * np.square(shares - exact).sum())
    return 1000 * (exact @ (1 - exact)) / np.mean(costs)


def main():
    studies = weights, discovery, evidence, suite, choice, dream, overhead, ptemcee
    parts = {part.__name__: part for part in studies}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--seeds", type=int, help="default: each part's own number")
    parser.add_argument("--data", default=DATA)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", module="pydream|spotpy|ptemcee")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
