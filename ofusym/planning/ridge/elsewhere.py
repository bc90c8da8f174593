"""A look for a better place to keep the state than the one that a plan was fitted in."""

import numpy as np

from ofusym.planning.lq.equations import NoOptimum
from ofusym.planning.ridge.problem import Problem
from ofusym.planning.ridge.start import Start, start_of

_DISTANCES = np.geomspace(3, 1000, 48)  # spreads, about an eighth apart
_SCATTERED = 32  # directions, besides the axes


def better_start(problem: Problem, box: np.ndarray, ceiling: float) -> Start | None:
    """A steady state outside the box whose linear-quadratic gain is over the ceiling.

    It is sought from the probe with the highest reward, if that is over the ceiling too.
    """
    dynamics, own, d = problem.dynamics, problem.start, len(box)
    scattered = np.random.default_rng(0).standard_normal((d, _SCATTERED))
    rays = np.hstack([np.eye(d), -np.eye(d), scattered / np.linalg.norm(scattered, axis=0)])
    probes = problem.inside(own.centre[:, None] + own.spread[:, None] * np.kron(rays, _DISTANCES))
    rewards = dynamics.rewards(probes, np.repeat(own.rest[:, None], probes.shape[1], axis=1))
    rewards = np.where(_is_outside(problem, box, probes) & np.isfinite(rewards), rewards, -np.inf)
    if not rewards.max() > ceiling:
        return None
    try:
        other = start_of(dynamics, probes[:, rewards.argmax()])
    except NoOptimum:
        return None
    point = other.centre[:, None], other.rest[:, None]
    drift, places, variances = dynamics.rates(*point)
    i, j = places.T
    gain = dynamics.rewards(*point)[0] - (other.curvature[i, j] * (1 + (i != j))) @ variances[:, 0]
    is_steady = (np.abs(drift[:, 0]) * other.times(problem.system.eps)[1] < other.spread).all()
    offset = problem.system.states.unwrapped(other.centre[:, None], own.centre)[:, 0] - own.centre
    is_new = (np.abs(offset) > own.spread).any() and _is_outside(problem, box, point[0])[0]
    return other if is_steady and is_new and gain > ceiling else None


def _is_outside(problem: Problem, box: np.ndarray, states: np.ndarray) -> np.ndarray:
    states, used = problem.inside(states), problem.chart.states
    return np.asarray(((states < box[:, :1]) | (states > box[:, 1:]))[used].any(0))
