"""JSON Lines: one object on each line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from streamest_connectors.batch import Request, RowOrigin
from streamest_connectors.files.lines import NOT_TEXT, Block
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import LineFormat, Parsed, Place
from streamest_connectors.parsing.messages import (
    object_cells,
    object_fields,
    parse_json,
)


class JsonLines(LineFormat):
    has_fixed_columns = False

    @classmethod
    def recognise(cls, lines: Sequence[str], options: InputOptions) -> Self | None:
        return cls() if 2 * sum(line.startswith("{") for line in lines) >= len(lines) else None

    @classmethod
    def restore(cls, place: Place) -> Self | None:
        return cls() if place["json"] else None

    @property
    def place(self) -> Place:
        return {"json": True}

    def columns(self, lines: Sequence[str]) -> list[str]:
        return object_fields(parse_json([line.encode() for line in lines])[0])

    def parse(self, block: Block, request: Request, *, final: bool) -> Parsed:
        lines = block.data.split(b"\n")[:-1]
        for index in block.garbled:
            lines[index] = b""
        filled = [
            index
            for index, line in enumerate(lines)
            if line and not line.isspace() and line[0] != ord("#")
        ]
        records = np.array(filled, np.int64)
        objects, faults = parse_json([lines[index] for index in filled], bool(request.sparse))
        cells = object_cells(objects, faults, request, RowOrigin(block, records))
        faults = {filled[row]: reason for row, reason in cells.faults.items()}
        faults |= dict.fromkeys(block.garbled, NOT_TEXT)
        cells = replace(cells, records=records[cells.records], origin=block, faults=faults)
        return Parsed(cells, len(block), self)
