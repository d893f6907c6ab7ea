"""What a number says about a node: a name, a measurement, a truth value or a position."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

_TRUTHS = (
    *(("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("off", "on")),
    *(("absent", "present"), ("negative", "positive"), ("neg", "pos")),
    *(("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui")),
    *(("no", "si"), ("no", "sí"), ("não", "sim"), ("is_false", "is_true")),
)
_NEGATIONS = [word + gap for word in ("not", "non", "no") for gap in ("", " ", "_", "-")]
_SPELT = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_MENTION = re.compile(r"\d+(?:\.\d+)?")
_LIMIT = re.compile(r"(?<![a-z])(below|under|above|over|less|more|up|[lg][te])(?![a-z])|[<>≤≥]")
_BOUND = r"\s*+([-+]?(?:inf(?:inity)?|(?:\d++\.?+\d*+|\.\d++)(?:e[-+]?\d++)?))\s*+"
_BRACKETED = re.compile(rf"([\[\](]){_BOUND}[,;]{_BOUND}([\[\])])")
_DASHED = re.compile(rf"{_BOUND}(?:-|–|to){_BOUND}")
_COMPARED = re.compile(rf"([<>]=?){_BOUND}")
_AND_MORE = re.compile(rf"{_BOUND}\+")
_NUMERIC = re.compile(r"[\W_]*+\d")
# How firmly a range holds its end. 5 is in "5 - 10" rather than "0 - 5", but in "<=5" above all.
_OPEN, _UPPER, _LOWER, _CLOSED = range(4)


class ValuedStates(tuple[str, ...]):
    """Labels, each of which stands for a number or an interval in `values`, such as "0 - 5"."""

    values: tuple[str, ...]

    @classmethod
    def of(cls, labels: Iterable[str], values: Iterable[str]) -> Self:
        states = cls(labels)
        states.values = tuple(values)
        return states


class Range(NamedTuple):
    low: float
    high: float
    at_low: int = _CLOSED
    at_high: int = _CLOSED

    def claim(self, number: float) -> int:
        if number == self.low:
            return self.at_low
        if number == self.high:
            return self.at_high
        return _CLOSED if self.low < number < self.high else _OPEN


class Scale:
    """A number's value is the state that it names, the interval that holds it, or its truth."""

    def __init__(self, states: Sequence[Any]) -> None:
        names = [str(state).strip().casefold() for state in states]
        self.texts = list(states.values) if isinstance(states, ValuedStates) else names
        self._named = list(map(as_number, names))
        self._ranges = {i: own for i, own in enumerate(map(as_range, self.texts)) if own}
        self.has_intervals = any(own.low < own.high for own in self._ranges.values())
        # Among such states as "0-3_days", a bare number is too likely a measurement.
        self.is_numeric = bool(self._ranges) or any(map(_NUMERIC.match, names))
        self._truths: dict[float, int] = {}
        negated = ((no + name, name) for name in names for no in _NEGATIONS)
        for pair in itertools.chain(_TRUTHS, negated if len(names) <= 3 else ()):
            if all(names.count(word) == 1 for word in pair):
                self._truths = {truth: names.index(word) for truth, word in enumerate(pair)}
                break
        self._names = names
        self.has_values = self.is_numeric or bool(self._truths)

    def by_value(self, number: float) -> set[int]:
        """The states that the number may stand for. More than one leaves it in doubt."""
        claims = {i: own.claim(number) for i, own in self._ranges.items()}
        firmest = max([_UPPER, *claims.values()])
        found = {i for i, claim in claims.items() if claim == firmest}
        found.update(i for i, named in enumerate(self._named) if named == number)
        return found or ({self._truths[number]} if number in self._truths else set())

    def by_truth(self, truth: bool) -> set[int]:
        if self._truths:
            return {self._truths[truth]}
        if set(self._named) == {0, 1}:
            return self.by_value(truth)
        return {i for i, name in enumerate(self._names) if name == str(truth).casefold()}

    @cached_property
    def _mentions(self) -> dict[int, list[float]]:
        """The numbers in the names of states that have no value, such as 1 in "Grade 1"."""
        found: list[list[float]] = [
            [_SPELT.index(name)] if name in _SPELT else list(map(float, _MENTION.findall(name)))
            for name in self._names
        ]
        while all(found) and len({own[0] for own in found}) == 1:  # As in x2_state0, x2_state1.
            found = [own[1:] for own in found]
        return {} if self.is_numeric else {i: own for i, own in enumerate(found) if own}

    @cached_property
    def has_bins(self) -> bool:
        """Whether names such as a19_7 or below_5 suggest intervals, which cannot be read."""
        return len(self._mentions) > 1 and any(
            len(own) > 1 or _LIMIT.search(self._names[i]) for i, own in self._mentions.items()
        )

    def _by_mention(self, number: int) -> set[int]:
        in_any = self.has_bins and number >= 0
        return {i for i, own in self._mentions.items() if in_any or number in own}

    @cached_property
    def second_readings(self) -> dict[int, set[int]]:
        """The positions, with -1 for missing, that may also stand for states in another way."""
        positions = range(-1, len(self._names))
        readings = ((i, self.by_value(i) or self._by_mention(i)) for i in positions)
        return {i: states for i, states in readings if states}

    @cached_property
    def doubtful(self) -> frozenset[int]:
        """The positions whose second reading picks another state."""
        return frozenset(i for i, states in self.second_readings.items() if states != {i})


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def as_range(text: str) -> Range | None:
    """From such names as "2", "0 - 5", "[0;5[", "(0, 5]", "<5" and "12+"."""
    text = text.casefold().replace("≤", "<=").replace("≥", ">=").replace("−", "-")
    if (number := as_number(text)) is not None:
        found = Range(number, number)
    elif match := _DASHED.fullmatch(text):
        low, high = float(match[1]), float(match[2])
        found = Range(low, high) if low == high else Range(low, high, _LOWER, _UPPER)
    elif match := _BRACKETED.fullmatch(text):
        ends = _CLOSED * (match[1] == "["), _CLOSED * (match[4] == "]")
        found = Range(float(match[2]), float(match[3]), *ends)
    elif match := _COMPARED.fullmatch(text):
        bound, end = float(match[2]), _CLOSED * ("=" in match[1])
        below = Range(-math.inf, bound, at_high=end)
        found = below if "<" in match[1] else Range(bound, math.inf, at_low=end)
    elif match := _AND_MORE.fullmatch(text):
        found = Range(float(match[1]), math.inf, _LOWER)
    else:
        return None
    return found if found.low <= found.high else None
