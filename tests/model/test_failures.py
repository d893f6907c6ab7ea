"""Models that return NaN, raise, crash or hang, and external programs."""

import ctypes
import itertools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.examples import cooling
from mcmc_mpi.run.ledger import Ledger
from mcmc_mpi.samplers import SAMPLERS
from tests.support import BOX, assert_same_run, is_alive

SHORT = {"sampler": "mh", "scale": 1, "warmup": 0, "seed": 1, "quiet": True, "initial": [0, 0, 0]}
TINY = SHORT | {"chains": 2, "draws": 7}


def cut(x):
    return -np.inf if x[0] > 1 else -0.5 * np.sum(x * x)


def raising(x):
    if x[0] > 1:
        raise ValueError("too far")
    return -0.5 * np.sum(x * x)


def raising_batch(x):
    return np.array([raising(row) for row in x])


def nan(x):
    return np.nan if x[0] > 1 else -0.5 * np.sum(x * x)


KINDS = {
    "plain": lambda: mm.Model(raising, BOX),
    "compiled": lambda: mm.Model(numba.njit(raising), BOX),
    "vectorised": lambda: mm.Model(raising_batch, BOX, vectorized=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_exception_stops_the_run_or_counts_as_zero_density(kind):
    model = KINDS[kind]()
    with pytest.raises(mm.ModelError, match=r"(?s)in chain \d+ at a=[1-9].*ValueError: too far"):
        mm.sample(model, draws=200, **SHORT)
    result = mm.sample(model, draws=200, on_error="reject", **SHORT)
    np.testing.assert_array_equal(
        result.draws, mm.sample(mm.Model(cut, BOX), draws=200, **SHORT).draws
    )
    assert any("too far" in warning and "could distort" in warning for warning in result.warnings)


@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit])
def test_nan_is_zero_density_and_bars_convergence(wrap):
    result = mm.sample(mm.Model(wrap(nan), BOX), draws=3000, **SHORT)
    exact = mm.sample(mm.Model(cut, BOX), draws=3000, **SHORT)
    np.testing.assert_array_equal(result.draws, exact.draws)
    assert exact.converged and not result.converged
    assert any("NaN" in warning and "a=" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (lambda: time.sleep(3600), "longer than --timeout"),
        (lambda: ctypes.PyDLL(None).sleep(3600), "longer than --timeout"),  # Holds the GIL.
        (lambda: os._exit(7), "status 7"),
        (lambda: os.kill(os.getpid(), 9), "signal 9"),
        (lambda: sys.exit("gave up"), "gave up"),
    ],
)
def test_a_hang_or_a_crash_is_a_failure(mishap, words):
    model = mm.Model(lambda x: mishap() if x[0] > 1 else cut(x), BOX)
    result = mm.sample(model, timeout=0.3, on_error="reject", **TINY)
    np.testing.assert_array_equal(result.draws, mm.sample(mm.Model(cut, BOX), **TINY).draws)
    assert any(words in warning for warning in result.warnings)


def test_calls_before_a_crash_are_not_repeated(tmp_path):
    calls = itertools.count(1)  # Starts again in each new child.

    def function(x):
        with (tmp_path / "calls").open("a") as log:
            log.write(".")
        return os._exit(1) if next(calls) == 25 else cut(x)

    model = mm.Model(function, BOX, isolate=True)
    result = mm.sample(model, on_error="reject", **TINY | {"draws": 100})
    assert result.evaluations == len((tmp_path / "calls").read_text()) == 202
    assert result.summary()["failures"] == 202 // 25


def test_compiling_does_not_count_against_the_timeout():
    helper = numba.njit(lambda x: np.sort(x).sum() + np.median(x))
    assert mm.sample(mm.Model(lambda x: 0 * helper(x), BOX), timeout=0.4, **TINY).complete


