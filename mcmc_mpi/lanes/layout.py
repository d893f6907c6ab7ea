"""Moves arrays with a row for each chain into and out of the order that lanes load."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mcmc_mpi.lanes.vector import WIDTH

CACHE_LINE = 64


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def blocks_for(chains: int) -> int:
    return -(-chains // WIDTH)


def to_lanes(rows: NDArray[Any]) -> NDArray[Any]:
    """(chain, ...) to (block, item, lane). The last chain is repeated to fill its block."""
    blocks, items = blocks_for(len(rows)), math.prod(rows.shape[1:])
    padded = rows.take(np.arange(blocks * WIDTH), axis=0, mode="clip")
    lanes = aligned_zeros((blocks, items, WIDTH), rows.dtype)
    lanes[:] = padded.reshape(blocks, WIDTH, items).transpose(0, 2, 1)
    return lanes


def from_lanes(lanes: NDArray[Any], rows: NDArray[Any]) -> None:
    rows[:] = lanes.transpose(0, 2, 1).reshape(-1, *rows.shape[1:])[: len(rows)]
