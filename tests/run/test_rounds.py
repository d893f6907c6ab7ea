"""Rounds without steps, and learning again after draws were kept."""

import errno
import os
import pickle
import signal
import time

import arviz as az
import h5py
import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS
from mcmc_mpi.samplers.contract import Round
from mcmc_mpi.storage import building
from mcmc_mpi.storage.reader import Stored
from tests.run.restless import BATCH, ENTRY, MODEL, OPTIONS, VISITS, Restless
from tests.storage import released
from tests.support import BOX, ROOT, assert_same_run, gaussian, run, stop_every

DRAWS = 60


@pytest.fixture(autouse=True)
def restless(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "restless", ENTRY)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.h5"


def sample(model=MODEL, **options):
    return mm.sample(model, **OPTIONS | {"draws": DRAWS} | options)


def test_earlier_draws_leave_the_result_and_stay_in_the_file(path, monkeypatch):
    result = sample(output=path)
    monkeypatch.setattr(Restless, "unkept", ())
    plain = sample(thin=1, draws=1000)  # The same steps, all kept after the first 10.
    status = Stored.open(path).status
    last = status.warmup_steps - 10
    np.testing.assert_array_equal(result.draws, plain.draws[:, last + 1 :: 2][:, :DRAWS])
    early = result.warmup_draws
    assert early.shape[1] > 20 and plain.warmup_draws.shape == (4, 0, 3)
    np.testing.assert_array_equal(early[:, :10], plain.draws[:, 1:20:2])
    assert np.isin(early[:, -1], plain.draws[:, 20:last]).all()
    np.testing.assert_array_equal(result.warmup("twice"), 2 * early)
    np.testing.assert_array_equal(result.warmup("twice[1]"), 2 * early[..., 1])
    np.testing.assert_allclose(result.warmup("lp"), -(early**2).sum(2) / 2 - 3 * np.log(20))
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["warmup_posterior/b"], early[..., 1])
        np.testing.assert_array_equal(file["warmup_sample_stats/lp"], result.warmup("lp"))
    assert az.from_netcdf(path).warmup_posterior["a"].dims == ("chain", "draw")
    assert status.proposals.calls <= 4 * 2 * DRAWS and status.in_search.calls
    (note,) = [note for note in result.summary()["notes"] if "warm-up" in note]
    assert f"{early.shape[1]} earlier draws" in note and "warmup_posterior" in note
    assert_same_run(result, pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize("single_calls", [False, True])
def test_many_interruptions_change_nothing(path, monkeypatch, single_calls):
    whole = sample()
    monkeypatch.setattr("mcmc_mpi.run.jobs.block_length", lambda _: 8)
    monkeypatch.setattr("mcmc_mpi.run.dispatch.Dispatcher.slowness", lambda _: 2 * single_calls)
    stop_every(monkeypatch, 97 if single_calls else 41)
    set_aside = set()
    for _ in range(200):
        try:
            result = sample(output=path)
            break
        except mm.Interrupted as stop:
            early = stop.result.warmup_draws
            np.testing.assert_array_equal(early, whole.warmup_draws[:, : early.shape[1]])
            set_aside.add(early.shape[1])
    assert_same_run(whole, result)
    assert len(set_aside) == 3


def test_a_failure_while_draws_are_set_aside_loses_none(path, monkeypatch):
    def add_warmup(file, medium, header, draws, poll):
        if draws.length:
            raise OSError(errno.ENOSPC, "No space left")
        return {}

    with monkeypatch.context() as patch, pytest.raises(mm.RunError, match="No space"):
        patch.setattr(building, "add_warmup", add_warmup)
        sample(output=path)
    kept, whole = mm.load(path).draws, sample()
    assert kept.size
    np.testing.assert_array_equal(kept, whole.warmup_draws[:, : kept.shape[1]])
    assert_same_run(whole, sample(output=path))


def test_extending_gives_the_same_as_one_go(path):
    assert not sample(output=path, draws=3).warmup_draws.size
    assert_same_run(sample(output=path), sample())
    converged = sample(output=path, draws=None, ess=400)
    assert converged.converged
    assert_same_run(converged, sample(draws=None, ess=400))


def test_a_migrated_run_can_learn_again(tmp_path, monkeypatch):
    monkeypatch.setitem(SAMPLERS, "dream", ENTRY)
    monkeypatch.setattr(Restless, "unkept", (12,))
    path = released.unpack(tmp_path, "dream", "finished")
    old, options = mm.load(path).draws, released.OPTIONS | {"sampler": "dream", "draws": 400}
    result = mm.sample(released.MODEL, output=path, **options)
    np.testing.assert_array_equal(result.warmup_draws[:, :40], old)
    assert result.draws.shape[1] == 400 and np.isfinite(result.draws).all()
    assert result.summary()["warmup"] > 100 + result.warmup_draws.shape[1]


def test_endless_rounds_without_calls_are_saved_and_can_be_stopped(path, monkeypatch):
    deadline = time.monotonic() + 20

    def adapt(*_):
        assert time.monotonic() < deadline
        if path.exists():
            os.kill(os.getpid(), signal.SIGTERM)
        return Round(0, keep=False)

    monkeypatch.setattr(Restless, "adapt", adapt)
    monkeypatch.setattr("mcmc_mpi.run.unsaved._WORTH_A_WRITE", np.inf)
    with pytest.raises(mm.Interrupted):
        sample(output=path, checkpoint=0.1)


def test_calls_lost_in_a_search_do_not_distort(path, monkeypatch):
    def search(self, visit, evaluate):
        evaluate(np.full((2 * BATCH, 3), 9.99))
        return ()

    monkeypatch.setattr(Restless, "search", search)
    monkeypatch.setattr(Restless, "unkept", ())
    model = mm.Model(lambda x: np.nan if x[0] == 9.99 else gaussian(x), BOX)
    result = sample(model, output=path)
    status = Stored.open(path).status
    assert status.after_warmup.nans == status.after_warmup.calls - status.proposals.calls
    assert status.after_warmup.nans >= 3 * VISITS * 2 * BATCH
    assert not any("calls after warm-up" in warning for warning in result.warnings)


def test_damage_to_earlier_draws_is_found_and_the_rest_recovered(path):
    whole = pickle.loads(pickle.dumps(sample(output=path)))
    with h5py.File(path) as file:
        dataset = file["warmup_posterior/a"]
        offset, lost = dataset.id.get_chunk_info(0).byte_offset, dataset.chunks[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"damage")
    with pytest.raises(mm.InputError, match="warm-up draws 0 to"):
        mm.load(path)
    found = mm.recover(path, path.with_name("mended.h5"))
    assert (found.lost_draws, found.lost_warmup_draws, found.resumable) == (0, lost, True)
    mended = mm.load(found.path)
    np.testing.assert_array_equal(mended.draws, whole.draws)
    np.testing.assert_array_equal(mended.warmup_draws, whole.warmup_draws[:, lost:])


def test_ranks_give_the_same_draws(path):
    script = f"""
import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS
from tests.run.restless import ENTRY, MODEL, OPTIONS
SAMPLERS["restless"] = ENTRY
mm.sample(MODEL, draws={DRAWS}, output="fit.h5", **OPTIONS)
"""
    path.with_name("script.py").write_text(script)
    run(path.parent, "", ranks=2, env={"PYTHONPATH": str(ROOT)}, program=("script.py",))
    assert_same_run(path, sample())
