"""Moving actions, in place on a tile, to the nearest that the limits allow. NaN marks a lane with none.

A ridge is a surface g(state, action) = 0 on which the best action often lies: the edge of a limit g >= 0, or
a kink in the equations. The search for that action can ask for some ridges to be held as well.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime.jit import Routine, compiled, internal
from ofusym.runtime.polyhedron import HIGH, LOW, NORMAL, TOLERANCE, nearest, work_size
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, copy, load, store

MOST_HELD = 62  # a face is a set of ridges, one bit each
FREE = -1  # no action is being varied
_ROUNDING = 1e-12  # relative to the terms of g
_INSIDE = 100  # roundings: a test g > 0 must fail on its ridge, even after the policy is interpolated
_ROUNDS = 50  # of linearising; a smooth limit takes about five, and a corner of abs or max many more
_STIFF = 1e-3  # how readily an action gives way on a face, if it is being varied or is at an end of its range
_AT_END = 1e-4  # of the range; stiff actions creep by the square of _STIFF


class Projection(Struct):
    hold: int  # addresses: of the routines below, or 0 if there are no ridges
    project: int
    kernel: int  # it gives each g, then the entries of their slopes in the actions
    numbers: Doubles
    states: int
    actions: int
    limits: int  # the first ridges are limits
    ridges: int
    entries: int
    places: Integers  # the ridge and the action of each entry
    low: Doubles
    high: Doubles
    units: Doubles  # of distance along each action
    is_continuous: Integers
    sizes: Integers  # for each action, how many choices to try; 0 to leave it as it is
    choices: Doubles  # those, one action after another
    combinations: int
    start_count: int
    starts: Doubles  # other points from which to reach a curved limit, one a row


@internal
def _linearise(projection: Any, point: Any, face: int, rows: Any) -> int:
    """The rows of the ridges, for a change in the actions. 1 if one or a range is missed, -1 if undefined."""
    m, ridges = projection.actions, projection.ridges
    actions, values = at(point, projection.states * LANES), at(point, (projection.states + m) * LANES)
    for cell in range(ridges * (NORMAL + m)):
        rows[cell] = 0.0
    for entry in range(projection.entries):
        k, j = projection.places[2 * entry], projection.places[2 * entry + 1]
        slope, row = values[(ridges + entry) * LANES], at(rows, k * (NORMAL + m))
        if math.isfinite(slope):
            row[NORMAL + j] = slope
            row[TOLERANCE] += abs(slope) * (abs(actions[j * LANES]) + _STIFF * projection.units[j])
    status = 0
    for j in range(m):
        if actions[j * LANES] < projection.low[j] or actions[j * LANES] > projection.high[j]:
            status = 1
    for k in range(ridges):
        row, value, is_held = at(rows, k * (NORMAL + m)), values[k * LANES], k < MOST_HELD and face >> k & 1
        if k >= projection.limits and not is_held:
            row[LOW], row[HIGH] = -math.inf, math.inf
            continue
        if not math.isfinite(value):
            return -1
        row[TOLERANCE] = _ROUNDING * (row[TOLERANCE] + abs(value))
        row[LOW] = -value - (_INSIDE * row[TOLERANCE] if k >= projection.limits else 0.0)
        row[HIGH] = row[LOW] if is_held else math.inf
        if row[LOW] > row[TOLERANCE] or row[HIGH] < -row[TOLERANCE]:
            status = 1
    return status


@internal
def _move(projection: Any, actions: Any, face: int, varied: int, rows: Any) -> bool:
    """To the nearest point that the ridges' rows and the ranges allow, if there is one."""
    m, ridges = projection.actions, projection.ridges
    change = at(rows, (ridges + m) * (NORMAL + m))
    for j in range(m):
        row, unit = at(rows, (ridges + j) * (NORMAL + m)), projection.units[j]
        row[LOW], row[HIGH] = projection.low[j] - actions[j * LANES], projection.high[j] - actions[j * LANES]
        row[TOLERANCE] = _ROUNDING * (abs(actions[j * LANES]) + _STIFF * unit)
        is_stiff = face != 0 and (j == varied or -row[LOW] < _AT_END * unit or row[HIGH] < _AT_END * unit)
        for i in range(m):
            row[NORMAL + i] = 0.0
        row[NORMAL + j] = unit = projection.is_continuous[j] * (_STIFF * unit if is_stiff else unit)
        for k in range(ridges):
            rows[k * (NORMAL + m) + NORMAL + j] *= unit
    if not nearest(rows, ridges + m, m, change, at(change, m)):
        return False
    for j in range(m):
        value = actions[j * LANES] + change[j] * rows[(ridges + j) * (NORMAL + m) + NORMAL + j]
        low, high = projection.low[j], projection.high[j]
        actions[j * LANES] = low if value < low else (high if value > high else value)
    return True


