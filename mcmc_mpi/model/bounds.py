"""Calls a model once with its `njit` code checking every index, which numba otherwise does not."""

import contextlib
import dis
import functools
import gc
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
_HOLDERS = dict, list, tuple, functools.partial, functools._lru_cache_wrapper
_WRAPPERS = MethodType, staticmethod, classmethod, property
_MOST_PARTS, _MOST_VISITS = 1_000, 100_000  # More than that is data, not code.
_twins: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class BoundsCheck:
    """Covers the function and the user's own `njit` helpers. Libraries stay as they are."""

    def __init__(self, function: Callable[..., Any], data: Any) -> None:
        self._function, self._rest = function, () if data is None else (data,)
        self._is_compiled = isinstance(function, CPUDispatcher)
        # An installed model's helpers are its own too.
        self._package = self._is_compiled and _home(function).partition(".")[0]
        self._has_helpers = any(
            isinstance(thing, CPUDispatcher) and thing is not function for thing in self._reached()
        )
        self.applies = self._is_compiled or self._has_helpers
        self._faulty = False

    def finds_fault(self, x: Floats) -> bool:
        """Any other trouble is left for the real call to meet."""
        function: Any = self._function
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if self._is_compiled and not self._has_helpers and not _has_loop(function.py_func):
                with contextlib.suppress(Exception):  # NumPy checks too, without compiling.
                    function.py_func(x.copy(), *self._rest)
                    return False
            with self._twins_standing_in(), contextlib.suppress(Exception):
                function(x.copy(), *self._rest)
        return self._faulty

    @contextlib.contextmanager
    def _twins_standing_in(self) -> Iterator[None]:
        """For calls from Python and from code that is being compiled, however they find it."""
        usual_call, usual_type = CPUDispatcher.__call__, CPUDispatcher._numba_type_.fget

        def call(function: Any, /, *arguments: Any, **named: Any) -> Any:
            try:
                return usual_call(self._twin(function), *arguments, **named)
            except IndexError as error:  # The model may catch it.
                self._faulty |= str(error) == _NUMBAS_WORDS
                raise

        CPUDispatcher.__call__ = call
        CPUDispatcher._numba_type_ = property(lambda function: usual_type(self._twin(function)))
        try:
            yield
        finally:
            del CPUDispatcher.__call__, CPUDispatcher._numba_type_

    def _twin(self, function: Any) -> Any:
        if function.targetoptions.get("boundscheck") or not self._is_own(function):
            return function
        if function not in _twins:
            # A parallel loop would lose the exception.
            options = function.targetoptions | {"boundscheck": True, "parallel": False}
            _twins[function] = numba.jit(locals=function.locals, **options)(function.py_func)
        return _twins[function]

    def _is_own(self, thing: Any) -> bool:
        home = _home(thing)
        beside = home.partition(".")[0] == self._package and not is_machinery(home)
        return beside or is_users(home)

    def _reached(self) -> Iterator[Any]:
        """The user's own objects that the function may use. A Python model often has no helper."""
        waiting, seen = [self._function], dict[int, Any]()
        while waiting and len(seen) < _MOST_VISITS:
            thing = waiting.pop()
            if id(thing) in seen:
                continue
            seen[id(thing)] = thing
            if self._is_own(thing):
                yield thing
            elif not issubclass(type(thing), _HOLDERS + _WRAPPERS):
                continue
            waiting += self._parts(thing)[:_MOST_PARTS]

    def _parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, CPUDispatcher):
            return [thing.py_func]
        if not isinstance(thing, FunctionType):
            return [] if isinstance(thing, ModuleType) else gc.get_referents(thing)
        names = {name for code in code_within(thing.__code__) for name in code.co_names}
        parts = [*gc.get_referents(*thing.__closure__ or ()), thing.__defaults__]
        spaces = [thing.__globals__]
        for space in spaces:
            parts += [space[name] for name in names if name in space]
            modules = (one for one in parts if isinstance(one, ModuleType) and self._is_own(one))
            spaces += [new for new in map(vars, modules) if all(new is not old for old in spaces)]
        return [*parts, thing.__kwdefaults__]


def _home(thing: Any) -> str:
    if issubclass(type(thing), ModuleType):
        return str(thing.__name__)
    named = issubclass(type(thing), FunctionType | CPUDispatcher | type)
    return str((thing if named else type(thing)).__module__)


def _has_loop(function: FunctionType) -> bool:
    steps = (step for code in code_within(function.__code__) for step in dis.get_instructions(code))
    return any("BACKWARD" in step.opname for step in steps)
