"""`workers=` and `--workers`: ranks without a launcher, and nothing left of them afterwards."""

import contextlib
import os
import signal
import threading

import numba
import numpy as np
import psutil
import pytest

import mcmc_mpi as mm
from tests.support import (
    BOX,
    assert_same_run,
    evaluations_in,
    finish,
    gaussian,
    run,
    started,
    wait_for,
    write_model,
)

SHORT = {"sampler": "mh", "chains": 4, "warmup": 20, "draws": 100, "seed": 1}
FLAGS = " ".join(f"--{name} {value}" for name, value in SHORT.items())
SCRIPT = f"""
import mcmc_mpi as mm
from fit import model
print("top level", flush=True)
try:
    mm.sample(model, workers=2, output="fit.h5", checkpoint=0.1, **{SHORT})
except mm.Interrupted as stop:
    print(stop.result.complete)
    raise
"""
ALLOCATION = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOBID": "7",
    "SLURM_NODELIST": "localhost",
    "SLURM_TASKS_PER_NODE": "1",
    "SLURM_STEP_NUM_TASKS": "1",
    "HYDRA_LAUNCHER": "slurm",
}


@pytest.fixture
def marked(tmp_path):
    """An environment by which all of a job's processes and temporary files can be found."""
    (tmp_path / "tmp").mkdir()
    return {"TMPDIR": str(tmp_path / "tmp"), "MARK": str(tmp_path)}


def processes_with(marked):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("MARK") == marked["MARK"]:
                found.append(process)
    return found


def shared_memory_of(processes):
    found = set()
    for process in processes:
        with contextlib.suppress(psutil.Error):
            found |= {one.path for one in process.memory_maps() if one.path.startswith("/dev/shm")}
    return found


def plain_run(folder):
    namespace = {}
    exec((folder / "fit.py").read_text(), namespace)
    return mm.sample(namespace["model"], **SHORT)


def test_a_closure_with_data_gives_the_same_draws_and_prints_here(capsys):
    lock, shift = threading.Lock(), 2.0

    def load():
        with lock:  # The loader is not copied.
            return {"centre": np.arange(3.0)}

    def log_likelihood(x, data):
        print("called")
        return -0.5 * np.sum((x - shift - data.centre) ** 2), x.sum()

    model = mm.Model(log_likelihood, BOX, data=load, derived={"total": ()})
    options = SHORT | {"initial": np.eye(4, 3)}
    result = mm.sample(model, workers=2, **options)
    shown = capsys.readouterr()
    assert "4 chains on 2 ranks" in shown.err
    assert shown.out.count("called") >= result.evaluations
    assert_same_run(result, mm.sample(model, workers=1, **options))


def test_an_external_program_gives_the_same_draws_and_leaves_nothing(tmp_path):
    def read(folder, x):
        return -(float((folder / "stdout.txt").read_text()) ** 2)

    (tmp_path / "template").mkdir()
    program = mm.External(["echo", "{{a}}"], tmp_path / "template", read, scratch=tmp_path / "work")
    model, options = mm.Model(program, {"a": (-5, 5)}), SHORT | {"draws": 10}
    before = psutil.Process().children(recursive=True)
    result = mm.sample(model, workers=2, **options)
    assert set(psutil.Process().children(recursive=True)) <= set(before)
    assert not os.listdir(tmp_path / "work")
    assert_same_run(result, mm.sample(model, **options))


def test_a_compiled_model_that_froze_another_value_is_refused(tmp_path):
    namespace = {"centre": 1.0}
    function = numba.njit(eval("lambda x: -(x[0] - centre) ** 2", namespace))
    function(np.zeros(3))
    namespace["centre"] = 5.0
    with pytest.raises(mm.InputError, match=r"its copy gives a log-likelihood of .* of its own"):
        mm.sample(mm.Model(function, BOX), workers=2, output=tmp_path / "fit.h5")
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_be_copied_is_refused():
    lock = threading.Lock()
    with pytest.raises(mm.InputError, match=r"cannot be copied: .*lock.* file of its own"):
        mm.sample(mm.Model(lambda x: float(lock.locked()), BOX), workers=2)


