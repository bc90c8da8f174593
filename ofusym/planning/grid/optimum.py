"""A refined solution as a whole plan: its controller, bias and density at any state."""

import itertools
import math
from functools import cached_property

import numpy as np

from ofusym.planning.grid.domain.enclosure import bridge, journey
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.leaning import leans
from ofusym.planning.grid.domain.survey import Survey
from ofusym.planning.grid.mesh import holds
from ofusym.planning.grid.policy import Layer, controller
from ofusym.planning.grid.refinement import Refined, has_full_order
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime import walls
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE

# By number of states.
_DENSITY_NODES = (100, 72, 28, 12)
_TABLE_NODES = (1024, 60_000, 120_000, 160_000)


class Gridded:
    """It is a `verification.Claim`. `survey` is the search that found its box, if there was one."""

    def __init__(self, explorer: Explorer, refined: Refined, survey: Survey | None = None) -> None:
        self.explorer, self._problem, self._outer = explorer, explorer.problem, refined.outer
        self.field, self.error, self.reason = refined.field, refined.error, refined.reason
        self.gain, self.scale, self.survey = self.field.gain, self.field.scale, survey
        self.has_policy = not math.isnan(self.field.residual)

    @property
    def is_doubted(self) -> bool:
        is_direct = self._problem.form.has_own_noise.all()
        return not (is_direct and self.error < math.inf and has_full_order(self.field)) or leans(self.field)

    @property
    def action_scales(self) -> np.ndarray:
        return self.field.scheme.menu.scales

    def holds(self, states: np.ndarray) -> np.ndarray:
        grid = self.field.grid
        return holds(grid.box, self._problem.unwrap(states, grid.centre))

    def worth(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self._inner.worth(states, actions)

    def stationary(self, count: int, rng: np.random.Generator) -> np.ndarray:
        mass, states = np.maximum(self.field.mass, 0), self._problem.system.states
        nodes = self.field.grid.nodes[:, rng.choice(len(mass), count, p=mass / mass.sum())]
        return walls.applied(nodes, states.walls, states.low, states.high)

    @cached_property
    @np.errstate(all="ignore")
    def _layers(self) -> list[Layer]:
        """The fine solution, and coarser ones around it if the way in needs them."""
        explorer, nodes = self.explorer, _TABLE_NODES[self._problem.dimension - 1]
        fields = [self.field, *self._outer]
        if self.error < math.inf and explorer.is_free.all() and (outer := journey(explorer, fields[-1].grid)):
            fields += [*bridge(fields[-1], outer.grid, explorer.floor), outer]
        return [self._inner, *(Layer(field, nodes // 8) for field in fields[1:])]

    @cached_property
    def _inner(self) -> Layer:
        return Layer(self.field, _TABLE_NODES[self._problem.dimension - 1])

    def without_way_in(self) -> "Gridded":
        """The same plan inside its box. The coarser solutions around it can cost more than it did."""
        inner = Gridded(self.explorer, Refined(self.field, self.error, self.reason))
        inner._inner, inner._layers = self._inner, [self._inner]
        return inner

    @cached_property
    def controller(self) -> Controller:
        return controller(self._layers)

    def bias(self, states: np.ndarray) -> np.ndarray:
        """Each layer carries on from the edge of the one inside it."""
        values, left, reached = np.zeros(states.shape[1]), np.arange(states.shape[1]), None
        for layer in self._layers:
            given, inside = layer.clamp(states[:, left])
            values[left] += layer.bias(given if layer is self._layers[-1] else inside)
            values[left] -= 0.0 if reached is None else layer.bias(reached)
            is_beyond = (given != inside).any(0)
            left, reached = left[is_beyond], inside[:, is_beyond]
            if not left.size:
                break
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
        finer = self.explorer.solve(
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
