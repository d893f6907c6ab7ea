"""Advances a pack of ladders: a move on every rung, then swaps between alternate pairs.

A ladder's rows are its rungs, from the prior up, and its last few rows are scouts, which never
swap. States stay in their slots, and `order` says which slot is on which row.
"""

import math
from typing import NamedTuple

from mcmc_mpi.arrays import Floats, Ints, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import uniform
from mcmc_mpi.model.target import Target, evaluate_places, out_of_time
from mcmc_mpi.samplers.contract import Stretch, copy, keep
from mcmc_mpi.samplers.moves import (
    INDEPENDENT,
    LOG_LIKELIHOOD,
    LOG_MIXTURE,
    LOG_PRIOR,
    Z,
    acceptance,
    log_mixture,
    log_ratio,
    propose,
)

# Columns of `Plan.rows`. FOCUS is the row's place in the records, or -1.
BETA, MOVING, TABLE, FRESH_SHARE, TUNED, FOCUS = range(6)
# Columns of `Ladders.counts`. SWAPS and REFUSED concern a rung and the next colder one.
FRESH, FRESH_TAKEN, PROGRESS, TAKEN, SWAPS, REFUSED = range(6)
RUNGS, FIRST_STEP, LENGTH, SCOUTING_ENDS = range(4)  # `Plan.span`
# Rows of `Plan.prior`, in unbounded coordinates. The fences leave out a billionth of it each.
CENTRE, SCALE, LOW_FENCE, HIGH_FENCE = range(4)
# Ratios in `Ladders.sums`. From BRIDGES on, each is of two neighbouring rungs' evidences.
DIRECT, SUPPORT, BRIDGES = range(3)
LARGEST_SIZE = 0.9


class Ladders(NamedTuple):
    stream: Words
    order: Ints  # (chain, row)
    points: Floats  # (chain, slot, Z + d). A mixture density of NaN is out of date.
    xs: Floats  # (chain, slot, d)
    deriveds: Floats  # (chain, slot, m)
    last_end: Floats  # (chain, slot): -1 after the prior's rung, 1 after the posterior's, or 0.
    crossings: Floats  # (chain,): passages from one end to the other.
    sizes: Floats  # (chain, row): of the local moves.
    counts: Floats  # (chain, row, 6)
    records: Floats  # (chain, focus, time, Z + d): points evenly spaced over the round.
    sums: Floats  # (chain, batch, ratio, 2): logarithms of a numerator and a denominator.


class Plan(NamedTuple):
    tables: Floats
    space: Floats
    prior: Floats
    rows: Floats
    span: Ints


class Work(NamedTuple):
    trials: Floats  # (chain, Z + d)
    x: Floats  # (chain, d)
    sizes: Floats  # (chain,)
    scratch: Floats


@lean_kernel
def advance(ladders: Ladders, plan: Plan, work: Work, target: Target, stretch: Stretch) -> None:
    count, rungs = len(ladders.order), plan.span[RUNGS]
    until_kept, slot = stretch.until_kept, stretch.slot
    for step in range(stretch.step, stretch.step + stretch.steps):
        if out_of_time(target, step - stretch.step):
            return
        # A batch lasts several times as long as a rung's likelihood stays correlated.
        batch = step // (8 * rungs + 32) % ladders.sums.shape[1]
        for row in range(len(plan.rows) if step < plan.span[SCOUTING_ENDS] else rungs):
            if plan.rows[row, MOVING]:
                for chain in range(count):
                    _propose(ladders, plan, work, chain, row)
                    copy(work.x[chain], target.x[:, chain])
                if not evaluate_places(target, count):
                    return
                for chain in range(count):
                    _decide(ladders, plan, work, target, chain, row, batch)
        until_kept -= 1
        for chain in range(count):
            _record(ladders, plan, chain, step)
            _swap(ladders, plan, chain, step, batch)
            if until_kept == 0:
                cold = ladders.order[chain, rungs - 1]
                point, draw = ladders.points[chain, cold], stretch.draws[chain, slot]
                density = point[LOG_PRIOR] + point[LOG_LIKELIHOOD]
                keep(draw, density, ladders.xs[chain, cold], ladders.deriveds[chain, cold])
        if until_kept == 0:
            until_kept, slot = stretch.thin, slot + 1


@inline
def _propose(ladders: Ladders, plan: Plan, work: Work, chain: int, row: int) -> None:
    table, stream = plan.tables[int(plan.rows[row, TABLE])], ladders.stream[chain]
    point = ladders.points[chain, ladders.order[chain, row]]
    if math.isnan(point[LOG_MIXTURE]):
        point[LOG_MIXTURE] = log_mixture(table, point[Z:], work.scratch)
    size = INDEPENDENT
    if uniform(stream) > plan.rows[row, FRESH_SHARE]:
        size = ladders.sizes[chain, row]
        if uniform(stream) < 0.2:  # For the narrow places that one size does not fit.
            size *= math.exp(-4.0 * uniform(stream))
    work.sizes[chain] = size
    propose(table, plan.space, size, point, stream, work.trials[chain], work.x[chain], work.scratch)
    if _is_wild(plan.prior, point[Z:], work.trials[chain, Z:]):
        work.x[chain, 0] = math.nan


