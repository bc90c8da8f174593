"""Noticing that the plant has changed.

A cheap monitor starts a trial: a challenger learns from the next steps alone, from the prior. The k-th
challenger takes over if, with what was predicted before it, it predicts all the data k(k + 1)/delta times
better than any one theta explains them. On an unchanged plant, the sum over k of those ratios, each
divided by k(k + 1), is at most a martingale of mean one. So any alarm has a chance of at most delta.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from ofusym.arrays import prefixed, stored_array, within
from ofusym.estimation.online.belief import Belief
from ofusym.estimation.online.estimator import Estimator
from ofusym.runtime.records import Records

# The monitor looks after each block of steps, over the last so many blocks. A look costs ten steps.
_BLOCK, _WINDOWS = 256, np.array([1.0, 8.0, 64.0, 512.0])
# Of a needless trial at one look. A trial costs time, and nothing else.
_CHANCE = 1e-5
_WINDOWS_A_TRIAL = 4
# Steps set aside start a trial too, if they come this thick. A lone false reading counts as one.
_STREAK, _FADING = 4.0, 0.9
# A challenger also takes over if it believes nine in ten of this many steps, and most were set aside.
_FEWEST_STEPS = 32


class _Trial(NamedTuple):
    steps: float = 0  # that it has seen
    length: float = 0
    # The main estimator's, when it began:
    predictive_loss: float = 0.0
    least_loss: float = 0.0
    price: float = 0.0
    set_aside: float = 0
    unscored: float = 0


class ChangeWatch:
    def __init__(self, estimator: Estimator) -> None:
        self._trials, self._streak = 0, 0.0
        self._challenger, self._trial = estimator.successor(), _Trial()
        self._reset(estimator)

    @property
    def set_aside_before_trial(self) -> int:
        return int(self._trial.set_aside)

    def _reset(self, estimator: Estimator) -> None:
        size = estimator.likelihood.parameters
        # Discounted over each window: the slope of the loss at the estimate, its information, its variance.
        self._slopes, self._gains = np.zeros((len(_WINDOWS), size)), np.zeros((2, len(_WINDOWS), size, size))
        self._seen_slope, self._seen_gain = np.zeros(size), np.zeros((size, size))
        self._episode, self._failures = estimator.episode.first_event, 0

    def after(self, estimator: Estimator, record: Records, is_doubted: bool) -> Estimator | None:
        """Call once `estimator` has seen the record. Returns its successor, if the plant has changed."""
        if self._trial.length:
            return self._try(estimator, record)
        self._streak = self._streak + 1 if is_doubted else _FADING * self._streak
        if not is_doubted and estimator.events % _BLOCK:
            return None
        if not estimator.likelihood.parameters or estimator.likelihood.is_unweighted:
            return None
        window = 1.0 if self._streak >= _STREAK * 2**self._failures else 0.0
        if not (window or is_doubted):
            window = self._drifting_window(estimator)
        if window:
            belief, length = estimator.belief(), _WINDOWS_A_TRIAL * _BLOCK * window
            self._trials, self._streak, self._challenger = self._trials + 1, 0.0, estimator.successor()
            losses = belief.predictive_loss, _least_loss(belief, estimator.delta), _price(belief)
            self._trial = _Trial(0, length, *losses, estimator.doubted.steps, estimator.unscored)
        return None

    def _drifting_window(self, estimator: Estimator) -> float:
        """The shortest in which the loss slopes more at the estimate than chance allows, or 0."""
        if estimator.episode.first_event != self._episode:
            self._reset(estimator)
        _, slope, gain, shear = estimator.episode_expansion()
        slope = slope @ shear.backward if shear else slope
        fading = (1 - 1 / _WINDOWS)[:, None]
        self._slopes = fading * self._slopes + (slope - self._seen_slope)
        self._gains = np.array([fading, fading**2])[..., None] * self._gains + (gain - self._seen_gain)
        self._seen_slope, self._seen_gain = slope, gain
        # The estimate's own error adds to the variance. A sliver of what is known keeps that invertible.
        known, (gains, variances) = estimator.episode.information, self._gains
        variances = variances + gains @ np.linalg.solve(known, gains) + 1e-9 * known
        scores = (self._slopes * np.linalg.solve(variances, self._slopes[..., None])[..., 0]).sum(axis=1)
        # A model that is merely wrong would start one trial after another.
        drifting = np.flatnonzero(scores > chdtri(len(slope), _CHANCE) * 2**self._failures)
        return float(_WINDOWS[drifting[0]]) if len(drifting) else 0.0

    def _try(self, estimator: Estimator, record: Records) -> Estimator | None:
        challenger = self._challenger
        challenger.study(record)
        self._trial = trial = self._trial._replace(steps=self._trial.steps + 1)
        # It is judged whenever its steps have grown by a half or a third, since that needs two fits.
        if trial.steps < _FEWEST_STEPS or (3 * 2**40 % trial.steps and trial.steps < trial.length):
            return None
        belief = challenger.belief()
        whole, own = (_least_loss(each, estimator.delta) for each in (estimator.belief(), belief))
        # A loss holds the log of a scale, so both must be over equally many steps.
        scored = challenger.events - challenger.unscored
        skipped = estimator.doubted.steps - trial.set_aside + estimator.unscored - trial.unscored
        whole += (scored - (trial.steps - skipped)) * own / max(1, scored)
        # A wrong model must not pass for a change. A prediction may use values out of range, which a fit
        # cannot, and understated noise magnifies what a second fit gains.
        gained = (whole - trial.least_loss - own) / max(1.0, belief.misfit)
        odds = min(
            whole - trial.predictive_loss - belief.predictive_loss, gained - trial.price - _price(belief)
        )
        is_believed = (
            estimator.doubted.steps - trial.set_aside > trial.steps / 2 > 5 * challenger.doubted.steps
        )
        if odds > math.log(self._trials * (self._trials + 1) / estimator.delta) or (
            is_believed and not belief.contradiction
        ):
            self._trial = trial._replace(length=0)
            self._reset(challenger)
            return challenger
        if trial.steps >= trial.length:
            self._trial, self._failures = trial._replace(length=0), self._failures + 1
        return None

    def arrays(self) -> dict[str, np.ndarray]:
        counts = {
            "trials": self._trials,
            "streak": self._streak,
            "episode": self._episode,
            "failures": self._failures,
        }
        sums = {
            "slopes": self._slopes,
            "gains": self._gains,
            "seen_slope": self._seen_slope,
            "seen_gain": self._seen_gain,
        }
        fields = {name: np.asarray(value) for name, value in (counts | sums | self._trial._asdict()).items()}
        challenger = self._challenger.arrays() if self._trial.length else {}
        return fields | prefixed("challenger", challenger)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        own = {name: stored_array(arrays, name, empty.shape) for name, empty in self.arrays().items()}
        self._trials, self._episode, self._failures = (
            int(own[name]) for name in ("trials", "episode", "failures")
        )
        self._slopes, self._gains, self._streak = own["slopes"], own["gains"], float(own["streak"])
        self._seen_slope, self._seen_gain = own["seen_slope"], own["seen_gain"]
        self._trial = _Trial(*(own[name].item() for name in _Trial._fields))
        if self._trial.length:
            self._challenger.restore(within(arrays, "challenger"))


def _least_loss(belief: Belief, delta: float) -> float:
    """At the estimate, without the exact parts."""
    return belief.predictive_loss + math.log(1 / delta) - belief.likelihood_set.slack


def _price(belief: Belief) -> float:
    """What predictions lose to a fit, by having to learn theta."""
    return -len(belief.estimate) * math.log(belief.shrinkage)
