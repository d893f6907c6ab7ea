"""Translate users' evidence into state numbers and likelihoods."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet.graph import Graph, State
from mcmc_mpi.bayesnet.kernels.space import SOFT, STATE_BITS, UNSEEN
from mcmc_mpi.bayesnet.names import shown, unknown_state
from mcmc_mpi.bayesnet.scales import as_number
from mcmc_mpi.errors import InputError

Evidence: TypeAlias = Mapping[str, Any]


class ImpossibleEvidence(InputError):
    """The network gives the evidence probability zero."""


class Findings(NamedTuple):
    codes: list[int]  # One for each node with evidence, as the kernels read them.
    likelihoods: dict[int, Floats]  # Soft evidence by node.


def code(v: int, state: int) -> int:
    return (v << STATE_BITS) + state - SOFT


def pieces(evidence: Evidence | None) -> Iterable[tuple[str, Any]]:
    if evidence is None:
        return ()
    if not hasattr(evidence, "items"):
        raise InputError(f"Evidence must map nodes to states, but it is {shown(evidence)}.")
    return evidence.items()


def findings(graph: Graph, evidence: Evidence | None) -> Findings:
    result = Findings([], {})
    for name, value in pieces(evidence):
        v = graph.find(name)
        if isinstance(value, str) and value in graph.states[v]:
            result.codes.append(code(v, graph.states[v].index(value)))
        elif is_soft(graph.states[v], value):
            result.likelihoods[v] = likelihood(graph, v, value)
            result.codes.append(code(v, SOFT))
        elif (state := state_number(graph, v, value)) != UNSEEN:
            if graph.scale(v).doubtful and not _is_name(graph.states[v], value):
                refuse_possible_positions(graph, v, np.atleast_1d(value))
            result.codes.append(code(v, state))
    return result


def _is_name(states: Sequence[State], value: Any) -> bool:
    """Outside a table, 1 evidently means the state that is called 1."""
    return value in states or str(value) in states


def is_soft(states: Sequence[State], value: Any) -> bool:
    if isinstance(value, tuple):
        return value not in states
    return isinstance(value, list | Mapping) or getattr(value, "ndim", 0) > 0


def is_missing(value: Any) -> bool:
    """None, NaN, or what NumPy and pandas put in their place."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("MaskedConstant", "NAType")


def likelihood(graph: Graph, v: int, value: Any, numbers: str | None = None) -> Floats:
    """Soft evidence: a weight for each state, in order or by name."""
    name, states, ordered = graph.names[v], graph.states[v], value
    if hasattr(value, "items"):
        if numbers is None:
            others = [key for key, _ in value.items() if not _is_name(states, key)]
            refuse_possible_positions(graph, v, others)
        pairs = sorted(
            ((state_number(graph, v, key, numbers), weight) for key, weight in value.items()),
            key=lambda pair: pair[0],
        )
        complete = [number for number, _ in pairs] == list(range(len(states)))
        ordered = [weight for _, weight in pairs] if complete else []
    try:
        weights = np.array(ordered, dtype=np.float64)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(states),) or not np.all((weights >= 0) & (weights < np.inf)):
        raise InputError(
            f"Soft evidence on {shown(name)} needs a finite weight, not negative, for each of its "
            f"{len(states)} states, but it is {shown(value)}."
        )
    if not weights.any():
        raise ImpossibleEvidence(
            f"The evidence is impossible: {shown(name)} has only zero weights."
        )
    return weights


def state_number(graph: Graph, v: int, value: Any, numbers: str | None = None) -> int:
    """The number of a state, or UNSEEN for a missing value.

    `numbers` is "values" or "positions" where the user has said how to read a number.
    """
    states = graph.states[v]
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if is_missing(value):
        return UNSEEN
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    if is_number and numbers == "positions":
        if value in range(UNSEEN, len(states)):
            return int(value)
        raise InputError(no_position(graph, v, value))
    if value in states:
        return states.index(value)
    if is_number:
        return _by_number(graph, v, value, numbers == "values")
    texts = [str(state) for state in states]
    if str(value) in texts:
        return texts.index(str(value))
    if isinstance(value, bool) and len(found := graph.scale(v).by_truth(value)) == 1:
        return found.pop()
    if isinstance(value, str) and graph.scale(v).has_values:
        number = as_number(value)
        if number is not None and not math.isnan(number):  # Text is never a position.
            return _by_number(graph, v, number, True)
    raise InputError(unknown_state(graph.names[v], value, states))


