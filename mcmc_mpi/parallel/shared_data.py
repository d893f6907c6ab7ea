"""One copy of the model's data on each node, for its ranks and for their models' processes.

It is a file in memory: only ranks can map an MPI window, and only a fork inherits one.
"""

import contextlib
import mmap
import os
from typing import IO, Any, ClassVar, Self

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.parallel.windows import Shapes, arrays_in, room_for, shapes_of
from mcmc_mpi.parallel.world import MpiWorld, wait_until
from mcmc_mpi.processes import memory_file


class SharedData:
    _lent: ClassVar[Any] = None

    def __init__(self, file: IO[bytes], shapes: Shapes, *, writable: bool = False) -> None:
        self.file, self.shapes = file, shapes
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        self.arrays = arrays_in(mmap.mmap(file.fileno(), room_for(shapes), access=access), shapes)

    @classmethod
    def empty(cls, shapes: Shapes) -> Self:
        file = memory_file()
        file.truncate(room_for(shapes))
        return cls(file, shapes, writable=True)

    @classmethod
    def lent(cls, file: IO[bytes], shapes: Shapes) -> Self:
        """Another process's, which `holding` then uses as it is."""
        cls._lent = self = cls(file, shapes)
        return self

    @classmethod
    def holding(cls, arrays: Arrays) -> Self:
        """Moves the arrays, emptying their dict."""
        self: Self = cls._lent
        if self is not None and _places(arrays) == _places(self.arrays):
            arrays.clear()
            return self
        self = cls.empty(shapes_of(arrays))
        for name, array in self.arrays.items():
            array[...] = arrays.pop(name)
        return self


def _places(arrays: Arrays) -> dict[str, Any]:
    return {name: array.__array_interface__ for name, array in arrays.items()}


def share(world: MpiWorld, arrays: Arrays | None) -> SharedData:
    """Collective. Move rank 0's arrays, emptying its dict, to every node."""
    shapes, node = world.broadcast(shapes_of(arrays or {})), world.node

    def own() -> SharedData:
        return SharedData.empty(shapes) if arrays is None else SharedData.holding(arrays)

    first = world.on_all(lambda: None if node.rank else own())
    place = None
    if first is not None:
        place = f"/proc/{os.getpid()}/fd/{first.file.fileno()}", os.fstat(first.file.fileno())
    path, identity = node.bcast(place)
    # Ranks in separate containers cannot see each other's files, and get a copy each.
    opened = None if first is not None else _open(path, identity, shapes)
    data = world.on_all(lambda: first or opened or own())
    receivers = world.comm.Split(world.mpi.UNDEFINED if opened else 0, world.rank)
    if receivers:
        for array in data.arrays.values():
            flat = array.reshape(-1).view(np.uint8)
            for start in range(0, len(flat), 2**30):  # MPI counts are 32-bit.
                wait_until(receivers.Ibcast(flat[start : start + 2**30]).Test)
        receivers.Free()
    world.barrier()
    return data


def _open(path: str, identity: os.stat_result, shapes: Shapes) -> SharedData | None:
    with contextlib.suppress(OSError):
        if os.path.samestat(os.stat(path), identity):
            return SharedData(open(path, "rb"), shapes)
    return None
