"""The law of a Gaussian step that then meets a wall.

A clipping wall censors the step. A mirror or a circle folds many free steps, its images, onto the one seen.
"""

import math
from typing import Any

import numpy as np

from ofusym.estimation.likelihood.steps import Equation, Terms
from ofusym.runtime.elementary import exp
from ofusym.runtime.jit import Routine, compiled, inlined, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, REAL
from ofusym.runtime.tiles import LANES
from ofusym.runtime.walls import CLIPPED, MIRRORED, PERIODIC, mirrored

# Beyond this many turns each way, the folded law is flat anyway.
_FARTHEST_IMAGE = 12
# An image whose loss exceeds the best by this much has no weight in double precision.
_NEGLIGIBLE = 37.0
# Further out, erfc underflows, and the tail's own expansion is exact to rounding.
_FAR_TAIL = 25.0
_ROOT_TWO_PI = math.sqrt(2.0 * math.pi)
as_equation = Equation.viewer()


@inlined
def _is_touched(equation: Any, seen: float, error: float, scale: float) -> bool:
    """Whether the wall makes a difference. `scale` is one over the standard deviation."""
    low, high, mean = equation.low, equation.high, seen - error
    if equation.wall == CLIPPED:
        return seen <= low or seen >= high
    if equation.wall == PERIODIC:
        return (0.5 * (high - low) - abs(error)) * (high - low) * scale**2 < _NEGLIGIBLE
    return 2.0 * min((seen - low) * (mean - low), (high - seen) * (high - mean)) * scale**2 < _NEGLIGIBLE


@inlined
def _images(equation: Any, seen: float, error: float, scale: float) -> tuple[float, float, float, int]:
    """The direct error and the reflected one (NaN on a circle), their period, and the turns each way."""
    period, reflected = equation.high - equation.low, np.nan
    if equation.wall == MIRRORED:
        end = equation.low if equation.low > -np.inf else equation.high
        period, reflected = 2.0 * period, error + 2.0 * (end - seen)
    if period == np.inf:
        return error, reflected, 0.0, 0
    reach = int(min(1.0 + 8.0 / (scale * period), _FARTHEST_IMAGE))
    return (
        error - period * np.rint(error / period),
        reflected - period * np.rint(reflected / period),
        period,
        reach,
    )


@internal
def _censored(side: float, t: float) -> tuple[float, ...]:
    """For a standard normal step that went past t."""
    if t > _FAR_TAIL:
        hazard = t + 1.0 / (t + 2.0 / (t + 3.0 / (t + 4.0 / t)))
        loss = 0.5 * t * t + math.log(_ROOT_TWO_PI * hazard)
        return loss, side * hazard, 1.0 / (t * t + 6.0), side * 2.0 * t**-3.0, 9.0 * t**-4.0
    chance = 0.5 * math.erfc(t / math.sqrt(2.0))
    hazard = exp(-0.5 * t * t) / (_ROOT_TWO_PI * chance)
    gap, second = hazard - t, 1.0 - hazard * (hazard - t)
    third = hazard * (gap * gap - second)
    excess = -hazard * (gap * (gap * gap - 3.0 * second) + third)
    return -math.log(chance), side * hazard, second, side * third, 3.0 * second**2 + excess


@internal
def _law(equation: Any, seen: float, error: float, scale: float) -> tuple[float, ...]:
    """The loss; then the mean and central moments two to four of the free step over its sd, given `seen`."""
    if equation.wall == CLIPPED:
        side, end = (-1.0, equation.low) if seen <= equation.low else (1.0, equation.high)
        return _censored(side, side * (error + (end - seen)) * scale)
    direct, reflected, period, reach = _images(equation, seen, error, scale)
    best = scale * (reflected if abs(reflected) < abs(direct) else direct)
    total = m1 = m2 = m3 = m4 = 0.0  # about the best image
    for turn in range(-reach, reach + 1):
        for image in (direct, reflected):
            z = scale * (image + turn * period)
            if 0.5 * (z * z - best * best) < _NEGLIGIBLE:
                weight, d = exp(0.5 * (best * best - z * z)), z - best
                total, m1, m2 = total + weight, m1 + weight * d, m2 + weight * d**2
                m3, m4 = m3 + weight * d**3, m4 + weight * d**4
    m1, m2, m3, m4 = m1 / total, m2 / total, m3 / total, m4 / total
    third, fourth = m3 - m1 * (3.0 * m2 - 2.0 * m1**2), m4 - m1 * (4.0 * m3 - m1 * (6.0 * m2 - 3.0 * m1**2))
    return 0.5 * best * best - math.log(total), best + m1, m2 - m1**2, third, fourth


