"""The coordinates in which the bias is fitted, and their mean and variance after a Gaussian step.

Each is a function of one state. An angle has two, so that the bias is periodic. For the diffusive equation
a coordinate levels off at a wall, so that the bias has no slope there, as reflection requires.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.boxes import States
from ofusym.runtime.jit import internal, kernel
from ofusym.runtime.tiles import LANES, at, evaluate

PLAIN, CLIPPED, MIRRORED, SINE, VERSINE, LEVELLED = range(6)
# An axis. The anchor is an angle's origin, or the width of the layer in which a coordinate levels off.
KIND, LOW, HIGH, ANCHOR, AXIS = range(5)
# The rows of `expect`. The lean is half the derivative of the coordinate's variance in the state's mean.
MEAN, VARIANCE, VALUE, SLOPE, SPREAD, LEAN, ROWS = range(7)
_FAR = 7.0  # deviations, from where a wall is met once in 1e12 steps
_LAYER = 0.5  # of the state's spread
_LEAST_VERSINE = 0.3  # of the sine's unit, or its square would be a steep quartic


@internal
def _meet(point: Any, wall: float, side: float, folds: float) -> None:
    """Add what a wall does to a Gaussian. It folds an overshoot back once if it clips, or twice."""
    deviation = math.sqrt(point[VARIANCE * LANES])
    gap = side * (point[MEAN * LANES] - wall)
    if not gap < _FAR * deviation:
        return
    if gap <= -_FAR * deviation:
        point[VALUE * LANES] -= side * folds * gap
        point[SLOPE * LANES] -= folds
        point[SPREAD * LANES] -= (2.0 - folds) * point[VARIANCE * LANES]
        return
    u = gap / deviation
    tail, density = 0.5 * math.erfc(u * math.sqrt(0.5)), math.exp(-0.5 * u * u) / math.sqrt(2.0 * math.pi)
    overshoot = density - u * tail
    shift, clipped = folds * overshoot, (2.0 - folds) * (tail - u * overshoot)
    point[VALUE * LANES] += side * shift * deviation
    point[SLOPE * LANES] -= folds * tail
    point[SPREAD * LANES] -= (clipped + shift * (2.0 * u + shift)) * point[VARIANCE * LANES]
    lean = u + (2.0 - folds) * overshoot - (u + shift) * (1.0 - folds * tail)
    point[LEAN * LANES] += side * lean * deviation


@kernel
def expect(count: int, tile: Any, axis: Any, unused: Any) -> None:
    kind, low, high, anchor = axis[KIND], axis[LOW], axis[HIGH], axis[ANCHOR]
    for lane in range(count):
        mean, variance = tile[MEAN * LANES + lane], tile[VARIANCE * LANES + lane]
        value, slope = mean, 1.0
        if kind == LEVELLED:
            weight = 1.0 / (1.0 + math.exp((low - high) / anchor))
            below, above = weight * math.exp((low - mean) / anchor), weight * math.exp((mean - high) / anchor)
            value, slope = mean + (below - above) * (anchor + 0.5 * variance / anchor), 1.0 - below - above
        elif kind >= SINE:
            turn = 2.0 * math.pi / (high - low)
            angle, decay = turn * (mean - anchor), math.exp(-0.5 * turn * turn * variance)
            sine, cosine = decay * math.sin(angle), decay * math.cos(angle)
            value = sine / turn if kind == SINE else (1.0 - cosine) / turn
            slope = cosine if kind == SINE else sine
        tile[VALUE * LANES + lane], tile[SLOPE * LANES + lane] = value, slope
        tile[SPREAD * LANES + lane], tile[LEAN * LANES + lane] = slope * slope * variance, 0.0
        if kind < SINE:
            _meet(at(tile, lane), low, 1.0, kind)
            _meet(at(tile, lane), high, -1.0, kind)


@dataclass(frozen=True, eq=False)
class Chart:
    """A coordinate is (its function of the state - centre)/unit. Points are columns."""

    states: np.ndarray  # of each coordinate
    axes: np.ndarray
    centre: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, box: States, used: np.ndarray, is_diffusive: bool, centre: Any, spread: Any) -> "Chart":
        rows = []
        for k in np.flatnonzero(used).tolist():
            ends, wall = (box.low[k], box.high[k]), box.walls[k]
            if wall == walls.PERIODIC:
                radius = (box.high[k] - box.low[k]) / (2 * math.pi)
                unit = min(spread[k], radius * math.sqrt(0.5))
                rows.append((k, SINE, *ends, centre[k], 0.0, unit))
                rows.append((k, VERSINE, *ends, centre[k], 0.0, max(unit / radius, _LEAST_VERSINE) * unit))
                continue
            kind = {walls.FREE: PLAIN, walls.CLIPPED: CLIPPED, walls.MIRRORED: MIRRORED}[wall]
            kind = LEVELLED if is_diffusive and kind != PLAIN else kind
            rows.append((k, kind, *ends, _LAYER * spread[k], centre[k], spread[k]))
        table = np.array(rows)
        return cls(table[:, 0].astype(np.int64), table[:, 1 : 1 + AXIS].copy(), *table[:, -2:].T.copy())

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def is_plain(self) -> bool:
        return bool((self.axes[:, KIND] == PLAIN).all())

    def __call__(self, states: np.ndarray) -> np.ndarray:
        values = states[self.states]
        for i in np.flatnonzero(self.axes[:, KIND] >= SINE):
            values[i] = self._expected(i, values[i], 0.0)[0]
        return (values - self.centre[:, None]) / self.unit[:, None]

    def after(self, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coordinates' means, their slopes in the states' means, and their variances."""
        values, spreads, unit = means[self.states], variances[self.states], self.unit[:, None]
        slopes = np.ones((len(self), 1))
        if not self.is_plain:
            slopes, spreads = np.ones_like(values), np.broadcast_to(spreads, values.shape).copy()
            for i in np.flatnonzero(self.axes[:, KIND] != PLAIN):
                values[i], slopes[i], spreads[i], _ = self._expected(i, values[i], spreads[i])
        return (values - self.centre[:, None]) / unit, slopes / unit, np.maximum(spreads, 0.0) / unit**2

    def _expected(self, i: Any, means: np.ndarray, variances: Any) -> np.ndarray:
        given = np.empty((VALUE, len(means)))
        given[MEAN], given[VARIANCE] = means, variances
        return evaluate(expect, ROWS - VALUE, [given], self.axes[i], self.axes[i])

    def along(self, slopes: np.ndarray) -> np.ndarray:
        """Gradients in the states, one a row, as gradients in the coordinates at the centre."""
        return slopes[..., self.states] * self.unit * (self.axes[:, KIND] != VERSINE)
