"""For three or four states, where ridges meet a loose tolerance sooner than a grid does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym.planning.interface import Outcome, Planner, Request, Solution
from ofusym.runtime.system import System

_TIGHTEST = {3: 1e-2, 4: 1e-3}  # by the number of states: the tolerance below which ridges are not tried
_LEVELS = 3  # a model that needs more is better served by the grid
STATES = _TIGHTEST.keys()


class RidgesOrGrid:
    """Agents always get the grid, whose search for other places to settle in is wider."""

    def __init__(self, system: System, equation: str, grid: Planner) -> None:
        self._system, self._equation, self._grid, self.method = system, equation, grid, grid.method

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        if request.tol >= _TIGHTEST[len(self._system.states)] and not request.pinned:
            from ofusym.planning.ridge.planner import RidgePlanner

            found = RidgePlanner(self._system, self._equation, _LEVELS).optimum(theta, request)
            if not found.reason:
                return found
        return self._grid.optimum(theta, request)

    def solve(self, theta: np.ndarray, near: Any = None, is_optional: bool = False) -> Solution | None:
        return self._grid.solve(theta, near, is_optional)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Solution:
        return self._grid.restore(arrays)
