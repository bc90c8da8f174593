"""Policy iteration on one grid.

It is Newton's method on gain = max_a {r + GW}: improve the policy, then solve
(damping - G) dW = r + GW - gain. The damping acts on the step alone, so it does not move the
solution; it makes the first steps from a poor guess short ones, and then fades away.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ofusym.planning.grid.actions import search
from ofusym.planning.grid.mesh import Grid, holds
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes import banded
from ofusym.planning.grid.schemes.diffusion import Diffusion
from ofusym.planning.grid.schemes.jump import Jump
from ofusym.planning.grid.schemes.scheme import Field, Scheme
from ofusym.planning.shaping import Shape
from ofusym.planning.structs import PROGRESS


@dataclass(frozen=True)
class Pace:
    damping: float  # at first, relative to the rate at which the state crosses the box
    easing: float
    iterations: int


class Hint(NamedTuple):
    """What an earlier solution says about this one."""

    scale: float
    mass: np.ndarray | None = None
    keeps_policy: bool = False  # for the first iteration


_EXACT = 1e-9  # a residual: with no error from the grid, a few more iterations reach the optimum itself
NEWTON, GENTLE = Pace(0.0, 0.0, 25), Pace(0.3, 0.2, 30)
COLD, CAUTIOUS = Pace(1.0, 0.25, 100), Pace(2.0, 0.7, 80)


def scheme_for(
    problem: Problem, grid: Grid, is_monotone: bool = False, shape: Shape | None = None, extra: int = 0
) -> Scheme:
    if problem.eps:
        return Jump(problem, grid, is_monotone, shape, extra)
    return Diffusion(problem, grid, is_monotone, shape)


def solve_on(scheme: Scheme, theta: np.ndarray, tolerance: float, guess: Field | None, floor: float) -> Field:
    """Solve from a guess on any grid, or from nothing. No scale of reward under `floor` is resolved."""
    grid, problem = scheme.grid, scheme.problem
    if guess is None:
        return iterate(scheme, theta, np.zeros(grid.size), problem.idling(grid.size), tolerance, floor, COLD)
    old = guess.grid
    if problem.periods.any():
        old = replace(
            old, box=old.box + problem.unwrap(old.centre[:, None], grid.centre) - old.centre[:, None]
        )
    actions = np.ascontiguousarray(old.resample(guess.actions, grid.axes, 1))
    bias, mass = old.resample(
        np.stack([guess.bias if scheme.shape else guess.whole_bias, guess.mass]),
        grid.axes,
        2 if scheme.is_monotone else 6,
    )
    # Beyond the old box the bias is unknown, and a flat one would be a trap; only the policy carries over.
    is_larger = scheme.shape is None and bool(((grid.box - old.box) * [-1, 1] > old.step[:, None] / 2).any())
    if is_larger:
        mass *= holds(old.box, grid.nodes)
    hint = Hint(guess.scale, mass / mass.sum() if mass.sum() > 0 else None, is_larger)
    field = iterate(scheme, theta, bias.copy(), actions.copy(), tolerance, floor, NEWTON, hint)
    if field.is_solved:
        return field
    if scheme.is_monotone:
        return solve_on(scheme, theta, tolerance, None, floor)
    return iterate(scheme, theta, bias.copy(), actions, tolerance, floor, CAUTIOUS, Hint(guess.scale))


def iterate(
    scheme: Scheme,
    theta: np.ndarray,
    bias: np.ndarray,
    actions: np.ndarray,
    tolerance: float,
    floor: float,
    pace: Pace,
    hint: Hint | None = None,
) -> Field:
    """Overwrites `bias` and `actions`."""
    hint = hint or Hint(floor)
    if scheme.grid.is_exact.all():
        tolerance = min(tolerance, _EXACT)
    slack = search.EVALUATE if hint.keeps_policy else 1e-2 * tolerance * hint.scale
    damping = 0.0
    if pace.damping:
        outputs = scheme.improve(theta, bias, actions.copy(), search.EVALUATE)
        damping = pace.damping * scheme.crossing_rates(outputs).sum()
    progress = np.zeros(1, PROGRESS)
    state = progress[0]
    state["scale"], state["damping"], state["easing"] = hint.scale, damping, pace.easing
    state["tolerance"], state["slack"], state["floor"] = tolerance, slack, floor
    if isinstance(scheme, Jump) and scheme.is_banded:
        reward, mass = _on_line(scheme, theta, progress, bias, actions, pace.iterations)
    else:
        from ofusym.planning.grid.iteration.newton import iterate_anywhere

        reward, mass = iterate_anywhere(
            scheme.thrifty(tolerance), theta, state, bias, actions, pace.iterations, hint.mass
        )
    gain, *others = (float(state[name]) for name in ("gain", "residual", "defect", "scale", "shortfall"))
    return Field(scheme, theta, gain, bias, actions, reward, mass, *others)


def _on_line(
    scheme: Jump,
    theta: np.ndarray,
    progress: np.ndarray,
    bias: np.ndarray,
    actions: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray]:
    n, expansion = len(bias), scheme.averaging.expansions[0][0]
    outputs, mass = np.empty((scheme.rows, n)), np.empty(n)
    arrays = scheme.setup.address, expansion, scheme.grid.nodes, scheme.tolls, theta, progress, bias, actions
    tile, work = scheme.tile(), np.zeros(n * (n + 2) + len(expansion))
    state, per_call = progress[0], iterations if n <= 300 else 1
    for _ in range(iterations // per_call):
        is_final = state["damping"] == 0 and state["slack"] >= 0
        banded.iterate(search.maximise.address, per_call, scheme.start, *arrays, outputs, mass, tile, work)
        if math.isnan(state["residual"]) or (is_final and state["residual"] <= state["tolerance"]):
            break
    return outputs[-2], mass
