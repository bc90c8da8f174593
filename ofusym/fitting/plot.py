"""The picture of a fit: the residuals of the first few equations, and each interval within its range."""

from typing import Any

import numpy as np

from ofusym.estimation.diagnostics.misfit import autocorrelation
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.figures import Figure
from ofusym.fitting.report import Fit
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

_EQUATIONS, _PARAMETERS, _POINTS, _LAGS = 4, 16, 4000, 20


def draw_fit(figure: Figure, system: System, records: Records, fit: Fit, equations: list[Residuals]) -> None:
    equations, shown = equations[:_EQUATIONS], min(len(fit.estimate), _PARAMETERS)
    heights = [2.2] * len(equations) + [0.6 + 0.25 * shown]
    figure.set_size_inches(11, sum(heights) + 0.4)
    grid = figure.add_gridspec(len(heights), 3, height_ratios=heights, width_ratios=(2, 2, 1))
    for row, residuals in enumerate(equations):
        _draw_equation([figure.add_subplot(grid[row, k]) for k in range(3)], records, residuals)
    _draw_intervals(figure.add_subplot(grid[-1, :]), system, fit, shown)


def _draw_equation(axes: list[Any], records: Records, residuals: Residuals) -> None:
    path, scatter, bars = axes
    size, scores = records.size, residuals.scores
    kept = np.union1d(np.arange(0, size, -(-size // _POINTS)), [scores.argmin(), scores.argmax()])
    seen = records.next_states[residuals.state, kept]
    path.plot(kept, seen, ".", markersize=2, label="logged")
    path.plot(kept, seen - residuals.errors[kept], linewidth=0.5, label="predicted one step ahead")
    path.set(xlabel="transition", ylabel=residuals.name)
    path.legend(fontsize="small")
    scatter.axhspan(-1.96, 1.96, color="0.9")
    scatter.plot(kept, scores[kept], ".", markersize=2)
    scatter.set(xlabel="transition", ylabel="residual / noise")
    lags = range(1, _LAGS + 1)
    bars.axhspan(-1.96 / np.sqrt(size), 1.96 / np.sqrt(size), color="0.9")
    bars.bar(lags, np.nan_to_num(autocorrelation(scores, lags)))
    bars.set(xlabel="lag", ylabel="correlation")


def _draw_intervals(axis: Any, system: System, fit: Fit, shown: int) -> None:
    box = system.parameters
    for j, name in enumerate(box.names[:shown]):
        values = np.array([*fit.interval[name], fit.estimate[name]])
        low, high, estimate = (values - box.low[j]) / (box.high[j] - box.low[j])
        axis.plot([low, high], [j, j], color="C0" if fit.intervals_valid else "C3", linewidth=3)
        axis.plot(estimate, j, "k|", markersize=10)
    axis.set_yticks(range(shown), [f"{name} = {fit.estimate[name]:.4g}" for name in box.names[:shown]])
    axis.set_xticks([0, 1], ["lower bound", "upper bound"])
    title = f"{100 * (1 - fit.delta):g}% intervals" + ("" if fit.intervals_valid else " (not valid)")
    axis.set(xlim=(-0.01, 1.01), ylim=(shown - 0.5, -0.5), title=title)
