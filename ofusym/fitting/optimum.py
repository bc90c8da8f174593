"""The least value of L in the box, on the transitions that are defined and can be believed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ofusym.estimation.diagnostics.residuals import Residuals, residuals
from ofusym.estimation.history import history_for
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.channel import COUNT
from ofusym.estimation.optimise.reweighting import Optimum, find_optimum
from ofusym.estimation.optimise.search import THOROUGH, spread_over
from ofusym.estimation.shear import shear_for
from ofusym.fitting.diagnostics.false_readings import MOST_SCREENINGS, named, unbelievable, with_sequels
from ofusym.logs import Log
from ofusym.results import counted

# Slight, so that a range for the noise that is far too generous does no harm.
NOISE_MARGIN = 1e-11
_TRIED_POINTS = 32
# A noise-free equation that holds exactly is taken to fix its parameters to this share of their
# ranges. Any finer, and rounding would swamp the directions that it leaves open.
_RESOLUTION = 1e-6
# In a curved valley, a shear suits only the fit that it was made at.
_MOST_SHEARINGS = 5


class Fitted(NamedTuple):
    log: Log
    optimum: Optimum
    equations: list[Residuals]


def unscreened_fit(likelihood: Likelihood, log: Log) -> Fitted:
    return _fitted(likelihood, log, (likelihood.low + likelihood.high) / 2)


def best_fit(likelihood: Likelihood, log: Log) -> Fitted:
    whole = fitted = unscreened_fit(likelihood, log)
    log, equations, suspects = whole.log, whole.equations, np.empty(0, int)
    for _ in range(MOST_SCREENINGS):
        before, suspects = suspects, unbelievable(log, equations, not likelihood.is_in_noise.any())
        if np.array_equal(before, suspects):
            break
        if not len(suspects):
            return whole
        is_lost = with_sequels(log, suspects)
        # A transition is named by the row that it ends on, which holds the reading.
        firsts = np.flatnonzero(is_lost & ~np.append(False, is_lost[:-1]))
        reason = f"at {named(log, log.rows[firsts] + 1)}"
        fitted = _fitted(likelihood, _without(log, is_lost, reason), fitted.optimum.best.theta)
        equations = residuals(likelihood, log.records, fitted.optimum.best.theta)
    return fitted


def _fitted(likelihood: Likelihood, log: Log, start: np.ndarray, shearings: int = _MOST_SHEARINGS) -> Fitted:
    history = history_for(likelihood, log.records.table)
    if not np.isfinite(history.sums_at(start)).all():
        log, start = _where_defined(likelihood, log, start)
        history = history_for(likelihood, log.records.table)
    resolution = _RESOLUTION * np.sqrt(history.sums_at(start)[1:, COUNT].max(initial=1.0))
    optimum = find_optimum(history, [start], resolution, THOROUGH, np.random.default_rng(0))
    shear = shear_for(optimum.best.at.information, likelihood.high - likelihood.low)
    if (
        shearings
        and not (likelihood.shear and optimum.best.is_near(start, 1.0))
        and likelihood.shear_as(shear)
    ):
        return _fitted(likelihood, log, optimum.best.theta, shearings - 1)
    return Fitted(log, optimum, residuals(likelihood, log.records, optimum.best.theta))


def _without(log: Log, is_lost: np.ndarray, reason: str) -> Log:
    lost = int(is_lost.sum())
    warnings = (*log.warnings, f"dropped {counted(lost, 'transition')} {reason}")
    return replace(
        log,
        records=log.records.take(~is_lost),
        rows=log.rows[~is_lost],
        dropped=log.dropped + lost,
        warnings=warnings,
    )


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
    may_drop = kept.size and (is_kept.all() or not likelihood.has_memory)
    if not may_drop or not np.isfinite(likelihood.sums(kept.table, start[None])).all():
        cure = "look for a division by zero, an overflow, or a log or root of a negative number"
        if likelihood.outcomes:
            cure = "look for an event whose rate is zero or negative, or a draw that is missing or impossible"
        raise log.origin.error(int(log.rows[first]), "the model is undefined on this log", cure)
    if not is_kept.all():
        log = _without(log, ~is_kept, f"where the model is undefined, first at {log.row(first)}")
    return log, start
