"""Reads and writes the means and covariances in many keys' states at once."""

from dataclasses import dataclass

import numpy as np

from streamest.kernels.kalman.plan import packed_size
from streamest.models.state import DamagedState, Layout

_SINGULAR = 4e-15  # a pivot, over its variance, that is only rounding


@dataclass(frozen=True)
class Moments:
    """One estimate of each key. The states fall into blocks that nothing couples."""

    mean: np.ndarray  # [keys, states]
    squares: np.ndarray  # [keys, blocks, size, size]: the covariance
    unknown: np.ndarray  # [keys, states]

    def rearranged(self, sources: np.ndarray, size: int) -> "Moments":
        """With the state of each number in `sources`, or an unknown one for -1, in new blocks."""
        block, place = np.divmod(sources.reshape(-1, size, 1), self.squares.shape[-1])
        squares = self.squares[:, block, place, place.swapaxes(1, 2)]
        squares = np.where(block == block.swapaxes(1, 2), squares, 0.0)
        return Moments(self.mean[:, sources], squares, self.unknown[:, sources] | (sources < 0))


def read_moments(states: np.ndarray, layout: Layout, prefix: str = "") -> Moments:
    """A state counts as unknown if any unknown direction has a share in it."""

    def part(name: str, size: int) -> np.ndarray:
        place = layout.places.get(prefix + name)
        if place is None or (place.size, place.repeats) != (size, 1):
            raise DamagedState(f"it is damaged: its part {prefix + name!r} does not fit its states")
        return states[:, place.indices()]

    keys, count = len(states), len(layout.labels["states"])
    blocks = sum(name.startswith("unknown_count.") for name in layout.places) or 1
    size = count // blocks
    mean, unit = part("mean", blocks * size), np.zeros((keys, blocks, size, size))
    columns, rows = np.tril_indices(size)
    unit[..., rows, columns] = part("factor", blocks * len(rows)).reshape(keys, blocks, len(rows))
    pivots = unit.diagonal(axis1=2, axis2=3).copy()
    unit[..., range(size), range(size)] = 1.0
    unknown = []
    for block in range(blocks):
        in_use = np.arange(size) < part(f"unknown_count.{block}", 1)
        directions = part(f"unknowns.{block}", size * size).reshape(keys, size, size)
        unknown.append(((directions != 0) & in_use[:, :, None]).any(axis=1))
    return Moments(mean, (unit * pivots[:, :, None]) @ unit.swapaxes(2, 3), np.hstack(unknown))


def write_moments(states: np.ndarray, layout: Layout, moments: Moments, prefix: str = "") -> None:
    def put(name: str, values: np.ndarray) -> None:
        place = layout.places[prefix + name]
        states[:, place.indices()] = values.reshape(len(states), place.size)

    keys, blocks, size, _ = moments.squares.shape
    unknown = moments.unknown.reshape(keys, blocks, size)
    put("mean", np.where(moments.unknown, 0.0, moments.mean))
    put("factor", _factors(np.where(unknown[..., None] | unknown[:, :, None], 0, moments.squares)))
    for block in range(blocks):
        first = np.argsort(~unknown[:, block], axis=1, kind="stable")
        put(f"unknown_count.{block}", unknown[:, block].sum(axis=1))
        put(f"unknowns.{block}", np.eye(size)[first] * unknown[:, block, None, :])


def _factors(squares: np.ndarray) -> np.ndarray:
    """The packed U D Uᵀ factor of each square, as in `kernels.kalman.factor`."""
    size, rest = squares.shape[-1], squares.copy()
    factors = np.empty((*squares.shape[:-2], packed_size(size)))
    for j in reversed(range(size)):
        pivot = rest[..., j, j, None]
        pivot = np.where(pivot > _SINGULAR * squares[..., j, j, None], pivot, 0.0)
        column = rest[..., :j, j] / np.where(pivot, pivot, np.inf)
        rest[..., :j, :j] -= column[..., None] * (column * pivot)[..., None, :]
        factors[..., packed_size(j) : packed_size(j + 1)] = np.concatenate([column, pivot], -1)
    return factors
