"""Teaches numba the types of `memory`, plans, and lanes of four floats."""

import functools
import operator
from typing import Any, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, Signature
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    overload,
    register_model,
    type_callable,
    unbox,
)

from streamest.kernels.runtime.memory import Floats, Ints, Many, Routine

_WORD, _INDEX = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), 4)
_PLAIN_TYPES = {
    int: types.int64,
    bool: types.int64,
    float: types.float64,
    Floats: types.CPointer(types.float64),
    Ints: types.CPointer(types.int64),
}


@functools.cache
def numba_type(annotation: Any) -> Any:
    """The numba type that an annotation in a kernel stands for."""
    if get_origin(annotation) is Routine:
        return _RoutineType(tuple(map(numba_type, get_args(annotation))))
    if get_origin(annotation) is Many:
        return types.CPointer(numba_type(*get_args(annotation)))
    return _PLAIN_TYPES.get(annotation) or _PlanType(annotation)


class _PlanType(types.Type):
    """The address of a plan."""

    def __init__(self, plan: Any) -> None:
        self.fields = {name: (at, numba_type(kind)) for name, (at, kind) in plan.fields.items()}
        super().__init__(f"{plan.__module__}.{plan.__name__}")


class _RoutineType(types.Callable):
    """The address of two words in a plan: a function's address, and that of its own plan."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        super().__init__(f"Routine{arguments}")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return Signature(types.int64, self.arguments, recvr=self)

    def get_call_signatures(self) -> Any:
        return [], False

    def get_impl_key(self, signature: Any) -> str:
        return "call routine"


register_model(_PlanType)(models.OpaqueModel)
register_model(_RoutineType)(models.OpaqueModel)


@unbox(_PlanType)
def _from_address(kind: Any, address: Any, context: Any) -> Any:
    return NativeValue(context.pyapi.long_as_voidptr(address))


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _PlanType

    def generic_resolve(self, plan: _PlanType, name: str) -> Any:
        return plan.fields[name][1] if name in plan.fields else None


def _field_pointer(context: Any, builder: Any, plan: _PlanType, value: Any, name: str) -> Any:
    index, kind = plan.fields[name]
    fields = builder.bitcast(value, context.get_value_type(kind).as_pointer())
    return builder.gep(fields, [_WORD(index)])


@lower_getattr_generic(_PlanType)
def _get_field(context: Any, builder: Any, plan: _PlanType, value: Any, name: str) -> Any:
    field = _field_pointer(context, builder, plan, value, name)
    if isinstance(plan.fields[name][1], _RoutineType):
        return builder.bitcast(field, cgutils.voidptr_t)
    return builder.load(field)


@lower_setattr_generic(_PlanType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    plan, given = signature.args
    value = context.cast(builder, args[1], given, plan.fields[name][1])
    builder.store(value, _field_pointer(context, builder, plan, args[0], name))


def _word_of(builder: Any, routine: Any, index: int) -> Any:
    words = builder.bitcast(routine, cgutils.voidptr_t.as_pointer())
    return builder.load(builder.gep(words, [_WORD(index)]))


@lower_builtin("call routine", _RoutineType, types.VarArg(types.Any))
def _call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    function, result = _word_of(builder, args[0], 0), cgutils.alloca_once_value(builder, _WORD(0))
    with builder.if_then(cgutils.is_not_null(builder, function)):
        given = [_word_of(builder, args[0], 1), *args[1:]]
        shape = ir.FunctionType(_WORD, [each.type for each in given])
        builder.store(builder.call(builder.bitcast(function, shape.as_pointer()), given), result)
    return builder.load(result)


@intrinsic
def _is_set(_: Any, routine: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, _word_of(builder, args[0], 0))

    return types.boolean(routine), emit


@overload(bool)
def _truth(routine):  # type: ignore[no-untyped-def]  # numba wants it to match the lambda
    return (lambda routine: _is_set(routine)) if isinstance(routine, _RoutineType) else None


@lower_cast(_RoutineType, types.Boolean)
def _as_truth(context: Any, builder: Any, source: Any, target: Any, routine: Any) -> Any:
    return cgutils.is_not_null(builder, _word_of(builder, routine, 0))


@type_callable(operator.add)
def _type_offset(_: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        if isinstance(pointer, types.CPointer) and isinstance(count, types.Integer):
            return pointer(pointer, types.int64)
        return None

    return typer


@lower_builtin(operator.add, types.CPointer, types.int64)
def _offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]], inbounds=True)


@intrinsic(prefer_literal=True)
def stack(_: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            return builder.alloca(ir.DoubleType(), max(1, count.literal_value))

    return numba_type(Floats)(count), emit


@intrinsic
def prefetch(_: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        flags = [_INDEX(flag) for flag in (1, 3, 1)]  # to write, to keep, as data
        given = [builder.bitcast(args[0], cgutils.voidptr_t), *flags]
        shape = ir.FunctionType(ir.VoidType(), [each.type for each in given])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=shape), given)

    return types.void(place), emit


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(operation, _LanesType, _LanesType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def load(_: Any, source: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], _VECTOR.as_pointer()), align=8)

    return _lanes(source), emit


@intrinsic
def store(_: Any, target: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[1], builder.bitcast(args[0], _VECTOR.as_pointer()), align=8)

    return types.void(target, lanes), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _VECTOR(ir.Undefined)
        for lane in range(_VECTOR.count):
            lanes = builder.insert_element(lanes, args[0], _INDEX(lane))
        return lanes

    return _lanes(types.float64), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], _INDEX(lane)) for lane in range(4))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(lanes), emit
