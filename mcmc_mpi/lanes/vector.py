"""Eight numbers that compiled code handles as one, a lane for each chain.

Every lane runs the same instructions, so a chain's bits never depend on its neighbours.
Operators work as on scalars, and a scalar operand is repeated across the lanes.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 8
Lanes: TypeAlias = Any  # A value of `LanesType`, which exists only in compiled code.


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, scalar: Any, element: Any) -> None:
        self.scalar = scalar
        self.vector = ir.VectorType(element, WIDTH)
        super().__init__(f"{scalar}x{WIDTH}")


_FLOATS = LanesType(types.float64, ir.DoubleType())
_WORDS = LanesType(types.uint64, ir.IntType(64))
_MASK = LanesType(types.boolean, ir.IntType(1))
_LANES_OF = {types.float64: _FLOATS, types.uint64: _WORDS}
_INT32 = ir.IntType(32)

register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _widen(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    if isinstance(kind, LanesType):
        return value
    scalar = context.cast(builder, value, kind, lanes.scalar)
    first = builder.insert_element(lanes.vector(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WIDTH)(None))


def _llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _fma(builder: Any, *values: Any) -> Any:
    return _llvm(builder, f"llvm.fmuladd.v{WIDTH}f64", _FLOATS.vector, *values)


def _operator(function: Any, emit: dict[LanesType, str]) -> None:
    """Define a binary operator from the name of an instruction, or the sign of a comparison."""

    def lanes_of(*kinds: Any) -> Any:
        return next((kind for kind in kinds if kind in emit), None)

    def typer(left: Any, right: Any) -> Any:
        lanes = lanes_of(left, right)
        return lanes if lanes is None or emit[lanes][0].isalpha() else _MASK

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = lanes_of(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        operands = [_widen(context, builder, value, kind, lanes) for value, kind in pairs]
        if emit[lanes][0].isalpha():
            return getattr(builder, emit[lanes])(*operands)
        return builder.fcmp_ordered(emit[lanes], *operands)

    type_callable(function)(lambda context: typer)
    for kinds in (LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType):
        lower_builtin(function, *kinds)(lower)


_operator(operator.add, {_FLOATS: "fadd", _WORDS: "add"})
_operator(operator.sub, {_FLOATS: "fsub"})
_operator(operator.mul, {_FLOATS: "fmul"})
_operator(operator.truediv, {_FLOATS: "fdiv"})
_operator(operator.and_, {_WORDS: "and_", _MASK: "and_"})
_operator(operator.or_, {_WORDS: "or_"})
_operator(operator.xor, {_WORDS: "xor"})
_operator(operator.lshift, {_WORDS: "shl"})
_operator(operator.rshift, {_WORDS: "lshr"})
_operator(operator.lt, {_FLOATS: "<"})
_operator(operator.gt, {_FLOATS: ">"})


def _instruction(typer: Callable[..., Any]) -> Any:
    return intrinsic(typer)


def _on_floats(result: Any, kinds: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return emit(builder, *(_widen(context, builder, *pair, _FLOATS) for pair in pairs))

    return result(*kinds), lower


@_instruction
def spread(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _on_floats(_FLOATS, (value,), lambda builder, lanes: lanes)


@_instruction
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _on_floats(_FLOATS, (a, b, c), _fma)


@_instruction
def sqrt(_: Any, x: Any) -> Any:
    name = f"llvm.sqrt.v{WIDTH}f64"
    return _on_floats(_FLOATS, (x,), lambda builder, lanes: _llvm(builder, name, lanes.type, lanes))


@_instruction
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kinds = (mask, chosen, otherwise)
    return _on_floats(_FLOATS, kinds, lambda builder, *values: builder.select(*values))


@_instruction
def count(_: Any, mask: Any) -> Any:
    """How many lanes are true."""

    def emit(builder: Any, lanes: Any) -> Any:
        bits = builder.bitcast(lanes, ir.IntType(WIDTH))
        return builder.zext(builder.ctpop(bits), ir.IntType(64))

    return _on_floats(types.int64, (mask,), emit)


@_instruction
def as_words(_: Any, x: Any) -> Any:
    return _on_floats(_WORDS, (x,), lambda builder, lanes: builder.bitcast(lanes, _WORDS.vector))


@_instruction
def as_floats(_: Any, x: Any) -> Any:
    return _on_floats(_FLOATS, (x,), lambda builder, lanes: builder.bitcast(lanes, _FLOATS.vector))


@_instruction
def polynomial(_: Any, x: Any, coefficients: Any) -> Any:
    """Lowest power first. Estrin's scheme, whose dependency chain is shorter than Horner's."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, scalars = values[0], cgutils.unpack_tuple(builder, values[1])
        terms = [_widen(context, builder, scalar, types.float64, _FLOATS) for scalar in scalars]
        while len(terms) > 1:
            pairs = [terms[start : start + 2] for start in range(0, len(terms), 2)]
            terms = [_fma(builder, p[1], power, p[0]) if len(p) == 2 else p[0] for p in pairs]
            power = builder.fmul(power, power)
        return terms[0]

    return _FLOATS(x, coefficients), lower


def _address(context: Any, builder: Any, kind: Any, array: Any, block: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _LANES_OF[kind.dtype].vector.as_pointer()), [block])


@_instruction
def load(_: Any, array: Any, block: Any) -> Any:
    """Numbers 8 * block to 8 * block + 7 of a contiguous array, taken as flat."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _LANES_OF[array.dtype](array, types.intp), lower


@_instruction
def store(_: Any, array: Any, block: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), lower
