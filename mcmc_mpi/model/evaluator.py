"""Builds a `Target` for a model, and deals with what the model does wrong."""

import contextlib
import ctypes
import functools
import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mcmc_mpi.arrays import Floats, Ints
from mcmc_mpi.errors import ModelError
from mcmc_mpi.findings import Incident
from mcmc_mpi.lanes.layout import aligned_zeros, blocks_for
from mcmc_mpi.lanes.vector import WIDTH
from mcmc_mpi.model import compiled
from mcmc_mpi.model.bounds import BoundsCheck
from mcmc_mpi.model.calls import CallLog, Calls, FailedCall, describe
from mcmc_mpi.model.data import has_mask, masked_as_nan
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.target import (
    CALLS,
    EXAMPLES,
    FAILURES,
    HURRY,
    NANS,
    RAISED,
    WANTS_FINITE,
    WANTS_ZERO,
    Target,
)
from mcmc_mpi.model.witnesses import Witnesses
from mcmc_mpi.processes import is_stop_signal

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_OUT_OF_BOUNDS = (
    "Compiled code does not check its indices, and would have gone on with whatever lies there. "
    "To see the line, run it with NUMBA_DISABLE_JIT=1."
)


class Evaluator:
    """Evaluates up to `capacity` points at a time, for one stretch of steps after another."""

    def __init__(
        self, model: Model, data: Any, capacity: int, *, link: bool, log: CallLog | None = None
    ) -> None:
        self.model, self.capacity, self._reject = model, capacity, False
        self.calls = Calls(model.log_likelihood, data, log or CallLog())
        self._data = data
        self.chains: Sequence[int] | Ints = range(capacity)  # Whose points; below 0 for none.
        self.probing = False  # The points are no chain's, so +inf is only a failure.
        self.incidents: list[Incident] = []
        self.signalled = False  # A failure looks like the work of a signal that stops the job.
        self.error: BaseException | None = None
        self._deadline, self._last_pack = math.inf, 0.0
        self.longest = 0.0  # The seconds of the job's slowest pack, where Python is called.

        priors, places = model.priors, blocks_for(capacity) * WIDTH
        buffers = (
            aligned_zeros((len(priors), places)),
            aligned_zeros((places,)),
            aligned_zeros((places,)),
            aligned_zeros((places, model.derived_size)),
        )
        ends = itertools.accumulate(math.prod(shape) for shape in model.derived.values())
        self._derived = {  # Views of each quantity's columns.
            name: buffers[3][:, end - math.prod(shape) : end].reshape(places, *shape)
            for (name, shape), end in zip(model.derived.items(), ends, strict=True)
        }
        self._in_use: list[Any] = []  # Compiled code holds their addresses.
        addresses = 0
        self.is_linked = link and compiled.can_link(model)
        if self.is_linked:
            adapter, arrays = compiled.link(model, data, buffers)
            table = np.array([array.ctypes.data for array in arrays], np.uintp)
            self._in_use += [adapter, arrays, table]
            fill_likelihood, addresses = adapter.address, table.ctypes.data
        else:
            if compiled.is_compiled(model):
                compiled.compile_function(model, data)
            fill_likelihood = self._address(self._fill_batch if model.vectorized else self._fill)
        self.target = Target(
            *buffers,
            tally=np.zeros(WANTS_ZERO + 1, np.int64),
            bounds=np.column_stack([priors.lower, priors.upper]),
            forms=priors.forms,
            log_constant=priors.log_constant,
            addresses=addresses,
            add_other_priors=self._address(self._add_other_priors) if priors.uncompiled else 0,
            fill_likelihood=fill_likelihood,
            handle_trouble=self._address(self._handle_trouble),
        )
        self.witnesses = Witnesses(self.target)

    def begin(self, *, reject: bool, seconds: float) -> None:
        """Start a job, which should hurry to its end after `seconds`."""
        self.target.tally[:WANTS_FINITE] = 0
        self.incidents, self.signalled, self.error = [], False, None
        self._reject, self._last_pack, self.longest = reject, time.monotonic(), 0.0
        self._deadline = self._last_pack + seconds

    def hurry(self) -> None:
        self.target.tally[HURRY] = 1

    @functools.cached_property
    def _bounds(self) -> BoundsCheck:
        return BoundsCheck(self.model.log_likelihood, self._data)

    def check_bounds(self, x: Floats) -> None:
        """An extra call at x, if the model has `njit` code. A fault is never just rejected."""
        priors, faulty = self.model.priors, False
        if not (self._bounds.applies and ((priors.lower < x) & (x < priors.upper)).all()):
            return
        # A Python model can count its calls.
        self.target.tally[CALLS] += not compiled.is_compiled(self.model)
        with contextlib.suppress(FailedCall, SystemExit, KeyboardInterrupt):
            given = x[None] if self.model.vectorized else x
            faulty = self.calls.call(given, self._bounds.finds_fault)
        self.calls.rest()
        if faulty:
            where = f"at {self.model.show(x)}\n{_OUT_OF_BOUNDS}"
            self.error = ModelError(f"the model used an index that is out of bounds {where}")

    def _address(self, method: Callable[[int], None]) -> int:
        def guarded(places: int, _addresses: int) -> int:
            try:
                method(places)
            except BaseException as error:  # It cannot cross the kernel's compiled frames.
                self.error = error
            self.calls.rest()
            now = time.monotonic()
            if now - self._last_pack > self.longest:
                self.longest = now - self._last_pack
            self._last_pack = now
            if now > self._deadline and not self.calls.replaying:
                self.hurry()
            return self.error is not None

        self._in_use.append(_CALLBACK(guarded))
        return ctypes.cast(self._in_use[-1], ctypes.c_void_p).value or 0

    def _add_other_priors(self, places: int) -> None:
        x, log_prior = self.target.x, self.target.log_prior
        inside = np.flatnonzero(log_prior[:places] > -math.inf)
        for prior, where in self.model.priors.uncompiled:
            for terms in prior.log_density(x[where][:, inside]):
                log_prior[inside] += np.where(terms < math.inf, terms, -math.inf)

    def _fill(self, places: int) -> None:
        target, call = self.target, self.calls.call
        log_likelihood: Any = target.log_likelihood.data  # Quicker to index than the array.
        plain = not self._derived
        log_priors = target.log_prior[:places].tolist()
        for place, x in enumerate(target.x[:, :places].T.copy()):
            if log_priors[place] > -math.inf:
                try:
                    result = call(x)
                except BaseException as error:
                    self._fail(place, error)
                    continue
                if plain and isinstance(result, float):
                    log_likelihood[place] = result
                elif type(result) is tuple and self._store_usual(result, place):
                    log_likelihood[place] = result[0]
                else:
                    self._store(result, place, ())

    def _store_usual(self, result: tuple[Any, ...], place: int) -> bool:
        """Floats and float arrays of the declared shapes need none of `_store`'s checks."""
        if len(result) != 1 + len(self._derived) or not isinstance(result[0], float):
            return False
        for part, out in zip(result[1:], self._derived.values(), strict=True):
            if isinstance(part, float):
                if out.ndim > 1:
                    return False
            elif type(part) is not np.ndarray or (part.shape, part.dtype) != (out.shape[1:], float):
                return False
            out[place] = part
        return True

    def _fill_batch(self, places: int) -> None:
        self._fill_together(np.flatnonzero(self.target.log_prior[:places] > -math.inf))

    def _fill_together(self, places: Any) -> None:
        if not len(places):
            return
        try:
            result = self.calls.call(self.target.x.T[places].copy())
        except BaseException as error:
            if len(places) == 1:
                self._fail(places[0], error)
                return
            failure = error
        else:
            self._store(result, places, places.shape)
            return
        # Find the points to blame, so that the others are not rejected with them.
        failures = self.target.tally[FAILURES]
        self.target.tally[CALLS] += len(places)
        for index in range(len(places)):
            self._fill_together(places[index : index + 1])
        if failures == self.target.tally[FAILURES] and not self._reject:
            what = f"failed on a batch of {len(places)} points, though on none alone"
            raise self._error(places[0], what, describe(failure))

    def _store(self, result: Any, places: Any, leading: tuple[int, ...]) -> None:
        """Check what the model returned for one place, or for a batch of `leading` places."""
        derived, first = self._derived, places[0] if leading else places
        several = isinstance(result, tuple) or (bool(derived) and isinstance(result, list))
        parts = result if several else (result,)
        value = self._numbers(parts[0] if parts else None, "the log-likelihood", leading, first)
        self.target.log_likelihood[places] = value
        if (derived or len(parts) > 1) and (value.max() if leading else value) == -math.inf:
            return
        if len(parts) != 1 + len(derived) and not np.isnan(value).all():
            wanted = ", ".join(["the log-likelihood", *derived])
            raise self._error(first, f"returned {len(parts)} values, not {wanted},")
        for part, (name, out) in zip(parts[1:], derived.items(), strict=False):
            out[places] = self._numbers(part, name, leading + out.shape[1:], first)

    def _numbers(self, part: Any, name: str, shape: tuple[int, ...], place: int) -> Any:
        try:
            numbers = np.asarray(masked_as_nan(part) if has_mask(part) else part)
        except (TypeError, ValueError):
            numbers = np.asarray(None)
        if numbers.dtype.kind not in "biuf":
            raise self._error(place, f"returned {part!r:.80} for {name}, not real numbers,")
        if numbers.shape != shape and not numbers.size == 1 == math.prod(shape):
            raise self._error(place, f"returned shape {numbers.shape} for {name}, not {shape},")
        return numbers.reshape(shape)

    def _handle_trouble(self, places: int) -> None:
        log_likelihood = self.target.log_likelihood
        for place, value in enumerate(log_likelihood[:places].tolist()):
            if math.isnan(value):
                self.witnesses.note_lost(place, repeatable=True)
                self._record(NANS, "nan", place, str)
            elif value == RAISED and self.is_linked:
                self._explain_compiled_failure(place)
            elif value >= RAISED and self.probing:
                self._fail(place, FailedCall("It returned +inf."))
            elif value >= RAISED:
                raise self._error(place, "returned +inf, which is not a log density,")
            else:
                continue
            log_likelihood[place] = -math.inf
        self.witnesses.look(places)

    def _explain_compiled_failure(self, place: int) -> None:
        """Compiled code drops the exception, so repeat the call from Python to see it."""
        failure: BaseException = FailedCall("It raised an exception, but not when called again.")
        if self.target.tally[FAILURES] < EXAMPLES:
            try:
                result = self.calls.function(self.target.x[:, place].copy())
            except BaseException as error:
                failure = error
            else:
                self._store(result, place, ())
        self._fail(place, failure)

    def _fail(self, place: int, error: BaseException) -> None:
        self.signalled |= is_stop_signal(getattr(error, "returncode", None))
        # A crash or a time-out says little about the parameters, and is dear to repeat.
        self.witnesses.note_lost(place, repeatable=not isinstance(error, FailedCall))
        self._record(FAILURES, "failure", place, lambda: describe(error))
        if self.calls.cancelled or not self._reject:
            raise self._error(place, "failed", describe(error))

    def _record(self, counter: int, kind: str, place: int, message: Callable[[], str]) -> None:
        self.target.tally[counter] += 1
        if self.target.tally[counter] <= EXAMPLES:
            x = self.target.x[:, place].tolist()
            self.incidents.append(Incident(kind, int(self.chains[place]), x, message()))

    def _error(self, place: int, what: str, details: str = "") -> ModelError:
        where, chain = f"at {self.model.show(self.target.x[:, place])}", self.chains[place]
        where = f"in chain {chain} {where}" if chain >= 0 else where
        return ModelError(f"the model {what} {where}\n{details}".rstrip())
