"""Planning on a grid: once and carefully for `solve`, or again and again for an agent.

Both go through `best_plan`. An agent asks less accuracy of it and a roomier box, and then keeps that grid
for as long as it suits theta. If mass reaches the edge, or the grid has become too coarse, or somewhere
outside could pay more, it tries the first grid of all, and failing that plans afresh.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ofusym.planning.effort import Effort
from ofusym.planning.grid.attempt import Checked, Reuse, Task
from ofusym.planning.grid.domain.leaning import leans
from ofusym.planning.grid.domain.survey import holds_point, may_be_bettered, prizes
from ofusym.planning.grid.iteration.howard import CAUTIOUS, NEWTON, Hint, iterate
from ofusym.planning.grid.problem import Problem, require_few_states
from ofusym.planning.grid.repair import best_plan
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.planning.grid.settings import Settings
from ofusym.planning.grid.solution import GridSolution, restored
from ofusym.planning.grid.stage import MARGIN, Stage
from ofusym.planning.interface import Outcome, Request
from ofusym.runtime.system import Box, System

_USABLE = 0.1  # of the scale: the error, as cautiously estimated, past which a plan is not worth playing
_MOST_FAILURES = 6  # enough for one ladder to fail and a monotone one to take over
_FROM_THE_START = "the gain is that from the model's start"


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
        require_few_states(system)
        self._system, self._equation, self._settings = system, equation, Settings(len(system.states))

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        best = best_plan(Task(self._system, self._equation, theta, request))
        plan, grid = best.plan, best.plan.field.grid
        warnings = self._warnings(best) if best.is_sound else ()
        found = Outcome(plan.gain, plan.error, best.reason, grid.extent, grid.shape, warnings=warnings)
        return found._replace(
            optimum=plan if plan.has_policy else None, bounds=best.verdict.bounds, repair=best.repair
        )

    def _warnings(self, best: Checked) -> tuple[str, ...]:
        if (lost := best.plan.surround()) is not None:
            names = self._system.states.names
            place = ", ".join(f"{name} = {x:.4g}" for name, x in zip(names, lost, strict=True))
            return (
                f"{_FROM_THE_START}, with escapes left out; the policy is not seen to return from {place}",
            )
        if best.leaves_out:
            return (f"{_FROM_THE_START}; some other starts have a higher one, which it does not reach",)
        return ()

    @cached_property
    def _corners(self) -> list[np.ndarray]:
        return _corners(self._system.parameters)

    @cached_property
    def _first(self) -> GridSolution | None:
        """It only saves time. Its theta is off the centre, which is often special, as 0 is in [-2, 2]."""
        box = self._system.parameters
        shares = np.random.default_rng(0).uniform(0.52, 0.58, len(box))
        return self._afresh(
            box.low + shares * (box.high - box.low), Reuse(self._corners, served=self._corners)
        )

    def solve(
        self, theta: np.ndarray, near: GridSolution | None = None, is_optional: bool = False
    ) -> GridSolution | None:
        theta = np.array(theta, dtype=float)
        # With one state, a whole search is near at hand too.
        is_local = is_optional and self._settings.states > 1
        if near is not None and (solution := self._on_same_grid(theta, near, is_local)):
            return solution
        if near is not None and is_local:
            return self._afresh(theta, Reuse(self._corners, near=near.field, is_local=True))
        first = self._first
        if first is not None and near is not first and (solution := self._on_same_grid(theta, first, False)):
            return solution
        known = near or first
        return self._afresh(theta, Reuse(self._corners, near=known.field if known else None))

    def restore(self, arrays: Mapping[str, np.ndarray]) -> GridSolution:
        def problem_at(theta: np.ndarray, has_tolls: bool) -> Problem:
            return self._task(theta, Reuse(self._corners)).explorer(has_tolls).problem

        return restored(self._system, problem_at, arrays)

    def _on_same_grid(self, theta: np.ndarray, near: GridSolution, is_local: bool) -> GridSolution | None:
        old, stage = near.field, near.stage
        hint, tolerance = Hint(old.scale, old.mass), self._settings.agent_residual
        for pace in (NEWTON, CAUTIOUS):
            bias, actions = old.bias.copy(), old.actions.copy()
            field = iterate(stage.scheme, theta, bias, actions, tolerance, stage.floor, pace, hint)
            if field.is_solved:
                break
        if not stage.suits(field) or leans(field):
            return None
        if field.gain < stage.ceiling and not is_local:
            # With several states, probing outside the box again costs far less than a new search.
            if self._settings.states == 1 or may_be_bettered(field):
                return None
            stage = replace(stage, ceiling=field.gain - MARGIN * field.scale)
        return GridSolution(theta, field.gain, field, stage)

    def _task(self, theta: np.ndarray, reuse: Reuse) -> Task:
        effort = Effort(failures=1 if reuse.is_local else _MOST_FAILURES)
        request = Request(self._settings.agent_tolerance, effort=effort)
        return Task(self._system, self._equation, theta, request, reuse)

    @np.errstate(all="ignore")
    def _afresh(self, theta: np.ndarray, reuse: Reuse) -> GridSolution | None:
        best = best_plan(self._task(theta, reuse))
        if not best.plan.error < _USABLE * best.plan.scale or (not best.is_sound and leans(best.plan.field)):
            return None
        plan, places, allowed = best.plan, best.plan.survey, self._settings.agent_tolerance * best.plan.scale
        field, ceiling, others = _coarsest(plan.rungs, allowed / 3), -np.inf, None
        if places and not best.leaves_out:
            outside = [peak.gain for peak in places.peaks[1:] if not holds_point(field, peak.mode)]
            ceiling = max([places.ceiling, *outside])
        if places and places.others is not None:
            others = prizes(field, places.others)
        is_rough = abs(field.gain - plan.gain) + plan.error > allowed / 10
        stage = Stage.of(field, ceiling, plan.explorer.floor, is_rough, others)
        return GridSolution(theta, field.gain, field, stage)


def _coarsest(rungs: list[Field], allowed: float) -> Field:
    """The coarsest rung on the last box that agrees with all above it."""
    *others, chosen = rungs
    for rung in reversed(others):
        if abs(rung.gain - rungs[-1].gain) > allowed or not np.array_equal(rung.grid.box, chosen.grid.box):
            break
        chosen = rung
    return chosen
