"""The model's process, from scripts and commands of their own: pytest has threads."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import mcmc_mpi as mm
from tests import support
from tests.support import finish, run, started, wait_for

PRELUDE = """
import ctypes, multiprocessing, os, sys, threading, time
import numpy as np
import mcmc_mpi as mm

BOX = dict.fromkeys("abc", (-10, 10))
TINY = dict(sampler="mh", chains=4, scale=2, warmup=0, draws=6, seed=1, initial=[0, 0, 0])

def cut(x):
    return -np.inf if x[0] > 1 else -0.5 * x @ x

def check(function, expected=cut, **options):
    model = function if isinstance(function, mm.Model) else mm.Model(function, BOX)
    result = mm.sample(model, **TINY, **options)
    exact = mm.sample(mm.Model(expected, BOX, isolate=False), **TINY)
    assert result is None or (result.draws == exact.draws).all()
"""
A_THREAD = "threading.Thread(target=time.sleep, args=[3600], daemon=True).start()"
NO_FORK_AFTER_MPI = """
def forbid():
    if "mpi4py.MPI" in sys.modules and sys.modules["mpi4py.MPI"].Is_initialized():
        os.kill(os.getpid(), 9)
os.register_at_fork(before=forbid)
"""
OPENMP = """
#include <omp.h>
int team(void) { int n = 0;
#pragma omp parallel reduction(+ : n)
n++; return n; }
"""


def script(folder, *parts, status=0, **options):
    text = PRELUDE + "\n".join(map(textwrap.dedent, parts))
    (folder / "script.py").write_text(text)
    return run(folder, "", status, program=["script.py"], **options)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_openmp_that_ran_before_the_fork_runs_after_it(tmp_path):
    (tmp_path / "team.c").write_text(OPENMP)
    build = ["gcc", "-fopenmp", "-shared", "-fPIC", "team.c", "-o", "team.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    model = """
        library = ctypes.CDLL("./team.so")
        assert library.team() == 2
        check(lambda x: cut(x) * library.team() / 2, timeout=20)
    """
    script(tmp_path, model, env={"OMP_NUM_THREADS": "2"})


def test_a_models_own_processes_can_be_terminated(tmp_path):
    model = """
        def function(x):
            helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=[3600])
            helper.start()
            helper.terminate()
            helper.join()
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(cut, [x])

        TINY["draws"] = 2
        check(mm.Model(function, BOX, isolate=False))
        check(mm.Model(function, BOX, isolate=True))
    """
    script(tmp_path, model, A_THREAD, "check(mm.Model(function, BOX, isolate=True))")


@pytest.mark.parametrize("leave", ["ctypes.CDLL(None).exit(0)", "os._exit(0)"])
def test_an_exit_is_a_failed_call_or_else_an_error(tmp_path, leave):
    model = f"""
        function = lambda x: {leave} if x[0] > 1 else cut(x)
        check(function, on_error="reject", output="fit.h5")
        print("rejected", flush=True)
        check(function)
    """
    done = script(tmp_path, model, status=1)
    assert done.stdout == "rejected\n" and mm.load(tmp_path / "fit.h5").complete
    assert "ended the process, as Fortran's STOP does, at a=" in done.stderr


@pytest.mark.parametrize("ranks", [0, 2])
def test_an_exit_at_import_is_an_error(tmp_path, ranks):
    text = "import os, ctypes\nif os.environ.get('PMI_RANK') != '0': ctypes.CDLL(None).exit(0)\n"
    (tmp_path / "fit.py").write_text(text + "from mcmc_mpi.examples.banana import model")
    with started(tmp_path, "fit.py", ranks=ranks) as process:
        done = finish(process)
    assert done.returncode != 0 and "ended the process" in done.stderr


def test_no_rank_forks_once_mpi_has_started(tmp_path):
    model = """
        def closure():
            centre = np.zeros(3)
            return lambda x, data: os._exit(0) if x[0] > 1 else cut(x - centre - data.shift)

        for _ in range(2):  # The first run starts MPI.
            check(mm.Model(closure(), BOX, data={"shift": np.zeros(3)}), on_error="reject")
    """
    assert "note: the model runs" not in script(tmp_path, NO_FORK_AFTER_MPI, model, ranks=2).stderr


@pytest.mark.parametrize("level", ["funneled", "multiple", None])
def test_a_model_that_calls_mpi_does_so_where_that_is_allowed(tmp_path, level):
    start = f"import mpi4py; mpi4py.rc.thread_level = {level!r}; from mpi4py import MPI"
    model = f"""
        def function(x):
            from mpi4py import MPI
            assert MPI.Is_thread_main() or MPI.Query_thread() == MPI.THREAD_MULTIPLE
            return MPI.COMM_SELF.allreduce(cut(x))

        check(mm.Model(function, BOX, isolate={None if level else False}))
    """
    script(tmp_path, start if level else "", model, ranks=2)


def test_a_copy_has_what_was_set_in_a_module_or_else_is_not_used(tmp_path):
    (tmp_path / "settings.py").write_text("edge = 9\nclass Hidden: scale = 1.0")
    model = """
        import settings
        settings.edge = 1
        def function(x):
            return -np.inf if x[0] > settings.edge else -0.5 * x @ x * settings.Hidden.scale

        check(function, timeout=20)
        print("copied", file=sys.stderr)
        settings.Hidden.scale, TINY["initial"] = 3.0, [0, 0, 1]
        check(function, function, on_error="reject")
        check(function, timeout=20)
    """
    before, after = script(tmp_path, A_THREAD, model, status=2).stderr.split("copied")
    assert "note: the model runs" not in before and "note: the model runs" in after
    assert "needs a process of its own" in after and "its copy gives" in after


def test_a_copy_keeps_views_logs_libraries_and_settings(tmp_path):
    model = """
        import warnings
        warnings.simplefilter("error", RuntimeWarning)
        sys.setrecursionlimit(5000)
        log, rates, libm = open("log", "w"), np.zeros((2, 4), order="F"), ctypes.CDLL("libm.so.6")
        free, modf = rates[1, :0:-1], libm.modf
        libm.fabs.argtypes, libm.fabs.restype = [ctypes.c_double], ctypes.c_double
        modf.argtypes = [ctypes.c_double, np.ctypeslib.ndpointer(float, 1, flags="C")]
        libm.frexp.argtypes = [ctypes.c_double, ctypes.POINTER(ctypes.c_int)]

        def function(x):
            assert sys.getrecursionlimit() == 5000 and libm.fabs(-2) == 2
            free[:] = x
            modf(1.5, rates[0].copy())
            print(os.getpid(), file=log, flush=True)
            try:
                return -0.5 * x @ rates[1, :0:-1] + 0 * np.sqrt(1 - x[0])
            except RuntimeWarning:
                return -np.inf

        check(function, timeout=20)
    """
    script(tmp_path, A_THREAD, model)
    assert len(set((tmp_path / "log").read_text().split())) == 2


def test_a_noisy_model_is_not_copied_where_that_could_change_it(tmp_path):
    model = "check(mm.Model(lambda x: cut(x) * bool(ctypes), BOX, noisy=True), timeout=20)"
    assert "cannot be checked" in script(tmp_path, A_THREAD, model, status=2).stderr


def test_numbas_parallel_loops_run_in_the_models_process(tmp_path):
    model = """
        import numba

        @numba.njit(parallel=True)
        def function(x):
            out = np.empty(len(x))
            for i in numba.prange(len(x)):
                out[i] = -np.inf if x[i, 0] > 1 else -0.5 * np.sum(x[i] ** 2)
            return out

        for _ in range(2):
            check(mm.Model(function, BOX, vectorized=True), on_error="reject")
    """
    script(tmp_path, model, ranks=2)
    script(tmp_path, model)


def test_a_copy_is_loaded_once_however_often_it_crashes(tmp_path):
    (tmp_path / "library.py").write_text("open('imports', 'a').write('.')")
    model = """
        import library
        check(lambda x: os._exit(0) if x[0] > 1 and library else cut(x), on_error="reject")
    """
    script(tmp_path, A_THREAD, model)
    assert (tmp_path / "imports").read_text() == ".."


def test_a_file_whose_model_cannot_be_copied_is_imported_again(tmp_path):
    model = """
        from concurrent.futures import ThreadPoolExecutor
        os.chdir("sim")
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()
        model = mm.Model(lambda x: os._exit(0) if x[0] > 1 else pool.submit(cut, x).result(), BOX)
    """
    (tmp_path / "sim").mkdir()
    (tmp_path / "fit.py").write_text(PRELUDE + textwrap.dedent(model))
    (tmp_path / "starts.csv").write_text("a,b,c\n0.999,0,0")
    options = "--chains 1 --initial starts.csv --scale 0.1 --warmup 0 --draws 5 --seed 1"
    run(tmp_path, f"fit.py --sampler mh {options} --on-error reject")
    assert mm.load(tmp_path / "fit.h5").summary()["failures"] > 0


def test_time_spent_suspended_is_not_the_models(tmp_path):
    support.write_model(tmp_path, "open('called', 'w'); time.sleep(0.3); time.sleep(0.3)")
    arguments = "fit.py --sampler mh --chains 1 --warmup 0 --draws 1 --timeout 1.5"
    with started(tmp_path, arguments) as process:
        wait_for((tmp_path / "called").exists)
        members = support.family(process)
        for member in members:
            member.suspend()
        time.sleep(2)
        for member in members:
            member.resume()
        assert finish(process).returncode == 0


EXTERNAL = """
    program = mm.External(["sh", "go", "{{a}}"], "template", lambda _, x: cut(x), scratch="tmp")
    check(program, on_error="reject")
