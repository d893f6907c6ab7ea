"""The sampler's speed against C and its peers, side by side. Needs `cc` and the `peers` extra."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import FREE, banana, banana_model, command_line, on_ranks, row, run_sections, timed

# isort: split
import numpy as np

import mcmc_mpi as mm

ADAPTING = {"sampler": "ram", "warmup": 0, "chains": 64, "thin": 100, "seed": 1, "quiet": True}
BARE_START = "import mpi4py.MPI, h5py, numba; numba.njit(lambda x: x + 1)(1)"


def ram_step(d, draws):
    run = partial(mm.sample, banana_model(d), **ADAPTING)
    run(draws=1)
    return timed(partial(run, draws=draws), 3)[0] / (64 * 100 * draws) * 1e9


def compare(what, ours, theirs, target, unit="ns"):
    row(what, f"{ours:,.3g} {unit}", f"{theirs:,.4g} {unit}", f"{theirs / ours:,.2f}×", target)


def against_c():
    for d, draws, target in (2, 20_000, "4×"), (10, 5_000, "4×"), (50, 500, "2.5×"):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-O3", "-march=native", "-fopenmp", f"-DDIM={d}"]
            source, program = Path(__file__).with_name("ram.c"), f"{folder}/ram"
            subprocess.run(["cc", *flags, source, "-lm", "-o", program], check=True)
            theirs = float(
                subprocess.check_output([program, "64", str(10 * draws), "100"]).split()[0]
            )
        compare(f"`ram` step against C, d = {d}", ram_step(d, draws), theirs, target)


def emcee_step(function, walkers, steps, **options):
    import emcee

    def run():
        sampler = emcee.EnsembleSampler(walkers, 2, function, **options)
        sampler.run_mcmc(
            np.random.default_rng(0).normal(size=(walkers, 2)), steps // 100, thin_by=100
        )

    return timed(run, 3)[0] / (walkers * steps) * 1e9


def blackjax_step(chains=256, kept=100):
    import blackjax
    import jax

    jax.config.update("jax_enable_x64", True)
    walk = blackjax.normal_random_walk(banana, jax.numpy.array([2.0, 2.0]))

    def step(states, key):
        return jax.vmap(walk.step)(jax.random.split(key, chains), states)[0], None

    def hundred_steps(states, key):
        states = jax.lax.scan(step, states, jax.random.split(key, 100))[0]
        return states, states.position

    run = jax.jit(
        lambda states, key: jax.lax.scan(hundred_steps, states, jax.random.split(key, kept))
    )
    start = jax.vmap(walk.init)(jax.numpy.zeros((chains, 2)))
    seconds = timed(lambda: run(start, jax.random.key(0))[1].block_until_ready(), 4)[0]
    return seconds / (chains * kept * 100) * 1e9


def against_python_peers():
    ours = ram_step(2, 20_000)
    vectorised = emcee_step(lambda x: banana(x.T), 256, 2_000, vectorize=True)
    compare("`ram` step against emcee, vectorised", ours, vectorised, "100×")
    x = np.ones(2)
    own = timed(lambda: [banana(x) for _ in range(200_000)], 5)[0] / 200_000 * 1e9
    theirs = emcee_step(banana, 16, 5_000) - own
    for sampler in "ram", "auto":
        model = mm.Model(banana, {"x": [FREE] * 2})
        run = partial(mm.sample, model, sampler=sampler, draws=500, thin=100, seed=1, quiet=True)
        seconds, result = timed(run, 3)
        overhead = seconds / result.evaluations * 1e9 - own
        compare(f"`{sampler}` overhead on a Python model, against emcee", overhead, theirs, "4×")
    compare("`ram` step against BlackJAX's random walk", ours, blackjax_step(), "8×")


def over_ranks():
    runs = {
        "static": {"schedule": "static", "thin": 1_000, "draws": 2_000},
        "dynamic": {"thin": 1_000, "draws": 2_000},
        "dynamic, writing ten times as much": {"draws": 20_000},
    }
    cases = [[{"d": 10}, ADAPTING | run] for run in runs.values()]
    times = {ranks: on_ranks(ranks, cases * 2) for ranks in (1, 2, 8)}
    for index, name in enumerate(runs):
        one, two, eight = (min(c["seconds"] for c in times[n][index :: len(runs)]) for n in times)
        compare(f"2 ranks against 1, {name}", two, one, "1.9×", "s")
        what = f"Time on 8 ranks against 2, {name}"
        row(what, f"{eight:.3g} s", f"{two:.3g} s", f"{eight / two:.2f}×", "at most 1.15×")


def whole_process():
    bare = partial(subprocess.run, [sys.executable, "-c", BARE_START], check=True)
    with tempfile.TemporaryDirectory() as folder:
        for sampler in "ram", "auto":
            arguments = f"--sampler {sampler} --chains 18 --draws 3000 --overwrite"
            pairs = [(command_line(arguments, folder), timed(bare)[0]) for _ in range(6)]
            ours, theirs = np.min(pairs, axis=0)
            what = f"Time of the paper's largest case with `{sampler}`, against a bare start"
            row(what, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}×", "at most 1.5×")


def summary():
    import arviz as az

    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/run.h5"
        mm.sample(banana_model(), sampler="ram", draws=625_000, seed=1, quiet=True, output=path)
        ours = timed(lambda: mm.load(path).summary(), 2)[0]
        theirs = timed(lambda: az.summary(az.from_netcdf(path)))[0]
    compare("Summary of 10 million draws against ArviZ", ours, theirs, "5×", "s")


if __name__ == "__main__":
    sections = against_c, over_ranks, whole_process, summary, against_python_peers
    run_sections(sections, "What", "mcmc_mpi", "The other", "Ratio", "Target")
