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
_LAST, _FIRST = BUMPS - 1, -SPACING * (BUMPS - 1) / 2  # the index of one bump, and the position of another
_REACH = 14.0  # every bump has vanished here, and the recurrence does not yet overflow
NEGLIGIBLE = 1e-12  # smaller entries would become subnormal in single precision, which is slow


@inlined
def smoothing(variance: float) -> tuple[float, float, float]:
    """Of a bump under noise: its precision, its height, and the change in the ratio of two neighbours."""
    precision = 1.0 / (WIDTH * WIDTH + variance)
    return precision, WIDTH * math.sqrt(precision), exp(-SPACING * SPACING * precision)


@inlined
def _from_first(position: float) -> float:
    return select(position > _REACH, _REACH, select(position > -_REACH, position, -_REACH)) - _FIRST


@inlined
def _factors(u: float, precision: float) -> tuple[float, float]:
    """At u from the first, bump j is envelope * ratio^j * change^(i(i - 1)/2), where i + j = _LAST."""
    envelope = exp(precision * (0.5 * _LAST * (_LAST - 1) * SPACING * SPACING - 0.5 * u * u))
    return envelope, exp(precision * SPACING * (u - (_LAST - 0.5) * SPACING))


@inlined
def _profile(
    u: float, envelope: float, ratio: float, smoothed: Any, heights: Any
) -> tuple[float, float, float]:
    """By Horner's rule in the ratio."""
    precision, peak, change = smoothed
    total, first, second, weight, step = heights[_LAST], 0.0, 0.0, 1.0, 1.0
    for i in range(1, BUMPS):
        weight, step = weight * step, step * change
        second, first = fma(second, ratio, first), fma(first, ratio, total)
        total = fma(total, ratio, weight * heights[_LAST - i])
    ratio, peak = SPACING * ratio, peak * envelope
    first, second = ratio * first, ratio * (SPACING * first + 2.0 * ratio * second)
    square = second - u * (2.0 * first - u * total)
    return (
        peak * total,
        peak * precision * (first - u * total),
        peak * precision * (square * precision - total),
    )


@internal
def profile_at(count: int, positions: Any, variance: float, heights: Any, slopes: Any, bends: Any) -> None:
    """Overwrite the positions with the smoothed profile, and give its first two derivatives.

    In two short loops, the processor can overlap one lane's work with the next one's.
    """
    smoothed = smoothing(variance)
    for lane in range(count):
        positions[lane] = _from_first(positions[lane])
        slopes[lane], bends[lane] = _factors(positions[lane], smoothed[0])
    for lane in range(count):
        positions[lane], slopes[lane], bends[lane] = _profile(
            positions[lane], slopes[lane], bends[lane], smoothed, heights
        )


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
            u, smoothed = _from_first(row[lane]), smoothing(own[lane])
            envelope, ratio = _factors(u, smoothed[0])
            row[lane], slopes[lane], bends[lane] = _profile(u, envelope, ratio, smoothed, tops)


@inlined
def _first(position: float, precision: float) -> tuple[float, float]:
    """The first bump's value, and the next one's ratio to it."""
    u = _from_first(position)
    return exp(-0.5 * u * u * precision), exp(SPACING * (u - 0.5 * SPACING) * precision)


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
            bump, old_ratios[lane] = _first(before[k, lane], precision)
            old[lane] = factors[0, lane] * bump
        for lane in range(count):
            wider, peak, changes[lane] = smoothing(variances[k, lane])
            bump, new_ratios[lane] = _first(after[k, lane], wider)
            new[lane] = factors[1, lane] * peak * bump
        for j in range(BUMPS):
            row = at(out, (k * BUMPS + j) * count)
            for lane in range(count):
                rise = new[lane] - old[lane]
                row[lane] = select(abs(rise) > NEGLIGIBLE, rise, 0.0)
                old[lane], old_ratios[lane] = old[lane] * old_ratios[lane], old_ratios[lane] * change
                new[lane], new_ratios[lane] = new[lane] * new_ratios[lane], new_ratios[lane] * changes[lane]
