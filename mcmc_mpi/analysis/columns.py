"""Name a run's scalar columns, and read them one at a time so that any file fits in memory."""

import difflib
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.storage.reader import Stored

MAX_DRAWS = 10_000_000  # Of one variable, over all chains. Diagnostics thin beyond it.
SHORT_VECTOR = 32  # A longer derived quantity is a series: plotted, but not tabulated.

Shapes = Mapping[str, tuple[int, ...]]


class Column(NamedTuple):
    """One element of a stored variable."""

    variable: str
    place: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"{self.variable}[{','.join(map(str, self.place))}]" if self.place else self.variable


def columns_of(shapes: Shapes) -> list[Column]:
    return [Column(name, place) for name, shape in shapes.items() for place in np.ndindex(shape)]


def short_derived(stored: Stored) -> Shapes:
    return {n: shape for n, shape in stored.derived.items() if math.prod(shape) <= SHORT_VECTOR}


def all_shapes(stored: Stored) -> Shapes:
    """Parameters, derived quantities and the log density."""
    return {**stored.parameters, **stored.derived, stored.header.log_density_name: ()}


def look_up(stored: Stored, name: str) -> Column:
    """The variable or element of this name. An empty place stands for the whole variable."""
    shapes = all_shapes(stored)
    if name in shapes:
        return Column(name, ())
    variable, _, inside = str(name).rpartition("[")
    if variable in shapes:
        indices = [index.strip() for index in inside.removesuffix("]").split(",")]
        shape = shapes[variable]
        if len(indices) == len(shape) and all(
            index.isdecimal() and int(index) < length
            for index, length in zip(indices, shape, strict=True)
        ):
            return Column(variable, tuple(map(int, indices)))
        raise KeyError(f"There is no {name!r}: {variable!r} has shape {shape}.")
    spellings = {known.casefold(): known for known in shapes}
    (nearest,) = difflib.get_close_matches(str(name).casefold(), spellings, n=1, cutoff=0)
    raise KeyError(f"There is no {name!r}. The nearest name is {spellings[nearest]!r}.")


def thinning(stored: Stored) -> int:
    """The step between the draws that diagnostics use."""
    return max(math.ceil(stored.draws / max(MAX_DRAWS // stored.chains, 1)), 1)


def stream(stored: Stored, columns: list[Column], step: int) -> Iterator[Floats]:
    """Each column's (chain, draw) array in turn, with every `step`th draw."""
    for variable, place in columns:
        yield stored.read(variable, slice(None, None, step), place or ...)
