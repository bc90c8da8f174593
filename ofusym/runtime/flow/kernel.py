"""The flow behind the signature of a kernel. A `Request` stands for its numbers."""

from typing import Any

import numpy as np

from ofusym.runtime.flow.factor import factorise
from ofusym.runtime.flow.layout import Flow, follow_whole, laid_out, load_points, work_size
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, copy

# Relative to a parameter's size or range, it balances a difference's rounding against its curvature.
_NUDGE = 2.0**-22
# Of the range: the size that a parameter at zero is taken to have.
_LEAST_SIZE = 1e-5


class Request(Struct):
    flow: Flow
    duration: float  # 0 if each lane has its own
    low: Doubles  # of the parameters
    high: Doubles
    series: int  # the address of a kernel on the flow's tile that gives the moments and their slack, or 0
    has_slopes: bool
    has_factor: bool
    outputs: int
    sources: Integers  # for each output row, its place among the sets of moments; -1 for the reward
    first_output: int
    reward: int  # the address of a kernel that reads records, or 0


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
            target = at(work.moments, ((1 + j) * flow.moments + moment) * count)
            source = at(found, moment * LANES)
            for lane in range(count):
                target[lane] = select(remaining[lane] > 0.0, 0.0, source[lane])
    return has_others


def _fill(count: int, tile: Any, theta: Any, request: Any) -> None:
    flow = request.flow
    nudged, size = flow.parameters if request.has_slopes else 0, flow.moments * count
    memory = np.empty(work_size(flow, count, nudged))
    work = laid_out(at(memory, 0), flow, count, theta, nudged)
    nudges = work.nudges
    for j in range(nudged):
        low, high = request.low[j], request.high[j]
        step = _NUDGE * (min(abs(theta[j]), high - low) + _LEAST_SIZE * (high - low))
        nudges[j] = (theta[j] + (step if theta[j] - low < high - theta[j] else -step)) - theta[j]
    load_points(flow, work, tile, request.duration)
    if not request.series:
        follow_whole(flow, work)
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
        factorise(flow, count, moments, at(moments, (1 + nudged) * size))
    if request.reward:
        call(request.reward, count, work.tile, theta, flow.numbers)
    for k in range(request.outputs):
        place = request.sources[k]
        source = at(moments, place * count) if place >= 0 else at(work.tile, flow.moment_row * LANES)
        copy(at(tile, (request.first_output + k) * LANES), source, count)
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


fill = Routine(_fill, INTEGER, DOUBLES, DOUBLES, Request.type)
