"""The result of a check, and what it means in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Literal

from ofusym.proof.verdicts import Verdict
from ofusym.results import ByName

THEOREM = ("dynamics_lipschitz", "reward_lipschitz", "reward_bounded", "noise", "contraction")
CONDITIONS = (*THEOREM, "drift", "limit_drift")


@dataclass(frozen=True)
class Check:
    conditions: ByName[Verdict]
    conclusion: str
    status: Literal["proved", "refuted", "undecided"]  # of the required conditions together
    required: tuple[str, ...]
    policy: str | None
    # With probability 1 - delta, no state is ever further than `radius` from its start before `horizon`.
    radius: float | None
    horizon: float
    delta: float
    not_covered: tuple[str, ...] = ()  # parts of the model that no verdict speaks of

    def notes(self) -> list[str]:
        """What follows from the verdicts, and what to try."""
        notes, contraction = [], dict(self.conditions.items()).get("contraction")
        if contraction and contraction.is_proved and contraction.largest_step:
            notes.append(f"It contracts at every step up to {contraction.largest_step:g}.")
        if self.radius is not None:
            notes.append(
                f"With probability {1 - self.delta:.10g}, every state stays within {self.radius:g} "
                f"of its start until time {self.horizon:g}."
            )
        notes += [f"The verdicts do not cover {part}." for part in self.not_covered]
        by_line: dict[str, list[str]] = {}
        for name, verdict in self.conditions.items():
            if verdict.lyapunov:
                by_line.setdefault(verdict.lyapunov, []).append(name)
        for line, names in by_line.items():
            notes += [f"This line proves {listing(names)}:", f"    {line}"]
        return notes

    def _sentence(self) -> str:
        return f"{self.conclusion[0].upper()}{self.conclusion[1:]}."

    def __str__(self) -> str:
        lines = [f"{name:<20}{v.status:<11}{v.reason}" for name, v in self.conditions.items()]
        return "\n".join([*lines, "", self._sentence(), *self.notes()])

    def _repr_html_(self) -> str:
        cell = '<td style="text-align:left">{}</td>'.format
        rows = (
            "".join(cell(escape(text)) for text in (name, v.status, v.reason))
            for name, v in self.conditions.items()
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes())
        return f"<table>{table}</table><p><b>{escape(self._sentence())}</b></p>{notes}"


def listing(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def conclude(
    conditions: Mapping[str, Verdict],
    defined: Verdict,
    success: str,
    free: str,
    walls_stretch: bool,
) -> str:
    """`defined` is the verdict on whether the drift and the noise exist everywhere.

    `success` is what the theorem's five conditions amount to, and `free` says what may be at its worst.
    """
    failed = [name for name in THEOREM if conditions[name].is_refuted]
    unknown = [name for name in THEOREM if conditions[name].status == "undecided"]
    drift, contraction = conditions["drift"], conditions["contraction"]
    if defined.is_refuted:
        return f"outside the theorem, and a run can fail: {defined.reason}"
    if not failed and not unknown:
        if walls_stretch:
            return "the theorem's five conditions hold, but the walls can stretch the norm that contracts"
        return success
    if {*failed, *unknown} == {"contraction"} and contraction.lyapunov and not walls_stretch:
        return f"{success}, with another 'lyapunov' line"
    if failed:
        standing = f"outside the theorem: {listing(failed)} {'fails' if len(failed) == 1 else 'fail'}"
    else:
        standing = (
            f"the theorem may not apply: {listing(unknown)} {'is' if len(unknown) == 1 else 'are'} undecided"
        )
    if defined.is_proved and (drift.is_proved or drift.lyapunov):
        return f"stable, but {standing}"
    limit = conditions["limit_drift"]
    verb = "can diverge" if drift.diverges else "may diverge"
    if not contraction.is_proved and contraction.largest_step:
        return f"{verb} at this step size; contracts below {contraction.largest_step:g}"
    if drift.is_refuted and (limit.is_proved or limit.lyapunov):
        return f"stable in continuous time, but {verb} from far out at this step size; {standing}"
    if drift.diverges:
        return f"can diverge{f' under the worst {free}' if free else ''}; {standing}"
    return f"not shown to be stable; {standing}"
