"""Where the feedback from each coordinate stops growing.

Bounded actions that chase one large error have nothing left for the rest: a quadrotor far below its station
runs both rotors flat out, and tips over. The cure is nested saturation: the outer states of a cascade are
clipped before the controller sees them. How many, and where, is found by trying runs from far away.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ofusym.planning.ridge.chart import KIND, SINE, VERSINE
from ofusym.planning.ridge.dynamics import influences
from ofusym.planning.ridge.particles import Particles, core_of
from ofusym.planning.ridge.problem import Problem
from ofusym.runtime.tiles import LANES, Controller
from ofusym.simulation.ensemble import Ensemble

_SPANS, _MOST_STEPS = 32, 768  # of a trial
_REACHES = 1.5, 4.0, 10.0, 30.0, 100.0  # at which feedback may saturate; the first hardly touches the core
_NEAREST, _FARTHEST = 3.0, 30.0  # starts, in reaches
_MOST_LAYERS = 3
_NEUTRAL = 0.05  # the growth in one span that is taken for none
# Factors on the cost: that a further layer must save, and a wider saturation, which risks rare crashes.
_CLEARLY, _BY_FAR = 1.05, 1.6
_HEAVY = 4.0  # reaches: only where particles go so far is there that risk. Gaussian ones go 2.4.
_RUINED = 100.0  # times the least cost from the same start: so one crash outweighs a slow way back for all


def unsaturated(size: int) -> np.ndarray:
    return np.tile([0.0, np.inf], (size, 1))


def saturation_for(
    particles: Particles,
    earlier: np.ndarray,
    controller_with: Callable[[np.ndarray], Controller],
    rng: np.random.Generator,
) -> np.ndarray:
    """For each coordinate, a middle and a half-width. That is infinite if the runs come back without.

    Any that had one keeps one, since a better fit may pass the trials without, and still crash rarely.
    """
    problem, system, kept = particles.problem, particles.problem.system, np.isfinite(earlier[:, 1])
    is_bounded = system.constraints or np.isfinite([system.actions.low, system.actions.high]).any()
    if not (is_bounded and (layers := _layers(problem))):
        return earlier
    trials = _Trials(particles, problem.chart.states[layers[0]], controller_with, rng)
    middle, reach = particles.core

    def clipping(layer: np.ndarray, reaches: float) -> np.ndarray:
        return np.column_stack([middle, np.where(layer & (reach > 0), reaches * reach, np.inf)])

    trial = trials.run(best := clipping(kept, _REACHES[0]))
    if trial.is_back and not kept.any():
        return best
    for layer in (layer for layer in layers if layer.sum() > kept.sum()):
        if (other := trials.run(tried := clipping(layer, _REACHES[0]))).beats(trial, _CLEARLY):
            best, trial, kept = tried, other, layer
    is_heavy = (np.abs(particles.box - middle[:, None]).max(1) > _HEAVY * reach).any()
    for reaches in _REACHES[1:] if kept.any() else ():
        other = trials.run(tried := clipping(kept, reaches))
        if not other.beats(trial, _BY_FAR if is_heavy else 1.0):
            break
        best, trial = tried, other
    return best


def _layers(problem: Problem) -> list[np.ndarray]:
    """Growing sets of coordinates. A state is the further out in a cascade, the fewer others it moves.

    States that run away by themselves need all their feedback, and so do those that move them.
    """
    chart, start, moved = problem.chart, problem.start, influences(problem.system).sum(0)
    steps = np.diag(start.spread / 10)
    points = problem.inside(start.centre[:, None] + np.hstack([steps, -steps]))
    drifts = problem.dynamics.rates(points, np.repeat(start.rest[:, None], points.shape[1], axis=1))[0]
    slopes = np.nan_to_num(np.subtract(*np.split(drifts, 2, axis=1)) / (2 * steps.diagonal()))
    layers = []
    for count in np.unique(moved[chart.states])[:-1][:_MOST_LAYERS]:
        own = np.ix_(moved <= count, moved <= count)
        if np.linalg.eigvals(slopes[own]).real.max() * problem.span > _NEUTRAL:
            break
        layers.append((moved <= count)[chart.states] & ~np.isin(chart.axes[:, KIND], (SINE, VERSINE)))
    return [layer for layer in layers if layer.any()]


def trusted(particles: Particles, saturation: np.ndarray) -> np.ndarray:
    """The box in which the fit decides the actions."""
    return np.where(np.isinf(saturation[:, 1:]), particles.crowded_box, particles.box)


class _Trial(NamedTuple):
    earned: np.ndarray  # by each run
    is_back: bool  # every one

    def beats(self, other: "_Trial", factor: float) -> bool:
        """Costs are counted from the best run of all, and judged against the lesser from the same start."""
        earned = np.array([self.earned, other.earned])
        costs = earned.max() - earned + 1e-300
        least = np.maximum(costs.min(0), np.quantile(costs.min(0), 0.25, method="lower"))
        own, others = np.fmin(costs / least, _RUINED).mean(1)
        return bool(factor * own < others)


class _Trials:
    """On common noise: from the model's start, the furthest particles, and far outer states."""

    def __init__(
        self,
        particles: Particles,
        outer: np.ndarray,
        controller_with: Callable[[np.ndarray], Controller],
        rng: np.random.Generator,
    ) -> None:
        problem, states = particles.problem, particles.states
        middle, reach = core_of(states[:, particles.unwidened])
        starts, moved = states[:, rng.integers(states.shape[1], size=LANES)], rng.choice(outer, LANES)
        distances = rng.choice([1, -1], LANES) * np.geomspace(_NEAREST, _FARTHEST, LANES)
        starts[moved, np.arange(LANES)] = middle[moved] + reach[moved] * distances
        starts[:, 1::3] = states[:, np.argsort(-np.abs(particles.points).max(0))[: len(starts[0, 1::3])]]
        starts[:, :4] = problem.system.states.start[:, None]
        self._particles, self._starts, self._seed = particles, problem.inside(starts), rng.integers(2**63)
        self._controller_with = controller_with

    def run(self, saturation: np.ndarray) -> _Trial:
        problem, controller = self._particles.problem, self._controller_with(saturation)
        rng, plant = np.random.default_rng(self._seed), problem.sampled
        runs = Ensemble(plant, problem.dynamics.theta, controller, self._starts, rng)
        earned = runs.advance(min(int(_SPANS * problem.span / plant.eps), _MOST_STEPS))
        is_back = np.isfinite(earned).all() and not self._particles.is_away(runs.states).any()
        return _Trial(np.where(np.isfinite(earned), earned, -np.inf), bool(is_back))
