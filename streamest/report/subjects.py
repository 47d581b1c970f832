"""What there is to draw for a model.

The report's tables name their columns by number, since polars reads some names as patterns:
`r0` and `p0` are the first reading and its forecast, `s0` and `d0` the first state and its
standard deviation, and `m0` the probability of the first mode.
"""

import re
from dataclasses import dataclass

import numpy as np

from streamest.models import Model
from streamest.models.kalman.model import KalmanModel
from streamest.pipeline.monitoring.evidence import MOST_READINGS

MOST_STATES = 12

_X = re.compile(r"(?i)((?:p|pos_?|position[_.]?)?)x((?:_m)?)")


@dataclass(frozen=True)
class Plane:
    """The two states that are a position."""

    x: int
    y: int
    geographic: bool  # x and y are degrees, and their uncertainty is in metres


class Subjects:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.readings = model.readings[:MOST_READINGS]
        self.states = tuple(model.shown[:MOST_STATES])
        self.modes: list[str] = []
        self.measures: dict[int, int] = {}  # the state that a reading gives directly
        self.plane: Plane | None = None
        if isinstance(model, KalmanModel):
            self.modes = list(model.settings.modes or ())
            self.measures = _direct_readings(model)
            self.plane = Plane(1, 0, True) if model.geographic else _plane(self.states)

    @property
    def omits_some(self) -> bool:
        return (self.readings, self.states) != (self.model.readings, tuple(self.model.shown))

    @property
    def estimates(self) -> dict[str, str]:
        """The output's name for each column that the report takes from it."""
        columns = {f"p{i}": f"{name}_pred" for i, name in enumerate(self.readings)}
        for i, name in enumerate(
            self.readings if getattr(self.model.settings, "interval", 0) else ()
        ):
            columns |= {f"low{i}": f"{name}_low", f"high{i}": f"{name}_high"}
        for j, name in enumerate(self.states):
            columns |= {f"s{j}": name, f"d{j}": f"{name}_std"}
        columns |= {f"m{k}": f"{mode}_prob" for k, mode in enumerate(self.modes)}
        if self.plane:
            first, second = sorted((self.plane.x, self.plane.y))
            columns["cov"] = f"cov_{self.states[first]}_{self.states[second]}"
        return columns

    def readings_of(self, state: int) -> list[int]:
        return [reading for reading, measured in self.measures.items() if measured == state]


def _direct_readings(model: KalmanModel) -> dict[int, int]:
    expected, direct = model.sensors.expected, {}
    for i, seen in enumerate(expected.slopes.pattern[:MOST_READINGS]):
        state = int(seen.argmax())
        is_plain = expected.slopes[i, state].value == 1 and expected.offsets[i, 0].value == 0
        name = model.states[state] if np.count_nonzero(seen) == 1 and is_plain else None
        if name is None and model.shown != model.states:  # the sum of a signal's parts
            name = model.measured[i].of or model.readings[i]
        if name in model.shown[:MOST_STATES]:
            direct[i] = model.shown.index(name)
    return direct


def _plane(states: tuple[str, ...]) -> Plane | None:
    """
    >>> _plane(("pos_x", "v", "pos_y"))
    Plane(x=0, y=2, geographic=False)
    """
    lower = [name.lower() for name in states]
    pairs = [(name, f"{found[1]}y{found[2]}") for name in lower if (found := _X.fullmatch(name))]
    for x, y in [*pairs, ("east", "north"), ("easting", "northing")]:
        if x in lower and y in lower:
            return Plane(lower.index(x), lower.index(y), False)
    return None
