"""Stops a job whose rows are mostly useless, since its settings are likely wrong."""

import bisect
import logging
import time
from collections import Counter

from streamest.errors import UserError
from streamest.pipeline.monitoring.tally import by_status, count_statuses, counted
from streamest.pipeline.rows import OutputRows, input_order
from streamest_connectors.batch import Reject

log = logging.getLogger(__name__)

ENOUGH_ROWS = 500
_FEWEST_ROWS = 10  # of an input that ends sooner
_ROWS_TO_FIRST_READING = 100_000  # fast inputs may run long before a receiver has its first fix
_NEARLY_ALL = 0.9
_PATIENCE_SECONDS = 600


class StartCheck:
    """Judges a new job by its first rows, however they are cut into batches."""

    def __init__(self, readings: tuple[str, ...], enabled: bool = True) -> None:
        self._readings, self._unseen = readings, list(readings)
        self._first: Counter[str] = Counter()
        self._first_reject: Reject | None = None
        self._rows = 0
        self._judges_start = self._awaits_reading = enabled

    def saw_rows(self, rows: OutputRows) -> None:
        if not (self._judges_start or self._awaits_reading):
            return
        self._rows += rows.input_rows
        self._unseen = [name for name in self._unseen if not rows.numbers[name].is_finite().any()]
        self._awaits_reading &= len(self._unseen) == len(self._readings)
        if self._judges_start:
            self._first += _first_statuses(rows, ENOUGH_ROWS - self._first.total())
            self._first_reject = self._first_reject or next(iter(rows.rejects), None)
            if self._first.total() >= ENOUGH_ROWS:
                self._judge_start(lenient=False)
        if self._rows >= _ROWS_TO_FIRST_READING:
            self.judge()

    @property
    def is_hopeless(self) -> bool:
        """Whether every row so far has been rejected."""
        return self._judges_start and 0 < self._first.total() == self._first["rejected"]

    @property
    def is_in_doubt(self) -> bool:
        """Whether there have been rows, but none with a reading."""
        return self._awaits_reading and self._rows > 0

    def judge(self, lenient: bool = False) -> None:
        """At the input's end. `lenient` is for a topic, where a few bad messages prove nothing."""
        if self._judges_start:
            self._judge_start(lenient)
        if self._awaits_reading and not lenient and self._rows >= _FEWEST_ROWS:
            names = ", ".join(map(repr, self._readings[:10]))
            raise _refusal(f"The first {counted(self._rows, 'row')} hold no number in {names}")
        self._awaits_reading = False

    def _judge_start(self, lenient: bool) -> None:
        hopeless, self._judges_start = self.is_hopeless, False
        total, rejected, late = self._first.total(), self._first["rejected"], self._first["late"]
        poor = 2 * (rejected + late) > total >= _FEWEST_ROWS
        if not hopeless and (lenient or not poor):
            # A message may lack any field, so a mistyped name is no error, but must not go unsaid.
            for name in self._unseen[:10] if total else ():
                log.warning("%r holds no number in the first %s.", name, counted(self._rows, "row"))
            return
        cause = f"The first reject is {self._first_reject}"
        if late > rejected:
            cause = (
                "Their times go backwards. If the file is newest first, set sort = true in "
                "'input'; if it mixes sensors, set 'key'"
            )
        raise _refusal(
            f"Most of the first {counted(total, 'row')} gave no estimate: "
            f"{by_status(self._first)}. {cause}"
        )


class RejectCheck:
    """Fails a run, new or resumed, that rejects nearly everything.

    It sees rows once they are committed, so the next run goes on behind them, and a burst of bad
    rows cannot stop a job for good.
    """

    def __init__(self, enabled: bool, is_live: bool) -> None:
        self._enabled, self._is_live = enabled, is_live
        self._run_rows = self._run_rejects = 0
        self._rows = self._rejects = 0  # since the last stretch that was sound
        self._bad_since: float | None = None
        self._latest: Reject | None = None

    def saw_rows(self, rows: OutputRows) -> None:
        count = rows.input_rows
        self._run_rows, self._rows = self._run_rows + count, self._rows + count
        if rows.rejects:
            self._run_rejects += len(rows.rejects)
            self._rejects += len(rows.rejects)
            self._latest = rows.rejects[-1]
        if self._rejects <= _NEARLY_ALL * self._rows:
            self._rows, self._rejects, self._bad_since = 0, 0, None
        elif self._rows >= ENOUGH_ROWS and self._bad_since is None and self._is_live:
            self._bad_since = time.monotonic()
            log.warning("%s.", self._describe(self._rejects, self._rows, "the latest"))

    def judge(self, at_end: bool) -> None:
        """A live input is judged on the way, and is given time to recover if it began well."""
        if not self._enabled:
            return
        enough = _FEWEST_ROWS if at_end else ENOUGH_ROWS
        whole_run = self._run_rejects > _NEARLY_ALL * self._run_rows and self._run_rows >= enough
        if whole_run and (at_end or self._is_live):
            raise _refusal(self._describe(self._run_rejects, self._run_rows, "this run's"))
        if self._bad_since is not None and time.monotonic() - self._bad_since > _PATIENCE_SECONDS:
            raise _refusal(self._describe(self._rejects, self._rows, "the latest"))

    def _describe(self, rejects: int, rows: int, which: str) -> str:
        return (
            f"Nearly every row is rejected: {rejects:,} of {which} {counted(rows, 'row')}. "
            f"The last reject is {str(self._latest).rstrip('.')}"
        )


def _refusal(text: str) -> UserError:
    return UserError(f"{text.rstrip('.')}. To go on regardless, set check_start = false.")


def _first_statuses(rows: OutputRows, count: int) -> Counter[str]:
    """What became of the first so many input rows of a batch."""
    statuses = rows.table["status"]
    if rows.ticks:
        statuses = statuses.filter(statuses != "tick")

    def is_beyond(number: int) -> bool:
        """Whether the reject with this number has `count` rows or rejects before it."""
        row = count - number - 1
        if rows.origin is None or row >= len(statuses):
            return False
        return input_order(rows.origin.reject(row, "")) < input_order(rows.rejects[number])

    rejected = bisect.bisect_left(range(min(count, len(rows.rejects))), True, key=is_beyond)
    return count_statuses(statuses.head(count - rejected)) + Counter(rejected=rejected)
