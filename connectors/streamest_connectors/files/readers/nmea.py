"""NMEA 0183, as GPS receivers send it. The sentences of one moment make one row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from streamest_connectors.batch import Request
from streamest_connectors.errors import missing_extra
from streamest_connectors.files.lines import Block
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.readers.base import LineFormat, Parsed, Place
from streamest_connectors.parsing.conversion import Cells, frame_of
from streamest_connectors.parsing.names import locate, requested_names

# The columns that each sentence gives beside its position, and pynmea2's names for them.
_FIELDS = {
    "GGA": {"altitude": "altitude", "hdop": "horizontal_dil", "satellites": "num_sats"},
    "RMC": {"speed_knots": "spd_over_grnd", "course": "true_course"},
    "VTG": {"speed_knots": "spd_over_grnd_kts", "course": "true_track"},
    "GLL": {},
}
_COLUMNS = ["time", "lat", "lon", "speed_knots", "course", "altitude", "hdop", "satellites"]
_ANY_SENTENCE = re.compile(r"[$!][A-Z]{4}[A-Z0-9]*,")
# A logger may put a stamp of its own before a sentence, or after its checksum.
_USED_SENTENCE = re.compile(rf"\$[A-OQ-Z][A-Z]({'|'.join(_FIELDS)}),[^*$]*(\*\w{{0,2}})?")
_MOST_LINES_PER_FIX = 200


@dataclass
class _Fix:
    line: int
    clock: Any  # a `datetime.time`
    date: Any = None
    kinds: set[str] = field(default_factory=set)
    cells: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Nmea(LineFormat):
    last: str = ""  # the time of the last row, with its date once one is known

    @classmethod
    def recognise(cls, lines: Sequence[str], options: InputOptions) -> Self | None:
        """With `columns`, a job reads the sentences as a table."""
        sentences = sum(bool(_ANY_SENTENCE.search(line)) for line in lines)
        return cls() if 2 * sentences >= len(lines) and not options.columns else None

    @classmethod
    def restore(cls, place: Place) -> Self | None:
        return cls(place["nmea"]) if "nmea" in place else None

    @property
    def place(self) -> Place:
        return {"nmea": self.last}

    def columns(self, lines: Sequence[str]) -> list[str]:
        return _COLUMNS

    def parse(self, block: Block, request: Request, *, final: bool) -> Parsed:
        fixes, faults, used = self._fixes(block, final)
        rows, last = {}, self.last
        for fix in fixes:
            time = _time_of(fix, last)
            # Before its first fix, a receiver's clock is anything.
            if "lat" in fix.cells or "T" in time:
                rows[fix.line], last = fix.cells | {"time": time}, time
        columns = [
            pl.Series(name, [row.get(_COLUMNS[place]) for row in rows.values()], pl.String)
            for name, place in locate(requested_names(request), _COLUMNS, block.file).items()
        ]
        cells = Cells(frame_of(columns, len(rows)), np.array(list(rows), np.int64), block, faults)
        return Parsed(cells, used, replace(self, last=last))

    def _fixes(self, block: Block, final: bool) -> tuple[list[_Fix], dict[int, str], int]:
        """A fix is whole once it has both GGA and RMC, or once the next one begins."""
        try:
            import pynmea2  # type: ignore[import-untyped,unused-ignore]
        except ImportError:
            raise missing_extra(f"{block.file} is an NMEA log", "gps") from None
        fixes: list[_Fix] = []
        faults: dict[int, str] = {}
        fix, last_clock = None, self.last.rpartition("T")[2]
        for index, line in enumerate(block.first_lines(len(block))):
            if fix and index - fix.line >= _MOST_LINES_PER_FIX:
                fix = None
            if not (found := _USED_SENTENCE.search(line)):
                continue
            try:
                sentence = pynmea2.parse(found[0])
                clock, cells = _read(sentence, found[1], has_checksum=bool(found[2]))
            except pynmea2.ChecksumError:
                faults[index] = "the sentence does not match its checksum"
                continue
            except (ValueError, TypeError):
                faults[index] = "the sentence is cut short or garbled"
                continue
            if clock and clock.isoformat() != last_clock:
                fixes.append(fix := _Fix(index, clock))
                last_clock = clock.isoformat()
            if fix:
                fix.kinds.add(found[1])
                fix.cells = cells | fix.cells
                fix.date = sentence.datestamp if found[1] == "RMC" and cells else fix.date
                fix = None if fix.kinds >= {"GGA", "RMC"} else fix
        if fix is None or final:
            return fixes, faults, len(block)
        return fixes[:-1], {at: why for at, why in faults.items() if at < fix.line}, fix.line


def _read(sentence: Any, kind: str, has_checksum: bool) -> tuple[Any, dict[str, str]]:
    """A sentence's time of day, and its cells. One whose fix is void has none."""
    clock = None if kind == "VTG" else sentence.timestamp
    date = sentence.datestamp if kind == "RMC" else None
    is_short = not has_checksum and len(sentence.data) < min(10, len(sentence.fields) - 1)
    if is_short or isinstance(clock, str) or isinstance(date, str):  # pynmea2 could not read them
        raise ValueError
    cells = {name: getattr(sentence, source) for name, source in _FIELDS[kind].items()}
    if kind != "VTG":
        is_void = not sentence.gps_qual if kind == "GGA" else sentence.status != "A"
        if is_void or not (sentence.lat and sentence.lon):
            cells = {}
        elif sentence.lat_dir in ("N", "S") and sentence.lon_dir in ("E", "W"):
            cells |= {"lat": sentence.latitude, "lon": sentence.longitude}
        else:
            raise ValueError
    texts = {name: str(cell) for name, cell in cells.items() if cell not in (None, "")}
    return clock and clock.replace(tzinfo=None), texts


def _time_of(fix: _Fix, last: str) -> str:
    """Only RMC has a date. A fix without one takes the day that puts it nearest to the last."""
    if fix.date:
        return datetime.combine(fix.date, fix.clock).isoformat()
    if "T" not in last:
        return str(fix.clock.isoformat())
    before = datetime.fromisoformat(last)
    moment = datetime.combine(before.date(), fix.clock)
    return (moment + timedelta(round((before - moment) / timedelta(1)))).isoformat()
