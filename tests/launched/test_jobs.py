"""Whole jobs under mpiexec: agreement, failure, signals and kills."""

import os
import random
import re
import signal
import time

import psutil
import pytest

import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS
from tests import support
from tests.support import (
    OPEN_MPI,
    ROOT,
    evaluations_in,
    finish,
    run,
    started,
    wait_for,
    write_model,
)

SHORT = "fit.py --sampler ram --chains 6 --warmup 100 --draws 300 --seed 1"
HOLD_THE_GIL = """
    if os.path.exists("hang"):
        import ctypes, subprocess
        open(f"hung-{subprocess.Popen(['sleep', '3600']).pid}", "w").close()
        ctypes.PyDLL(None).sleep(3600)
        ctypes.PyDLL(None).sleep(3600)
"""


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_collective_tests_all_pass(nodes):
    if OPEN_MPI and nodes > 1:
        pytest.skip("only MPICH emulates nodes")
    arguments = "-x -q -p no:cacheprovider --with-mpi tests/launched/collective.py"
    program, env = ["-m", "mpi4py", "-m", "pytest"], {"MPIR_CVAR_NUM_CLIQUES": str(nodes)}
    with started(ROOT, arguments, ranks=3, program=program, env=env) as process:
        done = finish(process)
    assert re.findall(r"(\d+) passed", done.stdout) == [str(len(SAMPLERS) + 13)] * 3, done.stdout
    assert done.returncode == 0


def test_more_ranks_than_chains_run_with_one_note(tmp_path):
    done = run(tmp_path, "--sampler ram --chains 2 --draws 50", ranks=3)
    assert done.stderr.count("--chains 3") == done.stdout.count("ess_bulk") == 1


def test_bad_input_gives_one_message(tmp_path):
    (tmp_path / "fit.py").write_text("import absent_library")
    assert run(tmp_path, "fit.py", 2, ranks=2).stderr.count("No module named") == 1
    assert run(tmp_path, "--chains 0", 2, ranks=2).stderr.count("--chains must") == 1
    assert not list(tmp_path.glob("*.h5*"))


def test_an_exception_ends_the_job_with_one_traceback(tmp_path):
    write_model(tmp_path, "assert x[0] < 3, 'dry well'")
    error = run(tmp_path, SHORT, 1, ranks=2).stderr
    assert error.count("Traceback") == 1 and "AssertionError: dry well" in error
    assert re.search(r"in chain \d at a=\d", error)


def test_a_script_that_fails_on_one_rank_does_not_hang(tmp_path):
    write_model(tmp_path)
    script = (
        "from fit import *\nif mm.sample(model, sampler='mh', draws=5): 1 / 0\nmm.sample(model)"
    )
    (tmp_path / "script.py").write_text(script)
    assert "ZeroDivisionError" in run(tmp_path, "", 1, ranks=2, program=["script.py"]).stderr


@pytest.mark.skipif(OPEN_MPI, reason="these variables are foreign to MPICH")
@pytest.mark.parametrize("env", [{"SLURM_STEP_NUM_TASKS": "4"}, {"PMIX_RANK": "0"}])
def test_a_mismatched_launcher_is_refused(tmp_path, env):
    assert "launcher does not match" in run(tmp_path, "", 2, env=env).stderr
    assert not os.listdir(tmp_path)


def test_children_see_no_launcher_and_one_thread(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)
    write_model(tmp_path, "os.system('env > env.txt')")
    run(tmp_path, "fit.py --sampler mh --chains 1 --warmup 0 --draws 1", ranks=2)
    seen = (tmp_path / "env.txt").read_text()
    assert "OMP_NUM_THREADS=1" in seen and not re.search("(?m)^(PMIX?_RANK|OMPI_COMM|HYDI)", seen)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    write_model(folder)
    run(folder, SHORT)
    return folder / "fit.h5"


def rank_processes(process):
    pythons = [one for one in support.family(process) if one.name().startswith("python")]
    return [one for one in pythons if one.parent() not in pythons]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_stops_hour_long_evaluations_and_leaves_no_child(tmp_path, whole, stop):
    write_model(tmp_path, HOLD_THE_GIL)
    with started(tmp_path, SHORT + " --checkpoint 0.1", ranks=2, env={"PAUSE": "0.01"}) as process:
        wait_for(lambda: evaluations_in(tmp_path / "fit.h5") > 50)
        (tmp_path / "hang").touch()
        wait_for(lambda: len(list(tmp_path.glob("hung-*"))) == 2)
        if stop == signal.SIGTERM:
            assert "another run" in run(tmp_path, SHORT, 2).stderr
        # SIGUSR1 reaches one worker only. Open MPI's launcher would end the job its own way.
        if stop == signal.SIGUSR1 or OPEN_MPI:
            max(rank_processes(process), key=lambda one: one.pid).send_signal(stop)
        else:
            process.send_signal(stop)
        done = finish(process)
    assert done.returncode == 75, done.stderr
    assert not any(support.is_alive(int(path.name[5:])) for path in tmp_path.glob("hung-*"))
    (tmp_path / "hang").unlink()
    run(tmp_path, SHORT + " --schedule static")
    support.assert_same_run(whole, tmp_path / "fit.h5")


