"""Excursions too rare for plain runs to meet: how often one never returns, and what they do to the gain.

Weighted runs are cloned as they stray and thinned as they come back, so that each tenfold in rarity holds
equally many. Their weighted means stay those of the true noise.
"""

import math
from typing import NamedTuple

import numpy as np

from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.stretches import ASTRONOMICAL, Mean
from ofusym.runtime.tiles import Controller

_RUNS = 384
_RAREST, _WATCHED = 1e-9, 1e-7  # shares of the time: the last that is split, and one that shows the spread
_WAIT, _STRIDE = 3, 12  # steps between splittings, which is well within a time constant, and between looks
_SPANS, _STEPS = 2, (64, 512)  # of the first period; each later one is as long as all before it
_MOST_PERIODS, _SPREADING = 5, 1.15  # they go on while the watched level grows by this factor
_BOUNDLESS = 1e3  # a level from which a run has escaped, even if it could still come back
_PATIENCE = 8  # times the length of the splitting, for the runs to come back
# Clones share their errors, so the noise is taken as shares of an effect and of its parts' sizes.
_NET_ERROR, _GROSS_ERROR = 0.3, 0.1
_USUAL = 0.01  # the share of the time that a feature spends beyond level one, on each side


class Levels:
    """How far out states are, by the most unusual of the coordinates and the ridges' positions.

    A sum over them would hide one direction of escape among many harmless ones.
    """

    def __init__(self, problem: Problem, bias: Bias, visited: np.ndarray) -> None:
        self._chart, lengths = problem.chart, np.linalg.norm(bias.directions, axis=1, keepdims=True)
        self._features = np.vstack([np.eye(len(problem.chart)), bias.directions / lengths])
        values = self._features @ problem.chart(visited)
        low, self._middle, high = np.quantile(values, [_USUAL, 0.5, 1 - _USUAL], axis=1, keepdims=True)
        least = np.maximum((high - low) / 4, 0.1)  # a wall, or a lack of noise, may leave no room
        self._below, self._above = (
            1 / np.maximum(v, least) for v in (self._middle - low, high - self._middle)
        )

    def __call__(self, states: np.ndarray) -> np.ndarray:
        offsets = self._features @ self._chart(states) - self._middle
        levels = np.maximum(offsets * self._above, -offsets * self._below).max(0)
        return np.where(np.isfinite(levels), levels, np.inf)


class Excursions(NamedTuple):
    escapes: float  # for each step of the model
    levels: np.ndarray  # of the states that were looked at
    shares: np.ndarray  # of the time, that each stands for
    residuals: np.ndarray  # h there

    @property
    def fault(self) -> str | None:
        if self.escapes * ASTRONOMICAL < 1:
            return None
        return f"in simulation, a run escapes about once in {1 / self.escapes:.0e} steps"

    def effect(self, level: float, gain: float) -> Mean:
        """What the states beyond a level add to the mean of h."""
        parts = self.shares * np.where(self.levels > level, self.residuals - gain, 0.0)
        return Mean(
            float(parts.sum()), math.hypot(_NET_ERROR * parts.sum(), _GROSS_ERROR * np.abs(parts).sum())
        )


class _Runs(NamedTuple):
    states: np.ndarray
    levels: np.ndarray
    weights: np.ndarray

    def at(self, places: np.ndarray) -> "_Runs":
        return _Runs(*(own[..., places] for own in self))

    def split(self, rng: np.random.Generator) -> "_Runs":
        """By systematic resampling, with the furthest first."""
        if not len(self.weights):
            return self
        runs = self.at(np.argsort(-self.levels))
        copies = runs.weights / np.maximum(runs.weights.cumsum(), _RAREST)
        copies *= _RUNS / copies.sum()
        kept = np.searchsorted(copies.cumsum()[:-1], np.arange(_RUNS) + rng.random())
        weights = (runs.weights / copies)[kept]
        return runs.at(kept)._replace(weights=weights / weights.sum())

    @property
    def watched(self) -> float:
        return float(self.levels[self.weights.cumsum() > _WATCHED].max(initial=0.0))


class Splitting:
    """From states of the policy's stationary law."""

    def __init__(
        self,
        problem: Problem,
        controller: Controller,
        visited: np.ndarray,
        level_of: Levels,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._controller, self._level_of, self._rng = problem, controller, level_of, rng
        self._walk, self._lost = problem.walker(controller, rng), 0.0
        states = visited[:, rng.integers(visited.shape[1], size=_RUNS)]
        self._runs, self._looks = _Runs(states, level_of(states), np.full(_RUNS, 1 / _RUNS)), list[_Runs]()

    def excursions(self, bias: Bias) -> Excursions:
        self._spread()
        problem, looks = self._problem, self._looks[len(self._looks) // 4 :]  # the first are still spreading
        steps = len(self._looks) * _STRIDE * problem.sampled.eps / problem.system.eps
        self._return(_PATIENCE * len(self._looks), steps / ASTRONOMICAL)
        seen = _Runs(*(np.concatenate(part, axis=-1) for part in zip(*looks, strict=True)))
        seen = seen.at(seen.levels > 1)
        residuals = np.nan_to_num(problem.residuals(bias, seen.states, self._controller))
        return Excursions(
            (self._lost + self._runs.weights.sum()) / steps, seen.levels, seen.weights / len(looks), residuals
        )

    def _spread(self) -> None:
        """Split, in periods that double, until the rare levels stop rising."""
        problem, reached = self._problem, 0.0
        first = math.ceil(np.clip(_SPANS * problem.span / problem.sampled.eps, *_STEPS) / _STRIDE)
        for _ in range(_MOST_PERIODS):
            for _ in range(period := max(first, len(self._looks))):
                for _ in range(_STRIDE // _WAIT):
                    self._advance(_WAIT)
                    self._runs = self._runs.split(self._rng)
                self._looks.append(self._runs)
            latest = np.median([runs.watched for runs in self._looks[-period // 2 :]])
            if not _SPREADING * reached < latest < _BOUNDLESS:
                return
            reached = latest

    def _return(self, most: int, negligible: float) -> None:
        """Leave only the runs that have not come back after so many looks, unless they cannot matter."""
        for _ in range(most):
            self._runs = self._runs.at(self._runs.levels > 1)
            spare = self._lost / 2 if self._lost > negligible else negligible - self._lost
            if self._runs.weights.sum() <= spare:
                return
            self._advance(_STRIDE)

    def _advance(self, steps: int) -> None:
        states = self._walk(self._runs.states, steps)
        runs = _Runs(states, self._level_of(states), self._runs.weights)
        self._lost += runs.weights[runs.levels > _BOUNDLESS].sum()
        self._runs = runs.at(runs.levels <= _BOUNDLESS)
