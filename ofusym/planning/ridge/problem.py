"""What stays fixed while a bias is fitted: the model, its start, its chart, and how runs are simulated."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ofusym.planning.ridge.bias import Bias
from ofusym.planning.ridge.chart import KIND, VERSINE, Chart
from ofusym.planning.ridge.dynamics import Dynamics, Move, relevant_states
from ofusym.planning.ridge.start import Start
from ofusym.runtime import walls
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller
from ofusym.simulation.ensemble import Ensemble
from ofusym.simulation.loops import fill_with_normals

T = TypeVar("T")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_CHUNK = 1024  # points, whose tables stay in cache. It is fixed, so that threads do not change the result.
_STRIDE = 0.1  # of the shortest time constant: an Euler step that still gives the right kind of sample
_LONGEST = 20  # times the start's own span, which bounds the cost of a check
_TYPICAL = 32


@dataclass
class Workers:
    """A plan outlives the threads that made it, so they can be taken away again."""

    map: Mapper = map


@dataclass(frozen=True, eq=False)
class Problem:
    dynamics: Dynamics
    start: Start
    memory: float = 0.0  # the time in which particles were seen to forget, if the start does not show it
    workers: Workers = field(default_factory=Workers)

    @property
    def system(self) -> System:
        return self.dynamics.system

    def at(self, theta: np.ndarray) -> "Problem":
        """Another theta, in the same chart."""
        return replace(self, dynamics=self.dynamics.at(theta))

    @cached_property
    def chart(self) -> Chart:
        system, start = self.system, self.start
        used = relevant_states(system)
        return Chart.of(system.states, used, self.dynamics.is_diffusive, start.centre, start.spread)

    @cached_property
    def first_bias(self) -> Bias:
        """The start's. With an angle's versine it keeps falling all the way round."""
        chart, start = self.chart, self.start
        curvature = chart.along(chart.along(start.curvature).T)
        own = start.curvature.diagonal()[chart.states] * chart.unit**2 * (chart.axes[:, KIND] == VERSINE)
        return Bias.quadratic(chart.along(start.slope), -2 * (curvature + np.diag(own)))

    @cached_property
    def span(self) -> float:
        """The time in which the state forgets."""
        predicted = self.start.times(self.system.eps)[1]
        return min(max(predicted, self.memory), _LONGEST * predicted)

    @cached_property
    def action_scales(self) -> np.ndarray:
        """About half the range over which each action is used."""
        actions, start = self.system.actions, self.start
        spread = np.where(start.action_spread > 0, 2 * start.action_spread, np.maximum(np.abs(start.rest), 1))
        half = np.where(actions.high > actions.low, (actions.high - actions.low) / 2, 1.0)
        return np.where(half < 10 * spread, half, spread)

    def sample(self, widenings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From the stationary distribution of the start, with the noise times each widening."""
        start, box = self.start, self.system.states
        variances, axes = np.linalg.eigh(start.covariance / np.outer(start.spread, start.spread))
        draws = (axes * np.sqrt(np.maximum(variances, 0))) @ rng.standard_normal((len(box), len(widenings)))
        return self.inside(start.centre[:, None] + start.spread[:, None] * draws * widenings)

    def inside(self, states: np.ndarray) -> np.ndarray:
        box = self.system.states
        return walls.applied(states, box.walls, box.low, box.high)

    @cached_property
    def typical(self) -> np.ndarray:
        return self.sample(np.ones(_TYPICAL), np.random.default_rng(0))

    @cached_property
    def sampled(self) -> System:
        """The plant that moves samples. Where its steps are needlessly short, they are made longer."""
        system, stride = self.system, _STRIDE * self.start.times(self.system.eps)[0]
        if self.dynamics.is_diffusive:
            return self.shortened(stride if stride > 2 * system.eps else min(system.eps, 2 * stride))
        return self.shortened(stride) if stride > 2 * system.eps and not system.is_map else system

    def shortened(self, length: float) -> System:
        step = self.system.equations.shortened(length)
        return replace(self.system, step=step, eps=length, draws=step.rows.end - step.rows.draws)

    def runs(self, plant: System, controller: Controller, rng: np.random.Generator) -> Ensemble:
        """They are not paid, since r is only needed where h is."""
        return Ensemble(plant, self.dynamics.theta, controller, plant.states.start[:, None], rng, False)

    def walker(self, controller: Controller, rng: np.random.Generator) -> Callable[..., np.ndarray]:
        """A function that moves any states by so many steps of `sampled`, with the noise times a widening."""
        runs = self.runs(self.sampled, controller, rng)

        def walk(states: np.ndarray, steps: int, widening: Any = 1.0) -> np.ndarray:
            draws = np.empty((self.sampled.draws, states.shape[1]))
            for _ in range(steps):
                fill_with_normals(rng, draws.reshape(-1))
                states = runs.step_from(states, controller(states), widening * draws)[0]
            return states

        return walk

    def in_chunks(self, work: Callable[[slice], T], count: int) -> list[T]:
        def quietly(first: int) -> T:
            with np.errstate(all="ignore"):
                return work(slice(first, min(first + _CHUNK, count)))

        return list((self.workers.map if count > _CHUNK else map)(quietly, range(0, count, _CHUNK)))

    def move(self, states: np.ndarray, actions: np.ndarray) -> Move:
        return self.dynamics.move(self.chart, states, actions)

    def moves(self, states: np.ndarray, controller: Controller) -> list[Move]:
        """One for each chunk."""
        return self.in_chunks(
            lambda own: self.move(states[:, own], controller(states[:, own])), states.shape[1]
        )

    def outcomes(self, bias: Bias, states: np.ndarray, actions: np.ndarray | Controller) -> np.ndarray:
        """A row of r and one of h."""

        def part(own: slice) -> np.ndarray:
            played = actions(states[:, own]) if isinstance(actions, Controller) else actions[:, own]
            move = self.move(states[:, own], played)
            return np.array([move.rewards, bias.residuals(move)])

        return np.hstack([np.empty((2, 0)), *self.in_chunks(part, states.shape[1])])

    def residuals(self, bias: Bias, states: np.ndarray, actions: np.ndarray | Controller) -> np.ndarray:
        return self.outcomes(bias, states, actions)[1]
