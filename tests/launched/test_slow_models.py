"""A slow model's calls go to all ranks, and a kill loses only those under way."""

import collections
import time

import psutil
import pytest

import mcmc_mpi as mm
from tests import support
from tests.support import finish, run, started, wait_for, write_model

LOG = """
    with open("calls", "a") as log:
        print(os.getpid(), x.tobytes().hex(), file=log)
"""


def logged(folder):
    path = folder / "calls"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.mark.parametrize("schedule", ["static", "dynamic"])
def test_one_chain_fills_the_ranks_and_a_call_that_hangs_stalls_no_other(tmp_path, schedule):
    hang = """
    if len(open("calls").readlines()) > 3 and not os.path.exists("hung"):
        open("hung", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
    """
    write_model(tmp_path, LOG + hang)
    arguments = f"fit.py --chains 1 --warmup 0 --draws 120 --seed 1 --schedule {schedule}"
    with started(tmp_path, arguments, ranks=3, env={"PAUSE": "0.02"}) as process:
        wait_for(lambda: (tmp_path / "hung").exists() and len(logged(tmp_path)) > 15)
        (tmp_path / "go").touch()
        done = finish(process)
    assert done.returncode == 0 and "have chains" not in done.stderr
    assert len({process for process, _ in logged(tmp_path)}) == 3
    run(tmp_path, arguments + " -o whole.h5")
    support.assert_same_run(tmp_path / "whole.h5", tmp_path / "fit.h5")


@pytest.mark.parametrize(
    ("options", "pause"),
    [
        ("--chains 4 --warmup 40 --draws 30", 0.02),
        ("--sampler tempering --chains 2 --warmup 40 --draws 20", 0.02),
        ("--sampler ram --chains 3 --warmup 5 --draws 10", 0.15),
    ],
)
def test_kills_lose_only_the_calls_under_way(tmp_path, options, pause):
    write_model(tmp_path, LOG)
    source = (tmp_path / "fit.py").read_text()
    (tmp_path / "fit.py").write_text(source.replace("derived=", "noisy=True, derived="))
    arguments, kills = f"fit.py --seed 1 {options}", (3, 0, 2)
    run(tmp_path, arguments + " -o whole.h5")
    needed = collections.Counter(point for _, point in logged(tmp_path))
    (tmp_path / "calls").unlink()
    for number, ranks in enumerate(kills, 1):
        with started(tmp_path, arguments, ranks=ranks, env={"PAUSE": str(pause)}) as process:
            wait_for(lambda n=number: len(logged(tmp_path)) > n * needed.total() / 5)
            time.sleep(pause / 2)
            members = support.family(process)
        psutil.wait_procs(members, 0.5)
    assert not mm.load(tmp_path / "fit.h5").complete
    run(tmp_path, arguments, ranks=2)
    made = collections.Counter(point for _, point in logged(tmp_path))
    # Each rank may have had one call on its way, and the kill takes a moment to reach them all.
    assert made.keys() == needed.keys() and (made - needed).total() <= 2 * (3 + 1 + 2)
    support.assert_same_run(tmp_path / "whole.h5", tmp_path / "fit.h5")
    assert not list(tmp_path.glob(".*calls*"))
