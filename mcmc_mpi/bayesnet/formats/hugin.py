"""Read Hugin's NET language."""

import itertools
import math
import re

from mcmc_mpi.bayesnet.formats.scanning import Scanner, statement
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.network import Network

_COMMENT = r"%[^\n]*+"
_BLOCK = r"(?P<kind>[a-z]++)(?P<head>[^{}=]*+)\{(?P<body>[^{}]*+)\}"
_FILE_PART = statement(_BLOCK)
_CLASS_PART = statement(_BLOCK + r"|\w++\s*+=[^;{}]*+;")
_ATTRIBUTE = statement(r"(?P<key>\w++)\s*+=(?P<value>[^;=]*+)(?:;|$)|(?P<other>\w++)\s*+=[^;]*+;")
_CLASS = re.compile(r"\s*+class\s++(\w++)\s*+\{")
_FAMILY = re.compile(r"\s*+\(([^|()]*+)(?:\|([^|()]*+))?\)\s*+")
_INNERMOST = re.compile(r"\(([^()]*+)\)")
_BRACKETS = str.maketrans("()", "  ")
_MAY_HOLD_EQUALS = ("model_data", "model_nodes")

Attributes = dict[str, tuple[str, int]]  # Each one's value and place.


def read_net(path: str, text: str) -> Network:
    file = Scanner(path, text, _COMMENT)
    potentials = []
    for block in _blocks(file):
        words = [block["kind"], *file.words(block["head"])]
        if words[0] == "potential":
            potentials.append(block)
        elif words[:-1] in (["node"], ["discrete", "node"]):
            _node(file, words[-1], block)
        elif words == ["net"]:
            file.name = " ".join(_words(file, _attributes(file, block), "name")) or file.name
        elif {"continuous", "decision", "utility", "function", "instance", "temporal"} & {*words}:
            raise file.error(
                block.start(),
                f"{shown(' '.join(words))} is not supported: only discrete chance nodes are read.",
            )
        else:
            raise file.unexpected(block.start(), "'net', 'node' or 'potential'")
    for block in potentials:
        _potential(file, block)
    return file.network(tolerance=1e300)  # Rows are weights.


def _blocks(file: Scanner) -> list[re.Match[str]]:
    start, stop, pattern = 0, len(file.text), _FILE_PART
    if wrapper := _CLASS.match(file.text):
        file.name, start, stop = wrapper[1], wrapper.end(), len(file.text.rstrip()) - 1
        if file.text[stop] != "}":
            raise file.error(wrapper.start(1), "The class is never closed.")
        pattern = _CLASS_PART
    expected = "a whole 'net', 'node' or 'potential' block"
    return [block for block in file.statements(pattern, (start, stop), expected) if block["kind"]]


def _attributes(file: Scanner, block: re.Match[str], node: str = "") -> Attributes:
    found: Attributes = {}
    for part in file.statements(_ATTRIBUTE, block.span("body"), "'name = value;'", node):
        key = part["key"] or part["other"]
        if part["other"] and key not in _MAY_HOLD_EQUALS:
            raise file.error(part.start(), f"A semicolon is missing after {shown(key)}.")
        if key in found and key in ("states", "data"):
            raise file.error(part.start(), f"Node {shown(node)} has {shown(key)} twice.")
        found[key] = part["value"] or "", part.start()
    return found


def _words(file: Scanner, attributes: Attributes, key: str) -> list[str]:
    return file.words(attributes[key][0].translate(_BRACKETS)) if key in attributes else []


def _node(file: Scanner, name: str, block: re.Match[str]) -> None:
    """Where Hugin leaves the labels blank, the states are what it would show."""
    attributes = _attributes(file, block, name)
    labels, values, subtype = (
        _words(file, attributes, key) for key in ("states", "state_values", "subtype")
    )
    if subtype == ["interval"]:
        values = [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    if not any(labels):
        numbered = values or [str(i) for i in range(len(labels))]
        labels = ["false", "true"] if subtype == ["boolean"] else numbered
    file.declare(name, labels, block.start())
    if values and subtype in (["interval"], ["number"]):
        file.value(name, values, block.start())


def _potential(file: Scanner, block: re.Match[str]) -> None:
    header = _FAMILY.fullmatch(block["head"])
    if not header or len(file.words(header[1])) != 1:
        raise file.unexpected(block.start(), "'potential ( node | parents )'")
    name, parents = file.words(header[1])[0], file.words(header[2] or "")
    shape = file.shape(name, parents, block.start())
    attributes = _attributes(file, block, name)
    if "data" not in attributes:
        reason = ": expressions are not supported" if "model_data" in attributes else ""
        raise file.error(block.start(), f"Node {shown(name)} has no table of data{reason}.")
    data, place = attributes["data"]
    table = file.numbers(name, " ".join(_words(file, attributes, "data")), place, math.prod(shape))
    # Rows are weights, so no sum would reveal a table that is laid out the wrong way.
    for row in _INNERMOST.findall(data):
        if (count := len(file.words(row))) % shape[-1]:
            message = f"Node {shown(name)} has {shape[-1]} states, but a row of {count} numbers."
            raise file.error(place, message)
    file.define(name, parents, table, block.start())