def test_a_model_that_needs_its_own_threads_stays_in_its_process():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        model = mm.Model(lambda x: pool.submit(cut, x).result(timeout=30), BOX)
        assert mm.sample(model, max_time=600, **TINY).complete


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_model_that_slows_down_is_still_saved(sampler, monkeypatch):
    options = {
        "sampler": sampler,
        "chains": 40,
        "warmup": 60,
        "draws": 60,
        "seed": 1,
        "quiet": True,
    }
    whole = mm.sample(mm.Model(cut, BOX), **options)
    monkeypatch.setattr("mcmc_mpi.run.stepper.OVERDUE", 0)  # Every job ends after its first step.
    parts = []
    enter = Ledger.enter
    monkeypatch.setattr(
        Ledger, "enter", lambda *given: parts.extend(given[2].done) or enter(*given)
    )
    assert_same_run(whole, mm.sample(mm.Model(cut, BOX), **options))
    assert max(part.end - part.step for part in parts if part.work) == 1


def test_a_timeout_ends_compiled_code():
    @numba.njit
    def endless(x):
        total = 0.0
        while x[0] > 1 and total < 2:
            total = np.sin(total + 1)
        return total

    with pytest.raises(mm.ModelError, match=r"(?s)a=[1-9].*--timeout"):
        mm.sample(mm.Model(endless, BOX), timeout=0.3, **TINY)


def test_a_timeout_ends_a_child_program(tmp_path):
    def function(x):
        program = subprocess.Popen(["sleep", "3600"])
        (tmp_path / "pid").write_text(str(program.pid))
        program.wait()

    with pytest.raises(mm.ModelError, match="--timeout"):
        mm.sample(mm.Model(function, BOX), timeout=0.5, **TINY)
    assert not is_alive(int((tmp_path / "pid").read_text()))


def program(folder, script, text="{{a}} {{ b }} {{c:.17e}}\r\n", **options):
    template = folder / "my template"
    template.mkdir(exist_ok=True)
    (template / "in.txt").write_bytes(text.encode())
    (template / "go").write_text(f"#!/bin/sh\n{script}\n")
    (template / "go").chmod(0o555)

    def read(folder, x):
        assert (folder / "stdout.txt").read_text().endswith("$HOME; *\n")
        return cut(np.array((folder / "in.txt").read_text().split(), float))

    options |= {"inputs": "in.txt", "scratch": folder / "scratch", "failures": folder / "failed"}
    return mm.Model(mm.External(["./go", "{{a}}", "$HOME; *"], template, read, **options), BOX)


@pytest.mark.parametrize("mishap", ["exit 3", "sleep 3600"])
def test_a_program_gets_exact_values_and_its_failures_are_kept(tmp_path, mishap):
    script = f'case $1 in [1-9]*) echo diverged >&2; {mishap};; esac; echo "$2"'
    result = mm.sample(program(tmp_path, script), on_error="reject", timeout=1, **TINY)
    np.testing.assert_array_equal(result.draws, mm.sample(mm.Model(cut, BOX), **TINY).draws)
    kept = list((tmp_path / "failed").iterdir())
    assert kept and all((folder / "stderr.txt").read_text() == "diverged\n" for folder in kept)
    assert any(f"failed in {len(kept)} of" in warning for warning in result.warnings)
    assert not list((tmp_path / "scratch").iterdir())


def test_a_misspelt_placeholder_is_refused(tmp_path):
    with pytest.raises(
        mm.InputError, match=r"in\.txt: there is no parameter 'aa': did you mean 'a'"
    ):
        program(tmp_path, "", text="{{aa}}")


def test_the_example_program_computes_its_law():
    data = type("Data", (), cooling.load())
    _, temperature = cooling.model.log_likelihood(np.array([80, 20, 0.1]), data)
    np.testing.assert_allclose(temperature, 20 + 60 * np.exp(-0.1 * np.arange(24)))
    result = mm.sample(cooling.model, sampler="mh", chains=2, warmup=0, draws=5, quiet=True)
    assert result["temperature"].shape == (2, 5, 24)
