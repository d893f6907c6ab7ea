"""Compile kernels on request, so that reading a file or a one-off query need not import numba."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_DECORATORS: dict[FunctionType, str] = {}


def kernel(function: Function) -> Function:
    """Mark a function that `compiled` turns into a `lean_kernel`."""
    _DECORATORS[cast(FunctionType, function)] = "lean_kernel"
    return function


def inline(function: Function) -> Function:
    """Mark a helper that is merged into the kernels that call it."""
    _DECORATORS[cast(FunctionType, function)] = "inline"
    return function


def compiled(function: Function) -> Function:
    """A compiled copy of a marked function, which calls compiled copies of its helpers."""
    return cast(Function, _compiled(function))


def bound(function: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """The compiled kernel with its first argument filled in, and without numba's dispatch.

    Dispatch costs as much as a small query. Arguments must have the types of the example.
    """
    from numba import typeof

    return functools.partial(_compiled(function).compile(tuple(map(typeof, example))), example[0])


@functools.cache
def _compiled(function: FunctionType) -> Any:
    from mcmc_mpi.lanes import jit

    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(names.get(name), FunctionType) and names[name] in _DECORATORS:
            names[name] = _compiled(names[name])
    return getattr(jit, _DECORATORS[function])(FunctionType(function.__code__, names))
