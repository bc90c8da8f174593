"""The picture of a fit: some residuals, hidden states and free runs, and each interval within its range."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ofusym.estimation.diagnostics.misfit import autocorrelation
from ofusym.estimation.diagnostics.residuals import Residuals
from ofusym.figures import Figure
from ofusym.fitting.filtered.smoothing import Smoothed
from ofusym.fitting.optimum import Fitted
from ofusym.fitting.report import Fit
from ofusym.fitting.validation import Prediction
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

_PANELS, _PARAMETERS, _POINTS, _LAGS = 4, 16, 4000, 20


def draw_fit(
    figure: Figure,
    system: System,
    fitted: Fitted,
    fit: Fit,
    states: Smoothed | None,
    predicted: list[Prediction],
) -> None:
    equations, shown = fitted.equations[:_PANELS], min(len(fit.estimate), _PARAMETERS)
    hidden, predicted = range(len(states.names[:_PANELS]) if states else 0), predicted[:_PANELS]
    heights = [2.2] * len(equations) + [1.8] * (len(hidden) + len(predicted)) + [0.6 + 0.25 * shown]
    figure.set_size_inches(11, sum(heights) + 0.4)
    grid = figure.add_gridspec(len(heights), 3, height_ratios=heights, width_ratios=(2, 2, 1))
    for row, residuals in enumerate(equations):
        _draw_equation(
            [figure.add_subplot(grid[row, k]) for k in range(3)], fitted.log.records, residuals, fit
        )
    wide = (figure.add_subplot(grid[row, :]) for row in range(len(equations), len(heights)))
    for i in hidden:
        assert states
        _draw_hidden(next(wide), states, i, fit.delta)
    for prediction in predicted:
        _draw_validation(next(wide), prediction)
    _draw_intervals(next(wide), system, fit, shown)


def _thinned(columns: np.ndarray) -> np.ndarray:
    return columns[:: 1 + len(columns) // _POINTS]


def _draw_hidden(axis: Any, states: Smoothed, i: int, delta: float) -> None:
    kept = _thinned(np.arange(states.means.shape[1]))
    label = f"{100 * (1 - delta):g}% band"
    axis.fill_between(kept, states.lows[i, kept], states.highs[i, kept], alpha=0.3, linewidth=0, label=label)
    axis.plot(kept, states.means[i, kept], linewidth=0.7, label="smoothed")
    axis.set(xlabel="row", ylabel=states.names[i])
    axis.legend(fontsize="small")


def _draw_validation(axis: Any, prediction: Prediction) -> None:
    kept = _thinned(np.flatnonzero(~np.isnan(prediction.logged)))
    axis.plot(kept, prediction.logged[kept], ".", markersize=2, label="logged")
    axis.plot(kept, prediction.free_run[kept].clip(-1e300, 1e300), linewidth=0.7, label="free run")
    axis.set(xlabel="row of the log for validation", ylabel=prediction.name)
    axis.legend(fontsize="small")


def _draw_equation(axes: list[Any], records: Records, residuals: Residuals, fit: Fit) -> None:
    (path, scatter, bars), scores, is_outcome = axes, residuals.scores, residuals.variances is not None
    read = np.flatnonzero(scores if is_outcome else ~np.isnan(records.next_states[residuals.state]))
    size, kept = max(1, len(read)), np.union1d(_thinned(read), [scores.argmin(), scores.argmax()])
    if is_outcome:
        path.axline((0, 0), slope=1, color="0.7", linewidth=0.7)
        normal = ndtri((np.arange(len(read)) + 0.5) / size)
        path.plot(_thinned(normal), _thinned(np.sort(scores[read])), ".", markersize=2)
        path.set(xlabel="normal quantile", ylabel=f"score of {residuals.name}")
    else:
        seen = records.next_states[residuals.state, kept]
        path.plot(kept, seen, ".", markersize=2, label="logged")
        label = "predicted one step ahead" if fit.criterion == "likelihood" else "free run"
        path.plot(kept, seen - residuals.errors[kept], linewidth=0.5, label=label)
        path.set(xlabel="transition", ylabel=residuals.name)
        path.legend(fontsize="small")
    scatter.axhspan(-1.96, 1.96, color="0.9")
    scatter.plot(kept, scores[kept], ".", markersize=2)
    scatter.set(xlabel="transition", ylabel="residual / noise")
    lags = range(1, _LAGS + 1)
    bars.axhspan(-1.96 / np.sqrt(size), 1.96 / np.sqrt(size), color="0.9")
    bars.bar(lags, np.nan_to_num(autocorrelation(scores[read], lags)))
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
