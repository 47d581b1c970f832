"""Runs one model with many values of its numbers, without building it anew for each.

Building takes longer than filtering a few thousand rows. But in most models each constant of the
plan is a product of whole powers of those numbers, as Q is of drift². A few builds find the
powers, another confirms them, and from then on a trial only rewrites those constants.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from streamest.errors import UserError
from streamest.estimators.core.states import States
from streamest.kernels.runtime.memory import Routine
from streamest.kernels.runtime.plans import Plan
from streamest.models.kalman.model import KalmanModel
from streamest.tuning.likelihood import Run, Tracks

Builder = Callable[[np.ndarray], KalmanModel]

# Steps that shrink so fast tell apart several powers, of up to 8, like the digits of a number.
_STEPS = 20.0 ** -np.arange(1, 8)


class Trials:
    """A model as a function of a point.

    Parameters
    ----------
    build
        Gives the model at a point.
    origin
        A point whose model is possible.
    may_reuse
        Whether each coordinate is a logarithm, and no formula could bend its effect.
    """

    def __init__(self, build: Builder, origin: np.ndarray, may_reuse: bool) -> None:
        # At a round value a constant might be merged with another, or simplified away.
        self._origin = origin + np.random.default_rng(0).uniform(0.01, 0.1, len(origin))
        self._build, self._may_reuse = build, may_reuse
        self._idle: list[_Reusable] = []  # each thread takes one for itself

    def run(self, point: np.ndarray, tracks: Tracks) -> Run:
        if self._powers is None:
            return tracks.run(self._build(point))
        try:
            reusable = self._idle.pop()
        except IndexError:
            reusable = _Reusable(self._build(self._origin))
        varying, powers = self._powers
        constants = reusable.constants.copy()
        with np.errstate(over="ignore"):
            constants[varying] *= np.exp(powers @ (point - self._origin))
        run = tracks.run(reusable.model, reusable.states_with(constants))
        self._idle.append(reusable)
        return run

    @functools.cached_property
    def _powers(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Which constants vary, and their power of each number. None if there is no such law."""
        if not self._may_reuse:
            return None
        count, first = len(self._origin), _Reusable(self._build(self._origin))
        powers = np.zeros((len(first.constants), count))

        def log_ratios(move: np.ndarray) -> np.ndarray:
            constants = _Reusable(self._build(self._origin + move)).constants
            if constants.shape != first.constants.shape:
                return np.full(len(first.constants), np.nan)
            same = constants.view(np.int64) == first.constants.view(np.int64)
            with np.errstate(all="ignore"):
                return np.where(same, 0.0, np.log(constants / first.constants))

        try:
            for axes in np.split(np.arange(count), range(len(_STEPS), count, len(_STEPS))):
                left = log_ratios(np.bincount(axes, _STEPS[: len(axes)], count))
                for axis, step in zip(axes, _STEPS, strict=False):
                    powers[:, axis] = np.rint(left / step)
                    left -= powers[:, axis] * step
            move = np.random.default_rng(1).uniform(-2, 2, count)
            if not np.allclose(log_ratios(move), powers @ move, rtol=0, atol=1e-12):
                return None
        except UserError:
            return None
        self._idle.append(first)
        varying = np.flatnonzero(powers.any(axis=1))
        return varying, powers[varying]


class _Reusable:
    """A model's plans, and all that they held before a kernel ran."""

    def __init__(self, model: KalmanModel) -> None:
        self.model, plan = model, model.plan()
        self._plans: dict[Plan, dict[str, Any]] = {}  # the numbers in the fields of each
        self._arrays: dict[int, np.ndarray] = {}
        self._visit(plan)
        arrays = [it for it in self._arrays.values() if it.flags.writeable]
        self._integers = [(it, it.copy()) for it in arrays if it.dtype != float]
        self._floats = [it.ravel("K") for it in arrays if it.dtype == float]
        self._fields = [
            (numbers, name)
            for numbers in self._plans.values()
            for name, value in numbers.items()
            if isinstance(value, float)
        ]
        fields = [numbers[name] for numbers, name in self._fields]
        self.constants = np.concatenate([*self._floats, fields])
        self._states = States(model, plan=plan)

    def states_with(self, constants: np.ndarray) -> States:
        first = 0
        for array in self._floats:
            array[:] = constants[first : (first := first + len(array))]
        for array, values in self._integers:
            array[...] = values
        for (numbers, name), value in zip(self._fields, constants[first:].tolist(), strict=True):
            numbers[name] = value
        for plan, numbers in self._plans.items():
            plan.set(**numbers)
        return self._states

    def _visit(self, value: object) -> None:
        if isinstance(value, Routine):
            self._visit(value.plan)
        elif isinstance(value, list):
            for each in value:
                self._visit(each)
        elif isinstance(value, np.ndarray):
            self._arrays[id(value)] = value
        elif isinstance(value, Plan) and value not in self._plans:
            numbers = self._plans[value] = {}
            for name, (_, kind) in value.fields.items():
                if kind in (int, float, bool):
                    numbers[name] = kind(value.read(name))
                elif name in vars(value):  # it has been set
                    self._visit(value.array(name))
