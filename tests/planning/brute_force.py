"""A policy by plain policy iteration on the simulator's own steps. It shares nothing with `solve`."""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import ndtri

from ofusym.runtime.jit import control_law
from ofusym.runtime.tiles import LANES, Controller
from ofusym.runtime.walls import PERIODIC

NODES = (0, 400, 48, 14)  # along each real axis, by the number of them
DISCOUNT = 1 - 1e-5


@control_law
def nearest_node(count, tile, data):
    """The data: how many states and actions; each axis's origin, spacing and nodes; the actions."""
    d, m = int(data[0]), int(data[1])
    for lane in range(count):
        node = 0
        for k in range(d):
            position = np.rint((tile[k * LANES + lane] - data[2 + 3 * k]) / data[3 + 3 * k])
            node = node * int(data[4 + 3 * k]) + int(
                min(position, data[4 + 3 * k] - 1) if position > 0 else 0
            )
        for action in range(m):
            tile[(d + action) * LANES + lane] = data[2 + 3 * d + node * m + action]


def controller_for(system, runs, box):
    """`runs` is an Ensemble, which takes the single steps."""
    axes = _axes(system, box)
    states = np.array(list(itertools.product(*axes))).T
    count, menu, draws = states.shape[1], _menu(system, len(axes)), _draws(system.draws)
    points, actions = np.tile(states, menu.shape[1]), np.repeat(menu, count, 1)
    if system.constraints:
        actions = system.constraints.nearest(points, actions)
    steps = [runs.step_from(points, actions, np.repeat(draw[:, None], points.shape[1], 1)) for draw in draws]
    moves = _interpolation(axes, np.nan_to_num([reached for reached, _ in steps]))
    rewards = np.nan_to_num(steps[0][1], nan=-1e30, neginf=-1e30)
    values, rows = np.zeros(count), None
    for _ in range(15):
        before, rows = (
            rows,
            (rewards + moves @ values).reshape(-1, count).argmax(0) * count + np.arange(count),
        )
        if np.array_equal(before, rows):
            break
        values = splu((sparse.eye_array(count) - DISCOUNT * moves[rows]).tocsc()).solve(rewards[rows])
    header = [len(axes), len(menu), *(x for axis in axes for x in (axis[0], axis[1] - axis[0], len(axis)))]
    policy = Controller(nearest_node, np.append(header, actions[:, rows].T), len(menu))
    return system.constraints.after(policy) if system.constraints else policy


def _axes(system, box):
    states = system.states
    box = np.where((states.walls == PERIODIC)[:, None], np.column_stack([states.low, states.high]), box)
    nodes = NODES[states.lattices.count(None)] // (1 + (len(box) == 3 and any(states.lattices)))
    return [
        np.unique(own.nearest(np.arange(ends[0], ends[1] + own.spacing / 2, own.spacing)))
        if own
        else np.linspace(*ends, nodes)
        for own, ends in zip(states.lattices, box, strict=True)
    ]


def _menu(system, dimension):
    actions = system.actions
    count = round((0, 41, 15, 9)[dimension] ** (1 / len(actions))) + (len(actions) > 1)
    ranges = zip(actions.low, actions.high, actions.choices, strict=True)
    values = [np.linspace(low, high, count) if own is None else own for low, high, own in ranges]
    return np.array(list(itertools.product(*values))).T


def _draws(count):
    """Equally likely draws with a unit covariance."""
    if count != 1:
        return np.vstack([np.eye(count), -np.eye(count)]) * count**0.5 if count else np.zeros((1, 0))
    quantiles = ndtri((np.arange(7) + 0.5) / 7)
    return quantiles[:, None] / quantiles.std()


def _interpolation(axes, reached):
    """The mean over the draws of multilinear interpolation, with a row for each point."""
    columns, weights = (
        np.zeros((reached.shape[2], len(reached), 1), int),
        np.full((1, 1, 1), 1 / len(reached)),
    )
    for axis, values in zip(axes, reached.transpose(1, 2, 0), strict=True):
        position = ((values - axis[0]) / (axis[1] - axis[0])).clip(0, len(axis) - 1 - 1e-9)[..., None]
        cell, part = columns * len(axis) + position.astype(int), position % 1
        columns, weights = np.dstack([cell, cell + 1]), np.dstack([weights * (1 - part), weights * part])
    starts = np.arange(len(columns) + 1) * columns[0].size
    size = np.prod([len(axis) for axis in axes])
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(columns), size))
