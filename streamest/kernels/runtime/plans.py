"""Plans, which hold all that a kernel reads, and the one entry from Python to a kernel."""

import contextlib
import inspect
import struct
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, ClassVar, get_args, get_origin

import numpy as np

from streamest.kernels.runtime.checked import CHECKED, Pointer, as_python
from streamest.kernels.runtime.compiler import annotations, for_kernels, for_python
from streamest.kernels.runtime.memory import Floats, Ints, Many, Routine

_FLOAT, _WORD, _TWO_WORDS = struct.Struct("d"), struct.Struct("q"), struct.Struct("qq")
_DTYPES = {Floats: np.dtype(np.float64), Ints: np.dtype(np.int64)}


class Plan:
    """A C struct with a field for each annotation, zero until it is set.

    A field is a number, a pointer (given an array), another plan, `Many` of either (given a
    list), or a `Routine`. A bare function given for a routine is bound to this plan. Types are
    checked as fields are set, and the plan keeps alive whatever they point to.

    A subclass starts with the fields of its base, so it can stand in for it. What a kernel
    assigns to a field, Python sees only through `read`.
    """

    fields: ClassVar[dict[str, tuple[int, Any]]] = {}  # the first word and the type of each
    _words: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        cls.fields = dict(cls.fields)
        kinds: dict[str, Any] = inspect.get_annotations(cls)
        for name, kind in kinds.items():
            cls.fields[name] = (cls._words, kind)
            cls._words += 2 if _is_routine(kind) else 1
            setattr(cls, name, _unset(kind))

    def __init__(self, **values: Any) -> None:
        memory = np.zeros(self._words, np.int64)
        self._memory, self._address = memory.data, memory.ctypes.data
        self._given: dict[str, Any] = {}
        self._addresses: dict[str, np.ndarray] = {}
        self.set(**values)

    def set(self, **values: Any) -> None:
        """Write fields, both for Python and for kernels."""
        for name, value in values.items():
            word, kind = self.fields[name]
            if kind is float:
                _FLOAT.pack_into(self._memory, 8 * word, value)
            elif kind is int or kind is bool:
                _WORD.pack_into(self._memory, 8 * word, int(value) if kind is bool else value)
            elif _is_routine(kind):
                value = value if isinstance(value, Routine) else Routine(value, self)
                _TWO_WORDS.pack_into(self._memory, 8 * word, *_bound(name, kind, value))
            elif get_origin(kind) is Many:
                addresses = [_address(name, get_args(kind)[0], each) for each in value]
                self._addresses[name] = np.array(addresses, np.int64)
                _WORD.pack_into(self._memory, 8 * word, self._addresses[name].ctypes.data)
            else:
                _WORD.pack_into(self._memory, 8 * word, _address(name, kind, value))
            self._given[name] = value
            setattr(self, name, _checked(value) if CHECKED else value)

    @contextlib.contextmanager
    def changed(self, **values: Any) -> Iterator[None]:
        """Set some fields for a while. Pointers among them must have been set before."""
        before = {name: self._given.get(name, getattr(type(self), name)) for name in values}
        self.set(**values)
        try:
            yield
        finally:
            self.set(**before)

    def read(self, name: str) -> Any:
        """A number as a kernel left it."""
        if CHECKED:
            return getattr(self, name) + 0
        word, kind = self.fields[name]
        return (_FLOAT if kind is float else _WORD).unpack_from(self._memory, 8 * word)[0]

    def array(self, name: str) -> np.ndarray:
        """The array behind a pointer field."""
        array: np.ndarray = self._given[name]
        return array

    def scratch(self, **lengths: int) -> None:
        """Point fields at new arrays of zeros."""
        self.set(
            **{name: np.zeros(n, _DTYPES[self.fields[name][1]]) for name, n in lengths.items()}
        )


class _Address(int):
    """A plan's address, which keeps the plan alive."""

    plan: Plan


def entry(
    function: Callable[..., Any], *plans: Plan, release_gil: bool = False
) -> Callable[..., Any]:
    """A compiled function, bound to the plans that it takes first. The rest must be numbers."""
    compiled, kinds = for_python(function, release_gil), annotations(function)
    if not {int, float, bool}.issuperset(kinds[len(plans) :]):
        raise TypeError(f"{function.__name__} takes more than numbers after these plans")
    for kind, plan in zip(kinds, plans, strict=False):
        address = _Address(_address(function.__name__, kind, plan))
        address.plan = plan
        compiled = MethodType(compiled, plan if CHECKED else address)
    return compiled


def _is_routine(kind: Any) -> bool:
    origin: object = get_origin(kind)
    return origin is Routine


def _address(name: str, kind: Any, value: Any) -> int:
    if kind in _DTYPES:
        if value.dtype != _DTYPES[kind] or not value.flags.forc:
            raise TypeError(f"{name} must be a contiguous array of {kind.__name__}")
        return int(value.ctypes.data)
    if not isinstance(value, Plan) or not isinstance(value, kind):
        raise TypeError(f"{name} needs a {kind.__name__}, not a {type(value).__name__}")
    return value._address


def _bound(name: str, kind: Any, routine: Routine[*tuple[Any, ...]]) -> tuple[int, int]:
    """The addresses of a routine's function and of its plan."""
    if routine.function is None:
        return 0, 0
    first, *arguments, _ = annotations(routine.function)
    if tuple(arguments) != get_args(kind):
        raise TypeError(f"{name} is a {kind}, which {routine.function.__name__} does not fit")
    if CHECKED:
        as_python(routine.function)
    function = 0 if CHECKED else for_kernels(routine.function).address
    return function, _address(name, first, routine.plan)


def _unset(kind: Any) -> Any:
    if _is_routine(kind):
        return Routine()
    if kind is float:
        return np.float64(0.0)
    return kind() if kind is int or kind is bool else Pointer(())


def _checked(value: Any) -> Any:
    """A field's value as a kernel sees it in checked mode."""
    if isinstance(value, list):
        return Pointer([_checked(each) for each in value])
    if isinstance(value, np.ndarray):
        return Pointer(value.ravel("K"))
    return np.float64(value) if isinstance(value, float) else value