def refuse_possible_positions(graph: Graph, v: int, cells: Collection[Any]) -> None:
    """On a numeric node, integers are values unless all could be positions, as `simulate` gives.

    One float among them, or one integer that is no position, shows that they are values.
    """
    scale = graph.scale(v)
    if not (scale.is_numeric and scale.doubtful):
        return
    if isinstance(cells, np.ndarray) and cells.dtype.kind != "O":
        cells = np.unique(cells).tolist() if cells.dtype.kind in "iu" else ()
    kinds = {kind for kind in set(map(type, cells)) if issubclass(kind, Real | Decimal)} - {bool}
    if not any(issubclass(kind, Integral) for kind in kinds):
        return
    numbers = {(type(cell), cell) for cell in cells if type(cell) in kinds and cell == cell}
    if {str(n) for _, n in numbers} <= set(map(str, graph.states[v])):
        return  # They are the states' own names.
    if all(issubclass(kind, Integral) and UNSEEN <= n < graph.cards[v] for kind, n in numbers):
        for number in sorted(scale.doubtful.intersection(n for _, n in numbers))[:1]:
            raise InputError(two_readings(graph, v, number))


def two_readings(graph: Graph, v: int, number: Any) -> str:
    """For one of a scale's doubtful positions."""
    scale, position = graph.scale(v), int(number)
    states = [*map(shown, graph.states[v]), "missing"]
    other = states[min(scale.second_readings[position] - {position})]
    either = "numbers='values' or numbers='positions'"
    if scale.is_numeric:
        reading, advice = f"is {other} as a value", f"a single value as {position}.0, or "
    elif scale.by_value(position):
        reading, advice = f"is {other} as a truth value", "True, False or "
    else:
        reading, advice = "may be another state by the numbers in their names", ""
        either = "numbers='positions'"
    return (
        f"For {shown(graph.names[v])}, {number} {reading}, but {states[position]} as a position. "
        f"Give {advice}the state's name; for a table, say {either}."
    )


def _by_number(graph: Graph, v: int, number: Any, is_value: bool) -> int:
    """It is a position only where no state is numeric, and no second reading says otherwise."""
    name, states, scale = graph.names[v], graph.states[v], graph.scale(v)
    number = number if isinstance(number, int) else float(number)
    found = scale.by_value(number) if scale.has_values else set()
    may_be_position = not (scale.is_numeric or (is_value and scale.has_values))
    if may_be_position and number in range(UNSEEN, len(states)):
        if number in scale.doubtful:
            raise InputError(two_readings(graph, v, number))
        return int(number)
    if len(found) == 1:
        return found.pop()
    if found:
        choices = " or ".join(shown(states[i]) for i in sorted(found))
        raise InputError(f"For {shown(name)}, {number} may be {choices}. Give the state's name.")
    if scale.has_intervals:
        ends = " to ".join(map(shown, (scale.texts[0], scale.texts[-1])))
        raise InputError(f"No interval of {shown(name)} holds {number}. They go from {ends}.")
    raise InputError(unknown_state(name, number, states))


def no_position(graph: Graph, v: int, number: Any) -> str:
    return (
        f"{number} is not the position of a state of {shown(graph.names[v])}. "
        f"Use 0 to {graph.cards[v] - 1}, or -1 for missing."
    )


def impossible(graph: Graph, given: Findings) -> ImpossibleEvidence:
    parts = []
    for piece in given.codes[:8]:
        v = piece >> STATE_BITS
        state = "(soft)" if v in given.likelihoods else shown(graph.states[v][piece - code(v, 0)])
        parts.append(f"{shown(graph.names[v])} = {state}")
    listed = ", ".join(parts) + (" ..." if len(given.codes) > len(parts) else "")
    return ImpossibleEvidence(f"The evidence is impossible, with probability zero: {listed}.")
