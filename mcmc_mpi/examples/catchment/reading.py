"""Read a catchment's daily record for HYMOD, and say how it was understood.

This folder has no `__init__.py`, which would list it among the examples.
"""

import math
import re
import sys

import numpy as np

import mcmc_mpi as mm
from mcmc_mpi.arrays import Floats
from mcmc_mpi.examples.catchment.dates import put_in_order
from mcmc_mpi.examples.catchment.headings import HEADINGS, SERIES, find_columns
from mcmc_mpi.examples.catchment.units import AREAS, DEPTHS, FLOWS, Unit, unit_of
from mcmc_mpi.tables import Table, printable, read_table

DEFAULT_AREA_KM2 = 1.783


def read_catchment(path: str, area_km2: float | None) -> tuple[Floats, Floats, Floats, float]:
    """Rain and evapotranspiration in mm, discharge in its own unit, and 1 mm a day in that unit."""
    table = read_table(path, [word for words in HEADINGS.values() for word in words])
    notes = []
    if table.rows and re.match("total|sum|mean|average", table.rows[-1][0].lower()):
        notes.append(f"line {table.lines[-1]} is a summary, and is left out")
        del table.rows[-1], table.lines[-1]
    if not table.rows:
        raise mm.InputError(f"{table.path} has no days below its header.")
    columns = find_columns(table)
    notes.append(put_in_order(table, columns))

    def unit(name: str, known: dict[str, Unit], default: str) -> Unit:
        stated = unit_of(table, columns[name], name, known)
        heading = table.header[columns[name]]
        where = repr(heading) if heading else f"column {columns[name] + 1} (assumed)"
        notes.append(f"{name} is {where}, in {stated or f'{default} (assumed)'}")
        return known[stated or default]

    rain, pet, observed = (_series(table, columns[name], name) for name in SERIES)
    rain, pet = rain * unit("rain", DEPTHS, "mm").size, pet * unit("pet", DEPTHS, "mm").size
    seen = ~np.isnan(observed)
    if np.unique(observed[seen]).size < 2:
        raise mm.InputError(f"{table.path} needs at least two different values of discharge.")

    flow = unit("discharge", DEPTHS | FLOWS, "l/s")
    per_mm = 1 / flow.size
    if flow in FLOWS.values():
        if area_km2 is None and "area" in columns:
            areas = table.numbers(columns["area"]) * unit("area", AREAS, "km2").size
            areas = np.unique(areas[~np.isnan(areas)])
            area_km2 = float(areas[0]) if areas.size == 1 else math.nan
        if area_km2 is not None and not 0 < area_km2 < math.inf:
            raise mm.InputError(f"{table.path}: the area must be one positive number.")
        per_mm = flow.size * (area_km2 or DEFAULT_AREA_KM2)
        advice = "" if area_km2 else " (assumed: for another, add a column named area)"
        notes.append(f"the catchment has {area_km2 or DEFAULT_AREA_KM2:g} km2{advice}")
    runoff = observed[seen].mean() / per_mm
    notes.append(f"{runoff:.3g} mm a day run off, against {rain[seen].mean():.3g} of rain")
    print(f"HYMOD reads {table.path}:", *map(printable, notes), sep="\n  ", file=sys.stderr)
    return rain, pet, observed, per_mm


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
