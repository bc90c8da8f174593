"""The low end: what a controller earns in the simulator, from the model's start.

The mean of h along its runs is its gain whatever W is, and has little noise. A policy that runs away can
fool h, so every run must keep to the box, and the mean of r must agree. What happens too rarely for those
runs to measure is found by splitting.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ofusym.planning.bellman import rewards_and_rises
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.particles import Particles
from ofusym.planning.ridge.splitting import Excursions, Levels, Splitting
from ofusym.planning.stretches import NOT_FINITE, SIGNIFICANT, UNSEEN, Mean, Stretch, earns, stretches
from ofusym.runtime.tiles import LANES, Controller

_SPANS, _LOOKS = 8, 64  # in a stretch
_DOUBTED_STRETCHES, _MOST_STRETCHES = 3, 48  # before a fault is believed, and for any precision
_MOST_WAITS = 32  # of half a stretch, for the runs to come in
_LEAST_WAIT = 24  # steps between looks, since a look costs as much as several
_STEP_ERROR = 0.8  # the most seen of Euler's error in a mean, in deviations times steps a time constant
_FINER = 5  # times the samples' step, for a diffusion
_LASTING_ERRORS = 3.0  # standard errors, from which the halves of the runs are taken to agree
# Where the closed form is not exact, one look in as many as a step has draws, or this many, gets a true E W.
_CORRECTED = 8
_RARE_LEVEL, _RARE_SHARE = 2.0, 1e-3  # splitting takes over beyond this level and this share of the looks
_RAREST_LEVEL = 5.0  # and always beyond this one


class Earnings(NamedTuple):
    gain: float
    noise: float  # its standard error in the plain runs
    rare: Mean  # the part of it that splitting found
    slack: float  # what the step's length may add, if the runs only approach a diffusion
    roughness: float  # the long-run variance of h, as a share of that of r
    spread: float  # of the gain between runs that stay apart, as in wells that they never leave
    scale: float  # that tolerances are relative to
    fault: str | None
    visited: np.ndarray
    residuals: np.ndarray  # there
    is_usual: np.ndarray  # whether each is short of the rare levels


class _Looks(NamedTuple):
    """Of one stretch. The tables have a row for each look and a column for each run."""

    states: np.ndarray
    rewards: np.ndarray
    residuals: np.ndarray
    levels: np.ndarray
    correction: np.ndarray  # to each run's mean of h
    is_away: np.ndarray  # each run, for all of the last half


class Trial:
    """Runs that go on for as long as more precision is asked for."""

    def __init__(
        self, particles: Particles, bias: Bias, controller: Controller, rng: np.random.Generator
    ) -> None:
        problem = self._problem = particles.problem
        self._particles, self._bias, self._controller, self._rng = particles, bias, controller, rng
        self._plant, self._step_error = problem.system, 0.0
        if problem.dynamics.is_diffusive:
            self._plant = problem.shortened(problem.sampled.eps / _FINER)
            self._step_error = _STEP_ERROR * (self._plant.eps / problem.start.times(self._plant.eps)[0])
        self._runs = problem.runs(self._plant, controller, rng)
        steps = max(round(_SPANS * problem.span / self._plant.eps), _LEAST_WAIT * _LOOKS)
        self._level_of = Levels(problem, bias, particles.states[:, particles.unwidened])
        self._is_finite = self._come_in(steps // 2)
        self._stretches = stretches(self._runs, itertools.repeat(steps), rng, lambda _: _LOOKS)
        self._seen: list[_Looks] = []
        self._rare: Excursions | None = None

    def _come_in(self, steps: int) -> bool:
        """Wait until most runs are among the particles, and then once more. Whether all stay finite."""
        for _ in range(_MOST_WAITS):
            is_in = np.median(self._level_of(self._runs.states)) < _RARE_LEVEL
            if not np.isfinite(self._runs.advance(steps)).all():
                return False
            if is_in:
                break
        return True

    def run(self, precision: float = math.inf) -> Earnings:
        """`precision` is the standard error that is wanted, as a share of the scale."""
        most = _MOST_STRETCHES if precision < math.inf else _DOUBTED_STRETCHES
        while True:
            if self._seen:
                found = self._so_far()
                is_done = not found.fault and not found.noise > precision * found.scale
                if is_done or not self._is_finite or len(self._seen) >= most:
                    return found
            self._seen.append(self._look_at(next(self._stretches)))

    def split(self) -> Earnings:
        """With the rare excursions, which `run` leaves out until this is called."""
        splitting = Splitting(
            self._problem, self._controller, self._seen[-1].states, self._level_of, self._rng
        )
        found = splitting.excursions(self._bias)
        self._rare = None if found.fault else found
        return self._so_far()._replace(fault=found.fault)

    def _look_at(self, stretch: Stretch) -> _Looks:
        problem, states, correction = self._problem, stretch.visited, np.zeros(LANES)
        actions = np.hstack(problem.in_chunks(lambda own: self._controller(states[:, own]), states.shape[1]))
        rewards, residuals = problem.outcomes(self._bias, states, actions)
        if not (problem.chart.is_plain or problem.dynamics.is_diffusive):
            period = np.clip(self._plant.draws, 1, _CORRECTED)
            picked = np.flatnonzero(np.arange(states.shape[1]) // LANES % period == 0)
            own = states[:, picked], actions[:, picked]
            _, rises = rewards_and_rises(
                self._runs, self._plant, lambda x: self._bias(problem.chart(x)), *own, self._rng
            )
            correction = (rises + (rewards - residuals)[picked]).reshape(-1, LANES).mean(0)
        self._is_finite &= stretch.is_finite and math.isfinite(residuals.sum() + correction.sum())
        is_away = self._particles.is_away(states).reshape(-1, LANES)[_LOOKS // 2 :].all(0)
        rewards, residuals, levels = (
            v.reshape(-1, LANES) for v in (rewards, residuals, self._level_of(states))
        )
        return _Looks(states, rewards, residuals, levels, correction, np.asarray(is_away))

    def _so_far(self) -> Earnings:
        """The first stretches are left out only if they spoil the figure, as a long way in would."""
        whole, later = self._over(self._seen), self._over(self._seen[len(self._seen) // 2 :])
        return later if whole.fault or abs(whole.gain - later.gain) > SIGNIFICANT * whole.noise else whole

    def _over(self, counted: list[_Looks]) -> Earnings:
        rewards, residuals, levels, corrections, is_away = map(np.array, [*zip(*counted, strict=True)][1:])
        level = np.clip(np.quantile(levels, 1 - _RARE_SHARE, method="higher"), _RARE_LEVEL, _RAREST_LEVEL)
        level = max(level, np.median(levels))  # the runs may be elsewhere altogether
        core = residuals.mean(where=levels <= level)
        usual = np.where(levels <= level, residuals, core)
        earned = Mean.of(usual.mean(1) + corrections)
        early, late = (half.mean(0) - core for half in np.split(usual.reshape(-1, LANES), 2))
        lasting = Mean.of(early * late)
        spread = math.sqrt(lasting.value) if lasting.value > _LASTING_ERRORS * lasting.noise else 0.0
        rare = self._rare.effect(level, core) if self._rare else Mean(0.0, 0.0)
        plain, fault = Mean.of(rewards.mean(1)), None
        # One long excursion must not loosen the tolerance, so the wildest run is left out of the scale.
        variance = np.sort(((rewards - core) ** 2).mean((0, 1)))[:-1].mean()
        scale = max(abs(earned.value), math.sqrt(variance), 1e-300)
        if not self._is_finite:
            plain, fault = Mean(-math.inf, math.inf), f"in simulation, {NOT_FINITE}"
        elif is_away.any():
            fault = f"in simulation from the start, {is_away.any(0).sum()} of {LANES} runs escape"
        elif not Mean.of((rewards - residuals).mean(1) - corrections).is_near(0.0, UNSEEN * scale):
            fault = earns(plain.value)
        if fault:
            earned, rare = plain, Mean(0.0, 0.0)
        roughness = (earned.noise / plain.noise) ** 2 if plain.noise > earned.noise else 0.0
        slack, last = self._step_error * float(residuals.std()) if self._step_error else 0.0, counted[-1]
        return Earnings(
            earned.value + rare.value,
            earned.noise,
            rare,
            slack,
            roughness,
            spread,
            scale,
            fault,
            last.states,
            last.residuals.ravel(),
            (last.levels <= max(_RARE_LEVEL, np.median(last.levels))).ravel(),
        )
