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
        "Verdunstung,Niederschlag,Abfluss\n1,2.5,\n2,0,7\n3,1,8\n",
        "Observed flow,Observed rainfall,Potential ET\n,2.5,1\n7,0,2\n8,1,3\n",
        "date,p,e,q\n,mm,mm/d,l/s\n2020-01-01,2.5,1,\n2020-01-02,0,2,7\n2020-01-03,1,3,8\n",
        "year,month,day,p,e,q\n2021,1,2,1,3,8\n2020,12,31,2.5,1,\n2021,1,1,0,2,7\n",
        "year,doy,p,e,q\n2020,366,2.5,1,\n2021,1,0,2,7\n2021,2,1,3,8\n",
    ],
)
def test_columns_are_found(load, text):
    data = load(text)
    found = [data[name] for name in ("rain", "pet", "observed")]
    np.testing.assert_array_equal(found, [[2.5, 0, 1], [1, 2, 3], [np.nan, 7, 8]])
    assert data["per_mm"] == pytest.approx(1.783e6 / 86400)


@pytest.mark.parametrize(
    ("heading", "per_mm"),
    [
        *(("q [mm/d]", 1), ("q [m³/s]", 1), ("q_cms", 1), ("q (cfs)", 35.3147), ("q", 1000)),
        *(("Flow at Hammer Mill (m3/s)", 1), ("Q_obs", 1000), ("Q_at_Aue_m3s", 1)),
        *(("q (m3/d)", 86400), ("q m^3 day-1", 86400), ("q (ML/d)", 86.4), ("q (in)", 1 / 25.4)),
        *(("Discharge[ls-1]", 1000), ("flow (observed) [m3 per hour]", 3600), ("q in l/s", 1000)),
    ],
)
def test_units_and_area(load, heading, per_mm):
    assert load(f"p,e,{heading},area\n1,1,2,86.4\n1,1,3,\n")["per_mm"] == pytest.approx(
        per_mm, rel=1e-5
    )


def test_depths_and_areas_are_converted(load):
    for head in "rain (in),pet_cm,q [m3/s],area (ha)", "rain,pet,q,area\nin,[cm],m³/s,ha":
        data = load(f"{head}\n1,1,2,8640\n2,0,3,\n")
        assert [*data["rain"], *data["pet"], data["per_mm"]] == pytest.approx(
            [25.4, 50.8, 10, 0, 1]
        )


@pytest.mark.parametrize(
    ("dates", "said"),
    [
        ("2020-02-01|2020-02-02|2020-02-03", "from 2020-02-01 to 2020-02-03"),
        ("01/02/2020|02/02/2020|03/02/2020", "day before month, from 2020-02-01"),
        ("2/1/20|2/2/20|2/3/20", "month before day, from 2020-02-01"),
        ("28 Feb 2020|29 Feb 2020|1 Mar 2020", "to 2020-03-01"),
        ("20191231|20200101|20200102", "to 2020-01-02"),
        ("2020-01-01T09:00Z|2020-01-02T09:00Z|2020-01-03T09:00Z", "to 2020-01-03"),
        ("43831|43832|43833", "to day 43833"),
    ],
)
def test_days_are_sorted(load, capsys, dates, said):
    rows = [f"{date},{i},1,{i}" for i, date in enumerate(dates.split("|"))]
    for order in (0, 1, 2), (2, 1, 0), (1, 2, 0):
        data = load("\n".join(["date,p,e,q", *(rows[i] for i in order)]))
        assert data["rain"].tolist() == data["observed"].tolist() == [0, 1, 2]
        assert said in capsys.readouterr().err


@pytest.mark.parametrize("form", ["%d.%m.%Y", "%m/%d/%Y"])
def test_a_whole_year_keeps_its_order(load, form):
    """Swapping day and month wherever that is possible also gives every day once."""
    days = np.arange("2020", "2021", dtype="datetime64[D]").tolist()
    rows = [f"{day.strftime(form)},{i},1,{i}" for i, day in enumerate(days)]
    assert load("\n".join(["date,p,e,q", *rows[::-1]]))["rain"].tolist() == list(range(366))


