"""The flow behind the signatures of a kernel and of a stepping loop. A `Request` stands for the numbers."""

from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.flow.layout import Flow, laid_out, work_size
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, internal
from ofusym.runtime.step import RANK_TOLERANCE
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, clear, copy

# Relative to a parameter's size or range, it balances a difference's rounding against its curvature.
_NUDGE = 2.0**-22


class Request(Struct):
    flow: Flow
    duration: float  # 0 if each lane has its own
    next_row: int
    parameters: int
    low: Doubles  # of the parameters
    high: Doubles
    # For a kernel:
    series: int  # the address of a kernel on the flow's tile that gives the moments and their slack, or 0
    has_slopes: bool
    has_factor: bool
    outputs: int
    sources: Integers  # for each output row, its place among the sets of moments; -1 for the reward
    first_output: int
    reward: int  # the address of a kernel that reads records, or 0
    # For sampling:
    quick: int  # the address of generated code that makes the steps that the series suits, or 0
    feedback: int  # the address of a kernel that fills the actions, or 0
    draws: Integers  # for each state, the row of its draw
    walls: Integers
    ends: Doubles  # low and high, for each state
    denominators: Doubles  # for `walls.snapped`


@compiled
def _factorise(n: int, size: int, places: Any, pairs: Any, count: int, moments: Any, factor: Any) -> None:
    """Cholesky's factor of the covariance, in the same places. A column with no variance left is zero."""
    for place in range(n, size):
        i, k = pairs[2 * (place - n)], pairs[2 * (place - n) + 1]
        entry, whole = at(factor, place * count), at(moments, place * count)
        copy(entry, whole, count)
        for j in range(k):
            if places[i * n + j] >= 0 and places[k * n + j] >= 0:
                left, right = at(factor, places[i * n + j] * count), at(factor, places[k * n + j] * count)
                for lane in range(count):
                    entry[lane] -= left[lane] * right[lane]
        pivot = at(factor, places[k * (n + 1)] * count)
        for lane in range(count if i == k else 0):
            entry[lane] = select(entry[lane] <= RANK_TOLERANCE * abs(whole[lane]), 0.0, np.sqrt(entry[lane]))
        for lane in range(0 if i == k else count):
            entry[lane] = select(pivot[lane] == 0.0, 0.0, entry[lane] / pivot[lane])


