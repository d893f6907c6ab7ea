"""Answer questions about one network: by pruning (dbp) or on its whole junction tree (bp)."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.evidence import Findings, code, impossible
from mcmc_mpi.bayesnet.graph import Graph, State
from mcmc_mpi.bayesnet.kernels import space as at
from mcmc_mpi.bayesnet.kernels.lazy import bound, compiled
from mcmc_mpi.bayesnet.kernels.message import propagate, read, trace_back
from mcmc_mpi.bayesnet.kernels.query import ask, ask_all
from mcmc_mpi.bayesnet.kernels.space import LOG_TINY, LOGS, MAXIMA, PLAIN, SOFT
from mcmc_mpi.bayesnet.plan import Plan

_MODEST_TERMS_PER_NODE = 4000  # A tree this cheap beats a pruned query for each node.
_WORTH_SHARING = 10  # A query's terms over the cost of planning it.
_SHARED_GROWTH = 1.3  # Messages pass both ways, so more would cost as much as another query.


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
        self.plan.fix_certain()
        self.ranks: Ints = self.plan.space.nodes["rank"]
        self._trees: dict[bool, Plan] = {}

        # What the quick path of a query needs, in the forms that Python reads fastest.
        self.codes = {
            name: dict(zip(states, range(code(v, 0), code(v, len(states))), strict=True))
            for v, (name, states) in enumerate(zip(graph.names, graph.states, strict=True))
        }
        self.given = self.plan.space.lists[at.GIVEN].data
        self.answer = self.plan.space.answer.data
        self.ask = bound(ask, self.plan.space, 0, 0, 0)

    @cached_property
    def starts(self) -> list[int]:
        """Where each node's states begin among all the marginals."""
        return [0, *np.cumsum(self.graph.cards).tolist()]

    def posterior(
        self, given: Findings, targets: Sequence[int], reach: int, answer: float = 0.0
    ) -> tuple[Floats, float]:
        """The joint posterior of the targets, flat, and the log total of the nodes in reach.

        `answer` is the bytes that the caller's result will take beside the messages.
        """
        memory.require(answer, at_least=True)
        with self._arranged(given, targets, reach) as plan:
            if answer and plan.terms < at.HOPELESS:
                memory.require(answer + plan.bytes)
            table, total = _solve(plan, given, np.array([plan.root]))
            return table, total + plan.log_scale()

    @contextlib.contextmanager
    def _arranged(self, given: Findings, targets: Sequence[int], reach: int) -> Iterator[Plan]:
        plan, space = self.plan, self.plan.space
        try:
            plan.enter(given)
            plan.select(targets, reach)
            plan.arrange()
            yield plan
        finally:
            plan.release()
            if plan.space is not space:
                self.ask = bound(ask, plan.space, 0, 0, 0)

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
        if not given.likelihoods and self._ask_all:
            plan.space.lists[at.GIVEN, : len(given.codes)] = given.codes
            if self._ask_all(len(given.codes)) > LOG_TINY:
                return plan.space.answer.copy()
        try:
            plan.enter(given)
            return _solve(plan, given, plan.space.nodes["belief"].copy())[0]
        finally:
            plan.release()

    @cached_property
    def _ask_all(self) -> Callable[[int], float] | None:
        """The quick path for a tree that is small enough to keep its room."""
        return (
            bound(ask_all, self.tree(False).room(PLAIN), 0) if self.tree_is_modest(False) else None
        )

    def marginals(self, given: Findings, targets: Sequence[int] | None = None) -> Floats:
        """The targets' marginals, end to end: from the whole tree, or by a pruned query each.

        A wide tree often owes its width to nodes that no single query needs together.
        """
        count, soft = len(self.graph.names), bool(given.likelihoods)
        many = targets is None or len(targets) > 1 + count // 8
        if not (many and self.tree_is_modest(soft)):
            tree = self.tree(soft) if many else None
            fits = tree is not None and tree.terms < at.HOPELESS and memory.fits(tree.bytes)
            budget = 2 * tree.terms if tree and fits else np.inf
            flat = self._pruned_marginals(
                given, range(count) if targets is None else targets, budget
            )
            if flat is not None:
                return flat
        flat, starts = self.propagate_fully(given), self.starts
        if targets is None:
            return flat
        return np.concatenate([flat[starts[v] : starts[v + 1]] for v in targets])

    def _pruned_marginals(
        self, given: Findings, targets: Sequence[int], budget: float
    ) -> Floats | None:
        """Descendants go first, since a costly query's tree also serves its ancestors.

        Gives up once it has added up more terms than the budget.
        """
        self.plan.enter(given)
        answer, states = self.plan.space.answer, self.graph.states
        waiting = dict.fromkeys(sorted(targets, key=self._depths.__getitem__))
        found: dict[int, Floats] = {}
        while waiting:
            v, _ = waiting.popitem()
            reach = at.RELEVANT if found else at.CHECKED  # One check of the evidence is enough.
            if self.ask(len(given.codes), v, reach) > LOG_TINY:
                found[v] = answer[: len(states[v])].copy()
                continue
            with self._arranged(given, [v], reach) as plan:
                costly = plan.terms > plan.search_cost
                others = self._sharing(plan, waiting) if costly else []
                budget -= plan.terms * (2 if others else 1)
                if budget < 0:
                    return None
                wanted, steps = np.array([plan.root]), plan.steps
                if others:
                    plan.add_return()
                    wanted = np.append(wanted, plan.beliefs(others))
                    steps = plan.needed_for(wanted)
                flat, _ = _solve(plan, given, wanted, steps)
            for u in v, *others:
                found[u], flat = flat[: len(states[u])], flat[len(states[u]) :]
                waiting.pop(u, None)
        return np.concatenate([found[v] for v in targets])

    def _sharing(self, plan: Plan, waiting: Collection[int]) -> list[int]:
        """The waiting nodes that the plan serves, once those that add little to it are added.

        A child of an unobserved member is no member itself only if no evidence depends on it.
        """
        trials = plan.terms / plan.search_cost if plan.terms < at.HOPELESS else 0
        if trials >= _WORTH_SHARING:
            free = (plan.space.nodes["state"] < 0).tolist()
            members = set(plan.members.tolist())
            for v in waiting:  # Parents come first.
                if free[v] and v not in members and trials > 0:
                    parents = [u for u in self.graph.families[v][:-1] if free[u]]
                    if parents and members.issuperset(parents):
                        trials -= 1
                        if plan.extend(v, _SHARED_GROWTH * plan.terms):
                            members.add(v)
        return [v for v in plan.order.tolist() if v in waiting]

    @cached_property
    def _depths(self) -> dict[int, int]:
        depths: dict[int, int] = {}
        for v in self.graph.order:
            depths[v] = 1 + max((depths[u] for u in self.graph.families[v][:-1]), default=0)
        return depths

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


def _solve(
    plan: Plan, given: Findings, wanted: Ints, steps: Ints | None = None
) -> tuple[Floats, float]:
    """The wanted messages as probabilities, end to end, and their log total."""
    for mode in PLAIN, LOGS:
        space = plan.room(mode)
        out = np.empty(space.factors["size"][wanted].sum())
        compiled(propagate)(space, plan.steps if steps is None else steps, mode)
        total = compiled(read)(space, wanted, mode, out)
        if total > LOG_TINY:
            break
        del space  # The logarithms need its room.
    if total == -np.inf:
        raise impossible(plan.graph, given)
    return out, total
