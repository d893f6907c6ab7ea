"""Evidence that comes and goes a piece at a time."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.engine import Engine
from mcmc_mpi.bayesnet.evidence import Evidence, code, findings, impossible, pieces
from mcmc_mpi.bayesnet.graph import State
from mcmc_mpi.bayesnet.kernels.lazy import compiled
from mcmc_mpi.bayesnet.kernels.message import propagate, read
from mcmc_mpi.bayesnet.kernels.space import ANCESTORS, CHECKED, FAN_IN, LOG_TINY, LOGS, PLAIN
from mcmc_mpi.bayesnet.kernels.staleness import invalidate, schedule
from mcmc_mpi.bayesnet.plan import Plan
from mcmc_mpi.bayesnet.posteriors import Marginals, by_node, joint_bytes, labelled


class Session:
    """Keeps its messages, and recomputes those between changed evidence and the next target.

    On a network whose whole junction tree is costly, each question is a pruned query instead.
    `messages` counts the messages computed so far. A session is for one thread at a time.
    """

    def __init__(self, engine: Engine, evidence: Evidence | None = None) -> None:
        self.messages = 0
        self._engine, self._graph = engine, engine.graph
        self._evidence: dict[str, Any] = {}
        with engine.lock:
            self._tree = _KeptTree(engine.tree(True)) if engine.tree_is_modest(True) else None
        if evidence is not None:
            self.observe(evidence)

    @property
    def evidence(self) -> Mapping[str, Any]:
        return MappingProxyType(self._evidence)

    def observe(self, node: str | Evidence, value: Any = None) -> None:
        """Set or replace one node's evidence, or that of several given as a dict."""
        evidence = {node: value} if isinstance(node, str) else node
        checked = [(name, findings(self._graph, {name: seen})) for name, seen in pieces(evidence)]
        for name, given in checked:
            v = self._graph.index[name]
            weights = given.likelihoods.get(v)
            if weights is not None:
                self._evidence[name] = weights.tolist()
            elif given.codes:
                state = given.codes[0] - code(v, 0)
                self._evidence[name] = self._graph.states[v][state]
                weights = (np.arange(self._graph.cards[v]) == state).astype(np.float64)
            elif name not in self._evidence:
                continue
            else:
                del self._evidence[name]
            if self._tree:
                self._tree.weigh(v, weights)

    def retract(self, *nodes: str) -> None:
        """Take back the evidence on the given nodes, or all of it."""
        for node in nodes:
            self._graph.find(node)
        self.observe(dict.fromkeys(nodes or self._evidence))

    def query(self, target: str | Sequence[str]) -> dict[State, float]:
        targets = self._graph.find_all(target)
        if self._tree and isinstance(target, str):
            table, _ = self._read(self._tree, self._tree.plan.beliefs(targets))
        else:
            table, _ = self._pruned(targets, CHECKED, joint_bytes(self._graph, targets))
        return labelled(self._graph, target, table)

    def marginals(self) -> Marginals:
        graph = self._graph
        if self._tree:
            flat, _ = self._read(self._tree, self._tree.plan.beliefs(range(len(graph.names))))
        else:
            with self._engine.lock:
                flat = self._engine.marginals(findings(graph, self._evidence))
        return by_node(graph.names, graph.states, flat)

    def log_evidence(self) -> float:
        if not self._tree:
            return self._pruned((), ANCESTORS)[1]
        nearest = self._tree.plan.beliefs([self._tree.last_changed])
        return self._read(self._tree, nearest)[1] + self._tree.plan.log_scale()

    def most_probable(self) -> dict[str, State]:
        return self._engine.most_probable(findings(self._graph, self._evidence))

    def _read(self, tree: "_KeptTree", wanted: Ints) -> tuple[Floats, float]:
        table, total, computed = tree.refresh(wanted)
        self.messages += computed
        if total == -np.inf:
            raise impossible(self._graph, findings(self._graph, self._evidence))
        return table, total

    def _pruned(
        self, targets: Sequence[int], reach: int, answer: float = 0.0
    ) -> tuple[Floats, float]:
        with self._engine.lock:
            given = findings(self._graph, self._evidence)
            result = self._engine.posterior(given, targets, reach, answer)
            self.messages += len(self._engine.plan.steps)
        return result


class _KeptTree:
    """A junction tree that knows which of its messages are stale. All evidence is soft to it."""

    def __init__(self, shared: Plan) -> None:
        self.plan = plan = shared.copy()
        plan.enter(findings(plan.graph, None))
        self.last_changed = 0
        self._mode = PLAIN
        self._steps = np.empty(len(plan.steps) + 1, dtype=np.int64)
        messages = plan.space.factors[plan.steps]
        used = np.arange(FAN_IN) < messages["count"][:, None]
        inputs = messages["inputs"][used]
        by_input = np.argsort(inputs)
        self._users = np.repeat(plan.steps, messages["count"])[by_input]
        self._starts = np.searchsorted(inputs[by_input], np.arange(plan.steps[-1] + 2))
        plan.space.factors["stale"][plan.steps] = 1

    def weigh(self, v: int, weights: Floats | None) -> None:
        plan, self.last_changed = self.plan, v
        plan.weigh(v, weights)
        leaf = len(plan.graph.names) + v
        compiled(invalidate)(plan.space.factors, leaf, self._starts, self._users, self._steps)

    def refresh(self, wanted: Ints) -> tuple[Floats, float, int]:
        """The wanted messages as probabilities, their log total, and how many were computed."""
        factors, computed = self.plan.space.factors, 0
        out = np.empty(factors["size"][wanted].sum())
        while True:
            space = self.plan.room(self._mode)
            count = compiled(schedule)(factors, wanted, self._steps)
            compiled(propagate)(space, self._steps[:count], self._mode)
            total = compiled(read)(space, wanted, self._mode, out)
            computed += count
            if total > LOG_TINY or self._mode == LOGS:
                return out, total, computed
            self._mode = LOGS
            factors["stale"][self.plan.steps] = 1
