"""An experiment's result as plain text."""

import statistics

from ofusym.experiments.results import AgentResult, Learning, Spread
from ofusym.results import table

_SHOWN_PARAMETERS = 40


def as_text(result: Learning) -> str:
    first = next(iter(result.agents.values())).runs
    size = f"{first[0].events:,} events" if len(first) == 1 else f"{len(first):,} runs"
    parts = [
        f"check: {result.conclusion}\noptimal gain {result.gain:.6g}; horizon {result.horizon:g}; {size}"
    ]
    if result.truth:
        parts += [_parameters(result, name, agent) for name, agent in result.agents.items()]
    parts.append(_regrets(result) if len(first) == 1 else _spreads(result))
    return "\n\n".join(parts)


def _parameters(result: Learning, name: str, agent: AgentResult) -> str:
    run = agent.runs[0]
    rows = [
        (key, f"{run.estimate[key]:.6g}", "[{:.5g}, {:.5g}]".format(*run.interval[key]), f"{truth:.6g}")
        for key, truth in list(result.truth.items())[:_SHOWN_PARAMETERS]
    ]
    if (hidden := len(result.truth) - len(rows)) > 0:
        rows.append((f"({hidden} more in --json)", "", "", ""))
    whose = [name] * (len(result.agents) > 1) + ["run 0"] * (len(agent.runs) > 1)
    title = f"parameter ({', '.join(whose)})" if whose else "parameter"
    return table((title, "estimate", f"{100 * (1 - result.delta):g}% interval", "truth"), rows)


def _regrets(result: Learning) -> str:
    runs = {name: agent.runs[0] for name, agent in result.agents.items()}
    rows = [
        (name, f"{r.regret:.4g}", f"{r.expected_regret:.4g}", str(r.replans), "yes" if r.covered else "no")
        for name, r in runs.items()
    ]
    theory = next(iter(runs.values())).theory
    return (
        table(("agent", "regret", "expected regret", "re-plans", "truth always in the set"), rows)
        + "\n(regret includes the luck of the noise; expected regret is what the agent's choices cost)"
        + f"\n\ntheorem: radius {theory.radius:.3g}, log covering number {theory.log_covering:.3g} (bound), "
        + f"eluder dimension {theory.eluder_counted} (counted), bound's shape {theory.bound_shape:.3g}"
    )


def _spreads(result: Learning) -> str:
    header = (
        "agent",
        "expected regret",
        "median",
        "worst",
        "regret",
        "bound's shape",
        "coverage",
        "re-plans",
    )
    rows = [
        (
            name,
            _mean(agent.expected_regret),
            f"{agent.expected_regret.median:.4g}",
            f"{agent.expected_regret.worst:.4g}",
            _mean(agent.regret),
            f"{statistics.median(run.theory.bound_shape for run in agent.runs):.3g}",
            f"{agent.coverage:.0%}",
            f"{agent.replans:.1f}",
        )
        for name, agent in result.agents.items()
    ]
    return table(header, rows) + "\n(± is the standard error of the mean)"


def _mean(spread: Spread) -> str:
    return f"{spread.mean:.4g}" + ("" if spread.standard_error is None else f" ± {spread.standard_error:.2g}")
