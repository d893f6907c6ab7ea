"""How to copy what models often hold, and pickle refuses or silently takes apart."""

import ctypes
import functools
import gc
import io
import marshal
import os
from types import CodeType
from typing import Any

import numpy as np

_LARGEST_BASE = 10**8  # Bytes. A view of a larger array is taken for data that is only read.
_FUNCTION_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


def reduce(thing: Any) -> Any:
    """As `__reduce__` would, or None to leave it to pickle."""
    if type(thing) is np.ndarray:
        return _reduce_view(thing)
    if isinstance(thing, CodeType):  # cloudpickle drops its file's name, which tracebacks need.
        return marshal.loads, (marshal.dumps(thing),)
    if isinstance(thing, io.TextIOWrapper) and not thing.closed and thing.writable():
        name = getattr(thing, "name", None)
        is_log = isinstance(name, str) and os.path.isfile(name) and not thing.readable()
        return (open, (name, "a", 1, thing.encoding)) if is_log else None
    if isinstance(thing, ctypes.CDLL):
        used = {k: v for k, v in vars(thing).items() if isinstance(v, _FUNCTION_POINTER)}
        return type(thing), (thing._name,), used, None, None, _update
    if isinstance(thing, _FUNCTION_POINTER) and (library := _library_of(thing)):
        return _symbol, (library, thing.__name__, thing.argtypes, thing.restype, thing.errcheck)
    if isinstance(thing, type) and issubclass(thing, ctypes._Pointer):
        return ctypes.POINTER, (thing._type_,)
    if isinstance(thing, type) and thing.__name__.startswith("ndpointer"):
        wanted = (getattr(thing, f"_{name}_") for name in ("dtype", "ndim", "shape", "flags"))
        return np.ctypeslib.ndpointer, tuple(wanted)
    return None


def reduce_cached(function: Any) -> Any:
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _reduce_view(view: Any) -> Any:
    """A model may write to a view and read its base."""
    base = view.base
    if type(base) is not np.ndarray or base.dtype.hasobject or not view.size:
        return None
    if not base.flags.forc or base.nbytes > _LARGEST_BASE:
        return None
    return _view, (base, view.shape, view.dtype, view.ctypes.data - base.ctypes.data, view.strides)


def _view(base: Any, shape: Any, kind: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, kind, base.ravel("K").view(np.uint8), offset, strides)


def _library_of(function: Any) -> Any:
    """Each library has a class of its own for its functions, and they know no more of it."""
    libraries = (one for one in gc.get_objects() if issubclass(type(one), ctypes.CDLL))
    return next((one for one in libraries if one._FuncPtr is type(function)), None)


def _update(library: Any, functions: dict[str, Any]) -> None:
    vars(library).update(functions)


def _symbol(library: Any, name: str, arguments: Any, result: Any, check: Any) -> Any:
    function = library[name]
    function.argtypes, function.restype = arguments, result
    if check is not None:
        function.errcheck = check
    return function
