"""The values of the inputs for which an agent plans, where they leave those that were declared."""

import math
from collections.abc import Sequence

import numpy as np

from ofusym.planning.interface import Pinned
from ofusym.runtime.system import System


class Coverage:
    """A plan that is not scheduled serves all inputs, and needs a value only to take its gain at."""

    def __init__(self, system: System, is_scheduled: bool) -> None:
        states, self._is_scheduled = system.states, is_scheduled
        self._axes = states.inputs
        self.ends: list[tuple[float, float]] = []
        for k in states.inputs:
            own = (states.start[k],) * 2 if states.has_start[k] else (math.inf, -math.inf)
            self.ends.append(
                (states.low[k], states.high[k]) if states.high[k] - states.low[k] < math.inf else own
            )
        self._declared = self.ends.copy()

    def widen(self, inputs: Sequence[float], room: float) -> bool:
        """Returns whether it had to. It adds `room` times the new width, so that this happens seldom."""
        has_grown = False
        for k, (value, (low, high)) in enumerate(zip(inputs, self.ends, strict=True)):
            if low > high:
                self.ends[k], has_grown = (value, value), True
            elif self._is_scheduled and not low <= value <= high:
                margin = room * (max(high, value) - min(low, value))
                self.ends[k] = (value - margin, high) if value < low else (low, value + margin)
                has_grown = True
        return has_grown

    @property
    def cover(self) -> Pinned:
        triples = zip(self._axes, self.ends, self._declared, strict=True)
        return {k: ends for k, ends, declared in triples if ends != declared}

    def restore(self, ends: np.ndarray) -> None:
        self.ends = [(low, high) for low, high in ends.tolist()]
