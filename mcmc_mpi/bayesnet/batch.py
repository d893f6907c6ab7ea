"""Posteriors for many cases, on one process or dealt over MPI ranks."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.cases import Cases
from mcmc_mpi.bayesnet.engine import Engine, planned
from mcmc_mpi.bayesnet.evidence import Findings, ImpossibleEvidence, code, impossible
from mcmc_mpi.bayesnet.kernels.lazy import compiled
from mcmc_mpi.bayesnet.kernels.packs import PACK, propagate_packs
from mcmc_mpi.bayesnet.kernels.space import ANCESTORS, CHECKED, N_VALUES, PLAIN, SOFT
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.plan import Plan
from mcmc_mpi.bayesnet.posteriors import Posteriors
from mcmc_mpi.errors import InputError
from mcmc_mpi.parallel.batch import joined, map_rows

_MAX_PACK_BYTES = 2**28
_TERMS_AT_ONCE = 3e6
_QUERY_COST, _TERM_COST = 20_000, 4  # Of a pruned query, in units of one term in one lane.


class _Layout(NamedTuple):
    """A row holds a state for each of `columns`, then likelihoods for each node of `soft`."""

    columns: list[int]
    soft: list[int]


def run_batch(
    engine: Engine,
    read: Callable[[], Cases],
    targets: Sequence[int],
    on_impossible: str,
    schedule: str,
    comm: Any,
) -> Posteriors | None:
    if on_impossible not in ("stop", "nan"):
        raise InputError(f"on_impossible must be 'stop' or 'nan', not {shown(on_impossible)}.")
    if schedule not in ("static", "dynamic"):
        raise InputError(f"The schedule must be 'static' or 'dynamic', not {shown(schedule)}.")
    if not targets:
        raise InputError("A batch needs at least one target.")
    with joined(comm) as world:
        cases = world.on_root(read)
        rows, layout = (None, _Layout([], [])) if cases is None else _rows(cases)
        # Rank 0 chooses the method for all, so that no answer depends on who computed it.
        sample = None if rows is None else rows[:: 1 + len(rows) // 8]
        layout, count, sample = world.broadcast((layout, len(cases or ()), sample))
        solver = world.on_all(lambda: _Solver(engine, layout, targets, count, sample))
        size = 8.0 * count * (solver.width + 2) + (0 if rows is None else rows.nbytes)
        world.on_root(lambda: memory.require(size, "The table of posteriors, with its cases,"))
        values = map_rows(world, solver, rows, solver.width, schedule)

        def finish() -> Posteriors:
            assert cases is not None and rows is not None and values is not None
            failed = np.flatnonzero(np.isnan(values[:, 0]))
            if len(failed) and on_impossible == "stop":
                raise ImpossibleEvidence(
                    f"{cases.place(failed[0])}: "
                    f"{impossible(engine.graph, solver.findings(rows[failed[0]]))} Such cases: "
                    f"{len(failed)} of {count}. With --on-impossible nan (in Python, "
                    "on_impossible='nan') they give NaN."
                )
            return Posteriors(engine.graph, targets, values, cases.labels)

        return world.on_root(finish)


def _rows(cases: Cases) -> tuple[NDArray[Any], _Layout]:
    layout = _Layout(cases.columns, list(cases.likelihoods))
    if not layout.soft:
        return cases.states, layout
    return np.hstack([cases.states, *cases.likelihoods.values()]), layout


class _Solver:
    """Maps rows to posteriors: in packs on one tree where that is cheaper, else one by one."""

    def __init__(
        self, engine: Engine, layout: _Layout, targets: Sequence[int], count: int, sample: Any
    ) -> None:
        self.engine, self.layout, self.targets = engine, layout, targets
        self.width = int(engine.graph.cards[targets].sum())
        self.packs = None
        if count >= PACK and not layout.soft:
            plan = planned(engine.graph, sorted({*layout.columns, *targets}), engine.ranks)
            plan.select(targets if len(targets) == 1 else (), ANCESTORS)
            plan.arrange(uses=count // 8)
            passes = 1 if len(targets) == 1 else 3
            size = PACK * passes * plan.bytes
            small = size < _MAX_PACK_BYTES and memory.fits(size + 8.0 * count * self.width)
            if small and passes * plan.terms < self._cost_one_by_one(sample):
                self.packs = _Packs(plan, layout.columns, targets)

    def _cost_one_by_one(self, sample: NDArray[Any]) -> float:
        plan, costs = self.engine.plan, []
        with self.engine.lock:
            for i, row in enumerate(sample):
                plan.enter(self.findings(row))
                plan.select([self.targets[i * len(self.targets) // len(sample)]], CHECKED)
                plan.arrange()
                costs.append(_QUERY_COST + _TERM_COST * plan.terms)
        return float(np.mean(costs)) * len(self.targets)

    def findings(self, row: NDArray[Any]) -> Findings:
        columns, soft = self.layout
        states = dict(zip(columns, row.tolist(), strict=False))
        given = Findings([code(v, int(state)) for v, state in states.items() if state >= 0], {})
        start = len(columns)
        for v in soft:
            weights = row[start : start + self.engine.graph.cards[v]]
            start += len(weights)
            if states[v] < 0:
                given.codes.append(code(v, SOFT))
                given.likelihoods[v] = weights
        return given

    def __call__(self, rows: NDArray[Any]) -> Floats:
        out = np.full((len(rows), self.width), np.nan)
        if self.packs:
            self.packs.solve(rows, out)
        with self.engine.lock:
            for i in np.flatnonzero(np.isnan(out @ np.ones(self.width))):
                try:
                    out[i] = self.engine.marginals(self.findings(rows[i]), self.targets)
                except ImpossibleEvidence:
                    out[i] = np.nan
        return out


class _Packs:
    def __init__(self, plan: Plan, columns: list[int], targets: Sequence[int]) -> None:
        self.beliefs = np.array([plan.root])
        if len(targets) > 1:
            plan.add_return()
            self.beliefs = plan.beliefs(targets)
        self.steps = plan.needed_for(self.beliefs)
        self.space = plan.room(PLAIN)
        self.rows_at_once = PACK * (1 + int(_TERMS_AT_ONCE / (1 + plan.terms)))
        self.columns = np.array(columns, dtype=np.int64)
        self.wide = np.repeat(self.space.values[: self.space.work[N_VALUES], None], PACK, axis=1)

    def solve(self, rows: Ints, out: Floats) -> None:
        run = compiled(propagate_packs)
        for start in range(0, len(rows), self.rows_at_once):  # In between, Ctrl-C is heard.
            part = slice(start, start + self.rows_at_once)
            run(
                self.space, self.steps, self.wide, self.columns, rows[part], self.beliefs, out[part]
            )
