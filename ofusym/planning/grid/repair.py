"""Ways to solve on a grid, tried in order until one gives a plan that passes its check."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.planning import shortfalls
from ofusym.planning.grid.attempt import CLEARLY, Checked, Task, best_peak, checked, refined, surveyed
from ofusym.planning.grid.domain.fitting import RUINOUS
from ofusym.planning.grid.domain.leaning import LEANS
from ofusym.planning.grid.domain.settling import SKETCH_ERROR, settle
from ofusym.planning.grid.domain.survey import is_within_reach
from ofusym.planning.grid.estimates import finer
from ofusym.planning.grid.mesh import around, hull, widened
from ofusym.planning.grid.optimum import Gridded
from ofusym.planning.grid.refinement import Refined
from ofusym.planning.verification import is_vague
from ofusym.runtime.walls import FREE

_FINER_SCAN, _FINER_GRID = 8, 2.5
_MOSTLY = 0.5  # of the time outside the box: the runs have then left it, and do not just stray


def best_plan(task: Task) -> Checked:
    """The first sound plan that no policy before it outdid, or else the one whose policy earned most.

    For an agent, a search for a box that failed is not begun again, as for a plant that runs off.
    """
    has_tolls = task.near is not None and task.near.scheme.problem.has_tolls
    latest = best = checked(task, surveyed(task, task.explorer(has_tolls)))
    if task.reuse and not (best.plan.survey or best.plan.reason == LEANS):
        return best
    leaves_out = False
    for repair in _REPAIRS:
        if best.is_sound or task.request.effort.is_spent:
            break
        if (plan := repair.attempt(task, latest)) is None:
            continue
        tried = replace(checked(task, plan), repair=repair.name)
        leaves_out |= repair.leaves_out or _falls_short_of(plan, latest)
        if tried.improves_on(best):
            best = tried
        if plan.has_policy:
            latest = tried
    return replace(best, leaves_out=leaves_out)


def _falls_short_of(plan: Gridded, failed: Checked) -> bool:
    """Whether a failed plan found a better place than this one, and its runs never got there."""
    better, start = failed.plan, plan.explorer.problem.start[:, None]
    is_lower = not is_vague(better) and plan.gain < better.gain - SKETCH_ERROR * better.scale
    return is_lower and not better.holds(start)[0] and _share_outside(failed) > _MOSTLY


def _with_tolls(task: Task, failed: Checked) -> Gridded | None:
    plan = failed.plan
    if plan.explorer.problem.has_tolls or (plan.survey and plan.survey.runaway):
        return None
    if plan.reason and plan.reason.startswith(RUINOUS):
        return None  # Not even a free wall could hold the state.
    if not plan.explorer.is_free.all() and plan.error < math.inf and plan.reason:
        return None  # The given range is too narrow, and a toll would narrow it further.
    is_elsewhere = failed.verdict.has_better_actions or _is_too_coarse(failed)
    if plan.reason != LEANS and (is_elsewhere or not (plan.field.grid.ends == FREE).any()):
        return None
    return surveyed(task, task.explorer())


def _without_runaway(task: Task, failed: Checked) -> Gridded | None:
    """If the runaway can be reached, the policy that heads for it will have earned more than this plan."""
    found = failed.plan.survey
    if not (found and found.runaway):
        return None
    return best_peak(task, failed.plan.explorer, replace(found, runaway=None))


def _is_too_coarse(failed: Checked) -> bool:
    """Whether the runs keep to the box and all but earn the gain."""
    plan, verdict = failed.plan, failed.verdict
    is_close = abs(verdict.earned - plan.gain) < CLEARLY * plan.scale
    return is_close and not (plan.reason or verdict.has_better_actions or _share_outside(failed))


def _finer_grid(task: Task, failed: Checked) -> Gridded | None:
    """Coarse grids can all miss a thin layer alike."""
    if not _is_too_coarse(failed) or failed.plan.field.grid.is_exact.all():
        return None
    explorer, field = failed.plan.explorer, failed.plan.field
    refinement = task.refinement(explorer, is_monotone=field.scheme.is_monotone, may_shrink=False)
    nodes = finer(field, _FINER_GRID)
    return Gridded(explorer, refinement.run(field.grid.box, field, nodes), failed.plan.survey)


def _share_outside(failed: Checked) -> float:
    visited = failed.verdict.visited
    if not (visited.size and math.isfinite(failed.verdict.earned)):
        return 0.0
    return 1 - float(failed.plan.holds(visited).mean())


def _visited_box(failed: Checked) -> np.ndarray:
    grid = failed.plan.field.grid
    visited = failed.plan.explorer.problem.unwrap(failed.verdict.visited, grid.centre)
    return widened(np.stack([visited.min(1), visited.max(1)], 1), 0.25)


def _may_move(failed: Checked) -> bool:
    return not is_vague(failed.plan) and bool(failed.plan.explorer.is_free.all())


def _wider(task: Task, failed: Checked) -> Gridded | None:
    """For runs that leave the box and come back."""
    if not _may_move(failed) or not 0 < _share_outside(failed) < _MOSTLY:
        return None
    explorer, field = task.explorer(), failed.plan.field
    sketch = explorer.sketch(hull(field.grid.box, _visited_box(failed)), field.mode, fineness=2)
    if not sketch.is_solved:
        return None
    return Gridded(explorer, task.refinement(explorer, may_shrink=False).run(sketch.grid.box, sketch))


def _where_runs_settle(task: Task, failed: Checked) -> Gridded | None:
    """For a start from which the best place cannot be reached."""
    if _share_outside(failed) < _MOSTLY or not _may_move(failed):
        return None
    explorer, better = task.explorer(), failed.plan.field
    point = np.median(failed.verdict.visited, 1)
    found = settle(explorer, hull(_visited_box(failed), around(point, better.grid.width)), point)
    if found.reason:
        return Gridded(explorer, Refined(found.field, math.inf, found.reason))
    if is_within_reach(explorer, better, found.field):
        return None
    return Gridded(explorer, refined(task, explorer, found.field))


def _monotone(task: Task, failed: Checked) -> Gridded | None:
    """For a bias that is too rough for a high order."""
    field = failed.plan.field
    if failed.plan.reason != shortfalls.UNSETTLED:
        is_elsewhere = failed.verdict.has_better_actions or _is_too_coarse(failed) or _share_outside(failed)
        if is_vague(failed.plan) or field.scheme.is_monotone or is_elsewhere:
            return None
    explorer = task.explorer()
    return Gridded(explorer, task.refinement(explorer, is_monotone=True).run(field.grid.box, field))


def _finer_search(task: Task, failed: Checked) -> Gridded | None:
    if not failed.verdict.has_better_actions:
        return None
    return surveyed(task, task.explorer(failed.plan.explorer.problem.has_tolls, _FINER_SCAN))


class _Repair(NamedTuple):
    name: str
    attempt: Callable[[Task, Checked], Gridded | None]  # given the latest failure; None if it is no cure
    leaves_out: bool = False


_REPAIRS = (
    _Repair("a toll at the box's edges", _with_tolls),
    _Repair("a runaway left out", _without_runaway, leaves_out=True),
    _Repair("a wider box", _wider),
    _Repair("the box where its runs settle", _where_runs_settle, leaves_out=True),
    _Repair("a finer grid", _finer_grid),
    _Repair("a monotone scheme", _monotone),
    _Repair("a finer search for actions", _finer_search),
)
