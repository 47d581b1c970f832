"""Messages as batches, whatever their codec and their source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamest_connectors.base import Codec
from streamest_connectors.batch import Batch, Origin, Reject, Request
from streamest_connectors.codecs.json import JsonCodec
from streamest_connectors.limits import MAX_LINE_BYTES
from streamest_connectors.parsing.conversion import Converter
from streamest_connectors.parsing.messages import object_cells


@dataclass(frozen=True)
class MessageOrigin:
    payloads: Sequence[bytes | None]

    def reject(self, row: int, reason: str) -> Reject:
        text = (self.payloads[row] or b"")[:MAX_LINE_BYTES].decode(errors="backslashreplace")
        return Reject({"message": row}, reason, text)


class MessageDecoder:
    """Makes batches of messages. Store `settled` with the offsets, and pass it back to resume."""

    def __init__(
        self,
        request: Request,
        missing: Sequence[str | float] = (),
        settled: dict[str, Any] | None = None,
        codec: Codec | None = None,
    ) -> None:
        self._request, self._codec = request, codec or JsonCodec()
        self._converter = Converter(request, missing, None, settled)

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
        `{"message": index}`. `batch.origin.records` is the index of each row's message.
        """
        objects, faults = self._codec.decode(payloads, keep_nan=bool(self._request.sparse))
        origin = origin or MessageOrigin(payloads)
        cells = object_cells(objects, faults, self._request, origin, extra)
        return self._converter.convert(cells, {})
