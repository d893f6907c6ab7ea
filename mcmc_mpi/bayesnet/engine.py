"""Answer questions about one network: by pruning (dbp) or on its whole junction tree (bp)."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.evidence import Findings, code, impossible
from mcmc_mpi.bayesnet.graph import Graph, State
from mcmc_mpi.bayesnet.kernels import space as at
from mcmc_mpi.bayesnet.kernels.lazy import bound, compiled
from mcmc_mpi.bayesnet.kernels.message import propagate, trace_back
from mcmc_mpi.bayesnet.kernels.query import ask
from mcmc_mpi.bayesnet.kernels.space import LOG_TINY, MAXIMA, SOFT
from mcmc_mpi.bayesnet.plan import Plan

_MODEST_TERMS_PER_NODE = 4000  # A tree this cheap beats a pruned query for each node.


def planned(graph: Graph, soft: Sequence[int], ranks: Ints | None = None) -> Plan:
    """A plan that has room for soft evidence on the given nodes."""
    plan = Plan(graph)
    if ranks is not None:
        plan.space.nodes["rank"] = ranks
    plan.enter(Findings([code(v, SOFT) for v in soft], {}))
    return plan


class Engine:
    """Its plans are reused from one question to the next, so callers hold `lock`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.lock = threading.Lock()
        self.plan = Plan(graph)
        self.plan.rank()
        self.ranks: Ints = self.plan.space.nodes["rank"]
        self._trees: dict[bool, Plan] = {}

        # What the quick path of a query needs, in the forms that Python reads fastest.
        self.codes = {
            name: dict(zip(states, range(code(v, 0), code(v, len(states))), strict=True))
            for v, (name, states) in enumerate(zip(graph.names, graph.states, strict=True))
        }
        self.given = memoryview(self.plan.space.lists[at.GIVEN])
        self.answer = memoryview(self.plan.space.answer)
        self.ask = bound(ask, self.plan.space, 0, 0)

    @cached_property
    def starts(self) -> list[int]:
        """Where each node's states begin among all the marginals."""
        return [0, *np.cumsum(self.graph.cards).tolist()]

    def posterior(
        self, given: Findings, targets: Sequence[int], reach: int
    ) -> tuple[Floats, float]:
        """The joint posterior of the targets, flat, and the log total of the nodes in reach."""
        plan, space = self.plan, self.plan.space
        try:
            plan.enter(given)
            plan.select(targets, reach)
            plan.arrange()
            return solve_root(plan, given)
        finally:
            plan.release()
            if plan.space is not space:
                self.ask = bound(ask, plan.space, 0, 0)

    def tree(self, soft: bool) -> Plan:
        """The whole network's junction tree, planned toward the root only until it is used."""
        if soft not in self._trees:
            plan = planned(self.graph, range(len(self.graph.names)) if soft else (), self.ranks)
            plan.select((), at.EVERYTHING)
            plan.arrange(uses=30)
            if plan.terms < at.HOPELESS:
                plan.add_return()
            self._trees[soft] = plan
        return self._trees[soft]

    def tree_is_modest(self, soft: bool) -> bool:
        return self.tree(soft).terms <= _MODEST_TERMS_PER_NODE * (len(self.graph.names) + 10)

    def propagate_fully(self, given: Findings) -> Floats:
        """Every node's marginal, end to end, from all the messages of the whole tree."""
        plan = self.tree(bool(given.likelihoods))
        try:
            plan.enter(given)
            marginals, total = plan.solve(plan.space.nodes["belief"].copy(), self.starts[-1])
        finally:
            plan.release()
        if total == -np.inf:
            raise impossible(self.graph, given)
        return marginals

    def marginals(self, given: Findings, targets: Sequence[int] | None = None) -> Floats:
        """The targets' marginals, end to end: from the whole tree, or by a pruned query each.

        A wide tree often owes its width to nodes that no single query needs together.
        """
        count = len(self.graph.names)
        many = targets is None or len(targets) > 1 + count // 8
        if many and self.tree_is_modest(bool(given.likelihoods)):
            flat, starts = self.propagate_fully(given), self.starts
            if targets is None:
                return flat
            return np.concatenate([flat[starts[v] : starts[v + 1]] for v in targets])
        self.plan.enter(given)
        parts = []
        for v in range(count) if targets is None else targets:
            if self.ask(len(given.codes), v) > LOG_TINY:
                parts.append(self.plan.space.answer[: len(self.graph.states[v])].copy())
            else:
                parts.append(self.posterior(given, [v], at.CHECKED)[0])
        return np.concatenate(parts)

    def most_probable(self, given: Findings) -> dict[str, State]:
        plan = Plan(self.graph)  # Its own, since tracing back leaves every node observed.
        plan.space.nodes["rank"] = self.ranks
        plan.enter(given)
        plan.select((), at.EVERYTHING)
        plan.arrange()
        space = plan.room(MAXIMA)
        compiled(propagate)(space, plan.steps, MAXIMA)
        if space.factors["shift"][plan.root] == -np.inf:
            raise impossible(self.graph, given)
        compiled(trace_back)(space)
        best = zip(self.graph.names, self.graph.states, space.nodes["state"].tolist(), strict=True)
        return {name: states[state] for name, states, state in best}


def solve_root(plan: Plan, given: Findings) -> tuple[Floats, float]:
    size = int(plan.space.factors["size"][plan.root])
    table, total = plan.solve(plan.space.steps[plan.root : plan.root + 1], size)
    if total == -np.inf:
        raise impossible(plan.graph, given)
    return table, total + plan.log_scale()
