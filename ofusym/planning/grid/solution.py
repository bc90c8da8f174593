"""An agent's solution on a grid, the limits within which that grid serves, and their saved form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ofusym.planning.grid import exact
from ofusym.planning.grid.domain.enclosure import bridge, is_arc, journey
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.survey import PRIZES, sustainable, trial_actions
from ofusym.planning.grid.iteration.howard import scheme_for, solve_on
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.policy import Layer, controller
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.scheme import Field, Scheme
from ofusym.planning.grid.tolls import ramp_cells
from ofusym.planning.saved import read
from ofusym.planning.shaping import Shape
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE, PERIODIC

# By number of states.
_MOST_NODES = (1000, 100, 30, 16)  # along an axis
_EDGE_MASS = (1e-5, 1e-3, 1e-2, 1e-2)
CROWDED = (1e-3, 0.03, 0.1, 0.1)  # more mass than this at an edge is never the scheme's ripple
MOST_SPILL = 3e-3  # beyond this the gain needs the whole circle
_MOST_RIPPLE = 1.15  # the sum of |mass| on a whole circle, which grows as the mass outruns the grid
_FINER = (2, 2.2, 1.4, 1.2)
_TABLE_NODES = (256, 4096, 14_000, 20_000)
_RESIDUAL = 5e-3
# For a two-state controller.
_FINER_AGAIN = 1.6
_SETTLED = 3e-3  # the policy's loss is far less than this change in the gain
_MOST_SHARPENED, _MOST_WORK = 10_000, 3e7  # nodes and multiplications of a grid that is refined again
_STEEP_TABLE_NODES = 60_000  # a policy can cross its whole range within a cell of the usual table
_SPILL, _WHOLE_NODES = 2e-5, 80
MARGIN = 0.05  # of the scale: how far the gain may fall before the outside is looked at again
RIM = 24  # mass in the last of this many parts of an axis is at the edge


@dataclass(frozen=True, eq=False)
class Stage:
    scheme: Scheme
    theta: np.ndarray  # at which the grid was chosen
    ceiling: float  # a gain below this might be bettered outside the box
    floor: float
    most_edge_mass: float
    is_rough: bool  # then the controller comes from a finer grid
    least_variance: np.ndarray  # of each state, in cells, that the grid resolves
    prizes: np.ndarray | None  # points outside that pay more, but were out of reach

    @classmethod
    def of(
        cls, field: Field, ceiling: float, floor: float, is_rough: bool, prizes: np.ndarray | None
    ) -> "Stage":
        grid, problem = field.grid, field.scheme.problem
        edge, *moments = _tests(field.scheme) @ field.mass
        variance = np.array(moments[1::2]) - np.array(moments[::2]) ** 2
        may_narrow = grid.is_cut.any(1) | problem.form.noise_varies
        is_watched = may_narrow & ~problem.form.is_noiseless & (variance > 0.5)
        least = np.where(is_watched, np.minimum(variance / 12, 1 / problem.dimension**2), 0)
        level = problem.dimension - 1
        usual = _EDGE_MASS[level] * (10 if problem.form.is_degenerate else 1)
        most = max(usual, min(3 * abs(edge), 2 * CROWDED[level]))
        if is_arc(field.scheme):
            most = min(most, 2 * MOST_SPILL)
        ceiling = min(max(ceiling, -1e300), field.gain - MARGIN * field.scale)
        return cls(field.scheme, field.theta, ceiling, floor, most, is_rough, least, prizes)

    @cached_property
    def _tests(self) -> np.ndarray:
        return _tests(self.scheme)

    @cached_property
    def _is_circle(self) -> bool:
        problem, grid = self.scheme.problem, self.scheme.grid
        return problem.dimension == 2 and problem.form.is_degenerate and bool(grid.is_periodic.any())

    @cached_property
    def _trial_actions(self) -> np.ndarray:
        return trial_actions(self.scheme)

    @np.errstate(all="ignore")
    def suits(self, field: Field) -> bool:
        if not (field.is_solved and field.gain >= self.ceiling):
            return False
        if self._is_circle and np.abs(field.mass).sum() > _MOST_RIPPLE:
            return False
        if self.prizes is not None:
            outside = sustainable(field, self.prizes, self._trial_actions).max()
            if outside > field.gain + 0.02 * field.scale:
                return False
        edge, *moments = (self._tests @ field.mass).tolist()
        states = zip(moments[::2], moments[1::2], self.least_variance.tolist(), strict=True)
        is_resolved = all(abs(square - mean**2) >= least for mean, square, least in states)
        return abs(edge) <= self.most_edge_mass and is_resolved

    @cached_property
    def outer(self) -> Field | None:
        return journey(Explorer(self.scheme.problem, self.theta, {}), self.scheme.grid)


def spill(field: Field) -> float:
    """The mass at the edge of a box on part of a circle; 0 for any other box."""
    return abs(float(_tests(field.scheme)[0] @ field.mass)) if is_arc(field.scheme) else 0.0


def _tests(scheme: Scheme) -> np.ndarray:
    """Rows whose means are the mass near the cut ends, then each index and its square."""
    grid = scheme.grid
    index = np.indices(grid.shape).reshape(len(grid.shape), -1)
    powers = np.stack([index, index**2], 1).reshape(-1, grid.size)
    depth = np.array(grid.shape) // RIM
    if scheme.problem.has_tolls:
        depth += ramp_cells(grid).astype(int) + 1
    return np.vstack([grid.rim(depth), powers]).astype(float)


def _sharpened(field: Field, floor: float) -> Field:
    """The solution on a finer grid. With two states, on ever finer ones while the gain still moves."""
    problem = field.scheme.problem
    ratio = _FINER[problem.dimension - 1]
    while True:
        own, coarser = field.scheme, field
        nodes, ratio = np.array(own.grid.shape) * ratio, _FINER_AGAIN
        grid = replace(own.grid, shape=tuple(nodes.astype(int).tolist()))
        scheme = scheme_for(problem, grid, own.is_monotone, own.shape)
        field = solve_on(scheme, coarser.theta, _RESIDUAL, coarser, floor)
        if not field.is_solved:
            return coarser
        is_settled = abs(field.gain - coarser.gain) < _SETTLED * field.scale
        is_costly = grid.size > _MOST_SHARPENED or grid.size * scheme.effort * scheme.trials > _MOST_WORK
        if problem.dimension != 2 or is_settled or is_costly:
            return field


def _whole(sketch: Field, floor: float) -> Field | None:
    """A solution of high order on a sketch's box."""
    problem = sketch.scheme.problem
    scheme = scheme_for(problem, problem.grid(sketch.grid.box, _WHOLE_NODES))
    field = solve_on(scheme, sketch.theta, _RESIDUAL, sketch, floor)
    return _sharpened(field, floor) if field.is_solved else None


