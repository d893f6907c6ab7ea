"""Each feature at a usual size and at ten times that, beside a peer or the obvious limit."""

import os
import tempfile
from functools import partial
from pathlib import Path

from measuring import command_line, row, run_sections, timed

# isort: split
import h5py
import numba
import numpy as np
import scipy.stats as st

import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS

FIT = """
import numba, numpy as np, mcmc_mpi as mm
model = mm.Model(numba.njit(lambda x: -np.abs(x).sum()), {"x": [(-30, 30)] * 6})
"""
sample = partial(mm.sample, seed=1, quiet=True)


def logistic(x):
    """Independent logistic distributions, which nothing was tuned to."""
    return -np.sum(np.abs(x) + 2 * np.log1p(np.exp(-np.abs(x))))


@numba.njit
def laplace(x):
    total = 0.0
    for value in x:
        total -= abs(value)
    return total


def model(d=6, function=laplace, prior=(-30, 30), **options):
    return mm.Model(function, {"x": [prior] * d}, **options)


def per_call(what, runs, beside=""):
    """Each of `runs` is called twice, and only the second time counts."""
    cells = []
    for run in runs:
        seconds, result = timed(run, 2)
        cells.append(f"{seconds / result.evaluations * 1e9:,.0f} ns a call ({seconds:.2f} s)")
    row(what, *cells, beside)


def start():
    with tempfile.TemporaryDirectory() as folder:
        row(
            "`--help`",
            f"{min(command_line('--help', folder) for _ in range(3)):.2f} s",
            "",
            "0.3 s",
        )
        for what, target in ("First run", "30 s"), ("Second run", ""):
            seconds = command_line("--overwrite", folder, 8, {"NUMBA_CACHE_DIR": folder})
            row(f"{what} of the main job, 8 ranks", f"{seconds:.1f} s", "", target)


def chains():
    for sampler in "ram", "auto":
        for sizes in (1, 10), (1_000, 10_000):
            run = partial(sample, model(), sampler=sampler, warmup=200, thin=10)
            runs = [partial(run, chains=n, draws=100 if n > 10 else 20_000) for n in sizes]
            per_call(f"`{sampler}`, {sizes[0]:,} chains", runs)


def parameters():
    for sampler in "ram", "auto":
        for sizes, draws in ((1, 10), 5_000), ((50, 500), 100):
            run = partial(sample, sampler=sampler, warmup=1_000, thin=10, draws=draws)
            per_call(f"`{sampler}`, d = {sizes[0]}", [partial(run, model(d)) for d in sizes])


def samplers():
    for sampler in SAMPLERS:
        run = partial(sample, model(), sampler=sampler)
        per_call(f"`{sampler}`, 5,000 draws", [partial(run, draws=n) for n in (5_000, 50_000)])


def kinds():
    x = np.ones(6)
    own = timed(lambda: [logistic(x) for _ in range(20_000)], 3)[0] / 20_000 * 1e9
    alone = f"the function alone: {own:,.0f} ns"
    with_two = {"function": lambda x: (logistic(x), x[0], x[1]), "derived": {"a": (), "b": ()}}
    batches = {"function": lambda x: -np.abs(x).sum(1), "vectorized": True}
    for what, fit, options, beside in (
        ("Python model", model(function=logistic), {}, alone),
        ("The same, two derived numbers", model(**with_two), {}, alone),
        ("The same, with `timeout`", model(function=logistic), {"timeout": 60}, alone),
        ("Vectorised model", model(**batches), {}, ""),
        ("Compiled model with `timeout`", model(), {"timeout": 60}, ""),
        ("Compiled model, flat priors", model(), {}, ""),
        ("Normal priors", model(prior=st.norm(0, 9)), {}, ""),
        ("Gamma priors", model(prior=st.gamma(3)), {}, ""),
        ("Skew-normal priors, through SciPy", model(prior=st.skewnorm(2)), {}, ""),
    ):
        run = partial(sample, fit, sampler="ram", warmup=0, **options)
        per_call(what, [partial(run, draws=n) for n in (2_000, 20_000)], beside)


def plain_write(path, size):
    block = np.ones(2**20)
    with open(path, "wb") as file:
        for _ in range(0, size, block.nbytes):
            file.write(block)
        os.fsync(file.fileno())


def output():
    series = numba.njit(lambda x: (laplace(x), np.full(5_000, x[0])))
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = Path(folder, "run.h5")
        for what, fit, draws in (
            ("No thinning, 100 MB", model(), 110_000),
            (
                "A derived series of 5,000, 100 MB",
                model(function=series, derived={"y": 5_000}),
                156,
            ),
        ):
            run = partial(sample, fit, sampler="mh", warmup=0, output=path, overwrite=True)
            times = [timed(partial(run, draws=n), 2)[0] for n in (draws, 10 * draws)]
            limit = timed(partial(plain_write, Path(folder, "plain"), 10**9))[0]
            row(what, *(f"{t:.2f} s" for t in times), f"writing 1 GB and syncing: {limit:.2f} s")


def commands():
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "fit.py").write_text(FIT)
        cells = {}
        for draws in 6_000, 60_000:
            run = f"fit.py --draws {draws}"
            for what, arguments in {
                "`run`, 16 × 6,000 draws of 6": f"{run} --overwrite",
                "`run` again, finished": run,
                "`run` extended by a tenth": f"fit.py --draws {draws * 11 // 10}",
                "`summary`": "summary fit.h5",
                "`plot`": "plot fit.h5",
                "`export`": "export fit.h5 fit.csv",
            }.items():
                cells.setdefault(what, []).append(f"{command_line(arguments, folder):.2f} s")
        for what, times in cells.items():
            row(what, *times, "")
        path = f"{folder}/fit.h5"
        with h5py.File(path) as file:
            limit = timed(lambda: file["posterior/x"][()], 2)[0]
        seconds = timed(lambda: mm.load(path).draws, 2)[0]
        row("`mm.load(...).draws`", "", f"{seconds:.2f} s", f"h5py: {limit:.2f} s")


if __name__ == "__main__":
    sections = start, samplers, chains, parameters, kinds, output, commands
    run_sections(sections, "What", "As stated", "Ten times that", "Limit or target")
