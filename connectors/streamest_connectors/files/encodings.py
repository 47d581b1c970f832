"""Bytes to UTF-8."""

import charset_normalizer
import numpy as np

_WIDE = ["utf_16", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]


def is_wide(start: bytes) -> bool:
    """Whether text that starts so takes two bytes even for a line end."""
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or start[:2].count(0) == 1 == start[2:4].count(0)


def encoding_of(sample: bytes) -> str:
    # Unrestricted, a lone degree sign passes for Big5.
    candidates = _WIDE if is_wide(sample) else _NARROW
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=candidates, threshold=10.0, preemptive_behaviour=False
    )
    # Its ranking is by language, which a table has too little of. Valid UTF-8 is no accident.
    fitting = [match.encoding for match in found]
    return "utf_8" if "utf_8" in fitting else (*fitting, *candidates)[0]


def to_utf8(lines: bytes, encoding: str) -> tuple[bytes, list[int]]:
    """The text, and the indices of the lines with bytes that are not text in that encoding."""
    codes = np.frombuffer(lines, np.uint8)
    unusual = np.flatnonzero(codes.view(np.int8) <= 0)  # NUL, or beyond ASCII
    if len(unusual) > len(lines) // 1000 and (recoded := _recoded(lines, encoding)) is not None:
        return recoded, []
    pieces, garbled = lines.split(b"\n"), []
    for index in np.unique(np.flatnonzero(codes == ord("\n")).searchsorted(unusual)).tolist():
        if (recoded := _recoded(pieces[index], encoding)) is None:
            garbled.append(index)
            recoded = pieces[index].decode(encoding, "backslashreplace").encode()
        pieces[index] = recoded
    return b"\n".join(pieces), garbled


def _recoded(text: bytes, encoding: str) -> bytes | None:
    try:
        return None if b"\0" in text else text.decode(encoding).replace("\ufeff", "").encode()
    except UnicodeError:
        return None
