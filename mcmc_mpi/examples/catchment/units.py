"""The unit of a column, from its heading or from a row of units."""

import re
import unicodedata
from typing import NamedTuple

import mcmc_mpi as mm
from mcmc_mpi.examples.catchment.headings import HEADINGS, QUALIFIERS, split, words_of
from mcmc_mpi.tables import Table


class Unit(NamedTuple):
    size: float
    spelling: str  # A pattern for the unit as `_plain` writes it.


_SECOND, _HOUR, _DAY = "s(ec(ond)?)?", "h(r|our)?", "(d|day|tag|j|jour)"
_LITRE, _CUBIC_METRE = "(l|lit(re|er)s?)", "(m3|cubicmet(re|er)s?)"
_CUBIC_FOOT, _FOOT = "(ft3|cubicf(ee|oo)t)", 0.3048

# The size is in mm a day.
DEPTHS = {
    "mm": Unit(1.0, f"(mm|millimet(re|er)s?|lm2|kgm2){_DAY}?"),
    "cm": Unit(10.0, f"cm{_DAY}?"),
    "in": Unit(25.4, f"in(ch|ches)?{_DAY}?"),
    "l/s/km2": Unit(86400 / 1e6, f"l{_SECOND}km2"),
}
# The size is what 1 mm a day from 1 km2 is in the unit.
FLOWS = {
    "l/s": Unit(1e6 / 86400, f"{_LITRE}{_SECOND}|lps"),
    "l/min": Unit(1e6 / 1440, f"{_LITRE}min"),
    "l/d": Unit(1e6, f"{_LITRE}{_DAY}"),
    "m3/s": Unit(1e3 / 86400, f"{_CUBIC_METRE}{_SECOND}|cumecs?|cms"),
    "m3/h": Unit(1e3 / 24, f"{_CUBIC_METRE}{_HOUR}"),
    "m3/d": Unit(1e3, f"{_CUBIC_METRE}{_DAY}"),
    "Ml/d": Unit(1.0, f"(ml|megalit(re|er)s?){_DAY}"),
    "cfs": Unit(1e3 / 86400 / _FOOT**3, f"{_CUBIC_FOOT}{_SECOND}|cfs|cusecs?"),
    "ft3/d": Unit(1e3 / _FOOT**3, f"{_CUBIC_FOOT}{_DAY}"),
}
# The size is in km2.
AREAS = {
    "km2": Unit(1.0, "km2|sqkm"),
    "ha": Unit(0.01, "ha|hectares?"),
    "m2": Unit(1e-6, "m2"),
    "mi2": Unit((5280 * _FOOT / 1000) ** 2, "mi2|sqmi"),
}
_NO_UNITS = {
    *(word for name in ("rain", "pet", "discharge", "area") for word in HEADINGS[name]),
    *QUALIFIERS,
    *("in", "of", "rate", "depth", "amount", "sum", "river", "catchment", "penman", "monteith"),
    *("drainage", "basin", "watershed", "size", "stream", "average", "areal"),
}
_PLACE = re.compile(r"(?<![^\W_])(at|near|gauge|station|site)[ _][^/]*$", re.IGNORECASE)
# What changes a unit, even where it follows the name of a place.
_FACTOR = re.compile(
    r"\b(x ?\d+|10+|(thousand|million|tenth|hundred)\w*|log\d*|ln|per|hourly|monthly)\b|[*×^]",
    re.IGNORECASE,
)
_NO_WORD = re.compile(r"(?<![^\W\d_])\d|[^\w\s.,:-]")  # The digit in ET0 is part of a word.


def unit_of(table: Table, column: int, name: str, known: dict[str, Unit]) -> str | None:
    """None where no unit is stated. Whatever might be a unit, and is not known, is refused."""
    heading = table.header[column]
    outside, stated = split(heading)
    if table.units and table.units[column] not in ("", "-"):
        stated.append(table.units[column])
    # A remark such as "(observed)" is no unit.
    stated = [text for text in stated if _named(text, known) or not _is_remark(text)]
    words = re.split(r"[\s_,]+", outside.strip())
    for start in range(1, len(words)):
        if _named(ending := " ".join(words[start:]), known):
            stated.append(ending)
            words = words[:start]
            break
    # Where no unit is stated, the end of a place's name could be one.
    rest = _PLACE.sub("", " ".join(words)) if stated else " ".join(words)
    units = {text: _named(text, known) for text in stated}
    if not _is_remark(rest) or _FACTOR.search(" ".join(words)):
        units[heading] = None
    for text, unit in units.items():
        if unit is None:
            raise mm.InputError(
                f"{table.path}, column {heading!r}: {text!r} names no known unit of {name}, or "
                f"says more than that. Head the column '{name} (UNIT)', with one of "
                f"{', '.join(known)}."
            )
    if len(set(units.values())) > 1:
        raise mm.InputError(f"{table.path}, column {heading!r}: the units {stated} disagree.")
    return next(iter(units.values()), None)


def _is_remark(text: str) -> bool:
    return _NO_UNITS.issuperset(words_of(text)) and not _NO_WORD.search(text)


def _named(text: str, known: dict[str, Unit]) -> str | None:
    return next((name for name in known if re.fullmatch(known[name].spelling, _plain(text))), None)


def _plain(text: str) -> str:
    """m³/s, m^3 s-1 and m3 per s all become m3s."""
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    text = re.sub(r"cm([\W_]+(per[\W_]+)?s|s\^?-1)", "cm:s", text)  # A speed, unlike cms.
    return re.sub(r"^in (?=[^/]+/|mm|cm|inch|cfs|m3|km)|-1|\bper\b|[\s_.·*^/()-]", "", text)
