"""Carries stored states over to a changed model, by name."""

import math
from collections.abc import Sequence

import numpy as np

from streamest.kernels import rows
from streamest.kernels.kalman.plan import AFRESH
from streamest.models.kalman.description import Description
from streamest.models.kalman.moments import Moments, is_plain, read_moments, write_moments
from streamest.models.state import DamagedState, Layout, Schema, check_layout

_FLOATS_AT_ONCE = 2**22
# The label that names the entries of each of these parts.
_BY_NAME = {
    "readings": (
        *("gate.runs", "gate.confirmed", "gate.experience"),
        *("noise_scales", "values", "swings", "widening"),
    ),
    "held": ("held",),
}
# These mean nothing once the estimate has another form. A doubt is settled for the likelier track.
_OF_THE_ESTIMATE = ("rival.", "gate.doubt", "gate.lineage", "sensitivity", "modes.", "history")
_BY_BLOCK = ("drift_scales", "calibration")


def carry(model: Description, states: np.ndarray, stored: Layout, schema: Schema) -> np.ndarray:
    """What the two models share stays as it is, bit for bit where its form allows."""
    check_layout(states, stored)
    if not {"states", "readings", "modes"} <= stored.labels.keys():
        raise DamagedState("it was not made by a Kalman filter")
    alike = (
        stored.labels == schema.layout.labels and ("anchor" in stored.places) == model.geographic
    )
    if (
        alike
        and is_plain(stored) == is_plain(schema.layout)
        and not schema.misfits(stored)
        and ("history" in stored.places or "history" not in schema)
    ):
        return schema.restore(states, stored)
    carried = np.empty((len(states), schema.width))
    step = max(1, _FLOATS_AT_ONCE // max(stored.width, schema.width))
    for start in range(0, len(states), step):
        some = slice(start, start + step)
        carried[some] = _converted(model, states[some], stored, schema)
    carried[carried[:, rows.ROWS] == 0] = 0.0
    return carried


def _converted(model: Description, old: np.ndarray, stored: Layout, schema: Schema) -> np.ndarray:
    labels, sources = schema.layout.labels, _sources(model, stored, schema)
    blocks = _blocks(schema.layout)
    same_storage = _blocks(stored) == blocks and is_plain(stored) == is_plain(schema.layout)
    same_form = same_storage and np.array_equal(sources, np.arange(len(stored.labels["states"])))
    renamed = [name for names in _BY_NAME.values() for name in names]
    dropped = {*schema.misfits(stored), *renamed, *(() if same_form else _BY_BLOCK)}
    kept = {
        name: place
        for name, place in stored.places.items()
        if name not in dropped and not name.startswith(_OF_THE_ESTIMATE)
    }
    if not same_form:
        kept = {
            name: place
            for name, place in kept.items()
            if not name.startswith(("unknown", "plain."))
        }
    new = schema.restore(old, Layout(stored.width, kept, labels))
    for label, names in _BY_NAME.items():
        places = _places(labels.get(label, []), stored.labels.get(label, []))
        for name in names:
            _move_entries(name, places, len(stored.labels.get(label, [])), old, stored, new, schema)

    for prefix in estimate_prefixes(model):
        source = prefix if f"{prefix}mean" in stored.places else ""
        moments = read_moments(old, stored, source)
        if same_form:
            for name in _estimate_parts(blocks):
                new[:, schema[prefix + name]] = old[:, stored.places[source + name].indices()]
        else:
            moments = moments.rearranged(sources, len(sources) // blocks)
            write_moments(new, schema.layout, with_prior(model, moments), prefix)
    for mode in model.mode_names:
        name = f"modes.{mode}.log_probability"
        new[:, schema[name]] = -math.log(len(model.mode_names))
        if stored.labels["modes"] == labels["modes"]:
            new[:, schema[name]] = old[:, stored.places[name].indices()]
    begin_history(new, schema)
    return schema.restore(new, schema.layout)  # which checks the counts


def estimate_prefixes(model: Description) -> list[str]:
    return ["", *(f"modes.{mode}." for mode in model.mode_names)]


def with_prior(model: Description, moments: Moments) -> Moments:
    """Unknown states stay so, unless the model cannot work without a value for them.

    Wander is never unknown, since it has a stationary law.
    """
    if model.signals:
        moments = _with_stationary_laws(model.signals.stationary_variances(), moments)
    if not (model.nonlinear and model.prior):
        return moments
    x0, P0 = model.prior
    unknown = moments.unknown & ~np.isnan(x0)
    rows_new, columns_new = unknown[:, None, :, None], unknown[:, None, None, :]
    squares = np.where(rows_new | columns_new, P0 * (rows_new & columns_new), moments.squares)
    return Moments(np.where(unknown, x0, moments.mean), squares, moments.unknown & ~unknown)


def _with_stationary_laws(variances: np.ndarray, moments: Moments) -> Moments:
    new = moments.unknown & ~np.isnan(variances)
    by_block = new.reshape(moments.squares.shape[:-1])
    laws = np.nan_to_num(variances).reshape(*by_block.shape[1:], 1) * np.eye(by_block.shape[-1])
    squares = np.where(by_block[..., None] | by_block[:, :, None], laws, moments.squares)
    return Moments(np.where(new, 0.0, moments.mean), squares, moments.unknown & ~new)


def begin_history(states: np.ndarray, schema: Schema) -> None:
    """Fill the ring with the present, so that no late row and no smoother goes back past it."""
    if "history" not in schema:
        return
    ring, core_width = schema.layout.places["history.row"], schema.at("history")
    entry = np.full((len(states), ring.stride), np.nan)
    entry[:, : rows.COLUMNS], entry[:, ring.size :] = (
        states[:, : rows.COLUMNS],
        states[:, :core_width],
    )
    entry[:, ring.size + schema.at("span")] = AFRESH
    states[:, core_width] = ring.repeats + 1
    states[:, ring.start : ring.start + ring.repeats * ring.stride] = np.tile(entry, ring.repeats)


def _sources(model: Description, stored: Layout, schema: Schema) -> np.ndarray:
    """Where each state was, or -1. A position shares nothing with plain columns of its names."""
    names = stored.labels["states"]
    if ("anchor" in stored.places) != model.geographic:
        names = ["" if name in ("lat", "lon") else name for name in names]
    return _places(schema.layout.labels["states"], names)


def _places(names: Sequence[str], among: Sequence[str]) -> np.ndarray:
    index = {name: i for i, name in enumerate(among)}
    return np.array([index.get(name, -1) for name in names], np.int64)


def _blocks(layout: Layout) -> int:
    return sum(name.startswith("unknown_count.") for name in layout.places)


def _estimate_parts(blocks: int) -> list[str]:
    unknowns = (f"{name}.{k}" for k in range(blocks) for name in ("unknown_count", "unknowns"))
    return ["mean", "factor", *unknowns]


def _move_entries(
    name: str,
    places: np.ndarray,
    old_count: int,
    old: np.ndarray,
    stored: Layout,
    new: np.ndarray,
    schema: Schema,
) -> None:
    """Copy a part that has an equal run of floats for each of some names."""
    if name not in schema or name not in stored.places:
        return
    each = schema.parts[name].size // len(places)
    if stored.places[name].size == each * old_count:
        entries = old[:, stored.places[name].indices()].reshape(len(old), old_count, each)
        entries = np.where((places >= 0)[:, None], entries[:, places], 0.0)
        new[:, schema[name]] = entries.reshape(len(old), each * len(places))
