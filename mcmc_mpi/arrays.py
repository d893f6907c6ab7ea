"""The array types that the whole package passes around, and named sets of arrays."""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Words: TypeAlias = NDArray[np.uint64]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Arrays: TypeAlias = dict[str, NDArray[Any]]


def join(arrays: Iterable[NDArray[Any]]) -> bytes:
    return b"".join(np.ascontiguousarray(array).data for array in arrays)


def scatter(buffer: Any, arrays: Iterable[NDArray[Any]]) -> None:
    """The reverse of `join`: fill the arrays from the buffer."""
    offset = 0
    for array in arrays:
        array[...] = np.frombuffer(buffer, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes


def rows(arrays: Arrays, which: slice) -> Arrays:
    return {name: array[which] for name, array in arrays.items()}


def assign(destination: Arrays, source: Arrays) -> None:
    for name, array in destination.items():
        array[...] = source[name]


def short_hash(buffer: Any) -> str:
    """Files hold these, so the method must not change."""
    return hashlib.sha256(buffer).hexdigest()[:16]


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
