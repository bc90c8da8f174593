"""From the actions at the nodes to a controller."""

import math
from dataclasses import replace

import numpy as np

from ofusym.planning import laws
from ofusym.planning.chains.iteration import Field
from ofusym.planning.chains.mesh import Mesh
from ofusym.planning.chains.search import QUICK_SCAN, Search, continuous
from ofusym.planning.grid.policy import least_jump
from ofusym.runtime.tiles import Controller

_MOST_INTERPOLATED = 4  # axes, in `laws.in_space`


def refined(mesh: Mesh, factor: float) -> Mesh:
    """With so many times the cells along each real axis."""
    added = np.where(mesh.is_exact, 0, np.rint((factor - 1) * mesh.cells)).astype(int)
    return replace(mesh, shape=tuple((added + np.array(mesh.shape, int)).tolist())) if added.any() else mesh


def controller(field: Field, factor: float, tolerance: float) -> Controller:
    """It is tabulated on a finer mesh, where the actions are searched for again."""
    system, mesh, actions = field.problem.dynamics.system, refined(field.mesh, factor), field.actions
    if not len(limits := system.actions):
        return Controller(laws.at_nearest, np.zeros(laws.RECORDS), 0)
    if mesh is not field.mesh:
        search = Search(field.problem, QUICK_SCAN, mesh.nodes)
        scans = len(continuous(limits)) < len(limits) or not field.problem.dynamics.is_smooth
        slack = np.full(mesh.size, tolerance * field.scale)
        actions, _ = search.improve(field.bias, actions[:, field.mesh.nearest(mesh.nodes)], slack, scans)
    shaped = np.nan_to_num(actions).reshape(len(limits), *mesh.shape)
    for k in np.flatnonzero(mesh.wraps & ~mesh.is_exact):
        shaped = np.concatenate([shaped, shaped.take([0], k + 1)], k + 1)
    jumps = np.zeros(len(limits))
    for action in continuous(limits):
        jumps[action] = min(
            least_jump(shaped[action], ~mesh.is_exact), (limits.high - limits.low)[action] / 3
        )
    turns = np.where(mesh.wraps, mesh.shape, 0)
    records = np.column_stack([mesh.box[:, 0], 1 / mesh.step, mesh.cells, turns, mesh.is_exact])
    bounds = np.column_stack([limits.low, limits.high, jumps, np.zeros((len(limits), len(mesh.shape)))])
    table = laws.table(records, bounds, shaped.reshape(len(limits), math.prod(shaped.shape[1:])))
    interpolates = not mesh.is_exact.all() and len(mesh.shape) <= _MOST_INTERPOLATED
    law = (laws.on_line if len(mesh.shape) == 1 else laws.in_space) if interpolates else laws.at_nearest
    policy = Controller(law, table, len(limits), regions=(np.column_stack([mesh.box, mesh.cells + 1]),))
    return system.constraints.after(policy) if system.constraints else policy
