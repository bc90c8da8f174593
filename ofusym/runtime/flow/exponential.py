"""The exact solution of linear equations, which also carries stiff ones from one linearisation to the next.

A matrix is stored by entries, each `width` lanes long. With A = t*J and Q = t*S S', over a time t

    the shift grows by t*mean @ f,  mean = ∫ exp(sA) ds,   and P by  ∫ exp(sA) Q exp(sA)' ds,

for s from 0 to 1. Both are summed as series over a short time, which is then doubled.
"""

from typing import Any

import numpy as np

from ofusym.runtime.flow.layout import MATRICES, Flow, Work, evaluate, rate, slope
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.structs import DOUBLES, INTEGER
from ofusym.runtime.tiles import at, call, clear, copy

# With the norm of A at most this, so many terms reach rounding.
_SHORT, _WEIGHTS = 0.125, tuple(1 / term for term in range(13, 1, -1))
# The matrices. GROWTH is exp(A) less the identity, which keeps the digits of slow modes beside fast ones.
SLOPE, SPREAD, MEAN, GROWTH, COVARIANCE, _ACTIVE, _FIRST, _SECOND = range(MATRICES)
# A lane with a larger norm than this comes out undefined, so that it cannot hold up the others.
_LARGEST = 1e20
# A guess's distance from the trial, in units of the other method's estimates, which are some ten times
# too large. For a shift it is about the error itself. For a covariance the error is about its square.
_SHIFT_ERROR, _SPREAD_ERROR = 10.0, 0.1


@internal
def _multiply(product: Any, left: Any, right: Any, n: int, width: int) -> None:
    for i in range(n):
        for j in range(n):
            if width == 1:  # setting up vectorised loops would take longer
                total = 0.0
                for k in range(n):
                    total += left[i * n + k] * right[k * n + j]
                product[i * n + j] = total
                continue
            target = at(product, (i * n + j) * width)
            clear(target, width)
            for k in range(n):
                first, second = at(left, (i * n + k) * width), at(right, (k * n + j) * width)
                for lane in range(width):
                    target[lane] += first[lane] * second[lane]


@internal
def _add(target: Any, weight: float, source: Any, size: int) -> None:
    for place in range(size):
        target[place] += weight * source[place]


@internal
def _scale(target: Any, factors: Any, size: int, width: int) -> None:
    for first in range(0, size, width):
        for lane in range(width):
            target[first + lane] *= factors[lane]


@internal
def _carry(matrices: Any, growth: Any, covariance: Any, n: int, width: int) -> Any:
    """(I + growth) covariance (I + growth)', in scratch."""
    size = n * n * width
    first, second = at(matrices, _FIRST * size), at(matrices, _SECOND * size)
    _multiply(first, growth, covariance, n, width)
    copy(second, covariance, size)
    for i in range(n):
        for k in range(n):
            _add(at(second, (i * n + k) * width), 1.0, at(first, (k * n + i) * width), width)
    _multiply(first, growth, second, n, width)
    _add(first, 1.0, second, size)
    return first


@internal
def _shorten(matrices: Any, n: int, width: int, shares: Any, row_sums: Any) -> None:
    """Halve each lane's time until it is short, and note what share is left."""
    a, size = at(matrices, SLOPE * n * n * width), n * n * width
    for lane in range(width):
        shares[lane] = 1.0
    for i in range(n):
        clear(row_sums, width)
        for k in range(n):
            for lane in range(width):
                row_sums[lane] += abs(a[(i * n + k) * width + lane])
        for lane in range(width):
            shares[lane] = select(row_sums[lane] < _LARGEST, shares[lane], np.nan)
        is_long = True
        while is_long:
            is_long = False
            for lane in range(width):
                is_long |= row_sums[lane] * shares[lane] > _SHORT
                shares[lane] *= select(row_sums[lane] * shares[lane] > _SHORT, 0.5, 1.0)
    _scale(a, shares, size, width)
    _scale(at(matrices, SPREAD * size), shares, size, width)


