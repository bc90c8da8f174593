"""The fit, level by level: first a quadratic, then ever more ridges."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ofusym.planning.ridge import directions
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.fitting import FIRST_DAMPING, NO_TURNS, Fit, improved
from ofusym.planning.ridge.particles import WIDENINGS, Particles
from ofusym.planning.ridge.policy import Greedy
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.saturation import saturation_for, trusted, unsaturated
from ofusym.runtime.tiles import Controller

_FIRST_PARTICLES, _FEWEST_PARTICLES = 1024, 3072  # for the quadratic, and with ridges
_PARTICLES_AN_UNKNOWN = 3.5
_DISCOUNT = 0.75  # over the start's longest time constant
# Steps that are long for the fast states can find the equation's wrong solution, whose policy runs away.
# So the discount rises as this power of the stiffness, and a level begins with steps up to so much shorter.
_STIFF_POWER, _MOST_HASTE = 0.25, 16.0
_QUADRATIC_STEPS, _STEPS = 8, 11
# With so many unknowns a level is short and nothing turns, since more ridges pay better.
_LARGE, _LARGE_STEPS = 1400, 7
_STILL_STEPS, _CALM_STEPS = 2, 3  # the first, in which flat ridges cannot turn; the last, which are averaged
_MOST_TURNS = 600  # unknowns of directions in one step, since its cost grows as the cube of all unknowns
_ROUGH, _POOR = 0.2, 0.35  # misfits from which a step needs twice the particles, and a level twice the ridges
_PAIRS = 0.75  # for each coordinate, at each level; twice as many once it is large


class Training:
    def __init__(
        self, particles: Particles, bias: Bias, rng: np.random.Generator, saturation: np.ndarray | None = None
    ) -> None:
        self.problem, self.particles, self.fit, self._rng = particles.problem, particles, Fit(bias), rng
        self._greedy, self._is_rough = Greedy(self.problem), False
        fast, slow = self.problem.start.times(self.problem.system.eps)
        self._stiffness = max(slow / fast / 2, 1.0)
        self._discount = _DISCOUNT * self._stiffness**_STIFF_POWER / slow
        self.saturation = unsaturated(len(bias.slope)) if saturation is None else saturation

    @classmethod
    def afresh(cls, problem: Problem, rng: np.random.Generator) -> "Training":
        """With the quadratic fitted. Its first steps are short, since the start may be far off."""
        training = cls(
            Particles(problem, problem.sample(np.resize(WIDENINGS, _FIRST_PARTICLES), rng)),
            problem.first_bias,
            rng,
        )
        training._saturate()
        training._resample(0)
        for haste in np.maximum(_MOST_HASTE / 1.6 ** np.arange(_QUADRATIC_STEPS), 1.0):
            training._step(NO_TURNS, haste=haste)
        return training

    @property
    def box(self) -> np.ndarray:
        return trusted(self.particles, self.saturation)

    @property
    def controller(self) -> Controller:
        return self._controller_of(self.fit.bias)

    def _controller_of(self, bias: Bias) -> Controller:
        return self._greedy.controller(bias, self.box, self.saturation)

    def _saturate(self) -> None:
        """Choose the saturation for the present fit."""
        particles, bias = self.particles, self.fit.bias
        self.saturation = saturation_for(
            particles,
            self.saturation,
            lambda ends: self._greedy.controller(bias, trusted(particles, ends), ends),
            self._rng,
        )

    def grow(self, report: Callable[[float], None] = lambda _: None) -> None:
        bias, particles, size = self.fit.bias, self.particles, len(self.problem.chart)
        self._is_rough = bias.ridges > 0 and self.fit.misfit > _ROUGH
        if bias.ridges:
            pairs = int(_PAIRS * max(size, 12) * (1 + (bias.unknowns() > _LARGE or self.fit.misfit > _POOR)))
            residuals = self.problem.residuals(bias, particles.states, self.controller)
            new = directions.paired_directions(bias, particles, residuals, pairs)
        else:
            new = directions.first_directions(bias, particles, self._rng)
        self.fit = Fit(directions.widened(bias, particles, new))
        ridges, is_large = self.fit.bias.ridges, self.fit.bias.unknowns() > _LARGE
        count, steps = (0, _LARGE_STEPS) if is_large else (min(ridges, _MOST_TURNS // size), _STEPS)
        haste = min(self._stiffness, _MOST_HASTE)
        for step in range(steps):
            report(step / steps)
            turn = step - _STILL_STEPS
            if step == steps // 2:
                halfway = self.particles
            if turn == 0:
                self.fit = self.fit._replace(damping=max(self.fit.damping, FIRST_DAMPING))
            # The directions take turns, the newest first.
            turning = (-1 - np.arange(turn * count, (turn + 1) * count)) % ridges if turn >= 0 else NO_TURNS
            self._step(
                turning,
                1 / max(1, step + 2 + _CALM_STEPS - steps),
                haste ** max(1 - step / (steps - _CALM_STEPS), 0),
            )
        if (memory := self.particles.memory_of(halfway)) > self.problem.span:
            self.problem = replace(self.problem, memory=memory)
            self.particles = replace(self.particles, problem=self.problem)
        self._saturate()

    def settle(self, steps: int) -> None:
        """Fit the same ridges again, as after a change of theta."""
        for step in range(steps):
            self._step(NO_TURNS, 0.5 if step == steps - 1 else 1.0)

    def _resample(self, turning: int) -> None:
        fewest = _FEWEST_PARTICLES * (1 + self._is_rough) if self.fit.bias.ridges else _FIRST_PARTICLES
        count = max(fewest, int(_PARTICLES_AN_UNKNOWN * self.fit.bias.unknowns(turning)))
        self.particles = self.particles.advanced(self.controller, count, self._rng)

    def _step(self, turning: np.ndarray, share: float = 1.0, haste: float = 1.0) -> None:
        self._resample(len(turning))
        discount = haste * self._discount
        self.fit = improved(self.fit, self._controller_of, self.particles, turning, discount, share)
