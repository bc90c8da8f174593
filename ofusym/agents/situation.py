"""What a strategy may use when it re-plans."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ofusym.estimation.online import Belief, ConfidenceSet
from ofusym.planning import Planner, Solution
from ofusym.runtime.system import System

# Of a model at an absurd theta, or after absurd data. A plant that is running cannot be left to them.
NUMERICAL_FAILURES = ArithmeticError, np.linalg.LinAlgError


@dataclass(eq=False)
class Situation:
    system: System
    replans: int
    belief: Belief
    delta: float
    radius: float  # of the ball that the state has visited
    rng: np.random.Generator
    playing: Solution | None  # the last episode's plan
    _planner: Planner
    _make_set: Callable[["Situation"], ConfidenceSet]
    _solved: dict[bytes, Solution | None] = field(default_factory=dict)

    @property
    def events(self) -> int:
        return self.belief.events

    @property
    def elapsed(self) -> float:
        """The model time by the end of the next step, or under `clock events` about that."""
        time = self.belief.time
        return (self.events + 1) * self.system.eps if time is None else time * (1 + 1 / max(1, self.events))

    @property
    def estimate(self) -> np.ndarray:
        return self.belief.estimate

    @cached_property
    def confidence_set(self) -> ConfidenceSet:
        return self._make_set(self)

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
