"""Planning with the held states pinned: at their reference for the gain, and at nodes for the controller."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.adapted import Adapter
from ofusym.planning.held import covered, outline_at, reference
from ofusym.planning.interface import Optimum, Outcome, Outline, Pinned, Planner, Request, Solution
from ofusym.planning.scheduling.law import Blend, Node, Scale, blended
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.runtime.walls import PERIODIC

# Nodes in all and along one held state: for one moving state, whose plans are quick, and for more.
_MOST_NODES, _MOST_ALONG = (36, 16), (9, 5)
_MOST_HELD = 6  # each doubles the plans at least
_NODE_TOLERANCE = 1e-3  # blending loses about as much


class ScheduledPlanner(Adapter):
    """It also serves a model with nothing held, whose hidden states a planner must see."""

    def __init__(self, system: System, cover: Pinned, planner_for: Callable[[System], Planner]) -> None:
        if system.is_held.all() and not system.outcomes:
            message = "no state of the model moves, so it can be planned only if it is linear-quadratic"
            raise ModelError(message, Place(system.file))
        self._system, self._cover, self._planner_for = system, cover, planner_for
        self._planners: dict[bytes, Planner] = {}
        self._start, box = reference(system, cover), system.parameters
        super().__init__(self._planner_at(self._start))
        self.is_scheduled = True
        self._axes = _axes(system, covered(system, cover, self._start, (box.low + box.high) / 2), self._start)

    def _planner_at(self, point: np.ndarray) -> Planner:
        if (key := point.tobytes()) not in self._planners:
            self._planners[key] = self._planner_for(self._system.pinned(point))
        return self._planners[key]

    def _controller(self, solution: Solution) -> Controller:
        def plan_at(point: np.ndarray) -> Solution | None:
            return self._planner_at(point).solve(solution.theta)

        return _schedule(self._system, self._axes, self._start, solution, plan_at)

    def _outline(self, solution: Solution) -> Outline:
        return outline_at(self._system, self._start, solution.outline)

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        system, moving = self._system, np.flatnonzero(~self._system.is_held).tolist()
        start = reference(system, self._cover, theta)
        ends = covered(system, self._cover, start, theta)
        pinned = {moving.index(k): own for k, own in request.pinned.items() if k in moving}
        found = self._planner_at(start).optimum(theta, replace(request, pinned=pinned))
        plans: dict[bytes, Optimum | None] = {}
        shortfalls: list[str] = []

        def plan_at(point: np.ndarray) -> Optimum | None:
            if (key := point.tobytes()) not in plans:
                request.effort.report(f"plan {len(plans) + 2} of the schedule")
                with np.errstate(all="ignore"):
                    rough = Request(max(request.tol, _NODE_TOLERANCE))
                    plans[key] = (node := self._planner_at(point).optimum(theta, rough)).optimum
                if node.reason:
                    place = ", ".join(f"{system.states.names[k]} = {point[k]:.4g}" for k in axes)
                    shortfalls.append(f"the plan for {place} did not converge: {node.reason}")
            return plans[key]

        axes, box = _axes(system, ends, start), ends.copy()
        box[moving] = found.box
        own = iter(found.nodes or ())
        nodes = found.nodes and tuple(
            len(axes[k]) if k in axes else next(own) for k in range(system.states.inputs.start)
        )
        optimum = found.optimum and _Scheduled(system, found.optimum, axes, start, plan_at, shortfalls)
        if (visited := found.visited) is not None:
            visited = np.repeat(start[:, None], visited.shape[1], axis=1)
            visited[moving] = found.visited
        return found._replace(box=box, nodes=nodes, optimum=optimum, visited=visited)


@dataclass(frozen=True, eq=False)
class _Scheduled:
    """It is an `Optimum`, whose bias and density are those at the reference."""

    system: System
    plan: Optimum
    axes: dict[int, np.ndarray]
    start: np.ndarray
    plan_at: Callable[[np.ndarray], Optimum | None]
    shortfalls: list[str]  # of the nodes that have been solved

    @cached_property
    def controller(self) -> Controller:
        return _schedule(self.system, self.axes, self.start, self.plan, self.plan_at)

    @cached_property
    def declared(self) -> Controller:
        axes = self.axes | {k: self.start[[k]] for k in self.system.states.inputs}
        return _schedule(self.system, axes, self.start, self.plan, self.plan_at)

    def bias(self, states: np.ndarray) -> np.ndarray:
        return self.plan.bias(states[~self.system.is_held])

    def density(self, states: np.ndarray) -> np.ndarray:
        return self.plan.density(states[~self.system.is_held])

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        is_held = self.system.is_held
        if (self.start[is_held] != states[is_held].T).any():
            raise ModelError("on a grid, action gaps are known only at the inputs' declared values")
        return self.plan.gaps(states[~is_held], actions)


def _axes(system: System, ends: np.ndarray, start: np.ndarray) -> dict[int, np.ndarray]:
    """The nodes along each held state. The reference is one of them."""
    varying, level = system.is_held & (ends[:, 0] < ends[:, 1]), int((~system.is_held).sum() > 1)
    if varying.sum() > _MOST_HELD:
        message = f"a plan on a grid can cover {_MOST_HELD} inputs and wandering states, not {varying.sum()}"
        raise ModelError(message, Place(system.file), "make some of them constants")
    count = np.clip(int(_MOST_NODES[level] ** (1 / max(varying.sum(), 1)) + 1e-9), 2, _MOST_ALONG[level])
    axes = {}
    for k in np.flatnonzero(system.is_held).tolist():
        values = np.linspace(ends[k, 0], ends[k, 1], count)
        if count > 2:
            values[1 + np.abs(values[1:-1] - start[k]).argmin()] = start[k]
        values = np.append(np.rint(values) if system.states.is_whole[k] else values, start[k])
        axes[k] = np.unique(values)
    return axes


def _schedule(
    system: System, axes: dict[int, np.ndarray], start: np.ndarray, own: Any, plan_at: Callable[..., Any]
) -> Controller:
    """`own` is the plan at `start`. A node with no plan takes that of the nearest that has one."""
    states, actions, limits = system.states, system.actions, system.constraints
    moving, places = np.flatnonzero(~system.is_held), np.array(list(np.ndindex(*map(len, axes.values()))))
    plans = []
    for values in itertools.product(*axes.values()):
        point = start.copy()
        point[list(axes)] = values
        plans.append(own if (point == start).all() else plan_at(point))
    found = [k for k, plan in enumerate(plans) if plan is not None]
    plans = [plans[found[np.abs(places[found] - place).sum(axis=1).argmin()]] for place in places]
    policies = [limits.before(plan.controller) if limits else plan.controller for plan in plans]
    is_shifted = (states.walls != PERIODIC)[moving]
    counts = [len(values) for values in axes.values()]
    scales = [
        Scale(row=k, count=len(values), values=values, stride=int(np.prod(counts[position + 1 :])))
        for position, (k, values) in enumerate(axes.items())
        if len(values) > 1
    ]
    blend = Blend(
        states=len(states),
        moving=len(moving),
        rows=moving,
        actions=len(actions),
        low=actions.low,
        high=actions.high,
        is_finite=np.array([choices is not None for choices in actions.choices], dtype=np.int64),
        scale_count=len(scales),
        scales=scales,
        nodes=[
            Node(law=policy.law.address, data=policy.data, centre=is_shifted * _centre(plan, len(moving)))
            for plan, policy in zip(plans, policies, strict=True)
        ],
    )
    policy = Controller(blended, blend.as_doubles(), len(actions), regions=_regions(system, axes, policies))
    return limits.after(policy) if limits else policy


def _centre(plan: Any, size: int) -> np.ndarray:
    """The stationary mean. An affine policy needs none, nor does an axis of exact values."""
    if (field := getattr(plan, "field", None)) is None:
        return getattr(plan, "centre", np.zeros(size))
    return np.where(field.grid.is_exact, 0.0, field.grid.nodes @ field.mass)


def _regions(
    system: System, axes: dict[int, np.ndarray], policies: Sequence[Controller]
) -> tuple[np.ndarray, ...]:
    """The hull of the nodes' innermost regions, and that of all."""
    if not all(policy.regions for policy in policies):
        return ()
    hulls = []
    for depth in (1, None):
        regions = np.array([region for policy in policies for region in policy.regions[:depth]])
        hull = np.zeros((len(system.states), 3))
        hull[~system.is_held] = np.column_stack([regions[..., 0].min(axis=0), regions[..., 1:].max(axis=0)])
        for k, values in axes.items():
            hull[k] = values[0], values[-1], len(values)
        hulls.append(hull)
    return tuple(hulls)
