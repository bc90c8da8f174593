"""What a strategy may use when it re-plans."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ofusym.agents.rehearsal import Rehearsal
from ofusym.estimation.online import Belief, ConfidenceSet, Watch
from ofusym.planning import Planner, Solution
from ofusym.runtime.system import System
from ofusym.simulation.streams import usual_step

# Of a model at an absurd theta, or after absurd data. A plant that is running cannot be left to them.
NUMERICAL_FAILURES = ArithmeticError, np.linalg.LinAlgError
_SCORING_STEPS, _SCORING_POINTS = 2**14, 2**11  # they give a loss to a few per cent


class Choice(NamedTuple):
    """What a strategy may return in place of a bare theta."""

    theta: np.ndarray
    # For each action or for all: a standard deviation, or for a finite set the chance of a choice at random.
    noise: np.ndarray | float = 0.0
    watch: Watch | None = None  # in place of the strategy's `replan`


@dataclass(eq=False)
class Situation:
    system: System
    replans: int
    belief: Belief
    delta: float
    radius: float  # of the ball that the state has visited
    rng: np.random.Generator
    playing: Solution | None  # the last episode's plan
    horizon: float  # the model time that remains; infinite if it is not known
    _planner: Planner
    _make_set: Callable[["Situation"], ConfidenceSet]
    _solved: dict[bytes, Solution | None] = field(default_factory=dict)

    @property
    def events(self) -> int:
        return self.belief.events

    @property
    def elapsed(self) -> float:
        """The model time by the end of the next step, or under `clock events` about that. It is never 0."""
        if (time := self.belief.time) is None:
            return (self.events + 1) * self.system.eps
        return time * (1 + 1 / max(1, self.events)) or usual_step(self.system)

    @property
    def estimate(self) -> np.ndarray:
        return self.belief.estimate

    @cached_property
    def confidence_set(self) -> ConfidenceSet:
        return self._make_set(self)

    def within(self, region: ConfidenceSet) -> "Situation":
        """The same with another confidence set. The two share their plans."""
        return replace(self, _make_set=lambda _: region)

    def plan(self, theta: np.ndarray, is_optional: bool = False) -> Solution | None:
        """The optimal plan if `theta` were true; None if there is none, as when it cannot be stabilised.

        If `is_optional`, it is also None where finding one would take a long search.
        """
        if self.playing is not None:
            self._solved.setdefault(self.playing.theta.tobytes(), self.playing)
        if (key := theta.tobytes()) not in self._solved:
            solved = [plan for plan in self._solved.values() if plan is not None]
            near = None
            if solved:
                box = self.system.parameters
                offsets = (np.array([plan.theta for plan in solved]) - theta) / (box.high - box.low)
                near = solved[np.einsum("ij,ij->i", offsets, offsets).argmin()]
            try:
                plan = self._planner.solve(theta, near, is_optional) if np.isfinite(theta).all() else None
            except NUMERICAL_FAILURES:
                plan = None
            if plan is None and is_optional:
                return None
            self._solved[key] = plan
        return self._solved[key]

    def score(self, plan: Solution, theta: np.ndarray) -> float:
        """The gain of `theta`, less what `plan` would lose against its plan there, from a simulated run.

        It is minus infinity if that run breaks, and NaN if `theta` has no plan to measure the loss against.
        """
        if (best := self.plan(np.array(theta, dtype=float))) is None:
            return math.nan
        rehearsal = Rehearsal(self.system, best.theta, best.outline, self.events, _SCORING_STEPS)
        if not ((run := rehearsal.of(plan.controller)) and (ideal := rehearsal.of(best.controller))):
            return -math.inf
        # Behind a filter, even the best plan loses against one that sees every state.
        lost, anyway = (each.loss_rate(best.outline, _SCORING_POINTS) for each in (run, ideal))
        return best.gain - float(np.nan_to_num(lost - anyway, nan=math.inf, posinf=math.inf))
