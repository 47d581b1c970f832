"""Chooses and fits the model of a GPS log, and gives the lines of its table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.models.kalman.model import KalmanModel, build
from streamest.models.kalman.motions.vehicle import DRIFTS, DWELL, MANOEUVRE_TIME
from streamest.models.kalman.planning import METRES_PER_DEGREE
from streamest.tuning.guesses import Gps, job_line
from streamest.tuning.kalman import Search
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import completed
from streamest.tuning.scoring import Check, Forecasts, is_held_out
from streamest.tuning.search import Surface
from streamest_connectors.batch import Batch

_ROWS, _STRETCH = 2400, 150  # the rows that are fitted, and how many of them lie together
_ADAPT = 30.0  # fixes over which a noise level is learned
_FEWEST_TO_CHECK = 20
_WORTH_IT = 12.0  # the gain in deviance for which the model gets a further part
# A vehicle does not leap, so a surprise is seldom real.
_GUARDS = {"gate": 0.9999, "jumps": 0.05}
# In metres. Without a stated accuracy, fixes smoother than the first hide an error of the second.
_TOO_SMOOTH, _USUAL_BIAS = 1.0, 2.0
_LEAST_OF_ACCURACY = 0.6  # the fitted error along one axis, over the stated one
_BIAS_TIME, _LONGEST_BIAS_TIME = 60.0, 3600.0
_LEAST = {"parked": DRIFTS["parked"], "noise": 1e-3, "velocity": 1e-3}
# `calm` is the drift of cruising over that of the velocity in a manoeuvre, which keeps them apart.
_MOST = {"calm": 0.15}

_TIMES = ("damping", "dwell", "bias_time")

Numbers = dict[str, float]


def vehicle_table(
    gps: Gps, others: Mapping[str, dict[str, Any]], batch: Batch
) -> tuple[list[str], Check | None]:
    """The table's lines, and how it forecasts. `others` are further entries of `measure`."""
    log = _Log.of(gps, batch)
    numbers, remark = log.with_bias(log.with_speed_noise(log.first_fit()))
    numbers = log.with_adaptation(numbers)
    table = _table(gps, {name: _rounded(value) for name, value in numbers.items()})
    for name, entry in others.items():
        drift, std = _fit_alone(name, entry, batch)
        table["drift"][entry.get("of", name)] = drift
        table["measure"][name] = entry | {"std": std} if entry else std
    table["damping"] = {"position": table["damping"]} if others else table["damping"]
    remarks = {
        "motion": "parked, cruising or manoeuvring",
        "drift": f"fitted to {len(log.tracks):,} rows",
        "damping": "how long a manoeuvre lasts",
        "dwell": "how long it keeps to one mode",
        "gate": "a fix beyond this is either wild or a real change",
        "jumps": "the share of those that are real",
        "adapt": "the noise differs between vehicles, or over time",
        "derive": "",
    }
    speed = "speed" if "speed" not in others else "ground_speed"
    table["derive"] = {speed: "hypot(east_rate, north_rate)"}
    lines = [
        "[kalman]",
        *(job_line(key, table[key], it) for key, it in remarks.items() if key in table),
    ]
    for name, entry in table["measure"].items():
        lines.append("measure." + job_line(name, entry, remark * (name == "position")))
    return lines, _check_position(_model(table | {"interval": 0.95}, batch), batch)


def _check_position(model: KalmanModel, batch: Batch) -> Check | None:
    """Of the fixes alone, since the course of a standing vehicle cannot be forecast."""
    tracks = Tracks.of(model, batch.numbers, batch.keys, batch.times)
    found = Forecasts.of(model, tracks)
    errors, last_value_errors = np.abs(found.errors[:2]), np.abs(found.last_value_errors[:2])
    judged = np.isfinite(errors + last_value_errors).all(axis=0) & is_held_out(tracks)
    if judged.sum() < _FEWEST_TO_CHECK:
        return None
    ratio = errors[:, judged].sum() / (last_value_errors[:, judged].sum() or math.nan)
    return Check(int(judged.sum()), float(ratio), float(found.covered[:2, judged].mean()))