@inline
def _is_wild(prior: Floats, old: Floats, new: Floats) -> bool:
    """Heavy tails propose absurd values, such as a variance of 1e-300, that break models.

    Beyond the fences a chain may only walk. The rule is symmetric, so the target is unchanged.
    """
    for j in range(len(old)):
        low, high = prior[LOW_FENCE, j], prior[HIGH_FENCE, j]
        before, after = max(low - old[j], old[j] - high, 0.0), max(low - new[j], new[j] - high, 0.0)
        if abs(after - before) > 2.0 * prior[SCALE, j]:
            return True
    return False


@inline
def _decide(
    ladders: Ladders, plan: Plan, work: Work, target: Target, chain: int, row: int, batch: int
) -> None:
    slot, trial, size = ladders.order[chain, row], work.trials[chain], work.sizes[chain]
    point, counts = ladders.points[chain, slot], ladders.counts[chain, row]
    trial[LOG_PRIOR], trial[LOG_LIKELIHOOD] = target.log_prior[chain], target.log_likelihood[chain]
    probability = acceptance(point, trial, plan.rows[row, BETA])
    if uniform(ladders.stream[chain]) < probability:
        copy(trial, point)
        copy(work.x[chain], ladders.xs[chain, slot])
        copy(target.derived[chain], ladders.deriveds[chain, slot])
    counts[TAKEN] += probability
    counts[PROGRESS] += probability * (1.0 - math.sqrt(1.0 - size * size))
    if size == INDEPENDENT:
        counts[FRESH] += 1
        counts[FRESH_TAKEN] += probability
        sums = ladders.sums[chain, batch]
        if row == plan.span[RUNGS] - 1:
            _add(sums[DIRECT], log_ratio(trial, 1.0), 0.0)
        elif row == 0:
            alive, trial[LOG_LIKELIHOOD] = trial[LOG_LIKELIHOOD] > -math.inf, 0.0
            weight = log_ratio(trial, 0.0)
            _add(sums[SUPPORT], weight if alive else -math.inf, weight)
    elif plan.rows[row, TUNED] and size == ladders.sizes[chain, row]:
        size *= math.exp(0.5 * (probability - 0.27))
        ladders.sizes[chain, row] = min(max(size, 1e-30), LARGEST_SIZE)


@inline
def _add(sums: Floats, numerator: float, denominator: float) -> None:
    for side, term in enumerate((numerator, denominator)):
        if abs(term) < math.inf:
            sums[side] = max(term, sums[side]) + math.log1p(math.exp(-abs(term - sums[side])))


@inline
def _record(ladders: Ladders, plan: Plan, chain: int, step: int) -> None:
    done, length = step - plan.span[FIRST_STEP], plan.span[LENGTH]
    times = min(ladders.records.shape[2], length)
    time = done * times // length
    if (done + 1) * times // length > time:
        for row in range(plan.span[RUNGS]):
            if plan.rows[row, FOCUS] >= 0:
                record = ladders.records[chain, int(plan.rows[row, FOCUS]), time]
                copy(ladders.points[chain, ladders.order[chain, row]], record)


@inline
def _swap(ladders: Ladders, plan: Plan, chain: int, step: int, batch: int) -> None:
    """Even pairs on even steps and odd pairs on odd ones, so that a state keeps its direction."""
    order, points, rungs = ladders.order[chain], ladders.points[chain], plan.span[RUNGS]
    for rung in range(step % 2, rungs - 1, 2):
        if plan.rows[rung, MOVING]:
            hot, cold = points[order[rung]], points[order[rung + 1]]
            gap = plan.rows[rung + 1, BETA] - plan.rows[rung, BETA]
            up, down = gap * hot[LOG_LIKELIHOOD], -gap * cold[LOG_LIKELIHOOD]
            _add(ladders.sums[chain, batch, BRIDGES + rung], 0.5 * up, 0.5 * down)
            probability = math.exp(min(up + down, 0.0))
            ladders.counts[chain, rung, SWAPS] += 1
            ladders.counts[chain, rung, REFUSED] += 1.0 - probability
            if uniform(ladders.stream[chain]) < probability:
                order[rung], order[rung + 1] = order[rung + 1], order[rung]
                hot[LOG_MIXTURE] = cold[LOG_MIXTURE] = math.nan
    for slot, end in (order[0], -1.0), (order[rungs - 1], 1.0):
        ladders.crossings[chain] += ladders.last_end[chain, slot] == -end
        ladders.last_end[chain, slot] = end
