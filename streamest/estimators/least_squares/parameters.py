"""A regressor's keywords, as river and scikit-learn read and change them."""

import copy
import datetime
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from river import base

from streamest.errors import UserError, suggestion
from streamest.estimators.least_squares.fitter import Fitter


class Parameters(base.Regressor):
    """Keywords are attributes. They are fixed from the first sample on, which builds the model."""

    _fit: Fitter | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if self._fit is not None and name in _keywords(type(self)):
            raise AttributeError(
                "A regressor's settings are fixed once it has learned. "
                f"Use clone({{{name!r}: ...}}, include_attributes=True)."
            )
        super().__setattr__(name, value)

    def __copy__(self) -> Self:
        """A regressor that goes on from the same state by itself."""
        return copy.deepcopy(self)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords, for scikit-learn."""
        return {name: getattr(self, name) for name in _keywords(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Change keywords and forget what was learned, for scikit-learn."""
        known = self.get_params()
        if unknown := [name for name in params if name not in known]:
            raise UserError(f"Unknown setting {unknown[0]!r}. {suggestion(unknown[0], known)}")
        self._become(type(self)(**known | params))
        return self

    def _become(self, other: Self) -> None:
        """Take over another's settings and state. What scikit-learn has attached stays."""
        attached = {
            name: value for name, value in vars(self).items() if not hasattr(type(self), name)
        }
        self.__class__, self.__dict__ = type(other), attached | vars(other)

    def _table(self, *omit: str) -> dict[str, Any]:
        """The keywords, as a job's table would hold them."""
        given = ((name, getattr(self, name)) for name in _keywords(type(self)))
        return {k: _plain(v) for k, v in given if v is not None and k not in ("time", *omit)}


@functools.cache
def _keywords(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value
