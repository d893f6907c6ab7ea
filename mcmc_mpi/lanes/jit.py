"""The decorators for compiled code, with a disk cache that notices changed helpers."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.registry import cpu_target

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


def load_compiler() -> None:
    """What numba otherwise imports at its first use, less SciPy's linear algebra.

    That takes a tenth of a short run, and numba imports it only to see that it exists. Code that
    uses it imports it then, so the number of BLAS threads must be set in the environment.
    """
    name, stand_in = "scipy.linalg.cython_blas", ModuleType("stand_in")
    sys.modules.setdefault(name, stand_in)
    try:
        cpu_target.target_context.refresh()
    finally:
        if sys.modules[name] is stand_in:
            del sys.modules[name]


def _cached(function: Function, **options: bool) -> Function:
    compiled = numba.njit(no_cfunc_wrapper=True, **options, **_OPTIONS)(function)
    compiled._cache = KernelCache(function, __name__)  # This module holds the options.
    return cast(Function, compiled)
