"""The one driver: it has moves propose, and evaluates, accepts, thins and keeps.

`ask` puts proposals in a queue, and `tell` decides those whose values have come. `advance` does
both in turn on one rank, with the model between them. For a slow model rank 0 calls the two
itself, asks as far ahead as the moves allow, and deals the calls. Every random number is keyed by
chain, step, rung and purpose, so both ways give the same bits.
"""

import math
from typing import Any, NamedTuple

from mcmc_mpi.arrays import Floats, Ints, Words
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.streams import evenly_spread, key_stream, uniform
from mcmc_mpi.model.target import Target, evaluate_places, out_of_time
from mcmc_mpi.samplers.contract import Point, Stretch, Walkers, copy, keep
from mcmc_mpi.samplers.density.unbounded import is_leap, log_reference, to_bounded
from mcmc_mpi.samplers.moves.contract import (
    BLOCK_START,
    NOTHING,
    POINT,
    Turn,
    learn,
    log_base,
    propose,
)
from mcmc_mpi.samplers.moves.swap import swap_rungs
from mcmc_mpi.samplers.state import Record, Records
from mcmc_mpi.samplers.tracks import (
    Recipe,
    Tracks,
    jump_between,
    note_largest,
    note_ratio,
    note_wait,
)

EMPTY, ASKED, KNOWN = range(3)
_PROPOSAL, _BLOCK, _DECISION, _SWAP = range(4)  # The purposes of random numbers.


class Engine(NamedTuple):
    """The state of some chains, and their moves."""

    walkers: Walkers
    tracks: Tracks
    recipe: Recipe
    moves: tuple[Any, ...]


class Ticket(Record):
    stage: int  # EMPTY, ASKED or KNOWN.
    option: int
    correction: float
    due: int  # The first step whose proposal waits for it, or the last that was looked at.


class Queue(NamedTuple):
    """Proposals that await their values or their turn. Nothing in it needs saving.

    The first axis of each table is (step % depth * rungs + rung) * chains + chain.
    """

    steps: Ints  # That each chain has taken.
    depth: int
    tickets: Records
    points: Records
    z: Floats
    origins: Floats
    x: Floats  # NaN first, where there is nothing to evaluate.
    derived: Floats
    asked: Ints  # The rows that the last `ask` filled.
    streams: Words
    scratch: Floats


@lean_kernel
def advance(engine: Engine, queue: Queue, chains: Ints, target: Target, stretch: Stretch) -> None:
    """With a queue of depth 1, for all its `chains`."""
    count = len(chains)
    for step in range(stretch.steps):
        if out_of_time(target, step):
            return
        ask(engine, queue, chains, stretch.step + stretch.steps)
        for first in range(0, len(queue.tickets), count):
            for place in range(count):
                copy(queue.x[first + place], target.x[:, place])
            if not evaluate_places(target, count):
                return
            for place in range(count):
                point = queue.points[first + place]
                point.log_prior = target.log_prior[place]
                point.log_likelihood = target.log_likelihood[place]
                if point.log_likelihood > -math.inf:
                    copy(target.derived[place], queue.derived[first + place])
                queue.tickets[first + place].stage = KNOWN
        tell(engine, queue, chains, stretch)


