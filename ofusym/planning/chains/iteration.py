"""Policy iteration on one mesh."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.planning.chains.linear import Equations
from ofusym.planning.chains.mesh import Mesh
from ofusym.planning.chains.problem import Problem
from ofusym.planning.chains.search import Search
from ofusym.planning.grid.candidates import idle

_MOST_STEPS = 60
_MOST_LEAPS = 4  # nothing guards them, and from a good start so many are enough
_REDUCTION = 0.05  # of the residual by an iterative solve, since the policy will change again
_ROUNDING = 1e-14
_LEAST_SCALE = 1e-7  # of the reward's spread over the box, for a gain of zero
_DEVIATIONS_A_MEAN = 1.25  # a Gaussian's deviation over its mean absolute one, which tolls inflate less


@dataclass(frozen=True, eq=False)
class Field:
    problem: Problem
    gain: float
    bias: np.ndarray  # zero at the start
    actions: np.ndarray
    reward: np.ndarray  # less the tolls
    mass: np.ndarray  # the share of time at each node
    scale: float  # that tolerances are relative to
    error: float  # of the gain, from what is left of the equation; infinite if it did not settle

    @property
    def mesh(self) -> Mesh:
        return self.problem.mesh

    @property
    def is_solved(self) -> bool:
        return self.error < math.inf

    @cached_property
    def marginals(self) -> list[np.ndarray]:
        """The box must hold where waits begin and where they are spent, so each counts for half."""
        problem, mesh, (states, actions, mass) = self.problem, self.mesh, self.support
        if not problem.dynamics.flows:
            return mesh.marginals(self.mass)
        stays = problem.dynamics.at_level(0).stays(problem.theta, mesh, np.vstack([states, actions]))
        shares = np.nan_to_num(mass[stays.owners] * stays.chances)
        along = np.bincount(mesh.nearest(np.nan_to_num(stays.points)), shares, mesh.size)
        return mesh.marginals((self.mass + along) / 2)

    @cached_property
    def deviations(self) -> np.ndarray:
        """Of the states. Each is at least a cell."""
        pairs = zip(self.marginals, self.mesh.axes, strict=True)
        return np.sqrt([abs(mass @ (x - mass @ x) ** 2) for mass, x in pairs]) + self.mesh.step

    @cached_property
    def support(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The states, the actions and the mass of the nodes that count in a mean."""
        counts = np.abs(self.mass) > 1e-14
        return self.mesh.nodes[:, counts], self.actions[:, counts], self.mass[counts]


def _first_guess(problem: Problem, near: Field | None) -> tuple[np.ndarray, np.ndarray]:
    mesh = problem.mesh
    if near is None:
        return np.zeros(mesh.size), np.tile(idle(problem.dynamics.system.actions)[:, None], mesh.size)
    if near.mesh is mesh:
        return near.bias, near.actions
    return near.mesh.read(near.bias, mesh.nodes), near.actions[:, near.mesh.nearest(mesh.nodes)]


def iterate(problem: Problem, near: Field | None, tolerance: float, scan: int) -> Field:
    """Until the equation holds at every node, to the tolerance of the scale plus that node's regret."""
    mesh, search = problem.mesh, Search(problem, scan)
    bias, actions = _first_guess(problem, near)
    ones, start = np.ones(mesh.size), np.zeros(mesh.size)
    start[mesh.nearest(mesh.states.start[:, None])] = 1.0
    bias, gain, defect = bias - start @ bias, near.gain if near else 0.0, 1e-3 if near else 1.0
    least = max(_LEAST_SCALE * mesh.spread, near.scale / 4 if near and near.is_solved else 0.0)
    sizes, scans = ones * (near.scale if near else mesh.spread), near is None
    leaps = _MOST_LEAPS if near and search.polishes and problem.dynamics.is_smooth else 0
    if leaps:
        actions, defect = search.leap(bias, actions)[0], 1.0
    else:
        actions, _ = search.improve(bias, actions, sizes * max(tolerance, 1e-3 * defect), scans)
    for step in range(_MOST_STEPS):
        matrix, reward = search.chain(actions)
        equations = Equations(matrix, ones, start, mesh.shape)
        # Near the end the policy hardly changes, and one long solve is quicker than several short ones.
        reduction = min(_REDUCTION, max(defect, tolerance / defect / 3)) if step and defect else _REDUCTION
        change = equations.solve(np.append(reward - matrix @ bias - gain, -start @ bias), reduction)
        if not np.isfinite(change.sum()):
            defect = math.inf
            break
        bias, gain = bias + change[:-1], gain + change[-1]
        rounding = _ROUNDING / tolerance * matrix.data[matrix.indptr[:-1]] * np.abs(bias)
        sizes = max(abs(gain), least) + np.abs(reward - gain) + np.abs(rounding)
        # A scan is dear, so it is made when the polish seems nearly done, and now and then before.
        scans = defect < math.sqrt(tolerance) or (near is None and step < 3) or step % 4 == 3
        if step + 1 < leaps and not scans:
            actions, worth = search.leap(bias, actions)
        else:
            slack = sizes * max(tolerance, 1e-3 * min(defect, 1))
            actions, worth = search.improve(bias, actions, slack, scans, is_sampled=near is not None)
        defect = float((np.abs(worth - problem.discount * bias - gain) / sizes).max())
        if defect <= tolerance and (scans or not search.polishes):
            break
    if not defect <= tolerance:
        return Field(problem, gain, bias, actions, reward, start, max(abs(gain), least), math.inf)
    mass = equations.solve_transposed(np.append(0 * ones, 1.0), max(tolerance, 1e-9))[:-1]
    mass /= mass.sum()
    gain, deviation = float(mass @ worth), _DEVIATIONS_A_MEAN * float(np.abs(mass) @ np.abs(reward - gain))
    error = (defect + (tolerance if search.polishes else 100 * _ROUNDING)) * float(np.abs(mass) @ sizes)
    return Field(
        problem,
        gain,
        bias,
        actions,
        reward,
        mass,
        max(abs(gain), deviation, _LEAST_SCALE * mesh.spread),
        error,
    )
