"""Agents compared run by run. They share their noise and their truths, and that luck cancels."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from ofusym.experiments.results import ORACLE, AgentResult, Difference, Mean, Trial

_CLEAR = 2  # standard errors; a divisor that is nearer to zero leaves the ratio's error unbounded


def paired_runs(own: AgentResult, other: AgentResult) -> list[tuple[Trial, Trial]]:
    others = {run.run: run for run in other.runs}
    return [(run, others[run.run]) for run in own.runs if run.run in others]


def differences(agents: Mapping[str, AgentResult]) -> Iterator[Difference]:
    """Each agent less each later one, over the runs that both have."""
    for name, other in combinations(agents, 2):
        if pairs := paired_runs(agents[name], agents[other]):
            expected = [(own.expected_regret, theirs.expected_regret) for own, theirs in pairs]
            yield Difference(
                agent=name,
                against=other,
                runs=len(pairs),
                expected_regret=Mean.of([own - theirs for own, theirs in expected]),
                regret=Mean.of([own.regret - theirs.regret for own, theirs in pairs]),
                ratio=None if ORACLE in (name, other) else _ratio(expected),
                wins=statistics.fmean(own < theirs for own, theirs in expected),
            )


def _ratio(pairs: Sequence[tuple[float, float]]) -> Mean | None:
    """Of the two means. Its error is by the delta method: that of own - ratio*theirs, over their mean."""
    above, below = (Mean.of(values) for values in zip(*pairs, strict=True))
    if not (math.isfinite(above.mean) and 0 < below.mean < math.inf):
        return None
    ratio = above.mean / below.mean
    error = Mean.of([own - ratio * theirs for own, theirs in pairs]).standard_error
    is_clear = below.mean > _CLEAR * (below.standard_error or 0.0)
    return Mean(ratio, error / below.mean if error is not None and is_clear else None)
