"""A damaged file is refused by name, and its sound part is recovered."""

import shutil

import h5py
import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.cli.main import main
from mcmc_mpi.run.dispatch import Dispatcher
from mcmc_mpi.storage import reader
from mcmc_mpi.storage.recovery import recover
from tests.storage import released
from tests.storage.released import MODEL
from tests.support import assert_same_run

OPTIONS = released.OPTIONS | {"sampler": "ram", "draws": 300}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return mm.sample(MODEL, output=tmp_path_factory.mktemp("whole") / "fit.h5", **OPTIONS)


@pytest.fixture
def path(whole, tmp_path):
    return shutil.copy(whole.path, tmp_path / "fit.h5")


@pytest.fixture
def unfinished(tmp_path, monkeypatch):
    """Stopped with some chains ahead of others."""

    def look(dispatcher):
        kept = dispatcher._ledger.kept()
        if kept.max() > kept.min() >= 150:
            raise mm.Interrupted("stopped by the test")

    with monkeypatch.context() as patch, pytest.raises(mm.Interrupted):
        patch.setattr("mcmc_mpi.parallel.dealing.LONGEST_JOB", 1e-5)
        patch.setattr(Dispatcher, "raise_if_stopped", look)
        mm.sample(MODEL, output=tmp_path / "fit.h5", **OPTIONS)
    return tmp_path / "fit.h5"


def flip(path, offset, bit=0):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def place(path, name, draw=None, slot=0):
    """Where a dataset's slot lies, or its first value at a draw, according to HDF5."""
    with h5py.File(path) as file:
        dataset = file[name]
        if draw is None:
            return dataset.id.get_offset() + slot * dataset.nbytes // 2
        within = draw % dataset.chunks[1]
        corner = (0, draw - within) + (0,) * (dataset.ndim - 2)
        return dataset.id.get_chunk_info_by_coord(corner).byte_offset + 8 * within


def slot_in_use(path):
    with h5py.File(path) as file:
        return int(file["run/commits"][()]) % 2


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("run/index", "index"),
        ("run/index_copy", "index"),
        ("run/commits_check", "count of saves"),
        ("run/seal", "checksums"),
        ("run/status", "status"),
        ("run/state", "sampler's state"),
        ("observed_data/flow", "observed data of 'flow'"),
        ("posterior/draw", "HDF5 structure"),
    ],
)
def test_each_part_is_named_and_recovered(whole, path, name, words):
    slotted = name in ("run/seal", "run/status", "run/state")
    flip(path, place(path, name, slot=slot_in_use(path) if slotted else 0) + 3)
    with pytest.raises(mm.InputError, match=f"damaged in .*{words}.*mcmc-mpi recover"):
        mm.load(path)
    found = recover(path, path.with_name("new.h5"))
    assert (found.draws, found.lost_draws, found.resumable) == (300, 0, True)
    assert found.lost_observed == ["flow"] * ("observed" in name)
    assert_same_run(whole, found.path)
    longer = OPTIONS | {"draws": 320}
    assert_same_run(mm.sample(MODEL, output=found.path, **longer), mm.sample(MODEL, **longer))


def test_no_flip_changes_an_answer(whole, path):
    data, refused = path.read_bytes(), 0
    # Most of a small file is the status's padding.
    used = np.flatnonzero(np.convolve(np.frombuffer(data, np.uint8), np.ones(17), "same"))
    for offset in np.random.default_rng(0).choice(used, 300).tolist():
        flip(path, offset, offset % 8)
        try:
            with mm.load(path) as result:
                assert result._stored.status == whole._stored.status
                assert_same_run(whole, result)
        except mm.InputError as error:
            assert "damaged" in str(error)
            refused += 1
        flip(path, offset, offset % 8)
    assert refused > 250


