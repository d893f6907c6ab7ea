"""Arrays that the ranks of a node share through an MPI window."""

import math
import mmap
import shutil
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from mcmc_mpi.arrays import Arrays, assign, size_text
from mcmc_mpi.errors import InputError
from mcmc_mpi.parallel.world import MpiWorld, World, wait_until

Shapes: TypeAlias = dict[str, tuple[tuple[int, ...], str]]
_ALIGNMENT = 64
_SHARED_MEMORY = Path("/dev/shm")
_MPI_NEEDS_PER_RANK = 2**22  # MPI's own buffers there, which it touches only when used.


def shapes_of(arrays: Arrays) -> Shapes:
    return {name: (array.shape, array.dtype.str) for name, array in arrays.items()}


def _sizes(shapes: Shapes) -> list[int]:
    sizes = (math.prod(shape) * np.dtype(kind).itemsize for shape, kind in shapes.values())
    return [size + -size % _ALIGNMENT for size in sizes]


class Window:
    """Collective. With `shared` false, each rank has its own copy, open only to its children."""

    def __init__(self, world: World, shapes: Shapes, *, shared: bool = True) -> None:
        sizes = _sizes(shapes)
        total = sum(sizes) + _ALIGNMENT
        self._window: Any = None
        self.with_root = world.is_root  # Whether this rank sees rank 0's copy.
        if shared and isinstance(world, MpiWorld) and world.node.size > 1:
            node = world.node
            self._window = world.mpi.Win.Allocate_shared(0 if node.rank else total, 1, comm=node)
            self._window.Lock_all(world.mpi.MODE_NOCHECK)
            memory = np.frombuffer(self._window.Shared_query(0)[0], np.uint8)
            self.with_root = node.group.Translate_ranks([0], world.comm.group) == [0]
        else:
            memory = np.frombuffer(mmap.mmap(-1, total), np.uint8)
        offset = -memory.ctypes.data % _ALIGNMENT
        self.arrays: Arrays = {}
        for (name, (shape, kind)), size in zip(shapes.items(), sizes, strict=True):
            self.arrays[name] = np.ndarray(shape, kind, memory, offset)
            offset += size

    def sync(self) -> None:
        """Orders this rank's reads and writes against the messages that announce them."""
        if self._window is not None:
            self._window.Sync()

    def free(self) -> None:
        """Collective. No array of the window may be used afterwards."""
        if self._window is not None:
            self._window.Unlock_all()
            self._window.Free()


def lack_of_room(world: World, shapes: Shapes) -> str | None:
    """Collective. A window larger than /dev/shm would be granted and then die of SIGBUS."""
    lack = None
    if isinstance(world, MpiWorld) and world.node.size > 1 and _SHARED_MEMORY.is_dir():
        needed = sum(_sizes(shapes)) + _MPI_NEEDS_PER_RANK * min(world.node.size, 2)
        free = shutil.disk_usage(_SHARED_MEMORY).free
        if needed > free:
            lack = (
                f"needs {size_text(needed)} of {_SHARED_MEMORY}, which has {size_text(free)} free"
            )
    return next(filter(None, world.gather_all(lack)), None)


def share(world: MpiWorld, arrays: Arrays | None) -> Window:
    """Collective. Move rank 0's arrays, emptying its dict, into one copy on each node."""
    shapes = world.broadcast(shapes_of(arrays or {}))
    if lack := lack_of_room(world, shapes):
        advice = "enlarge it (in Docker, with --shm-size) or run one rank on each node"
        raise InputError(f"sharing the model's data {lack}: {advice}")
    window = Window(world, shapes)
    if arrays is not None:
        assign(window.arrays, arrays)
        arrays.clear()
    world.barrier()
    leaders = world.comm.Split(world.mpi.UNDEFINED if world.node.rank else 0, world.rank)
    if leaders:
        for array in window.arrays.values():
            flat = array.reshape(-1).view(np.uint8)
            for start in range(0, len(flat), 2**30):  # MPI counts are 32-bit.
                wait_until(leaders.Ibcast(flat[start : start + 2**30]).Test)
        leaders.Free()
    window.sync()
    world.barrier()
    window.sync()
    return window
