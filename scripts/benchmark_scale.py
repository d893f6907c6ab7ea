"""Efficiency, memory and checkpoints at scale. A model that sleeps stands in for many cores."""

import contextlib
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measuring import MPIEXEC, banana_model, on_ranks, row, run_sections, timed

# isort: split
import psutil

import mcmc_mpi as mm
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.samplers import sampler_class

BIG_DATA = """
import time, numpy as np, mcmc_mpi as mm
def log_likelihood(x, data):
    return -x @ x * data.grid[::512].mean()  # Touches every page.
model = mm.Model(log_likelihood, {"x": [(-9, 9)] * 3}, data=lambda: {"grid": np.ones(125_000_000)})
"""
WIDE = """
import numba, mcmc_mpi as mm
model = mm.Model(numba.njit(lambda x: -(x * x).sum()), {"x": [(-9, 9)] * 9})
"""


def efficiency():
    runs = {"ram": {"warmup": 100, "draws": 150}, "auto": {"draws": 100}}
    cases = [[{"d": 5, "sleep": 0.02}, {"sampler": s, "chains": 128, **runs[s]}] for s in runs]
    for sampler, case in zip(runs, on_ranks(32, cases), strict=True):
        share = case["calls"] * 0.02 / (32 * case["seconds"])
        row(f"Efficiency of `{sampler}`: 32 ranks, 128 chains, 20 ms a call", f"{share:.1%}", "90%")


def uneven_ranks():
    run = {"sampler": "ram", "chains": 32, "warmup": 0, "draws": 60}
    cases = [
        [{"sleep": 0.02, "slow_ranks": 2}, run | {"schedule": s}] for s in ("static", "dynamic")
    ]
    static, dynamic = (case["seconds"] for case in on_ranks(8, cases))
    row("`dynamic` against `static`: 2 of 8 ranks 4× slower", f"{static / dynamic:.2f}×", "2.5×")


def watch(source, arguments, ranks, prefix=()):
    """Run a job. The largest resident memory of any process, and the family's median share."""
    largest, totals = 0, []
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "fit.py").write_text(source)
        command = [*prefix, MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mcmc_mpi", "fit.py"]
        command += ["--quiet", *arguments.split()]
        job = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [one.memory_full_info() for one in job.children(recursive=True)]
                largest = max([largest, *(size.rss for size in sizes)])
                totals.append(sum(size.pss for size in sizes))
            time.sleep(0.2)
        if job.returncode:
            raise SystemExit(job.stderr.read().decode())
        size = Path(folder, "fit.h5").stat().st_size
    return largest / 1e9, sorted(totals)[3 * len(totals) // 4] / 1e9, size / 1e9


def shared_data():
    arguments = "--sampler mh --warmup 0 --draws {}"
    full = watch(BIG_DATA, arguments.format(600), 8)[1]
    empty = watch(BIG_DATA.replace("125_000_000", "1"), arguments.format(100_000), 8)[1]
    row("Memory that 1 GB of data adds on 8 ranks", f"{full - empty:.2f} GB", "one copy")


def large_result():
    largest, _, size = watch(WIDE, "--sampler ram --draws 7800000", 2)
    row(f"Largest rank, writing and summarising {size:.1f} GB", f"{largest:.2f} GB", "under 1 GB")


def small_shared_memory():
    """Needs root, for a private /dev/shm."""
    shrink = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    prefix = "unshare", "--mount", "sh", "-c", shrink, "sh"
    for chains in 16, 10_000:
        seconds, _ = timed(partial(watch, WIDE, f"--chains {chains} --draws 200", 8, prefix))
        row(
            f"{chains:,} chains on 8 ranks with a 64 MB /dev/shm",
            f"runs, in {seconds:.0f} s",
            "runs",
        )


@contextlib.contextmanager
def clocked(owner, method):
    """The seconds of each call of a method."""
    original, calls = getattr(owner, method), []

    def wrapper(*arguments):
        seconds, value = timed(partial(original, *arguments))
        calls.append(seconds)
        return value

    setattr(owner, method, wrapper)
    yield calls
    setattr(owner, method, original)


def serial_costs():
    """What rank 0 alone does, which bounds the number of ranks."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        run = partial(mm.sample, banana_model(10), seed=1, quiet=True, overwrite=True)
        run = partial(run, output=f"{folder}/run.h5")
        run(draws=10)
        with clocked(Ledger, "save") as saves:
            seconds, _ = timed(partial(run, sampler="ram", chains=256, draws=10_000, thin=100))
        row("Share of a run spent on checkpoints", f"{sum(saves) / seconds:.2%}", "under 3%")
        for chains in 4_000, 40_000:
            with clocked(sampler_class("auto"), "adapt") as fits, clocked(Ledger, "save") as saves:
                run(chains=chains, draws=20)
            figure = f"{max(fits):.2f} s; {max(saves):.2f} s"
            row(f"Longest fit of `auto`; longest save, {chains:,} chains, d = 10", figure, "")
        with clocked(Ledger, "_write") as writes:
            run(sampler="ram", draws=500_000)
        row("Writing draws", f"{16 * 11 * 8 * 500_000 / sum(writes) / 1e9:.2f} GB/s", "")
    job_cost()


JOB_COST = """
import time, mcmc_mpi as mm
from mcmc_mpi.parallel import dealing
dealing.LONGEST_JOB = dealing.SHORTEST_JOB = 0  # One call a job.
model = mm.Model(lambda x: time.sleep(0.002) or -x @ x, {"x": [(-9, 9)] * 10})
for draws in 1, 300:
    began = time.thread_time()
    result = mm.sample(model, sampler="mh", chains=64, warmup=0, draws=draws, quiet=True)
if result:
    print((time.thread_time() - began) / result._stored.work["rank_steps"].sum())
"""


def job_cost():
    command = [MPIEXEC, "-n", "16", sys.executable, "-c", JOB_COST]
    seconds = float(subprocess.run(command, capture_output=True, check=True).stdout)
    row("Rank 0's processor time for one job, from order to entry", f"{seconds * 1e6:.0f} µs", "")


if __name__ == "__main__":
    sections = (
        efficiency,
        uneven_ranks,
        shared_data,
        large_result,
        small_shared_memory,
        serial_costs,
    )
    run_sections(sections, "What", "Measured", "Target")
