"""What the least-squares regressors share: learning and forecasting, by sample and by frame."""

import datetime
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from streamest.errors import UserError, suggestion
from streamest.estimators.core.batches import Rows, named_columns, status_column
from streamest.estimators.core.containers import as_frame, is_array, table_like, values_like
from streamest.estimators.least_squares import notices, tables
from streamest.estimators.least_squares.fitter import (
    NOT_PLAIN_ERRORS,
    UNNAMED,
    Fitter,
    Sample,
    keys_by_name,
)
from streamest.estimators.least_squares.inference import Inference
from streamest.kernels import rows
from streamest.models.least_squares.regression import Regression

_NOT_PLAIN = -1  # in place of a status, for a sample that needs a closer look
_LEARNED = (rows.OK, rows.JUMP, rows.RESET)


class LeastSquares(Inference):
    """The model is built at the first sample, whose keys say what its settings refer to."""

    time: str | None
    half_life: Any
    n_skipped = 0  # rows that were not learned
    _warned_of: frozenset[object] = frozenset()

    @abstractmethod
    def _build(self, names: list[str], targets: list[str]) -> Regression:
        """The model for samples that have these keys."""

    @abstractmethod
    def _named_inputs(self) -> list[Any] | None:
        """The keys that the settings name, or None if the data are to name them."""

    @abstractmethod
    def fit(self, X: Any, y: Any = None, w: Any = None) -> Self: ...

    def learn_one(self, x: Sample, y: Any, w: float = 1.0) -> None:
        """Learn a sample of weight `w`. One that lacks a value is counted in `n_skipped`."""
        fit = self._fit
        try:
            if fit is not None and len(x) == fit.sample_size and w >= 0.0:
                fit.pack(*fit.pick(x))
                status = fit.learn_sample(y, w)
            else:
                status = _NOT_PLAIN
        except (*NOT_PLAIN_ERRORS, ValueError, OverflowError):
            status = _NOT_PLAIN
        if status:
            x = self._as_sample(x)
            self._note(self._learn_slowly(x, y, w) if status == _NOT_PLAIN else status, x)

    def predict_one(self, x: Sample) -> Any:
        """The forecast, or the mean of the targets so far where the data leave it open.

        A linear model forecasts a sample that lacks features by the regression on the others.
        """
        fit = self._fit
        try:
            if fit is not None and len(x) == fit.sample_size:
                fit.pack(*fit.pick(x))
                forecast = fit.predict_sample()
                if forecast == forecast:
                    return forecast
        except NOT_PLAIN_ERRORS:
            pass
        x = self._as_sample(x)
        if fit is None:
            return self._before_learning(0.0)
        means = self._forecast(fit, x, 1.0, guess=True)[: len(fit.target_keys)]
        if math.isnan(sum(means)):
            means = np.where(np.isnan(means), fit.means(), means).tolist()
        return self._by_target(means)

    def learn_many(self, X: Any, y: Any = None, w: Any = None) -> None:
        """Learn the rows of a frame in order. Without `y`, `target` names columns of `X`."""
        fit, given = self._rows(X, y, w, strict=False)
        self._count(fit.learn(given)[0], given)

    def filter(self, X: Any, y: Any = None, w: Any = None, *, detail: str = "covariance") -> Any:
        """Learn the rows of a frame, and return the output table: one row for each."""
        fit, given = self._rows(X, y, w)
        label = getattr(y, "name", None)
        label = "y" if label is None or label == "" else str(label)
        names = [name.replace(UNNAMED, label) for name in fit.model.output_names(detail)[1:]]
        statuses, table = fit.learn(given, detail, len(names))
        self._count(statuses, given)
        return table_like(pl.DataFrame([status_column(statuses), *named_columns(names, table)]), X)

    def predict_many(self, X: Any) -> Any:
        """`predict_one` for each row: a series or array like `X`, or a table of targets."""
        if (fit := self._exact_fit()) is None:
            return values_like(pl.DataFrame({n: np.zeros(len(X)) for n in self._names()}), X)
        forecasts = self._forecast_many(fit, X, None, guess=True)[0]
        np.copyto(forecasts, fit.means()[:, None], where=np.isnan(forecasts))
        return values_like(pl.DataFrame(named_columns(self._names(), forecasts)), X)

    def predict_interval_many(self, X: Any, level: float | None = None, w: Any = None) -> Any:
        """A table of each target's `_pred`, `_pred_std`, `_low` and `_high`. Open ones are NaN."""
        if (fit := self._exact_fit()) is None:
            means, stds, reach = np.full((3, len(self._names()), len(X)), np.nan)
        else:
            means, stds, reach = self._forecast_many(fit, X, w, guess=False)
        reach = self._reach(level, reach) * stds
        parts = {"pred": means, "pred_std": stds, "low": means - reach, "high": means + reach}
        columns = {
            f"{name}_{part}": values[index]
            for index, name in enumerate(self._names())
            for part, values in parts.items()
        }
        return table_like(pl.DataFrame(columns), X)

    def clone(
        self, new_params: dict[str, Any] | None = None, include_attributes: bool = False
    ) -> Self:
        """A regressor with these settings, changed by `new_params`.

        With `include_attributes` it goes on from this one's state, carried over by name.
        """
        clone = super().clone(new_params)
        if include_attributes and (old := self._exact_fit()):
            keys = [old.key(name) for name in old.model.known or ()]
            keys += [key for key in clone._named_inputs() or () if key not in keys]
            clone._fit = fit = clone._new_fit(keys, clone._target_names() or old.target_keys)
            fit.restore(old.snapshot(), carry=True)
            clone.n_skipped, clone._warned_of = self.n_skipped, self._warned_of
        return clone

    def predict(self, X: Any) -> np.ndarray:
        """`predict_many` as a NumPy array, for scikit-learn."""
        if self._fit is None:
            raise UserError("Nothing has been learned yet. Call fit first.")
        return np.asarray(self.predict_many(X))

    def score(self, X: Any, y: Any) -> float:
        """The R² of the forecasts for `X`, as scikit-learn defines it."""
        from sklearn.metrics import r2_score  # type: ignore[import-untyped]

        return float(r2_score(y, self.predict(X)))

    def __sklearn_is_fitted__(self) -> bool:
        return self._fit is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils  # type: ignore[import-untyped]

        inputs, targets = utils.InputTags(allow_nan=True), utils.TargetTags(required=True)
        return utils.Tags(
            "regressor", targets, None, None, utils.RegressorTags(), input_tags=inputs
        )

    @property
    def _time(self) -> str | None:
        """The key of the time. A half-life in units of time takes it from a pandas index."""
        is_span = isinstance(self.half_life, str | datetime.timedelta | np.timedelta64)
        return "index" if self.time is None and is_span else self.time

    @property
    def _may_ignore_keys(self) -> bool:
        """Whether keys that the model does not use can go unread."""
        return True

    def _array_keys(self, count: int) -> list[Any]:
        """The keys of an array's columns: their numbers, unless the model knows them by name."""
        keys = self._named_inputs() if self._fit is None else self._fit.input_keys()
        named = keys is not None and not all(str(key).isdigit() for key in keys)
        if keys is not None and named:
            return keys
        known = None if self._fit is None else self._fit.model.known
        return list(range(count if keys is None or known is None else len(known)))

    def _as_sample(self, x: Any) -> Sample:
        if hasattr(x, "keys"):
            return x  # type: ignore[no-any-return]
        if not (isinstance(x, np.ndarray) and x.ndim == 1):
            raise UserError(
                f"x must be a dict of features, such as {{'raw': 1.5}}, or a NumPy array of one "
                f"dimension, not {type(x).__name__}."
            )
        if len(keys := self._array_keys(len(x))) != len(x):
            raise UserError(f"x must have a value for each of {keys}, and has {len(x)}.")
        return dict(zip(keys, x.tolist(), strict=True))

    def _as_frame(self, X: Any) -> tuple[Any, list[Any]]:
        """Any table as a frame, and the keys of its columns."""
        frame = as_frame(X, lambda count: list(map(str, self._array_keys(count))), self._time)
        return frame, self._array_keys(frame.width) if is_array(X) else tables.labels(frame)

    def _new_fit(self, keys: Sequence[Any], targets: Sequence[Any]) -> Fitter:
        model = self._build(list(map(str, keys)), list(map(str, targets)))
        return Fitter(model, names=keys_by_name([*keys, *targets]))

    def _adapt(self, fit: Fitter, keys: Sequence[Any]) -> Fitter:
        """The fit that is to learn from a sample with these keys, once there is one."""
        if not fit.count and set(map(str, keys)) != set(fit.model.known or ()):
            fit = self._new_fit(keys, fit.target_keys)
        return fit

    def _fit_for(self, keys: Sequence[Any], targets: Iterable[Any]) -> Fitter:
        if self._fit is not None:
            return self._adapt(self._fit, keys)
        if self.time is None and self._time and self._time not in keys:
            raise UserError(
                "half_life is a span of time, so name the key that holds the time with `time`, "
                "or give a pandas frame with a DatetimeIndex."
            )
        return self._new_fit(keys, self._target_names() or list(targets) or [UNNAMED])

    def _learn_slowly(self, x: Sample, y: Any, w: float) -> int:
        """Learn a sample whose keys or values need a closer look. Returns its status."""
        fit = self._fit
        if fit is None or not (fit.count and fit.used.issuperset(x.keys())):
            several = y.keys() if hasattr(y, "keys") else ()
            self._fit = fit = self._fit_for(list(x.keys()), several)
        status = fit.learn_any(x, y, w)
        if len(fit.target_keys) == 1 and fit.count and self._may_ignore_keys:
            fit.sample_size = len(x)
        return status

    def _forecast(self, fit: Fitter, x: Sample, w: float, guess: bool) -> list[float]:
        if not guess:
            fit.load_sample(x, w)
        elif not math.isnan(sum(means := fit.forecast(x))):
            return means
        viewer = fit.viewer
        incomplete = viewer.forecast_sample(not guess, guess and bool(fit.model.zero_if_absent))
        if incomplete and rows.NO_INPUT not in self._warned_of and (name := fit.absent_input()):
            self._warn(rows.NO_INPUT, notices.absent(name, list(x.keys())))
        values: list[float] = viewer.forecasts.tolist()
        return values

    def _forecast_many(self, fit: Fitter, X: Any, w: Any, guess: bool) -> np.ndarray:
        """[3, targets, rows]: what `_forecast` gives, for each row."""
        frame, keys = self._as_frame(X)
        if absent := _absent(fit.model.inputs, fit, keys):
            raise _no_such_columns(absent, keys)
        given = fit.rows(tables.model_columns(fit.model, frame, []), tables.row_weights(w, len(X)))
        if rows.NO_INPUT not in self._warned_of:
            self._note_gaps(given, fit.model.inputs)
        return fit.viewer.forecast_rows(given, not guess, guess and bool(fit.model.zero_if_absent))

    def _rows(self, X: Any, y: Any, w: Any, strict: bool = True) -> tuple[Fitter, Rows]:
        """The fit that is to learn a frame, and the frame as it reads it."""
        if y is None and self.target is None:
            raise UserError("Give y, or name its column with `target`.")
        self._exact_fit()
        frame, keys = self._as_frame(X)
        y = frame if y is None else y
        fit = self._fit_for(keys, tables.target_labels(y))
        needed = [*fit.model.columns[: len(fit.keys)], *filter(None, [fit.model.time])]
        absent = _absent(needed, fit, keys)
        if absent and strict:
            raise _no_such_columns(absent, keys)

        def read(fit: Fitter) -> Rows:
            targets = tables.target_columns(y, fit.model.readings, len(X))
            columns = tables.model_columns(fit.model, frame, targets)
            return fit.rows(columns, tables.row_weights(w, len(X)))

        given, self._fit = read(fit), fit
        if absent:
            self._warn(rows.NO_INPUT, notices.absent(absent[0], keys))
        self._meet_columns(frame, keys, None if strict else read)
        return fit, given

    def _meet_columns(
        self, frame: Any, keys: list[Any], read: Callable[[Fitter], Rows] | None
    ) -> None:
        """Deal with columns that the fit does not use. With `read`, another fit may learn them."""

    def _note(self, status: int, x: Sample) -> None:
        """Count a sample that was not learned, and say why."""
        if status in _LEARNED:
            return
        self.n_skipped += 1
        if status in notices.SKIPPED:
            self._warn(status, notices.SKIPPED[status])
        elif status not in self._warned_of and self._fit and (name := self._fit.absent_input(True)):
            self._warn(rows.NO_INPUT, notices.absent(name, list(x.keys())))

    def _count(self, statuses: np.ndarray, given: Rows) -> None:
        """The same for the rows of a frame."""
        if not statuses.any() or self._fit is None:
            return
        for status, count in enumerate(np.bincount(statuses).tolist()):
            if count and status not in _LEARNED:
                self.n_skipped += count
                if status in notices.SKIPPED:
                    self._warn(status, notices.SKIPPED[status])
                elif status == rows.NO_INPUT and not self._note_gaps(given, self._fit.model.inputs):
                    self._warn(status, notices.absent(str(self._time), [self._time]))

    def _note_gaps(self, given: Rows, names: Sequence[str]) -> bool:
        """Warn of the first of these columns that lacks a value. Returns whether one does."""
        gaps = [name for name in names if not math.isfinite(given.columns[name].sum())]
        if gaps:
            self._warn(rows.NO_INPUT, notices.absent(gaps[0], gaps))
        return bool(gaps)

    def _warn(self, cause: object, message: str) -> None:
        if cause not in self._warned_of:
            self._warned_of |= {cause}
            notices.warn(message)


def _absent(columns: Iterable[str], fit: Fitter, keys: Sequence[Any]) -> list[str]:
    present = {*map(str, keys), *fit.model.zero_if_absent}
    return [name for name in columns if name not in present]


def _no_such_columns(absent: list[str], keys: Sequence[Any]) -> UserError:
    names = list(map(str, keys))
    return UserError(*(f"There is no column {n!r}. {suggestion(n, names)}" for n in absent))
