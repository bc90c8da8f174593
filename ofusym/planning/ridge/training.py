"""The fit, level by level: first a quadratic, then ever more ridges."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ofusym.planning.ridge import directions
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.fitting import FIRST_DAMPING, NO_TURNS, Fit, improved
from ofusym.planning.ridge.particles import Particles
from ofusym.planning.ridge.policy import Greedy
from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.tiles import Controller

_FEWEST_PARTICLES, _PARTICLES_AN_UNKNOWN = 3072, 3.5
_DISCOUNT = 0.75  # over the start's longest time constant
_QUADRATIC_STEPS, _STEPS = 8, 11
# With so many unknowns a level is short and nothing turns, since more ridges pay better.
_LARGE, _LARGE_STEPS = 1400, 7
_STILL_STEPS, _CALM_STEPS = 2, 3  # the first, in which flat ridges cannot turn; the last, which are averaged
_MOST_TURNS = 600  # unknowns of directions in one step, since its cost grows as the cube of all unknowns
_ROUGH = 0.2  # a misfit that makes each step so noisy that it needs more particles
_PAIRS = 0.75  # for each coordinate, at each level; twice as many once it is large


class Training:
    def __init__(self, particles: Particles, bias: Bias, rng: np.random.Generator) -> None:
        self.problem, self.particles, self.fit, self._rng = particles.problem, particles, Fit(bias), rng
        self._greedy, self._is_rough = Greedy(self.problem), False

    @classmethod
    def afresh(cls, problem: Problem, rng: np.random.Generator) -> "Training":
        """With the quadratic fitted. Its first steps are short, since the start may be far off."""
        training = cls(Particles(problem, problem.sample(_FEWEST_PARTICLES, rng)), problem.first_bias, rng)
        training._resample(0)
        for haste in np.maximum(16 / 1.6 ** np.arange(_QUADRATIC_STEPS), 1.0):
            training._step(NO_TURNS, haste=haste)
        return training

    @property
    def controller(self) -> Controller:
        return self._greedy.controller(self.fit.bias, self.particles.box)

    def grow(self, report: Callable[[float], None] = lambda _: None) -> None:
        bias, particles, size = self.fit.bias, self.particles, len(self.problem.chart)
        if bias.ridges:
            pairs = int(_PAIRS * max(size, 12) * (1 + (bias.unknowns() > _LARGE)))
            residuals = self.problem.residuals(bias, particles.states, self.controller)
            new = directions.paired_directions(bias, particles, residuals, pairs)
        else:
            new = directions.first_directions(bias, particles, self._rng)
        self._is_rough = bias.ridges > 0 and self.fit.misfit > _ROUGH
        self.fit = Fit(directions.widened(bias, particles, new))
        ridges, is_large = self.fit.bias.ridges, self.fit.bias.unknowns() > _LARGE
        count, steps = (0, _LARGE_STEPS) if is_large else (min(ridges, _MOST_TURNS // size), _STEPS)
        for step in range(steps):
            report(step / steps)
            turn = step - _STILL_STEPS
            if step == steps // 2:
                halfway = self.particles
            if turn == 0:
                self.fit = self.fit._replace(damping=max(self.fit.damping, FIRST_DAMPING))
            # The directions take turns, the newest first.
            turning = (-1 - np.arange(turn * count, (turn + 1) * count)) % ridges if turn >= 0 else NO_TURNS
            self._step(turning, 1 / max(1, step + 2 + _CALM_STEPS - steps))
        if (memory := self.particles.memory_of(halfway)) > self.problem.span:
            self.problem = replace(self.problem, memory=memory)
            self.particles = replace(self.particles, problem=self.problem)

    def settle(self, steps: int) -> None:
        """Fit the same ridges again, as after a change of theta."""
        for step in range(steps):
            self._step(NO_TURNS, 0.5 if step == steps - 1 else 1.0)

    def _resample(self, turning: int) -> None:
        count = max(_FEWEST_PARTICLES, int(_PARTICLES_AN_UNKNOWN * self.fit.bias.unknowns(turning)))
        if self._is_rough:
            count = max(count, 2 * _FEWEST_PARTICLES)
        self.particles = self.particles.advanced(self.controller, count, self._rng)

    def _step(self, turning: np.ndarray, share: float = 1.0, haste: float = 1.0) -> None:
        self._resample(len(turning))
        discount = haste * _DISCOUNT / self.problem.start.times(self.problem.system.eps)[1]
        self.fit = improved(self.fit, self._greedy, self.particles, turning, discount, share)
