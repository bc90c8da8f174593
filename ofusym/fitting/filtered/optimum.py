"""The best fit through a filter, on the readings that can be believed."""

from dataclasses import replace

import numpy as np

from ofusym.estimation.diagnostics.residuals import residuals
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.coordinates import SQUARE, Coordinates
from ofusym.estimation.likelihood.innovations import Innovations
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise import staged
from ofusym.estimation.optimise.reweighting import Optimum
from ofusym.estimation.optimise.staged import STAGED
from ofusym.fitting.diagnostics.false_readings import MOST_SCREENINGS
from ofusym.fitting.filtered.screening import distrusting_gaps, screened, without_false_firsts
from ofusym.fitting.filtered.starts import RECENTRINGS, SPREAD, origins
from ofusym.fitting.optimum import NOISE_MARGIN, Fitted
from ofusym.logs import Log
from ofusym.runtime.records import Records
from ofusym.runtime.system import System

# Deviations left to an unknown start once it has been found, for a linear filter: as good as diffuse.
_LINEAR_SPREAD = 1000.0
_LOST = 10.0  # a loss that rises so far is that of a filter which has been thrown off
_SMALL_VARIANCE = 1e-6  # of its upper end; the first guess is half way to it, in logs
# Of a reading's variance: a free run that is this close has only the integrator's error left.
_EXACT = 1e-14


def likelihood_for(system: System, is_free_run: bool = False) -> Likelihood:
    is_level = system.parameters_in("noise", "reading_noise", "start_noise")
    is_level &= ~system.parameters_in("drift", "reading", "start")
    coordinates = Coordinates.suiting(system.parameters, is_level)
    # If the errors of a free run are reading noise, a seen state's first reading has some too.
    innovations = Innovations(system, coordinates, is_free_run, frees_starts=is_free_run)
    return Likelihood(system, noise_margin=NOISE_MARGIN, innovations=innovations)


def best_fit(likelihood: Likelihood, log: Log, is_free: np.ndarray) -> Fitted:
    start, is_square = (likelihood.low + likelihood.high) / 2, likelihood.coordinates.kinds == SQUARE
    low, high = likelihood.low[is_square], likelihood.high[is_square]
    start[is_square] = np.sqrt(high * np.maximum(low, _SMALL_VARIANCE * high))
    log = without_false_firsts(log, likelihood.steps.filter.blind, likelihood.system.states.hidden.start)
    optimum = _optimum(likelihood, used := distrusting_gaps(log), [start], is_free)
    for _ in range(MOST_SCREENINGS):
        before, used = used, screened(optimum.loss.likelihood, log, optimum.best.theta)
        if used is before or np.array_equal(used.records.table, before.records.table, equal_nan=True):
            break
        optimum = _optimum(likelihood, used, [start, optimum.best.theta], is_free)
    return Fitted(used, optimum, residuals(optimum.loss.likelihood, used.records, optimum.best.theta))


def with_noise_fitted(free_run: Fitted, is_level: np.ndarray) -> Fitted:
    """The likeliest levels of noise, with the other parameters as the free run has them."""
    log, likelihood = free_run.log, likelihood_for(free_run.optimum.loss.likelihood.system)
    optimum = _optimum(likelihood, log, [free_run.optimum.best.theta], is_level)
    return Fitted(log, optimum, [])


def _optimum(likelihood: Likelihood, log: Log, known: list[np.ndarray], is_free: np.ndarray) -> Optimum:
    records, own = log.records, likelihood.steps.filter
    if likelihood.steps.is_free:
        likelihood = likelihood.with_settings(levels=first_levels(records, own.readings))
    loss = Loss.over(likelihood, Sample(records.table, (records.size,)), np.ones(1))
    if not (basins := staged.minima(loss, known, is_free)):
        assert log.moments
        trace = likelihood.steps.trace(records.table, known[0])
        row = log.moments.rows[np.isfinite(trace.means + trace.variances).all(axis=0).argmin()]
        cure = "look for a division by zero, an overflow, the log of a negative number, or a wrong start"
        raise log.origin.error(int(row), "the model is undefined on this log", cure)
    optimum = Optimum(loss, STAGED, tuple(basins), np.ones(1), np.empty((0, likelihood.width)), True)
    if likelihood.steps.is_free:
        optimum = _reweighed(optimum, is_free)
    for _ in range((1 if own.is_exact else RECENTRINGS) if len(own.unknown) else 0):
        before, optimum = optimum, _recentred(optimum, is_free)
        if optimum is before or optimum.best.is_near(before.best.theta, 0.01):
            break
    return _reweighed(optimum, is_free) if likelihood.steps.is_free and len(own.unknown) else optimum


def first_levels(records: Records, readings: int) -> np.ndarray:
    """A variance for the errors of a free run, before there is one: that of the changes from row to row."""
    changes = (np.diff(row[~np.isnan(row)]) for row in records.next_states[:readings])
    return np.array([np.mean(own**2) if own.any() else 1.0 for own in changes])


def _with_settings(optimum: Optimum, is_free: np.ndarray, **settings: np.ndarray) -> Optimum:
    loss = replace(optimum.loss, likelihood=optimum.loss.likelihood.with_settings(**settings))
    basins = staged.followed(loss, optimum.basins, is_free)
    return replace(optimum, loss=loss, basins=tuple(basins)) if basins else optimum


def _recentred(optimum: Optimum, is_free: np.ndarray) -> Optimum:
    """With each unknown start put where its run shows it to be, unless the filter then does worse."""
    innovations, sample = optimum.loss.likelihood.steps, optimum.loss.sample
    assert sample
    spread = _LINEAR_SPREAD if innovations.filter.is_exact else SPREAD
    found = _with_settings(
        optimum, is_free, origins=origins(innovations, sample.table, optimum.best.theta, spread)
    )
    is_worse = not innovations.is_free and found.best.at.loss > optimum.best.at.loss + _LOST
    return optimum if is_worse else found


def _reweighed(optimum: Optimum, is_free: np.ndarray) -> Optimum:
    """In a free run, each reading is weighed by its own mean squared error."""
    for _ in range(STAGED.reweighings):
        innovations, sample = optimum.loss.likelihood.steps, optimum.loss.sample
        assert sample
        trace = innovations.trace(sample.table, optimum.best.theta)
        levels = innovations.settings.levels.copy()
        for j, (scores, observed) in enumerate(zip(trace.scores, trace.observed, strict=True)):
            if np.isfinite(scores).any():
                levels[j] = max(levels[j] * np.nanmean(scores**2), _EXACT * np.nanvar(observed)) or 1.0
        if np.allclose(levels, innovations.settings.levels, rtol=STAGED.steadiness - 1, atol=0):
            return optimum
        optimum = _with_settings(optimum, is_free, levels=levels)
    return replace(optimum, is_settled=False)
