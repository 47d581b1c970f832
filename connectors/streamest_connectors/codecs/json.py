"""One JSON object in each message."""

from collections.abc import Sequence

from streamest_connectors.base import Codec, Decoded
from streamest_connectors.codecs.frames import advice_on
from streamest_connectors.codecs.rows import WHOLE_MESSAGE
from streamest_connectors.parsing.messages import parse_json


class JsonCodec(Codec, frozen=True):
    def decode(self, payloads: Sequence[bytes | None], keep_nan: bool = False) -> Decoded:
        """
        >>> JsonCodec().decode([b'{"x": 1}', b"5"])
        Decoded(objects=[{'x': 1}, {}], faults={1: 'not a JSON object'})
        """
        if self.rows == WHOLE_MESSAGE:
            payloads = [_under_a_name(payload) for payload in payloads]
        objects, faults = parse_json(payloads, keep_nan)
        for index in faults:
            faults[index] += advice_on(payloads[index] or b"", expected="json")
        return Decoded(objects, faults)


def _under_a_name(payload: bytes | None) -> bytes | None:
    if payload and payload.lstrip().startswith(b"["):
        return b'{"%s":%s}' % (WHOLE_MESSAGE.encode(), payload)
    return payload
