"""Likelihood-ratio intervals: the values of a parameter at which L, least over the others, rises by under q.

For a smooth model with known noise, q = z²/2. Where L is quadratic, this is Wald's interval, which
is tried first and kept if L at its ends agrees. Otherwise the profile is followed outward from
every basin that is low enough, and the interval is the hull.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ofusym.estimation.descent import Minimum, descend
from ofusym.estimation.likelihood import Expansion
from ofusym.estimation.loss import Loss
from ofusym.fitting.curvature import Curvature
from ofusym.fitting.optimum import Optimum

# Relative errors in an interval's reach: of Wald's before it is corrected, and of the profile's.
_NEARLY_QUADRATIC, _PRECISION = 0.03, 0.004
_MOST_TRIALS = 60


def allowed_rise(delta: float) -> float:
    return 0.5 * ndtri(delta / 2) ** 2


def allowed_rise_with_unknown_noise(delta: float, size: int, fitted: int, is_held: bool) -> float:
    """Gives Student's interval in a linear regression with `fitted` coefficients.

    `is_held` says that L holds the noise at its estimate, and does not minimise over it.
    """
    if size <= fitted:
        return math.inf
    share = stdtrit(size - fitted, delta / 2) ** 2 / (size - fitted)
    return 0.5 * size * (share if is_held else math.log1p(share))


def allowed_rise_for_noise(delta: float, size: int, fitted: int) -> float:
    """Fitting the drift shrinks the residuals, which shifts the noise's estimate by `bias` deviations."""
    bias = (fitted + 2 / 3) / math.sqrt(2 * max(size - fitted, 1))
    return allowed_rise(delta) * (1 + bias**2)


class Intervals(NamedTuple):
    ends: np.ndarray  # one row for each parameter
    is_profiled: np.ndarray
    lower_point: np.ndarray | None  # one met on the way that beats the optimum


def intervals(optimum: Optimum, rises: np.ndarray, wanted: np.ndarray) -> Intervals:
    """Parameters that are not `wanted` get their whole range."""
    loss, likelihood = optimum.loss, optimum.loss.likelihood
    ends = np.column_stack([likelihood.low, likelihood.high])
    ends[wanted] = optimum.best.theta[wanted, None]
    is_profiled, floor = np.zeros(len(ends), bool), optimum.best.at.loss
    lowest, lower_point = floor - 0.01 - 1e-12 * abs(floor), None
    for basin in optimum.basins:
        covariance = Curvature.of(basin.at.information, likelihood.high - likelihood.low).covariance
        for j in np.flatnonzero(wanted & (basin.at.loss < floor + rises)).tolist():
            for side, sign in enumerate((-1, 1)):
                walk = _Walk(loss, basin, j, sign * covariance[j], floor + rises[j] - basin.at.loss)
                reach = walk.wald()
                is_profiled[j] |= reach is None or basin is not optimum.best
                end = basin.theta[j] + sign * (walk.profile() if reach is None else reach)
                ends[j, side] = (min, max)[side](ends[j, side], end)
                if walk.lowest < lowest:
                    lowest, lower_point = walk.lowest, walk.lowest_point
    return Intervals(
        np.clip(ends, likelihood.low[:, None], likelihood.high[:, None]), is_profiled, lower_point
    )


class _Walk:
    """From a basin along one parameter, to where the loss has risen by `room`.

    A height is the root of the rise over `room`: in a quadratic loss it is linear in the distance.
    """

    def __init__(self, loss: Loss, basin: Minimum, j: int, direction: np.ndarray, room: float) -> None:
        self._loss, self._basin, self._j, self._room = loss, basin, j, room
        self._low, self._high = loss.likelihood.low, loss.likelihood.high
        self._slope = direction / abs(direction[j])
        self._farthest = abs((self._high if direction[j] > 0 else self._low)[j] - basin.theta[j])
        self._guess = math.sqrt(2 * room * abs(direction[j]))
        self.lowest, self.lowest_point = basin.at.loss, basin.theta

    def wald(self) -> float | None:
        basin, theta = self._basin, self._basin.theta
        point = theta + min(self._guess, 2 * self._farthest) * self._slope
        is_inside = (
            (self._low < theta) & (theta < self._high) & (self._low <= point) & (point <= self._high)
        ).all()
        if not is_inside:
            return None
        height = math.sqrt(max(self._loss.value(point) - basin.at.loss, 0.0) / self._room)
        return self._guess / height if abs(height - 1) < _NEARLY_QUADRATIC else None

    def profile(self) -> float:
        """Secant steps from the last point inside, kept within the bracket once there is one."""
        if self._farthest == 0 or self._room == math.inf:
            return self._farthest
        inside, inside_height, point, slope = 0.0, 0.0, self._basin.theta, self._slope
        outside, outside_height = math.inf, math.inf
        distance = min(self._guess, self._farthest, 0.2 * (self._high - self._low)[self._j])
        for trial in range(_MOST_TRIALS):
            found, height = self._least(point + (distance - inside) * slope, point)
            if abs(height - 1) < _PRECISION:
                return min(distance / height, self._farthest)
            if height < 1:
                if distance == self._farthest:
                    return distance
                slope = (found - point) / (distance - inside)
                inside, inside_height, point = distance, height, found
            else:
                outside, outside_height = distance, height
            if outside == math.inf:
                distance = min(inside / max(height, 0.3), self._farthest)
            elif outside - inside < _PRECISION * inside:
                break
            else:
                share = (1 - inside_height) / (outside_height - inside_height) if trial % 3 != 2 else 0.5
                distance = inside + (outside - inside) * min(max(share, 0.05), 0.95)
        return min(outside, self._farthest)

    def _least(self, guess: np.ndarray, fallback: np.ndarray) -> tuple[np.ndarray, float]:
        """Minimise over the other parameters."""
        others = np.delete(np.arange(len(guess)), self._j)
        theta = np.clip(guess, self._low, self._high)

        def objective(values: np.ndarray) -> Expansion:
            theta[others] = values
            loss, gradient, information = self._loss(theta)
            return Expansion(loss, gradient[others], information[np.ix_(others, others)])

        start = theta[others]
        if not (at := objective(start)).loss < math.inf:
            at = objective(start := fallback[others])
        if len(others):
            least = descend(
                objective, start, self._low[others], self._high[others], 1e-3 * self._room, 100, at
            )
            theta[others], at = least.theta, least.at
        if at.loss < self.lowest:
            self.lowest, self.lowest_point = at.loss, theta
        return theta, math.sqrt(max(at.loss - self._basin.at.loss, 0.0) / self._room)
