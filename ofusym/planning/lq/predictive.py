"""Predictive control of a linear-quadratic model whose actions have ranges.

A departure v from the optimal unbounded action costs v'Sv, whenever it is made. So the best departures that
keep the next few actions in range are the point of a polyhedron that is nearest to zero. The first is played.
"""

from typing import Any

import numpy as np

from ofusym.planning.laws import within
from ofusym.planning.lq.servo import Servo
from ofusym.runtime.jit import control_law, internal
from ofusym.runtime.polyhedron import HIGH, LOW, NORMAL, TOLERANCE, nearest, work_size
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller, at, copy, dot_in_order

# Actions times steps ahead. The search costs their cube, and holds their square on the stack.
_UNKNOWNS = 24
_ROUNDING = 1e-10  # of an action's size
# The data: these three, the actions' ranges, each unknown's feedback on (x, 1), then the polyhedron's rows.
_STATES, _ACTIONS, _COUNT, _RANGES = range(4)


def predictive(system: System, servo: Servo) -> Controller:
    (step, pushes, stiffness), law, limits = servo.step, servo.feedback, system.actions
    (n, m), ahead = pushes.shape, max(1, _UNKNOWNS // len(limits))
    scales = np.sqrt(stiffness.diagonal())
    root = np.linalg.inv(np.linalg.cholesky(stiffness / np.outer(scales, scales))).T / scales[:, None]
    # The state after k steps, from (x, 1) and from the unknowns.
    free, forced = np.eye(n + 1), np.zeros((n + 1, ahead * m))
    feedbacks, normals = [], []
    for k in range(ahead):
        own = root @ np.eye(m, ahead * m, k * m)
        feedbacks.append(law @ free)
        normals.append(law @ forced + own)
        free[:n], forced[:n] = step @ free + pushes @ feedbacks[-1], step @ forced + pushes @ normals[-1]
    ranges = np.column_stack([limits.low, limits.high])
    ends = np.where(system.unused_actions[:, None], [-np.inf, np.inf], ranges)
    sizes = np.abs(np.nan_to_num(ends, posinf=0, neginf=0)).max(axis=1) + np.abs(root).sum(axis=1)
    rows = np.column_stack(
        [np.tile(np.column_stack([ends, _ROUNDING * sizes]), (ahead, 1)), np.vstack(normals)]
    )
    data = np.concatenate([[n, m, ahead * m], ranges.ravel(), np.ravel(feedbacks), rows.ravel()])
    return Controller(ahead_within_ranges, data, m)


@internal
def _unbounded(feedback: Any, point: Any, d: int) -> float:
    total = feedback[d]
    for i in range(d):
        total += feedback[i] * point[i * LANES]
    return total


@internal
def _clipped_is_best(rows: Any, n: int, departures: Any, prices: Any) -> bool:
    """For one action, whose rows are triangular. Clipping it step by step fills the departures.

    They are the best if just the first few steps are clipped, and the price of each has the right sign.
    That is so whenever an actuator is too weak, and the search would then take longest.
    """
    width, clipped = NORMAL + n, 0
    for k in range(n):
        row = at(rows, k * width)
        value, departures[k] = dot_in_order(at(row, NORMAL), departures, k), 0.0
        shortfall = within(value, row[LOW], row[HIGH]) - value
        if abs(shortfall) > row[TOLERANCE]:
            if clipped < k:
                return False
            departures[k], clipped = shortfall / row[NORMAL + k], k + 1
    for k in range(clipped - 1, -1, -1):
        prices[k] = departures[k]
        for later in range(k + 1, clipped):
            prices[k] -= rows[later * width + NORMAL + k] * prices[later]
        if not prices[k] * departures[k] >= 0.0:
            return False
        prices[k] /= rows[k * width + NORMAL + k]
    return True


@control_law
def ahead_within_ranges(count: int, tile: Any, data: Any) -> None:
    d, m, n = int(data[_STATES]), int(data[_ACTIONS]), int(data[_COUNT])
    feedbacks, width = at(data, _RANGES + 2 * m), NORMAL + n
    given = at(feedbacks, n * (d + 1))
    memory = np.empty(n * width + n + work_size(n))
    rows, departures = at(memory, 0), at(memory, n * width)
    copy(rows, given, n * width)
    for lane in range(count):
        point, is_out = at(tile, lane), False
        for k in range(n):
            value, row = _unbounded(at(feedbacks, k * (d + 1)), point, d), at(rows, k * width)
            row[LOW], row[HIGH] = given[k * width + LOW] - value, given[k * width + HIGH] - value
            is_out |= row[LOW] > row[TOLERANCE] or row[HIGH] < -row[TOLERANCE]
        # Only rounding can make the search fail, and the action is then clipped.
        is_known = is_out and m == 1 and _clipped_is_best(rows, n, departures, at(departures, n))
        departs = is_known or (is_out and nearest(rows, n, n, departures, at(departures, n)))
        for j in range(m):
            value = _unbounded(at(feedbacks, j * (d + 1)), point, d)
            for k in range(m if departs else 0):
                value += rows[j * width + NORMAL + k] * departures[k]
            point[(d + j) * LANES] = within(value, data[_RANGES + 2 * j], data[_RANGES + 2 * j + 1])
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count
