"""Where a state that flows under a held action spends its wait for the next event.

Runge and Kutta's fourth-order rule follows the state and the chance that no event has come. Its stages are
the stations, and its weights times that chance are the expected times spent at them. The steps vary
continuously with the action, which a search for the best one needs.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, call, doubles

_MOST_STEPS = 2000
_FOREVER = 1e12  # times the box's own time scale: the wait where no event can come
_NUDGE = 1e-6  # of the box, for the probe that finds how fast things change


@inlined
def _evaluate(code: Any, tile: np.ndarray, point: np.ndarray, ends: np.ndarray, slope: np.ndarray) -> float:
    """Fills the drift, and gives the total rate. The flow stops at a wall."""
    address, theta, numbers, first_drift, first_rate, end = code
    for i in range(len(point)):
        point[i] = walls.after(int(ends[i, 2]), point[i], ends[i, 0], ends[i, 1])
        tile[i, 0] = point[i]
    call(address, 1, tile, theta, numbers)
    for i in range(len(point)):
        drift = tile[first_drift + i, 0]
        is_stopped = point[i] >= ends[i, 1] if drift > 0 else point[i] <= ends[i, 0]
        slope[i] = 0.0 if is_stopped and ends[i, 2] == walls.CLIPPED else drift
    total = 0.0
    for row in range(first_rate, end):
        total += max(tile[row, 0], 0.0)
    return total


@compiled
def _follow(
    code: Any,
    tile: np.ndarray,
    points: np.ndarray,
    ends: np.ndarray,
    limits: tuple[float, float, float],
    work: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fills `out` with a column for each station: its point, its time, its state. Gives how many it needs."""
    (stride, floor, forever), size, count = limits, len(ends), 0
    state, point, slope, first, mean = work[0], work[1], work[2], work[3], work[4]
    for column in range(points.shape[1]):
        for row in range(len(points)):
            tile[row, 0] = points[row, column]
        for i in range(size):
            state[i] = points[i, column]
        survival = 1.0
        for step in range(_MOST_STEPS):
            rate, speed = _evaluate(code, tile, state, ends, first), 0.0
            for i in range(size):
                speed += abs(first[i]) / ends[i, 3]
            is_last = step == _MOST_STEPS - 1 or not survival * speed > floor * (rate + speed + 1 / forever)
            length, stage_survival, lost = 0.0, survival, 0.0
            if not is_last:
                for i in range(size):
                    point[i] = state[i] + _NUDGE / speed * first[i]
                rise, bend = _evaluate(code, tile, point, ends, slope) - rate, 0.0
                for i in range(size):
                    bend += abs(slope[i] - first[i]) / ends[i, 3] if slope[i] else 0.0
                change = rate + 4 * speed + bend / _NUDGE + math.sqrt(abs(rise) * speed / _NUDGE)
                # What is seldom reached needs less care. Past 1, a stage's chance could turn negative.
                length = min(stride * survival**-0.2, 1.0) / change
            for i in range(size):
                point[i], slope[i], mean[i] = state[i], first[i], 0.0
            for stage in range(1 if is_last else 4):
                if stage:
                    ahead = length if stage == 3 else length / 2
                    stage_survival = max(survival - ahead * rate * stage_survival, 0.0)
                    for i in range(size):
                        point[i] = state[i] + ahead * slope[i]
                    rate = _evaluate(code, tile, point, ends, slope)
                weight = length / 3 if 0 < stage < 3 else length / 6
                time = survival / (rate + 1 / forever) if is_last else weight * stage_survival
                lost += time * rate
                for i in range(size):
                    mean[i] += weight * slope[i]
                if count < out.shape[1]:
                    out[0, count], out[1, count] = column, time
                    for i in range(size):
                        out[2 + i, count] = point[i]
                count += 1
            if is_last:
                break
            survival = max(survival - lost, 0.0)
            for i in range(size):
                state[i] += mean[i]
    return count


def stations(
    system: System, theta: np.ndarray, points: np.ndarray, widths: np.ndarray, pace: float, level: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each station: the column of `points` that it belongs to, the expected time there, and its state."""
    states, kernel = system.states, system.equations.kernel("drift", "rate")
    rows = kernel.blocks["drift"].row, kernel.blocks["rate"].row, kernel.rows
    code = kernel.address, doubles(theta), kernel.numbers, *rows
    kinds = np.where(states.walls == walls.MIRRORED, walls.CLIPPED, states.walls)
    ends = np.column_stack([states.low, states.high, kinds, widths])
    limits = 0.6**level * 0.8, max(1e-6 * 0.1**level, 1e-12), _FOREVER / pace
    tile, work = np.zeros((kernel.rows, LANES)), np.empty((5, len(states)))
    room, count = 0, int(80 / limits[0]) * points.shape[1]
    while count > room:
        out = np.empty((2 + len(states), room := count))
        count = _follow(code, tile, doubles(points), ends, limits, work, out)
    return out[0, :count].astype(int), out[1, :count], out[2:, :count]
