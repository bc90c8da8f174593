"""The two ways in: one careful solution for `solve`, and many quick ones for agents."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ofusym.planning.adapted import Adapted
from ofusym.planning.held import near_start, outline_at, reference
from ofusym.planning.interface import Outcome, Outline, Pinned, Request, Solution
from ofusym.planning.lq.coefficients import Coefficients
from ofusym.planning.lq.equations import NoOptimum
from ofusym.planning.lq.reduction import reduce
from ofusym.planning.lq.regulator import Regulator
from ofusym.planning.lq.scaled import Scaled, Units, natural_units
from ofusym.planning.lq.servo import Servo, Start
from ofusym.planning.saved import read
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller, doubles

# Of a range: a one-sided difference over it keeps some six digits.
_NUDGE = 1e-7


def _exact_optimum(system: System, coefficients: Coefficients, theta: np.ndarray, start: Start) -> Servo:
    """Compiles nothing for the model. Raises NoOptimum, saying why, if there is no optimal policy."""
    vector = coefficients.interpreted(theta)
    try:
        model = Scaled.of(coefficients.of_step(vector), _units_of(coefficients, vector), coefficients.eps)
        servo = Servo(system, model, is_quick=False, start=start)
        if math.isfinite(servo.gain + servo.error):
            return servo
    except NoOptimum:
        raise
    except ValueError:
        pass
    raise NoOptimum("the Riccati equation is too ill-conditioned to solve")


def _units_of(coefficients: Coefficients, vector: np.ndarray) -> Units:
    """From the equations as written, since a step that follows them has countless tiny entries."""
    drift, _, hessian, *_ = coefficients.split(vector)
    return natural_units(drift, hessian)


@dataclass(frozen=True, eq=False)
class RiccatiSolution:
    theta: np.ndarray
    gain: float
    _optimum: Regulator | Servo
    _find_gradient: Callable[[], np.ndarray]

    @cached_property
    def gradient(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            gradient = self._find_gradient()
        return np.where(np.isfinite(gradient), gradient, 0.0)

    @cached_property
    def variance(self) -> float:
        with np.errstate(all="ignore"):
            return float(np.fmin(self._optimum.variance, np.finfo(float).max))

    @property
    def controller(self) -> Controller:
        return self._optimum.controller

    @property
    def outline(self) -> Outline:
        return Outline(self.controller, self._optimum.loss_rates)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"theta": self.theta}


class RiccatiPlanner:
    method = "riccati"

    def __init__(self, system: System, equation: str, cover: Pinned) -> None:
        self._system, self._coefficients, self._cover = system, Coefficients(system, equation), cover
        self._equation, self._start = equation, Start(reference(system, cover), np.zeros(len(system.states)))

    def optimum(self, theta: np.ndarray, request: Request) -> Outcome:
        system, mean = self._system, reference(self._system, self._cover, theta)
        start = Start(mean, system.equations.value("start_noise", mean, np.zeros(len(system.actions)), theta))
        try:
            servo = _exact_optimum(system, self._coefficients, theta, start)
            box, error = servo.box, servo.error
        except np.linalg.LinAlgError as failure:
            states = self._system.states
            return Outcome(math.nan, math.inf, str(failure), np.stack([states.low, states.high], 1))
        for axis, ends in request.pinned.items():
            box[axis] = ends
        reason = "the Riccati equation is too ill-conditioned for this tolerance"
        found = Outcome(
            servo.gain, error, None if servo.is_within(request.tol) else reason, box, optimum=servo
        )
        return found._replace(warnings=near_start(system) if servo.depends_on_wandering else ())

    @cached_property
    def _generic_theta(self) -> np.ndarray:
        """One with nothing special about it, as the centre of [-2, 2] has."""
        box = self._system.parameters
        return np.random.default_rng(0).uniform(box.low, box.high)

    @cached_property
    def _generic(self) -> np.ndarray:
        return self._coefficients(self._generic_theta)[0]

    @property
    def has_optima(self) -> bool:
        return self.solve(self._generic_theta) is not None

    @cached_property
    def _units(self) -> Units:
        return _units_of(self._coefficients, self._generic)

    def _scaled(self, vector: np.ndarray) -> Scaled:
        return Scaled.of(self._coefficients.of_step(vector), self._units, self._coefficients.eps)

    @cached_property
    def _methods(self) -> tuple[Callable[[np.ndarray], RiccatiSolution], ...]:
        """A model that is regular at one generic theta is so at almost all, and can skip the reduction."""
        try:
            is_regular = reduce(self._scaled(self._generic)).is_regular
        except ValueError:
            is_regular = False
        return (self._regular, self._reduced) if is_regular else (self._reduced,)

    @cached_property
    def _at_inputs(self) -> "RiccatiPlanner | None":
        """With its inputs as constants a model is often regular, and then some thirty times quicker."""
        system = self._system
        if not system.states.inputs or system.is_held[: system.states.inputs.start].any():
            return None
        pinned = system.pinned(self._start.mean)
        return RiccatiPlanner(pinned, self._equation, {}) if pinned.is_linear_quadratic else None

    def solve(self, theta: np.ndarray, near: object = None, is_optional: bool = False) -> Solution | None:
        if self._at_inputs:
            solution = self._at_inputs.solve(theta)
            return solution and Adapted(solution, self._with_inputs, self._outline_at_inputs)
        theta = doubles(theta).copy()
        with np.errstate(all="ignore"):
            for method in self._methods:
                try:
                    solution = method(theta)
                except ValueError:  # LinAlgError is one, and SciPy raises others on overflow
                    continue
                if math.isfinite(solution.gain):
                    return solution
        return None

    def _with_inputs(self, solution: Solution) -> Controller:
        return self.servo(solution.theta).controller

    def _outline_at_inputs(self, solution: Solution) -> Outline:
        return outline_at(self._system, self._start.mean, solution.outline)

    def _regular(self, theta: np.ndarray) -> RiccatiSolution:
        coefficients = self._coefficients
        vector, slopes = coefficients(theta)
        regulator = Regulator(coefficients.of_step(vector), coefficients.eps)
        _ = regulator.covariance  # Rounding can leave the loop unstable, and only this shows it.
        return RiccatiSolution(
            theta,
            regulator.gain,
            regulator,
            lambda: coefficients.pull_back(vector, slopes, regulator.gradients),
        )

    def _reduced(self, theta: np.ndarray) -> RiccatiSolution:
        servo = self.servo(theta)
        _ = servo.covariance
        return RiccatiSolution(theta, servo.gain, servo, partial(self._differences, theta, servo.gain))

    def servo(self, theta: np.ndarray) -> Servo:
        return Servo(
            self._system, self._scaled(self._coefficients(theta)[0]), is_quick=True, start=self._start
        )

    def _differences(self, theta: np.ndarray, gain: float) -> np.ndarray:
        """The reduction's subspaces turn with theta, which the envelope theorem would miss."""
        box, slopes = self._system.parameters, np.zeros(len(theta))
        steps = _NUDGE * (box.high - box.low) * np.where(2 * theta < box.low + box.high, 1, -1)
        for index in np.flatnonzero(self._system.parameters_in("drift", "noise", "reward")):
            with suppress(ValueError):
                slopes[index] = (self.servo(theta + np.diag(steps)[index]).gain - gain) / steps[index]
        return slopes

    def restore(self, arrays: Mapping[str, np.ndarray]) -> Solution:
        solution = self.solve(read(arrays, "theta", (len(self._system.parameters),)))
        if solution is None:
            raise ValueError("the saved plan's parameters admit no plan")
        return solution
