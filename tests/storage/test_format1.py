"""Files of format 1 open, resume and extend."""

import pickle

import h5py
import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.storage.recovery import recover
from tests.storage.released import MODEL, OPTIONS, unpack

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


@pytest.mark.parametrize("sampler", SAMPLERS)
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
