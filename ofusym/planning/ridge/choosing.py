"""Two ways to the action that is best on an expansion of E W. Each overwrites the actions on a tile.

Both are given the drift at the present action, the gradient of E W and some of its second derivatives.
"""

import math
from typing import Any

import numpy as np

from ofusym.planning.laws import within
from ofusym.planning.ridge.law import CHOOSING, copy_rows
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.projection import FREE
from ofusym.runtime.tiles import LANES, at, call, clear

SLOPES = "drift/actions", "reward/actions", "reward/actions/actions"
_TINY = 1e-200  # the least curvature, so that an action with neither slope nor curvature rests


@internal
def _add_products(target: Any, factor: float, a: Any, b: Any, count: int) -> None:
    for lane in range(count):
        target[lane] += factor * a[lane] * b[lane]


@internal
def _quadratic(law: Any, count: int, entries: Any, gradient: Any, bends: Any, slopes: Any) -> None:
    """The slope in each action, followed by the negated matrix of second derivatives."""
    m, places, matrix = law.actions, law.places, at(slopes, law.actions * LANES)
    for j in range(m):
        own, least = at(bends, j * LANES), law.table[m * m + j]
        for lane in range(count):
            own[lane] = math.sqrt(select(own[lane] > least, own[lane], least))
    for row in range(m + m * m):
        clear(at(slopes, row * LANES), count)
    for cell in range(m * m):
        left, right = at(bends, cell // m * LANES), at(bends, cell % m * LANES)
        _add_products(at(matrix, cell * LANES), law.table[cell], left, right, count)
    for k in range(law.counts[1]):
        target, entry = at(slopes, places[2 * k + 1] * LANES), at(entries, k * LANES)
        if k < law.counts[0]:
            _add_products(target, 1.0, entry, at(gradient, places[2 * k] * LANES), count)
        else:
            sign = float(places[2 * k])
            for lane in range(count):
                target[lane] += sign * entry[lane]


def _by_parabolas(count: int, tile: Any, law: Any, drift: Any, gradient: Any, bends: Any) -> None:
    """For a drift that is affine in the actions and a reward that is a concave quadratic in them.

    The kernel gives the SLOPES. For each entry, `places` holds a state or a sign, and a row of the quadratic.
    `table` holds the correlations of the curvature that a step adds, then the least of its diagonal.
    """
    m, actions = law.actions, at(tile, law.states * LANES)
    entries = at(actions, m * LANES)
    slopes = at(entries, law.counts[1] * LANES)
    matrix, change = at(slopes, m * LANES), at(slopes, (m + m * m) * LANES)
    call(law.kernel, count, tile, law.theta, law.numbers)
    _quadratic(law, count, entries, gradient, bends, slopes)
    for turn in range(law.trials):
        j = turn % m
        own, slope, row = at(actions, j * LANES), at(slopes, j * LANES), at(matrix, j * m * LANES)
        low, high, bend = law.low[j], law.high[j], at(row, j * LANES)
        for lane in range(count):
            best = within(own[lane] + slope[lane] / select(bend[lane] > _TINY, bend[lane], _TINY), low, high)
            change[lane], own[lane] = best - own[lane], best
        for k in range(m):
            _add_products(at(slopes, k * LANES), -1.0, at(row, k * LANES), change, count)
    if law.projection.hold:
        # Its distance is that of the mean curvature, so the peak's projection is the best allowed action.
        copy_rows(matrix, actions, m, count)
        for j in range(m):
            square = law.projection.units[j] ** 2
            for lane in range(count):
                actions[j * LANES + lane] += square * slopes[j * LANES + lane]
        call(law.projection.hold, count, tile, law.theta, law.projection, np.int64(0), np.int64(FREE))
        for j in range(m):
            for lane in range(count):
                action = actions[j * LANES + lane]
                actions[j * LANES + lane] = action if math.isfinite(action) else matrix[j * LANES + lane]


@internal
def _judge(law: Any, count: int, outputs: Any, drift: Any, gradient: Any, bends: Any) -> None:
    """Add the expansion to the reward. `places` holds two states for each bend, and a row of covariance."""
    d = law.states
    worth = at(outputs, d * LANES)
    for i in range(d):
        for lane in range(count):
            outputs[i * LANES + lane] -= drift[i * LANES + lane]
            worth[lane] += gradient[i * LANES + lane] * outputs[i * LANES + lane]
    for k in range(law.bends):
        left, right = at(outputs, law.places[3 * k] * LANES), at(outputs, law.places[3 * k + 1] * LANES)
        bend, row, length = at(bends, k * LANES), law.places[3 * k + 2], law.length
        for lane in range(count):
            worth[lane] += length * bend[lane] * left[lane] * right[lane]
        if row:
            _add_products(worth, 1.0, bend, at(outputs, row * LANES), count)


def _by_search(count: int, tile: Any, law: Any, drift: Any, gradient: Any, bends: Any) -> None:
    """For any model. The kernel gives the drift, the reward and, if actions change it, the covariance.

    A trial is a row of `table`: whether it starts from the best so far, or else from where the last did;
    then for each action, the share of that which is kept, and what is added.
    """
    d, m, actions = law.states, law.actions, at(tile, law.states * LANES)
    outputs, base = at(actions, m * LANES), at(tile, law.counts[0] * LANES)
    best, top, worth = at(base, m * LANES), at(base, 2 * m * LANES), at(actions, (m + d) * LANES)
    copy_rows(best, actions, m, count)
    for lane in range(count):
        top[lane] = -math.inf
    for trial in range(law.trials):
        row = at(law.table, trial * (1 + 2 * m))
        if row[0] > 0.0:
            copy_rows(base, best, m, count)
        for j in range(m):
            kept, added, low, high = row[1 + 2 * j], row[2 + 2 * j], law.low[j], law.high[j]
            for lane in range(count):
                actions[j * LANES + lane] = within(kept * base[j * LANES + lane] + added, low, high)
        if law.projection.hold:
            call(law.projection.hold, count, tile, law.theta, law.projection, np.int64(0), np.int64(FREE))
        call(law.kernel, count, tile, law.theta, law.numbers)
        _judge(law, count, outputs, drift, gradient, bends)
        for lane in range(count):
            if worth[lane] > top[lane] and math.isfinite(actions[lane]):
                top[lane] = worth[lane]
                for j in range(m):
                    best[j * LANES + lane] = actions[j * LANES + lane]
    copy_rows(actions, best, m, count)


by_parabolas, by_search = Routine(_by_parabolas, *CHOOSING), Routine(_by_search, *CHOOSING)
