"""Equations that share noise: each is conditioned on those before it, which leaves a product of scalar laws.

Equations that a wall may have touched come last, so the result is exact whenever at most one of them is
in doubt at a time. Otherwise a later one is conditioned on the mean and variance of the free step that
the earlier one may have taken. Each lane has its own order, and a loop leaves the lanes of others alone.
"""

from typing import Any

import numpy as np

from ofusym.estimation.likelihood.steps import Steps
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import Routine, inlined, internal
from ofusym.runtime.step import RANK_TOLERANCE
from ofusym.runtime.structs import INTEGER
from ofusym.runtime.tiles import LANES, at, call
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED

# Scratch rows: the pivot's free step over its sd, as a mean and central moments; its sd, and one over its
# variance; then for each equation its clearance, the least variance that is not rounding, and its gain.
_MEAN, _SECOND, _THIRD, _FOURTH, _SD, _PRECISION, _CHOSEN, _EQUATIONS = (row * LANES for row in range(8))
_CLEARANCE, _FLOOR, _GAIN, _EACH = (row * LANES for row in range(4))
_DONE = -1.0


def scratch_size(equations: int) -> int:
    return _EQUATIONS + equations * _EACH


@inlined
def _row(steps: Any, i: int, row: int) -> Any:
    return at(steps.scratch, _EQUATIONS + i * _EACH + row)


@inlined
def _covariance(steps: Any, i: int, k: int) -> Any:
    later = steps.equations[max(i, k)]
    return later.variance if i == k else at(later.shared, min(i, k) * (1 + later.size) * LANES)


@internal
def _queue(steps: Any, count: int, is_fixed: bool) -> None:
    """A clearance is the way to a wall that may have moved a reading. With theta in it, L would jump."""
    for i in range(steps.size):
        equation, clearance, floor = steps.equations[i], _row(steps, i, _CLEARANCE), _row(steps, i, _FLOOR)
        seen, variance, wall = at(steps.tile, equation.next_row * LANES), equation.variance, equation.wall
        low, high, per_unit = equation.low, equation.high, 0.0 if is_fixed else 1.0 / equation.unit
        for lane in range(count):
            distance = max(0.0, min(seen[lane] - low, high - seen[lane])) * per_unit
            is_doubted = (wall == MIRRORED) | ((wall == CLIPPED) & (distance == 0.0))
            clearance[lane] = select(variance[lane] > 0.0, select(is_doubted, distance, np.inf), _DONE)
            floor[lane] = RANK_TOLERANCE * variance[lane]


@internal
def _choose(steps: Any, count: int) -> None:
    chosen, most = at(steps.scratch, _CHOSEN), at(steps.scratch, _SD)
    for lane in range(count):
        chosen[lane], most[lane] = _DONE, _DONE
    for i in range(steps.size):
        clearance = _row(steps, i, _CLEARANCE)
        for lane in range(count):
            is_first = clearance[lane] > most[lane]
            chosen[lane], most[lane] = select(is_first, i, chosen[lane]), max(clearance[lane], most[lane])


@internal
def _settle(steps: Any, p: int, count: int, is_last: bool) -> bool:
    """Take equation p off the queue in the lanes that chose it, and find its free step. False if none did."""
    pivot = steps.equations[p]
    work = steps.scratch
    clearance = _row(steps, p, _CLEARANCE)
    floor = _row(steps, p, _FLOOR)
    variances, residuals, is_used = pivot.variance, pivot.mean, False
    for lane in range(count):
        is_mine = work[_CHOSEN + lane] == p
        variances[lane] = select(is_mine & (variances[lane] <= floor[lane]), 0.0, variances[lane])
        clearance[lane] = select(is_mine, _DONE, clearance[lane])
        is_used |= is_mine
    if is_last or not is_used:
        return False
    for lane in range(count):
        precision = select((work[_CHOSEN + lane] == p) & (variances[lane] > 0.0), 1.0 / variances[lane], 0.0)
        scale = np.sqrt(precision)
        work[_PRECISION + lane], work[_SD + lane] = precision, scale * variances[lane]
        work[_MEAN + lane] = residuals[lane] * scale
        work[_SECOND + lane] = work[_THIRD + lane] = work[_FOURTH + lane] = 0.0
    for lane in range(count if pivot.wall != FREE else 0):
        seen, scale = steps.tile[pivot.next_row * LANES + lane], work[_SD + lane] * work[_PRECISION + lane]
        if scale > 0.0:
            call(steps.free_step, pivot, seen, residuals[lane], scale, at(work, _MEAN + lane))
    return True


