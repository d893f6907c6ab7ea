"""Random-walk Metropolis (`mh`) and its robust adaptive form (`ram`; Vihola, 2012)."""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Words
from mcmc_mpi.errors import InputError
from mcmc_mpi.findings import Report
from mcmc_mpi.lanes.elementary import exp, log
from mcmc_mpi.lanes.jit import inline, lean_kernel
from mcmc_mpi.lanes.layout import aligned_zeros, from_lanes, to_lanes
from mcmc_mpi.lanes.streams import (
    keyed_generator,
    load_streams,
    normal_lanes,
    store_streams,
    uniform_lanes,
)
from mcmc_mpi.lanes.vector import WIDTH, Lanes, fma, load, select, spread, sqrt, store
from mcmc_mpi.model.target import Target, evaluate, out_of_time
from mcmc_mpi.samplers.adaptation.edge_checks import warn_of_wide_priors
from mcmc_mpi.samplers.adaptation.rescue import rescue
from mcmc_mpi.samplers.contract import (
    Evaluate,
    Problem,
    Round,
    Sampler,
    Stretch,
    Walkers,
    copy,
    keep,
)
from mcmc_mpi.samplers.state import State

DEFAULT_ACCEPTANCE = 0.234


class Walk(NamedTuple):
    # The proposal's Cholesky factor L D: row by row, with D on unit L's diagonal.
    factor: Annotated[Floats, "chain", "triangle"]
    # The normals of the coming step, drawn ahead so that one pass does both jobs.
    noise: Annotated[Floats, "chain", "d"]
    accepted: Annotated[Floats, "chain"]


class Pack(NamedTuple):
    """The chains' arrays as (block, item, lane)."""

    stream: Words
    x: Floats
    log_prior: Floats
    log_likelihood: Floats
    factor: Floats
    noise: Floats
    accepted: Floats


class Work(NamedTuple):
    move: Floats  # (block, d, lane): factor times noise.
    fresh: Floats  # (d + 1, lane): the next noise.
    update: Floats  # (d, 3, lane): for each column, what the update of the factor needs.
    taken: Floats  # (lane,)
    gains: Floats  # (lane,): the adaptation's gain at eight steps in a row.


