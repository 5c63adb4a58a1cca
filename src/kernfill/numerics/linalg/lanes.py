"""Sixteen float32 numbers that compiled loops treat as one, with the usual arithmetic.

The compiler vectorises long loops over plain arrays, but not the short, irregular ones that a
pattern of gaps dictates. There, sixteen like problems are solved side by side instead. LLVM maps
`Lanes` to whatever registers the machine has. The order of operations is fixed, so an answer is
the same to the last bit alone as in a batch.

Numba's cache does not notice edits to this file: delete the `__pycache__` of its users after one.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-subclassing-any
# mypy: disable-error-code="untyped-decorator, import-untyped"

import ctypes
import math
import operator

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from kernfill.arrays import Floats

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)


class Lanes(types.Type):
    def __init__(self):
        super().__init__("kernfill.Lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager, kind):
        super().__init__(manager, kind, _VECTOR)


_LANES = Lanes()


def aligned(*shape: int, zeroed: bool = True) -> Floats:
    """An array of this shape by `WIDTH`, placed so that no load straddles two cache lines."""
    size = math.prod(shape) * WIDTH
    memory = (np.zeros if zeroed else np.empty)(size + WIDTH, np.float32)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) // 4 % WIDTH
    return memory[start : start + size].reshape(*shape, WIDTH)


def _widened(context, builder, value, kind):
    if kind == _LANES:
        return value
    single = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(None), single, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _address(context, builder, signature, arguments):
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


def _is_packed(array):
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def load(_, array, index):
    """The `index`th run of sixteen numbers in a contiguous float32 array of any shape."""

    def emit(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return (_LANES(array, index), emit) if _is_packed(array) else None


@intrinsic
def store(_, array, index, value):
    def emit(context, builder, signature, arguments):
        lanes = _widened(context, builder, arguments[2], value)
        builder.store(lanes, _address(context, builder, signature, arguments), align=4)

    return (types.void(array, index, value), emit) if _is_packed(array) else None


def _lanewise(build):
    """A function of compiled code from `build(builder, *vectors)`. Plain numbers are repeated."""

    def function(*operands):
        raise TypeError("lanes exist only in compiled code")

    _define(function, build)
    return function


def _define(function, build):
    @type_callable(function)
    def _(context):
        def typer(first, second=None, third=None, fourth=None):
            return _LANES if _LANES in (first, second, third, fourth) else None

        return typer

    def emit(context, builder, signature, arguments):
        pairs = zip(arguments, signature.args, strict=True)
        return build(builder, *(_widened(context, builder, *pair) for pair in pairs))

    count = build.__code__.co_argcount - 1
    for position in range(count):
        rest = [types.Any] * (count - position - 1)
        lower_builtin(function, *[types.Number] * position, Lanes, *rest)(emit)


def _call(builder, name, result, *operands):
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, operands)


def _constant(number, kind=_VECTOR):
    return kind([number] * WIDTH)


def _polynomial(builder, point, coefficients):
    value = _constant(coefficients[0])
    for coefficient in coefficients[1:]:
        value = _call(builder, "fmuladd", _VECTOR, value, point, _constant(coefficient))
    return value


def _where_less(builder, left, right, chosen, otherwise):
    return builder.select(builder.fcmp_ordered("<", left, right), chosen, otherwise)


def _exp(builder, power):
    """2^n · e^r, by six terms of the series in r. Powers beyond ±60 are clipped."""
    # The clip keeps products of two results clear of subnormal numbers, which are slow.
    power = _where_less(builder, _constant(-60.0), power, power, _constant(-60.0))
    power = _where_less(builder, power, _constant(60.0), power, _constant(60.0))
    twos = _call(builder, "rint", _VECTOR, builder.fmul(power, _constant(1 / np.log(2))))
    rest = _call(builder, "fmuladd", _VECTOR, twos, _constant(-np.log(2)), power)
    series = _polynomial(builder, rest, [1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0])
    exponent = builder.shl(builder.fptosi(twos, _INTEGERS), _constant(23, _INTEGERS))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _VECTOR)


def _log(builder, number):
    """n log 2 + log m for a positive 2^n · m, by the series of atanh in (m − 1) / (m + 1)."""
    bits = builder.bitcast(number, _INTEGERS)
    root_half = _constant(int(np.float32(0.5**0.5).view(np.int32)), _INTEGERS)
    twos = builder.ashr(builder.sub(bits, root_half), _constant(23, _INTEGERS))
    rest = builder.bitcast(builder.sub(bits, builder.shl(twos, _constant(23, _INTEGERS))), _VECTOR)
    ratio = builder.fdiv(builder.fsub(rest, _constant(1.0)), builder.fadd(rest, _constant(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / 7, 2 / 5, 2 / 3, 2.0])
    whole = builder.fmul(builder.sitofp(twos, _VECTOR), _constant(np.log(2)))
    return _call(builder, "fmuladd", _VECTOR, ratio, series, whole)


_FUSE = ("contract",)
for _operators, _build in {
    (operator.add, operator.iadd): lambda builder, a, b: builder.fadd(a, b, flags=_FUSE),
    (operator.sub, operator.isub): lambda builder, a, b: builder.fsub(a, b, flags=_FUSE),
    (operator.mul, operator.imul): lambda builder, a, b: builder.fmul(a, b, flags=_FUSE),
    (operator.truediv,): lambda builder, a, b: builder.fdiv(a, b),
}.items():
    for _operator in _operators:
        _define(_operator, _build)

exp = _lanewise(_exp)
log = _lanewise(_log)
sqrt = _lanewise(lambda builder, a: _call(builder, "sqrt", _VECTOR, a))
absolute = _lanewise(lambda builder, a: _call(builder, "fabs", _VECTOR, a))
larger = _lanewise(lambda builder, a, b: _where_less(builder, b, a, a, b))
smaller = _lanewise(lambda builder, a, b: _where_less(builder, a, b, a, b))
where_less = _lanewise(_where_less)
"""`where_less(left, right, chosen, otherwise)`; a NaN is not less than anything."""


@intrinsic
def repeated(_, number):
    return _LANES(number), lambda context, builder, _, args: _widened(
        context, builder, args[0], number
    )


def _folded(combine):
    """A function of compiled code that combines the sixteen numbers into one, by halves."""

    def emit(context, builder, signature, arguments):
        lanes = arguments[0]
        for half in (8, 4, 2, 1):
            partners = _INTEGERS([lane ^ half for lane in range(WIDTH)])
            lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return intrinsic(lambda _, lanes: (types.float32(_LANES), emit))


total = _folded(lambda builder, a, b: builder.fadd(a, b))
largest = _folded(lambda builder, a, b: _where_less(builder, b, a, a, b))