"""


def template(folder, commands):
    (folder / "template").mkdir()
    (folder / "template" / "go").write_text(textwrap.dedent(commands))


def test_a_programs_helpers_end_with_its_call(tmp_path):
    commands = f"""
        for pid in $(cat {tmp_path}/pids); do kill -0 $pid && exit 1; done
        sleep 3600 & echo $! > {tmp_path}/pids
        setsid sleep 3600 & echo $! >> {tmp_path}/pids
    """
    template(tmp_path, commands)
    (tmp_path / "pids").touch()
    script(tmp_path, EXTERNAL)
    assert not any(support.is_alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_a_daemon_does_not_outlive_a_killed_rank(tmp_path):
    daemon = "setsid sh -c 'echo $$ > new; mv new pid; exec sleep 3600' &"
    support.write_model(tmp_path, f"os.system({daemon!r}); time.sleep(3600)")
    with started(tmp_path, "fit.py") as process:
        wait_for((tmp_path / "pid").exists)
        process.send_signal(signal.SIGKILL)
        wait_for(lambda: not support.is_alive(int((tmp_path / "pid").read_text())))


def test_a_read_only_folder_that_a_program_leaves_is_no_obstacle(tmp_path):
    commands = """
        mkdir -p out/inner && touch out/inner/file && chmod 0 out/inner && chmod 500 out . || exit 1
        case $1 in [1-9]*) exit 2;; esac
    """
    template(tmp_path, commands)
    (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(EXTERNAL))
    # Permissions bind root only without these capabilities.
    bound = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    subprocess.run([*bound, sys.executable, "script.py"], cwd=tmp_path, check=True)
    assert not os.listdir(tmp_path / "tmp") and list(tmp_path.glob("failed-runs/*/out/inner/file"))
