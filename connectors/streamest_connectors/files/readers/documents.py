"""Formats that are one document, which is parsed whole and then read as lines of rows."""

import io
from contextlib import closing
from pathlib import Path

import msgspec

from streamest_connectors.errors import NotText, UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import Reader
from streamest_connectors.files.readers.text import TextReader
from streamest_connectors.files.streams import FileStream, Stream
from streamest_connectors.limits import MAX_DOCUMENT_BYTES


def read_document(path: Path, options: InputOptions) -> str:
    with closing(FileStream(path)) as stream:
        raw = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(raw) > MAX_DOCUMENT_BYTES:
        raise UserError(
            f"{path} is one document of more than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB. "
            "Split it, or save it as CSV or JSON Lines."
        )
    try:
        return raw.decode(options.encoding or "utf-8-sig")
    except UnicodeError:
        raise NotText.of(path, options.encoding) from None


def reader_of(lines: bytes, path: Path, options: InputOptions, block_bytes: int) -> Reader:
    as_written = msgspec.structs.replace(options, encoding=None, columns=None, delimiter=None)
    return TextReader(_MemoryStream(lines), str(path), as_written, block_bytes)


class _MemoryStream(Stream):
    def __init__(self, content: bytes) -> None:
        self._content, self._size = io.BytesIO(content), max(1, len(content))

    def read(self, size: int) -> bytes:
        chunk = self._content.read(size)
        self.progress = self._content.tell() / self._size
        return chunk

    def close(self) -> None:
        self._content = io.BytesIO()
