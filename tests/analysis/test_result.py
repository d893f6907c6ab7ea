"""`Result`: its arrays, summary, export and pictures."""

import csv
import json
import pickle

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.analysis import columns, export
from mcmc_mpi.findings import Report
from tests.analysis.runs import stored_run

RANDOM = np.random.default_rng(0)
PARAMETERS = {"cmax": RANDOM.normal(200, 3, (4, 500)), "bias": RANDOM.normal(size=(4, 500, 2))}
DERIVED = {
    "nse": RANDOM.random((4, 500)),
    "grid": RANDOM.random((4, 500, 2, 2)),
    "flow": RANDOM.normal(np.arange(40), size=(4, 500, 40)),
}


def make(path=None, **status):
    return mm.Result(stored_run(PARAMETERS, DERIVED, {"flow": np.arange(40.0)}, path, **status))


def test_arrays_hold_only_committed_draws():
    result = make(draws=300, complete=False)
    assert result.names == ["cmax", "bias[0]", "bias[1]"]
    assert np.array_equal(result.draws, np.dstack(list(PARAMETERS.values()))[:, :300])
    assert np.array_equal(result["bias[1]"], result["bias"][:, :, 1])
    assert np.array_equal(result["grid[1, 0]"], DERIVED["grid"][:, :300, 1, 0])
    assert np.array_equal(result["lp"], -result["cmax"])
    assert (result.complete, result.converged, result.seed) == (False, False, 7)
    assert "bias[0]" in result
    assert "bias[2]" not in result
    with pytest.raises(KeyError, match="nearest name is 'cmax'"):
        result["Cmx"]


def test_summary_is_strict_json_and_a_table():
    report = Report(statistics={"rate": np.nan}, log_evidence=-3.5, log_evidence_error=0.02)
    summary = make(report=report).summary()
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert (summary["converged"], summary["statistics"]) == (True, {"rate": None})
    assert list(summary["derived"]) == ["nse", "grid[0,0]", "grid[0,1]", "grid[1,0]", "grid[1,1]"]
    assert summary["parameters"]["bias[1]"]["q95"] == pytest.approx(
        np.quantile(PARAMETERS["bias"][:, :, 1], 0.95)
    )
    assert str(summary) == repr(summary)
    for words in (f"{PARAMETERS['cmax'].mean():.2f}", "flow (40 values)", "-3.500", "Converged."):
        assert words in str(summary)


@pytest.mark.parametrize(("centre", "width"), [(1e-18, 1e-20), (6.4e6, 1e-3), (1e15, 1e14), (0, 0)])
def test_the_table_resolves_any_scale(centre, width):
    draws = centre + width * PARAMETERS["bias"][:, :, 0]
    row = str(mm.Result(stored_run({"k": draws})).summary()).splitlines()[3].split()
    assert abs(float(row[1]) - draws.mean()) <= 0.01 * width


def test_a_run_in_warm_up(tmp_path):
    result = make(draws=0, complete=False)
    assert result.draws.shape == (4, 0, 3)
    assert result.summary()["parameters"]["cmax"]["mean"] is None
    assert "no draws" in str(result.summary())
    result.export(tmp_path / "draws.csv")
    assert len((tmp_path / "draws.csv").read_text().splitlines()) == 1
    with pytest.raises(mm.InputError, match="no draws"):
        result.plot()


def test_a_large_summary_thins_and_says_so(monkeypatch):
    monkeypatch.setattr(columns, "MAX_DRAWS", 1000)
    summary = make().summary()
    assert summary["parameters"]["cmax"]["mean"] == pytest.approx(PARAMETERS["cmax"][:, ::2].mean())
    assert "one draw in 2" in summary["notes"][0]


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_result_outlives_its_file_and_pickling(tmp_path, on_disk):
    path = tmp_path / "run.h5"
    result = make(path if on_disk else None)
    stored_run({"other": np.zeros((1, 5))}, path=path).close()
    copy = pickle.loads(pickle.dumps(result))
    assert np.array_equal(copy["flow"], DERIVED["flow"])
    assert copy.summary() == result.summary()
    with mm.load(path) as other:
        assert other.names == ["other"]


