"""The driver's state: the recipe that it follows in a round, and the tracks that chains leave."""

import math
from typing import Annotated, Any, NamedTuple

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.lanes.jit import inline
from mcmc_mpi.samplers.contract import Point
from mcmc_mpi.samplers.density.unbounded import Axis
from mcmc_mpi.samplers.state import Record, Records

_A_REAL_MOVE = 0.05  # A wait lasts until the chain has made this much progress.
_LONGEST_JUMP = 8.0  # Squared, in one coordinate. Rare wild jumps must not decide a mean.
_FRESH_JUMP = 1.85  # The mean of that between two independent normal draws.


class Span(Record):
    first: int  # The round's first step,
    length: int  # and its number of steps. With 0 it has no end, and leaves no trail.
    moving: int  # The rungs that take part, from rung 0 on.
    block: int  # The steps in a row that an option takes. 1 where rungs swap.


class Option(Record):
    """A move with one setting."""

    move: int
    setting: float
    needs: int
    base_number: int  # The same for moves with the same `log_base`.


class Recipe(NamedTuple):
    span: Span
    options: Annotated[Records, Option, "option"]
    shares: Annotated[Floats, "rung", "option"]
    betas: Annotated[Floats, "rung"]  # Inverse temperatures, falling.
    focus: Annotated[Ints, "rung"]  # Its place in the trail, or -1.
    units: Annotated[Floats, "rung", "d"]  # Of z, in which progress is measured.
    space: Annotated[Records, Axis, "d"]


class Score(Record):
    """Sums over one option's proposals."""

    tried: float
    accepted: float
    progress: float  # The expected squared jump, at about 1 for a fresh draw from the target.


class Ratios(Record):
    """Sums over the ratios of target to base, at independent proposals."""

    drawn: float
    log_unit: float  # The largest so far, so that the sums cannot overflow.
    total: float
    squares: float


class Waits(Record):
    """The steps between real moves."""

    travel: float
    waiting: float
    longest: float
    squares: float


class Swaps(Record):
    tried: float  # With the next hotter rung.
    refused: float
    last_end: int  # Of the state on this rung: 1 after the posterior, -1 after the prior, or 0.
    crossings: int  # On rung 0: passages from one end to the other.


class Trail(NamedTuple):
    x: Annotated[Floats, "d"]
    point: Annotated[Records, Point]

    def part(self, which: Any) -> "Trail":
        return Trail(self.x[which], self.point[which])


class Tracks(NamedTuple):
    z: Annotated[Floats, "chain", "rung", "d"]
    block_start: Annotated[Floats, "chain", "d"]
    scores: Annotated[Records, Score, "chain", "rung", "option"]
    ratios: Annotated[Records, Ratios, "chain", "rung"]
    # On a rung at the prior: the proposals of zero likelihood, as if it were 1.
    excluded: Annotated[Records, Ratios, "chain"]
    largest: Annotated[Floats, "chain", "largest"]  # Log ratios on rung 0, rising.
    waits: Annotated[Records, Waits, "chain"]
    swaps: Annotated[Records, Swaps, "chain", "rung"]
    # Logarithms of the two sums whose ratio is that of a rung's evidence to the next hotter one's.
    bridges: Annotated[Floats, "chain", "batch", "rung", 2]
    held: Annotated[Trail, "chain", "focus", "time"]  # States, evenly spaced over the round.
    # Rung 0's proposals at those times. Only independent ones have a base number.
    tried: Annotated[Trail, "chain", "tried"]


def draws_a_step(progress: float) -> float:
    """Independent ones, if the autocorrelation falls by that share in each step."""
    progress = min(1.0, float(progress))
    return max(progress / (2 - progress), 1e-9)


@inline
def jump_between(z: Floats, other: Floats, units: Floats) -> float:
    jump = 0.0
    for j in range(len(z)):
        square = ((other[j] - z[j]) / units[j]) ** 2
        jump += square if square < _LONGEST_JUMP else _LONGEST_JUMP
    return jump / (_FRESH_JUMP * len(z))


@inline
def note_wait(waits: Waits, jump: float) -> None:
    waits.travel += jump
    waits.waiting += 1
    if waits.travel > _A_REAL_MOVE:
        waits.travel = waits.waiting = 0.0
    waits.squares += 2 * waits.waiting + 1
    if waits.waiting > waits.longest:
        waits.longest = waits.waiting


@inline
def note_ratio(ratios: Ratios, log_ratio: float) -> None:
    ratios.drawn += 1
    if abs(log_ratio) < math.inf:
        if ratios.total == 0 or log_ratio > ratios.log_unit:
            shrink = math.exp(min(ratios.log_unit - log_ratio, 0.0))
            ratios.log_unit = log_ratio
            ratios.total *= shrink
            ratios.squares *= shrink * shrink
        weight = math.exp(log_ratio - ratios.log_unit)
        ratios.total += weight
        ratios.squares += weight * weight


@inline
def note_largest(largest: Floats, log_ratio: float) -> None:
    if largest[0] < log_ratio < math.inf:
        at = 0
        while at + 1 < len(largest) and largest[at + 1] < log_ratio:
            largest[at] = largest[at + 1]
            at += 1
        largest[at] = log_ratio
