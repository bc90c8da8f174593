"""Likelihood-ratio intervals: the values of a parameter at which L, least over the others, rises by under q.

For a smooth model with known noise, q = z²/2. The profile is followed outward from every basin that
is low enough, and the interval is the hull. The first point tried is the end of Wald's interval,
which is right where L is quadratic.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ofusym.estimation.loss import Loss
from ofusym.estimation.optimise.descent import Minimum, descend
from ofusym.estimation.optimise.lines import Walk
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.estimation.quadratic import Expansion
from ofusym.fitting.curvature import Curvature

# Relative errors in an interval's reach: within which it counts as Wald's, and to which it is found.
_NEARLY_QUADRATIC, _PRECISION = 0.03, 0.005
_MOST_TRIALS = 60
_LONG_LOG = 30_000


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
    loss, low, high = optimum.loss, optimum.loss.likelihood.low, optimum.loss.likelihood.high
    ends = np.column_stack([low, high])
    ends[wanted] = optimum.best.theta[wanted, None]
    is_profiled, floor = np.zeros(len(ends), bool), optimum.best.at.loss
    lowest, lower_point = floor - 0.01 - 1e-12 * abs(floor), None
    for basin in optimum.basins:
        covariance = Curvature.of(basin.at, high - low).covariance
        profiles = [
            _Profile(loss, basin, j, sign * covariance[j], floor + rises[j] - basin.at.loss)
            for j in np.flatnonzero(wanted & (basin.at.loss < floor + rises)).tolist()
            for sign in (-1, 1)
        ]
        for profile, reach in zip(profiles, _quick_reaches(loss, basin, profiles), strict=True):
            j, reach = profile.parameter, reach or profile.reach()
            ends[j] = min(ends[j, 0], profile.end(reach)), max(ends[j, 1], profile.end(reach))
            is_profiled[j] |= not profile.is_wald(reach) or basin is not optimum.best
            if profile.lowest < lowest:
                lowest, lower_point = profile.lowest, profile.lowest_point
            if loss.likelihood.has_memory and lowest < floor - rises[j]:  # the rest would be wasted
                return Intervals(np.column_stack([low, high]), is_profiled, lower_point)
    return Intervals(np.clip(ends, low[:, None], high[:, None]), is_profiled, lower_point)


def _quick_reaches(loss: Loss, basin: Minimum, profiles: list["_Profile"]) -> list[float | None]:
    """On a long log a quick stand-in shows each way, and one pass over the data corrects the distances."""
    if loss.sample is None or loss.sample.size <= _LONG_LOG or not profiles:
        return [None] * len(profiles)
    if loss.likelihood.has_memory:  # a filter's records cannot be thinned
        stand_in = Loss(loss.likelihood, basin.theta, basin.at)
    else:
        stand_in = loss.approximated(basin.theta, basin.at)
    points = np.array([profile.guess(stand_in) for profile in profiles])
    return list(map(_Profile.corrected, profiles, points, loss.values(points)))


class _Profile:
    """From a basin along one parameter, to where the loss has risen by `room`.

    A height is the root of the rise over `room`: in a quadratic loss it is linear in the distance.
    """

    def __init__(self, loss: Loss, basin: Minimum, j: int, direction: np.ndarray, room: float) -> None:
        self._loss, self._basin, self.parameter, self._room = loss, basin, j, room
        self._low, self._high = loss.likelihood.low, loss.likelihood.high
        self._slope = direction / abs(direction[j])
        self._bound = (self._high if direction[j] > 0 else self._low)[j]
        self._farthest = abs(self._bound - basin.theta[j])
        self._wald = math.sqrt(2 * room * abs(direction[j]))
        self.lowest, self.lowest_point = basin.at.loss, basin.theta

    def end(self, reach: float) -> float:
        if reach == self._farthest:
            return self._bound
        return self._basin.theta[self.parameter] + reach * self._slope[self.parameter]

    def is_wald(self, reach: float) -> bool:
        ends = np.array([self._basin.theta, self._basin.theta + reach * self._slope])
        is_free = ((self._low < ends) & (ends < self._high)).all()
        return bool(is_free and abs(reach / self._wald - 1) <= _NEARLY_QUADRATIC)

    @property
    def _is_settled(self) -> bool:
        return self._farthest == 0 or self._room == math.inf

    def guess(self, stand_in: Loss) -> np.ndarray:
        return self._basin.theta if self._is_settled else self._edge(stand_in)[1]

    def corrected(self, guess: np.ndarray, loss: float) -> float | None:
        """The reach, if a guess with this loss was close."""
        if self._is_settled or not abs((height := self._height(loss)) - 1) < 2 * _NEARLY_QUADRATIC:
            return None
        return min(abs(guess - self._basin.theta)[self.parameter] / height, self._farthest)

    def reach(self) -> float:
        if self._is_settled:
            return self._farthest
        if self._loss.sample is None and self.is_wald(self._wald):
            return self._wald
        return self._edge(self._loss)[0]

    def _edge(self, loss: Loss) -> tuple[float, np.ndarray]:
        """The distance, by safeguarded secant steps, and the last point tried."""
        # Growing by little at a time keeps the other parameters in their valley.
        walk, point, slope = Walk(most_growth=3.3), self._basin.theta, self._slope
        distance, is_undefined = min(self._wald, self._farthest), False
        for trial in range(_MOST_TRIALS):
            found, height = self._least(loss, point + (distance - walk.inside) * slope, point)
            if abs(height - 1) < _PRECISION:
                return min(distance / height, self._farthest), found
            if height < 1:
                slope, point = (found - point) / (distance - walk.inside), found
            else:
                is_undefined = height == math.inf
            distance = min(walk.after(distance, height), self._farthest)
            # An extended filter's loss can be rough, and no number of trials would then settle the end.
            precision = _PRECISION * (max(1, trial) ** 1.5 if loss.likelihood.has_memory else 1)
            if walk.inside == self._farthest or walk.outside - walk.inside < precision * walk.inside:
                break
        if is_undefined and loss.likelihood.has_memory:  # as when too stiff: the data did not set this end
            return self._farthest, found
        return min(walk.outside, self._farthest), found

    def _least(self, loss: Loss, guess: np.ndarray, fallback: np.ndarray) -> tuple[np.ndarray, float]:
        """Minimise over the other parameters."""
        others = np.delete(np.arange(len(guess)), self.parameter)
        theta = np.clip(guess, self._low, self._high)

        def objective(values: np.ndarray) -> Expansion:
            theta[others] = values
            return loss(theta).of(others)

        start = theta[others]
        if not (at := objective(start)).loss < math.inf:
            at = objective(start := fallback[others])
        if len(others):
            low, high = self._low[others], self._high[others]
            least = descend(objective, start, low, high, 2e-3 * self._room, 100, at)
            theta[others], at = least.theta, least.at
        if loss is self._loss and at.loss < self.lowest:
            self.lowest, self.lowest_point = at.loss, theta
        return theta, self._height(at.loss)

    def _height(self, loss: float) -> float:
        return math.sqrt(max(loss - self._basin.at.loss, 0.0) / self._room)
