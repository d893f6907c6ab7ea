"""The one way that a sampler's kernel evaluates the posterior, whatever the kind of model."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.vector import WIDTH, count, load, select, spread, store
from mcmc_mpi.model.families import compiled_log_shape

# Places in `Target.tally`. The last two count the witnesses that are still wanted.
CALLS, NANS, FAILURES, HURRY, STEPS_TAKEN, WANTS_FINITE, WANTS_ZERO = range(7)
EXAMPLES = 3  # NaNs and failures that a stretch reports in full.
RAISED = float(np.finfo(np.float64).max)  # What a compiled model "returns" when it raises.


class Target(NamedTuple):
    """A pack of points and the posterior at them. Place i belongs to the pack's chain i."""

    x: Floats  # (d, capacity), written by the sampler. NaN in x[0, i] skips place i.
    log_prior: Floats  # (capacity,), normalised where the priors are proper.
    log_likelihood: Floats  # (capacity,), never NaN; -inf outside the priors' support.
    derived: Floats  # (capacity, m), valid where the log-likelihood is finite.
    tally: Ints
    bounds: Floats  # (d, 2)
    forms: Floats
    log_constant: float
    addresses: int  # Of the table from which a linked model finds its arrays.
    # C functions of (places, addresses), which return 0, or 1 to stop.
    add_other_priors: int  # 0 where every prior is compiled.
    fill_likelihood: int
    handle_trouble: int


def _call_address(_: Any, function: Any, places: Any, addresses: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64, types.int64), lower


_call = intrinsic(_call_address)


@inline
def evaluate(target: Target, places: int) -> bool:
    """Fill in the posterior at the first `places` points. On False, return at once."""
    blocks, stride = (places + WIDTH - 1) // WIDTH, target.x.shape[1] // WIDTH
    for place in range(places, blocks * WIDTH):
        target.x[0, place] = math.nan
    for block in range(blocks):
        log_prior = spread(target.log_constant)
        for j in range(len(target.bounds)):
            x = load(target.x, j * stride + block)
            inside = (x > target.bounds[j, 0]) & (x < target.bounds[j, 1])
            log_prior = select(inside, log_prior, -math.inf)
        store(target.log_prior, block, log_prior)
        store(target.log_likelihood, block, spread(-math.inf))
    if len(target.forms):
        _add_compiled_priors(target.forms, target.x, target.log_prior, places)
    if target.add_other_priors and _call(target.add_other_priors, places, target.addresses):
        return False
    if _call(target.fill_likelihood, places, target.addresses):
        return False
    calls = ordinary = possible = 0
    for block in range(blocks):
        calls += count(load(target.log_prior, block) > -math.inf)
        log_likelihood = load(target.log_likelihood, block)
        ordinary += count(log_likelihood < RAISED)
        possible += count(log_likelihood > -math.inf)
    tally = target.tally
    tally[CALLS] += calls
    wanted = tally[WANTS_FINITE] * possible + tally[WANTS_ZERO] * (calls - possible)
    if not wanted and (
        ordinary == blocks * WIDTH or _reject_quietly(target.log_likelihood, tally, places)
    ):
        return True
    return not _call(target.handle_trouble, places, target.addresses)


@inline
def out_of_time(target: Target, steps_taken: int) -> bool:
    """Ask before each step. On True the stretch ends there, because the model has slowed down."""
    if target.tally[HURRY] and steps_taken:
        target.tally[STEPS_TAKEN] = steps_taken
        return True
    return False


@lean_kernel
def _add_compiled_priors(forms: Floats, x: Floats, log_prior: Floats, places: int) -> None:
    for row in forms:
        j, form, location, scale = int(row[0]), row[1], row[2], row[3]
        for place in range(places):
            if log_prior[place] > -math.inf:
                z = (x[j, place] - location) / scale
                term = compiled_log_shape(form, z, row[4], row[5], row[6])
                # Rounding can put z on a bound, where a density may be infinite or undefined.
                log_prior[place] += term if term < math.inf else -math.inf


@lean_kernel
def _reject_quietly(log_likelihood: Floats, tally: Ints, places: int) -> bool:
    """Count NaNs without going to Python, once there are enough examples. True if that was all."""
    settled = True
    for place in range(places):
        if math.isnan(log_likelihood[place]) and tally[NANS] >= EXAMPLES:
            log_likelihood[place] = -math.inf
            tally[NANS] += 1
        settled &= log_likelihood[place] < RAISED
    return settled


@lean_kernel
def evaluate_places(target: Target, places: int) -> bool:
    """`evaluate`, for Python and for kernels where the cost of a call does not matter."""
    return evaluate(target, places)