@lean_kernel
def ask(engine: Engine, queue: Queue, chains: Ints, goal: int) -> int:
    """Make every proposal before the goal that these chains' states already decide."""
    recipe, span, count = engine.recipe, engine.recipe.span, 0
    for chain in chains:
        now, key = queue.steps[chain], engine.walkers.stream[chain]
        end, undated = min(goal, now + queue.depth), count
        for step in range(now, end):
            start = _block_start(recipe, step)
            # One number serves all rungs, so that they tend to wait for their states together.
            chance = evenly_spread(key, span.first + (step - span.first) // span.block)
            first = _first_row(queue, span.moving, chain, step)
            for rung in range(span.moving):
                row = first + rung * len(queue.steps)
                if queue.tickets[row].stage != EMPTY:
                    continue
                queue.tickets[row].option = option = _choose(recipe.shares[rung], chance)
                needs = recipe.options[option].needs
                if needs != NOTHING and (step if needs == POINT else start) > now:
                    for place in range(undated, count):
                        queue.tickets[queue.asked[place]].due = step
                    undated = count
                else:
                    z = engine.tracks.z[chain, rung]
                    if needs == BLOCK_START and start < now:
                        z = engine.tracks.block_start[chain]
                    _propose(engine.moves, recipe, queue, row, key, chain, rung, step, z)
                    queue.asked[count], queue.tickets[row].due = row, end
                    count += 1
    return count


@lean_kernel
def tell(engine: Engine, queue: Queue, chains: Ints, stretch: Stretch) -> None:
    """Take every step of these chains, up to the stretch's end, whose values are all known."""
    walkers, recipe, rungs = engine.walkers, engine.recipe, engine.recipe.span.moving
    for chain in chains:
        for step in range(queue.steps[chain], stretch.step + stretch.steps):
            first, known = _first_row(queue, rungs, chain, step), True
            for rung in range(rungs):
                known &= queue.tickets[first + rung * len(queue.steps)].stage == KNOWN
            if not known:
                break
            for rung in range(rungs):
                _decide(engine, queue, first + rung * len(queue.steps), chain, rung, step)
            if rungs > 1:
                key_stream(queue.streams[0], walkers.stream[chain], step, 0, _SWAP)
                swap_rungs(walkers, engine.tracks, recipe, chain, step, queue.streams[0])
            since = step + 1 - stretch.step - stretch.until_kept
            if since >= 0 and since % stretch.thin == 0:
                slot = (stretch.slot + since // stretch.thin) % stretch.draws.shape[1]
                point, draw = walkers.point[chain, 0], stretch.draws[chain, slot]
                density = point.log_prior + point.log_likelihood
                keep(draw, density, walkers.x[chain, 0], walkers.derived[chain, 0])
            queue.steps[chain] = step + 1


@inline
def _first_row(queue: Queue, rungs: int, chain: int, step: int) -> int:
    return step % queue.depth * rungs * len(queue.steps) + chain


@inline
def _block_start(recipe: Recipe, step: int) -> int:
    return step - (step - recipe.span.first) % recipe.span.block


@inline
def _choose(shares: Floats, chance: float) -> int:
    option, chance = 0, chance - shares[0]
    while chance > 0 and option + 1 < len(shares):
        option += 1
        chance -= shares[option]
    return option


@inline
def _turn(
    recipe: Recipe, queue: Queue, row: int, key: Words, chain: int, rung: int, step: int, z: Floats
) -> Turn:
    own, common = queue.streams[0], queue.streams[1]
    key_stream(own, key, step, rung, _PROPOSAL)
    key_stream(common, key, _block_start(recipe, step), rung, _BLOCK)
    setting, block = recipe.options[queue.tickets[row].option].setting, recipe.span.block
    trial, origin = queue.z[row], queue.origins[row]
    return Turn(chain, rung, setting, block, own, common, z, trial, origin, queue.scratch)


@inline
def _propose(
    moves: Any,
    recipe: Recipe,
    queue: Queue,
    row: int,
    key: Words,
    chain: int,
    rung: int,
    step: int,
    z: Floats,
) -> None:
    ticket, point, x = queue.tickets[row], queue.points[row], queue.x[row]
    option, turn = (
        recipe.options[ticket.option],
        _turn(recipe, queue, row, key, chain, rung, step, z),
    )
    copy(z, turn.origin)
    ticket.stage, ticket.correction = ASKED, propose(moves, option.move, (turn,))
    if ticket.correction > -math.inf and not is_leap(recipe.space, turn.origin, turn.trial):
        point.log_jacobian = to_bounded(recipe.space, turn.trial, x)
        point.log_reference = log_reference(recipe.space, x) if recipe.betas[rung] < 1 else 0.0
        point.log_base = log_base(moves, option.move, (rung, turn.trial, queue.scratch))
        point.base_number = option.base_number
    else:
        x[0] = math.nan


@inline
def _log_ratio(point: Point, beta: float) -> float:
    """Of the target to the base: the importance weight of an independent proposal.

    It is not finite where the likelihood is zero, even at inverse temperature 0.
    """
    ratio = point.log_prior + (point.log_jacobian - point.log_base)
    if beta < 1.0:
        ratio += (1.0 - beta) * point.log_reference
    return ratio + beta * point.log_likelihood


@inline
def _decide(engine: Engine, queue: Queue, row: int, chain: int, rung: int, step: int) -> None:
    walkers, tracks, recipe = engine.walkers, engine.tracks, engine.recipe
    ticket, trial, key = queue.tickets[row], queue.points[row], walkers.stream[chain]
    option, beta = recipe.options[ticket.option], recipe.betas[rung]
    point, z = walkers.point[chain, rung], tracks.z[chain, rung]
    ticket.stage = EMPTY
    if option.needs == BLOCK_START and step == _block_start(recipe, step):
        copy(z, tracks.block_start[chain])

    ratio, probability, jump = _log_ratio(trial, beta), 0.0, 0.0
    if abs(ratio) < math.inf and not is_leap(recipe.space, queue.origins[row], z):
        if point.base_number != option.base_number:
            point.log_base = log_base(engine.moves, option.move, (rung, z, queue.scratch))
            point.base_number = option.base_number
        rise = ratio - _log_ratio(point, beta) + ticket.correction
        probability = math.exp(rise) if rise < 0.0 else 1.0
        jump = jump_between(z, queue.z[row], recipe.units[rung])
    key_stream(queue.streams[0], key, step, rung, _DECISION)
    accepted = uniform(queue.streams[0]) < probability

    score = tracks.scores[chain, rung, ticket.option]
    score.tried += 1
    score.accepted += probability
    score.progress += probability * jump
    if option.needs == NOTHING:
        note_ratio(tracks.ratios[chain, rung], ratio)
        if beta == 0 and trial.log_likelihood == -math.inf:
            note_ratio(
                tracks.excluded[chain], trial.log_prior + trial.log_jacobian - trial.log_base
            )
    if rung == 0:
        note_wait(tracks.waits[chain], jump if accepted else 0.0)
        if option.needs == NOTHING:
            note_largest(tracks.largest[chain], ratio)
    learn(
        engine.moves, option.move, (_turn(recipe, queue, row, key, chain, rung, step, z), accepted)
    )
    if accepted:
        walkers.point[chain, rung] = trial
        copy(queue.z[row], z)
        copy(queue.x[row], walkers.x[chain, rung])
        copy(queue.derived[row], walkers.derived[chain, rung])

    focus, time = recipe.focus[rung], _trail_time(recipe, tracks.held.x.shape[2], step)
    if focus >= 0 and time >= 0:
        tracks.held.point[chain, focus, time] = walkers.point[chain, rung]
        copy(walkers.x[chain, rung], tracks.held.x[chain, focus, time])
        if rung == 0 and time < tracks.tried.x.shape[1]:
            trial.base_number *= option.needs == NOTHING
            tracks.tried.point[chain, time] = trial
            copy(queue.x[row], tracks.tried.x[chain, time])


@inline
def _trail_time(recipe: Recipe, room: int, step: int) -> int:
    """The step's place in the trail, or -1."""
    done, length = step - recipe.span.first, recipe.span.length
    times = min(room, length)
    if times == 0:
        return -1
    time = done * times // length
    return time if (done + 1) * times // length > time else -1
