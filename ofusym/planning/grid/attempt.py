"""One attempt at a plan: find the place, refine the grid there, and check the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ofusym.planning.grid.domain.explorer import Explorer
from ofusym.planning.grid.domain.leaning import LEANS, LIVES_THERE, leans, leans_hard
from ofusym.planning.grid.domain.room import room
from ofusym.planning.grid.domain.settling import SKETCH_ERROR
from ofusym.planning.grid.domain.survey import Survey, survey
from ofusym.planning.grid.optimum import Gridded
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.refinement import Refined, Refinement
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.planning.grid.settings import Settings
from ofusym.planning.interface import Request
from ofusym.planning.verification import Verdict, is_vague, verify
from ofusym.runtime.system import System

CLEARLY = 0.02  # of the scale: a difference between what two policies earn that is not chance


@dataclass(frozen=True)
class Reuse:
    """What an agent asks of a grid that it will keep. It makes do with less accuracy and less patience."""

    extremes: Sequence[np.ndarray]  # thetas whose noise the grid must be able to take
    served: Sequence[np.ndarray] = ()  # thetas whose mass its box should hold too
    near: Field | None = None  # a solution at another theta, which was checked in its time
    is_local: bool = False  # whether to look no further than around that


@dataclass(frozen=True)
class Task:
    system: System
    equation: str
    theta: np.ndarray
    request: Request
    reuse: Reuse | None = None

    @property
    def near(self) -> Field | None:
        return self.reuse.near if self.reuse else None

    def explorer(self, has_tolls: bool = True, scans: int = 1) -> Explorer:
        settings = Settings(len(self.system.states))
        scan, extremes = (settings.agent_scan, self.reuse.extremes) if self.reuse else (settings.scan, ())
        problem = Problem(self.system, self.equation, self.theta, scans * scan, extremes, has_tolls)
        return Explorer(problem, self.theta, self.request.pinned, self.request.effort)

    def refinement(self, explorer: Explorer, **manner: bool) -> Refinement:
        def is_refuted(rung: Refined) -> bool:
            verdict = checked(self, plan := Gridded(explorer, rung)).verdict
            return bool(verdict.fault) and abs(verdict.earned - plan.gain) > CLEARLY * plan.scale

        most_nodes = explorer.problem.settings.agent_most_nodes if self.reuse else self.request.most_nodes
        return Refinement(explorer, self.request.tol, most_nodes, is_refuted, **manner)


@dataclass(frozen=True)
class Checked:
    plan: Gridded
    verdict: Verdict
    repair: str | None = None
    leaves_out: bool = False  # a better place, which no policy was seen to reach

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
        margin = CLEARLY * self.plan.scale
        if self.is_sound or (is_vague(other.plan) and not is_vague(self.plan)):
            return self.verdict.earned >= other.verdict.earned - margin
        return self.verdict.earned > other.verdict.earned + margin


def surveyed(task: Task, explorer: Explorer) -> Gridded:
    form = explorer.problem.form
    if not explorer.is_free.any() and form.is_smooth and not form.is_noiseless.any():
        found = task.refinement(explorer).run(explorer.first, None)
        if found.error < math.inf:
            return Gridded(explorer, found)
    places = survey(explorer, task.near, bool(task.reuse and task.reuse.is_local))
    if places.reason:
        return Gridded(explorer, Refined(places.peaks[0], math.inf, places.reason))
    if places.runaway:
        return Gridded(explorer, Refined(places.runaway.field, math.inf, places.runaway.reason), places)
    if explorer.is_free.all() and leans_hard(places.peaks[0], LIVES_THERE):
        return Gridded(explorer, Refined(places.peaks[0], math.inf, LEANS))
    return best_peak(task, explorer, places)


def best_peak(task: Task, explorer: Explorer, places: Survey) -> Gridded:
    top = places.peaks[0]
    contenders = [peak for peak in places.peaks if peak.gain >= top.gain - SKETCH_ERROR * top.scale]
    results = [refined(task, explorer, peak, places) for peak in contenders]
    return Gridded(explorer, max(results, key=lambda result: result.gain), places)


def refined(task: Task, explorer: Explorer, sketch: Field, places: Survey | None = None) -> Refined:
    """With no noise the bias is too rough for a high order. An exact axis has nothing to close in on."""
    if explorer.problem.form.is_noiseless.all() and explorer.is_free.all() and not sketch.grid.exact:
        return task.refinement(task.explorer(), is_monotone=True, closes_in=True).run(sketch.grid.box, None)
    if task.reuse is None or places is None:
        return task.refinement(explorer).run(sketch.grid.box, sketch)
    box = explorer.defined(room(task.reuse.served, explorer, sketch, places), 8, sketch.mode).box
    nodes = explorer.problem.settings.agent_first_nodes
    return task.refinement(explorer, may_shrink=False).run(box, sketch, nodes)


def checked(task: Task, plan: Gridded) -> Checked:
    if plan.has_policy and _needs_runs(task, plan):
        task.request.effort.report("checking the policy")
        return Checked(plan, _simulated(task, plan))
    is_leaning = plan.error < math.inf and plan.explorer.is_free.all() and leans(plan.field)
    bounds = plan.gain - plan.error, plan.gain + plan.error
    unvisited = np.empty((len(task.system.states), 0))
    return Checked(plan, Verdict(bounds, -math.inf, LEANS if is_leaning else None, unvisited))


def _needs_runs(task: Task, plan: Gridded) -> bool:
    """The effort is scaled to the doubt. Runs follow the diffusive limit too roughly for a smooth plan."""
    if plan.reason == LEANS:
        return False
    if plan.survey and (plan.survey.is_apart or plan.survey.runaway):
        return True
    if task.near is not None or (task.reuse and is_vague(plan)):
        return False
    return task.equation == "jump" or plan.is_doubted or not plan.holds(task.system.states.start[:, None])[0]


def _simulated(task: Task, plan: Gridded) -> Verdict:
    """Runs that start in the box and stay there never use the way in, which then need not be solved."""
    system, slack = plan.simulator
    if plan.error < math.inf and plan.holds(system.states.start[:, None])[0]:
        verdict = verify(plan.without_way_in(), system, task.theta, task.request.tol, slack)
        if not verdict.fault and plan.holds(verdict.visited).all():
            return verdict
    return verify(plan, system, task.theta, task.request.tol, slack)
