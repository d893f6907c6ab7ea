"""Mixtures as kernels see them: in tables of a fixed size."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import normal_pair
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.state import Record, Records


class Component(Record):
    weight: float  # The first of 0 ends the table.
    dof: float
    log_constant: float


class Tables(NamedTuple):
    components: Annotated[Records, Component, "component"]
    means: Annotated[Floats, "component", "d"]
    factors: Annotated[Floats, "component", "d", "d"]  # Transposed.

    def put(self, table: int, mixture: Mixture) -> None:
        count, components = len(mixture.weights), self.components[table]
        components.weight[count:] = 0
        components.weight[:count], components.dof[:count] = mixture.weights, mixture.dofs
        components.log_constant[:count] = mixture.log_constants()
        self.means[table, :count], self.factors[table, :count] = mixture.means, mixture.factors.mT

    def get(self, table: int) -> Mixture:
        components = self.components[table]
        parts = components.weight, self.means[table], self.factors[table].mT, components.dof
        return Mixture(*(part[: np.count_nonzero(parts[0])].copy() for part in parts))


class Proposals(NamedTuple):
    tables: Annotated[Tables, "table"]
    table_of_rung: Annotated[Ints, "rung"]


def log_proposal(move: Any, rung: int, z: Floats, scratch: Floats) -> float:
    """The `log_base` of the moves that have `proposals`."""
    return log_mixture(move.proposals.tables, move.proposals.table_of_rung[rung], z, scratch)


@lean_kernel
def log_mixture(tables: Tables, table: int, z: Floats, scratch: Floats) -> float:
    """After d numbers, `scratch` then has each component's responsibility and distance."""
    d, count, top, components = len(z), 0, -math.inf, tables.components[table]
    while count < len(components) and components[count].weight > 0:
        one, mean, factor = (
            components[count],
            tables.means[table, count],
            tables.factors[table, count],
        )
        for j in range(d):
            scratch[j] = z[j] - mean[j]
        distance = 0.0
        for j in range(d):
            white = scratch[j] / factor[j, j]
            distance += white * white
            _add_multiple(-white, factor[j], scratch, j + 1)
        term = one.log_constant - 0.5 * (one.dof + d) * math.log(1.0 + distance / one.dof)
        scratch[d + 2 * count], scratch[d + 2 * count + 1] = term, distance
        top = term if term > top else top
        count += 1
    total = 0.0
    for k in range(count):
        excess = scratch[d + 2 * k] - top
        scratch[d + 2 * k] = math.exp(excess) if excess > -40.0 else 0.0
        total += scratch[d + 2 * k]
    for k in range(count):
        scratch[d + 2 * k] /= total
    return top + math.log(total)


@lean_kernel
def add_noise(factor: Floats, spread: float, stream: Words, z: Floats, scratch: Floats) -> None:
    """Normal, with a transposed Cholesky factor. It is summed apart, to keep its digits."""
    d, spare = len(z), 0.0
    for j in range(d):
        scratch[j] = 0.0
    for j in range(d):
        normal = spare
        if j % 2 == 0:
            normal, spare = normal_pair(stream)
        _add_multiple(spread * normal, factor[j], scratch, j)
        z[j] += scratch[j]


@inline
def _add_multiple(by: float, source: Floats, sums: Floats, first: int) -> None:
    # Unsigned indices cannot wrap around, which lets the loop be vectorised.
    for i in range(len(source) - first):
        sums[np.uint64(first + i)] += by * source[np.uint64(first + i)]
