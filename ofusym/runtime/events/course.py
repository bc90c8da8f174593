"""Following equations that have no closed form through one wait, by Dormand and Prince's pair.

Unlike a step of `runtime.flow`, a wait has no bound on its length and may end where a hazard is used up.
So each switch in the equations is located: a long substep could otherwise pass over a whole window in
which a rate is on.
"""

import math
from typing import Any

import numpy as np

from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.tiles import LANES, at, call, copy

STAGES = 7
# fmt: off
_WEIGHTS = (
    1 / 5,
    3 / 40, 9 / 40,
    44 / 45, -56 / 15, 32 / 9,
    19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729,
    9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656,
    35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84,
)
# fmt: on
_ERRORS = 71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40
_ROUNDING = 1e-15  # of the largest value: no smaller error in another means anything
_FINEST = 1e-11  # of the time so far: how closely a switch is located
_FIRST_SUBSTEP = 1e-3  # where no hazard gives a scale; it grows fivefold a substep
MOST_SUBSTEPS = 2_000_000  # about a second


class Course(Struct):
    """Three kernels on one lane of a tile. From `first` on lie the values, their rates, and a regime.

    The regime is a number that changes whenever the equations switch.
    """

    begin: int  # fills the values
    rates: int
    end: int  # reads the values and the duration
    numbers: Doubles
    first: int
    size: int
    duration_row: int
    tolerance: float  # relative, for each substep
    work: Doubles  # a row for the values, and one for each stage
    follow: int  # the address of `follow`, so that a model with a closed form does not compile it

    def with_own_work(self) -> "Course":
        """For another thread."""
        return self.replaced(work=self.work.copy()) if self.given() else self


@internal
def _evaluate(course: Any, tile: Any, theta: Any, stage: int) -> bool:
    call(course.rates, 1, tile, theta, course.numbers)
    size, total = course.size, 0.0
    for i in range(size):
        course.work[(1 + stage) * size + i] = rate = tile[(course.first + size + i) * LANES]
        total += abs(rate)
    return total < math.inf


@internal
def _try(course: Any, tile: Any, theta: Any, length: float) -> float:
    """Leave the end of a substep in the tile, and give its error over the tolerance.

    If that is NaN, the tile holds the point at which the equations were undefined.
    """
    size, work, values = course.size, course.work, at(tile, course.first * LANES)
    for stage in range(1, STAGES):
        for i in range(size):
            slope = 0.0
            for j in range(stage):
                slope += _WEIGHTS[stage * (stage - 1) // 2 + j] * work[(1 + j) * size + i]
            values[i * LANES] = work[i] + length * slope
        if not _evaluate(course, tile, theta, stage):
            return math.nan
    largest, worst = 1e-290, 0.0
    for i in range(size):
        largest = max(largest, abs(work[i]))
    for i in range(size):
        error = 0.0
        for j in range(STAGES):
            error += _ERRORS[j] * work[(1 + j) * size + i]
        allowed = course.tolerance * max(abs(work[i]), abs(values[i * LANES])) + _ROUNDING * largest
        worst = max(worst, abs(length * error) / allowed)
    return worst


@internal
def _elapsed(course: Any, tile: Any, theta: Any, duration: float, stops: bool) -> float:
    size, work, values = course.size, course.work, at(tile, course.first * LANES)
    for i in range(size):
        work[i] = values[i * LANES]
    if not _evaluate(course, tile, theta, np.int64(0)):
        return math.nan
    regime, time, switch = values[2 * size * LANES], 0.0, math.inf  # the equations switch before `switch`
    usual = duration
    if stops:
        usual = -work[0] / work[size] if work[size] > 0 else _FIRST_SUBSTEP
    scale, aim = 0.01 * min(usual, duration, 1.0), math.inf  # `aim` is a substep that would use the hazard up
    for _ in range(MOST_SUBSTEPS):
        if time >= duration or time > 1e300:
            return duration
        finest = _FINEST * (time + scale)
        length = min(max(min(usual, 0.5 * (switch - time)), finest), aim, duration - time)
        error = _try(course, tile, theta, length)
        if not error <= 1 and length > finest:
            usual = length * (max(0.2, 0.9 * error**-0.2) if error > 1 else 0.2)
            continue
        if np.isnan(error):
            return math.nan
        has_switched = values[2 * size * LANES] != regime
        if has_switched and length > finest:
            switch = time + length
            continue
        hazard, rate = values[0], work[STAGES * size]
        if stops and (abs(hazard) < 0.1 * course.tolerance or (hazard > 0 and length <= finest)):
            return time + length
        if stops and hazard > 0:  # Newton's step back, or failing that the secant's
            aim = length - hazard / rate
            aim = aim if 0 < aim < length else length * work[0] / (work[0] - hazard)
            continue
        time = duration if length == duration - time else time + length
        if has_switched or time >= switch:
            regime, switch = values[2 * size * LANES], math.inf
        usual = max(usual if length < usual else 0.0, length * min(5.0, 0.9 * (error + 1e-10) ** -0.2))
        aim = -hazard / rate if stops and rate > 0 else math.inf
        copy(at(work, size), at(work, STAGES * size), size)
        for i in range(size):
            work[i] = values[i * LANES]
    return math.nan


def _follow(course: Any, tile: Any, theta: Any, stops: int) -> None:
    """For the tile's duration, or if `stops`, until the first value has risen to zero.

    The duration becomes the time taken, or NaN on failure. The caller then calls `end`.
    """
    call(course.begin, 1, tile, theta, course.numbers)
    duration = at(tile, course.duration_row * LANES)
    duration[0] = _elapsed(course, tile, theta, duration[0], stops != 0)


follow = Routine(_follow, Course.type, DOUBLES, DOUBLES, INTEGER)
