"""Plan one slice of a dynamic network, and carry its interface through a time series."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.cases import Cases
from mcmc_mpi.bayesnet.evidence import Findings, ImpossibleEvidence, code
from mcmc_mpi.bayesnet.graph import Graph, Node
from mcmc_mpi.bayesnet.kernels.lazy import compiled
from mcmc_mpi.bayesnet.kernels.series import Rows, sweep, trace_series
from mcmc_mpi.bayesnet.kernels.space import ANCESTORS, LOGS, MAXIMA, PLAIN, SOFT
from mcmc_mpi.bayesnet.plan import Plan

_PAST = "\0past"
_NONE = np.empty(0, dtype=np.int64)
_NOWHERE = np.empty((0, 0))


class Template(NamedTuple):
    """Both graphs number the static nodes first, then the others. `later` adds their pasts."""

    first: Graph
    later: Graph
    statics: int
    pasts: dict[int, int]  # A node of `later` that stands for the previous slice: of which node.


class Belief(NamedTuple):
    """What the slices so far hand on to the next."""

    slices: int = 0
    mode: int = PLAIN
    table: Floats | None = None  # Over the interface.
    log_scale: float = 0.0

    @property
    def log_likelihood(self) -> float:
        if self.mode == PLAIN or self.table is None:
            return self.log_scale
        return self.log_scale + math.log(np.exp(self.table).sum())


class _Slice:
    """The belief that a slice inherits is the table of one more node, observed and of one state."""

    def __init__(
        self,
        graph: Graph,
        inherited: Sequence[int],
        handed_on: Sequence[int],
        needed: Collection[int],
        soft: Sequence[int],
        targets: Sequence[int],
        blank: Collection[int] = (),
    ) -> None:
        nodes = {name: graph.node(v) for name, v in graph.index.items()}
        for v in blank:
            nodes[graph.names[v]] = Node(graph.states[v], (), np.ones(graph.cards[v]))
        parents = tuple(graph.names[v] for v in inherited)
        nodes[_PAST] = Node(("",), parents, np.ones(math.prod(graph.cards[list(inherited)])))
        self.plan = plan = Plan(Graph(nodes))
        self.past = len(graph.names)
        plan.enter(Findings([code(self.past, 0), *(code(v, SOFT) for v in needed)], {}))
        plan.select(handed_on, ANCESTORS)
        plan.enter(Findings([code(self.past, 0), *(code(v, SOFT) for v in soft)], {}))
        plan.arrange(uses=1000)
        plan.add_return(self.past)

        factors, root = plan.space.factors, plan.root
        self.beliefs = plan.beliefs(targets)
        self.forward = plan.needed_for(np.array([root]))
        self.filtering = plan.needed_for(np.append(self.beliefs, root))
        returned = np.append(self.beliefs, factors["reverse"][self.past])
        self.backward = plan.needed_for(returned, filled=[factors["reverse"][root]])
        leaves = factors[[self.past + 1 + v for v in soft]]
        spans = [np.arange(leaf["offset"], leaf["offset"] + leaf["size"]) for leaf in leaves]
        self.soft_at = np.concatenate([_NONE, *spans])
        self._tables = plan.members[plan.members != self.past]
        self.floor = self._floor()

    def replace(self, tables: dict[int, Floats]) -> None:
        for v, table in tables.items():
            self.plan.write(v, table.ravel())
        self.floor = self._floor()

    def _floor(self) -> float:
        offsets = self.plan.graph.offsets
        values = self.plan.space.values[: offsets[-2] + 1]
        least = np.minimum.reduceat(np.where(values > 0, values, 1.0), offsets[:-1])
        return float(least[self._tables].prod())


class Series:
    """Evidence in the form that the kernels read."""

    def __init__(self, cases: Cases) -> None:
        self.cases = cases
        self.columns = np.array(cases.columns, dtype=np.int64)
        self.log_scale, self.floor = 0.0, 1.0
        parts = [np.empty((len(cases), 0))]
        for weights in cases.likelihoods.values():
            largest = weights.max(axis=1, keepdims=True)
            parts.append(weights / largest)
            self.log_scale += float(np.log(largest).sum())
            self.floor *= float(parts[-1].min(where=weights > 0, initial=1.0))
        self.likelihoods: Floats = np.hstack(parts)

    def require(self, numbers_per_slice: int) -> None:
        """Raise unless that many fit beside the evidence."""
        length = len(self.cases)
        held = self.cases.states.nbytes + 2 * self.likelihoods.nbytes
        memory.require(
            held + 8.0 * (length + 1) * numbers_per_slice, f"A series of {length} slices"
        )

    def rows(self, part: _Slice) -> Rows:
        return Rows(self.columns, self.cases.states, part.soft_at, self.likelihoods)


class Slices:
    """The plans of the first slice and of all later ones, pruned to one kind of question."""

    def __init__(
        self,
        template: Template,
        observed: Sequence[int],
        soft: Sequence[int],
        targets: Sequence[int],
        everything: bool = False,
    ) -> None:
        first, later, statics, pasts = template
        needed = set(range(len(first.names))) if everything else {*observed, *targets}
        # A static node travels with the interface if a later slice depends on it or asks about it.
        carried = {v for v in {*observed, *targets} if v < statics}
        seen = {v for v in needed if v >= statics}
        waiting = list(seen)
        while waiting:
            for parent in later.families[waiting.pop()][:-1]:
                if parent < statics or parent in pasts:
                    carried.add(parent)
                if (v := pasts.get(parent, parent)) >= statics and v not in seen:
                    seen.add(v)
                    waiting.append(v)
        inherited = sorted(carried)
        handed_on = [pasts.get(v, v) for v in inherited]
        self.shape = tuple(first.cards[handed_on].tolist())
        self.size = math.prod(self.shape)
        what = f"The joint table of the {len(inherited)} nodes that link one slice to the next"
        memory.require(64.0 * min(self.size, 10**300), what, at_least=True)
        self.width = int(first.cards[list(targets)].sum())
        self.first = _Slice(first, (), handed_on, needed, soft, targets)
        blank = [*range(statics), *pasts]
        self.later = _Slice(later, inherited, handed_on, needed, soft, targets, blank)

    def filter(self, series: Series, belief: Belief) -> tuple[Floats, Belief]:
        """Each slice's posterior given the rows so far, starting from an earlier belief."""
        series.require(self.width)
        out = np.empty((len(series.cases), self.width))
        return out, self.absorb(series, belief, out)

    def absorb(
        self, series: Series, belief: Belief | None = None, out: Floats | None = None
    ) -> Belief:
        """The belief after the series, in constant memory."""
        history, belief = np.empty((2, self.size)), belief or Belief()
        result = self._forward(series, belief, belief.mode, history, out)
        result = result or self._forward(series, belief, LOGS, history, out)
        assert result is not None
        return result

    def smooth(self, series: Series) -> Floats:
        length = len(series.cases)
        series.require(self.width + self.size)
        out, history = np.empty((length, self.width)), np.empty((length + 1, self.size))
        for mode in PLAIN, LOGS:
            if self._forward(series, Belief(), mode, history, None) is None:
                continue
            future = np.full(self.size, 1.0 if mode == PLAIN else 0.0)
            if all(
                self._sweep(part, part.backward, mode, series, span, history, out, future)[0] < 0
                for part, span in self._spans_back(length)
            ):
                break
        return out

    def most_probable(self, series: Series) -> Ints:
        """The best path: a state for each slice and node. Static nodes are in the first row."""
        length = len(series.cases)
        series.require(self.size + 2 * self.first.past + 1)  # The path also becomes lists.
        history = np.empty((length + 1, self.size))
        self._forward(series, Belief(), MAXIMA, history, None)
        chosen = np.array(np.unravel_index(history[-1].argmax(), self.shape), dtype=np.int64)
        path = np.empty((length, self.first.past), np.int64)
        for part, span in self._spans_back(length):
            space, rows = part.plan.room(MAXIMA), series.rows(part)
            compiled(trace_series)(
                space, part.forward, rows, span, part.past, history, chosen, path
            )
        return path

    def _spans_back(self, length: int) -> list[tuple[_Slice, tuple[int, int, int]]]:
        return [(self.later, (length - 1, 0, -1)), (self.first, (min(length, 1) - 1, -1, -1))]

    def _forward(
        self, series: Series, belief: Belief, mode: int, history: Floats, out: Floats | None
    ) -> Belief | None:
        """The belief after the series, or None if plain arithmetic cannot be trusted with it."""
        length, log_scale = len(series.cases), belief.log_scale + series.log_scale
        history[0] = 1.0 if belief.table is None else belief.table
        if mode != belief.mode:
            with np.errstate(divide="ignore"):
                history[0] = np.log(history[0])
        turn = 0 if belief.slices else min(1, length)
        for part, span in (self.first, (0, turn, 1)), (self.later, (turn, length, 1)):
            if span[0] == span[1]:
                continue
            steps = part.forward if out is None else part.filtering
            failed, total = self._sweep(part, steps, mode, series, span, history, out)
            if failed >= 0 and mode == PLAIN:
                return None
            if failed >= 0:
                place = f"{series.cases.place(failed)}: " if len(series.cases.lines) else ""
                raise ImpossibleEvidence(
                    f"{place}The evidence is impossible, with probability zero, from slice "
                    f"{belief.slices + failed} on."
                )
            log_scale += total
        return Belief(belief.slices + length, mode, history[length % len(history)], log_scale)

    @staticmethod
    def _sweep(
        part: _Slice,
        steps: Ints,
        mode: int,
        series: Series,
        span: tuple[int, int, int],
        history: Floats,
        out: Floats | None,
        future: Floats | None = None,
    ) -> tuple[int, float]:
        return compiled(sweep)(
            part.plan.room(mode),
            steps,
            mode,
            series.rows(part),
            span,
            part.past,
            part.floor * series.floor,
            history,
            history[0] if future is None else future,
            _NONE if out is None else part.beliefs,
            _NOWHERE if out is None else out,
        )
