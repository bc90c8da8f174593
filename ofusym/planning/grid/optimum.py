"""A refined solution as a whole plan: its controller, bias and density at any state."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ofusym.planning.bellman import rough_gaps
from ofusym.planning.escapes import lost_start
from ofusym.planning.grid.domain.approach import approach, bridge
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.leaning import leans
from ofusym.planning.grid.domain.survey import Survey
from ofusym.planning.grid.mesh import holds
from ofusym.planning.grid.policy import Layer, controller, joined_bias
from ofusym.planning.grid.refinement import Refined
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime import walls
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles
from ofusym.runtime.walls import FREE
from ofusym.simulation.ensemble import Ensemble

# The diffusive limit is followed in steps that move the state by a few hundredths of its spread. Beside a
# wall, the mean reward is then still off by some per cent of the scale.
_SHORT_STEP, _SHORT_STEP_ERROR = 2e-3, 0.05
_MOST_TABLE_NODES = 2_000_000  # some seconds of searching
_LONGEST_WAY_IN = 1e5  # steps; a bias that implies more is that of a trap, which only a coarse grid leaves


def _without_traps(field: Field) -> Field:
    """A trap's bias is minus infinity. With a floor in its place, the trap is charged for as time passes."""
    if field.scheme.shape is not None:
        return field
    drops = field.bias.max() - field.bias
    usual = drops[drops <= _LONGEST_WAY_IN * field.scheme.problem.eps * np.ptp(field.reward)]
    depth = 3 * max(drops[field.scheme.start], np.median(usual))
    return replace(field, bias=np.maximum(field.bias, field.bias.max() - depth))


def _is_floor(layer: Layer, states: np.ndarray) -> np.ndarray:
    bias = layer.field.whole_bias
    return layer.bias(states) < bias.min() + 0.01 * np.ptp(bias)


class Gridded:
    """It is a `verification.Claim`. `survey` is the search that found its box, if there was one."""

    def __init__(self, explorer: Explorer, refined: Refined, survey: Survey | None = None) -> None:
        self.explorer, self._problem = explorer, explorer.problem
        self._refined = refined
        self.rungs = list(refined.rungs) or [refined.field]
        self.field, self.error, self.reason = refined.field, refined.error, refined.reason
        self.gain, self.scale, self.survey = refined.gain, self.field.scale, survey
        self.has_policy = not math.isnan(self.field.residual)

    @property
    def is_doubted(self) -> bool:
        is_direct = self._problem.form.has_own_noise.all()
        return not (is_direct and self.error < math.inf and self.field.has_full_order) or leans(self.field)

    @cached_property
    def simulator(self) -> tuple[System, float]:
        """The system to run the policy on, and how far its gain may be from this one."""
        problem, field = self._problem, self.field
        if problem.eps:
            return problem.system, 0.0
        rows = problem.kernel.packed(field.grid.nodes, field.actions, field.theta)
        spread = np.maximum(field.moments[1], field.grid.step)[:, None]
        rates = np.nan_to_num((np.abs(rows[: len(spread)]) + problem.variances(rows) / spread) / spread)
        rate = float((rates @ np.abs(field.mass)).max())
        length = _SHORT_STEP / rate if 0 < rate < math.inf else problem.system.eps
        step = problem.system.equations.shortened(length)
        draws = step.rows.end - step.rows.draws
        return replace(problem.system, eps=length, step=step, draws=draws), _SHORT_STEP_ERROR * self.scale

    def surround(self) -> np.ndarray | None:
        """Look for a state from which the policy does not come back, and return one that stays so.

        Beyond its layers the policy only keeps to its value at the edge, so one more layer is tried first.
        Nothing is looked for where unbounded actions face a smooth problem's diffusive limit.
        """
        grid, actions = self.field.grid, self._problem.system.actions
        is_at_risk = self._problem.eps or self.is_doubted or np.isfinite(actions.high - actions.low).all()
        if not (is_at_risk and (grid.ends == FREE).any() and self.explorer.is_free.all()):
            return None
        search = partial(lost_start, self.simulator[0], self.field.theta, box=grid.box)
        if not self._problem.settings.surrounds:
            return None if grid.is_cut[self._problem.periods > 0].any() else search(self.controller)
        if (lost := search(self.controller)) is None or not self._add_layer_for(lost):
            return lost
        self.controller = controller(self._layers)
        return search(self.controller)

    def _add_layer_for(self, state: np.ndarray) -> bool:
        """Unless one holds it already, or it is stuck on a wall."""
        last = self._layers[-1]
        is_beyond = np.not_equal(*last.clamp(state[:, None]))[:, 0] & last.field.grid.is_cut.any(1)
        if not is_beyond.any() or (state[:, None] == self._problem.limits).any():
            return False
        if outer := approach(self.explorer, last.field.grid, state):
            self._layers.append(Layer(outer, self._problem.settings.table_nodes // 8))
        return outer is not None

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
        explorer, nodes = self.explorer, self._problem.settings.table_nodes
        fields = [self.field]
        for rung in reversed(self.rungs):
            if (rung.grid.width > 1.01 * fields[-1].grid.width).any():
                fields.append(rung)
        is_open = self.error < math.inf and explorer.is_free.all()
        if is_open and (outer := approach(explorer, fields[-1].grid)):
            fields += [*bridge(fields[-1], outer.grid, explorer.floor), outer]
        return [self._inner, *(Layer(field, nodes // 8) for field in fields[1:])]

    @cached_property
    def _inner(self) -> Layer:
        """A finer search for actions is made at more states too, since a steep policy loses between them."""
        settings = self._problem.settings
        fineness = self._problem.scan // settings.scan
        finest = min(fineness * self.field.grid.size, _MOST_TABLE_NODES) if fineness > 1 else 0
        return Layer(self.field, max(settings.table_nodes, finest))

    def without_way_in(self) -> "Gridded":
        """The same plan inside its box. The coarser solutions around it can cost more than it did."""
        inner = Gridded(self.explorer, self._refined)
        inner._inner, inner._layers = self._inner, [self._inner]
        return inner

    @cached_property
    def controller(self) -> Controller:
        return controller(self._layers)

    def bias(self, states: np.ndarray) -> np.ndarray:
        return joined_bias(self._layers, states)

    @np.errstate(all="ignore")
    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        is_inside = np.equal(*self._inner.clamp(states)).all(0)
        if is_inside.all():
            return self._inner.gaps(states, actions)
        gaps, layers = np.empty(len(is_inside)), self._charted_layers
        gaps[is_inside] = self._inner.gaps(states[:, is_inside], actions[:, is_inside])
        far, played = doubles(states[:, ~is_inside]), actions[:, ~is_inside]
        is_uncharted = np.not_equal(*layers[-1].clamp(far)).any(0) | _is_floor(layers[-1], far)
        known = self._runs, self._problem.system, partial(joined_bias, layers), self.gain
        gaps[~is_inside] = rough_gaps(
            *known, far, played, self.controller(far), self.action_scales, is_uncharted
        )
        return gaps

    @cached_property
    def _charted_layers(self) -> list[Layer]:
        return [self._inner, *(Layer(_without_traps(layer.field), 1) for layer in self._layers[1:])]

    @cached_property
    def _runs(self) -> Ensemble:
        problem, rng = self._problem, np.random.default_rng(0)
        return Ensemble(problem.system, self.field.theta, self.controller, problem.start[:, None], rng)

    @cached_property
    @np.errstate(all="ignore")
    def _resolved(self) -> Field:
        """The gain can converge on a grid that is far too coarse to show the density."""
        field, least = self.field, self._problem.settings.density_nodes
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