@dataclass(frozen=True, eq=False)
class GridSolution:
    theta: np.ndarray
    gain: float
    field: Field
    stage: Stage

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.field.scheme.gradient(self.field)

    @cached_property
    def variance(self) -> float:
        return self.field.variance

    @cached_property
    @np.errstate(all="ignore")
    def controller(self) -> Controller:
        stage, fields = self.stage, [self.field]
        problem = stage.scheme.problem
        is_steep = problem.dimension == 2 and (stage.is_rough or problem.form.is_degenerate)
        if stage.is_rough or is_steep:
            fields = [_sharpened(self.field, stage.floor)]
        if (guess := stage.outer) is not None:
            outer = solve_on(guess.scheme, self.theta, _RESIDUAL, guess, stage.floor)
            if spill(self.field) > _SPILL and outer.is_solved and (whole := _whole(outer, stage.floor)):
                fields = [whole]
            else:
                fields += bridge(self.field, guess.grid, stage.floor)
                fields.append(guess if math.isnan(outer.residual) else outer)
        nodes = _STEEP_TABLE_NODES if is_steep else _TABLE_NODES[problem.dimension - 1]
        return controller([Layer(field, nodes) for field in fields])

    def arrays(self) -> dict[str, np.ndarray]:
        field, stage, grid = self.field, self.stage, self.field.grid
        limits = stage.ceiling, stage.floor, stage.most_edge_mass, stage.is_rough
        return {
            **{name: getattr(field, name).copy() for name in ("theta", "bias", "actions", "reward", "mass")},
            "grid": np.column_stack([grid.box, grid.ends, grid.is_cut, grid.shape]),
            "numbers": np.array([field.gain, field.residual, field.defect, field.scale, *limits]),
            **({"is_exact": grid.is_exact.astype(float)} if grid.exact else {}),
            "is_monotone": np.array(float(field.scheme.is_monotone)),
            **({"has_tolls": np.ones(())} if field.scheme.problem.has_tolls else {}),
            **({} if field.scheme.shape is None else {"shape": field.scheme.shape.rows()}),
            **({} if stage.prizes is None else {"prizes": stage.prizes.copy()}),
            "stage_theta": stage.theta.copy(),
            "least_variance": stage.least_variance.copy(),
        }


