"""Agents against each other: run by run, across the truths, and along a sweep."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ofusym.experiments.differences import paired_runs
from ofusym.experiments.report.charts import band, featured
from ofusym.experiments.report.style import FAINT, INK, Panel, colours, label, legend, panels, plain, tame
from ofusym.experiments.results import ORACLE, Findings, Mean
from ofusym.figures import Figure

SHOWN_TRUTHS = 8
_DECADE = 10  # values that span this factor get a logarithmic axis
_MOST_DOTS = 1000  # for one agent in one panel; each takes a line of the page


def rivals(result: Findings) -> list[str]:
    """Those that share several runs with the featured agent."""
    name = featured(result)
    return [d.against for d in result.differences if d.agent == name and d.against != ORACLE and d.runs > 1]


def draw_differences(figure: Figure, result: Findings) -> None:
    figure.set_figheight(3.7)
    name, palette, handles = featured(result), colours(result.agents), {}
    over_time, by_run = panels(figure, 2, 2)
    regrets: list[float] = []
    for other in rivals(result):
        both = paired_runs(result.agents[name], result.agents[other])
        if pairs := [(own, theirs) for own, theirs in both if not (own.failure or theirs.failure)]:
            curves = tame([[run.curve.expected_regret for run in pair] for pair in pairs])
            gaps = curves[:, 0] - curves[:, 1]
            handles[f"{name} − {other}"] = band(over_time, pairs[0][0].curve.times, gaps, palette[other])
            _dots(by_run, curves[:, 1, -1], curves[:, 0, -1], palette[other])
            regrets += curves[:, :, -1].flat
    over_time.axhline(0, color=FAINT, linewidth=1)
    over_time.margins(x=0)
    label(over_time, "Difference in expected regret, mean ± 2 s.e.", "time")
    by_run.set(xscale=_scale(regrets), yscale=_scale(regrets))
    ends = min(by_run.get_xlim()[0], by_run.get_ylim()[0]), max(by_run.get_xlim()[1], by_run.get_ylim()[1])
    by_run.plot(ends, ends, color=INK, linestyle="--", linewidth=1)
    by_run.set(xlim=ends, ylim=ends)
    by_run.minorticks_off()
    label(by_run, "Expected regret of each run", "the other agent", plain(name))
    legend(figure, handles)


def draw_truths(figure: Figure, result: Findings) -> None:
    names, handles = list(result.truth)[:SHOWN_TRUTHS], {}
    figure.set_figheight(0.6 + 2.4 * math.ceil(len(names) / 4))
    shown = {name: agent for name, agent in result.agents.items() if name != ORACLE} or result.agents
    finite = {name: [run for run in agent.runs if not run.failure] for name, agent in shown.items()}
    regrets = {name: tame([run.expected_regret for run in runs]) for name, runs in finite.items()}
    for panel, parameter in zip(panels(figure, len(names), 4, sharey=True), names, strict=True):
        for name, runs in finite.items():
            truths = np.array([run.truth[parameter] for run in runs])
            handles[name] = _dots(panel, truths, regrets[name], colours(result.agents)[name])
        panel.set_yscale(_scale(np.concatenate(list(regrets.values()))))
        panel.minorticks_off()
        is_first = panel.get_subplotspec().is_first_col()
        label(panel, x=f"true {plain(parameter)}", y="expected regret" if is_first else "")
    legend(figure, handles)


def draw_sweep(figure: Figure, name: str, results: Mapping[float, Findings]) -> None:
    figure.set_figheight(3.7)
    ordered = {value: results[value] for value in sorted(results) if results[value].agents}
    palette = colours(dict.fromkeys(agent for result in ordered.values() for agent in result.agents))
    first, handles = featured(next(iter(ordered.values()))), {}
    means: dict[str, dict[float, Mean]] = {}
    gaps: dict[str, dict[float, Mean]] = {}
    for value, result in ordered.items():
        for agent, own in result.agents.items():
            means.setdefault(agent, {})[value] = own.expected_regret
        for difference in result.differences:
            if difference.agent == first and difference.against != ORACLE:
                gaps.setdefault(difference.against, {})[value] = difference.expected_regret
    found = panels(figure, 2 if gaps else 1, 2)
    for agent, own_means in means.items():
        handles[agent] = _bars(found[0], own_means, palette[agent])
    if ORACLE not in means:  # whose regret is rounding error
        found[0].set_yscale(_scale([mean.mean for own in means.values() for mean in own.values()]))
    label(found[0], "Expected regret, mean ± 2 s.e.", plain(name))
    if gaps:
        for agent, own_gaps in gaps.items():
            _bars(found[1], own_gaps, palette[agent])
        found[1].axhline(0, color=FAINT, linewidth=1)
        label(found[1], f"{plain(first)} less each other agent, mean ± 2 s.e.", plain(name))
    for panel in found:
        panel.set_xscale(_scale(list(ordered)))
        if len(ordered) <= 8:
            panel.set_xticks(list(ordered), [f"{value:.3g}" for value in ordered])
        panel.minorticks_off()
    legend(figure, handles)


def _scale(values: Sequence[float] | np.ndarray) -> str:
    finite = np.asarray(values)[np.isfinite(values)]
    return "log" if finite.size and 0 < _DECADE * finite.min() <= finite.max() else "linear"


def _dots(panel: Panel, x: np.ndarray, y: np.ndarray, colour: str) -> Any:
    style = {"color": colour, "alpha": 0.55, "markersize": 6, "markeredgewidth": 0}
    return panel.plot(x[:_MOST_DOTS], y[:_MOST_DOTS], ".", **style)[0]


def _bars(panel: Panel, means: Mapping[float, Mean], colour: str) -> Any:
    """A value at which a run diverged leaves a gap."""
    heights = tame([own.mean if math.isfinite(own.mean) else np.nan for own in means.values()])
    reach = tame([2 * (own.standard_error or 0.0) for own in means.values()])
    return panel.errorbar(list(means), heights, reach, color=colour, marker="o", ms=4, lw=1.4, capsize=2)[0]
