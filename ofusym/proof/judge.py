"""A verdict on a model, from verdicts on the plain systems that the arguments take."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import sympy as sp

from ofusym.language import Model
from ofusym.proof import budget, limits
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.conditions import lipschitz
from ofusym.proof.conditions.noise import noise
from ofusym.proof.observation import fully_observed
from ofusym.proof.relaxation import within_whole_numbers
from ofusym.proof.steps import Steps, steps_of
from ofusym.proof.system import System
from ofusym.proof.verdicts import Verdict, undecided

_DECIDERS: dict[str, Callable[[System, Steps], Verdict]] = {
    "noise": lambda system, _: noise(system),
    "reward_bounded": lambda system, _: lipschitz.reward_bounded(system),
    "reward_lipschitz": lambda system, _: lipschitz.reward_lipschitz(system),
    "dynamics_lipschitz": lambda system, _: lipschitz.dynamics_lipschitz(system),
    "contraction": lambda _, steps: steps.decide_contraction(),
    "drift": lambda _, steps: steps.drift(),
    "limit_drift": lambda _, steps: steps.limit_drift(),
    "defined": lambda _, steps: steps.defined(),
}
# A counterexample to these is a whole run, which needs its actions at states that no witness names.
_BY_RUNS = "drift", "limit_drift"
# These compare no two states, so what holds for all actions holds under any policy.
_POINTWISE = "noise", "reward_bounded", "defined", *_BY_RUNS
_OVERRULED = undecided("the limits can move the policy's actions, in a way that has no formula")


class Judge:
    def __init__(self, written: Model) -> None:
        model = fully_observed(written)
        used = symbols(*(limit.expression for limit in model.constraints))
        self._actions = [action.symbol for action in written.actions]
        self._limited = [action for action in self._actions if action in used]
        self._overruled: System | None = None  # the closed loop, if the limits change it
        if model.constraints and model.feedback:
            with budget.optional():
                model = limits.with_limits_in_policy(model) or model
        if model.constraints and model.feedback:
            self._overruled, model = System(model), replace(model, feedback=None)
        if model.constraints:
            with budget.optional():
                model = limits.narrowed(model, self._limited)
        self._system = System(model)
        self.steps = steps_of(self._system)

    def __call__(self, condition: str) -> Verdict:
        """`condition` may also be "defined", for whether every step can be taken."""
        verdict = _DECIDERS[condition](self._system, self.steps)
        if self._overruled:
            is_for_all = verdict.is_proved and condition in _POINTWISE and self._is_policy_defined()
            if not is_for_all and self._involves(condition, self._actions):
                return _OVERRULED
        elif verdict.is_refuted and self._limited and self._involves(condition, self._limited):
            verdict = self._with_allowed_actions(condition, verdict)
        return within_whole_numbers(verdict, self._system.model, condition)

    def _is_policy_defined(self) -> bool:
        assert self._overruled
        parts = self._overruled.drift, self._overruled.noise, self._overruled.reward, self._overruled.slacks
        return all(part.defined.is_proved for part in parts if part)

    def _involves(self, condition: str, actions: list[sp.Symbol]) -> bool:
        system = self._system
        parts = [system.noise] if condition == "noise" else [system.drift, system.noise]
        if system.reward and condition.startswith("reward"):
            parts = [system.reward]
        return any(not part.symbols.isdisjoint(actions) for part in parts)

    def _with_allowed_actions(self, condition: str, refutation: Verdict) -> Verdict:
        with budget.optional():
            for system in chain([self._system], limits.with_actions_pinned(self._system, self._limited)):
                is_allowed = limits.always_kept(system)
                if condition in _BY_RUNS and not is_allowed:
                    continue
                found = refutation
                if system is not self._system:
                    found = _DECIDERS[condition](system, steps_of(system))
                if (
                    found.is_refuted
                    and found.witness
                    and (is_allowed or limits.allows(system, found.witness))
                ):
                    # What does work must do so for all actions.
                    return replace(found, lyapunov=refutation.lyapunov, largest_step=refutation.largest_step)
        return undecided(f"it fails if the limits are ignored: {refutation.reason}")
