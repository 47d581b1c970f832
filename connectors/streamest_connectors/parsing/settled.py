"""What an input has shown of how it is written. Every position stores this, as `settled`.

A sample of the first rows answers most questions. One that it leaves open goes to a running vote,
so that the answer depends only on the rows before, and no single row gives it.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec

from streamest_connectors.errors import UserError

Kind = Literal["number", "date", "clock"]
Order = Literal["dmy", "mdy", "ymd"]

QUORUM = 3  # the lead at which an answer is trusted, and rows that disagree are rejected
FINAL_LEAD = 20  # the lead at which a running vote ends


class Vote(msgspec.Struct, array_like=True):
    """Boyer and Moore's majority vote."""

    leader: str = ""
    lead: int = 0

    @property
    def winner(self) -> str | None:
        return self.leader if self.lead >= FINAL_LEAD else None

    def count(self, ballots: Sequence[str | None]) -> list[str | None]:
        """How to read each row, or None to reject it. A row that shows no answer has no ballot."""
        verdicts: list[str | None] = []
        for ballot in ballots:
            if self.winner:
                return verdicts + [self.winner] * (len(ballots) - len(verdicts))
            if self.lead < QUORUM:
                verdicts.append(ballot)
            else:
                verdicts.append(self.leader if ballot in (None, self.leader) else None)
            if ballot is not None:
                self.leader = self.leader if self.lead else ballot
                self.lead += 1 if ballot == self.leader else -1
        return verdicts


class Run(msgspec.Struct, omit_defaults=True):
    """Consecutive rows that lie close together on a clock that goes round."""

    reading: int  # of the last row, in ns since the clock's zero
    shift: int = 0  # added to a reading to give its time
    rows: int = 0
    step: int = 0  # the last one forward
    key: str | None = None  # None if the rows have several
    stray: tuple[str, int] | None = None  # the last key to leave the run, and by how far


class KeyInFold(msgspec.Struct, array_like=True):
    instant: int  # of its last row
    is_hourly: bool
    rows: int = 0


class Fold(msgspec.Struct):
    """The hour that local time goes through twice. Instants are in ns since 1970."""

    at: int
    keys: dict[str, KeyInFold] = {}  # a bounded number of them
    first: int | None = None  # the earlier of the last row's two instants
    last: int = 0  # the one that it was given


class Settled(msgspec.Struct, omit_defaults=True):
    """None stands for "not known yet". Nothing here grows with the rows or the keys."""

    marks: dict[str, str] = {}  # the decimal mark of each column
    mark: str | None = None  # the one that the columns share
    semicolons: bool | None = None  # whether they part the cells; None until a sample was seen
    units: dict[str, str] = {}  # what follows a column's numbers, or "<boolean>" or "<degrees>"
    kind: Kind | None = None  # of the time
    order: Order | None = None  # of day, month and year
    votes: dict[str, Vote] = {}  # on "kind", "order" and "mark of <column>", while they are open
    newest_first: bool = False
    unordered: bool = False  # the rows come in no order, so none may depend on those before
    run: Run | None = None  # for times without a day, or without a year
    run_before: Run | None = None  # to which the clock may yet come back
    clock: tuple[int, int] | None = None  # in place of `run` in format 1: its reading and day
    previous: int | None = None  # the earlier instant of the last local time
    fold: Fold | None = None

    @classmethod
    def load(cls, stored: Mapping[str, Any] | None) -> "Settled":
        try:
            return msgspec.convert(stored or {}, cls)
        except msgspec.ValidationError as error:
            raise UserError(f"The stored position in the input is damaged: {error}.") from None

    def stored(self) -> dict[str, Any]:
        """A copy that JSON can hold."""
        copy: dict[str, Any] = msgspec.to_builtins(self)
        return copy

    def reopen(self) -> None:
        """Give what a few rows have shown a lead in the running vote, in place of the last word."""
        answers = {f"mark of {name}": mark for name, mark in self.marks.items()}
        answers |= {"kind": self.kind} if self.kind else {}
        self.votes |= {question: Vote(answer, QUORUM) for question, answer in answers.items()}
        self.marks, self.mark, self.kind = {}, None, None

    def vote(self, question: str, ballots: Sequence[str | None]) -> tuple[list[str | None], Any]:
        """How to read each row, and the final answer if there now is one."""
        if self.unordered:
            return list(ballots), None
        vote = self.votes.setdefault(question, Vote())
        verdicts = vote.count(ballots)
        if vote.winner:
            del self.votes[question]
        return verdicts, vote.winner


def majority(ballots: Iterable[str | None], quorum: int) -> Any:
    """The answer that leads all others together by at least `quorum`, or None."""
    counts = Counter(ballot for ballot in ballots if ballot is not None)
    leaders = (answer for answer, count in counts.items() if 2 * count - counts.total() >= quorum)
    return next(leaders, None)


def short_key(key: str | None) -> str:
    """A key as it is stored here, whatever its length."""
    if key and len(key) > 64:
        return hashlib.blake2s(key.encode()).hexdigest()
    return key or ""
