"""Lets pickles from release 0.1.0 find the classes that have moved since."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

# For each module that is gone, the new module of each class that a pickle may name.
_MOVED = {
    "estimators.adapters": dict.fromkeys(
        ["KalmanAnomalyDetector", "KalmanDenoiser", "KalmanForecaster"],
        "estimators.kalman.adapters",
    ),
    "estimators.innovations": {"LastRow": "estimators.kalman.innovations"},
    "estimators.tracker": dict.fromkeys(
        ["Forecast", "Tracker", "Unfitted"], "estimators.kalman.tracker"
    ),
    "estimators.tuning": {},
    "estimators.tuning.result": dict.fromkeys(["Fit", "Learned"], "tuning.result"),
    "estimators.least_squares.fit": {"Fit": "estimators.least_squares.fitter:Fitter"},
}


def find(homes: dict[str, str], name: str) -> Any:
    """A module's `__getattr__`, for names that live elsewhere as "module" or "module:name"."""
    if name not in homes:
        raise AttributeError(f"streamest has no attribute {name!r}")
    module, _, new_name = homes[name].partition(":")
    return getattr(importlib.import_module(f"streamest.{module}"), new_name or name)


def register_old_modules() -> None:
    for name, homes in _MOVED.items():
        module = ModuleType(f"streamest.{name}")
        vars(module).update(__getattr__=functools.partial(find, homes), __path__=[])
        sys.modules[module.__name__] = module
