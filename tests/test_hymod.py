"""The HYMOD example: its equations, its CSV files, and its calibration."""

from pathlib import Path

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.examples import hymod

CATCHMENT = Path(__file__).parents[2] / "shared/data/hymod/hymod_input.csv"


def textbook_hymod(cmax, bexp, alpha, slow_rate, quick_rate, rain, pet):
    b, soil, stores, discharge = bexp + 1, 0.0, [0.0] * 4, []
    capacity = cmax / b

    def release(store, inflow, rate):
        outflow = rate * (stores[store] + inflow)
        stores[store] += inflow - outflow
        return outflow

    for p, e in zip(rain, pet, strict=True):
        filled = cmax * (1 - (1 - soil / capacity) ** (1 / b))
        wetter = capacity * (1 - (1 - min((filled + p) / cmax, 1)) ** b)
        excess = p - (wetter - soil)
        soil = max(wetter - e * wetter / capacity, 0)
        quick = alpha * excess
        for store in range(3):
            quick = release(store, quick, quick_rate)
        discharge.append(quick + release(3, (1 - alpha) * excess, slow_rate))
    return discharge


@pytest.mark.parametrize(
    "x", [(250, 0.6, 0.55, 0.03, 0.45), (1, 2, 0.99, 0.1, 0.99), (30, 0.1, 0.1, 0.001, 0.1)]
)
def test_the_simulation_follows_the_equations(x):
    data = hymod.load()
    simulated = hymod.simulate(np.array(x, float), data["rain"], data["pet"])
    assert simulated == pytest.approx(textbook_hymod(*x, data["rain"], data["pet"]), abs=1e-9)


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "catchment.csv").write_text(text, encoding="utf-8")
        return hymod.load(str(tmp_path / "catchment.csv"), **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        "date,rain,pet,discharge\n2020-01-01,2.5,1,\n2020-01-02,0,2,7\n2020-01-03,1,3,8\n",
        "day,rain,pet,discharge\n1,2.5,1,\n2,0,2,7\n3,1,3,8\nTotal,3.5,6,15\n",
        "Gauge 7, daily\nQ (l/s);T;ET0;Precip_mm\nNA;9;1;2,5\n7;9;2;0\n8;9;3;1\n",
        "Tag;Regen;Verdunstung;Abfluss\n1.1.2020;2,5;1;\n2.1.2020;0;2;7\n3.1.2020;1;3;8\n",
        "Gauge 7,,\nRain (mm),PET (mm),Flow (l/s)\n2.5,1,\n0,2,7\n1,3,8\n",
        "2.5,1,nan\n0,2,7\n1,3,8\n",
    ],
)
def test_columns_are_found(load, text):
    data = load(text)
    found = [data[name] for name in ("rain", "pet", "observed")]
    np.testing.assert_array_equal(found, [[2.5, 0, 1], [1, 2, 3], [np.nan, 7, 8]])
    assert data["per_mm"] == pytest.approx(1.783e6 / 86400)


@pytest.mark.parametrize(
    ("heading", "per_mm"),
    [("q [mm/d]", 1), ("q [m³/s]", 1), ("q_cms", 1), ("q (cfs)", 35.3147), ("q", 1000)],
)
def test_units_and_area(load, heading, per_mm):
    assert load(f"p,e,{heading},area\n1,1,2,86.4\n1,1,3,\n")["per_mm"] == pytest.approx(
        per_mm, rel=1e-5
    )


def test_the_default_area_is_announced(load, capsys):
    load("p,e,q\n1,1,2\n1,1,3\n")
    assert "l/s from 1.783 km2" in capsys.readouterr().err
    assert load("p,e,q\n1,1,2\n1,1,3\n", area_km2=86.4)["per_mm"] == pytest.approx(1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,e,q\n1,1,2\n,1,3\n", "line 3: rain"),
        ("p,e,q\n1,1,2\n1,1,-999\n", "line 3: discharge"),
        ("p,e,q\n1,1,\n1,1,\n", "two different values"),
        ("p,temperature,q\n1,1,2\n1,1,3\n", "No column.*pet"),
        ("p,e,q,flow\n1,1,2,2\n1,1,3,3\n", "Several columns.*discharge"),
        ("a,b,c,d\n1,1,2,2\n1,1,3,3\n", "No column"),
        ("p,e,q,area\n1,1,2,5\n1,1,3,6\n", "area"),
    ],
)
def test_bad_files_are_refused(load, text, message):
    with pytest.raises(mm.InputError, match=message):
        load(text)


def test_the_synthetic_catchment_gives_back_its_parameters():
    result = mm.sample(hymod.model, chains=8, draws=200, thin=5, seed=1, quiet=True)
    summary = result.summary()
    for name, truth in hymod.TRUE_PARAMETERS.items():
        row = summary["parameters"][name]
        assert abs(row["mean"] - truth) < 4 * row["sd"] < 0.3 * truth
    assert summary["derived"]["nse"]["mean"] > 0.9
    hydrograph = result.plot(kind="band").axes[0]
    assert [line.get_label() for line in hydrograph.lines] == ["median", "observed"]


@pytest.mark.skipif(not CATCHMENT.exists(), reason="needs the catchment in ../shared/data/hymod")
def test_the_real_catchment_matches_other_samplers():
    options = {"chains": 8, "draws": 300, "thin": 15, "seed": 1, "quiet": True}
    rows = mm.sample(hymod.model, data=str(CATCHMENT), **options).summary()["parameters"]
    means = {"cmax": 194.8, "bexp": 0.1025, "alpha": 0.439, "Ks": 0.0459, "Kq": 0.527}
    for name, mean in means.items():
        row = rows[name]
        assert row["ess_bulk"] > 200
        # The reference means are rounded, to 0.05 standard deviations at worst.
        assert abs(row["mean"] - mean) < 4 * row["mcse_mean"] + 0.05 * row["sd"]
