"""Planning again and again for an agent, on a grid that is kept for as long as it suits theta.

The first grid covers the stationary mass at the centre of the parameter box and at some of its corners.
A solve starts from the earlier solution on that solution's grid. If mass then reaches the edge, or
the grid has become too coarse, or somewhere outside could pay more, it tries the first grid, and
failing that searches afresh. A policy that leans on the edge of its box is found again with a toll there.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ofusym.planning.grid.domain.enclosure import enclose, focus, journey
from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.leaning import leans
from ofusym.planning.grid.domain.survey import Survey, best_elsewhere, prizes, survey
from ofusym.planning.grid.iteration.howard import CAUTIOUS, NEWTON, Hint, iterate
from ofusym.planning.grid.mesh import around, hull, widened
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.repair import best_plan
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.planning.grid.solution import (
    CROWDED,
    MARGIN,
    MOST_SPILL,
    RIM,
    GridSolution,
    Stage,
    restored,
    spill,
)
from ofusym.planning.interface import Outcome, Request
from ofusym.runtime.system import Box, System

# By number of states.
_SCAN = (33, 13, 9, 9)
_ACCURACY = (1e-5, 1e-3, 1e-2, 1e-2)
_ROUGH = (3e-4, 2e-3, 1e-2, 1e-2)
_RESIDUAL = (3e-4, 3e-3, 5e-3, 5e-3)  # the gain's error is of about its square
_TAIL = (1e-7, 2e-5, 1e-4, 1e-4)
_MOST_WIDENINGS = 10
_NODES = ((41, 57, 81, 161, 321, 641), (16, 22, 30, 42, 60), (12, 16, 22), (9, 12))
_RESERVE_NODES, _USABLE = (84, 118), 0.05  # a monotone grid would swamp noise on one state of two
_USUAL_NODES = (81, 30, 16, 12)  # beyond which thirty times the error is accepted


def _corners(box: Box) -> list[np.ndarray]:
    """A few pairs of opposite corners."""
    if not len(box):
        return []
    signs = np.tri(2, len(box), dtype=int)
    if len(box) >= 3:
        signs = np.random.default_rng(0).integers(0, 2, (4, len(box)))
    return list(np.where(np.unique(np.vstack([signs, 1 - signs]), axis=0), box.high, box.low))


class GridPlanner:
    method = "grid"

    def __init__(self, system: System, equation: str) -> None:
        self._system, self._equation = system, equation
        box, self._corners = system.parameters, _corners(system.parameters)
        self._level = level = min(len(system.states), len(_SCAN)) - 1
        self._problem, self._tolled = (
            Problem(system, equation, (box.low + box.high) / 2, _SCAN[level], self._corners, has_tolls)
            for has_tolls in (False, True)
        )

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        best = best_plan(
            self._system, self._equation, theta, request.tol, dict(request.pinned), request.effort
        )
        plan, grid = best.plan, best.plan.field.grid
        found = Outcome(
            plan.gain, plan.error, best.reason, grid.extent, grid.shape, plan if plan.has_policy else None
        )
        return found._replace(bounds=best.verdict.bounds, repair=best.repair, warnings=best.warnings)

    @cached_property
    def _first(self) -> GridSolution | None:
        return self._afresh(self._problem.reference, serves_all=True)

    def solve(self, theta: np.ndarray, near: GridSolution | None = None) -> GridSolution | None:
        theta = np.array(theta, dtype=float)
        if near is not None and (solution := self._from(near, theta)):
            return solution
        first = self._first
        if first is not None and near is not first and (solution := self._from(first, theta)):
            return solution
        return self._afresh(theta, serves_all=False)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> GridSolution:
        return restored(self._tolled if "has_tolls" in arrays else self._problem, arrays)

    def _from(self, near: GridSolution, theta: np.ndarray) -> GridSolution | None:
        old, stage = near.field, near.stage
        hint, tolerance = Hint(old.scale, old.mass), _RESIDUAL[self._level]
        for pace in (NEWTON, CAUTIOUS):
            bias, actions = old.bias.copy(), old.actions.copy()
            field = iterate(stage.scheme, theta, bias, actions, tolerance, stage.floor, pace, hint)
            if field.is_solved:
                break
        if self._level and field.is_solved and field.gain < stage.ceiling:
            # With several states, probing outside the box again costs far less than a new search.
            lowered = replace(stage, ceiling=field.gain - MARGIN * field.scale)
            if lowered.suits(field) and best_elsewhere(field) <= field.gain:
                stage = lowered
        is_usable = stage.suits(field) and not leans(field)
        return GridSolution(theta, field.gain, field, stage) if is_usable else None

    @np.errstate(all="ignore")
    def _afresh(self, theta: np.ndarray, serves_all: bool) -> GridSolution | None:
        for problem in (self._problem, self._tolled):
            explorer = Explorer(problem, theta, {})
            found = survey(explorer)
            solution = self._solution(explorer, found, serves_all)
            if not leans(solution.field if solution else found.peaks[0]):
                break
        return solution

    def _solution(self, explorer: Explorer, found: Survey, serves_all: bool) -> GridSolution | None:
        if found.others is None or found.is_apart:
            return None
        best, own = found.peaks[0], self._span(explorer, found.peaks[0])
        # Another peak may be the best at another theta, so the grid holds those that it can afford to.
        most_growth = (12.0, 3.0, 2.0, 2.0)[self._level]
        extras = [(self._span(explorer, peak), most_growth) for peak in found.peaks[1:]]
        if serves_all and self._level < 2:
            extras += [(box, 2.5) for box in self._corner_boxes(best)]
        if not self._level:
            extras.append((around(self._problem.start, best.grid.width / 4), 2))
        is_held = [bool((np.diff(hull(box, own)) < most * np.diff(own)).all()) for box, most in extras]
        box = hull(own, *(box for (box, _), held in zip(extras, is_held, strict=True) if held))
        field, change = self._uncrowded(explorer, box, best)
        if field is None or (field.scheme.menu.is_leashed(field.actions) @ np.abs(field.mass) > 1e-2).any():
            return None
        outside = [peak.gain for peak, held in zip(found.peaks[1:], is_held, strict=False) if not held]
        ceiling, is_rough = max([found.ceiling, *outside]), change > _ROUGH[self._level]
        stage = Stage.of(field, ceiling, explorer.floor, is_rough, prizes(field, found.others))
        return GridSolution(explorer.theta, field.gain, field, stage)

    def _span(self, explorer: Explorer, field: Field) -> np.ndarray:
        """A box with room for theta to move."""
        if not field.scheme.is_monotone:
            return widened(field.grid.box, 0.05)
        box = widened(explorer.support(field, _TAIL[self._level], 1), 0.2 if self._level == 1 else 0.1)
        return np.where(field.grid.is_periodic[:, None], field.grid.box, box)

    def _corner_boxes(self, centre: Field) -> list[np.ndarray]:
        """Where the mass lies at some corners of the parameter box."""
        found = []
        for corner in self._corners:
            explorer = Explorer(centre.scheme.problem, corner, {})
            if not centre.scheme.is_monotone:
                found += [field.grid.box] if (field := focus(explorer, centre.mode)) else []
            elif not (other := enclose(explorer, centre.grid.box, centre.mode, centre, rounds=12)).reason:
                support = explorer.support(other.field, 3 * _TAIL[self._level], 1)
                found.append(np.where(other.field.grid.is_periodic[:, None], other.field.grid.box, support))
        return found

    def _uncrowded(self, explorer: Explorer, box: np.ndarray, guess: Field) -> tuple[Field | None, float]:
        """As `_resolved`, on a box that is widened until the mass keeps off its cut ends.

        An end holds the state for free. With little noise the box is small, and leaning on it can pay.
        """
        for widening in range(_MOST_WIDENINGS):
            field, change = self._resolved(explorer, box, guess)
            if field is None:
                break
            if spill(field) > MOST_SPILL and (circle := journey(explorer, field.grid)):
                box, guess = circle.grid.box, circle
                continue
            depth = max(field.grid.shape) // RIM + 1
            is_crowded = np.abs(explorer.edges(field.grid, field.mass, depth)) > CROWDED[self._level]
            if not is_crowded.any():
                return field, change
            box = widened(field.grid.box, is_crowded * 0.5 * 2**widening)
        return None, math.inf

    def _resolved(self, explorer: Explorer, box: np.ndarray, guess: Field) -> tuple[Field | None, float]:
        """The solution on the coarsest grid that agrees with the next, or a monotone one; and its error."""
        level, coarser, change = self._level, None, math.inf
        reserve = _RESERVE_NODES if level == 1 and self._problem.form.is_degenerate else ()
        # An exact axis is not refined, which leaves room for finer steps along the others.
        ladder = max(level - bool(guess.grid.exact), 0)
        for nodes in _NODES[ladder] + reserve:
            if nodes in reserve and change < _USABLE:
                break
            grid = explorer.defined(box, nodes, guess.mode)
            field = explorer.solve(grid, coarser or guess, _RESIDUAL[level] / 10)
            if not field.is_solved:
                coarser, change = None, math.inf
                continue
            if coarser is not None:
                change = abs(field.gain - coarser.gain) / field.scale
                if change < min(_ACCURACY[level] * (1 if nodes <= _USUAL_NODES[ladder] else 30), 0.02):
                    return coarser, change
            coarser = field
        if change < _USABLE:
            return coarser, change
        field = explorer.solve(grid, guess, _RESIDUAL[level], is_monotone=True)
        return (field if field.is_solved else None), math.inf
