"""Runs the product as a user does, in processes of its own."""

import contextlib
import itertools
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil

import mcmc_mpi as mm

ROOT = Path(__file__).parents[1]
MPIEXEC = os.environ.get("MPIEXEC") or str(Path(sys.executable).with_name("mpiexec"))
OPEN_MPI = "MPIEXEC" in os.environ
PATIENCE = 180
BOX = dict.fromkeys("abc", (-10, 10))

# Environment variables steer it, so that a run can be disturbed without changing the model.
MODEL = """
import os, time
import numpy as np
import mcmc_mpi as mm

PAUSE = float(os.environ.get("PAUSE", 0))

def log_likelihood(x, data):
    if PAUSE:
        time.sleep(PAUSE)
    {extra}
    return -0.5 * float(np.sum((x - data.centre) ** 2)), x[0] * x[1]

model = mm.Model(
    log_likelihood,
    dict.fromkeys("abc", (-10, 10)),
    data=lambda: {{"centre": np.array([1.0, 2.0, 3.0])}},
    derived={{"product": ()}},
)
"""


def gaussian(x):
    return -0.5 * float(x @ x)


def write_model(folder, extra="pass", name="fit.py"):
    extra = textwrap.indent(textwrap.dedent(extra), "    ").strip()
    (folder / name).write_text(MODEL.format(extra=extra))


@contextlib.contextmanager
def started(folder, arguments, ranks=0, env=None, program=("-m", "mcmc_mpi")):
    command = [MPIEXEC, "-n", str(ranks)] * bool(ranks) + [sys.executable, *program]
    with subprocess.Popen(
        command + arguments.split(),
        cwd=folder,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def family(process):
    with contextlib.suppress(psutil.Error):
        if process.poll() is None:
            top = psutil.Process(process.pid)
            return [top, *top.children(recursive=True)]
    return []


def kill_tree(process):
    for member in family(process):
        with contextlib.suppress(psutil.Error):
            member.kill()


def finish(process):
    out, err = process.communicate(timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(folder, arguments, status=0, **options):
    with started(folder, arguments, **options) as process:
        done = finish(process)
    assert done.returncode == status, done.stderr
    return done


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def stop_every(monkeypatch, looks):
    counter = itertools.count(1)

    def look(self):
        if next(counter) % looks == 0:
            raise mm.Interrupted("stopped by the test")

    monkeypatch.setattr("mcmc_mpi.run.dispatch.Dispatcher.raise_if_stopped", look)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def evaluations_in(path):
    if not path.exists():
        return 0
    with mm.load(path) as result:
        return result.evaluations


def assert_same_run(one, other):
    one, other = (mm.load(r) if isinstance(r, Path) else r for r in (one, other))
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], strict=True)
        np.testing.assert_array_equal(one.warmup(name), other.warmup(name), strict=True)
    assert np.isfinite(one.draws).all()
    assert one.evaluations == other.evaluations
    assert one.log_evidence == other.log_evidence
