"""Calls a model once with its `njit` code checking every index, which numba otherwise does not."""

import contextlib
import dis
import functools
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

from mcmc_mpi.arrays import Floats
from mcmc_mpi.model.data import is_machinery
from mcmc_mpi.model.sources import code_within, is_users

_NUMBAS_WORDS = "index is out of bounds"
_checked_twins: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class BoundsCheck:
    """Covers the function and the user's `njit` helpers that it names. Libraries stay compiled."""

    def __init__(self, function: Callable[..., Any], data: Any) -> None:
        self._function, self._rest = function, () if data is None else (data,)
        # An installed model's helpers are its own too.
        self._package = isinstance(function, CPUDispatcher) and _home(function).partition(".")[0]
        self._helpers: list[tuple[Callable[[Any], None], Any]] = []  # With what rebinds each.
        self._seen: dict[int, Any] = {}
        with contextlib.suppress(RecursionError):  # A long chain of the user's objects.
            self._visit(function)

    @property
    def applies(self) -> bool:
        return bool(self._helpers) or isinstance(self._function, CPUDispatcher)

    def finds_fault(self, x: Floats) -> bool:
        """Any other trouble is left for the real call to meet."""
        function = self._function
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if isinstance(function, CPUDispatcher):
                if not self._helpers and not _has_loop(function.py_func):
                    with contextlib.suppress(Exception):  # NumPy checks too, without compiling.
                        function.py_func(x.copy(), *self._rest)
                        return False
                function = _checked(function)
            try:
                with self._helpers_checked():
                    function(x.copy(), *self._rest)
            except Exception as error:
                return isinstance(error, IndexError) and str(error) == _NUMBAS_WORDS
        return False

    @contextlib.contextmanager
    def _helpers_checked(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for rebind, helper in self._helpers:
                rebind(_checked(helper))
                undo.callback(rebind, helper)
            yield

    def _is_own(self, thing: Any) -> bool:
        home = _home(thing)
        beside = home.partition(".")[0] == self._package and not is_machinery(home)
        return beside or is_users(home)

    def _visit(self, thing: Any, rebind: Callable[[Any], None] | None = None) -> None:
        if isinstance(thing, functools.partial | MethodType):
            self._visit(thing.__self__ if isinstance(thing, MethodType) else thing.func)
            return
        if not self._is_own(thing):
            return
        if isinstance(thing, CPUDispatcher) and rebind is not None:
            self._helpers.append((rebind, thing))
        if id(thing) in self._seen:
            return
        self._seen[id(thing)] = thing
        function = thing.py_func if isinstance(thing, CPUDispatcher) else thing
        if isinstance(function, FunctionType):
            self._visit_function(function)
        elif not isinstance(thing, ModuleType):
            for kind in (thing if isinstance(thing, type) else type(thing)).__mro__:
                for member in vars(kind).values() if self._is_own(kind) else ():
                    self._visit(member)
            if not isinstance(thing, type):
                self._visit_names(getattr(thing, "__dict__", {}), None)

    def _visit_function(self, function: FunctionType) -> None:
        names = {name for code in code_within(function.__code__) for name in code.co_names}
        self._visit_names(function.__globals__, names)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                self._visit(cell.cell_contents, functools.partial(setattr, cell, "cell_contents"))

    def _visit_names(self, space: dict[str, Any], names: set[str] | None) -> None:
        for name in [name for name in space if names is None or name in names]:
            thing = space[name]
            if not isinstance(thing, ModuleType):
                self._visit(thing, functools.partial(space.__setitem__, name))
            elif names and self._is_own(thing):
                self._visit_names(vars(thing), names - {name})


def _home(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    named = isinstance(thing, FunctionType | CPUDispatcher | type)
    return str((thing if named else type(thing)).__module__)


def _has_loop(function: FunctionType) -> bool:
    steps = (step for code in code_within(function.__code__) for step in dis.get_instructions(code))
    return any("BACKWARD" in step.opname for step in steps)


def _checked(function: Any) -> Any:
    if function not in _checked_twins:
        # A parallel loop would lose the exception.
        options = function.targetoptions | {"boundscheck": True, "parallel": False}
        _checked_twins[function] = numba.jit(locals=function.locals, **options)(function.py_func)
    return _checked_twins[function]
