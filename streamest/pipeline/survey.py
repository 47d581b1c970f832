"""Guesses which columns of a log hold the time, the key, a position and the readings."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest.pipeline.feeds import joined
from streamest_connectors.batch import Batch, InputError, Request, TimeSpec
from streamest_connectors.file_feed import FileFeed
from streamest_connectors.options import InputOptions

MOST_COLUMNS = 200
_FIRST_ROWS, _BLOCK_BYTES = 1000, 2**18

# Each is matched against the words of a name: "deviceID" and "Device id" are both "device id".
_DATE = re.compile(r"\b(date|datum|day|fecha)\b")
_TIME = re.compile(
    r"\b(time|timestamp|datetime|ts|epoch|date|elapsed|uptime|millis|micros|zeit|uhrzeit|hora)\b"
    r"|^(t( [mun]?s)?|year|seconds|secs?)$"
)
_KEY = re.compile(
    r"\b(id|key|name|serial|mmsi|imei|eui|deveui|icao|callsign|mac|tag)\b"
    r"|^(sensor|device|vehicle|station|node|mote|unit|site|ship|machine|meter|channel|track)$"
)
_NO_READING = re.compile(r"\b(true|truth|index|unnamed|seq|count|counter|cnt|row|label)\b")
_LATITUDE, _LONGITUDE = re.compile(r"\blat(itude)?\b"), re.compile(r"\b(lon|lng|long|longitude)\b")
_ANGLE = re.compile(r"\b(heading|course|cog|bearing|azimuth|yaw|direction)\b")
_EPOCH_UNITS = ((1e17, "ns"), (1e14, "us"), (1e11, "ms"))


def _words(name: str) -> str:
    """
    >>> _words("object.deviceID_2 (raw)")
    'object device id 2 raw'
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.search(_words(name))]


