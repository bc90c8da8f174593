"""Searches along one line, which need no derivative."""

import math

import numpy as np


def along(theta: np.ndarray, j: int, values: np.ndarray) -> np.ndarray:
    """Copies of theta, with each of the values as parameter j."""
    points = np.tile(theta, (len(values), 1))
    points[:, j] = values
    return points


class Walk:
    """Towards the distance at which a height reaches 1. In a quadratic loss, they are proportional."""

    # Secant steps have had their chance by then, and bisection takes over.
    _SECANT_TRIALS = 3

    def __init__(self, most_growth: float) -> None:
        self.inside, self.outside, self._trials, self._most_growth = 0.0, math.inf, 0, most_growth

    def after(self, distance: float, height: float, aim: float = 1.0) -> float:
        """The distance to try next."""
        if height <= 1:
            self.inside = distance
        else:
            self.outside = distance
        self._trials += 1
        secant = distance * aim / max(height, 1 / self._most_growth)
        is_trusted = self._trials <= self._SECANT_TRIALS and self.inside < secant < self.outside
        if is_trusted or self.outside == math.inf:
            return secant
        if self.inside:
            return math.sqrt(self.inside * self.outside)
        return min(secant, self.outside / 2) or self.outside / 2
