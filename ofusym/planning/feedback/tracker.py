"""A policy behind hidden states that follow exactly from the outcomes, by the likelihood's own recursion.

It serves one run at a time. Its memory is the recursion's tile, and then the policy's.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ofusym.planning.adapted import Adapter, Replaced
from ofusym.planning.feedback.memory import Remembering
from ofusym.planning.interface import Outcome, Outline, Planner, Request, Solution, declared
from ofusym.runtime.jit import Routine, compiled, internal
from ofusym.runtime.records import Rows
from ofusym.runtime.sensing import Listening
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Struct
from ofusym.runtime.system import System
from ofusym.runtime.terms import Kernel, evaluate
from ofusym.runtime.tiles import LANES, Controller, at, call, doubles


class Tracker(Struct):
    kernel: Kernel
    theta: Doubles
    seen: int  # these three are counts; the hidden states are the kernel's carried rows
    inputs: int
    actions: int
    first_state: int  # the row at which the policy's tile begins
    law: int  # the address of the policy, on all the states
    data: Doubles


class _Run(Struct):
    observer: Tracker
    memory: Doubles


@internal
def _move_on(tracker: Any, record: Any, stride: int, memory: Any) -> None:
    """A step at which this theta is undefined leaves a state where it was."""
    kernel = tracker.kernel
    for row in range(kernel.record_rows):
        memory[(kernel.first_record_row + row) * LANES] = record[row * stride]
    evaluate(kernel, np.int64(1), memory, tracker.theta)
    for i in range(kernel.carried):
        moved = memory[(kernel.next_carried + i) * LANES]
        if abs(moved) < np.inf:
            memory[i * LANES] = moved


@internal
def _decide(tracker: Any, tile: Any, memory: Any) -> None:
    visible, hidden = tracker.seen + tracker.inputs, tracker.kernel.carried
    states = at(memory, tracker.first_state * LANES)
    for i in range(visible):
        states[(i if i < tracker.seen else i + hidden) * LANES] = tile[i * LANES]
    for i in range(hidden):
        states[(tracker.seen + i) * LANES] = memory[i * LANES]
    call(tracker.law, 1, states, tracker.data)
    for j in range(tracker.actions):
        tile[(visible + j) * LANES] = states[(visible + hidden + j) * LANES]


def _controlled(count: int, tile: Any, run: Any) -> None:
    _decide(run.observer, tile, run.memory)


def _told(count: int, tile: Any, run: Any) -> None:
    _move_on(run.observer, tile, np.int64(LANES), run.memory)


controlled, told = (Routine(function, INTEGER, DOUBLES, _Run.type) for function in (_controlled, _told))
_as_run = _Run.viewer()


@compiled
def _choose(address: int, tile: np.ndarray) -> None:
    run = _as_run(address)
    _decide(run.observer, at(tile, 0), run.memory)


@compiled
def _witness(address: int, steps: np.ndarray) -> None:
    run = _as_run(address)
    for step in range(len(steps)):
        _move_on(run.observer, at(steps, step * steps.shape[1]), np.int64(1), run.memory)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tracked(Remembering, Listening):
    @classmethod
    def of(cls, system: System, theta: np.ndarray, policy: Controller) -> "Tracked":
        terms, states = system.terms, system.states
        tracker = Tracker(
            kernel=terms.compiled(has_slopes=False),
            theta=doubles(theta).copy(),
            seen=states.hidden.start,
            inputs=len(states.inputs),
            actions=policy.actions,
            first_state=terms.tile_rows,
            law=policy.law.address,
            data=policy.data,
        )
        first = np.zeros(terms.tile_rows + len(states) + policy.actions)
        first[: len(states.hidden)] = system.start(theta)[states.hidden]
        run = _Run(observer=tracker, memory=first[:, None].repeat(LANES, axis=1))
        given = controlled, run.as_doubles(), policy.actions, len(first)
        return cls(*given, after=told, policy=policy, first=first, run=run)

    def with_memory(self, memory: np.ndarray) -> Self:
        """A course's scratch space is not in the memory, and each thread needs its own."""
        kernel = self.run.observer.kernel
        tracker = self.run.observer.replaced(kernel=kernel.replaced(course=kernel.course.with_own_work()))
        return Remembering.with_memory(replace(self, run=self.run.replaced(observer=tracker)), memory)

    def resumed(self, hidden: np.ndarray) -> Self:
        memory = self.first.copy()
        memory[: len(hidden)] = hidden
        return self.with_memory(memory[:, None])

    @property
    def hidden(self) -> np.ndarray:
        return self.run.memory[: self.run.observer.kernel.carried, 0].copy()

    def choose(self, tile: np.ndarray) -> None:
        _choose(self.run.address, tile)

    def witness(self, steps: np.ndarray, rows: Rows) -> None:
        _witness(self.run.address, doubles(steps))


class TrackingPlanner(Adapter):
    """At the true theta the hidden states are known, so nothing is lost against a plan that sees them."""

    def __init__(self, system: System, inner: Planner) -> None:
        super().__init__(inner)
        self._system = system

    def _controller(self, solution: Solution) -> Controller:
        return Tracked.of(self._system, solution.theta, solution.controller)

    def _outline(self, solution: Solution) -> Outline:
        ideal = solution.outline
        return ideal._replace(controller=Tracked.of(self._system, solution.theta, ideal.controller))

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        found = self.inner.optimum(theta, request)
        if (plan := found.optimum) is None:
            return found
        tracked = Replaced(
            plan, lambda: Tracked.of(self._system, theta, plan.controller), lambda: declared(plan)
        )
        return found._replace(optimum=tracked)
