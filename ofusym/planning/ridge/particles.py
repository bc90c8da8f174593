"""The states at which the bias is fitted: runs of the present policy, most of them with widened noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.tiles import Controller

# Of the noise, in turn, so that the tails are fitted too. More would lose a plant whose actions are weak.
WIDENINGS = np.linspace(1.0, 1.6, 4)
_LAG = 0.5  # of the span, between two samples
_STEPS = 2, 12  # the fewest and the most that this may take
_MANY = 12  # coordinates; with more, half as many steps give enough that is new
_ASTRAY = 30.0  # robust deviations, past which a particle starts again from another
_RUNAWAY = 1e3  # spreads from the centre, past which it does so even if all the others have gone too
_CORRELATED = 0.35  # more than chance gives, even in 40 coordinates
_EDGE = 5e-4  # the share of the particles that the box leaves out at each end
_REACHES, _CROWD = 2.3, 0.03  # a crowd reaches as far as the box of a Gaussian, or as this share of them
_MARGIN = 0.5  # of the box's width: from this far outside, a run is taken to have escaped
_DEVIATIONS_A_MAD = 1.48


def oddness(values: np.ndarray, least: float | np.ndarray = 1e-300) -> np.ndarray:
    """The distance from the median along the last axis, in robust standard deviations."""
    offsets = values - np.median(values[..., :1024], axis=-1, keepdims=True)
    return offsets / np.maximum(
        _DEVIATIONS_A_MAD * np.median(np.abs(offsets[..., :1024]), -1, keepdims=True), least
    )


def core_of(values: np.ndarray) -> np.ndarray:
    """Of each row: the median, and the reach, within which nineteen in twenty lie of it."""
    middle = np.median(values, axis=1)
    return np.array([middle, np.quantile(np.abs(values - middle[:, None]), 0.95, axis=1)])


@dataclass(frozen=True, eq=False)
class Particles:
    problem: Problem
    states: np.ndarray
    age: float = 0.0  # for how long they have moved
    lost: float = 0.0  # the share that went astray on the way here
    unwidened: ClassVar = slice(None, None, len(WIDENINGS))  # those that meet the true noise

    @cached_property
    def points(self) -> np.ndarray:
        return self.problem.chart(self.states)

    @cached_property
    def box(self) -> np.ndarray:
        """In the chart's coordinates, and at least as wide as the start predicts."""
        low, high = np.quantile(self.points, [_EDGE, 1 - _EDGE], axis=1)
        room = np.maximum(2 - (high - low), 0) / 2
        return np.column_stack([low - room, high + room])

    @cached_property
    def core(self) -> np.ndarray:
        return core_of(self.points[:, self.unwidened])

    @cached_property
    def crowded_box(self) -> np.ndarray:
        """Less what only a few stragglers reach. A policy from the poor fit out there might keep them out."""
        middle, reach = self.core[:, :, None]
        crowd = np.quantile(np.abs(self.points - middle), 1 - _CROWD, axis=1, keepdims=True)
        room = np.maximum(np.maximum(_REACHES * reach, crowd), 1.0)
        return self.box.clip(middle - room, middle + room)

    def is_away(self, states: np.ndarray) -> np.ndarray:
        """Whether each is well outside the box."""
        (low, high), points = self.box.T[:, :, None], self.problem.chart(states)
        return np.asarray((np.maximum(low - points, points - high) > _MARGIN * (high - low)).any(0))

    def memory_of(self, earlier: "Particles") -> float:
        """The longest time constant, as hopping between wells may give; 0 if it is too short to show."""
        count = min(self.states.shape[1], earlier.states.shape[1])
        then, now = (
            own.points[:, :count][:, self.unwidened].clip(*own.box.T[..., None]) for own in (earlier, self)
        )
        size, covariance = len(now), np.cov(then, now)
        decay = np.linalg.solve(covariance[:size, :size] + 1e-6 * np.eye(size), covariance[:size, size:])
        correlation = np.abs(np.linalg.eigvals(decay)).max()
        return (
            (earlier.age - self.age) / np.log(min(correlation, 0.999)) if correlation > _CORRELATED else 0.0
        )

    def advanced(self, controller: Controller, count: int, rng: np.random.Generator) -> "Particles":
        problem, plant = self.problem, self.problem.sampled
        steps = int(
            np.clip(round(_LAG * problem.span / plant.eps), *_STEPS) / (1 + (len(problem.chart) > _MANY))
        )
        seed, stir = rng.integers(2**63), problem.start.stir

        def advance(own: slice) -> np.ndarray:
            indices, stream = np.arange(own.start, own.stop), np.random.default_rng([seed, own.start])
            states, widening = (
                self.states[:, indices % self.states.shape[1]],
                np.resize(WIDENINGS, len(indices)),
            )
            walk = problem.walker(controller, stream)
            if not stir.any():
                return walk(states, steps, widening)
            for _ in range(steps):
                kicks = np.sqrt(plant.eps) * widening * stir[:, None] * stream.standard_normal(states.shape)
                states = problem.inside(walk(states, 1, widening) + kicks)
            return states

        states = np.hstack(problem.in_chunks(advance, count))
        is_kept = np.isfinite(states).all(0) & (np.abs(problem.chart(states)) < _RUNAWAY).all(0)
        if is_kept.any():
            is_kept[is_kept] = (np.abs(oddness(problem.chart(states[:, is_kept]), 0.5)) < _ASTRAY).all(0)
        if not is_kept.any():
            return Particles(problem, self.states, self.age, 1.0)
        states[:, ~is_kept] = states[:, rng.choice(np.flatnonzero(is_kept), np.count_nonzero(~is_kept))]
        return Particles(problem, states, self.age + steps * plant.eps, 1 - float(is_kept.mean()))
