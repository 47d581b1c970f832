"""Says in plain words how well a model forecasts, what is wrong with it, and what would help."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from streamest.pipeline.monitoring.evidence import (
    NEAR_LAGS,
    SIZE_RATIO,
    STANDARD_ERRORS,
    Evidence,
)

FEWEST_ROWS = 50
_WORSE_THAN_LAST_VALUE = 1.1
_MISS_RATIO = 1.6  # of the share that an interval misses, to the share that it should
_WINDOWS_OFF, _OUTLIER_SHARE = 0.25, 0.05
_KEYS_NAMED = 3


@dataclass
class Verdict:
    headline: str
    findings: list[str] = field(default_factory=list)  # none if the model fits
    advice: list[str] = field(default_factory=list)

    def lines(self) -> list[str]:
        return [self.headline, *self.findings, *self.advice]


def judge(evidence: Evidence, kind: str, table: Mapping[str, Any], timed: bool) -> Verdict:
    """`table` is the job's model table, of this kind. Advice names only what it lacks."""
    ratios = evidence.error_ratios
    errors = ", ".join(
        f"{ratio:.2f}" + (f" in {name!r}" if len(ratios) > 1 else "")
        for name, ratio in ratios.items()
    )
    verdict = Verdict(
        (f"Forecast error against the last value's: {errors}. " if ratios else "")
        + f"The {100 * evidence.nominal:g}% intervals cover {evidence.coverage:.1%}."
    )
    worse = [name for name, ratio in ratios.items() if ratio > _limit_on_error(evidence.rows)]
    worse = worse if kind == "kalman" else []  # a regression is not there to forecast
    size, by_key = _on_size(evidence), _on_keys(evidence, kind)
    pairs = zip(evidence.readings, evidence.correlations, strict=True)
    cycles = {name: lag for name, found in pairs if (lag := found.cycle)}
    cycles = cycles if evidence.may_cycle else {}
    # Any model with modes trails each manoeuvre, so its errors come in runs.
    memory = [] if evidence.has_modes else _on_memory(evidence, cycles)
    if worse:
        verdict.findings.append(f"The last value forecasts {_listed(worse)} better than the model.")
    verdict.findings += size + by_key + memory
    verdict.findings += [
        f"The errors in {name!r} repeat every {lag} rows." for name, lag in cycles.items()
    ]
    gate = table.get("gate")
    overruled = bool(gate) and evidence.outlier_share > _OUTLIER_SHARE + 2 * (1 - (gate or 0))
    if overruled:
        verdict.findings.append(f"The gate set aside {evidence.outlier_share:.0%} of the rows.")

    advice = verdict.advice
    if kind == "kalman" and cycles and table.get("motion") and not table.get("seasons"):
        period = next(iter(cycles.values())) * (evidence.usual_step if timed else 1)
        advice.append(f"Add `seasons = [{period:.10g}]`, and run `streamest fit --write`.")
    elif kind != "kalman" and memory and not any(map(table.get, ("half_life", "window"))):
        if table.get("forgetting", 1) == 1:
            advice.append("If the coefficients drift, let `streamest fit` pick the forgetting.")
    elif kind != "nonlinear" and (size or by_key or (kind == "kalman" and (worse or memory))):
        wanted = {"gate": "0.999", "calibrate": "true", "interval": f"{evidence.nominal:g}"}
        if table.get("motion") == "vehicle":  # one scale would widen its manoeuvres too
            wanted = {"gate": "0.9999", "adapt": "200"}
        if lacking := [f"`{key} = {value}`" for key, value in wanted.items() if not table.get(key)]:
            place = " in place of `adapt`" if table.get("adapt") and "calibrate" in wanted else ""
            if not table.get("calibrate") or size:
                advice.append(
                    f"Set {', '.join(lacking)}{place}, so that each key learns its own noise."
                )
    if table.get("jumps") == 0 and (overruled or worse):
        advice.append("Remove `jumps = 0`, so that the gate can follow a real change.")
    return verdict


def _limit_on_error(rows: Any) -> Any:
    return _WORSE_THAN_LAST_VALUE + STANDARD_ERRORS / 2 / np.sqrt(np.maximum(rows, 1))


def _misses_wrongly(tests: Any, covered: Any, nominal: float) -> Any:
    expected = tests * (1 - nominal)
    missed, chance = tests - covered, STANDARD_ERRORS * np.sqrt(expected * nominal)
    too_many = missed > np.maximum(expected * _MISS_RATIO, expected + chance)
    return too_many | (missed < np.minimum(expected * (2 - _MISS_RATIO), expected - chance))


def _on_size(evidence: Evidence) -> list[str]:
    tests, covered = (evidence.by_key[name].sum() for name in ("tests", "covered"))
    windows, ratio = evidence.windows, evidence.mean_nis or 1e-300
    chance = STANDARD_ERRORS * math.sqrt(2 / evidence.rows)
    if abs(math.log(ratio)) > max(math.log(SIZE_RATIO), chance):
        sure = "sure" if ratio > 1 else "unsure"
        times = f"{math.sqrt(ratio):.2g}"
        return [f"The model is too {sure} of itself: its errors are {times} times what it says."]
    if _misses_wrongly(tests, covered, evidence.nominal):
        return [
            f"The intervals are too {'narrow' if evidence.coverage < evidence.nominal else 'wide'}."
        ]
    # Modes allow for a switch on every row, so errors are rightly small between switches.
    off = (windows.is_high if evidence.has_modes else windows.is_off).sum()
    known = np.isfinite(windows.means).sum()
    if off > max(2, _WINDOWS_OFF * known):
        return [f"The errors are not the stated size in {off} of {known} spans of time."]
    return []


def _on_keys(evidence: Evidence, kind: str) -> list[str]:
    keys = evidence.by_key.filter(pl.col("tests") >= FEWEST_ROWS)
    if evidence.by_key.height < 2:
        return []
    tests, covered = keys["tests"].to_numpy(), keys["covered"].to_numpy()
    worse = (keys["error_ratio"].fill_null(0).to_numpy() > _limit_on_error(tests)) & (
        kind == "kalman"
    )
    findings = []
    for off, fault in (
        (worse, "The last value forecasts better"),
        (
            _misses_wrongly(tests, covered, evidence.nominal),
            "The intervals do not cover as they say",
        ),
    ):
        # Among many keys, a few are off by chance.
        if off.sum() > 0.005 * keys.height:
            named = _listed(keys["key"].filter(off).to_list())
            findings.append(f"{fault} for {off.sum():,} of {keys.height:,} keys: {named}.")
    return findings


def _on_memory(evidence: Evidence, cycles: Mapping[str, int]) -> list[str]:
    """Of correlated errors that no cycle explains."""
    kinds: dict[str, list[str]] = {}
    for name, found in zip(evidence.readings, evidence.correlations, strict=True):
        off = np.flatnonzero(found.is_off[:NEAR_LAGS])
        if len(off) and name not in cycles:
            finding = f"The errors in {{}} are correlated {off[0] + 1} rows apart."
            if off[0] == 0 and found.values[0] > 0:
                finding = "The estimate lags behind {}, whose errors keep their sign."
            elif off[0] == 0:
                finding = "The estimate chases the noise of {}, whose errors alternate in sign."
            kinds.setdefault(finding, []).append(name)
    return [finding.format(_listed(names)) for finding, names in kinds.items()]


def _listed(names: list[str]) -> str:
    more = ", ..." if len(names) > _KEYS_NAMED else ""
    return ", ".join(f"{name[:60]!r}" for name in names[:_KEYS_NAMED]) + more
