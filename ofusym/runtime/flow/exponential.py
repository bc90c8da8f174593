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
_SHORT, _TERMS = 0.125, 11
# The matrices. GROWTH is exp(A) less the identity, which keeps the digits of slow modes beside fast ones.
SLOPE, SPREAD, MEAN, GROWTH, COVARIANCE, _ACTIVE, _FIRST, _SECOND = range(MATRICES)
# A lane with a larger norm than this comes out undefined, so that it cannot hold up the others.
_LARGEST = 1e20
# A guess's distance from the trial, in units of the other method's estimates, which are some ten times
# too large. For a shift it is about the error itself. For a covariance the error is about its square.
_SHIFT_ERROR, _SPREAD_ERROR = 10.0, 0.1


@internal
def _multiply(product: Any, left: Any, right: Any, n: int, width: int) -> None:
    clear(product, n * n * width)
    for i in range(n):
        for k in range(n):
            factor, target, source = (
                at(left, (i * n + k) * width),
                at(product, i * n * width),
                at(right, k * n * width),
            )
            if width == 1:
                only = factor[0]
                for j in range(n):
                    target[j] += only * source[j]
            else:
                for first in range(0, n * width, width):
                    for lane in range(width):
                        target[first + lane] += factor[lane] * source[first + lane]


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
def _add_transposed(target: Any, weight: float, source: Any, n: int, width: int) -> None:
    for i in range(n):
        for k in range(n):
            _add(at(target, (i * n + k) * width), weight, at(source, (k * n + i) * width), width)


@internal
def _carry(matrices: Any, growth: Any, covariance: Any, n: int, width: int) -> Any:
    """(I + growth) covariance (I + growth)', in scratch."""
    size = n * n * width
    first, second = at(matrices, _FIRST * size), at(matrices, _SECOND * size)
    _multiply(first, growth, covariance, n, width)
    copy(second, covariance, size)
    _add_transposed(second, 1.0, first, n, width)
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


def _propagate(matrices: Any, n: int, width: int, shares: Any, spare: Any) -> None:
    """From SLOPE and SPREAD, which are spoilt, fill MEAN, GROWTH and COVARIANCE. The last two are rows."""
    size = n * n * width
    a, q, mean = at(matrices, SLOPE * size), at(matrices, SPREAD * size), at(matrices, MEAN * size)
    growth, covariance = at(matrices, GROWTH * size), at(matrices, COVARIANCE * size)
    active, first = at(matrices, _ACTIVE * size), at(matrices, _FIRST * size)
    _shorten(matrices, n, width, shares, spare)
    clear(growth, size)
    clear(first, size)
    for term in range(_TERMS + 1, 0, -1):  # Horner's rule: `growth` and `first` are A times the sums so far
        weight = 1.0 / (term + 1)
        for place in range(size):
            mean[place], covariance[place] = weight * growth[place], q[place] + weight * first[place]
        for i in range(n):
            for lane in range(width):
                mean[i * (n + 1) * width + lane] += 1.0
        _add_transposed(covariance, weight, first, n, width)
        _multiply(growth, a, mean, n, width)
        _multiply(first, a, covariance, n, width)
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
        target, source = (
            at(work.matrices, SLOPE * size + flow.slope_places[entry] * width),
            slope(flow, work, entry),
        )
        for lane in range(width):
            target[lane] = share * length[lane] * is_stiff[lane] * _finite(source[lane])
    for place in range(n * n):
        if flow.places[place] >= 0:
            target, source = (
                at(work.matrices, SPREAD * size + place * width),
                rate(flow, work, flow.places[place]),
            )
            for lane in range(width):
                target[lane] = share * length[lane] * source[lane]
    call(flow.propagate, work.matrices, n, width, work.misfit, work.scales)


@internal
def _move(flow: Any, work: Any, share: float, width: int, moments: Any) -> None:
    """Add to the moments what `linearise` found, as if their covariance had been zero."""
    n, count, length, size = flow.states, work.count, work.length, flow.states**2 * width
    stride = 1 if width > 1 else 0
    for i in range(n):
        shift = at(moments, i * count)
        for k in range(n):
            mean, drift = at(work.matrices, MEAN * size + (i * n + k) * width), rate(flow, work, k)
            for lane in range(count):
                shift[lane] += share * length[lane] * mean[lane * stride] * drift[lane]
            if k <= i and flow.places[i * n + k] >= 0:
                target = at(moments, flow.places[i * n + k] * count)
                added = at(work.matrices, COVARIANCE * size + (i * n + k) * width)
                for lane in range(count):
                    target[lane] += added[lane * stride]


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
    for j in range(-1, work.nudged):
        moments, value = at(work.moments, (1 + j) * flow.moments * count), theta[max(j, 0)]
        if j >= 0:
            theta[j] = value + work.nudges[j]
        evaluate(flow, work, moments)
        _linearise(flow, work, 1.0, width)
        _move(flow, work, 1.0, width, moments)
        theta[max(j, 0)] = value


stiff_substep = Routine(_stiff_substep, Flow.type, Work.type, DOUBLES, DOUBLES)
follow_linear = Routine(_follow_linear, Flow.type, Work.type)