class Metropolis(Sampler):
    options: ClassVar[tuple[str, ...]] = ("scale", "target_acceptance")
    parts = (Walk,)
    adaptive = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        d = problem.dimensions
        if problem.scale is not None and len(problem.scale) not in (1, d):
            raise InputError(f"--scale needs one value or {d}, not {len(problem.scale)}")
        self.acceptance = problem.target_acceptance or DEFAULT_ACCEPTANCE
        usual = max(10_000, 1_000 * d, 20 * d * d) if self.adaptive else 2_000
        self.warmup: int = usual if problem.warmup is None else problem.warmup
        # Blocks hide each other's latency, as long as they fit the first-level cache together.
        self.pack = WIDTH * next(n for n in (8, 4, 2, 1) if n == 1 or n * (d * d + 8 * d) <= 750)

    def sizes(self) -> dict[str, int]:
        d = self.problem.dimensions
        return super().sizes() | {"triangle": d * (d + 1) // 2}

    def start(self, state: State) -> Round:
        problem, d = self.problem, self.problem.dimensions
        default = problem.priors.widths() * np.where(problem.priors.proper, 0.1, 1) / math.sqrt(d)
        diagonal = np.cumsum(np.arange(1, d + 1)) - 1
        state[Walk].factor[:, diagonal] = problem.scale or default
        keyed_generator(problem.seed, 0).standard_normal(out=state[Walk].noise)
        return self._round_from(0)

    def _round_from(self, step: int) -> Round:
        ends = [self.warmup // 4, self.warmup // 2] if self.adaptive else []
        end = next((end for end in [*ends, self.warmup] if end > step), None)
        return Round(None, keep=True) if end is None else Round(end - step, keep=False)

    def advance(self, state: State, target: Target, stretch: Stretch) -> None:
        walkers = state[Walkers]
        log_prior, log_likelihood, derived = walkers.values()
        rows = walkers.stream, walkers.x, log_prior, log_likelihood, *state[Walk]
        pack = Pack(*map(to_lanes, rows))
        d = self.problem.dimensions
        shapes = pack.x.shape, (d + 1, WIDTH), (d, 3, WIDTH), (WIDTH,), (WIDTH,)
        work = Work(*(aligned_zeros(shape) for shape in shapes))
        adapting = self.adaptive and (self.warmup == 0 or stretch.step < self.warmup)
        _advance(pack, derived, work, target, stretch, adapting, self.acceptance)
        for lanes, row in zip(pack, rows, strict=True):
            from_lanes(lanes, row)

    def adapt(self, state: State, step: int, evaluate: Evaluate) -> Round:
        walk = state[Walk]
        if step < self.warmup:
            rescue(state[Walkers], keyed_generator(self.problem.seed, step), walk.factor)
        walk.accepted[:] = 0
        return self._round_from(step)

    def report(self, state: State, kept_steps: float) -> Report:
        report = Report()
        if kept_steps:
            rate = float(state[Walk].accepted.mean()) / kept_steps
            report.statistics["acceptance"] = rate
            if not self.adaptive and not 0.5 < rate / self.acceptance < 2:
                change = "larger" if rate > self.acceptance else "smaller"
                report.notes.append(
                    f"Acceptance is {rate:.2f}, far from {self.acceptance}: try a {change} --scale."
                )
        if self.adaptive and self.warmup == 0:
            report.notes.append(
                "With --warmup 0 the proposal never freezes: short runs are biased."
            )
        warn_of_wide_priors(self.problem, state[Walkers].x[:, 0], report)
        return report


class RobustAdaptiveMetropolis(Metropolis):
    adaptive = True


@lean_kernel
def _advance(
    pack: Pack,
    derived: Floats,
    work: Work,
    target: Target,
    stretch: Stretch,
    adapting: bool,
    acceptance: float,
) -> None:
    chains, blocks, d = len(derived), pack.x.shape[0], pack.x.shape[1]
    stride = target.x.shape[1] // WIDTH
    until_kept, slot = stretch.until_kept, stretch.slot
    for block in range(blocks):
        _multiply(pack, work, block)
    for step in range(stretch.steps):
        if out_of_time(target, step):
            return
        if adapting and step % WIDTH == 0:
            _fill_gains(work.gains, stretch.step + step, d)
        for block in range(blocks):
            for j in range(d):
                proposal = load(pack.x, block * d + j) + load(work.move, block * d + j)
                store(target.x, j * stride + block, proposal)
        if not evaluate(target, chains):
            return
        for block in range(blocks):
            stream = load_streams(pack.stream, block)
            chance, stream = uniform_lanes(stream)
            probability = _accept(pack, work, target, block, chance)
            if derived.shape[1]:
                for chain in range(block * WIDTH, min(chains, (block + 1) * WIDTH)):
                    if work.taken[chain % WIDTH]:
                        copy(target.derived[chain], derived[chain])
            for j in range(0, d, 2):
                first, second, stream = normal_lanes(stream)
                store(work.fresh, j, first)
                store(work.fresh, j + 1, second)
            store_streams(pack.stream, block, stream)
            if adapting:
                _update(pack, work, block, (probability - acceptance) * work.gains[step % WIDTH])
            else:
                for j in range(d):
                    store(pack.noise, block * d + j, load(work.fresh, j))
                _multiply(pack, work, block)
        until_kept -= 1
        if until_kept == 0:
            for chain in range(chains):
                block, lane = chain // WIDTH, chain % WIDTH
                density = pack.log_prior[block, 0, lane] + pack.log_likelihood[block, 0, lane]
                keep(stretch.draws[chain, slot], density, pack.x[block, :, lane], derived[chain])
            until_kept, slot = stretch.thin, slot + 1


@inline
def _fill_gains(gains: Floats, step: int, d: int) -> None:
    """min(1, d n^(-2/3)), with n counted from 2."""
    for lane in range(WIDTH):
        gains[lane] = step + lane + 2
    gain = exp(log(load(gains, 0)) * (-2.0 / 3.0)) * d
    store(gains, 0, select(gain < 1.0, gain, 1.0))


@inline
def _accept(pack: Pack, work: Work, target: Target, block: int, chance: Lanes) -> Lanes:
    d, stride = pack.x.shape[1], target.x.shape[1] // WIDTH
    prior, likelihood = load(pack.log_prior, block), load(pack.log_likelihood, block)
    new_prior, new_likelihood = load(target.log_prior, block), load(target.log_likelihood, block)
    rise = (new_likelihood - likelihood) + (new_prior - prior)
    probability = exp(select(rise < 0.0, rise, 0.0))
    taken = chance < probability
    store(pack.log_prior, block, select(taken, new_prior, prior))
    store(pack.log_likelihood, block, select(taken, new_likelihood, likelihood))
    for j in range(d):
        proposal = load(target.x, j * stride + block)
        store(pack.x, block * d + j, select(taken, proposal, load(pack.x, block * d + j)))
    store(work.taken, 0, select(taken, 1.0, 0.0))
    store(pack.accepted, block, load(pack.accepted, block) + load(work.taken, 0))
    return probability


@inline
def _multiply(pack: Pack, work: Work, block: int) -> None:
    """move = L D u, summed in the same order as in `_update`."""
    d, row = pack.x.shape[1], block * pack.factor.shape[1]
    for i in range(d):
        move = load(pack.factor, row + i) * load(pack.noise, block * d + i)
        store(work.update, i, move)
        for j in range(i - 1, -1, -1):
            move = fma(load(pack.factor, row + j), load(work.update, j), move)
        store(work.move, block * d + i, move)
        row += i + 1


@inline
def _update(pack: Pack, work: Work, block: int, weight: Lanes) -> None:
    """S Sᵀ ← S (I + weight u uᵀ / ‖u‖²) Sᵀ for S = L D, and the next move, in one pass over L.

    With T(j) = ‖u‖² + weight (u(0)² + ... + u(j)²), D(j) grows by √(T(j) / T(j-1)), and column j
    of L gains weight u(j) / (T(j) D(j)) times the later columns' share of the move.
    """
    d, first = pack.x.shape[1], block * pack.factor.shape[1]
    before, diagonal = spread(0.0), first - 1
    for j in range(d):
        noise = load(pack.noise, block * d + j)
        before = fma(noise, noise, before)
    for j in range(d):
        diagonal += j + 1
        noise, fresh = load(pack.noise, block * d + j), load(work.fresh, j)
        scale, after = load(pack.factor, diagonal), fma(weight * noise, noise, before)
        inverse = 1.0 / (after * before * scale)
        new_scale = (sqrt(after * before) * scale * after) * (inverse * scale)
        store(pack.factor, diagonal, new_scale)
        store(work.update, 3 * j, weight * noise * before * inverse)
        store(work.update, 3 * j + 1, scale * noise)
        store(work.update, 3 * j + 2, new_scale * fresh)
        store(pack.noise, block * d + j, fresh)
        before = after
    # Two rows at a time share their loads of the columns' terms.
    if d % 2:
        store(work.move, block * d, load(work.update, 2))
    row = first + d % 2
    for i in range(d % 2, d, 2):
        below, terms = row + i + 1, _terms(work, i)
        upper = terms[1:]
        lower = _update_entry(pack.factor, below + i, terms, _terms(work, i + 1)[1:])
        for j in range(i - 1, -1, -1):
            terms = _terms(work, j)
            upper = _update_entry(pack.factor, row + j, terms, upper)
            lower = _update_entry(pack.factor, below + j, terms, lower)
        store(work.move, block * d + i, upper[1])
        store(work.move, block * d + i + 1, lower[1])
        row = below + i + 2


@inline
def _terms(work: Work, j: int) -> tuple[Lanes, Lanes, Lanes]:
    return load(work.update, 3 * j), load(work.update, 3 * j + 1), load(work.update, 3 * j + 2)


@inline
def _update_entry(
    factor: Floats, at: int, terms: tuple[Lanes, Lanes, Lanes], sums: tuple[Lanes, Lanes]
) -> tuple[Lanes, Lanes]:
    """`sums` are the row's last move and its next one, over the later columns."""
    gain, last, upcoming = terms
    old = load(factor, at)
    new = fma(sums[0], gain, old)
    store(factor, at, new)
    return fma(old, last, sums[0]), fma(new, upcoming, sums[1])
