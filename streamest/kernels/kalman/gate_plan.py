"""What the gate keeps in a key's state.

After a surprise a key has two tracks, one for each explanation. The likelier is the key's own,
and its rival lies after it.
"""

from streamest.kernels.kalman.jumps import JumpPlan
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.kalman.sifting import SievePlan
from streamest.kernels.rows import HEADER
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, Routine
from streamest.kernels.runtime.plans import Plan

# The explanations, by how far they believe the reading.
WILD, NOISE, REAL = range(3)

# Of the key, at `doubt_at`. The residuals of the readings in doubt follow, with 0 for the others.
(
    AGE,  # 1 + the rows of evidence so far, or 0 if nothing is in doubt
    ODDS,  # the log odds of the rival
    OWN_KIND,
    RIVAL_KIND,
    WEIGHT,  # how much the outcome teaches
    SUSPECTS,
) = range(6)

# Of each track, at `lineage_at`, for the smoother. For each block there follows whether its last
# row was a jump, and then whether that row showed all before it to be wild.
VERDICT, FROM_RIVAL, JUMPED = range(3)


class GatePlan(Plan):
    filter: KalmanPlan
    sieve: SievePlan
    jumper: JumpPlan
    open_doubt: Routine[Floats, int]
    weigh: Routine[Floats]
    reframe: Routine[Floats, Floats]
    jumps: float
    reset_after: int
    has_prior: bool
    same_quantity_as: Ints  # for each reading, the first that measures the same thing
    # Places in a track.
    runs_at: int  # for each reading, how often in a row it has been set aside
    confirmed_at: int  # for each reading, how often it has agreed with this track
    lineage_at: int
    # Places after it.
    experience_at: int
    doubt_at: int
    rival_at: int
    # Scratch.
    before: Floats
    trial: Floats
    shown: Floats
    forecasts: Floats
    residuals: Floats
    variances: Floats
    left_out: Floats
    applied: Floats
    difference: Floats

    def __init__(self, filter: KalmanPlan, **fields: object) -> None:
        super().__init__(filter=filter, **fields)
        self.scratch(before=filter.track_width, trial=filter.track_width, difference=filter.size)
        by_reading = ("shown", "forecasts", "residuals", "variances", "left_out", "applied")
        self.scratch(**dict.fromkeys(by_reading, filter.readings))


@inline
def rival_of(own: GatePlan, state: Floats) -> Floats:
    """The rival track, as a state whose clock is not its own."""
    return state + (own.rival_at - HEADER)


@inline
def lineage_width(own: GatePlan) -> int:
    return JUMPED + 2 * own.filter.blocks
