"""A SIMD value type for numba, so that kernels vectorise by construction.

``registers[i]`` is a vector of independent lanes (rows or members), ``registers[i, lane]`` one
number of it, and ``+``, ``-`` and ``*`` work lane by lane. LLVM maps the vectors onto whatever
width the processor has. The lane count is part of the type; a kernel receives it as the length
of a tuple.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from llvmlite import binding, ir
from numba import config, types
from numba.core.typing import signature as signature_of
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..arrays import Floats

Lanes: TypeAlias = Any
Registers: TypeAlias = Any
LaneCount: TypeAlias = tuple[int, ...]

WIDE: LaneCount = (0,) * 8
NARROW: LaneCount = (0,)


def _has_avx512() -> bool:
    """Whether numba compiles for it."""
    features = getattr(config, "CPU_FEATURES", None)
    with suppress(RuntimeError):  # LLVM cannot list every processor's features
        features = binding.get_host_cpu_features().flatten() if features is None else features
    return "+avx512f" in (features or "")


# As many as one of the processor's own registers holds, for loops that need all of those.
NATIVE: LaneCount = WIDE if _has_avx512() else (0,) * 4

_DOUBLE = ir.DoubleType()
_INT32 = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


class RegistersType(types.Type):
    def __init__(self, width: int, stride: int) -> None:
        self.width, self.stride = width, stride
        super().__init__(f"Registers{width}of{stride}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, kind.width))


@register_model(RegistersType)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: RegistersType) -> None:
        super().__init__(manager, kind, _DOUBLE.as_pointer())


def aligned(allocate: Callable[[int], Floats], count: int) -> tuple[Floats, Floats]:
    """Return new memory for `as_registers`, and the ``count`` numbers of it that it will view."""
    memory = allocate(count + 8)
    return memory, memory[-memory.ctypes.data % 64 // 8 :][:count]


@intrinsic
def as_registers(_: Any, memory: Any, origin: Any, lanes: Any) -> Any:
    """View a flat array as registers, with register 0 about ``origin`` registers in.

    The view starts on a cache line, so the array needs 8 spare numbers, and must stay alive.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(memory)(context, builder, args[0]).data
        address = builder.ptrtoint(data, args[1].type)
        aligned = builder.and_(builder.add(address, address.type(63)), address.type(-64))
        offset = builder.mul(args[1], args[1].type(lanes.count))
        return builder.gep(builder.inttoptr(aligned, data.type), [offset])

    return RegistersType(lanes.count, lanes.count)(memory, types.intp, lanes), build


@intrinsic
def shifted(_: Any, registers: Any, origin: Any) -> Any:
    """Return the registers numbered from ``origin``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [builder.mul(args[1], args[1].type(registers.stride))])

    return registers(registers, types.intp), build


@intrinsic
def native_lanes(_: Any, registers: Any, first_lane: Any) -> Any:
    """Return the registers cut down to at most `NATIVE` lanes, from ``first_lane`` on."""
    narrowed = RegistersType(min(registers.width, len(NATIVE)), registers.stride)
    return narrowed(registers, types.intp), lambda _, builder, __, args: builder.gep(
        args[0], args[1:]
    )


@intrinsic
def flip_lanes(_: Any, vector: Any, mask: Any) -> Any:
    """Return the vector whose lane i is lane ``i ^ mask`` of this one."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, width = args[0], vector.width
        for bit in (1 << power for power in range(width.bit_length() - 1)):
            order = ir.VectorType(_INT32, width)([lane ^ bit for lane in range(width)])
            is_set = builder.icmp_unsigned(
                "!=", builder.and_(args[1], args[1].type(bit)), args[1].type(0)
            )
            result = builder.select(is_set, builder.shuffle_vector(result, result, order), result)
        return result

    return signature_of(vector, vector, types.intp), build


@intrinsic
def filled(_: Any, registers: Any, value: Any) -> Any:
    """Return ``value`` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[1], registers.width)

    return LanesType(registers.width)(registers, types.float64), build


@intrinsic
def with_lane(_: Any, vector: Any, lane: Any, value: Any) -> Any:
    """Return ``vector`` with one lane replaced."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = ir.VectorType(_DOUBLE, vector.width)([float(i) for i in range(vector.width)])
        wanted = _broadcast(builder, builder.sitofp(args[1], _DOUBLE), vector.width)
        chosen = builder.fcmp_ordered("==", numbers, wanted)
        return builder.select(chosen, _broadcast(builder, args[2], vector.width), args[0])

    return signature_of(vector, vector, types.intp, types.float64), build


@intrinsic
def exceeds(_: Any, vector: Any, limit: Any) -> Any:
    """Return whether any lane is above a limit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], _broadcast(builder, args[1], vector.width))
        mask = builder.bitcast(above, ir.IntType(vector.width))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(vector, types.float64), build


@intrinsic
def lane_count(_: Any, registers: Any) -> Any:
    """Return the number of lanes."""
    return types.intp(registers), lambda context, *_: context.get_constant(
        types.intp, registers.width
    )


@intrinsic
def popcount(_: Any, word: Any) -> Any:
    """Return the number of set bits of a 64-bit integer."""
    operand = types.int64 if word.signed else types.uint64
    return types.int64(operand), lambda context, builder, signature, args: builder.ctpop(args[0])


def _broadcast(builder: Any, value: Any, width: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    vector = builder.insert_element(ir.VectorType(_DOUBLE, width)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))


def _element_type(registers: Any, index: Any) -> Any:
    if not isinstance(registers, RegistersType):
        return None
    return LanesType(registers.width) if isinstance(index, types.Integer) else types.float64


def _element_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    registers, index = signature.args[:2]
    whole = isinstance(index, types.Integer)
    register, kind = (args[1], index) if whole else (builder.extract_value(args[1], 0), index[0])
    register = context.cast(builder, register, kind, types.intp)
    pointer = builder.gep(args[0], [builder.mul(register, register.type(registers.stride))])
    if whole:
        return builder.bitcast(pointer, ir.VectorType(_DOUBLE, registers.width).as_pointer())
    return builder.gep(pointer, [builder.extract_value(args[1], 1)])


@type_callable(operator.getitem)
def _type_load(_: Any) -> Callable[..., Any]:
    return _element_type


@type_callable(operator.setitem)
def _type_store(_: Any) -> Callable[..., Any]:
    return lambda registers, index, value: (
        types.none if _element_type(registers, index) == value else None
    )


@lower_builtin(operator.getitem, RegistersType, types.Any)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_element_pointer(context, builder, signature, args), align=8)


@lower_builtin(operator.setitem, RegistersType, types.Any, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _element_pointer(context, builder, signature, args), align=8)
    return context.get_dummy_value()


def _define_arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    def result_type(left: Any, right: Any) -> Any:
        vectors = [operand for operand in (left, right) if isinstance(operand, LanesType)]
        return vectors[0] if vectors and {left, right} <= {vectors[0], types.float64} else None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (
            _broadcast(builder, operand, signature.return_type.width) for operand in args
        )
        # Fused multiply-adds only: reordering sums would undo the rounding in sine_and_cosine.
        return getattr(builder, instruction)(left, right, flags=("contract",))

    type_callable(symbol)(lambda _: result_type)
    for operands in (LanesType, LanesType), (LanesType, types.Float), (types.Float, LanesType):
        lower_builtin(symbol, *operands)(build)


for _name in ("add", "sub", "mul"):
    _define_arithmetic(getattr(operator, _name), "f" + _name)
    _define_arithmetic(getattr(operator, "i" + _name), "f" + _name)
