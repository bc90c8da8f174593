"""Weights w with E W(wall(t + sqrt(v)*xi)) = sum_j w_j W_j along one axis, t and v being in cells.

Noise narrower than a cell: the exact Gaussian mean of the quintic through the six nearest nodes.
Wider noise: the Gaussian sampled at the nodes, which is exact to exp(-2 pi^2 v).
W(wall(.)) has a kink at a wall. There the cubic through the first four nodes takes over, with the
Gaussian's partial moments for narrow noise and the Euler-Maclaurin term for wide noise.
A slightly negative v takes variance away, and the derivatives in t serve correlated noise.

The monotone variant has no negative weight: it interpolates linearly, and adds whatever variance
that leaves missing. It is of first or second order only, but policy iteration on it cannot diverge.
"""

import math
from typing import Any

import numpy as np

from ofusym.planning.structs import Axis, Stencil
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, inlined, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, REAL, after
from ofusym.runtime.tiles import at, call
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED, PERIODIC

REACH = 6.3  # standard deviations
PADDING = 8  # zeros after the last weight, so that they can be read eight at a time


def width(variance: float, size: int) -> int:
    """The most nodes that a stencil has."""
    return 6 if variance < 1 else min(2 * int(REACH * math.sqrt(variance)) + 4, size)


@inlined
def moments(t: float, v: float) -> tuple[float, ...]:
    """The Gaussian's mean of x^n/n!, for n up to 5."""
    m2 = (t * t + v) * 0.5
    m3 = t * (m2 + v) * (1 / 3)
    m4 = (t * m3 + v * m2) * 0.25
    return 1.0, t, m2, m3, m4, (t * m4 + v * m3) * 0.2


@inlined
def differentiated(powers: tuple[float, ...]) -> tuple[float, ...]:
    return 0.0, powers[0], powers[1], powers[2], powers[3], powers[4]


@inlined
def quintic(powers: tuple[float, ...]) -> tuple[float, ...]:
    """The weights of nodes -2 to 3, from the `moments` for 0 <= t < 1 and v < 1."""
    m0, t, m2, m3, m4, m5 = powers
    m2, m3 = m2 * (1 / 12), m3 * 0.25
    return (
        t * 0.05 - m2 - m3 + m4 - m5,
        16.0 * m2 - t * 0.5 - m3 - 4.0 * m4 + 5.0 * m5,
        m0 - t * (1 / 3) - 30.0 * m2 + 10.0 * (m3 - m5) + 6.0 * m4,
        t + 16.0 * m2 - 14.0 * m3 - 4.0 * m4 + 10.0 * m5,
        7.0 * m3 - t * 0.25 - m2 + m4 - 5.0 * m5,
        t * (1 / 30) - m3 + m5,
    )


@inlined
def _monotone(t: float, v: float) -> tuple[float, ...]:
    s = 1.0 - t
    side = 0.5 * select(v > t * s, v - t * s, 0.0)
    return 0.0, s * side, s + (t - 2.0 * s) * side, t + (s - 2.0 * t) * side, t * side, 0.0


@inlined
def is_plain(t: float, v: float, last: float) -> bool:
    """Whether `quintic` is the whole stencil, with the ends, 0 and `last`, out of reach."""
    room = select(t < last - t, t, last - t)
    return (v < 1.0) & (room > 2.0) & (room * room > REACH * REACH * v)


@internal
def _deposit(axis: Any, stencil: Any, node: int, weight: float) -> None:
    last = axis.size - 1
    slot = node - stencil.first
    if axis.low_end == PERIODIC:
        slot %= last + 1
    else:
        slot -= node
        while node < 0 or node > last:
            end, outward = (0, -1) if node < 0 else (last, 1)
            wall = axis.high_end if end > 0 else axis.low_end
            node = end if wall == CLIPPED else 2 * end - node + outward * (wall == FREE)
        slot += node
    after(stencil)[slot] += weight


@inlined
def _hermite(u: float, precision: float, derivative: int) -> float:
    """A derivative of the Gaussian density at u, over that density."""
    before, value = 0.0, 1.0
    for n in range(derivative):
        before, value = value, -(u * value + n * before) * precision
    return value


def _add_wall(wall: int, u: float, v: float, derivative: int, weights: Any, inward: int) -> None:
    """Add the terms in the cubic at a wall u cells from the mean; `weights[0]` is the wall's node."""
    a0 = a1 = a2 = a3 = 0.0  # the means of x^n/n!
    s = math.sqrt(v) + 1e-12
    density = math.exp(-0.5 * (u / s) * (u / s)) * (1 / math.sqrt(2 * math.pi)) / s
    kink = 2.0 if wall == MIRRORED else 1.0
    if v >= 1.0:
        a1 = kink * density * _hermite(u, 1.0 / v, derivative) / 12.0
    else:
        if u < 2.0:
            a0, a1, a2, a3, _, _ = moments(u, v)
        # The same means over the part beyond the wall.
        b0 = 0.5 * math.erfc(u / s * math.sqrt(0.5))
        b1 = u * b0 - s * s * density
        b2 = (u * b1 + v * b0) * 0.5
        b3 = (u * b2 + v * b1) * (1 / 3)
        for n in range(derivative):
            a0, a1, a2, a3 = 0.0, a0, a1, a2
            b0, b1, b2, b3 = -density * _hermite(u, 1.0 / (s * s), n), b0, b1, b2
        a1, a2, a3 = a1 - kink * b1, a2 - (2.0 - kink) * b2, a3 - kink * b3
    sign = inward if derivative & 1 else 1
    weights[0] += sign * (a0 - a1 * (11 / 6) + 2.0 * a2 - a3)
    weights[inward] += sign * (3.0 * a1 - 5.0 * a2 + 3.0 * a3)
    weights[2 * inward] += sign * (4.0 * a2 - 1.5 * a1 - 3.0 * a3)
    weights[3 * inward] += sign * (a1 * (1 / 3) - a2 + a3)


