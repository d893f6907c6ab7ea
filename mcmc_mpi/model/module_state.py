"""The plain variables of the user's modules, which a script may have set since their import."""

import importlib
import os
from collections.abc import Set
from numbers import Number
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from mcmc_mpi.model.sources import file_of, is_users, users_modules

Variables: TypeAlias = dict[str, dict[str, Any]]
_DEEPEST = 6
_SIMPLE = (Number, str, bytes, os.PathLike, np.generic, np.ndarray, type(None))


def variables_of(names: Set[str], skipped: Set[str]) -> Variables:
    """Of those modules that are the user's, and of the user's modules that they refer to."""
    own = {name: module for name, module in users_modules().items() if file_of(module)}
    found: Variables = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in own and name not in found and name not in skipped:
            held = {k: v for k, v in vars(own[name]).items() if not k.startswith("__")}
            found[name] = {key: value for key, value in held.items() if _is_plain(value)}
            waiting += map(_home, held.values())
    return found


def restore(variables: Variables) -> None:
    for name, values in variables.items():
        vars(importlib.import_module(name)).update(values)


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value if callable(value) else type(value), "__module__", ""))


def _is_plain(value: Any, depth: int = 0) -> bool:
    if isinstance(value, _SIMPLE) or type(value).__module__.startswith("pandas"):
        return True
    if depth == _DEEPEST or callable(value):
        return False
    if isinstance(value, dict):
        parts: Any = [*value, *value.values()]
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif isinstance(value, SimpleNamespace) or is_users(type(value).__module__):
        parts = [getattr(value, "__dict__", ...)]
    else:
        return False
    return all(_is_plain(part, depth + 1) for part in parts)
