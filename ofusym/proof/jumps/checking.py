"""The three verdicts on a model with events or draws."""

from collections.abc import Iterator

import sympy as sp

from ofusym.language import Model
from ofusym.proof import budget, limits
from ofusym.proof.arithmetic.algebra import symbols
from ofusym.proof.jumps.changes import Changes
from ofusym.proof.jumps.foster import Foster
from ofusym.proof.jumps.process import End, Process, confined
from ofusym.proof.jumps.rates import rates, without_outcomes
from ofusym.proof.lazy import lazy
from ofusym.proof.observation import fully_observed
from ofusym.proof.relaxation import within_whole_numbers
from ofusym.proof.verdicts import Verdict, proved, undecided
from ofusym.results import ByName

CONDITIONS = "rates", "drift", "limit_drift"
REQUIRED = CONDITIONS[:2]
_HELD = "the policy reads a state that flows while its action is held, and no proof holds for all actions"


class JumpJudge:
    def __init__(self, written: Model) -> None:
        self._model = model = fully_observed(written)
        if model.constraints and model.feedback:
            self._model = model.derived(feedback=None)
            with budget.optional():
                self._model = limits.with_limits_in_policy(model) or self._model
        # A refutation may not choose an action that a limit or a lost policy could overrule.
        self._barred = symbols(*(limit.expression for limit in self._model.constraints))
        if model.feedback and not self._model.feedback:
            self._barred = frozenset(action.symbol for action in written.actions)
        self.ends: dict[End, sp.Expr] = {}
        with budget.optional():
            self.ends = confined(self._model)

    @lazy
    def _steered(self) -> Process:
        return Process(self._model, self.ends)

    @lazy
    def _is_policy_stale(self) -> bool:
        """Under `clock events`, an action is chosen from the state at the start of a wait."""
        read = symbols(*(formula.expression for formula in self._model.feedback or ()))
        return self._steered.is_event_driven and not read.isdisjoint(self._steered.flowing)

    @lazy
    def _rates(self) -> Verdict:
        is_stale = self._is_policy_stale
        verdict = rates(self._steered.unsteered if is_stale else self._steered)
        if is_stale and not verdict.is_proved:  # it is right as each wait begins
            return fresh if (fresh := rates(self._steered)).is_refuted else undecided(_HELD)
        if verdict.witness and any(x.name in verdict.witness.point for x in self._barred):
            return undecided(f"it fails if the limits are ignored: {verdict.reason}")
        return verdict

    def __call__(self, condition: str) -> Verdict:
        if condition == "rates":
            return self._rates
        is_stale = self._is_policy_stale and condition == "drift"
        process = self._steered.unsteered if is_stale else self._steered
        if not self._rates.is_proved:
            return undecided("it needs the rates and the laws to be valid")
        if not process.defined.is_proved:
            return undecided(
                without_outcomes(process, within_whole_numbers(process.defined, process.model)).reason
            )
        if not process.domain.unbounded:
            return proved("every state is bounded" if process.states else "there is no state")
        # A `next` equation has no limit, so there the step is judged.
        has_limit = process.is_event_driven or all(
            symbols(e.drift).isdisjoint([process.model.eps, *(own.symbol for own in self._model.events)])
            for e in self._model.equations
        )
        foster = Foster(Changes(process, condition == "limit_drift" and has_limit))
        free = [*process.actions, *(parameter.symbol for parameter in process.model.parameters)]
        steered = {action.symbol for action in self._model.actions[: len(self._model.feedback or ())]}
        free = [x for x in free if x not in {*process.outcomes, *self._barred, *steered}]
        if verdict := foster.refutation(free) or foster.proof():
            return verdict
        return undecided(
            _HELD if is_stale else "found no V that works, and no proof that none does; add a 'lyapunov' line"
        )

    def remarks(self) -> Iterator[str]:
        for (i, side), edge in self.ends.items():
            name, where = self._model.states[i].name, "below" if side < 0 else "above"
            yield f"{name} {where} {edge}, which it is proved never to reach from its start"


def conclusion(conditions: ByName[Verdict], free: str) -> str:
    if conditions.rates.is_refuted:
        return f"a run can fail: {conditions.rates.reason}"
    if conditions.drift.is_proved:
        return "stable: the state keeps returning to a bounded set, in a finite mean time"
    if conditions.drift.is_refuted:
        return f"unstable for some parameters{f', or under the worst {free}' if free else ''}"
    return "not shown to be stable"
