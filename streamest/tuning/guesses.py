"""What `init` found among a log's columns, for the choice of a model to start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from streamest.jobfile import as_toml

SpeedUnit = Literal["m/s", "km/h", "mph", "knots"]


@dataclass(frozen=True)
class Gps:
    """The columns of a position in degrees, and of what its receiver says beside it."""

    lat: str
    lon: str
    accuracy: str | None = None  # the stated horizontal error, in metres
    speed: str | None = None
    speed_unit: SpeedUnit = "m/s"
    course: str | None = None  # in degrees, clockwise from north
    velocity: tuple[str, str] | None = None  # east and north, in m/s

    @property
    def columns(self) -> list[str]:
        names = self.lat, self.lon, self.accuracy, self.speed, self.course, *(self.velocity or ())
        return [name for name in names if name]


@dataclass(frozen=True)
class Measured:
    """What a Kalman filter is to follow."""

    readings: tuple[str, ...] = ()  # beside the position
    angles: Mapping[str, Literal["deg", "rad"]] = field(default_factory=dict)  # among `readings`
    gps: Gps | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*(self.gps.columns if self.gps else ()), *self.readings]))


def job_line(key: str, value: Any, remark: str = "") -> str:
    return as_toml({key: value})[2:-2] + (remark and f"  # {remark}")


def quoted(names: Sequence[str], most: int = 8) -> str:
    """Quoted, so that no name can end a comment and become a setting."""
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")
