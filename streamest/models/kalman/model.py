"""A checked Kalman model: its names, its functions, and the layout of its state."""

import functools
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from streamest.errors import UserError
from streamest.kernels import rows
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.models.formulas.expressions import DT, ONE, Expr, constant, variable
from streamest.models.formulas.parser import Scope
from streamest.models.kalman import planning, simulation
from streamest.models.kalman.layout import Layout
from streamest.models.kalman.matrices import read_covariance, read_vector
from streamest.models.kalman.motion import (
    ORDERS,
    Axis,
    position_axes,
    quantity_axis,
    read_motion,
)
from streamest.models.kalman.sensors import list_readings, measured_quantities, read_sensors
from streamest.models.kalman.settings import (
    MAX_HISTORY,
    MAX_MODES,
    MAX_READINGS,
    MAX_STATES,
    Dynamics,
    KalmanSettings,
)
from streamest.models.model import Model, Simulator
from streamest.settings import read_settings


class KalmanModel(Model):
    settings: KalmanSettings

    def __init__(
        self, settings: KalmanSettings, time: str | None, known: Sequence[str] | None
    ) -> None:
        super().__init__(settings, time, known)
        self.measured = list_readings(settings.measure)
        self.readings = tuple(each.column for each in self.measured)
        self.geographic = any(each.fix for each in self.measured)
        _check_names(self.readings, "readings", MAX_READINGS)
        modes = _read_modes(settings)
        self.axes = self._axes(modes)
        self.states = self._state_names()
        _check_names(self.states, "states", MAX_STATES)

        scope = self._scope(settings)
        self.motions = [
            read_motion(mode, self.axes, self.states, self._scope(mode), where)
            for where, mode in modes.items()
        ]
        self.sensors = read_sensors(settings, self.measured, self.states, scope)
        self.prior = self._read_prior(scope)
        self._find_columns()
        self._check_options()
        self.layout = Layout(self)
        self.width = self.layout.width

    def plan(self) -> KalmanPlan:
        return planning.full_plan(self)

    def simulator(self, random: np.random.Generator, keys: int) -> Simulator:
        return simulation.simulator(self, random, keys)

    def replace(self, **settings: object) -> "KalmanModel":
        """This model with some settings changed."""
        return KalmanModel(
            msgspec.structs.replace(self.settings, **settings), self.time, self.known
        )

    @property
    def periods(self) -> list[float]:
        return [360.0 if each.fix else each.period for each in self.measured]

    def extra_names(self, level: int) -> list[str]:
        if level < rows.STATE:
            return []
        given, suffixes = self.settings, ["", "_std"] if level >= rows.STD else [""]
        names = [f"{mode}_prob" for mode in given.modes or ()]
        if given.adapt:
            names += [f"{reading}_noise_scale" for reading in self.readings]
        if given.forecast:
            names += [f"{state}_forecast{end}" for end in suffixes for state in self.states]
        if given.lag:
            names += ["lagged_by", *(f"{s}_lagged{end}" for end in suffixes for s in self.states)]
        return names

    @property
    def nonlinear(self) -> bool:
        steps = [motion.step for motion in self.motions]
        return any(each.formulas for each in [self.sensors.expected, *steps])

    @functools.cached_property
    def self_starting(self) -> bool:
        """Whether a filter that knows nothing is known to find its state from the readings."""
        return (self.nonlinear or bool(self.settings.gate and self.prior)) and planning.starts(self)

    def _axes(self, modes: dict[str, Dynamics]) -> list[Axis]:
        given, orders = self.settings, [ORDERS.get(mode.motion or "") for mode in modes.values()]
        if not any(orders):
            if self.geographic or given.quantities:
                raise UserError("A position, or kalman.quantities, needs a named `motion`.")
            return []
        if given.states is not None:
            raise UserError("A named motion names its own states. List `quantities`, not `states`.")
        order = max(filter(None, orders))
        fixes = [each.entry for each in self.measured if each.fix]
        quantities = given.quantities or measured_quantities(self.measured)
        if not quantities and not fixes:
            raise UserError("kalman.quantities is required, since no measurement names one.")
        axes = [quantity_axis(name, order) for name in quantities]
        return [*position_axes(fixes[0], order), *axes] if fixes else axes

    def _state_names(self) -> tuple[str, ...]:
        if not self.axes:
            if self.settings.states is None:
                raise UserError("[kalman] needs a `motion`, or else `states` with `F` or `next`.")
            return tuple(self.settings.states)
        if not self.geographic:
            return tuple(name for axis in self.axes for name in axis.states)
        north, east, *others = self.axes
        rates = (
            name for pair in zip(east.states[1:], north.states[1:], strict=True) for name in pair
        )
        return ("lat", "lon", *rates, *(name for axis in others for name in axis.states))

    def _scope(self, dynamics: Dynamics) -> Scope:
        # Inside the filter, lat and lon are metres from a moving anchor: no use to a formula.
        names = {name: variable("state", name) for name in self.states[2 * self.geographic :]}
        parameters = dynamics.parameters or {}
        _check_names([*self.states, *parameters, "dt"], "states and parameters", 10**6)
        names |= {name: constant(value) for name, value in parameters.items()}
        return Scope(self.time, self.known, names | {"dt": ONE if self.time is None else DT})

    def _read_prior(self, scope: Scope) -> tuple[np.ndarray, np.ndarray] | None:
        given = self.settings
        if given.x0 is None and given.P0 is None:
            return None
        if given.x0 is None or given.P0 is None:
            raise UserError("kalman.x0 and kalman.P0 go together. Give both, or neither.")
        if self.geographic:
            raise UserError("A position starts from its first fix. Remove kalman.x0 and kalman.P0.")
        x0 = read_vector(given.x0, self.states, scope, "kalman.x0")
        P0 = read_covariance(given.P0, self.states, scope, "kalman.P0")
        if x0.formulas or P0.formulas:
            raise UserError("kalman.x0 and kalman.P0 come before any row, so must be numbers.")
        return x0.numbers[:, 0], P0.numbers

    def _find_columns(self) -> None:
        """`needs` pairs each input with the reading that needs it, or with -1 for the motion."""
        driving = set().union(*(motion.variables() for motion in self.motions))
        self.needs = [(name, -1) for name in _columns(driving)]
        for i in range(len(self.readings)):
            self.needs += [(name, i) for name in _columns(self.sensors.expected.variables(i))]
        self.inputs = tuple(dict.fromkeys(name for name, _ in self.needs))
        noise = _columns(self.sensors.R.variables())
        self.columns = tuple(dict.fromkeys([*self.readings, *self.inputs, *noise]))
        if self.time in self.readings:
            raise UserError(f"{self.time!r} is the time, so it cannot be measured too.")

    def _check_options(self) -> None:
        given, problems = self.settings, []
        if given.rewind and self.time is None:
            problems.append("kalman.rewind needs `time`.")
        if given.dwell and not given.modes:
            problems.append("kalman.dwell needs `modes`.")
        if given.lag and given.modes:
            problems.append("kalman.lag does not go with `modes`, which cannot be smoothed.")
        if given.adapt and not self.sensors.R.is_diagonal:
            problems.append("kalman.adapt needs readings whose noise is not correlated.")
        if self.time is None and not (given.forecast % 1 == 0 and given.forecast <= MAX_HISTORY):
            problems.append(f"Without `time`, kalman.forecast counts rows: at most {MAX_HISTORY}.")
        if problems:
            raise UserError(*problems)


def _read_modes(settings: KalmanSettings) -> dict[str, Dynamics]:
    """The dynamics of each mode, by its place in the job. What a mode omits, it inherits."""
    if settings.modes is None:
        return {"kalman": settings}
    if not 2 <= len(settings.modes) <= MAX_MODES:
        raise UserError(f"kalman.modes must name from 2 to {MAX_MODES} modes.")
    shared = {key: getattr(settings, key) for key in Dynamics.__struct_fields__}
    modes = {}
    for name, table in settings.modes.items():
        mode = read_settings(Dynamics, shared | table, f"kalman.modes.{name}.")
        parameters = (settings.parameters or {}) | (mode.parameters or {})
        modes[f"kalman.modes.{name}"] = msgspec.structs.replace(mode, parameters=parameters)
    return modes


def _columns(variables: set[Expr]) -> list[str]:
    return sorted(name for each in variables for name in each.names("column"))


def _check_names(names: Sequence[str], what: str, limit: int) -> None:
    if not 0 < len(names) <= limit:
        raise UserError(f"A filter has from 1 to {limit} {what}, but this one has {len(names)}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UserError(f"The name {name!r} is taken twice among the filter's {what}.")
