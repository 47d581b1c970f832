"""A job's keyed estimator, for a program that has a loop of its own."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from streamest.errors import UserError, suggestion
from streamest.estimators.core.bank import Snapshot
from streamest.estimators.core.frames import column_names
from streamest.models.kalman.model import KalmanModel
from streamest.pipeline.job.job import Job, load_job
from streamest.pipeline.rows import key_table
from streamest.pipeline.run.banks import keys_per_piece
from streamest.pipeline.run.carrying import load_export
from streamest.pipeline.run.estimate import estimate_frame
from streamest.pipeline.run.forking import refuse_forked
from streamest.pipeline.run.messages import MessageFilter
from streamest.pipeline.state.exports import Export, read_export, write_export
from streamest_connectors.parsing.conversion import Converter
from streamest_connectors.parsing.keys import joined_key
from streamest_connectors.parsing.names import as_hinted


class Bank:
    """One estimator for each key of a job, which carries on from call to call.

    Parameters
    ----------
    job
        A job file, or a dict of the same keys. What concerns its input and output plays no part,
        and so nor do ticks and events, but `input.missing` and `input.degrees` count.
    state
        A file from `save` or from `streamest state --export`. If the job's model has been edited
        since, its states are carried over by name.

    Examples
    --------
    >>> level = {"motion": "level", "drift": 0, "measure": {"depth": 1}}
    >>> bank = Bank({"key": "tank", "detail": "state", "kalman": level})
    >>> _ = bank.learn_one({"tank": "a", "depth": 2.0})
    >>> bank.learn_one({"tank": "a", "depth": 4.0})
    {'tank': 'a', 'status': 'ok', 'nis': 2.0, 'depth_pred': 2.0, 'depth': 3.0}
    >>> bank["a"], bank.keys()
    ({'depth': 3.0}, ['a'])
    """

    def __init__(
        self,
        job: str | os.PathLike[str] | Mapping[str, Any],
        state: str | os.PathLike[str] | None = None,
    ) -> None:
        export = None if state is None else read_export(Path(state))
        self.__setstate__((load_job(job, with_places=False), export))

    def __getstate__(self) -> tuple[Job, Export | None]:
        return self._job, self._export(list(self._snapshots())) if self._has_columns else None

    def __setstate__(self, state: tuple[Job, Export | None]) -> None:
        self._job, export = state
        self._build(export.columns if export else (), export.settled if export else None)
        self._has_columns = export is not None
        if export:
            load_export(self._bank, export, self._prepared)
            self._messages.rebind()

    def learn_one(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Apply one message to its key, and return its row of output.

        What is undetermined is None. A message that cannot be used gives the status `rejected`
        and a `reason`, and changes nothing.
        """
        if not self._has_columns:
            self._meet(list(map(str, message)) if isinstance(message, Mapping) else [])
        return self._messages.apply(message)

    def filter(self, frame: Any) -> Any:
        """Like `streamest.estimate`, from the states that earlier calls have left."""
        refuse_forked()
        if not self._has_columns:
            self._meet(column_names(frame))
        try:
            return estimate_frame(frame, self._prepared, self._bank, self._converter)
        finally:
            self._messages.rebind()

    def keys(self) -> list[Any]:
        """The keys that have a state, as text. A key of several columns is a tuple."""
        keys, columns = self._bank.keys().sort(), self._job.key_columns
        return key_table(keys, columns).rows() if len(columns) > 1 else keys.to_list()

    def __len__(self) -> int:
        return len(self._bank)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __contains__(self, key: object) -> bool:
        return self._bank.holds(_as_series(key))

    def __getitem__(self, key: object) -> dict[str, Any]:
        """A key's estimate, after the time of its last row. A timestamp is in epoch seconds."""
        detail = self._job.settings.detail
        table = self._bank.current("state" if detail == "prediction" else detail, _as_series(key))
        self._messages.rebind()
        if table.is_empty():
            hint = suggestion(_as_series(key)[0], self._bank.keys().head(10_000))
            raise KeyError(f"The key {key!r} has no state. {hint}")
        row = table.drop("key").fill_nan(None).row(0, named=True)
        time = row.pop("time")
        return {" ".join(self._job.time_columns): time} | row if self._job.time_columns else row

    def set_state(self, key: object, state: Mapping[str, float], covariance: Any) -> None:
        """Replace a key's estimate, in a job with a Kalman filter.

        Parameters
        ----------
        key
            It may be new. Its estimate then holds for the time of its first row.
        state
            The states by name. One that is left out is unknown. A position is in degrees.
        covariance
            A matrix in the order of `state`, or the variances as a list or by name. That of a
            position is in square metres.
        """
        model = self._prepared.model
        if not isinstance(model, KalmanModel):
            raise UserError("set_state is for a job with a Kalman filter.")
        try:
            self._bank.edit(
                _as_series(key)[0], lambda row: model.with_state(row, state, covariance)
            )
        finally:
            self._messages.rebind()
        self._has_columns = True

    def forget(self, key: object) -> None:
        """Drop a key's state, if it has one, so that its next row starts afresh."""
        self._bank.forget(_as_series(key))
        self._messages.rebind()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all states to a file, in one step. Only an earlier such file is replaced."""
        write_export(Path(path), self._export(self._snapshots()))

    def _snapshots(self) -> Iterator[Snapshot]:
        return self._bank.snapshots(False, keys_per_piece(self._bank))

    def _export(self, snapshots: Sequence[Snapshot] | Iterator[Snapshot]) -> Export:
        prepared = self._prepared
        return Export(
            prepared.identity(), prepared.input_columns, snapshots, self._converter.settled
        )

    def _meet(self, columns: list[str]) -> None:
        """Only the data shows whether a text such as "a-b" is a column's name or a formula."""
        self._has_columns = True
        if not len(self._bank):
            self._build(as_hinted(columns, self._prepared.input_columns), None)

    def _build(self, columns: Sequence[str], settled: dict[str, Any] | None) -> None:
        self._prepared = self._job.prepare([*columns, *self._job.prepare().input_columns])
        self._bank = self._prepared.new_bank()
        self._converter = Converter(self._prepared.request, self._job.missing, settled=settled)
        self._messages = MessageFilter(self._prepared, self._bank, self._converter)


def _as_series(key: object) -> pl.Series:
    if isinstance(key, tuple | list):
        return pl.Series([joined_key(str(part).strip() for part in key)])
    if not isinstance(key, str | int | None):
        raise UserError(f"A key is text, an integer or a tuple of them, not {key!r}.")
    return pl.Series(["" if key is None else str(key).strip()])
