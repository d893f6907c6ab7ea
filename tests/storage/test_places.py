"""A run keeps its work whatever happens to its file's name, and nothing writes over a run."""

import contextlib
import errno
import itertools
import os
import shutil
import signal

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.files import whole_file
from mcmc_mpi.run import stopping
from mcmc_mpi.storage.lock import lock
from mcmc_mpi.storage.status import Status
from mcmc_mpi.storage.writer import Checkpoint, Writer
from tests import support
from tests.analysis.runs import stored_run
from tests.storage import released
from tests.support import BOX, assert_same_run, gaussian

SHORT = {"sampler": "ram", "chains": 4, "warmup": 50, "draws": 400, "seed": 1, "quiet": True}
MODEL = mm.Model(gaussian, BOX)


@pytest.fixture(scope="module")
def whole():
    return mm.sample(MODEL, **SHORT)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(stopping, "_FIRST_ROOM", 5000)  # The file grows at 50 draws.
    (tmp_path / "runs").mkdir()
    return tmp_path / "runs" / "fit.h5"


def disturbed(path, actions):
    """A run in which each action is taken at that call of the model."""
    calls = itertools.count()

    def function(x):
        actions.pop(next(calls), lambda: None)()
        return gaussian(x)

    result = mm.sample(mm.Model(function, BOX), output=path, **SHORT)
    assert not actions
    return result


def small_run(path):
    stored_run({"other": np.zeros((1, 5))}, path=path).close()
    return path.read_bytes()


@pytest.mark.parametrize("call", [250, 1000])
@pytest.mark.parametrize(
    "mishap",
    [
        os.unlink,
        lambda path: path.rename(path.parent.with_name("away")),
        lambda path: shutil.rmtree(path.parent),
    ],
    ids=["deleted", "renamed", "folder removed"],
)
def test_a_file_that_loses_its_name_is_put_back(whole, path, mishap, call):
    disturbed(path, {call: lambda: mishap(path)})
    assert_same_run(whole, path)
    assert os.listdir(path.parent) == ["fit.h5"]


def test_a_run_whose_folder_cannot_be_made_again_goes_home(whole, path, tmp_path, monkeypatch):
    def block():
        shutil.rmtree(path.parent)
        path.parent.write_text("a file now")

    monkeypatch.setenv("HOME", str(tmp_path))
    assert disturbed(path, {1000: block}).path == tmp_path / "fit.h5"
    assert_same_run(whole, tmp_path / "fit.h5")


@pytest.mark.parametrize("call", [0, 250, 1000])
def test_a_file_that_takes_the_name_is_spared(whole, path, capsys, call):
    other = path.with_name("other")
    before = small_run(other)
    result = disturbed(path, {call: lambda: other.replace(path)})
    assert path.read_bytes() == before and result.path == path.with_name("fit.rescued.h5")
    assert str(result.path) in capsys.readouterr().err
    assert_same_run(whole, result.path)


def test_a_stopped_run_names_the_file_that_it_moved_to(path):
    other = path.with_name("other")
    small_run(other)
    actions = {250: lambda: other.replace(path), 1000: lambda: signal.raise_signal(signal.SIGTERM)}
    with pytest.raises(mm.Interrupted, match=r"saved in \S*fit\.rescued\.h5; .* as --output"):
        disturbed(path, actions)


def test_a_file_that_is_copied_over_costs_only_the_stored_draws(path):
    other = path.with_name("other")
    before = small_run(other)
    with pytest.raises(mm.RunError, match=r"over 50 draws a chain.*fit\.rescued\.h5"):
        disturbed(path, {1000: lambda: shutil.copyfile(other, path)})
    assert path.read_bytes() == before
    resumed = mm.sample(MODEL, output=path.with_name("fit.rescued.h5"), **SHORT)
    undisturbed = mm.sample(MODEL, **SHORT | {"draws": 450})
    np.testing.assert_array_equal(resumed.draws, undisturbed.draws[:, 50:])


@pytest.mark.parametrize("saves", [True, False], ids=["a save", "only draws"])
def test_a_files_own_backup_that_is_copied_over_it_is_noticed(path, saves):
    backup = path.with_name("backup")
    header = stored_run({"a": np.zeros((1, 5))}).header
    with contextlib.closing(Writer(path, header, {})) as writer:
        writer.rebuild(10, Checkpoint(Status(), b"", {}), lambda: None)
        shutil.copyfile(path, backup)
        if saves:
            writer.commit(Checkpoint(Status(), b"", {}))
            writer.wait()
        else:
            writer.write(0, np.ones((1, 10, 2)))
        assert not writer.is_overwritten()
        shutil.copyfile(backup, path)
        assert writer.is_overwritten()


def test_a_stream_is_written_where_it_stands(path):
    path.with_name("all.csv").write_text("earlier\n")
    with path.with_name("all.csv").open("ab") as stream:
        path.with_name("stdout").symlink_to(f"/dev/fd/{stream.fileno()}")
        with whole_file(path.with_name("stdout"), None) as file:
            file.write(b"later\n")
    assert path.with_name("all.csv").read_text() == "earlier\nlater\n"
    before = small_run(path)
    with (
        path.open("ab") as stream,
        pytest.raises(mm.InputError),
        whole_file(f"/dev/fd/{stream.fileno()}", None),
    ):
        pass
    assert path.read_bytes() == before


