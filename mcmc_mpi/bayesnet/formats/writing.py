"""Write BIF with every digit."""

import gzip
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path

from mcmc_mpi.bayesnet.formats.bif import VALUES_PROPERTY
from mcmc_mpi.bayesnet.graph import Node
from mcmc_mpi.bayesnet.names import shown
from mcmc_mpi.bayesnet.scales import ValuedStates
from mcmc_mpi.errors import InputError
from mcmc_mpi.files import whole_file

_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_ESCAPES = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r"})


def save(name: str, nodes: Mapping[str, Node], path: str | os.PathLike[str]) -> None:
    file = Path(path)
    if not file.name.lower().endswith((".bif", ".bif.gz")):
        raise InputError(f"Networks are saved as .bif or .bif.gz, not as {shown(file.name)}.")
    with whole_file(path, None) as raw:
        packed = file.suffix.lower() == ".gz"
        with gzip.GzipFile("", "wb", 9, raw, 0) if packed else nullcontext(raw) as output:
            output.writelines(map(str.encode, _lines(name, nodes)))


def _word(label: object) -> str:
    text = str(label)
    if "\0" in text or "\ufffd" in text:
        raise InputError(f"BIF cannot hold the name {shown(text)}.")
    return text if _PLAIN.fullmatch(text) else f'"{text.translate(_ESCAPES)}"'


def _lines(title: str, nodes: Mapping[str, Node]) -> Iterator[str]:
    yield f"network {_word(title)} {{\n}}\n"
    states = {name: list(map(_word, node.states)) for name, node in nodes.items()}
    for name, words in states.items():
        if len(set(words)) < len(words):
            raise InputError(f"Two states of {shown(name)} are the same when written as text.")
        yield f"variable {_word(name)} {{\n"
        yield f"  type discrete [ {len(words)} ] {{ {', '.join(words)} }};\n"
        if isinstance(own := nodes[name].states, ValuedStates):
            yield f'  property {VALUES_PROPERTY} = "{", ".join(own.values)}";\n'
        yield "}\n"
    for name, (_, parents, table) in nodes.items():
        given = f" | {', '.join(map(_word, parents))}" if parents else ""
        yield f"probability ( {_word(name)}{given} ) {{\n"
        labels = itertools.product(*(states[parent] for parent in parents))
        for label, row in zip(labels, table.reshape(-1, table.shape[-1]), strict=True):
            start = f"({', '.join(label)})" if parents else "table"
            yield f"  {start} {', '.join(map(repr, row.tolist()))};\n"
        yield "}\n"
