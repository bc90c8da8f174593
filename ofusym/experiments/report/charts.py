"""Regret, intervals and trajectories. Each function sets the height of its figure."""

import math
from typing import Any

import numpy as np

from ofusym.experiments.report.style import FAINT, INK, Panel, colours, label, legend, panels, plain, tame
from ofusym.experiments.results import ORACLE, AgentResult, Findings, Trial
from ofusym.figures import Figure

SHOWN_PARAMETERS, SHOWN_STATES, SHOWN_ACTIONS = 24, 4, 3
_SHAPE = "theorem's shape"


def featured(result: Findings) -> str:
    """The agent that is shown where there is room for only one."""
    return next((name for name in result.agents if name != ORACLE), ORACLE)


def draw_overview(figure: Figure, result: Findings) -> None:
    names = list(result.truth)[:4]
    figure.set_figheight(5.8 if names else 3.4)
    rows: Any = figure.subfigures(2, height_ratios=(1.25, 1)) if names else [figure]
    linear, logarithmic = panels(rows[0], 2, 2)
    legend(rows[0], _means(linear, result, "expected_regret") | _medians(logarithmic, result))
    if names:
        name = featured(result)
        handles = _intervals(panels(rows[1], len(names), 4), result, [name])
        level = f"{100 * (1 - result.delta):g}%"
        legend(rows[1], {f"{name}: estimate, {level} interval": handles[name], "truth": handles["truth"]})


def draw_regret(figure: Figure, result: Findings) -> None:
    figure.set_figheight(3.5)
    expected, realised, logarithmic = panels(figure, 3, 3)
    _means(realised, result, "regret")
    legend(figure, _means(expected, result, "expected_regret") | _medians(logarithmic, result))


