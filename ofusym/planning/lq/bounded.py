"""The planner for a linear-quadratic model whose actions have ranges, and whose states must be estimated."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ofusym.planning.adapted import Adapter, Replaced
from ofusym.planning.interface import Outcome, Outline, Planner, Request, Solution
from ofusym.planning.lq.planner import RiccatiPlanner
from ofusym.planning.lq.predictive import predictive
from ofusym.planning.lq.servo import Servo
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

_ROOM = 3.0  # deviations of an action within its range, with which that costs next to nothing
_MOST_GRIDDED, _GRID_TOLERANCE = 2, 1e-3  # moving states for which a sharper high end is worth its time
_MOST_NODES = 20_000  # a state with no noise can otherwise take a minute, for a figure that steers nothing


class PredictivePlanner(Adapter):
    """Its gain is that with no ranges, or a grid's if they matter: a high end, and not what is earned."""

    inner: RiccatiPlanner

    def __init__(self, system: System, inner: RiccatiPlanner, on_grid: Callable[[], Planner]) -> None:
        super().__init__(inner)
        self._system, self._on_grid, self.method = system, on_grid, "predictive"

    def _controller(self, solution: Solution) -> Controller:
        return predictive(self._system, self.inner.servo(solution.theta))

    def _outline(self, solution: Solution) -> Outline:
        return solution.outline._replace(controller=self._controller(solution))

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        system, found = self._system, self.inner.optimum(theta, request)
        if not isinstance(servo := found.optimum, Servo):
            return found
        controller, (mean, deviation) = predictive(system, servo), servo.action_moments
        found = found._replace(optimum=Replaced(servo, lambda: controller, lambda: controller))
        room = np.minimum(mean - system.actions.low, system.actions.high - mean)
        is_small = 0 < (~system.is_held).sum() <= _MOST_GRIDDED
        if (room >= _ROOM * deviation).all() or not (is_small and request.wants_bounds):
            return found
        rough = replace(request, tol=max(request.tol, _GRID_TOLERANCE), most_nodes=_MOST_NODES)
        gridded = self._on_grid().optimum(theta, rough)
        if gridded.reason or gridded.gain + gridded.error > found.gain:
            return found
        return found._replace(gain=gridded.gain, error=gridded.error, bounds=gridded.bounds)