@internal
def _sum_series(
    a: Any, q: Any, mean: Any, covariance: Any, growth: Any, pulled: Any, n: int, width: int
) -> None:
    """By Horner's rule. `growth` and `pulled` are A times the sums so far."""
    clear(growth, n * n * width)
    clear(pulled, n * n * width)
    for weight in _WEIGHTS:
        for i in range(n):
            for k in range(n):
                own, mirrored, identity = (i * n + k) * width, (k * n + i) * width, 1.0 if i == k else 0.0
                for lane in range(width):
                    mean[own + lane] = identity + weight * growth[own + lane]
                    covariance[own + lane] = q[own + lane] + weight * (
                        pulled[own + lane] + pulled[mirrored + lane]
                    )
        _multiply(growth, a, mean, n, width)
        _multiply(pulled, a, covariance, n, width)


def _propagate(matrices: Any, n: int, width: int, shares: Any, spare: Any) -> None:
    """From SLOPE and SPREAD, which are spoilt, fill MEAN, GROWTH and COVARIANCE. The last two are rows."""
    size = n * n * width
    a, q, mean = at(matrices, SLOPE * size), at(matrices, SPREAD * size), at(matrices, MEAN * size)
    growth, covariance = at(matrices, GROWTH * size), at(matrices, COVARIANCE * size)
    active, first = at(matrices, _ACTIVE * size), at(matrices, _FIRST * size)
    _shorten(matrices, n, width, shares, spare)
    _sum_series(a, q, mean, covariance, growth, first, n, width)
    while True:
        is_short = False
        for lane in range(width):
            spare[lane] = select(0.0 < shares[lane] < 1.0, 1.0, 0.0)
            is_short |= spare[lane] != 0.0
            shares[lane] *= 2.0
        if not is_short:
            return
        copy(active, growth, size)
        _scale(active, spare, size, width)
        carried = _carry(matrices, active, covariance, n, width)
        _scale(carried, spare, size, width)
        _add(covariance, 1.0, carried, size)
        _multiply(first, active, mean, n, width)
        _add(mean, 0.5, first, size)
        _multiply(first, active, growth, n, width)
        _add(first, 1.0, active, size)
        _add(growth, 1.0, first, size)


propagate = Routine(_propagate, DOUBLES, INTEGER, INTEGER, DOUBLES, DOUBLES)


@compiled
def _propagate_all(address: int, matrices: np.ndarray, rows: np.ndarray) -> None:
    _, n, _, width = matrices.shape
    call(address, matrices, n, width, rows, at(rows, width))


