"""The compiled pass of the channel of outcomes, a tile at a time. `runtime.terms` lists the kinds of term.

The information is Fisher's. For an event whose rate moves, it is the sum of ∇λ∇λ'/λ² over its occurrences,
and a divergence is likewise measured where it occurred. Constants that no parameter moves are left out.
"""

import math
from typing import Any

import numpy as np

from ofusym.estimation.likelihood.channel import COUNT, DIVERGENCE, GRADIENT, LOSS, REFERENCE, Batch
from ofusym.estimation.likelihood.coordinates import LOGARITHM, Axis, natural
from ofusym.runtime import laws
from ofusym.runtime.elementary import log
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.structs import INTEGER, Doubles, Integers, Struct
from ofusym.runtime.terms import EXACT, MOVING, Kernel, evaluate
from ofusym.runtime.tiles import LANES, at, call, copy, dot, multiply

# Rows of scratch: a term's loss, its slopes and its curvatures in the arguments a and b, and half its
# squared score or the like. Each is zero where the value is missing. Then two more for products.
_LOSS, _BY_A, _BY_B, _AA, _AB, _BB, _GAUGE, _FIRST, _SECOND, SCRATCH_ROWS = range(10)


class Observed(Struct):
    kind: int
    part: int
    value: Doubles
    arguments: Doubles  # two rows
    reference: Doubles  # the same at the theta that a divergence is taken from
    size: int
    parameters: Integers
    slopes: Integers  # two rows of the tile for each
    has_first: bool  # whether any slope is of the first argument


class Densities(Struct):
    values: Kernel
    slopes: Kernel
    tile: Doubles
    size: int
    terms: list[Observed]
    parameters: int
    axes: list[Axis]
    theta: Doubles  # and then its slope in each coordinate
    scratch: Doubles
    of_law: int  # the address of `of_law`, or 0 if all the terms are of rates


_as_densities = Densities.viewer()


@internal
def _polygammas(x: float) -> tuple[float, float]:
    """The first two derivatives of log Γ, by recurrence and then Stirling's series."""
    first, second = 0.0, 0.0
    while x < 12:
        first, second, x = first - 1 / x, second + 1 / x**2, x + 1
    r = 1 / x**2
    first += math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))
    return first, second + 0.5 * r + (1 + r * (1 / 6 - r * (1 / 30 - r * (1 / 42 - r / 30)))) / x


@inlined
def _times_log(count: float, chance: float) -> float:
    return count * math.log(chance) if count else 0.0


@internal
def _law(kind: int, a: float, b: float, x: float, y: float) -> tuple[float, ...]:
    """The rows of scratch. The loss is linear in the statistics x and y, so their means give its own."""
    if kind == EXACT:
        return 0.5 * (b - x) ** 2, 0.0, b - x, 0.0, 0.0, 1.0, 0.5 * (b - x) ** 2
    if kind <= laws.LOGNORMAL and b > 0:  # y is a variance of x
        square = ((x - a) ** 2 + y) / b**2
        return (
            0.5 * square + math.log(b),
            (a - x) / b**2,
            (1 - square) / b,
            1 / b**2,
            0.0,
            2 / b**2,
            0.5 * square,
        )
    if kind == laws.UNIFORM and a <= x <= b and a < b:
        # The best ends touch the data, where any step down the slope is infinite. So it is given no slope,
        # which leaves the ends to scans, and the curvature is only a scale.
        return math.log(b - a), 0.0, 0.0, (b - a) ** -2, 0.0, (b - a) ** -2, 0.0
    if kind in (laws.EXPONENTIAL, laws.GAMMA) and a > 0 and b > 0 and x >= 0:  # y is log x
        first, second = _polygammas(a)
        loss = math.lgamma(a) + a * math.log(b) + x / b - ((a - 1) * y if a != 1 else 0.0)
        by_a, gauge = (
            (first + math.log(b) - y if x else 0.0),
            (x / b - a - a * math.log(x / (a * b)) if x else 0.0),
        )
        return loss, by_a, (a - x / b) / b, second, 1 / b, a / b**2, gauge
    if kind in (laws.BERNOULLI, laws.BINOMIAL) and 0 <= b <= 1 and 0 <= x <= a:
        loss = -_times_log(x, b) - _times_log(a - x, 1 - b)
        by_b = ((a - x) / (1 - b) if x < a else 0.0) - (x / b if x else 0.0)
        gauge = loss + _times_log(x, x / a) + _times_log(a - x, 1 - x / a)
        return loss, 0.0, by_b, 0.0, 0.0, a / (b * (1 - b)) if 0 < b < 1 else 0.0, gauge
    is_certain = b == 0 and x == (a if kind <= laws.LOGNORMAL else 0.0)
    return 0.0 if is_certain else math.inf, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0


