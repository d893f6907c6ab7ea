"""Commands and environments under a launcher, and the job scripts with a stand-in for squeue."""

import os
import subprocess
import sys

import pytest

import mcmc_mpi as mm
from mcmc_mpi.cli.main import main
from mcmc_mpi.parallel import launcher
from tests.support import BOX, MPIEXEC, PATIENCE, ROOT, gaussian, run, started

COMMAND = f"{sys.executable} -m mcmc_mpi"
RANK = "${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"
TINY = "--sampler mh --warmup 0 --draws 2"
NETWORK = "variable a { type discrete [2] { x, y }; } probability (a) { table 0.25, 0.75; }"
SETTINGS = {
    "OMPI_MCA_btl_base_verbose": "0",
    "OMPI_MCA_orte_launch_agent": "orted",
    "OMPI_MCA_orte_base_help_aggregate": "0",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_CC": "gcc",
    "OPAL_PREFIX": "/usr",
    "PRTE_MCA_plm_base_verbose": "0",
    "PMIX_MCA_gds": "hash",
    "PMI_DEBUG": "0",
    "MPIR_CVAR_ASYNC_PROGRESS": "0",
    "HYDRA_LAUNCHER": "fork",
    "SLURM_MPI_TYPE": "pmi2",
}


@pytest.fixture
def folder(tmp_path):
    model, path = mm.Model(gaussian, BOX), tmp_path / "fit.h5"
    mm.sample(model, sampler="mh", warmup=0, draws=2, output=path, quiet=True)
    (tmp_path / "net.bif").write_text(f"network n {{}} {NETWORK}")
    return tmp_path


def on_two_ranks(folder, script):
    command = [MPIEXEC, "-n", "2", "bash", "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize(
    "arguments",
    [
        f"export fit.h5 out{RANK}",
        f"bn query net.bif >out{RANK}",
        f"summary fit.h5 > >(cat >out{RANK})",
    ],
    ids=["arguments", "redirection", "pipe"],
)
def test_separate_commands_each_do_their_work(folder, arguments):
    assert on_two_ranks(folder, f"exec {COMMAND} {arguments}").returncode == 0
    assert (folder / "out0").read_text() == (folder / "out1").read_text() != ""


def test_a_command_on_a_later_rank_only_reports_its_failure(folder):
    done = on_two_ranks(folder, f"[ {RANK} = 0 ] || {COMMAND} bn query absent.bif")
    assert done.returncode == 2 and "absent.bif" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("bn query net.bif", 0, "0.75"),
        ("run --help", 0, "usage:"),
        ("export", 2, "error:"),
        ("--chains 0", 2, "error:"),
    ],
)
def test_one_command_on_every_rank_prints_once(folder, arguments, status, words):
    done = run(folder, arguments, status, ranks=3)
    assert (done.stdout + done.stderr).count(words) == 1


@pytest.mark.parametrize(
    "script",
    [
        f"{COMMAND} {TINY} -o new{RANK}.h5",
        f"mkdir {RANK}; cd {RANK}; {COMMAND} {TINY} -o new.h5",
        f"{COMMAND} --chains $((1 - {RANK})) -o new.h5",
        f"{COMMAND} bn batch net.bif cases.csv -o new{RANK}.csv",
        f"{COMMAND} bn batch net.bif cases.csv >out{RANK}",
        f"touch in{RANK}; {COMMAND} bn batch net.bif /dev/stdin <in{RANK}",
    ],
    ids=["arguments", "folders", "one is invalid", "batch", "outputs", "inputs"],
)
def test_separate_runs_are_refused(folder, script):
    done = on_two_ranks(folder, f"{script}; echo status $?")
    assert done.stdout.count("status 2") == 2 and "MCMC_MPI_ALONE=1" in done.stderr
    assert not list(folder.rglob("new*"))


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_waits_for_absent_ones_names_the_way_round(tmp_path, absent):
    script = "import mcmc_mpi.parallel.connection as c, os\n"
    script += f"if c.launcher.launched_rank() == {absent}: os.execlp('sleep', 'sleep', '60')\n"
    script += "import time; time.sleep(1)\nc._SLOW_START = 0.1\nc.connect()"
    with started(tmp_path, "", ranks=2, program=["-c", script]) as process:
        assert any("MCMC_MPI_ALONE=1" in line for line in process.stderr)


def test_a_batch_with_one_output_may_have_a_log_for_each_rank(folder):
    (folder / "cases.csv").write_text("a\nx\n")
    done = on_two_ranks(folder, f"{COMMAND} bn batch net.bif cases.csv -o out.csv >log{RANK}")
    assert done.returncode == 0 and (folder / "out.csv").read_text().endswith("1.0,0.0\n")


def test_parameter_names_in_an_ascii_locale(tmp_path):
    model = "import mcmc_mpi as mm\nmodel = mm.Model(lambda x: 0.0, {'θ': (0, 1)})"
    (tmp_path / "m.py").write_text(model, encoding="utf-8")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "θ" in run(tmp_path, "m.py --sampler mh --draws 50 -o é.h5", env=env).stdout
    assert "θ" in run(tmp_path, "summary é.h5", env=env).stdout
    assert run(tmp_path, "plot é.h5 --names θ --kind trace", env=env).stdout == "é.png\n"


