"""Links a user's `njit` function into the samplers' kernels, with no Python in between."""

import functools
import math
from typing import Any, TypeAlias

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

Shape: TypeAlias = tuple[int, ...]
Layout: TypeAlias = tuple[Shape, Shape]  # An array's shape and strides.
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


def link(model: Model, data: Any, buffers: tuple[Floats, ...]) -> tuple[Any, list[Any]]:
    """A C function for `Target.fill_likelihood`, and the arrays whose addresses it must get."""
    result = compile_function(model, data)
    if model.derived:
        fits = isinstance(result, types.BaseTuple) and len(result) == 1 + len(model.derived)
    else:
        fits = isinstance(result, types.Float | types.Integer)
    if not fits:
        wanted = ", ".join(["the log-likelihood", *model.derived])
        raise InputError(f"the model must return {wanted}, but it returns {result}")
    given = buffers, () if data is None else (data,)
    arrays = [np.asarray(item) for item in (*buffers, *(data or ()))]
    layouts = tuple((array.shape, array.strides) for array in arrays)
    shapes = tuple(model.derived.values())
    try:
        return _adapter(model.log_likelihood, numba.typeof(given), layouts, shapes), arrays
    except TypingError:
        raise InputError(f"the model returns {result}, not numbers and arrays") from None


# Never cached on disk: numba would miss a change in the user's helpers or globals.
@functools.lru_cache(maxsize=16)
def _adapter(
    function: Any, given: Any, layouts: tuple[Layout, ...], derived_shapes: tuple[Shape, ...]
) -> Any:
    dimensions = layouts[0][0][0]
    from_addresses, row_on_stack = _from_addresses(given, layouts), _stack_row(dimensions)
    unpack = _unpacker(derived_shapes)

    def fill_likelihood(places: int, addresses: int) -> int:
        (x, log_prior, log_likelihood, derived), rest = from_addresses(addresses)
        row = row_on_stack()
        arguments = (row,) + rest  # noqa: RUF005
        for place in range(places):
            if log_prior[place] > -math.inf:
                for j in range(dimensions):
                    row[j] = x[j, place]
                try:
                    log_likelihood[place] = unpack(function(*arguments), derived, place)
                except Exception:
                    log_likelihood[place] = RAISED
        return 0

    return numba.cfunc(types.int64(types.int64, types.int64))(fill_likelihood)


def _from_addresses(given: Any, layouts: tuple[Layout, ...]) -> Any:
    """A compiled function that rebuilds nested tuples of arrays and numbers, without copying."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        table = builder.inttoptr(values[0], _INT64.as_pointer())
        leaves = enumerate(layouts)

        def build(kind: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                return context.make_tuple(builder, kind, [build(member) for member in kind])
            index, layout = next(leaves)
            is_array = isinstance(kind, types.Array)
            pointer = context.get_data_type(kind.dtype if is_array else kind).as_pointer()
            data = builder.inttoptr(builder.load(builder.gep(table, [_INT64(index)])), pointer)
            if is_array:
                return _array(context, builder, kind, data, layout)
            return context.unpack_value(builder, kind, data)

        return build(given)

    return intrinsic(lambda _, addresses: (given(addresses), lower))


def _stack_row(length: int) -> Any:
    """On the stack, LLVM can keep a short row in registers."""

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=length)
        return _array(context, builder, _ROW, data, ((length,), (8,)))

    return intrinsic(lambda _: (_ROW(), lower))


def _array(context: Any, builder: Any, kind: Any, data: Any, layout: Layout) -> Any:
    array = context.make_array(kind)(context, builder)
    shape, strides = ([_INT64(number) for number in numbers] for numbers in layout)
    itemsize = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=_INT64(itemsize), meminfo=None
    )
    return array._getvalue()


def _unpacker(shapes: tuple[Shape, ...]) -> Any:
    """A compiled function that stores a result's derived quantities and returns its value."""
    if not shapes:
        return intrinsic(lambda _, a, b, c: (a(a, b, c), lambda _, __, ___, values: values[0]))
    unpack = _helper(lambda result, derived, place: result[0])
    offset = 0
    for index, shape in enumerate(shapes, start=1):
        unpack = _unpack_also(unpack, index, offset, shape)
        offset += math.prod(shape)
    return unpack


def _unpack_also(earlier: Any, index: int, offset: int, shape: Shape) -> Any:
    def unpack(result: Any, derived: Floats, place: int) -> Any:
        if result[0] > -math.inf:
            _put(result[index], shape, derived[place, offset:])
        return earlier(result, derived, place)

    return _helper(unpack)


def _put(quantity: Any, shape: Shape, out: Floats) -> None:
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