def _hold(count: int, tile: Any, theta: Any, projection: Any, face: int, varied: int) -> None:
    """Move the continuous actions within the limits, and onto the ridges of a face."""
    d, m, ridges = projection.states, projection.actions, projection.ridges
    size = (d + m + ridges + projection.entries) * LANES
    memory = np.empty(size + (ridges + m) * (NORMAL + m) + m + work_size(m))
    own, rows, actions = at(memory, 0), at(memory, size), at(memory, d * LANES)
    for row in range(d + m):
        copy(at(own, row * LANES), at(tile, row * LANES), count)
    for remaining in range(_ROUNDS, -1, -1):
        call(projection.kernel, count, own, theta, projection.numbers)
        has_moved = False
        for lane in range(count):
            status = -1 if math.isnan(actions[lane]) else _linearise(projection, at(own, lane), face, rows)
            if status > 0 and remaining > 0 and _move(projection, at(actions, lane), face, varied, rows):
                has_moved = True
            elif status:
                for j in range(m):
                    actions[j * LANES + lane] = math.nan
        if not has_moved:
            break
    for j in range(m):
        copy(at(tile, (d + j) * LANES), at(actions, j * LANES), count)
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


@internal
def _distance(projection: Any, actions: Any, given: Any, counts_all: bool) -> float:
    """Squared. Without `counts_all`, over the finite actions alone."""
    total = 0.0
    for j in range(projection.actions):
        if counts_all or not projection.is_continuous[j]:
            total += ((actions[j * LANES] - given[j * LANES]) / projection.units[j]) ** 2
    return total


@internal
def _look_further(point: Any, theta: Any, projection: Any, given: Any, best: Any) -> None:
    """For one lane, try each combination of the finite actions from each start, and keep the nearest."""
    m, actions, least = projection.actions, at(point, projection.states * LANES), math.inf
    for j in range(m):
        best[j] = math.nan
    for trial in range(projection.combinations * (1 + projection.start_count)):
        start, code = trial // projection.combinations, trial % projection.combinations
        first = 0
        for j in range(m):
            size, is_restarted = projection.sizes[j], start > 0 and projection.is_continuous[j] > 0
            actions[j * LANES] = projection.starts[(start - 1) * m + j] if is_restarted else given[j * LANES]
            if size:
                actions[j * LANES] = projection.choices[first + code % size]
                first, code = first + size, code // size
        if _distance(projection, actions, given, np.bool_(False)) < least:
            call(projection.hold, 1, point, theta, projection, np.int64(0), np.int64(FREE))
            distance = _distance(projection, actions, given, np.bool_(True))
            if distance < least:
                least = distance
                for j in range(m):
                    best[j] = actions[j * LANES]
    for j in range(m):
        actions[j * LANES] = best[j]


def _project(count: int, tile: Any, theta: Any, projection: Any) -> None:
    """Finite actions change only where the continuous ones cannot meet the limits alone."""
    m, actions = projection.actions, at(tile, projection.states * LANES)
    given = np.empty(m * LANES + m)
    for j in range(m):
        copy(at(given, j * LANES), at(actions, j * LANES), count)
    call(projection.hold, count, tile, theta, projection, np.int64(0), np.int64(FREE))
    for lane in range(count):
        if math.isnan(actions[lane]):
            _look_further(at(tile, lane), theta, projection, at(given, lane), at(given, m * LANES))
    given[0] = 0.0


hold = Routine(_hold, INTEGER, DOUBLES, DOUBLES, Projection.type, INTEGER, INTEGER)
project = Routine(_project, INTEGER, DOUBLES, DOUBLES, Projection.type)


class Chain(Struct):
    """A policy and then the projection. With no policy, the actions are those in the tile."""

    projection: Projection
    law: int  # the address of a control law, or 0
    data: Doubles
    formula: int  # the address of a kernel that fills the actions, or 0
    theta: Doubles


def _chained(count: int, tile: Any, chain: Any) -> None:
    if chain.law:
        call(chain.law, count, tile, chain.data)
    if chain.formula:
        call(chain.formula, count, tile, chain.theta, chain.projection.numbers)
    call(chain.projection.project, count, tile, chain.theta, chain.projection)


chained = Routine(_chained, INTEGER, DOUBLES, Chain.type)


@compiled
def sweep(law: int, data: np.ndarray, states: np.ndarray, actions: np.ndarray, tile: np.ndarray) -> None:
    """Run a law that reads the actions as well, and overwrite them."""
    for first in range(0, states.shape[1], LANES):
        count = min(LANES, states.shape[1] - first)
        load(tile, 0, states, first, count)
        load(tile, len(states), actions, first, count)
        call(law, count, tile, data)
        store(tile, len(states), actions, first, count)
