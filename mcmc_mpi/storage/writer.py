"""Writes draws and checkpoints so that the file is whole at every moment."""

import contextlib
import errno
import io
import math
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

import h5py

from mcmc_mpi.arrays import Arrays, Floats
from mcmc_mpi.errors import InputError, RunError
from mcmc_mpi.storage import building
from mcmc_mpi.storage.building import file_size as file_size
from mcmc_mpi.storage.chunks import Variables
from mcmc_mpi.storage.content import NO_DRAWS, Content, Draws, Read, joined
from mcmc_mpi.storage.content import Checkpoint as Checkpoint
from mcmc_mpi.storage.format2 import Format2
from mcmc_mpi.storage.layout import Header, lay_out, lay_out_draws
from mcmc_mpi.storage.lock import claim_on
from mcmc_mpi.storage.medium import Medium
from mcmc_mpi.storage.reader import Stored, open_content
from mcmc_mpi.storage.status import Status

_TRIES_TO_PUT_BACK = 5  # A folder that is being emptied may take the first copies with it.


class Writer:
    """The run's file, or its image in memory where `path` is None."""

    def __init__(self, path: Path | None, header: Header, observed: Arrays) -> None:
        self._path, self.header, self._observed = path, header, observed
        self._held = contextlib.ExitStack()
        self._claim = None if path is None else self._held.enter_context(claim_on(path))
        self._first_place = self._claim and self._claim.path
        self._content: Content | None = None
        self._read_only = False
        self._syncer = ThreadPoolExecutor(1, "mcmc_mpi")
        self._syncing: Future[None] | None = None

    @property
    def has_moved(self) -> bool:
        """Whether another file has taken the run's name."""
        return self._claim is not None and self._claim.path != self._first_place

    @property
    def path(self) -> Path | None:
        return self._claim.path if self._claim and self.has_moved else self._path

    @property
    def exists(self) -> bool:
        return self._content is not None

    @property
    def capacity(self) -> int:
        return 0 if self._content is None else self._content.capacity

    @property
    def origin(self) -> str:
        assert self._content is not None
        return self._content.origin

    @property
    def is_outdated(self) -> bool:
        """Whether the file has another header, and so must be rebuilt before anything is saved."""
        return self._content is not None and self._content.header != self.header

    @property
    def busy(self) -> bool:
        return self._syncing is not None and not self._syncing.done()

    def adopt(self, stored: Stored) -> None:
        """Go on with an existing file. Nothing in it changes until the first write."""
        assert self._claim is not None
        stored.verify()  # Now, rather than when the file next grows.
        with self._reporting(), contextlib.ExitStack() as undo:
            self._claim.remove_leftovers()
            # A finished run may have been made read-only, and needs no more than reading.
            self._read_only = not os.access(self._claim.path, os.W_OK)
            stream = undo.enter_context(self._claim.open("rb" if self._read_only else "r+b"))
            self._content = open_content(Medium(stream, self.path))
            undo.pop_all()

    def check_writable(self) -> None:
        folder = self._claim and self._claim.path.parent
        if self._read_only or (folder and folder.exists() and not os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {self.path}: it or its folder is read-only")

    def _current(self) -> Format2:
        """The file, in the present format."""
        old = self._content
        assert old is not None
        if not isinstance(old, Format2):
            checkpoint = Checkpoint(old.status, old.state(), old.work(), old.kept())
            self.rebuild(old.capacity, checkpoint, lambda: None, header=old.header)
        assert isinstance(self._content, Format2)
        return self._content

    def _columns(self, block: Floats) -> Iterator[tuple[str, Floats]]:
        """Each variable's view of (chain, draw, value)."""
        start = 0
        for name, shape in self.header.variables.items():
            stop = start + math.prod(shape)
            yield name, block[:, :, start:stop].reshape(*block.shape[:2], *shape)
            start = stop

    def write(self, first: int, block: Floats, final: int | None = None) -> None:
        """Store (chain, draw, value), from draw `first` on. It counts once committed.

        Every chain has the draws before `final`, by default all, and they are not written again.
        """
        file, stop = self._current(), first + block.shape[1]
        with self._reporting():
            for name, values in self._columns(block):
                file.variables[name].write(first, values, stop if final is None else final)

    def read(self, first: int, block: Floats) -> None:
        """The reverse of `write`."""
        assert self._content is not None
        for name, values in self._columns(block):
            chains, draws, *rest = map(range, values.shape)
            wanted = chains, range(first, first + len(draws)), *rest
            values[...] = self._content.read(name, wanted)

    def commit(self, checkpoint: Checkpoint) -> None:
        """Fill the idle slot; then, in the background, sync and count it."""
        self.wait()
        file = self._current()
        with self._reporting():
            file.fill_slots(checkpoint, [file.commits + 1])
        if self._claim is None:
            file.count()
        else:
            self._syncing = self._syncer.submit(_count_durably, file)

    def wait(self) -> None:
        """Until the last commit is on the disk, under the run's name."""
        syncing, self._syncing = self._syncing, None
        with self._reporting():
            if syncing is not None:
                syncing.result()
            self._put_back()

    def _put_back(self) -> None:
        """A file that has lost its name can still be read through its descriptor."""
        claim, content = self._claim, self._content
        for _ in range(_TRIES_TO_PUT_BACK):
            if claim is None or content is None or claim.is_in_place():
                return
            if not isinstance(content, Format2):
                self._content = content = self._current()
                continue
            medium = content.medium
            with claim.replacement(content.index.size) as stream:
                stream.writelines(piece.data for piece in medium.pieces(0, content.index.size))
            with contextlib.suppress(OSError):
                content.close()
            medium.stream, medium.path = stream, self.path

    def is_overwritten(self) -> bool:
        """Whether the stored draws are gone, and not just their name."""
        with self._reporting():
            try:
                return isinstance(self._content, Format2) and self._content.is_overwritten()
            except OSError as error:
                if error.errno == errno.ESTALE:  # Another machine removed it.
                    return True
                raise

    def start_again(self, checkpoint: Checkpoint, block: Floats) -> None:
        """Leave a file that has been overwritten, for a new one with the draws in `block`."""
        assert self._claim is not None
        self._syncer.submit(lambda: None).result()
        self._syncing, columns = None, dict(self._columns(block))
        self._close_content()
        self._content = None
        self._claim.disown()
        self.rebuild(
            max(1, block.shape[1]),
            checkpoint,
            lambda: None,
            lambda name, wanted: columns[name][:, wanted[1].start : wanted[1].stop],
        )

    def set_aside(self, draws: int, checkpoint: Checkpoint, poll: Callable[[], None]) -> None:
        """Rebuild the file with its first `draws`, which are all, added to those of warm-up."""
        old, parts = self._content, []
        if old is not None:
            parts = [(old.warmup.read, range(old.warmup.length)), (old.read, range(draws))]
        self.rebuild(1, checkpoint, poll, warmup=joined(parts))

    def rebuild(
        self,
        capacity: int,
        checkpoint: Checkpoint,
        poll: Callable[[], None],
        source: Read | None = None,
        header: Header | None = None,
        warmup: Draws | None = None,
    ) -> None:
        """Replace the file, in one step, by one with room for `capacity` draws per chain.

        `poll` is called often and may raise, which leaves the old file as it was. The draws come
        from `source` and `warmup`, or else from the old file.
        """
        old = self._content
        if isinstance(old, Format2):
            self.wait()
        origin = secrets.token_hex(8) if old is None else old.origin
        header = header or (self.header if self._claim else self.header.without_state())
        source = source or (old.read if old else None)
        warmup = warmup or (old.warmup if old else NO_DRAWS)
        kept = checkpoint.draws_by_chain(header.chains)
        with self._reporting(), self._new_stream(capacity + warmup.length) as stream:
            medium = Medium(stream, self.path)
            with _through_hdf5(stream) as file:
                lay_out(file, header, self._observed, capacity, warmup.length)
                lay_out_draws(file, header, capacity, poll)
                variables = Variables(
                    building.add_draws(file, medium, header, source, kept, poll),
                    building.add_warmup(file, medium, header, warmup, poll),
                )
                index = building.make_index(file, header, self._observed, variables, origin)
            new = building.finish(medium, index, variables, checkpoint)
        self._close_content()
        self._content, medium.path = new, self.path

    def _new_stream(self, capacity: int) -> contextlib.AbstractContextManager[IO[bytes]]:
        if self._claim is None:
            return contextlib.nullcontext(io.BytesIO())
        return self._claim.replacement(file_size(self.header, capacity))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Saved draws are intact: make room, and run the same command to go on."
            if self._claim is None or not self._claim.is_in_place():
                advice = "Nothing is saved under that name."
            raise RunError(
                f"cannot write {self.path}: {error.strerror or error}. {advice}"
            ) from None

    def view(self, status: Status) -> Stored:
        """For reading while this writer lives. Not to be closed."""
        assert self._content is not None
        return Stored(self._content, status)

    def _close_content(self) -> None:
        # All that matters was synced by a commit, and a full disk has been reported already.
        if self._content is not None and self._claim is not None:
            with contextlib.suppress(OSError):
                self._content.close()

    def close(self) -> None:
        with self._held:
            with contextlib.suppress(InputError, RunError):  # The run has its outcome already.
                self.wait()
            self._syncer.shutdown()
            self._close_content()

    def discard(self) -> None:
        """Remove a file that holds no work worth keeping."""
        if self.exists and self._claim is not None:
            self.wait()
            self._claim.path.unlink()
            self._close_content()
            self._content = None

    def reopen(self) -> Stored:
        """For reading, after `close`."""
        assert self._content is not None
        if self.path is None:
            return Stored.from_stream(self._content.medium.stream)
        stored = Stored.open(self.path)
        if stored.origin != self._content.origin:
            raise RunError(f"another run's file was written over {self.path} as this run ended")
        return stored


def image(stored: Stored) -> bytes:
    """A file with the same draws and status, for `Stored.from_stream`."""

    def read(name: str, wanted: Sequence[range]) -> Floats:
        return stored.read(name, slice(wanted[1].start, wanted[1].stop))

    with contextlib.closing(Writer(None, stored.header, stored.observed)) as writer:
        checkpoint = Checkpoint(stored.status, b"", stored.work)
        writer.rebuild(max(1, stored.draws), checkpoint, lambda: None, read, warmup=stored.warmup)
        stream = writer._current().medium.stream
    assert isinstance(stream, io.BytesIO)
    return stream.getvalue()


@contextlib.contextmanager
def _through_hdf5(stream: IO[bytes]) -> Iterator[h5py.File]:
    """HDF5 on a Python file: it takes no lock, and a full disk is an ordinary `OSError`."""
    file = h5py.File(stream, "w")
    try:
        yield file
        file.flush()
    except BaseException:
        with contextlib.suppress(OSError, RuntimeError):
            file.close()
        raise
    file.close()
    stream.flush()


def _count_durably(file: Format2) -> None:
    file.medium.sync()
    file.count()
    file.medium.sync()