@dataclass(frozen=True)
class _Log:
    gps: Gps
    batch: Batch
    tracks: Tracks

    @classmethod
    def of(cls, gps: Gps, batch: Batch) -> "_Log":
        """With stretches from all over the log, since its start may be one long stop."""
        model = _model(_table(gps, _starts(gps, 1.0, 1.0)), batch)
        tracks = Tracks.of(model, batch.numbers, batch.keys, batch.times)
        located = np.isfinite(tracks.given.columns[gps.lat] + tracks.given.columns[gps.lon])
        if not located.any():
            raise UserError(f"The log holds no position in {gps.lat!r} and {gps.lon!r}.")
        tracks = tracks.take(np.flatnonzero(located))
        if len(tracks) > _ROWS:
            stretches = np.cumsum(tracks.positions % _STRETCH == 0) - 1
            chosen = np.linspace(
                0, stretches[-1], math.ceil((stretches[-1] + 1) * _ROWS / len(tracks))
            )
            taken = np.flatnonzero(np.isin(stretches, chosen.round()))
            tracks = replace(tracks, slots=stretches).take(taken)
        return cls(gps, batch, tracks)

    def first_fit(self) -> Numbers:
        steps = self.tracks.changes(self.gps.lat)[0] * METRES_PER_DEGREE
        bends = np.abs(np.diff(steps))
        noise = float(np.median(bends)) if len(bends) else 1.0
        starts = _starts(
            self.gps, max(noise, 0.01) / (self._accuracy or 1.0), self.tracks.usual_step
        )
        rough = self._fitted(starts, ["manoeuvring", "noise", "velocity"], scan=True)
        return self._fitted(rough, list(starts))

    def with_speed_noise(self, numbers: Numbers) -> Numbers:
        """A course that is rounded or lags has an error that grows with the speed."""
        if self.gps.velocity or "velocity" not in numbers:
            return numbers
        trial = self._fitted(numbers | {"of_speed": 0.02}, ["of_speed", "velocity"])
        return trial if self._deviance(trial) < self._deviance(numbers) - _WORTH_IT else numbers

    def with_bias(self, numbers: Numbers) -> tuple[Numbers, str]:
        """With the slow error that the log shows or that it must hide, and a remark on that."""
        accuracy, remark = self._accuracy, ""
        white = numbers["noise"] * (accuracy or 1.0)
        time = max(_BIAS_TIME, 5 * self.tracks.usual_step)
        start = numbers | {"bias": accuracy or max(white, _USUAL_BIAS), "bias_time": time}
        trial = self._fitted(start, ["noise", "bias", "bias_time", "parked", "velocity"])
        if self._deviance(trial) < self._deviance(numbers) - _WORTH_IT:
            numbers, remark = trial, "its error changes slowly"
        white = numbers["noise"] * (accuracy or 1.0)
        total = math.hypot(white, numbers.get("bias", 0.0))
        if accuracy and total < _LEAST_OF_ACCURACY * accuracy:
            bias, remark = (
                math.sqrt(accuracy**2 - white**2),
                "the bias makes up the stated accuracy",
            )
        elif not accuracy and total < _TOO_SMOOTH:
            bias, remark = _USUAL_BIAS, "guessed: a log cannot show its bias; lower it for RTK"
        else:
            bias = 0.0
        if bias:
            numbers = self._fitted(start | numbers | {"bias": bias}, ["bias_time"])
        if accuracy and "bias" in numbers:
            numbers = numbers | {"poor": 2 * accuracy}
        return numbers, remark

    def with_adaptation(self, numbers: Numbers) -> Numbers:
        """`calibrate` would shrink the bias too, which no log can show to be smaller."""
        trial, least_gain = numbers | {"adapt": _ADAPT}, _WORTH_IT + 0.05 * len(self.tracks)
        return trial if self._deviance(trial) < self._deviance(numbers) - least_gain else numbers

    @property
    def _accuracy(self) -> float:
        """The usual stated one, or 0."""
        stated = self.tracks.given.columns[self.gps.accuracy] if self.gps.accuracy else np.zeros(0)
        return float(np.median(stated[stated > 0])) if (stated > 0).any() else 0.0

    def _deviance(self, numbers: Numbers) -> float:
        run = self.tracks.run(_model(_table(self.gps, numbers), self.batch))
        # The rows after a reset have no forecast, which must not pass for a good one.
        deviance = run.deviance + 100.0 * run.count(rows.RESET)
        return deviance if math.isfinite(deviance) else math.inf

    def _fitted(self, numbers: Numbers, names: list[str], scan: bool = False) -> Numbers:
        """With the best values of those named. `scan` tries other powers of ten first."""
        free = [name for name in names if name in numbers]

        def at(point: np.ndarray) -> Numbers:
            return numbers | dict(zip(free, np.exp(point).tolist(), strict=True))

        step = self.tracks.usual_step
        least = _LEAST | dict.fromkeys(_TIMES, 2 * step)
        most = _MOST | dict.fromkeys(_TIMES, max(_LONGEST_BIAS_TIME, 100 * step))
        surface = Surface(
            lambda point: self._deviance(at(point)),
            logarithmic=np.ones(len(free), bool),
            is_noise=np.zeros(len(free), bool),
            lowest=np.log([least.get(name, 1e-4 * numbers[name]) for name in free]),
            highest=np.log([most.get(name, 1e4 * numbers[name]) for name in free]),
            rows=len(self.tracks),
            is_jagged=True,
        )
        start = np.log([numbers[name] for name in free])
        return at(surface.descended(surface.scanned(start) if scan else start, roughly=True))


