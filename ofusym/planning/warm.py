"""Planning again and again for an agent, on a grid that is kept for as long as it suits theta.

The first grid covers the stationary mass at the centre of the parameter box and at some of its corners.
A solve starts from the earlier solution on that solution's grid. If mass then reaches the edge, or
the grid has become too coarse, or somewhere outside could pay more, it tries the first grid, and
failing that searches afresh.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.boxes import Explorer, hull, widened
from ofusym.planning.grid import Grid
from ofusym.planning.howard import CAUTIOUS, NEWTON, iterate, scheme_for
from ofusym.planning.policy import Layer
from ofusym.planning.problem import Problem
from ofusym.planning.scheme import Field, Scheme
from ofusym.planning.solution import read
from ofusym.planning.survey import survey
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import FREE, PERIODIC

# By number of states.
_SCAN = (33, 17, 9, 9)
_ACCURACY = (1e-5, 1e-3, 1e-2, 1e-2)
_RESIDUAL = (3e-4, 3e-3, 1e-2, 1e-2)  # the gain's error is of about its square
_EDGE_MASS = (1e-5, 2e-3, 1e-2, 2e-2)
_CELLS = ((40, 56, 80, 112, 224, 448, 896), (20, 28, 40, 56, 80), (12, 16, 22), (9, 12))
_USUAL_CELLS = (112, 40, 16, 12)  # beyond which a hundred times the error is accepted
_TABLE_NODES = (256, 10_000, 20_000, 20_000)
_FLOOR = 1e-100


@dataclass(frozen=True, eq=False)
class Stage:
    """A grid, and the limits within which it serves."""

    scheme: Scheme
    ceiling: float  # a gain below this might be bettered outside the box
    least_spread: np.ndarray  # the smallest variance of each state, in cells, that the grid resolves
    most_edge_mass: float

    @cached_property
    def _tests(self) -> np.ndarray:
        return _moments(self.scheme.grid)

    def suits(self, field: Field) -> bool:
        if not (field.is_solved and field.gain >= self.ceiling):
            return False
        edge, *moments = (self._tests @ field.mass).tolist()
        spreads = zip(moments[::2], moments[1::2], self.least_spread.tolist(), strict=True)
        return abs(edge) <= self.most_edge_mass and all(
            abs(second - mean * mean) >= least for mean, second, least in spreads
        )


def _moments(grid: Grid) -> np.ndarray:
    """Rows whose means are the mass at the cut edges, then each index and its square."""
    index, last = np.indices(grid.shape).reshape(len(grid.shape), -1), np.array(grid.shape)[:, None] - 1
    depth = last // 24
    is_edge = ((index <= depth) & grid.is_cut[:, :1]) | ((index >= last - depth) & grid.is_cut[:, 1:])
    return np.vstack([is_edge.any(0), np.stack([index, index**2], 1).reshape(-1, grid.size)]).astype(float)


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
    def controller(self) -> Controller:
        return Layer(self.field, _TABLE_NODES[len(self.field.grid.shape) - 1]).controller

    def arrays(self) -> dict[str, np.ndarray]:
        field, stage, grid = self.field, self.stage, self.field.grid
        numbers = (
            field.gain,
            field.residual,
            field.defect,
            field.scale,
            max(stage.ceiling, -1e308),
            stage.most_edge_mass,
        )
        return {
            "box": np.stack([grid.low, grid.high], 1),
            "shape": np.array(grid.shape),
            "ends": grid.ends,
            "is_cut": grid.is_cut,
            "is_monotone": np.array(field.scheme.is_monotone),
            "least_spread": stage.least_spread,
            "numbers": np.array(numbers),
            **{name: getattr(field, name) for name in ("theta", "bias", "actions", "reward", "mass")},
        }


class GridPlanner:
    def __init__(self, system: System, equation: str) -> None:
        self._box = system.parameters
        self._level = level = min(len(system.states), 4) - 1
        self._problem = Problem(system, equation, (self._box.low + self._box.high) / 2, _SCAN[level])

    @cached_property
    def _first(self) -> GridSolution | None:
        return self._afresh(self._problem.reference, serves_all=True)

    def solve(self, theta: np.ndarray, near: GridSolution | None = None) -> GridSolution | None:
        theta = np.array(theta, dtype=float)
        if near is not None and (solution := self._from(near, theta)):
            return solution
        first = self._first
        is_tried = first is None or (near is not None and _same(near.field.grid, first.field.grid))
        if first is not None and not is_tried and (solution := self._from(first, theta)):
            return solution
        return self._afresh(theta, serves_all=False)

    def _from(self, near: GridSolution, theta: np.ndarray) -> GridSolution | None:
        old, stage = near.field, near.stage
        for pace in (NEWTON, CAUTIOUS):
            arrays = old.bias.copy(), old.actions.copy()
            field = iterate(
                stage.scheme,
                theta,
                *arrays,
                _RESIDUAL[self._level],
                max(1e-6 * old.scale, _FLOOR),
                pace,
                old.scale,
                mass=old.mass,
            )
            if field.is_solved:
                break
        return GridSolution(theta, field.gain, field, stage) if stage.suits(field) else None

    @np.errstate(all="ignore")
    def _afresh(self, theta: np.ndarray, serves_all: bool) -> GridSolution | None:
        problem, level = self._problem, self._level
        explorer = Explorer(problem, theta, {})
        found = survey(explorer)
        if found.reason:
            return None
        sketch = found.peaks[0]
        core = explorer.support(sketch, _EDGE_MASS[level] / 100, 1) if len(found.peaks) == 1 else found.box
        boxes = [
            widened(core, 0.1 if level else 0.15),
            *([found.box] if (np.diff(found.box) > 1.1 * sketch.grid.width[:, None]).any() else []),
        ]
        if serves_all and level < 2:
            boxes += self._corner_boxes(sketch)
        if problem.periods.any() or not sketch.grid.contains(problem.start[:, None]).all():
            way_in = problem.box(explorer.journey(sketch).grid)
            boxes += [way_in] if problem.periods.any() or (np.diff(way_in) < 6 * np.diff(core)).all() else []
        field = self._resolved(explorer, explorer.sketch(hull(*boxes), sketch.mode))
        if field is None:
            return None
        edge, *moments = _moments(field.grid) @ field.mass
        spread = np.abs(np.array(moments[1::2]) - np.array(moments[::2]) ** 2)
        least = np.where(
            field.grid.is_cut.any(1) & ~problem.is_noiseless & (spread > 1), np.minimum(spread / 8, 2), 0
        )
        stage = Stage(
            field.scheme,
            min(found.ceiling, field.gain - 0.05 * field.scale),
            least,
            max(_EDGE_MASS[level], 3 * abs(edge)),
        )
        return GridSolution(theta, field.gain, field, stage)

    def _corner_boxes(self, sketch: Field) -> list[np.ndarray]:
        """The boxes at some corners of the parameter box, leaving out those far larger than the centre's."""
        box, own = self._box, self._problem.box(sketch.grid)
        signs = (
            np.random.default_rng(0).integers(0, 2, (4, len(box)))
            if len(box) > 2
            else np.tri(2, len(box), dtype=int)
        )
        found = []
        for corner in np.unique(np.vstack([signs, 1 - signs]), axis=0) if len(box) else ():
            explorer = Explorer(self._problem, np.where(corner, box.high, box.low), {})
            other = explorer.enclose(own, sketch.mode, sketch, rounds=5)
            if not other.reason:
                support = explorer.support(other.field, _EDGE_MASS[self._level] / 30, 1)
                found += [support] if (np.diff(hull(support, own)) < 2.2 * np.diff(own)).all() else []
        return found

    def _resolved(self, explorer: Explorer, sketch: Field) -> Field | None:
        """The solution on the coarsest grid that agrees with the next. Failing all, a monotone one."""
        problem, level, box = self._problem, self._level, self._problem.box(sketch.grid)
        if math.isnan(sketch.residual):
            return None
        coarser = None
        for cells in _CELLS[level]:
            field = explorer.solve(problem.grid(box, cells), coarser or sketch, _RESIDUAL[level] / 10)
            if field.is_solved and coarser is not None:
                accuracy = _ACCURACY[level] * (1 if cells <= _USUAL_CELLS[level] else 100)
                if abs(field.gain - coarser.gain) < min(accuracy, 0.03) * field.scale:
                    return coarser
            coarser = field if field.is_solved else None
        field = coarser or explorer.solve(
            problem.grid(box, cells), sketch, _RESIDUAL[level], is_monotone=True
        )
        return field if field.is_solved else None

    def restore(self, arrays: Mapping[str, np.ndarray]) -> GridSolution:
        problem, d = self._problem, self._problem.dimension
        shape, box = read(arrays, "shape", (d,)).astype(int), read(arrays, "box", (d, 2))
        ends, is_cut = read(arrays, "ends", (d, 2)).astype(int), read(arrays, "is_cut", (d, 2)) != 0
        walls = problem.system.states.walls[:, None]
        is_valid = ((ends == walls) | (ends == FREE)).all() and (
            (ends[:, 0] == PERIODIC) == (ends[:, 1] == PERIODIC)
        ).all()
        if not (
            is_valid
            and (box[:, 0] < box[:, 1]).all()
            and 8 <= shape.min() <= shape.max() <= _CELLS[self._level][-1] + 1
        ):
            raise ValueError("the saved plan's grid does not fit the model")
        grid = Grid(box[:, 0].copy(), box[:, 1].copy(), tuple(shape.tolist()), ends, is_cut)
        theta, actions = (
            read(arrays, "theta", (len(self._box),)),
            read(arrays, "actions", (len(problem.idle), grid.size)),
        )
        if not problem.admits(actions):
            raise ValueError("the saved plan has actions that the model does not allow")
        bias, reward, mass = (read(arrays, name, (grid.size,)) for name in ("bias", "reward", "mass"))
        gain, residual, defect, scale, ceiling, edge = read(arrays, "numbers", (6,)).tolist()
        with np.errstate(all="ignore"):
            scheme = scheme_for(problem, grid, bool(read(arrays, "is_monotone", ())))
        field = Field(scheme, theta, gain, bias, actions, reward, mass, residual, defect, scale)
        return GridSolution(
            theta, gain, field, Stage(scheme, ceiling, read(arrays, "least_spread", (d,)), edge)
        )


def _same(one: Grid, other: Grid) -> bool:
    return one is other or (
        one.shape == other.shape and bool((one.low == other.low).all() and (one.high == other.high).all())
    )
