"""The best action at many points, with no derivatives: scan a menu, then polish with parabolas.

A parabola is exact for a quadratic in the action; at a kink the steps shrink instead. The action that
came in is always a candidate, so no point gets worse, and an action whose value is NaN is never chosen.
A scheme supplies `score(count, first, points, tile, setup, table)`, which writes the tile's value row.

Each action that is tried is first projected within the limits. Polishing is then repeated on each of the
menu's faces, where the projection also holds the actions on some ridges.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ofusym.planning.laws import within
from ofusym.planning.structs import Setup
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.projection import FREE
from ofusym.runtime.structs import DOUBLES, INTEGER, REAL
from ofusym.runtime.tiles import LANES, at, call, copy

# The rows after the value: its best, a parabola's three points and values, and the best before a face.
_TOP, _A0, _Q0, _A1, _Q1, _A2, _Q2, _KEPT_TOP, _BEST = range(1, 10)
# Then blocks of a row for each action: the best, the steps, a parabola's base, and the best before a face.
_STEPS, _BASE, _KEPT, _BLOCKS = range(1, 5)
# No action, and no ridge. They are typed, or each function would be compiled again for the literal.
_NONE: Any = np.int64(FREE)
_NO_FACE: Any = np.int64(0)


class _Job(NamedTuple):
    lanes: int
    first: int
    points: int
    tile: Any
    setup: Any
    theta: Any
    table: Any
    face: int


def scorer(function: Any) -> Routine:
    return Routine(function, INTEGER, INTEGER, INTEGER, DOUBLES, Setup.type, DOUBLES)


def rows_needed(actions: int) -> int:
    return _BEST + _BLOCKS * actions


@inlined
def scratch(setup: Any, tile: Any) -> Any:
    """The part of the tile that the search leaves to `score`."""
    return at(tile, (setup.value + _BEST + _BLOCKS * setup.actions) * LANES)


@inlined
def _is_projected(job: _Job) -> bool:
    return bool(job.setup.menu.projection.limits | job.face)


@internal
def _attempt(job: _Job, varied: int) -> None:
    """Score the actions in the tile, and keep those that beat the best so far."""
    count, tile, setup = job.lanes, job.tile, job.setup
    if _is_projected(job):
        call(setup.menu.projection.hold, count, tile, job.theta, setup.menu.projection, job.face, varied)
    call(setup.kernel, count, tile, job.theta, setup.numbers)
    call(setup.score, count, job.first, job.points, tile, setup, job.table)
    if setup.shape.add:
        call(setup.shape.add, count, tile, setup)
    work = at(tile, setup.value * LANES)
    for lane in range(count if _is_projected(job) else 0):
        work[lane] = select(math.isnan(tile[setup.states * LANES + lane]), math.nan, work[lane])
    for action in range(setup.actions):
        tried, best = at(tile, (setup.states + action) * LANES), at(work, (_BEST + action) * LANES)
        for lane in range(count):
            best[lane] = select(work[lane] > work[_TOP * LANES + lane], tried[lane], best[lane])
    for lane in range(count):
        # The margin keeps rounding from leading the search along a flat ridge.
        top = work[_TOP * LANES + lane]
        work[_TOP * LANES + lane] = select(work[lane] > top, work[lane] + 4e-15 * abs(work[lane]), top)


@internal
def _polish(job: _Job, action: int, slack: float) -> bool:
    """One parabola along one action in every lane. Returns whether any lane has more to gain."""
    count, tile, setup = job.lanes, job.tile, job.setup
    work, actions = at(tile, setup.value * LANES), setup.actions
    low, high = setup.menu.limits[2 * action], setup.menu.limits[2 * action + 1]
    tried = at(tile, (setup.states + action) * LANES)
    steps = at(work, (_BEST + _STEPS * actions + action) * LANES)
    copy(at(tile, setup.states * LANES), at(work, _BEST * LANES), actions * LANES)
    # A projection moves the other actions too, so each point of the parabola starts from a copy.
    base, moved_cells = at(work, (_BEST + _BASE * actions) * LANES), actions * LANES * _is_projected(job)
    copy(base, at(work, _BEST * LANES), moved_cells)
    copy(at(work, _A0 * LANES), tried, count)
    copy(at(work, _Q0 * LANES), at(work, _TOP * LANES), count)
    for side in range(2):
        for lane in range(count):
            a0, step = work[_A0 * LANES + lane], steps[lane] * (1 - 2 * side)
            a1 = select((a0 + step <= high) & (a0 + step >= low), a0 + step, a0 - 0.5 * step)
            tried[lane] = work[(_A1 + 2 * side) * LANES + lane] = within(a1, low, high)
        _attempt(job, action)
        copy(at(work, (_Q1 + 2 * side) * LANES), work, count)
        copy(at(tile, setup.states * LANES), base, moved_cells)
    for lane in range(count):
        a0, q0, step = work[_A0 * LANES + lane], work[_Q0 * LANES + lane], steps[lane]
        d1, d2 = work[_A1 * LANES + lane] - a0, work[_A2 * LANES + lane] - a0
        s1, s2 = (work[_Q1 * LANES + lane] - q0) / d1, (work[_Q2 * LANES + lane] - q0) / d2
        bend = (s1 - s2) / (d1 - d2)
        slope = s1 - bend * d1
        leap = select(
            bend < 0.0,
            within(-0.5 * slope / bend, -1e3 * step, 1e3 * step),
            math.copysign(16.0 * step, slope),
        )
        tried[lane] = a1 = within(a0 + select(slope == slope, leap, 0.0), low, high)
        # What the parabola promises; with a neighbour undefined, what lies between is still unknown.
        promise = (a1 - a0) * (slope + bend * (a1 - a0))
        work[_Q1 * LANES + lane] = select(slope == slope, promise, select(abs(s1) < math.inf, s1, s2) * step)
    _attempt(job, action)
    unsettled = 0
    for lane in range(count):
        moved = abs(work[(_BEST + action) * LANES + lane] - work[_A0 * LANES + lane])
        q0, step = work[_Q0 * LANES + lane], steps[lane]
        steps[lane] = within(
            select(moved > 8.0 * step, 8.0 * step, 0.25 * moved), 0.125 * step, 0.5 * (high - low)
        )
        enough = slack + 2e-14 * abs(q0)
        unsettled += (abs(work[_Q1 * LANES + lane]) > enough) | (work[_TOP * LANES + lane] - q0 > enough)
    return unsettled > 0


@internal
def _climb(job: _Job, slack: float) -> None:
    """Polish one action after another, until none has more to gain."""
    setup = job.setup
    m, menu = setup.actions, setup.menu
    steps = at(job.tile, (setup.value + _BEST + _STEPS * m) * LANES)
    for cell in range(m * LANES):
        steps[cell] = menu.step[cell // LANES]
    for _ in range(menu.rounds):
        unsettled = False
        for action in range(m):
            if menu.step[action] > 0.0:
                unsettled |= _polish(job, action, slack)
        if not unsettled:
            break


@internal
def _slide(job: _Job, slack: float) -> bool:
    """Climb on the job's face, from its nearest point to the best. Returns whether any lane gained by it."""
    count, tile, setup = job.lanes, job.tile, job.setup
    m, work = setup.actions, at(tile, setup.value * LANES)
    best, kept = at(work, _BEST * LANES), at(work, (_BEST + _KEPT * m) * LANES)
    top, kept_top = at(work, _TOP * LANES), at(work, _KEPT_TOP * LANES)
    copy(kept, best, m * LANES)
    copy(at(tile, setup.states * LANES), best, m * LANES)
    for lane in range(count):
        kept_top[lane], top[lane] = top[lane], -math.inf
    _attempt(job, _NONE)
    is_reached = has_gained = False
    for lane in range(count):
        is_reached |= top[lane] > -math.inf
    if is_reached:
        _climb(job, slack)
    for lane in range(count):
        has_gained |= top[lane] > kept_top[lane] + slack
        if not top[lane] > kept_top[lane]:
            top[lane] = kept_top[lane]
            for action in range(m):
                best[action * LANES + lane] = kept[action * LANES + lane]
    return has_gained