@internal
def _divergence(kind: int, a: float, b: float, a0: float, b0: float, seen: float) -> tuple[float, ...]:
    x, y = b0 if kind == EXACT else a0 * b0, 0.0
    if kind == laws.UNIFORM:  # what rules its ends out is the data, and not the reference
        x = seen
    elif kind <= laws.LOGNORMAL:
        x, y = a0, b0**2
    elif kind in (laws.EXPONENTIAL, laws.GAMMA) and a0 > 0:
        y = _polygammas(a0)[0] + math.log(b0)
    loss, by_a, by_b, aa, ab, bb, gauge = _law(kind, a, b, x, y)
    return loss - _law(kind, a0, b0, x, y)[0], by_a, by_b, aa, ab, bb, gauge


def _of_law(term: Any, scratch: Any, count: int, is_divergence: int) -> None:
    kind = term.kind
    for lane in range(count):
        a, b, x = term.arguments[lane], term.arguments[LANES + lane], term.value[lane]
        if is_divergence:
            found = _divergence(kind, a, b, term.reference[lane], term.reference[LANES + lane], x)
        else:
            has_logarithm = kind in (laws.LOGNORMAL, laws.EXPONENTIAL, laws.GAMMA)
            y = math.log(x) if has_logarithm else 0.0
            found = _law(kind, a, b, y, 0.0) if kind == laws.LOGNORMAL else _law(kind, a, b, x, y)
        for row in range(_FIRST):
            scratch[row * LANES + lane] = 0.0 if np.isnan(x) else found[row]


@inlined
def _of_rate(term: Any, scratch: Any, count: int, is_divergence: bool) -> None:
    arguments, reference, values, is_moving = term.arguments, term.reference, term.value, term.kind == MOVING
    for lane in range(count):
        a, b, x = arguments[lane], arguments[LANES + lane], values[lane]
        is_seen = x == x
        b0 = select(is_divergence, reference[LANES + lane], 1.0)
        exposure = select(is_moving, select(is_divergence & (x > 0), x / b0, 0.0), a)
        x = select(is_divergence, exposure * b0, x)
        inverse = select(b > 0, 1 / b, 0.0)
        loss = exposure * b - select(x > 0, x * log(b / b0), 0.0) - select(is_divergence, x, 0.0)
        by_a = select(is_moving & (not is_divergence), 1.0, 0.0)
        loss = select((a >= 0) & (b >= 0), loss + by_a * a, math.nan)
        scratch[_LOSS * LANES + lane] = select(is_seen, loss, 0.0)
        scratch[_BY_A * LANES + lane] = by_a
        scratch[_BY_B * LANES + lane] = select(is_seen, exposure - x * inverse, 0.0)
        scratch[_BB * LANES + lane] = select(is_seen, inverse * select(is_moving, x * inverse, a), 0.0)


@internal
def _gauge(term: Any, scratch: Any, batch: Any) -> None:
    """A count is judged by its deviance, and an event that may end any wait by how long it stayed away."""
    for lane in range(batch.count):
        gauge = scratch[_GAUGE * LANES + lane]
        if term.kind in (laws.POISSON, MOVING):
            x, mean = term.value[lane], term.arguments[lane]
            mean *= 1.0 if term.kind == MOVING else term.arguments[LANES + lane]
            gauge = mean - x + x * math.log(x / mean) if x > 1 else 0.5 * mean if x >= 0 else 0.0
        batch.is_surprised |= gauge > batch.allowed[term.part]
        batch.misfit += batch.weights[lane] * gauge if term.part == 0 else 0.0


