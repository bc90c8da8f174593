"""Whether a policy lives on the edge of its box, judged from the grid alone."""

import math

import numpy as np

from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.schemes.scheme import Field
from ofusym.runtime.walls import FREE

_DISTORTED = 0.08  # of an axis: nearer to an end, any policy slackens, since the bias is flat beyond it
# Densities at an end, as shares of the highest: more than any ripple, and about the mode's own.
_HEAVY, LIVES_THERE = 0.05, 0.9

LEANS = "the policy leans on the edge of its box"


def leans(field: Field) -> bool:
    """Whether the policy heads out of an open end of the box, though some action there would head in."""
    grid, problem = field.grid, field.scheme.problem
    ends = [(k, end) for k, pair in enumerate(grid.ends.tolist()) for end in (0, 1) if pair[end] == FREE]
    if problem.has_tolls or not ends:
        return False
    # Agents ask at every solve, so the policy's own drift is found for all the ends at once.
    mode, kernel = int(field.mass.argmax()), problem.written_kernel
    nodes = [_near_end(grid, mode, k, end, _DISTORTED) for k, end in ends]
    drifts = kernel.packed(grid.nodes.take(nodes, 1), field.actions.take(nodes, 1), field.theta)
    for column, (k, end) in enumerate(ends):
        outward = 2 * end - 1
        if not (speed := outward * drifts[k, column]) > 0:
            continue
        others = problem.glance(grid.nodes[:, [nodes[column]]], problem.few_actions, field.theta)[k]
        last = [_near_end(grid, mode, k, end, 0)]
        at_end = kernel.packed(grid.nodes[:, last], field.actions[:, last], field.theta)[k, 0]
        # A drift that dies away towards a wall never gets there, and so takes nothing from it.
        if (outward * others < 0).any() and (grid.is_cut[k, end] or outward * at_end > speed / 2):
            return True
    return False


def _near_end(grid: Grid, node: int, k: int, end: int, share: float) -> int:
    """The node in line with a given one along axis k, at a share of that axis from its end."""
    count, stride = grid.shape[k], math.prod(grid.shape[k + 1 :])
    place = count - 1 - int(share * count) if end else int(share * count)
    return node + (place - node // stride % count) * stride


def leans_hard(field: Field, share: float = _HEAVY) -> bool:
    """Whether it leans, with a density at an open end of over `share` of the highest."""
    marginals = field.grid.marginals(field.mass)
    ends = np.array([marginal[[0, -1]] / marginal.max() for marginal in marginals])
    return bool(((ends > share) & (field.grid.ends == FREE)).any()) and leans(field)
