"""Gives a Kalman filter the plan of each feature that its settings ask for."""

import functools
import statistics

import numpy as np

from streamest.kernels import drivers, rows
from streamest.kernels.clock import ClockPlan
from streamest.kernels.kalman import (
    bounds,
    evidence,
    forecast,
    gate,
    gate_plan,
    geodesy,
    history,
    imm,
    intervals,
    mode_smoother,
    noise,
    repeats,
    report,
    start,
    track,
    velocity,
)
from streamest.kernels.kalman.jumps import JumpPlan
from streamest.kernels.kalman.plan import packed_size
from streamest.kernels.kalman.sifting import SievePlan
from streamest.kernels.kalman.smoother import SmootherPlan
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.kernels.runtime.plans import entry
from streamest.kernels.surprise import DEFAULT_JUMPS
from streamest.models.formulas.expressions import DT
from streamest.models.kalman import extras, position
from streamest.models.kalman.assembly import Assembly
from streamest.models.kalman.description import Description
from streamest.models.kalman.layout import StateLayout
from streamest.models.kalman.parts.planning import SignalPlans

METRES_PER_DEGREE = 111_000


class Plans:
    """A filter's plans. Until `add_features`, they have no gate, learning, history or extras."""

    def __init__(self, model: Description, layout: StateLayout) -> None:
        self.model, self.layout, self._at = model, layout, layout.schema.at
        self._assembly = assembly = Assembly(model, layout)
        self.modes = [assembly.filter_plan(k) for k in range(len(model.motions))]
        self.filter = plan = assembly.filter_plan(None) if model.mode_names else self.modes[0]
        self.reporter = report.ReportPlan(plan)
        self._track, self.start = self._track_plan(), self._start_plan()
        self._gate: gate_plan.GatePlan | None = None
        self._reframe = Routine[Floats, Floats]()
        if model.mode_names:
            weights_at = self._at(f"modes.{model.mode_names[0]}.log_probability")
            self._blend = imm.add_modes(plan, self.modes, weights_at, model.dwell)
            self._blend.set(judges_start=model.is_vehicle)
            plan.set(F=self.modes[-1].array("F"))
        if model.geographic:
            self._add_position()
        if model.learns_noise:
            self._noise = self._noise_plan()
        self._parts = None
        if model.signals:
            self._parts = SignalPlans(model.signals, model, layout, self.reporter, self.start)
        if model.stationary:
            variances = np.array([model.stationary.get(name, np.nan) for name in model.states])
            laws = start.StationaryPlan(filter=plan, variances=variances)
            plan.set(start_stationary=Routine(start.start_stationary, laws))
        if model.settings.bounds:
            self._bounds = extras.add_bounds(plan, model.settings.bounds, model.states)
        if model.held:
            extras.add_hold(plan, model.held, model.columns, self._at("held"))

    def _show_parts(self) -> None:
        if self._parts:
            self._parts.summarise()

    def add_features(self, self_starting: bool) -> None:
        given, reporter = self.model.settings, self.reporter
        self.start.set(needs_prior=not self_starting)
        self._show_parts()
        if given.gate:
            self._add_gate(given.gate)
        if given.interval:
            self.add_intervals(given.interval, learn=given.calibrate)
        if self.model.derived:
            extras.add_derived(reporter, list(self.model.derived.values()), self.model.states)
        if self.model.mode_names:
            reporter.add_columns(Routine(imm.write_probabilities, self._blend))
        if self.model.learns_noise:
            learn = noise.adapt if given.adapt else noise.calibrate
            self._track.set(learn_noise=Routine(learn, self._noise))
        if given.adapt:
            reporter.add_columns(Routine(noise.write_scales, self._noise))
        if given.forecast:
            own, ahead = self.forecaster()
            ahead._show_parts()
            ahead.reporter.allow_describing()
            reporter.add_columns(Routine(forecast.write_forecast, own))
        if given.rewind or given.lag:
            past = history.add_history(reporter, self.layout.core_width, given.rewind, given.lag)
            if given.lag:
                past.set(smoother=self.smoother())
                reporter.allow_describing()
                reporter.add_columns(Routine(history.write_lagged, past))

    def smoother(self) -> SmootherPlan:
        model = self.model
        each = [
            SmootherPlan(plan, motion.varies_by() <= {DT} and not motion.step.formulas)
            for plan, motion in zip(self.modes, model.motions, strict=True)
        ]
        own = each[0]
        if model.mode_names:
            own = SmootherPlan(self.filter, only_by_dt=False)
            pairs = mode_smoother.ModeSmootherPlan(own, self._blend, each)
            own.set(smooth_back=Routine(mode_smoother.smooth_back, pairs))
        own.set(reframe=self._reframe)
        if self._parts:
            self._parts.adjust_smoother(own)
        if self._gate:
            own.set(choose=Routine(evidence.choose, self._gate))
            own.set(jumped_at=self._at("gate.lineage") + gate_plan.JUMPED)
        if model.settings.bounds:
            bounds.bound_smoother(self._bounds, own)
        return own

    def forecaster(self) -> tuple[forecast.ForecastPlan, "Plans"]:
        """A plan that looks ahead, and the second filter that it does so on."""
        ahead, width = Plans(self.model, self.layout), self.layout.core_width
        own = forecast.ForecastPlan(filter=self.filter, ahead=ahead.reporter, core_width=width)
        own.set(horizon=self.model.horizon, widen=self.reporter.widen)
        own.scratch(future=width)
        return own, ahead

    def add_intervals(self, coverage: float, learn: bool = False) -> None:
        blocks, plan = self.layout.block_of_reading, self.filter
        own = intervals.IntervalPlan(plan, coverage=coverage, values_at=self._at("values"))
        own.set(quantile=statistics.NormalDist().inv_cdf((1 + coverage) / 2))
        own.set(is_alone=(np.bincount(blocks)[blocks] == 1).astype(np.int64))
        own.set(widening_at=self._at("widening"), fixes_in_degrees=self.reporter.fixes_in_degrees)
        plan.set(foresee=Routine(intervals.foresee, own))
        plan.set(note_forecast=Routine(intervals.note_forecast, own))
        self.reporter.set(write_intervals=Routine(intervals.write_intervals, own))
        if learn:
            self._track.set(learn_coverage=Routine(intervals.learn_coverage, own))

    def _track_plan(self) -> track.TrackPlan:
        model, varies_by = self.model, self.model.motions[0].varies_by()
        places = {name: rows.COLUMNS + i for i, name in enumerate(model.columns)}
        own = track.TrackPlan(self.filter, [(places[name], i) for name, i in model.needs])
        sensors_vary = model.sensors.expected.slopes.formulas or model.sensors.R.formulas
        special = model.nonlinear or model.geographic or model.mode_names or model.learns_noise
        own.set(invariant=varies_by <= {DT} and not (sensors_vary or special or self.layout.plain))
        own.set(fixed_motion=not varies_by)
        self.filter.set(step=Routine(track.step, own), step_late=Routine(track.step_late, own))
        return own

    def _start_plan(self) -> start.StartPlan:
        model, plan = self.model, self.filter
        own = start.StartPlan(filter=plan, learned_at=self.layout.learned_at, needs_prior=True)
        if model.prior:
            own.set(has_prior=True, x0=model.prior[0].copy(), P0=self._squares(model.prior[1]))
        kept = model.coefficients()
        if model.time is not None and kept.any() and not model.nonlinear:
            keeper = start.CoefficientPlan(filter=plan, kept=self._squares(np.diag(kept * 1.0)))
            keeper.scratch(no_noise=packed_size(plan.size))
            own.set(keep_coefficients=Routine(start.keep_coefficients, keeper))
        plan.set(begin=Routine(start.begin, own))
        return own

    def _squares(self, matrix: np.ndarray) -> np.ndarray:
        size = self.layout.size
        return np.array([matrix[i : i + size, i : i + size] for i in range(0, len(matrix), size)])

    def _add_position(self) -> None:
        model, plan, noise = self.model, self.filter, self._assembly.given_R
        bearings = position.bearings(model.states)
        own = geodesy.add_position(plan, self._at("anchor"), model.fixes, bearings)
        self.reporter.set(fixes_in_degrees=Routine(geodesy.fixes_in_degrees, own))
        self._reframe = Routine(geodesy.reframe, own)
        if model.prior:
            own.set(begin=plan.begin)
            plan.set(begin=Routine(geodesy.begin_unplaced, own))
        if model.speeds:
            velocity.add_velocity(self.reporter, model.speeds, noise)
        if model.is_vehicle:
            fix, memory_at = model.fixes[0], self._at("last_fix")
            repeats.add_repeats(plan, model.speeds, fix=fix, noise=noise, memory_at=memory_at)

    def _noise_plan(self) -> noise.NoisePlan:
        model, plan, blocks, at = self.model, self.filter, self.layout.block_of_reading, self._at
        own = noise.NoisePlan(filter=plan, scales=self._assembly.scales)
        own.set(given_R=self._assembly.given_R, rate=1 / (model.settings.adapt or np.inf))
        units = np.array([METRES_PER_DEGREE if it.fix else 1.0 for it in model.measured], float)
        units[[i + 1 for i in model.speeds]] = np.radians(1)  # a course, at a speed of 1
        own.set(units=units**2)
        own.set(scales_at=at("noise_scales"), drift_scales_at=at("drift_scales"))
        own.set(sensitivity_at=at("sensitivity"), values_at=at("values"))
        own.set(memory_at=at("swings") or at("calibration"))
        own.set(by_block=np.argsort(blocks, kind="stable"))
        own.set(block_starts=np.searchsorted(np.sort(blocks), np.arange(plan.blocks + 1)))
        own.set(tunes_gain=not model.mode_names and bool(model.motions[0].Q.pattern.any()))
        own.set(drift_power=2.0 if plan.size == 1 else 3.0)
        own.scratch(moved=plan.size)
        plan.set(use_learned_noise=Routine(noise.use_learned_noise, own))
        return own

    def _add_gate(self, quantile: float) -> None:
        model, plan, given, at = self.model, self.filter, self.model.settings, self._at
        widths = [1 + each.paired for each in model.measured]
        self._gate = own = gate_plan.GatePlan(
            plan,
            sieve=SievePlan(plan, _limits(quantile, plan.readings).copy(), widths),
            jumper=JumpPlan(plan, may_jump=model.may_jump() * 1.0),
            open_doubt=gate.open_doubt,
            weigh=evidence.weigh,
            reframe=self._reframe,
            jumps=DEFAULT_JUMPS if given.jumps is None else given.jumps,
            reset_after=given.reset_after,
            has_prior=bool(model.prior),
            same_quantity_as=model.sensors.expected.same_quantity_as(),
            runs_at=at("gate.runs"),
            confirmed_at=at("gate.confirmed"),
            lineage_at=at("gate.lineage"),
            experience_at=at("gate.experience"),
            doubt_at=at("gate.doubt"),
            rival_at=at("rival.span"),
        )
        self._track.set(gate=Routine(gate.gate, own))
        self.reporter.set(widen=Routine(evidence.widen, own))


@functools.cache
def _limits(quantile: float, readings: int) -> np.ndarray:
    """The chi-square quantile for each number of degrees of freedom."""
    from scipy.special import chdtri  # slow to import, and needed only here

    return np.array([np.inf, *chdtri(np.arange(1, readings + 1), 1 - quantile)])


def starts_without_prior(plans: Plans) -> bool:
    """Whether a few rows of arbitrary values leave a filter without a prior knowing its state."""
    plan, schema, random = plans.filter, plans.layout.schema, np.random.default_rng(0)
    plans.start.set(has_prior=False)
    state, row = np.zeros(schema.width), plan.array("row")
    clock = ClockPlan(plan, None, restarts=False)
    step = entry(drivers.step_one, drivers.BatchPlan(clock=clock, states=state))
    counts = [schema.at(f"unknown_count.{block}") for block in range(plan.blocks)]
    for _ in range(2 * plan.size + 2):
        row[rows.TIME] += random.uniform(0.5, 1)
        row[rows.COLUMNS : rows.COLUMNS + plan.columns] = random.uniform(0.5, 1, plan.columns)
        if step() == rows.OK and not state[counts].any():
            return True
    return False
