"""The best action at many points, with no derivatives: scan a menu, then polish with parabolas.

A parabola is exact for a quadratic in the action; at a kink the steps shrink instead. The action that
came in is always a candidate, so no point gets worse, and an action whose value is NaN is never chosen.
A scheme supplies `score(count, tile, first, setup, table)`, which writes the tile's VALUE row.
"""

import math
from typing import Any

import numpy as np

from ofusym.planning.layout import (
    ACTIONS,
    BORROWS,
    CANDIDATES,
    DOUBLES,
    INTEGER,
    KERNEL,
    MENU,
    NUMBERS,
    RANGES,
    REAL,
    ROUNDS,
    SCORE,
    SHAPING,
    STATES,
    VALUE,
)
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.tiles import LANES, at, call

# Tile rows after VALUE: the best value, a parabola's three points and values, the best actions, the steps.
_TOP, _A0, _Q0, _A1, _Q1, _A2, _Q2, _BEST = range(1, 9)


def rows_needed(actions: int) -> int:
    return _BEST + 2 * actions


@inlined
def scratch(setup: Any, tile: Any) -> Any:
    """The part of the tile that the search leaves to `score`."""
    return at(tile, (int(setup[VALUE]) + _BEST + 2 * int(setup[ACTIONS])) * LANES)


@internal
def move(target: Any, source: Any, count: int) -> None:
    for position in range(count):
        target[position] = source[position]


@inlined
def _within(x: float, low: float, high: float) -> float:
    return select(x > high, high, select(x > low, x, low))


@internal
def _attempt(job: tuple) -> None:
    """Score the actions in the tile, and keep those that beat the best so far."""
    count, first, tile, setup, theta, table = job
    call(int(setup[KERNEL]), count, tile, theta, at(setup, int(setup[NUMBERS])))
    call(int(setup[SCORE]), count, tile, first, setup, table)
    if setup[int(setup[SHAPING])]:
        call(int(setup[int(setup[SHAPING])]), count, tile, setup)
    work = at(tile, int(setup[VALUE]) * LANES)
    for action in range(int(setup[ACTIONS])):
        tried, best = at(tile, (int(setup[STATES]) + action) * LANES), at(work, (_BEST + action) * LANES)
        for lane in range(count):
            best[lane] = select(work[lane] > work[_TOP * LANES + lane], tried[lane], best[lane])
    for lane in range(count):
        # The margin keeps rounding from leading the search along a flat ridge.
        top = work[_TOP * LANES + lane]
        work[_TOP * LANES + lane] = select(work[lane] > top, work[lane] + 4e-15 * abs(work[lane]), top)


@internal
def _polish(job: tuple, action: int, slack: float) -> bool:
    """One parabola along one action in every lane. Returns whether any lane has more to gain."""
    count, _, tile, setup, _, _ = job
    work, actions = at(tile, int(setup[VALUE]) * LANES), int(setup[ACTIONS])
    low, high = (
        setup[int(setup[MENU]) + RANGES + 3 * action],
        setup[int(setup[MENU]) + RANGES + 3 * action + 1],
    )
    tried, steps = (
        at(tile, (int(setup[STATES]) + action) * LANES),
        at(work, (_BEST + actions + action) * LANES),
    )
    move(at(tile, int(setup[STATES]) * LANES), at(work, _BEST * LANES), actions * LANES)
    move(at(work, _A0 * LANES), tried, count)
    move(at(work, _Q0 * LANES), at(work, _TOP * LANES), count)
    for side in range(2):
        for lane in range(count):
            a0, step = work[_A0 * LANES + lane], steps[lane] * (1 - 2 * side)
            a1 = select((a0 + step <= high) & (a0 + step >= low), a0 + step, a0 - 0.5 * step)
            tried[lane] = work[(_A1 + 2 * side) * LANES + lane] = _within(a1, low, high)
        _attempt(job)
        move(at(work, (_Q1 + 2 * side) * LANES), work, count)
    for lane in range(count):
        a0, q0, step = work[_A0 * LANES + lane], work[_Q0 * LANES + lane], steps[lane]
        d1, d2 = work[_A1 * LANES + lane] - a0, work[_A2 * LANES + lane] - a0
        s1, s2 = (work[_Q1 * LANES + lane] - q0) / d1, (work[_Q2 * LANES + lane] - q0) / d2
        bend = (s1 - s2) / (d1 - d2)
        slope = s1 - bend * d1
        leap = select(
            bend < 0.0,
            _within(-0.5 * slope / bend, -1e3 * step, 1e3 * step),
            math.copysign(16.0 * step, slope),
        )
        tried[lane] = a1 = _within(a0 + select(slope == slope, leap, 0.0), low, high)
        # What the parabola promises; with a neighbour undefined, what lies between is still unknown.
        promise = (a1 - a0) * (slope + bend * (a1 - a0))
        work[_Q1 * LANES + lane] = select(slope == slope, promise, select(abs(s1) < math.inf, s1, s2) * step)
    _attempt(job)
    unsettled = 0
    for lane in range(count):
        moved = abs(work[(_BEST + action) * LANES + lane] - work[_A0 * LANES + lane])
        q0, step = work[_Q0 * LANES + lane], steps[lane]
        steps[lane] = _within(
            select(moved > 8.0 * step, 8.0 * step, 0.25 * moved), 0.125 * step, 0.5 * (high - low)
        )
        enough = slack + 2e-14 * abs(q0)
        unsettled += (abs(work[_Q1 * LANES + lane]) > enough) | (work[_TOP * LANES + lane] - q0 > enough)
    return unsettled > 0


