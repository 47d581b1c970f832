"""Judges each row, and meets a surprise with its two likeliest explanations."""

import math

import numpy as np

from streamest.kernels.kalman.gate_plan import (
    AGE,
    JUMPED,
    NOISE,
    ODDS,
    OWN_KIND,
    REAL,
    RIVAL_KIND,
    SUSPECTS,
    VERDICT,
    WEIGHT,
    WILD,
    GatePlan,
    lineage_width,
    rival_of,
)
from streamest.kernels.kalman.jumps import allow_jump
from streamest.kernels.kalman.plan import (
    DEVIANCE,
    ESTIMATE,
    LOST,
    PRODUCT,
    KalmanPlan,
    copy_track,
    is_used,
    noise_of,
)
from streamest.kernels.kalman.recursion import LOG_TWO_PI
from streamest.kernels.kalman.sifting import is_surprise, sift, update_without
from streamest.kernels.kalman.start import forget_block
from streamest.kernels.kalman.track import filter_row, predict_row
from streamest.kernels.rows import CONTINUES, JUMP, OK, OUTLIER, RESET
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import copy, fill, finite
from streamest.kernels.surprise import (
    DEFAULT_JUMPS,
    EXPERIENCE,
    WILD_COUNT,
    chance_of_noise,
    learn_kind,
    share_of_jumps,
    tempered,
)

# A lone jump may change a rate by what would have built up this many deviations of lag.
_LAG = 5.0
_SURE = 0.98  # that a second surprise the same way is real


@inline
def note_agreement(own: GatePlan, state: Floats) -> None:
    """Note a row that passed."""
    plan, running = own.filter, False
    for i in range(plan.readings):
        running |= state[own.runs_at + i] != 0.0
        if is_used(plan, i) and plan.variances[i] < np.inf:
            state[own.confirmed_at + i] += 1.0
    if running:
        fill(own.sieve.gated_out, 0.0, plan.readings)
        _count_runs(own, state, own.sieve.gated_out)


@kernel
def _count_runs(own: GatePlan, state: Floats, gated_out: Floats) -> bool:
    """Whether some reading has now been set aside too many times in a row.

    A run ends only when a reading of the same thing is applied. So a dead sensor cannot unseat
    its healthy twin, and a sensor of something else cannot hide a lock-out.
    """
    plan, runs, quantity, too_long = own.filter, state + own.runs_at, own.same_quantity_as, False
    fill(own.applied, 0.0, plan.readings)
    for i in range(plan.readings):
        if is_used(plan, i) and not gated_out[i]:
            own.applied[quantity[i]] = 1.0
    for i in range(plan.readings):
        runs[i] = 0.0 if own.applied[quantity[i]] else runs[i] + gated_out[i]
        too_long |= runs[i] >= own.reset_after
    return too_long


@kernel
def log_variances(plan: KalmanPlan) -> float:
    """-2 log-likelihood of the update just made, less its NIS."""
    total = 0.0
    for i in range(plan.readings):
        if is_used(plan, i) and 0.0 < plan.variances[i] < np.inf:
            total += LOG_TWO_PI + math.log(plan.variances[i])
    return total


@inline
def deviance_of(state: Floats) -> float:
    return state[ESTIMATE + DEVIANCE] + math.log(state[ESTIMATE + PRODUCT])


@inline
def set_deviance(own: GatePlan, state: Floats, deviance: float) -> None:
    """The likelihood is the key's, whichever track prevails."""
    for track in (state, rival_of(own, state)):
        track[ESTIMATE + DEVIANCE], track[ESTIMATE + PRODUCT] = deviance, 1.0


@inline
def _experience(own: GatePlan, state: Floats, reading: int) -> Floats:
    return state + (own.experience_at + reading * EXPERIENCE)


