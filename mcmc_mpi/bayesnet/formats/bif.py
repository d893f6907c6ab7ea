"""Read BIF, in the dialects of bnlearn, JavaBayes, BNT, pgmpy and pyAgrum."""

import itertools
import math
import operator
import re

from mcmc_mpi.bayesnet.formats.scanning import MARK, Scanner, statement
from mcmc_mpi.bayesnet.names import shown, unknown_state
from mcmc_mpi.bayesnet.network import Network

VALUES_PROPERTY = "state_values"  # Our own, for what labels stand for.
_MAX_FILLED = 2**25
_COMMENT = r"//[^\n]*+|/\*(?:.*?\*/)?"
_BLOCK = statement(r"(network|variable|probability)\b([^{};]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}")
# A property without its semicolon ends where the next statement begins.
_PROPERTY = (
    r"(?P<property>property\b"
    r"(?:[^;\n]++|\n\s*+(?!property\b|type\b|table\b|default\b|\())*+)"
)
_NETWORK_PART = statement(_PROPERTY)
_VARIABLE_PART = statement(
    r"type\s++(?P<kind>\w++)\s*+(?:\[\s*+(?P<count>\d{1,9})\s*+\])?\s*+(?:\{(?P<states>[^{}]*+)\})?"
    f"|{_PROPERTY}"
)
_TABLE_PART = statement(
    rf"(?:\((?P<given>[^;]*)\)|(?P<kind>table|default)\b)(?P<numbers>[^;]*+)|{_PROPERTY}"
)
_FAMILY = re.compile(r"\s*+\((.*)\)\s*+", re.DOTALL)


def read_bif(path: str, text: str) -> Network:
    file = Scanner(path, text, _COMMENT)
    expected = "a whole 'network', 'variable' or 'probability' block"
    tables = []
    for block in file.statements(_BLOCK, (0, len(file.text)), expected):
        kind = block[1].lower()
        if kind == "variable":
            _variable(file, block)
        elif kind == "probability":
            tables.append(block)
        else:
            file.name = file.word(block[2].strip()) or file.name
            list(file.statements(_NETWORK_PART, block.span(3), "a property"))
    for block in tables:
        _probability(file, block)
    return file.network()


def _variable(file: Scanner, block: re.Match[str]) -> None:
    name, states, values = file.word(block[2].strip()), None, None
    for part in file.statements(_VARIABLE_PART, block.span(3), "'type' or 'property'", name):
        kind, declared, listed, remark, _ = part.groups()
        if remark:
            if remark.split()[1:2] == [VALUES_PROPERTY]:
                values = file.word(remark.partition("=")[2].strip()).split(", ")
            continue
        if kind.lower() != "discrete":
            message = f"Node {shown(name)} has type {shown(kind)}: only 'discrete' is read."
            raise file.error(part.start(), message)
        if states is not None:
            raise file.error(part.start(), f"Node {shown(name)} has two lists of states.")
        count = int(declared) if declared else None
        states = _names(file, listed or "", count)
        if count not in (None, len(states)):
            message = f"Node {shown(name)} declares {count} states but lists {len(states)}."
            raise file.error(part.start(), message)
    file.declare(name, states or (), block.start())
    if values:
        file.value(name, values, block.start())


def _names(file: Scanner, text: str, count: int | None) -> list[str]:
    """Names between commas or spaces. With commas, a name may hold spaces."""
    names = file.words(text)
    if len(names) != count and (count == 1 or "," in text):
        pieces = [file.word(piece.strip()) for piece in text.split(",")]
        if all(pieces) and MARK not in "".join(pieces) and count in (None, len(pieces)):
            return pieces
    return names


