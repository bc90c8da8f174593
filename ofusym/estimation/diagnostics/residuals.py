"""Residuals as scores: if the model is right, they are independent and standard normal.

Near a wall, a score is the normal quantile of the observation's rank in its predicted law. A step
that ends on a clipping wall has a range of ranks, and one of them is drawn at random.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ofusym.estimation.diagnostics import ranks
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.likelihood.gaussian import GaussianSteps
from ofusym.estimation.likelihood.innovations import Innovations
from ofusym.estimation.likelihood.outcomes import Predicted
from ofusym.estimation.likelihood.steps import Equation
from ofusym.estimation.likelihood.walls import rank
from ofusym.runtime.records import Records
from ofusym.runtime.system import System
from ofusym.runtime.terms import EXACT
from ofusym.runtime.walls import CLIPPED, FREE

# Errors this small beside the steps themselves are the rounding of a log's digits.
_ROUNDED = 1e-4
_RANK_SEED = 0x72616E6B73  # unusual, since the same stream may have made a simulated log
_HALF_LOG_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Those of one equation, or of one sensor."""

    name: str
    state: int  # its row among the visible ones
    scores: np.ndarray  # 0 where the transition has none
    count: int  # of the transitions that have one
    stated_noise: float  # NaN if it varies, and 0 if the equation has none
    stray_noise: float  # the level that the steps show where the model has no noise, or 0
    errors: np.ndarray
    left_out: float = 0.0  # of the negative log-likelihood, by a loss that keeps only what theta moves
    variances: np.ndarray | None = (
        None  # of the errors, for a draw or an event; `state` is then its record's row
    )

    @property
    def scored(self) -> np.ndarray:
        """The scores of the transitions that have one."""
        return self.scores if self.count == len(self.scores) else self.scores[self.scores != 0]


def residuals(
    likelihood: Likelihood, records: Records, theta: np.ndarray, carry: np.ndarray | None = None
) -> list[Residuals]:
    """A filter goes on from a row of a `carry`, if there is one."""
    steps = likelihood.steps
    if isinstance(steps, Innovations):
        readings = zip(
            steps.states.tolist(), *steps.residuals(records.table, theta, carry=carry), strict=True
        )
        return [_of_reading(likelihood.system, *reading) for reading in readings]
    outcomes = []
    if likelihood.outcomes:
        predicted, rng = (
            steps.predicted(records.table, theta, likelihood.stride, carry),
            np.random.default_rng(_RANK_SEED),
        )
        outcomes, steps = (
            [_of_outcome(likelihood.system, records, own, rng) for own in predicted],
            steps.gaussian,
        )
    if not steps:
        return outcomes
    found = steps.residuals(records.table, theta, likelihood.stride)
    rows = zip(steps.states.tolist(), steps.equations, *found, strict=True)
    stated = _stated_noise(likelihood.system, theta)
    return outcomes + [_of_equation(likelihood.system, steps, records, stated, *row) for row in rows]


def _of_outcome(
    system: System, records: Records, predicted: Predicted, rng: np.random.Generator
) -> Residuals:
    (errors, variances), (name, kind, row, *_) = predicted.errors(), predicted.term
    if kind == EXACT:
        state, size = row - records.rows.next_states, np.linalg.norm(errors)
        moves = np.linalg.norm(predicted.values - records.states[state])
        is_stray = size > _ROUNDED * moves + 1e-14 * np.linalg.norm(predicted.values)
        stray = float(size / np.sqrt(len(errors))) if is_stray else 0.0
        return Residuals(
            name, state, errors / (stray or np.inf), len(errors) if stray else 0, 0.0, stray, errors
        )
    if system.is_event_driven and row >= records.rows.outcomes + system.outcomes.events.start:
        scores, left_out = ranks.of_event(predicted), 0.0
    else:
        scores, left_out = ranks.of_draw(predicted, rng), ranks.left_out(predicted)
    return Residuals(
        name, row, scores, int(np.count_nonzero(scores)), np.nan, 0.0, errors, left_out, variances
    )


def _of_reading(system: System, row: int, errors: np.ndarray, variances: np.ndarray) -> Residuals:
    scores = errors / np.sqrt(variances)
    is_lacking = ~np.isfinite(scores)
    scores[is_lacking] = errors[is_lacking] = 0.0
    return Residuals(system.visible.names[row], row, scores, int((~is_lacking).sum()), np.nan, 0.0, errors)


def _stated_noise(system: System, theta: np.ndarray) -> np.ndarray:
    """Each equation's level as it is written; NaN unless that is one positive number, of its own."""
    covariance = system.equations.value("covariance", system.states.start, system.idle, theta)
    is_plain = system.has_additive_noise and not np.tril(covariance, -1).any()
    return np.where(is_plain & (covariance.diagonal() > 0), np.sqrt(np.abs(covariance.diagonal())), np.nan)


def _of_equation(
    system: System,
    steps: GaussianSteps,
    records: Records,
    stated: np.ndarray,
    state: int,
    equation: Equation,
    errors: np.ndarray,
    variances: np.ndarray,
) -> Residuals:
    durations, seen = records.durations, records.next_states[state]
    name, stray = system.states.names[state], 0.0
    exact, deviations = np.flatnonzero(variances == 0), np.sqrt(variances, out=variances)
    is_density = deviations > 0
    if equation.wall == CLIPPED:
        is_density &= (equation.low < seen) & (seen < equation.high)
    left_out = _HALF_LOG_TWO_PI * np.count_nonzero(is_density)
    if not steps.has_unknown_noise:
        left_out += np.log(deviations, out=np.zeros(len(seen)), where=is_density).sum()
    if equation.wall != FREE:
        rank(equation.address, seen, errors, deviations, walled := np.full(len(seen), np.nan))
    if len(exact):
        moves = np.linalg.norm(seen - records.states[state]) * np.sqrt(len(exact) / len(seen))
        if np.linalg.norm(errors[exact]) > _ROUNDED * moves + 1e-14 * np.linalg.norm(seen[exact]):
            stray = float(np.sqrt(np.mean(errors[exact] ** 2 / durations[exact])))
            left_out += (_HALF_LOG_TWO_PI + 0.5 + np.log(stray * np.sqrt(durations[exact]))).sum()
        if len(exact) == len(errors):
            scores = errors / (stray * np.sqrt(durations)) if stray else 0 * errors
            return Residuals(name, state, scores, len(errors) if stray else 0, 0.0, stray, errors, left_out)
        deviations[exact] = np.inf
    scores = np.divide(errors, deviations, out=deviations)
    if equation.wall == CLIPPED:
        rng = np.random.default_rng(0)
        for sign, is_on in ((1, seen <= equation.low), (-1, seen >= equation.high)):
            is_on[exact] = False
            drawn = ndtri(ndtr(depths := sign * scores[is_on]) * (1 - rng.random(len(depths))))
            scores[is_on] = sign * np.where(np.isfinite(drawn), drawn, depths)
    elif equation.wall != FREE:
        near = np.flatnonzero(np.isfinite(walled))
        means = seen[near] - errors[near]
        is_inside = (equation.low < means) & (means < equation.high)
        # A reading exactly on a mirror, as rounding gives, is no outlier: its rank is kept from 0 and 1.
        tail = ndtr(-np.abs(scores[near]) * is_inside).clip(1e-15, 0.5 / len(scores))
        scores[near] = ndtri(np.clip(walled[near], tail, 1 - tail))
    return Residuals(name, state, scores, len(errors) - len(exact), stated[state], stray, errors, left_out)