@kernel
def _is_contradicted(own: GatePlan, state: Floats, i: int) -> bool:
    """Whether another sensor of the same thing shows a surprising reading to be wild.

    That one may still agree with the track, or have moved elsewhere with a better record.
    """
    residuals, found = own.residuals, False
    for j in range(own.filter.readings):
        if j == i or own.same_quantity_as[j] != own.same_quantity_as[i]:
            continue
        if not own.sieve.gated_out[j]:
            found |= residuals[j] == residuals[j] or not state[own.runs_at + j]
        elif abs(residuals[i] - residuals[j]) > 0.5 * min(abs(residuals[i]), abs(residuals[j])):
            worse = _experience(own, state, i)[WILD_COUNT] - _experience(own, state, j)[WILD_COUNT]
            found |= worse > 0.0 or (worse == 0.0 and abs(residuals[i]) > abs(residuals[j]))
    return found


@kernel
def _find_suspects(own: GatePlan, state: Floats) -> int:
    """Mark the readings that may have jumped, and give the most surprising, or -1."""
    plan, gated_out, worst = own.filter, own.sieve.gated_out, -1
    suspects = state + (own.doubt_at + SUSPECTS)
    for i in range(plan.readings):
        squared = own.residuals[i] * own.residuals[i]
        suspect = gated_out[i] != 0.0 and finite(squared) and not _is_contradicted(own, state, i)
        suspects[i] = own.residuals[i] if suspect else 0.0
        own.left_out[i] = gated_out[i] != 0.0 and not suspect
        plan.surprises[i] = squared / own.variances[i] if suspect else np.nan if gated_out[i] else 0
        if suspect and (worst < 0 or plan.surprises[i] > plan.surprises[worst]):
            worst = i
    for i in range(plan.readings):
        if own.left_out[i]:
            learn_kind(_experience(own, state, i), 0.0, 1.0)
        elif not gated_out[i] and is_used(plan, i) and plan.variances[i] < np.inf:
            state[own.confirmed_at + i] += 1.0
    return worst


@kernel
def _believe(own: GatePlan, track: Floats, suspects: Floats, kind: int, continuing: bool) -> None:
    """Make `track` from the state before the row, with the suspects as noise or as a jump."""
    plan, lineage = own.filter, track + own.lineage_at
    copy_track(plan, track, own.before)
    predict_row(plan, track)
    for i in range(plan.readings):
        if suspects[i] and kind == REAL:
            block = plan.block_of_reading[i]
            if track[own.confirmed_at + i] or own.has_prior:
                gain = max(1.0 - noise_of(plan, i) / own.variances[i], 0.0)
                lag = min(abs(suspects[i]), _LAG * math.sqrt(own.variances[i])) * gain
                allow_jump(own.jumper, track, i, suspects[i], suspects[i] if continuing else lag)
                lineage[JUMPED + block] = 1.0
            else:  # nothing has borne out the first readings, so they may be the wild ones
                for k in range(plan.estimates):
                    forget_block(plan, track + (ESTIMATE + k * plan.estimate_width), block)
                lineage[JUMPED + plan.blocks + block] = 1.0
    update_without(own.sieve, track, own.left_out)
    _count_runs(own, track, own.left_out)
    lineage[VERDICT] = JUMP


@kernel
def _start_afresh(own: GatePlan, state: Floats) -> int:
    plan = own.filter
    from_prior = plan.begin(state, LOST)
    copy_track(plan, own.before, state)
    filter_row(plan, state)
    if is_surprise(own.sieve) and not from_prior:
        copy_track(plan, state, own.before)
        sift(own.sieve, state)
    return RESET


