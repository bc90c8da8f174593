"""Noticing that events come ever faster, long before a run would exhaust the user's patience."""

from typing import Any

import numpy as np

from ofusym.runtime.system import System
from ofusym.simulation.streams import MOST_EVENTS

_FIRST_LOOK = 2**16
# No verdict before so many events, about a second's worth: a population may grow for long and then level off.
_FIRST_VERDICT = 2**24
# Steady events take twice as long for each doubling, and those that grow exponentially the same time.
_DOUBLINGS, _SLOWING = 6, 1.3


class Pace:
    """Looks at one run or at many whenever their events have doubled."""

    def __init__(self, system: System, horizon: float) -> None:
        states = system.states
        is_finite = states.is_whole & np.isfinite(states.high - states.low)
        self._may_explode, self._horizon = not is_finite[: states.inputs.start].all(), horizon
        self._times: list[Any] = []
        self.next_look = _FIRST_LOOK

    def look(self, times: Any) -> tuple[np.ndarray, np.ndarray]:
        """Call at `next_look` events. Whether each run explodes, and whether it is too long anyway."""
        events, self.next_look = self.next_look, 2 * self.next_look
        self._times.append(np.copy(times))
        if events < _FIRST_VERDICT:
            return np.zeros_like(times, bool), np.zeros_like(times, bool)
        spans, left = np.diff(self._times[-_DOUBLINGS - 2 :], axis=0), self._horizon - times
        is_growing = (spans[1:] <= _SLOWING * spans[:-1]).all(axis=0) & self._may_explode
        explodes = is_growing & (left > spans[-1] * np.log2(MOST_EVENTS / events))
        return explodes, left * events / 2 > MOST_EVENTS * spans[-1]
