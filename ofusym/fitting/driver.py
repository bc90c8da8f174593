"""`fit`: read the log, minimise L, draw the intervals, then test the residuals."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place
from ofusym.estimation.history import history_for
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT
from ofusym.estimation.optimise.reweighting import find_optimum
from ofusym.estimation.optimise.search import THOROUGH, spread_over
from ofusym.figures import figure_file
from ofusym.files import PathLike
from ofusym.fitting.diagnostics import coarseness, identifiability, misfit
from ofusym.fitting.diagnostics.residuals import Residuals, residuals
from ofusym.fitting.intervals.methods import quantify
from ofusym.fitting.plot import draw_fit
from ofusym.fitting.report import Fit
from ofusym.language import Model
from ofusym.logs import Log, read_log
from ofusym.results import ByName

_TRIED_POINTS = 32
# Slight, so that a range for the noise that is far too generous does no harm.
_NOISE_MARGIN = 1e-11
# A noise-free equation that holds exactly is taken to fix its parameters to this share of their
# ranges. Any finer, and rounding would swamp the directions that it leaves open.
_RESOLUTION = 1e-6


def fit(
    model: Model,
    log: Any,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    delta: float = 0.05,
    plot: PathLike | None = None,
) -> Fit:
    """Estimate the parameters by maximum likelihood, each with an interval of level 1 - delta.

    `log` is a CSV file, a data frame or a mapping of columns. `time` names its time column,
    `column` maps the model's names to its own, and `time_unit` is needed when the times are dates.
    """
    delta, system = options.positive("delta", delta, below=1), compile_model(model)
    is_fitted = identifiability.in_dynamics(system)
    if not is_fitted.any():
        cure = "declare what is unknown, and use it in an equation: param k in [0, 10]"
        raise ModelError("no equation has a parameter to fit", Place(system.file), cure)
    with figure_file(plot) as figure:
        data = read_log(system, log, time, column, time_unit)
        result, equations = _fit(Likelihood(system, noise_margin=_NOISE_MARGIN), data, delta, is_fitted)
        if figure:
            draw_fit(figure, system, data.records, result, equations)
    return result


def _fit(
    likelihood: Likelihood, log: Log, delta: float, is_fitted: np.ndarray
) -> tuple[Fit, list[Residuals]]:
    history, start = history_for(likelihood, log.records.table), (likelihood.low + likelihood.high) / 2
    if not np.isfinite(history.sums_at(start)).all():
        log, start = _where_defined(likelihood, log, start)
        history = history_for(likelihood, log.records.table)
    resolution = _RESOLUTION * np.sqrt(history.sums_at(start)[1:, COUNT].max(initial=1.0))
    optimum = find_optimum(history, [start], resolution, THOROUGH, np.random.default_rng(0))
    optimum, ends, methods, rise = quantify(optimum, log.records.size, delta, is_fitted)
    equations = residuals(likelihood, log.records, optimum.best.theta)
    converged = optimum.best.converged and optimum.is_settled
    faults = [*misfit.faults(likelihood, log, equations), *identifiability.beyond_range(optimum)]
    faults += coarseness.too_coarse(optimum, log.records)
    if rise == np.inf:
        faults.append("the log is too short to estimate the noise")
    if not converged:
        faults.append("the search for the best fit did not converge")
    warnings = (
        *log.warnings,
        *(f"the intervals are not valid, because {fault}" for fault in faults),
        *misfit.remarks(likelihood, log, equations),
        *identifiability.on_bounds(optimum, is_fitted),
        *identifiability.left_open(optimum, ends, is_fitted),
        *identifiability.rivals(optimum, rise),
        *identifiability.unused(likelihood.system, is_fitted),
    )
    names = likelihood.system.parameters.names
    estimate, low, high = (_to_bounds(likelihood, values) for values in (optimum.best.theta, *ends.T))
    result = Fit(
        estimate=ByName(zip(names, np.where(is_fitted, estimate, np.nan).tolist(), strict=True)),
        interval=ByName(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True)),
        method=ByName(zip(names, methods, strict=True)),
        intervals_valid=not faults,
        delta=delta,
        converged=converged,
        transitions=log.records.size,
        dropped=log.dropped,
        residuals=ByName({equation.name: misfit.summary(equation) for equation in equations}),
        warnings=warnings,
    )
    return result, equations


def _to_bounds(likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """The search keeps parameters of the noise a hair inside their ranges."""
    box = likelihood.system.parameters
    return np.where(theta <= likelihood.low, box.low, np.where(theta >= likelihood.high, box.high, theta))


def _where_defined(likelihood: Likelihood, log: Log, start: np.ndarray) -> tuple[Log, np.ndarray]:
    """A start with a finite loss. Records are dropped only if no start suits them all."""
    table, low, high = log.records.table, likelihood.low, likelihood.high
    ends = np.where(np.eye(len(low), dtype=bool), np.array([low, high])[:, None], start).reshape(-1, len(low))
    points = np.vstack(
        [start, spread_over(low, high, _TRIED_POINTS, np.random.default_rng(0)), low, high, ends]
    )
    is_kept = np.zeros(table.shape[1], bool)
    for point in points[: 4 * _TRIED_POINTS]:
        errors, variances = likelihood.steps.residuals(table, point, likelihood.stride)
        with np.errstate(all="ignore"):
            is_defined = np.isfinite(errors**2 / np.where(variances == 0, 1, variances) + variances).all(
                axis=0
            )
        if is_defined.sum() > is_kept.sum():
            start, is_kept = point, is_defined
        if is_kept.all():
            break
    kept, first = log.records.take(is_kept), int(is_kept.argmin())
    if not kept.size or not np.isfinite(likelihood.sums(kept.table, start[None])).all():
        cure = "look for a division by zero, an overflow, or a log or root of a negative number"
        raise log.origin.error(int(log.rows[first]), "the model is undefined on this log", cure)
    if lost := table.shape[1] - kept.size:
        warning = f"dropped {lost:,} transition{'s' * (lost > 1)} where the model is undefined"
        warning += f", first at {log.row(first)}"
        log = replace(
            log,
            records=kept,
            rows=log.rows[is_kept],
            dropped=log.dropped + lost,
            warnings=(*log.warnings, warning),
        )
    return log, start
