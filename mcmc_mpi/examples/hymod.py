"""HYMOD, a rainfall-runoff model with five parameters, calibrated on daily discharge.

`--data FILE.csv` gives a catchment: one row a day, in order, with rain and potential
evapotranspiration in mm, and discharge, left empty where it was not observed. Discharge is in l/s
unless its heading says mm, m3/s or cfs. A column named `area` gives the area in km2.
Without a file, the catchment is synthetic and its parameters are `TRUE_PARAMETERS`.
"""

import math
import re
import sys
from typing import Any

import numba
import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats
from mcmc_mpi.tables import Table, read_table

TRUE_PARAMETERS = {"cmax": 250.0, "bexp": 0.6, "alpha": 0.55, "Ks": 0.03, "Kq": 0.45}
DEFAULT_AREA_KM2 = 1.783

# A heading is recognised by its first word.
HEADINGS = {
    "rain": ("rain", "rainfall", "precipitation", "precip", "prec", "prcp", "ppt", "p"),
    "pet": ("pet", "evapotranspiration", "evaporation", "evap", "etp", "eto", "et", "pe", "e",
            "turc", "potential"),
    "discharge": ("discharge", "flow", "streamflow", "runoff", "q", "qobs", "observed"),
    "area": ("area",),
    "date": ("date", "datetime", "time", "day", "month", "year"),
}  # fmt: skip
# What 1 mm a day from 1 km2 is in each unit, and how a heading spells that unit.
UNITS = {
    "m3/s": (1e3 / 86400, r"m\^?[3³]|cumec|cms"),
    "cfs": (1e3 / 86400 / 0.3048**3, r"cfs|ft\^?[3³]"),
    "l/s": (1e6 / 86400, ""),
}


@numba.njit  # type: ignore[untyped-decorator]
def simulate(x: Floats, rain: Floats, pet: Floats) -> Floats:
    """Daily discharge in mm, from empty stores."""
    cmax, b, alpha, slow_rate, quick_rate = x[0], x[1] + 1, x[2], x[3], x[4]
    capacity = cmax / b
    wetness = slow = quick1 = quick2 = quick3 = 0.0  # Wetness is the soil's share of its capacity.
    discharge = np.empty(rain.size)
    for day in range(rain.size):
        excess = 0.0
        if rain[day] > 0:  # The two powers are most of the cost, and cancel on a dry day.
            unfilled = (1 - wetness) ** (1 / b) - rain[day] / cmax
            wetter = 1 - max(unfilled, 0.0) ** b
            excess = max(rain[day] - (wetter - wetness) * capacity, 0.0)
            wetness = wetter
        wetness *= max(1 - pet[day] / capacity, 0.0)

        slow = (1 - slow_rate) * slow + (1 - alpha) * excess
        quick1 = (1 - quick_rate) * quick1 + alpha * excess
        quick2 = (1 - quick_rate) * quick2 + quick_rate * quick1
        quick3 = (1 - quick_rate) * quick3 + quick_rate * quick2
        discharge[day] = slow_rate * slow + quick_rate * quick3
    return discharge


@numba.njit  # type: ignore[untyped-decorator]
def log_likelihood(x: Floats, data: Any) -> tuple[float, float, Floats]:
    """Independent normal errors, with their unknown variance integrated out."""
    discharge = simulate(x, data.rain, data.pet)
    squared_error = 0.0
    for day in range(discharge.size):
        discharge[day] *= data.per_mm
        if not math.isnan(data.observed[day]):
            squared_error += (discharge[day] - data.observed[day]) ** 2
    nse = 1 - squared_error / data.squared_spread
    return -data.count / 2 * math.log(squared_error), nse, discharge


def load(path: str | None = None, area_km2: float | None = None) -> dict[str, Any]:
    """The catchment in a CSV file, or the synthetic one."""
    rain, pet, observed, per_mm = _synthetic() if path is None else _read(path, area_km2)
    seen = observed[~np.isnan(observed)]
    return {
        "rain": rain,
        "pet": pet,
        "observed": observed,
        "per_mm": per_mm,
        "count": seen.size,
        "squared_spread": seen.var() * seen.size,
    }


