"""Residuals as scores: if the model is right, they are independent and standard normal.

Near a wall, a score is the normal quantile of the observation's rank in its predicted law. A step
that ends on a clipping wall has a range of ranks, and one of them is drawn at random.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ofusym.estimation.layout import STATE, Layout
from ofusym.estimation.likelihood import Likelihood
from ofusym.estimation.moments import fill_moments
from ofusym.estimation.sums import Work
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import LANES, at, doubles, store
from ofusym.runtime.transitions import Transitions
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED, PERIODIC

_NEAR = 8.0  # standard deviations
_MOST_IMAGES = 12
# Errors this small beside the steps themselves are the rounding of a log's digits.
_ROUNDED = 1e-4


@dataclass(frozen=True, eq=False)
class Residuals:
    """Those of one equation."""

    name: str
    state: int
    scores: np.ndarray  # 0 where the transition has none
    count: int  # of the transitions that have one
    stated_noise: float  # NaN if it varies, and 0 if the equation has none
    stray_noise: float  # the level that the steps show where the model has no noise, or 0
    errors: np.ndarray


@compiled
def _fill(
    layout: Layout,
    walls: np.ndarray | None,
    correlated_draws: int | None,
    work: Work,
    table: np.ndarray,
    first: int,
    last: int,
    theta: np.ndarray,
    errors: np.ndarray,
    variances: np.ndarray,
) -> None:
    for start in range(first, last, LANES):
        count = min(LANES, last - start)
        fill_moments(layout, walls, correlated_draws, table, start, count, theta, work.tile, work.moments)
        store(at(work.moments, 0), 0, errors, start, count)
        store(at(work.moments, 0), work.moments.shape[1], variances, start, count)


def moments(likelihood: Likelihood, table: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The error and the variance of each fitted equation, in rows, before any wall."""
    size, (layout, walls, draws, work) = table.shape[1], likelihood.arguments
    # Scores are independent only if correlated equations are conditioned in a fixed order.
    walls = None if walls is None else walls * [1, 1, 1, 0]
    errors, variances = np.empty((2, len(layout.equations), size))
    for first in range(0, size, likelihood.stride):
        last = min(first + likelihood.stride, size)
        _fill(layout, walls, draws, work, table, first, last, doubles(theta), errors, variances)
    return errors, variances


def residuals(likelihood: Likelihood, transitions: Transitions, theta: np.ndarray) -> list[Residuals]:
    states = likelihood.arguments[0].equations[:, STATE].tolist()
    rows = zip(states, *moments(likelihood, transitions.table, theta), strict=True)
    return [_of_equation(likelihood, transitions, *row) for row in rows]


def _of_equation(
    likelihood: Likelihood, transitions: Transitions, state: int, errors: np.ndarray, variances: np.ndarray
) -> Residuals:
    system, steps, seen = likelihood.system, transitions.steps, transitions.next_states[state]
    name, wall = (
        system.states.names[state],
        (system.states.walls[state], system.states.low[state], system.states.high[state]),
    )
    is_constant = system.has_additive_noise and likelihood.arguments[2] is None
    stated, stray = float(np.sqrt(variances[0] / steps[0])) if is_constant else np.nan, 0.0
    exact = np.flatnonzero(variances == 0)
    if wall[0] == PERIODIC:
        errors -= (wall[2] - wall[1]) * np.rint(errors / (wall[2] - wall[1]))
    if len(exact):
        if wall[0] in (CLIPPED, MIRRORED):
            errors[exact] = seen[exact] - _folded(seen[exact] - errors[exact], *wall)
        moves = np.linalg.norm(seen - transitions.states[state]) * np.sqrt(len(exact) / len(seen))
        if np.linalg.norm(errors[exact]) > _ROUNDED * moves + 1e-14 * np.linalg.norm(seen[exact]):
            stray = float(np.sqrt(np.mean(errors[exact] ** 2 / steps[exact])))
        if len(exact) == len(errors):
            scores = errors / (stray * np.sqrt(steps)) if stray else 0 * errors
            return Residuals(name, state, scores, len(errors) * (stray > 0), 0.0, stray, errors)
        variances[exact] = np.inf
    deviations = np.sqrt(variances, out=variances)
    scores = errors / deviations if wall[0] != FREE else np.divide(errors, deviations, out=deviations)
    if wall[0] != FREE:
        _rank_near_walls(scores, seen, errors, deviations, *wall)
    return Residuals(name, state, scores, len(errors) - len(exact), stated, stray, errors)


def _folded(means: np.ndarray, kind: int, low: float, high: float) -> np.ndarray:
    if kind == CLIPPED:
        return np.clip(means, low, high)
    if np.isfinite(high - low):
        return high - np.abs((means - low) % (2 * (high - low)) - (high - low))
    return low + np.abs(means - low) if np.isfinite(low) else high - np.abs(means - high)


def _rank_near_walls(
    scores: np.ndarray,
    seen: np.ndarray,
    errors: np.ndarray,
    deviations: np.ndarray,
    kind: int,
    low: float,
    high: float,
) -> None:
    is_noisy, period = np.isfinite(deviations), high - low
    if kind == CLIPPED:
        rng = np.random.default_rng(0)
        for sign, is_on in ((1, seen <= low), (-1, seen >= high)):
            depths = sign * scores[is_on := is_on & is_noisy]
            drawn = ndtri(ndtr(depths) * (1 - rng.random(len(depths))))
            scores[is_on] = sign * np.where(np.isfinite(drawn), drawn, depths)
        return
    means = seen - errors
    if kind == PERIODIC:
        near = np.flatnonzero(is_noisy & (period < 2 * _NEAR * deviations))
        top, bottom = errors[near], np.full(len(near), -period / 2)
    else:
        near = np.flatnonzero(is_noisy & (np.minimum(means - low, high - means) < _NEAR * deviations))
        wall, period = low if np.isfinite(low) else high, 2 * period
        top, bottom = errors[near], 2 * wall - seen[near] - means[near]
    if not len(near):
        return
    scale = deviations[near]
    shifts: np.ndarray = np.zeros(1)
    if np.isfinite(period):
        turns = period * np.rint(top / period)
        top, bottom = top - turns, bottom - turns
        reach = int(min(1 + _NEAR * scale.max() / period, _MOST_IMAGES))
        shifts = period * np.arange(-reach, reach + 1)
    # With only an upper wall, this sum is the rank less one.
    ranks = sum(ndtr((top + shift) / scale) - ndtr((bottom + shift) / scale) for shift in shifts) + np.isinf(
        low
    )
    # A reading exactly on a mirror, as rounding gives, is no outlier: its rank is kept from 0 and 1.
    tail = np.minimum(
        0.5 / len(scores), ndtr(-np.abs(scores[near]) * (means[near] > low) * (means[near] < high))
    )
    tail = np.maximum(tail, 1e-15)
    scores[near] = ndtri(np.clip(ranks, tail, 1 - tail))