@internal
def _add_slopes(densities: Any, term: Any, weights: Any, count: int, gradient: Any) -> None:
    scratch, tile, size = densities.scratch, densities.tile, densities.parameters
    first, second, scales = (
        at(scratch, _FIRST * LANES),
        at(scratch, _SECOND * LANES),
        at(densities.theta, size),
    )
    is_curved_in_both = term.has_first and term.kind != MOVING
    for row in range(_BY_A, _GAUGE):
        if row in (_BY_B, _BB) or (term.has_first and (row == _BY_A or is_curved_in_both)):
            multiply(at(scratch, row * LANES), at(scratch, row * LANES), weights, count)
    for j in range(term.size):
        own = term.parameters[j]
        of_a, of_b = at(tile, term.slopes[2 * j] * LANES), at(tile, term.slopes[2 * j + 1] * LANES)
        slope = dot(at(scratch, _BY_A * LANES), of_a, count) if term.has_first else 0.0
        gradient[own] += scales[own] * (slope + dot(at(scratch, _BY_B * LANES), of_b, count))
        multiply(second, at(scratch, _BB * LANES), of_b, count)
        for lane in range(count if is_curved_in_both else 0):
            first[lane] = scratch[_AA * LANES + lane] * of_a[lane] + scratch[_AB * LANES + lane] * of_b[lane]
            second[lane] += scratch[_AB * LANES + lane] * of_a[lane]
        for k in range(j + 1):
            entry = dot(first, at(tile, term.slopes[2 * k] * LANES), count) if is_curved_in_both else 0.0
            entry += dot(second, at(tile, term.slopes[2 * k + 1] * LANES), count)
            gradient[(1 + own) * size + term.parameters[k]] += (
                scales[own] * scales[term.parameters[k]] * entry
            )


@internal
def _fill(densities: Any, kernel: Any, records: Any, stride: int, count: int, point: Any, carry: Any) -> None:
    """The arguments of every term. A carry holds whether its run has begun, and then the carried rows."""
    tile, theta, first = densities.tile, densities.theta, kernel.first_record_row
    for j in range(densities.parameters):
        theta[j] = natural(densities.axes[j], point[j])
        theta[densities.parameters + j] = theta[j] if densities.axes[j].kind == LOGARITHM else 1.0
    for row in range(kernel.record_rows):
        copy(at(tile, (first + row) * LANES), at(records, row * stride), count)
    if kernel.carried and not carry[0]:
        tile[(first + kernel.record_rows - 1) * LANES] = carry[0] = 1.0
    for i in range(kernel.carried):
        tile[i * LANES] = carry[1 + i]
    evaluate(kernel, count, tile, theta)
    for i in range(kernel.carried):
        carry[1 + i] = tile[(kernel.next_carried + i) * LANES + count - 1]


def _add(densities: Any, batch: Any) -> None:
    has_slopes, count, scratch = (
        batch.width > GRADIENT and batch.purpose != REFERENCE,
        batch.count,
        densities.scratch,
    )
    kernel = densities.slopes if has_slopes else densities.values
    _fill(densities, kernel, batch.records, batch.stride, count, batch.theta, batch.carry)
    for i in range(densities.size):
        term = densities.terms[i]
        if batch.purpose == REFERENCE:
            copy(term.reference, term.arguments, 2 * LANES)
            continue
        if term.kind in (laws.POISSON, MOVING) and batch.purpose == DIVERGENCE:
            _of_rate(term, scratch, count, np.bool_(True))
        elif term.kind in (laws.POISSON, MOVING):  # a constant flag saves two divisions
            _of_rate(term, scratch, count, np.bool_(False))
        else:
            call(densities.of_law, term, scratch, count, np.int64(batch.purpose == DIVERGENCE))
        if batch.is_gauged:
            _gauge(term, scratch, batch)
        part = at(batch.sums, term.part * batch.width)
        part[COUNT] += dot(batch.weights, at(scratch, _BB * LANES), count) if term.part else count
        part[LOSS] += dot(batch.weights, scratch, count)
        if has_slopes:
            _add_slopes(densities, term, batch.weights, count, at(part, GRADIENT))


@compiled
def fill_arguments(
    address: int, table: Any, first: int, last: int, theta: Any, carry: Any, found: Any
) -> None:
    """`found` has two rows for each term."""
    densities, size = _as_densities(address), table.shape[1]
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        _fill(densities, densities.values, at(table, start), size, count, at(theta, 0), at(carry, 0))
        for row in range(2 * densities.size):
            copy(
                at(found, row * size + start), at(densities.terms[row // 2].arguments, row % 2 * LANES), count
            )


add = Routine(_add, Densities.type, Batch.type)
of_law = Routine(_of_law, Observed.type, Densities.type.typeof("scratch"), INTEGER, INTEGER)