def test_separate_runs_that_are_told_to_run_alone_do(folder):
    done = on_two_ranks(folder, f"MCMC_MPI_ALONE=1 {COMMAND} {TINY} --seed {RANK} -o {RANK}.h5")
    assert done.returncode == 0, done.stderr
    assert [mm.load(folder / f"{rank}.h5").seed for rank in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("variables", "launched"),
    [
        ("SLURM_PROCID=0 SLURM_NTASKS=4", False),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", False),
        ("SLURM_STEP_NUM_TASKS=4 PMI_SIZE=4 OMPI_COMM_WORLD_SIZE=1", False),
        ("SLURM_STEP_NUM_TASKS=4 MCMC_MPI_ALONE=1", False),
        ("SLURM_STEP_NUM_TASKS=4 MCMC_MPI_ALONE=0", True),
        ("SLURM_STEP_NUM_TASKS=1 PMI_SIZE=2 PMI_RANK=0", True),
        ("SLURM_STEP_NUM_TASKS=1 PMI_ID=0", True),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=prterun-7@1", True),
    ],
)
def test_a_lone_process_needs_no_mpi(monkeypatch, variables, launched):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    assert launcher.is_launched() == launched


CHILD = f"""
import os, subprocess, sys
from mcmc_mpi.parallel.launcher import forget_launcher
forget_launcher()
subprocess.run("env >env.txt", shell=True)
probe = "from mpi4py import MPI; print('size', MPI.COMM_WORLD.size, end='.', flush=True)"
for launcher in [], [{MPIEXEC!r}, "-n", "2"]:
    subprocess.run([*launcher, sys.executable, "-c", probe], stdin=subprocess.DEVNULL, check=True)
"""
PARENT = """
import subprocess, sys
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 2:
    subprocess.run([sys.executable, "child.py"], check=True)
"""


def test_a_child_keeps_the_users_settings_and_can_start_its_own_job(tmp_path):
    (tmp_path / "child.py").write_text(CHILD)
    (tmp_path / "parent.py").write_text(PARENT)
    env = {name: value for name, value in SETTINGS.items() if name != "OPAL_PREFIX"}
    done = run(tmp_path, "", ranks=3, program=["parent.py"], env=env)
    assert (done.stdout.count("1."), done.stdout.count("2.")) == (1, 2), done.stdout
    seen = (tmp_path / "env.txt").read_text().splitlines()
    assert {f"{name}={value}" for name, value in env.items()} <= set(seen)


@pytest.mark.parametrize("launched", [True, False])
def test_only_a_launchers_variables_are_forgotten(monkeypatch, launched):
    ambiguous = {"OMPI_MCA_ess": "pmi", "SLURM_PROCID": "0"}
    for name, value in (SETTINGS | ambiguous).items():
        monkeypatch.setenv(name, value)
    if launched:
        os.putenv("PMIX_RANK", "0")  # In C only, as MPI_Init does.
    launcher.forget_launcher()
    seen = subprocess.check_output(["env"], text=True).splitlines()
    seen = {line.partition("=")[0] for line in seen}
    assert seen >= SETTINGS.keys() and "PMIX_RANK" not in seen
    assert seen & ambiguous.keys() == (set() if launched else ambiguous.keys())


def test_a_task_of_an_array_fills_in_its_number(folder, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "7")
    assert main(["export", str(folder / "fit.h5"), str(folder / "draws-%a.csv")]) == 0
    assert (folder / "draws-7.csv").exists()


@pytest.mark.parametrize("script", ["one-node", "many-nodes", "requeue"])
def test_a_job_script_passes_on_its_own_time_if_that_is_one(tmp_path, script):
    (tmp_path / "squeue").write_text('#!/bin/sh\nprintf "112 9:99\\n12 $LEFT\\n13 9:99\\n"')
    (tmp_path / "squeue").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "12", "LAUNCHER": "echo"}
    times = ["0:10", "59:00", "2-00:00:00"]
    for left in [*times, "UNLIMITED", "NOT_SET", "INVALID", "0:00", ""]:
        command = ["bash", ROOT / f"jobs/{script}.sbatch", "fit.py"]
        words = subprocess.check_output(command, env=env | {"LEFT": left}, text=True)
        assert words.partition("--max-time ")[2] == (f"{left} fit.py\n" if left in times else "")


def test_a_task_of_an_array_never_overwrites_a_siblings_run(tmp_path, monkeypatch):
    def overwrite(array, job):
        monkeypatch.setenv("SLURM_ARRAY_JOB_ID", str(array))
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        options = {"sampler": "mh", "draws": 2, "output": tmp_path / "fit.h5", "overwrite": True}
        return mm.sample(mm.Model(gaussian, BOX), seed=job, **options).seed

    assert overwrite(10, 11) == overwrite(10, 11) == 11
    with pytest.raises(mm.InputError, match="another task of this array"):
        overwrite(10, 12)
    assert overwrite(20, 21) == 21
