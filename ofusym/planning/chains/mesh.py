"""Nodes on a box, exact along some axes and interpolated along the others.

Beyond a cut end, W is its value at the edge less a toll, so that leaving the box never pays.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.grid.mesh import lattice
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.system import States
from ofusym.runtime.tiles import doubles
from ofusym.runtime.walls import PERIODIC

CUBIC, LINEAR = 4, 2  # nodes of a stencil
_ORIGIN, _PER_UNIT, _NODES, _POINTS, _WRAPS, _TOLL = range(6)


def limits(states: States, is_exact: np.ndarray) -> np.ndarray:
    """The least and the most that each state can be."""
    ends = np.column_stack([states.low, states.high])
    for k, own in enumerate(states.lattices):
        if own and is_exact[k]:
            ends[k] = own.value(np.array([own.first, own.last]))
            if states.walls[k] == PERIODIC:
                ends[k, 1] = ends[k, 0] + states.high[k] - states.low[k] - own.spacing
    return ends


@dataclass(frozen=True, eq=False)
class Mesh:
    states: States
    box: np.ndarray
    shape: tuple[int, ...]
    is_exact: np.ndarray
    # What the model is like in the box.
    tolls: np.ndarray  # for each unit beyond it
    pace: float = 1.0  # about how often the state could cross it in unit time
    worst: float = 0.0  # reward
    spread: float = 1.0  # of the reward
    order: int = CUBIC

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def width(self) -> np.ndarray:
        """An axis of one point is given a nominal one."""
        low, high = self.box.T
        return np.where(low < high, high - low, np.maximum(np.abs(low), 1.0))

    @cached_property
    def wraps(self) -> np.ndarray:
        return self.states.walls == PERIODIC

    @cached_property
    def cells(self) -> np.ndarray:
        """A real circle's last cell ends at its first node."""
        return np.array(self.shape, int) - 1 + (self.wraps & ~self.is_exact)

    @cached_property
    def step(self) -> np.ndarray:
        return self.width / np.maximum(self.cells, 1)

    @cached_property
    def is_cut(self) -> np.ndarray:
        """For each end of each axis, whether the state could go further."""
        return np.abs(self.box - limits(self.states, self.is_exact)) > 1e-6 * self.step[:, None]

    @cached_property
    def axes(self) -> list[np.ndarray]:
        axes = []
        for k, own in enumerate(self.states.lattices):
            values = np.linspace(self.box[k, 0], self.box[k, 1], self.cells[k] + 1)[: self.shape[k]]
            axes.append(own.nearest(values) if own and self.is_exact[k] else values)
        return axes

    @cached_property
    def nodes(self) -> np.ndarray:
        return lattice(self.axes)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        index = np.zeros(points.shape[1], int)
        for k, count in enumerate(self.shape):
            position = np.rint((points[k] - self.box[k, 0]) / self.step[k])
            position = position % count if self.wraps[k] else position.clip(0, count - 1)
            index = index * count + position.astype(int)
        return index

    def marginals(self, mass: np.ndarray) -> list[np.ndarray]:
        shaped, axes = mass.reshape(self.shape), range(len(self.shape))
        return [shaped.sum(tuple(other for other in axes if other != axis)) for axis in axes]

    def holds(self, points: np.ndarray, rims: np.ndarray | float = 0.0) -> np.ndarray:
        """Whether each is inside, by a share of the width at each cut end."""
        inner = np.where(self.is_cut, self.box + np.outer(self.width, [1, -1]) * rims, [-np.inf, np.inf])
        return np.asarray(((inner[:, :1] <= points) & (points <= inner[:, 1:])).all(axis=0))

    @cached_property
    def _layout(self) -> np.ndarray:
        points = np.where(self.is_exact, 1, self.order)
        return np.column_stack([self.box[:, 0], 1 / self.step, self.shape, points, self.wraps, self.tolls])

    @cached_property
    def _stencil_size(self) -> int:
        return self.order ** int((~self.is_exact).sum())

    def _scratch(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(self._stencil_size, np.int64), np.empty(self._stencil_size)

    def read(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """W at some points, from its values at the nodes."""
        out = np.empty(points.shape[1])
        _read(self._layout, doubles(points), *self._scratch(), values, out)
        return out

    def rows(
        self, own: np.ndarray, owners: np.ndarray, rates: np.ndarray, targets: np.ndarray, discount: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Of the matrix `discount - generator`, for branches from the nodes `own`.

        Gives the entries, their columns, each row's number of them, and the rate at which each pays tolls.
        """
        room = len(own) + min(len(owners) * self._stencil_size, len(own) * self.size)
        out = np.empty(room), np.empty(room, np.int32), np.empty(len(own), np.int32), np.zeros(len(own))
        branches, places = (owners, rates, doubles(targets)), np.zeros(self.size, np.int32)
        count = _assemble(self._layout, *branches, *self._scratch(), own, discount, places, *out)
        return out[0][:count], out[1][:count], out[2], out[3]


@inlined
def _stencil(
    layout: np.ndarray, points: np.ndarray, column: int, nodes: np.ndarray, weights: np.ndarray
) -> tuple[int, float]:
    """Fills the nodes and the weights that give W at one point. Returns their number, and the toll."""
    nodes[0], weights[0] = 0, 1.0
    count, toll = 1, 0.0
    for k in range(len(layout)):
        size, width, wraps = int(layout[k, _NODES]), int(layout[k, _POINTS]), layout[k, _WRAPS] > 0
        t = (points[k, column] - layout[k, _ORIGIN]) * layout[k, _PER_UNIT]
        if wraps:
            t = t - size * np.floor(t / size) if abs(t) < 1e15 else 0.0
        elif not 0.0 <= t <= size - 1:
            edge = size - 1.0 if t > 0 else 0.0
            toll, t = toll + abs(t - edge) * layout[k, _TOLL] / layout[k, _PER_UNIT], edge
        first = int(np.floor(t + 1 - width / 2))
        first = first if wraps else max(min(first, size - width), 0)
        for j in range(width - 1, -1, -1):
            weight, node = 1.0, (first + j) % size if wraps else first + j
            u = t - first
            if width == LINEAR:
                weight = u if j else 1 - u
            elif width == CUBIC:
                weight = (u - 2) * (u - 3) if j < 2 else u * (u - 1)
                weight *= (
                    (1 - u) / 6 if j == 0 else u / 2 if j == 1 else (3 - u) / 2 if j == 2 else (u - 2) / 6
                )
            for i in range(count):
                nodes[j * count + i], weights[j * count + i] = nodes[i] * size + node, weights[i] * weight
        count *= width
    return count, toll


@compiled
def _read(
    layout: np.ndarray,
    points: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    for column in range(len(out)):
        count, toll = _stencil(layout, points, column, nodes, weights)
        total = -toll
        for i in range(count):
            total += weights[i] * values[nodes[i]]
        out[column] = total


@compiled
def _assemble(
    layout: np.ndarray,
    owners: np.ndarray,
    rates: np.ndarray,
    targets: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    discount: float,
    places: np.ndarray,
    entries: np.ndarray,
    columns: np.ndarray,
    lengths: np.ndarray,
    tolls: np.ndarray,
) -> int:
    """Each row starts with its diagonal. `places` holds where each column was last put."""
    end = branch = 0
    for row in range(len(own)):
        start, end = end, end + 1
        entries[start], columns[start] = discount, own[row]
        while branch < len(owners) and owners[branch] == row:
            count, toll = _stencil(layout, targets, branch, nodes, weights)
            tolls[row] += rates[branch] * toll
            for i in range(count):
                node, rate = nodes[i], rates[branch] * weights[i]
                if node != own[row] and rate != 0.0:
                    if places[node] <= start:
                        places[node], entries[end], columns[end] = end, 0.0, node
                        end += 1
                    entries[places[node]] -= rate
                    entries[start] += rate
            branch += 1
        lengths[row] = end - start
    return end
