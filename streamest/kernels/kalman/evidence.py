"""Lets later rows decide between a key's two tracks, and allows for both until they have."""

import math

import numpy as np

from streamest.kernels.kalman.covariance import add_variance
from streamest.kernels.kalman.gate import (
    align,
    deviance_of,
    log_variances,
    note_agreement,
    set_deviance,
)
from streamest.kernels.kalman.gate_plan import (
    AGE,
    FROM_RIVAL,
    JUMPED,
    NOISE,
    ODDS,
    OWN_KIND,
    REAL,
    RIVAL_KIND,
    SUSPECTS,
    VERDICT,
    WEIGHT,
    GatePlan,
    lineage_width,
    rival_of,
)
from streamest.kernels.kalman.plan import (
    AFRESH,
    ESTIMATE,
    MEAN,
    SPAN,
    copy_track,
    count_unknowns,
    is_used,
)
from streamest.kernels.kalman.sifting import is_surprise
from streamest.kernels.kalman.start import forget_block
from streamest.kernels.kalman.track import filter_row, use_noise_of
from streamest.kernels.rows import OK, OUTLIER
from streamest.kernels.runtime.compiler import inline, kernel
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import all_finite, copy, fill
from streamest.kernels.surprise import (
    DECISIVE,
    EXPERIENCE,
    LONGEST_DOUBT,
    leads_the_same_way,
    learn_kind,
    tempered,
)

_CERTAIN = 0.999  # that a surprise was no noise, for it to be announced as a jump


@inline
def _chance_of_rival(doubt: Floats) -> float:
    return 1.0 / (1.0 + math.exp(-doubt[ODDS]))


@kernel
def _filter_copy(own: GatePlan, target: Floats, track: Floats) -> float:
    """Filter the row from a track. Returns -2 log-likelihood, with each reading's tail heavy."""
    plan = own.filter
    copy_track(plan, target, track)
    use_noise_of(plan, target)
    filter_row(plan, target)
    deviance = log_variances(plan)
    for i in range(plan.readings):
        if is_used(plan, i) and 0.0 < plan.variances[i] < np.inf:
            deviance += tempered(
                plan.innovations[i] ** 2 / plan.variances[i], own.sieve.limits[1], 1
            )
    return deviance if all_finite(target + (ESTIMATE + MEAN), plan.states) else 1e300


@kernel
def _bears_on_doubt(own: GatePlan, suspects: Floats) -> bool:
    """Whether the row just filtered has a reading of something that is in doubt."""
    quantity, found = own.same_quantity_as, False
    for i in range(own.filter.readings):
        for j in range(own.filter.readings if suspects[i] else 0):
            found |= quantity[j] == quantity[i] and is_used(own.filter, j)
    return found


@kernel
def _carries_on(own: GatePlan, suspects: Floats) -> bool:
    """Whether the row just filtered leaves the old course the same way as the surprise did."""
    found = False
    for i in range(own.filter.readings):
        found |= leads_the_same_way(own.filter.residuals[i], suspects[i])
    return found and is_surprise(own.sieve)


@kernel
def _close(own: GatePlan, state: Floats) -> None:
    plan, doubt = own.filter, state + own.doubt_at
    real, confidence = doubt[OWN_KIND] == REAL, 1.0 - 2.0 * _chance_of_rival(doubt)
    for i in range(plan.readings):
        if doubt[SUSPECTS + i] and doubt[OWN_KIND] != NOISE:
            learn_kind(
                state + (own.experience_at + i * EXPERIENCE), real, doubt[WEIGHT] * confidence
            )
    plan.confirmed_jump = real and doubt[WEIGHT] > _CERTAIN and doubt[ODDS] < -DECISIVE
    doubt[AGE] = 0.0


