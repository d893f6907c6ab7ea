"""Tells the user's own code from libraries, and notices when it has been edited."""

import contextlib
import functools
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from mcmc_mpi.arrays import short_hash
from mcmc_mpi.model.data import is_machinery
from mcmc_mpi.model.model import Model

FUNCTION = "its function"
_LARGEST_READ = 2**24


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return tuple(os.path.join(folder, "") for folder in folders)


def file_of(module: Any) -> str | None:
    # Not by `getattr`, which would make a lazy module load.
    file = object.__getattribute__(module, "__dict__").get("__file__")
    return file if isinstance(file, str) else None


def is_users(name: str | None) -> bool:
    """Whether the module of this name is neither installed nor this package's own machinery."""
    module = sys.modules.get(name or "")
    if name == "__main__" or not isinstance(module, ModuleType):
        return True
    file = file_of(module)
    if file is None:
        return object.__getattribute__(module, "__dict__").get("__spec__") is None
    return not (file.startswith(_library_folders()) or is_machinery(f"{name}."))


def users_modules() -> dict[str, ModuleType]:
    loaded = list(sys.modules.items())
    return {name: one for name, one in loaded if isinstance(one, ModuleType) and is_users(name)}


def code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)


def source_fingerprints(model: Model) -> dict[str, str]:
    """Of the function, the user's loaded files, and an external program's template."""
    files = [Path(name) for one in users_modules().values() if (name := file_of(one))]
    if model.program is not None:
        files += sorted(model.program.template.rglob("*"))
    digests: dict[str, list[str]] = {FUNCTION: [short_hash(_text_of(function_of(model)).encode())]}
    for file in files:
        with contextlib.suppress(OSError):
            if file.is_file():
                with file.open("rb") as stream:
                    digests.setdefault(file.name, []).append(short_hash(stream.read(_LARGEST_READ)))
    return {name: short_hash(repr(sorted(set(alike))).encode()) for name, alike in digests.items()}


def edited(was: dict[str, str], now: dict[str, str]) -> list[str]:
    """Files that only one of the two runs loaded say nothing."""
    changed = [name for name in was if now.get(name, was[name]) != was[name]]
    return [name for name in changed if name != FUNCTION] or changed


def function_of(model: Model) -> Any:
    """The Python function that the user wrote, without what wraps it."""
    given: Any = model.log_likelihood if model.program is None else model.program.reader
    given = given.func if isinstance(given, functools.partial) else given
    given = getattr(given, "py_func", given)
    return given if inspect.isroutine(given) else type(given).__call__


def _text_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError, SyntaxError):  # Typed at a prompt, or built in.
        codes = code_within(function.__code__) if hasattr(function, "__code__") else ()
        plain = int, float, str, tuple
        return repr([(c.co_code, [k for k in c.co_consts if isinstance(k, plain)]) for c in codes])
