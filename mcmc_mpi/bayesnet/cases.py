"""Many cases, or the slices of a time series, as numbers of states."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.bayesnet.evidence import as_number, is_missing, state_number
from mcmc_mpi.bayesnet.graph import Graph
from mcmc_mpi.bayesnet.kernels.space import UNSEEN

_MISSING = frozenset({"", "?", "*", "na", "n/a", "#n/a", "nan", "null"})


@dataclass
class Cases:
    columns: list[int]  # The nodes with hard evidence.
    states: Ints  # (rows, columns), with UNSEEN for what is missing.
    likelihoods: dict[int, Floats] = field(default_factory=dict)  # node: (rows, its states)
    labels: dict[str, Sequence[Any]] = field(default_factory=dict)
    path: str = ""
    lines: Sequence[int] | Ints = ()
    empty_lines: Sequence[int] = ()  # Those of a file that were read as "nothing observed".

    def __len__(self) -> int:
        return len(self.states)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}" if self.path else f"Row {row}"


class Numbering(dict[Any, int]):
    """The number of the state that a cell names, worked out once for each spelling."""

    def __init__(self, graph: Graph, v: int) -> None:
        self.name, self.states = graph.names[v], graph.states[v]
        super().__init__({state: i for i, state in enumerate(self.states)})

    def __missing__(self, cell: Any) -> int:
        if isinstance(cell, str):
            self[cell] = self._typed(cell.strip())
        elif not is_missing(cell):  # Every NaN would be a new key.
            self[cell] = state_number(self.name, self.states, cell)
        return self.get(cell, UNSEEN)

    def of_column(self, cells: Any) -> Ints:
        if type(cells) is np.ndarray and cells.dtype.kind == "U" and cells.ndim == 1:
            states, filled = np.full(len(cells), self[""]), np.flatnonzero(cells != "")
            states[filled] = self.of_column(cells[filled].tolist())
            return states
        cells = cells.tolist() if hasattr(cells, "tolist") else cells
        return np.fromiter(map(self.__getitem__, cells), np.int64, len(cells))

    def _typed(self, cell: str) -> int:
        """Spreadsheets change the case of true and false, and write 1 as 1.0."""
        texts = [str(state).strip() for state in self.states]
        for spelling in str, str.casefold, as_number:
            spellings = list(map(spelling, texts))
            if spelling(cell) is not None and spellings.count(spelling(cell)) == 1:
                return spellings.index(spelling(cell))
        if cell.casefold() in _MISSING:
            return UNSEEN
        return state_number(self.name, self.states, cell)
