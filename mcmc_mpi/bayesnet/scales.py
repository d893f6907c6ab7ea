"""What a number says about a node: a name, a measurement, a truth value or a position."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

_TRUTHS = (
    *(("false", "true"), ("no", "yes"), ("f", "t"), ("n", "y"), ("off", "on")),
    *(("absent", "present"), ("negative", "positive"), ("neg", "pos")),
    *(("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui")),
)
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
        for pair in _TRUTHS:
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
    def agrees_with_positions(self) -> bool:
        """Whether no position, nor -1 for missing, is also the value of another state."""
        return all(self.by_value(i) <= {i} for i in range(-1, len(self._names)))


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
