"""The mean and variance of each equation's step, with their slopes in the parameters, a tile at a time.

`moments[0]` holds each equation's residual (observed less predicted), then the slopes of the
prediction; `moments[1]` holds the variances, then their slopes. Where equations share noise, each
is conditioned on the ones before it, so the joint likelihood is always a product of scalar ones.
"""

import numpy as np

from ofusym.estimation.layout import END_SLOPE, FIRST_SLOPE, RANK_TOLERANCE, STATE, Layout
from ofusym.runtime.jit import internal
from ofusym.runtime.tiles import LANES, at, call, copy
from ofusym.runtime.walls import CLIPPED, MIRRORED, PERIODIC


@internal
def fill_moments(
    layout: Layout,
    walls: np.ndarray | None,
    correlated_draws: int | None,
    table: np.ndarray,
    first: int,
    count: int,
    theta: np.ndarray,
    tile: np.ndarray,
    moments: np.ndarray,
) -> None:
    equations, slopes, scales, scale_slopes = (
        layout.equations,
        layout.slopes,
        layout.scales,
        layout.scale_slopes,
    )
    width, used = table.shape[1], len(equations)
    for row in range(layout.inputs):
        copy(at(tile, row * LANES), at(table, row * width + first), count)
    call(layout.address, count, tile, theta, layout.numbers)
    step = at(table, (len(table) - 1) * width + first)
    means, variances = at(moments, 0), at(moments, moments.shape[1] * LANES)
    for i in range(used):
        state = equations[i, STATE]
        before, after = at(tile, state * LANES), at(table, (layout.inputs + state) * width + first)
        drift, residual = at(tile, (layout.inputs + state) * LANES), at(means, i * LANES)
        for lane in range(count):
            residual[lane] = after[lane] - before[lane] - step[lane] * drift[lane]
        clear(at(variances, i * LANES), count)
    for k in range(len(slopes)):
        clear(at(means, (used + k) * LANES), count)
        clear(at(variances, (used + k) * LANES), count)
        if slopes[k, 1]:
            slope, source = at(means, (used + k) * LANES), at(tile, slopes[k, 1] * LANES)
            for lane in range(count):
                slope[lane] = step[lane] * source[lane]
    for q in range(len(scales)):
        scale = at(tile, scales[q, 2] * LANES)
        _add_product(at(variances, scales[q, 0] * LANES), 1.0, step, scale, scale, count)
    for t in range(len(scale_slopes)):
        scale, source = at(tile, scales[scale_slopes[t, 0], 2] * LANES), at(tile, scale_slopes[t, 2] * LANES)
        _add_product(at(variances, (used + scale_slopes[t, 1]) * LANES), 2.0, step, scale, source, count)
    if correlated_draws is not None:
        _condition(layout, walls, correlated_draws, table, first, count, tile, moments)


@internal
def clear(row: np.ndarray, count: int) -> None:
    for lane in range(count):
        row[lane] = 0.0


@internal
def _add_product(
    row: np.ndarray, factor: float, a: np.ndarray, b: np.ndarray, c: np.ndarray, count: int
) -> None:
    for lane in range(count):
        row[lane] += factor * a[lane] * b[lane] * c[lane]


