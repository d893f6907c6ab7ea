"""Check a network's definition and pack it into arrays."""

import graphlib
import itertools
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.names import shown, unknown_node
from mcmc_mpi.bayesnet.scales import Scale, ValuedStates
from mcmc_mpi.errors import InputError

State: TypeAlias = Any  # Usually text, but any hashable label will do.
Definition: TypeAlias = Mapping[str, tuple[Sequence[State], Sequence[str], ArrayLike]]

_NO_LIST = (str, set)  # They can be iterated, but not as users would mean.
ROUNDING = 2e-3  # How far from 1 a row may sum: 0.333 three times passes.


class Node(NamedTuple):
    states: tuple[State, ...]
    parents: tuple[str, ...]
    table: Floats  # Indexed by each parent's state, then by the node's own.


class NodeError(InputError):
    """A fault in one node's definition, to which a file's reader can add the line."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class Graph:
    """Numbered nodes, with their tables end to end in `values`. Rows need not sum to 1."""

    def __init__(self, definition: Definition) -> None:
        if not isinstance(definition, Mapping) or not definition:
            raise InputError("A network needs at least one node: {name: (states, parents, table)}.")
        self.names = list(definition)
        self.index = {name: v for v, name in enumerate(self.names)}
        entries = [unpacked(name, entry) for name, entry in definition.items()]
        self.states = [entry.states for entry in entries]
        cards = [len(states) for states in self.states]
        self.families = [
            self._family(name, entry.parents)
            for name, entry in zip(self.names, entries, strict=True)
        ]
        tables = [
            shaped(name, entry.table, tuple(map(cards.__getitem__, family)))
            for name, entry, family in zip(self.names, entries, self.families, strict=True)
        ]
        self.order = self._sorted()
        self.cards: Ints = np.array(cards)
        self.offsets: Ints = np.array([0, *itertools.accumulate(table.size for table in tables)])
        self.values: Floats = np.concatenate(tables, axis=None)
        self._scales: dict[int, Scale] = {}

    def find(self, name: str) -> int:
        try:
            return self.index[name]
        except (KeyError, TypeError):
            raise InputError(unknown_node(name, self.names)) from None

    def find_all(self, target: str | Sequence[str]) -> list[int]:
        """The numbers of one node or of several different ones."""
        several = isinstance(target, Iterable) and not isinstance(target, str)
        names: list[Any] = list(target) if several else [target]
        nodes = [self.find(name) for name in names]
        if len(set(nodes)) < len(nodes):
            raise InputError(f"Node {repeated(names)} is named twice.")
        return nodes

    def scale(self, v: int) -> Scale:
        if v not in self._scales:
            self._scales[v] = Scale(self.states[v])
        return self._scales[v]

    def node(self, v: int) -> Node:
        family = self.families[v]
        table = self.values[self.offsets[v] : self.offsets[v + 1]].reshape(self.cards[family])
        return Node(self.states[v], tuple(self.names[u] for u in family[:-1]), table)

    def normalise(self, tolerance: float = ROUNDING) -> None:
        """Check the tables and make their rows sum to 1, which pruning relies on."""
        widths = self.cards.repeat((self.offsets[1:] - self.offsets[:-1]) // self.cards)
        starts = widths.cumsum() - widths
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(self.values, starts)
        misses = np.abs(sums - 1)
        worst = misses.max()
        if not (worst <= tolerance and self.values.min() >= 0 and (worst < 1 or sums.all())):
            least = np.minimum.reduceat(self.values, starts)
            sound = (misses <= tolerance) & (least >= 0) & (sums > 0)
            raise self._bad_row(int(starts[sound.argmin()]))
        # Rows that are right to rounding keep their bits, so that saving and loading loses none.
        if worst > sys.float_info.epsilon:
            sums[misses <= widths * sys.float_info.epsilon] = 1.0
            self.values /= sums.repeat(widths)
        self.values.flags.writeable = False

    def _bad_row(self, start: int) -> NodeError:
        v = int(np.searchsorted(self.offsets, start, "right")) - 1
        family, row = self.families[v], self.values[start : start + self.cards[v]].tolist()
        position = np.unravel_index(start - self.offsets[v], self.cards[family])
        pairs = zip(family[:-1], position, strict=False)
        given = ", ".join(f"{shown(self.names[u])} = {shown(self.states[u][s])}" for u, s in pairs)
        fault = f"sum to {sum(row):.6g}, not 1"
        if not all(0 <= value < math.inf for value in row):
            fault = "must be finite and not negative"
        subject = shown(self.names[v]) + (f" given {given}" if given else "")
        return NodeError(f"The probabilities of {subject} {fault}.", self.names[v])

    def _family(self, name: str, parents: tuple[str, ...]) -> list[int]:
        try:
            family = [*map(self.find, parents), self.index[name]]
        except InputError as error:
            raise NodeError(f"Node {shown(name)} has an unknown parent. {error}", name) from None
        if name in parents:
            raise NodeError(f"The arcs form a cycle: {shown(name)} is its own parent.", name)
        if len(set(family)) < len(family):
            raise NodeError(f"Node {shown(name)} has parent {repeated(parents)} twice.", name)
        return family

    def _sorted(self) -> Sequence[int]:
        """The nodes, parents first."""
        if all(max(family) == family[-1] for family in self.families):
            return range(len(self.names))
        arcs = {family[-1]: family[:-1] for family in self.families}
        try:
            return list(graphlib.TopologicalSorter(arcs).static_order())
        except graphlib.CycleError as error:
            cycle = [self.names[v] for v in error.args[1]]
            path = " -> ".join(map(shown, cycle[:20])) + (" ..." if len(cycle) > 20 else "")
            raise NodeError(f"The arcs form a cycle: {path}.", cycle[0]) from None


def unpacked(name: str, entry: Any) -> Node:
    """One entry of a definition, with its states checked."""
    if not isinstance(name, str) or not name:
        raise InputError(f"A node's name must be text, not {shown(name)}.")
    try:
        states, parents, table = entry
        if isinstance(states, _NO_LIST) or isinstance(parents, _NO_LIST):
            raise TypeError
        if not isinstance(states, ValuedStates):
            states = tuple(states.tolist() if isinstance(states, np.ndarray) else states)
        node = Node(states, tuple(parents), table)
        distinct = len(set(states))
    except (TypeError, ValueError):
        message = f"Node {shown(name)} must be given as (list of states, list of parents, table)."
        raise NodeError(message, name) from None
    if not states:
        raise NodeError(f"Node {shown(name)} has no states.", name)
    if distinct < len(states):
        raise NodeError(f"Node {shown(name)} has state {repeated(states)} twice.", name)
    return node


def shaped(name: str, table: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A table of the right shape. It may also be flat, or have a row for each parent state."""
    try:
        array = np.asarray(table, dtype=np.float64)
    except (TypeError, ValueError):
        raise NodeError(f"The table of {shown(name)} is not an array of numbers.", name) from None
    if array.shape != shape:
        size = math.prod(shape)
        if array.shape not in ((size,), (size // shape[-1], shape[-1])):
            found = f"{array.size} numbers" if array.ndim == 1 else f"shape {array.shape}"
            raise NodeError(
                f"The table of {shown(name)} has {found}, but its parents and states need "
                f"{size} numbers in shape {shape}.",
                name,
            )
    return array


def repeated(items: Iterable[Any]) -> str:
    """The first item that comes twice, for a message."""
    seen = set()
    for item in items:
        if item in seen:
            return shown(item)
        seen.add(item)
    return ""
