"""A discrete Bayesian network and the questions that it answers exactly."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.case_forms import read_cases
from mcmc_mpi.bayesnet.cases import Cases, Positions, Reading
from mcmc_mpi.bayesnet.engine import Engine
from mcmc_mpi.bayesnet.evidence import Evidence, ImpossibleEvidence, findings
from mcmc_mpi.bayesnet.graph import ROUNDING, Definition, Graph, Node, State
from mcmc_mpi.bayesnet.kernels.space import ANCESTORS, CHECKED, EVERYTHING, LOG_TINY, RELEVANT
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.posteriors import Marginals, Posteriors, by_node, joint_bytes, labelled
from mcmc_mpi.bayesnet.session import Session
from mcmc_mpi.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHECKED = int(CHECKED)  # Passed to compiled code sooner than a NumPy integer.


class Network:
    """Built from `{name: (states, parents, table)}`, with `table[*parents, self]`.

    Evidence maps a node to a state, or to a likelihood for each state (soft evidence).
    `method` is "dbp", which prunes the network to the question, or "bp", which does not.
    """

    def __init__(
        self, nodes: Definition, name: str = "network", *, tolerance: float = ROUNDING
    ) -> None:
        self.name = name
        self.graph = Graph(nodes)
        self.graph.normalise(tolerance)

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        """Each node's states, parents and table, read-only and in the order given."""
        return MappingProxyType({name: self.graph.node(v) for name, v in self.graph.index.items()})

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.graph)

    def __len__(self) -> int:
        return len(self.graph.names)

    def __repr__(self) -> str:
        arcs = sum(map(len, self.graph.families)) - len(self)
        return f"<Network {self.name!r}: {len(self)} nodes, {arcs} arcs>"

    def __reduce__(self) -> tuple[type[Self], tuple[Definition, str]]:
        return type(self), (dict(self.nodes), self.name)

    def query(
        self, target: str | Sequence[str], evidence: Evidence | None = None, method: str = "dbp"
    ) -> dict[State, float]:
        """A node's posterior. For a list of nodes, their joint posterior by tuple of states."""
        engine = self.engine
        with engine.lock:
            # The usual query takes a few microseconds, so it gets a path without calls or checks.
            try:
                v = self.graph.index[target]  # type: ignore[index]
                codes, given, count = engine.codes, engine.given, 0
                if evidence is not None:
                    for name, state in evidence.items():
                        given[count] = codes[name][state]
                        count += 1
            except (KeyError, TypeError, AttributeError):
                pass
            else:
                if method == "dbp" and engine.ask(count, v, _CHECKED) > LOG_TINY:
                    return dict(zip(self.graph.states[v], engine.answer))  # noqa: B905

            pruned, known = _prunes(method), findings(self.graph, evidence)
            targets = self.graph.find_all(target)
            if not isinstance(target, str):
                reach, answer = CHECKED if pruned else EVERYTHING, joint_bytes(self.graph, targets)
                table, _ = engine.posterior(known, targets, reach, answer)
            elif pruned:
                table, _ = engine.posterior(known, targets, CHECKED)
            else:
                table = engine.propagate_fully(known)[engine.starts[v] : engine.starts[v + 1]]
        return labelled(self.graph, target, table)

    def joint(
        self, targets: Sequence[str], evidence: Evidence | None = None, method: str = "dbp"
    ) -> Floats:
        """The joint posterior as an array with an axis for each target: far smaller than a dict."""
        known, nodes = findings(self.graph, evidence), self.graph.find_all(targets)
        reach = CHECKED if _prunes(method) else EVERYTHING
        answer = joint_bytes(self.graph, nodes, as_dict=False)
        with self.engine.lock:
            table, _ = self.engine.posterior(known, nodes, reach, answer)
        return table.reshape(self.graph.cards[nodes])

    def marginals(self, evidence: Evidence | None = None, method: str = "dbp") -> Marginals:
        """Every node's posterior."""
        engine, known = self.engine, findings(self.graph, evidence)
        with engine.lock:
            flat = engine.marginals(known) if _prunes(method) else engine.propagate_fully(known)
        return by_node(self.graph.names, self.graph.states, flat)

    def log_evidence(self, evidence: Evidence | None = None, method: str = "dbp") -> float:
        """The natural logarithm of the evidence's probability."""
        reach = ANCESTORS if _prunes(method) else EVERYTHING
        with self.engine.lock:
            return self.engine.posterior(findings(self.graph, evidence), (), reach)[1]

    def is_possible(self, evidence: Evidence) -> bool:
        """Whether the evidence has a probability above zero."""
        try:
            with self.engine.lock:
                self.engine.posterior(findings(self.graph, evidence), (), CHECKED)
        except ImpossibleEvidence:
            return False
        return True

    def most_probable(self, evidence: Evidence | None = None) -> dict[str, State]:
        """The most probable explanation: the likeliest states of all nodes together."""
        return self.engine.most_probable(findings(self.graph, evidence))

    def relevant(self, target: str | Sequence[str], evidence: Evidence | None = None) -> list[str]:
        """The nodes whose tables `dbp` uses to compute the answer."""
        plan = self.engine.plan
        with self.engine.lock:
            plan.enter(findings(self.graph, evidence))
            plan.select(self.graph.find_all(target), RELEVANT)
            return [self.graph.names[v] for v in sorted(plan.members)]

    def session(self, evidence: Evidence | None = None) -> Session:
        """Enter and retract evidence a piece at a time, recomputing only what it touches."""
        return Session(self.engine, evidence)

    def batch(
        self,
        cases: Any,
        targets: str | Sequence[str] | None = None,
        *,
        columns: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        numbers: str | None = None,
        on_impossible: str = "stop",
        schedule: str = "dynamic",
        comm: Any = None,
    ) -> Posteriors | None:
        """The targets' posteriors (default: all nodes') for each of many cases.

        `cases` is a CSV file, a list of evidence dicts, a dict or DataFrame of columns, or a 2-D
        array whose `columns` are named (default: all nodes). Columns named in `keep` are labels,
        not evidence. `numbers` is "values" or "positions", for numbers that could be either. With
        `on_impossible="nan"`, an impossible case gives NaN and no error. Under MPI the call is
        collective, and only rank 0 gets the result.
        """
        from mcmc_mpi.bayesnet.batch import run_batch

        def read() -> Cases:
            return read_cases(Reading(self.graph, keep, numbers), cases, columns)

        nodes = range(len(self)) if targets is None else self.graph.find_all(targets)
        return run_batch(self.engine, read, nodes, on_impossible, schedule, comm)

    def draw(
        self,
        target: str | Sequence[str] = (),
        evidence: Evidence | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> "Figure":
        """A picture of the network with the evidence, the query and the part that `dbp` uses."""
        from mcmc_mpi.bayesnet.drawing import draw

        used = self.relevant(target, evidence)
        posterior = {
            self.graph.names[v]: self.query(self.graph.names[v], evidence)
            for v in self.graph.find_all(target)
        }
        return draw(self.graph, posterior, findings(self.graph, evidence), used, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write BIF, gzipped if the name ends in .gz. Loading it gives the same bits."""
        from mcmc_mpi.bayesnet.formats.writing import save

        save(self.name, self.nodes, path)

    def simulate(self, cases: int, seed: int | None = None) -> Ints:
        """Random cases: the position of each node's state, in an array (cases, nodes)."""
        generator, graph = np.random.default_rng(seed), self.graph
        # The result twice, and for one node its rows of probabilities, twice and a bit.
        size = 8.0 * cases * (2 * len(self) + 3 * int(graph.cards.max()))
        memory.require(size, f"Simulating {cases} cases")
        drawn = np.empty((len(self), cases), dtype=np.int64)
        for v in graph.order:
            rows = graph.node(v).table.cumsum(axis=-1)[tuple(drawn[graph.families[v][:-1]])]
            drawn[v] = (generator.random((cases, 1)) * rows[..., -1:] >= rows[..., :-1]).sum(axis=1)
        return np.ascontiguousarray(drawn.T).view(Positions)


def _prunes(method: str) -> bool:
    if method not in ("dbp", "bp"):
        raise InputError(f"The method must be 'dbp' or 'bp', not {shown(method)}.")
    return method == "dbp"
