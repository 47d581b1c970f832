"""Compiles kernels when they are first needed, and keeps them on disk."""

import functools
import hashlib
import inspect
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from streamest.kernels.runtime.memory import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-adds only: no reordering of sums, and NaN stays NaN. Kernels never allocate.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INTERNAL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_lock = threading.RLock()
_compiled: dict[tuple[Callable[..., Any], bool], Any] = {}


def kernel(function: Function) -> Function:
    """A function for other kernels to call. Python cannot call it."""
    return cast(Function, numba.njit(**_INTERNAL)(function))


def inline(function: Function) -> Function:
    """A kernel that is merged into its caller, so that sizes known there unroll its loops."""
    return cast(Function, numba.njit(**_INTERNAL, forceinline=True)(function))


def routine(function: Callable[[Any, Any], int]) -> int:
    """The address of a plain function of two pointers or plans, compiled for `memory.call`."""
    return cast(int, _compile(function, for_python=False).address)


def entry(function: Function, *, release_gil: bool = False) -> Function:
    """A plain function of ints and floats, compiled for Python to call at the least cost."""
    dispatcher = _compile(function, for_python=True, nogil=release_gil)
    return cast(Function, dispatcher.overloads[dispatcher.signatures[0]].entry_point)


def on_compile(callback: Callable[[], object]) -> None:
    """Call `callback` once, when a kernel is first found missing from the cache."""
    pending = [callback]

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: object) -> None: ...

    event.register("numba:run_pass", Listener())


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]


def _compile(function: Callable[..., Any], for_python: bool, **options: Any) -> Any:
    with _lock:
        if (function, for_python) not in _compiled:
            *arguments, result = map(numba_type, inspect.get_annotations(function).values())
            compiler = numba.njit if for_python else numba.cfunc
            build = functools.partial(compiler, result(*arguments), **_OPTIONS, **options)
            try:
                compiled = build(cache=True)(_renamed(function))
            except RuntimeError:  # numba found no folder that it may write to
                compiled = build()(_renamed(function))
            _compiled[function, for_python] = compiled
        return _compiled[function, for_python]


def _renamed(function: Callable[..., Any]) -> FunctionType:
    """A copy under a name of its own in numba's cache.

    That cache misses an edit to a callee in another file, so the name holds a digest of all
    kernels. It also holds the constants of a closure, so that no two variants share a file.
    """
    closure = function.__closure__
    copy = FunctionType(function.__code__, function.__globals__, closure=closure)
    constants = "".join(f"_{cell.cell_contents}" for cell in closure or ())
    copy.__qualname__ = f"{function.__name__}{constants}_{_source_digest()}"
    return copy
