"""HYMOD, a rainfall-runoff model with five parameters, calibrated on daily discharge.

`--data FILE.csv` gives a catchment: a row for each day, with rain, potential evapotranspiration
and discharge, which is left empty where it was not observed. `catchment/` reads it.
Without a file, the catchment is synthetic and its parameters are `TRUE_PARAMETERS`.
"""

import math
from typing import Any

import numba
import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats
from mcmc_mpi.examples.catchment.reading import read_catchment

TRUE_PARAMETERS = {"cmax": 250.0, "bexp": 0.6, "alpha": 0.55, "Ks": 0.03, "Kq": 0.45}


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
    rain, pet, observed, per_mm = _synthetic() if path is None else read_catchment(path, area_km2)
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
