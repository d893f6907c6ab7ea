"""How busy many ranks are kept by a slow model. One that sleeps stands in for many cores.

Times run from the start of the first call to the end of the last, and so leave out start-up, which
on two cores is long for 64 ranks. Under a launcher, the script is the run that it measures.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import MPIEXEC, row, run_sections
from suite import SUITE

import mcmc_mpi as mm
from mcmc_mpi.model.data import as_named_tuple, load_data


def sleeping(name, seconds, spread, folder):
    """Its calls take `seconds` on average, and differ by a factor of up to `spread`."""
    model = SUITE[name]().model
    function, arrays = model.log_likelihood, load_data(model, None)
    data = () if arrays is None else (as_named_tuple(arrays),)
    function(model.priors.quantiles(np.full(len(model.priors), 0.4)), *data)  # To compile.
    shortest = seconds * (np.log(spread) / (spread - 1) if spread > 1 else 1)

    def log_likelihood(x, *_):
        began, value = time.time(), function(x, *data)
        share = int.from_bytes(hashlib.sha256(x).digest()[:4]) / 2**32
        time.sleep(shortest * spread**share)
        with open(f"{folder}/calls-{os.getpid()}", "a") as log:
            print(began, time.time(), file=log)
        return value

    model.log_likelihood = log_likelihood
    return model


def measure(ranks, name, seconds, spread=1, **options):
    """The run's figures, and the start and end of each call in the order of their starts."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        case = json.dumps([[name, seconds, spread, folder], options])
        command = [MPIEXEC, "-n", str(ranks), sys.executable, __file__, case]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        calls = np.vstack([np.loadtxt(path, ndmin=2) for path in Path(folder).glob("calls-*")])
    return json.loads(done.stdout.splitlines()[-1]), calls[calls[:, 0].argsort()]


def _run(model, options):
    model, folder = sleeping(*model), model[-1]
    began = time.thread_time()
    result = mm.sample(model, output=f"{folder}/run.h5", quiet=True, **{"seed": 1} | options)
    if result is not None:
        figures = {
            "calls": result.evaluations,
            "warm_up": result._stored.status.in_warmup.calls,
            "draws": hashlib.sha256(np.ascontiguousarray(result.draws)).hexdigest()[:8],
            "rank_0": time.thread_time() - began,
        }
        print(json.dumps(figures))


def waits():
    for seed in 1, 2:
        run, calls = measure(64, "hymod", 0.5, ess=1_000, seed=seed)
        in_a_row = np.ptp(calls) / 0.5
        what = f"HYMOD to ESS 1,000 on 64 ranks at 0.5 s a call, seed {seed}"
        row(what, f"{run['calls']:,} calls in the time of {in_a_row:.0f}")


def _busy(what, ranks, *model, **options):
    run, calls = measure(ranks, *model, spread=10, **options)
    kept = calls[run["warm_up"] :]
    shares = (np.diff(some).sum() / np.ptp(some) / ranks for some in (kept, calls))
    row(what, "{:.0%} busy after warm-up, {:.0%} in all".format(*shares))


def busy():
    _busy("`auto` on HYMOD, 64 ranks, calls that vary tenfold", 64, "hymod", 0.3)


def ladders():
    what = "`tempering` on kidiq, 4 chains on 32 ranks, calls that vary tenfold"
    _busy(what, 32, "kidiq", 0.05, sampler="tempering", chains=4, draws=400)


def same():
    for ranks, schedule in (1, "dynamic"), (8, "static"), (8, "dynamic"), (64, "static"):
        run, calls = measure(ranks, "hymod", 0.002 * ranks**0.5, ess=1_000, schedule=schedule)
        found = f"{len(calls):,} calls made, {run['calls']:,} counted, draws {run['draws']}"
        row(f"HYMOD on {ranks} ranks, `{schedule}`", found)


def rank_0():
    """Two runs of different lengths, so that start-up and warm-up drop out."""
    short, long = (measure(32, "kidiq", 0.035, draws=draws)[0] for draws in (100, 900))
    each = (long["rank_0"] - short["rank_0"]) / (long["calls"] - short["calls"])
    row("Rank 0's processor time for a dealt call", f"{1e6 * each:.0f} µs")


if __name__ == "__main__":
    if sys.argv[-1].startswith("[["):
        _run(*json.loads(sys.argv[-1]))
    else:
        run_sections([waits, busy, ladders, same, rank_0], "What", "Measured")
