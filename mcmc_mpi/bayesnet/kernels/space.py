"""The arrays that kernels work on, and the constants that index them.

A factor is a table over some nodes, its scope, stored with the last node varying fastest. With n
nodes, factor v is node v's table and factor n + v its soft evidence. Later factors are messages:
each is the product of up to three earlier factors, summed over the nodes outside its own scope.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats, Ints

Records: TypeAlias = NDArray[Any]


def number(value: int) -> Any:
    """An integer that numba does not take for a literal, for which it would compile anew."""
    return np.int64(value)


ZERO = number(0)
UNSEEN, SOFT = -1, -2  # A node's state, unless it is observed.
STATE_BITS = 32  # A piece of evidence is coded as (node << STATE_BITS) + state - SOFT.
FAN_IN = 3
MAX_SCOPE = 64
HOPELESS = 2.0**50  # Planning stops at a table of this many entries.

# Nothing is rescaled in plain arithmetic. No message exceeds 1, so underflow changes a total by
# about 1e-300 at most. A total above TINY is therefore right; any other is redone in logarithms.
TINY = 1e-200
LOG_TINY = float(np.log(TINY))
PLAIN, LOGS, MAXIMA = map(number, range(3))  # Sums of products, the same in logs, best terms.

# What pruning keeps.
RELEVANT = number(0)  # The ancestors of targets and evidence that are not d-separated.
CHECKED = number(1)  # Also those that decide whether the evidence is possible.
ANCESTORS = number(2)
EVERYTHING = number(3)

NODE = np.dtype(
    [
        ("card", "i8"),  # How many states it has.
        ("state", "i8"),
        ("usual", "i8"),  # Its state without evidence: UNSEEN, unless only one is possible.
        ("zeros", "i8"),  # Bit s is set if some parent states rule out state s.
        ("rank", "i8"),  # Its place in an elimination order of the whole network.
        ("place", "i8"),  # The same for the plan in hand.
        ("slot", "i8"),  # Scratch, -1 between uses.
        ("bucket", "i8"),  # The first factor that waits for its elimination; later, that step.
        ("belief", "i8"),  # The message that holds its marginal.
    ]
)
FACTOR = np.dtype(
    [
        ("offset", "i8"),  # In `values`.
        ("size", "i8"),
        ("start", "i8"),  # Its scope is scopes[start:stop].
        ("stop", "i8"),
        ("count", "i8"),
        ("inputs", "i8", (FAN_IN,)),
        ("summed", "i8"),  # The node that it eliminates, or -1.
        ("next", "i8"),  # The next factor in its bucket.
        ("reverse", "i8"),  # The message that comes back along the same edge.
        ("stale", "i8"),
        ("shift", "f8"),  # In logarithms: what was subtracted from its values.
    ]
)

# Rows of `lists`.
GIVEN, APPLIED, TARGETS, MEMBERS, ORDER, GROUP, NEEDED = range(7)
LISTS = 7

# Counters at the start of `work`.
N_APPLIED, N_TARGETS, N_MEMBERS, N_ORDER, N_FACTORS, N_SCOPES, N_VALUES, ROOT = range(8)
# Then the loops of one message. An entry of STRIDES or INDEX is four numbers: output, inputs.
BASE = 8
INNER = BASE + 4  # The innermost sum: its length, then the inputs' strides.
AXES = INNER + 4
DIGITS = AXES + MAX_SCOPE
STRIDES = DIGITS + MAX_SCOPE
INDEX = STRIDES + 4 * MAX_SCOPE
BLOCK = 256  # Entries that INDEX lists at once.


class Space(NamedTuple):
    nodes: Records
    factors: Records
    scopes: NDArray[np.int32]
    lists: Ints
    steps: Ints  # 0, 1, 2 ...: a slice of it names a run of messages.
    work: Ints
    values: Floats
    answer: Floats