def test_arviz_gets_every_group():
    pytest.importorskip("arviz")
    data = make().to_arviz()
    assert data.posterior["bias"].dims[:2] == ("chain", "draw")
    assert np.array_equal(data.posterior["flow"], DERIVED["flow"])
    assert np.array_equal(data.sample_stats["lp"], -PARAMETERS["cmax"])
    assert data.observed_data["flow"].shape == (40,)


@pytest.mark.parametrize("values_read", [50, 1500, 10**6])
def test_export_round_trips(tmp_path, monkeypatch, values_read):
    monkeypatch.setattr(export, "_VALUES_READ", values_read)
    monkeypatch.setattr(export, "_VALUES_FORMATTED", 40)
    values = RANDOM.integers(0, 2**64, (3, 100, 2), dtype=np.uint64).view(np.float64)
    values[0, :3] = [[np.nan, np.inf], [-np.inf, 5e-324], [0, 1e22]]
    x = RANDOM.random((3, 100))
    mm.Result(stored_run({"=x,%d": x}, {"v": values})).export(tmp_path / "draws.csv")
    header, *rows = csv.reader((tmp_path / "draws.csv").read_text().splitlines())
    assert header == ["chain", "draw", "'=x,%d", "v[0]", "v[1]", "lp"]
    assert [(int(row[0]), int(row[1])) for row in rows] == list(np.ndindex(3, 100))
    back = np.array(rows, dtype=float)[:, 2:].reshape(3, 100, 4)
    assert np.array_equal(back, np.dstack([x, values, -x]), equal_nan=True)


def test_a_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(export, "_lines", full_disk)
    (tmp_path / "draws.csv").write_text("old")
    with pytest.raises(mm.RunError, match="No space"):
        make().export(tmp_path / "draws.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["run.dat", "other.h5", "absent/draws.csv", "."])
def test_export_refuses_a_bad_target(tmp_path, name):
    with make(tmp_path / "run.dat") as result, pytest.raises(mm.InputError):
        result.export(tmp_path / name)
    mm.load(tmp_path / "run.dat").close()


def test_plot_writes_one_file_with_every_panel(tmp_path):
    figure = make().plot(tmp_path / "fit.png")
    assert [path.name for path in tmp_path.iterdir()] == ["fit.png"]
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert [len(area.axes) for area in figure.subfigs] == [9, 6, 1, 1]
    band = figure.subfigs[-1].axes[0]
    median, observed = (line.get_ydata() for line in band.lines)
    assert median == pytest.approx(observed, abs=0.2)
    edges = band.collections[0].get_paths()[0].vertices
    assert np.abs(edges[:, 1] - edges[:, 0]).mean() == pytest.approx(1.645, abs=0.05)


@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (2, 30), (300, 4)])
def test_plot_takes_odd_runs_and_names(tmp_path, shape):
    run = stored_run({r"$\bad{$": RANDOM.normal(size=shape), "still": np.zeros(shape)})
    mm.Result(run).plot(tmp_path / "fit.svg")
    assert b"<svg" in (tmp_path / "fit.svg").read_bytes()


def test_of_many_parameters_the_least_mixed_are_drawn(monkeypatch):
    from matplotlib import pyplot

    monkeypatch.setattr("mcmc_mpi.analysis.plot._TRACES", 2)
    draws = RANDOM.normal(size=(4, 100, 20))
    draws[0, :, [7, 13]] += 3
    figure = mm.Result(stored_run({"b": draws})).plot(kind="trace")
    pyplot.close(figure)
    assert [axes.get_title() for axes in figure.axes] == ["b[7]", "b[13]"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "pie"}, "choose from"),
        ({"names": ["cmx"]}, "cmax"),
        ({"path": "fit.doc"}, "png"),
        ({"kind": "band", "names": "nse"}, "Nothing to plot"),
    ],
)
def test_plot_names_bad_choices(options, words):
    with pytest.raises(mm.InputError, match=words):
        make().plot(**options)
