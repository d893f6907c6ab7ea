"""Files of format 1 open, resume and extend."""

import itertools
import pickle

import h5py
import numpy as np
import pytest
from exact import LIMIT, mean_error

import mcmc_mpi as mm
from mcmc_mpi.storage.recovery import recover
from tests.storage.released import MODEL, OPTIONS, unpack
from tests.support import assert_same_run, stop_every

SAMPLERS = ["auto", "ram", "mh", "dream", "tempering"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_an_old_file_opens_whole_and_is_left_alone(tmp_path, sampler):
    path = unpack(tmp_path, sampler, "finished")
    before = path.read_bytes()
    result = mm.sample(MODEL, sampler=sampler, output=path, **OPTIONS)
    assert path.read_bytes() == before and result.complete
    with h5py.File(path) as file:
        for name in "a", "b", "flow":
            np.testing.assert_array_equal(result[name], file["posterior"][name], strict=True)
        np.testing.assert_array_equal(result["lp"], file["sample_stats/lp"])
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary()


@pytest.mark.parametrize("sampler", ["ram", "mh"])
def test_an_old_file_resumes_and_extends_with_the_same_draws(tmp_path, sampler):
    finished, unfinished = (unpack(tmp_path, sampler, s) for s in ("finished", "unfinished"))
    whole, options = mm.load(finished).draws, OPTIONS | {"sampler": sampler}
    resumed = mm.sample(MODEL, output=unfinished, **options).draws
    np.testing.assert_array_equal(resumed[:, :20], whole[:, :20])
    np.testing.assert_allclose(resumed, whole, rtol=1e-8)  # Another processor may round otherwise.
    one, other = (
        mm.sample(MODEL, output=path, **options | {"draws": 60}) for path in (finished, unfinished)
    )
    np.testing.assert_array_equal(one.draws[:, :40], whole)
    np.testing.assert_allclose(one.draws, other.draws, rtol=1e-8)
    with h5py.File(finished) as file:
        assert file.attrs["mcmc_mpi_format"] == 2
        assert file["observed_data/flow"][()].tolist() == [1, 2]


@pytest.mark.parametrize("stage", ["finished", "unfinished"])
@pytest.mark.parametrize("sampler", ["auto", "dream", "tempering"])
def test_the_other_samplers_keep_their_draws_and_learn_again(tmp_path, sampler, stage):
    path = unpack(tmp_path, sampler, stage)
    with mm.load(path) as old:
        stored, calls = {name: old[name] for name in old}, old.evaluations
    result = mm.sample(MODEL, sampler=sampler, output=path, **OPTIONS | {"draws": 3_000})
    for name, values in stored.items():
        np.testing.assert_array_equal(result[name][:, : values.shape[1]], values)
    assert result.complete and result.evaluations > calls and result.draws.shape[1] == 3_000
    assert result.summary()["warmup"] == 2 * OPTIONS["warmup"]
    new = result.draws[:, 40:]
    assert max(mean_error(new[..., j] ** k, k - 1) for j in (0, 1) for k in (1, 2)) < LIMIT
    np.testing.assert_array_equal(result["flow"], result["a"][..., None] + [1, 2])


@pytest.mark.parametrize("sampler", ["auto", "dream", "tempering"])
def test_a_migration_can_be_stopped_anywhere(tmp_path, sampler, monkeypatch):
    (tmp_path / "whole").mkdir()
    options = OPTIONS | {"sampler": sampler, "draws": 200}
    whole = mm.sample(MODEL, output=unpack(tmp_path / "whole", sampler, "unfinished"), **options)
    path, stops = unpack(tmp_path, sampler, "unfinished"), 0
    monkeypatch.setattr("mcmc_mpi.parallel.dealing.LONGEST_JOB", 1e-4)
    for looks in itertools.count(1, 2):
        stop_every(monkeypatch, looks)
        try:
            result = mm.sample(MODEL, output=path, **options)
            break
        except mm.Interrupted:
            stops += 1
            with mm.load(path) as part:
                assert part.draws.shape[1] >= 20
                np.testing.assert_array_equal(part.draws, whole.draws[:, : part.draws.shape[1]])
    assert stops > 5
    assert_same_run(whole, result)


def test_an_old_run_that_needs_no_more_draws_is_not_warmed_up_again(tmp_path):
    path = unpack(tmp_path, "auto", "finished")
    with mm.load(path) as old:
        before = old.evaluations, old.statistics, old.draws.tolist()
    result = mm.sample(MODEL, output=path, **OPTIONS | {"draws": 30})
    assert (result.evaluations, result.statistics, result.draws.tolist()) == before
    assert mm.sample(MODEL, output=path, **OPTIONS | {"draws": 50}).draws.shape[1] == 50


@pytest.mark.parametrize("mark", [b"TREE", b"GCOL", b'"chains"', b'"complete"', b'"attempt"'])
def test_damage_that_leaves_nonsense_is_refused(tmp_path, mark):
    path = unpack(tmp_path, "ram", "finished")
    path.write_bytes(path.read_bytes().replace(mark, mark.swapcase()))
    with pytest.raises(mm.InputError, match="damaged"):
        mm.load(path).summary()


def test_a_heap_that_would_hang_hdf5_is_refused(tmp_path):
    path = unpack(tmp_path, "ram", "finished")
    data = path.read_bytes()
    first = data.index(b"GCOL") + 16
    path.write_bytes(data[:first] + bytes(16) + data[first + 16 :])
    with pytest.raises(mm.InputError, match="HDF5 structure"):
        mm.load(path)


def test_recover_copies_an_old_file_unchecked(tmp_path):
    path = unpack(tmp_path, "ram", "unfinished")
    found = recover(path, tmp_path / "new.h5")
    assert (found.draws, found.lost_draws, found.resumable, found.checked) == (20, 0, True, False)
    one, other = (mm.sample(MODEL, sampler="ram", output=p, **OPTIONS) for p in (path, found.path))
    np.testing.assert_array_equal(one.draws, other.draws)


@pytest.mark.parametrize("stage", ["finished", "unfinished"])
def test_recover_saves_the_draws_of_an_old_file_that_is_cut_short(tmp_path, stage):
    path = unpack(tmp_path, "ram", stage)
    draws = mm.load(path).draws
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(mm.InputError, match="damaged"):
        mm.load(path)
    np.testing.assert_array_equal(mm.load(recover(path, tmp_path / "new.h5").path).draws, draws)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(mm.InputError, match=r"nothing can be recovered.*cut short"):
        recover(path, tmp_path / "none.h5")


def test_recover_blames_an_output_name_that_is_too_long(tmp_path):
    with pytest.raises(mm.InputError, match=r"cannot write .*xxx: File name too long"):
        recover(unpack(tmp_path, "ram", "finished"), tmp_path / ("x" * 300))
