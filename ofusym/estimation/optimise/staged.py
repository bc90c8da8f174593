"""Global minimisation of a filter's loss.

A filter cannot skip records, so the box is searched on the first part of a long log, and the minima are
followed as that part grows. It is searched again whenever the new records have something else to say.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ofusym.estimation.likelihood.coordinates import SQUARE
from ofusym.estimation.loss import Loss, Sample
from ofusym.estimation.optimise.descent import Minimum, descend, newton_step
from ofusym.estimation.optimise.search import Effort, distinct, spread_over
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.tiles import LANES

# The search ends after `descents` starts in a row that find nothing better.
STAGED = Effort(screened=256, descents=6, tolerance=1e-6, most_steps=200, reweighings=20, steadiness=1.001)
_MOST_STARTS, _ROUGH_TOLERANCE, _ROUGH_STEPS = 40, 1e-2, 60
_LAST_STEP = 1e-3  # in the loss, which is a twentieth of a standard error
_FEWEST_RECORDS, _GROWTH = 700, 8
_SCREENED_RECORDS = 4 * 10**6  # over all the points of a screen
# New records lower the loss by about half a unit for each parameter and each multiple of the old ones,
# and add information in proportion. So many times either is a surprise.
_SURPRISE = 8.0
# Substeps in a step. Much of a box can be far stiffer than the plant, and would take all the time.
_PATIENCES = 24, 400
# Of a variance's upper end: the least that a search tries, where its range goes down to zero.
_LEAST_VARIANCE = 1e-12
_REACH = 0.2  # of the box, in one step


def minima(loss: Loss, known: Sequence[np.ndarray], is_free: np.ndarray) -> list[Minimum]:
    """The distinct minima, best first; none if the loss is undefined wherever it was tried.

    Parameters that are not free keep their values in `known[0]`.
    """
    assert loss.sample is not None
    whole, rng = loss.sample.size, np.random.default_rng(0)
    stages = math.ceil(math.log(whole / _FEWEST_RECORDS, _GROWTH)) if whole > 4 * _FEWEST_RECORDS else 0
    sizes = [*np.geomspace(_FEWEST_RECORDS, whole, stages + 1)[:-1].astype(int).tolist(), whole]
    basins: list[Minimum] = []
    for size in sizes:
        part = replace(loss, sample=Sample(loss.sample.table, (size,)))
        tolerance = max(STAGED.tolerance, loss.roughness) if size == sizes[-1] else _ROUGH_TOLERANCE
        found, is_surprised = [], True
        for rank, basin in enumerate(basins):
            at = part(basin.theta)
            if size == whole and loss.likelihood.outcomes:  # an exact recursion is smooth, unlike a filter
                found.append(_nudged(_polished(part, basin.theta, is_free, _LAST_STEP, at), loss))
            else:
                found.append(_polished(part, basin.theta, is_free, tolerance, at))
            if rank == 0:
                is_surprised = _is_surprise(basin, at, found[0])
        if not is_free.any():
            found = [Minimum(known[0], part(known[0]), True)]
        elif is_surprised:
            starts = _Search(part, known[0], is_free, rng).minima([*(own.theta for own in found), *known])
            found += [_polished(part, start, is_free, tolerance) for start in starts]
        found = [own for own in found if own.at.loss < np.inf]
        basins = distinct(found) if found else []
    return basins


def followed(loss: Loss, basins: Sequence[Minimum], is_free: np.ndarray) -> list[Minimum]:
    """The minima that those of a like loss lead to."""
    found = [_polished(loss, basin.theta, is_free, max(STAGED.tolerance, loss.roughness)) for basin in basins]
    found = [own for own in found if own.at.loss < np.inf]
    return distinct(found) if found else []


def _is_surprise(before: Minimum, at: Expansion, after: Minimum) -> bool:
    expected = 0.5 * len(before.theta) * _GROWTH
    has_grown = (at.matrix.diagonal() > _SURPRISE * _GROWTH * before.at.matrix.diagonal()).any()
    return bool(has_grown or not at.loss - after.at.loss < _SURPRISE * expected)


def _polished(
    loss: Loss, start: np.ndarray, is_free: np.ndarray, tolerance: float, at: Expansion | None = None
) -> Minimum:
    def held(at: Expansion) -> Expansion:
        return Expansion(at.loss, at.gradient * is_free, at.matrix * np.outer(is_free, is_free))

    low, high = loss.likelihood.low, loss.likelihood.high
    return descend(
        lambda theta: held(loss(theta)), start, low, high, tolerance, STAGED.most_steps, at and held(at)
    )


def _nudged(near: Minimum, loss: Loss) -> Minimum:
    """After one more of Newton's steps, which is too short to be worth a pass over a long log."""
    if not (near.converged and near.at.loss < np.inf):
        return near
    low, high = loss.likelihood.low, loss.likelihood.high
    step = newton_step(near.at, low - near.theta, high - near.theta)
    return Minimum(np.clip(near.theta + step, low, high), near.at.moved(step), True)


