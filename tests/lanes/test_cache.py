"""The compile cache: what it keeps apart, and that no state of its folder breaks a run."""

import resource
import shutil

import numba
import pytest

from mcmc_mpi.lanes import cache
from mcmc_mpi.lanes.jit import kernel


def halve(x):
    return x / 2


def was_loaded(value=3.0):
    """Call the kernel as a new process would."""
    compiled = kernel(halve)
    assert compiled(value) == value / 2
    return bool(compiled.stats.cache_hits)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(home):
    return sorted(path for path in home.rglob("*") if path.is_file())


def test_each_signature_is_compiled_once():
    assert [was_loaded(value) for value in (3.0, 3, 3.0, 3)] == [False, False, True, True]


def test_a_full_quota_leaves_no_file_and_stops_nothing(home):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        loaded = was_loaded()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not loaded and not files_in(home)


def test_a_folder_that_cannot_be_made_stops_nothing(home):
    home.touch()
    assert not was_loaded() and not was_loaded()


def test_a_damaged_file_is_compiled_again_and_mended(home):
    was_loaded()
    (path,) = files_in(home)
    sound = path.read_bytes()
    flipped = bytearray(sound)
    flipped[len(sound) // 3] ^= 1
    for damaged in b"", sound[: len(sound) // 2], bytes(len(sound)), flipped:
        path.write_bytes(damaged)
        assert not was_loaded() and was_loaded()


def test_code_for_another_signature_is_never_loaded(home):
    was_loaded(3.0)
    (for_floats,) = files_in(home)
    was_loaded(3)
    (for_integers,) = set(files_in(home)) - {for_floats}
    shutil.copy(for_integers, for_floats)
    assert not was_loaded(3.0)


def test_unlike_processors_share_no_file(home, monkeypatch):
    was_loaded()
    codegen = type(kernel(halve).targetctx.codegen())
    system, model, features = kernel(halve).targetctx.codegen().magic_tuple()
    for other in (system, "other", features), (system, model, features + ",+more"):
        before = {path: path.stat().st_ino for path in files_in(home)}
        monkeypatch.setattr(codegen, "magic_tuple", lambda _, other=other: other)
        assert not was_loaded() and was_loaded()
        assert all(path.stat().st_ino == inode for path, inode in before.items())


def test_a_changed_helper_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_ROOT", tmp_path)
    (tmp_path / "mcmc_mpi").mkdir()
    (tmp_path / "mcmc_mpi/outer.py").write_text("from mcmc_mpi.helper import help")
    seen = set()
    for text in "help = 1", "help = 2":
        (tmp_path / "mcmc_mpi/helper.py").write_text(text)
        seen.add(cache._fingerprint.__wrapped__("mcmc_mpi.outer"))
    assert len(seen) == 2
