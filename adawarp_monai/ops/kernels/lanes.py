# mypy: ignore-errors
"""Short float32 vectors for numba, whose own vectoriser gives up on a loop over one voxel's channels.

A kernel takes `lanes`, a tuple whose length is the vector width. That length is part of the tuple's type,
so the kernel is compiled once for each width. Nothing here checks bounds.
"""

import functools
import operator

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FLAGS = ("contract", "reassoc", "nsz")


@functools.cache
def lanes_for(channels: int) -> tuple[int, ...]:
    """The widest vector that divides `channels`."""
    return (0,) * next(width for width in (16, 12, 4, 3, 1) if channels % width == 0)


class _Vector(types.Type):
    def __init__(self, width):
        self.width = width
        super().__init__(name=f"float32x{width}")


def _llvm_type(width):
    return ir.VectorType(ir.FloatType(), width)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, _llvm_type(vector.width))


def _address(context, builder, signature, arguments, pointee):
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointee.as_pointer())


def _broadcast(context, builder, value, kind, width):
    if isinstance(kind, _Vector):
        return value
    empty = ir.Constant(_llvm_type(width), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(cgutils.int32_t, width), None))


def _call(builder, name, result, arguments, **options):
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


@intrinsic
def read(_, memory, index):
    """`memory[index]`, without the test for a negative index."""

    def build(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments, ir.FloatType()))

    return types.float32(memory, types.intp), build


@intrinsic
def load(_, memory, index, lanes):
    def build(context, builder, signature, arguments):
        return builder.load(_address(context, builder, signature, arguments, _llvm_type(len(lanes))), align=4)

    return _Vector(len(lanes))(memory, types.intp, lanes), build


@intrinsic
def store(_, memory, index, value):
    """Writes a vector or a single number."""

    def build(context, builder, signature, arguments):
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), align=4)

    return types.void(memory, types.intp, value if isinstance(value, _Vector) else types.float32), build


@intrinsic
def accumulate(_, memory, index, value):
    def build(context, builder, signature, arguments):
        address = _address(context, builder, signature, arguments, arguments[2].type)
        builder.store(builder.fadd(builder.load(address, align=4), arguments[2], flags=_FLAGS), address, align=4)

    return types.void(memory, types.intp, value), build


@intrinsic
def zeros(_, lanes):
    return _Vector(len(lanes))(lanes), lambda *_: ir.Constant(_llvm_type(len(lanes)), None)


@intrinsic
def total(_, vector):
    def build(context, builder, signature, arguments):
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        return _call(builder, name, ir.FloatType(), [ir.FloatType()(0), arguments[0]], fastmath=_FLAGS)

    return types.float32(vector), build


@intrinsic
def magnitude(_, vector):
    def build(context, builder, signature, arguments):
        return _call(builder, f"llvm.fabs.v{vector.width}f32", arguments[0].type, arguments)

    return vector(vector), build


@intrinsic
def sign(_, vector):
    def build(context, builder, signature, arguments):
        (value,) = arguments
        above, below = (builder.fcmp_ordered(test, value, ir.Constant(value.type, None)) for test in "><")
        return builder.fsub(builder.uitofp(above, value.type), builder.uitofp(below, value.type))

    return vector(vector), build


def _define_operator(operation, instruction):
    """A vector on the left; a vector or a number on the right."""

    @type_callable(operation)
    def infer(_):
        return lambda left, right: left if isinstance(left, _Vector) else None

    @lower_builtin(operation, _Vector, types.Any)
    def build(context, builder, signature, arguments):
        right = _broadcast(context, builder, arguments[1], signature.args[1], signature.args[0].width)
        return getattr(builder, instruction)(arguments[0], right, flags=_FLAGS)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
