"""The flow behind the signatures of a sampler's moves. A `Sampling` stands for their numbers."""

from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.flow.factor import factorise
from ofusym.runtime.flow.layout import Flow, follow_whole, laid_out, load_points, work_size
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call


class Sampling(Struct):
    flow: Flow
    duration: float
    carried: int  # the states before the inputs
    quick: int  # the address of generated code that makes the steps that have a closed form, or 0
    feedback: int  # the address of a kernel that fills the actions, or 0
    draws: Integers  # for each state, the row of its draw
    walls: Integers
    ends: Doubles  # low and high, for each state
    denominators: Doubles  # for `walls.snapped`; 0 for a state that keeps to no lattice


@internal
def _sample(sampling: Any, work: Any, tile: Any) -> None:
    """Fill the next states in the lanes where the first of them is NaN."""
    flow, count = sampling.flow, work.count
    if sampling.feedback:
        call(sampling.feedback, count, tile, work.theta, flow.numbers)
    load_points(flow, work, tile, sampling.duration)
    follow_whole(flow, work)
    moments, factor = work.moments, at(work.moments, flow.moments * count)
    factorise(flow, count, moments, factor)
    for place in range(flow.states, flow.moments):
        i, k = flow.pairs[2 * (place - flow.states)], flow.pairs[2 * (place - flow.states) + 1]
        for lane in range(count):
            moments[i * count + lane] += factor[place * count + lane] * tile[sampling.draws[k] * LANES + lane]
    first = at(tile, sampling.flow.next_row * LANES)
    for i in range(flow.states - 1, -1, -1):
        wall, low, high = sampling.walls[i], sampling.ends[2 * i], sampling.ends[2 * i + 1]
        for lane in range(count):
            if np.isnan(first[lane]):
                x, denominator = tile[i * LANES + lane] + moments[i * count + lane], sampling.denominators[i]
                x = walls.after(wall, walls.snapped(x, denominator) if denominator else x, low, high)
                first[i * LANES + lane] = walls.snapped(x, denominator) if denominator else x


@internal
def _first_left(moved: Any, lane: int, count: int) -> int:
    while lane < count and not np.isnan(moved[lane]):
        lane += 1
    return lane


def _step(count: int, tile: Any, theta: Any, sampling: Any) -> None:
    moved = at(tile, sampling.flow.next_row * LANES)
    if sampling.quick:
        call(sampling.quick, count, tile, theta, sampling.flow.numbers)
    for lane in range(0 if sampling.quick else count):
        moved[lane] = np.nan
    if _first_left(moved, np.int64(0), count) < count:
        memory = np.empty(work_size(sampling.flow, count, np.int64(0)))
        work = laid_out(at(memory, 0), sampling.flow, count, theta, np.int64(0))
        _sample(sampling, work, tile)
        memory[0] = 0.0


def _run(count: int, tile: Any, theta: Any, sampling: Any, law: int, law_data: Any) -> None:
    memory = np.empty(work_size(sampling.flow, np.int64(1), np.int64(0)))
    work = laid_out(at(memory, 0), sampling.flow, np.int64(1), theta, np.int64(0))
    moved, lane = at(tile, sampling.flow.next_row * LANES), np.int64(0)
    while lane < count:
        for i in range(sampling.carried if lane else 0):
            tile[i * LANES + lane] = moved[i * LANES + lane - 1]
        if sampling.quick:
            call(sampling.quick, count - lane, at(tile, lane), theta, sampling.flow.numbers, law, law_data)
            lane = _first_left(moved, lane, count)
        else:
            moved[lane] = np.nan
            if law:
                call(law, 1, at(tile, lane), law_data)
        if lane < count:
            _sample(sampling, work, at(tile, lane))
        lane += 1
    memory[0] = 0.0


step = Routine(_step, INTEGER, DOUBLES, DOUBLES, Sampling.type)
run = Routine(_run, INTEGER, DOUBLES, DOUBLES, Sampling.type, INTEGER, DOUBLES)
