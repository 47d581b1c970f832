"""How a filter whose signals have parts holds its covariance."""

from typing import Protocol

from streamest.kernels.kalman.plain import storage
from streamest.models.kalman.parts.components import Season
from streamest.models.kalman.parts.signal import Signals
from streamest.models.kalman.sensors import Reading
from streamest.models.state import Part, count

_MOST_FACTORED = 8  # states in a block without seasons. Up to here, factors are as fast.


class Described(Protocol):
    signals: Signals | None
    measured: list[Reading]

    @property
    def nonlinear(self) -> bool: ...


def is_plain(model: Described, size: int) -> bool:
    """Whether the covariance is held as it is, and not as factors."""
    if not model.signals or model.nonlinear or any(each.period for each in model.measured):
        return False
    return size > _MOST_FACTORED or bool(model.signals.of_kind(Season).any())


def start_parts(size: int, blocks: int) -> list[Part]:
    """What such an estimate holds after its unknowns."""
    return [
        part
        for block in range(blocks)
        for part in (
            count(f"plain.next_mirrored.{block}", size - 1),
            Part(f"plain.progress.{block}", storage.COVARIANCE - 1),
            Part(f"plain.covariance.{block}", size * storage.padded_size(size)),
            Part(f"plain.start.{block}", size * storage.VECTORS),
        )
    ]
