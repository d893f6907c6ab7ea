"""A dynamic Bayesian network: a first slice and a transition, with optional static nodes."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.case_series import read_series
from mcmc_mpi.bayesnet.cases import Cases, Reading
from mcmc_mpi.bayesnet.graph import Definition, Node, NodeError, State, unpacked
from mcmc_mpi.bayesnet.names import shown, unknown_node
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.bayesnet.online import Likelihood, OnlineFilter, Planner, predict, whole_number
from mcmc_mpi.bayesnet.posteriors import Posteriors
from mcmc_mpi.bayesnet.sequences import parts
from mcmc_mpi.bayesnet.slices import Belief, Series, Slices, Template
from mcmc_mpi.errors import InputError

PREVIOUS = "[-1]"
_BYTES_PER_UNROLLED_NODE = 3000.0  # With its share of the plans, and its answer as text.

Targets = str | Sequence[str] | None


class DynamicNetwork:
    """`first` and `static` are `{name: (states, parents, table)}`, as for a `Network`.

    `transition` gives `{name: (parents, table)}` for the nodes that differ in later slices. A
    parent written "rain[-1]" is in the slice before. Static nodes may be parents of any node.

    Observations take the forms of `Network.batch`, with a row for each slice; missing ones are
    None or left out. Targets default to all nodes.
    """

    def __init__(
        self,
        first: Definition,
        transition: Mapping[str, Any],
        static: Definition | None = None,
        name: str = "network",
        slices: int | None = None,
    ) -> None:
        static = static or {}
        if not all(isinstance(part, Mapping) for part in (first, transition, static)):
            raise InputError("`first`, `transition` and `static` must be dicts of nodes.")
        self.name, self.slices = name, slices  # `slices` is the default length for `unroll`.
        self.static = tuple(static)
        self.first = Network({**static, **first}, name)
        for node in static:
            if node in first:
                raise NodeError(f"Node {shown(node)} cannot be both static and in time.", node)
            if not static.keys() >= set(self.first.nodes[node].parents):
                raise NodeError(f"Static node {shown(node)} needs static parents.", node)
        self.transition = {node: self._step(node, entry) for node, entry in transition.items()}
        named = {parent for entry in self.transition.values() for parent in entry.parents}
        linked = [node for node in first if node + PREVIOUS in named]
        nodes: dict[str, Any] = {**self.first.nodes, **self.transition}
        for node in linked:
            if node + PREVIOUS in nodes:
                raise NodeError(f"The name {shown(node + PREVIOUS)} is ambiguous.", node)
            states = nodes[node].states
            nodes[node + PREVIOUS] = (states, (), [1 / len(states)] * len(states))
        try:
            later = Network(nodes)
        except NodeError as error:
            raise NodeError(f"In the transition: {error}", error.node + PREVIOUS) from None
        self.transition = {node: later.nodes[node] for node in self.transition}
        index = later.graph.index
        pasts = {index[node + PREVIOUS]: index[node] for node in linked}
        self._template = Template(self.first.graph, later.graph, len(static), pasts)
        self._lock = threading.Lock()
        self._plans = self._planner()

    def _step(self, name: str, entry: Any) -> Node:
        nodes = self.first.nodes
        if name in self.static:
            raise NodeError(f"Static node {shown(name)} cannot have a transition.", name + PREVIOUS)
        if name not in nodes:
            raise NodeError(f"In the transition: {unknown_node(name, nodes)}", f"{name}{PREVIOUS}")
        if isinstance(entry, Sequence) and len(entry) == 2:
            entry = (nodes[name].states, *entry)
        step = unpacked(name, entry)
        if step.states != nodes[name].states:
            raise NodeError(f"Node {shown(name)} must keep its states in the transition.", name)
        for parent in step.parents:
            own = parent.removesuffix(PREVIOUS) if isinstance(parent, str) else None
            if own is None or (parent not in nodes and (own not in nodes or own in self.static)):
                valid = [*nodes, *(node + PREVIOUS for node in nodes if node not in self.static)]
                problem = f"In the transition of {shown(name)}: {unknown_node(parent, valid)}"
                raise NodeError(problem, name + PREVIOUS)
        return step._replace(states=nodes[name].states)

    def _planner(self) -> Planner:
        return functools.lru_cache(16)(functools.partial(Slices, self._template))

    def __repr__(self) -> str:
        sizes = f"{len(self.first) - len(self.static)} nodes a slice, {len(self.static)} static"
        return f"<DynamicNetwork {self.name!r}: {sizes}>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            advice = f": use unroll(slices).{name}" if hasattr(Network, name) else ""
            raise AttributeError(f"A dynamic network has no {name!r}{advice}.")

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        first = dict(self.first.nodes)
        static = {name: first.pop(name) for name in self.static}
        return type(self), (first, self.transition, static, self.name, self.slices)

    def unroll(self, slices: int | None = None) -> Network:
        """The same model as a static network, with nodes named "rain[0]", "rain[1]" ..."""
        count = whole_number(self.slices if slices is None else slices, "The number of slices", 1)
        size = _BYTES_PER_UNROLLED_NODE * len(self.first) + 32 * self._template.later.values.size
        memory.require(size * count, f"Unrolling {count} slices")
        static, first = set(self.static), self.first.nodes
        nodes = {name: first[name] for name in self.static}

        def at(name: str, t: int) -> str:
            if name in first:
                return name if name in static else f"{name}[{t}]"
            return f"{name.removesuffix(PREVIOUS)}[{t - 1}]"

        for t in range(count):
            for name in list(first)[len(static) :]:
                node = self.transition.get(name, first[name]) if t else first[name]
                if at(name, t) in static:
                    raise InputError(f"Unrolling would reuse the name {shown(at(name, t))}.")
                nodes[at(name, t)] = node._replace(parents=tuple(at(p, t) for p in node.parents))
        return Network(nodes, self.name)

    def read(
        self,
        observations: Any,
        columns: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        *,
        numbers: str | None = None,
        sequence: str | Literal[False] | None = None,
    ) -> Cases:
        """Observations, checked once for reuse. The other arguments are as in `Network.batch`.

        `sequence` names the column that tells separate sequences apart. False says that the rows
        are one sequence, although their labels repeat.
        """
        if isinstance(observations, Cases):
            if columns or keep or numbers or sequence:
                raise InputError("These observations have been read already: give the table.")
            return observations
        reading = Reading(self.first.graph, keep, numbers, in_time=True)
        return read_series(reading, len(self.static), observations, columns, sequence)

    def filter(self, observations: Any, targets: Targets = None) -> Posteriors:
        """Each slice's posterior given the observations up to it."""
        return self._by_row(observations, targets, lambda plan, own: plan.filter(own, Belief())[0])

    def smooth(self, observations: Any, targets: Targets = None) -> Posteriors:
        """Each slice's posterior given all the observations."""
        return self._by_row(observations, targets, Slices.smooth)

    def _by_row(
        self, observations: Any, targets: Targets, solve: Callable[[Slices, Series], Floats]
    ) -> Posteriors:
        cases, nodes = self.read(observations), self._find(targets)
        with self._lock:
            plan = self._plan(cases, nodes)
            if cases.sequences:
                Series(cases).require(2 * plan.width)
                values = np.empty((len(cases), plan.width))
                for rows, part in zip(cases.sequences.values(), parts(cases), strict=True):
                    values[rows] = solve(plan, Series(part))
            else:
                values = solve(plan, Series(cases))
        return Posteriors(self.first.graph, nodes, values, cases.labels)

    def predict(self, observations: Any, steps: int = 1, targets: Targets = None) -> Posteriors:
        """The posteriors of the `steps` slices that follow the observations, or each sequence."""
        cases, nodes = self.read(observations), self._find(targets)
        rows = whole_number(steps, "The number of steps", 0) * len(cases.sequences)
        with self._lock:
            plan = self._plan(cases, nodes)
            memory.require(8.0 * rows * (2 * plan.width + 1), f"Predicting {rows} slices")
            ahead = [predict(plan, own, plan.absorb(Series(own)), steps) for own in parts(cases)]
        if not cases.sequences:
            return Posteriors(self.first.graph, nodes, ahead[0])
        labels = {cases.sequence: [label for label in cases.sequences for _ in range(steps)]}
        return Posteriors(self.first.graph, nodes, np.concatenate(ahead), labels)

    def log_likelihood(self, observations: Any) -> float:
        """The natural logarithm of the observations' probability."""
        cases = self.read(observations)
        with self._lock:
            plan = self._plan(cases, ())
            return sum(plan.absorb(Series(part)).log_likelihood for part in parts(cases))

    def most_probable(self, observations: Any) -> dict[Any, Any]:
        """The most probable path: a list of states for each node, one state for a static node.

        Named sequences give `{name: path}`.
        """
        cases = self.read(observations)
        if not len(cases):
            raise InputError("The most probable path needs at least one slice.")
        paths = list(map(self._path, parts(cases)))
        return dict(zip(cases.sequences, paths, strict=True)) if cases.sequences else paths[0]

    def _path(self, cases: Cases) -> dict[str, Any]:
        graph = self.first.graph
        with self._lock:
            path = self._plan(cases, (), everything=True).most_probable(Series(cases))
        result: dict[str, State] = {}
        for name, v in graph.index.items():
            if v < len(self.static):
                result[name] = graph.states[v][path[0, v]]
            else:
                result[name] = [graph.states[v][state] for state in path[:, v].tolist()]
        return result

    def online(self, targets: Targets = None, observed: Targets = None) -> OnlineFilter:
        """A filter to feed a slice at a time. Naming the `observed` nodes lets it prune."""
        nodes = self._find(targets)
        return OnlineFilter(self.first.graph, self._planner(), self._find(observed), nodes)

    def likelihood(self, observations: Any) -> Likelihood:
        """The log-likelihood as a quick function of the tables, for fitting or sampling them."""
        changing = [self.first.graph.index[name] for name in self.transition]
        return Likelihood(self._template, changing, self.read(observations))

    def _find(self, targets: Targets) -> tuple[int, ...]:
        graph = self.first.graph
        return tuple(range(len(graph.names)) if targets is None else graph.find_all(targets))

    def _plan(self, cases: Cases, targets: tuple[int, ...], everything: bool = False) -> Slices:
        observed = tuple(sorted(cases.columns))
        return self._plans(observed, tuple(cases.likelihoods), targets, everything)
