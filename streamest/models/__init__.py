"""Turns settings, motions and formulas into what the kernels need."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from streamest.models.model import DETAILS, Model

__all__ = ["DETAILS", "KINDS", "Model", "build_model"]

# Each of a job's model tables, and the module here whose function `build` reads it.
_MODULES = {
    "kalman": "kalman.model",
    "rls": "least_squares.rls",
    "nonlinear": "least_squares.nonlinear",
}
KINDS = tuple(_MODULES)


def build_model(
    kind: str,
    table: Mapping[str, Any],
    *,
    time: str | None = None,
    columns: Sequence[str] | None = None,
) -> Model:
    """The model that a job's table describes. `columns` are the input's, when they are known."""
    module = importlib.import_module(f"{__name__}.{_MODULES[kind]}")
    model: Model = module.build(table, time, columns)
    return model
