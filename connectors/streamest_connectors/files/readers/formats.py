"""Opens a file with the reader that its content calls for."""

from contextlib import closing
from pathlib import Path

from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers import excel, gpx, json_array, parquet
from streamest_connectors.files.readers.base import Reader
from streamest_connectors.files.readers.text import TextReader
from streamest_connectors.files.streams import FileStream

# Each is given the file's first bytes, unpacked, and gives None if the format is not its own.
_FORMATS = (
    parquet.try_open,
    excel.try_open,
    gpx.try_open,
    json_array.try_open,
)


def open_file(path: Path, options: InputOptions, block_bytes: int) -> Reader:
    with closing(FileStream(path)) as stream:
        start = stream.read(4096)
    for try_open in _FORMATS:
        if reader := try_open(path, start, options, block_bytes):
            return reader
    return TextReader(FileStream(path), str(path), options, block_bytes)
