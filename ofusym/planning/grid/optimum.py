"""The plan for one theta on a grid, from nothing to a stated accuracy."""

import itertools
import math
from functools import cached_property

import numpy as np

from ofusym.planning.grid.domain.enclosure import DEPENDS_ON_START, bridge, journey
from ofusym.planning.grid.domain.explorer import Explorer, Pinned
from ofusym.planning.grid.domain.survey import has_traps, survey
from ofusym.planning.grid.mesh import holds
from ofusym.planning.grid.policy import Layer, controller
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.refinement import Refined, Refinement
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE

# By number of states.
_SCAN = (129, 33, 17, 9)
_DENSITY_NODES = (100, 72, 28, 12)
_TABLE_NODES = (1024, 60_000, 120_000, 160_000)


class Gridded:
    def __init__(self, system: System, equation: str, theta: np.ndarray, tol: float, pinned: Pinned) -> None:
        self._problem = Problem(system, equation, theta, _SCAN[min(len(system.states), len(_SCAN)) - 1])
        self._explorer = Explorer(self._problem, theta, pinned)
        best = self._best(tol)
        self.field, self.error, self.reason = best.field, best.error, best.reason

    def _best(self, tol: float) -> Refined:
        explorer = self._explorer
        if (
            not explorer.is_free.any()
            and self._problem.form.is_smooth
            and not self._problem.form.is_noiseless.any()
        ):
            refined = Refinement(explorer, tol).run(explorer.first, None)
            if refined.error < math.inf:
                return refined
        found = survey(explorer)
        top = found.peaks[0]
        if found.reason:
            return Refined(top, math.inf, found.reason)
        contenders = [peak for peak in found.peaks if peak.gain >= top.gain - 0.2 * top.scale]
        results = [Refinement(explorer, tol).run(peak.grid.box, peak) for peak in contenders]
        best = max(results, key=lambda result: result.field.gain)
        if best.error < math.inf and has_traps(explorer, best.field):
            return Refined(best.field, best.error, DEPENDS_ON_START)
        return best

    @cached_property
    @np.errstate(all="ignore")
    def _layers(self) -> list[Layer]:
        """The fine solution, and coarser ones around it if the way in needs them."""
        explorer, nodes = self._explorer, _TABLE_NODES[self._problem.dimension - 1]
        layers = [Layer(self.field, nodes)]
        if self.error < math.inf and explorer.is_free.all() and (outer := journey(explorer, self.field.grid)):
            layers += [
                Layer(field, nodes // 8) for field in (*bridge(self.field, outer.grid, explorer.floor), outer)
            ]
        return layers

    @cached_property
    def controller(self) -> Controller:
        return controller(self._layers)

    def bias(self, states: np.ndarray) -> np.ndarray:
        """Each layer carries on from the edge of the one inside it."""
        values, reached = np.zeros(states.shape[1]), None
        for layer in self._layers:
            given, inside = layer.clamp(states)
            values += layer.bias(given if layer is self._layers[-1] else inside)
            values -= 0.0 if reached is None else layer.bias(reached)
            reached = inside
        return values

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        gaps, left = self._layers[0].gaps(states, actions), np.arange(states.shape[1])
        for inner, outer in itertools.pairwise(self._layers):
            left = left[np.not_equal(*inner.clamp(states[:, left])).any(0)]
            gaps[left] = outer.gaps(states[:, left], actions[:, left])
        return gaps

    @cached_property
    @np.errstate(all="ignore")
    def _resolved(self) -> Field:
        """The gain can converge on a grid that is far too coarse to show the density."""
        field, least = self.field, _DENSITY_NODES[self._problem.dimension - 1]
        if min(field.grid.shape) >= least or self.error == math.inf:
            return field
        finer = self._explorer.solve(
            self._problem.grid(field.grid.box, np.maximum(field.grid.shape, least)),
            field,
            1e-4,
            extra=field.scheme.extra,
        )
        return finer if finer.is_solved else field

    def density(self, states: np.ndarray) -> np.ndarray:
        grid = self._resolved.grid
        states, volumes = self._problem.unwrap(states, grid.centre), np.ones(())
        for k, count in enumerate(grid.shape):
            lengths = np.full(count, grid.step[k])
            lengths[[0, -1]] /= np.where(grid.is_periodic[k] | (grid.ends[k] == FREE), 1, 2)
            volumes = np.multiply.outer(volumes, np.ones(count) if grid.is_exact[k] else lengths)
        values = grid.interpolate(self._resolved.mass / volumes.ravel(), states)
        return np.maximum(values, 0) * holds(grid.box, states)
