"""An experiment's result as tables of text, which the terminal, notebooks and the report share."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ofusym.experiments.results import Findings, Mean, Trial
from ofusym.results import table

_SHOWN_PARAMETERS = 40
_MOST_PAIRS = 15  # those of six agents; beyond, only the first agent's are shown
_PAIRED = "both regrets are what the oracle earned more, on the same noise"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    def __str__(self) -> str:
        return table(self.header, self.rows) + (f"\n({self.note})" if self.note else "")


def as_text(result: Findings) -> str:
    if not result.agents:
        return f"check: {result.conclusion}\nno runs"
    parts = [f"check: {result.conclusion}\n{headline(result)}"]
    if result.truth and (result.truths == "declared" or is_single(result)):
        parts += [str(parameters(result, name)) for name in result.agents]
    parts += [str(part) for part in (regrets(result), differences(result)) if part]
    theory = next(iter(result.agents.values())).runs[0].theory
    if theory and is_single(result) and not result.paired:
        parts.append(
            f"theorem: radius {theory.radius:.3g}, log covering number {theory.log_covering:.3g} (bound), "
            f"eluder dimension {theory.eluder_counted} (counted), bound's shape {theory.bound_shape:.3g}"
        )
    return "\n\n".join(parts)


def is_single(result: Findings) -> bool:
    return all(len(agent.runs) == 1 for agent in result.agents.values())


def size(result: Findings) -> str:
    if is_single(result):
        return f"{next(iter(result.agents.values())).runs[0].events:,} events"
    counts = sorted({len(agent.runs) for agent in result.agents.values()})
    return f"{counts[0]:,} to {counts[-1]:,} runs" if counts[1:] else f"{counts[0]:,} runs"


def headline(result: Findings) -> str:
    plant = "random truths" if result.truths == "random" else f"optimal gain {result.gain:.6g}"
    return f"{plant}; horizon {result.horizon:g}; {size(result)}"


def title(result: Findings, name: str) -> str:
    return f"{name} (as {result.rules[name]})" if name in result.rules else name


def parameters(result: Findings, name: str) -> Table:
    """From the agent's first run."""
    first, *later = result.agents[name].runs
    rows = [
        (key, f"{first.estimate[key]:.6g}", "[{:.5g}, {:.5g}]".format(*first.interval[key]), f"{truth:.6g}")
        for key, truth in list(first.truth.items())[:_SHOWN_PARAMETERS]
    ]
    if (hidden := len(result.truth) - len(rows)) > 0:
        rows.append((f"({hidden} more in the JSON)", "", "", ""))
    whose = [name] if len(result.agents) > 1 else []
    whose += [f"run {first.run}"] if later else []
    heading = f"parameter ({', '.join(whose)})" if whose else "parameter"
    return Table((heading, "estimate", f"{100 * (1 - result.delta):g}% interval", "truth"), rows)


def regrets(result: Findings) -> Table:
    return _single_runs(result) if is_single(result) else _spreads(result)


def _single_runs(result: Findings) -> Table:
    runs = {title(result, name): agent.runs[0] for name, agent in result.agents.items()}
    rows = [
        (name, _rounded(r.regret), _rounded(r.expected_regret), str(r.replans), "yes" if r.covered else "no")
        for name, r in runs.items()
    ]
    note = "regret includes the luck of the noise; expected regret is what the agent's choices cost"
    note = _PAIRED if result.paired else note
    return Table(("agent", "regret", "expected regret", "re-plans", "truth always in the set"), rows, note)


def _spreads(result: Findings) -> Table:
    header = "agent", "expected regret", "median", "worst", "regret", "bound's shape", "coverage", "re-plans"
    is_uneven = len({len(agent.runs) for agent in result.agents.values()}) > 1
    rows = [
        (
            title(result, name) + (f" ({len(agent.runs)} runs)" if is_uneven else ""),
            mean(agent.expected_regret),
            _rounded(agent.expected_regret.median),
            _rounded(agent.expected_regret.worst),
            mean(agent.regret),
            _shape(agent.runs),
            f"{agent.coverage:.0%}",
            f"{agent.replans:.1f}",
        )
        for name, agent in result.agents.items()
    ]
    note = "± is the standard error of the mean"
    return Table(header, rows, f"{note}; {_PAIRED}" if result.paired else note)


def _shape(runs: Sequence[Trial]) -> str:
    shapes = [run.theory.bound_shape for run in runs if run.theory]
    return _rounded(statistics.median(shapes), 3) if shapes else "none"


def mean(found: Mean, digits: int = 4) -> str:
    value, error = _rounded(found.mean, digits), found.standard_error
    return value if error is None else f"{value} ± {_rounded(error, 2)}"


def differences(result: Findings) -> Table | None:
    shown = [own for own in result.differences if own.runs > 1]
    if len(shown) > _MOST_PAIRS:
        shown = [own for own in shown if own.agent == shown[0].agent]
    rows = [
        (
            f"{title(result, own.agent)} - {title(result, own.against)}",
            mean(own.expected_regret),
            mean(own.ratio, 3) if own.ratio else "none",
            f"{own.wins:.0%} of {own.runs:,}",
            mean(own.regret),
        )
        for own in shown
    ]
    note = "run by run on the same noise, so below zero favours the first; ± is the standard error"
    header = "paired difference", "expected regret", "ratio of means", "lower in", "regret"
    return Table(header, rows, note) if rows else None


def theorem(result: Findings) -> Table:
    """One column for each agent, with the median over its runs."""
    rows = []
    for key, label, kind in (
        ("radius", "visited radius", "counted: the largest norm of the state"),
        ("resolution", "resolution", "of the cover and of the eluder dimension"),
        ("log_covering", "log covering number", "bound, from sampled Lipschitz constants"),
        ("eluder_counted", "eluder dimension", "counted along the trajectory, linearised at the estimate"),
        ("eluder_bound", "eluder dimension", "bound, for a drift that is affine in the parameters"),
        ("bound_shape", "bound's shape", "from the counted dimension, with C = 1"),
    ):
        columns = [[getattr(run.theory, key) for run in agent.runs] for agent in result.agents.values()]
        if not any(None in column for column in columns):
            rows.append((label, kind, *(_rounded(statistics.median(column)) for column in columns)))
    measured = (_rounded(agent.expected_regret.median) for agent in result.agents.values())
    rows.append(("expected regret", "measured", *measured))
    return Table(("quantity", "kind", *result.agents), rows, "" if is_single(result) else "medians over runs")


def _rounded(value: float, digits: int = 4) -> str:
    """To so many significant digits, with an exponent only for the very large and the very small."""
    text = f"{value:.{digits}g}"
    return f"{float(text):.0f}" if "e+" in text and abs(value) < 1e7 else text
