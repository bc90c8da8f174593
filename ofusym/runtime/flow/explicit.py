"""One substep of Cash and Karp's Runge-Kutta pair: fifth order, with the fourth for an error estimate."""

from typing import Any

import numpy as np

from ofusym.runtime.flow.layout import STAGES, evaluate, rate, slope
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import internal
from ofusym.runtime.tiles import LANES, at, copy

_FIFTH = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
_FOURTH = np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])
_ERROR = _FIFTH - _FOURTH
_TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096],
    ]
)


@internal
def store_stage(flow: Any, work: Any, moments: Any, stage: int) -> None:
    """Keep the change over the substep at the rates just evaluated at `moments`."""
    count, length, factors = work.count, work.length, flow.factors
    rates, slopes = rate(flow, work, 0), slope(flow, work, 0)
    if count == 1:  # setting up vectorised loops would take longer
        for term in range(0, 3 * flow.products, 3):
            rates[factors[term] * LANES] += slopes[factors[term + 1] * LANES] * moments[factors[term + 2]]
        for moment in range(flow.moments):
            work.stages[stage * flow.moments + moment] = length[0] * rates[moment * LANES]
        return
    for term in range(0, 3 * flow.products, 3):
        target, entry = at(rates, factors[term] * LANES), at(slopes, factors[term + 1] * LANES)
        covariance = at(moments, factors[term + 2] * count)
        for lane in range(count):
            target[lane] += entry[lane] * covariance[lane]
    for moment in range(flow.moments):
        target, source = at(work.stages, (stage * flow.moments + moment) * count), rate(flow, work, moment)
        for lane in range(count):
            target[lane] = length[lane] * source[lane]


@internal
def finish_substep(flow: Any, work: Any, moments: Any, point: Any) -> None:
    """After the first stage, fill the trial and its errors in the lanes that are not stiff."""
    count, size, stages = work.count, flow.moments * work.count, work.stages
    for stage in range(1, STAGES):
        copy(point, moments, size)
        for earlier in range(stage):
            weight, change = _TABLEAU[stage, earlier], at(stages, earlier * size)
            for place in range(size):
                point[place] += weight * change[place]
        evaluate(flow, work, point)
        store_stage(flow, work, point, stage)
    trial, errors, is_stiff = work.trial, work.errors, work.is_stiff
    for first in range(0, size, count):
        for lane in range(count):
            place, change, error = first + lane, 0.0, 0.0
            for stage in range(STAGES):
                change += _FIFTH[stage] * stages[stage * size + place]
                error += _ERROR[stage] * stages[stage * size + place]
            trial[place] = select(is_stiff[lane] != 0.0, trial[place], moments[place] + change)
            errors[place] = select(is_stiff[lane] != 0.0, errors[place], error)
