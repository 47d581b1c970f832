"""Gives a Kalman model's matrices their registers, and its formulas their code."""

from typing import TYPE_CHECKING, Any

from streamest.kernels import rows
from streamest.models.formulas.expressions import DT, Expr, variable
from streamest.models.formulas.registers import Registers
from streamest.models.kalman.matrices import Functions, Matrix
from streamest.models.kalman.motion import Motion

if TYPE_CHECKING:
    from streamest.models.kalman.model import KalmanModel


class Assembly:
    """Fields for plans, on one array of registers: `shared`, `sensors` and each of `motions`."""

    def __init__(self, model: "KalmanModel") -> None:
        self._model, self._registers = model, Registers(model.columns)
        self._scales = [variable("scale", name) for name in model.readings]
        shared = {
            "row": 0,
            "readings_in_row": rows.COLUMNS,
            "dt": self._registers.variables([DT]),
            "x": self._registers.variables([variable("state", name) for name in model.states]),
            "scales": self._registers.variables(self._scales),
        }
        parts = [shared, self._sensors(), *map(self._motion, model.motions)]
        values = self._registers.fresh()
        self.shared, self.sensors, *self.motions = (
            {name: values[item:] if isinstance(item, int) else item for name, item in part.items()}
            for part in parts
        )

    def _place(self, matrix: Matrix, results: list[tuple[int, Expr]]) -> int:
        """Reserve registers for a matrix, and add its formulas to `results`."""
        first, width = (
            self._registers.constants(matrix.numbers.ravel().tolist()),
            matrix.numbers.shape[1],
        )
        results += [(first + i * width + j, entry) for (i, j), entry in matrix.formulas.items()]
        return first

    def _nonlinear(self, functions: Functions, name: str) -> dict[str, Any]:
        results: list[tuple[int, Expr]] = []
        values = self._place(Matrix.column(functions.formulas or ()), results)
        code = self._registers.program(results)
        return {
            f"{name}_values": values,
            f"{name}_code": code,
            f"{name}_slopes": self._place(functions.slopes, results),
            f"{name}_slope_code": self._registers.program(results),
        }

    def _sensors(self) -> dict[str, Any]:
        model, results = self._model, list[tuple[int, Expr]]()
        expected, R = model.sensors.expected, model.sensors.R
        if model.settings.adapt:
            R, given = Matrix(*R.numbers.shape), R
            for i, scale in enumerate(self._scales):
                R[i, i] = given[i, i] * scale
        if expected.formulas:
            fields = self._nonlinear(expected, "expected")
        else:
            H = expected.slopes.within_blocks(model.layout.size, model.layout.homes.__getitem__)
            fields = {"H": self._place(H, results), "d": self._place(expected.offsets, results)}
        fields["given_R"] = self._place(R, results)
        return fields | {"sensor_code": self._registers.program(results)}

    def _motion(self, motion: Motion) -> dict[str, Any]:
        size, step = self._model.layout.size, motion.step
        results, controls = list[tuple[int, Expr]](), list[tuple[int, Expr]]()

        def squares(matrix: Matrix) -> int:
            return self._place(matrix.within_blocks(size, lambda row: row // size), results)

        fields = self._nonlinear(step, "next") if step.formulas else {"F": squares(step.slopes)}
        return fields | {
            "given_Q": squares(motion.Q),
            "c": self._place(step.offsets, controls),
            "motion_code": self._registers.program(results),
            "control_code": self._registers.program(controls),
        }