def _table(gps: Gps, numbers: Numbers) -> dict[str, Any]:
    std = numbers["noise"]
    position: dict[str, Any] = {"lat": gps.lat, "lon": gps.lon, "std": std}
    if gps.accuracy:
        position["std"] = f"{std} * {_in_formula(gps.accuracy)}"
    if "bias" in numbers:
        position["bias"] = {"std": numbers["bias"], "time": numbers["bias_time"]}
    if "poor" in numbers:  # the bias is that of a usual fix, and a poor one has more error
        excess = f"max({_in_formula(gps.accuracy or '')} - {numbers['poor']}, 0)"
        position["std"] = f"hypot({position['std']}, {excess})"
    measure = {"position": position}
    if gps.velocity:
        for column, state in zip(gps.velocity, ("east_rate", "north_rate"), strict=True):
            measure[column] = {"of": state, "std": numbers["velocity"]}
    elif gps.speed and gps.course:
        noise: float | str = numbers["velocity"]
        if "of_speed" in numbers:
            noise = f"hypot({noise}, {numbers['of_speed']} * {_in_formula(gps.speed)})"
        columns = {"speed": gps.speed, "course": gps.course, "unit": gps.speed_unit}
        measure["velocity"] = columns | {"std": noise}
    times = {name: it for name, it in numbers.items() if name in ("damping", "dwell", "adapt")}
    cruising = _rounded(numbers["calm"] * numbers["manoeuvring"] * numbers["damping"])
    drift = {name: cruising if name == "cruising" else numbers[name] for name in DRIFTS}
    return {"motion": "vehicle", "drift": drift, "measure": measure, **times, **_GUARDS}


def _starts(gps: Gps, noise: float, step: float) -> Numbers:
    """Those of a car, slowed down if its fixes are far apart."""
    slowness = max(1.0, 2 * step / MANOEUVRE_TIME)
    starts = {"parked": DRIFTS["parked"], "slip": DRIFTS["slip"], "calm": 0.02}
    starts["manoeuvring"] = DRIFTS["manoeuvring"] / slowness**2
    starts |= {"damping": MANOEUVRE_TIME * slowness, "dwell": DWELL * slowness, "noise": noise}
    return starts | ({"velocity": 0.5} if gps.velocity or (gps.speed and gps.course) else {})


def _fit_alone(name: str, entry: dict[str, Any], batch: Batch) -> tuple[float, float]:
    """The drift and the noise of a reading beside the position."""
    table = completed({"motion": "constant_velocity", "measure": {name: entry}})
    model = _model(table, batch)
    tracks = Tracks.of(model, batch.numbers, batch.keys, batch.times).sample(name, _ROWS, _STRETCH)
    search = Search.begin(table | {"gate": _GUARDS["gate"]}, model, tracks).solved()
    fitted = search.table_at(search.point)
    return _rounded(fitted["drift"]), _rounded(fitted["measure"][name]["std"])


def _model(table: Mapping[str, Any], batch: Batch) -> KalmanModel:
    return build(table, None if batch.times is None else "", batch.numbers.columns)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _in_formula(column: str) -> str:
    return column if column.isidentifier() else f"`{column}`"
