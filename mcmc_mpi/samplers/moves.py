"""One Metropolis step with a mixture as the proposal, at any inverse temperature.

A step is `propose` for each place of a pack, `evaluate`, then `acceptance` for each place. Every
proposal is reversible under the mixture, so it is accepted on the ratio of target to mixture.
The target at inverse temperature b is prior * likelihood^b * reference^(1 - b).

A `point` is one row: the five logarithms named below, then the unbounded coordinates z.
`scratch` has `scratch_size` numbers and carries nothing from one call to the next.
"""

import math

import numpy as np

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import gamma, normal_pair, uniform
from mcmc_mpi.samplers.mixture import DOF, LOG_CONSTANT, MEAN, WEIGHT
from mcmc_mpi.samplers.unbounded import is_leap, log_reference, to_bounded

LOG_PRIOR, LOG_LIKELIHOOD, LOG_JACOBIAN, LOG_REFERENCE, LOG_MIXTURE, Z = range(6)
INDEPENDENT = 1.0  # The step size at which a proposal forgets the current point.


def scratch_size(table: Floats, d: int) -> int:
    return int(d + 1 + 2 * table.shape[-2])


@lean_kernel
def log_mixture(table: Floats, z: Floats, scratch: Floats) -> float:
    """After d + 1 numbers, `scratch` then has each component's responsibility and distance."""
    d, count, top = len(z), 0, -math.inf
    while count < len(table) and table[count, WEIGHT] > 0:
        row = table[count]
        for j in range(d):
            scratch[j] = z[j] - row[MEAN + j]
        distance = 0.0
        for j in range(d):
            at = MEAN + d + j * d + j
            white = scratch[j] / row[at]
            distance += white * white
            _add_multiple(-white, row, at + 1, scratch, j + 1, d - j - 1)
        term = row[LOG_CONSTANT] - 0.5 * (row[DOF] + d) * math.log(1.0 + distance / row[DOF])
        scratch[d + 1 + 2 * count], scratch[d + 2 + 2 * count] = term, distance
        top = term if term > top else top
        count += 1
    total = 0.0
    for k in range(count):
        excess = scratch[d + 1 + 2 * k] - top
        scratch[d + 1 + 2 * k] = math.exp(excess) if excess > -40.0 else 0.0
        total += scratch[d + 1 + 2 * k]
    for k in range(count):
        scratch[d + 1 + 2 * k] /= total
    return top + math.log(total)


@inline
def _add_multiple(by: float, source: Floats, at: int, sums: Floats, to: int, count: int) -> None:
    # Unsigned indices cannot wrap around, which lets the loop be vectorised.
    for i in range(count):
        sums[np.uint64(to + i)] += by * source[np.uint64(at + i)]


@lean_kernel
def locate(table: Floats, space: Floats, point: Floats, x: Floats, scratch: Floats) -> None:
    """From a point's z, fill in x and the point's Jacobian, reference and mixture density."""
    point[LOG_JACOBIAN] = to_bounded(space, point[Z:], x)
    point[LOG_REFERENCE] = log_reference(space, x)
    point[LOG_MIXTURE] = log_mixture(table, point[Z:], scratch)


@lean_kernel
def propose(
    table: Floats,
    space: Floats,
    size: float,
    point: Floats,
    stream: Words,
    trial: Floats,
    x: Floats,
    scratch: Floats,
) -> None:
    """Fill in `trial`, except its prior and likelihood, and its parameters x.

    Below `INDEPENDENT`, it is a t-preconditioned Crank-Nicolson move of that size (Grumitt and
    others, 2024) within a component picked by its responsibility for `point`.
    """
    d, local = len(x), size < INDEPENDENT
    if local:
        log_mixture(table, point[Z:], scratch)
    k, chance = 0, uniform(stream)
    while k + 1 < len(table) and table[k + 1, WEIGHT] > 0:
        chance -= scratch[d + 1 + 2 * k] if local else table[k, WEIGHT]
        if chance < 0:
            break
        k += 1
    row = table[k]
    dof, squares = row[DOF], row[DOF]
    if local:
        dof, squares = dof + d, squares + scratch[d + 2 + 2 * k]
    spread = size * math.sqrt(0.5 * squares / gamma(stream, 0.5 * dof))
    pull = size * size / (1.0 + math.sqrt(1.0 - size * size))
    for j in range(0, d, 2):
        scratch[j], scratch[j + 1] = normal_pair(stream)
    for j in range(d):
        x[j] = pull * (row[MEAN + j] - point[Z + j]) if local else 0.0
    for j in range(d):
        _add_multiple(spread * scratch[j], row, MEAN + d + j * d + j, x, j, d - j)
        trial[Z + j] = x[j] + (point[Z + j] if local else row[MEAN + j])
    locate(table, space, trial, x, scratch)
    if is_leap(space, point[Z:], trial[Z:]):
        x[0] = math.nan


@inline
def log_ratio(point: Floats, beta: float) -> float:
    """Of the target to the mixture: the importance weight of an independent proposal."""
    ratio: float = point[LOG_PRIOR] + (point[LOG_JACOBIAN] - point[LOG_MIXTURE])
    if beta < 1.0:
        ratio += (1.0 - beta) * point[LOG_REFERENCE]
    return float(ratio + beta * point[LOG_LIKELIHOOD])


@inline
def acceptance(point: Floats, trial: Floats, beta: float) -> float:
    """The chance of moving to `trial`, whose prior and likelihood must be filled in.

    Where the likelihood is zero the target is zero, even at inverse temperature 0.
    `point[LOG_MIXTURE]` must be of the mixture that proposed the trial.
    """
    new = log_ratio(trial, beta)
    if not abs(new) < math.inf:
        return 0.0
    rise = new - log_ratio(point, beta)
    return math.exp(rise) if rise < 0.0 else 1.0
