"""Uniform grids on a box, and arrays on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.runtime.walls import PERIODIC


@dataclass(frozen=True, eq=False)
class Grid:
    """Nodes lie on both ends of an axis, except on the high end of a periodic one."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]
    ends: np.ndarray  # (axes, 2) wall codes; FREE where a step out of the box just stops at its edge
    is_cut: np.ndarray  # (axes, 2) whether the state space goes on beyond an end

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> np.ndarray:
        return self.high - self.low

    @cached_property
    def is_periodic(self) -> np.ndarray:
        return self.ends[:, 0] == PERIODIC

    @cached_property
    def cells(self) -> np.ndarray:
        return np.array(self.shape) - 1 + self.is_periodic

    @cached_property
    def step(self) -> np.ndarray:
        return self.width / self.cells

    @cached_property
    def axes(self) -> list[np.ndarray]:
        return [
            np.minimum(low + step * np.arange(count), high)
            for low, high, step, count in zip(self.low, self.high, self.step, self.shape, strict=True)
        ]

    @cached_property
    def nodes(self) -> np.ndarray:
        return lattice(self.axes)

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def reach(self) -> np.ndarray:
        """The box as (axes, 2), infinite at the ends that nothing lies beyond."""
        return np.where(self.is_cut, np.stack([self.low, self.high], 1), [-np.inf, np.inf])

    def points(self, *fractions: float) -> np.ndarray:
        """The lattice at the given fractions of each axis."""
        return self.low[:, None] + self.width[:, None] * lattice([np.array(fractions)] * len(self.shape))

    def nearest(self, point: np.ndarray) -> int:
        index = np.clip(np.rint((point - self.low) / self.step), 0, np.array(self.shape) - 1)
        return int(np.ravel_multi_index(tuple(index.astype(int)), self.shape))

    def contains(self, points: np.ndarray) -> np.ndarray:
        return ((points >= self.reach[:, :1]) & (points <= self.reach[:, 1:])).all(0)

    def marginals(self, values: np.ndarray) -> list[np.ndarray]:
        shaped, axes = values.reshape(self.shape), range(len(self.shape))
        return [shaped.sum(tuple(other for other in axes if other != axis)) for axis in axes]

    def resample(self, values: np.ndarray, axes: Sequence[np.ndarray], points: int) -> np.ndarray:
        """Rows of nodal values on another lattice, through `points` nodes along each axis; flat outside."""
        shaped = values.reshape(len(values), *self.shape)
        for axis, coordinates in enumerate(axes):
            index, weights = self.lagrange(axis, coordinates, points)
            if len(self.shape) == 1:
                return (shaped[:, index] * weights).sum(-1)
            shaped = along(dense(index, weights, self.shape[axis]), shaped, axis + 1)
        return shaped.reshape(len(values), math.prod(shaped.shape[1:]))

    def interpolate(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Nodal values at scattered points, by cubics."""
        stencils = [self.lagrange(axis, coordinates, 4) for axis, coordinates in enumerate(points)]
        shaped, total = values.reshape(self.shape), np.zeros(points.shape[1])
        for corner in np.ndindex((4,) * len(stencils)):
            index, weights = zip(
                *((i[:, j], w[:, j]) for (i, w), j in zip(stencils, corner, strict=True)), strict=True
            )
            total += shaped[index] * np.prod(weights, 0)
        return total

    def lagrange(self, axis: int, coordinates: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and weights that interpolate along one axis, one row for each coordinate."""
        count, offsets = self.shape[axis], np.arange(points)
        position = (coordinates - self.low[axis]) / self.step[axis]
        first = np.floor(position + 1 - points / 2)
        if not self.is_periodic[axis]:
            position, first = position.clip(0, count - 1), first.clip(0, count - points)
        gaps = (position - first)[:, None] - offsets
        weights = np.ones_like(gaps)
        for node in range(points):
            others = offsets[offsets != node]
            weights[:, node] = gaps[:, others].prod(1) / (node - others).prod()
        return (first.astype(int)[:, None] + offsets) % count, weights


def lattice(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Every combination of the coordinates, one column each, with the last axis fastest."""
    points = np.empty((len(axes), *map(len, axes)))
    for axis, coordinates in enumerate(axes):
        points[axis] = coordinates.reshape((-1,) + (1,) * (len(axes) - 1 - axis))
    return points.reshape(len(axes), math.prod(points.shape[1:]))


def dense(index: np.ndarray, weights: np.ndarray, columns: int) -> np.ndarray:
    """The matrix with the given entries in each row; repeated columns add up."""
    cells = index + columns * np.arange(len(index))[:, None]
    return np.bincount(cells.ravel(), weights.ravel(), len(index) * columns).reshape(-1, columns)


def along(matrix: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """Apply a matrix along one axis of an array."""
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    if after:
        product = matrix @ values.reshape(math.prod(before), values.shape[axis], math.prod(after))
    else:
        product = values.reshape(-1, values.shape[axis]) @ matrix.T
    return product.reshape(*before, len(matrix), *after)
