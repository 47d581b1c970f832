"""Where a plain estimate keeps what.

The state of a block is a + A δ + an error of covariance P, and what is known of the start δ is
R δ = z + standard normal errors. So P is the covariance given δ. The mean's place holds a, the
unknowns' holds A, and the factor's holds the upper triangle R, packed by row. The rest follows.
"""

from streamest.kernels.kalman.factor import padded
from streamest.kernels.kalman.plan import KalmanPlan
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats
from streamest.kernels.runtime.simd import LANES

(
    NEXT_MIRRORED,  # the column of P that the next prediction copies to its row
    READINGS_SINCE,  # the last attempt to fold δ into P
    HAS_PRIOR,  # then everything is reported, however vague
    COVARIANCE,  # P, whole, with each column padded to whole lanes
) = range(4)

# After P come these vectors. A state's reach is how far one unit of it moves a reading, in
# deviations of that reading. For a regressor, that goes by how far its values lie from the first.
RIGHT_SIDE, REACH, FIRST_WEIGHT, WEIGHT_RANGE, VECTORS = range(5)


def padded_size(size: int) -> int:
    """`padded`, for Python."""
    return -(-size // LANES) * LANES


@inline
def record_width(size: int) -> int:
    return COVARIANCE + size * (padded(size) + VECTORS)


@inline
def record_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return estimate + (plan.plain_at + block * record_width(plan.size))


@inline
def covariance_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return record_of(plan, estimate, block) + COVARIANCE


@inline
def vector_of(plan: KalmanPlan, estimate: Floats, block: int, which: int) -> Floats:
    return covariance_of(plan, estimate, block) + plan.size * (padded(plan.size) + which)


@inline
def row_of(R: Floats, j: int, size: int) -> Floats:
    """Row j of R, to be indexed from j on."""
    return R + (j * size - (j * (j + 1) >> 1))