def _probability(file: Scanner, block: re.Match[str]) -> None:
    header = _FAMILY.fullmatch(block[2])
    listed = header[1].replace("|", ",") if header else ""
    family = file.words(listed)
    if not family:
        raise file.unexpected(block.start(), "'probability ( node | parents )'")
    if not file.states.keys() >= set(family):
        spaced = _names(file, listed, listed.count(",") + 1)
        family = spaced if all(node in file.states for node in spaced) else family
    name, *parents = family
    table = _Table(file, name, parents, block.start())
    expected = "'table', 'default' or a row"
    for part in file.statements(_TABLE_PART, block.span(3), expected, name):
        given, kind, numbers, remark, _ = part.groups()
        if remark:
            table.is_noisy |= remark.lower().split()[1:2] == ["function"]
        elif kind:
            table.add_whole(kind.lower(), numbers, part.start())
        else:
            table.add_row(given, numbers, part.start())
    file.define(name, parents, table.finish(), block.start())


class _Table:
    """The statements of one probability block."""

    def __init__(self, file: Scanner, name: str, parents: list[str], place: int) -> None:
        self.file, self.name, self.parents, self.place = file, name, parents, place
        self.shape = file.shape(name, parents, place)
        self.size = math.prod(self.shape)
        self.is_noisy = False
        self.rows: dict[tuple[str, ...], list[float]] = {}
        self.wholes: dict[str, list[float]] = {}
        self.states = [file.states[parent] for parent in parents]

    def add_whole(self, kind: str, text: str, place: int) -> None:
        if kind in self.wholes:
            raise self.file.error(place, f"Node {shown(self.name)} has two {kind!r} statements.")
        count = self.size if kind == "table" else self.shape[-1]
        self.wholes[kind] = self.file.numbers(self.name, text.replace(",", " "), place, count)

    def add_row(self, given: str, text: str, place: int) -> None:
        file, count = self.file, len(self.parents)
        labels = tuple(given.split(", "))  # As most programs write them.
        if len(labels) != count or not all(map(operator.contains, self.states, labels)):
            labels = tuple(_names(file, given, count))
            if len(labels) != count or not all(map(operator.contains, self.states, labels)):
                raise file.error(place, self._bad_labels(labels))
        if labels in self.rows:
            raise file.error(place, f"Node {shown(self.name)} has this row twice.")
        self.rows[labels] = file.numbers(self.name, text.replace(",", " "), place, self.shape[-1])

    def _bad_labels(self, labels: tuple[str, ...]) -> str:
        start = f"In the table of {shown(self.name)}: "
        if len(labels) == len(self.parents):
            for parent, states, label in zip(self.parents, self.states, labels, strict=True):
                if label not in states:
                    return start + unknown_state(parent, label, states)
        if any(label.endswith(")") for label in labels[:-1]):
            return f"{start}a semicolon is missing after the row."
        return f"{start}the row names {len(labels)} states for {len(self.parents)} parents."

    def finish(self) -> list[float]:
        """The table, flat, with the node itself varying fastest."""
        count, default = self.size // self.shape[-1], self.wholes.get("default", [])
        if "table" in self.wholes:
            if self.rows:
                raise self.file.error(self.place, f"Node {shown(self.name)} has a table and rows.")
            flat = self.wholes["table"]  # Here the node itself varies slowest.
            return [number for row in range(count) for number in flat[row::count]]
        if len(self.rows) < count:
            if self.is_noisy or not default:
                raise self.file.error(self.place, self._incomplete())
            if self.size > _MAX_FILLED:
                raise self.file.error(
                    self.place,
                    f"The table of {shown(self.name)} would have {self.size:,} numbers, but a "
                    f"default row fills at most {_MAX_FILLED:,}.",
                )
        table: list[float] = []
        for labels in itertools.product(*self.states):
            table += self.rows.get(labels, default)
        return table

    def _incomplete(self) -> str:
        if self.is_noisy:
            return (
                f"Node {shown(self.name)} is a noisy-max or another function, which is not "
                "supported: its rows do not say whether they include the leak. Give every row."
            )
        if not self.rows:
            return f"Node {shown(self.name)} has no probabilities."
        missing = next(row for row in itertools.product(*self.states) if row not in self.rows)
        return f"The table of {shown(self.name)} lacks the row {shown(missing)}."
