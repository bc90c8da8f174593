"""The control law: expand E W about the step that some action makes, then choose the best on that expansion.

Beyond the box that W was fitted in, its gradient is that at the nearest point of the box, plus a pull back
from the linear-quadratic start. Far out, the outer states of a cascade are first clipped to their saturation.
All the work is on rows of lanes.
"""

import math
from typing import Any

import numpy as np

from ofusym.planning.laws import within
from ofusym.planning.ridge import chart
from ofusym.planning.ridge.bumps import BUMPS, profile_at
from ofusym.runtime.intrinsics import fma
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.projection import Projection
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, clear, copy

# A saturation is this many half-widths less the distance in them, and at least one. So it cuts nothing within
# 2.25, where the fit is good, and is at its tightest from 3.5 on, where only a tight one is safe.
_FOLD = 4.5


class Coordinate(Struct):
    state: int
    expect: int  # the address of `chart.expect`, or 0 for a plain coordinate
    axis: Doubles
    variance: float  # of the state's step
    centre: float
    per_unit: float
    bend: float  # W's mean second derivative along it
    low: float  # of the box
    high: float
    middle: float  # of the range to which it is saturated
    half: float  # that range's half-width, which may be infinite


class Law(Struct):
    """Matrices are stored by rows. Those named `from_` act on [bends of ridges, 1, y, slopes of ridges]."""

    states: int
    actions: int
    size: int
    ridges: int
    bends: int
    passes: int
    length: float
    rows: int  # of scratch, for the kernels and for `choose`
    theta: Doubles
    numbers: Doubles
    drift: int  # addresses: of a kernel, and of what chooses the actions, with the kernel that it needs
    choose: int
    kernel: int
    is_followed: bool
    averaging: Doubles  # from the equations' drift to the step's, then its transpose
    coordinates: list[Coordinate]
    variances: Doubles  # of the step along each ridge
    heights: Doubles
    from_point: Doubles  # [1, y] to the positions along the ridges
    from_slopes: Doubles  # [1, y, slopes] to the gradient
    pull: Doubles  # from the excess over the box to what it adds to the gradient
    from_bends: Doubles  # [bends, 1] to the second derivatives that `choose` needs
    rest: Doubles  # the action of the first expansion
    low: Doubles
    high: Doubles
    projection: Projection
    # The rest is for `choose`, and is described there.
    trials: int
    table: Doubles
    places: Integers
    counts: Integers


@internal
def product(out: Any, matrix: Any, rows: Any, height: int, width: int, count: int) -> None:
    """Four terms at a time, since storing is what limits the speed."""
    whole = width - width % 4
    for i in range(height):
        target, weights = at(out, i * LANES), at(matrix, i * width)
        clear(target, count)
        for k in range(0, whole, 4):
            a, b, c, d, row = weights[k], weights[k + 1], weights[k + 2], weights[k + 3], at(rows, k * LANES)
            for lane in range(count):
                total = fma(c, row[2 * LANES + lane], fma(b, row[LANES + lane], a * row[lane]))
                target[lane] += fma(d, row[3 * LANES + lane], total)
        for k in range(whole, width):
            a, row = weights[k], at(rows, k * LANES)
            for lane in range(count):
                target[lane] += a * row[lane]


@internal
def copy_rows(target: Any, source: Any, rows: int, count: int) -> None:
    for row in range(rows):
        copy(at(target, row * LANES), at(source, row * LANES), count)


