"""The motions that a job can name."""

from streamest.models.kalman.motions import polynomial
from streamest.models.kalman.motions.base import Motion

MOTIONS: dict[str, Motion] = {
    "level": polynomial.Level(),
    "constant_velocity": polynomial.ConstantVelocity(),
    "constant_acceleration": polynomial.ConstantAcceleration(),
}
