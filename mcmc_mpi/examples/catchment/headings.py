"""Which column of a catchment's table holds what."""

import re
import unicodedata

import mcmc_mpi as mm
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
    "area": ("area", "fläche"),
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
_DATE = re.compile(r"\d+([-./ ])\w+\1\d+|[A-Za-z]{3,9}\.? \d\d?,? \d{4}")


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
    dated = [i for i in unknown if _DATE.match(table.rows[0][i])]
    found["date"] = found["date"] or dated
    if not any(table.header) and len(unknown) - len(dated) == len(SERIES):
        others = (i for i in unknown if i not in dated)
        found |= {name: [column] for name, column in zip(SERIES, others, strict=True)}
    for name in (*SERIES, "area"):
        if len(found[name]) > 1 or (name in SERIES and not found[name]):
            problem = "Several columns" if found[name] else "No column"
            raise mm.InputError(
                f"{problem} of {table.path} could be {name}: the headings are {table.header}. "
                "Name one each rain, pet and discharge."
            )
    return {name: columns[0] for name, columns in found.items() if columns}


def _meaning(heading: str) -> str | None:
    words = words_of(split(heading)[0])
    first = next((word for word in words if word not in QUALIFIERS), None)
    return _MEANINGS.get(first) if first else _ALONE.get("".join(words))
