"""An agent's solution, and its saved form."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ofusym.planning.chains import policy
from ofusym.planning.chains.domain import exact_axes
from ofusym.planning.chains.dynamics import Dynamics
from ofusym.planning.chains.iteration import Field
from ofusym.planning.chains.ladder import MOST_LEVEL, QUICK
from ofusym.planning.chains.mesh import CUBIC, LINEAR, Mesh
from ofusym.planning.chains.problem import Problem
from ofusym.planning.interface import Outline
from ofusym.planning.saved import read
from ofusym.runtime.tiles import Controller

TOLERANCE = 2e-4
_NUDGE = 1e-5  # of a parameter's range, for the gradient
_TABLE_NODES = 160


@dataclass(frozen=True, eq=False)
class ChainSolution:
    solved: Field
    open_ends: np.ndarray  # of the box, where the mesh was chosen
    deviations: np.ndarray  # of the states, likewise

    @property
    def theta(self) -> np.ndarray:
        return self.solved.problem.theta

    @property
    def gain(self) -> float:
        return self.solved.gain

    @cached_property
    @np.errstate(all="ignore")
    def gradient(self) -> np.ndarray:
        """By the envelope theorem: the mean slope of the equation, with W and the actions held."""
        field, box = self.solved, self.solved.problem.dynamics.system.parameters
        (states, actions, mass), gradient = field.support, np.zeros(len(box))
        for k in np.flatnonzero(box.low < box.high):
            ends = self.theta[k] + _NUDGE * (box.high[k] - box.low[k]) * np.array([-1, 1])
            ends = ends.clip(min(box.low[k], self.theta[k]), max(box.high[k], self.theta[k]))
            thetas = np.where(np.arange(len(box)) == k, ends[:, None], self.theta)
            low, high = (replace(field.problem, theta=t).worth(field.bias, states, actions) for t in thetas)
            gradient[k] = mass @ (high - low) / (ends[1] - ends[0])
        return gradient

    @cached_property
    @np.errstate(all="ignore")
    def variance(self) -> float:
        states, actions, mass = self.solved.support
        return max(float(mass @ self.solved.problem.variances(self.solved.bias, states, actions)), 0.0)

    @cached_property
    @np.errstate(all="ignore")
    def controller(self) -> Controller:
        mesh = self.solved.mesh
        factor = int(np.clip(_TABLE_NODES // mesh.size, 2, 4)) if (~mesh.is_exact).sum() == 1 else 1
        return policy.controller(self.solved, factor, TOLERANCE / 10)

    @cached_property
    @np.errstate(all="ignore")
    def outline(self) -> Outline:
        field, controller = self.solved, policy.controller(self.solved, 1, TOLERANCE)

        def loss_rates(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
            # Whole states repeat, and a point costs as much as its branches.
            points = np.vstack([np.tile(states, 2), np.hstack([controller(states), actions])])
            distinct, places = np.unique(points, axis=1, return_inverse=True)
            worth = field.problem.worth(field.bias, *np.split(distinct, [len(states)]))
            return np.subtract(*worth[places].reshape(2, -1))

        return Outline(controller, loss_rates)

    def arrays(self) -> dict[str, np.ndarray]:
        field, mesh = self.solved, self.solved.mesh
        numbers = field.gain, field.scale, field.error, mesh.pace, mesh.worst, mesh.spread
        return {
            "theta": self.theta.copy(),
            **{name: getattr(field, name).copy() for name in ("bias", "actions", "reward", "mass")},
            "mesh": np.column_stack([mesh.box, mesh.shape, mesh.tolls, self.open_ends, self.deviations]),
            "numbers": np.array([*numbers, mesh.order, field.problem.dynamics.level]),
        }


def restored(dynamics: Dynamics, arrays: Mapping[str, np.ndarray]) -> ChainSolution:
    """Compiled code trusts a mesh, so every part of it is checked."""
    system = dynamics.system
    saved, is_exact = read(arrays, "mesh", (len(system.states), 7)), exact_axes(system, dynamics.equation)
    gain, scale, error, pace, worst, spread, order, level = read(arrays, "numbers", (8,)).tolist()
    box, shape = saved[:, :2].copy(), tuple(int(count) for count in saved[:, 2])
    is_valid = (
        order in (CUBIC, LINEAR)
        and level in range(MOST_LEVEL + 1)
        and min(pace, spread, scale) > 0
        and (np.array(shape) >= np.where(is_exact, 1, CUBIC)).all()
        and math.prod(shape) <= QUICK.most_nodes
        and (box[:, 0] <= box[:, 1]).all()
    )
    if not is_valid:
        raise ValueError("the saved plan's grid does not fit the model")
    mesh = Mesh(system.states, box, shape, is_exact, saved[:, 3].copy(), pace, worst, spread, int(order))
    actions = read(arrays, "actions", (len(system.actions), mesh.size))
    if not ((system.actions.low <= actions.T) & (system.actions.high >= actions.T)).all():
        raise ValueError("the saved plan has actions that the model does not allow")
    problem = Problem(dynamics.at_level(int(level)), read(arrays, "theta", system.parameters.low.shape), mesh)
    bias, reward, mass = (read(arrays, name, (mesh.size,)) for name in ("bias", "reward", "mass"))
    field = Field(problem, gain, bias, actions, reward, mass, scale, error)
    return ChainSolution(field, saved[:, 4:6] != 0, saved[:, 6].copy())
