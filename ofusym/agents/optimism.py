"""The search for an optimistic theta: maximise gain - (L + P)/weight in the confidence set.

Planning costs far more than the loss does, so each step linearises the gain, maximises exactly
with the loss as it is, and plans once at the result.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ofusym.agents.situation import NUMERICAL_FAILURES, Situation
from ofusym.planning import Solution

_RANDOM_STARTS = 6
_MOST_STEPS = 8
# A weight this many times what the set's own size would need is as good as infinite.
_UNBOUNDED = 1e9


class _Peak(NamedTuple):
    plan: Solution
    merit: float


def most_optimistic(situation: Situation, weight: float = math.inf) -> np.ndarray:
    """With the default weight, the theta of highest gain in the confidence set."""
    region, estimate = situation.confidence_set, situation.estimate
    starts = [basin.theta for basin in region.basins]
    starts += [situation.playing.theta] if situation.playing else []
    starts += list(region.members(_RANDOM_STARTS, situation.rng))
    climber = _Climber(situation, weight)
    for start, loss in zip(starts, region.quick.values(np.array(starts)), strict=True):
        if loss <= region.limit:
            with suppress(*NUMERICAL_FAILURES):
                climber.climb(start)
    while climber.peaks:
        # Of peaks that tie, the earliest wins: it is the nearest to the estimate.
        top = max(peak.merit for peak in climber.peaks)
        best = next(peak for peak in climber.peaks if peak.merit >= top - climber.tolerance(peak.plan))
        for share in (1.0, 0.9, 0.7):
            theta = best.plan.theta if share == 1 else estimate + share * (best.plan.theta - estimate)
            if region.quick is region.loss or (region.contains(theta) and situation.plan(theta)):
                return theta
        climber.peaks.remove(best)
    return estimate


def _slopes_up_to(top: Solution, plan: Solution) -> bool:
    """Whether the two gains would fit on one concave hill."""
    return bool(0 < top.gain - plan.gain <= plan.gradient @ (top.theta - plan.theta))


class _Climber:
    def __init__(self, situation: Situation, weight: float) -> None:
        self._situation, self._region, self._weight = situation, situation.confidence_set, weight
        self.peaks: list[_Peak] = []
        self._share, system = 1.0, situation.system
        self._are_plans_dear = len(system.states) > 1 and not system.is_linear_quadratic
        self._reach = math.sqrt(2 * min(max(self._region.slack, 1e-12), 1e12))

    def tolerance(self, plan: Solution) -> float:
        """A gain in merit too small to be worth another plan."""
        return max(0.03 / self._weight, 0.002 * self._swing(plan), 1e-7 * abs(plan.gain))

    def _swing(self, plan: Solution) -> float:
        """How far the gain would move across the set, were it linear."""
        across_box = np.abs(plan.gradient) @ (self._region.high - self._region.low)
        return min(across_box, self._reach * math.hypot(*self._region.basins[0].spread @ plan.gradient))

    def _price(self, theta: np.ndarray) -> float:
        return self._region.penalty.value(theta) / self._weight if self._weight < math.inf else 0.0

    def _try(self, theta: np.ndarray) -> _Peak | None:
        plan = self._situation.plan(theta, is_optional=True)
        return None if plan is None else _Peak(plan, plan.gain - self._price(theta))

    def climb(self, start: np.ndarray) -> None:
        """Add the peak above `start`, unless the climb is seen to lead to a known one."""
        if (here := self._try(start)) is None:
            return
        if self._are_plans_dear and any(_slopes_up_to(peak.plan, here.plan) for peak in self.peaks):
            return
        for _ in range(_MOST_STEPS):
            theta, gradient = here.plan.theta, here.plan.gradient
            weight = min(self._weight, _UNBOUNDED * self._reach**2 / max(self._swing(here.plan), 1e-100))
            if (target := self._region.pushed(theta, weight * gradient)) is None:
                break
            promised = here.plan.gain + gradient @ (target - theta) - self._price(target)
            reached = (peak for peak in self.peaks if self._is_at(peak, target))
            if any(promised < peak.merit + self.tolerance(peak.plan) for peak in reached):
                return
            if promised < here.merit + self.tolerance(here.plan):
                break
            if (higher := self._step_towards(here, target)) is None:
                break
            here = higher
        self.peaks.append(here)

    def _is_at(self, peak: _Peak, theta: np.ndarray) -> bool:
        return bool(self._region.basins[0].at.rise(theta - peak.plan.theta) < 0.01 * self._reach**2)

    def _step_towards(self, here: _Peak, target: np.ndarray) -> _Peak | None:
        """A gain that bends enough to spoil a long step will spoil the next, so a dear one is shorter."""
        for share in self._share * np.array([1.0, 0.4, 0.1]):
            theta = target if share == 1 else here.plan.theta + share * (target - here.plan.theta)
            is_inside = share == 1 or self._region.quick.value(theta) <= self._region.limit
            if is_inside and (there := self._try(theta)) and there.merit > here.merit:
                self._share = min(1.0, 2 * share) if self._are_plans_dear else 1.0
                return there
        return None