@dataclass
class Survey:
    """A sample of a log. Every guess is tried on the reader that the job will use."""

    input: InputOptions
    rows: int
    names: list[str] = field(init=False)
    numbers: pl.DataFrame = field(init=False)
    texts: pl.DataFrame = field(init=False)  # of every column

    def __post_init__(self) -> None:
        with contextlib.closing(FileFeed(self.input, None, _BLOCK_BYTES)) as feed:
            if not feed.can_resume:
                raise UserError("init reads its input several times, so needs a file, not a pipe.")
            columns = feed.columns((), until_end=True)
        # A place in a list, such as the first gateway that heard a message, is no one sensor.
        self.names = [name for name in columns if not re.search(r"\.\d+\.", name)][:MOST_COLUMNS]
        if not any(re.search(r"[^\W\deE]|^[eE]", name) for name in self.names):
            raise UserError("The file seems to have no header. Name its columns with --columns.")
        numeric = tuple(name for name in self.names if self._is_numeric(name))
        sample = self.read(Request(numeric, keep=tuple(self.names)), self.rows)
        self.numbers = sample.numbers.fill_nan(None)
        self.texts = sample.copied

    def read(self, request: Request, rows: int) -> Batch:
        with contextlib.closing(FileFeed(self.input, None, _BLOCK_BYTES)) as feed:
            polls = feed.polls(request, {0: None}, until_end=True, at_most=rows)
            return joined([part.batch for parts in polls for part in parts])

    def time(self, given: TimeSpec) -> TimeSpec | None:
        """`given` holds what the user has settled, which may include the columns."""
        if given.columns:
            return self._tried(given) or given
        return next(filter(None, map(self._tried, self._possible_times(given))), None)

    def key(self, time: TimeSpec | None) -> str | None:
        """A column that is named like one, or whose groups put the rows in order."""
        taken = time.columns if time else ()
        few = [
            name
            for name in self.names
            if name not in taken
            and self.texts[name].null_count() <= 0.1 * self.texts.height
            and self.texts[name].n_unique() <= self.texts.height / 3
            and (name not in self.numbers.columns or self._is_whole(name))
        ]
        several = [name for name in few if self.texts[name].n_unique() > 1]
        if named := _named(_KEY, several):
            return min(named, key=lambda name: self._roughness(time, name))
        roughness = {name: self._roughness(time, name) for name in several[:20]}
        if roughness and min(roughness.values()) < 0.5 * self._roughness(time, None):
            return min(roughness, key=roughness.__getitem__)
        # A log sorted by sensor may show only its first in the sample.
        partial = self.texts.height >= 0.9 * self.rows
        return next(iter(_named(_KEY, few)), None) if partial else None

    def position(self) -> tuple[str, str] | None:
        for lat in _named(_LATITUDE, self.readings(())):
            for lon in _named(_LONGITUDE, self.readings(())):
                if self._mostly_within(lat, 90) and self._mostly_within(lon, 360):
                    return lat, lon
        return None

    def readings(self, taken: Sequence[str], flags: bool = False) -> list[str]:
        """The numbers that vary and are no names or counters. A flag has only two values."""
        numeric = [name for name in self.numbers.columns if name not in taken]
        others = _named(_NO_READING, numeric) + [name for name in numeric if name[0] == "_"]
        others += [name for name in _named(_KEY, numeric) if self._is_whole(name)]
        return [
            name
            for name in numeric
            if name not in others
            and self.numbers[name].drop_nulls().n_unique() > (1 if flags else 2)
            and not self._counts(name)
        ]

    def is_degrees(self, name: str) -> bool:
        in_range = name in self.numbers.columns and self._mostly_within(name, 360)
        return bool(_named(_ANGLE, [name])) and in_range and not self._mostly_within(name, 7)

    def _is_numeric(self, name: str) -> bool:
        try:
            first = self.read(Request((name,)), _FIRST_ROWS)
        except InputError as error:
            if "decimal" in str(error):
                raise
            return False
        return len(first.rejects) <= 0.2 * first.height

    def _possible_times(self, given: TimeSpec) -> Iterator[TimeSpec]:
        texts = [name for name in self.names if name not in self.numbers.columns]
        dates, named = _named(_DATE, texts), _named(_TIME, self.names)
        clocks = [name for name in texts if self._looks_like(name, r"^\s*\d\d?:\d\d")]
        stamps = [name for name in texts if self._looks_like(name, r"\d[-/.:]\d+[-/.:]\d")]
        pairs = [
            (date, clock) for date in [*dates, *stamps] for clock in clocks if date not in clocks
        ]
        counters = [name for name in self.numbers.columns if self._counts(name)]
        rising = [name for name in named if name in texts or self._mostly_rises(name)]
        for columns in dict.fromkeys(
            [*pairs[:1], *((it,) for it in [*rising, *stamps, *counters])]
        ):
            yield replace(given, columns=columns)

    def _tried(self, time: TimeSpec) -> TimeSpec | None:
        """The time with its unit, if most rows have one. A newest-first log is sorted."""
        if time.columns[0] in self.numbers.columns and not (time.unit or time.format):
            size = abs(float(np.nan_to_num(self.numbers[time.columns[0]].median() or 0)))  # type: ignore[arg-type]
            unit = next((unit for least, unit in _EPOCH_UNITS if size > least), None)
            time = replace(time, unit=unit)  # type: ignore[arg-type]
        try:
            first = self.read(Request((), time=time), _FIRST_ROWS)
        except InputError as error:
            if "input.sort" not in str(error) or self.input.sort:
                raise
            self.input = msgspec.structs.replace(self.input, sort=True)
            return self._tried(time)
        return time if first.height > len(first.rejects) else None

    def _roughness(self, time: TimeSpec | None, key: str | None) -> float:
        """How much readings jump, and times stall, from one row of a group to the next."""
        taken = [*(time.columns if time else ()), key or ""]
        group = pl.lit(0) if key is None else pl.lit(self.texts[key])
        frame = self.numbers.select(self.readings(taken))
        jumps = frame.select(pl.all().diff().over(group).abs().mean() / pl.all().std())
        roughness = float(np.nanmean(jumps.to_numpy())) if frame.width else 0.0
        if time:
            batch = self.read(Request((), key, time), self.rows)
            clock = pl.DataFrame({"time": batch.times, "key": 0 if key is None else batch.keys})
            steps = pl.col("time").to_physical()
            roughness += (
                clock.select((steps <= steps.cum_max().shift()).over("key").mean()).item() or 0
            )
        return roughness

    def _counts(self, name: str) -> bool:
        """Whether a column goes up in equal steps, for each sensor or for all."""
        steps = self.numbers[name].drop_nulls().diff().drop_nulls().to_numpy()
        moves = steps[steps != 0]
        if len(moves) < max(5, 0.01 * len(steps)):
            return False
        usual = np.median(moves)
        return bool(usual > 0 and np.isclose(moves, usual, rtol=1e-9, atol=0).mean() > 0.98)

    def _mostly_rises(self, name: str) -> bool:
        """Or mostly falls, in a log that is newest first."""
        steps = np.sign(self.numbers[name].drop_nulls().diff().drop_nulls().to_numpy())
        return bool(steps.any() and abs(steps[steps != 0].mean()) > 0.3)

    def _looks_like(self, name: str, pattern: str) -> bool:
        cells = self.texts[name].drop_nulls().head(100)
        return (
            cells.dtype.is_nested() is False
            and cells.cast(pl.String).str.contains(pattern).sum() > len(cells) / 2
        )

    def _mostly_within(self, name: str, limit: float) -> bool:
        return (self.numbers[name].abs().quantile(0.9) or 0) <= limit

    def _is_whole(self, name: str) -> bool:
        return bool((self.numbers[name] % 1 == 0).all())