@inlined
def _exact_error(equation: Any, seen: float, error: float) -> tuple[float, float]:
    """With no noise: the error after the wall, signed as the prediction moves it, and 0 if nothing does."""
    low, high, mean = equation.low, equation.high, seen - error
    if equation.wall == PERIODIC:
        return error - (high - low) * np.rint(error / (high - low)), 1.0
    if equation.wall == MIRRORED:
        return error if low <= mean <= high else mirrored(mean, low, high) - seen, 1.0
    if (seen <= low and mean <= low) or (seen >= high and mean >= high):
        return 0.0, 0.0
    return error, 1.0


def _meet_wall(count: int, equation: Any, terms: Any, observed: Any, residual: Any, is_exact: int) -> None:
    """Replace the Gaussian terms wherever the wall makes a difference."""
    for lane in range(count):
        scale, seen, error = terms.inverse_sd[lane], observed[lane], residual[lane]
        if not (scale > 0.0 and abs(error) < np.inf):
            continue
        if is_exact:
            error, terms.curvature[lane] = _exact_error(equation, seen, error)
            terms.loss[lane], terms.pull[lane] = 0.5 * (error * scale) ** 2, error * scale
        elif _is_touched(equation, seen, error, scale):
            terms.loss[lane], mean, second, _, _ = _law(equation, seen, error, scale)
            terms.pull[lane], terms.square[lane] = mean, second + mean * mean
            if equation.wall == CLIPPED:  # a chance has no log s, as a density does
                terms.square[lane] -= 1.0
                terms.curvature[lane], terms.spread[lane] = min(1.0, max(0.0, 1.0 - second)), 0.0
            else:  # the share of a free step's information that survives the folding
                terms.curvature[lane], terms.lever[lane] = 1.0 / (1.0 + 2.0 * second), mean


def _free_step(equation: Any, seen: float, error: float, scale: float, moments: Any) -> None:
    """Overwrite four rows with the moments of `_law`, unless the free step is known."""
    if abs(error * scale) < np.inf and _is_touched(equation, seen, error, scale):
        _, moments[0], moments[LANES], moments[2 * LANES], moments[3 * LANES] = _law(
            equation, seen, error, scale
        )


meet_wall = Routine(_meet_wall, INTEGER, Equation.type, Terms.type, DOUBLES, DOUBLES, INTEGER)
free_step = Routine(_free_step, Equation.type, REAL, REAL, REAL, DOUBLES)


@compiled
def rank(
    address: int, seen: np.ndarray, errors: np.ndarray, deviations: np.ndarray, ranks: np.ndarray
) -> None:
    """The chance of a lower reading, where a mirror or a circle matters. Known errors meet the wall."""
    equation = as_equation(address)
    for k in range(len(seen)):
        if equation.wall == PERIODIC or deviations[k] == 0.0:
            errors[k] = _exact_error(equation, seen[k], errors[k])[0]
        scale = 1.0 / deviations[k]
        if equation.wall != CLIPPED and scale < np.inf and _is_touched(equation, seen[k], errors[k], scale):
            _, _, period, reach = _images(equation, seen[k], errors[k], scale)
            # The free steps that fold below the reading lie between its own image and the reflected one.
            end = equation.low if equation.low > -np.inf else equation.high
            turns = period * np.rint(errors[k] / period) if reach else 0.0
            top = errors[k] - turns
            bottom = top + 2.0 * (end - seen[k]) if equation.wall == MIRRORED else -0.5 * period
            ranks[k] = 1.0 if equation.low == -np.inf else 0.0
            for turn in range(-reach, reach + 1):
                ranks[k] += 0.5 * math.erfc(-(top + turn * period) * scale / math.sqrt(2.0))
                ranks[k] -= 0.5 * math.erfc(-(bottom + turn * period) * scale / math.sqrt(2.0))
