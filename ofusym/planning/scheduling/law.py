"""The control law that blends the policies at the nodes of a schedule.

Each policy is read at the same distance from its own centre as the state is from the blended centre. Blending
their actions at the state itself would leave an offset: between two set points, one is at full power and
the other off. Beyond the last node the blend goes on linearly, so that a growing load is still made up for.
"""

from typing import Any

import numpy as np

from ofusym.planning.laws import within
from ofusym.runtime.jit import Routine, internal
from ofusym.runtime.structs import DOUBLES, INTEGER, Doubles, Integers, Struct
from ofusym.runtime.tiles import LANES, at, call, clear


class Scale(Struct):
    """One held state."""

    row: int
    count: int  # two or more
    values: Doubles
    stride: int  # among the nodes


class Node(Struct):
    law: int  # the address of a control law on the moving states
    data: Doubles
    centre: Doubles


class Blend(Struct):
    states: int
    moving: int
    rows: Integers  # of the moving states
    actions: int
    low: Doubles
    high: Doubles
    is_finite: Integers
    scale_count: int
    scales: list[Scale]
    nodes: list[Node]


@internal
def _weigh(blend: Any, point: Any, nodes: Any, weights: Any) -> None:
    """The corners of the cell that the held states lie in."""
    nodes[0], weights[0] = 0.0, 1.0
    for k in range(blend.scale_count):
        scale, cell = blend.scales[k], 0
        value = point[scale.row * LANES]
        while cell < scale.count - 2 and value > scale.values[cell + 1]:
            cell += 1
        part = (value - scale.values[cell]) / (scale.values[cell + 1] - scale.values[cell])
        for corner in range(1 << k):
            nodes[corner] += cell * scale.stride
            nodes[(1 << k) + corner] = nodes[corner] + scale.stride
            weights[(1 << k) + corner] = weights[corner] * part
            weights[corner] *= 1.0 - part


@internal
def _act(blend: Any, point: Any, nodes: Any, weights: Any, tile: Any, centre: Any) -> None:
    """Where finite actions differ between the corners, the nearest corner decides them all."""
    d, m, corners, nearest = blend.moving, blend.actions, 1 << blend.scale_count, 0
    clear(centre, d + m)
    for corner in range(corners):
        nearest = corner if weights[corner] > weights[nearest] else nearest
        for i in range(d):
            centre[i] += weights[corner] * blend.nodes[int(nodes[corner])].centre[i]
    actions, mean, is_split = at(point, blend.states * LANES), at(centre, d), False
    for turn in range(corners):
        corner = (nearest + turn) % corners
        if weights[corner] == 0.0:
            continue
        node = blend.nodes[int(nodes[corner])]
        for i in range(d):
            tile[i * LANES] = point[blend.rows[i] * LANES] + (node.centre[i] - centre[i])
        call(node.law, 1, tile, node.data)
        for j in range(m):
            own = tile[(d + j) * LANES]
            if turn == 0:
                actions[j * LANES] = own
            is_split |= blend.is_finite[j] != 0 and own != actions[j * LANES]
            mean[j] += weights[corner] * own
    for j in range(m):
        if not (is_split or blend.is_finite[j] != 0):
            actions[j * LANES] = within(mean[j], blend.low[j], blend.high[j])


def _blended(count: int, tile: Any, blend: Any) -> None:
    corners, rows = 1 << blend.scale_count, blend.moving + blend.actions
    memory = np.empty(2 * corners + rows + rows * LANES)
    nodes, weights, centre = at(memory, 0), at(memory, corners), at(memory, 2 * corners)
    for lane in range(count):
        _weigh(blend, at(tile, lane), nodes, weights)
        _act(blend, at(tile, lane), nodes, weights, at(centre, rows), centre)
    memory[0] = 0.0  # Numba frees an array after its last use, and pointers do not count


blended = Routine(_blended, INTEGER, DOUBLES, Blend.type)
