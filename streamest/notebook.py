"""`init` and `report` for a frame in memory."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from streamest.errors import UserError
from streamest.estimators.core.containers import as_frame, value_names
from streamest.estimators.core.frames import to_polars
from streamest.pipeline.job.job import listed, load_job
from streamest.tuning.guessing.columns import Wishes
from streamest.tuning.init import job_for_frame
from streamest_connectors.batch import TimeSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | list[str]


class DraftedJob(dict[str, Any]):
    """A job as a dict. It prints as the file that `streamest init` would write."""

    def __init__(self, text: str) -> None:
        super().__init__(tomllib.loads(text))
        self._text = text

    def __repr__(self) -> str:
        return self._text if self == tomllib.loads(self._text) else super().__repr__()


def init(
    frame: Any,
    *,
    time: Names | bool = True,
    key: Names | bool = True,
    measure: Names | None = None,
    position: Sequence[str] | None = None,
    motion: str | None = None,
    target: str | None = None,
    features: Names | None = None,
    rows: int = 30_000,
) -> DraftedJob:
    """The job that `streamest init` would write, for `estimate`, `plot` or `Bank`.

    Parameters
    ----------
    frame
        A pandas, polars or Arrow frame, a Series or an array. A pandas index may be the time.
    time, key
        Their columns. True guesses them, and False says that there are none.
    measure, position
        The readings, and the latitude and longitude of a position. By default they are guessed.
    motion
        A named motion, in place of the one that forecasts best.
    target, features
        These make it a regression.
    rows
        How many rows to learn from.
    """
    if position is not None and len(position) != 2:
        raise UserError("position names two columns: the latitude and the longitude.")
    index = getattr(frame, "index", None)
    name = getattr(index, "name", None) or ("time" if hasattr(index, "to_period") else None)
    wishes = Wishes(
        time=None if time is False else TimeSpec(() if time is True else listed(time)),
        key=None if key is False else () if key is True else listed(key),
        position=(position[0], position[1]) if position else None,
        measure=listed(measure),
        motion=motion,
        target=target,
        features=listed(features),
    )
    named = time if isinstance(time, str) else None if name is None else str(name)
    return DraftedJob(job_for_frame(to_polars(as_frame(frame, value_names, named)), wishes, rows))


def plot(
    job: str | os.PathLike[str] | Mapping[str, Any],
    frame: Any,
    figure: str | None = None,
    *,
    key: object = None,
) -> "Figure":
    """One of the report's figures, for a job run on a frame. It needs the `plot` extra.

    Parameters
    ----------
    job
        A job file, or a dict of the same keys.
    frame
        As for `init`.
    figure
        "estimates", "tracks", "nis" or "autocorrelation". By default the tracks, if there are any.
    key
        The key to draw, in place of the worst.
    """
    try:
        from streamest.report.figures import shown
        from streamest.report.findings import gather_frame
    except ModuleNotFoundError as error:
        raise UserError('A plot needs the plot extra: pip install ".[plot]"') from error
    if not isinstance(job, str | os.PathLike | Mapping):
        job, frame = frame, job  # in the order of `estimate`
    loaded = load_job(job, with_places=False)
    table = to_polars(as_frame(frame, value_names, next(iter(loaded.time_columns), None)))
    return shown(gather_frame(loaded, table, [] if key is None else [str(key)]), figure)