def factor_of(places: np.ndarray, pairs: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The entries of the factor of one dense covariance, in the order of `pairs`."""
    moments = np.concatenate([np.zeros(len(places)), covariance[tuple(pairs.T)]])
    _factorise(len(places), len(moments), places.ravel(), pairs.ravel(), 1, moments, factor := moments.copy())
    return factor[len(places) :]


@internal
def _load(request: Any, work: Any, tile: Any) -> None:
    count, duration = work.count, work.duration
    for row in range(request.next_row):
        copy(at(work.tile, row * LANES), at(tile, row * LANES), count)
    if request.duration:
        for lane in range(count):
            duration[lane] = request.duration
    else:
        copy(duration, at(tile, request.flow.duration_row * LANES), count)


@internal
def _try_series(series: int, flow: Any, work: Any) -> bool:
    """Fill the moments of the lanes that it suits, and start the others. Returns whether there are any."""
    count, remaining, theta, has_others = work.count, work.remaining, work.theta, False
    found = at(work.tile, flow.moment_row * LANES)
    for j in range(-1, work.nudged):
        value = theta[j] if j >= 0 else 0.0
        if j >= 0:
            theta[j] = value + work.nudges[j]
        call(series, count, work.tile, theta, flow.numbers)
        if j >= 0:
            theta[j] = value
        for lane in range(count if j < 0 else 0):
            remaining[lane] = select(found[flow.moments * LANES + lane] > 0.0, 0.0, 1.0)
            has_others |= remaining[lane] > 0.0
        for moment in range(flow.moments):
            target, source = (
                at(work.moments, ((1 + j) * flow.moments + moment) * count),
                at(found, moment * LANES),
            )
            for lane in range(count):
                target[lane] = select(remaining[lane] > 0.0, 0.0, source[lane])
    return has_others


@internal
def _follow_all(flow: Any, work: Any) -> None:
    for lane in range(work.count):
        work.remaining[lane] = 1.0
    clear(work.moments, (1 + work.nudged) * flow.moments * work.count)
    call(flow.follow, flow, work)


def _fill(count: int, tile: Any, theta: Any, request: Any) -> None:
    flow, parameters = request.flow, request.parameters
    nudged, size = parameters if request.has_slopes else 0, flow.moments * count
    memory = np.empty(work_size(flow, count, parameters, nudged))
    work = laid_out(at(memory, 0), flow, count, parameters, nudged)
    nudges = work.nudges
    copy(work.theta, theta, parameters)
    for j in range(nudged):
        low, high = request.low[j], request.high[j]
        step = _NUDGE * (min(abs(theta[j]), high - low) + 1e-5 * (high - low))
        nudges[j] = (theta[j] + (step if theta[j] - low < high - theta[j] else -step)) - theta[j]
    _load(request, work, tile)
    if not request.series:
        _follow_all(flow, work)
    elif _try_series(request.series, flow, work):
        call(flow.follow, flow, work)
    moments, per_time = work.moments, work.length
    for lane in range(count):
        per_time[lane] = 1.0 / work.duration[lane]
    for j in range(nudged):
        nudge, per_nudge = at(moments, (1 + j) * size), 1.0 / nudges[j]
        for place in range(size):
            nudge[place] = (nudge[place] - moments[place]) * per_nudge
    for first in range(0, (1 + nudged) * size, count):
        for lane in range(count):
            moments[first + lane] *= per_time[lane]
    if request.has_factor:
        _factorise(
            flow.states,
            flow.moments,
            flow.places,
            flow.pairs,
            count,
            moments,
            at(moments, (1 + nudged) * size),
        )
    if request.reward:
        call(request.reward, count, work.tile, theta, flow.numbers)
    for k in range(request.outputs):
        place = request.sources[k]
        source = at(moments, place * count) if place >= 0 else at(work.tile, flow.moment_row * LANES)
        copy(at(tile, (request.first_output + k) * LANES), source, count)
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


@internal
def _sample(request: Any, work: Any, tile: Any) -> None:
    """Fill the next states in the lanes where the first of them is NaN."""
    flow, count = request.flow, work.count
    if request.feedback:
        call(request.feedback, count, tile, work.theta, flow.numbers)
    _load(request, work, tile)
    _follow_all(flow, work)
    moments, factor = work.moments, at(work.moments, flow.moments * count)
    _factorise(flow.states, flow.moments, flow.places, flow.pairs, count, moments, factor)
    for place in range(flow.states, flow.moments):
        i, k = flow.pairs[2 * (place - flow.states)], flow.pairs[2 * (place - flow.states) + 1]
        for lane in range(count):
            moments[i * count + lane] += factor[place * count + lane] * tile[request.draws[k] * LANES + lane]
    first = at(tile, request.next_row * LANES)
    for i in range(flow.states - 1, -1, -1):
        wall, low, high = request.walls[i], request.ends[2 * i], request.ends[2 * i + 1]
        for lane in range(count):
            if np.isnan(first[lane]):
                x, denominator = tile[i * LANES + lane] + moments[i * count + lane], request.denominators[i]
                x = walls.after(wall, walls.snapped(x, denominator) if denominator else x, low, high)
                first[i * LANES + lane] = walls.snapped(x, denominator) if denominator else x


@internal
def _first_left(moved: Any, lane: int, count: int) -> int:
    while lane < count and not np.isnan(moved[lane]):
        lane += 1
    return lane


def _step(count: int, tile: Any, theta: Any, request: Any) -> None:
    moved = at(tile, request.next_row * LANES)
    if request.quick:
        call(request.quick, count, tile, theta, request.flow.numbers)
    for lane in range(0 if request.quick else count):
        moved[lane] = np.nan
    if _first_left(moved, np.int64(0), count) < count:
        memory = np.empty(work_size(request.flow, count, request.parameters, np.int64(0)))
        work = laid_out(at(memory, 0), request.flow, count, request.parameters, np.int64(0))
        copy(work.theta, theta, request.parameters)
        _sample(request, work, tile)
        memory[0] = 0.0


def _run(count: int, tile: Any, theta: Any, request: Any, law: int, law_data: Any) -> None:
    memory = np.empty(work_size(request.flow, np.int64(1), request.parameters, np.int64(0)))
    work = laid_out(at(memory, 0), request.flow, np.int64(1), request.parameters, np.int64(0))
    copy(work.theta, theta, request.parameters)
    moved, lane = at(tile, request.next_row * LANES), np.int64(0)
    while lane < count:
        for i in range(request.flow.states if lane else 0):
            tile[i * LANES + lane] = moved[i * LANES + lane - 1]
        if request.quick:
            call(request.quick, count - lane, at(tile, lane), theta, request.flow.numbers, law, law_data)
            lane = _first_left(moved, lane, count)
        else:
            moved[lane] = np.nan
            if law:
                call(law, 1, at(tile, lane), law_data)
        if lane < count:
            _sample(request, work, at(tile, lane))
        lane += 1
    memory[0] = 0.0


fill = Routine(_fill, INTEGER, DOUBLES, DOUBLES, Request.type)
step = Routine(_step, INTEGER, DOUBLES, DOUBLES, Request.type)
run = Routine(_run, INTEGER, DOUBLES, DOUBLES, Request.type, INTEGER, DOUBLES)
