"""Sort draws once, and turn their ranks into normal scores, plain and folded at the median."""

import math

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.lanes.jit import inline, lean_kernel

_REPEAT_BITS = 3

# Rational approximations of the normal quantile (Wichura, 1988, AS 241), highest power first.
# The tail pair holds down to a probability of 1e-11, far beyond the largest sample.
# fmt: off
_CENTRE_ABOVE = (
    2509.0809287301226727, 33430.575583588128105, 67265.770927008700853, 45921.953931549871457,
    13731.693765509461125, 1971.5909503065514427, 133.14166789178437745, 3.387132872796366608)
_CENTRE_BELOW = (
    5226.495278852545925, 28729.085735721942674, 39307.89580009271061, 21213.794301586595867,
    5394.1960214247511077, 687.1870074920579083, 42.313330701600911252, 1.0)
_TAIL_ABOVE = (
    7.7454501427834140764e-4, 0.0227238449892691845833, 0.24178072517745061177,
    1.27045825245236838258, 3.64784832476320460504, 5.7694972214606914055,
    4.6303378461565452959, 1.42343711074968357734)
_TAIL_BELOW = (
    1.05075007164441684324e-9, 5.475938084995344946e-4, 0.0151986665636164571966,
    0.14810397642748007459, 0.68976733498510000455, 1.6763848301838038494,
    2.05319162663775882187, 1.0)
# fmt: on


def sort_with_order(values: Floats) -> tuple[Floats, Ints]:
    """A flat array of finite values in rising order, and where each came from.

    Sorting integers is several times faster than `argsort`. So each value's leading bits are
    packed above its index, and the few values that those bits cannot tell apart are then mended.
    The repeats that rejected steps leave are sorted as one.
    """
    index_bits = values.size.bit_length()
    order = np.empty(values.size, np.int64)
    runs = _pack(values.view(np.int64), index_bits, order)
    order[:runs].sort()
    _unpack(order, runs, index_bits)
    rising = values.take(order, mode="wrap")  # The quickest mode.
    if not _mend(rising, order):
        del rising, order
        order = np.argsort(values)
        rising = values[order]
    return rising, order


@lean_kernel
def _pack(bits: Ints, index_bits: int, keys: Ints) -> int:
    """One key for each run of repeats: its leading bits, its last index and its length less one."""
    lowest, highest = 1 << 62, -(1 << 62)
    for i in range(bits.size):
        lowest, highest = min(lowest, _ordered(bits[i])), max(highest, _ordered(bits[i]))
    dropped = 0
    while (highest - lowest) >> dropped >> (63 - index_bits - _REPEAT_BITS):
        dropped += 1
    run, repeats = -1, 0
    for i in range(bits.size):
        repeated = (i > 0) & (bits[i] == bits[max(i - 1, 0)])
        repeats = (repeats + 1) * repeated % (1 << _REPEAT_BITS)
        run += repeats == 0
        leading = (_ordered(bits[i]) - lowest) >> dropped
        keys[run] = (leading << index_bits | i) << _REPEAT_BITS | repeats
    return run + 1


@inline
def _ordered(bits: int) -> int:
    """An integer in the order of the floats, halved so that differences cannot overflow."""
    return (bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)) >> 1


@lean_kernel
def _unpack(keys: Ints, runs: int, index_bits: int) -> None:
    """Replace the keys by every index of their runs, from the back so that none is overwritten."""
    end = keys.size
    for run in range(runs - 1, -1, -1):
        key = keys[run]
        last = key >> _REPEAT_BITS & (1 << index_bits) - 1
        for back in range(key % (1 << _REPEAT_BITS) + 1):
            end -= 1
            keys[end] = last - back


@lean_kernel
def _mend(rising: Floats, order: Ints) -> bool:
    """Insertion sort, given up where it would take more than linear time."""
    moves_left = 16 * rising.size
    for i in range(1, rising.size):
        value, origin, j = rising[i], order[i], i
        while j > 0 and rising[j - 1] > value:
            rising[j], order[j] = rising[j - 1], order[j - 1]
            j -= 1
        rising[j], order[j] = value, origin
        moves_left -= i - j
        if moves_left < 0:
            return False
    return True


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inline
def _score(below: int, tied: int, size: int) -> float:
    """The normal score of `tied` equal values that have `below` smaller ones."""
    offset = (below + 0.5 * (tied - size)) / (size + 0.25)  # Blom's probability, less a half.
    if abs(offset) <= 0.425:
        x = 0.180625 - offset * offset
        return offset * _polynomial(_CENTRE_ABOVE, x) / _polynomial(_CENTRE_BELOW, x)
    x = math.sqrt(-math.log(0.5 - abs(offset))) - 1.6
    return math.copysign(_polynomial(_TAIL_ABOVE, x) / _polynomial(_TAIL_BELOW, x), offset)


@lean_kernel
def normal_scores(rising: Floats, order: Ints, scores: Floats) -> None:
    """Write each draw's normal score where the draw came from."""
    start = 0
    while start < rising.size:
        end = start + 1
        while end < rising.size and rising[end] == rising[start]:
            end += 1
        score = _score(start, end - start, rising.size)
        for i in range(start, end):
            scores[order[i]] = score
        start = end


@lean_kernel
def add_folded_scores(rising: Floats, order: Ints, sums: Floats, squares: Floats) -> None:
    """Sum, by chain, the normal scores of the distances from the median, and their squares.

    The two halves of `rising` are already sorted by that distance, so merging replaces a sort.
    """
    size = rising.size
    per_draw = sums.size / size
    left, right = size // 2 - 1, size // 2
    median = (rising[left] + rising[right]) / 2
    while left >= 0 or right < size:
        distance = min(
            median - rising[left] if left >= 0 else math.inf,
            rising[right] - median if right < size else math.inf,
        )
        old_left, old_right = left, right
        while left >= 0 and median - rising[left] <= distance:
            left -= 1
        while right < size and rising[right] - median <= distance:
            right += 1
        on_left = old_left - left
        tied = on_left + right - old_right
        score = _score(old_right - old_left - 1, tied, size)
        for i in range(tied):
            origin = order[old_left - i if i < on_left else old_right + i - on_left]
            chain = int((origin + 0.5) * per_draw)
            sums[chain] += score
            squares[chain] += score * score