def propagated(slopes: np.ndarray, spreads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of exp(sA) and the covariance, for stacks of A and Q along a last axis."""
    matrices = np.empty((MATRICES, *slopes.shape))
    matrices[SLOPE], matrices[SPREAD] = slopes, spreads
    _propagate_all(propagate.address, matrices, np.empty(2 * slopes.shape[-1]))
    return matrices[MEAN], matrices[COVARIANCE]


@inlined
def _finite(value: float) -> float:
    """An infinite slope, as at the root of zero, says nothing about the step."""
    return select(abs(value) < np.inf, value, 0.0)


@internal
def _linearise(flow: Any, work: Any, share: float, width: int) -> None:
    """Propagate the stiff lanes over a share of the substep, with the rates just evaluated."""
    n, length, is_stiff, size = flow.states, work.length, work.is_stiff, flow.states**2 * width
    clear(work.matrices, 2 * size)
    for entry in range(flow.slopes):
        target = at(work.matrices, SLOPE * size + flow.slope_places[entry] * width)
        source = slope(flow, work, entry)
        for lane in range(width):
            target[lane] = share * length[lane] * is_stiff[lane] * _finite(source[lane])
    for place in range(n * n):
        if flow.places[place] >= 0:
            target = at(work.matrices, SPREAD * size + place * width)
            source = rate(flow, work, flow.places[place])
            for lane in range(width):
                target[lane] = share * length[lane] * source[lane]
    call(flow.propagate, work.matrices, n, width, work.misfit, work.scales)


@inlined
def _across(entry: Any, width: int, row: Any, count: int) -> Any:
    """An entry of a matrix in every lane. One that all lanes share is copied along `row`."""
    if width == count:
        return entry
    value = entry[0]
    for lane in range(count):
        row[lane] = value
    return row


@internal
def _move(flow: Any, work: Any, share: float, width: int, moments: Any) -> None:
    """Add to the moments what `linearise` found, as if their covariance had been zero."""
    n, count, length, size = flow.states, work.count, work.length, flow.states**2 * width
    spread = work.misfit
    for place in range(n * n):
        i, k = divmod(place, n)
        shift, drift = at(moments, i * count), rate(flow, work, k)
        mean = _across(at(work.matrices, MEAN * size + place * width), width, spread, count)
        for lane in range(count):
            shift[lane] += share * length[lane] * mean[lane] * drift[lane]
        if k <= i and flow.places[place] >= 0:
            added = _across(at(work.matrices, COVARIANCE * size + place * width), width, spread, count)
            _add(at(moments, flow.places[place] * count), 1.0, added, count)


@internal
def _advance(flow: Any, work: Any, share: float, moments: Any) -> None:
    """Follow the present linearisation, whose drift is that at `moments`."""
    n, count, size = flow.states, work.count, flow.states**2 * work.count
    _linearise(flow, work, share, count)
    before = at(work.matrices, SPREAD * size)
    clear(before, size)
    for place in range(n * n):
        if flow.places[place] >= 0:
            copy(at(before, place * count), at(moments, flow.places[place] * count), count)
    after = _carry(work.matrices, at(work.matrices, GROWTH * size), before, n, count)
    for place in range(n * n):
        if flow.places[place] >= 0:
            copy(at(moments, flow.places[place] * count), at(after, place * count), count)
    _move(flow, work, share, count, moments)


def _stiff_substep(flow: Any, work: Any, moments: Any, guess: Any) -> None:
    """Fill the trial and its errors, after `evaluate` at the moments.

    The first half follows the linearisation at the start, and the second that at a guess of the end. That
    is of second order, and leaves a fast state where the end would have it. The guess is of first order.
    """
    n, count, trial, size = flow.states, work.count, work.trial, flow.moments * work.count
    copy(guess, moments, size)
    copy(trial, moments, size)
    _advance(flow, work, 1.0, guess)
    _advance(flow, work, 0.5, trial)
    evaluate(flow, work, guess)
    for entry in range(flow.slopes):
        i, k = divmod(flow.slope_places[entry], n)
        drift, entries = rate(flow, work, i), slope(flow, work, entry)
        for lane in range(count):
            drift[lane] += _finite(entries[lane]) * (trial[k * count + lane] - guess[k * count + lane])
    _advance(flow, work, 0.5, trial)
    for place in range(size):
        work.errors[place] = (trial[place] - guess[place]) * (
            _SHIFT_ERROR if place < n * count else _SPREAD_ERROR
        )


def _follow_linear(flow: Any, work: Any) -> None:
    """As `control.follow`, in one exact move."""
    count, theta, is_same = work.count, work.theta, flow.is_uniform != 0
    for lane in range(count):
        work.length[lane], work.is_stiff[lane] = work.duration[lane], 1.0
        is_same &= work.duration[lane] == work.duration[0]
    width = 1 if is_same else count
    evaluate(flow, work, work.moments)
    _linearise(flow, work, 1.0, width)
    _move(flow, work, 1.0, width, work.moments)
    for position in range(work.nudged):
        j = flow.nudging_order[position]
        moments, value = at(work.moments, (1 + j) * flow.moments * count), theta[j]
        theta[j] = value + work.nudges[j]
        evaluate(flow, work, moments)
        if position >= flow.plain_parameters:
            _linearise(flow, work, 1.0, width)
        _move(flow, work, 1.0, width, moments)
        theta[j] = value


stiff_substep = Routine(_stiff_substep, Flow.type, Work.type, DOUBLES, DOUBLES)
follow_linear = Routine(_follow_linear, Flow.type, Work.type)