@internal
def _eliminate(steps: Any, p: int, i: int, count: int, slopes: int) -> None:
    """Condition equation i, and its covariances with those up to it, on the pivot's step.

    A change dm in the pivot's mean over its sd, and dl in its log sd, tilts the law of that step by
    z*dm + z²*dl, which gives the slopes of its mean and variance.
    """
    work, mean, shared = steps.scratch, steps.equations[i].mean, _covariance(steps, i, p)
    own_mean, own_variance, gain = steps.equations[p].mean, steps.equations[p].variance, _row(steps, i, _GAIN)
    for lane in range(count):
        mean[lane] -= gain[lane] * work[_SD + lane] * work[_MEAN + lane]
    clearance = _row(steps, i, _CLEARANCE)
    for row in range(LANES, (1 + slopes) * LANES, LANES):
        for lane in range(count):
            sd, z, second = work[_SD + lane], work[_MEAN + lane], work[_SECOND + lane]
            dl = 0.5 * own_variance[row + lane] * work[_PRECISION + lane]
            moved = (
                sd * (work[_THIRD + lane] + 2.0 * z * (second - 1.0)) * dl
                - (1.0 - second) * own_mean[row + lane]
            )
            turned = shared[row + lane] * work[_PRECISION + lane] * sd * z
            mean[row + lane] += select(clearance[lane] == _DONE, 0.0, turned + gain[lane] * moved)
    for k in range(i + 1):
        if k == p or not steps.equations[k].is_noisy:
            continue
        target, other, other_gain = _covariance(steps, i, k), _covariance(steps, k, p), _row(steps, k, _GAIN)
        for row in range(LANES, (1 + slopes * steps.has_unknown_noise) * LANES, LANES):
            for lane in range(count):
                z, second, third = work[_MEAN + lane], work[_SECOND + lane], work[_THIRD + lane]
                spreading = 0.5 * (work[_FOURTH + lane] - second * second) + z * third + 1.0 - 2.0 * second
                loosened = (
                    third * work[_SD + lane] * own_mean[row + lane] + spreading * own_variance[row + lane]
                )
                crossed = shared[row + lane] * other_gain[lane] + gain[lane] * other[row + lane]
                target[row + lane] += gain[lane] * other_gain[lane] * loosened - (1.0 - second) * crossed
        for lane in range(count):
            target[lane] -= gain[lane] * other_gain[lane] * own_variance[lane] * (1.0 - work[_SECOND + lane])


def _condition(steps: Any, count: int, has_slopes: int, is_fixed: int) -> None:
    """If `is_fixed`, the order does not depend on the readings, as independent scores need."""
    _queue(steps, count, is_fixed != 0)
    for turn in range(steps.size):
        _choose(steps, count)
        for p in range(steps.size):
            if not _settle(steps, p, count, turn == steps.size - 1):
                continue
            for i in range(steps.size):
                gain, clearance, is_waiting = _row(steps, i, _GAIN), _row(steps, i, _CLEARANCE), False
                for lane in range(count):
                    gain[lane] = 0.0
                    is_waiting |= clearance[lane] != _DONE
                if is_waiting and i != p:
                    shared, precision = _covariance(steps, i, p), at(steps.scratch, _PRECISION)
                    for lane in range(count):
                        gain[lane] = select(clearance[lane] == _DONE, 0.0, shared[lane] * precision[lane])
                    _eliminate(steps, p, i, count, steps.equations[i].size * has_slopes)


condition = Routine(_condition, Steps.type, INTEGER, INTEGER, INTEGER)
