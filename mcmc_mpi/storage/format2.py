"""A file of the present format: its saves, each under a seal, and the counter that picks one."""

import struct
import time
from collections.abc import Iterator, Sequence

import numpy as np

from mcmc_mpi.arrays import Arrays, Bytes, Floats, Ints
from mcmc_mpi.errors import RunError
from mcmc_mpi.storage.chunks import Variables
from mcmc_mpi.storage.content import NO_DRAWS, Checkpoint, Draws
from mcmc_mpi.storage.index import PREAMBLE, Index
from mcmc_mpi.storage.layout import LOG_DENSITY, seal_type
from mcmc_mpi.storage.medium import Damaged, Medium, as_bytes, checksum, running_checksum
from mcmc_mpi.storage.status import Status

_NUMBER = struct.Struct("<q")
_CHECKED_NUMBER = struct.Struct("<qQ")
_TORN_READS = 3  # A read that meets the write of the counter may get half of it.


class Format2:
    """A `Content`, once `open` or `load_slot` has chosen a save."""

    def __init__(self, medium: Medium, index: Index, variables: Variables | None = None) -> None:
        self.medium, self.index = medium, index
        self.header, self.capacity, self.origin = index.header, index.capacity, index.origin
        self._all = variables or index.variables(medium)
        self.variables, early = self._all
        self.warmup = NO_DRAWS
        if early:
            self.warmup = Draws(index.warmup, lambda name, wanted: early[name].read(wanted))
        in_a_block = sum(variable.tail.size for variable in self.variables.values())
        self._seal = np.zeros((), seal_type(self.header, in_a_block))
        self.status, self.commits = Status(), 0
        self._preamble = b""
        self._last_seal = 0, b""  # Its place and its checksum.
        self._blocks_noted = dict.fromkeys(self.variables, 0)  # In the table of checksums.

    def open(self) -> None:
        """Check what never changes, and take the last save."""
        medium, index = self.medium, self.index
        if medium.size < index.size:
            raise medium.damaged(f"its length: it has {medium.size:,} of {index.size:,} bytes")
        Index.at(medium, index.places["index_copy"][0])
        if index.checksum_structure(medium, self._all) != index.structure:
            raise medium.damaged("its HDF5 structure or attributes, or another program changed it")
        self.remember_identity()
        while True:
            commits = self._read_counter()
            # The writer may reuse this slot meanwhile, but not without counting.
            try:
                self.load_slot(commits % 2)
                (plain,) = _NUMBER.unpack(self._part("commits").data)
                if self.commits != commits or abs(plain - commits) > 1:
                    raise medium.damaged("its count of saves")
            except Damaged:
                if self._read_counter() == commits:
                    raise
            else:
                return

    def _part(self, name: str) -> Bytes:
        return self.medium.read(*self.index.places[name])

    def _slot(self, name: str, slot: int) -> tuple[int, int]:
        offset, size = self.index.places[name]
        return offset + slot * (size // 2), size // 2

    def _read_counter(self) -> int:
        for attempt in range(_TORN_READS):
            time.sleep(0.005 * attempt)
            commits, expected = _CHECKED_NUMBER.unpack(self._part("commits_check").data)
            if checksum(_NUMBER.pack(commits)) == expected:
                return int(commits)
        raise self.medium.damaged("its count of saves")

    def load_slot(self, slot: int) -> None:
        raw = self.medium.read(*self._slot("seal", slot))
        seal = raw.view(self._seal.dtype).reshape(())
        if checksum(raw[8:]) != seal["checksum"]:
            raise self.medium.damaged("the checksums of its last save")
        text = self.medium.read(*self._slot("status", slot))
        if checksum(text) != seal["status"]:
            raise self.medium.damaged("the run's status")
        self._seal, self.status = seal, Status.from_json(text.tobytes().rstrip(b"\0"))
        self.commits = int(seal["commit"])
        self._note_seal(slot)
        table, tails = self._part("checksums").view("<u8"), seal["tails"]
        for name, variable in self.variables.items():
            variable.final, own = int(seal["draws"]), variable.checksums
            own[...], table = table[: own.size].reshape(own.shape), table[own.size :]
            variable.tail[:], tails = tails[: own.shape[1]], tails[own.shape[1] :]
            self._blocks_noted[name] = variable.final // variable.length

    def read(self, name: str, wanted: Sequence[range]) -> Floats:
        return self.variables[name].read(wanted)

    def observed(self) -> Arrays:
        return {name: self.observed_series(name) for name in self.observed_names()}

    def observed_names(self) -> list[str]:
        return list(self.index.observed)

    def observed_series(self, name: str) -> Floats:
        offset, size, kind, shape, expected = self.index.observed[name]
        raw = self.medium.read(offset, size)
        if checksum(raw) != expected:
            raise self.medium.damaged(f"the observed data of {name!r}")
        return np.ndarray(shape, kind, raw)

    def work(self) -> Arrays:
        return {name: row.copy() for name, row in self._work_rows().items()}

    def _work_rows(self) -> Arrays:
        rows = zip(self.header.work_lengths.items(), self._seal["work"], strict=True)
        return {name: row[:length] for (name, length), row in rows}

    def kept(self) -> Ints:
        return np.array(self._seal["kept"], np.int64)

    def state(self) -> Iterator[Bytes]:
        running, (offset, _) = running_checksum(), self._slot("state", self.commits % 2)
        for piece in self.medium.pieces(offset, self.header.state_bytes):
            running.update(piece.data)
            yield piece
        if running.intdigest() != self._seal["state"]:
            raise self.medium.damaged("the sampler's state")

    def verify_ahead(self) -> None:
        if self._checksum_ahead(int(self._seal["draws"]), self.kept()) != self._seal["ahead"]:
            raise self.medium.damaged("its newest draws, which only some chains have")

    def _checksum_ahead(self, first: int, kept: Ints) -> int:
        running, draws = running_checksum(), range(first, int(kept.max()))
        if draws:
            have = np.array(draws) < kept[:, None]
            for variable in self.variables.values():
                running.update(as_bytes(variable.read(variable.whole(draws))[have]).data)
        return running.intdigest()

    def verify(self) -> None:
        self.observed()
        for variable in self._all.each():
            variable.verify(range(variable.final))
        try:
            sum(map(len, self.state()))
            self.verify_ahead()
        except Damaged:
            if self._read_counter() == self.commits:  # Otherwise a run has reused the slot.
                raise

    def fill_slots(self, checkpoint: Checkpoint, commits: Sequence[int]) -> None:
        """Write the save as each of these commits. It counts once `count` has been called."""
        medium, seal, slots = self.medium, self._seal, [commit % 2 for commit in commits]
        text, room = checkpoint.status.to_json().encode(), self._slot("status", 0)[1]
        if len(text) > room:
            raise RunError(f"the run's status needs {len(text):,} bytes, and has {room:,}")
        text = text.ljust(room, b"\0")
        running, done, state = running_checksum(), 0, checkpoint.state
        for piece in map(as_bytes, [state] if isinstance(state, bytes) else state):
            piece = piece[: self.header.state_bytes - done]  # A file in memory keeps none.
            running.update(piece.data)
            for slot in slots:
                medium.write(piece, self._slot("state", slot)[0] + done)
            done += len(piece)
        self._note_checksums()
        for name, row in self._work_rows().items():
            row[:] = checkpoint.work.get(name, 0)
            medium.write(row, self.index.places[name][0])
        seal["draws"] = final = min(variable.final for variable in self.variables.values())
        seal["kept"] = checkpoint.draws_by_chain(self.header.chains)
        seal["status"], seal["state"] = checksum(text), running.intdigest()
        seal["ahead"] = self._checksum_ahead(final, self.kept())
        seal["tails"] = np.concatenate([variable.tail for variable in self.variables.values()])
        for commit, slot in zip(commits, slots, strict=True):
            seal["commit"] = commit
            seal["checksum"] = checksum(as_bytes(seal)[8:])
            medium.write(text, self._slot("status", slot)[0])
            medium.write(seal, self._slot("seal", slot)[0])
            self._note_seal(slot)

    def _note_seal(self, slot: int) -> None:
        self._last_seal = self._slot("seal", slot)[0], as_bytes(self._seal)[:8].tobytes()

    def _note_checksums(self) -> None:
        """Add the blocks that have been filled. An entry that a save relies on never changes."""
        offset = self.index.places["checksums"][0]
        for name, variable in self.variables.items():
            noted, full = self._blocks_noted[name], variable.final // variable.length
            if full > noted:
                table = variable.checksums
                self.medium.write(table[noted:full], offset + table[:noted].nbytes)
                self._blocks_noted[name] = full
            offset += variable.checksums.nbytes

    def count(self) -> None:
        """Make the slot that was filled last the current one."""
        commits = int(self._seal["commit"])
        plain, places = _NUMBER.pack(commits), self.index.places
        self.medium.write(plain, places["commits"][0])
        checked = _CHECKED_NUMBER.pack(commits, checksum(plain))
        self.medium.write(checked, places["commits_check"][0])
        self.commits = commits

    def remember_identity(self) -> None:
        self._preamble = self._read_preamble()

    def _read_preamble(self) -> bytes:
        return self.medium.read(self.index.places["index"][0], PREAMBLE.size).tobytes()

    def is_overwritten(self) -> bool:
        """Whether something has emptied the file or written another over it, as `cp` does."""
        if self.medium.size < self.index.size or self._read_preamble() != self._preamble:
            return True
        # An earlier copy of this very file lacks the last save, or the draws written since.
        (offset, seal), densities = self._last_seal, self.variables[LOG_DENSITY]
        try:
            densities.verify(range(densities.final)[-1:])
            return self.medium.read(offset, len(seal)).tobytes() != seal
        except Damaged:
            return True

    def close(self) -> None:
        self.medium.stream.close()
