"""The interface algorithm: run one slice's messages once for each row of a time series."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.message import normalise, propagate, trace_back
from mcmc_mpi.bayesnet.kernels.space import (
    LOG_TINY,
    MAXIMA,
    PLAIN,
    ROOT,
    TINY,
    UNSEEN,
    ZERO,
    Space,
)


class Rows(NamedTuple):
    """Observations, a row for each slice."""

    columns: Ints  # The nodes with hard evidence.
    states: Ints  # (slices, columns), with UNSEEN for what is missing.
    soft_at: Ints  # Where in `values` each likelihood goes.
    likelihoods: Floats  # (slices, soft_at)


@inline
def _enter(space: Space, rows: Rows, t: int, mode: int, past: int, history: Floats) -> None:
    """Load a slice's evidence, and the belief that it inherits."""
    for i in range(len(rows.columns)):
        space.nodes[rows.columns[i]]["state"] = rows.states[t, i]
    for i in range(len(rows.soft_at)):
        weight = rows.likelihoods[t, i]
        if mode != PLAIN:
            weight = math.log(weight) if weight > 0 else -np.inf
        space.values[rows.soft_at[i]] = weight
    for i in range(space.factors[past]["size"]):
        space.values[space.factors[past]["offset"] + i] = history[t % len(history), i]


@inline
def _hand_on(space: Space, message: int, mode: int, out: Floats, lossless: bool) -> float:
    """Normalise the message for the next slice. Returns its log total, or -inf if unsound.

    A state lost to underflow here could become the likely one later, so none may be in doubt.
    """
    factor = space.factors[message]
    total = normalise(space, message, mode, out, ZERO)
    for i in range(factor["size"]):
        value = space.values[factor["offset"] + i]
        if mode != PLAIN:
            out[i] = value
        elif value < TINY and not lossless:
            return -np.inf
    return total if mode == PLAIN else float(factor["shift"])


@inline
def _least(values: Floats) -> float:
    least = 1.0
    for value in values:
        if 0.0 < value < least:
            least = value
    return least


@kernel
def sweep(
    space: Space,
    steps: Ints,
    mode: int,
    rows: Rows,
    span: tuple[int, int, int],
    past: int,
    floor: float,
    history: Floats,
    future: Floats,
    beliefs: Ints,
    out: Floats,
) -> tuple[int, float]:
    """Go over range(*span), and write each slice's beliefs to `out`.

    Going forward, history[t + 1] gets what slice t hands on; `history` is a ring. Going backward,
    `future` holds the likelihood of all later rows. `floor` is at most the least positive product
    of the slice's tables. Returns the slice that failed, or -1, and the sum of the log totals.
    """
    factors, root = space.factors, space.work[ROOT]
    forward = span[2] > 0
    log_total = rounding = 0.0
    for t in range(span[0], span[1], span[2]):
        _enter(space, rows, t, mode, past, history)
        carried = history[t % len(history)] if forward else future
        lossless = _least(carried) * floor > 1e-290
        if not forward:
            reverse = factors[factors[root]["reverse"]]
            reverse["shift"] = 0.0
            for i in range(len(future)):
                space.values[reverse["offset"] + i] = future[i]
        propagate(space, steps, mode)

        at = ZERO
        for message in beliefs:
            total = normalise(space, message, mode, out[t], at)
            if total <= (LOG_TINY if mode == PLAIN else -np.inf):
                return t, 0.0
            at += factors[message]["size"]
        message = root if forward else factors[past]["reverse"]
        carried = history[(t + 1) % len(history)] if forward else future
        total = _hand_on(space, message, mode, carried, lossless)
        if total == -np.inf:
            return t, 0.0
        term = total - rounding  # Kahan's sum, for series of millions of slices.
        rounding = (log_total + term) - log_total - term
        log_total += term
    return -1, log_total


@kernel
def trace_series(
    space: Space,
    steps: Ints,
    rows: Rows,
    span: tuple[int, int, int],
    past: int,
    history: Floats,
    chosen: Ints,
    path: Ints,
) -> None:
    """Fill `path` backward. `chosen` holds the states that the next slice chose to inherit."""
    nodes, scopes = space.nodes, space.scopes
    outgoing, incoming = space.factors[space.work[ROOT]], space.factors[past]
    for t in range(span[0], span[1], span[2]):
        for v in range(past):
            nodes[v]["state"] = UNSEEN
        _enter(space, rows, t, MAXIMA, past, history)
        for i in range(len(chosen)):
            nodes[scopes[outgoing["start"] + i]]["state"] = chosen[i]
        propagate(space, steps, MAXIMA)
        trace_back(space)
        for v in range(path.shape[1]):
            path[t, v] = nodes[v]["state"]
        for i in range(incoming["stop"] - 1 - incoming["start"]):
            chosen[i] = nodes[scopes[incoming["start"] + i]]["state"]
    for v in range(past):
        nodes[v]["state"] = UNSEEN
