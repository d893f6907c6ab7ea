"""The `bn` commands, as a user types them."""

import contextlib
import csv
import json
import os
import shlex
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from mcmc_mpi.bayesnet import Network, load
from mcmc_mpi.bayesnet.generate import random_tree
from mcmc_mpi.cli.main import main
from tests import support
from tests.bayesnet.oracle import UMBRELLA, WET, assert_close, assert_same_network

NET = Network(WET | {"$a=b$": (["<7", ">=7"], ["wet"], [[1, 0], [0.5, 0.5]])})


@pytest.fixture
def bn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    NET.save("wet.bif")
    (tmp_path / "time.xdsl").write_text(UMBRELLA)
    (tmp_path / "days.csv").write_text("day,umbrella\nMon,TRUE\nTue,\nWed,FALSE\n")

    def run(text, status=0):
        assert main(["bn", *shlex.split(text)]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def table(text):
    header, *rows = csv.reader(text.splitlines())
    return header, [row[0] for row in rows], np.array([row[1:] for row in rows], float)


def test_query(bn):
    for options in "--evidence wet=yes", "--evidence $a=b$=>=7 --method bp", "--soft wet=0,2":
        found = json.loads(bn(f"query wet.bif --target rain --target wet {options} --json"))
        assert list(found) == ["rain", "wet"]
        assert found["rain"] == pytest.approx({"no": 8 / 26, "yes": 18 / 26})
    assert bn("query wet.bif --target rain") == "rain\n  no   0.8\n  yes  0.2\n"
    assert len(json.loads(bn("query time.xdsl --slices 9 --json"))) == 19
    joint = json.loads(bn("query wet.bif --target rain --target wet --joint --json"))
    assert joint["rain,wet"]["no,yes"] == pytest.approx(0.08)
    explained = json.loads(bn("explain wet.bif --evidence wet=yes --json"))
    assert explained["most_probable"]["rain"] == "yes"
    assert explained["log_evidence"] == pytest.approx(np.log(0.26))


def test_series(bn):
    model, series = load("time.xdsl"), {"umbrella": ["true", None, "false"], "place": "damp"}
    start = "series time.xdsl days.csv --keep day --evidence place=damp --target rain"
    for mode in "smooth", "filter":
        header, labels, values = table(bn(f"{start} --mode {mode}"))
        assert (header, labels) == (["day", "rain=true", "rain=false"], ["Mon", "Tue", "Wed"])
        assert_close(values, getattr(model, mode)(series)["rain"])
    _, labels, values = table(bn(f"{start} --steps 2"))
    assert labels == ["3", "4"]
    assert_close(values, model.predict(series, 2)["rain"])
    assert float(bn(f"{start} --mode log-likelihood")) == model.log_likelihood(series)
    path = [line.split(",")[1] for line in bn(f"{start} --mode path").splitlines()[1:]]
    assert path == model.most_probable(series)["rain"]


def test_draw_and_convert(bn, tmp_path):
    assert bn("draw wet.bif --target rain --evidence wet=yes") == "wet.png\n"
    assert (tmp_path / "wet.png").read_bytes().startswith(b"\x89PNG")
    figure = NET.draw("rain", {"wet": "yes"})
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert texts == ["rain\nno 0.308\nyes 0.692", "wet\n= yes", "$a=b$"]
    assert "2 of 3 nodes" in figure.legends[0].get_title().get_text()
    assert len(random_tree(2000).draw("n2").axes[0].texts) == 2
    bn("convert time.xdsl out.bif.gz")
    assert_same_network(load("out.bif.gz"), load("time.xdsl").unroll())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "COMMAND"),
        ("query none.bif", "Cannot read none.bif"),
        ("query wet.bif --target rian", "Did you mean 'rain'"),
        ("query wet.bif --evidence wet", "NODE=STATE"),
        ("query wet.bif --evidence wet=yes --evidence wet=no", "two different"),
        ("query wet.bif --target rain --evidence wet=no --evidence $a=b$=>=7", "impossible"),
        ("query wet.bif --slices 2", "static"),
        ("series wet.bif days.csv", "static network"),
        ("series time.xdsl days.csv", "--keep"),
        ("series time.xdsl days.csv --keep day -o days.csv", "is an input"),
        ("batch wet.bif days.csv -o nowhere/out.csv", "no such folder"),
        ("draw wet.bif -o wet.doc", "png, pdf or svg"),
    ],
)
def test_bad_usage(bn, text, message):
    assert message in bn(text, status=2)


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [(["--help"], {"numpy"}), (["query", "wet.bif", "--target", "rain"], {"numba", "mpi4py"})],
)
def test_small_jobs_import_little(bn, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "mcmc_mpi", "bn", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mcmc_mpi.cli.parser" in imported
    assert not absent & imported


def test_a_joint_posterior_is_printed_in_little_memory(bn):
    random_tree(15).save("tree.bif")
    command = "query tree.bif --joint " + " ".join(f"--target n{i}" for i in range(1, 16))
    (found,) = json.loads(bn(f"{command} --json")).values()
    expected = load("tree.bif").query([f"n{i}" for i in range(1, 16)])
    assert found == {",".join(states): p for states, p in expected.items()}
    assert bn("query wet.bif --joint --target rain --target wet").startswith(
        "rain,wet\n  no,no    0.72\n"
    )
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        tracemalloc.start()
        bn(command)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100 * len(expected)


def test_names_in_an_ascii_locale(tmp_path):
    Network({"Größe": (["klein", "groß"], [], [0.5, 0.5])}).save(tmp_path / "n.bif")
    (tmp_path / "cases.csv").write_text("Größe\ngroß\n", encoding="utf-8")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = support.run(tmp_path, "bn batch n.bif cases.csv --target Größe", env=env).stdout
    assert printed == "Größe=klein,Größe=groß\n0.0,1.0\n"
    printed = support.run(tmp_path, "bn query n.bif --evidence Größe=groß", env=env).stdout
    assert printed == "Größe\n  klein  0\n  groß   1\n"


@pytest.mark.parametrize(("ranks", "number"), [(0, signal.SIGTERM), (2, signal.SIGINT)])
def test_a_signal_leaves_no_traceback_and_no_file(tmp_path, ranks, number):
    random_tree(50).save(tmp_path / "n.bif")
    (tmp_path / "cases.csv").write_text("id,n1\n" + "a,yes\n" * 100_000)
    arguments = "bn batch n.bif cases.csv --keep id -o out.csv"
    with support.started(tmp_path, arguments, ranks) as process:
        support.wait_for(lambda: len(os.listdir(tmp_path)) > 2 or process.poll() is not None)
        process.send_signal(number)
        done = support.finish(process)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["cases.csv", "n.bif"]


@pytest.mark.parametrize("schedule", ["static", "dynamic"])
def test_a_batch_is_the_same_on_two_ranks(bn, tmp_path, schedule):
    rows = np.random.default_rng(0).choice(["no", "yes", "?"], (3000, 2))
    np.savetxt("cases.csv", rows, "%s", ",", header="rain,wet", comments="")
    alone = bn("batch wet.bif cases.csv")
    assert len(alone.splitlines()) == 3001
    support.run(tmp_path, f"bn batch wet.bif cases.csv --schedule {schedule} -o out.csv", ranks=2)
    assert (tmp_path / "out.csv").read_text() == alone
