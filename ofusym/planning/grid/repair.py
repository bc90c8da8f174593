"""Ways to solve on a grid, tried in order until one gives a plan that passes its check."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ofusym.planning.effort import Effort
from ofusym.planning.grid.domain.enclosure import DEPENDS_ON_START, settle
from ofusym.planning.grid.domain.explorer import Explorer, Pinned
from ofusym.planning.grid.domain.leaning import leans, lives_on_edge
from ofusym.planning.grid.domain.survey import Survey, has_traps, is_within_reach, survey
from ofusym.planning.grid.mesh import around, hull, widened
from ofusym.planning.grid.optimum import Gridded
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.refinement import UNSETTLED, Refined, Refinement
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.planning.grid.zoom import zoom
from ofusym.planning.verification import Verdict, is_vague, verify
from ofusym.runtime.system import System
from ofusym.runtime.walls import FREE

_SCAN = (129, 33, 17, 9)  # actions tried at each node, by number of states
_FINER_SCAN, _FINER_GRID = 8, 2.5
_MOSTLY = 0.5  # of the time outside the box: the runs have then left it, and do not just stray
_CONTENDING = 0.2  # of the scale: a sketch's error, within which a lower peak may prove the higher
_CLEARLY = 0.02  # of the scale: a difference between what two policies earn that is not chance

_LEANS = "the policy leans on the edge of its box"
_FROM_THE_START = (
    "the gain is that from the model's start; some other starts have another, and an escape to them is "
    "left out"
)


@dataclass(frozen=True)
class Checked:
    plan: Gridded
    verdict: Verdict
    repair: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def reason(self) -> str | None:
        return "; ".join(filter(None, [self.verdict.fault, self.plan.reason])) or None

    @property
    def is_sound(self) -> bool:
        """Whether the gain and its error stand, be that within the tolerance or not."""
        if self.verdict.fault or (self.plan.reason and is_vague(self.plan)):
            return False
        return not (self.plan.reason and leans(self.plan.field))

    def improves_on(self, other: "Checked") -> bool:
        """A plan that says more need only not earn clearly less; any other must earn clearly more."""
        margin = _CLEARLY * self.plan.scale
        if self.is_sound or (is_vague(other.plan) and not is_vague(self.plan)):
            return self.verdict.earned >= other.verdict.earned - margin
        return self.verdict.earned > other.verdict.earned + margin


@dataclass(frozen=True)
class _Task:
    system: System
    equation: str
    theta: np.ndarray
    tol: float
    pinned: Pinned
    effort: Effort

    def explorer(self, has_tolls: bool = True, scans: int = 1) -> Explorer:
        scan = scans * _SCAN[min(len(self.system.states), len(_SCAN)) - 1]
        problem = Problem(self.system, self.equation, self.theta, scan, has_tolls=has_tolls)
        return Explorer(problem, self.theta, self.pinned, self.effort)


def best_plan(
    system: System, equation: str, theta: np.ndarray, tol: float, pinned: Pinned, effort: Effort
) -> Checked:
    """The first sound plan that no policy before it outdid, or else the one whose policy earned most."""
    task = _Task(system, equation, theta, tol, pinned, effort)
    latest = best = _checked(task, _surveyed(task, task.explorer(has_tolls=False)))
    leaves_out = False
    for repair in _REPAIRS:
        if best.is_sound or effort.is_spent:
            break
        if (plan := repair.attempt(task, latest)) is None:
            continue
        tried = replace(_checked(task, plan), repair=repair.name)
        leaves_out |= repair.leaves_out or _falls_short_of(plan, latest)
        if tried.improves_on(best):
            best = tried
        if plan.has_policy:
            latest = tried
    if best.is_sound and (leaves_out or has_traps(best.plan.explorer, best.plan.field)):
        return replace(best, warnings=(_FROM_THE_START,))
    return best


def _falls_short_of(plan: Gridded, failed: Checked) -> bool:
    """Whether a failed plan found a better place than this one, and its runs never got there."""
    better, start = failed.plan, plan.explorer.problem.start[:, None]
    is_lower = not is_vague(better) and plan.gain < better.gain - _CONTENDING * better.scale
    return is_lower and not better.holds(start)[0] and _share_outside(failed) > _MOSTLY


def _checked(task: _Task, plan: Gridded) -> Checked:
    if plan.has_policy and task.equation == "jump":
        task.effort.report("checking the policy")
        return Checked(plan, _simulated(task, plan))
    # The simulator takes the model's own steps, so it cannot follow their limit.
    fault, start = None, task.system.states.start[:, None]
    if plan.error < math.inf and plan.explorer.is_free.all() and leans(plan.field):
        fault = _LEANS
    elif plan.error < math.inf and not plan.holds(start)[0] and _may_be_out_of_reach(plan):
        fault = DEPENDS_ON_START
    bounds = plan.gain - plan.error, plan.gain + plan.error
    return Checked(plan, Verdict(bounds, -math.inf, fault, start[:, :0]))


def _simulated(task: _Task, plan: Gridded) -> Verdict:
    """Runs that start in the box and stay there never use the way in, which then need not be solved."""
    if plan.error < math.inf and plan.holds(task.system.states.start[:, None])[0]:
        verdict = verify(plan.without_way_in(), task.system, task.theta, task.tol)
        if not verdict.fault and plan.holds(verdict.visited).all():
            return verdict
    return verify(plan, task.system, task.theta, task.tol)


def _may_be_out_of_reach(plan: Gridded) -> bool:
    return bool(plan.survey and plan.survey.is_apart) or has_traps(plan.explorer, plan.field)


def _surveyed(task: _Task, explorer: Explorer) -> Gridded:
    form = explorer.problem.form
    if not explorer.is_free.any() and form.is_smooth and not form.is_noiseless.any():
        refined = Refinement(explorer, task.tol).run(explorer.first, None)
        if refined.error < math.inf:
            return Gridded(explorer, refined)
    found = survey(explorer)
    if found.reason:
        return Gridded(explorer, Refined(found.peaks[0], math.inf, found.reason))
    if found.runaway:
        return Gridded(explorer, Refined(found.runaway.field, math.inf, found.runaway.reason), found)
    top = found.peaks[0]
    if explorer.is_free.all() and lives_on_edge(top):
        return Gridded(explorer, Refined(top, math.inf, _LEANS))
    return _best_peak(task, explorer, found)


def _best_peak(task: _Task, explorer: Explorer, found: Survey) -> Gridded:
    top = found.peaks[0]
    contenders = [peak for peak in found.peaks if peak.gain >= top.gain - _CONTENDING * top.scale]
    results = [_refined(task, explorer, peak) for peak in contenders]
    return Gridded(explorer, max(results, key=lambda result: result.field.gain), found)


def _refined(task: _Task, explorer: Explorer, sketch: Field) -> Refined:
    """With no noise the bias is too rough for a high order. An exact axis has nothing to close in on."""
    if explorer.problem.form.is_noiseless.all() and explorer.is_free.all() and not sketch.grid.exact:
        return zoom(task.explorer(), sketch, task.tol)
    return Refinement(explorer, task.tol).run(sketch.grid.box, sketch)


def _with_tolls(task: _Task, failed: Checked) -> Gridded | None:
    plan = failed.plan
    if not plan.explorer.is_free.all() and plan.error < math.inf and plan.reason:
        return None  # The given range is too narrow, and a toll would narrow it further.
    if (
        failed.verdict.has_better_actions
        or _is_too_coarse(failed)
        or not (plan.field.grid.ends == FREE).any()
    ):
        return None
    return _surveyed(task, task.explorer())


def _without_runaway(task: _Task, failed: Checked) -> Gridded | None:
    """If the runaway can be reached, the policy that heads for it will have earned more than this plan."""
    found = failed.plan.survey
    if not (found and found.runaway and task.equation == "jump"):
        return None
    return _best_peak(task, failed.plan.explorer, replace(found, runaway=None))


def _is_too_coarse(failed: Checked) -> bool:
    """Whether the runs keep to the box and all but earn the gain."""
    plan, verdict = failed.plan, failed.verdict
    is_close = abs(verdict.earned - plan.gain) < _CLEARLY * plan.scale
    return is_close and not (plan.reason or verdict.has_better_actions or _share_outside(failed))


def _finer_grid(task: _Task, failed: Checked) -> Gridded | None:
    """Coarse grids can all miss a thin layer alike. Noise smooths such layers along its own axes."""
    if not _is_too_coarse(failed) or failed.plan.field.grid.is_exact.all():
        return None
    explorer, field = failed.plan.explorer, failed.plan.field
    is_rough = ~(explorer.problem.form.has_own_noise | field.grid.is_exact)
    shares = (1 + 3 * is_rough) / (1 + 3 * is_rough).mean()
    refinement = Refinement(explorer, task.tol, field.scheme.is_monotone, may_shrink=False, shares=shares)
    nodes = np.array(field.grid.shape) * _FINER_GRID**shares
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


def _wider(task: _Task, failed: Checked) -> Gridded | None:
    """For runs that leave the box and come back."""
    if not _may_move(failed) or not 0 < _share_outside(failed) < _MOSTLY:
        return None
    explorer, field = task.explorer(), failed.plan.field
    sketch = explorer.sketch(hull(field.grid.box, _visited_box(failed)), field.mode, fineness=2)
    if not sketch.is_solved:
        return None
    return Gridded(explorer, Refinement(explorer, task.tol, may_shrink=False).run(sketch.grid.box, sketch))


def _where_runs_settle(task: _Task, failed: Checked) -> Gridded | None:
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
    return Gridded(explorer, _refined(task, explorer, found.field))


def _monotone(task: _Task, failed: Checked) -> Gridded | None:
    """For a bias that is too rough for a high order."""
    field = failed.plan.field
    if failed.plan.reason != UNSETTLED:
        is_elsewhere = failed.verdict.has_better_actions or _is_too_coarse(failed) or _share_outside(failed)
        if is_vague(failed.plan) or field.scheme.is_monotone or is_elsewhere:
            return None
    explorer = task.explorer()
    return Gridded(explorer, Refinement(explorer, task.tol, is_monotone=True).run(field.grid.box, field))


def _finer_search(task: _Task, failed: Checked) -> Gridded | None:
    if not failed.verdict.has_better_actions:
        return None
    return _surveyed(task, task.explorer(failed.plan.explorer.problem.has_tolls, _FINER_SCAN))


class _Repair(NamedTuple):
    name: str
    attempt: Callable[[_Task, Checked], Gridded | None]  # given the latest failure; None if it is no cure
    leaves_out: bool = False  # a better place, which no policy was seen to reach


_REPAIRS = (
    _Repair("a toll at the box's edges", _with_tolls),
    _Repair("a runaway left out", _without_runaway, leaves_out=True),
    _Repair("a wider box", _wider),
    _Repair("the box where its runs settle", _where_runs_settle, leaves_out=True),
    _Repair("a finer grid", _finer_grid),
    _Repair("a monotone scheme", _monotone),
    _Repair("a finer search for actions", _finer_search),
)
