"""Reads and writes the means and covariances in many keys' states at once."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamest.kernels.kalman.plain import augmented, storage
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


def is_plain(layout: Layout) -> bool:
    """Whether covariances are held as `kernels.kalman.plain.storage` describes."""
    return "plain.covariance.0" in layout.places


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
    if is_plain(layout):
        means = part("mean", blocks * size).reshape(keys, blocks, size)
        triangles = part("factor", blocks * packed_size(size)).reshape(
            keys, blocks, packed_size(size)
        )
        each = [_read_plain(part, k, means[:, k], triangles[:, k]) for k in range(blocks)]
        mean, squares, vague = zip(*each, strict=True)
        return Moments(np.hstack(mean), np.stack(squares, axis=1), np.hstack(vague))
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


def _read_plain(
    part: Callable[[str, int], np.ndarray], block: int, mean: np.ndarray, packed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A block's mean, covariance and unknown states. What is not well determined is unknown."""
    (keys, size), height = mean.shape, storage.padded_size(mean.shape[1])
    P = part(f"plain.covariance.{block}", size * height).reshape(keys, size, height)[..., :size]
    vectors = part(f"plain.start.{block}", size * storage.VECTORS).reshape(
        keys, storage.VECTORS, size
    )
    in_use = np.arange(size) < part(f"unknown_count.{block}", 1)
    R = np.zeros((keys, size, size))
    R[(slice(None), *np.triu_indices(size))] = packed
    has_pivot = R.diagonal(axis1=1, axis2=2) != 0
    # Each row of B is a column of A R⁻¹, as in `augmented.separate`.
    B = part(f"unknowns.{block}", size * size).reshape(keys, size, size) * in_use[..., None]
    for j in range(size if in_use.any() else 0):
        B[:, j] /= np.where(has_pivot[:, j], R[:, j, j], 1.0)[:, None]
        B[:, j + 1 :] -= R[:, j, j + 1 :, None] * B[:, j, None]
    seen, unseen = B * has_pivot[..., None], B * ~has_pivot[..., None]
    reach = vectors[:, storage.REACH, None]
    sizes = np.abs(unseen) * reach
    is_rounding = (sizes > 0) & (sizes < augmented.UNSEEN * sizes.max(axis=2, keepdims=True))
    vague = np.square(seen * reach).sum(axis=1) > augmented.WELL_DETERMINED
    progress = part(f"plain.progress.{block}", storage.COVARIANCE - 1)
    vague &= progress[:, storage.HAS_PRIOR - 1, None] == 0
    return (
        mean + np.einsum("kj,kji->ki", vectors[:, storage.RIGHT_SIDE], seen),
        (P + P.swapaxes(1, 2)) / 2 + seen.swapaxes(1, 2) @ seen,
        vague | ((unseen != 0) & ~is_rounding).any(axis=1),
    )


def write_moments(states: np.ndarray, layout: Layout, moments: Moments, prefix: str = "") -> None:
    def put(name: str, values: np.ndarray) -> None:
        place = layout.places[prefix + name]
        states[:, place.indices()] = values.reshape(len(states), place.size)

    keys, blocks, size, _ = moments.squares.shape
    unknown = moments.unknown.reshape(keys, blocks, size)
    put("mean", np.where(moments.unknown, 0.0, moments.mean))
    squares = np.where(unknown[..., None] | unknown[:, :, None], 0, moments.squares)
    if is_plain(layout):
        padded = np.pad(squares, [(0, 0)] * 3 + [(0, storage.padded_size(size) - size)])
        for name, place in layout.places.items():
            if name == "factor" or name.startswith("plain."):
                states[:, place.indices()] = 0.0
        for block in range(blocks):
            put(f"plain.covariance.{block}", padded[:, block])
    else:
        put("factor", _factors(squares))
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
