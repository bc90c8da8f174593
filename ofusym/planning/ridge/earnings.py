"""The low end: what a controller earns in the simulator, from the model's start.

The mean of h along its runs is its gain whatever W is, and has little noise. A policy that runs away can
fool h, so every run must keep to the box, and the mean of r must agree.
"""

import math
from typing import NamedTuple

import numpy as np

from ofusym.planning.bellman import rewards_and_rises
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.particles import Particles
from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.system import System
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

_SPANS, _LOOKS = 16, 128  # in a stretch
_FEWEST_STRETCHES, _MOST_STRETCHES = 3, 32  # for a final figure
_USUAL_WORSENING = 2.0  # of the deviation of h under widened noise, for each stretch
_LEAST_WAIT = 6  # steps between looks, since a look costs as much as several
_STEP_ERROR = 0.8  # the most seen of Euler's error in a mean, in deviations times steps a time constant
_ENDURANCE = 2**15  # more steps for each run, where widened noise makes particles run away
_FINER = 5  # times the samples' step, for a diffusion
_SIGNIFICANT = 5.0  # standard errors
_UNSEEN = 0.02  # of the scale: what events too rare for the runs to meet may add to the mean of r
_MARGIN = 0.5  # of the box's width: from this far outside, a run is taken to have escaped
_CORRECTED = 4  # one look in so many gets the simulator's own E W, where the closed form is not exact


class Earnings(NamedTuple):
    gain: float
    noise: float  # its standard error
    slack: float  # what the step's length may add, if the runs only approach a diffusion
    roughness: float  # the long-run variance of h, as a share of that of r
    scale: float  # that tolerances are relative to
    fault: str | None
    visited: np.ndarray
    residuals: np.ndarray  # there


class _Stretch(NamedTuple):
    """For each run."""

    plain: np.ndarray  # the mean of r
    controlled: np.ndarray  # and of h
    is_away: np.ndarray
    variance: float  # of r, over all of them


class Trial:
    """Runs that go on for as long as more precision is asked for."""

    def __init__(
        self,
        problem: Problem,
        bias: Bias,
        controller: Controller,
        particles: Particles,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._bias, self._controller, self._rng = problem, bias, controller, rng
        self._particles = particles
        self._plant: System = problem.system
        if problem.dynamics.is_diffusive:
            self._plant = problem.shortened(problem.sampled.eps / _FINER)
        self._runs: Ensemble = problem.runs(self._plant, controller, rng)
        self._wait = max(round(_SPANS * problem.span / _LOOKS / self._plant.eps), _LEAST_WAIT)
        self._stretches: list[_Stretch] = []
        self._is_finite = bool(np.isfinite(self._runs.advance(self._wait * _LOOKS // 2)).all())

    def first(self) -> Earnings:
        """A rough figure. Runs that are in doubt get longer to come in."""
        return self._run(math.inf, 1, _MOST_STRETCHES // 4)

    def final(self, precision: float) -> Earnings:
        """`precision` is the standard error that is wanted, as a share of the scale.

        Rare events hide from a standard error. So the worse h is under widened noise, the longer the runs.
        """
        if self._particles.lost:
            self._is_finite &= bool(np.isfinite(self._runs.advance(_ENDURANCE)).all())
        wide = self._problem.residuals(self._bias, self._particles.states, self._controller)
        doubt = np.nan_to_num(np.nanstd(wide) / self._residuals.std() / _USUAL_WORSENING)
        least = int(np.clip(doubt, _FEWEST_STRETCHES, _MOST_STRETCHES // 2))
        return self._run(precision, max(least, len(self._stretches) + 1), _MOST_STRETCHES)

    def _run(self, precision: float, least: int, most: int) -> Earnings:
        while True:
            if len(self._stretches) >= least or (self._stretches and not self._is_finite):
                found = self._so_far()
                is_done = not found.fault and not found.noise > precision * found.scale
                if is_done or not self._is_finite or len(self._stretches) >= most:
                    return found
            self._stretches.append(self._stretch())

    def _stretch(self) -> _Stretch:
        """The looks come at random times, since evenly spaced ones could keep time with a cycle."""
        problem, totals, looks = self._problem, np.zeros(LANES), []
        waits = self._rng.integers(1, 2 * self._wait, size=_LOOKS)
        for wait in waits.tolist():
            totals += self._runs.advance(wait)
            looks.append(self._runs.states)
        self._visited = states = np.hstack(looks)
        actions = np.hstack(problem.in_chunks(lambda own: self._controller(states[:, own]), states.shape[1]))
        self._residuals = problem.residuals(self._bias, states, actions)
        variance = float(problem.dynamics.rewards(states, actions).var())
        controlled = self._residuals.reshape(-1, LANES).mean(0)
        if not (problem.chart.is_plain or problem.dynamics.is_diffusive):
            picked = np.flatnonzero(np.arange(states.shape[1]) // LANES % _CORRECTED == 0)
            own = states[:, picked], actions[:, picked]
            parts = rewards_and_rises(
                self._runs, self._plant, lambda x: self._bias(problem.chart(x)), *own, self._rng
            )
            controlled += (np.add(*parts) - self._residuals[picked]).reshape(-1, LANES).mean(0)
        self._is_finite &= bool(np.isfinite(totals + controlled).all())
        low, high = self._particles.box.T[:, :, None]
        points, margin = problem.chart(states), _MARGIN * (high - low)
        is_away = ((points < low - margin) | (points > high + margin)).any(0).reshape(-1, LANES)
        return _Stretch(totals / waits.sum(), controlled, is_away[-_LOOKS // 4 :].all(0), variance)

    def _so_far(self) -> Earnings:
        """The first stretches are left out only if they spoil the figure, as a long way in would."""
        whole, later = self._over(self._stretches), self._over(self._stretches[len(self._stretches) // 2 :])
        return later if whole.fault or abs(whole.gain - later.gain) > _SIGNIFICANT * whole.noise else whole

    def _over(self, counted: list[_Stretch]) -> Earnings:
        plain, controlled, is_away, variances = (np.array(part) for part in zip(*counted, strict=True))
        gain, noise, fault = float(controlled.mean()), _error(controlled), None
        scale = max(abs(gain), math.sqrt(variances.mean()), 1e-300)
        if not self._is_finite:
            gain, noise, fault = -math.inf, math.inf, "in simulation, its runs stop being finite"
        elif is_away.any():
            fault = f"in simulation from the start, {is_away.any(0).sum()} of {LANES} runs escape"
        elif abs(plain.mean() - gain) > _UNSEEN * scale + _SIGNIFICANT * _error(plain - controlled):
            fault = f"in simulation from the start, the policy earns {plain.mean():.6g}"
        if fault and self._is_finite:
            gain, noise = float(plain.mean()), _error(plain)
        step = self._plant.eps / self._problem.start.times(self._plant.eps)[0]
        slack = (
            _STEP_ERROR * step * float(self._residuals.std()) if self._problem.dynamics.is_diffusive else 0.0
        )
        roughness = (noise / _error(plain)) ** 2 if _error(plain) > noise else 0.0
        return Earnings(gain, noise, slack, roughness, scale, fault, self._visited, self._residuals)


def _error(values: np.ndarray) -> float:
    """Of the mean of a row of runs for each stretch. Runs that share a clock differ less than stretches."""
    between = values.mean(1).std(ddof=1) / math.sqrt(len(values)) if len(values) > 2 else 0.0
    return max(float(values.mean(0).std(ddof=1)) / math.sqrt(LANES), float(between))
