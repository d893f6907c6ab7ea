"""The scripts of jobs/ under a real SLURM. scripts/test-slurm starts these tests."""

import copy
import os
import pty
import subprocess
import sys
import time

import pytest

import mcmc_mpi as mm
from tests.support import (
    PATIENCE,
    ROOT,
    assert_same_run,
    evaluations_in,
    run,
    wait_for,
    write_model,
)

RUN = "fit.py --sampler ram --chains 8 --warmup 100 --draws 300 --seed 1"
COMMAND = f"{sys.executable} -m mcmc_mpi"
LAUNCHERS = ["srun --mpi=pmi2", "mpiexec"]


def slurm(command, **options):
    return subprocess.run(
        command.split(), capture_output=True, text=True, check=True, **options
    ).stdout


class Job:
    def __init__(self, folder, script, arguments, launcher=LAUNCHERS[0], size="-N1 -n3", pause=0):
        env = os.environ | {"LAUNCHER": launcher, "PAUSE": str(pause)}
        self.log = folder / ("log-%a" if "--array" in size else "log")
        submit = f"sbatch --parsable -o {self.log} {size} {ROOT}/jobs/{script}.sbatch {arguments}"
        self.id = slurm(submit, cwd=ROOT if script == "scaling" else folder, env=env).strip()

    def task(self, index):
        task = copy.copy(self)
        task.id, task.log = f"{self.id}_{index}", self.log.with_name(f"log-{index}")
        return task

    def field(self, name):
        pairs = (word.partition("=") for word in slurm(f"scontrol show job {self.id}").split())
        return next(value for key, _, value in pairs if key == name)

    def wait(self):
        def ended():
            if self.field("JobState") == "PENDING" and self.field("Restarts") != "0":
                time.sleep(
                    2
                )  # Skips the hold after a requeue; any sooner, the node refuses the job.
                subprocess.run(["scontrol", "update", f"jobid={self.id}", "StartTime=now"])
            return self.field("JobState") not in ("PENDING", "RUNNING", "COMPLETING", "REQUEUED")

        wait_for(ended)
        return self.field("JobState")


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path)
    run(tmp_path, f"{RUN} -o whole.h5")
    return tmp_path


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("script", "size"), [("one-node", "-n3"), ("many-nodes", "-N1 --ntasks-per-node=3")]
)
def test_a_job_gives_the_draws_of_one_process(folder, script, size, launcher):
    job = Job(folder, script, RUN, launcher, size)
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert "on 3 ranks" in job.log.read_text()
    assert_same_run(folder / "whole.h5", folder / "fit.h5")


def test_the_wrong_launcher_is_refused_once(folder):
    job = Job(folder, "one-node", RUN, "srun --mpi=none")
    assert job.wait() == "FAILED" and not (folder / "fit.h5").exists()
    assert job.log.read_text().count("launcher does not match") == 1


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_job_requeues_itself_until_done_despite_overwrite(folder, launcher):
    job = Job(folder, "requeue", f"{RUN} --overwrite --max-time 10", launcher, pause=0.01)
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert job.field("Restarts") != "0" and "resuming at step" in job.log.read_text()
    assert_same_run(folder / "whole.h5", folder / "fit.h5")


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("order", ["scancel", "scontrol requeue"])
def test_an_order_from_outside_loses_nothing(folder, launcher, order):
    job = Job(folder, "requeue", RUN, launcher, pause=0.01)
    wait_for(lambda: evaluations_in(folder / "fit.h5") > 0)
    slurm(f"{order} {job.id}")
    assert job.wait() == ("CANCELLED" if order == "scancel" else "COMPLETED"), job.log.read_text()
    assert mm.load(folder / "fit.h5").complete == (order != "scancel")
    assert "saved in fit.h5" in job.log.read_text()
    run(folder, RUN)
    assert_same_run(folder / "whole.h5", folder / "fit.h5")


def test_a_killed_rank_ends_the_job(tmp_path):
    write_model(tmp_path, "if os.environ['SLURM_PROCID'] == '1': os.kill(os.getpid(), 9)")
    model = (tmp_path / "fit.py").read_text()
    (tmp_path / "fit.py").write_text(model + "model.isolate = False")
    assert Job(tmp_path, "one-node", RUN + " --schedule static").wait() == "FAILED"


def test_the_scaling_study(tmp_path):
    job = Job(tmp_path, "scaling", f"--ranks 2 --repeats 1 -o {tmp_path}", size="-n2")
    assert job.wait() == "COMPLETED", job.log.read_text()
    assert len(list(tmp_path.glob("figure-*.png"))) == 11


