"""Models and timers that the benchmarks share. Under a launcher, it times the runs it is given."""

import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mcmc_mpi.parallel.launcher import default_to_one_thread, launched_rank

default_to_one_thread()

import numba  # noqa: E402
import numpy as np  # noqa: E402

import mcmc_mpi as mm  # noqa: E402

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
FREE = (-np.inf, np.inf)


def banana(x):
    """The paper's banana. Dimensions past the second are standard normal."""
    bend = x[1] + 0.04 * x[0] * x[0] - 4
    total = x[0] * x[0] / 100 + bend * bend
    for i in range(2, len(x)):
        total += x[i] * x[i]
    return -total / 2


compiled_banana = numba.njit(banana)


@functools.cache
def banana_model(d=2, sleep=0.0, slow_ranks=0):
    """Compiled, or sleeping in each call. The last `slow_ranks` of 8 sleep four times as long."""
    pause = sleep * (4 if slow_ranks and launched_rank() >= 8 - slow_ranks else 1)

    def sleeping(x):
        time.sleep(pause)
        return banana(x)

    return mm.Model(sleeping if sleep else compiled_banana, {"x": [FREE] * d})


def timed(function, repeats=1):
    """The best time, and the last value."""
    best = np.inf
    for _ in range(repeats):
        began = time.perf_counter()
        value = function()
        best = min(best, time.perf_counter() - began)
    return best, value


def on_ranks(ranks, cases, launcher=MPIEXEC):
    """Seconds and model calls of each case, a pair of `banana_model`'s and `sample`'s options."""
    command = [*shlex.split(launcher), "-n", str(ranks), sys.executable, __file__]
    with tempfile.TemporaryDirectory(dir=".") as folder:
        arguments = [json.dumps(cases), f"{folder}/run.h5"]
        done = subprocess.run(command + arguments, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def _run_cases(cases, output):
    options = {"seed": 1, "quiet": True, "output": output, "overwrite": True}
    for d, sampler in sorted({(model.get("d", 2), run["sampler"]) for model, run in cases}):
        mm.sample(banana_model(d), sampler=sampler, draws=50, **options)  # Start-up is left aside.
    measured = []
    for model, run in cases:
        seconds, result = timed(
            functools.partial(mm.sample, banana_model(**model), **options | run)
        )
        if result is not None:
            measured.append({"seconds": seconds, "calls": result.evaluations})
            result.close()
    if measured:
        print(json.dumps(measured))


def command_line(arguments, folder, ranks=0, env=None):
    """The seconds that a whole process takes."""
    launcher = [MPIEXEC, "-n", str(ranks)] * bool(ranks)
    command = [*launcher, sys.executable, "-m", "mcmc_mpi", *arguments.split()]
    options = {"cwd": folder, "env": os.environ | (env or {}), "capture_output": True, "text": True}
    seconds, done = timed(lambda: subprocess.run(command, **options))
    if done.returncode:
        raise SystemExit(done.stderr)
    return seconds


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def table(*headings):
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def run_sections(sections, *headings):
    """Run the sections named on the command line, or all, as rows of one Markdown table."""
    import argparse

    from llvmlite import binding

    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(by_name))
    names = parser.parse_args().sections or list(by_name)
    vectors = "with" if binding.get_host_cpu_features().get("avx512f") else "without"
    print(f"{binding.get_host_cpu_name()}, {os.cpu_count()} cores, {vectors} AVX-512")
    table(*headings)
    for name in names:
        by_name[name]()


if __name__ == "__main__":
    _run_cases(json.loads(sys.argv[1]), sys.argv[2])
