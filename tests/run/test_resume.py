"""Resuming, extending and refusing, in one process."""

import errno
import itertools
import os
import signal
import time

import arviz as az
import numba
import numpy as np
import posteriors
import pytest
import xarray as xr

import mcmc_mpi as mm
from mcmc_mpi.run import stopping
from mcmc_mpi.samplers import SAMPLERS, sampler_class
from mcmc_mpi.storage import layout, writer
from tests.support import BOX, assert_same_run, gaussian, stop_every

SHORT = {"sampler": "ram", "chains": 5, "warmup": 50, "draws": 100, "seed": 1, "quiet": True}
MODEL = mm.Model(gaussian, BOX)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.h5"


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_many_interruptions_change_nothing(sampler, path, monkeypatch):
    model = mm.Model(lambda x: (gaussian(x), 2 * x), BOX, derived={"twice": 3}, noisy=True)
    options = SHORT | {"sampler": sampler, "warmup": 150, "thin": 3}
    whole = mm.sample(model, **options)
    # Short jobs and a short ring leave the chains at different steps, and wrap often.
    monkeypatch.setattr("mcmc_mpi.parallel.dealing.LONGEST_JOB", 1e-3)
    monkeypatch.setattr("mcmc_mpi.run.jobs.block_length", lambda _: 8)
    # A search looks once for each of its batches, also where the journal has them all.
    stop_every(monkeypatch, 37 if sampler == "tempering" else 23)
    partial = []
    for _ in range(2000):
        try:
            result = mm.sample(model, output=path, **options)
            break
        except mm.Interrupted as stop:
            assert not stop.result.complete and not stop.result.converged
            partial.append(stop.result.draws)
            stop.result.close()
    assert_same_run(whole, result)
    assert partial[0].size == 0 < partial[-1].size
    for draws in partial:
        np.testing.assert_array_equal(draws, whole.draws[:, : draws.shape[1]])


def test_stops_and_ranks_change_nothing_where_auto_has_much_to_learn(path, monkeypatch):
    """Its warm-up takes as long as it needs, with climbs, profiles and curved emulators."""
    model = posteriors.measured_groups(2, 1.0).model
    options = {"draws": 300, "seed": 1, "quiet": True}
    whole, stops = mm.sample(model, **options), 0
    assert whole.statistics["emulator_share"] > 0
    assert_same_run(whole, mm.sample(model, workers=2, **options))
    while True:
        stop_every(monkeypatch, 20 + 30 * stops)  # Ever later, to get past the longest search.
        try:
            resumed = mm.sample(model, output=path, **options)
            break
        except mm.Interrupted as stop:
            stop.result.close()
            stops += 1
    assert stops > 2
    assert_same_run(whole, resumed)


def test_ctrl_c_saves_and_unwritten_draws_are_nan(path):
    calls = itertools.count()

    def function(x):
        if next(calls) == 20_000:
            os.kill(os.getpid(), signal.SIGINT)
        return gaussian(x)

    usual = signal.getsignal(signal.SIGINT)
    with pytest.raises(mm.Interrupted, match="SIGINT") as stop:
        mm.sample(mm.Model(function, BOX), output=path, **SHORT | {"draws": 500_000})
    assert signal.getsignal(signal.SIGINT) is usual
    kept = stop.value.result["a"]
    seen = az.from_netcdf(path).posterior["a"].values
    np.testing.assert_array_equal(seen[:, : kept.shape[1]], kept)
    assert kept.size and np.isnan(seen[:, -1000:]).all() and not (seen == 0).any()


def test_a_finished_run_is_left_alone_and_more_draws_extend_it(path):
    mm.sample(MODEL, output=path, **SHORT)
    before = path.read_bytes()
    again = mm.sample(MODEL, output=path, **SHORT | {"seed": None})
    assert path.read_bytes() == before and again.seed == 1
    assert mm.sample(MODEL, output=path, **SHORT | {"draws": 10}).draws.shape == (5, 100, 3)
    with xr.open_dataset(path, group="posterior") as reader:  # Holds HDF5's own lock.
        longer = mm.sample(MODEL, output=path, schedule="static", **SHORT | {"draws": 250})
        assert reader["a"].dims == ("chain", "draw")
    assert_same_run(longer, mm.sample(MODEL, **SHORT | {"draws": 250}))
    assert os.listdir(path.parent) == ["fit.h5"]


def test_a_run_in_memory_outgrows_its_room(path):
    options = SHORT | {"draws": None, "ess": 20_000}
    model = mm.Model(numba.njit(lambda x: -np.sum(x * x)), BOX)
    assert_same_run(mm.sample(model, **options), mm.sample(model, output=path, **options))


def test_a_larger_ess_extends_to_the_same_end(path):
    options = SHORT | {"draws": None, "warmup": 500}
    first = mm.sample(MODEL, output=path, ess=500, **options)
    assert first.converged
    longer = mm.sample(MODEL, output=path, ess=3000, **options)
    assert_same_run(longer, mm.sample(MODEL, ess=3000, **options))
    assert az.ess(az.from_netcdf(path)).to_array().min() >= 3000


def with_data(value):
    return mm.Model(lambda x, data: gaussian(x), BOX, data={"rain": np.array([1, value])})