@pytest.mark.parametrize("script", ["one-node", "many-nodes"])
def test_each_task_of_an_array_has_its_own_time_and_file(folder, script):
    array = Job(
        folder, script, f"{RUN} -o fit-%a.h5", size="-N1 --ntasks-per-node=1 -n1 --array=0-2"
    )
    for index in range(3):
        assert array.task(index).wait() == "COMPLETED", array.task(index).log.read_text()
        assert_same_run(folder / "whole.h5", folder / f"fit-{index}.h5")


def test_a_task_of_an_array_requeues_only_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    # The last task has the array's own number. It is stopped once, while the first one runs.
    hold = """
    if os.environ["SLURM_ARRAY_TASK_ID"] == "0":
        open("holding", "w").close()
        while not os.path.exists("go"): time.sleep(0.1)
    elif "SLURM_RESTART_COUNT" not in os.environ:
        while not os.path.exists("holding"): time.sleep(0.1)
        os.kill(os.getppid(), 10)
        time.sleep(3600)
    """
    write_model(tmp_path, hold)
    array = Job(tmp_path, "requeue", f"{RUN} -o fit-%a.h5", size="-n1 --array=0-1")
    assert array.task(1).wait() == "COMPLETED", array.task(1).log.read_text()
    (tmp_path / "go").touch()
    assert array.task(0).wait() == "COMPLETED"
    assert [array.task(index).field("Restarts") for index in (0, 1)] == ["0", "1"]


def in_step(folder, options, script):
    command = ["srun", *options.split(), "bash", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_separate_commands_in_a_step_each_do_their_work(folder, mpi):
    done = in_step(folder, f"-n2 --mpi={mpi}", f"{COMMAND} export whole.h5 out$SLURM_PROCID.csv")
    assert done.returncode == 0 and len(list(folder.glob("out?.csv"))) == 2
    done = in_step(folder, f"-n3 --mpi={mpi}", f"exec {COMMAND} summary whole.h5")
    assert done.stdout.count("ess_bulk") == 1

    separate = f"{COMMAND} {RUN} -o fit$SLURM_PROCID.h5"
    done = in_step(folder, f"-n2 --mpi={mpi}", separate)
    assert done.returncode == 2 and "MCMC_MPI_ALONE=1" in done.stderr
    assert in_step(folder, f"-n2 --mpi={mpi}", f"MCMC_MPI_ALONE=1 {separate}").returncode == 0
    assert_same_run(folder / "fit0.h5", folder / "fit1.h5")


def test_one_task_runs_under_another_librarys_launcher(folder):
    if "pmix" not in slurm("srun --mpi=list"):
        pytest.skip("this SLURM has no PMIx")
    done = in_step(folder, "-n1 --mpi=pmix", f"{COMMAND} {RUN}")
    assert done.returncode == 0, done.stderr
    assert_same_run(folder / "whole.h5", folder / "fit.h5")


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_a_command_at_the_prompt_of_a_step_runs_alone_unless_launched(folder, mpi):
    launchers = ["", "mpiexec -launcher fork -n 3", "srun --overlap --mpi=pmi2 -n3"]
    lines = [
        f"{how} {COMMAND} {RUN} -o {i}.h5 2>{i}.log </dev/null" for i, how in enumerate(launchers)
    ]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, ("; ".join([*lines, "exit"]) + "\n").encode())
    shell = ["srun", "-n3", f"--mpi={mpi}", "--pty", "bash", "--norc"]
    subprocess.run(shell, cwd=folder, stdin=terminal, stdout=terminal, timeout=PATIENCE)
    os.close(keyboard)
    os.close(terminal)
    for i, ranks in enumerate([1, 3, 3]):
        assert f"on {ranks} rank" in (folder / f"{i}.log").read_text()
        assert_same_run(folder / "whole.h5", folder / f"{i}.h5")


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    "inner", ["mpiexec", "mpiexec -launcher fork", "srun --overlap --mpi=pmi2"]
)
def test_a_model_can_start_a_job_of_its_own(tmp_path, launcher, inner):
    (tmp_path / "size.py").write_text("from mpi4py import MPI; assert MPI.COMM_WORLD.size == 2")
    write_model(tmp_path, f"assert os.system('timeout 30 {inner} -n 2 python size.py') == 0")
    arguments = "fit.py --sampler mh --chains 2 --warmup 0 --draws 1"
    job = Job(tmp_path, "one-node", arguments, launcher, size="-n2")
    assert job.wait() == "COMPLETED", job.log.read_text()
