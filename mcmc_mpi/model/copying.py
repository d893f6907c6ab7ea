"""Carries a model into a new interpreter, where a fork of this one would not be whole.

The functions and variables of the script or notebook, and of the model's own file, travel by value.
Other modules are imported again, and may lose what was set in them: a copy has to be checked.
"""

import collections
import contextlib
import copy
import functools
import importlib.util
import linecache
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np

from mcmc_mpi.arrays import size_text
from mcmc_mpi.model import reducers
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.module_state import restore, variables_of
from mcmc_mpi.model.sources import file_of, function_of, is_users, users_modules

LARGEST_COPY = 10**9
# They hold nothing that a script sets and a likelihood depends on.
_STATELESS = {"numpy", "scipy", "numba", "pandas", "cloudpickle", "mcmc_mpi"}
_STATELESS |= sys.stdlib_module_names - {"ctypes", "multiprocessing", "importlib"}


class Home(NamedTuple):
    """The module that defines a model, and the model's name there."""

    module: str
    file: str
    name: str


def _home_of(model: Model) -> Home | None:
    found = (
        Home(module_name, file, name)
        for module_name, module in users_modules().items()
        if module_name not in ("__main__", "__mp_main__") and (file := file_of(module))
        for name, value in list(vars(module).items())
        if value is model
    )
    return next(found, None)


class _Limited:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size = file, 0

    def write(self, content: Any) -> None:
        self._size += memoryview(content).nbytes
        _check_size(self._size)
        self._file.write(content)


def _check_size(size: int) -> None:
    if size > LARGEST_COPY:
        raise pickle.PicklingError(f"its variables hold over {size_text(LARGEST_COPY)}")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, by_value: set[str]) -> None:
        super().__init__(file, protocol=5)
        self._by_value = by_value
        self.defined: list[Any] = []  # Top-level functions and classes that went by value.
        self.imported: set[str] = set()
        self.self_contained = True

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            _check_size(thing.nbytes)
        if isinstance(thing, CodeType):  # A function may import in its body.
            used = [name for name in thing.co_names if name in sys.modules]
        elif isinstance(thing, ModuleType):
            used = [thing.__name__]
            self.self_contained &= thing.__name__ not in self._by_value
        else:
            used = [getattr(thing if callable(thing) else type(thing), "__module__", None) or ""]
            is_named = isinstance(thing, FunctionType | type) and thing.__qualname__.isidentifier()
            if is_named and used[0] in self._by_value:
                self.defined.append(thing)
        for name in set(used) - self._by_value - {""}:
            self._note_import(name)
        if isinstance(thing, functools._lru_cache_wrapper) and used[0] in self._by_value:
            return reducers.reduce_cached(thing)
        return reducers.reduce(thing) or super().reducer_override(thing)

    def _note_import(self, name: str) -> None:
        if name not in self.imported:
            self.imported.add(name)
            _check_for_mpi(name)
            self.self_contained &= _is_stateless(name)


def _check_for_mpi(module: str) -> None:
    """Only the rank itself is part of the job."""
    own = module in sys.modules and is_users(module)
    held = list(vars(sys.modules[module]).values()) if own else []
    homes = [one.__name__ if isinstance(one, ModuleType) else type(one).__module__ for one in held]
    if any(name.partition(".")[0] == "mpi4py" for name in [module, *homes]):
        raise pickle.PicklingError("it uses MPI")


def writers(model: Model, folder: str, *, keen: bool) -> Iterator[Callable[[IO[bytes]], bool]]:
    """Each stores the model in a file, or raises, and tells whether it is self-contained.

    `keen` allows running the model's file a second time, in `folder`, with whatever that sets off.
    """
    home, bare = _home_of(model), copy.copy(model)
    bare.data = None if bare.data is None else {}  # The data travels by itself.
    scripts = {"__main__", *([home.module] if home else [])}
    beside = getattr(function_of(model), "__module__", "__main__")
    if beside in users_modules() and beside not in scripts:
        yield functools.partial(_write_copy, bare, scripts | {beside})
    yield functools.partial(_write_copy, bare, scripts)
    if keen and home is not None:
        yield functools.partial(_write_import, home, folder)


def _write_copy(model: Model, by_value: set[str], file: IO[bytes]) -> bool:
    pickle.dump(_read_copy, file)
    pickler = _Pickler(_Limited(file), by_value)
    with contextlib.ExitStack() as undo:
        for name in by_value - {"__main__"} - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        pickler.dump(model)
        pickler.dump(variables_of(pickler.imported, skipped=by_value))
        pickler.dump(list(pickler.defined))
    pickle.dump(_interpreter(by_value), file)
    pickle.dump(_cells(), file)
    return pickler.self_contained


def _interpreter(by_value: set[str]) -> tuple[int, list[Any], dict[str, dict[str, Any]]]:
    """Its recursion limit, its warnings filters, and where the copied modules came from."""
    filters = [one for one in warnings.filters if _is_stateless(one[2].__module__)]
    origins = {}
    for name in by_value:
        module = sys.modules[name]
        spec = getattr(module, "__spec__", None)
        origins[name] = {
            "__spec__": spec and ModuleSpec(spec.name, None),
            "__file__": file_of(module),
        }
    return sys.getrecursionlimit(), filters, origins


def _cells() -> dict[str, Any]:
    """Source that is in no file, as a notebook's. Tracebacks and fingerprints need it."""
    entries: dict[str, Any] = dict(linecache.cache)
    return {name: entry for name, entry in entries.items() if entry[1:2] == (None,)}


def _is_stateless(module: str) -> bool:
    return module.partition(".")[0] in _STATELESS and not is_users(module)


def _read_copy(file: IO[bytes]) -> Model:
    unpickler = pickle.Unpickler(file)
    model: Model = unpickler.load()
    restore(unpickler.load())
    for thing in unpickler.load():  # The model's own `multiprocessing` looks them up by name.
        module = sys.modules.setdefault(thing.__module__, ModuleType(thing.__module__))
        setattr(module, thing.__name__, thing)
    recursion_limit, filters, origins = pickle.load(file)
    linecache.cache.update(pickle.load(file))
    sys.setrecursionlimit(recursion_limit)
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]
    for name in origins.keys() & sys.modules.keys():  # A spawned pool imports them from there.
        vars(sys.modules[name]).update(origins[name])
    return model


def _write_import(home: Home, folder: str, file: IO[bytes]) -> bool:
    _check_for_mpi(home.module)
    pickle.dump(functools.partial(_import_again, home, folder, dict(os.environ)), file)
    _Pickler(_Limited(file), {"__main__"}).dump(variables_of({home.module}, skipped={"__main__"}))
    return False


def _import_again(home: Home, folder: str, environment: dict[str, str], file: IO[bytes]) -> Model:
    spec = importlib.util.spec_from_file_location(home.module, home.file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[home.module] = importlib.util.module_from_spec(spec)
    with contextlib.chdir(folder), _also_seeing(environment):
        spec.loader.exec_module(module)
    restore(pickle.load(file))
    model: Model = getattr(module, home.name)
    return model


@contextlib.contextmanager
def _also_seeing(environment: dict[str, str]) -> Iterator[None]:
    """Python code may name a folder after its rank. Compiled code must not join the job."""
    real = os.environ
    os.environ = collections.ChainMap(real, environment)  # type: ignore[assignment]  # noqa: B003
    try:
        yield
    finally:
        os.environ = real  # noqa: B003
