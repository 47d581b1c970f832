"""Weighs the explanations of a surprising reading: chance, a wild value, or a real change.

After Harrison and Stevens' multi-process model (West and Harrison 1997, chapter 12). An
innovation is taken to be Gaussian up to the gate, and to have Cauchy's tail beyond it.
"""

import math

from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats

# What a key has learned of one reading's surprises: fading counts of each kind, and their total.
REAL_COUNT, WILD_COUNT, SURPRISES, EXPERIENCE = range(4)

DEFAULT_JUMPS = 0.6  # with no evidence either way, believe the sensor
# Log odds at which the other explanation is dropped, and the rows after which it is anyway.
DECISIVE, LONGEST_DOUBT = 4.0, 8.0

_PRIOR_SURPRISES = 2.0  # how many the setting `jumps` counts for
_FADING = 0.95
_PRIOR_ROWS = 1000.0  # in which one surprise is expected at first


@inline
def tempered(nis: float, limit: float, dof: int) -> float:
    """What takes the place of the NIS in -2 log-likelihood. It is the NIS up to the gate."""
    return nis if nis <= limit else limit + (dof + 1) * math.log(min(nis / limit, 1e300))


@inline
def share_of_jumps(experience: Floats, jumps: float) -> float:
    """The chance that this reading's next surprise is real."""
    real, wild = experience[REAL_COUNT], experience[WILD_COUNT]
    return (_PRIOR_SURPRISES * jumps + real) / (_PRIOR_SURPRISES + real + wild)


@inline
def chance_of_noise(experience: Floats, rows: float, nis: float, limit: float, dof: int) -> float:
    """The chance that a reading beyond the gate is only the tail of the usual noise."""
    rate = (1.0 + experience[SURPRISES]) / (_PRIOR_ROWS + rows)
    # The tail that meets the Gaussian at a usual gate holds one row in a hundred. Surprises spread
    # over many decades, so just beyond the gate they are several times rarer than it implies.
    return 1.0 / (1.0 + 15.0 * rate * math.exp(0.5 * (nis - tempered(nis, limit, dof))))


@inline
def learn_kind(experience: Floats, real: float, weight: float) -> None:
    """Count a surprise that was real with the chance `real`, and no noise with that of `weight`."""
    fading = 1.0 - (1.0 - _FADING) * weight
    experience[REAL_COUNT] = fading * experience[REAL_COUNT] + weight * real
    experience[WILD_COUNT] = fading * experience[WILD_COUNT] + weight * (1.0 - real)
    experience[SURPRISES] += weight


@inline
def leads_the_same_way(residual: float, previous: float) -> bool:
    """Whether a surprise carries on from the one before it. Both are from the old course."""
    return residual * previous > 0.25 * previous * previous > 0.0