def _curves(agent: AgentResult, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Runs that diverged are left out, unless all did."""
    runs = [run for run in agent.runs if not run.failure] or agent.runs
    return runs[0].curve.times, tame([getattr(run.curve, kind) for run in runs])


def band(panel: Panel, times: np.ndarray, curves: np.ndarray, colour: str, floor: float = -np.inf) -> Any:
    """The mean of the curves, within two standard errors. Returns its line."""
    mean = curves.mean(axis=0)
    if len(curves) > 1:
        reach = 2 * curves.std(axis=0, ddof=1) / math.sqrt(len(curves))
        low = np.maximum(mean - reach, floor)
        panel.fill_between(times, low, mean + reach, color=colour, alpha=0.16, linewidth=0)
    return panel.plot(times, mean, color=colour, linewidth=1.6)[0]


def _means(panel: Panel, result: Findings, kind: str) -> dict[str, Any]:
    handles, has_band = {}, False
    floor = 0 if kind == "expected_regret" and not result.paired else -np.inf
    for name, colour in colours(result.agents).items():
        times, curves = _curves(result.agents[name], kind)
        handles[name], has_band = band(panel, times, curves, colour, floor), has_band or len(curves) > 1
    title = "Expected regret" if kind == "expected_regret" else "Realised regret"
    label(panel, f"{title}, mean ± 2 s.e." if has_band else title, "time")
    panel.locator_params(axis="x", nbins=4)
    panel.margins(x=0)
    return handles


def _medians(panel: Panel, result: Findings) -> dict[str, Any]:
    agent = result.agents[featured(result)]
    first = result.horizon / max(2, min(agent.runs[0].events / 3, 1e5))
    ends = []
    for name, colour in colours(result.agents).items():
        times, curves = _curves(result.agents[name], "expected_regret")
        shown = times >= first
        low, middle, high = np.quantile(curves[:, shown], [0.1, 0.5, 0.9], axis=0)
        # The oracle's regret is rounding error, which would stretch the axis over many empty decades.
        if name != ORACLE and (middle > 0).any():
            panel.plot(times[shown], np.where(middle > 0, middle, np.nan), color=colour, linewidth=1.6)
            panel.fill_between(times[shown], low, high, where=low > 0, color=colour, alpha=0.16, linewidth=0)
            ends.append(np.nanmax(middle))
    times = np.geomspace(first, result.horizon)
    shape = tame(np.median([_shape(run, times, result) for run in agent.runs], axis=0))
    handles = {}
    if (shape > 0).all():
        [handles[_SHAPE]] = panel.plot(times, shape, color=INK, linestyle="--", linewidth=1.1)
    panel.set(xscale="log", xlim=(first, result.horizon))
    if ends or handles:
        panel.set_yscale("log")
        panel.set_ylim(bottom=max(panel.get_ylim()[0], 1e-3 * min(ends, default=0)))
    panel.minorticks_off()
    label(panel, "Expected regret, median, 10–90%" if len(agent.runs) > 1 else "Expected regret", "time")
    return handles


def _shape(run: Trial, times: np.ndarray, result: Findings) -> np.ndarray:
    """With the dimension and the covering number held at their final values."""
    complexity = run.theory.eluder_counted * run.theory.log_covering if run.theory else 0.0
    return np.sqrt(complexity * times * np.maximum(1, np.log(times / result.delta)))


def draw_intervals(figure: Figure, result: Findings) -> None:
    count = min(len(result.truth), SHOWN_PARAMETERS)
    columns = 6 if count > 16 else 3 if count in (5, 6, 9) else 4
    rows = math.ceil(count / columns)
    figure.set_figheight(2.9 if rows == 1 else 0.5 + 1.75 * rows)
    others = [name for name in result.agents if name not in (ORACLE, featured(result))]
    legend(figure, _intervals(panels(figure, count, columns), result, [featured(result), *others]))


def _intervals(found: list[Panel], result: Findings, agents: list[str]) -> dict[str, Any]:
    """The first agent's interval and estimate, and the ends of the others' intervals."""
    handles: dict[str, Any] = {}
    truths = result.agents[agents[0]].runs[0].truth
    for index, (panel, (parameter, truth)) in enumerate(zip(found, truths.items(), strict=False)):
        for name in agents:
            run, colour = result.agents[name].runs[0], colours(result.agents)[name]
            episodes = run.episodes
            # A logarithmic axis has no zero, so the first episode is drawn from half an event on.
            times = np.maximum(episodes.times, result.horizon / max(1, run.events) / 2)
            ends = episodes.lows[:, index], episodes.highs[:, index]
            if name == agents[0]:
                area = panel.fill_between(times, *ends, step="post", color=colour, alpha=0.2, linewidth=0)
                [line] = panel.step(times, episodes.estimates[:, index], where="post", color=colour, lw=1.4)
                handles[name] = area, line
            else:
                handles[name] = panel.step(times, np.transpose(ends), where="post", color=colour, lw=0.7)[0]
        handles["truth"] = panel.axhline(truth, color=INK, linestyle=":", linewidth=1.2)
        panel.set_xscale("log")
        panel.locator_params(axis="x", numticks=4)
        panel.minorticks_off()
        panel.margins(x=0)
        label(panel, plain(parameter), "time" if panel.get_subplotspec().is_last_row() else "")
    return handles


def draw_trajectory(figure: Figure, result: Findings) -> None:
    name = featured(result)
    run, colour = result.agents[name].runs[0], colours(result.agents)[name]
    assert run.trajectory is not None
    series = run.trajectory.series(result.model.states[:SHOWN_STATES], result.model.actions[:SHOWN_ACTIONS])
    figure.set_figheight(0.6 + 1.05 * len(series))
    found = panels(figure, len(series), 1, sharex=True)
    for panel, (title, values) in zip(found, series, strict=True):
        panel.plot(run.trajectory.times, tame(values), color=colour, linewidth=0.45)
        panel.margins(x=0)
        label(panel, y=plain(title))
    top, replans = found[0], run.episodes.times[:-1]
    edge = top.get_xaxis_transform()
    top.plot(replans, np.ones_like(replans), "v", color=FAINT, markersize=4, transform=edge, clip_on=False)
    found[-1].axhline(run.gain, color=INK, linestyle=":", linewidth=1.2)
    found[-1].set_xlabel("time", fontsize=9)
    figure.align_ylabels()
