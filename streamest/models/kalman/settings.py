"""The keys of `[kalman]`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from streamest.errors import UserError
from streamest.settings import read_settings
from streamest_connectors.parsing.spans import span_seconds

MAX_STATES = 1000
MAX_READINGS = 1000
MAX_HISTORY = 10_000
MAX_MODES = 16

# A number, or a formula.
Entry = float | str
# Shapes are checked where they are known.
Array = Entry | list[Any] | None
History = Annotated[int, Meta(ge=0, le=MAX_HISTORY)]


class Dynamics(Struct, kw_only=True, frozen=True):
    """The keys that a mode may set for itself."""

    motion: str | None = None
    drift: Entry | dict[str, Entry] | None = None
    F: Array = None
    next: dict[str, Entry] | None = None
    Q: Array | dict[str, Entry] = None
    c: Array | dict[str, Entry] = None
    parameters: dict[str, float] | None = None


class KalmanSettings(Dynamics, kw_only=True, frozen=True):
    measure: list[str] | dict[str, Entry | dict[str, Any]]
    quantities: list[str] | None = None
    states: list[str] | None = None
    H: Array = None
    R: Array = None
    d: Array = None
    x0: Array | dict[str, Entry] = None
    P0: Array | dict[str, Entry] = None
    method: Literal["ekf", "ukf"] = "ekf"
    gate: Annotated[float, Meta(gt=0, lt=1)] | None = None
    reset_after: Annotated[int, Meta(ge=2, le=10**9)] = 5
    rewind: History = 0
    lag: History = 0
    forecast: Annotated[float, Meta(ge=0, le=1e300)] | str = 0.0
    adapt: Annotated[float, Meta(ge=2, le=1e300)] | None = None
    modes: dict[str, dict[str, Any]] | None = None
    dwell: Annotated[float, Meta(gt=0, le=1e300)] | str | None = None
    jumps: Annotated[float, Meta(ge=0, le=1)] | None = None
    calibrate: bool = False
    interval: Annotated[float, Meta(gt=0, lt=1)] | None = None
    damping: Entry | dict[str, Entry] | None = None
    seasons: list[Any] | None = None
    wander: dict[str, Any] | None = None
    regressors: list[str] | dict[str, Any] | None = None
    bounds: dict[str, tuple[float, float]] | None = None
    derive: dict[str, str] | None = None
    hold: list[str] | None = None


class Bias(Struct, frozen=True, forbid_unknown_fields=True):
    """The part of a receiver's error that changes slowly."""

    std: Entry
    time: float | str


class Measurement(Struct, frozen=True):
    """One entry of `measure`, written as a table."""

    of: str | None = None
    std: Entry | None = None
    angle: Literal["rad", "deg"] | None = None
    lat: str | None = None
    lon: str | None = None
    bias: Bias | None = None
    speed: str | None = None
    course: str | None = None
    unit: Literal["m/s", "km/h", "mph", "knots"] | None = None


def plain(value: Any, depth: int = 8) -> Any:
    """Settings from Python, with arrays and tuples as the lists that a job would hold."""
    if depth == 0:
        raise UserError("The settings of the filter are nested too deeply.")
    if isinstance(value, timedelta | np.timedelta64):
        return span_seconds(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth - 1) for item in value]
    return value


def read_kalman(table: Mapping[str, Any]) -> KalmanSettings:
    return read_settings(KalmanSettings, plain(table), "kalman.")
