"""The bounds on the optimal gain that one policy gives, narrowed only as far as is needed."""

import copy
import math
from functools import cached_property

import numpy as np

from ofusym.planning.ridge.earnings import Earnings, Trial
from ofusym.planning.ridge.fitting import critic
from ofusym.planning.ridge.shortfall import Twins
from ofusym.planning.ridge.training import Training
from ofusym.planning.stretches import Mean

_PROMISING = 4.0  # the factor by which more sampling can narrow the bounds
_ERRORS = 3.0  # standard errors
_SAMPLING = 0.4  # the share of the width that each kind of sampling may take
_CAUTION = 2.0  # times the shortfall, which is only the first step of policy iteration
# Twins miss effects that last longer than they are followed. Those still show in the long-run variance of h.
_LASTING = 0.05
_UNKNOWN = Mean(math.inf, math.inf)


class Check:
    """Of one level's policy. It is rough, and blind to rare excursions, until it is refined."""

    def __init__(self, training: Training, rng: np.random.Generator) -> None:
        self.training = copy.copy(training)  # as it is now
        self.problem, self.controller, self._rng = training.problem, training.controller, rng
        self.bias = training.fit.bias
        self._critic = critic(self.bias, self.controller, training.particles)
        self._trial, self._is_split = Trial(training.particles, self._critic, self.controller, rng), False
        self.earned: Earnings = self._trial.run()
        self.shortfall = _UNKNOWN if self.earned.fault else self._twins.shortfall(math.inf)

    @cached_property
    def _twins(self) -> Twins:
        return Twins(self.problem, self._critic, self.bias, self.controller, self.earned, self._rng)

    def split(self) -> None:
        """Bring in the rare excursions."""
        if not (self.earned.fault or self._is_split):
            self.earned, self._is_split = self._trial.split(), True

    def refine(self, width: float) -> None:
        """Until sampling adds little to bounds of this relative width, if that could bring them there."""
        precision = _SAMPLING * width / _ERRORS
        if self.is_promising(width):
            self.split()
        if self.is_promising(width):
            self.earned = self._trial.run(precision)
        if self.is_promising(width) and self.error > width:
            self.shortfall = self._twins.shortfall(precision * self.earned.scale)

    @property
    def bounds(self) -> tuple[float, float]:
        earned = self.earned
        room = _ERRORS * math.hypot(earned.noise, earned.rare.noise)
        if not math.isfinite(earned.gain + room):
            return -math.inf, math.inf
        rough = _LASTING * earned.roughness * earned.scale
        forgone = max(_CAUTION * max(self.shortfall.value, earned.spread), rough)
        # Twins do not start on rare excursions, so all that W failed to foresee there may be avoidable.
        above = forgone + math.hypot(room, _ERRORS * self.shortfall.noise) + max(-earned.rare.value, 0.0)
        high = math.inf if earned.fault else earned.gain + above + earned.slack
        return earned.gain - room - earned.slack, high

    @property
    def error(self) -> float:
        """Relative to the scale."""
        excess = self.bounds[1] - self.earned.gain
        return excess / self.earned.scale if math.isfinite(excess) and excess else excess

    def beats(self, other: "Check", width: float) -> bool:
        """Whether its policy earns more, by more than chance and this share of the scale."""
        own, others = self.earned, other.earned
        room = width * own.scale + _ERRORS * math.hypot(own.noise, others.noise)
        return not own.fault and not others.gain > own.gain - room

    def is_promising(self, width: float) -> bool:
        """Whether refining could bring the bounds to this relative width."""
        floor = _CAUTION * (self.shortfall.value - self.shortfall.noise) + _ERRORS * self.earned.rare.noise
        return floor + self.earned.slack <= width * self.earned.scale and self.error <= _PROMISING * width