@pytest.mark.parametrize(
    ("heading", "form"),
    [
        *((heading, "%Y%m%d") for heading in ("YYYYMMDD", "MESS_DATUM", "start_date", "")),
        *(("Y,M,D", "%Y,%m,%d"), ("DD,MM,YYYY", "%d,%m,%Y"), ("year,MM,DD", "%Y,%m,%d")),
        *(("Jour", "%d%b%Y"), ("when", "%a %d %b %Y"), ("id,Dates", "20120101,%Y%m%d")),
    ],
)
def test_dates_are_found_by_their_content(load, heading, form):
    assert load(newest_first(heading, form))["rain"].tolist() == list(range(40))


@pytest.mark.parametrize("form", ["%d%m%Y", "%j", "%b %d", "%y,%m,%d"])
def test_a_column_that_may_hold_dates_is_refused(load, form):
    with pytest.raises(mm.InputError, match="may hold dates"):
        load(newest_first("x" + ",x" * form.count(","), form))


def newest_first(heading, form):
    days = np.arange("2012-01-01", "2012-02-10", dtype="datetime64[D]").tolist()
    rows = [f"{day.strftime(form)},{i},1,{i}" for i, day in enumerate(days)]
    return "\n".join([f"{heading},p,e,q", *rows[::-1]])


@pytest.mark.parametrize(
    "heading",
    [
        *("p,e,Q x 1000 (m3/s)", "p,e,Q log (m3/s)", "p,e,Q (m3/s) per km2", "p,e,Q (cm/s)"),
        *("rain tenths (mm),e,q", "rain (mm) per hour,e,q", 'rain ("),e,q'),
        *("p,e,Flow at Hammer Mill MGD", "p,e,Flow at Mill (m3/s) per km2"),
    ],
)
def test_a_heading_with_anything_unexplained_is_refused(load, heading):
    with pytest.raises(mm.InputError, match="Head the column"):
        load(f"{heading}\n1,1,2\n1,1,3\n")


@pytest.mark.parametrize("heading", ["Catchment area (km2)", "drainage_area"])
def test_the_area_is_found_under_a_longer_heading(load, heading):
    assert load(f"p,e,q,{heading}\n1,1,2,86.4\n1,1,3,\n")["per_mm"] == pytest.approx(1000)


def test_the_default_area_is_announced(load, capsys):
    load("p,e,q\n1,1,2\n1,1,3\n")
    said = capsys.readouterr().err
    for assumed in (
        "no dates",
        "rain is 'p', in mm (assumed)",
        "l/s (assumed)",
        "1.783 km2 (assumed",
    ):
        assert assumed in said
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
        ("a,b,c\n1,1,2\n1,1,3\n", "No column"),
        ("date,p,e,q\n2020-01-01,1,1,2\n2020-01-04,1,1,3\n", "gap of 2 days.*line 2.*line 3"),
        ("date,p,e,q\n2020-01-01,1,1,2\n2020-02-01,1,1,3\n", "gap of 30 days"),
        ("when,p,e,q\n1.1.2020,1,1,2\n1.1.2020,1,1,3\n", "repeats a day"),
        ("date,p,e,q\n1/13/20,1,1,2\n14/1/20,1,1,3\n", "YYYY-MM-DD"),
        ("day,p,e,q\n1,1,1,2\n3,1,1,3\n", "gap"),
        ("date,p,e,q\n2020-01-01,1,1,2\n,1,1,3\n", "line 3: '' is not a date"),
        ("month,p,e,q\n1,1,1,2\n2,1,1,3\n", "column of dates"),
        ("p,e,q (m3/s)\nmm,mm,l/s\n1,1,2\n1,1,3\n", "disagree"),
        ("p,e,q\nmm,mm,gpm\n1,1,2\n1,1,3\n", "'gpm' names no known unit"),
        ("p,e,q\n1mm,1,2\n1,1,2\n1,1,3\n", "line 2.*'1mm' is not a number"),
        *(
            (f"{heading}\n1,1,2\n1,1,3\n", "no known unit")
            for heading in ("p (hPa),e,q", "p,e (mm/month),q", "p_0.1_mm,e,q", "p,e,flow_gpm")
        ),
        ("p,e,q (1000 m3/d)\n1,1,2\n1,1,3\n", "no known unit"),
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