@pytest.mark.parametrize("ranks", [0, 2])
def test_a_signal_ends_a_long_start_up(tmp_path, ranks):
    (tmp_path / "fit.py").write_text("import time; open('loading', 'w'); time.sleep(3600)")
    with started(tmp_path, SHORT, ranks=ranks) as process:
        wait_for((tmp_path / "loading").exists)
        time.sleep(0.5)
        for rank in rank_processes(process):
            rank.terminate()
        assert finish(process).returncode == 75


@pytest.mark.parametrize("ranks", [0, 2])
def test_an_interrupted_script_exits_with_75_and_leaves_no_child(tmp_path, ranks):
    write_model(tmp_path, "import subprocess; subprocess.Popen(['sleep', '3600']).wait()")
    (tmp_path / "script.py").write_text("from fit import *\nmm.sample(model, sampler='mh')")
    with started(tmp_path, "", ranks=ranks, program=["script.py"]) as process:
        wait_for(lambda: any(one.name() == "sleep" for one in support.family(process)))
        members = support.family(process)
        rank_processes(process)[0].terminate()
        done = finish(process)
    assert done.returncode == 75 and done.stderr.count("Interrupted: stopped by SIGTERM") == 1
    wait_for(lambda: not any(support.is_alive(one.pid) for one in members))


def test_a_rank_that_leaves_its_script_early_is_noticed(tmp_path):
    write_model(tmp_path)
    script = (
        "from fit import *\nif mm.sample(model, sampler='mh', draws=5): exit()\nmm.sample(model)"
    )
    (tmp_path / "script.py").write_text(script)
    assert "has ended its script" in run(tmp_path, "", 1, ranks=2, program=["script.py"]).stderr


def test_a_script_may_finalize_on_some_ranks_and_just_exit_on_others(tmp_path):
    write_model(tmp_path)
    script = "from fit import *\nfrom mpi4py import MPI\n"
    script += "if mm.sample(model, sampler='mh', draws=5): MPI.Finalize(); print('done')"
    (tmp_path / "script.py").write_text(script)
    assert run(tmp_path, "", ranks=2, program=["script.py"]).stdout == "done\n"


def test_a_closed_pipe_changes_neither_the_run_nor_its_status(tmp_path):
    with started(tmp_path, "--sampler mh --ess 5000 --draws 50") as process:
        process.stdout.close()
        process.stderr.close()
        assert process.wait(support.PATIENCE) == 3
    assert mm.load(tmp_path / "banana.h5").complete


def test_a_simulator_that_the_same_signal_killed_is_no_failure(tmp_path):
    write_model(tmp_path, "import subprocess; subprocess.run(['sleep', '3600'], check=True)")
    with started(tmp_path, SHORT) as process:
        wait_for(lambda: any(one.name() == "sleep" for one in support.family(process)))
        for member in reversed(support.family(process)):
            member.terminate()
            time.sleep(0.1)
        assert finish(process).returncode == 75
    assert evaluations_in(tmp_path / "fit.h5") == 0


def test_no_child_outlives_a_killed_rank(tmp_path):
    write_model(tmp_path, HOLD_THE_GIL)
    (tmp_path / "hang").touch()
    with started(tmp_path, SHORT) as process:
        wait_for(lambda: list(tmp_path.glob("hung-*")))
        members = support.family(process)
        process.kill()
        wait_for(lambda: not any(support.is_alive(one.pid) for one in members))
    assert len(members) >= 3


def test_max_time_stops_resumably(tmp_path):
    write_model(tmp_path)
    done = run(tmp_path, SHORT + " --max-time 0:00:04", 75, ranks=2, env={"PAUSE": "3600"})
    assert "--max-time" in done.stderr and not mm.load(tmp_path / "fit.h5").complete


def test_kills_lose_nothing_that_was_saved(tmp_path, whole):
    write_model(tmp_path)
    path, chance, saved = tmp_path / "fit.h5", random.Random(1), 0
    for ranks in 2, 0, 3, 0:
        arguments = SHORT + " --checkpoint 0.02"
        with started(tmp_path, arguments, ranks=ranks, env={"PAUSE": "0.004"}) as process:
            wait_for(lambda saved=saved: evaluations_in(path) > saved + 200)
            saved = evaluations_in(path)
            time.sleep(chance.uniform(0, 0.1))
            members = support.family(process)
        psutil.wait_procs(members, 0.5)
        assert evaluations_in(path) >= saved and not mm.load(path).complete
    run(tmp_path, SHORT, ranks=2)
    support.assert_same_run(whole, path)
