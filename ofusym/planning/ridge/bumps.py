"""The profile of a ridge: a row of Gaussian bumps, whose mean under Gaussian noise is a row of wider ones.

Along a ridge, positions are in standard deviations of the states that it was made for.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime.elementary import exp
from ofusym.runtime.intrinsics import fma, select
from ofusym.runtime.jit import compiled, inlined, internal
from ofusym.runtime.tiles import at

BUMPS, SPACING, WIDTH = 11, 0.7, 0.75
_FIRST = -SPACING * (BUMPS - 1) / 2
_REACH = 14.0  # every bump has vanished here, and the recurrence does not yet overflow
NEGLIGIBLE = 1e-12  # smaller entries would become subnormal in single precision, which is slow


@inlined
def smoothing(variance: float) -> tuple[float, float, float]:
    """Of a bump under noise: its precision, its height, and the change in the ratio of two neighbours."""
    precision = 1.0 / (WIDTH * WIDTH + variance)
    return precision, WIDTH * math.sqrt(precision), exp(-SPACING * SPACING * precision)


@inlined
def _first(position: float, precision: float) -> tuple[float, float, float]:
    """The distance from the first bump, its value, and the next one's ratio to it."""
    u = select(position > _REACH, _REACH, select(position > -_REACH, position, -_REACH)) - _FIRST
    return u, exp(-0.5 * u * u * precision), exp(SPACING * (u - 0.5 * SPACING) * precision)


@inlined
def _profile(position: float, smoothed: Any, heights: Any) -> tuple[float, float, float]:
    precision, peak, change = smoothed
    u, bump, ratio = _first(position, precision)
    total, first, second = 0.0, 0.0, 0.0
    for j in range(BUMPS):
        term = heights[j] * bump
        total, first, second = total + term, fma(term, j * SPACING, first), fma(term, j * j * SPACING, second)
        bump, ratio = bump * ratio, ratio * change
    square = SPACING * second - u * (2.0 * first - u * total)
    return (
        peak * total,
        peak * precision * (first - u * total),
        peak * precision * (square * precision - total),
    )


@internal
def profile_at(count: int, positions: Any, variance: float, heights: Any, slopes: Any, bends: Any) -> None:
    """Overwrite the positions with the smoothed profile, and give its first two derivatives."""
    smoothed = smoothing(variance)
    for lane in range(count):
        positions[lane], slopes[lane], bends[lane] = _profile(positions[lane], smoothed, heights)


@compiled
def uniform_profiles(out: np.ndarray, variances: np.ndarray, heights: np.ndarray) -> None:
    """`out` is three tables with a row for each ridge: the rows that `profile_at` takes."""
    _, ridges, count = out.shape
    for k in range(ridges):
        row = at(out, k * count)
        slopes, bends = at(row, ridges * count), at(row, 2 * ridges * count)
        profile_at(count, row, variances[k, 0], at(heights, k * BUMPS), slopes, bends)


@compiled
def varying_profiles(out: np.ndarray, variances: np.ndarray, heights: np.ndarray) -> None:
    """The same, with a variance for each point."""
    _, ridges, count = out.shape
    for k in range(ridges):
        row, own, tops = at(out, k * count), at(variances, k * count), at(heights, k * BUMPS)
        slopes, bends = at(row, ridges * count), at(row, 2 * ridges * count)
        for lane in range(count):
            row[lane], slopes[lane], bends[lane] = _profile(row[lane], smoothing(own[lane]), tops)


@compiled
def bump_changes(
    before: np.ndarray, after: np.ndarray, variances: np.ndarray, factors: np.ndarray, out: np.ndarray
) -> None:
    """For each bump of each ridge, a row of its mean after a step less its value before, with two factors."""
    ridges, count = before.shape
    work = np.empty((5, count))
    old, old_ratios, new, new_ratios, changes = work[0], work[1], work[2], work[3], work[4]
    precision, _, change = smoothing(0.0)
    for k in range(ridges):
        for lane in range(count):
            _, bump, old_ratios[lane] = _first(before[k, lane], precision)
            old[lane] = factors[0, lane] * bump
        for lane in range(count):
            wider, peak, changes[lane] = smoothing(variances[k, lane])
            _, bump, new_ratios[lane] = _first(after[k, lane], wider)
            new[lane] = factors[1, lane] * peak * bump
        for j in range(BUMPS):
            row = at(out, (k * BUMPS + j) * count)
            for lane in range(count):
                rise = new[lane] - old[lane]
                row[lane] = select(abs(rise) > NEGLIGIBLE, rise, 0.0)
                old[lane], old_ratios[lane] = old[lane] * old_ratios[lane], old_ratios[lane] * change
                new[lane], new_ratios[lane] = new[lane] * new_ratios[lane], new_ratios[lane] * changes[lane]
