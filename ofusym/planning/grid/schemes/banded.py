"""The jump equation for one state, with all of policy iteration in one compiled call.

Each iteration factors damping - G once, with no pivoting and only between each row's first and last
entries. The factors give the stationary mass, hence the gain, and then the step in the bias.
"""

import math
from typing import Any

import numpy as np

from ofusym.planning.grid.actions.search import scorer, scratch
from ofusym.planning.grid.schemes.stencil import is_plain, moments, quintic
from ofusym.planning.structs import as_setup, as_stencil
from ofusym.runtime.intrinsics import select
from ofusym.runtime.jit import compiled, internal
from ofusym.runtime.structs import after
from ofusym.runtime.tiles import LANES, at, call, dot_in_order

SCRATCH = 8 * LANES  # what `score` needs beside room for a stencil


def _score(count: int, first: int, points: int, tile: Any, setup: Any, table: Any) -> None:
    """The first loops are vectorised across the lanes; the last reads the table."""
    drift, value = at(tile, (1 + setup.actions) * LANES), at(tile, setup.value * LANES)
    axis, eps, work = setup.axes[0], setup.eps, scratch(setup, tile)
    origin, per_unit, last = axis.origin, axis.per_unit, axis.size - 1.0
    averaged, stencil = axis.averaged, as_stencil(at(work, SCRATCH))
    for lane in range(count):
        work[lane], work[LANES + lane] = (tile[lane] - origin + eps * drift[lane]) * per_unit, -averaged
    for row in range(axis.noise_from, axis.noise_to):
        for lane in range(count):
            noise = drift[(1 + row) * LANES + lane] * per_unit
            work[LANES + lane] += eps * noise * noise
    for lane in range(count):
        w = quintic(moments(work[lane] - np.floor(work[lane]), work[LANES + lane]))
        work[2 * LANES + lane], work[3 * LANES + lane], work[4 * LANES + lane] = w[0], w[1], w[2]
        work[5 * LANES + lane], work[6 * LANES + lane], work[7 * LANES + lane] = w[3], w[4], w[5]
    rate, is_high_order = 1.0 / eps, not axis.is_monotone
    for lane in range(count):
        t, v, total = work[lane], work[LANES + lane], 0.0
        if is_high_order & is_plain(t, v, last):
            for slot in range(6):
                total += work[(2 + slot) * LANES + lane] * table[int(t) - 2 + slot]
        else:
            call(setup.fill, axis, t, v, 0, stencil)
            total = dot_in_order(after(stencil), at(table, stencil.first), stencil.count)
        value[lane] = value[lane - LANES] + total * rate


score = scorer(_score)


@compiled
def stencils(fill: int, axis: int, means: np.ndarray, variance: float, rows: np.ndarray) -> None:
    for row in range(len(means)):
        call(fill, axis, means[row], variance, 0, at(rows, row * rows.shape[1]))


@internal
def _add(target: Any, factor: float, source: Any, count: int) -> None:
    for position in range(count):
        target[position] += factor * source[position]


@internal
def _stencil_at(setup: Any, x: Any, drift: Any, stride: int, stencil: Any) -> None:
    """The rows of noise follow `drift`, `stride` apart."""
    axis, variance = setup.axes[0], 0.0
    for entry in range(1, 1 + axis.noise_to):
        variance += drift[entry * stride] * drift[entry * stride]
    mean = (x[0] - axis.origin + setup.eps * drift[0]) * axis.per_unit
    variance *= setup.eps * axis.per_unit * axis.per_unit
    call(setup.fill, axis, mean, variance - axis.averaged, 0, stencil)


@internal
def _assemble(row: Any, span: Any, n: int, stencil: Any, expansion: Any, width: int, rate: float) -> None:
    """Subtract `rate` times one row of the transition matrix, and widen the row's span to hold it."""
    for slot in range(stencil.count):
        entry = as_stencil(at(expansion, (stencil.first + slot) * width))
        first, count, factor = entry.first, entry.count, -rate * after(stencil)[slot]
        wrapped = first + count - n if first + count > n else 0
        _add(at(row, first), factor, after(entry), count - wrapped)
        if wrapped:
            _add(row, factor, at(after(entry), count - wrapped), wrapped)
            first, count = 0, n
        span[0] = select(first < span[0], first, span[0])
        span[1] = select(first + count > span[1], first + count, span[1])


@internal
def _eliminate(matrix: Any, spans: Any, n: int, i: int) -> None:
    """Turn row i into its row of L and U; the diagonal holds the pivot's reciprocal."""
    row = at(matrix, i * n)
    for k in range(int(spans[2 * i]), i):
        if row[k] != 0.0:
            row[k] *= matrix[k * n + k]
            end = spans[2 * k + 1]
            _add(at(row, k + 1), -row[k], at(matrix, k * n + k + 1), int(end) - k - 1)
            spans[2 * i + 1] = select(end > spans[2 * i + 1], end, spans[2 * i + 1])
    row[i] = 1.0 / row[i]


