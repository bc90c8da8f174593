"""A model as the numerical stages see it: arrays and compiled kernels, with no SymPy and no truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.runtime import walls
from ofusym.runtime.boxes import Actions, Box, States
from ofusym.runtime.constraints import Constraints
from ofusym.runtime.events.waits import EventStep
from ofusym.runtime.filtering import Filter
from ofusym.runtime.kernels import Code
from ofusym.runtime.outcomes import Outcomes
from ofusym.runtime.records import Rows
from ofusym.runtime.sensing import Formula
from ofusym.runtime.step import Equations, Step
from ofusym.runtime.terms import Terms

__all__ = ["Actions", "Box", "States", "System"]
_MOVED_BY_ACTIONS = "drift", "noise", "reward", "law", "rate", "jump", "pays"


@dataclass(frozen=True, eq=False)
class System:
    file: str
    states: States
    actions: Actions
    parameters: Box
    draws: int  # in a step
    eps: float
    is_poisson: bool
    is_map: bool  # some equation, as `next` gives, holds only for a step of eps
    equations: Equations
    step: Step
    _find_linear_quadratic_form: Callable[[], Code | None]
    _find_ramped: Callable[[], "System | None"]
    _find_filter: Callable[[bool, bool], Filter]
    _pin: Callable[[np.ndarray, list[int]], "System"]
    outcomes: Outcomes
    # With outcomes, `equations` and `step` take them as further actions. So does this, a system with none.
    given: "System | None" = None
    _find_event_step: Callable[[], EventStep] | None = None
    _find_terms: Callable[[Rows], Terms] | None = None
    _shorten: Callable[[float], "System"] | None = None
    constraints: Constraints | None = None
    sensors: tuple[str, ...] = ()
    formula: Formula | None = None  # the model's own policy, if it has to wait for the sensors

    @property
    def is_event_driven(self) -> bool:
        """Under `clock events`, eps is 1 and `step` means nothing: `event_step` makes the steps."""
        return self._find_event_step is not None

    @cached_property
    def event_step(self) -> EventStep:
        assert self._find_event_step
        return self._find_event_step()

    @cached_property
    def terms(self) -> Terms:
        """Of the likelihood of its outcomes."""
        assert self._find_terms
        return self._find_terms(self.rows)

    def shortened(self, length: float) -> "System":
        """Of one with outcomes: by Euler's steps of this length, on the way to the diffusive limit."""
        assert self._shorten
        return self._shorten(length)

    @property
    def has_random_times(self) -> bool:
        return self.is_poisson or self.is_event_driven

    @property
    def idle(self) -> np.ndarray:
        """Zeros for the equations' actions, where those do not matter."""
        return np.zeros(len(self.actions) + len(self.outcomes))

    @property
    def is_filtered(self) -> bool:
        """Whether what is observed differs from the states."""
        return bool(self.sensors or self.states.hidden)

    @property
    def is_tracked(self) -> bool:
        """Whether its hidden states are to follow exactly from the outcomes, with no filter's doubt."""
        return self.is_filtered and bool(self.outcomes)

    @cached_property
    def visible(self) -> States:
        """The seen states, the sensors and the inputs: the "states" of records and of a controller's tile."""
        return self.states.visible(self.sensors) if self.is_filtered else self.states

    @cached_property
    def rows(self) -> Rows:
        """Of the records that logs and agents hold."""
        if not self.is_filtered:
            return self.actual_rows
        return Rows.of(len(self.visible), len(self.actions), 0, marks_runs=True, outcomes=len(self.outcomes))

    @cached_property
    def actual_rows(self) -> Rows:
        """Of records that hold all the states."""
        rows = self.step.rows
        return rows._replace(outcomes=rows.next_states - len(self.outcomes)) if self.outcomes else rows

    @cached_property
    def ramped(self) -> "System | None":
        """The same with a last action for each interpolated input, which is its slope through the step."""
        return self._find_ramped()

    @cached_property
    def filter(self) -> Filter:
        return self._find_filter(False, False)

    def free_run(self, frees_starts: bool) -> Filter:
        """One with no noise, which the readings correct only in its unknown starts.

        `frees_starts` counts those of the seen states among them.
        """
        return self._find_filter(True, frees_starts)

    @cached_property
    def is_held(self) -> np.ndarray:
        """For each state, whether plans take it to stay: an input, or a hidden one that only wanders."""
        states, code = self.states, self.equations
        is_held = np.arange(len(states)) >= states.hidden.start
        if states.hidden:
            for group in ("states", "actions", "parameters"):
                is_held &= ~code.mentions("drift", group).any(axis=1)
            is_held &= code.value("drift", states.start, self.idle, self.parameters.low) == 0
        if states.hidden and self.is_event_driven:
            is_held[code.entries("jump")[:, 1]] = False
        return is_held

    def pinned(self, start: np.ndarray) -> "System":
        """With the held states as constants and the others all seen, from this start."""
        return self._pin(start, np.flatnonzero(self.is_held).tolist())

    def start(self, theta: np.ndarray, draws: Any = 0.0, states: np.ndarray | None = None) -> np.ndarray:
        """The first state, from a standard normal draw for each entry. `states` gives the known ones."""
        box = self.states
        start = (box.start if states is None else states).copy()
        if len(declared := self.equations.entries("start")[:, 0]):
            point = start, self.idle, theta
            mean, deviation = (self.equations.value(name, *point) for name in ("start", "start_noise"))
            drawn = walls.applied((mean + deviation * draws)[:, None], box.walls, box.low, box.high)
            start[declared] = drawn[declared, 0]
        return start

    def observed(self, states: np.ndarray, draws: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """What is visible of some states, one a column, given a standard normal draw for each sensor."""
        readings = draws
        if self.sensors:
            idle = np.zeros((len(self.idle), states.shape[1]))
            means, deviations = self.equations.kernel("reading", "reading_noise")(states, idle, theta)
            readings = means + deviations * draws
        return np.concatenate([states[: self.states.hidden.start], readings, states[self.states.inputs]])

    @property
    def is_followed(self) -> bool:
        """Whether the step follows the equations as they change, and so differs from Euler's."""
        return self.step is not self.equations

    def parameters_in(self, *quantities: str) -> np.ndarray:
        """For each parameter, whether it occurs in any of these."""
        return np.vstack([self.equations.mentions(name, "parameters") for name in quantities]).sum(axis=0) > 0

    @cached_property
    def has_additive_noise(self) -> bool:
        return self.equations.degree("noise", "states", "actions") == 0

    @cached_property
    def unused_actions(self) -> np.ndarray:
        """For each action, whether it occurs in no equation and not in the reward."""
        tables = [self.equations.mentions(name, "actions") for name in _MOVED_BY_ACTIONS]
        return np.concatenate(tables).sum(axis=0)[: len(self.actions)] == 0

    @cached_property
    def linear_quadratic_form(self) -> Code | None:
        """The equations as an affine drift, additive noise and a quadratic reward, if they are so."""
        return self._find_linear_quadratic_form()

    @cached_property
    def is_linear_quadratic_but_for_ranges(self) -> bool:
        """Of that form, with no bound on a state that moves, and no finite set for an action that is used."""
        states, is_finite = self.states, [choices is not None for choices in self.actions.choices]
        is_free = np.isinf([states.low, states.high]).all(axis=0) & ~states.is_whole
        return (
            bool((is_free | self.is_held).all())
            and not self.constraints
            and not (any(is_finite) and (is_finite & ~self.unused_actions).any())
            and self.linear_quadratic_form is not None
        )

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """And with no bound on an action that is used."""
        is_bounded = np.isfinite([self.actions.low, self.actions.high]).any(axis=0)
        is_limited = is_bounded.any() and (is_bounded & ~self.unused_actions).any()
        return not is_limited and self.is_linear_quadratic_but_for_ranges