@internal
def _locate(law: Any, count: int, states: Any, drift: Any, point: Any, charts: Any, excess: Any) -> None:
    """The coordinates' means after the step: the nearest point of the box, and the rest."""
    clear(point, count)  # for now, the squared distance in half-widths of the saturation
    for i in range(law.size):
        own, rows, y = law.coordinates[i], at(charts, i * chart.ROWS * LANES), at(point, (1 + i) * LANES)
        x, f, length, variance = (
            at(states, own.state * LANES),
            at(drift, own.state * LANES),
            law.length,
            own.variance,
        )
        for lane in range(count):
            rows[chart.MEAN * LANES + lane] = rows[chart.VALUE * LANES + lane] = x[lane] + length * f[lane]
            rows[chart.VARIANCE * LANES + lane] = variance
            rows[chart.SLOPE * LANES + lane], rows[chart.LEAN * LANES + lane] = 1.0, 0.0
        if own.expect:
            call(own.expect, count, rows, own.axis, own.axis)
        centre, per_unit, middle, per_half = own.centre, own.per_unit, own.middle, 1.0 / own.half
        for lane in range(count):
            y[lane] = (rows[chart.VALUE * LANES + lane] - centre) * per_unit
            point[lane] += ((y[lane] - middle) * per_half) ** 2
    for lane in range(count):
        point[lane] = within(_FOLD - math.sqrt(point[lane]), 1.0, _FOLD)
    for i in range(law.size):
        own, y = law.coordinates[i], at(point, (1 + i) * LANES)
        middle, half, low, high = own.middle, own.half, own.low, own.high
        for lane in range(count):
            value = within(y[lane], middle - half * point[lane], middle + half * point[lane])
            y[lane] = within(value, low, high)
            excess[i * LANES + lane] = value - y[lane]
    for lane in range(count):
        point[lane] = 1.0


@internal
def _expand(law: Any, count: int, states: Any, drift: Any, gradient: Any, bends: Any, work: Any) -> None:
    """The gradient of E W in the step's mean, and the second derivatives that the law asks for."""
    n, ridges = law.size, law.ridges
    point, slopes = at(work, ridges * LANES), at(work, (ridges + 1 + n) * LANES)
    positions, fitted = at(slopes, ridges * LANES), at(slopes, 2 * ridges * LANES)
    safe, excess, charts = at(fitted, n * LANES), at(fitted, 2 * n * LANES), at(fitted, 3 * n * LANES)
    _locate(law, count, states, drift, point, charts, excess)
    product(positions, law.from_point, point, ridges, 1 + n, count)
    for k in range(ridges):
        heights, row = at(law.heights, k * BUMPS), k * LANES
        profile_at(count, at(positions, row), law.variances[k], heights, at(slopes, row), at(work, row))
    product(fitted, law.from_slopes, point, n, 1 + n + ridges, count)
    product(safe, law.pull, excess, n, n, count)
    product(bends, law.from_bends, work, law.bends, ridges + 1, count)
    for k in range(law.states):
        clear(at(gradient, k * LANES), count)
    for i in range(n):
        own, rows = law.coordinates[i], at(charts, i * chart.ROWS * LANES)
        target, per_unit, bend = at(gradient, own.state * LANES), own.per_unit, own.bend
        for lane in range(count):
            slope = fitted[i * LANES + lane] + safe[i * LANES + lane]
            lean = bend * per_unit * rows[chart.LEAN * LANES + lane]
            target[lane] += per_unit * (slope * rows[chart.SLOPE * LANES + lane] + lean)


def _act(count: int, tile: Any, law: Any) -> None:
    d, m = law.states, law.actions
    expansion = 3 * law.ridges + (4 + chart.ROWS) * law.size + 1
    memory = np.empty((3 * d + law.bends + law.rows + expansion) * LANES)
    drift, gradient, spare = at(memory, 0), at(memory, d * LANES), at(memory, 2 * d * LANES)
    bends, own = at(memory, 3 * d * LANES), at(memory, (3 * d + law.bends) * LANES)
    actions = at(own, d * LANES)
    copy_rows(own, tile, d, count)
    for j in range(m):
        for lane in range(count):
            actions[j * LANES + lane] = law.rest[j]
    for _ in range(law.passes):
        call(law.drift, count, own, law.theta, law.numbers)
        copy_rows(drift, at(actions, m * LANES), d, count)
        if law.is_followed:
            product(spare, law.averaging, drift, d, d, count)
            _expand(law, count, own, spare, spare, bends, at(own, law.rows * LANES))
            product(gradient, at(law.averaging, d * d), spare, d, d, count)
        else:
            _expand(law, count, own, drift, gradient, bends, at(own, law.rows * LANES))
        call(law.choose, count, own, law, drift, gradient, bends)
    for j in range(m):
        for lane in range(count):
            action = actions[j * LANES + lane]
            tile[(d + j) * LANES + lane] = action if math.isfinite(action) else law.rest[j]
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


act = Routine(_act, INTEGER, DOUBLES, Law.type)
CHOOSING = INTEGER, DOUBLES, Law.type, DOUBLES, DOUBLES, DOUBLES
