"""Links a user's `njit` function into the samplers' kernels, with no Python in between."""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError, TypingError
from numba.extending import intrinsic, is_jitted, overload

from mcmc_mpi.arrays import Floats
from mcmc_mpi.errors import InputError
from mcmc_mpi.model.model import Model
from mcmc_mpi.model.target import RAISED

_ROW = types.float64[::1]
_INT64 = ir.IntType(64)
_helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


def is_compiled(model: Model) -> bool:
    function: Any = model.log_likelihood
    return is_jitted(function) and bool(function.targetoptions.get("nopython"))


def can_link(model: Model) -> bool:
    return is_compiled(model) and not model.vectorized


def compile_function(model: Model, data: Any) -> Any:
    """Compile for the arguments that the run passes, and return the type of the result."""
    function: Any = model.log_likelihood
    x = types.float64[:, ::1] if model.vectorized else _ROW
    arguments = (x,) if data is None else (x, numba.typeof(data))
    try:
        context = function.typingctx
        context.refresh()
        signature = context.resolve_function_type(numba.typeof(function), arguments, {})
    except (NumbaError, TypeError) as error:
        raise InputError(f"numba cannot compile the model:\n{error}") from None
    if signature is None:
        raise InputError(f"the model's numba signature does not accept {arguments}")
    return signature.return_type


def link(model: Model, data: Any, buffers: tuple[Floats, Floats, Floats, Floats]) -> Any:
    """A C function for `Target.fill_likelihood`. The caller keeps `data` and `buffers` alive.

    Never cached on disk: numba would miss a change in the user's helpers or globals.
    """
    function, dimensions = model.log_likelihood, len(model.names)
    result = compile_function(model, data)
    if model.derived:
        fits = isinstance(result, types.BaseTuple) and len(result) == 1 + len(model.derived)
    else:
        fits = isinstance(result, types.Float | types.Integer)
    if not fits:
        wanted = ", ".join(["the log-likelihood", *model.derived])
        raise InputError(f"the model must return {wanted}, but it returns {result}")
    pinned, row_on_stack = _pinned(buffers), _stack_row(dimensions)
    rest = _pinned(() if data is None else (data,))
    unpack = _unpacker(model)

    def fill_likelihood(places: int) -> int:
        x, log_prior, log_likelihood, derived = pinned()
        row = row_on_stack()
        arguments = (row,) + rest()  # noqa: RUF005
        for place in range(places):
            if log_prior[place] > -math.inf:
                for j in range(dimensions):
                    row[j] = x[j, place]
                try:
                    log_likelihood[place] = unpack(function(*arguments), derived, place)
                except Exception:
                    log_likelihood[place] = RAISED
        return 0

    try:
        return numba.cfunc(types.int64(types.int64))(fill_likelihood)
    except TypingError:
        raise InputError(f"the model returns {result}, not numbers and arrays") from None


def _pinned(value: Any) -> Any:
    """A compiled function that returns nested tuples of numbers and arrays, without copying.

    numba would embed a copy of each array that a closure captures.
    """

    def build(context: Any, builder: Any, kind: Any, item: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = [build(context, builder, *pair) for pair in zip(kind, item, strict=True)]
            return context.make_tuple(builder, kind, members)
        if isinstance(kind, types.Array):
            data = _INT64(item.ctypes.data).inttoptr(context.get_data_type(kind.dtype).as_pointer())
            return _array(context, builder, kind, data, item)
        return context.get_constant_generic(builder, kind, item)

    kind = numba.typeof(value)
    return intrinsic(lambda _: (kind(), lambda c, b, *_: build(c, b, kind, value)))


def _stack_row(length: int) -> Any:
    """On the stack, LLVM can keep a short row in registers."""

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=length)
        return _array(context, builder, _ROW, data, np.empty(length))

    return intrinsic(lambda _: (_ROW(), lower))


def _array(context: Any, builder: Any, kind: Any, data: Any, like: Any) -> Any:
    array = context.make_array(kind)(context, builder)
    context.populate_array(
        array,
        data=data,
        shape=[_INT64(length) for length in like.shape],
        strides=[_INT64(stride) for stride in like.strides],
        itemsize=_INT64(like.itemsize),
        meminfo=None,
    )
    return array._getvalue()


def _unpacker(model: Model) -> Any:
    """A compiled function that stores a result's derived quantities and returns its value."""
    if not model.derived:
        return intrinsic(lambda _, a, b, c: (a(a, b, c), lambda _, __, ___, values: values[0]))
    unpack = _helper(lambda result, derived, place: result[0])
    offset = 0
    for index, shape in enumerate(model.derived.values(), start=1):
        unpack = _unpack_also(unpack, index, offset, shape)
        offset += math.prod(shape)
    return unpack


def _unpack_also(earlier: Any, index: int, offset: int, shape: tuple[int, ...]) -> Any:
    def unpack(result: Any, derived: Floats, place: int) -> Any:
        if result[0] > -math.inf:
            _put(result[index], shape, derived[place, offset:])
        return earlier(result, derived, place)

    return _helper(unpack)


def _put(quantity: Any, shape: tuple[int, ...], out: Floats) -> None:
    raise NotImplementedError("compiled code only")


def _put_for(quantity: Any, shape: Any, out: Any) -> Any:
    def put_number(quantity: Any, shape: Any, out: Any) -> None:
        out[0] = quantity

    def put_array(quantity: Any, shape: Any, out: Any) -> None:
        if quantity.shape != shape:
            raise ValueError("wrong shape")  # Python repeats the call and words the message.
        for index, value in enumerate(quantity.flat):
            out[index] = value

    if isinstance(quantity, types.Array):
        return put_array
    return put_number if len(shape) == 0 else None


overload(_put)(_put_for)
