"""Judges a model by its one-step forecasts, as a user would."""

from dataclasses import dataclass

import numpy as np

from streamest.kernels import rows
from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.planning import METRES_PER_DEGREE
from streamest.models.model import Model
from streamest.tuning.likelihood import Tracks

_FITTED_SHARE = 0.8
_FEWEST_TO_CHECK = 20
_DOF = 6.0  # of the Student's t by which errors are scored


@dataclass(frozen=True)
class Forecasts:
    """Arrays of [readings, rows]. An error is NaN where there is no reading or no forecast."""

    errors: np.ndarray
    stds: np.ndarray
    covered: np.ndarray  # whether the interval held the reading
    last_value_errors: np.ndarray

    @classmethod
    def of(cls, model: Model, tracks: Tracks) -> "Forecasts":
        """`model` must have an `interval`."""
        statuses, columns = tracks.predictions(model)
        predicted, stds, lows, highs = (
            np.array([columns[f"{name}_{end}"] for name in model.readings])
            for end in ("pred", "pred_std", "low", "high")
        )
        values = np.array([tracks.given.columns[name] for name in model.readings])
        values[~np.isfinite(values) | (statuses == rows.LATE)] = np.nan
        errors = _differences(model, values, predicted)
        below, above = _differences(model, lows, predicted), _differences(model, highs, predicted)
        last_values = np.array([_last_values(each, tracks.slots) for each in values])
        covered = (below <= errors) & (errors <= above)
        return cls(errors, stds, covered, _differences(model, values, last_values))

    def losses(self, slots: np.ndarray) -> np.ndarray:
        """-2 log density of each error, less a constant, as the mean of two views.

        Student's t at the stated scale judges the uncertainty, and weighs all rows alike. Laplace's
        at one scale for each track judges the plain error, most of which lively spells make.
        """
        sizes = np.abs(self.last_value_errors)
        totals = np.array([np.bincount(slots, np.nan_to_num(each)) for each in sizes])
        counts = np.array([np.bincount(slots, np.isfinite(each)) for each in sizes])
        with np.errstate(all="ignore"):
            squares = (self.errors / self.stds) ** 2
            student = 2 * np.log(self.stds) + (_DOF + 1) * np.log1p(squares / _DOF)
            laplace = 2 * np.abs(self.errors) / (totals / counts)[:, slots]
        return np.asarray((student + laplace) / 2)


@dataclass(frozen=True)
class Check:
    """How a model did on rows that it was not fitted to."""

    rows: int
    error_ratio: float  # the mean absolute error over the last value's; NaN if that is never off
    coverage: float


def is_held_out(tracks: Tracks) -> np.ndarray:
    """Which rows a fit leaves for the check: the end of each track."""
    return np.asarray(tracks.positions >= _FITTED_SHARE * tracks.lengths)


def check(model: Model, tracks: Tracks) -> Check | None:
    """None if too few rows are held out. Each track counts by its rows, whatever its scale."""
    forecasts = Forecasts.of(model, tracks)
    judged = np.isfinite(forecasts.errors + forecasts.last_value_errors) & is_held_out(tracks)
    slots = np.broadcast_to(tracks.slots, judged.shape)[judged]
    if len(slots) < _FEWEST_TO_CHECK:
        return None
    ours = np.bincount(slots, np.abs(forecasts.errors[judged]))
    theirs = np.bincount(slots, np.abs(forecasts.last_value_errors[judged]))
    moved, ratio = theirs > 0, np.nan
    if moved.any():
        ratios = np.maximum(ours[moved] / theirs[moved], 1e-9)
        ratio = np.exp(np.average(np.log(ratios), weights=np.bincount(slots)[moved]))
    coverage = forecasts.covered[judged].mean()
    return Check(int(judged.any(axis=0).sum()), float(ratio), float(coverage))


def _differences(model: Model, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Angles the short way round, and positions in metres."""
    differences: np.ndarray = values - others
    for i, period in enumerate(model.periods):
        if period:
            differences[i] -= period * np.rint(differences[i] / period)
    for lat in model.fixes if isinstance(model, KalmanModel) else ():
        differences[lat] *= METRES_PER_DEGREE
        differences[lat + 1] *= METRES_PER_DEGREE * np.cos(np.radians(others[lat]))
    return differences


def _last_values(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    seen, last = np.flatnonzero(np.isfinite(values)), np.full(len(values), np.nan)
    last[seen[1:]] = np.where(np.diff(slots[seen]) == 0, values[seen[:-1]], np.nan)
    return last
