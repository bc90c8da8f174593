"""`fit`: read the log, minimise L, draw the intervals, then test the residuals."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place
from ofusym.estimation.diagnostics import misfit
from ofusym.estimation.diagnostics.residuals import Residuals, residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.figures import figure_file
from ofusym.files import PathLike
from ofusym.fitting.diagnostics import coarseness, identifiability, remarks
from ofusym.fitting.intervals.methods import quantify
from ofusym.fitting.optimum import Fitted, best_fit
from ofusym.fitting.plot import draw_fit
from ofusym.fitting.report import Fit
from ofusym.language import Model
from ofusym.logs import read_log
from ofusym.results import ByName

# Slight, so that a range for the noise that is far too generous does no harm.
_NOISE_MARGIN = 1e-11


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
    model.refuse("fit", "hidden", "sensor", "input")
    delta, system = options.positive("delta", delta, below=1), compile_model(model)
    is_fitted = identifiability.in_dynamics(system)
    if not is_fitted.any():
        cure = "declare what is unknown, and use it in an equation: param k in [0, 10]"
        raise ModelError("no equation has a parameter to fit", Place(system.file), cure)
    with figure_file(plot) as figure:
        data = read_log(system, log, time, column, time_unit)
        fitted = best_fit(Likelihood(system, noise_margin=_NOISE_MARGIN), data)
        result, equations = _report(fitted, delta, is_fitted)
        if figure:
            draw_fit(figure, system, fitted.log.records, result, equations)
    return result


def _report(fitted: Fitted, delta: float, is_fitted: np.ndarray) -> tuple[Fit, list[Residuals]]:
    log, optimum, equations = fitted
    likelihood, theta = optimum.loss.likelihood, optimum.best.theta
    optimum, ends, methods, rise = quantify(optimum, log.records.size, delta, is_fitted)
    if optimum.best.theta is not theta:
        equations = residuals(likelihood, log.records, optimum.best.theta)
    converged = optimum.best.converged and optimum.is_settled
    faults = [*misfit.faults(likelihood, log.records, equations), *identifiability.beyond_range(optimum)]
    faults += coarseness.too_coarse(optimum, log.records)
    if rise == np.inf:
        faults.append("the log is too short to estimate the noise")
    if not converged:
        faults.append("the search for the best fit did not converge")
    warnings = (
        *log.warnings,
        *(f"the intervals are not valid, because {fault}" for fault in faults),
        *remarks.remarks(likelihood, log, equations),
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
        residuals=ByName({equation.name: remarks.summary(equation) for equation in equations}),
        warnings=warnings,
    )
    return result, equations


def _to_bounds(likelihood: Likelihood, theta: np.ndarray) -> np.ndarray:
    """The search keeps parameters of the noise a hair inside their ranges."""
    box = likelihood.system.parameters
    return np.where(theta <= likelihood.low, box.low, np.where(theta >= likelihood.high, box.high, theta))
