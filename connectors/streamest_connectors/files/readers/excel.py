"""A sheet of an Excel workbook, read as the CSV that it would be saved as."""

import csv
import io
import warnings
import zipfile
from datetime import timedelta
from pathlib import Path

import msgspec

from streamest_connectors.errors import UserError, missing_extra
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import Reader
from streamest_connectors.files.readers.text import TextReader
from streamest_connectors.files.streams import Stream
from streamest_connectors.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_TEXT_BYTES


def try_open(path: Path, start: bytes, options: InputOptions, block_bytes: int) -> Reader | None:
    if not start.startswith(b"PK\3\4"):
        return None
    as_csv = msgspec.structs.replace(options, encoding=None)
    return TextReader(_SheetStream(path, options.sheet), str(path), as_csv, block_bytes)


class _SheetStream(Stream):
    """Gives the first sheet, or the one named, with every number at its full precision."""

    def __init__(self, path: Path, sheet: str | None) -> None:
        try:
            import openpyxl
        except ImportError:
            raise missing_extra(f"{path} is an Excel workbook", "xlsx") from None
        self._path = path
        self._file = path.open("rb")
        try:
            self._check_size()
            with warnings.catch_warnings(action="ignore"):  # of styles, which are not used
                book = openpyxl.load_workbook(self._file, read_only=True, data_only=True)
            titles = [each.title for each in book.worksheets]
            if sheet is not None and sheet not in titles:
                raise UserError(f"{path} has no sheet {sheet!r}. Its sheets are {titles}.")
            table = book[sheet or titles[0]]
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
            self.close()
            raise (error if isinstance(error, UserError) else self._unreadable(error)) from None
        if sheet is None and titles[1:]:
            self.notice = f"Reading the first of the sheets {titles}. input.sheet chooses."
        table.reset_dimensions()  # many programs record them wrongly
        self._rows = table.iter_rows(values_only=True)
        self._width = 0

    def read(self, size: int) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        try:
            for row in self._rows:
                self._width = max(self._width, len(row))
                padding = [None] * (self._width - len(row)) if row else []
                writer.writerow([*map(_cell, row), *padding])
                if text.tell() >= size:
                    break
        except Exception as error:
            raise self._unreadable(error) from None
        return text.getvalue().encode()

    def close(self) -> None:
        self._file.close()

    def _check_size(self) -> None:
        parts = zipfile.ZipFile(self._file).infolist()
        text = sum(
            part.file_size
            for part in parts
            if "/worksheets/" not in part.filename and part.filename.endswith((".xml", ".rels"))
        )
        if (
            sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES
            or text > MAX_WORKBOOK_TEXT_BYTES
        ):
            raise UserError(
                f"{self._path} unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 20:,} MiB, "
                f"or {MAX_WORKBOOK_TEXT_BYTES >> 20} MiB outside its sheets. Save it as CSV."
            )

    def _unreadable(self, error: Exception) -> UserError:
        return UserError(
            f"{self._path} is a zip archive, but not a readable .xlsx workbook ({error}). "
            "Unpack it, or save it as CSV."
        )


def _cell(value: object) -> object:
    """A duration as a stopwatch shows it, rather than as "1 day, 0:00:05"."""
    if isinstance(value, timedelta) and value.days > 0:
        hours, minutes_and_seconds = str(value - timedelta(days=value.days)).split(":", 1)
        return f"{24 * value.days + int(hours)}:{minutes_and_seconds}"
    return value