@inlined
def _folded(axis: Any, t: float, reach: float) -> tuple[float, bool]:
    """The mean brought within reach of the axis, and whether it is now a mirror image."""
    low, high, is_image = axis.fold_low, axis.fold_high, False
    if axis.fold == PERIODIC:
        t -= (high - low) * np.floor((t - low) / (high - low))
    elif axis.fold == MIRRORED:
        if high - low < math.inf:
            t -= 2.0 * (high - low) * np.floor((t - low) / (2.0 * (high - low)))
        is_image = (t < low) | (t > high)
        t = select(t < low, low + low - t, select(t > high, high + high - t, t))
    bottom = -select(axis.low_end == FREE, 0.5, 1.0 + reach)
    top = axis.size + select(axis.high_end == FREE, -0.5, reach)
    return select(t > top, top, select(t > bottom, t, bottom)), is_image


@inlined
def _landing(axis: Any, mean: float) -> int:
    """The node at which a step along an exact axis ends."""
    t, _ = _folded(axis, np.rint(select(abs(mean) < 1e12, mean, math.copysign(1e12, mean))), 0.0)
    return int(select(t > axis.size - 1.0, axis.size - 1.0, select(t > 0.0, t, 0.0)))


def _fill(axis: Any, mean: float, v: float, derivative: int, stencil: Any) -> None:
    """The stencil in every case. A mean or variance that is not finite gives a weight of NaN."""
    size, poison = axis.size, (mean - mean) + (v - v)
    if axis.is_exact:
        stencil.first, stencil.count, weights = _landing(axis, mean), 1, after(stencil)
        for slot in range(1 + PADDING):
            weights[slot] = 0.0
        weights[0] = 1.0 + poison
        return
    # Wider noise fills a closed axis evenly, and shows that an open one is too short.
    widest = size * size * select((axis.low_end == FREE) | (axis.high_end == FREE), 0.1, 4.0)
    v = select(v < widest, v, widest)
    reach = REACH * math.sqrt(select(v > 0.0, v, 0.0))
    t, is_image = _folded(axis, select(abs(mean) < 1e12, mean, math.copysign(1e12, mean)), reach)
    cell = int(np.floor(t))
    half = int(reach) + 1 if v >= 1.0 else 3
    first, end = cell + 1 - half, cell + 1 + half
    is_walled = not axis.is_monotone and axis.low_end != PERIODIC
    above, margin = size - 1.0 - t, select(reach > 2.0, reach, 2.0)
    at_low = is_walled and axis.low_end != FREE and t < margin and t <= above + reach * (v >= 1.0)
    at_high = is_walled and axis.high_end != FREE and above < margin and above < t + reach * (v >= 1.0)
    if axis.low_end == PERIODIC:
        first, count = first % size, (2 * half if 2 * half < size else size)
    else:
        first -= cell >= size - 1  # for the mirror image of the last node
        first = 0 if at_low or first < 0 else (first if first < size - 4 else size - 4)
        end = size if at_high or end > size else (end if end > 4 else 4)
        count = end - first
    stencil.first, stencil.count, weights = first, count, after(stencil)
    for slot in range(count + PADDING):
        weights[slot] = 0.0
    if v >= 1.0:
        offset = cell + 1 - half - t
        weight = math.exp(-0.5 * offset * offset / v) / math.sqrt(2 * math.pi * v)
        ratio, decay = math.exp(-(offset + 0.5) / v), math.exp(-1.0 / v)
        missing, precision = 0.0 if derivative else 1.0, 1.0 / v
        for node in range(cell + 1 - half, cell + 1 + half):
            term = weight * _hermite(t - node, precision, derivative)
            if first <= node < first + count:
                weights[node - first] += term
            else:
                _deposit(axis, stencil, node, term)
            missing, weight, ratio = missing - term, weight * ratio, ratio * decay
        _deposit(axis, stencil, cell, missing)
    elif not ((at_low and t < 2.0) or (at_high and above < 2.0)):
        powers = moments(t - cell, v)
        for _ in range(derivative):
            powers = differentiated(powers)
        narrow = _monotone(t - cell, v) if axis.is_monotone else quintic(powers)
        for slot in range(6):
            if first <= cell - 2 + slot < first + count:
                weights[cell - 2 + slot - first] += narrow[slot]
            else:
                _deposit(axis, stencil, cell - 2 + slot, narrow[slot])
    if at_low:
        call(axis.add_wall, axis.low_end, t, v, derivative, weights, 1)
    if at_high:
        call(axis.add_wall, axis.high_end, above, v, derivative, at(weights, count - 1), -1)
    if is_image and derivative & 1:
        for slot in range(count):
            weights[slot] = -weights[slot]
    weights[0] += poison


fill = Routine(_fill, Axis.type, REAL, REAL, INTEGER, Stencil.type)
_wall_terms = Routine(_add_wall, INTEGER, REAL, REAL, INTEGER, DOUBLES, INTEGER)


def ends(low: int, high: int) -> dict[str, int]:
    """Those fields of an `Axis`. Only a model with a wall compiles its terms."""
    has_wall = bool({low, high} & {CLIPPED, MIRRORED})
    return {"low_end": low, "high_end": high, "add_wall": _wall_terms.address if has_wall else 0}
