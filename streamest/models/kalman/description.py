"""What a `[kalman]` table says, checked: the names of its states, and its matrices."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from streamest.errors import UserError
from streamest.models.formulas.expressions import DT, ONE, Expr, constant, variable
from streamest.models.formulas.parser import Scope
from streamest.models.kalman import extras, position
from streamest.models.kalman.matrices import read_covariance, read_vector
from streamest.models.kalman.motions import vehicle
from streamest.models.kalman.motions.base import Axis, position_axes, quantity_axis
from streamest.models.kalman.motions.reading import (
    Transition,
    named_motion,
    read_damping,
    read_motion,
)
from streamest.models.kalman.parts.components import Coefficient
from streamest.models.kalman.parts.signal import Signals, has_parts
from streamest.models.kalman.sensors import list_readings, measured_quantities, read_sensors
from streamest.models.kalman.settings import (
    MAX_HISTORY,
    MAX_MODES,
    MAX_READINGS,
    MAX_STATES,
    Dynamics,
    KalmanSettings,
)
from streamest.settings import read_settings
from streamest_connectors.parsing.spans import span_seconds


class Description:
    def __init__(
        self, settings: KalmanSettings, time: str | None, known: Sequence[str] | None
    ) -> None:
        self.settings, self.time = settings, time
        self.known = None if known is None else tuple(known)
        self.learns_noise = bool(settings.adapt or settings.calibrate)
        self.horizon = self._span(settings.forecast, "forecast")
        self.is_vehicle = settings.motion == vehicle.VEHICLE
        self.dwell = self._span(settings.dwell or vehicle.DWELL * self.is_vehicle, "dwell")
        self.measured = list_readings(settings.measure)
        self.readings = tuple(each.column for each in self.measured)
        self.geographic = any(each.fix for each in self.measured)
        _check_names(self.readings, "readings", MAX_READINGS)
        self.fixes = [i for i, each in enumerate(self.measured) if each.fix][::2]  # latitudes
        self.speeds = [i for i, each in enumerate(self.measured) if each.unit][::2]
        modes = {} if self.is_vehicle else _read_modes(settings)
        names = vehicle.MODES if self.is_vehicle else settings.modes
        self.mode_names: Sequence[str] = list(names or ())
        self.axes = self._axes(modes)
        self.signals = self._read_signals()
        self.axes = self.signals.axes if self.signals else self.axes
        self._moving = self._state_names()  # all states but the biases
        self.biases = position.read_biases(self.measured, self._constants())
        self.states = (*self._moving, *(bias.name for bias in self.biases))
        _check_names(self.states, "states", MAX_STATES)

        scope = self._scope(settings)
        # The variance with which a state starts, if it has a stationary law.
        self.stationary = {bias.name: bias.variance for bias in self.biases}
        self.motions = self._read_motions(modes)
        if self.signals:
            self.signals.add_motion(self.motions[0], scope.names["dt"])
            self.measured = self.signals.readings(self.measured)
        self.sensors = read_sensors(settings, self.measured, self.states, scope)
        self.prior = self._read_prior(scope)
        self.derived = extras.read_derived(settings.derive or {}, scope)
        self.held = sorted(set(settings.hold or ()))
        self._find_columns()
        self._check_options()

    @property
    def nonlinear(self) -> bool:
        steps = [motion.step for motion in self.motions]
        return any(each.formulas for each in [self.sensors.expected, *steps])

    @property
    def shown(self) -> tuple[str, ...]:
        """The names of the output's estimates: the states, or each signal and its parts."""
        return tuple(self.signals.names) if self.signals else self.states

    def coefficients(self) -> np.ndarray:
        """Which states do not depend on the clock: constants, and the slopes of a regression."""
        if self.signals:
            return self.signals.of_kind(Coefficient)
        F, H = self.motions[0].step.slopes, self.sensors.expected.slopes
        stays = (F.pattern == np.eye(len(self.states))).all(axis=1) & (F.numbers.diagonal() == 1)
        drifts = np.any([motion.Q.pattern.diagonal() for motion in self.motions], axis=0)
        weighs_a_column = np.zeros(len(self.states), bool)
        for (_, state), entry in H.formulas.items():
            weighs_a_column[state] |= bool(entry.names("column"))
        return np.asarray(stays & (weighs_a_column | (~drifts & (not self.axes))))

    def may_jump(self) -> np.ndarray:
        """Which states a real change is put down to."""
        if self.signals:
            return self.signals.of_trend()
        return np.asarray(~self.coefficients() & ~np.isin(self.states, list(self.stationary)))

    def _span(self, given: float | str, key: str) -> float:
        if isinstance(given, str) and self.time is None:
            raise UserError(f"kalman.{key} is a span of time, which needs `time`.")
        return span_seconds(given, f"kalman.{key}")

    def _axes(self, modes: dict[str, Dynamics]) -> list[Axis]:
        given, named = self.settings, [named_motion(mode, where) for where, mode in modes.items()]
        if not (any(named) or self.is_vehicle):
            if given.quantities:
                raise UserError("kalman.quantities needs a named `motion`.")
            return []
        if given.states is not None:
            raise UserError("A named motion names its own states. List `quantities`, not `states`.")
        fixes = [each.entry for each in self.measured if each.fix]
        quantities = given.quantities or measured_quantities(self.measured)
        if not quantities and not fixes:
            raise UserError("kalman.quantities is required, since no measurement names one.")
        if self.is_vehicle:
            return vehicle.vehicle_axes(fixes[0] if fixes else None, quantities)
        largest = max(filter(None, named), key=lambda motion: len(motion.suffixes))
        axes = [quantity_axis(name, largest) for name in quantities]
        return [*position_axes(fixes[0], largest), *axes] if fixes else axes

    def _read_signals(self) -> Signals | None:
        if not has_parts(self.settings):
            return None
        if self.is_vehicle:
            raise UserError("`seasons`, `wander` and `regressors` do not go with a vehicle.")
        signals = Signals(self.settings, self.axes, self._constants())
        _check_names(signals.names, "quantities and their parts", 10**6)
        return signals

    def _read_motions(self, modes: dict[str, Dynamics]) -> list[Transition]:
        given, scope = self.settings, self._scope(self.settings)
        damping, motions = read_damping(given.damping, self.axes, self.time), list[Transition]()
        if self.is_vehicle:
            motions, starts = vehicle.read_vehicle(given, self.axes, damping, self._moving, scope)
            self.stationary |= starts
        for where, mode in modes.items():
            names = position.POSITION if self.geographic and mode.next else ()
            in_metres = self._scope(mode).with_names({it: variable("state", it) for it in names})
            motions.append(read_motion(mode, self.axes, damping, self._moving, in_metres, where))
            if self.geographic:
                position.check_motion(motions[-1], where)
        if self.biases:
            return [position.with_biases(it, self.biases, scope.names["dt"]) for it in motions]
        return motions

    def _state_names(self) -> tuple[str, ...]:
        if self.signals:
            return tuple(self.signals.states)
        if not self.axes:
            if self.settings.states is None:
                raise UserError("[kalman] needs a `motion`, or else `states` with `F` or `next`.")
            if self.geographic and tuple(self.settings.states[:2]) != position.POSITION:
                raise UserError('With a position, kalman.states must begin with "lat" and "lon".')
            return tuple(self.settings.states)
        if not self.geographic:
            return tuple(name for axis in self.axes for name in axis.states)
        north, east, *others = self.axes
        rates = (
            name for pair in zip(east.states[1:], north.states[1:], strict=True) for name in pair
        )
        return ("lat", "lon", *rates, *(name for axis in others for name in axis.states))

    def _constants(self) -> Scope:
        parameters = (self.settings.parameters or {}).items()
        return Scope(self.time, self.known, {name: constant(value) for name, value in parameters})

    def _scope(self, dynamics: Dynamics) -> Scope:
        # Inside the filter, lat and lon are metres from a moving anchor: of use only to `next`.
        names = {name: variable("state", name) for name in self.states[2 * self.geographic :]}
        names |= self.signals.formulas() if self.signals else {}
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
        x0 = read_vector(given.x0, self._moving, scope, "kalman.x0")
        P0 = read_covariance(given.P0, self._moving, scope, "kalman.P0")
        if x0.formulas or P0.formulas:
            raise UserError("kalman.x0 and kalman.P0 come before any row, so must be numbers.")
        names = self._moving[2 * self.geographic :]
        # A variance that is left out would pass for certainty.
        if isinstance(given.P0, dict) and (absent := [it for it in names if it not in given.P0]):
            raise UserError(f"kalman.P0 has no entry for {', '.join(map(repr, absent))}.")
        if self.geographic:
            tables = given.x0, given.P0
            return position.unplaced_prior(tables, x0.numbers[:, 0], P0.numbers, self.biases)
        return x0.numbers[:, 0], P0.numbers

    def _find_columns(self) -> None:
        """`needs` pairs each input with the reading that needs it, or with -1 for the motion."""
        driving = set().union(*(motion.variables() for motion in self.motions))
        self.needs = [(name, -1) for name in _columns(driving)]
        for i in range(len(self.readings)):
            self.needs += [(name, i) for name in _columns(self.sensors.expected.variables(i))]
        self.inputs = tuple(dict.fromkeys(name for name, _ in self.needs))
        noise = _columns(self.sensors.R.variables())
        regressors = self.signals.regressors if self.signals else []
        self.columns = tuple(dict.fromkeys([*self.readings, *self.inputs, *noise, *regressors]))
        if self.time in self.readings:
            raise UserError(f"{self.time!r} is the time, so it cannot be measured too.")

    def _check_options(self) -> None:
        given, problems = self.settings, []
        x0 = dict(zip(self.states, self.prior[0].tolist(), strict=True)) if self.prior else {}
        extras.check_bounds(given.bounds or {}, self.states[2 * self.geographic :], x0)
        extras.check_hold(self.held, [it for it in self.columns if it not in self.readings])
        if given.rewind and self.time is None:
            problems.append("kalman.rewind needs `time`.")
        if given.dwell and not self.mode_names:
            problems.append("kalman.dwell needs `modes`.")
        if given.jumps is not None and not given.gate:
            problems.append("kalman.jumps needs `gate`.")
        if given.adapt and given.calibrate:
            problems.append("kalman.calibrate does all that `adapt` does. Keep only one.")
        if given.adapt and not self.sensors.R.is_diagonal:
            problems.append("kalman.adapt needs readings whose noise is not correlated.")
        if self.time is None and not (self.horizon % 1 == 0 and self.horizon <= MAX_HISTORY):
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
