"""Uniform grids on a box, and arrays on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from ofusym.runtime.walls import FREE, PERIODIC


@dataclass(frozen=True, eq=False)
class Grid:
    """A wall has a node on it. Any other end, a seam included, lies half a step beyond the last node."""

    box: np.ndarray  # (axes, 2), like the next two
    ends: np.ndarray  # wall codes; FREE where a step out of the box just stops at its edge
    is_cut: np.ndarray  # whether the state space goes on beyond an end
    shape: tuple[int, ...]
    # By axis, every value that the state takes in the box. They are the nodes, whatever shape is asked for.
    exact: Mapping[int, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shape = (len(self.exact[k]) if k in self.exact else count for k, count in enumerate(self.shape))
        object.__setattr__(self, "shape", tuple(shape))

    @cached_property
    def is_exact(self) -> np.ndarray:
        return np.array([k in self.exact for k in range(len(self.shape))])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def width(self) -> np.ndarray:
        return self.box[:, 1] - self.box[:, 0]

    @cached_property
    def centre(self) -> np.ndarray:
        return self.box[:, 0] + self.width / 2

    @cached_property
    def is_periodic(self) -> np.ndarray:
        return self.ends[:, 0] == PERIODIC

    @cached_property
    def is_wall(self) -> np.ndarray:
        return (self.ends != FREE) & (self.ends != PERIODIC)

    @cached_property
    def cells(self) -> np.ndarray:
        """The number of intervals between nodes."""
        return np.array(self.shape) - 1 + self.is_periodic

    @cached_property
    def step(self) -> np.ndarray:
        return self.width / (self.cells + (self.ends == FREE).sum(1) / 2)

    @cached_property
    def origin(self) -> np.ndarray:
        return self.box[:, 0] + ((self.ends[:, 0] == FREE) | self.is_periodic) * self.step / 2

    @cached_property
    def axes(self) -> list[np.ndarray]:
        parts = zip(self.origin, self.step, self.shape, self.box[:, 1], strict=True)
        even = [np.minimum(origin + step * np.arange(count), end) for origin, step, count, end in parts]
        return [self.exact.get(k, nodes) for k, nodes in enumerate(even)]

    @property
    def extent(self) -> np.ndarray:
        """The box as users see it: an exact axis runs from its first value to its last."""
        return np.array(
            [self.exact[k][[0, -1]] if k in self.exact else ends for k, ends in enumerate(self.box)]
        )

    @cached_property
    def nodes(self) -> np.ndarray:
        return lattice(self.axes)

    def points(self, *fractions: float) -> np.ndarray:
        """The lattice at the given fractions of each axis."""
        return self.box[:, :1] + self.width[:, None] * _fractions(fractions, len(self.shape))

    def nearest(self, point: np.ndarray) -> int:
        node = 0
        for position, count in zip(((point - self.origin) / self.step).tolist(), self.shape, strict=True):
            node = node * count + round(min(max(position, 0), count - 1))
        return node

    def rim(self, depth: np.ndarray | int = 0) -> np.ndarray:
        """Whether each node is within `depth` steps of the last one at a cut end."""
        index = np.indices(self.shape).reshape(len(self.shape), -1).T
        is_low, is_high = index <= depth, index >= np.array(self.shape) - 1 - depth
        return ((is_low & self.is_cut[:, 0]) | (is_high & self.is_cut[:, 1])).any(1)

    def along_walls(self, points: np.ndarray) -> np.ndarray:
        """An order of the points that runs parallel to the nearest wall, and then away from it."""
        distances = np.abs(points[:, None] - self.box[..., None]) / self.width[:, None, None]
        distances = distances[self.is_wall]
        return np.lexsort([distances.min(0), distances.argmin(0)])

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
        position = (coordinates - self.origin[axis]) / self.step[axis]
        if axis in self.exact:
            nearest = (
                np.rint(position) % count if self.is_periodic[axis] else np.rint(position).clip(0, count - 1)
            )
            return np.repeat(nearest.astype(int)[:, None], points, 1), np.tile(
                offsets == 0, (len(position), 1)
            ) * 1.0
        first = np.floor(position + 1 - points / 2)
        if not self.is_periodic[axis]:
            position, first = position.clip(0, count - 1), first.clip(0, count - points)
        weights = np.vander(position - first, points) @ _basis(points)
        return (first.astype(int)[:, None] + offsets) % count, weights


@cache
def _basis(points: int) -> np.ndarray:
    return np.linalg.inv(np.vander(np.arange(float(points))))


@cache
def _fractions(fractions: tuple[float, ...], dimension: int) -> np.ndarray:
    return lattice([np.array(fractions)] * dimension)


def widened(box: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    """Each end moved out by a share of the width."""
    return box + np.diff(box) * [-1, 1] * share


def around(point: np.ndarray, width: np.ndarray) -> np.ndarray:
    return point[:, None] + np.outer(width, [-0.5, 0.5])


def hull(*boxes: np.ndarray) -> np.ndarray:
    return np.stack([np.min(boxes, 0)[:, 0], np.max(boxes, 0)[:, 1]], 1)


def holds(box: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.asarray(((points >= box[:, :1]) & (points <= box[:, 1:])).all(0))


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
