"""A file is continued only by the model that made it, and a run says what comes from the file."""

import numba
import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.samplers import SAMPLERS
from tests.support import BOX, gaussian, run, write_model

SHORT = {"chains": 8, "warmup": 60, "draws": 50, "seed": 1, "quiet": True}


def walled(wall, edge=0.0):
    return lambda x: wall if x[0] < edge else -0.5 * np.sum(x * x)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_wall_that_is_gone_is_noticed(tmp_path, sampler):
    options = SHORT | {"sampler": sampler, "output": tmp_path / "fit.h5"}
    for _ in range(2):
        mm.sample(mm.Model(walled(-np.inf), BOX), **options)
    before = options["output"].read_bytes()
    with pytest.raises(mm.InputError, match="it was of zero density and is now"):
        mm.sample(mm.Model(walled(-np.inf, edge=-10), BOX), **options)
    assert options["output"].read_bytes() == before


@pytest.mark.parametrize("wall", [-np.inf, -1e10])
@pytest.mark.parametrize("wrap", [lambda function: function, numba.njit])
def test_a_wall_that_only_proposals_met_is_noticed(tmp_path, wall, wrap):
    options = SHORT | {"sampler": "mh", "scale": 1, "initial": [1, 0, 0]}
    mm.sample(mm.Model(wrap(walled(wall)), BOX), output=tmp_path / "fit.h5", **options)
    with pytest.raises(mm.InputError, match="the model has changed"):
        mm.sample(mm.Model(walled(wall, edge=-10), BOX), output=tmp_path / "fit.h5", **options)


def test_one_of_two_walls_is_enough(tmp_path):
    def model(second):
        return mm.Model(lambda x: -np.inf if x[0] < 0 or x[1] > second else gaussian(x), BOX)

    mm.sample(model(1), output=tmp_path / "fit.h5", sampler="ram", **SHORT)
    with pytest.raises(mm.InputError, match="the model has changed"):
        mm.sample(model(10), output=tmp_path / "fit.h5", sampler="ram", **SHORT)


def dry(x):
    raise RuntimeError("dry")


@pytest.mark.parametrize("mishap", [dry, lambda x: np.nan])
def test_lost_calls_that_are_gone_count_only_after_an_edit(tmp_path, mishap):
    def fragile(edge):
        return mm.Model(lambda x: mishap(x) if x[0] < edge else gaussian(x), BOX, isolate=False)

    options = SHORT | {"sampler": "ram", "on_error": "reject", "output": tmp_path / "fit.h5"}
    first = mm.sample(fragile(0), **options)
    assert mm.sample(fragile(-10), **options).evaluations == first.evaluations
    with pytest.raises(mm.InputError, match="the model has changed"):
        mm.sample(mm.Model(gaussian, BOX, isolate=False), **options)


def test_a_run_says_what_comes_from_the_file_and_what_was_edited(tmp_path):
    command = "fit.py --sampler mh --warmup 20 --seed 1 --quiet --draws "
    write_model(tmp_path, "import helper")
    (tmp_path / "helper.py").write_text("")
    with (tmp_path / "fit.py").open("a") as file:
        file.write("import helper")
    assert run(tmp_path, command + "20").stderr == ""
    said = run(tmp_path, command + "20").stderr
    assert "comes from the file" in said and "changed" not in said
    (tmp_path / "helper.py").write_text("EDITED = True")
    done = run(tmp_path, command + "30")
    assert "20 draws from the file" in done.stderr and "changed since" in done.stderr
    assert "changed during the run: helper.py" in done.stdout
