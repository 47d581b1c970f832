"""The `input` table of a job that reads files or a pipe."""

import codecs
from typing import Literal

import msgspec

from streamest_connectors.batch import Degrees
from streamest_connectors.errors import UserError


class InputOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Only `path` is needed. The rest settles what the input leaves open."""

    path: str
    missing: tuple[str | float, ...] = ()
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    columns: tuple[str, ...] | None = None
    sheet: str | None = None
    follow: bool = False
    sort: bool = False
    degrees: dict[str, Degrees] = {}
    no_comments: bool = False

    def check(self) -> None:
        """Refuse values that no input could satisfy."""
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n\0'):
            raise UserError(
                f"input.delimiter is {delimiter!r}, but must be one character, "
                'such as ",", ";", "\\t" or " ".'
            )
        for name, form in self.degrees.items():
            if not 0 < form.scale < float("inf"):
                raise UserError(f"The scale of {name!r} in input.degrees must be above 0.")
        if self.follow and self.sort:
            raise UserError("input.sort needs the whole input, so it cannot go with input.follow.")
        if self.columns is not None and not self.columns:
            raise UserError("input.columns is empty. List the name of every column, in order.")
        if self.encoding is not None:
            try:
                codecs.getincrementaldecoder(self.encoding)
                "\n".encode(self.encoding)
            except (LookupError, ValueError):
                raise UserError(
                    f"input.encoding {self.encoding!r} is unknown. "
                    'Examples are "utf-8", "utf-16" and "cp1252".'
                ) from None