@internal
def _condition(
    layout: Layout,
    walls: np.ndarray | None,
    draws: int,
    table: np.ndarray,
    first: int,
    count: int,
    tile: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Gram-Schmidt on the rows of S, carrying derivatives along.

    Equations that a wall may have touched come last, so the result is exact whenever at most one
    of them is in doubt at a time. Two at once are taken as independent, given the rest.
    """
    equations, scales, scale_slopes = layout.equations, layout.scales, layout.scale_slopes
    used, widest = len(equations), 0
    for i in range(used):
        widest = max(widest, equations[i, END_SLOPE] - equations[i, FIRST_SLOPE])
    varying = widest if len(scale_slopes) else 0
    # rows[i, 0] is equation i's row of sqrt(step)*S, and rows[i, 1 + j] its slope in the j-th parameter.
    rows, clearance = np.empty((used, 1 + varying, draws)), np.empty(used)
    for lane in range(count):
        rows[:] = 0.0
        root = np.sqrt(table[-1, first + lane])
        for q in range(len(scales)):
            rows[scales[q, 0], 0, scales[q, 1]] = root * tile[scales[q, 2] * LANES + lane]
        for t in range(len(scale_slopes)):
            i, draw = scales[scale_slopes[t, 0], 0], scales[scale_slopes[t, 0], 1]
            j = scale_slopes[t, 1] - equations[i, FIRST_SLOPE]
            rows[i, 1 + j, draw] = root * tile[scale_slopes[t, 2] * LANES + lane]
        for i in range(used):
            clearance[i] = np.inf if moments[1, i, lane] > 0.0 else -1.0
            if walls is not None and clearance[i] > 0.0:
                observed = table[layout.inputs + equations[i, STATE], first + lane]
                clearance[i] = _clearance(walls[i], observed, moments, i, lane)
        for _ in range(used):
            pivot = 0
            for i in range(used):
                pivot = i if clearance[i] > clearance[pivot] else pivot
            if clearance[pivot] < 0.0:
                break
            is_seen, clearance[pivot] = clearance[pivot] > 0.0, -1.0
            _eliminate(equations, rows, clearance, moments, pivot, lane, is_seen)


@internal
def _clearance(wall: np.ndarray, observed: float, moments: np.ndarray, i: int, lane: int) -> float:
    """Standard deviations from an observation to a wall that could have moved it. Wraps an angle's residual."""
    distance = max(0.0, min(observed - wall[1], wall[2] - observed))
    if wall[0] == PERIODIC:
        moments[0, i, lane] -= (wall[2] - wall[1]) * np.rint(moments[0, i, lane] / (wall[2] - wall[1]))
    if wall[0] == MIRRORED or (wall[0] == CLIPPED and distance == 0.0):
        return distance / np.sqrt(moments[1, i, lane])
    return np.inf


@internal
def _eliminate(
    equations: np.ndarray,
    rows: np.ndarray,
    clearance: np.ndarray,
    moments: np.ndarray,
    pivot: int,
    lane: int,
    is_seen: bool,
) -> None:
    """Settle the pivot's variance, and condition the equations still waiting on its residual."""
    used, varying, draws = rows.shape[0], rows.shape[1] - 1, rows.shape[2]
    own = used + equations[pivot, FIRST_SLOPE]
    variance = _inner(rows, pivot, 0, pivot, 0)
    moments[1, pivot, lane] = variance = (
        variance if variance > RANK_TOLERANCE * moments[1, pivot, lane] else 0.0
    )
    for j in range(varying):
        moments[1, own + j, lane] = 2.0 * _inner(rows, pivot, 0, pivot, 1 + j)
    for i in range(used):
        if clearance[i] < 0.0 or variance == 0.0 or not is_seen:
            continue
        other, gain = used + equations[i, FIRST_SLOPE], _inner(rows, i, 0, pivot, 0) / variance
        moments[0, i, lane] -= gain * moments[0, pivot, lane]
        for j in range(equations[i, END_SLOPE] - equations[i, FIRST_SLOPE]):
            moments[0, other + j, lane] -= gain * moments[0, own + j, lane]
        for j in range(varying):
            shared_slope = _inner(rows, i, 1 + j, pivot, 0) + _inner(rows, i, 0, pivot, 1 + j)
            gain_slope = (shared_slope - gain * moments[1, own + j, lane]) / variance
            moments[0, other + j, lane] += gain_slope * moments[0, pivot, lane]
            for draw in range(draws):
                rows[i, 1 + j, draw] -= gain * rows[pivot, 1 + j, draw] + gain_slope * rows[pivot, 0, draw]
        for draw in range(draws):
            rows[i, 0, draw] -= gain * rows[pivot, 0, draw]


@internal
def _inner(rows: np.ndarray, i: int, j: int, k: int, m: int) -> float:
    total = 0.0
    for draw in range(rows.shape[2]):
        total += rows[i, j, draw] * rows[k, m, draw]
    return total
