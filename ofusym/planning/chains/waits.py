"""Where a state that flows under a held action spends its wait for the next event.

Runge and Kutta's fourth-order rule follows the state and the hazard. Each step has two stations, with the
expected time at each: Gauss's rule, weighted by the chance that no event has come. All of this varies
continuously with the action, which a search for the best one needs.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.jit import compiled, inlined
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, call, doubles

_MOST_STEPS = 2000  # only a state that goes round and round takes so many, and its stations then repeat
_FOREVER = 1e12  # times the box's own time scale: the wait where no event can come
_NUDGE = 1e-6  # of the box, for the probe that finds how fast things change
_LONGEST = 1.25  # time constants in a step; past 1.29, a stage would overshoot the end of a decay
_LOW, _HIGH, _WALL, _WIDTH = range(4)
# Rows of work. Each has an entry for every state, and then one for the hazard.
_STATE, _SLOPE, _BEFORE, _FIRST, _POINT, _STAGE, _MEAN, _SCALE, _ROWS = range(9)


@inlined
def _walled(ends: np.ndarray, i: int, x: float) -> float:
    return walls.after(int(ends[i, _WALL]), x, ends[i, _LOW], ends[i, _HIGH])


@inlined
def _evaluate(
    code: Any, tile: np.ndarray, ends: np.ndarray, work: np.ndarray, point: int, slope: int
) -> None:
    """Fills one row with the drift and the total rate at another. The flow stops at a wall."""
    address, theta, numbers, first_drift, first_rate, end = code
    for i in range(len(ends)):
        tile[i, 0] = _walled(ends, i, work[point, i])
    call(address, 1, tile, theta, numbers)
    for i in range(len(ends)):
        drift = tile[first_drift + i, 0]
        is_stopped = tile[i, 0] >= ends[i, _HIGH] if drift > 0 else tile[i, 0] <= ends[i, _LOW]
        work[slope, i] = 0.0 if is_stopped and ends[i, _WALL] == walls.CLIPPED else drift
    total = 0.0
    for row in range(first_rate, end):
        total += max(tile[row, 0], 0.0)
    work[slope, len(ends)] = total


@inlined
def _ahead(work: np.ndarray, slope: int, time: float) -> None:
    for i in range(work.shape[1]):
        work[_POINT, i] = work[_STATE, i] + time * work[slope, i]


@inlined
def _probe(code: Any, tile: np.ndarray, ends: np.ndarray, work: np.ndarray) -> tuple[float, float, float]:
    """In unit time: the move over its scale, the relative change in the drift, and the change in the rate."""
    size, speed, bend = len(ends), 0.0, 0.0
    for i in range(size):
        speed += abs(work[_SLOPE, i]) / work[_SCALE, i]
    if not speed > 0:
        return 0.0, 0.0, 0.0
    _ahead(work, _SLOPE, _NUDGE / speed)
    _evaluate(code, tile, ends, work, _POINT, _STAGE)
    for i in range(size):
        bend += abs(work[_STAGE, i] - work[_SLOPE, i]) / work[_SCALE, i] if work[_STAGE, i] else 0.0
    return speed, bend / _NUDGE, abs(work[_STAGE, size] - work[_SLOPE, size]) * speed / _NUDGE


@inlined
def _step(code: Any, tile: np.ndarray, ends: np.ndarray, work: np.ndarray, length: float) -> None:
    """Moves the state and its slope on, and keeps what they were."""
    for i in range(work.shape[1]):
        work[_BEFORE, i] = work[_STATE, i]
        work[_FIRST, i] = work[_STAGE, i] = work[_MEAN, i] = work[_SLOPE, i]
    for stage in range(3):
        _ahead(work, _STAGE, length if stage == 2 else length / 2)
        _evaluate(code, tile, ends, work, _POINT, _STAGE)
        for i in range(work.shape[1]):
            work[_MEAN, i] += work[_STAGE, i] * (1.0 if stage == 2 else 2.0)
    for i in range(work.shape[1]):
        work[_STATE, i] += length / 6 * work[_MEAN, i]
        if i < len(ends) and ends[i, _WALL] == walls.CLIPPED:
            work[_STATE, i] = _walled(ends, i, work[_STATE, i])
        if i < len(ends) and ends[i, _WALL] != walls.PERIODIC:  # beyond the box, steps may grow
            work[_SCALE, i] = max(work[_SCALE, i], abs(work[_STATE, i] - work[_BEFORE, i]) * 8)
    _evaluate(code, tile, ends, work, _STATE, _SLOPE)


@inlined
def _between(work: np.ndarray, length: float, u: float) -> None:
    """Hermite's cubic, at a share of the last step."""
    for i in range(work.shape[1]):
        move = work[_STATE, i] - work[_BEFORE, i]
        bow = (1 - u) * (length * work[_FIRST, i] - move) - u * (length * work[_SLOPE, i] - move)
        work[_POINT, i] = work[_BEFORE, i] + u * move + u * (1 - u) * bow


