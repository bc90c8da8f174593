"""Packing the lanes that are still on their way, so that a tile costs about the sum of its lanes' substeps.

Beside a wall or a singular slope one lane can need a hundred times the substeps of the others.
"""

from typing import Any

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import internal
from ofusym.runtime.tiles import LANES, at, copy

VECTOR = 8  # lanes that take little longer than one


@internal
def _set_aside(flow: Any, work: Any, whole: int) -> None:
    """Each lane's moments go to its first place: NaN unless it has arrived."""
    for row in range((1 + work.nudged) * flow.moments):
        for lane in range(work.count):
            value = select(work.remaining[lane] == 0.0, work.moments[row * work.count + lane], np.nan)
            work.arrived[row * whole + int(work.origins[lane])] = value


@internal
def _gather(target: Any, source: Any, lanes: Any, count: int) -> None:
    """It may work in place, since no lane moves to a later one."""
    for place in range(count):
        target[place] = source[int(lanes[place])]


@internal
def pack(flow: Any, work: Any, whole: int) -> None:
    """Shorten `count`, which began as `whole`, if that saves a quarter of the work."""
    count, live, lanes = work.count, 0, work.is_accepted
    for lane in range(count):
        live += work.remaining[lane] > 0.0
    kept = (live + VECTOR - 1) // VECTOR * VECTOR if live > 1 else 1
    if 4 * kept > 3 * count:
        return
    if count == whole:
        copy(work.points, work.tile, flow.moment_row * LANES)
        for lane in range(count):
            work.origins[lane] = lane
    _set_aside(flow, work, whole)
    place, fillers = 0, kept - live
    for lane in range(count):
        is_live = work.remaining[lane] > 0.0
        if is_live or fillers > 0:
            lanes[place], place, fillers = lane, place + 1, fillers if is_live else fillers - 1
    for row in range((1 + work.nudged) * flow.moments):
        _gather(at(work.moments, row * kept), at(work.moments, row * count), lanes, kept)
    for row in range(flow.moment_row):
        _gather(at(work.tile, row * LANES), at(work.tile, row * LANES), lanes, kept)
    _gather(work.remaining, work.remaining, lanes, kept)
    _gather(work.share, work.share, lanes, kept)
    _gather(work.origins, work.origins, lanes, kept)
    work.count = kept


@internal
def unpack(flow: Any, work: Any, whole: int) -> None:
    """Put the moments and the points back in their lanes."""
    _set_aside(flow, work, whole)
    copy(work.moments, work.arrived, (1 + work.nudged) * flow.moments * whole)
    copy(work.tile, work.points, flow.moment_row * LANES)
    work.count = whole
