"""An agent's solution on a grid, and its saved form."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.grid import exact
from ofusym.planning.grid.domain.approach import bridge
from ofusym.planning.grid.domain.survey import PRIZES
from ofusym.planning.grid.iteration.howard import scheme_for, solve_on
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.policy import Layer, controller, outline
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.planning.grid.stage import Stage
from ofusym.planning.interface import Outline
from ofusym.planning.saved import read
from ofusym.planning.shaping import Shape
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE, PERIODIC

_RESIDUAL = 5e-3  # for the fields that give only a policy, which loses about its square
_SAME_DYNAMICS = 0.05  # of each rate's size: the way in is coarser than such a change


def _serves(sketch: Field, theta: np.ndarray) -> bool:
    """Whether another theta leaves the drift, the noise and the reward all but the same under its policy."""
    kernel = sketch.scheme.problem.written_kernel
    own, other = (kernel.packed(sketch.grid.nodes, sketch.actions, at) for at in (sketch.theta, theta))
    return bool((np.abs(other - own).mean(1) <= _SAME_DYNAMICS * np.abs(own).mean(1)).all())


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
        stage, field = self.stage, self.field
        problem = stage.scheme.problem
        # Where noise does not push a state directly, nothing smooths the policy along it.
        is_steep = stage.is_rough or problem.form.is_degenerate
        fields = [self._finer() if is_steep else field]
        if (guess := stage.outer) is not None:
            outer = guess
            if problem.dimension == 1 or not _serves(guess, self.theta):
                outer = solve_on(guess.scheme, self.theta, _RESIDUAL, guess, stage.floor)
            fields += [
                *bridge(field, guess.grid, stage.floor),
                guess if math.isnan(outer.residual) else outer,
            ]
        nodes = problem.settings.agent_steep_table_nodes if is_steep else problem.settings.agent_table_nodes
        return controller([Layer(field, nodes) for field in fields])

    @cached_property
    @np.errstate(all="ignore")
    def outline(self) -> Outline:
        return outline(self.field)

    def _finer(self) -> Field:
        finer = solve_on(self.stage.finer, self.theta, _RESIDUAL, self.field, self.stage.floor)
        return finer if finer.is_solved else self.field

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
            **({"extra": np.array(float(field.scheme.extra))} if field.scheme.extra else {}),
            **({"most_ripple": np.array(stage.most_ripple)} if stage.most_ripple < math.inf else {}),
            "stage_theta": stage.theta.copy(),
            "least_variance": stage.least_variance.copy(),
        }


@np.errstate(all="ignore")
def restored(
    system: System, problem_at: Callable[[np.ndarray, bool], Problem], arrays: Mapping[str, np.ndarray]
) -> GridSolution:
    """`problem_at` takes the theta at which the grid was chosen, and whether it has tolls."""
    theta, stage_theta = (
        read(arrays, name, system.parameters.low.shape) for name in ("theta", "stage_theta")
    )
    problem = problem_at(stage_theta, "has_tolls" in arrays)
    grid = _read_grid(problem, arrays)
    actions = read(arrays, "actions", (len(problem.idle), grid.size))
    if not problem.admits(actions):
        raise ValueError("the saved plan has actions that the model does not allow")
    bias, reward, mass = (read(arrays, name, (grid.size,)) for name in ("bias", "reward", "mass"))
    gain, residual, defect, scale, ceiling, floor, edge, is_rough = read(arrays, "numbers", (8,)).tolist()
    shape = None
    if "shape" in arrays:
        rows = read(arrays, "shape", (problem.dimension, problem.dimension + 2))
        shape = Shape(rows[:, 0].copy(), rows[:, 1].copy(), rows[:, 2:].copy())
    extra = int(read(arrays, "extra", ()).clip(0, problem.settings.most_extra)) if "extra" in arrays else 0
    scheme = scheme_for(problem, grid, bool(read(arrays, "is_monotone", ())), shape, extra)
    ripple = float(read(arrays, "most_ripple", ())) if "most_ripple" in arrays else math.inf
    least_variance = read(arrays, "least_variance", (problem.dimension,))
    prizes = read(arrays, "prizes", (problem.dimension, PRIZES)) if "prizes" in arrays else None
    stage = Stage(scheme, stage_theta, ceiling, floor, edge, bool(is_rough), least_variance, prizes, ripple)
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
        and (shape >= 8)[~is_exact].all()
        and shape[~is_exact].prod() <= problem.settings.most_nodes
    )
    grid = Grid(box, ends.astype(int), is_cut, tuple(shape.astype(int).tolist()))
    if is_valid and is_exact.any():
        grid = exact.placed(grid, box, problem.lattices, problem.system.states.walls)
    if not (is_valid and np.array_equal(grid.is_exact, is_exact) and np.array_equal(grid.shape, shape)):
        raise ValueError("the saved plan's grid does not fit the model")
    return grid
