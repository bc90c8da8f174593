"""What happens to a state that steps out of its range. An end may be infinite.

A state that is not finite stays so, since a wall must not hide a broken equation.
"""

import numpy as np

from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled, inlined

FREE, MIRRORED, CLIPPED, PERIODIC = range(4)
SNAP = 1e-7  # far more than a step's rounding, and less than half the finest spacing


@inlined
def clipped(x: float, low: float, high: float) -> float:
    return select(x < low, low, select(x > high, high, x)) + (x - x)


@inlined
def periodic(x: float, low: float, high: float) -> float:
    wrapped = x - (high - low) * np.floor((x - low) / (high - low))
    return select((low <= x) & (x < high), x, clipped(wrapped, low, high))


@inlined
def mirrored(x: float, low: float, high: float) -> float:
    once = select(x < low, low + (low - x), select(x > high, high - (x - high), x))
    if not (once < low or once > high):
        return once
    unfolded = periodic(x, low, high + (high - low))
    return clipped(high - abs(unfolded - high), low, high)


@inlined
def snapped(x: float, denominator: float) -> float:
    """The fraction with this denominator, if only rounding keeps x from it, and otherwise x."""
    numerator = np.rint(x * denominator)
    return select(abs(x * denominator - numerator) < SNAP * denominator, numerator / denominator + 0.0, x)


@inlined
def after(wall: int, x: float, low: float, high: float) -> float:
    if wall == FREE:
        return x
    if wall == CLIPPED:
        return clipped(x, low, high)
    return periodic(x, low, high) if wall == PERIODIC else mirrored(x, low, high)


def applied(states: np.ndarray, walls: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """States, one column each, after their walls."""
    states = np.array(states, order="C")
    for i in np.flatnonzero(walls != FREE):
        _apply(states[i], walls[i], low[i], high[i])
    return states


@compiled
def _apply(values: np.ndarray, wall: int, low: float, high: float) -> None:
    for k in range(len(values)):
        values[k] = after(wall, values[k], low, high)
