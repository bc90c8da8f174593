"""The jump equation for two to four states: the stencils of many steps, as `contraction` reads them."""

from typing import Any

import numpy as np

from ofusym.planning.grid.actions.search import scorer, scratch
from ofusym.planning.grid.schemes.stencil import PADDING, differentiated, is_plain, moments, quintic
from ofusym.planning.structs import as_setup, as_stencil
from ofusym.runtime.jit import compiled, internal
from ofusym.runtime.structs import after
from ofusym.runtime.tiles import LANES, at, call


@internal
def _write(setup: Any, count: int, stride: int, states: Any, drift: Any, place: Any) -> None:
    """Rows are `stride` apart, and the noise follows the drift."""
    d, eps, order = setup.states, setup.eps, setup.order
    noise, crossed = at(drift, d * stride), d * (d - 1) // 2 if order else 0
    for step in range(count):
        for row in range(crossed):
            place[row] = -setup.averaged[row]
        for index in range(setup.pair_count):
            pair = setup.pairs[index]
            product = noise[pair.left * stride + step] * noise[pair.right * stride + step]
            place[pair.row] += eps * pair.per_area * product
        place = at(place, crossed)
        for k in range(d):
            axis, v = setup.axes[k], 0.0
            for entry in range(axis.noise_from, axis.noise_to):
                v += noise[entry * stride + step] * noise[entry * stride + step]
            t = (states[k * stride + step] - axis.origin + eps * drift[k * stride + step]) * axis.per_unit
            v = v * eps * axis.per_unit * axis.per_unit - axis.averaged
            is_quintic = ((axis.is_monotone | axis.is_exact) == 0) & is_plain(t, v, axis.size - 1.0)
            powers = moments(t - np.floor(t), v)
            for derivative in range(order + 1):
                stencil = as_stencil(place)
                w = after(stencil)
                if is_quintic:
                    stencil.first, stencil.count, w[6], w[7] = int(t) - 2, 6, 0.0, 0.0
                    w[0], w[1], w[2], w[3], w[4], w[5] = quintic(powers)
                    powers = differentiated(powers)
                else:
                    call(setup.fill, axis, t, v, derivative, stencil)
                place = at(w, (stencil.count + PADDING - 1) & -PADDING)


def _score(count: int, first: int, points: int, tile: Any, setup: Any, table: Any) -> None:
    value, stencils, rate = at(tile, setup.value * LANES), scratch(setup, tile), 1.0 / setup.eps
    _write(setup, count, np.int64(LANES), tile, at(tile, (setup.states + setup.actions) * LANES), stencils)
    call(setup.contract, count, setup, table, stencils, value)
    for lane in range(count):
        value[lane] = value[lane - LANES] + rate * value[lane]


score = scorer(_score)


@compiled
def tabulate(setup: int, nodes: np.ndarray, outputs: np.ndarray, stored: np.ndarray) -> None:
    _write(as_setup(setup), nodes.shape[1], nodes.shape[1], at(nodes, 0), at(outputs, 0), at(stored, 0))


@compiled
def apply(contract: int, setup: int, table: np.ndarray, stored: np.ndarray, values: np.ndarray) -> None:
    call(contract, len(values), setup, table, stored, values)
