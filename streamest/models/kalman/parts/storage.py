"""How a filter whose signals have parts holds its covariance."""

from streamest.models.kalman.description import Description
from streamest.models.state import Part


def is_plain(model: Description, size: int) -> bool:
    """Whether the covariance is held as it is, and not as factors."""
    return False


def start_parts(size: int, blocks: int) -> list[Part]:
    """What such an estimate holds after its unknowns."""
    return []
