"""The decorators for compiled code, with a disk cache that notices changed helpers."""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (mcmc_mpi[\w.]*) import (\w*)", re.MULTILINE)
_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first call, without the GIL, and keep the machine code on disk."""
    return _cached(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so can skip counting references to arrays."""
    return _cached(function, _nrt=False)


def inline(function: Function) -> Function:
    """A helper that allocates nothing and is merged into the kernels that call it."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(_nrt=False, **options, **_OPTIONS)(function))


def _cached(function: Function, **options: bool) -> Function:
    # numba checks only the kernel's own file, so the folder's name covers its imports.
    usual = numba.config.CACHE_DIR
    home = Path(usual or platformdirs.user_cache_dir("mcmc_mpi"))
    compiled = numba.njit(no_cfunc_wrapper=True, **options, **_OPTIONS)(function)
    numba.config.CACHE_DIR = str(home / _fingerprint(function.__module__))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nowhere is writable: compile in every run.
    finally:
        numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source and of all that it imports from this package."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = _ROOT.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for package, member in _IMPORT.findall(sources[name]):
                waiting += [package, f"{package}.{member}"]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
