"""The careful solve: add ridges until the bounds meet the tolerance."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.errors import ModelError, Place
from ofusym.planning.bellman import gaps_from
from ofusym.planning.interface import Outcome, Request
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.earnings import Earnings, Trial
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.shortfall import Twins
from ofusym.planning.ridge.training import Training
from ofusym.runtime.tiles import Controller

_MOST_UNKNOWNS = 4000  # a level then takes about a minute
_CHEAP_UNKNOWNS, _CHEAP_AIM = 600, 0.4  # below this a level costs a second or two, so it aims lower
_HOPELESS = 1.2  # times the root of the tolerance: with a larger misfit, the first level is not worth a check
_PROMISING = 4.0  # the factor by which more sampling can narrow the bounds
_HOPELESS_LOSS = 0.05  # the share of the particles that run away between two steps
_STALLED = 3  # levels that do not cut the error by a fifth
_ERRORS = 3.0  # standard errors
_SAMPLING = 0.4  # the share of the width that each kind of sampling may take
_CAUTION = 2.0  # times the shortfall, which is only the first step of policy iteration
# Twins miss effects that last longer than they are followed. Those still show in the long-run variance of h.
_LASTING = 0.05
_SHOWN = 1024  # states that are kept, for tables and plots


class Check:
    """Of one level's policy. It is rough until it is refined."""

    def __init__(self, training: Training, rng: np.random.Generator) -> None:
        self.problem, self.bias, self.controller = training.problem, training.fit.bias, training.controller
        self._trial, self._rng = Trial(self.problem, self.bias, self.controller, training.particles, rng), rng
        self.earned: Earnings = self._trial.first()
        self.shortfall, self._doubt = (
            (math.inf, math.inf) if self.earned.fault else self._twins.shortfall(math.inf)
        )

    @cached_property
    def _twins(self) -> Twins:
        return Twins(self.problem, self.bias, self.controller, self.earned, self._rng)

    def refine(self, width: float) -> None:
        """Until sampling adds little to bounds of this relative width."""
        precision = _SAMPLING * width / _ERRORS
        self.earned = self._trial.final(precision)
        if self.earned.fault:
            self.shortfall = math.inf
        else:
            self.shortfall, self._doubt = self._twins.shortfall(precision * self.earned.scale)

    @property
    def bounds(self) -> tuple[float, float]:
        gain, room = self.earned.gain, _ERRORS * self.earned.noise
        if not math.isfinite(gain + room):
            return -math.inf, math.inf
        rough = _LASTING * self.earned.roughness * self.earned.scale
        above = max(_CAUTION * self.shortfall, rough) + math.hypot(room, _ERRORS * self._doubt)
        return gain - room - self.earned.slack, gain + above + self.earned.slack

    @property
    def error(self) -> float:
        """Relative to the scale."""
        excess = self.bounds[1] - self.earned.gain
        return excess / self.earned.scale if math.isfinite(excess) and excess else excess

    def is_promising(self, width: float) -> bool:
        """Whether refining could bring the bounds to this relative width."""
        return _CAUTION * self.shortfall <= width * self.earned.scale and self.error <= _PROMISING * width


def optimum_of(problem: Problem, request: Request, most_levels: int) -> Outcome:
    rng, effort, tol = np.random.default_rng(0), request.effort, request.tol
    training, checks = Training.afresh(problem, rng), list[Check]()
    reason = "more ridges do not narrow the bounds"
    for level in range(1, most_levels + 1):
        effort.report(f"level {level} of ridges" + (f", error {checks[-1].error:.1e}" if checks else ""))
        training.grow(effort.report)
        if level == 1 < most_levels and training.fit.misfit > _HOPELESS * math.sqrt(tol):
            continue
        checks.append(check := Check(training, rng))
        unknowns = training.fit.bias.unknowns()
        aim = _CHEAP_AIM * tol if unknowns < _CHEAP_UNKNOWNS and level < most_levels else tol
        if check.is_promising(aim):
            check.refine(aim)
            if check.error <= aim:
                return _outcome(check, None)
        errors = [check.error for check in checks]
        if check.earned.fault and training.particles.lost > _HOPELESS_LOSS:
            break
        if len(checks) > _STALLED and not min(errors[-_STALLED:]) < 0.8 * min(errors[:-_STALLED]):
            break
        if effort.is_spent or unknowns > _MOST_UNKNOWNS:
            reason = effort.reason if effort.is_spent else "the most ridges allowed leave the bounds too wide"
            break
    best = min(checks, key=lambda check: (check.error, -check.earned.gain))
    if best.error <= _PROMISING * tol:
        best.refine(tol)
    return _outcome(best, best.earned.fault or (None if best.error <= tol else reason))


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
