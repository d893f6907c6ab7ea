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


class Draws(NamedTuple):
    """So many of each chain, wherever they lie."""

    length: int
    read: Read


def joined(parts: Sequence[tuple[Read, range]]) -> Draws:
    """Spans of draws, one after another. Reads must not skip draws."""

    def read(name: str, wanted: Sequence[range]) -> Floats:
        (chains, draws, *rest), before = wanted, 0
        pieces = [np.empty((len(chains), 0, *map(len, rest)))]
        for source, span in parts:
            if some := span[max(0, draws.start - before) : max(0, draws.stop - before)]:
                pieces.append(source(name, [chains, some, *rest]))
            before += len(span)
        return np.concatenate(pieces, axis=1)

    return Draws(sum(len(span) for _, span in parts), read)


NO_DRAWS = joined([])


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
    warmup: Draws  # Those that were kept before the sampler learned again.

    def read(self, name: str, wanted: Sequence[range]) -> Floats: ...

    def observed(self) -> Arrays: ...

    def work(self) -> Arrays: ...

    def kept(self) -> Ints: ...

    def state(self) -> Iterator[Bytes]:
        """In pieces. Damage may show only after the last."""

    def verify(self) -> None:
        """Check all that opening did not."""

    def close(self) -> None: ...