@pytest.mark.parametrize(
    ("model", "change", "words"),
    [
        (with_data(2), {"thin": 2}, "--thin was 1 and is now 2"),
        (with_data(2), {"seed": 2}, "--seed was 1"),
        (with_data(2), {"chains": 6}, "--chains was 5"),
        (with_data(2), {"sampler": "mh"}, "--sampler was ram"),
        (with_data(2), {"initial": [0, 0, 0]}, "--initial was unset"),
        (with_data(3), {}, "data 'rain' changed"),
        (mm.Model(gaussian, BOX | {"c": (-9, 9)}), {}, "prior of c"),
        (mm.Model(gaussian, BOX | {"d": (-9, 9)}), {}, "nothing for 'd'"),
        (mm.Model(lambda x, _: 1.001 * gaussian(x), BOX, data=with_data(2).data), {}, "noisy=True"),
        (
            mm.Model(lambda x, _: gaussian(x) / int(x[0] > 0), BOX, data=with_data(2).data),
            {},
            "now fails",
        ),
        (mm.Model(lambda x, _: 1 / 0, BOX, data=with_data(2).data), {}, "now fails"),
    ],
)
def test_a_different_run_is_named_and_refused(path, model, change, words):
    mm.sample(with_data(2), output=path, **SHORT)
    before = path.read_bytes()
    with pytest.raises(mm.InputError, match=words):
        mm.sample(model, output=path, **SHORT | {"draws": 200} | change)
    assert path.read_bytes() == before


def test_a_noisy_model_resumes(path):
    model = mm.Model(lambda x: gaussian(x) + np.random.default_rng().normal(), BOX, noisy=True)
    first = mm.sample(model, output=path, **SHORT).draws
    longer = mm.sample(model, output=path, **SHORT | {"draws": 150}).draws
    np.testing.assert_array_equal(longer[:, :100], first)


def test_a_run_that_an_exception_ended_goes_on_with_reject(path):
    model = mm.Model(lambda x: gaussian(x) if x[0] < 4 else 1 / 0, BOX)
    options = SHORT | {"sampler": "mh", "scale": 0.5, "draws": 3000, "initial": [0, 0, 0]}
    with pytest.raises(mm.ModelError):
        mm.sample(model, output=path, **options)
    assert mm.load(path).evaluations > 0
    resumed = mm.sample(model, output=path, on_error="reject", **options)
    assert_same_run(resumed, mm.sample(model, on_error="reject", **options))


def test_a_model_that_failed_at_its_starts_may_be_mended(path):
    with pytest.raises(mm.ModelError):
        mm.sample(mm.Model(lambda x: 1 / int(x[0] > 0), BOX), output=path, **SHORT)
    assert not mm.load(path).complete
    mended = mm.sample(MODEL, output=path, **SHORT | {"seed": None})
    assert_same_run(mended, mm.sample(MODEL, **SHORT))


def test_other_files_are_replaced_only_with_overwrite_and_a_good_start(path):
    path.write_text("field notes")
    with pytest.raises(mm.InputError, match="--overwrite"):
        mm.sample(MODEL, output=path, **SHORT)
    with pytest.raises(mm.InputError, match="no start"):
        mm.sample(mm.Model(lambda x: np.nan, BOX), output=path, overwrite=True, **SHORT)
    assert path.read_text() == "field notes"
    assert mm.sample(MODEL, output=path, overwrite=True, **SHORT).complete


def test_a_requeued_job_resumes_its_own_file_despite_overwrite(path, monkeypatch):
    def seed_after(job, restarts):
        monkeypatch.setenv("SLURM_JOB_ID", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", restarts)
        return mm.sample(MODEL, output=path, overwrite=True, **SHORT | {"seed": None}).seed

    assert seed_after("7", "0") == seed_after("7", "1") != seed_after("8", "1")


def test_a_full_disk_is_a_resumable_error(path, monkeypatch):
    def lay_out(file, header, observed, capacity, warmup):
        if capacity > 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        layout.lay_out(file, header, observed, capacity, warmup)

    options = SHORT | {"draws": 400}
    with monkeypatch.context() as patch:
        patch.setattr(writer, "lay_out", lay_out)
        patch.setattr(stopping, "_FIRST_ROOM", 5000)
        with pytest.raises(mm.RunError, match="No space left"):
            mm.sample(MODEL, output=path, **options)
    assert os.listdir(path.parent) == ["fit.h5"] and mm.load(path).draws.shape == (5, 50, 3)
    assert_same_run(mm.sample(MODEL, output=path, **options), mm.sample(MODEL, **options))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_signal_cuts_adapting_short_and_leaves_no_trace(sampler, path, monkeypatch):
    options = SHORT | {"sampler": sampler, "warmup": 150}
    whole, kind = mm.sample(MODEL, **options), sampler_class(sampler)
    adapt = kind.adapt

    def interrupted(*arguments):
        adapt(*arguments)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(3600)

    with monkeypatch.context() as patch, pytest.raises(mm.Interrupted, match="SIGTERM"):
        patch.setattr("mcmc_mpi.run.loop._LARGE_STATE", 0)
        patch.setattr(kind, "adapt", interrupted)
        mm.sample(MODEL, output=path, **options)
    assert_same_run(whole, mm.sample(MODEL, output=path, **options))
