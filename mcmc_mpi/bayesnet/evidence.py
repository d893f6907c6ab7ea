"""Translate users' evidence into state numbers and likelihoods."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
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
            result.codes.append(code(v, state))
    return result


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


def _by_number(graph: Graph, v: int, number: Any, is_value: bool) -> int:
    """It is a position only where no state is numeric, and its truth does not say otherwise."""
    name, states, scale = graph.names[v], graph.states[v], graph.scale(v)
    number = number if isinstance(number, int) else float(number)
    found = scale.by_value(number) if scale.has_values else set()
    may_be_position = not (scale.is_numeric or (is_value and scale.has_values))
    if may_be_position and number in range(UNSEEN, len(states)):
        if found - {number}:
            raise InputError(
                f"For {shown(name)}, {number} is {shown(states[found.pop()])} as a truth value, "
                f"but {shown(states[int(number)])} as a position. Give True, False or the state's "
                "name; for a table, say numbers='values' or numbers='positions'."
            )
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
