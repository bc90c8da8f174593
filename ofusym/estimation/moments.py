"""The mean and variance of each equation's step, with their slopes in the parameters, a tile at a time.

`moments[0]` holds each equation's residual (observed less predicted), then the slopes of the
prediction; `moments[1]` holds the variances, then their slopes. Where equations share noise, each
is conditioned on the ones before it, so the joint likelihood is always a product of scalar ones.
"""

import math

import numpy as np

from ofusym.estimation.layout import END_SLOPE, FIRST_SLOPE, RANK_TOLERANCE, STATE, Layout
from ofusym.runtime.jit import inlined, internal
from ofusym.runtime.tiles import LANES, at, call, copy
from ofusym.runtime.walls import CLIPPED, MIRRORED, PERIODIC

# The law of a free step over its sd, given where it ended: the mean, then central moments two to four.
Step = tuple[float, float, float, float]
_NO_WEIGHT = 74.0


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
    of them is in doubt at a time. Otherwise a later one is conditioned on the mean and variance of
    the free step that the earlier one may have taken.
    """
    equations, scales, scale_slopes = layout.equations, layout.scales, layout.scale_slopes
    used, widest = len(equations), 0
    for i in range(used):
        widest = max(widest, equations[i, END_SLOPE] - equations[i, FIRST_SLOPE])
    varying = widest if layout.has_unknown_noise else 0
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
                clearance[i] = _clearance(walls, i, table[layout.inputs + equations[i, STATE], first + lane])
        for turn in range(used):
            pivot = 0
            for i in range(used):
                pivot = i if clearance[i] > clearance[pivot] else pivot
            if clearance[pivot] < 0.0:
                break
            is_sure, clearance[pivot] = clearance[pivot] == np.inf or turn == used - 1, -1.0
            variance = _settle(equations, rows, moments, pivot, lane)
            if variance == 0.0:
                continue
            if walls is not None and walls[pivot, 0] == PERIODIC:
                period = walls[pivot, 2] - walls[pivot, 1]
                moments[0, pivot, lane] -= period * np.rint(moments[0, pivot, lane] / period)
            step = moments[0, pivot, lane] / np.sqrt(variance), 0.0, 0.0, 0.0
            if walls is not None and not is_sure:
                observed = table[layout.inputs + equations[pivot, STATE], first + lane]
                step = _free_step(walls, pivot, observed, moments[0, pivot, lane], np.sqrt(variance))
            _eliminate(equations, rows, clearance, moments, pivot, lane, step)


@inlined
def _clearance(walls: np.ndarray, i: int, observed: float) -> float:
    """How far a reading is from a wall that could have moved it. Were theta to enter, L would jump."""
    distance = max(0.0, min(observed - walls[i, 1], walls[i, 2] - observed))
    if walls[i, 0] == MIRRORED or (walls[i, 0] == CLIPPED and distance * walls[i, 3] == 0.0):
        return distance * walls[i, 3]
    return np.inf


@internal
def _free_step(walls: np.ndarray, i: int, seen: float, error: float, sd: float) -> Step:
    low, high = walls[i, 1], walls[i, 2]
    if walls[i, 0] == CLIPPED:
        if low < seen < high:
            return error / sd, 0.0, 0.0, 0.0
        side = -1.0 if seen <= low else 1.0
        t = side * (error + (low if seen <= low else high) - seen) / sd
        if t > 25.0:
            return side * (t + 1.0 / t), t**-2.0, side * 2.0 * t**-3.0, 9.0 * t**-4.0
        h = math.exp(-0.5 * t * t) / (math.sqrt(0.5 * math.pi) * math.erfc(t / math.sqrt(2.0)))
        gap, second = h - t, 1.0 - h * (h - t)
        third = h * (gap * gap - second)
        excess = -h * (gap * (gap * gap - 3.0 * second) + third)
        return side * h, second, side * third, 3.0 * second**2 + excess
    images = error / sd, (error + 2.0 * (low - seen)) / sd, (error + 2.0 * (high - seen)) / sd
    best = min(images[0] ** 2, images[1] ** 2, images[2] ** 2)
    total = mean = second = third = fourth = 0.0
    for z in images:
        if z * z - best < _NO_WEIGHT:
            weight = math.exp(0.5 * (best - z * z))
            total, mean = total + weight, mean + weight * z
    for z in images:
        if z * z - best < _NO_WEIGHT:
            weight, d = math.exp(0.5 * (best - z * z)) / total, z - mean / total
            second, third, fourth = second + weight * d**2, third + weight * d**3, fourth + weight * d**4
    return mean / total, second, third, fourth


@inlined
def _settle(equations: np.ndarray, rows: np.ndarray, moments: np.ndarray, pivot: int, lane: int) -> float:
    """Store the variance that the pivot has left, with its slopes."""
    variance = _inner(rows, pivot, 0, pivot, 0)
    variance = variance if variance > RANK_TOLERANCE * moments[1, pivot, lane] else 0.0
    moments[1, pivot, lane], own = variance, len(rows) + equations[pivot, FIRST_SLOPE]
    for j in range(rows.shape[1] - 1):
        moments[1, own + j, lane] = 2.0 * _inner(rows, pivot, 0, pivot, 1 + j)
    return variance


@inlined
def _eliminate(
    equations: np.ndarray,
    rows: np.ndarray,
    clearance: np.ndarray,
    moments: np.ndarray,
    pivot: int,
    lane: int,
    step: Step,
) -> None:
    """Condition the equations still waiting on the pivot's step.

    A change dm in the pivot's mean over its sd, and dl in its log sd, tilts the law of that step by
    z*dm + z²*dl, which gives the slopes of its mean and variance.
    """
    used, varying, draws = rows.shape[0], rows.shape[1] - 1, rows.shape[2]
    own, variance = used + equations[pivot, FIRST_SLOPE], moments[1, pivot, lane]
    mean, second, third, fourth = step
    sd, doubt = np.sqrt(variance), np.sqrt(max(second, 0.0))
    for i in range(used):
        if clearance[i] < 0.0:
            continue
        other, gain = used + equations[i, FIRST_SLOPE], _inner(rows, i, 0, pivot, 0) / variance
        moments[0, i, lane] -= gain * sd * mean
        for j in range(equations[i, END_SLOPE] - equations[i, FIRST_SLOPE]):
            moments[0, other + j, lane] -= gain * (1.0 - second) * moments[0, own + j, lane]
        for j in range(varying):
            shared_slope = _inner(rows, i, 1 + j, pivot, 0) + _inner(rows, i, 0, pivot, 1 + j)
            gain_slope = (shared_slope - gain * moments[1, own + j, lane]) / variance
            moments[0, other + j, lane] += gain_slope * sd * mean
            gain_slope *= 1.0 - doubt
            if doubt > 0.0:
                dm, dl = moments[0, own + j, lane] / sd, 0.5 * moments[1, own + j, lane] / variance
                moments[0, other + j, lane] += gain * sd * (third + 2.0 * mean * second) * dl
                spreading = fourth - second * second + 2.0 * (mean * third - second)
                gain_slope -= gain * (third * dm + spreading * dl) / (2.0 * doubt)
            for draw in range(draws):
                change = gain * (1.0 - doubt) * rows[pivot, 1 + j, draw] + gain_slope * rows[pivot, 0, draw]
                rows[i, 1 + j, draw] -= change
        for draw in range(draws):
            rows[i, 0, draw] -= gain * (1.0 - doubt) * rows[pivot, 0, draw]


@inlined
def _inner(rows: np.ndarray, i: int, j: int, k: int, m: int) -> float:
    total = 0.0
    for draw in range(rows.shape[2]):
        total += rows[i, j, draw] * rows[k, m, draw]
    return total
