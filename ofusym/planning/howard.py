"""Policy iteration on one grid.

It is Newton's method on gain = max_a {r + GW}: improve the policy, then solve
(damping - G) dW = r + GW - gain. The damping acts on the step alone, so it does not move the
solution; it makes the first steps from a poor guess short ones, and then fades away.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ofusym.planning import line, search
from ofusym.planning.grid import Grid
from ofusym.planning.jump import Jump
from ofusym.planning.problem import Problem
from ofusym.planning.scheme import Field, Scheme


@dataclass(frozen=True)
class Pace:
    damping: float  # at first, relative to the rate at which the state crosses the box
    easing: float
    iterations: int


NEWTON, COLD, CAUTIOUS = Pace(0.0, 0.0, 25), Pace(1.0, 0.25, 60), Pace(2.0, 0.7, 80)


def scheme_for(problem: Problem, grid: Grid, is_monotone: bool = False) -> Scheme:
    if problem.eps:
        return Jump(problem, grid, is_monotone)
    from ofusym.planning.diffusion import Diffusion

    return Diffusion(problem, grid, is_monotone)


def solve_on(scheme: Scheme, theta: np.ndarray, tolerance: float, guess: Field | None, floor: float) -> Field:
    """Solve from a guess on any grid, or from nothing. `floor` is the least scale of reward worth resolving."""
    grid = scheme.grid
    if guess is None:
        bias, actions = np.zeros(grid.size), scheme.problem.idling(grid.size)
        return iterate(scheme, theta, bias, actions, tolerance, floor, COLD, floor)
    old = guess.grid
    turns = scheme.problem.unwrap(old.centre[:, None], grid.centre)[:, 0] - old.centre
    old = replace(old, low=old.low + turns, high=old.high + turns) if turns.any() else old
    actions = np.ascontiguousarray(old.resample(guess.actions, grid.axes, 1))
    bias = old.resample(guess.bias[None], grid.axes, 2 if scheme.is_monotone else 4)[0]
    # Beyond the old box the bias is unknown, and a flat one would be a trap; only the policy carries over.
    is_larger = bool(((grid.low < old.low - old.step / 2) | (grid.high > old.high + old.step / 2)).any())
    mass = None
    if len(grid.shape) > 1:
        mass = old.resample(guess.mass[None], grid.axes, 4)[0]
        mass = None if is_larger or not mass.sum() > 0 else mass / mass.sum()
    arguments = tolerance, floor, NEWTON, guess.scale, is_larger, mass
    field = iterate(scheme, theta, bias.copy(), actions.copy(), *arguments)
    if field.is_solved:
        return field
    if scheme.is_monotone:
        return solve_on(scheme, theta, tolerance, None, floor)
    return iterate(scheme, theta, bias, actions, tolerance, floor, CAUTIOUS, guess.scale)


def iterate(
    scheme: Scheme,
    theta: np.ndarray,
    bias: np.ndarray,
    actions: np.ndarray,
    tolerance: float,
    floor: float,
    pace: Pace,
    scale: float,
    evaluates_first: bool = False,
    mass: np.ndarray | None = None,
) -> Field:
    """Overwrites `bias` and `actions`. `scale` and `mass` are guesses."""
    slack = search.EVALUATE if evaluates_first else 1e-2 * tolerance * scale
    damping = 0.0
    if pace.damping:
        damping = pace.damping * crossing_rate(
            scheme, scheme.improve(theta, bias, actions.copy(), search.EVALUATE)
        )
    state = np.array([0.0, scale, math.inf, math.inf, damping, pace.easing, tolerance, slack, floor])
    if isinstance(scheme, Jump) and scheme.problem.dimension == 1:
        reward, mass = _on_line(scheme, theta, state, bias, actions, pace.iterations)
    else:
        from ofusym.planning.newton import iterate_anywhere

        reward, mass = iterate_anywhere(scheme, theta, state, bias, actions, pace.iterations, mass)
    gain, scale, residual, defect = state[: line.DAMPING].tolist()
    return Field(scheme, theta, gain, bias, actions, reward, mass, residual, defect, scale)


def crossing_rate(scheme: Scheme, outputs: np.ndarray) -> float:
    """Roughly how often the state could cross half the box, which sets the unit of time."""
    problem, half = scheme.problem, scheme.grid.width[:, None] / 2
    rates = (np.abs(outputs[: problem.dimension]) / half + problem.variances(outputs) / half**2).sum(0)
    rate = float(rates[np.isfinite(rates)].sum()) / len(rates) or 1e-3 / problem.system.eps
    return rate / (1 + rate * problem.eps)


def _on_line(
    scheme: Jump, theta: np.ndarray, state: np.ndarray, bias: np.ndarray, actions: np.ndarray, iterations: int
) -> tuple[np.ndarray, np.ndarray]:
    n, expansion = len(bias), scheme.expansions[0]
    outputs, mass = np.empty((scheme.rows, n)), np.empty(n)
    arrays = scheme.setup, expansion, scheme.grid.nodes, theta, state, bias, actions, outputs, mass
    tile, work = np.zeros(scheme.tile_size), np.zeros(n * (n + 2) + len(expansion))
    per_call = iterations if n <= 300 else 1
    for _ in range(iterations // per_call):
        is_final = state[line.DAMPING] == 0 and state[line.SLACK] >= 0
        line.iterate(search.maximise.address, per_call, scheme.start, *arrays, tile, work)
        if math.isnan(state[line.RESIDUAL]) or (is_final and state[line.RESIDUAL] <= state[line.TOLERANCE]):
            break
    return outputs[-2], mass
