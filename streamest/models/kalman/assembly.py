"""Builds the core of a filter's plan: its matrices, and the recursion on them."""

from dataclasses import dataclass

import numpy as np

from streamest.kernels import rows
from streamest.kernels.kalman import angles, curvature, matrices, nonlinear
from streamest.kernels.kalman.correlation import CorrelationPlan, add_decorrelation
from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan
from streamest.kernels.kalman.recursion import add_recursion
from streamest.kernels.program import Op
from streamest.kernels.runtime.memory import Floats, Routine
from streamest.models.formulas.expressions import DT, Expr, is_linear, operation, variable
from streamest.models.formulas.registers import Registers
from streamest.models.kalman.description import Description
from streamest.models.kalman.layout import StateLayout
from streamest.models.kalman.matrices import Functions, Matrix
from streamest.models.kalman.motions.reading import Transition


@dataclass(frozen=True)
class Compiled:
    """Where some matrices lie in the registers, and the routines that compute them."""

    places: dict[str, int]
    routines: dict[str, Routine[Floats]]


class Assembly:
    """A model's matrices in one array of registers, which the plans of all its modes share."""

    def __init__(self, model: Description, layout: StateLayout) -> None:
        self.model, self.layout, self._registers = model, layout, Registers(model.columns)
        scales = [variable("scale", name) for name in model.readings]
        self._dt_at = self._registers.variables([DT])
        self._x_at = self._registers.variables([variable("state", name) for name in model.states])
        scales_at = self._registers.variables(scales)
        self._sensors = self._compile_sensors(scales)
        self._motions = [self._compile_motion(motion) for motion in model.motions]
        self.row = self._registers.fresh()
        self.scales, self.given_R = self.row[scales_at:], self.row[self._sensors.places["R"] :]
        self.scales[: len(scales)] = 1.0
        self._noise_scale = np.ones(layout.blocks)
        in_row = self.row[rows.COLUMNS :]
        self._observed = np.zeros(len(model.readings)) if model.geographic else in_row

    def filter_plan(self, motion: int | None) -> KalmanPlan:
        """A plan for the motion of this number, or without one for the blend of several."""
        model, layout = self.model, self.layout
        plan = KalmanPlan(row=self.row, columns=len(model.columns), timed=model.time is not None)
        plan.set(width=layout.schema.width, track_width=layout.track_width)
        plan.set(states=len(model.states), readings=len(model.readings))
        plan.set(size=layout.size, blocks=layout.blocks, unknowns_at=layout.unknowns_at)
        plan.set(estimates=layout.estimates, estimate_width=layout.estimate_width)
        plan.set(observed=self._observed, noise_scale=self._noise_scale)
        plan.set(block_of_reading=layout.block_of_reading)
        plan.set(plain=layout.plain)
        add_recursion(plan)
        self._add_sensors(plan)
        if motion is not None:
            self._add_motion(plan, model.motions[motion], self._motions[motion])
        return plan

    def _place(self, matrix: Matrix, results: list[tuple[int, Expr]]) -> int:
        """Reserve registers for a matrix, and add its formulas to `results`."""
        first = self._registers.constants(matrix.numbers.ravel().tolist())
        width = matrix.numbers.shape[1]
        results += [(first + i * width + j, entry) for (i, j), entry in matrix.formulas.items()]
        return first

    def _compile_functions(self, functions: Functions) -> Compiled:
        if not functions.formulas:
            return Compiled({}, {})
        results: list[tuple[int, Expr]] = []
        values = self._place(Matrix.column(functions.formulas), results)
        compute_values = self._registers.program(results)
        slopes = self._place(functions.slopes, results)
        routines = {"values": compute_values, "slopes": self._registers.program(results)}
        return Compiled({"values": values, "slopes": slopes}, routines)

    def _compile_sensors(self, scales: list[Expr]) -> Compiled:
        expected, R, results = (
            self.model.sensors.expected,
            self.model.sensors.R,
            list[tuple[int, Expr]](),
        )
        if self.model.learns_noise:
            R, given = Matrix(*R.numbers.shape), R
            for i, j in np.argwhere(given.pattern).tolist():
                both = scales[i] if i == j else operation(Op.SQRT, scales[i] * scales[j])
                R[i, j] = given[i, j] * both
        compiled = self._compile_functions(expected)
        if not expected.formulas:
            H = expected.slopes.within_blocks(self.layout.size, self.layout.block_of_reading.item)
            compiled.places.update(
                H=self._place(H, results), d=self._place(expected.offsets, results)
            )
        compiled.places["R"] = self._place(R, results)
        compiled.routines["sensors"] = self._registers.program(results)
        return compiled

    def _compile_motion(self, motion: Transition) -> Compiled:
        size, step = self.layout.size, motion.step
        results, controls = list[tuple[int, Expr]](), list[tuple[int, Expr]]()

        def squares(matrix: Matrix) -> int:
            return self._place(matrix.within_blocks(size, lambda row: row // size), results)

        compiled = self._compile_functions(step)
        if not step.formulas:
            compiled.places["F"] = squares(step.slopes)
        compiled.places.update(Q=squares(motion.Q), c=self._place(step.offsets, controls))
        compiled.routines["motion"] = self._registers.program(results)
        compiled.routines["controls"] = self._registers.program(controls)
        return compiled

    def _function_plan(
        self, plan: KalmanPlan, functions: Functions, compiled: Compiled, noise: str
    ) -> nonlinear.FunctionPlan:
        count, places = len(functions.formulas or ()), compiled.places
        return nonlinear.FunctionPlan(
            plan,
            count,
            x=self.row[self._x_at :],
            compute_values=compiled.routines["values"],
            compute_slopes=compiled.routines["slopes"],
            values=self.row[places["values"] :],
            slopes=self.row[places["slopes"] :],
            is_nonlinear_in=functions.is_nonlinear_in(self.model.states),
            periods=np.zeros(count),
            given_noise=self.row[places[noise] :],
        )

    def _add_sensors(self, plan: KalmanPlan) -> None:
        model, compiled, count = self.model, self._sensors, plan.readings
        expected, R = model.sensors.expected, model.sensors.R
        periods = np.array([each.period for each in model.measured])
        unscented = bool(expected.formulas) and model.settings.method == "ukf"
        plan.set(R=np.zeros(count**2) if expected.formulas else self.given_R)
        if expected.formulas:
            functions = self._function_plan(plan, expected, compiled, "R")
            functions.set(periods=periods)
            linearise = nonlinear.unscent_sensors if unscented else nonlinear.extend_sensors
            care = curvature.CurvaturePlan(functions, linearise=Routine(linearise, functions))
            curved = [not is_linear(formula, "state") for formula in expected.formulas]
            care.set(is_curved=np.array(curved, np.int64))
            if "curvature" in self.layout.schema:
                care.set(schedule_at=self.layout.schema.at("curvature") - ESTIMATE)
            plan.set(H=np.zeros(count * plan.states))
            plan.set(linearise_sensors=Routine(curvature.linearise_with_care, care))
        else:
            plan.set(H=self.row[compiled.places["H"] :], d=self.row[compiled.places["d"] :])
        plan.set(rows=plan.array("H"))
        if unscented or not R.is_diagonal:
            add_decorrelation(plan)
        if periods.any():
            own = angles.AnglePlan(filter=plan, periods=periods)
            own.set(same_quantity_as=expected.same_quantity_as())
            plan.set(wrap_residuals=Routine(angles.wrap_residuals, own))
        if compiled.routines["sensors"]:
            sensors = matrices.SensorPlan(filter=plan, compute=compiled.routines["sensors"])
            by_row = [
                it.std is not None and bool(R[i, i].names("column"))
                for i, it in enumerate(model.measured)
            ]
            sensors.set(R=self.given_R, noise_is_given_by_row=np.array(by_row, np.int64))
            sensors.set(slopes_vary=not expected.formulas and bool(expected.variables()))
            sensors.scratch(present=count)
            if R.formulas and not R.is_diagonal:
                sensors.set(
                    check_correlation=Routine(matrices.is_covariance, CorrelationPlan(plan))
                )
            plan.set(prepare_sensors=Routine(matrices.prepare_sensors, sensors))

    def _add_motion(self, plan: KalmanPlan, motion: Transition, compiled: Compiled) -> None:
        own = matrices.MotionPlan(filter=plan, dt=self.row[self._dt_at :], factored_dt=np.nan)
        own.set(Q=self.row[compiled.places["Q"] :], compute_motion=compiled.routines["motion"])
        own.set(compute_controls=compiled.routines["controls"])
        own.set(only_by_dt=motion.varies_by() <= {DT}, fixed=not motion.varies_by())
        plan.set(prepare_motion=Routine(matrices.prepare_motion, own))
        plan.set(c=self.row[compiled.places["c"] :])
        if motion.step.formulas:
            unscented = self.model.settings.method == "ukf"
            linearise = nonlinear.unscent_motion if unscented else nonlinear.extend_motion
            functions = self._function_plan(plan, motion.step, compiled, "Q")
            plan.set(F=np.zeros(plan.states**2), linearise_motion=Routine(linearise, functions))
        else:
            identity = np.array_equal(motion.step.slopes.numbers, np.eye(plan.states))
            plan.set(F=self.row[compiled.places["F"] :])
            plan.set(static=identity and not motion.varies_by() and not motion.Q.numbers.any())
