"""The decorators for compiled code, with a disk cache that notices changed helpers."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from mcmc_mpi.lanes.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy"}
INLINE_OPTIONS = _OPTIONS | {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    return _cached(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so can skip counting references to arrays."""
    return _cached(function, _nrt=False)


def inline(function: Function) -> Function:
    """A helper that allocates nothing and is merged into the kernels that call it."""
    return cast(Function, numba.njit(no_cfunc_wrapper=True, **INLINE_OPTIONS)(function))


def _cached(function: Function, **options: bool) -> Function:
    compiled = numba.njit(no_cfunc_wrapper=True, **options, **_OPTIONS)(function)
    compiled._cache = KernelCache(function, __name__)  # This module holds the options.
    return cast(Function, compiled)
