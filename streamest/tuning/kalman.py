"""Maximum likelihood for a Kalman filter's noise levels and named parameters."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from streamest.errors import UserError
from streamest.models.kalman.model import KalmanModel, build
from streamest.tuning.likelihood import Tracks
from streamest.tuning.parameters import Knob, Table, find_knobs, with_values
from streamest.tuning.result import Fit, Learned, rounded
from streamest.tuning.search import Surface

MAX_KNOBS = 64
_ROWS_FOR_A_START = 2000
_MOST_TURNS = 5
_METRES_PER_DEGREE = 111_000
# What these add to the output plays no part in the likelihood, and the gate is applied apart.
_PLAIN = {
    "gate": None,
    "lag": 0,
    "forecast": 0.0,
    "adapt": None,
    "jumps": None,
    "interval": None,
    "calibrate": False,
}


def fit_kalman(
    table: Table, model: KalmanModel, tracks: Tracks, fixed: Collection[str] = ()
) -> Fit:
    """`model` is that of `table`, whose numbers are where the search starts."""
    search = Search.begin(table, model, tracks, fixed).solved()
    return _with_own_drifts(search, fixed).result()


@dataclass(frozen=True)
class Search:
    """A fit under way. The knobs of `table` hold their starts, and `point` their best values."""

    table: Table
    model: KalmanModel
    knobs: Sequence[Knob]
    point: np.ndarray
    floors: np.ndarray
    tracks: Tracks
    clean: Tracks  # without outliers
    outliers: int = 0
    slack: float = 1.0

    @classmethod
    def begin(
        cls, table: Table, model: KalmanModel, tracks: Tracks, fixed: Collection[str] = ()
    ) -> "Search":
        knobs = find_knobs(table, fixed)
        if not 0 < len(knobs) <= MAX_KNOBS:
            raise UserError(
                f"fit learns from 1 to {MAX_KNOBS} numbers, and this model has {len(knobs)}. It "
                "learns noise levels that are numbers above zero, and what `parameters` names."
            )
        point = [math.log(knob.start) if knob.positive else knob.start for knob in knobs]
        floors = _rounding_floors(model, knobs, tracks)
        return cls(table, model, knobs, np.array(point, float), floors, tracks, tracks)

    def table_at(self, point: np.ndarray) -> dict[str, object]:
        values = zip(self.knobs, self._values(point), strict=True)
        return with_values(self.table, {knob.path: value for knob, value in values})

    def model_at(self, point: np.ndarray) -> KalmanModel:
        return build(self.table_at(point) | _PLAIN, self.model.time, self.model.known)

    def surface(self, tracks: Tracks) -> Surface:
        troubles = tracks.deviance(self.model_at(self.point))[1]
        known: dict[bytes, float] = {}

        def deviance(point: np.ndarray) -> float:
            if (at := point.tobytes()) not in known:
                try:
                    value, dropped = tracks.deviance(self.model_at(point))
                except UserError:
                    return math.inf
                # A model must not gain by rejecting the rows that it cannot explain.
                known[at] = value if math.isfinite(value) and dropped <= troubles else math.inf
            return known[at]

        positive = np.array([knob.positive for knob in self.knobs])
        return Surface(deviance, positive, self.floors, len(tracks))

    @property
    def deviance(self) -> float:
        return self.clean.deviance(self.model_at(self.point))[0]

    def improved(self, roughly: bool = False) -> "Search":
        return replace(self, point=self.surface(self.clean).minimum(self.point, roughly))

    def started(self) -> "Search":
        """Near the best point, as found from a few rows, which is cheap."""
        first = self.surface(self.clean.take(np.arange(min(len(self.clean), _ROWS_FOR_A_START))))
        return replace(self, point=first.minimum(first.explored(self.point), roughly=True))

    def solved(self) -> "Search":
        """With a gate, fitting and setting outliers aside take turns until they agree."""
        search = self.started()
        for by_bulk in (True, False) if self.model.settings.gate else ():
            for _ in range(_MOST_TURNS):
                before, search = search.outliers, search.improved(roughly=True)._screened(by_bulk)
                if abs(search.outliers - before) <= 0.05 * before + 2:
                    break
        search = search.improved()
        if not math.isfinite(search.deviance):
            raise UserError("No noise levels make this log possible. Check the model's start.")
        return search

    def _screened(self, by_bulk: bool) -> "Search":
        gated = self.model_at(self.point).replace(gate=self.model.settings.gate)
        clean, outliers = self.tracks.screened(gated, by_bulk, self.slack)
        return replace(self, clean=clean, outliers=outliers)

    def result(self) -> Fit:
        surface, values, learned = self.surface(self.clean), self._values(self.point), {}
        for i, knob in enumerate(self.knobs):
            if self.point[i] <= self.floors[i] + 1e-9:
                learned[i] = Learned(rounded(values[i]), remark="the rounding of the readings")
            elif limits := surface.near_zero(self.point, i):
                learned[i] = _about_zero(knob, *map(math.exp, limits))
        free = [i for i in range(len(self.knobs)) if i not in learned]
        errors = dict(zip(free, surface.standard_errors(self.point, free).tolist(), strict=True))
        tied = [self.knobs[i].name for i in free if math.isnan(errors[i])]
        for i, error in errors.items():
            knob = self.knobs[i]
            if math.isinf(error):
                learned[i] = _about_zero(knob, error, error)
            elif math.isnan(error):
                others = ", ".join(name for name in tied if name != knob.name)
                remark = f"not identifiable: {others} can make up for it"
                learned[i] = Learned(rounded(values[i]), remark=remark)
            else:
                error *= values[i] if knob.positive else 1
                learned[i] = Learned(rounded(values[i], error), error)
        settings = {knob.path: learned[i].value for i, knob in enumerate(self.knobs)}
        return Fit(
            with_values(self.table, settings),
            {knob.name: learned[i] for i, knob in enumerate(self.knobs)},
            len(self.tracks),
            self.outliers,
            -self.deviance / 2,
        )

    def _values(self, point: np.ndarray) -> list[float]:
        pairs = zip(self.knobs, point.tolist(), strict=True)
        return [math.exp(min(at, 700)) if knob.positive else at for knob, at in pairs]


def _about_zero(knob: Knob, harmless: float, bound: float) -> Learned:
    """A noise level of zero would make the filter deaf or brittle, so a harmless one is given."""
    if math.isinf(bound):
        return Learned(knob.start, remark="not identifiable: it has no effect on this log")
    remark = f"cannot be told from zero; below {bound:.2g} with 95% confidence"
    return Learned(float(f"{harmless:.2g}"), remark=remark)


def _with_own_drifts(shared: Search, fixed: Collection[str]) -> Search:
    """One drift for each quantity, if the log plainly speaks against one for all."""
    names = dict.fromkeys(axis.name for axis in shared.model.axes)
    if len(names) < 2 or not any(knob.path == ("drift",) for knob in shared.knobs):
        return shared
    table = shared.table_at(shared.point)
    table["drift"] = dict.fromkeys(names, table["drift"])
    apart = Search.begin(table, shared.model, shared.tracks, fixed)
    apart = replace(apart, clean=shared.clean).improved(roughly=True)
    differ = shared.deviance - apart.deviance > chdtri(len(names) - 1, 0.001)
    return replace(apart, clean=shared.tracks).solved() if differ else shared


def _rounding_floors(model: KalmanModel, knobs: Sequence[Knob], tracks: Tracks) -> np.ndarray:
    """The least logarithm of each knob. A reading that is rounded has at least that noise."""
    noise, counted = dict[str, float](), 0
    for reading in model.measured:
        values = tracks.given.columns[reading.column]
        values = values[np.isfinite(values)]
        steps = np.diff(np.unique(values))
        if len(values) and not len(steps):
            raise UserError(f"{reading.column!r} never varies, so its noise cannot be learned.")
        counted += len(values)
        if len(steps) < 0.9 * len(values) and _are_multiples(steps / steps.min()):
            step = steps.min() * (_METRES_PER_DEGREE if reading.fix else 1)
            noise.setdefault(reading.entry, math.log(step / math.sqrt(12)))
    if not counted:
        raise UserError(f"The log holds no number in {', '.join(map(repr, model.readings))}.")
    floors = np.full(len(knobs), -np.inf)
    for i, knob in enumerate(knobs):
        if knob.path[0] == "measure":
            floors[i] = noise.get(str(knob.path[1]), -np.inf)
    return floors


def _are_multiples(ratios: np.ndarray) -> bool:
    return bool(np.median(np.abs(ratios - np.rint(ratios))) < 0.02)
