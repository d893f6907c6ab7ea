"""The commands, in this process where that is quicker."""

import json
import os
import sys

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.cli.main import main
from tests.support import BOX, gaussian, run, write_model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("gc.freeze", lambda: None)
    write_model(tmp_path)
    return tmp_path


def test_the_default_job_and_its_file(folder, capsys):
    assert main(["--seed", "1"]) == 0
    table = capsys.readouterr().out
    assert "Converged" in table
    assert main(["summary", "banana.h5"]) == 0
    assert capsys.readouterr().out == table
    assert main(["summary", "banana.h5", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["complete"] and summary["converged"] and summary["warnings"] == []
    assert min(row["ess_bulk"] for row in summary["parameters"].values()) >= 2000
    assert main(["export", "banana.h5", "draws.csv"]) == main(["plot", "banana.h5"]) == 0
    table = np.genfromtxt("draws.csv", delimiter=",", names=True)
    np.testing.assert_array_equal(table["x2"], mm.load("banana.h5")["x2"].ravel())
    assert (folder / "banana.png").read_bytes().startswith(b"\x89PNG")


def test_reaching_the_cap_exits_with_3(capsys):
    for _ in range(2):
        assert main(["fit.py", "--sampler", "mh", "--ess", "5000", "--draws", "50"]) == 3
        assert "reached its cap" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--chains 0", "--chains must be a whole number"),
        ("--chains 1000000", "past the limit of 100,000"),
        ("--draws 1e11", "past the limit"),
        ("--draws 2e10", "free: use fewer --draws"),
        ("--draws many", "--draws must be"),
        ("--sampler rma", "'rma' is not valid as --sampler"),
        ("--max-time 1:99", "H:MM:SS"),
        ("--sampler ram --scale 1,2,3", "one value or 2"),
        ("--sampler ram --target-acceptance 23", "between 0 and 1"),
        ("--unknown", "unrecognized"),
        ("-o nowhere/fit.h5", "does not exist"),
        ("--data rain.csv", "data function"),
        ("--initial absent.csv", "absent.csv"),
        ("bananna", "did you mean 'banana'"),
        ("absent.py", "no such file"),
        ("fit.py:other", "try fit.py:model"),
        ("broken.py", "SyntaxError"),
        ("summary fit.py", "not a file of mcmc_mpi"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(folder, capsys, arguments, words):
    (folder / "broken.py").write_text("def")
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert words in err and err.count("error: ") == 1 and not out
    assert not [name for name in os.listdir() if ".h5" in name]


@pytest.mark.parametrize(
    "text",
    ["a,b,c\n1,2,3.5\n4,5,6\n", "\ufeffStarts\r\n\r\nC;note;B;A\r\n3,5;x;2;1\r\n6;y;5;4\r\n"],
)
def test_initial_points_by_name(folder, text):
    (folder / "starts.csv").write_text(text, newline="")
    arguments = "fit.py --initial starts.csv --sampler mh --scale 1e-9 --warmup 0 --draws 1"
    assert main(arguments.split()) == 0
    np.testing.assert_allclose(mm.load("fit.h5").draws[:, 0], [[1, 2, 3.5], [4, 5, 6]], atol=1e-7)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"initial": [[0, 0, 0], [0, 11, 0]]}, "row 2: b is 11"),
        ({"initial": np.zeros((3, 3)), "chains": 4}, "has 3 rows"),
        ({"initial": {"a": 9, "b": 0, "c": 0}}, "density is zero at --initial, row 1"),
        ({"chain": 4}, "did you mean 'chains'"),
    ],
)
def test_bad_options_in_python(options, words):
    with pytest.raises(mm.InputError, match=words):
        mm.sample(mm.Model(lambda x: gaussian(x) if x[0] < 5 else -np.inf, BOX), **options)


def test_starts_are_dispersed_and_found_in_a_small_region(folder):
    model = mm.Model(lambda x: 0.0 if x.min() > 2 else -np.inf, BOX)
    result = mm.sample(model, sampler="mh", scale=1e-9, warmup=0, draws=1, seed=1, quiet=True)
    assert result.draws.min() > 2 and result.draws.std(0).min() > 1
    assert os.listdir() == ["fit.py"]


def test_help_and_plain_python_start_neither_numba_nor_mpi(folder):
    check = "import sys, atexit; atexit.register(lambda: print(*sorted(sys.modules)))\n"
    (folder / "spy.py").write_text(check + "import mcmc_mpi.__main__")
    assert "numpy" not in run(folder, "run --help", program=["spy.py"]).stdout.split()
    assert "mpi4py" not in run(folder, "--sampler mh --draws 5", program=["spy.py"]).stdout.split()
