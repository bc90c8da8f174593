"""For three or four states, where ridges may meet the tolerance sooner than a grid does.

With three, both take under a second at 1e-2, and a grid is the quicker below that. With four, a grid takes
4 to 70 s at any tolerance, and ridges succeed or give up within 3 s.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ofusym.planning.interface import Outcome, Planner, Request, Solution
from ofusym.runtime.system import System

if TYPE_CHECKING:
    from ofusym.planning.ridge.planner import RidgePlanner

_TIGHTEST = {3: 1e-2, 4: 0.0}  # by the number of states: the tolerance below which ridges are not tried
_LEVELS = 3  # a model that needs more is better served by the grid
STATES = _TIGHTEST.keys()


class RidgesOrGrid:
    """Agents get ridges only where `solve` always tries them, and keep to a grid once they have needed it."""

    def __init__(self, system: System, equation: str, grid: Planner) -> None:
        self._system, self._equation, self._grid, self.method = system, equation, grid, grid.method
        self._tightest = _TIGHTEST[len(system.states)]

    @cached_property
    def _ridges(self) -> "RidgePlanner":
        from ofusym.planning.ridge.planner import RidgePlanner

        return RidgePlanner(self._system, self._equation, _LEVELS)

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        if request.tol < self._tightest or request.pinned:
            return self._grid.optimum(theta, request)
        first = self._ridges.optimum(theta, request)
        if not first.reason:
            return first
        second = self._grid.optimum(theta, request)
        return first if second.reason and first.error < second.error else second

    def solve(self, theta: np.ndarray, near: Any = None, is_optional: bool = False) -> Solution | None:
        if not self._tightest and (near is None or self._ridges.made(near)):
            if (solution := self._ridges.solve(theta, near, is_optional)) or is_optional:
                return solution
            near = None
        return self._grid.solve(theta, near, is_optional)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Solution:
        is_by_ridges = not self._tightest and self._ridges.saved(arrays)
        return self._ridges.restore(arrays) if is_by_ridges else self._grid.restore(arrays)
