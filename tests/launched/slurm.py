"""The scripts of jobs/ under a real SLURM. scripts/test-slurm starts these tests."""

import os
import subprocess
import time

import pytest

import mcmc_mpi as mm
from tests.support import ROOT, assert_same_run, evaluations_in, run, wait_for, write_model

RUN = "fit.py --sampler ram --chains 8 --warmup 100 --draws 300 --seed 1"
LAUNCHERS = ["srun --mpi=pmi2", "mpiexec"]


def slurm(command, **options):
    return subprocess.run(
        command.split(), capture_output=True, text=True, check=True, **options
    ).stdout


class Job:
    def __init__(self, folder, script, arguments, launcher=LAUNCHERS[0], size="-N1 -n3", pause=0):
        env = os.environ | {"LAUNCHER": launcher, "PAUSE": str(pause)}
        self.log = folder / "log"
        submit = f"sbatch --parsable -o {self.log} {size} {ROOT}/jobs/{script}.sbatch {arguments}"
        self.id = slurm(submit, cwd=ROOT if script == "scaling" else folder, env=env).strip()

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
