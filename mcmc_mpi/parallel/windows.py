"""Arrays that the ranks of a node share through an MPI window."""

import contextlib
import math
import mmap
import shutil
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Arrays
from mcmc_mpi.parallel.world import MpiWorld, World

Shapes: TypeAlias = dict[str, tuple[tuple[int, ...], Any]]  # And types.
_ALIGNMENT = 64
_SHARED_MEMORY = Path("/dev/shm")
_MPI_NEEDS_PER_RANK = 2**22  # MPI's own buffers there, which it touches only when used.


def shapes_of(arrays: Arrays) -> Shapes:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}


def _sizes(shapes: Shapes) -> list[int]:
    sizes = (math.prod(shape) * np.dtype(kind).itemsize for shape, kind in shapes.values())
    return [size + -size % _ALIGNMENT for size in sizes]


def room_for(shapes: Shapes) -> int:
    return sum(_sizes(shapes)) + _ALIGNMENT


def arrays_in(buffer: Any, shapes: Shapes) -> Arrays:
    memory = np.frombuffer(buffer, np.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    arrays: Arrays = {}
    for (name, (shape, kind)), size in zip(shapes.items(), _sizes(shapes), strict=True):
        arrays[name] = np.ndarray(shape, kind, memory, offset)
        offset += size
    return arrays


class Window:
    """Collective. Where a node cannot share it, each rank has a copy of its own."""

    def __init__(self, world: World, shapes: Shapes) -> None:
        total = room_for(shapes)
        self._window: Any = None
        self.with_root = world.is_root  # Whether this rank sees rank 0's copy.
        if isinstance(world, MpiWorld) and (memory := self._allocate(world, total)) is not None:
            self.with_root = world.node.group.Translate_ranks([0], world.comm.group) == [0]
        else:
            memory = mmap.mmap(-1, total, mmap.MAP_PRIVATE)
        self.arrays = arrays_in(memory, shapes)

    def _allocate(self, world: MpiWorld, total: int) -> Any:
        node, window, memory = world.node, None, None
        # A window larger than /dev/shm would be granted and then die of SIGBUS.
        free = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else math.inf
        if not all(world.gather_all(node.size == 1 or total + 2 * _MPI_NEEDS_PER_RANK <= free)):
            return None
        if node.size > 1:
            with contextlib.suppress(world.mpi.Exception):  # Some MPI components have none.
                window = world.mpi.Win.Allocate_shared(0 if node.rank else total, 1, comm=node)
                memory = window.Shared_query(0)[0]
        failed = node.size > 1 and (memory is None or len(memory) < total)
        if any(world.gather_all(failed)) or window is None:
            return None
        window.Lock_all(world.mpi.MODE_NOCHECK)
        self._window = window
        return memory

    def sync(self) -> None:
        """Orders this rank's reads and writes against the messages that announce them."""
        if self._window is not None:
            self._window.Sync()

    def free(self) -> None:
        """Collective. No array of the window may be used afterwards."""
        if self._window is not None:
            self._window.Unlock_all()
            self._window.Free()