def weigh(own: GatePlan, state: Floats) -> int:
    """`gate`, for a key that has two tracks."""
    plan, doubt, rival = own.filter, state + own.doubt_at, rival_of(own, state)
    plan.steady, chance = False, _chance_of_rival(doubt)
    fill(rival + own.lineage_at, 0.0, lineage_width(own))
    rival[SPAN], rival[own.lineage_at + FROM_RIVAL] = state[SPAN], 1.0
    rival_believes = doubt[RIVAL_KIND] > doubt[OWN_KIND]

    # The forecast that is shown comes from the track that led before this row was seen.
    own_deviance = _filter_copy(own, own.trial, state)
    own_fails, own_dof, nis = is_surprise(own.sieve), plan.dof, plan.nis
    carries_on = rival_believes and _carries_on(own, doubt + SUSPECTS)
    has_evidence = _bears_on_doubt(own, doubt + SUSPECTS)
    plan.note_forecast(state, 1.0)
    copy(own.shown, plan.expected, plan.readings)
    rival_deviance = _filter_copy(own, own.trial, rival)
    rival_fails = is_surprise(own.sieve)
    carries_on |= not rival_believes and _carries_on(own, doubt + SUSPECTS)
    plan.note_forecast(state, chance)

    # A track that has begun again makes no forecast. It prevails if the other fails.
    if plan.dof > own_dof:
        own_deviance = rival_deviance + (-4.0 if rival_fails else 4.0) * DECISIVE
    elif plan.dof < own_dof:
        rival_deviance = own_deviance + (-4.0 if own_fails else 4.0) * DECISIVE
    least = min(own_deviance, rival_deviance)
    mixture = (1.0 - chance) * math.exp(0.5 * (least - own_deviance))
    mixture += chance * math.exp(0.5 * (least - rival_deviance))
    deviance = deviance_of(state) + least - 2.0 * math.log(mixture)
    doubt[ODDS] += 0.5 * (own_deviance - rival_deviance)
    if carries_on:
        doubt[ODDS] = (1.0 if rival_believes else -1.0) * max(abs(doubt[ODDS]), 2.0 * DECISIVE)
    if doubt[ODDS] > 0.0:
        copy_track(plan, own.before, rival)
        copy_track(plan, rival, state)
        copy_track(plan, state, own.before)
        doubt[ODDS], own_fails, rival_fails = -doubt[ODDS], rival_fails, own_fails
        doubt[OWN_KIND], doubt[RIVAL_KIND] = doubt[RIVAL_KIND], doubt[OWN_KIND]

    doubt[AGE] += has_evidence
    decided = doubt[ODDS] < -DECISIVE and (has_evidence or rival_fails)
    if decided or own_fails or doubt[AGE] > LONGEST_DOUBT:
        _close(own, state)
    else:
        _filter_copy(own, rival, rival)
    copy_track(plan, own.before, state)
    _filter_copy(own, state, state)
    status = OK
    if own_fails:
        status = own.open_doubt(state, carries_on)
    else:
        note_agreement(own, state)
        align(own, state)
    set_deviance(own, state, deviance)
    copy(plan.expected, own.shown, plan.readings)
    plan.nis = nis
    return status


def widen(own: GatePlan, state: Floats, shown: Floats) -> int:
    """If the key is in doubt, copy its track with the error that the rival would mean."""
    plan, doubt, size = own.filter, state + own.doubt_at, own.filter.size
    estimate, rival = state + ESTIMATE, rival_of(own, state) + ESTIMATE
    if not doubt[AGE]:
        return False
    copy_track(plan, shown, state)
    for block in range(plan.blocks):
        for i in range(size):
            own.difference[i] = rival[MEAN + block * size + i] - estimate[MEAN + block * size + i]
        # The mean of an unknown state means nothing.
        known = not (count_unknowns(plan, estimate) or count_unknowns(plan, rival))
        for k in range(plan.estimates if known and all_finite(own.difference, size) else 0):
            copy(own.jumper.vector, own.difference, size)
            target = shown + (ESTIMATE + k * plan.estimate_width)
            add_variance(plan, target, block, _chance_of_rival(doubt), own.jumper.vector)
    return True


def choose(own: GatePlan, filtered: Floats, later: Floats, chosen: Floats) -> int:
    """Copy the track that the `later` one came from, less what that showed to be wild."""
    plan, lineage = own.filter, own.lineage_at
    copy_track(plan, chosen, rival_of(own, filtered) if later[lineage + FROM_RIVAL] else filtered)
    for block in range(plan.blocks if later[SPAN] != AFRESH else 0):
        if later[lineage + JUMPED + plan.blocks + block]:
            forget_block(plan, chosen + ESTIMATE, block)
            chosen[lineage + JUMPED + plan.blocks + block] = 1.0
            chosen[lineage + JUMPED + block] = 0.0
            chosen[lineage + VERDICT] = OUTLIER
    return True
