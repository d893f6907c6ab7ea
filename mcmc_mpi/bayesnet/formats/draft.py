"""What a reader has found so far, with the lines that messages need."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mcmc_mpi.bayesnet.graph import ROUNDING, NodeError, repeated
from mcmc_mpi.bayesnet.names import shown, unknown_node
from mcmc_mpi.bayesnet.network import Network
from mcmc_mpi.bayesnet.scales import ValuedStates, as_number, as_range
from mcmc_mpi.errors import InputError

T = TypeVar("T")


class Draft:
    """A `place` is whatever `line_of` turns into a line number, which only errors need."""

    def __init__(self, path: str, line_of: Callable[[int], int] = int) -> None:
        self.path, self.line_of = path, line_of
        self.name = "network"
        self.states: dict[str, Sequence[str]] = {}
        self.tables: dict[str, tuple[Sequence[str], Any]] = {}
        self.places: dict[str, int] = {}

    def error(self, place: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_of(place)}: {message}")

    def declare(self, name: str, states: Sequence[str], place: int) -> None:
        if not name:
            raise self.error(place, "A node has no name.")
        if name in self.states:
            raise self.error(place, f"Node {shown(name)} is declared twice.")
        if not states:
            raise self.error(place, f"Node {shown(name)} has no states.")
        if len(set(states)) < len(states):
            raise self.error(place, f"Node {shown(name)} has state {repeated(states)} twice.")
        if "\ufffd" in name + "".join(states):
            raise self.error(place, f"Node {shown(name)} is not in UTF-8. Save the file as UTF-8.")
        self.states[name], self.places[name] = states, place

    def value(self, name: str, values: Sequence[str], place: int) -> None:
        """Say which number or interval each state of a declared node stands for."""
        labels = self.states[name]
        if len(values) != len(labels) or not all(map(as_range, values)):
            message = f"The {len(labels)} states of {shown(name)} need a number or an interval each"
            raise self.error(place, f"{message}, not {shown(values)}.")
        if list(values) != list(labels):
            self.states[name] = ValuedStates.of(labels, values)

    def shape(self, name: str, parents: Sequence[str], place: int) -> list[int]:
        """The shape of a node's table."""
        try:
            return [len(self.states[node]) for node in (*parents, name)]
        except KeyError:
            node = next(node for node in (name, *parents) if node not in self.states)
            role = "" if node == name else f"Node {shown(name)} has an unknown parent. "
            raise self.error(place, role + unknown_node(node, self.states)) from None

    def define(self, name: str, parents: Sequence[str], table: Any, place: int) -> None:
        if name in self.tables:
            raise self.error(place, f"Node {shown(name)} has two tables.")
        self.tables[name], self.places[name] = (parents, table), place

    def numbers(self, name: str, text: str, place: int, count: int | None = None) -> list[float]:
        try:
            numbers = list(map(float, text.split()))
        except ValueError:
            word = next(word for word in text.split() if as_number(word) is None)
            message = f"The table of {shown(name)} holds {shown(word)}, which is not a number."
            raise self.error(place, message) from None
        if count is not None and len(numbers) != count:
            message = f"The table of {shown(name)} needs {count} numbers here, not {len(numbers)}."
            raise self.error(place, message)
        return numbers

    def definition(self) -> dict[str, tuple[Sequence[str], Sequence[str], Any]]:
        if not self.states:
            raise InputError(f"{self.path} declares no nodes.")
        for name in self.states:
            if name not in self.tables:
                raise self.error(self.places[name], f"Node {shown(name)} has no table.")
        return {name: (states, *self.tables[name]) for name, states in self.states.items()}

    def located(self, build: Callable[[], T]) -> T:
        """Build the network, and give any fault the line of its node."""
        try:
            return build()
        except NodeError as error:
            place = self.places.get(error.node, self.places.get(error.node.removesuffix("[-1]"), 0))
            raise self.error(place, str(error)) from None

    def network(self, tolerance: float = ROUNDING) -> Network:
        return self.located(lambda: Network(self.definition(), self.name, tolerance=tolerance))
