"""Builds the plan that the Kalman kernels run: registers, code, scratch and routines."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamest.errors import UserError
from streamest.kernels import program, rows
from streamest.kernels.kalman import (
    angles,
    gate,
    geodesy,
    history,
    imm,
    nonlinear,
    recursion,
    report,
    smoother,
    track,
)
from streamest.kernels.kalman.factor import transform_scratch
from streamest.kernels.kalman.plan import ESTIMATE, KalmanPlan
from streamest.kernels.runtime.compiler import entry, routine
from streamest.models.formulas.expressions import DT
from streamest.models.kalman.assembly import Assembly
from streamest.models.kalman.motion import Motion

if TYPE_CHECKING:
    from streamest.models.kalman.model import KalmanModel


def full_plan(model: "KalmanModel") -> KalmanPlan:
    """A plan with every option of the model."""
    given, layout = model.settings, model.layout
    if model.nonlinear and not model.prior and not model.self_starting:
        raise UserError(
            "The linear readings do not determine where this nonlinear filter starts. "
            "Give kalman.x0 and kalman.P0."
        )
    plan = core_plan(model)
    plan.set(self_starting=model.self_starting)
    if given.gate:
        plan.set(**_gate_fields(model, given.gate))
    if layout.kept:
        plan.set(advance=plan.step, step=routine(history.step))
    if given.lag:
        allow_smoothing(model, plan)
        plan.set(smooth_lagged=routine(history.smooth_lagged))
    if given.forecast:
        allow_forecasts(model, plan)
    if model.extra_names(rows.STATE):
        plan.set(report_extras=routine(report.report_extras))
    return plan


def allow_smoothing(model: "KalmanModel", plan: KalmanPlan) -> None:
    if model.settings.modes:
        raise UserError("A filter with `modes` cannot be smoothed.")
    plan.set(smooth_back=routine(smoother.smoother(_unrolled(model))))
    plan.set(whitened=np.zeros(2 * model.layout.size**2), whitened_dt=np.nan)
    if model.geographic:
        plan.set(reframe=routine(geodesy.reframe))


def allow_forecasts(model: "KalmanModel", plan: KalmanPlan) -> KalmanPlan:
    """Give `plan` another on which to look ahead without disturbing it, and return that."""
    ahead = core_plan(model)
    ahead.set(state=np.zeros(model.layout.core_width))
    plan.link("ahead", ahead)
    return ahead


def core_plan(model: "KalmanModel") -> KalmanPlan:
    """A plan without gate, history or extra columns."""
    assembly = Assembly(model)
    shared = _shared_fields(model, assembly) | _sensor_fields(model, assembly)
    plans = [
        KalmanPlan(**(shared | _motion_fields(model, motion, assembly.motions[k])))
        for k, motion in enumerate(model.motions)
    ]
    if len(plans) == 1:
        return plans[0]
    blend = KalmanPlan(**shared)
    blend.link("modes", plans)
    blend.set(
        prepare_motion=routine(imm.prepare_modes),
        predict=routine(imm.predict_modes),
        update=routine(imm.update_modes),
    )
    return blend


def starts(model: "KalmanModel") -> bool:
    """Whether a few rows of arbitrary values leave a filter without a prior knowing its state."""
    plan, layout = core_plan(model), model.layout
    state, row, random = np.zeros(layout.core_width), plan.array("row"), np.random.default_rng(0)
    plan.set(state=state, has_prior=False)
    unknowns = state[ESTIMATE + layout.unknowns_at : ESTIMATE + layout.estimate_width]
    for _ in range(2 * layout.size + 2):
        row[rows.TIME] += random.uniform(0.5, 1)
        row[rows.COLUMNS : rows.COLUMNS + len(model.columns)] = random.uniform(
            0.5, 1, len(model.columns)
        )
        status = entry(rows.step_one)(plan.address)
        if status == rows.OK and not unknowns[:: 1 + layout.size**2].any():
            return True
    return False


def _unrolled(model: "KalmanModel") -> int:
    return model.layout.size if model.layout.size <= recursion.LARGEST_UNROLLED else 0


def _shared_fields(model: "KalmanModel", assembly: Assembly) -> dict[str, Any]:
    given, layout = model.settings, model.layout
    n, m, size = len(model.states), len(model.readings), layout.size
    places = {name: rows.COLUMNS + i for i, name in enumerate(model.columns)}
    required = [number for name, reading in model.needs for number in (places[name], reading)]
    scratch = {
        "moved": n,
        "expected": m,
        "residuals": m,
        "innovations": m,
        "variances": m,
        "gains": m * size,
        "before": layout.core_width,
        "carried": layout.core_width + len(model.columns),
        "fixed_point": layout.unknowns_at,
        "work": max(transform_scratch(size), (size + 1 + m) * m),
        "spare": 2 * (size + 1) * size + layout.estimates * (2 + layout.estimate_width),
    }
    fields: dict[str, Any] = {name: np.zeros(length) for name, length in scratch.items()}
    fields |= {name: value for name, value in vars(layout).items() if name != "runs_at"}
    if model.prior:
        x0, P0 = model.prior
        squares = [P0[i : i + size, i : i + size] for i in range(0, n, size)]
        fields |= {"has_prior": True, "x0": x0.copy(), "P0": np.array(squares)}
    return (
        fields
        | assembly.shared
        | {
            "columns": len(model.columns),
            "timed": model.time is not None,
            "states": n,
            "readings": m,
            "required": np.array([len(model.needs), *required]),
            "reset_after": given.reset_after,
            "adapt_rate": 1 / given.adapt if given.adapt else 0.0,
            "dwell": given.dwell or 0.0,
            "rewind": given.rewind,
            "lag": given.lag,
            "horizon": given.forecast,
            "factored_dt": np.nan,
            "steady_dt": np.nan,
            "step": routine(track.step),
            "report": routine(report.reporter(_unrolled(model))),
            "evaluate": routine(program.evaluate),
            "begin": routine(track.begin),
            "prepare_motion": routine(track.prepare_motion),
            "predict": routine(recursion.predictor(_unrolled(model))),
            "update": routine(recursion.updater(_unrolled(model))),
            "move_unknowns": routine(recursion.move_unknowns),
            "observe_rare": routine(recursion.observe_rare),
        }
    )


def _sensor_fields(model: "KalmanModel", assembly: Assembly) -> dict[str, Any]:
    expected, R = model.sensors.expected, model.sensors.R
    n, m = len(model.states), len(model.readings)
    unscented = expected.formulas and model.settings.method == "ukf"
    periods = [each.period for each in model.measured]
    fields = assembly.sensors | {"periods": np.array(periods + [0.0] * n)}
    if any(periods):
        fields["wrap_residuals"] = routine(angles.wrap_residuals)
    if any(periods) or model.settings.gate:
        fields["twins"] = expected.twins()
    fields["R"] = np.zeros(m * m) if unscented else fields["given_R"]
    if expected.formulas:
        fields["H"] = np.zeros(m * n)
        linearise = nonlinear.unscent_sensors if unscented else nonlinear.extend_sensors
        fields["linearise_sensors"] = routine(linearise)
    if fields["sensor_code"][0]:
        fields["prepare_sensors"] = routine(track.prepare_sensors)
        fields["slopes_vary"] = not expected.formulas and bool(expected.variables())
        fields["correlation_varies"] = bool(R.formulas) and not R.is_diagonal
    fields["rows"] = fields["H"]
    if unscented or not R.is_diagonal:
        fields["decorrelate"] = routine(recursion.decorrelate)
        fields["rows"], fields["sensor_factor"] = np.zeros(m * n), np.zeros(m * (m + 1) // 2)
    fields["observed"] = assembly.shared["readings_in_row"]
    if model.nonlinear:
        fields["curved"] = np.vstack([expected.curved(model.states), np.zeros(n, np.int64)])
    return fields | (_position_fields(model) if model.geographic else {})


def _gate_fields(model: "KalmanModel", quantile: float) -> dict[str, Any]:
    from scipy.special import chdtri  # slow to import, and needed only here

    count = len(model.readings)
    return {
        "gate": routine(gate.gate),
        "runs_at": model.layout.runs_at,
        "limits": np.array([np.inf, *chdtri(np.arange(1, count + 1), 1 - quantile)]),
        "widths": np.array([1 + each.fix for each in model.measured]),
        "predicted": np.zeros(model.layout.core_width),
        "offered": np.zeros(count),
        "aside": np.zeros(count),
    }


def _position_fields(model: "KalmanModel") -> dict[str, Any]:
    fixes = [i for i, each in enumerate(model.measured) if each.fix][::2]
    north, east = model.axes[:2]
    pairs = zip(east.states, north.states, strict=True)
    bearings = [model.states.index(name) for pair in pairs for name in pair]
    return {
        "observed": np.zeros(len(model.readings)),
        "origin": np.zeros(2 * geodesy.ANCHOR_WIDTH),
        "fixes": np.array([len(fixes), *fixes]),
        "bearings": np.array([len(north.states), *bearings]),
        "locate": routine(geodesy.locate),
        "recentre": routine(geodesy.recentre),
        "in_degrees": routine(geodesy.in_degrees),
    }


def _motion_fields(model: "KalmanModel", motion: Motion, fields: dict[str, Any]) -> dict[str, Any]:
    layout, step, n = model.layout, motion.step, len(model.states)
    varies_by = motion.Q.variables() | (set() if step.formulas else step.slopes.variables())
    fields |= {
        "timed_only": varies_by <= {DT},
        "fixed_motion": not varies_by,
        "noise_factor": np.zeros(layout.blocks * layout.size * (layout.size + 1) // 2),
    }
    if step.formulas:
        unscented = model.settings.method == "ukf"
        linearise = nonlinear.unscent_motion if unscented else nonlinear.extend_motion
        curved = [
            model.sensors.expected.curved(model.states),
            step.curved(model.states).max(axis=0),
        ]
        return fields | {
            "F": np.zeros(n * n),
            "Q": np.zeros(n * n),
            "curved": np.vstack(curved),
            "linearise_motion": routine(linearise),
        }
    identity = not varies_by and np.array_equal(step.slopes.numbers, np.eye(n))
    sensors, given = model.sensors, model.settings
    sensors_vary = sensors.expected.slopes.formulas or sensors.R.formulas or given.adapt
    special = model.nonlinear or model.geographic or given.modes
    return fields | {
        "static": identity and not motion.Q.numbers.any(),
        "invariant": varies_by <= {DT} and not sensors_vary and not special,
    }
