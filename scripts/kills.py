"""Kills runs with SIGKILL at random moments, resumes them, and compares with undisturbed runs."""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import support

MOST_KILLS = 20  # Of one run.
RUNS = "fit.py --chains 6 --seed 1 --checkpoint 0.02 --quiet --sampler "


def saved(path):
    if not path.exists():
        return 0, None
    with mm.load(path) as result:
        return result.evaluations, result.draws


def kill_until_finished(folder, arguments, whole, chance):
    """The number of kills. After each, the file must hold all that it held, and rightly."""
    path, kills = folder / "fit.h5", 0
    while kills < MOST_KILLS:
        ranks, schedule = chance.choice([0, 0, 2, 3]), chance.choice(["static", "dynamic"])
        pause = {"PAUSE": chance.choice(["0.0001", "0.0005"])}
        before = seen = saved(path)[0]
        with support.started(folder, f"{arguments} --schedule {schedule}", ranks, pause) as job:
            # Most kills wait for new work; the others fall in start-up and in the resume.
            early = chance.random() < 0.1
            while not early and seen == before and job.poll() is None:
                time.sleep(0.005)
                seen = saved(path)[0]
            time.sleep(chance.uniform(0, 2 if early else 0.4))
            seen = saved(path)[0]
            if job.poll() is not None:
                assert job.returncode == 0, job.stderr.read()
                break
            members = support.family(job)
        psutil.wait_procs(members, 0.3)
        kills += 1
        after, draws = saved(path)
        assert after >= seen, "saved work was lost"
        if draws is not None:
            np.testing.assert_array_equal(draws, whole.draws[:, : draws.shape[1]])
    support.run(folder, arguments)
    support.assert_same_run(whole, path)
    path.unlink()
    return kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, kills, runs = random.Random(options.seed), 0, 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        support.write_model(folder)
        while kills < options.kills:
            sampler = list(SAMPLERS)[runs % len(SAMPLERS)]
            length = {"auto": "--ess 8000", "tempering": "--warmup 200 --draws 300"}.get(
                sampler, "--warmup 1000 --ess 500"
            )
            arguments = f"{RUNS} {sampler} {length}"
            support.run(folder, f"{arguments} -o whole.h5 --overwrite")
            kills += kill_until_finished(folder, arguments, mm.load(folder / "whole.h5"), chance)
            runs += 1
            print(f"{kills} kills in {runs} runs, the last with {sampler}: nothing lost or wrong")


if __name__ == "__main__":
    main()