class _Search:
    """Its points hold the free parameters, with variances by their logs, which cannot collapse to zero."""

    def __init__(self, loss: Loss, base: np.ndarray, is_free: np.ndarray, rng: np.random.Generator) -> None:
        self._loss, self._base, self._free, self._rng = loss, base, np.flatnonzero(is_free), rng
        self._likelihood = likelihood = loss.likelihood
        self._is_log = (likelihood.coordinates.kinds == SQUARE)[is_free]
        self._is_level = likelihood.is_in_noise[is_free]
        self._low, self._high = self._point(likelihood.low), self._point(likelihood.high)

    def _point(self, theta: np.ndarray) -> np.ndarray:
        point, least = theta[self._free], _LEAST_VARIANCE * self._likelihood.high[self._free]
        point[self._is_log] = np.log(np.maximum(point, least)[self._is_log])
        return point

    def _thetas(self, points: np.ndarray) -> np.ndarray:
        thetas = np.tile(self._base, (len(points), 1))
        thetas[:, self._free] = np.exp(points, out=points.copy(), where=self._is_log)
        return thetas.clip(self._likelihood.low, self._likelihood.high)

    def _expansion(self, point: np.ndarray) -> Expansion:
        (theta,) = self._thetas(point[None])
        at, slopes = self._loss(theta).of(self._free), np.where(self._is_log, theta[self._free], 1.0)
        return Expansion(at.loss, at.gradient * slopes, at.matrix * np.outer(slopes, slopes))

    def _descended(self, start: np.ndarray) -> Minimum:
        reach = np.where(self._is_log, 3.0, _REACH * (self._high - self._low))
        return descend(
            self._expansion, start, self._low, self._high, _ROUGH_TOLERANCE, _ROUGH_STEPS, reach=reach
        )

    def minima(self, known: Sequence[np.ndarray]) -> list[np.ndarray]:
        whole = self._loss
        for patience in _PATIENCES:
            self._loss = replace(whole, likelihood=self._likelihood.with_settings(patience=patience))
            if found := self._found(known):
                break
        else:
            self._loss = whole
            found = self._found(known)
        return list(self._thetas(np.array([own.theta for own in distinct(found)]))) if found else []

    def _found(self, known: Sequence[np.ndarray]) -> list[Minimum]:
        found = [self._descended(self._point(theta)) for theta in known]
        best = min(found, key=lambda own: own.at.loss)
        failures = 0
        for start in self._starts(best)[:_MOST_STARTS]:
            found.append(self._descended(start))
            failures = 0 if found[-1].at.loss < best.at.loss - 1.0 else failures + 1
            best = min(best, found[-1], key=lambda own: own.at.loss)
            if failures == STAGED.descents:
                break
        return [own for own in found if own.at.loss < np.inf]

    def _starts(self, best: Minimum) -> np.ndarray:
        """The lowest points of a screen, by turns with the best fit's levels of noise and with their own.

        A wrong level would hide how well a point's drift fits, but other minima often share the noise out
        differently.
        """
        assert self._loss.sample
        count = 2 * int(np.clip(_SCREENED_RECORDS // self._loss.sample.size, LANES, STAGED.screened) // 2)
        points = spread_over(np.zeros(len(self._low)), np.ones(len(self._low)), count, self._rng)
        points = self._low + points * (self._high - self._low)
        if best.at.loss < np.inf and not self._is_level.all():
            points[::2, self._is_level] = best.theta[self._is_level]
        values = self._loss.values(self._thetas(points))
        halves = [2 * values[first::2].argsort() + first for first in (0, 1)]
        order = np.column_stack(halves).ravel()
        return points[order[np.isfinite(values[order])]]
