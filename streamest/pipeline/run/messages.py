"""Applies messages to a bank one at a time, at the least cost.

A message of plain values goes straight into the kernel's registers. Any other is read as one
from a topic would be, so both ways give the same answer.
"""

import math
import re
import struct
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, cast

import numpy as np

from streamest.estimators.core.bank import StateBank
from streamest.estimators.core.batches import STATUSES, Rows
from streamest.estimators.core.single import as_time
from streamest.kernels.rows import COLUMNS, NO_INPUT
from streamest.pipeline.job.job import PreparedJob
from streamest.pipeline.rows import NANOS_IN
from streamest_connectors.batch import Reject, TimeSpec
from streamest_connectors.parsing.conversion import Converter
from streamest_connectors.parsing.keys import joined_key
from streamest_connectors.parsing.messages import find, object_cells

Message = Mapping[str, Any]
Row = dict[str, Any]

_MOST_KEPT_SLOTS = 10_000
_ABSENT = find({}, "")
_PLAIN = frozenset([float, int])
_ISO = re.compile(r"2[01]\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?")
_NOT_PLAIN = (KeyError, TypeError, ValueError, ArithmeticError, struct.error)

# Spelling out each lookup halves the cost of a message. Only counters are put into this text.
_APPLY = """
def apply(message):
    try:
        slot = slots[{key}]
        {when}
        {markers}
        pack(registers, 0, when, nanos, {numbers})
    except not_plain:
        return slowly(message)
    status = step(slot)
    if not 0 <= status < no_input:
        return slowly(message) if status < 0 else rejected(message, status)
    {values}, = unpack(out)
    return {{{copied} status_name: statuses[status], {estimates}}}
"""
_WHEN = (
    "when = message[time]; when, nanos = (when, 0.0) if type(when) in plain else read_time(when)"
)
_MARKERS = "if not markers.isdisjoint(({numbers},)): raise ValueError"


class _Unplaced:
    def reject(self, row: int, reason: str) -> Reject:
        return Reject({}, reason, "")


class _Slots(dict[Any, int]):
    """Each key's slot, by the key as messages write it.

    Only so many are kept here, since each takes half the memory of a small state again.
    """

    def __init__(self, bank: StateBank) -> None:
        self._find_slot = bank.find_slot
        self.is_open = False  # until a message has shown that the job's settings fit

    def __missing__(self, written: Any) -> int:
        if not self.is_open:
            raise KeyError(written)
        slot = self._find_slot(written if type(written) is str else _key_text(written))
        if len(self) < _MOST_KEPT_SLOTS:
            self[written] = slot
        return slot


def _key_text(written: Any) -> str:
    """Raises `ValueError` for a key that is not plainly text and integers."""
    parts = written if type(written) is tuple else (written,)
    texts = [str(part).strip() for part in parts if type(part) in (str, int)]
    if not all(texts) or len(texts) < len(parts):
        raise ValueError
    return joined_key(texts) if len(texts) > 1 else "".join(texts)


