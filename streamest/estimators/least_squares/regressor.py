"""What the least-squares regressors share: learning and forecasting, by sample and by frame."""

import datetime
import struct
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from streamest.errors import UserError, suggestion
from streamest.estimators.core.batches import Rows, named_columns, status_column
from streamest.estimators.core.frames import column_names, floats, like, to_polars
from streamest.estimators.least_squares.fitter import UNNAMED, Fitter, Sample, check_sample
from streamest.estimators.least_squares.inference import Inference
from streamest.kernels.rows import OK, RESET
from streamest.models.least_squares.regression import Regression


class LeastSquares(Inference):
    """The model is built at the first sample, whose keys say what its settings refer to."""

    target: str | Sequence[str] | None
    time: str | None

    @property
    def _may_ignore_keys(self) -> bool:
        """Whether keys that the model does not use can go unread."""
        return True

    def _begin(self) -> None:
        self._fit = None
        self._warned = False
        self.n_skipped = 0  # rows that were not learned

    @abstractmethod
    def _build(self, names: list[str], targets: list[str]) -> Regression:
        """The model for samples that have these keys."""

    def _adapt(self, fit: Fitter, keys: Sequence[Any]) -> Fitter:
        """The fit that is to learn from a sample with these keys, once there is one."""
        if not fit.count and set(map(str, keys)) != set(fit.model.known or ()):
            fit = self._new_fit(keys, fit.target_keys)
        return fit

    def learn_one(self, x: Sample, y: Any, w: float = 1.0) -> None:
        """Learn a sample of weight `w`. One that lacks a value is counted in `n_skipped`."""
        fit = self._fit
        try:
            if fit is not None and len(x) == fit.sample_size and w >= 0.0:
                fit.pack(*fit.pick(x))
                if (status := fit.learn_sample(fit.address, y, w)) and status != RESET:
                    self.n_skipped += 1
                return
        except (LookupError, struct.error, TypeError, ValueError, OverflowError):
            pass  # something is absent, or not a plain number
        fit = self._load(x, y, w)
        self.n_skipped += fit.perform(fit.plan.step, fit.address) not in (OK, RESET)

    def predict_one(self, x: Sample) -> Any:
        """The forecast, or the mean of the targets so far where the data leave it open."""
        fit = self._fit
        try:
            if fit is not None and len(x) == fit.sample_size:
                fit.pack(*fit.pick(x))
                if (forecast := fit.predict_sample(fit.address)) == forecast:
                    return forecast
        except (LookupError, struct.error, TypeError):
            pass
        check_sample(x)
        if fit is None:
            several = not isinstance(self.target, str | None) and len(self.target) > 1
            return dict.fromkeys(self.target or (), 0.0) if several else 0.0
        means = self._means(fit, x)
        return self._by_target(fit.means() if means[0] != means[0] else means)

    def learn_many(self, X: Any, y: Any = None, w: Any = None) -> None:
        """Learn the rows of a frame in order. Without `y`, `target` names columns of `X`."""
        fit, given = self._rows(X, y, w)
        self._count(fit.walk(given, "prediction", 0, learn=True)[0])

    def predict_many(self, X: Any) -> Any:
        """`predict_one` for each row: a series of the frame's kind, or a frame of targets."""
        fit, name = self._fit, self.target if isinstance(self.target, str) else "y"
        if fit is None:
            return like(pl.DataFrame({name: np.zeros(len(X))}), X)[name]
        names = [name if each == UNNAMED else each for each in fit.model.readings]
        given = fit.rows(_complete(fit, X, []))
        forecasts = fit.walk(given, "prediction", 1 + len(names), learn=False)[1][1:]
        forecasts[:, self._unknown(fit, X)] = np.nan
        np.copyto(forecasts, fit.means()[:, None], where=np.isnan(forecasts))
        result = like(pl.DataFrame(named_columns(names, forecasts)), X)
        return result if len(names) > 1 else result[names[0]]

    def filter(self, X: Any, y: Any = None, w: Any = None, *, detail: str = "covariance") -> Any:
        """Learn the rows of a frame, and return the output table: one row for each."""
        fit, given = self._rows(X, y, w, strict=True)
        label = getattr(y, "name", None)
        label = "y" if label is None or label == "" else str(label)
        names = [name.replace(UNNAMED, label) for name in fit.model.output_names(detail)[1:]]
        statuses, table = fit.walk(given, detail, len(names), learn=True)
        self._count(statuses)
        return like(pl.DataFrame([status_column(statuses), *named_columns(names, table)]), X)

    def _unknown(self, fit: Fitter, X: Any) -> Any:
        """An index of the rows that hold something of which the fit knows nothing."""
        return slice(0)

    def _count(self, statuses: np.ndarray) -> None:
        if statuses.any():
            self.n_skipped += int(np.count_nonzero((statuses != OK) & (statuses != RESET)))

    def _table(self, *omit: str) -> dict[str, Any]:
        """The keywords, as a job's table would hold them."""
        given = ((name, getattr(self, name)) for name in self._get_params())
        return {k: _plain(v) for k, v in given if v is not None and k not in ("time", *omit)}

    def _new_fit(self, keys: Sequence[Any], targets: Sequence[Any]) -> Fitter:
        model = self._build(list(map(str, keys)), list(map(str, targets)))
        return Fitter(model, names=keys_by_name([*keys, *targets]))

    def _fit_for(self, keys: Sequence[Any], targets: Iterable[Any]) -> Fitter:
        if self._fit is not None:
            self._fit = self._adapt(self._fit, keys)
        elif self.target is not None:
            listed = [self.target] if isinstance(self.target, str) else self.target
            self._fit = self._new_fit(keys, listed)
        else:
            self._fit = self._new_fit(keys, list(targets) or [UNNAMED])
        return self._fit

    def _load(self, x: Sample, y: Any, w: float) -> Fitter:
        check_sample(x)
        fit = self._fit
        if fit is None or not (fit.count and fit.used.issuperset(x)):
            fit = self._fit_for(list(x.keys()), y if isinstance(y, Mapping) else ())
            if not fit.count:
                self._note_absent(fit, list(x.keys()))
        fit.load(x, y, w)
        if len(fit.target_keys) == 1 and fit.count and self._may_ignore_keys:
            fit.sample_size = len(x)
        return fit

    def _absent(self, fit: Fitter, keys: Sequence[Any]) -> list[str]:
        """A sentence for each column that the model needs and that is not among `keys`."""
        names, model = list(map(str, keys)), fit.model
        needed = [*model.columns[: len(fit.keys)], *([model.time] if model.time else [])]
        known = {*names, *model.zero_if_absent}
        absent = (name for name in needed if name not in known)
        return [f"There is no column {name!r}. {suggestion(name, names)}" for name in absent]

    def _note_absent(self, fit: Fitter, keys: Sequence[Any]) -> None:
        if absent := self._absent(fit, keys):
            self._warn(f"{absent[0]} Rows without it are not learned.")

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, stacklevel=5)

    def _rows(self, X: Any, y: Any, w: Any, strict: bool = False) -> tuple[Fitter, Rows]:
        """The fit that is to learn a frame, and the frame as it reads it."""
        if y is None and self.target is None:
            raise UserError("Give y, or name its column with `target`.")
        by_name = y is None or nw.dependencies.is_into_dataframe(y)
        source, keys = X if y is None else y, _labels(X)
        before, fit = self._fit, self._fit_for(keys, _labels(source) if by_name else ())
        if strict and (absent := self._absent(fit, keys)):
            self._fit = before
            raise UserError(*absent)
        self._note_absent(fit, keys)
        readings = fit.model.readings
        if by_name:
            columns = to_polars(source, None if UNNAMED in readings else readings).get_columns()
        else:
            columns = [y]
        if len(columns) != len(readings):
            raise UserError(f"y must have {len(readings)} column(s), not {len(columns)}.")
        targets = [
            pl.Series(name, _numbers(each, "y", len(X)))
            for name, each in zip(readings, columns, strict=True)
        ]
        weights = None if w is None else _numbers(w, "w", len(X))
        if weights is not None and (weights < 0).any():
            raise UserError(f"w must not be negative, and is {np.nanmin(weights)}.")
        return fit, fit.rows(_complete(fit, X, targets), weights)


