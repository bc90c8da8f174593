"""Control laws that read a policy from tables.

Between nodes a law interpolates, unless the actions there differ by a jump, when it takes the nearest.
A point outside one table goes on to the next. Outside the last, an action keeps its value at the edge,
plus a linear term if it is unbounded.
"""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import control_law, inlined
from ofusym.runtime.tiles import LANES, at

# A table: these three, a record for each axis and for each action, then the actions node by node.
NEXT, STATES, ACTIONS, RECORDS = range(4)
ORIGIN, PER_UNIT, CELLS, TURN, IS_EXACT, AXIS = range(6)  # TURN is the period in cells, or 0
LOW, HIGH, JUMP, SLOPES = range(4)  # and a slope per cell for each axis


def table(axes: np.ndarray, bounds: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """From a row for each axis, one for each action's record, and one for each action's values."""
    return np.concatenate([[0, len(axes), len(actions)], axes.ravel(), bounds.ravel(), actions.T.ravel()])


@inlined
def within(x: float, low: float, high: float) -> float:
    return select(x > high, high, select(x > low, x, low))


@inlined
def _position(axis: Any, x: float) -> float:
    t = (x - axis[ORIGIN]) * axis[PER_UNIT]
    t = select(axis[IS_EXACT] > 0.0, np.rint(t), t)
    if axis[TURN] > 0.0 and not 0.0 <= t <= axis[CELLS]:
        t -= axis[TURN] * np.floor((t - 0.5 * axis[CELLS]) / axis[TURN] + 0.5)
    return t


@control_law
def on_line(count: int, tile: Any, data: Any) -> None:
    m = int(data[ACTIONS])
    for lane in range(count):
        axis = at(data, RECORDS)
        t = inside = _position(axis, tile[lane])
        while not 0.0 <= inside < axis[CELLS]:
            if axis[NEXT - RECORDS] > 0.0:
                axis = at(axis, int(axis[NEXT - RECORDS]))
                t = inside = _position(axis, tile[lane])
            else:
                inside = within(t, 0.0, axis[CELLS] - 1e-6)
        cell, part = int(inside), inside - np.floor(inside)
        for action in range(m):
            limits, pair = at(axis, AXIS + action * (SLOPES + 1)), at(axis, AXIS + m * (SLOPES + 1) + action)
            left, right = pair[cell * m], pair[cell * m + m]
            value = select(
                abs(right - left) >= limits[JUMP],
                select(part < 0.5, left, right),
                left + part * (right - left),
            )
            if t != inside and limits[SLOPES]:
                value = within(value + limits[SLOPES] * (t - inside), limits[LOW], limits[HIGH])
            tile[(1 + action) * LANES + lane] = value


@inlined
def _holds(table: Any, tile: Any, d: int) -> bool:
    for k in range(d):
        axis = at(table, RECORDS + k * AXIS)
        if not 0.0 <= _position(axis, tile[k * LANES]) <= axis[CELLS]:
            return False
    return True


@inlined
def _locate(table: Any, tile: Any, k: int, d: int) -> tuple[int, float, float, int]:
    """The cell, the position within it, the overshoot and the number of nodes; trivial if k >= d."""
    if k >= d:
        return 0, 0.0, 0.0, 1
    axis = at(table, RECORDS + k * AXIS)
    t = _position(axis, tile[k * LANES])
    inside = within(t, 0.0, axis[CELLS] - select(axis[IS_EXACT] > 0.0, 0.0, 1e-6))
    return int(inside), inside - int(inside), t - inside, int(axis[CELLS]) + 1


@control_law
def in_space(count: int, tile: Any, data: Any) -> None:
    d, m = int(data[STATES]), int(data[ACTIONS])
    for lane in range(count):
        table, point = at(data, 0), at(tile, lane)
        while table[NEXT] > 0.0 and not _holds(table, point, d):
            table = at(table, int(table[NEXT]))
        places = (
            _locate(table, point, 0, d),
            _locate(table, point, 1, d),
            _locate(table, point, 2, d),
            _locate(table, point, 3, d),
        )
        values = at(table, RECORDS + d * AXIS + m * (SLOPES + d))
        nearest, has_jump = 0, False
        for k in range(d):
            nearest = nearest * places[k][3] + places[k][0] + (places[k][1] > 0.5)
        for action in range(m):
            mean, least, most = 0.0, np.inf, -np.inf
            for corner in range(1 << d):
                node, weight = 0, 1.0
                for k in range(d):
                    cell, part, _, nodes = places[k]
                    side = corner >> k & 1
                    node = node * nodes + cell + (side & (part > 0.0))  # at a node, the next has no say
                    weight *= select(side > 0, part, 1.0 - part)
                value = values[node * m + action]
                mean += weight * value
                least, most = select(value < least, value, least), select(value > most, value, most)
            has_jump |= most - least > table[RECORDS + d * AXIS + action * (SLOPES + d) + JUMP]
            point[(d + action) * LANES] = select(most > least, mean, least)
        # The actions jump together: one from each side could break a limit, or pay a fixed cost for nothing.
        for action in range(m):
            limits = at(table, RECORDS + d * AXIS + action * (SLOPES + d))
            value = select(has_jump, values[nearest * m + action], point[(d + action) * LANES])
            for k in range(d):
                value += select(limits[SLOPES + k] != 0.0, limits[SLOPES + k] * places[k][2], 0.0)
            point[(d + action) * LANES] = within(value, limits[LOW], limits[HIGH])


@control_law
def at_nearest(count: int, tile: Any, data: Any) -> None:
    """For one table, with any number of axes. Nothing is interpolated."""
    d, m = int(data[STATES]), int(data[ACTIONS])
    values = at(data, RECORDS + d * AXIS + m * (SLOPES + d))
    for lane in range(count):
        node = 0
        for k in range(d):
            axis = at(data, RECORDS + k * AXIS)
            position = within(_position(axis, tile[k * LANES + lane]), 0.0, axis[CELLS])
            node = node * (int(axis[CELLS]) + 1) + int(position + 0.5)
        for action in range(m):
            tile[(d + action) * LANES + lane] = values[node * m + action]


@control_law
def affine(count: int, tile: Any, data: Any) -> None:
    """The data: how many states and actions, the resting state, then each action's value and gains."""
    d = int(data[0])
    for action in range(int(data[1])):
        row, chosen = at(data, 2 + d + action * (1 + d)), at(tile, (d + action) * LANES)
        for lane in range(count):
            total = row[0]
            for k in range(d):
                total += row[1 + k] * (tile[k * LANES + lane] - data[2 + k])
            chosen[lane] = total
