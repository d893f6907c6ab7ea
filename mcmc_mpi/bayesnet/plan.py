"""A plan: the messages that answer one kind of question, and the room to compute them in."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Self, cast

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.evidence import Findings
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels import space as at
from mcmc_mpi.bayesnet.kernels.lazy import compiled
from mcmc_mpi.bayesnet.kernels.ordering import VERTEX, order_greedily
from mcmc_mpi.bayesnet.kernels.planning import collect, distribute
from mcmc_mpi.bayesnet.kernels.pruning import observe, prune
from mcmc_mpi.bayesnet.kernels.query import SEARCH_COST, SEARCH_COST_PER_NODE
from mcmc_mpi.bayesnet.kernels.space import HOPELESS, PLAIN, Space
from mcmc_mpi.bayesnet.kernels.staleness import schedule

_MAX_ATTEMPTS = 24
# These attempts go through the nodes as declared, which suits grids and unrolled networks.
_SWEEPS = {3: 1, 4: -1}
_KEPT_VALUES = 2**23  # Room for messages beyond this is given back after use.


class Plan:
    """Use: `enter` evidence, `select` nodes, `arrange` messages, then compute them in `room`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.first = 2 * len(graph.names)  # The first message.
        self.space = _new_space(graph)
        self.terms = 0.0
        self._leaves = graph.values.size + int(graph.cards.sum())
        self._log_space: Space | None = None
        self._likelihoods: dict[int, Floats] = {}
        self._links = 8  # Room for the search's graph, per node. It grows as needed.

    def copy(self) -> Self:
        twin = copy.copy(self)
        used = int(self.space.work[at.N_SCOPES])
        arrays = self.space._replace(scopes=self.space.scopes[:used])
        twin.space = Space(*(array.copy() for array in arrays))  # type: ignore[arg-type]
        twin._log_space, twin._likelihoods = None, dict(self._likelihoods)
        return twin

    @property
    def root(self) -> int:
        return int(self.space.work[at.ROOT])

    @property
    def members(self) -> Ints:
        return self.space.lists[at.MEMBERS, : self.space.work[at.N_MEMBERS]]

    @property
    def order(self) -> Ints:
        return self.space.lists[at.ORDER, : self.space.work[at.N_ORDER]]

    @property
    def steps(self) -> Ints:
        return self.space.steps[self.first : self.space.work[at.N_FACTORS]]

    @property
    def bytes(self) -> float:
        return 8.0 * int(self.space.work[at.N_VALUES])

    def beliefs(self, nodes: Sequence[int] | Ints) -> Ints:
        return cast(Ints, self.space.nodes["belief"][np.asarray(nodes, dtype=np.int64)])

    def enter(self, given: Findings) -> None:
        """Replace the evidence."""
        self.space.lists[at.GIVEN, : len(given.codes)] = given.codes
        compiled(observe)(self.space, len(given.codes))
        for v in list(self._likelihoods):
            self.weigh(v, None)
        for v, weights in given.likelihoods.items():
            self.weigh(v, weights)

    def weigh(self, v: int, weights: Floats | None) -> None:
        """Set or clear a node's soft evidence, scaled so that its largest weight is 1."""
        if weights is None:
            self._likelihoods.pop(v, None)
            weights = np.ones(self.graph.cards[v])
        else:
            self._likelihoods[v] = weights
        self.write(self.first // 2 + v, weights, weights.max())

    def write(self, leaf: int, table: Floats, scale: float = 1.0) -> None:
        start = self.space.factors["offset"][leaf]
        self.space.values[start : start + table.size] = table / scale
        if self._log_space is not None:
            with np.errstate(divide="ignore"):
                self._log_space.values[start : start + table.size] = np.log(table) - math.log(scale)

    def log_scale(self) -> float:
        """What scaling the soft evidence took from the log-probability."""
        return math.fsum(math.log(weights.max()) for weights in self._likelihoods.values())

    def select(self, targets: Sequence[int], reach: int) -> None:
        self.space.lists[at.TARGETS, : len(targets)] = targets
        compiled(prune)(self.space, len(targets), reach)

    def rank(self) -> None:
        """Order the whole network once. Most queries can reuse that order on their own part."""
        self.select((), at.EVERYTHING)
        self.reorder(compiled(order_greedily), 0)
        self.space.nodes["rank"][self.order] = np.arange(len(self.order))

    def fix_certain(self) -> None:
        """Treat a node that has only one possible state, such as a known start, as observed."""
        nodes = self.space.nodes
        for v in np.flatnonzero(np.bitwise_count(nodes["zeros"]) >= nodes["card"] - 1):
            table = self.graph.node(int(v)).table
            possible = np.flatnonzero(table.reshape(-1, table.shape[-1]).any(axis=0))
            if len(possible) == 1:
                nodes["state"][v] = nodes["usual"][v] = possible[0]

    def arrange(self, uses: int = 1) -> None:
        """Plan the messages toward the targets, searching for an order as long as that pays."""
        cost = self.search_cost
        self.terms = compiled(collect)(self.space, HOPELESS)
        if self.terms * uses <= cost:
            return
        best, least = self.order.copy(), self.terms
        for attempt in range(_MAX_ATTEMPTS):
            if attempt in _SWEEPS:
                self.order[:] = np.sort(best)[:: _SWEEPS[attempt]]
                terms = compiled(collect)(self.space, min(least, HOPELESS))
            else:
                terms = self.reorder(compiled(order_greedily), attempt)
            if terms < least:
                best, least = self.order.copy(), terms
            if least * uses < 8 * cost * (attempt + 1) or (attempt >= 4 and least > 1e12):
                break
        self.order[:] = best
        self.terms = compiled(collect)(self.space, HOPELESS)

    def extend(self, v: int, budget: float) -> bool:
        """Add a node that has no children among the members, unless the terms pass the budget."""
        work, lists, order = self.space.work, self.space.lists, self.order.copy()
        lists[at.MEMBERS, len(self.members)] = v
        work[[at.N_MEMBERS, at.N_ORDER]] += 1
        self.order[0], self.order[1:] = v, order
        self.terms = compiled(collect)(self.space, budget)
        if self.terms <= budget:
            return True
        work[[at.N_MEMBERS, at.N_ORDER]] -= 1
        self.order[:] = order
        self.terms = compiled(collect)(self.space, HOPELESS)
        return False

    @property
    def search_cost(self) -> float:
        return SEARCH_COST + SEARCH_COST_PER_NODE * len(self.members)

    def reorder(self, search: Callable[..., float], attempt: int) -> float:
        """Replace the order by one attempt's, and return its number of terms."""
        order = self.order.copy()
        count = len(order) + int(self.space.work[at.N_TARGETS])
        while True:
            links = np.zeros((3, 1 << (self._links * (count + 2)).bit_length()), dtype=np.int64)
            vertices, scores = np.zeros(count, VERTEX), np.empty(2 * len(order))
            terms = search(self.space, attempt, vertices, links, scores)
            if terms >= 0:
                return terms
            self._links *= 2
            self.order[:] = order

    def add_return(self, leaf: int = -1) -> None:
        """Also plan the messages back from the root, and every node's belief."""
        self._require_hope()
        compiled(distribute)(self.space, leaf)

    def needed_for(self, wanted: Ints, filled: Sequence[int] = ()) -> Ints:
        """The messages that the wanted ones need, other than those that the caller fills."""
        stale = self.space.factors["stale"]
        stale[self.first : self.space.work[at.N_FACTORS]] = 1
        stale[list(filled)] = 0
        steps = np.empty(len(self.steps), dtype=np.int64)
        return steps[: compiled(schedule)(self.space.factors, wanted, steps)]

    def _require_hope(self) -> None:
        if self.terms >= HOPELESS:
            memory.require(8 * self.terms, at_least=True)
            raise memory.TooLarge("This query would need more memory than any machine has.")

    def room(self, mode: int) -> Space:
        """The space for one kind of arithmetic, large enough for the planned messages."""
        self._require_hope()
        size = int(self.space.work[at.N_VALUES])
        if 8 * size > memory.TRIFLE:  # The limit allows for one kind of arithmetic at a time.
            if mode == PLAIN:
                self._log_space = None
            elif len(self.space.values) > self._leaves:
                self._shrink()
        if mode == PLAIN:
            self.space = self._resized(self.space, size)
            return self.space
        if self._log_space is None:
            with np.errstate(divide="ignore"):
                logs = np.log(self.space.values[: self._leaves])
            self._log_space = self.space._replace(values=logs)
            for v, weights in list(self._likelihoods.items()):
                self.weigh(v, weights)
        self._log_space = self._resized(self._log_space, size)
        return self._log_space

    def _resized(self, space: Space, size: int) -> Space:
        if size <= len(space.values):
            return space
        memory.require(8.0 * size)
        try:
            values = np.empty(size if size > _KEPT_VALUES else 2 * size)
        except MemoryError:
            message = f"This query would need {memory.amount(8.0 * size)} of memory"
            raise memory.TooLarge(f"{message}, which the system refused.") from None
        values[: self._leaves] = space.values[: self._leaves]
        return space._replace(values=values)

    def release(self) -> None:
        """Give back the room that an unusually large query took."""
        if len(self.space.values) > self._leaves + 2 * _KEPT_VALUES:
            self._shrink()
            self._log_space = None

    def _shrink(self) -> None:
        self.space = self.space._replace(values=self.space.values[: self._leaves].copy())


def _new_space(graph: Graph) -> Space:
    """Arrays large enough for any plan. Their pages cost nothing until they are used."""
    n, cards, offsets = len(graph.names), graph.cards, graph.offsets
    nodes = np.zeros(n, at.NODE)
    nodes["card"], nodes["slot"] = cards, -1
    nodes["state"] = nodes["usual"] = at.UNSEEN
    nodes["rank"][np.asarray(graph.order)] = np.arange(n)[::-1]
    zeros = np.flatnonzero(graph.values == 0)
    owners = np.searchsorted(offsets, zeros, "right") - 1
    states = (zeros - offsets[owners]) % cards[owners]
    np.bitwise_or.at(nodes["zeros"], owners, 1 << (states & 31))

    collected = 3 * n + 2  # An elimination for each node, a product for each leaf, the root.
    factors = np.zeros(4 * n + 2 * collected, at.FACTOR)
    leaves = factors[: 2 * n]
    leaves["size"] = np.concatenate([np.diff(offsets), cards])
    leaves["offset"] = np.cumsum(leaves["size"]) - leaves["size"]
    lengths = np.array([*map(len, graph.families), *[1] * n])
    leaves["stop"] = np.cumsum(lengths)
    leaves["start"] = leaves["stop"] - lengths
    used = int(lengths.sum())
    scopes = np.empty(2 * used + min(n, at.MAX_SCOPE) * (collected + 3), dtype=np.int32)
    scopes[:used] = [*itertools.chain.from_iterable(graph.families), *range(n)]

    answer = np.empty(cards.sum())
    values = np.concatenate([graph.values, np.ones(len(answer) + 4096)])
    work = np.zeros(at.INDEX + 4 * max(at.BLOCK, int(cards.max())), dtype=np.int64)
    lists = np.zeros((at.LISTS, n + 1), dtype=np.int64)
    return Space(nodes, factors, scopes, lists, np.arange(len(factors)), work, values, answer)