@internal
def _solve(matrix: Any, spans: Any, n: int, x: Any) -> None:
    for i in range(n):
        first = int(spans[2 * i])
        x[i] -= dot_in_order(at(matrix, i * n + first), at(x, first), i - first)
    for i in range(n - 1, -1, -1):
        later = dot_in_order(at(matrix, i * n + i + 1), at(x, i + 1), int(spans[2 * i + 1]) - i - 1)
        x[i] = (x[i] - later) * matrix[i * n + i]


@internal
def _occupancy(matrix: Any, spans: Any, n: int, start: int, mass: Any) -> None:
    """The discounted time spent at each node from `start`, normalised: the transposed solve."""
    # The second pass starts from the mode, so that the way in from a far start leaves no trace.
    for _ in range(2):
        for i in range(n):
            mass[i] = i == start
        for i in range(n):
            mass[i] *= matrix[i * n + i]
            _add(at(mass, i + 1), -mass[i], at(matrix, i * n + i + 1), int(spans[2 * i + 1]) - i - 1)
        total = 0.0
        for i in range(n - 1, -1, -1):
            first = int(spans[2 * i])
            _add(at(mass, first), -mass[i], at(matrix, i * n + first), i - first)
            total += mass[i]
        for i in range(n):
            mass[i] /= total
        for i in range(n):
            start = i if mass[i] > mass[start] else start


@internal
def _measure(state: Any, n: int, mass: Any, reward: Any, values: Any, is_monotone: bool) -> None:
    """Fill in the gain, the scale and the residuals, and take the gain from `values`.

    `Field.shortfall` says why a monotone scheme may pass with nodes that fall short of the gain.
    """
    gain, spread, residual, shortfall, defect = dot_in_order(mass, values, n), 0.0, 0.0, 0.0, 0.0
    for i in range(n):
        values[i] -= gain
        spread += mass[i] * (reward[i] - gain) * (reward[i] - gain)
        defect += abs(mass[i] * values[i])
    scale = math.sqrt(select(spread > gain * gain, spread, gain * gain))
    scale = select(scale > state.floor, scale, state.floor)
    for i in range(n):
        relative = values[i] / (scale + abs(reward[i] - gain))
        residual = select(relative > residual, relative, residual)
        shortfall = select(-relative > shortfall, -relative, shortfall)
    state.gain, state.scale, state.defect, state.shortfall = gain, scale, defect, shortfall
    is_trap = is_monotone and state.damping == 0.0 and defect < state.tolerance * scale
    state.residual = select(is_trap or residual > shortfall, residual, shortfall) + (gain - gain)


@compiled
def iterate(
    maximise: int,
    iterations: int,
    start: int,
    setup_at: int,
    expansion: np.ndarray,
    nodes: np.ndarray,
    tolls: np.ndarray,
    theta: np.ndarray,
    progress: np.ndarray,
    bias: np.ndarray,
    actions: np.ndarray,
    outputs: np.ndarray,
    mass: np.ndarray,
    tile: np.ndarray,
    work: np.ndarray,
) -> None:
    """`work` holds zeros at first: the matrix, two ends for each row, then the table."""
    setup, state, stencil = as_setup(setup_at), progress[0], as_stencil(at(tile, 0))
    n, width, rate = len(bias), expansion.shape[1], 1.0 / setup.eps
    matrix, spans, table = at(work, 0), at(work, n * n), at(work, n * n + 2 * n)
    reward, values = at(outputs, (len(outputs) - 2) * n), at(outputs, (len(outputs) - 1) * n)
    for _ in range(iterations):
        for row in range(len(expansion)):
            entry, total = as_stencil(at(expansion, row * width)), 0.0
            for slot in range(entry.count):
                node = entry.first + slot
                total += after(entry)[slot] * bias[node if node < n else node - n]
            table[row] = total
        call(maximise, 0, n, n, nodes, actions, outputs, tile, setup, theta, table, state.slack)
        for i in range(n):
            for column in range(int(spans[2 * i]), int(spans[2 * i + 1])):
                matrix[i * n + column] = 0.0
            spans[2 * i], spans[2 * i + 1] = i, i + 1
            matrix[i * n + i] = rate * (1.0 + 1e-12) + state.damping
            _stencil_at(setup, at(nodes, i), at(outputs, i), n, stencil)
            _assemble(at(matrix, i * n), at(spans, 2 * i), n, stencil, at(expansion, 0), width, rate)
            _eliminate(matrix, spans, n, i)
            reward[i] -= tolls[i]
            values[i] -= rate * bias[i] + tolls[i]
        _occupancy(matrix, spans, n, start, at(mass, 0))
        _measure(state, n, at(mass, 0), reward, values, setup.axes[0].is_monotone != 0)
        _solve(matrix, spans, n, values)
        _add(at(bias, 0), 1.0, values, n)
        level = dot_in_order(at(mass, 0), at(bias, 0), n)
        for i in range(n):
            bias[i] -= level
        is_final = state.slack >= 0.0 and state.damping == 0.0
        if not state.residual > state.tolerance:
            if is_final or state.residual != state.residual:
                return
            state.damping = 0.0
        state.damping *= state.easing * (state.damping > 1e-12 * rate)
        state.slack = 1e-2 * state.tolerance * state.scale