def _synthetic() -> tuple[Floats, Floats, Floats, float]:
    """Three years in mm, of which the first only fills the stores."""
    random = np.random.default_rng(0)
    days = np.arange(3 * 365)
    rain = random.exponential(7.0, days.size) * (random.random(days.size) < 0.4)
    pet = 1.8 - 1.5 * np.cos(2 * np.pi * days / 365)
    observed = simulate(np.array(list(TRUE_PARAMETERS.values())), rain, pet)
    observed += random.normal(0, 0.15, days.size)
    observed[:365] = np.nan
    return rain, pet, observed, 1.0


def _read(path: str, area_km2: float | None) -> tuple[Floats, Floats, Floats, float]:
    table = read_table(path, [word for words in HEADINGS.values() for word in words])
    columns = _columns(table)
    if table.rows and re.match("total|sum|mean|average", table.rows[-1][0].lower()):
        del table.rows[-1], table.lines[-1]  # A spreadsheet's last row, not a day.
    rain, pet, observed = (_series(table, columns[name], name) for name in list(HEADINGS)[:3])
    seen = ~np.isnan(observed)
    if np.unique(observed[seen]).size < 2:
        raise mm.InputError(f"{table.path} needs at least two different values of discharge.")

    heading = table.header[columns["discharge"]].lower()
    if "mm" in heading:
        return rain, pet, observed, 1.0
    unit = next(unit for unit, (_, spelling) in UNITS.items() if re.search(spelling, heading))
    if area_km2 is None and "area" in columns:
        areas = table.numbers(columns["area"])
        areas = np.unique(areas[~np.isnan(areas)])
        area_km2 = float(areas[0]) if areas.size == 1 else math.nan
    if area_km2 is not None and not 0 < area_km2 < math.inf:
        raise mm.InputError(f"{table.path}: the area must be one positive number, in km2.")
    per_mm = UNITS[unit][0] * (area_km2 or DEFAULT_AREA_KM2)
    print(
        f"HYMOD takes discharge as {unit} from {area_km2 or DEFAULT_AREA_KM2:g} km2: "
        f"{observed[seen].mean() / per_mm:.3g} mm a day, against {rain[seen].mean():.3g} of rain."
        + ("" if area_km2 else " For another area, add a column named area, in km2."),
        file=sys.stderr,
    )
    return rain, pet, observed, per_mm


def _columns(table: Table) -> dict[str, int]:
    """By heading; or, where no heading tells, three columns in the order rain, pet, discharge."""
    words = [re.split(r"[\W\d_]", heading.lower())[0] for heading in table.header]
    found = {
        name: [column for column, word in enumerate(words) if word in spellings]
        for name, spellings in HEADINGS.items()
    }
    needed = list(HEADINGS)[:3]
    if table.rows and not any(found[name] for name in needed):
        others = [i for i in range(len(words)) if i not in found["date"] + found["area"]]
        if others and re.match(r"\d+[-./]\w+[-./]\d+", table.rows[0][others[0]]):
            del others[0]  # A date.
        if len(others) == len(needed):
            found |= {name: [column] for name, column in zip(needed, others, strict=True)}
    for name in needed:
        if len(found[name]) != 1:
            problem = "Several columns" if found[name] else "No column"
            raise mm.InputError(
                f"{problem} of {table.path} could be {name}: the headings are {table.header}. "
                "Name one each rain, pet and discharge."
            )
    return {name: columns[0] for name, columns in found.items() if columns}


def _series(table: Table, column: int, name: str) -> Floats:
    values = table.numbers(column)
    may_be_missing = name == "discharge"
    bad = (values < 0) | (np.isinf(values) if may_be_missing else ~np.isfinite(values))
    if bad.any():
        row = int(bad.argmax())
        advice = "Leave unobserved days empty." if may_be_missing else "Every day needs a value."
        raise mm.InputError(
            f"{table.path}, line {table.lines[row]}: {name} must be a number, zero or more, "
            f"not {table.rows[row][column]!r}. {advice}"
        )
    return values


model = mm.Model(
    log_likelihood,
    parameters={
        "cmax": (1, 500),
        "bexp": (0.1, 2),
        "alpha": (0.1, 0.99),
        "Ks": (0.001, 0.1),
        "Kq": (0.1, 0.99),
    },
    data=load,
    derived={"nse": (), "discharge": None},
    observed={"discharge": "observed"},
)