@internal
def _search(job: _Job, actions: Any, slack: float) -> None:
    count, first, points, tile, setup = job.lanes, job.first, job.points, job.tile, job.setup
    m, menu = setup.actions, setup.menu
    tried, best = at(tile, setup.states * LANES), at(tile, (setup.value + _BEST) * LANES)
    for candidate in range(menu.count):
        for action in range(m):
            given = menu.candidates[candidate * m + action]
            for cell in range(action * LANES, action * LANES + count):
                tried[cell] = select(given == given, given, best[cell])
        _attempt(job, _NONE)
    # A neighbour may hold the polished top of a hill that the scan only grazed.
    for side in range(2 * menu.borrows):
        for cell in range(m * count):
            point = (first + cell % count + 2 * side - 1) % points
            tried[cell // count * LANES + cell % count] = actions[cell // count * points + point]
        _attempt(job, _NONE)
    _climb(job, slack)
    if menu.face_count:
        call(menu.along_faces, count, first, points, tile, setup, job.theta, job.table, slack)


def _along_faces(
    count: int, first: int, points: int, tile: Any, setup: Any, theta: Any, table: Any, slack: float
) -> None:
    has_slid = False
    for face in range(setup.menu.face_count):
        has_slid |= _slide(
            _Job(count, first, points, tile, setup, theta, table, setup.menu.faces[face]), slack
        )
    if has_slid:  # From the best point of a ridge, the way up may lead off it.
        _climb(_Job(count, first, points, tile, setup, theta, table, _NO_FACE), slack)


# It is reached by address, so that only a model with faces compiles it.
along_faces = Routine(_along_faces, *[INTEGER] * 3, DOUBLES, Setup.type, DOUBLES, DOUBLES, REAL)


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
    d, m, value = setup.states, setup.actions, setup.value
    for first in range(begin, end, LANES):
        count = LANES if end - first > LANES else end - first
        job = _Job(count, first, points, tile, setup, theta, table, _NO_FACE)
        for row in range(d + m):
            source = at(states, row * points) if row < d else at(actions, (row - d) * points)
            copy(at(tile, row * LANES), at(source, first), count)
        if setup.menu.projection.limits:
            call(setup.menu.projection.project, count, tile, theta, setup.menu.projection)
        copy(at(tile, (value + _BEST) * LANES), at(tile, d * LANES), m * LANES)
        for lane in range(count):
            tile[(value + _TOP) * LANES + lane] = -math.inf
        _attempt(job, _NONE)
        if slack >= 0.0 and m > 0:
            _search(job, actions, slack)
            copy(at(tile, d * LANES), at(tile, (value + _BEST) * LANES), m * LANES)
            _attempt(job, _NONE)
        for row in range(d, value + 1):
            target = at(actions, (row - d) * points) if row < d + m else at(outputs, (row - d - m) * points)
            copy(at(target, first), at(tile, row * LANES), count)


maximise = Routine(_maximise, *[INTEGER] * 3, *[DOUBLES] * 4, Setup.type, DOUBLES, DOUBLES, REAL)
EVALUATE = -1.0


@compiled
def sweep(address: int, begin: int, end: int, arguments: tuple) -> None:
    """`maximise`, for Python."""
    call(address, begin, end, *arguments)


@compiled
def slopes(
    address: int, arguments: tuple, mass: np.ndarray, low: np.ndarray, high: np.ndarray, gradient: np.ndarray
) -> None:
    """The derivative in theta of the mean score, never stepping out of the box from `low` to `high`."""
    n, _, _, outputs, _, _, theta, _, _ = arguments
    values = at(outputs, (len(outputs) - 1) * n)
    for j in range(len(theta)):
        own, width = theta[j], high[j] - low[j]
        step = 1e-5 * within(abs(own), 1e-3 * width, width)
        ends = within(own - step, low[j], own), within(own + step, own, high[j])
        total = 0.0
        for side in range(2):
            theta[j] = ends[side]
            call(address, 0, n, *arguments)
            for i in range(n):
                total += (2 * side - 1) * mass[i] * values[i]
        theta[j], gradient[j] = own, select(ends[1] > ends[0], total / (ends[1] - ends[0]), 0.0)
