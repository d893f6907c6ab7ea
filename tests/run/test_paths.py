"""Paths mean what they meant when the command was given."""

import os

import pytest

import mcmc_mpi as mm
from tests.support import BOX, gaussian, run

SHORT = {"sampler": "mh", "warmup": 5, "draws": 5, "quiet": True}
WANDERING = """
import os, pathlib, mcmc_mpi as mm
os.chdir("sim")

def load(path):
    centre = float(pathlib.Path(path).read_text())
    os.chdir("/")
    return {"centre": centre}

model = mm.Model(lambda x, data: -(x[0] - data.centre) ** 2, {"a": (-9, 9)}, data=load)
"""


def test_an_import_and_a_data_function_move_no_path(tmp_path):
    (tmp_path / "sim").mkdir()
    for name, text in ("fit.py", WANDERING), ("centre.txt", "2"), ("starts.csv", "a\n1\n3\n"):
        (tmp_path / name).write_text(text)
    run(tmp_path, "fit.py --data centre.txt --initial starts.csv --sampler mh --draws 5")
    assert mm.load(tmp_path / "fit.h5").draws.shape == (2, 5, 1)
    assert not os.listdir(tmp_path / "sim")


def test_a_model_moves_neither_the_output_nor_its_caller(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sim").mkdir()
    model = mm.Model(lambda x: os.chdir(tmp_path / "sim") or gaussian(x), BOX)
    mm.sample(model, output="fit.h5", seed=1, **SHORT)
    with pytest.raises(mm.InputError, match="--seed was 1"):
        mm.sample(model, output="fit.h5", seed=2, **SHORT)
    assert not os.listdir(tmp_path / "sim")


@pytest.mark.parametrize("name", ["loop", "loop/fit.h5", "x" * 300])
def test_a_path_that_the_system_cannot_follow_is_refused(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(mm.InputError, match=r"--output .*(symbolic links|too long)"):
        mm.sample(mm.Model(gaussian, BOX), output=tmp_path / name, **SHORT)
