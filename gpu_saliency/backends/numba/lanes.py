"""SIMD vectors ("lanes") for kernels, where a loop is too short for LLVM to vectorise by itself.

`load` gives a few consecutive numbers as one value, with +, -, * and >> lane by lane; a scalar on
the right goes to every lane. LLVM maps them to the registers of whichever CPU it compiles for.
Unlike Numba's scalars, lanes keep their type: they are never widened to 64 bits.
"""

# Numba's extension interface has no types.
# mypy: disable-error-code="misc, untyped-decorator"

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpu_saliency.backends.numba.compiler import inlined

_WORD = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _cast(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert a scalar or lanes as C would. A float that becomes an integer must fit int32."""
    if not isinstance(target, Lanes):
        return context.cast(builder, value, source, target)
    vector, words = context.get_value_type(target), ir.VectorType(_WORD, target.count)
    if not isinstance(source, Lanes):
        scalar = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(vector(None), scalar, _WORD(0))
        return builder.shuffle_vector(first, first, words(None))
    if source == target:
        return value
    if _is_float(source):
        return builder.trunc(builder.fptosi(value, words), vector)
    if _is_float(target):
        return (builder.sitofp if source.dtype.signed else builder.uitofp)(value, vector)
    if target.dtype.bitwidth <= source.dtype.bitwidth:
        return builder.trunc(value, vector)
    return (builder.sext if source.dtype.signed else builder.zext)(value, vector)


def _is_float(kind: Any) -> bool:
    return isinstance(getattr(kind, "dtype", kind), types.Float)


def _less(builder: Any, kind: Any, left: Any, right: Any) -> Any:
    if _is_float(kind):
        return builder.fcmp_ordered("<", left, right)
    signed = getattr(kind, "dtype", kind).signed
    return (builder.icmp_signed if signed else builder.icmp_unsigned)("<", left, right)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    """Point at the lanes that the first two arguments, an array and an index, name."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    else:
        parts = zip([arguments[1]], [index_type], strict=True)
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    if array_type.layout != "C" or len(index) != array_type.ndim:
        raise TypeError("Lanes need a contiguous array, and an index for each of its axes.")
    checked = context.enable_boundscheck
    last = [*index[:-1], builder.add(index[-1], index[-1].type(lanes.count - 1))]
    cgutils.get_item_pointer(context, builder, array_type, array, last, boundscheck=checked)
    first = cgutils.get_item_pointer(
        context, builder, array_type, array, index, boundscheck=checked
    )
    return builder.bitcast(first, context.get_value_type(lanes).as_pointer())


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read a constant number of lanes along the last axis, from an index that is not negative."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(array.dtype, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=1)

    return lanes(array, index, count), build


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write lanes along the last axis, in the array's type."""
    stored = Lanes(array.dtype, lanes.count)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _cast(context, builder, arguments[2], lanes, stored)
        builder.store(value, _address(context, builder, signature, arguments, stored), align=1)

    return types.void(array, index, lanes), build


@intrinsic(prefer_literal=True)
def spread(_: Any, value: Any, dtype: Any, count: Any) -> Any:
    """Make lanes of a NumPy type from one scalar, or from lanes of another type."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(dtype.instance_type, count.literal_value)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast(context, builder, arguments[0], value, lanes)

    return lanes(value, dtype, count), build


@intrinsic
def where_less(_: Any, left: Any, right: Any, chosen: Any, other: Any) -> Any:
    """Give `chosen` where left < right, and `other` elsewhere."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _cast(context, builder, arguments[2], chosen, other)
        return builder.select(_less(builder, left, *arguments[:2]), value, arguments[3])

    return other(left, left, chosen, other), build


def _lane_bits(compare: Any) -> Any:
    def lane_bits(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            bits = builder.bitcast(compare(builder, left, *arguments), ir.IntType(left.count))
            return builder.zext(bits, context.get_value_type(types.int64))

        return types.int64(left, left), build

    return intrinsic(lane_bits)


def _unequal(builder: Any, kind: Any, left: Any, right: Any) -> Any:
    return (builder.fcmp_unordered if _is_float(kind) else builder.icmp_unsigned)("!=", left, right)


# These return a bit mask, whose bit i is the result of the comparison in lane i.
any_less, any_unequal = _lane_bits(_less), _lane_bits(_unequal)


def _extreme(greatest: bool) -> Any:
    def extreme(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            one, other = arguments[0], _cast(context, builder, arguments[1], right, left)
            pair = (one, other) if greatest else (other, one)
            return builder.select(_less(builder, left, *pair), other, one)

        return left(left, right), build

    return intrinsic(extreme)


# The min and max of lanes or scalars, in the first one's type. If either is NaN, the first wins.
lesser, greater = _extreme(greatest=False), _extreme(greatest=True)


@inlined
def four_from(first: int, count: int) -> tuple[int, int, int, int]:
    """Return four consecutive indices. Past the end of `count` things, the last index repeats."""
    last = count - 1
    return first, lesser(first + 1, last), lesser(first + 2, last), lesser(first + 3, last)


@intrinsic
def as_word(_: Any, lanes: Any) -> Any:
    """Return 64 bits of lanes as one integer, with the first lane lowest. It is a single load."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.int64))

    return types.int64(lanes), build


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the place of the lowest set bit of a word that is not 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return word(word), build


@intrinsic
def keep_scalar(_: Any) -> Any:
    """Stop LLVM from vectorising a loop of look-ups: gathers are slow to run and to compile."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("acquire", "singlethread")  # This emits no instruction.

    return types.void(), build


def _define(operation: Any, on_integers: str, on_floats: str = "") -> None:
    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) else None

    @lower_builtin(operation, Lanes, types.Any)
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, right = signature.args
        instruction = getattr(builder, on_floats if _is_float(lanes) else on_integers)
        return instruction(arguments[0], _cast(context, builder, arguments[1], right, lanes))


_define(operator.add, "add", "fadd")
_define(operator.iadd, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.rshift, "ashr")