@inlined
def _gauss(k: float) -> tuple[tuple[float, float], tuple[float, float]]:
    """Two points and their weights, for integrals over [0, 1] of a function times exp(-k*u)."""
    if k < 0.02:  # the closed forms of the moments would cancel
        total, mean = 1 - k / 2 + k**2 / 6 - k**3 / 24 + k**4 / 120, 0.5 - k / 12 + k**3 / 720
        variance, third = 1 / 12 - k**2 / 240, k / 120
    else:
        r = 1 / math.expm1(min(k, 700.0))
        total, mean = 1 / (k * (1 + r)), 1 / k - r
        variance, third = 1 / k**2 - r * (1 + r), 2 / k**3 - r * (1 + r) * (1 + 2 * r)
    shift = third / (2 * variance)
    reach = math.sqrt(variance + shift**2)
    lean = total * shift / (2 * reach)
    return (mean + shift - reach, total / 2 + lean), (mean + shift + reach, total / 2 - lean)


@inlined
def _put(ends: np.ndarray, work: np.ndarray, out: np.ndarray, count: int, column: int, time: float) -> int:
    if count < out.shape[1]:
        out[0, count], out[1, count] = column, time
        for i in range(len(ends)):
            out[2 + i, count] = _walled(ends, i, work[_POINT, i])
    return count + 1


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
    for column in range(points.shape[1]):
        for row in range(len(points)):
            tile[row, 0] = points[row, column]
        for i in range(size):
            work[_STATE, i], work[_SCALE, i] = points[i, column], ends[i, _WIDTH]
        work[_STATE, size], moving, most = 0.0, 1.0, 0.0
        _evaluate(code, tile, ends, work, _STATE, _SLOPE)
        for _ in range(_MOST_STEPS):
            survival, rate = math.exp(-work[_STATE, size]), work[_SLOPE, size] + 1 / forever
            speed, bend, rise = _probe(code, tile, ends, work)
            change = rate / 3 + 4 * speed + bend + 2 * math.sqrt(rise)
            # The chance that the state moves much further. As it nears the floor, the wait is left to end
            # where it is, a share at a time.
            stake = survival * (speed + rise / rate) / (rate + speed + rise / rate)
            share = min(moving, stake / floor - 1) if stake > floor else 0.0
            if share < moving:
                _ahead(work, _SLOPE, 1 / (rate + speed + 1.01 * bend + rise / rate))
                count = _put(ends, work, out, count, column, (moving - share) * survival / rate)
            if not (moving := share):
                break
            # What is seldom reached needs less care. A finer stride must still shorten every step.
            most = max(most, stake)
            length = min(stride * (most / stake) ** 0.2, _LONGEST * math.sqrt(stride)) / change
            _step(code, tile, ends, work, length)
            hazard = work[_STATE, size] - work[_BEFORE, size]
            for u, weight in _gauss(hazard):
                _between(work, length, u)
                time = moving * length * weight * math.exp(hazard * u - work[_POINT, size])
                count = _put(ends, work, out, count, column, time)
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
    # The floor falls as fast as the rule's own error does.
    limits = 0.6**level, max(3e-5 * 0.1**level, 1e-12), _FOREVER / pace
    tile, work = np.zeros((kernel.rows, LANES)), np.zeros((_ROWS, len(states) + 1))
    room, count = 0, int(60 / limits[0]) * points.shape[1]
    while count > room:
        out = np.empty((2 + len(states), room := count))
        count = _follow(code, tile, doubles(points), ends, limits, work, out)
    return out[0, :count].astype(int), out[1, :count], out[2:, :count]
