"""The even steps behind rounded stamps: a step of 1.25 s shows in whole seconds as waits of 1, 1, 1, 2.

Rounding keeps the stamps within a tick of a straight line, so its odd waits come at regular intervals.
Lost rows and truly uneven steps come at random, and wander from any line.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Waits that agree to this share need no mending: estimation takes them for equal.
_EQUAL = 1e-6
# A finer digit that so many waits do not show is too rare to matter.
_SAMPLED_WAITS = 5000
_DECIMAL_TICKS = 10.0 ** -np.arange(10)
# In ticks: one for the rounding, and one for a logger's unsteadiness.
_BAND = 2.0
# Fewer odd waits may be regular by chance. From 24 on, chance cannot keep them even within the whole band.
_FEWEST_ODD, _AMPLE_ODD = 6, 24
# A step of so few ticks is blurred more by its rounding than by any unsteadiness.
_COARSE = 4.0
# Rounding moves a wait by under a tick. The rest allows for the error of the step's estimate.
_FURTHEST_WAIT = 1.2


class _Stretch(NamedTuple):
    rows: slice
    step: float
    odd_waits: int
    is_rounded: bool


class Evened(NamedTuple):
    waits: np.ndarray
    tick: float
    step: float  # of the longest stretch


def evened(waits: np.ndarray, stamps: np.ndarray, minute: float | None, expected: float) -> Evened | None:
    """None unless the stamps are rounded. A step that agrees with `expected` is taken to be just that."""
    shortest, longest = np.fmin.reduce(waits), np.fmax.reduce(waits)
    if not longest - shortest > _EQUAL * longest:
        return None
    tick = _tick(waits, abs(stamps[np.isfinite(stamps)]).max(), minute)
    ticks = waits / tick
    np.rint(ticks, out=ticks)
    stretches, evidence = [], 0
    for stretch in _stretches(ticks):
        stretches.append(stretch)
        evidence += stretch.odd_waits if stretch.is_rounded else -max(stretch.odd_waits, 1)
        if evidence < -_AMPLE_ODD:
            return None
    if evidence <= 0:
        return None
    even, steps = waits.copy(), list[float]()
    # Stretches between gaps share the step of the longest one that they agree with.
    for rows, own, _, is_rounded in sorted(stretches, key=lambda s: s.rows.start - s.rows.stop):
        for step in [*steps, expected / tick, own] if is_rounded else steps:
            is_near = abs(ticks[rows] - step) < _FURTHEST_WAIT
            if (is_near.all() or not is_rounded) and abs((ticks[rows][is_near] - step).sum()) <= _BAND:
                even[rows][is_near] = step * tick
                if step not in steps:
                    steps.append(step)
                break
    return Evened(even, tick, steps[0] * tick) if steps and steps[0] < 1 / _EQUAL else None


def _tick(waits: np.ndarray, largest_stamp: float, minute: float | None) -> float:
    """The last digit of the stamps as written, or else of a double."""
    last_bit = float(np.spacing(largest_stamp))
    if len(waits) > _SAMPLED_WAITS:
        waits = np.random.default_rng(0).choice(waits, _SAMPLED_WAITS)
    for tick in [minute, *_DECIMAL_TICKS] if minute else _DECIMAL_TICKS:
        # Each of a wait's two stamps is off by up to a bit, and a tick must stand clear of that.
        if tick > 8 * last_bit and not (abs(waits - tick * np.rint(waits / tick)) > 2 * last_bit).any():
            return float(tick)
    return last_bit


def _stretches(ticks: np.ndarray) -> Iterator[_Stretch]:
    """Each is as long as can be while its stamps stay near a line."""
    first = 0
    while first < len(ticks):
        rows = slice(first, first + _straight_length(ticks[first:]))
        if np.isfinite(ticks[first]):
            step, width = _line(ticks[rows])
            odd = int(np.count_nonzero(ticks[rows] != np.rint(step)))
            yield _Stretch(rows, step, odd, odd >= _FEWEST_ODD and width <= 1 + odd / _AMPLE_ODD)
        first = rows.stop


def _straight_length(ticks: np.ndarray) -> int:
    def bends(length: int) -> bool:
        part = ticks[:length]
        mean = part.mean()
        # Rounding alone gives waits of two lengths, and unsteady ones that are finely stamped are real.
        is_steady = abs(part - mean).max() < _FURTHEST_WAIT and (mean <= _COARSE or np.ptp(part) <= 1)
        return not (is_steady and _line(part)[1] <= _BAND)

    known = 1
    while known < len(ticks):
        tried = min(4 * known, len(ticks))
        if bends(tried):
            return known + bisect_left(range(known + 1, tried), True, key=bends)
        known = tried
    return known


def _line(ticks: np.ndarray) -> tuple[float, float]:
    """The slope of the stamps by least squares, and the width of the band that holds them."""
    stamps, rows = np.append(0.0, np.cumsum(ticks - ticks[0])), np.arange(len(ticks) + 1) - len(ticks) / 2
    slope = stamps @ rows / (rows @ rows)
    return float(ticks[0] + slope), float(np.ptp(stamps - slope * rows))
