"""What a job's forecast errors show. The verdict and the report's charts both come from here.

The NIS (normalised innovation squared) of a row is its squared error over the variance that the
model gave it. If the model is right it is chi-square, with one degree of freedom for each reading.
"""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamest.estimators.core.frames import floats
from streamest.models import Model
from streamest.pipeline.rows import OutputRows

MOST_READINGS = 8
NEAR_LAGS = 20
# A finding must be both too large to be chance, and large enough to matter.
STANDARD_ERRORS = 4.0
SIZE_RATIO, CORRELATION = 1.5, 0.2

_SHORTEST_CYCLE = 4
_LONGEST_LAG = 2100  # a week of five-minute rows
_WINDOWS, _ROWS_PER_WINDOW = 120, 20
# A perfect reading that contradicts a sure state has an infinite NIS, which no mean survives.
_LARGEST_NIS = 1e12


def chi_square_quantile(dof: np.ndarray, z: float) -> np.ndarray:
    """For the normal quantile `z`, by Wilson and Hilferty. It spares a run importing scipy."""
    spread = 2 / (9 * dof)
    return np.asarray(dof * np.maximum(1 - spread + z * np.sqrt(spread), 0) ** 3)


def short_way(error: np.ndarray, period: float) -> np.ndarray:
    """An error in an angle, within half a turn. A period of 0 is no angle."""
    return (error + period / 2) % period - period / 2 if period else error


def nis_and_dof(model: Model, rows: OutputRows) -> tuple[np.ndarray, np.ndarray]:
    """Both are 0 for a row without an NIS."""
    nis = np.minimum(floats(rows.table["nis"]), _LARGEST_NIS)
    compared = sum(
        np.isfinite(floats(rows.numbers[name])) & np.isfinite(floats(rows.table[f"{name}_pred"]))
        for name in model.readings
    )
    return np.nan_to_num(nis), np.where(np.isnan(nis), 0, np.maximum(1, compared)).astype(np.int16)


def errors_of(model: Model, rows: OutputRows) -> pl.DataFrame:
    """What `Evidence` needs of some rows. Columns go by number, since names may be patterns."""
    table, (nis, dof) = rows.table, nis_and_dof(model, rows)
    columns: dict[str, object] = {"key": "" if rows.keys is None else rows.keys}
    columns |= {"status": table["status"], "nis": nis, "dof": dof}
    for i, name in enumerate(model.readings[:MOST_READINGS]):
        reading, period = floats(rows.numbers[name]), model.periods[i]
        forecast = floats(table[f"{name}_pred"])
        with np.errstate(invalid="ignore", over="ignore"):
            error = short_way(reading - forecast, period)
        columns |= {f"reading{i}": reading, f"error{i}": error}
        if f"{name}_low" in table:
            low, high = (floats(table[f"{name}_{end}"]) - forecast for end in ("low", "high"))
            columns[f"covered{i}"] = np.where(
                np.isnan(low + error), np.nan, (low <= error) & (error <= high)
            )
    times = rows.times
    if times is not None:
        columns["time"] = times.dt.epoch("us") / 1e6 if times.dtype == pl.Datetime else times
    return pl.DataFrame(columns).filter(pl.col("status").is_in(["late", "tick"]).not_())


@dataclass(frozen=True)
class Windows:
    """The mean NIS per reading of the `ok` rows in each window, and the bounds of chance."""

    edges: np.ndarray
    means: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def is_high(self) -> np.ndarray:
        return np.asarray(self.means > np.maximum(self.high, SIZE_RATIO))

    @property
    def is_off(self) -> np.ndarray:
        return np.asarray(self.is_high | (self.means < np.minimum(self.low, 1 / SIZE_RATIO)))


