"""Messages as batches, whatever their codec and their source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from streamest_connectors.base import Codec, Decoded
from streamest_connectors.batch import Batch, Origin, Reject, Request, RowOrigin
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.codecs.rows import Unpacked, unpack_rows
from streamest_connectors.limits import MAX_LINE_BYTES
from streamest_connectors.parsing.conversion import Converter
from streamest_connectors.parsing.messages import object_cells, object_fields

SAMPLE_ROWS = 100  # the first so many vote on how numbers and times are written


@dataclass(frozen=True)
class MessageOrigin:
    payloads: Sequence[bytes | None]

    def reject(self, row: int, reason: str) -> Reject:
        text = (self.payloads[row] or b"")[:MAX_LINE_BYTES].decode(errors="backslashreplace")
        return Reject({"message": row}, reason, text)


@dataclass(frozen=True)
class _ListOrigin:
    """Traces a row to its message, and to its place in that message's list."""

    origin: Origin
    unpacked: Unpacked

    def reject(self, row: int, reason: str) -> Reject:
        whole = self.origin.reject(self.unpacked.messages[row], reason)
        if (place := self.unpacked.places[row]) is None:
            return whole
        text = msgspec.json.encode(self.unpacked.items[row]).decode()
        return Reject(whole.where | {"row": place}, whole.reason, text)


@dataclass(frozen=True)
class _PickedOrigin(RowOrigin):
    """`records` gives each row's message, and `rows` its number in `origin`."""

    rows: NDArray[np.int64]

    def reject(self, row: int, reason: str) -> Reject:
        return self.origin.reject(int(self.rows[row]), reason)


class MessageDecoder:
    """Makes batches of messages. Store `settled` with the offsets, and pass it back to resume."""

    def __init__(
        self,
        request: Request,
        missing: Sequence[str | float] = (),
        settled: dict[str, Any] | None = None,
        codec: Codec | None = None,
        decimal: str | None = None,
    ) -> None:
        self._request, self._codec = request, codec or JsonCodec()
        self._converter = Converter(request, missing, decimal, settled)
        self._is_fresh = self.settled == Converter(request, missing, decimal).settled

    @property
    def settled(self) -> dict[str, Any]:
        return self._converter.settled

    def decode(
        self,
        payloads: Sequence[bytes | None],
        extra: Mapping[str, pl.Series] | None = None,
        origin: Origin | None = None,
    ) -> Batch:
        """`extra` holds columns that come from outside the payloads, such as the message's key.

        `origin` describes a message by its index. Without it, a reject's `where` is
        `{"message": index}`. An `Outage` leaves the decoder as it was.
        """
        decoded = self._codec.decode(payloads, keep_nan=bool(self._request.sparse))
        origin = origin or MessageOrigin(payloads)
        if self._codec.rows is None:
            return self._convert(decoded, extra, origin)
        unpacked = unpack_rows(decoded, self._codec.rows)
        messages = np.array(unpacked.messages, np.int64)
        extra = {name: column.gather(messages) for name, column in (extra or {}).items()}
        batch = self._convert(unpacked.rows, extra, _ListOrigin(origin, unpacked))
        assert isinstance(batch.origin, RowOrigin)
        rows = batch.origin.records
        return replace(batch, origin=_PickedOrigin(batch.origin.origin, messages[rows], rows))

    def _convert(
        self, decoded: Decoded, extra: Mapping[str, pl.Series] | None, origin: Origin
    ) -> Batch:
        cells = object_cells(*decoded, self._request, origin, extra)
        if self._is_fresh and cells.frame.height:
            self._converter.settle(cells.head(SAMPLE_ROWS), is_all=False)
            self._is_fresh = False
        return self._converter.convert(cells, {})


def message_of_rows(batch: Batch) -> NDArray[np.int64]:
    """The index of each row's message, for a batch from a `MessageDecoder`."""
    assert isinstance(batch.origin, RowOrigin)
    return batch.origin.records


def without_rows(batch: Batch, reasons: Mapping[int, str]) -> Batch:
    """A batch from a `MessageDecoder`, with some of its rows turned into rejects."""
    if not reasons:
        return batch
    rows = np.delete(np.arange(batch.height), list(reasons))
    rejects = batch.rejects + [batch.origin.reject(row, why) for row, why in reasons.items()]
    return replace(
        batch,
        numbers=batch.numbers[rows],
        keys=None if batch.keys is None else batch.keys[rows],
        times=None if batch.times is None else batch.times[rows],
        copied=batch.copied[rows],
        rejects=sorted(rejects, key=lambda reject: list(reject.where.values())),
        origin=_PickedOrigin(batch.origin, message_of_rows(batch)[rows], rows),
    )


def message_fields(codec: Codec, payloads: Sequence[bytes | None]) -> list[str]:
    """The dotted name of every value in the rows of these messages."""
    decoded = codec.decode(payloads)
    if codec.rows is not None:
        decoded = unpack_rows(decoded, codec.rows).rows
    return object_fields(decoded.objects)