@internal
def _search(job: tuple, points: int, actions: Any, slack: float) -> None:
    count, first, tile, setup, _, _ = job
    m, menu = int(setup[ACTIONS]), at(setup, int(setup[MENU]))
    tried, best = at(tile, int(setup[STATES]) * LANES), at(tile, (int(setup[VALUE]) + _BEST) * LANES)
    for candidate in range(int(menu[CANDIDATES])):
        for action in range(m):
            given = menu[RANGES + (3 + candidate) * m + action]
            for cell in range(action * LANES, action * LANES + count):
                tried[cell] = select(given == given, given, best[cell])
        _attempt(job)
    # A neighbour may hold the polished top of a hill that the scan only grazed.
    for side in range(2 * int(menu[BORROWS])):
        for cell in range(m * count):
            point = (first + cell % count + 2 * side - 1) % points
            tried[cell // count * LANES + cell % count] = actions[cell // count * points + point]
        _attempt(job)
    for cell in range(m * LANES):
        best[m * LANES + cell] = menu[RANGES + 3 * (cell // LANES) + 2]
    for _ in range(int(menu[ROUNDS])):
        unsettled = False
        for action in range(m):
            if menu[RANGES + 3 * action + 2] > 0.0:
                unsettled |= _polish(job, action, slack)
        if not unsettled:
            break


def _maximise(
    begin: int,
    end: int,
    points: int,
    states: Any,
    actions: Any,
    outputs: Any,
    tile: Any,
    setup: Any,
    theta: Any,
    table: Any,
    slack: float,
) -> None:
    """Improve columns `begin` to `end` of `actions`, to within `slack`; a negative slack only evaluates them.

    `outputs` receives the rows of the drift, the noise, the reward and the score.
    """
    d, m, value = int(setup[STATES]), int(setup[ACTIONS]), int(setup[VALUE])
    for first in range(begin, end, LANES):
        count = LANES if end - first > LANES else end - first
        job = (count, first, tile, setup, theta, table)
        for row in range(d + m):
            source = at(states, row * points) if row < d else at(actions, (row - d) * points)
            move(at(tile, row * LANES), at(source, first), count)
        move(at(tile, (value + _BEST) * LANES), at(tile, d * LANES), m * LANES)
        for lane in range(count):
            tile[(value + _TOP) * LANES + lane] = -math.inf
        _attempt(job)
        if slack >= 0.0 and m > 0:
            _search(job, points, actions, slack)
            move(at(tile, d * LANES), at(tile, (value + _BEST) * LANES), m * LANES)
            _attempt(job)
        for row in range(d, value + 1):
            target = at(actions, (row - d) * points) if row < d + m else at(outputs, (row - d - m) * points)
            move(at(target, first), at(tile, row * LANES), count)


maximise = Routine(_maximise, *[INTEGER] * 3, *[DOUBLES] * 7, REAL)
EVALUATE = -1.0


@compiled
def sweep(
    address: int,
    begin: int,
    end: int,
    states: np.ndarray,
    actions: np.ndarray,
    outputs: np.ndarray,
    tile: np.ndarray,
    setup: np.ndarray,
    theta: np.ndarray,
    table: np.ndarray,
    slack: float,
) -> None:
    """`maximise`, for Python."""
    call(address, begin, end, states.shape[1], states, actions, outputs, tile, setup, theta, table, slack)


@compiled
def slopes(
    address: int,
    states: np.ndarray,
    actions: np.ndarray,
    outputs: np.ndarray,
    tile: np.ndarray,
    setup: np.ndarray,
    theta: np.ndarray,
    table: np.ndarray,
    mass: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The derivative in theta of the mean score, never stepping out of the box from `low` to `high`."""
    n, values = len(mass), at(outputs, (len(outputs) - 1) * len(mass))
    for j in range(len(theta)):
        own, width = theta[j], high[j] - low[j]
        step = 1e-5 * _within(abs(own), 1e-3 * width, width)
        ends = _within(own - step, low[j], own), _within(own + step, own, high[j])
        total = 0.0
        for side in range(2):
            theta[j] = ends[side]
            call(address, 0, n, n, states, actions, outputs, tile, setup, theta, table, EVALUATE)
            for i in range(n):
                total += (2 * side - 1) * mass[i] * values[i]
        theta[j], gradient[j] = own, select(ends[1] > ends[0], total / (ends[1] - ends[0]), 0.0)
