"""Mixtures as kernels see them: in tables of a fixed size."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import normal_pair
from mcmc_mpi.samplers.density.mixture import Mixture
from mcmc_mpi.samplers.density.warp import WARP_SCRATCH, Warp, nth, to_normal
from mcmc_mpi.samplers.state import Record, Records

_MOST_COMPONENTS = 160
SPARE_SCRATCH = 2 * _MOST_COMPONENTS + WARP_SCRATCH


class Component(Record):
    weight: float  # The first of 0 ends the table.
    dof: float
    log_constant: float
    warp: int  # The emulator of whose w it is a density, or -1 for one of z. Those come first.


class Tables(NamedTuple):
    components: Annotated[Records, Component, "component"]
    means: Annotated[Floats, "component", "d"]
    factors: Annotated[Floats, "component", "d", "d"]  # Transposed.

    def put(self, table: int, mixture: Mixture, warps: Ints | int = -1) -> None:
        count, components = len(mixture.weights), self.components[table]
        components.warp[:count] = warps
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
    warps: Annotated[Warp, "emulator"]


def log_proposal(move: Any, rung: int, z: Floats, scratch: Floats) -> float:
    """The `log_base` of the moves that have `proposals`."""
    return log_mixture(move.proposals, move.proposals.table_of_rung[rung], z, scratch)


@lean_kernel
def log_mixture(proposals: Proposals, table: int, z: Floats, scratch: Floats) -> float:
    """After d numbers, `scratch` then has each component's responsibility and distance."""
    d, count, top, tables = len(z), 0, -math.inf, proposals.tables
    components, (w, products), log_jacobian = (
        tables.components[table],
        warp_scratch(scratch, d),
        0.0,
    )
    while count < len(components) and components[count].weight > 0:
        one, mean, factor = (
            components[count],
            tables.means[table, count],
            tables.factors[table, count],
        )
        if one.warp >= 0 and one.warp != components[count - 1].warp:
            log_jacobian = to_normal(nth(proposals.warps, one.warp), z, w, products)
        for j in range(d):
            scratch[j] = (w[j] if one.warp >= 0 else z[j]) - mean[j]
        distance = 0.0
        for j in range(d):
            white = scratch[j] / factor[j, j]
            distance += white * white
            _add_multiple(-white, factor[j], scratch, j + 1)
        term = one.log_constant - 0.5 * (one.dof + d) * math.log(1.0 + distance / one.dof)
        term += log_jacobian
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


@inline
def warp_scratch(scratch: Floats, d: int) -> tuple[Floats, Floats]:
    """Room for w and for the warp's products, beyond what `log_mixture` leaves."""
    room = scratch[d + 2 * _MOST_COMPONENTS :]
    return room[:d], room[d:]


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
