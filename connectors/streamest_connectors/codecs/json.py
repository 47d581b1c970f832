"""One JSON object in each message."""

from collections.abc import Sequence

from streamest_connectors.base import Codec, Decoded
from streamest_connectors.parsing.messages import parse_json


class JsonCodec(Codec, frozen=True):
    def decode(self, payloads: Sequence[bytes | None], keep_nan: bool = False) -> Decoded:
        """
        >>> JsonCodec().decode([b'{"x": 1}', b"[]"])
        Decoded(objects=[{'x': 1}, {}], faults={1: 'not a JSON object'})
        """
        return Decoded(*parse_json(payloads, keep_nan))