class MessageFilter:
    def __init__(self, prepared: PreparedJob, bank: StateBank, converter: Converter) -> None:
        self._prepared, self._bank, self._converter = prepared, bank, converter
        self._request, self._copied = prepared.request, prepared.copied_columns
        self._names = prepared.output_columns
        self._out = np.zeros(len(self._names) - len(self._copied) - 1)
        self._pack = struct.Struct(f"{COLUMNS + len(self._request.numbers)}d").pack_into
        self._markers = frozenset(filter(math.isfinite, map(_as_float, prepared.job.missing)))
        self._read_time = _time_reader(self._request.time)
        self._slots = _Slots(bank)
        self._generation = bank.generation
        self._scope: dict[str, Any] = {}
        self.rebind()
        self.apply = self._compiled()

    def rebind(self) -> None:
        """Call it after the bank has been used in another way."""
        self._row, self._step = self._bank.one_by_one(self._out)
        self._scope.update(registers=self._row.data, step=self._step)
        self._drop_moved_slots()

    def _drop_moved_slots(self) -> None:
        if self._generation != self._bank.generation:
            self._slots.clear()
            self._generation = self._bank.generation

    def _compiled(self) -> Callable[[Message], Row]:
        request, scope = self._request, self._scope

        def named(name: str) -> str:
            scope[variable := f"name{len(scope)}"] = name
            return variable

        keys = ", ".join(f"message[{named(name)}]" for name in request.key_columns)
        numbers = ", ".join(f"message[{named(name)}]" for name in request.numbers)
        values = [f"value{i}" for i in range(len(self._out))]
        copied = zip(self._names, self._copied, strict=False)
        labels = {*request.key_columns, *request.time_columns}
        estimates = zip(self._names[-len(values) :], values, strict=True)
        source = _APPLY.format(
            key=keys or "()",
            when=_WHEN if request.time else "when = nanos = 0.0",
            markers=_MARKERS.format(numbers=numbers) if self._markers else "",
            numbers=numbers,
            values=", ".join(values),
            copied="".join(
                f"{named(out)}: message[{named(name)}], "
                if name in labels
                else f"{named(out)}: find(message, {named(name)}), "
                for out, name in copied
            ),
            estimates=", ".join(
                f"{named(out)}: {it} if {it} == {it} else None" for out, it in estimates
            ),
        )
        is_bare = request.time and request.time == TimeSpec(request.time_columns[:1])
        scope.update(
            slots=self._slots,
            time=next(iter(request.time_columns), None),
            plain=_PLAIN if is_bare else (),
            read_time=self._read_time,
            markers=self._markers,
            pack=self._pack,
            not_plain=_NOT_PLAIN,
            slowly=self._slowly,
            rejected=self._rejected_by_model,
            no_input=NO_INPUT,
            unpack=struct.Struct(f"{len(values)}d").unpack,
            out=self._out.data,
            status_name="status",
            statuses=STATUSES,
            find=_find,
        )
        exec(source, scope)
        return cast(Callable[[Message], Row], scope.pop("apply"))

    def _slowly(self, message: Message) -> Row:
        """For a new key, and for values that are absent, nested or not plain."""
        if not isinstance(message, Mapping):
            return self._rejected({}, f"a message is a dict, not {type(message).__name__}")
        message = message if type(message) is dict else dict(message)
        try:
            key, cells = self._plainly(message)
            self._pack(self._row.data, 0, *cells)
        except _NOT_PLAIN:
            found = object_cells([message], {}, self._request, _Unplaced())
            batch = self._converter.convert(found, {})
            if batch.rejects:
                return self._rejected(message, batch.rejects[0].reason)
            given = Rows(self._prepared.model, batch.numbers, batch.times)
            arrays = (*given.times, *given.columns.values())
            self._pack(self._row.data, 0, *(0.0 if it is None else it[0] for it in arrays))
            key = "" if batch.keys is None else batch.keys[0]
            self._slots.is_open = not self._request.degrees
        try:
            slot = self._bank.find_slot(key)
        except KeyError:
            slot = self._bank.slot_of(key)
            self._drop_moved_slots()
        while (status := self._step(slot)) < 0:
            self.rebind()
        if status >= NO_INPUT:
            return self._rejected_by_model(message, status)
        values = [None if math.isnan(value) else value for value in self._out.tolist()]
        return dict(
            zip(self._names, [*self._copies(message), STATUSES[status], *values], strict=True)
        )

    def _plainly(self, message: Message) -> tuple[str, list[Any]]:
        """The key and the registers. Raises one of `_NOT_PLAIN` unless they are beyond doubt."""
        request = self._request
        key = _key_text(tuple(_find(message, name) for name in request.key_columns))
        numbers = [_find(message, name) for name in request.numbers]
        if not self._slots.is_open or not self._markers.isdisjoint(numbers):
            raise ValueError
        time = self._read_time(_find(message, request.time_columns[0])) if request.time else (0, 0)
        cells = [
            (0.0 if name in request.sparse else math.nan) if value is None else value
            for name, value in zip(request.numbers, numbers, strict=True)
        ]
        return key, [*time, *cells]

    def _copies(self, message: Message) -> list[Any]:
        return [_find(message, name) for name in self._copied]

    def _rejected_by_model(self, message: Message, status: int) -> Row:
        cells = dict(zip(self._request.numbers, self._row[COLUMNS:].tolist(), strict=False))
        return self._rejected(message, self._prepared.model.rejection(status, cells))

    def _rejected(self, message: Message, reason: str) -> Row:
        row = dict.fromkeys(self._names) | dict(
            zip(self._names, self._copies(message), strict=False)
        )
        return row | {"status": "rejected", "reason": reason}


def _find(message: Any, name: str) -> Any:
    value = message[name] if name in message else find(message, name)
    return None if value is _ABSENT else value


def _as_float(marker: str | float) -> float:
    try:
        return float(marker)
    except ValueError:
        return math.nan


def _time_reader(spec: TimeSpec | None) -> Callable[[Any], tuple[float, float]]:
    """A function that gives the whole seconds and nanoseconds of a time that is beyond doubt."""

    def read(value: Any) -> tuple[float, float]:
        if spec is None or len(spec.columns) > 1 or spec.format:
            raise ValueError
        if type(value) in _PLAIN and not spec.unit:
            return value, 0.0
        if type(value) in _PLAIN and spec.unit:
            count = value if type(value) is int else Decimal(repr(value))
            nanos = count * NANOS_IN[spec.unit]
            if nanos == int(nanos) and abs(int(nanos)) < 2**62:
                return divmod(int(nanos), 10**9)
        # Python reads more forms than these, and drops the digits after the microsecond.
        if type(value) is str and _ISO.fullmatch(value):
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime) and (value.tzinfo or not spec.timezone):
            return as_time(value, "")
        raise ValueError

    return read
