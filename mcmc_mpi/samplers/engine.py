"""A sampler made of moves: it names them, and the one driver does the rest."""

import functools
import math
from abc import abstractmethod
from typing import Any, cast

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.streams import STREAM_WORDS
from mcmc_mpi.model.target import Target
from mcmc_mpi.samplers import step as driver
from mcmc_mpi.samplers.contract import Evaluate, Point, Round, Sampler, Stretch, Walkers
from mcmc_mpi.samplers.density import unbounded
from mcmc_mpi.samplers.density.tables import SPARE_SCRATCH
from mcmc_mpi.samplers.moves.contract import POINT
from mcmc_mpi.samplers.state import Records, State, records
from mcmc_mpi.samplers.step import Engine, Queue, Ticket
from mcmc_mpi.samplers.tracks import Recipe, Tracks, Trail

_PLAIN_WARMUP = 1_000
_MOST_MOVES = 16  # Without a menu.


class MoveSampler(Sampler):
    """Left as it is, it mixes its options equally, in the model's units, and never adapts.

    A `start` of one's own calls `prepare` first. It and `adapt` end with `begin_round`.
    """

    asks_for_calls = True
    # The options: each is a place in `moves`, and a setting. By default, each move once.
    menu: tuple[tuple[int, float], ...] = ()

    @abstractmethod
    def moves(self, state: State) -> tuple[Any, ...]:
        """Always of the same types; see `moves.contract`. The state may be that of a few chains."""

    def sizes(self) -> dict[str, int]:
        unused = dict.fromkeys(
            ("batch", "focus", "time", "tried", "emulator", "warped", "term", "product"), 0
        )
        return super().sizes() | unused | {"option": len(self.menu) or _MOST_MOVES, "largest": 1}

    def allocate(self) -> State:
        return State.zeros((Walkers, Tracks, Recipe, *self.parts), self.private, self.sizes())

    def start(self, state: State) -> Round:
        self.prepare(state)
        begin_round(state, 0, 0)
        steps = _PLAIN_WARMUP if self.warmup is None else self.warmup
        return Round(steps or None, keep=not steps)

    def prepare(self, state: State) -> None:
        """Fill in the recipe: one rung at the posterior, and equal shares."""
        recipe, moves = state[Recipe], self.moves(state)
        # Two moves have one base only if its function and all that it can read are the same.
        bases = [(getattr(type(move), "log_base", None), *map(id, move)) for move in moves]
        menu = self.menu or [(number, 0.0) for number in range(len(moves))]
        for place, (number, setting) in enumerate(menu):
            needs = getattr(moves[number], "needs", POINT)
            recipe.options[place] = number, setting, needs, 1 + bases.index(bases[number])
        recipe.span.moving = recipe.span.block = 1
        recipe.shares[:, : len(menu)], recipe.betas[0], recipe.units[:] = 1 / len(menu), 1, 1
        recipe.focus[1:] = -1
        recipe.space[:] = unbounded.plain_space(self.problem.priors)

    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        begin_round(state, step, 0)
        return Round(None, keep=True)

    def report(self, state: State, kept_steps: float) -> Report:
        scores = state[Tracks].scores[:, 0]
        if not kept_steps:
            return Report()
        return Report(statistics={"acceptance": float(scores.accepted.sum() / scores.tried.sum())})

    def engine(self, state: State) -> Engine:
        moves = tuple(_told_apart(move.__class__)(*move) for move in self.moves(state))
        return Engine(state[Walkers], state[Tracks], state[Recipe], moves)

    def advance(self, state: State, target: Target, stretch: Stretch) -> None:
        engine = self.engine(state)
        chains = np.arange(len(engine.walkers.x))
        queue = new_queue(engine, np.full(len(chains), stretch.step), depth=1)
        driver.advance(engine, queue, chains, target, stretch)


@functools.cache
def _told_apart(kind: type) -> type:
    """numba knows a named tuple by its name, and would miss that a notebook has redefined it."""
    if kind.__module__.startswith("mcmc_mpi."):
        return kind
    return type(f"{kind.__name__}{id(kind)}", (kind,), {"__module__": kind.__module__})


def new_queue(engine: Engine, steps: Ints, depth: int) -> Queue:
    """`steps` is the queue's to change."""
    (chains, _, d), derived = engine.walkers.x.shape, engine.walkers.derived.shape[2]
    count = depth * int(engine.recipe.span.moving) * chains
    return Queue(
        steps,
        depth,
        tickets=records(Ticket, count),
        points=records(Point, count),
        z=np.zeros((count, d)),
        origins=np.zeros((count, d)),
        x=np.zeros((count, d)),
        derived=np.empty((count, derived)),
        asked=np.empty(count, np.int64),
        streams=np.empty((2, STREAM_WORDS), np.uint64),
        scratch=np.empty(d + SPARE_SCRATCH),
    )


def begin_round(state: State, step: int, length: int, *, forget: bool = True) -> None:
    """Call once the recipe is ready. Without `forget`, the sums behind the evidence go on."""
    walkers, tracks, recipe = state[Walkers], state[Tracks], state[Recipe]
    recipe.span.first, recipe.span.length = step, length
    x, point = walkers.x[:, : recipe.span.moving], walkers.point[:, : recipe.span.moving]
    flat = x.reshape(-1, x.shape[2])
    z, log_jacobian = unbounded.to_unbounded(recipe.space, flat, (step, *walkers.stream[:1].flat))
    tracks.z[:, : recipe.span.moving] = z.reshape(x.shape)
    point.log_jacobian, point.base_number = log_jacobian.reshape(point.shape), 0
    point.log_reference = unbounded.log_references(recipe.space, flat).reshape(point.shape)
    tracks.scores[:, : recipe.span.moving] = 0
    if forget:
        tracks.ratios[:] = tracks.excluded[:] = tracks.waits[:] = 0
        tracks.largest[:] = tracks.bridges[:] = -math.inf


def chains_lift(state: State) -> Floats:
    return unbounded.wide_lift(state[Recipe].space, state[Walkers].x[:, 0])


def total_scores(state: State) -> Records:
    """(rung, option) sums over the chains, for the rungs that have moved."""
    scores = state[Tracks].scores[:, : state[Recipe].span.moving]
    sums: Floats = np.asarray(scores).view((float, len(scores.dtype))).sum(axis=0)
    return cast(Records, sums.view(scores.dtype)[..., 0].view(Records))


def held_trail(state: State, rung: int) -> Trail:
    """(chain, time) states of the round that has just ended."""
    recipe = state[Recipe]
    return state[Tracks].held.part(np.s_[:, recipe.focus[rung], : recipe.span.length])


def tried_trail(state: State) -> Trail:
    return state[Tracks].tried.part(np.s_[:, : state[Recipe].span.length])
