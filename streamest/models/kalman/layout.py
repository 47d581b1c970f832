"""The named parts of a Kalman filter's state."""

from dataclasses import replace

import numpy as np

from streamest.errors import UserError
from streamest.kernels import calibration, rows, surprise
from streamest.kernels.kalman import curvature, gate_plan, hold, noise, repeats
from streamest.kernels.kalman.geodesy import ANCHOR_WIDTH
from streamest.kernels.kalman.plan import MEAN, packed_size
from streamest.models.kalman.description import Description
from streamest.models.kalman.parts.storage import is_plain, start_parts
from streamest.models.state import CLOCK, MAX_STATE_BYTES, Part, Ring, Schema, count


class StateLayout:
    """A state is a clock, a track, what the key has learned, and its history, in that order."""

    def __init__(self, model: Description) -> None:
        self._model, given = model, model.settings
        self.size = size = _block_size(model)
        self.blocks = len(model.states) // size
        self.block_of_reading = model.sensors.expected.slopes.pattern.argmax(axis=1) // size
        self.unknowns_at = MEAN + len(model.states) + self.blocks * packed_size(size)
        self.plain = is_plain(model, size)
        self.estimate_width = _width(self._estimate(""))
        self.estimates = 1 + len(model.mode_names)

        lost_with_track, outlasting = self._track(), self._outlasting()
        track = [*lost_with_track, *outlasting]
        self.learned_at = rows.HEADER + _width(lost_with_track)
        self.track_width = rows.HEADER + _width(track)
        core = [*CLOCK, *track, *self._memory()]
        if given.gate:
            core += [replace(it, name=f"rival.{it.name}", in_format_1=False) for it in track]
        self.core_width = _width(core)

        history, longest = list[Part | Ring](), max(given.rewind, given.lag)
        if longest:
            row = Part("row", rows.COLUMNS + len(model.columns), in_format_1=True)
            history = [
                count("history", in_format_1=True),
                Ring("history", longest + 1, [row, *core]),
            ]
        labels = {
            "states": model.states,
            "readings": model.readings,
            "modes": sorted(model.mode_names),
            "columns": model.columns,
            "held": model.held,
        }
        self.schema = Schema([*core, *history], labels)
        if 8 * self.schema.width > MAX_STATE_BYTES:
            raise UserError(
                f"One key's state would take {8 * self.schema.width >> 20} MB, and the limit is "
                f"{MAX_STATE_BYTES >> 20} MB. Use fewer states or modes, or less `rewind` or `lag`."
            )

    def _estimate(self, prefix: str) -> list[Part]:
        parts = [
            Part(f"{prefix}deviance", MEAN),
            Part(f"{prefix}mean", len(self._model.states)),
            Part(f"{prefix}factor", self.blocks * packed_size(self.size)),
        ]
        for block in range(self.blocks):
            parts.append(count(f"{prefix}unknown_count.{block}", self.size))
            parts.append(Part(f"{prefix}unknowns.{block}", self.size**2))
        return [*parts, *(start_parts(self.size, self.blocks) if self.plain else ())]

    def _track(self) -> list[Part]:
        model, gated = self._model, bool(self._model.settings.gate)
        readings = len(model.readings)
        curved = bool(model.sensors.expected.formulas)
        first_released = [
            Part("span"),
            *self._estimate(""),
            *(part for mode in model.mode_names for part in self._estimate(f"modes.{mode}.")),
            Part("gate.runs", readings * gated),
            Part("anchor", ANCHOR_WIDTH * model.geographic),
            *(Part(f"modes.{mode}.log_probability") for mode in model.mode_names),
        ]
        return [
            *(replace(part, in_format_1=True) for part in first_released),
            Part("gate.confirmed", readings * gated, default=1.0),
            Part("gate.lineage", (gate_plan.JUMPED + 2 * self.blocks) * gated),
            Part("sensitivity", len(model.states) * model.settings.calibrate),
            Part("curvature", curvature.SCHEDULE_WIDTH * (curved and not model.mode_names)),
            Part("regressors", len(model.signals.regressors) if model.signals else 0),
        ]

    def _outlasting(self) -> list[Part]:
        model = self._model
        return [
            Part("noise_scales", len(model.readings) * model.learns_noise, in_format_1=True),
            Part("drift_scales", self.blocks * model.settings.calibrate),
            Part("held", hold.HELD_WIDTH * len(model.held)),
        ]

    def _memory(self) -> list[Part]:
        model, given, readings = self._model, self._model.settings, len(self._model.readings)
        return [
            Part("values", readings * calibration.VALUE_MEMORY * model.learns_noise),
            Part("last_fix", repeats.REPEATS_WIDTH * (model.is_vehicle and model.geographic)),
            Part("swings", readings * bool(given.adapt)),
            Part("calibration", self.blocks * noise.GAIN_MEMORY * given.calibrate),
            Part("widening", readings * bool(given.calibrate and given.interval)),
            Part("gate.experience", readings * surprise.EXPERIENCE * bool(given.gate)),
            Part("gate.doubt", (gate_plan.SUSPECTS + readings) * bool(given.gate)),
        ]


def _width(parts: list[Part]) -> int:
    return sum(part.size for part in parts)


def _block_size(model: Description) -> int:
    """The smallest size of equal runs of states that nothing couples to each other."""
    states, motion = len(model.states), model.motions[0]
    if model.nonlinear or model.geographic or model.mode_names or not model.sensors.R.is_diagonal:
        return states
    coupled = motion.step.slopes.pattern | motion.Q.pattern
    if model.prior:
        coupled |= model.prior[1] != 0
    seen = model.sensors.expected.slopes.pattern
    reading, state = np.nonzero(seen)
    a, b = np.concatenate([np.nonzero(coupled), (seen.argmax(axis=1)[reading], state)], axis=1)
    least = model.signals.size if model.signals else 1
    sizes = range(least, states + 1, least)
    return next(n for n in sizes if states % n == 0 and (a // n == b // n).all())
