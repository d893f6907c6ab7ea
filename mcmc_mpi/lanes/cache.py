"""Keeps a kernel's machine code on disk, where any file may be missing, damaged or contested.

numba's own cache numbers its data files and lists them in an index. Two processes that save at
once take the same number, and one then loads code for another signature or processor. Here a
file's name follows from all that its code depends on, so there is nothing to agree on.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize

from mcmc_mpi.arrays import short_hash

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (mcmc_mpi[\w.]*) import (\w*)", re.MULTILINE)
_DIGEST_BYTES = hashlib.sha256().digest_size


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Stands in for a dispatcher's cache. A file is a checksum, then the pickled code."""

    def __init__(self, function: Callable[..., Any], *modules: str) -> None:
        """The code depends on the function's module, on `modules`, and on what they import."""
        self._function = function
        # Now, because the source may be replaced before the first call.
        self._source = _fingerprint(function.__module__, *modules)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if not _is_ours(signature):
            return None
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        digest, pickled = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if hashlib.sha256(pickled).digest() != digest:
            return None
        saved_signature, parts = pickle.loads(pickled)
        if saved_signature != signature:  # Two types may print alike.
            return None
        return compiler.CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Dynamic globals are addresses in this process.
        if compiled.library.has_dynamic_globals or not _is_ours(signature):
            return
        pickled = serialize.dumps((signature, compiled._reduce()))
        path = self._path(signature, compiled.codegen)
        partial = path.with_name(f"{uuid.uuid4().hex}.part")
        with contextlib.suppress(OSError):  # Full or read-only: the next run compiles again.
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(hashlib.sha256(pickled).digest() + pickled)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        function, config = self._function, numba.config
        processor = codegen.magic_tuple()  # The system, the model and each of its features.
        versions = sys.implementation.cache_tag, sys.abiflags, numba.__version__, np.__version__
        place = function.__module__, function.__code__.co_firstlineno
        types = signature, _fingerprint(*sorted(_modules_of(signature)))
        depends_on = place, types, processor, versions, config.BOUNDSCHECK, config.OPT
        key = short_hash(repr(depends_on).encode())
        home = Path(config.CACHE_DIR or platformdirs.user_cache_dir("mcmc_mpi"))
        return home / self._source / f"{function.__name__}-{key}.kernel"


def _modules_of(signature: Any) -> set[str]:
    """Of the named tuples among the types, whose methods are compiled into the kernel."""
    found = set()
    for kind in signature:
        if hasattr(kind, "instance_class"):
            found.add(kind.instance_class.__module__)
        if isinstance(kind, numba.types.BaseTuple):
            found |= _modules_of(kind.types)
    return found


def _is_ours(signature: Any) -> bool:
    """A user's code may change unseen."""
    return all(module.startswith("mcmc_mpi.") for module in _modules_of(signature))


@functools.cache
def _fingerprint(*modules: str) -> str:
    """A hash of the modules' source and of all that they import from this package."""
    sources: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        path = _ROOT.joinpath(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for package, member in _IMPORT.findall(sources[name]):
                waiting += [package, f"{package}.{member}"]
    return short_hash(repr(sorted(sources.items())).encode())
