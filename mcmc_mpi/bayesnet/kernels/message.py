"""The one implementation of a message, in plain arithmetic, in logarithms and for maxima."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.kernels.lazy import inline, kernel
from mcmc_mpi.bayesnet.kernels.space import (
    AXES,
    BASE,
    BLOCK,
    DIGITS,
    INDEX,
    INNER,
    MAXIMA,
    PLAIN,
    ROOT,
    STRIDES,
    ZERO,
    Space,
)


@inline
def lay_out(space: Space, message: int) -> tuple[int, int, int]:
    """Prepare the loop over a message's unobserved nodes.

    INNER gets one axis to sum over, and INDEX the positions, relative to BASE, for every state of
    the first axes. Returns how many those are, the first remaining axis, and the number of axes.
    """
    nodes, work, output = space.nodes, space.work, space.factors[message]
    axes = ZERO
    for side in range(output["count"] + 1):
        factor = space.factors[output["inputs"][side - 1] if side else message]
        base, stride = factor["offset"], 1
        for i in range(factor["stop"] - 1, factor["start"] - 1, -1):
            v = np.uint32(space.scopes[np.uint64(i)])
            node = nodes[v]
            if node["state"] >= 0:
                base += stride * node["state"]
            else:
                if node["slot"] < 0:
                    node["slot"] = axes
                    work[AXES + axes] = v
                    work[DIGITS + axes] = 0
                    for k in range(4):
                        work[STRIDES + 4 * axes + k] = 0
                    axes += 1
                work[STRIDES + 4 * node["slot"] + side] = stride
            stride *= node["card"]
        work[BASE + side] = base

    work[INNER] = 1
    if axes and work[STRIDES + 4 * axes - 4] == 0:
        axes -= 1
        node = nodes[np.uint64(work[AXES + axes])]
        node["slot"], work[INNER] = -1, node["card"]
        for k in range(1, 4):
            work[INNER + k] = work[STRIDES + 4 * axes + k]

    size, outer = ZERO + 1, ZERO
    for axis in range(axes):
        node = nodes[np.uint64(work[AXES + axis])]
        node["slot"] = -1
        work[AXES + axis] = node["card"]
        if outer == axis and (axis == 0 or size * node["card"] <= BLOCK):
            at = STRIDES + 4 * axis
            s0, s1, s2, s3 = work[at], work[at + 1], work[at + 2], work[at + 3]
            known, new, stop = INDEX, INDEX + 4 * size, INDEX + 4 * size * node["card"]
            while new < stop:
                work[np.uint64(new)] = work[known] + s0
                work[np.uint64(new + 1)] = work[known + 1] + s1
                work[np.uint64(new + 2)] = work[known + 2] + s2
                work[np.uint64(new + 3)] = work[known + 3] + s3
                known += 4
                new += 4
            size *= node["card"]
            outer += 1
    return size, outer, axes


@inline
def next_block(work: Ints, outer: int, axes: int) -> bool:
    """Move BASE to the next state of the remaining axes, if there is one."""
    for axis in range(outer, axes):
        work[DIGITS + axis] += 1
        carry = work[DIGITS + axis] == work[AXES + axis]
        move = 1 - work[AXES + axis] if carry else 1
        for k in range(4):
            work[BASE + k] += move * work[STRIDES + 4 * axis + k]
        if not carry:
            return True
        work[DIGITS + axis] = 0
    return False


@inline
def _add_products(values: Floats, work: Ints, count: int, size: int) -> None:
    out, first, second, third = work[BASE], work[BASE + 1], work[BASE + 2], work[BASE + 3]
    depth, da, db, dc = work[INNER], work[INNER + 1], work[INNER + 2], work[INNER + 3]
    for j in range(size):
        at = INDEX + 4 * j
        a, b, c = first + work[at + 1], second + work[at + 2], third + work[at + 3]
        total, left = 0.0, depth
        if count == 2:
            while left:
                total += values[np.uint64(a)] * values[np.uint64(b)]
                a, b, left = a + da, b + db, left - 1
        elif count == 3:
            while left:
                total += values[np.uint64(a)] * values[np.uint64(b)] * values[np.uint64(c)]
                a, b, c, left = a + da, b + db, c + dc, left - 1
        else:
            while left:
                total += values[np.uint64(a)] if count else 1.0
                a, left = a + da, left - 1
        values[np.uint64(out + work[at])] += total


@inline
def _add_logs(values: Floats, work: Ints, count: int, size: int, mode: int) -> None:
    for j in range(size):
        at = np.uint64(work[BASE] + work[INDEX + 4 * j])
        high, total = values[at], 1.0  # The sum so far is total * exp(high).
        for state in range(work[INNER]):
            term = 0.0
            for side in range(1, count + 1):
                start = work[BASE + side] + work[INDEX + 4 * j + side]
                term += values[np.uint64(start + state * work[INNER + side])]
            if term == -np.inf:
                continue
            if mode != MAXIMA and abs(term - high) < 50.0:
                ratio = math.exp(-abs(term - high))
                total = total * ratio + 1.0 if term > high else total + ratio
            elif term > high:
                total = 1.0
            if term > high:
                high = term
        values[at] = high + math.log(total) if total > 1.0 else high


@kernel
def propagate(space: Space, steps: Ints, mode: int) -> None:
    """Compute the given messages in order."""
    values, work = space.values, space.work
    for message in steps:
        output = space.factors[np.uint64(message)]
        first, stop = output["offset"], output["offset"] + output["size"]
        empty = 0.0 if mode == PLAIN else -np.inf
        for i in range(first, stop):
            values[np.uint64(i)] = empty
        size, outer, axes = lay_out(space, message)
        while True:
            if mode == PLAIN:
                _add_products(values, work, output["count"], size)
            else:
                _add_logs(values, work, output["count"], size, mode)
            if not next_block(work, outer, axes):
                break
        if mode != PLAIN:
            # Logarithms near zero keep their digits.
            shift = _largest(values, first, stop)
            if shift > -np.inf:
                for i in range(first, stop):
                    values[i] -= shift
            for k in range(output["count"]):
                shift += space.factors[output["inputs"][k]]["shift"]
            output["shift"] = shift


@inline
def _largest(values: Floats, first: int, stop: int) -> float:
    largest = -np.inf
    for i in range(first, stop):
        if values[i] > largest:
            largest = values[i]
    return largest


@inline
def normalise(space: Space, message: int, mode: int, out: Floats, at: int) -> float:
    """Write a message to out[at:] as probabilities, and return the logarithm of its total."""
    factor = space.factors[message]
    total = 0.0
    for i in range(factor["size"]):
        value = space.values[factor["offset"] + i]
        out[at + i] = value if mode == PLAIN else math.exp(value)
        total += out[at + i]
    if total == 0.0:
        return -np.inf
    for i in range(factor["size"]):
        out[at + i] /= total
    return math.log(total) + (0.0 if mode == PLAIN else float(factor["shift"]))


@kernel
def read(space: Space, messages: Ints, mode: int, out: Floats) -> float:
    """Write messages side by side as probabilities. Returns the least log total."""
    least, at = np.inf, ZERO
    for message in messages:
        total = normalise(space, message, mode, out, at)
        if total < least:
            least = total
        at += space.factors[message]["size"]
    return least


@kernel
def trace_back(space: Space) -> None:
    """After a pass for maxima, put each eliminated node in its best state, the last first."""
    nodes, factors = space.nodes, space.factors
    for message in range(space.work[ROOT], 2 * len(nodes) - 1, -1):
        step = factors[message]
        if step["summed"] < 0 or nodes[step["summed"]]["state"] >= 0:
            continue
        node = nodes[step["summed"]]
        best, best_state = -np.inf, 0
        for state in range(node["card"]):
            node["state"] = state
            score = 0.0
            for k in range(step["count"]):
                factor, at = factors[step["inputs"][k]], 0
                for i in range(factor["start"], factor["stop"]):
                    at = at * nodes[space.scopes[i]]["card"] + nodes[space.scopes[i]]["state"]
                score += space.values[factor["offset"] + at]
            if score > best:
                best, best_state = score, state
        node["state"] = best_state
