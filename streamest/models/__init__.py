"""Turns settings, motions and formulas into what the kernels need."""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from streamest.models.model import DETAILS, Model

__all__ = ["DETAILS", "KINDS", "Model", "build_model"]

# Each is a job's table, and a module here with a function `build`.
KINDS = ("kalman", "rls", "nonlinear")


def build_model(
    kind: str,
    table: Mapping[str, Any],
    *,
    time: str | None = None,
    columns: Sequence[str] | None = None,
) -> Model:
    """The model that a job's table describes. `columns` are the input's, when they are known."""
    model: Model = importlib.import_module(f"{__name__}.{kind}").build(table, time, columns)
    return model
