"""Translate users' evidence into state numbers and likelihoods."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet.graph import Graph, State
from mcmc_mpi.bayesnet.kernels.space import SOFT, STATE_BITS, UNSEEN
from mcmc_mpi.bayesnet.names import shown, unknown_state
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
            result.likelihoods[v] = likelihood(name, graph.states[v], value)
            result.codes.append(code(v, SOFT))
        elif (state := state_number(name, graph.states[v], value)) != UNSEEN:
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


def likelihood(name: str, states: Sequence[State], value: Any) -> Floats:
    """Soft evidence: a weight for each state, in order or by name."""
    ordered = value
    if hasattr(value, "items"):
        pairs = sorted(
            ((state_number(name, states, state), weight) for state, weight in value.items()),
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


def state_number(name: str, states: Sequence[State], value: Any) -> int:
    """The number of a state, or UNSEEN for a missing value.

    A whole number is a position only if no state's name is a number, so it cannot be mistaken.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if is_missing(value):
        return UNSEEN
    if value in states:
        return states.index(value)
    texts = [str(state) for state in states]
    if str(value) in texts:
        return texts.index(str(value))
    if isinstance(value, bool):
        folded = [text.casefold() for text in texts]
        if folded.count(str(value).casefold()) == 1:
            return folded.index(str(value).casefold())
    elif isinstance(value, int | float):
        numbers = [as_number(text) for text in texts]
        if numbers.count(value) == 1:
            return numbers.index(value)
        if numbers.count(None) == len(states) and value in range(UNSEEN, len(states)):
            return int(value)
    raise InputError(unknown_state(name, value, states))


def as_number(text: str) -> float | None:
    try:
        return None if "_" in text else float(text)
    except ValueError:
        return None


def impossible(graph: Graph, given: Findings) -> ImpossibleEvidence:
    parts = []
    for piece in given.codes[:8]:
        v = piece >> STATE_BITS
        state = "(soft)" if v in given.likelihoods else shown(graph.states[v][piece - code(v, 0)])
        parts.append(f"{shown(graph.names[v])} = {state}")
    listed = ", ".join(parts) + (" ..." if len(given.codes) > len(parts) else "")
    return ImpossibleEvidence(f"The evidence is impossible, with probability zero: {listed}.")
