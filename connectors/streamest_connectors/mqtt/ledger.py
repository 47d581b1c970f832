"""Which messages are committed, which may be acknowledged, and which are repeats.

A broker sends a message again until it has read the acknowledgement, with the same packet id and
a flag. The id and a checksum of each such message are stored with the position, so a crash between
the commit and the acknowledgement does not make it count twice.
"""

import base64
import struct
from collections import deque
from typing import NamedTuple, Protocol

from streamest_connectors.batch import Position
from streamest_connectors.mqtt.subscriber import Message

_MARK = struct.Struct("<HI")  # packet id, checksum


class Acknowledger(Protocol):
    acknowledged: int
    confirmed: int

    def acknowledge(self, packets: list[int]) -> None: ...


class _Owed(NamedTuple):
    """An acknowledgement, which is due once so many messages are committed."""

    after: int
    packet: int


class Ledger:
    """Numbers the messages that count, from the start of the job.

    `timed` says that each holds its own time, so two with the same bytes are the same reading.
    """

    def __init__(self, position: Position, timed: bool) -> None:
        self.committed: int = position.get("count", 0)
        self.uncommitted: list[Message] = []
        self._timed = timed
        # Some brokers use an id again as soon as it is free. A sensor's next bare number may then
        # look just like its last, and it is better to count one twice than to lose one.
        self._ids_recur: bool = position.get("ids_recur", False)
        stored = base64.b64decode(position.get("unconfirmed", ""))
        # Checksums by packet id, of all that the broker may send again: from this link, and before.
        self._marks: dict[int, int] = {}
        self._earlier_marks: dict[int, int] = dict(_MARK.iter_unpack(stored))
        self._link: Acknowledger | None = None
        self._owed: list[_Owed] = []
        self._unconfirmed: deque[tuple[int, set[int]]] = deque()  # by the link's batch
        self._last_acknowledged: set[int] = set()

    @property
    def count(self) -> int:
        return self.committed + len(self.uncommitted)

    def use(self, link: Acknowledger) -> None:
        """What was owed on the last link will come again on this one."""
        self._earlier_marks |= self._marks
        self._link, self._marks, self._owed, self._last_acknowledged = link, {}, [], set()
        self._unconfirmed.clear()

    def enter(self, messages: list[Message]) -> None:
        self._forget_confirmed()
        for message in messages:
            if message.is_resent and self._marks.get(message.packet) == message.checksum:
                continue  # under MQTT 3, a broker may tire of waiting while the link is still up
            is_repeat = message.packet and self._is_repeat(message)
            if message.is_wanted and not is_repeat:
                self.uncommitted.append(message)
            if message.packet:
                self._owed.append(_Owed(self.count, message.packet))
        self.commit(self.committed)

    def _is_repeat(self, message: Message) -> bool:
        packet, checksum = message.packet, message.checksum
        if packet in self._marks or packet in self._last_acknowledged:
            self._ids_recur = True
            for _, packets in self._unconfirmed:
                packets.discard(packet)
        self._marks[packet] = checksum
        if not message.is_resent:  # a broker sends its repeats first
            self._earlier_marks.clear()
        return self._earlier_marks.pop(packet, None) == checksum

    def commit(self, count: int) -> None:
        del self.uncommitted[: max(0, count - self.committed)]
        self.committed = max(self.committed, count)
        due = [owed.packet for owed in self._owed if owed.after <= self.committed]
        if not due or self._link is None:
            return
        del self._owed[: len(due)]
        self._link.acknowledge(due)
        self._last_acknowledged = set(due)
        self._unconfirmed.append((self._link.acknowledged, set(due)))
        if not self._marks_are_sure:
            self._forget(self._link.acknowledged)

    def position(self) -> Position:
        """After all that has been entered."""
        self._forget_confirmed()
        marks = self._earlier_marks | self._marks if self._marks_are_sure else {}
        packed = b"".join(_MARK.pack(*mark) for mark in marks.items())
        unconfirmed = base64.b64encode(packed).decode()
        return {"count": self.count, "unconfirmed": unconfirmed, "ids_recur": self._ids_recur}

    @property
    def _marks_are_sure(self) -> bool:
        return self._timed or not self._ids_recur

    def _forget_confirmed(self) -> None:
        self._forget(self._link.confirmed if self._link else 0)

    def _forget(self, up_to_batch: int) -> None:
        while self._unconfirmed and self._unconfirmed[0][0] <= up_to_batch:
            for packet in self._unconfirmed.popleft()[1]:
                self._marks.pop(packet, None)
