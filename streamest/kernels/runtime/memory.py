"""What kernels work on: bare pointers, and plans that gather them.

Each array passed to compiled code costs unboxing and reference counting, which for a small
filter is more than its arithmetic. So a kernel takes one plan, whose Python twin owns the arrays.
"""

import inspect
import operator
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)


class Floats(Protocol):
    """A pointer to float64 values. `pointer + k` points k values further on."""

    def __getitem__(self, index: int, /) -> float: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...
    def __add__(self, offset: int, /) -> "Floats": ...


class Ints(Protocol):
    """A pointer to int64 values."""

    def __getitem__(self, index: int, /) -> int: ...
    def __setitem__(self, index: int, value: int, /) -> None: ...
    def __add__(self, offset: int, /) -> "Ints": ...


_PLAIN_TYPES = {
    int: types.int64,
    bool: types.int64,
    float: types.float64,
    Floats: types.CPointer(types.float64),
    Ints: types.CPointer(types.int64),
}


class Plan:
    """A C struct with one 8-byte field for each annotation, zero until it is set.

    A subclass starts with the fields of its base, so it can stand in for it. A pointer field
    is given an array, which the plan keeps alive. What a kernel assigns to a field, Python
    sees only through `read`.
    """

    fields: ClassVar[dict[str, Any]] = {}
    _cells: ClassVar[dict[str, tuple[struct.Struct, int]]]  # each field's format and offset

    def __init_subclass__(cls) -> None:
        cls.fields = cls.fields | inspect.get_annotations(cls)
        cls._cells = {
            name: (struct.Struct("d" if kind is float else "q"), 8 * index)
            for index, (name, kind) in enumerate(cls.fields.items())
        }

    def __init__(self, **values: Any) -> None:
        self._memory = np.zeros(len(self.fields), np.int64)
        self.address: int = self._memory.ctypes.data
        self.set(**values)

    def set(self, **values: Any) -> None:
        """Write fields, both for Python and for kernels."""
        for name, value in values.items():
            kind, raw = self.fields[name], value
            if kind is Floats or kind is Ints:
                if value.dtype != (float if kind is Floats else int) or not value.flags.forc:
                    raise TypeError(f"{name} must be a contiguous array of {kind.__name__}")
                raw = value.ctypes.data
            cell, offset = self._cells[name]
            cell.pack_into(self._memory.data, offset, raw)
            setattr(self, name, value)

    def link(self, name: str, plans: "Plan | Sequence[Plan]") -> None:
        """Point a field at another plan, or at the addresses of several, and keep them alive."""
        target = plans.address if isinstance(plans, Plan) else np.array([p.address for p in plans])
        self.set(**{name: target})
        setattr(self, f"_linked_{name}", plans)

    def read(self, name: str) -> float:
        """A number as a kernel left it."""
        cell, offset = self._cells[name]
        return float(cell.unpack_from(self._memory.data, offset)[0])

    def array(self, name: str) -> np.ndarray:
        """The array behind a pointer field."""
        array: np.ndarray = getattr(self, name)
        return array


class _PlanType(types.Type):
    def __init__(self, plan: type[Plan]) -> None:
        self.fields = {
            name: (i, numba_type(kind)) for i, (name, kind) in enumerate(plan.fields.items())
        }
        super().__init__(plan.__name__)


def numba_type(annotation: Any) -> Any:
    """The numba type that an annotation in a kernel stands for."""
    return _PLAIN_TYPES.get(annotation) or _PlanType(annotation)


register_model(_PlanType)(models.OpaqueModel)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _PlanType

    def generic_resolve(self, plan: _PlanType, name: str) -> Any:
        return plan.fields[name][1] if name in plan.fields else None


def _field_pointer(context: Any, builder: Any, plan: _PlanType, value: Any, name: str) -> Any:
    index, kind = plan.fields[name]
    fields = builder.bitcast(value, context.get_value_type(kind).as_pointer())
    return builder.gep(fields, [ir.IntType(64)(index)])


@lower_getattr_generic(_PlanType)
def _get_field(context: Any, builder: Any, plan: _PlanType, value: Any, name: str) -> Any:
    return builder.load(_field_pointer(context, builder, plan, value, name))


@lower_setattr_generic(_PlanType)
def _set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    plan, given = signature.args
    value = context.cast(builder, args[1], given, plan.fields[name][1])
    builder.store(value, _field_pointer(context, builder, plan, args[0], name))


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


def pointer_cast(annotation: Any) -> Any:
    """A kernel function that takes an address for a pointer or plan of the given kind."""
    target = numba_type(annotation)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(target))

    return intrinsic(lambda _, address: (target(types.int64), emit))


floats_at = pointer_cast(Floats)

if TYPE_CHECKING:

    def call(routine: int, first: object, second: object) -> int: ...
    def stack(count: int) -> Floats: ...
    def prefetch(place: Floats | Ints) -> None: ...

else:

    @intrinsic
    def call(_, routine, first, second):
        """Call the routine at an address. Its parts then compile apart, and only if needed."""

        def emit(context, builder, signature, args):
            shape = ir.FunctionType(ir.IntType(64), [arg.type for arg in args[1:]])
            return builder.call(builder.inttoptr(args[0], shape.as_pointer()), args[1:])

        return types.int64(types.int64, first, second), emit

    @intrinsic(prefer_literal=True)
    def stack(_, count):
        """Scratch of a constant size. Nothing else can point at it, so it may live in registers."""

        def emit(context, builder, signature, args):
            with builder.goto_entry_block():
                return builder.alloca(ir.DoubleType(), max(1, count.literal_value))

        return numba_type(Floats)(count), emit

    @intrinsic
    def prefetch(_, place):
        """Start fetching memory that will soon be written."""

        def emit(context, builder, signature, args):
            flags = [ir.IntType(32)(flag) for flag in (1, 3, 1)]  # to write, to keep, as data
            given = [builder.bitcast(args[0], ir.IntType(8).as_pointer()), *flags]
            shape = ir.FunctionType(ir.VoidType(), [each.type for each in given])
            builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=shape), given)

        return types.void(place), emit
