"""A charge for being near an open end of the box, so that leaving the box never pays.

A step out of the box stops at its edge, for nothing. A policy can live on that: it fishes a stock down to
the edge, which then supplies the fish. The toll takes back more than the edge can give. It rises smoothly
over a fixed share of the box, so a scheme of high order still converges.
"""

import numpy as np

from ofusym.planning.grid import candidates
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.problem import Problem
from ofusym.runtime.walls import FREE

RAMP = 0.06  # of the box's width
_LEAST_CELLS = 1.5
_SEVERITY = 8.0  # at the edge, in ranges of the reward; over the ramp the mean is a quarter of that


def tolls(problem: Problem, grid: Grid, action_scales: np.ndarray) -> np.ndarray:
    """What each node costs for each unit of time."""
    actions = candidates.sample(problem.system.actions, action_scales, 5)
    is_usual = (np.abs(actions.T - problem.idle) <= action_scales).all(1)
    rows = problem.glance(grid.points(0.03, 0.3, 0.5, 0.7, 0.97), actions[:, is_usual], problem.reference)
    rows = rows.reshape(len(rows), -1)
    rows = rows[:, np.isfinite(rows).all(0)]
    charged = np.zeros(grid.size)
    if not rows.size:
        return charged
    owners = problem.system.equations.entries("noise")[:, 0]
    for k, end in np.argwhere(grid.ends == FREE):
        depth = ramp_cells(grid)[k] * grid.step[k]
        variance = (rows[problem.dimension : -1][owners == k] ** 2).sum(0).max()
        speed = np.abs(rows[k]).max() + variance / grid.width[k]
        # Noise crosses the ramp sooner than the drift does, and so must pay at a higher rate.
        haste = 1 + variance / (speed * depth) if speed else 1.0
        nearness = np.maximum(1 - np.abs(grid.nodes[k] - grid.box[k, end]) / depth, 0)
        charged += _SEVERITY * np.ptp(rows[-1]) * haste * nearness**3
    return charged


def ramp_cells(grid: Grid) -> np.ndarray:
    return np.maximum(RAMP * grid.width / grid.step, _LEAST_CELLS)
