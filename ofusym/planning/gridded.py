"""The plan for one theta on a grid, from nothing to a stated accuracy."""

import math
from functools import cached_property

import numpy as np

from ofusym.planning.boxes import Explorer
from ofusym.planning.policy import Layer, controller
from ofusym.planning.problem import Problem
from ofusym.planning.refine import Refined, refine
from ofusym.planning.survey import survey
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE

# By number of states.
_SCAN = (129, 33, 17, 9)
_TABLE_NODES = (1024, 60_000, 120_000, 160_000)


class Gridded:
    def __init__(
        self,
        system: System,
        equation: str,
        theta: np.ndarray,
        tol: float,
        pinned: dict[int, tuple[float, float]],
    ) -> None:
        self._problem = problem = Problem(system, equation, theta, _SCAN[min(len(system.states), 4) - 1])
        self._explorer = Explorer(problem, theta, pinned)
        found = survey(self._explorer)
        if found.reason:
            best = Refined(found.peaks[0], math.inf, found.reason)
        else:
            refined = [refine(self._explorer, peak, tol) for peak in found.peaks]
            best = max(refined, key=lambda result: result.field.gain)
        self.field, self.error, self.reason = best.field, best.error, best.reason
        self.gain, self.box = self.field.gain, problem.box(self.field.grid)

    @cached_property
    def _layers(self) -> list[Layer]:
        """The fine solution, and a coarse one around it if the way in from the start needs one."""
        problem, field = self._problem, self.field
        nodes = _TABLE_NODES[problem.dimension - 1]
        core = Layer(field, nodes)
        start, inside = core.clamp(problem.start[:, None])
        is_arc = field.grid.is_cut[problem.periods > 0].any()
        if (
            self.reason
            or not self._explorer.is_free.all()
            or not (is_arc or (np.abs(start - inside)[:, 0] > field.grid.step).any())
        ):
            return [core]
        with np.errstate(all="ignore"):
            outer = self._explorer.journey(field)
        return [core] if math.isnan(outer.residual) else [core, Layer(outer, nodes // 8)]

    @cached_property
    def controller(self) -> Controller:
        return controller(self._layers)

    def _is_outer(self, states: np.ndarray) -> np.ndarray:
        return np.not_equal(*self._layers[0].clamp(states)).any(0)

    def bias(self, states: np.ndarray) -> np.ndarray:
        core, *others = self._layers
        values = core.bias(states)
        for outer in others:
            is_outer = self._is_outer(states)
            given, inside = core.clamp(states[:, is_outer])
            values[is_outer] = core.bias(inside) + outer.bias(given) - outer.bias(inside)
        return values

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        core, *others = self._layers
        gaps = core.gaps(states, actions)
        for outer in others:
            if (is_outer := self._is_outer(states)).any():
                gaps[is_outer] = outer.gaps(states[:, is_outer], actions[:, is_outer])
        return gaps

    def density(self, states: np.ndarray) -> np.ndarray:
        grid = self.field.grid
        states, volumes = self._problem.unwrap(states, grid.centre), np.ones(())
        for k, count in enumerate(grid.shape):
            lengths = np.full(count, grid.step[k])
            lengths[[0, -1]] /= np.where(grid.is_periodic[k] | (grid.ends[k] == FREE), 1, 2)
            volumes = np.multiply.outer(volumes, lengths)
        is_inside = ((states >= self.box[:, :1]) & (states <= self.box[:, 1:])).all(0)
        return np.maximum(grid.interpolate(self.field.mass / volumes.ravel(), states), 0) * is_inside

    @property
    def mode(self) -> np.ndarray:
        return self.field.mode
