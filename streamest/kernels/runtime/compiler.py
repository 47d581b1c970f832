"""Compiles kernels when they are first needed, and keeps them on disk."""

import functools
import hashlib
import inspect
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event

from streamest.kernels.runtime.checked import CHECKED, as_python
from streamest.kernels.runtime.lowering import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

# Fused multiply-adds only: no reordering of sums, and NaN stays NaN. Kernels never allocate.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_INTERNAL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_KERNELS = Path(__file__).parents[1]
_lock = threading.RLock()


def kernel(function: Function) -> Function:
    """A function for other kernels to call. Python cannot call it."""
    return cast(Function, (as_python if CHECKED else numba.njit(**_INTERNAL))(function))


def inline(function: Function) -> Function:
    """A kernel that is merged into its caller, so that sizes known there unroll its loops."""
    compiler = as_python if CHECKED else numba.njit(**_INTERNAL, forceinline=True)
    return cast(Function, compiler(function))


@functools.cache
def annotations(function: Callable[..., Any]) -> list[Any]:
    """The types of a function's parameters, and then that of its result."""
    return list(inspect.get_annotations(function).values())


@functools.cache
def for_kernels(function: Callable[..., int]) -> Any:
    """A plain function, compiled so that kernels can call it at its `address`."""
    return _compile(numba.cfunc, function)


@functools.cache
def for_python(function: Callable[..., Any], release_gil: bool) -> Callable[..., Any]:
    """A plain function, compiled so that Python can call it at the least cost."""
    if CHECKED:
        return cast(Callable[..., Any], np.errstate(all="ignore")(as_python(function)))
    dispatcher = _compile(numba.njit, function, nogil=release_gil)
    return cast(Callable[..., Any], dispatcher.overloads[dispatcher.signatures[0]].entry_point)


def on_compile(callback: Callable[[], object]) -> None:
    """Call `callback` once, when a kernel is first found missing from the cache."""
    pending = [callback]

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            if pending:
                pending.pop()()

        def on_end(self, _: object) -> None: ...

    event.register("numba:run_pass", Listener())


_loaded: list[object] = []  # a compiled function's code lives only as long as this does


def _compile(compiler: Any, function: Callable[..., Any], **options: Any) -> Any:
    *arguments, result = map(numba_type, annotations(function))
    build = functools.partial(compiler, result(*arguments), **_OPTIONS, **options)
    renamed = _renamed(function, compiler.__name__, *options.values())
    with _lock:
        try:
            compiled = build(cache=True)(renamed)
        except RuntimeError:  # numba found no folder that it may write to
            compiled = build()(renamed)
        except (EOFError, pickle.UnpicklingError):  # a power cut left a cache file unfinished
            caching.FunctionCache(renamed).flush()
            compiled = build(cache=True)(renamed)
        _loaded.append(compiled)
    return compiled


def _renamed(function: Callable[..., Any], *variant: object) -> FunctionType:
    """A copy under a name of its own in numba's cache.

    That cache misses an edit to a callee in another file, so the name holds a digest of the
    kernels. It also holds the constants of a closure, so that no two variants share a file.
    """
    closure = function.__closure__
    copy = FunctionType(function.__code__, function.__globals__, closure=closure)
    constants = [cell.cell_contents for cell in closure or ()]
    family = function.__module__.removeprefix("streamest.kernels.").partition(".")[0]
    parts = [function.__name__, *constants, *variant, _source_digest(family)]
    copy.__qualname__ = "_".join(map(str, parts))
    return copy


@functools.cache
def _source_digest(family: str) -> str:
    """Of the shared kernels, and those in one estimator's folder."""
    own = (_KERNELS / family).rglob("*.py")
    sources = sorted([*_KERNELS.glob("*.py"), *_KERNELS.glob("runtime/*.py"), *own])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:10]
