"""Advances a pack of chains under a frozen proposal, and keeps the records that it is judged by."""

import math
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import normal_pair, uniform
from mcmc_mpi.model.target import Target, evaluate_places, out_of_time
from mcmc_mpi.samplers.contract import Stretch, copy, keep
from mcmc_mpi.samplers.mixture import MEAN
from mcmc_mpi.samplers.moves import (
    LOG_JACOBIAN,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
    Z,
    acceptance,
    locate,
    log_ratio,
    propose,
)

# The step sizes on offer. The first is an independent draw.
SIZES = np.array([1.0, 0.75, 0.5, 0.3, 0.17, 0.09, 0.04, 0.012, 0.002])
TRIED, ACCEPTED, PROGRESS = range(3)  # Rows of `Chains.moves`.
# `Chains.watch`: sums over the importance ratios, and waits between real moves.
DRAWN, LOG_UNIT, SUM, SQUARES, TRAVEL, WAITING, LONGEST_WAIT, SQUARED_WAITS = range(8)
WATCHED = 8
_A_REAL_MOVE = 0.05  # A wait lasts until the chain has made this much progress.
BETA, FIRST_STEP, STRIDE, SCOUTING = range(4)  # `Proposal.plan`. A stride of 0 records nothing.


class Chains(NamedTuple):
    stream: Words
    x: Floats
    log_prior: Floats
    log_likelihood: Floats
    derived: Floats
    point: Floats
    # (chain, slot, 2, Z + d + 1): the trial and then the chain's point, with x in place of z.
    # The last number is the index of the step size.
    records: Floats
    moves: Floats  # (chain, 3, size)
    watch: Floats
    largest: Floats  # The largest log ratios of the independent proposals, rising.
    reach: Floats  # A scout's step size; 0 for a chain that sits the climb out.


class Proposal(NamedTuple):
    table: Floats
    space: Floats
    shares: Floats  # Of each step size.
    spreads: Floats  # Of each z: the unit of progress.
    plan: Floats


class Work(NamedTuple):
    trials: Floats  # (chain, Z + d + 1)
    x: Floats  # (chain, d)
    scratch: Floats