def keys_by_name(keys: Iterable[Any]) -> dict[str, Any]:
    """Keys, by the text that names them in a model. A dict finds its own key objects fastest."""
    return {str(key): key for key in keys}


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _labels(frame: Any) -> list[Any]:
    names = column_names(frame)
    return list(frame.columns) if nw.dependencies.is_pandas_like_dataframe(frame) else names


def _numbers(values: Any, name: str, count: int) -> np.ndarray:
    """A series, a sequence or one number, as `count` floats."""
    if nw.dependencies.is_into_series(values):
        values = floats(nw.from_native(values, series_only=True).alias(name).to_polars())
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise UserError(f"{name} holds values that are not numbers.") from None
    if array.shape not in ((), (count,), (count, 1)):
        raise UserError(f"{name} must have one value for each of {count} rows, not {array.shape}.")
    return np.ascontiguousarray(array.ravel()) if array.ndim else np.full(count, array)


def _complete(fit: Fitter, X: Any, targets: list[pl.Series]) -> pl.DataFrame:
    """The model's columns: those of `X`, the targets, and nulls for the rest."""
    model, present = fit.model, set(column_names(X))
    wanted = dict.fromkeys([*model.columns, *([model.time] if model.time else [])])
    taken = [name for name in wanted if name in present and name not in model.readings]
    given = to_polars(X, taken, keep_nan=model.zero_if_absent).get_columns()
    columns = {each.name: each for each in [*given, *targets]}
    if absent := [name for name in wanted if name not in columns]:
        columns |= dict.fromkeys(absent, pl.Series(dtype=pl.Float64).extend_constant(None, len(X)))
    return pl.DataFrame(columns)
