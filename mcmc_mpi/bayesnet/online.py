"""Objects that are called again and again: a running filter, and a likelihood of the tables."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.cases import Cases
from mcmc_mpi.bayesnet.evidence import Evidence, ImpossibleEvidence, code, findings
from mcmc_mpi.bayesnet.graph import ROUNDING, Graph, shaped
from mcmc_mpi.bayesnet.kernels.space import SOFT, STATE_BITS, UNSEEN
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.posteriors import Marginals, Posteriors, by_node
from mcmc_mpi.bayesnet.sequences import parts
from mcmc_mpi.bayesnet.slices import Belief, Series, Slices, Template
from mcmc_mpi.errors import InputError

Planner: TypeAlias = Callable[..., Slices]


def whole_number(value: Any, what: str, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number, {least} or more, not {shown(value)}.")
    return int(value)


def predict(plan: Slices, like: Cases, belief: Belief, steps: int) -> Floats:
    """Filter through slices in which the columns of `like` are all missing."""
    steps = whole_number(steps, "The number of steps", 0)
    soft = sum(weights.shape[1] for weights in like.likelihoods.values())
    width = plan.width + len(like.columns) + 3 * soft
    memory.require(8.0 * steps * width, f"Predicting {steps} slices")
    flat = {v: np.ones((steps, weights.shape[1])) for v, weights in like.likelihoods.items()}
    empty = Cases(like.columns, np.full((steps, len(like.columns)), UNSEEN), flat)
    return plan.filter(Series(empty), belief)[0]


class OnlineFilter:
    """Filters a stream in constant memory. It is for one thread at a time."""

    def __init__(
        self, graph: Graph, plans: Planner, observed: tuple[int, ...], targets: tuple[int, ...]
    ) -> None:
        self._graph, self._plans = graph, plans
        self._observed, self._targets = observed, targets
        self._columns = {v: column for column, v in enumerate(observed)}
        self._names = [graph.names[v] for v in targets]
        self._states = [graph.states[v] for v in targets]
        self._belief = Belief()

    @property
    def slices(self) -> int:
        """How many slices it has taken in."""
        return self._belief.slices

    @property
    def log_likelihood(self) -> float:
        return self._belief.log_likelihood

    def update(self, evidence: Evidence | None = None) -> Marginals:
        """Take in the next slice and return its posteriors. After an error, nothing has changed."""
        row = self._row(evidence)
        plan = self._plans(self._observed, tuple(row.likelihoods), self._targets)
        values, self._belief = plan.filter(Series(row), self._belief)
        return by_node(self._names, self._states, values[0])

    def predict(self, steps: int = 1) -> Posteriors:
        """The posteriors of the next slices, without moving on."""
        plan = self._plans(self._observed, (), self._targets)
        values = predict(plan, self._row(None), self._belief, steps)
        return Posteriors(self._graph, self._targets, values)

    def _row(self, evidence: Evidence | None) -> Cases:
        given = findings(self._graph, evidence)
        states = np.full((1, len(self._observed)), UNSEEN)
        for piece in given.codes:
            v = piece >> STATE_BITS
            if v not in self._columns:
                raise InputError(f"{shown(self._graph.names[v])} was not named in `observed`.")
            if piece != code(v, SOFT):
                states[0, self._columns[v]] = piece - code(v, 0)
        soft = {v: weights[None] for v, weights in sorted(given.likelihoods.items())}
        return Cases(list(self._observed), states, soft)


class Likelihood:
    """The log-likelihood of fixed observations under other tables. For one thread at a time."""

    def __init__(self, template: Template, changing: Sequence[int], cases: Cases) -> None:
        self._template, self._changing = template, set(changing)
        self._series = list(map(Series, parts(cases)))
        self._plan = Slices(template, cases.columns, list(cases.likelihoods), ())
        self._replaced: tuple[list[int], list[int]] = ([], [])

    def __call__(
        self,
        tables: Mapping[str, ArrayLike] | None = None,
        first: Mapping[str, ArrayLike] | None = None,
    ) -> float:
        """`tables` replaces a node's transition or, if it has none, its only table.

        `first` replaces tables in the first slice alone. Impossible observations give -inf.
        """
        graphs, statics = self._template[:2], self._template.statics
        new: tuple[dict[int, Floats], dict[int, Floats]] = ({}, {})
        for name, table in (tables or {}).items():
            v = graphs[0].find(name)
            checked = _checked(graphs[1], v, table)
            if v >= statics:
                new[1][v] = checked
            if v not in self._changing:
                new[0][v] = checked
        for name, table in (first or {}).items():
            v = graphs[0].find(name)
            new[0][v] = _checked(graphs[0], v, table)

        both = self._plan.first, self._plan.later
        for part, graph, before, now in zip(both, graphs, self._replaced, new, strict=True):
            if before or now:
                part.replace({v: graph.node(v).table for v in before if v not in now} | now)
            before[:] = now
        try:
            return sum(self._plan.absorb(series).log_likelihood for series in self._series)
        except ImpossibleEvidence:
            return -np.inf


def _checked(graph: Graph, v: int, table: ArrayLike) -> Floats:
    name, shape = graph.names[v], tuple(len(graph.states[u]) for u in graph.families[v])
    rows = shaped(name, table, shape).reshape(-1, shape[-1])
    sums = rows.sum(axis=1, keepdims=True)
    if not (rows.min() >= 0 and abs(sums - 1).max() <= ROUNDING):
        raise InputError(f"Each row of the table of {shown(name)} must be probabilities of sum 1.")
    result: Floats = rows / sums
    return result
