"""What the index and the checksums describe is what HDF5 and its readers find."""

import csv

import h5py
import numpy as np
import pytest
import xarray as xr

import mcmc_mpi as mm
from mcmc_mpi.storage import layout
from mcmc_mpi.storage.writer import file_size
from tests.analysis.runs import stored_run

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("chunk_values", [16, 200, 2**15])
def test_any_selection_equals_what_hdf5_reads(tmp_path, monkeypatch, chunk_values):
    monkeypatch.setattr(layout, "CHUNK_VALUES", chunk_values)
    parameters = {"a": RANDOM.random((5, 77)), "v": RANDOM.random((5, 77, 3))}
    derived = {"grid": RANDOM.random((5, 77, 7, 9))}
    stored = stored_run(parameters, derived, path=tmp_path / "fit.h5")
    with h5py.File(stored.path) as file:
        for name, values in (parameters | derived).items():
            np.testing.assert_array_equal(file["posterior"][name][:, :77], values)
            assert np.isnan(file["posterior"][name][:, 77:]).all()
            for _ in range(20):
                chains, draws, *part = (
                    slice(*sorted(RANDOM.integers(0, n + 2, 2)), RANDOM.choice([1, 1, 2, 19]))
                    for n in values.shape
                )
                found = stored.read(name, draws, tuple(part), chains)
                np.testing.assert_array_equal(found, values[(chains, draws, *part)], strict=True)
    assert stored.path.stat().st_size <= file_size(stored.header, stored.capacity)


def test_dimensions_are_those_of_hdf5s_own_library(tmp_path):
    observed = {"a/b": np.array([True, False]), "level": np.array(2.5, np.float32)}
    derived = {"a/b": RANDOM.random((2, 9, 2)), "level": RANDOM.random((2, 9))}
    stored = stored_run({"x": RANDOM.random((2, 9))}, derived, observed, tmp_path / "fit.h5")
    name = layout.stored_name("a/b")
    with h5py.File(stored.path) as file:
        group = file["posterior"]
        for axis, scale in enumerate(["chain", "draw", f"{name}_dim_0"]):
            assert h5py.h5ds.is_attached(group[name].id, group[scale].id, axis)
    with xr.open_datatree(stored.path) as tree:
        assert tree["posterior"][name].dims == ("chain", "draw", f"{name}_dim_0")
    for key, values in observed.items():
        np.testing.assert_array_equal(stored.observed[key], values, strict=True)


def test_more_variables_than_one_small_attribute_can_list():
    derived = {f"d{number}": np.full((1, 1), number, float) for number in range(4200)}
    assert stored_run({"x": np.zeros((1, 1))}, derived).read("d4199") == 4199


@pytest.mark.parametrize(
    ("taken", "name"), [(["x"], "lp"), (["lp"], "lp__"), (["lp", "lp__"], "lp___")]
)
def test_the_log_density_always_has_a_name(tmp_path, taken, name):
    values = RANDOM.random((2, 9))
    result = mm.Result(stored_run(dict.fromkeys(taken, values)))
    result.export(tmp_path / "draws.csv")
    header, *rows = csv.reader((tmp_path / "draws.csv").read_text().splitlines())
    assert header == ["chain", "draw", *taken, name]
    for found in result[name], result.log_density, np.array(rows, float)[:, -1].reshape(2, 9):
        np.testing.assert_array_equal(found, -values)
    np.testing.assert_array_equal(result[taken[0]], values)
