"""The driver: each condition in turn, within its share of the time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from ofusym.errors import ModelError, did_you_mean
from ofusym.language import Model, with_policy
from ofusym.proof import budget
from ofusym.proof.judge import Judge
from ofusym.proof.jumps import checking as jumps
from ofusym.proof.observation import not_covered, reads_sensors
from ofusym.proof.report import CONDITIONS, THEOREM, Check, conclude
from ofusym.proof.verdicts import Verdict, first_failure, proved, undecided
from ofusym.results import ByName

TIMEOUT, HORIZON, DELTA = 20.0, 10_000.0, 0.05
# Each takes at most this share of the time that is left, so that a hard one cannot starve the rest.
_SHARES = {
    "noise": 0.25,
    "reward_bounded": 0.25,
    "reward_lipschitz": 0.25,
    "dynamics_lipschitz": 0.5,
    "contraction": 0.75,
    "drift": 0.6,
    "limit_drift": 0.9,
}
_IF_SEEN = "the regret theorem's five conditions hold, but it needs every state to be seen exactly"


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
    `delta` are for the radius. A model with events or draws has three conditions of its own.
    """
    known, usual = (jumps.CONDITIONS, jumps.REQUIRED) if model.outcomes else (CONDITIONS, THEOREM)
    required = usual if require is None else _required(require, known)
    _validate(timeout, horizon, delta)
    if model.outcomes:
        with budget.within(timeout), np.errstate(all="ignore"):
            written = model if policy is None else with_policy(model, policy)
            return _of_jumps(written, required, horizon, delta)
    with budget.within(timeout), np.errstate(all="ignore"):
        written = model if policy is None else with_policy(model, policy)
        judge = Judge(written)
        conditions = _decide(judge, required)
        defined, walls_stretch, reach = (
            _attempt(lambda: judge("defined"), 1),
            judge.steps.walls_stretch(),
            None,
        )
        has_known_start = all(state.role != "hidden" for state in model.states)
        with budget.optional():
            if has_known_start and not reads_sensors(written):
                reach = judge.steps.radius(horizon, delta)
    success = _IF_SEEN if model.is_filtered else judge.steps.success
    conclusion = conclude(conditions, defined, success, _free(written), walls_stretch)
    return _result(written, conditions, conclusion, required, reach, horizon, delta)


def _of_jumps(written: Model, required: tuple[str, ...], horizon: float, delta: float) -> Check:
    judge = jumps.JumpJudge(written)
    shares = zip(jumps.CONDITIONS, (0.4, 0.7, 0.95), strict=True)
    conditions = ByName({name: _attempt(partial(judge, name), share) for name, share in shares})
    conclusion = jumps.conclusion(conditions, _free(written))
    result = _result(written, conditions, conclusion, required, None, horizon, delta)
    return replace(result, not_covered=(*result.not_covered, *judge.remarks()))


def _result(
    written: Model,
    conditions: ByName[Verdict],
    conclusion: str,
    required: tuple[str, ...],
    reach: float | None,
    horizon: float,
    delta: float,
) -> Check:
    if written.feedback:
        readings = ", with exact readings" if reads_sensors(written) else ""
        conclusion = f"under this policy{readings}: {conclusion}"
    status = (first_failure(conditions[name] for name in required) or proved("")).status
    gaps = tuple(not_covered(written))
    return Check(conditions, conclusion, status, required, written.source.policy, reach, horizon, delta, gaps)


def _free(model: Model) -> str:
    inputs = model.with_role("input")
    parts = ["actions (--policy checks a closed loop)"] if model.actions and not model.feedback else []
    if inputs:
        is_unbounded = any(state.low is -sp.oo or state.high is sp.oo for state in inputs)
        parts.append("inputs (give each a range)" if is_unbounded else "inputs")
    return " and ".join(parts)


def _decide(judge: Judge, required: tuple[str, ...]) -> ByName[Verdict]:
    verdicts = {name: _attempt(partial(judge, name), share) for name, share in _SHARES.items()}
    late = undecided(str(budget.OutOfTime()))
    for name in sorted(_SHARES, key=lambda name: name not in required):
        if verdicts[name] == late:
            verdicts[name] = _attempt(partial(judge, name), 0.95)
    return ByName({name: verdicts[name] for name in CONDITIONS})


def _attempt(decide: Callable[[], Verdict], share: float) -> Verdict:
    try:
        with budget.share(share):
            return decide()
    except budget.GaveUp as reason:
        return undecided(str(reason))


def _required(require: str | Iterable[str], known: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip() for name in (require.split(",") if isinstance(require, str) else require)]
    for name in names:
        if name not in known:
            cure = did_you_mean(name, known) or f"the conditions are: {', '.join(known)}"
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