@np.errstate(all="ignore")
def restored(problem: Problem, arrays: Mapping[str, np.ndarray]) -> GridSolution:
    grid = _read_grid(problem, arrays)
    theta, stage_theta = (read(arrays, name, problem.reference.shape) for name in ("theta", "stage_theta"))
    actions = read(arrays, "actions", (len(problem.idle), grid.size))
    if not problem.admits(actions):
        raise ValueError("the saved plan has actions that the model does not allow")
    bias, reward, mass = (read(arrays, name, (grid.size,)) for name in ("bias", "reward", "mass"))
    gain, residual, defect, scale, ceiling, floor, edge, is_rough = read(arrays, "numbers", (8,)).tolist()
    shape = None
    if "shape" in arrays:
        rows = read(arrays, "shape", (problem.dimension, problem.dimension + 2))
        shape = Shape(rows[:, 0].copy(), rows[:, 1].copy(), rows[:, 2:].copy())
    scheme = scheme_for(problem, grid, bool(read(arrays, "is_monotone", ())), shape)
    least_variance = read(arrays, "least_variance", (problem.dimension,))
    prizes = read(arrays, "prizes", (problem.dimension, PRIZES)) if "prizes" in arrays else None
    stage = Stage(scheme, stage_theta, ceiling, floor, edge, bool(is_rough), least_variance, prizes)
    field = Field(scheme, theta, gain, bias, actions, reward, mass, residual, defect, scale)
    return GridSolution(theta, gain, field, stage)


def _read_grid(problem: Problem, arrays: Mapping[str, np.ndarray]) -> Grid:
    """Compiled code trusts a grid, so every part of it is checked."""
    saved = read(arrays, "grid", (problem.dimension, 7))
    box, ends, is_cut, shape = saved[:, :2].copy(), saved[:, 2:4], saved[:, 4:6] != 0, saved[:, 6]
    is_exact = np.zeros(problem.dimension, dtype=bool)
    if "is_exact" in arrays:
        is_exact = read(arrays, "is_exact", is_exact.shape) != 0
    is_valid = (
        ((ends == problem.system.states.walls[:, None]) | (ends == FREE))[~is_exact].all()
        and ((ends[:, 0] == PERIODIC) == (ends[:, 1] == PERIODIC)).all()
        and ((np.diff(box) > 0) & (np.diff(box) < np.inf)).all()
        and ((shape >= 8) & (shape <= _MOST_NODES[max(problem.dimension - 1 - int(is_exact.any()), 0)]))[
            ~is_exact
        ].all()
    )
    grid = Grid(box, ends.astype(int), is_cut, tuple(shape.astype(int).tolist()))
    if is_valid and is_exact.any():
        grid = exact.placed(grid, box, problem.lattices, problem.system.states.walls)
    if not (is_valid and np.array_equal(grid.is_exact, is_exact) and np.array_equal(grid.shape, shape)):
        raise ValueError("the saved plan's grid does not fit the model")
    return grid