@pytest.mark.parametrize("command", ["summary {}", "plot {}", "export {} {}.csv"])
def test_commands_refuse_in_one_line(path, capsys, command):
    flip(path, place(path, "posterior/flow", 70))
    assert main(command.format(path, path).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "draws 64 to 127 of 'flow'" in line and list(path.parent.iterdir()) == [path]


def test_a_large_file_is_checked_as_it_is_read_and_before_a_resume(whole, path, monkeypatch):
    monkeypatch.setattr(reader, "CHECKED_AT_ONCE", 0)
    flip(path, place(path, "posterior/flow", 299))
    result, before = mm.load(path), path.read_bytes()
    np.testing.assert_array_equal(result.draws, whole.draws)
    for use in lambda: result["flow"], lambda: mm.sample(MODEL, output=path, **OPTIONS):
        with pytest.raises(mm.InputError, match="draws 256 to 299 of 'flow'"):
            use()
    assert path.read_bytes() == before


def test_draws_on_both_sides_of_damage_are_kept_and_the_run_goes_on(path, capsys):
    flip(path, place(path, "posterior/a", 70))
    new = path.with_name("new.h5")
    assert main(["recover", str(path), str(new)]) == 0
    assert "236 of 300 draws" in capsys.readouterr().out and not mm.load(new).complete
    resumed, longer = mm.sample(MODEL, output=new, **OPTIONS), OPTIONS | {"draws": 364}
    undisturbed = mm.sample(MODEL, **longer)
    np.testing.assert_array_equal(resumed.draws, np.delete(undisturbed.draws, range(64, 128), 1))
    assert resumed.statistics == undisturbed.statistics
    assert "64 draws a chain were lost" in resumed.summary()["notes"][0]


def test_a_file_cut_short_keeps_its_early_draws(whole, path):
    data = path.read_bytes()
    path.write_bytes(data[: place(path, "posterior/a", 200)])
    with pytest.raises(mm.InputError, match="damaged in its length"):
        mm.load(path)
    found = recover(path, path.with_name("new.h5"))
    np.testing.assert_array_equal(mm.load(found.path).draws, whole.draws[:, :192])
    assert mm.sample(MODEL, output=found.path, **OPTIONS).complete
    for length in 0, 7, 3000, 20_000:
        path.write_bytes(data[:length])
        for use in mm.load, lambda path: recover(path, path.with_name("none.h5")):
            with pytest.raises(mm.InputError, match=r"damaged|nothing can be recovered"):
                use(path)


def test_lost_first_pages_cost_no_draws(whole, path):
    path.write_bytes(bytes(8192) + path.read_bytes()[8192:])
    with pytest.raises(mm.InputError, match="mcmc-mpi recover"):
        mm.load(path)
    assert_same_run(whole, recover(path, path.with_name("new.h5")).path)


def test_without_a_state_the_draws_are_kept_and_a_resume_is_refused(whole, path):
    for offset in [place(path, "run/state", slot=slot) for slot in range(2)]:
        flip(path, offset)
    found = recover(path, path.with_name("new.h5"))
    assert not found.resumable
    assert_same_run(whole, found.path)
    with pytest.raises(mm.InputError, match="without the sampler's state"):
        mm.sample(MODEL, output=found.path, **OPTIONS)


def test_a_damaged_save_falls_back_on_the_one_before(whole, unfinished):
    flip(unfinished, place(unfinished, "run/state", slot=slot_in_use(unfinished)))
    found = recover(unfinished, unfinished.with_name("new.h5"))
    assert_same_run(whole, mm.sample(MODEL, output=found.path, **OPTIONS))


def test_the_draws_of_chains_that_are_ahead_are_checked(whole, unfinished):
    draws = mm.load(unfinished).draws.shape[1]
    flip(unfinished, place(unfinished, "posterior/a", draws))
    with pytest.raises(mm.InputError, match="newest draws"):
        mm.sample(MODEL, output=unfinished, **OPTIONS)
    found = recover(unfinished, unfinished.with_name("new.h5"))
    resumed = mm.sample(MODEL, output=found.path, **OPTIONS).draws
    np.testing.assert_array_equal(resumed[:, : found.draws], whole.draws[:, : found.draws])
    assert found.draws > 100 and np.isfinite(resumed).all()


def test_a_file_that_another_program_rewrote_is_recovered_unchecked(whole, path):
    packed = path.with_name("packed.h5")
    with h5py.File(path) as old, h5py.File(packed, "w") as new:
        new.attrs.update(old.attrs)
        for group in old:
            old.copy(group, new)
    with pytest.raises(mm.InputError, match="another program"):
        mm.load(packed)
    found = recover(packed, path.with_name("new.h5"))
    assert not found.checked
    assert_same_run(whole, found.path)


def test_recover_writes_over_nothing(path):
    before = path.read_bytes()
    with pytest.raises(mm.InputError, match="exists"):
        recover(path, path)
    assert path.read_bytes() == before
