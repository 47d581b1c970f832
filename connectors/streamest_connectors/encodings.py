"""Bytes to UTF-8."""

import re

import charset_normalizer

_WIDE = ["utf_16", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "cp1252"]
_UNDECODED = re.compile("[\0\udc80-\udcff]")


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
    text = lines.decode(encoding, "surrogateescape")
    try:
        if "\0" not in text:
            return text.replace("\ufeff", "").encode(), []
    except UnicodeEncodeError:
        pass
    garbled = [index for index, line in enumerate(text.split("\n")) if _UNDECODED.search(line)]
    return lines.decode(encoding, "backslashreplace").replace("\ufeff", "").encode(), garbled
