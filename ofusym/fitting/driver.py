"""`fit`: read the log, minimise L, draw the intervals, then test the residuals."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ofusym import options
from ofusym.codegen import compile_model
from ofusym.errors import ModelError, Place
from ofusym.estimation.diagnostics import misfit
from ofusym.estimation.diagnostics.residuals import residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT, LOSS
from ofusym.figures import figure_file
from ofusym.files import PathLike, replacing, require_distinct
from ofusym.fitting import outcomes
from ofusym.fitting.diagnostics import coarseness, identifiability, remarks
from ofusym.fitting.diagnostics.suggestions import suggestions
from ofusym.fitting.filtered import optimum as filtered
from ofusym.fitting.filtered.bias import filter_faults
from ofusym.fitting.filtered.screening import jumps
from ofusym.fitting.filtered.smoothing import smoothed
from ofusym.fitting.intervals.methods import quantify
from ofusym.fitting.optimum import NOISE_MARGIN, Fitted, best_fit
from ofusym.fitting.plot import draw_fit
from ofusym.fitting.report import Fit
from ofusym.fitting.validation import predictions
from ofusym.language import Model
from ofusym.logs import read_log
from ofusym.results import ByName
from ofusym.runtime.system import System

CRITERIA = "likelihood", "simulation"


def fit(
    model: Model,
    log: Any,
    time: str | None = None,
    column: Mapping[str, str] | None = None,
    time_unit: str | None = None,
    delta: float = 0.05,
    plot: PathLike | None = None,
    validate: Any = None,
    criterion: str = "likelihood",
    out: PathLike | None = None,
) -> Fit:
    """Estimate the parameters, each with an interval of level 1 - delta.

    `log` is a CSV file, a data frame or a mapping of columns. `time` names its time column,
    `column` maps the model's names to its own, and `time_unit` is needed when the times are dates.
    The "simulation" `criterion` minimises the error of a free run. `validate` is another log to predict,
    and `out` a CSV file for the smoothed hidden states.
    """
    delta, system = options.positive("delta", delta, below=1), compile_model(model)
    options.one_of("criterion", criterion, CRITERIA)
    if system.outcomes:
        outcomes.require_supported(
            system, validate=validate is not None, criterion=criterion != "likelihood", out=out
        )
    is_fitted = _require_parameters(system, criterion)
    if out is not None and not system.states.hidden:
        raise ModelError("the model has no hidden state to write", Place(system.file), "leave out --out")
    for given in (log, validate):
        require_distinct(
            log=given if isinstance(given, str | os.PathLike) else None, output=out, picture=plot
        )
    read = partial(read_log, system, time=time, column=column, time_unit=time_unit)
    with figure_file(plot) as figure, nullcontext() if out is None else replacing(out) as table:
        data = read(log, as_series=criterion == "simulation")
        other = None if validate is None else read(validate, as_series=True)
        if system.outcomes:
            fitted = outcomes.best_fit(system, data)
        elif criterion == "simulation" or system.is_filtered:
            fitted = filtered.best_fit(
                filtered.likelihood_for(system, criterion == "simulation"), data, is_fitted
            )
        else:
            fitted = best_fit(Likelihood(system, noise_margin=NOISE_MARGIN), data)
        result, fitted, theta = _report(model, fitted, delta, is_fitted)
        predicted = predictions(system, other, theta) if other else []
        if other:
            notes = (f"in the log for validation, {warning}" for warning in other.warnings)
            errors = ByName({own.name: own.errors for own in predicted})
            result = replace(result, validation=errors, warnings=(*result.warnings, *notes))
        is_smoothed = system.states.hidden and (figure or table) and not system.outcomes
        states = smoothed(system, fitted.log, theta, delta) if is_smoothed else None
        if table and states:
            states.write(table)
        if figure:
            draw_fit(figure, system, fitted, result, states, predicted)
    return result


def _require_parameters(system: System, criterion: str) -> np.ndarray:
    """Those that the criterion depends on."""
    noises = ("noise", "reading_noise", "start_noise") if criterion == "likelihood" else ()
    is_fitted = system.parameters_in("drift", "reading", "start", "law", "rate", "jump", *noises)
    if not is_fitted.any():
        cure = "declare what is unknown, and use it in an equation: param k in [0, 10]"
        outside = "" if noises else " outside its noise"
        raise ModelError(f"no equation has a parameter to fit{outside}", Place(system.file), cure)
    if system.visible.inputs.start == 0 and not system.outcomes:
        cure = "add a line such as: sensor y ~ normal(x, 0.1)"
        raise ModelError("the model has no sensor, and no state that is seen", Place(system.file), cure)
    return is_fitted


def _report(
    model: Model, fitted: Fitted, delta: float, is_fitted: np.ndarray
) -> tuple[Fit, Fitted, np.ndarray]:
    """Also the fit after any better point that the intervals met, and theta, with no NaN."""
    log, optimum, equations = fitted
    likelihood, before = optimum.loss.likelihood, optimum.best.theta
    system, is_free_run = likelihood.system, bool(likelihood.innovations and likelihood.steps.is_free)
    size = sum(own.count for own in equations) if likelihood.innovations else log.records.size
    optimum, ends, methods, rise = quantify(optimum, size, delta, is_fitted)
    if optimum.best.theta is not before:
        equations = residuals(likelihood, log.records, optimum.best.theta)
    fitted = scored = Fitted(log, optimum, equations)
    theta, low, high = (_to_bounds(likelihood, values) for values in (optimum.best.theta, *ends.T))
    is_estimated = is_fitted | system.parameters_in("noise", "reading_noise", "start_noise")
    if is_free_run:
        scored = filtered.with_noise_fitted(fitted, is_estimated & ~is_fitted)
        theta = _to_bounds(scored.optimum.loss.likelihood, scored.optimum.best.theta)
    converged = optimum.best.converged and optimum.is_settled
    faults = list(_faults(fitted, is_free_run))
    if rise == np.inf:
        faults.append("the log is too short to estimate the noise")
    if not converged:
        faults.append("the search for the best fit did not converge")
    warnings = (
        *log.warnings,
        *(f"the intervals are not valid, because {fault}" for fault in faults),
        *(
            suggestions(model, system, log.records, equations)
            if faults and not (is_free_run or system.outcomes)
            else ()
        ),
        *remarks.remarks(likelihood, log, equations),
        *identifiability.on_bounds(optimum, is_fitted),
        *identifiability.left_open(optimum, high - low, is_fitted),
        *identifiability.rivals(optimum, rise),
        *identifiability.unused(system, is_estimated),
    )
    names = system.parameters.names
    result = Fit(
        estimate=ByName(zip(names, np.where(is_estimated, theta, np.nan).tolist(), strict=True)),
        interval=ByName(zip(names, zip(low.tolist(), high.tolist(), strict=True), strict=True)),
        method=ByName(zip(names, methods, strict=True)),
        intervals_valid=not faults,
        delta=delta,
        criterion=CRITERIA[is_free_run],
        log_likelihood=_log_likelihood(scored),
        converged=converged,
        transitions=log.records.size,
        dropped=log.dropped,
        residuals=ByName({equation.name: remarks.summary(equation) for equation in equations}),
        validation=None,
        warnings=warnings,
    )
    return result, fitted, theta


def _faults(fitted: Fitted, is_free_run: bool) -> Iterator[str]:
    log, optimum, equations = fitted
    likelihood = optimum.loss.likelihood
    misfits = list(misfit.faults(likelihood, log.records, equations))
    if is_free_run and misfits:
        misfits = ["the errors of the free run are not independent noise, as they seldom are in a real plant"]
    yield from misfits
    yield from identifiability.beyond_range(optimum)
    if likelihood.outcomes:
        yield from outcomes.unexplained_moves(
            likelihood.system, log, _to_bounds(likelihood, optimum.best.theta)
        )
    elif not likelihood.innovations:
        yield from coarseness.too_coarse(optimum, log.records)
    elif not is_free_run:
        yield from jumps(log, equations)
        yield from filter_faults(optimum, log.records)


def _log_likelihood(fitted: Fitted) -> float:
    """With the constants that the loss leaves out."""
    _, optimum, equations = fitted
    if optimum.loss.likelihood.innovations:
        terms = optimum.loss.sums(optimum.best.theta[None], slopes=False)[0, COUNT]
        return float(-optimum.best.at.loss - 0.5 * math.log(2 * math.pi) * terms) if terms else math.nan
    if not any(own.count for own in equations) and not optimum.loss.likelihood.outcomes:
        return math.nan
    loss = optimum.best.at.loss - optimum.weights[1:] @ optimum.exact_sums[:, LOSS]
    return -float(loss) - sum(own.left_out for own in equations)


def _to_bounds(likelihood: Likelihood, values: np.ndarray) -> np.ndarray:
    """From the likelihood's coordinates, in which the levels of noise keep a hair inside their ranges."""
    box, theta = likelihood.system.parameters, likelihood.coordinates.theta(values)
    return np.where(values <= likelihood.low, box.low, np.where(values >= likelihood.high, box.high, theta))
