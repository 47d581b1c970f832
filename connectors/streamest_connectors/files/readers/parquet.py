"""One Parquet file."""

from collections.abc import Iterator
from pathlib import Path

import crc32c
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from streamest_connectors.batch import Request
from streamest_connectors.errors import UserError
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import SAMPLE_ROWS, Place, Reader
from streamest_connectors.limits import MAX_COLUMNS
from streamest_connectors.parsing.conversion import Cells
from streamest_connectors.parsing.frames import FrameOrigin, leaf_fields, pick
from streamest_connectors.parsing.names import locate, requested_names
from streamest_connectors.parsing.series import from_arrow

_BYTES_PER_ROW = 32  # turns a block's size into a number of rows


def try_open(path: Path, start: bytes, options: InputOptions, block_bytes: int) -> Reader | None:
    # The fifth byte opens a Thrift header, and tells this from a column named PAR1.
    return ParquetReader(path, block_bytes) if start.startswith(b"PAR1\x15") else None


class ParquetReader(Reader):
    """Reads cells a batch at a time. A reject's `row` counts from 1, as lines do."""

    def __init__(self, path: Path, block_bytes: int) -> None:
        self.name = str(path)
        self._batch_rows = max(1, block_bytes // _BYTES_PER_ROW)
        try:
            self._file = pyarrow.parquet.ParquetFile(
                path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            if self._file.metadata.num_columns > MAX_COLUMNS:
                raise UserError(f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
            self._fields = leaf_fields(from_arrow(self._file.schema_arrow.empty_table()).schema)
        except (pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
            raise self._damaged(error) from None
        self._checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(2**21):
                self._checksum = crc32c.crc32c(chunk, self._checksum)
        self._rows, self._all_rows = 0, int(self._file.metadata.num_rows)
        self._frames: Iterator[pl.DataFrame] | None = None

    @property
    def place(self) -> Place:
        return {"rows": self._rows, "checksum": self._checksum}

    def resume(self, place: Place) -> bool:
        self._rows = place.get("rows", 0)
        return self.place == place

    def columns(self) -> list[str]:
        return list(self._fields)

    def sample(self, request: Request) -> Cells:
        empty = pl.DataFrame(schema=dict.fromkeys(requested_names(request), pl.String))
        return self._cells(next(self._read(request, SAMPLE_ROWS), empty))

    def read(self, request: Request, *, final: bool = False) -> Cells | None:
        self._frames = self._frames or self._read(request, self._batch_rows)
        frame = next(self._frames, None)
        if frame is None:
            return None
        cells = self._cells(frame)
        self._rows += frame.height
        return cells

    def progress(self) -> float:
        return self._rows / max(1, self._all_rows)

    def close(self) -> None:
        self._file.close()

    def _cells(self, frame: pl.DataFrame) -> Cells:
        origin = FrameOrigin(frame, self._rows + 1, {"file": self.name})
        return Cells(frame, np.arange(frame.height), origin)

    def _read(self, request: Request, rows: int) -> Iterator[pl.DataFrame]:
        fields = list(self._fields.values())
        places = locate(requested_names(request), self.columns(), self.name)
        paths = {name: fields[place] for name, place in places.items()}
        outer = list(dict.fromkeys(path[0] for path in paths.values()))
        skip = self._rows
        try:
            for batch in self._file.iter_batches(rows, columns=outer, use_threads=False):
                if skip < batch.num_rows:
                    yield pick(from_arrow(batch.slice(skip)), paths)
                skip = max(0, skip - batch.num_rows)
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> UserError:
        return UserError(f"{self.name} is damaged or cut short, and is no valid Parquet: {error}")
