"""Carries a model into a new interpreter, where a fork of this one would not be whole.

The script's or notebook's own functions and variables travel by value. Other modules are imported
again there and so lose what was set in them, which is why a copy may have to be checked.
"""

import collections
import contextlib
import functools
import importlib.util
import os
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle
import numpy as np

from mcmc_mpi.arrays import size_text
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.sources import file_of, is_users, users_modules

LARGEST_COPY = 10**9
# They hold nothing that a script sets and a likelihood depends on.
_STATELESS = {"numpy", "scipy", "numba", "pandas", "cloudpickle", "mcmc_mpi"}
_STATELESS |= sys.stdlib_module_names - {"ctypes", "multiprocessing", "importlib"}


class Home(NamedTuple):
    """The module that defines a model, and the model's name there."""

    module: str
    file: str
    name: str


def home_of(model: Model) -> Home | None:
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
        self._imported: set[str] = set()
        self.exact = True

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            _check_size(thing.nbytes)
        if isinstance(thing, CodeType):  # A function may import in its body.
            used = [name for name in thing.co_names if name in sys.modules]
        elif isinstance(thing, ModuleType):
            used = [thing.__name__]
            self.exact &= thing.__name__ not in self._by_value
        else:
            used = [getattr(thing if callable(thing) else type(thing), "__module__", None) or ""]
            is_named = isinstance(thing, FunctionType | type) and thing.__qualname__.isidentifier()
            if is_named and used[0] in self._by_value:
                self.defined.append(thing)
        for name in set(used) - self._by_value - {""}:
            self._note_import(name)
        if isinstance(thing, functools._lru_cache_wrapper) and used[0] in self._by_value:
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        return super().reducer_override(thing)

    def _note_import(self, name: str) -> None:
        if name not in self._imported:
            self._imported.add(name)
            _check_for_mpi(name)
            self.exact &= name.partition(".")[0] in _STATELESS and not is_users(name)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _check_for_mpi(module: str) -> None:
    """Only the rank itself is part of the job."""
    own = module in sys.modules and is_users(module)
    held = list(vars(sys.modules[module]).values()) if own else []
    homes = [one.__name__ if isinstance(one, ModuleType) else type(one).__module__ for one in held]
    if any(name.partition(".")[0] == "mpi4py" for name in [module, *homes]):
        raise pickle.PicklingError("it uses MPI")


def write_copy(model: Model, home: Home | None, file: IO[bytes]) -> bool:
    """Returns whether the copy is sure to behave like the original. Raises if there is none."""
    pickle.dump(_read_copy, file)
    pickler = _Pickler(_Limited(file), {"__main__", *([home.module] if home else [])})
    with contextlib.ExitStack() as undo:
        if home and home.module not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[home.module])
            undo.callback(cloudpickle.unregister_pickle_by_value, sys.modules[home.module])
        pickler.dump(model)
        pickler.dump(list(pickler.defined))
    return pickler.exact


def _read_copy(file: IO[bytes]) -> Model:
    unpickler = pickle.Unpickler(file)
    model: Model = unpickler.load()
    for thing in unpickler.load():  # The model's own `multiprocessing` looks them up by name.
        module = sys.modules.setdefault(thing.__module__, ModuleType(thing.__module__))
        setattr(module, thing.__name__, thing)
    return model


def write_import(home: Home, folder: str, environment: dict[str, str], file: IO[bytes]) -> bool:
    """Instead of a copy: run the model's file again, in `folder` and with the rank's variables."""
    _check_for_mpi(home.module)
    pickle.dump(functools.partial(_import_again, home, folder, environment), file)
    return False


def _import_again(home: Home, folder: str, environment: dict[str, str], _: IO[bytes]) -> Model:
    spec = importlib.util.spec_from_file_location(home.module, home.file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[home.module] = importlib.util.module_from_spec(spec)
    with contextlib.chdir(folder), _also_seeing(environment):
        spec.loader.exec_module(module)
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
