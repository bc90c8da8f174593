"""The careful solve: add ridges until the bounds meet the tolerance."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.bellman import gaps_from
from ofusym.planning.interface import Outcome, Request
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.check import Check
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.training import Training
from ofusym.runtime.tiles import Controller

_MOST_UNKNOWNS = 4000  # a level then takes about a minute
# Below so many unknowns another level costs a second, so the shortfall must be this share of the tolerance.
_CHEAP_UNKNOWNS, _CHEAP_AIM = 500, 0.15
_HOPELESS = 1.2  # times the root of the tolerance: with a larger misfit, the first level is not worth a check
_HOPELESS_LOSS = 0.05  # the share of the particles that run away between two steps
_STALLED = 3  # levels that do not cut the error by a fifth
_SHOWN = 1024  # states that are kept, for tables and plots


def optimum_of(problem: Problem, request: Request, most_levels: int) -> Outcome:
    rng, effort, tol = np.random.default_rng(0), request.effort, request.tol
    training, checks = Training.afresh(problem, rng), list[Check]()
    reason = "more ridges do not narrow the bounds"
    for level in range(1, most_levels + 1):
        effort.report(
            f"level {level} of ridges"
            + (f", error {checks[-1].error:.1e}" if checks and checks[-1].error < math.inf else "")
        )
        training.grow(effort.report)
        if level == 1 < most_levels and training.fit.misfit > _HOPELESS * math.sqrt(tol):
            continue
        checks.append(check := Check(training, rng))
        unknowns = training.fit.bias.unknowns()
        is_cheap = unknowns < _CHEAP_UNKNOWNS and level < most_levels
        if not is_cheap or check.shortfall.value <= _CHEAP_AIM * tol * check.earned.scale:
            check.refine(tol)
            if check.error <= tol:
                return _outcome(check, None)
        errors = [check.error for check in checks]
        if check.earned.fault and (
            training.particles.lost > _HOPELESS_LOSS or errors.count(math.inf) >= _STALLED
        ):
            break
        if len(checks) > _STALLED and not min(errors[-_STALLED:]) < 0.8 * min(errors[:-_STALLED]):
            break
        if effort.is_spent or unknowns > _MOST_UNKNOWNS:
            reason = effort.reason if effort.is_spent else "the most ridges allowed leave the bounds too wide"
            break
        if (best := _best(checks)).beats(check, tol):
            training = copy.copy(best.training)  # a level that went wrong is tried again, on other samples
    best = _best(checks)
    best.split()
    best.refine(tol)
    return _outcome(best, best.earned.fault or (None if best.error <= tol else reason))


def _best(checks: list[Check]) -> Check:
    return min(checks, key=lambda check: (check.error, -check.earned.gain))


def _outcome(check: Check, reason: str | None) -> Outcome:
    earned, (low, high) = check.earned, check.bounds
    visited = earned.visited[:, np.random.default_rng(0).permutation(earned.visited.shape[1])[:_SHOWN]]
    box = np.column_stack([earned.visited.min(1), earned.visited.max(1)])
    plan = _Optimum(check.problem, check.bias, check.controller, earned.gain, visited)
    error = high - earned.gain if high < math.inf else math.inf
    return Outcome(earned.gain, error, reason, box, None, plan, (low, high), method="ridge", visited=visited)


@dataclass(frozen=True, eq=False)
class _Optimum:
    """It is an `Optimum`."""

    _problem: Problem
    _bias: Bias
    controller: Controller
    _gain: float
    _visited: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        return self._visited.mean(1)

    def bias(self, states: np.ndarray) -> np.ndarray:
        chart = self._problem.chart
        return self._bias(chart(states)) - self._bias(chart(self._visited)).mean()

    def density(self, states: np.ndarray) -> np.ndarray:
        cure = "plan.visited holds states drawn from it"
        raise ModelError("a plan by ridges has no stationary density", Place(self._problem.system.file), cure)

    def gaps(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        problem, best = self._problem, self.controller(states)
        points = np.tile(states, 2), np.hstack([actions, best])
        rewards = problem.dynamics.rewards(*points)
        rises = problem.residuals(self._bias, *points) - rewards
        return gaps_from(
            rewards, rises, problem.system.eps, self._gain, actions, best, 2 * problem.action_scales
        )
