"""The driver: each condition in turn, within its share of the time."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ofusym.errors import ModelError, did_you_mean
from ofusym.language import Model, with_policy
from ofusym.proof import budget
from ofusym.proof.conditions import lipschitz
from ofusym.proof.conditions.noise import noise
from ofusym.proof.relaxation import within_model
from ofusym.proof.report import CONDITIONS, THEOREM, Check, conclude
from ofusym.proof.steps import Steps, steps_of
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, first_failure, proved, undecided
from ofusym.results import ByName

TIMEOUT, HORIZON, DELTA = 20.0, 10_000.0, 0.05


def check(
    model: Model,
    policy: str | None = None,
    require: str | Iterable[str] | None = None,
    timeout: float = TIMEOUT,
    horizon: float = HORIZON,
    delta: float = DELTA,
) -> Check:
    """Prove or refute the seven conditions, for all states, actions and parameters in range.

    `policy`, such as "u = -2*x", closes the loop first. `require` names the conditions that make up
    the result's `status`. What is not settled within `timeout` seconds is undecided. `horizon` and
    `delta` are for the radius.
    """
    model.refuse("check", "hidden", "sensor", "input")
    required = _required(require)
    _validate(timeout, horizon, delta)
    with budget.within(timeout), np.errstate(all="ignore"):
        system = System(model if policy is None else with_policy(model, policy))
        steps = steps_of(system)
        conditions = _decide(system, steps, required)
        defined = within_model(_attempt(steps.defined, 1), system.model)
        walls_stretch, reach = steps.walls_stretch(), None
        with budget.optional():
            reach = None if model.constraints and system.model.feedback else steps.radius(horizon, delta)
    conclusion = conclude(conditions, defined, steps.success, bool(system.actions), walls_stretch)
    if system.model.feedback:
        conclusion = f"under this policy: {conclusion}"
    status = (first_failure(conditions[name] for name in required) or proved("")).status
    return Check(conditions, conclusion, status, required, system.model.source.policy, reach, horizon, delta)


def _decide(system: System, steps: Steps, required: tuple[str, ...]) -> ByName[Verdict]:
    # Each takes at most this share of the time that is left, so that a hard one cannot starve the rest.
    plan: dict[str, tuple[Callable[[], Verdict], float]] = {
        "noise": (lambda: noise(system), 0.25),
        "reward_bounded": (lambda: lipschitz.reward_bounded(system), 0.25),
        "reward_lipschitz": (lambda: lipschitz.reward_lipschitz(system), 0.25),
        "dynamics_lipschitz": (lambda: lipschitz.dynamics_lipschitz(system), 0.5),
        "contraction": (steps.decide_contraction, 0.75),
        "drift": (steps.drift, 0.6),
        "limit_drift": (steps.limit_drift, 0.9),
    }
    verdicts = {name: _attempt(*task) for name, task in plan.items()}
    late = undecided(str(budget.OutOfTime()))
    for name in sorted(plan, key=lambda name: name not in required):
        if verdicts[name] == late:
            verdicts[name] = _attempt(plan[name][0], 0.95)
    return ByName({name: within_model(verdicts[name], system.model, name) for name in CONDITIONS})


def _attempt(decide: Callable[[], Verdict], share: float) -> Verdict:
    try:
        with budget.share(share):
            return decide()
    except budget.GaveUp as reason:
        return undecided(str(reason))


def _required(require: str | Iterable[str] | None) -> tuple[str, ...]:
    if require is None:
        return THEOREM
    names = [name.strip() for name in (require.split(",") if isinstance(require, str) else require)]
    for name in names:
        if name not in CONDITIONS:
            cure = did_you_mean(name, CONDITIONS) or f"the conditions are: {', '.join(CONDITIONS)}"
            raise ModelError(f"unknown condition '{name[:60]}'", cure=cure)
    return tuple(dict.fromkeys(names))


def _validate(timeout: float, horizon: float, delta: float) -> None:
    if not timeout > 0:
        raise ModelError(f"the timeout must be positive, not {timeout:g}", cure="give it in seconds")
    if not 0 < horizon < math.inf:
        raise ModelError(
            f"the horizon must be positive and finite, not {horizon:g}", cure="give it in model time"
        )
    if not 0 < delta < 1:
        raise ModelError(f"delta must lie between 0 and 1, not {delta:g}", cure="0.05 gives a 95% guarantee")
