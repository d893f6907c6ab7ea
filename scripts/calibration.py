"""Studies of whether `auto` is right, or says that it is not. Prints Markdown tables."""

import argparse
import functools
import math

import numba
import numpy as np
import posteriors
import scipy.stats as st
from awkward import AWKWARD
from benchmark_auto import run
from exact import LIMIT, body_error, quantile_errors
from measuring import row, table

import mcmc_mpi as mm

CAP = 12_500  # Draws a chain: a tenth of the default, at which hopeless runs take long.
TIMES = np.linspace(0, 4, 12)
PRIORS = {"height": st.lognorm(0.7), "rate": st.uniform(0.1, 2), "noise": st.halfnorm(scale=0.5)}


@numba.njit
def decay(x, data):
    squares = ((data.y - x[0] * np.exp(-x[1] * TIMES)) ** 2).sum()
    return -len(TIMES) * math.log(x[2]) - squares / (2 * x[2] ** 2)


def calibration_ranks(count, function=decay):
    """Simulation-based calibration (Talts and others, 2018): (count, 4) shares, ideally uniform.

    Each is the share of draws below the truth: of the three parameters and the log-likelihood.
    """
    shares = np.empty((count, 4))
    for seed in range(count):
        random = np.random.default_rng(seed)
        truth = np.array([prior.rvs(random_state=random) for prior in PRIORS.values()])
        y = random.normal(truth[0] * np.exp(-truth[1] * TIMES), truth[2])
        result = mm.sample(
            mm.Model(function, PRIORS, data={"y": y}), draws=60, seed=seed, quiet=True
        )
        points = np.vstack([truth, result.draws[:, ::5].reshape(-1, 3)])
        fits = st.norm.logpdf(y, points[:, :1] * np.exp(-points[:, 1:2] * TIMES), points[:, 2:])
        values = np.column_stack([points, fits.sum(axis=1)])
        shares[seed] = ((values[1:] < values[0]).sum(axis=0) + random.random(4)) / len(points)
    return shares


def calibration(seeds):
    table("Quantity", "Kolmogorov-Smirnov p of its ranks")
    for name, shares in zip([*PRIORS, "log-likelihood"], calibration_ranks(seeds).T, strict=True):
        print(f"| {name} | {st.kstest(shares, 'uniform').pvalue:.2f} |")


def _verdicts(targets, seeds, error_of, limit, heading, pooled=()):
    """`pooled` has more columns: by heading, a function of a posterior and its converged draws."""
    counts = "Converged and right", "Not converged", "Converged and wrong"
    table("Target", *counts, heading, *pooled, "Median calls")
    for name, build in targets.items():
        posterior = build()
        runs = [run(posterior.model, seed, ess=2_000, draws=CAP) for seed in range(1, seeds + 1)]
        kept = [one.draws for one in runs if one.converged]
        errors = [error_of(posterior, draws) for draws in kept]
        wrong = sum(error > limit for error in errors)
        figures = [""] * (1 + len(pooled))
        if kept:
            figures = [f"{max(errors):.3g}", *(pooled[key](posterior, kept) for key in pooled)]
        calls = np.median([one.calls for one in runs])
        row(name, len(kept) - wrong, seeds - len(kept), wrong, *figures, f"{calls:,.0f}")


def honesty(seeds):
    """Errors are those of the worst quantity in converged runs, in standard errors."""

    def tail(place, posterior, runs):
        return f"{quantile_errors(posterior, *runs)[place].max():.1f}"

    tails = {"Pooled 1%": functools.partial(tail, 0), "Pooled 99%": functools.partial(tail, -1)}
    heading = "Worst 5%, 50% or 95% quantile, standard errors"
    _verdicts(posteriors.HARD | AWKWARD, seeds, body_error, LIMIT, heading, tails)


def modes(seeds):
    narrower = {
        f"widths 1 and {width}, d = {d}": functools.partial(posteriors.two_gaussians, width, d)
        for d, width in [(2, 0.1), (2, 0.02), (5, 0.5), (5, 0.2), (10, 0.7), (10, 0.35), (20, 1)]
    }
    others = {
        "narrow mode, d = 4": posteriors.narrow_mode,
        "20 random modes, d = 4": posteriors.random_modes,
    }
    error_of, heading = posteriors.Posterior.weight_error, "Worst converged weight error"
    _verdicts(posteriors.MULTIMODAL | narrower | others, seeds, error_of, 0.05, heading)


def evidence(seeds):
    table("Target", "Given", "Worst error", "Within two standard errors")
    targets = {
        f"normal, d = {d}": posteriors.rotated_gaussian(d, (-30, 30), (0.3, 3)) for d in (2, 8, 20)
    }
    targets |= {"two modes": posteriors.two_gaussians(), "steps": posteriors.discontinuous()}
    for name, posterior in targets.items():
        runs = (run(posterior.model, seed) for seed in range(1, seeds + 1))
        given = [(one.log_evidence, one.error) for one in runs if one.error is not None]
        values, errors = np.transpose(given)
        misses = np.abs(values - posterior.log_evidence)
        covered = np.mean(misses < 2 * errors)
        print(f"| {name} | {len(given)} of {seeds} | {misses.max():.3f} | {covered:.0%} |")


STUDIES = {calibration: 500, honesty: 20, modes: 10, evidence: 50}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", choices=[study.__name__ for study in STUDIES])
    parser.add_argument("--seeds", type=int)
    options = parser.parse_args()
    for study, usual in STUDIES.items():
        if options.study in (None, study.__name__):
            study(options.seeds or usual)
