"""Read BIF, in the dialects of bnlearn, JavaBayes, BNT, pgmpy and pyAgrum."""

import itertools
import math
import re

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet import memory
from mcmc_mpi.bayesnet.formats.scanning import MARK, Scanner
from mcmc_mpi.bayesnet.names import shown, unknown_state
from mcmc_mpi.bayesnet.network import Network

_COMMENT = r"//[^\n]*+|/\*(?:.*?\*/)?"
_BLOCK = re.compile(
    r"(?i:(network|variable|probability))\b([^{};]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}"
)
# A property without its semicolon ends where the next statement begins.
_PROPERTY = (
    r"(?P<property>property\b"
    r"(?:[^;\n]++|\n(?!\s*+(?:property\b|type\b|table\b|default\b|\()))*+)"
)
_NETWORK_PART = re.compile(_PROPERTY, re.IGNORECASE)
_VARIABLE_PART = re.compile(
    r"type\s++(?P<kind>\w++)\s*+(?:\[\s*+(?P<count>\d{1,9})\s*+\])?\s*+(?:\{(?P<states>[^{}]*+)\})?"
    f"|{_PROPERTY}",
    re.IGNORECASE,
)
_TABLE_PART = re.compile(
    rf"(?:\((?P<given>[^;]*)\)|(?P<kind>table|default)\b)(?P<numbers>[^;]*+)|{_PROPERTY}",
    re.IGNORECASE,
)
_FAMILY = re.compile(r"\s*+\((.*)\)\s*+", re.DOTALL)


def read_bif(path: str, text: str) -> Network:
    file = Scanner(path, text, _COMMENT)
    expected = "a whole 'network', 'variable' or 'probability' block"
    tables = []
    for block in file.statements(_BLOCK, 0, len(file.text), expected):
        kind = block[1].lower()
        if kind == "variable":
            _variable(file, block)
        elif kind == "probability":
            tables.append(block)
        else:
            file.name = file.word(block[2].strip()) or file.name
            list(file.statements(_NETWORK_PART, *block.span(3), "a property"))
    for block in tables:
        _probability(file, block)
    return file.network()


def _variable(file: Scanner, block: re.Match[str]) -> None:
    name, states = file.word(block[2].strip()), None
    for part in file.statements(_VARIABLE_PART, *block.span(3), "'type' or 'property'", name):
        if part["property"]:
            continue
        if part["kind"].lower() != "discrete":
            message = f"Node {shown(name)} has type {shown(part['kind'])}: only 'discrete' is read."
            raise file.error(part.start(), message)
        if states is not None:
            raise file.error(part.start(), f"Node {shown(name)} has two lists of states.")
        count = int(part["count"]) if part["count"] else None
        states = _names(file, part["states"] or "", count)
        if count not in (None, len(states)):
            message = f"Node {shown(name)} declares {count} states but lists {len(states)}."
            raise file.error(part.start(), message)
    file.declare(name, states or (), block.start())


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
    if not all(node in file.states for node in family):
        spaced = _names(file, listed, listed.count(",") + 1)
        family = spaced if all(node in file.states for node in spaced) else family
    name, *parents = family
    table = _Table(file, name, parents, block.start())
    expected = "'table', 'default' or a row"
    for part in file.statements(_TABLE_PART, *block.span(3), expected, name):
        if part["property"]:
            table.is_noisy |= part["property"].lower().split()[1:2] == ["function"]
        elif part["kind"]:
            table.add_whole(part["kind"].lower(), part["numbers"], part.start())
        else:
            table.add_row(part["given"], part["numbers"], part.start())
    file.define(name, parents, table.finish(), block.start())


class _Table:
    """The statements of one probability block."""

    def __init__(self, file: Scanner, name: str, parents: list[str], place: int) -> None:
        self.file, self.name, self.parents, self.place = file, name, parents, place
        self.shape = file.shape(name, parents, place)
        self.size = math.prod(self.shape)
        self.is_noisy = False
        self.rows: dict[int, int] = {}  # A row's number: its place in the file.
        self.words: list[str] = []
        self.wholes: dict[str, Floats] = {}
        self.positions = [
            {state: i for i, state in enumerate(file.states[parent])} for parent in parents
        ]

    def add_whole(self, kind: str, text: str, place: int) -> None:
        if kind in self.wholes:
            raise self.file.error(place, f"Node {shown(self.name)} has two {kind!r} statements.")
        words = self._counted(text, self.size if kind == "table" else self.shape[-1], place)
        self.wholes[kind] = self.file.numbers(self.name, words, place)

    def add_row(self, given: str, text: str, place: int) -> None:
        labels, row = _names(self.file, given, len(self.parents)), 0
        try:
            for positions, label in zip(self.positions, labels, strict=True):
                row = row * len(positions) + positions[label]
        except (KeyError, ValueError):
            raise self.file.error(place, self._bad_labels(labels)) from None
        if row in self.rows:
            raise self.file.error(place, f"Node {shown(self.name)} has this row twice.")
        self.rows[row] = place
        self.words += self._counted(text, self.shape[-1], place)

    def _bad_labels(self, labels: list[str]) -> str:
        start = f"In the table of {shown(self.name)}: "
        if len(labels) == len(self.parents):
            for parent, positions, label in zip(self.parents, self.positions, labels, strict=True):
                if label not in positions:
                    return start + unknown_state(parent, label, positions)
        return f"{start}the row names {len(labels)} states for {len(self.parents)} parents."

    def _counted(self, text: str, count: int, place: int) -> list[str]:
        words = text.replace(",", " ").split()
        if len(words) != count:
            message = (
                f"The table of {shown(self.name)} needs {count} numbers here, not {len(words)}."
            )
            raise self.file.error(place, message)
        return words

    def finish(self) -> Floats:
        card = self.shape[-1]
        if "table" in self.wholes:
            if self.rows:
                raise self.file.error(self.place, f"Node {shown(self.name)} has a table and rows.")
            return self.wholes["table"].reshape(card, -1).T  # The node itself varies slowest.
        if len(self.words) < self.size and (self.is_noisy or "default" not in self.wholes):
            raise self.file.error(self.place, self._incomplete())
        memory.require(32.0 * min(self.size, 10**300), f"The table of {shown(self.name)}")
        table = np.empty((self.size // card, card))
        if "default" in self.wholes:
            table[:] = self.wholes["default"]
        try:
            table[list(self.rows)] = np.array(self.words, dtype=np.float64).reshape(-1, card)
        except ValueError:
            for i, place in enumerate(self.rows.values()):
                self.file.numbers(self.name, self.words[i * card : (i + 1) * card], place)
            raise
        return table

    def _incomplete(self) -> str:
        if self.is_noisy:
            return (
                f"Node {shown(self.name)} is a noisy-max or another function, which is not "
                "supported: its rows do not say whether they include the leak. Give every row."
            )
        if not self.rows:
            return f"Node {shown(self.name)} has no probabilities."
        every = enumerate(itertools.product(*self.positions))
        missing = next(labels for row, labels in every if row not in self.rows)
        return f"The table of {shown(self.name)} lacks the row {shown(missing)}."
