"""Which column of a catchment's table holds what."""

import re
import unicodedata

import mcmc_mpi as mm
from mcmc_mpi.examples.catchment.date_columns import by_content, refuse_possible_dates
from mcmc_mpi.tables import Table

SERIES = ("rain", "pet", "discharge")
# A heading is recognised by its first word that is no qualifier.
HEADINGS = {
    "rain": ("rain", "rainfall", "precipitation", "precip", "prec", "prcp", "ppt", "p",
             "niederschlag", "regen", "pluie", "précipitation", "précipitations", "lluvia"),
    "pet": ("pet", "evapotranspiration", "evaporation", "evap", "etp", "eto", "et", "pe", "e",
            "turc", "verdunstung", "évapotranspiration"),
    "discharge": ("discharge", "flow", "streamflow", "runoff", "q", "qobs", "abfluss",
                  "durchfluss", "débit", "caudal"),
    "area": ("area", "fläche", "einzugsgebiet"),
    "date": ("date", "datum", "fecha", "datetime", "timestamp"),
    "time": ("time", "zeit"),
    "year": ("year", "yr", "jahr"),
    "month": ("month", "mnth", "monat"),
    "day": ("day", "doy", "tag"),
}  # fmt: skip
QUALIFIERS = ("observed", "obs", "measured", "potential", "reference", "daily", "mean", "total")
_MEANINGS = {word: name for name, words in HEADINGS.items() for word in words}
_ALONE = {"observed": "discharge", "potential": "pet"}
_BRACKETS = re.compile(r"[(\[{]([^)\]}]*)[)\]}]")


def split(heading: str) -> tuple[str, list[str]]:
    """What is outside brackets, and what is inside each pair."""
    heading = unicodedata.normalize("NFKC", heading)
    return _BRACKETS.sub(" ", heading), _BRACKETS.findall(heading)


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).lower())


def find_columns(table: Table) -> dict[str, int]:
    """By heading. A file without a header has rain, pet and discharge, in that order."""
    meanings = list(map(_meaning, table.header))
    found = {name: [i for i, own in enumerate(meanings) if own == name] for name in HEADINGS}
    unknown = [i for i, own in enumerate(meanings) if own is None]
    if not (found["date"] or (found["year"] and found["month"] and found["day"])):
        parts = found["year"] + found["month"] + found["day"]
        dated = by_content(table, sorted(unknown + parts))
        found |= dated
        unknown = [i for i in unknown if not any(i in own for own in dated.values())]
    if not any(table.header) and len(unknown) == len(SERIES):
        found |= {name: [column] for name, column in zip(SERIES, unknown, strict=True)}
        unknown = []
    for name in (*SERIES, "area"):
        if len(found[name]) > 1 or (name in SERIES and not found[name]):
            problem = "Several columns" if found[name] else "No column"
            raise mm.InputError(
                f"{problem} of {table.path} could be {name}: the headings are {table.header}. "
                "Name one each rain, pet and discharge."
            )
    if not any(found[name] for name in ("date", "time", "year", "month", "day")):
        refuse_possible_dates(table, unknown)
    return {name: columns[0] for name, columns in found.items() if columns}


def _meaning(heading: str) -> str | None:
    words = words_of(split(heading)[0])
    first = next((word for word in words if word not in QUALIFIERS), None)
    if first is None:
        return _ALONE.get("".join(words))
    return _MEANINGS.get(first, "area" if set(words) & set(HEADINGS["area"]) else None)
