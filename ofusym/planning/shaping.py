"""A known quadratic part of the bias, W = B + D, so that the grid need hold only D.

G B is then added to the reward in closed form. B goes on beyond the box, where D is flat, so an
unstable flow out of a corner meets a rising cost in place of a wall that would hold it for free.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ofusym.planning.structs import Quadratic, Setup
from ofusym.runtime.jit import Routine
from ofusym.runtime.structs import DOUBLES, INTEGER
from ofusym.runtime.tiles import LANES, at, doubles


@dataclass(frozen=True, eq=False)
class Shape:
    """B(x) = slope.(x - centre) - (x - centre)'curvature(x - centre)."""

    centre: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self.centre[:, None]
        return self.slope @ offsets - (offsets * (self.curvature @ offsets)).sum(0)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        return self.slope[:, None] - 2 * self.curvature @ (points - self.centre[:, None])

    def rows(self) -> np.ndarray:
        return np.column_stack([self.centre, self.slope, self.curvature])

    def struct(self, noise_axis: np.ndarray, noise_draw: np.ndarray) -> Quadratic:
        weights = self.curvature[np.ix_(noise_axis, noise_axis)] * (noise_draw[:, None] == noise_draw)
        parts = {name: doubles(part) for name, part in vars(self).items()}
        return Quadratic(add=add.address, weights=doubles(weights), **parts)


def _add(count: int, tile: Any, setup: Any) -> None:
    d, value, shape = setup.states, at(tile, setup.value * LANES), setup.shape
    drift, eps = at(tile, (d + setup.actions) * LANES), setup.eps
    for i in range(d):
        slope = shape.slope[i]
        for lane in range(count):
            value[lane] += slope * drift[i * LANES + lane]
        for j in range(d):
            centre, curvature = shape.centre[j], shape.curvature[i * d + j]
            for lane in range(count):
                span = 2.0 * (tile[j * LANES + lane] - centre) + eps * drift[j * LANES + lane]
                value[lane] -= curvature * drift[i * LANES + lane] * span
    entries, noise = setup.entries, at(drift, d * LANES)
    for pair in range(entries * entries):
        weight = shape.weights[pair]
        left, right = at(noise, pair // entries * LANES), at(noise, pair % entries * LANES)
        for lane in range(count):
            value[lane] -= weight * left[lane] * right[lane]


add = Routine(_add, INTEGER, DOUBLES, Setup.type)
