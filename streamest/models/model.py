"""What the keyed bank and the estimators need from any model."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamest.errors import UserError, suggestion
from streamest.kernels import rows
from streamest.kernels.rows import RowPlan
from streamest.models.state import DamagedState, Layout, Schema

DETAILS = ("prediction", "state", "std", "covariance")
INTERVAL_COLUMNS = ("pred_std", "low", "high")

# Given the next times, returns [times, keys] arrays: the model's columns, and `<state>_true`.
Simulator = Callable[[np.ndarray], dict[str, np.ndarray]]


def detail_level(detail: str) -> int:
    if detail not in DETAILS:
        raise UserError(f"Unknown detail {detail!r}. {suggestion(str(detail), DETAILS)}")
    return DETAILS.index(detail)


class Model(ABC):
    """Checked settings, ready to become plans. It holds no state and never changes."""

    columns: tuple[str, ...]  # the numeric columns of a row, in order
    inputs: tuple[str, ...]  # the columns without which a row is rejected
    zero_if_absent: frozenset[str] = frozenset()  # the inputs for which a null is zero
    readings: tuple[str, ...]  # the columns that are predicted
    states: tuple[str, ...]  # as the output names them
    schema: Schema  # of one key's state
    geographic = False  # whether it tracks a position on the Earth
    mode_names: Sequence[str] = ()  # of the motions that it switches among

    def __init__(
        self, settings: msgspec.Struct, time: str | None, known: Sequence[str] | None
    ) -> None:
        """`known` names the input's columns, if it has been seen."""
        self.settings, self.time = settings, time
        self.known = None if known is None else tuple(known)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self.time, self.known)

    @abstractmethod
    def plan(self) -> RowPlan:
        """A new plan with scratch space of its own, and every routine that it calls compiled."""

    @abstractmethod
    def simulator(self, random: np.random.Generator, keys: int) -> Simulator:
        """Draws a feed from the model, going on from where the last draw ended."""

    @property
    def shown(self) -> Sequence[str]:
        """The estimates that the output names."""
        return self.states

    @property
    def width(self) -> int:
        return self.schema.width

    def carry(self, states: np.ndarray, stored: Layout, schema: Schema) -> np.ndarray:
        """The [keys, width] states of a changed model, in `schema`, which extends this one's.

        By default the states must have the same names and shapes.
        """
        if stored.labels != schema.layout.labels:
            raise DamagedState("the model's states have changed")
        return schema.restore(states, stored)

    @property
    def fingerprint(self) -> str:
        """Equal for models whose states mean the same. Default settings add nothing."""
        defaults = {field.name: field.default for field in msgspec.structs.fields(self.settings)}
        given = msgspec.structs.asdict(self.settings).items()
        chosen = {name: value for name, value in given if value != defaults[name]}
        meaning = [type(self).__name__, chosen, self.time is None, self.columns, self.states]
        return hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()[:32]

    def output_names(self, detail: str) -> list[str]:
        """`status`, and then the values of a report, in order."""
        level = detail_level(detail)
        names = ["status", "nis", *(f"{name}_pred" for name in self.readings)]
        if getattr(self.settings, "interval", None):
            names += [f"{name}_{end}" for end in INTERVAL_COLUMNS for name in self.readings]
        if level >= rows.STATE:
            names += self.shown
        if level >= rows.STD:
            names += [f"{name}_std" for name in self.shown]
        if level >= rows.COVARIANCE:
            names += [f"cov_{a}_{b}" for a, b in itertools.combinations(self.shown, 2)]
        names += self.extra_names(level)
        if len(set(names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            raise UserError(
                f"Two output columns would be called {name!r}. Rename a state or column."
            )
        return names

    @property
    def periods(self) -> list[float]:
        """For each reading, a full turn if it is an angle, and else 0."""
        return [0.0] * len(self.readings)

    def extra_names(self, level: int) -> Sequence[str]:
        """The values that follow the usual ones in a report."""
        return ()

    def rejection(self, status: int, row: Mapping[str, Any]) -> str:
        """Why a row with these values, by column, got this status."""
        if status == rows.BAD_NOISE:
            return "its noise level is negative, or its covariance is not positive semi-definite"
        if status == rows.NOT_FINITE:
            return "a formula of the model is not finite for its values"
        absent = [name for name in self.inputs if not np.isfinite(row[name])]
        return f"it has no value for {', '.join(map(repr, absent or [str(self.time)]))}"
