"""Guesses which columns of a log hold the time, the key, a position and the readings."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np
import polars as pl

from streamest.errors import UserError
from streamest_connectors.batch import Batch, Request, TimeSpec, joined
from streamest_connectors.errors import AmbiguousNumbers, NewestFirst
from streamest_connectors.files.options import InputOptions
from streamest_connectors.files.source import FileSource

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
_NO_READING = re.compile(
    r"\b(true|truth|index|unnamed|seq|count|counter|cnt|row|label|status|code|flag)\b"
    r"|^(dt|year|month|day|hour|minute|second|doy|weekday|week)$"
)
_LATITUDE, _LONGITUDE = re.compile(r"\blat(itude)?\b"), re.compile(r"\b(lon|lng|long|longitude)\b")
_ANGLE = re.compile(r"\b(heading|course|cog|bearing|azimuth|yaw|direction|dir|wd)\b")
# What loggers write for "no reading": nines, the ends of an integer's range, and a few others.
_MARKER = re.compile(r"-?99+(\.9+)?|-?3276[78]|65535|-?214748364[78]|4294967295|-(127|200|1000)")
_EPOCH_UNITS = ((1e17, "ns"), (1e14, "us"), (1e11, "ms"))


def _words(name: str) -> str:
    """
    >>> _words("object.deviceID_2 (raw)")
    'object device id 2 raw'
    """
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _named(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if pattern.search(_words(name))]


def _markers(numbers: pl.DataFrame) -> list[float]:
    """Usual markers that lie far from the other values, in every column that holds them."""
    far: dict[float, bool] = {}
    for column in numbers:
        values = column.drop_nulls().unique().to_numpy()
        ends = {values.min(), values.max()} if len(values) > 3 else ()
        suspects = [float(end) for end in ends if _MARKER.fullmatch(f"{end:.12g}")]
        rest = values[~np.isin(values, suspects)]
        for suspect in suspects:
            far[suspect] = far.get(suspect, True) and np.abs(rest - suspect).min() > np.ptp(rest)
    inside = (it for it in far for c in numbers if (c < it).any() and (c > it).any() and it in c)
    return sorted({it for it in far if far[it]}.difference(inside))


@dataclass
class Survey:
    """A sample of a log. Every guess is tried on the reader that the job will use."""

    input: InputOptions
    rows: int
    names: list[str] = field(init=False)
    numbers: pl.DataFrame = field(init=False)
    markers: list[float] = field(init=False)  # that were found to mean "no reading"
    texts: pl.DataFrame = field(init=False)  # of every column

    def __post_init__(self) -> None:
        with contextlib.closing(FileSource(self.input, None, _BLOCK_BYTES)) as feed:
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
        self.markers = _markers(self.numbers)
        if self.markers:
            missing = (*self.input.missing, *self.markers)
            self.input = msgspec.structs.replace(self.input, missing=missing)
            self.numbers = self.numbers.select(pl.all().replace(self.markers, None))

    def read(self, request: Request, rows: int) -> Batch:
        with contextlib.closing(FileSource(self.input, None, _BLOCK_BYTES)) as feed:
            polls = feed.polls(request, {0: None}, until_end=True, at_most=rows)
            return joined([part.batch for parts in polls for part in parts])

    def time(self, given: TimeSpec) -> TimeSpec | None:
        """`given` holds what the user has settled, which may include the columns."""
        if given.columns:
            return self._tried(given) or given
        return next(filter(None, map(self._tried, self._possible_times(given))), None)

    def key(self, time: TimeSpec | None) -> str | None:
        """A column that is named like one, or whose groups put the rows in order."""
        few = self._groupings(time)
        several = [name for name in few if self.texts[name].n_unique() > 1]
        gains = {name: self._gain(time, [], name) for name in several[:20]}
        candidates = _named(_KEY, list(gains)) or [name for name in gains if gains[name] > 2]
        if not candidates:
            # A log sorted by sensor may show only its first in the sample.
            partial = self.texts.height >= 0.9 * self.rows
            return next(iter(_named(_KEY, few)), None) if partial else None
        key = max(candidates, key=gains.__getitem__)
        for other in gains:
            if other != key and self._gain(time, [key], other) > 4:
                raise UserError(
                    f"The rows seem to differ by both {key!r} and {other!r}, and a job has one "
                    "key. Give each reading a column of its own, or join the two. To go on "
                    "regardless, choose with --key."
                )
        return key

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
        except AmbiguousNumbers:
            raise
        except UserError:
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
        except NewestFirst:
            self.input = msgspec.structs.replace(self.input, sort=True)
            return self._tried(time)
        return time if first.height > len(first.rejects) else None

    def _groupings(self, time: TimeSpec | None) -> list[str]:
        return [
            name
            for name in self.names
            if name not in (time.columns if time else ())
            and self.texts[name].null_count() <= 0.1 * self.texts.height
            and self.texts[name].n_unique() <= self.texts.height / 3
            and (name not in self.numbers.columns or self._is_whole(name))
        ]

    def _gain(self, time: TimeSpec | None, keys: list[str], extra: str) -> float:
        """How many times less the readings jump, and the time stalls, with one more key."""
        taken = [*(time.columns if time else ()), *keys, extra]
        readings = self.numbers.select(self.readings(taken))
        clock = self.read(Request((), None, time, (*keys, extra)), self.rows) if time else None

        def roughness(names: list[str]) -> float:
            def groups(frame: pl.DataFrame) -> list[pl.Expr]:
                return [pl.lit(0), *(pl.lit(frame[name]) for name in names)]

            total = 0.0
            if readings.width:
                steps = pl.all().diff().over(groups(self.texts)).abs()
                total += np.nanmean(readings.select(steps.mean() / pl.all().std()).to_numpy())
            if clock and clock.times is not None:
                now = pl.first().to_physical()
                stalls = (now <= now.cum_max().shift()).over(groups(clock.copied))
                total += clock.times.to_frame().select(stalls.mean()).item() or 0
            return max(total, 1e-9)

        return roughness(keys) / roughness([*keys, extra])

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
