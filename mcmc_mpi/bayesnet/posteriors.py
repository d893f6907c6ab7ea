"""The forms that answers take: dicts for one question, a table for many cases or slices."""

import csv
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Floats
from mcmc_mpi.bayesnet.graph import Graph, State
from mcmc_mpi.bayesnet.names import unknown_node
from mcmc_mpi.tables import spreadsheet_text

Marginals: TypeAlias = dict[str, dict[State, float]]

_BYTES_PER_JOINT_ENTRY = 200.0  # An empty key, a float, and their place in a dict as it grows.
_VALUES_AT_ONCE = 20_000


class Posteriors:
    """A row for each case or time slice, and a column for each state of each target."""

    def __init__(
        self,
        graph: Graph,
        targets: Sequence[int],
        values: Floats,
        labels: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.states = {graph.names[v]: graph.states[v] for v in targets}
        self.values = values
        self.labels = dict(labels or {})  # The input's kept columns.
        ends = itertools.accumulate(map(len, self.states.values()), initial=0)
        spans = itertools.starmap(slice, itertools.pairwise(ends))
        self._spans = dict(zip(self.states, spans, strict=True))

    @property
    def columns(self) -> list[str]:
        return [f"{name}={state}" for name, states in self.states.items() for state in states]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: str | int) -> Any:
        """For a node's name, an array (rows, states). For a row's number, a dict of dicts."""
        if not isinstance(key, str):
            return by_node(self.states, self.states.values(), self.values[key])
        if key not in self._spans:
            raise KeyError(unknown_node(key, self.states))
        return self.values[:, self._spans[key]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.array(self.values, dtype, copy=copy)

    def __repr__(self) -> str:
        return f"<Posteriors: {len(self)} rows, {len(self.states)} nodes>"

    def write_csv(self, file: TextIO) -> None:
        """Write the kept columns and the probabilities, with every digit."""
        step = 1 + _VALUES_AT_ONCE // (1 + self.values.shape[1])
        blocks = (_lines(self.values[i : i + step]) for i in range(0, len(self), step))
        if self.labels:
            rows = (line.split(",") for block in blocks for line in block.splitlines())
            write_csv(file, self.labels, self.columns, rows)
        else:
            write_csv(file, {}, self.columns, ())
            file.writelines(blocks)


def _lines(values: Floats) -> str:
    """A JSON matrix is CSV but for its brackets, and far quicker to write than by `repr`."""
    import orjson

    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("],[", "\n").replace("null", "nan") + "\n"


def write_csv(
    file: TextIO,
    labels: Mapping[str, Sequence[Any]],
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(spreadsheet_text, [*labels, *columns]))
    texts = [(spreadsheet_text(str(cell)) for cell in column) for column in labels.values()]
    writer.writerows([*cells, *row] for *cells, row in zip(*texts, rows, strict=True))


def by_node(names: Iterable[str], states: Iterable[Sequence[State]], flat: Floats) -> Marginals:
    """Marginals that lie end to end, as a dict of dicts."""
    values = iter(flat.tolist())
    return {name: dict(zip(own, values)) for name, own in zip(names, states)}  # noqa: B905


def labelled(graph: Graph, target: str | Sequence[str], table: Floats) -> dict[State, float]:
    """One node's posterior by state, or several nodes' by tuple of states."""
    states = [graph.states[v] for v in graph.find_all(target)]
    keys = states[0] if isinstance(target, str) else itertools.product(*states)
    return dict(zip(keys, table.tolist(), strict=True))


def joint_bytes(graph: Graph, targets: Sequence[int], as_dict: bool = True) -> float:
    size = min(math.prod(len(graph.states[v]) for v in targets), 10**300)
    return size * (_BYTES_PER_JOINT_ENTRY + 8.0 * len(targets) if as_dict else 8.0)
