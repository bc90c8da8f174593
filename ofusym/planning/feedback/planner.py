"""Certainty equivalence: optimal for a linear-quadratic model, and otherwise reported for what it earns."""

import math

import numpy as np

from ofusym.planning.adapted import Adapter, Replaced
from ofusym.planning.feedback.earnings import earnings
from ofusym.planning.feedback.observer import Observed
from ofusym.planning.held import near_start, reference
from ofusym.planning.interface import Outcome, Outline, Pinned, Planner, Request, Solution, declared
from ofusym.planning.lq.servo import Servo
from ofusym.planning.lq.uncertainty import has_linear_sensors, loss_of
from ofusym.planning.stretches import NOT_FINITE, SIGNIFICANT
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

_STANDARD_ERRORS = 3  # between what was earned and the low end


class FeedbackPlanner(Adapter):
    """For agents, the gain is that of the fully observed model."""

    def __init__(self, system: System, cover: Pinned, inner: Planner) -> None:
        super().__init__(inner)
        self._system, self._cover = system, cover

    def _controller(self, solution: Solution) -> Controller:
        return Observed.of(self._system, solution.theta, solution.controller)

    def _outline(self, solution: Solution) -> Outline:
        """Actions are priced as if every state were seen."""
        ideal = solution.outline
        return ideal._replace(controller=Observed.of(self._system, solution.theta, ideal.controller))

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        system, ideal = self._system, self.inner.optimum(theta, request)
        if ideal.optimum is None:
            return ideal
        plan = ideal.optimum
        optimum = Replaced(plan, lambda: Observed.of(system, theta, plan.controller), lambda: declared(plan))
        found = ideal._replace(optimum=optimum)
        start = reference(system, self._cover, theta)
        if isinstance(plan, Servo) and has_linear_sensors(system):
            loss, error = loss_of(system, plan, theta, start)
            if error <= request.tol * max(abs(ideal.gain), loss):
                return found._replace(gain=ideal.gain - loss, error=ideal.error + error)
        controller, warnings = Observed.of(system, theta, declared(plan)), near_start(system)
        mean, error, is_settled = earnings(system, theta, start, controller, request, bool(warnings))
        high = ideal.bounds[1] if ideal.bounds else ideal.gain + ideal.error
        reason = ideal.reason
        if not math.isfinite(mean):
            mean, reason = -math.inf, f"in simulation with the filter, {NOT_FINITE}"
        elif not is_settled:
            reason = "in simulation with the filter, the mean reward never settles"
        elif mean - SIGNIFICANT * error > high + request.tol * abs(high) and not warnings:
            reason = (
                "in simulation with the filter, the policy earns more than it could with every state seen"
            )
        bounds = mean - _STANDARD_ERRORS * error, max(high, mean + error) if math.isfinite(mean) else high
        warnings = tuple(dict.fromkeys([*ideal.warnings, *warnings]))
        return found._replace(gain=mean, error=error, reason=reason, bounds=bounds, warnings=warnings)