@lean_kernel
def advance(
    chains: Chains, proposal: Proposal, work: Work, target: Target, stretch: Stretch
) -> None:
    count, d = chains.x.shape
    table, space, beta = proposal.table, proposal.space, proposal.plan[BETA]
    stride, until_kept, slot = int(proposal.plan[STRIDE]), stretch.until_kept, stretch.slot
    for chain in range(count):
        locate(table, space, chains.point[chain], work.x[chain], work.scratch)
    for step in range(stretch.steps):
        if out_of_time(target, step):
            return
        for chain in range(count):
            stream, trial, x = chains.stream[chain], work.trials[chain], work.x[chain]
            level, chance = 0, uniform(stream) - proposal.shares[0]
            while chance > 0 and level + 1 < len(SIZES):
                level += 1
                chance -= proposal.shares[level]
            point = chains.point[chain]
            propose(table, space, SIZES[level], point, stream, trial[: Z + d], x, work.scratch)
            trial[Z + d] = level
            for j in range(d):
                target.x[j, chain] = x[j]
        if not evaluate_places(target, count):
            return
        into_round = stretch.step + step + 1 - int(proposal.plan[FIRST_STEP])
        for chain in range(count):
            trial, point = work.trials[chain], chains.point[chain]
            trial[LOG_PRIOR] = target.log_prior[chain]
            trial[LOG_LIKELIHOOD] = target.log_likelihood[chain]
            probability = acceptance(point, trial, beta)
            taken = uniform(chains.stream[chain]) < probability
            jump = _score(chains.moves[chain], point, trial, probability, proposal.spreads)
            _watch_waits(chains.watch[chain], jump if taken else 0.0)
            if trial[Z + d] == 0:
                _watch_ratio(chains.watch[chain], chains.largest[chain], log_ratio(trial, beta))
            if taken:
                copy(trial[: Z + d], point)
                copy(work.x[chain], chains.x[chain])
                copy(target.derived[chain], chains.derived[chain])
                chains.log_prior[chain] = point[LOG_PRIOR]
                chains.log_likelihood[chain] = point[LOG_LIKELIHOOD]
            if stride and into_round % stride == 0:
                tried = chains.records[chain, into_round // stride - 1, 0]
                held = chains.records[chain, into_round // stride - 1, 1]
                copy(trial, tried)
                copy(work.x[chain], tried[Z:])
                copy(point, held)
                copy(chains.x[chain], held[Z:])
        until_kept -= 1
        if until_kept == 0:
            for chain in range(count):
                density = chains.log_prior[chain] + chains.log_likelihood[chain]
                keep(stretch.draws[chain, slot], density, chains.x[chain], chains.derived[chain])
            until_kept, slot = stretch.thin, slot + 1


@lean_kernel
def climb(chains: Chains, proposal: Proposal, work: Work, target: Target, steps: int) -> None:
    """Move `point` uphill by random steps, shaped like the first component. `x` stays behind."""
    count, d = chains.x.shape
    table, space = proposal.table, proposal.space
    for chain in range(count):
        locate(table, space, chains.point[chain], work.x[chain], work.scratch)
    for step in range(steps):
        if out_of_time(target, step):
            return
        for chain in range(count):
            trial = work.trials[chain, : Z + d]
            copy(chains.point[chain], trial)
            for j in range(d):
                push = chains.reach[chain] * normal_pair(chains.stream[chain])[0]
                for i in range(j, d):
                    trial[Z + i] += push * table[0, MEAN + d + j * d + i]
            locate(table, space, trial, work.x[chain], work.scratch)
            for j in range(d):
                target.x[j, chain] = work.x[chain, j] if chains.reach[chain] else math.nan
        if not evaluate_places(target, count):
            return
        for chain in range(count):
            trial, point = work.trials[chain, : Z + d], chains.point[chain]
            trial[LOG_PRIOR] = target.log_prior[chain]
            trial[LOG_LIKELIHOOD] = target.log_likelihood[chain]
            height = trial[LOG_PRIOR] + trial[LOG_LIKELIHOOD] + trial[LOG_JACOBIAN]
            higher = height > point[LOG_PRIOR] + point[LOG_LIKELIHOOD] + point[LOG_JACOBIAN]
            chains.reach[chain] *= 1.4 if higher else 0.89  # A quarter of the steps succeed.
            if higher:
                copy(trial, point)


@inline
def _score(moves: Floats, point: Floats, trial: Floats, probability: float, unit: Floats) -> float:
    """Progress is the expected squared jump, at about 1 for a fresh draw from the target."""
    d = len(unit)
    level = int(trial[Z + d])
    moves[TRIED, level] += 1
    jump = 0.0
    if probability > 0:
        for j in range(d):
            square = ((trial[Z + j] - point[Z + j]) / unit[j]) ** 2
            jump += square if square < 8.0 else 8.0
        jump /= 1.85 * d
        moves[ACCEPTED, level] += probability
        moves[PROGRESS, level] += probability * jump
    return jump


@inline
def _watch_waits(watch: Floats, jump: float) -> None:
    watch[TRAVEL] += jump
    watch[WAITING] += 1
    if watch[TRAVEL] > _A_REAL_MOVE:
        watch[TRAVEL] = watch[WAITING] = 0.0
    watch[SQUARED_WAITS] += 2 * watch[WAITING] + 1
    if watch[WAITING] > watch[LONGEST_WAIT]:
        watch[LONGEST_WAIT] = watch[WAITING]


@inline
def _watch_ratio(watch: Floats, largest: Floats, ratio: float) -> None:
    """The sums are in units of the largest ratio so far, so that they cannot overflow."""
    watch[DRAWN] += 1
    if not abs(ratio) < math.inf:
        return
    if ratio > watch[LOG_UNIT]:
        shrink = math.exp(watch[LOG_UNIT] - ratio)
        watch[LOG_UNIT] = ratio
        watch[SUM] *= shrink
        watch[SQUARES] *= shrink * shrink
    weight = math.exp(ratio - watch[LOG_UNIT])
    watch[SUM] += weight
    watch[SQUARES] += weight * weight
    if ratio > largest[0]:
        at = 0
        while at + 1 < len(largest) and largest[at + 1] < ratio:
            largest[at] = largest[at + 1]
            at += 1
        largest[at] = ratio
