"""Several float32 values that move in step: a SIMD vector on the CPU, one value a thread on a GPU.

These are the CPU's versions; LLVM fits the vectors to the processor. `cuda.py` has the scalar versions, where the lanes
are the threads of one band. Arrays are flat and contiguous, and `width` is a constant.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

Lanes = Any

SEARCH_WIDTH = 16
PAIR_WIDTH = 32 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 16  # two registers

_FLOAT, _INT32, _INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, width: int, *, mask: bool = False) -> None:
        self.width, self.mask = width, mask
        super().__init__(f"{'mask' if mask else 'lanes'}{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.IntType(1) if vector.mask else _FLOAT, vector.width))


def _address(context: Any, builder: Any, kinds: Any, values: Any, width: int) -> Any:
    """A pointer to `width` elements of the array `values[0]`, from the offset `values[1]`."""
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    element = builder.gep(data, [context.cast(builder, values[1], kinds[1], types.intp)])
    return builder.bitcast(element, ir.VectorType(context.get_data_type(kinds[0].dtype), width).as_pointer())


def _broadcast(context: Any, builder: Any, kind: Any, value: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, width), None))


def _call(builder: Any, name: str, result: Any, operands: list[Any]) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _lanewise(kinds: tuple[Any, ...], emit: Callable[..., Any], *, mask: bool = False) -> Any:
    """The signature and code of an operation whose scalar operands are broadcast."""
    width = next(kind.width for kind in kinds if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_broadcast(context, builder, kind, value, width) for kind, value in pairs))

    return Vector(width, mask=mask)(*kinds), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, width: Any) -> Any:
    """The same value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, signature.args[0], values[0], width.literal_value)

    return Vector(width.literal_value)(value, width), generate


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, width: Any) -> Any:
    """`array[offset + lane]` as float32, from float32, int32 or uint8."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_address(context, builder, signature.args, values, width.literal_value), align=1)
        if array.dtype == types.float32:
            return loaded
        convert = builder.sitofp if array.dtype.signed else builder.uitofp
        return convert(loaded, ir.VectorType(_FLOAT, width.literal_value))

    return Vector(width.literal_value)(array, offset, width), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array[offset + lane] = lanes`, to float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature.args, values, lanes.width), align=1)

    return types.none(array, offset, lanes), generate


@intrinsic
def accumulate(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`array[offset + lane] += lanes`, to float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values, lanes.width)
        before = builder.load(address, align=1)
        builder.store(builder.fadd(before, builder.fpext(values[2], before.type)), address, align=1)

    return types.none(array, offset, lanes), generate


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return _lanewise((mask, chosen, otherwise), lambda builder, *operands: builder.select(*operands))


@intrinsic
def fused(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once, so that every device gets the same bits."""

    def emit(builder: Any, *operands: Any) -> Any:
        return _call(builder, f"llvm.fma.v{operands[0].type.count}f32", operands[0].type, list(operands))

    return _lanewise((a, b, c), emit)


@intrinsic
def anywhere(typing: Any, mask: Any) -> Any:
    """Whether the mask holds in any lane; on a GPU, in the thread's own."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(mask.width)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], bits), bits(0))

    return types.boolean(mask), generate


@intrinsic
def count_below(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """How many of the `SEARCH_WIDTH` float32 values from `offset` are below one value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limits = builder.load(_address(context, builder, signature.args, values, SEARCH_WIDTH), align=1)
        below = builder.fcmp_ordered("<", limits, _broadcast(context, builder, value, values[2], SEARCH_WIDTH))
        return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(SEARCH_WIDTH)), _INT64))

    return types.int64(array, offset, value), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to fetch `array[offset]` into the second-level cache. The offset may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature.args, values, 1), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT32(0), _INT32(2), _INT32(1)])

    return types.none(array, offset), generate


@intrinsic
def float_bits(typing: Any, value: Any) -> Any:
    """A float32's bits as an int64. They sort as the values do, for values that are not negative."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sext(builder.bitcast(values[0], _INT32), _INT64)

    return types.int64(types.float32), generate


@intrinsic
def double_bits(typing: Any, value: Any) -> Any:
    """The same for a float64."""
    return types.int64(types.float64), lambda context, builder, signature, values: builder.bitcast(values[0], _INT64)


def _define(operation: Any, emit: Callable[..., Any], *, mask: bool = False) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanewise((a, b), emit, mask=mask)

    @overload(operation, jit_options={"_nrt": False})
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants this signature to equal the lambda's.
        return (lambda a, b: apply(a, b)) if isinstance(a, Vector) or isinstance(b, Vector) else None


for _operation, _emit in {
    operator.add: ir.IRBuilder.fadd,
    operator.iadd: ir.IRBuilder.fadd,
    operator.sub: ir.IRBuilder.fsub,
    operator.mul: ir.IRBuilder.fmul,
    operator.truediv: ir.IRBuilder.fdiv,
}.items():
    _define(_operation, _emit)
_define(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), mask=True)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), mask=True)
_define(operator.and_, ir.IRBuilder.and_, mask=True)
_define(operator.or_, ir.IRBuilder.or_, mask=True)