@dataclass(frozen=True)
class Correlations:
    """The autocorrelation of one reading's errors from lag 1 on, and its standard errors."""

    values: np.ndarray
    standard_errors: np.ndarray

    @property
    def is_off(self) -> np.ndarray:
        least = np.maximum(STANDARD_ERRORS * self.standard_errors, CORRELATION)
        return np.asarray(np.abs(self.values) > least)

    @property
    def cycle(self) -> int | None:
        """The lag at which errors repeat, if they do: the first high peak after a trough."""
        values = np.nan_to_num(self.values)
        rise = values - np.minimum.accumulate(values)
        peaks = np.where(self.is_off & (values > 0) & (rise > CORRELATION), values, 0)
        peaks[: _SHORTEST_CYCLE - 1] = 0  # a filter that chases noise rings at such lags
        if not peaks.any():
            return None
        first = int(np.argmax(peaks >= 0.7 * peaks.max()))
        return 1 + first + int(np.argmax(peaks[first : first + 1 + first // 3]))


class Evidence:
    """Of some rows from `errors_of`, in order."""

    def __init__(self, model: Model, errors: pl.DataFrame) -> None:
        self.readings, self._periods = model.readings[:MOST_READINGS], model.periods
        self.has_modes = bool(model.mode_names)
        # Stops and turns may come at even spans, but no season would forecast them.
        self.may_cycle = not (model.geographic or self.has_modes)
        if "time" not in errors:
            errors = errors.with_columns(time=pl.int_range(1, pl.len() + 1).cast(pl.Float64))
        self._rows = errors.sort("key", maintain_order=True)
        self._groups = self._rows["key"].rle_id().to_numpy()
        self.rows = int(np.count_nonzero(self._column("dof")))  # that had a forecast
        self.has_intervals = "covered0" in errors
        self.nominal: float = getattr(model.settings, "interval", None) or 0.95
        self.outlier_share = float((errors["status"] == "outlier").sum()) / max(1, self.rows)

    def _column(self, name: str) -> np.ndarray:
        return self._rows[name].to_numpy()

    @functools.cached_property
    def by_key(self) -> pl.DataFrame:
        """Each key's `tests` of an interval, how many `covered`, and its `error_ratio`."""
        count = int(self._groups.max(initial=0)) + 1
        if self.has_intervals:
            covered = np.array([self._column(f"covered{i}") for i in range(len(self.readings))])
            tests, hits = np.isfinite(covered).sum(axis=0), np.nansum(covered, axis=0)
        else:
            tests = self._column("dof") > 0
            bounds = chi_square_quantile(
                np.arange(1.0, 2 + self._column("dof").max(initial=0)), 1.645
            )
            bounds[:2] = [3.841459, 5.991465][: len(bounds)]  # where the formula is least exact
            hits = tests & (self._column("nis") <= bounds[self._column("dof") - 1])
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios = np.fmax.reduce([own / last for own, last in self._absolute_errors])
        return pl.DataFrame(
            {
                "key": self._rows["key"].unique(maintain_order=True),
                "tests": np.bincount(self._groups, tests, count),
                "covered": np.bincount(self._groups, hits, count),
                "error_ratio": pl.Series(ratios).fill_nan(None),
            }
        )

    @functools.cached_property
    def _absolute_errors(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each reading and key, the summed errors of the forecast and of the last value."""
        count, sums = int(self._groups.max(initial=0)) + 1, []
        for i in range(len(self.readings)):
            present = np.abs(self._column(f"reading{i}")) < 1e150
            values, errors = (self._column(f"{it}{i}")[present] for it in ("reading", "error"))
            groups = self._groups[present]
            compared = (groups[1:] == groups[:-1]) & np.isfinite(errors[1:])
            pair = errors[1:], short_way(np.diff(values), self._periods[i])
            own, last = (
                np.bincount(groups[1:][compared], np.abs(it[compared]), count) for it in pair
            )
            sums.append((own, last))
        return sums

    @property
    def error_ratios(self) -> dict[str, float]:
        """Each reading's mean absolute error over that of the last value.

        It is a geometric mean over keys, weighted by their rows, so that their units do not matter.
        """
        ratios, weights = {}, self.by_key["tests"].to_numpy()
        for name, (own, last) in zip(self.readings, self._absolute_errors, strict=True):
            if (known := (last > 0) & (weights > 0)).any():
                logs = np.log(np.maximum(own[known] / last[known], 1e-12))
                ratios[name] = float(np.exp(np.average(logs, weights=weights[known])))
        return ratios

    @property
    def coverage(self) -> float:
        """The share of readings within their intervals, outliers included."""
        return float(self.by_key["covered"].sum()) / max(1.0, float(self.by_key["tests"].sum()))

    @property
    def mean_nis(self) -> float | None:
        """Per reading, over the `ok` rows."""
        ok = (self._rows["status"] == "ok").to_numpy()
        dof = self._column("dof")[ok].sum()
        return float(self._column("nis")[ok].sum() / dof) if dof else None

    @functools.cached_property
    def windows(self) -> Windows:
        times, count = self._column("time"), min(_WINDOWS, max(5, self.rows // _ROWS_PER_WINDOW))
        first, early, late, last = np.quantile(times, [0, 0.02, 0.98, 1])
        room = late - early  # so that a wild time does not squeeze the rest into one window
        span = (first if early - first <= room else early), (last if last - late <= room else late)
        edges = np.linspace(span[0], span[1] if room else span[0] + 1, count + 1)
        places, ok = edges[1:-1].searchsorted(times), (self._rows["status"] == "ok").to_numpy()
        nis, dof = (np.bincount(places, self._column(it) * ok, count) for it in ("nis", "dof"))
        dof = np.where(dof > 0, dof, np.nan)
        low, high = (chi_square_quantile(dof, z) / dof for z in (-1.96, 1.96))
        return Windows(edges, nis / dof, low, high)

    @functools.cached_property
    def correlations(self) -> list[Correlations]:
        """Within each key, pooled over keys.

        They go by signs alone, which neither outliers nor uneven steps can sway: for normal
        errors with correlation ρ, the mean product of two signs is (2/π) arcsin ρ.
        """
        return [self._correlate(self._column(f"error{i}")) for i in range(len(self.readings))]

    def _correlate(self, errors: np.ndarray) -> Correlations:
        present = np.isfinite(errors)
        signs, groups = np.sign(errors[present]), self._groups[present]
        lengths = np.bincount(groups, minlength=1)
        typical = int(lengths @ lengths) // max(1, len(signs))
        lags = max(NEAR_LAGS, min(_LONGEST_LAG, typical // 3))
        # Zeros between the keys keep them apart. Keys too short to matter would only cost room.
        kept = lengths > lags // NEAR_LAGS
        signs, ranks = signs[kept[groups]], (np.cumsum(kept) - 1)[groups[kept[groups]]]
        places = np.arange(len(signs)) + lags * ranks
        padded = np.zeros(1 << int(places.max(initial=0) + lags).bit_length())
        padded[places] = signs
        products = np.fft.irfft(np.abs(np.fft.rfft(padded)) ** 2)[1 : lags + 1]
        sizes, counts = np.unique(lengths[kept], return_counts=True)
        pairs = np.maximum(sizes - np.arange(1, lags + 1)[:, None], 0) @ counts
        pairs = np.where(pairs > 0, pairs, np.nan)
        return Correlations(np.sin(np.pi / 2 * products / pairs), np.pi / 2 / np.sqrt(pairs))

    @property
    def usual_step(self) -> float:
        steps = np.diff(self._column("time"))[np.diff(self._groups) == 0]
        return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