@kernel
def _choose_explanations(own: GatePlan, state: Floats, worst: int, continuing: bool) -> None:
    """Fill in the doubt with the two likeliest, from the update that has just failed."""
    plan, doubt = own.filter, state + own.doubt_at
    experience = _experience(own, state, worst)
    share, limit = share_of_jumps(experience, own.jumps), own.sieve.limits[1]
    agreed = state[own.confirmed_at + worst]
    noise = chance_of_noise(experience, agreed, max(plan.surprises[worst], limit), limit, 1)
    doubt[WEIGHT] = 1.0 - noise
    if continuing:
        share, noise = _SURE, 0.0
    elif not (agreed or own.has_prior):
        share, doubt[WEIGHT] = DEFAULT_JUMPS, 0.0
    real, wild = (1.0 - noise) * share, (1.0 - noise) * (1.0 - share)
    if noise > max(real, wild):
        # With a low gain, noise is much like a wild value, and with a high one much like a jump.
        low_gain = 2.0 * noise_of(plan, worst) > own.variances[worst]
        doubt[OWN_KIND], doubt[RIVAL_KIND] = NOISE, REAL if low_gain else WILD
        rival = real if low_gain else wild
    else:
        doubt[OWN_KIND], doubt[RIVAL_KIND] = (REAL, WILD) if real >= wild else (WILD, REAL)
        rival = min(real, wild)
    doubt[AGE], doubt[ODDS] = 1.0, math.log(max(rival, 1e-9) / max(1.0 - rival, 1e-9))


def open_doubt(own: GatePlan, state: Floats, continuing: int) -> int:
    """Redo a row that has just failed the gate. `continuing` says that it follows a change."""
    plan, count, doubt = own.filter, own.filter.readings, state + own.doubt_at
    nis, limit, rival = plan.nis, own.sieve.limits[plan.dof], rival_of(own, state)
    deviance = (
        deviance_of(own.before) + log_variances(plan) + tempered(plan.gated_nis, limit, plan.dof)
    )
    copy(own.forecasts, plan.expected, count)
    copy(own.residuals, plan.residuals, count)
    copy(own.variances, plan.variances, count)
    plan.steady, status = False, OUTLIER
    copy_track(plan, state, own.before)
    sift(own.sieve, state)
    worst = _find_suspects(own, state)
    too_long = _count_runs(own, state, own.sieve.gated_out)
    state[own.lineage_at + VERDICT] = OUTLIER
    if worst >= 0 and own.jumps:
        _choose_explanations(own, state, worst, continuing != 0)
        if doubt[RIVAL_KIND] == WILD:
            copy_track(plan, rival, state)
        else:
            _believe(own, rival, doubt + SUSPECTS, REAL, False)
        if doubt[OWN_KIND] == WILD:  # again, so that the plan describes the key's own track
            copy_track(plan, own.trial, own.before)
            filter_row(plan, own.trial)
            copy_track(plan, own.trial, own.before)
            sift(own.sieve, own.trial)
        else:
            _believe(own, state, doubt + SUSPECTS, int(doubt[OWN_KIND]), continuing != 0)
            status, too_long = JUMP, False
    if too_long:
        doubt[AGE] = 0.0
        return _start_afresh(own, state)
    set_deviance(own, state, deviance)
    align(own, state)
    copy(plan.expected, own.forecasts, count)
    plan.nis = nis
    return status


@inline
def align(own: GatePlan, state: Floats) -> None:
    """Measure both tracks' positions from one place."""
    if own.reframe and state[own.doubt_at + AGE]:
        own.filter.recentre(state)
        own.reframe(rival_of(own, state), state)


def gate(own: GatePlan, state: Floats) -> int:
    """Filter the row in the registers. Returns its status."""
    plan = own.filter
    plan.confirmed_jump = False
    fill(state + own.lineage_at, 0.0, lineage_width(own))
    if plan.arrival != CONTINUES:
        state[own.doubt_at + AGE] = 0.0
    if state[own.doubt_at + AGE]:
        return own.weigh(state)
    copy_track(plan, own.before, state)
    filter_row(plan, state)
    plan.note_forecast(state, 1.0)
    if is_surprise(own.sieve):
        return own.open_doubt(state, False)
    note_agreement(own, state)
    return OK
