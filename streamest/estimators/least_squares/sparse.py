"""With `sparse` and no `features`, each new key becomes a feature that was zero so far."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from streamest.estimators.core.frames import floats, to_polars
from streamest.estimators.core.single import as_number
from streamest.estimators.core.states import StoredStates
from streamest.estimators.least_squares.features import OpenFeatures
from streamest.estimators.least_squares.fitter import Fitter, Sample, keys_by_name
from streamest.kernels.clock import HELD
from streamest.models.least_squares.carrying import resize
from streamest.models.least_squares.linear import listed
from streamest.models.least_squares.regression import MAX_COEFFICIENTS
from streamest.models.least_squares.rls import RLSModel

_SPARE = "\0spare "
_FEWEST_TO_DOUBLE = 8


class SparseFeatures(OpenFeatures):
    """Making a wider fit costs O(d²), so it gets spare features, which later keys take.

    They are dropped before anything about the fit is reported, or once keys stop coming.
    """

    l2: float
    _spare: int | None = None  # how many no key has taken, if the fit was made with some
    _count_at_last_key = 0

    @property
    def _finds_keys(self) -> bool:
        return self.sparse and self.features is None

    def _adapt(self, fit: Fitter, keys: Sequence[Any]) -> Fitter:
        new = [key for key in keys if key not in fit.used] if self._finds_keys else []
        if new:
            return self._resized(fit, [*self._feature_keys(fit), *new])
        return super()._adapt(fit, keys)

    def _learn_slowly(self, x: Sample, y: Any, w: float) -> int:
        if (fit := self._fit) is not None and self._finds_keys:
            if not fit.used.issuperset(keys := x.keys()):
                self._add_keys(fit, [key for key in keys if key not in fit.used])
            elif self._spare is not None and fit.count > self._count_at_last_key + fit.model.terms:
                self._exact_fit()
        return super()._learn_slowly(x, y, w)

    def _add_keys(self, fit: Fitter, new: list[Any]) -> None:
        self._count_at_last_key = fit.count
        settings = cast(RLSModel, fit.model).settings
        if self._spare is not None and len(new) <= self._spare:
            for key in new:
                fit.name_input(listed(settings.features)[-self._spare], key)
                self._spare -= 1
            return
        keys = [*self._feature_keys(fit), *new]
        most = (MAX_COEFFICIENTS // len(fit.target_keys) - 1) // settings.degree
        room = min(len(keys), most - len(keys))
        # The gate counts terms, and a window would keep each spare one for each of its rows.
        if len(keys) < _FEWEST_TO_DOUBLE or room < 0 or settings.judges_errors or settings.window:
            room = 0
        self._fit = self._resized(fit, [*keys, *(f"{_SPARE}{number}" for number in range(room))])
        self._spare = room or None

    def _exact_fit(self) -> Fitter | None:
        if self._spare is not None and self._fit is not None:
            self._fit, self._spare = self._resized(self._fit, self._feature_keys(self._fit)), None
        return self._fit

    def _feature_keys(self, fit: Fitter) -> list[Any]:
        names = listed(cast(RLSModel, fit.model).settings.features)
        return [fit.key(name) for name in names[: len(names) - (self._spare or 0)]]

    def _resized(self, fit: Fitter, keys: list[Any]) -> Fitter:
        """The same fit with these features, which begin as its own do."""
        old, stored = cast(RLSModel, fit.model), fit.snapshot()
        names = {name: key for name, key in fit.names.items() if not name.startswith(_SPARE)}
        names |= keys_by_name(keys)
        known = [name for name in old.known or () if not name.startswith(_SPARE)]
        known = list(dict.fromkeys([*known, *map(str, keys)]))
        model = RLSModel(self._settings(keys, [*old.readings]), self._time, known)
        held = stored.doubts[:, HELD:]
        held = resize(old, held, model) if len(held) else np.zeros((0, model.width))
        doubts = np.hstack([stored.doubts[:, :HELD], held])
        states = resize(old, stored.states, model)
        return Fitter(model, StoredStates(model.schema.layout, states, doubts), names)

    def _new_keys_leave_open(self, guess: bool) -> bool:
        """A new feature has no coefficient yet, unless a ridge penalty puts that at zero.

        A guess leaves the feature out, provided that an intercept can stand in for it.
        """
        return self._finds_keys and not self.l2 and not (guess and self.fit_intercept)

    def _forecast(self, fit: Fitter, x: Sample, w: float, guess: bool) -> list[float]:
        values = OpenFeatures._forecast(self, fit, x, w, guess)
        if self.sparse and self._new_keys_leave_open(guess):
            new = (as_number(x[key], key) for key in set(x.keys()) - fit.used)
            if any(0 < abs(value) < math.inf for value in new):
                return [math.nan] * len(values)
        return values

    def _forecast_many(self, fit: Fitter, X: Any, w: Any, guess: bool) -> np.ndarray:
        values = super()._forecast_many(fit, X, w, guess)
        if self._new_keys_leave_open(guess):
            frame, keys = self._as_frame(X)
            new = to_polars(frame, [str(key) for key in keys if key not in fit.used])
            for column in map(floats, new):
                values[:, :, np.isfinite(column) & (column != 0)] = np.nan
        return values