def test_a_failure_comes_back_as_a_model_error():
    with pytest.raises(mm.ModelError, match=r"(?s)failed in chain .*ZeroDivisionError"):
        mm.sample(mm.Model(lambda x: 1 / 0, BOX), workers=2, quiet=True)


@pytest.mark.parametrize("workers", [0, -1, 2.5, True, "many", 10**6])
def test_bad_values_are_refused(workers):
    with pytest.raises(mm.InputError, match="--workers"):
        mm.sample(mm.Model(gaussian, BOX), workers=workers)


def test_other_ranks_are_refused(tmp_path):
    with pytest.raises(mm.InputError, match="comm="):
        mm.sample(mm.Model(gaussian, BOX), workers=2, comm=object())
    assert run(tmp_path, "--workers 2", status=2, ranks=2).stderr.count("its own ranks") == 1


def test_the_command_stays_on_this_node_and_saves_at_ctrl_c(tmp_path, marked):
    write_model(tmp_path, 'assert PAUSE or os.environ["SLURM_JOB_ID"] == "7"')
    command, env = f"fit.py {FLAGS} --checkpoint 0.1", marked | {"PAUSE": "0.05"}
    with started(tmp_path, f"{command} --workers 2", env=env) as process:
        wait_for(lambda: evaluations_in(tmp_path / "fit.h5"))
        process.send_signal(signal.SIGINT)
        assert "stopped by SIGINT: saved in fit.h5" in finish(process).stderr
    assert process.returncode == 75
    assert not processes_with(marked)
    for name in "srun", "ssh", "mpiexec":  # All that PATH offers, and none of them works.
        (tmp_path / name).symlink_to("/bin/false")
    done = run(tmp_path, f"{command} --workers 3", env=ALLOCATION | {"PATH": str(tmp_path)})
    assert "on 3 ranks" in done.stderr and "ess_bulk" in done.stdout
    write_model(tmp_path)
    assert_same_run(tmp_path / "fit.h5", plain_run(tmp_path))


def test_a_script_without_a_guard_saves_at_sigterm(tmp_path, marked):
    write_model(tmp_path)
    (tmp_path / "script.py").write_text(SCRIPT)
    with started(tmp_path, "", env=marked | {"PAUSE": "0.05"}, program=["script.py"]) as process:
        wait_for(lambda: evaluations_in(tmp_path / "fit.h5"))
        process.terminate()
        done = finish(process)
    assert (done.returncode, done.stdout) == (75, "top level\nFalse\n")
    assert "stopped by SIGTERM: saved in fit.h5" in done.stderr
    assert not processes_with(marked)


@pytest.mark.parametrize("moment", ["starting", "running", "stuck"])
def test_a_killed_caller_leaves_nothing(tmp_path, marked, moment):
    write_model(tmp_path)
    with started(tmp_path, "", env=marked | {"PAUSE": "0.05"}, program=["-c", SCRIPT]) as process:
        if moment == "starting":
            wait_for(lambda: len(processes_with(marked)) > 5)
        else:
            wait_for(lambda: evaluations_in(tmp_path / "fit.h5"))
        members = processes_with(marked)
        segments = shared_memory_of(members)
        if moment == "stuck":
            next(one for one in members if "local_rank" in str(one.cmdline()[3:4])).suspend()
        process.kill()
        wait_for(lambda: not processes_with(marked))
    assert not os.listdir(marked["TMPDIR"])
    assert not any(map(os.path.exists, segments))
    if moment == "running":
        run(tmp_path, f"fit.py {FLAGS}")
        assert_same_run(tmp_path / "fit.h5", plain_run(tmp_path))


def test_a_batch_of_cases_gives_the_same_table(tmp_path):
    (tmp_path / "net.bif").write_text(
        "network n {} variable a { type discrete [2] { no, yes }; }"
        "probability (a) { table 0.25, 0.75; }"
    )
    (tmp_path / "cases.csv").write_text("a\nno\nyes\n")
    command = "bn batch net.bif cases.csv"
    assert run(tmp_path, f"{command} --workers 2").stdout == run(tmp_path, command).stdout != ""
