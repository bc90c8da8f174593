"""What users should know about the residuals, though it leaves the intervals valid."""

import math
from collections.abc import Iterator

import numpy as np

from ofusym.estimation.diagnostics.misfit import autocorrelation, beyond_chance
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.fitting.report import ResidualSummary
from ofusym.logs import Log
from ofusym.runtime.walls import CLIPPED, MIRRORED


def summary(residuals: Residuals) -> ResidualSummary:
    scores, has_noise = (
        residuals.scored,
        residuals.count and residuals.stated_noise != 0,
    )
    size = math.sqrt(scores @ scores / residuals.count) if has_noise else math.nan
    return ResidualSummary(size, float(autocorrelation(scores, [1])[0]))


def remarks(likelihood: Likelihood, log: Log, equations: list[Residuals]) -> Iterator[str]:
    # The far tail of an outcome's rank is no sign of a false reading.
    equations = [own for own in equations if own.variances is None]
    yield from _shared_noise_at_walls(likelihood, log, equations)
    yield from _without_noise(likelihood)
    for residuals in equations:
        name, scores = residuals.name, residuals.scores
        if residuals.stray_noise:
            where = "" if residuals.stated_noise == 0 else " at some rows"
            yield (
                f"the equation for {name!r} has no noise{where}, but the data suggest a level of "
                f"{residuals.stray_noise:.3g}, which the intervals assume"
            )
        worst = max(int(scores.argmax()), int(scores.argmin()), key=lambda row: abs(scores[row]))
        typical = math.sqrt(max(1.0, (scores @ scores - scores[worst] ** 2) / max(residuals.count - 1, 1)))
        if (far := abs(scores[worst]) / typical) > 1 + beyond_chance(residuals.count * len(equations)):
            what = f"the step of {name!r} from {log.row(worst)}"
            if log.moments:
                moment = worst + np.count_nonzero(log.records.begins[0, : worst + 1] > 0)
                what = f"the reading of {name!r} at {log.origin.row(int(log.moments.rows[moment]))}"
            yield (
                f"{what} is {far:.3g} standard deviations from the model's; "
                "if a reading there is false, empty its cell"
            )


def _without_noise(likelihood: Likelihood) -> Iterator[str]:
    system = likelihood.system
    if likelihood.innovations:
        uses = system.equations.mentions("drift", "parameters")
        for i in range(system.states.hidden.start):
            if uses[i].any() and i not in likelihood.steps.states:
                yield f"no noise reaches {system.states.names[i]!r}, so it is not fitted; give it a dW"


def _shared_noise_at_walls(likelihood: Likelihood, log: Log, equations: list[Residuals]) -> Iterator[str]:
    box = likelihood.system.visible
    walled = [e for e in equations if box.walls[e.state] in (CLIPPED, MIRRORED) and e.stated_noise != 0]
    if not likelihood.steps.is_correlated or len(walled) < 2:
        return
    near = np.zeros(log.records.size, int)
    for equation in walled:
        seen, state = log.records.next_states[equation.state], equation.state
        reach = equation.errors.std() if box.walls[state] == MIRRORED else 0.0
        near += np.minimum(seen - box.low[state], box.high[state] - seen) <= reach
    if (share := np.mean(near > 1)) > 0.01:
        yield (
            f"in {share:.0%} of the steps, two states with correlated noise are at walls at once; "
            "the likelihood is approximate there, so the intervals may be too narrow"
        )
