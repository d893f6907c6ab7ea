"""What a run's file holds as of one save, whatever its format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mcmc_mpi.arrays import Arrays, Bytes, Floats, Ints
from mcmc_mpi.storage.layout import Header
from mcmc_mpi.storage.medium import Medium
from mcmc_mpi.storage.status import Status

# Gives a variable's values for a range of each axis: (chain, draw, ...).
Read = Callable[[str, Sequence[range]], Floats]


class Checkpoint(NamedTuple):
    status: Status
    state: bytes | Iterable[Any]  # Buffers, end to end. They are read once, and never joined.
    work: Arrays
    kept: Ints | None = None  # Each chain's draws, where some have more than `status.draws`.

    def draws_by_chain(self, chains: int) -> Ints:
        return np.full(chains, self.status.draws) if self.kept is None else self.kept


class Content(Protocol):
    """Each method raises `Damaged` rather than give what was not written."""

    medium: Medium
    header: Header
    capacity: int
    origin: str
    status: Status

    def read(self, name: str, wanted: Sequence[range]) -> Floats: ...

    def observed(self) -> Arrays: ...

    def work(self) -> Arrays: ...

    def kept(self) -> Ints: ...

    def state(self) -> Iterator[Bytes]:
        """In pieces. Damage may show only after the last."""

    def verify(self) -> None:
        """Check all that opening did not."""

    def close(self) -> None: ...