def test_a_second_run_through_a_hard_link_is_refused_before_and_after_growth(whole, path):
    early, late = path.with_name("early.h5"), path.with_name("late.h5")

    def refused(*links):
        mm.load(path).close()  # This would end an ordinary POSIX lock.
        for link in links:
            if not link.exists():
                os.link(path, link)
            with pytest.raises(mm.InputError, match="another run"), lock(link):
                pass

    disturbed(path, {250: lambda: refused(early), 1000: lambda: refused(early, late)})
    assert not early.samefile(path)
    assert_same_run(whole, mm.sample(MODEL, output=early, **SHORT))


def test_a_second_process_is_refused_without_the_lock_file(path):
    code = (
        "import pathlib, sys; from mcmc_mpi.storage.lock import lock\n"
        "with lock(pathlib.Path(sys.argv[1])): pass"
    )
    small_run(path)
    with lock(path):
        path.with_name(".fit.h5.lock").unlink()
        done = support.run(path.parent, "fit.h5", status=1, program=("-c", code))
    assert "another run is writing" in done.stderr


def test_side_files_never_replace_a_run(path):
    before = small_run(path)
    partial = path.rename(path.with_name(".fit.h5.partial"))
    leftover = shutil.copy(partial, path.with_name(".fit.h5.0123456789abcdef.partial"))
    mm.sample(MODEL, output=path, **SHORT)
    assert partial.read_bytes() == before and not leftover.exists()
    in_the_way = partial.rename(path.with_name(".fit.h5.lock"))
    with pytest.raises(mm.InputError, match="in the way"):
        mm.sample(MODEL, output=path, **SHORT)
    assert in_the_way.read_bytes() == before


def test_the_longest_name_has_side_files_too(whole, path):
    result = mm.sample(MODEL, output=path.with_name("x" * 255), **SHORT)
    result.export(path.with_name("y" * 255))
    assert_same_run(whole, result)


@pytest.mark.parametrize("kind", ["run", "format 1", "symlink", "hard link", "no start", "cut"])
def test_no_output_replaces_a_run(whole, path, kind):
    data, target = small_run(path), path.with_name("fit.png")
    if kind == "format 1":
        data = released.unpack(path.parent, "mh", "finished").read_bytes()
    data = {"no start": bytes(8192) + data[8192:], "cut": data[:100]}.get(kind, data)
    run = path.with_name("run.nc") if "link" in kind else target
    run.write_bytes(data)
    if "link" in kind:
        (os.symlink if kind == "symlink" else os.link)(run, target)
    for write in whole.export, whole.plot:
        with pytest.raises(mm.InputError, match="holds a run"):
            write(target)
    assert target.read_bytes() == data


def test_a_run_that_appears_meanwhile_is_spared(path):
    target = path.with_name("fit.nc")
    with pytest.raises(mm.InputError, match="holds a run"), whole_file(target, None):
        before = small_run(target)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def test_a_loop_of_links_is_refused(whole, path):
    (loop := path.with_name("loop.csv")).symlink_to("loop.csv")
    with pytest.raises(mm.InputError, match="symbolic links"):
        whole.export(loop)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_no_part_of_a_file(tmp_path, number):
    code = (
        "import signal, sys; from mcmc_mpi.files import whole_file\n"
        "number = int(sys.argv[1]); signal.signal(number, signal.SIG_DFL)\n"
        "with whole_file('draws.csv', None): signal.raise_signal(number)"
    )
    support.run(tmp_path, str(int(number)), status=-number, program=("-c", code))
    assert not os.listdir(tmp_path)


@pytest.fixture
def nfs(monkeypatch):
    """As on another machine: a file that has lost its name is gone, though it is open here."""
    read = os.preadv

    def preadv(descriptor, buffers, offset):
        if not os.fstat(descriptor).st_nlink:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read(descriptor, buffers, offset)

    monkeypatch.setattr(os, "preadv", preadv)


def test_a_stale_result_follows_its_run(whole, path, nfs, monkeypatch):
    mm.sample(MODEL, output=path, **SHORT).close()
    monkeypatch.chdir(path.parent)
    result = mm.load("fit.h5")
    monkeypatch.chdir("..")
    for draws in 700, 2000:
        mm.sample(MODEL, output=path, **SHORT | {"draws": draws}).close()
        assert_same_run(whole, result)


def test_a_stale_result_of_format_1_follows_its_run(tmp_path, nfs):
    path = released.unpack(tmp_path, "ram", "unfinished")
    result = mm.load(path)
    before = result["flow"]
    mm.sample(released.MODEL, sampler="ram", output=path, **released.OPTIONS)
    np.testing.assert_array_equal(result["flow"], before, strict=True)
    assert result["a"].shape == (4, 20)


@pytest.mark.parametrize("instead", ["nothing", "another run", "another branch"])
def test_a_stale_result_takes_no_other_draws(path, nfs, instead):
    noisy = mm.Model(lambda x: gaussian(x) + np.random.default_rng().normal(), BOX, noisy=True)
    mm.sample(noisy, output=path, **SHORT | {"draws": 50})
    copy = shutil.copy(path, path.with_name("copy.h5"))
    result = mm.sample(noisy, output=path, **SHORT)
    path.unlink()
    if instead != "nothing":
        mm.sample(noisy, output=copy, overwrite=instead == "another run", **SHORT)
        copy.rename(path)
    with pytest.raises(mm.RunError, match="no longer holds"):
        result["a"]
