"""The `[kalman]` table: a motion, its measurements, and the options of the filter."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamest.models.kalman.model import KalmanModel
from streamest.models.kalman.settings import read_kalman


def build(table: Mapping[str, Any], time: str | None, columns: Sequence[str] | None) -> KalmanModel:
    return KalmanModel(read_kalman(table), time, columns)
