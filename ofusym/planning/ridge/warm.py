"""Solutions at many thetas, for agents.

An anchor is a fit at one theta that keeps its particles and its factored normal equations. Near it, a new
theta costs a few passes over those particles, and the gain is a smooth function of theta.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.arrays import prefixed, within
from ofusym.planning.interface import Outline
from ofusym.planning.lq.equations import NoOptimum
from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.bumps import BUMPS
from ofusym.planning.ridge.dynamics import Dynamics, Move
from ofusym.planning.ridge.fitting import NO_TURNS, Linearised, solved
from ofusym.planning.ridge.particles import WIDENINGS, Particles
from ofusym.planning.ridge.policy import Greedy
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.start import Start, start_of
from ofusym.planning.ridge.training import Training
from ofusym.planning.saved import read
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

# Distances from an anchor, as the change in h over the reward's deviation: within which it gives the policy,
# within which it gives a gain that can guide a search, and within which a fit can start from it.
NEAR, IN_SIGHT, IN_REACH = 0.05, 0.4, 2.0
_GOOD_MISFIT, _USABLE_MISFIT = 0.15, 0.7  # the first loses a few parts in a thousand
_WORSE = 2.0  # times the misfit of new ridges, up to which they still serve at another theta
_MORE_STEPS = 8  # before they are given up, since new ones cost several times as much
_MOST_LEVELS, _MOST_LOST = 3, 0.05
_FEWEST_KEPT, _KEPT_AN_UNKNOWN = 1024, 4
_DAMPING = 2e-4
_NUDGE = 1e-4  # of a parameter's range


@dataclass(frozen=True, eq=False)
class Anchor:
    particles: Particles
    bias: Bias
    box: np.ndarray
    saturation: np.ndarray
    misfit: float  # that its ridges had when they were new

    @classmethod
    def of(cls, training: Training, misfit: float) -> "Anchor | None":
        bias, particles = training.fit.bias, training.particles
        if particles.lost > _MOST_LOST or not training.fit.misfit < min(
            _USABLE_MISFIT, max(_WORSE * misfit, _GOOD_MISFIT)
        ):
            return None
        kept = particles.states[:, : max(_FEWEST_KEPT, _KEPT_AN_UNKNOWN * bias.unknowns())].copy()
        anchor = cls(Particles(particles.problem, kept), bias, training.box, training.saturation, misfit)
        return anchor if anchor.factor is not None else None

    @classmethod
    def afresh(cls, dynamics: Dynamics) -> "Anchor | None":
        try:
            training = Training.afresh(Problem(dynamics, start_of(dynamics)), _stream(dynamics.theta))
        except NoOptimum:
            return None
        for _ in range(_MOST_LEVELS):
            training.grow()
            if training.fit.misfit < _GOOD_MISFIT or training.particles.lost > _MOST_LOST:
                break
        return cls.of(training, training.fit.misfit)

    def followed(self, problem: Problem, distance: float) -> "Anchor | None":
        """The same ridges, fitted again at another theta."""
        training = Training(
            Particles(problem, self.particles.states),
            self.bias,
            _stream(problem.dynamics.theta),
            self.saturation,
        )
        training.settle(2 + int(4 * np.sqrt(distance)))
        if anchor := self.of(training, self.misfit):
            return anchor
        training.settle(_MORE_STEPS)
        return self.of(training, self.misfit)

    @property
    def problem(self) -> Problem:
        return self.particles.problem

    @cached_property
    def linear(self) -> Linearised:
        problem, states = self.problem, self.particles.states
        controller = Greedy(problem).controller(self.bias, self.box, self.saturation)
        return Linearised.of(problem, self.bias, problem.moves(states, controller), NO_TURNS, 0.0)

    @cached_property
    def factor(self) -> np.ndarray | None:
        return self.linear.factor(_DAMPING * self.linear.sizes)

    @cached_property
    def shares(self) -> np.ndarray:
        """Weights that mimic the stationary law: under them, no change of the bias moves the mean of h."""
        linear = self.linear
        assert self.factor is not None
        plain = (np.arange(len(linear.weights)) % len(WIDENINGS) == 0) & (linear.weights > 0)
        plain = plain / plain.sum()
        means = linear.pull(plain / np.where(plain > 0, linear.weights, 1.0) ** 2)
        means[0] = 0.0
        return plain - linear.weights * (solved(self.factor, means).astype(np.float32) @ linear.jacobian)

    def arrays(self) -> dict[str, np.ndarray]:
        parts: dict[str, Any] = {"start": self.problem.start, "bias": self.bias}
        named = {"theta": self.problem.dynamics.theta, "states": self.particles.states, "box": self.box}
        for name, part in parts.items():
            named |= prefixed(name, {field.name: getattr(part, field.name) for field in fields(part)})
        named["saturation"] = np.nan_to_num(self.saturation, posinf=0.0)  # no saved number is infinite
        return named | {"misfit": np.array(self.misfit), "memory": np.array(self.problem.memory)}

    @classmethod
    def restored(cls, system: System, is_diffusive: bool, arrays: Mapping[str, np.ndarray]) -> "Anchor":
        d, m = len(system.states), len(system.actions)
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("centre", "slope", "stir"), (d,))
        shapes |= dict.fromkeys(("curvature", "covariance", "closed"), (d, d))
        shapes |= {"rest": (m,), "action_spread": (m,), "pushes": (d, m)}
        start = Start(**{name: read(arrays, f"start.{name}", shape) for name, shape in shapes.items()})
        dynamics = Dynamics(system, is_diffusive, read(arrays, "theta", (len(system.parameters),)))
        problem = Problem(dynamics, start, float(read(arrays, "memory", ())))
        n, ridges = len(problem.chart), np.size(arrays.get("bias.offsets", ()))
        shapes = {"slope": (n,), "curvature": (n, n), "directions": (ridges, n), "offsets": (ridges,)}
        shapes["heights"] = ridges, BUMPS
        bias = Bias(**{name: read(arrays, f"bias.{name}", shape) for name, shape in shapes.items()})
        states = read(arrays, "states", (d, max(np.size(arrays.get("states", ())) // d, _FEWEST_KEPT)))
        box, misfit = read(arrays, "box", (n, 2)), float(read(arrays, "misfit", ()))
        saturation = read(arrays, "saturation", (n, 2)) if "saturation" in arrays else np.zeros((n, 2))
        saturation[saturation[:, 1] <= 0, 1] = np.inf
        anchor = cls(Particles(problem, states), bias, box, saturation, misfit)
        if anchor.factor is None:
            raise ValueError("the saved plan does not fit the model")
        return anchor


def _stream(theta: np.ndarray) -> np.random.Generator:
    return np.random.default_rng([0, *theta.view(np.uint64).tolist()])


class RidgeSolution:
    """It is a `Solution`. The bias takes one step of the anchor's least squares."""

    def __init__(self, anchor: Anchor, theta: np.ndarray) -> None:
        self.anchor, self.theta, self._problem = anchor, theta, anchor.problem.at(theta)
        self._greedy, self._states, linear = Greedy(self._problem), anchor.particles.states, anchor.linear
        move, _ = self._played(anchor.bias)
        self._change = np.where(linear.weights > 0, anchor.bias.residuals(move) - linear.residuals, 0.0)
        self.distance = linear.deviation(self._change) / (linear.deviation(move.rewards) + 1e-300)

    def _played(self, bias: Bias) -> tuple[Move, np.ndarray]:
        actions = self._greedy.controller(bias, self.anchor.box, self.anchor.saturation)(self._states)
        return self._problem.move(self._states, actions), actions

    @cached_property
    def _bias(self) -> Bias:
        anchor = self.anchor
        assert anchor.factor is not None
        return anchor.bias.moved(-solved(anchor.factor, anchor.linear.pull(self._change)), NO_TURNS)

    @cached_property
    def _final(self) -> tuple[Move, np.ndarray]:
        return self._played(self._bias)

    @np.errstate(all="ignore")
    def _mean(self, move: Move) -> float:
        return float(self.anchor.shares @ np.where(self.anchor.shares != 0, self._bias.residuals(move), 0.0))

    @cached_property
    def gain(self) -> float:
        return self._mean(self._final[0])

    @cached_property
    def gradient(self) -> np.ndarray:
        """To first order, neither the bias nor the policy need change."""
        box, problem = self._problem.system.parameters, self._problem
        nudges = _NUDGE * (box.high - box.low) * np.where(2 * self.theta > box.low + box.high, -1, 1)
        others = (problem.dynamics.at(self.theta + nudge) for nudge in np.diag(nudges))
        means = np.array(
            [self._mean(other.move(problem.chart, self._states, self._final[1])) for other in others]
        )
        return np.nan_to_num((means - self.gain) / nudges)

    @property
    def centre(self) -> np.ndarray:
        return self._states[:, Particles.unwidened].mean(1)

    @cached_property
    def variance(self) -> float:
        move, bias, own = self._final[0], self._bias, Particles.unwidened
        points = move.after[:, own]
        slopes = bias.slope[:, None] + bias.curvature @ points + bias.directions.T @ bias.profiles(points)[1]
        return float(np.nanmean((slopes * (move.mean_covariance() @ slopes)).sum(0)) / move.length)

    @np.errstate(all="ignore")
    def anchored(self) -> "RidgeSolution | None":
        """The same with an anchor that is near, if this one's ridges still serve."""
        if self.distance <= NEAR:
            return self
        anchor = self.anchor.followed(self._problem, self.distance) if self.distance <= IN_REACH else None
        return RidgeSolution(anchor, self.theta) if anchor else None

    @cached_property
    def controller(self) -> Controller:
        own = self.anchored() or self
        return own._greedy.controller(own._bias, own.anchor.box, own.anchor.saturation)

    @cached_property
    def outline(self) -> Outline:
        policy = self._greedy.controller(self._bias, self.anchor.box, self.anchor.saturation)

        def loss_rates(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
            best, played = (
                self._problem.residuals(self._bias, states, own) for own in (policy(states), actions)
            )
            return best - played

        return Outline(policy, loss_rates)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"theta": self.theta} | prefixed("anchor", self.anchor.arrays())

    @classmethod
    def restored(
        cls, system: System, is_diffusive: bool, arrays: Mapping[str, np.ndarray]
    ) -> "RidgeSolution":
        anchor = Anchor.restored(system, is_diffusive, within(arrays, "anchor"))
        return cls(anchor, read(arrays, "theta", (len(system.parameters),)))
