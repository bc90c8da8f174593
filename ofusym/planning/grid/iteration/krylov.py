"""Linear solves for two or more states: GMRES, preconditioned by a monotone nearest-neighbour chain.

With L that chain's generator, the inverse of shift - G is close to (shift - L)^-1 + eps.
The first term is approximated by an incomplete factorisation.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from ofusym.planning.grid.mesh import Grid
from ofusym.runtime.intrinsics import fma
from ofusym.runtime.jit import compiled
from ofusym.runtime.tiles import at

Operator = Callable[[np.ndarray], np.ndarray]
_BASIS_BYTES = 400e6
_AXIS = np.dtype([("nodes", np.int64), ("stride", np.int64), ("step", float), ("is_periodic", np.int64)])


def gmres(
    operator: Operator, precondition: Operator, right: np.ndarray, rtol: float, most: int
) -> np.ndarray:
    """SciPy's spends several times longer in Python than these operators take."""
    solution, residual = np.zeros(len(right)), right
    goal = rtol * math.sqrt(right @ right)
    length = int(min(max(_BASIS_BYTES / right.nbytes, 20), 120))
    basis = np.empty((length + 1, len(right)))
    while most > 0 and (size := math.sqrt(residual @ residual)) > goal:
        steps = min(length, most)
        hessenberg, left_null = np.empty((steps + 1, steps), order="F"), np.ones(steps + 1)
        basis[0], growth = residual / size, 1.0
        for k in range(1, steps + 1):
            vector = operator(precondition(basis[k - 1]))
            known, hessenberg[k:, k - 1] = basis[:k], 0
            hessenberg[:k, k - 1] = column = known.dot(vector)
            vector -= column.dot(known)
            hessenberg[k, k - 1] = norm = math.sqrt(vector.dot(vector))
            if not math.isfinite(norm):
                return np.full(len(right), np.nan)
            if norm < 1e-150:
                growth = math.inf
                break
            np.multiply(vector, 1 / norm, out=basis[k])
            # The least residual is `size` over the length of the Hessenberg matrix's left null vector.
            left_null[k] = entry = -float(left_null[:k].dot(column)) / norm
            growth += entry * entry
            if size * size <= goal * goal * growth:
                break
        target = np.zeros(k + 1)
        target[0] = size
        _, coefficients, is_singular = lapack.dgels(hessenberg[: k + 1, :k], target)
        if is_singular:
            break
        solution += precondition(coefficients[:k].dot(basis[:k]))
        most -= k
        if size * size <= goal * goal * growth:
            break
        residual = right - operator(solution)
    return solution


@compiled
def _factor(
    axes: np.ndarray, drift: np.ndarray, variances: np.ndarray, rates: np.ndarray, pivots: np.ndarray
) -> None:
    """`pivots` starts as the shift.

    `rates` receives, for each node and axis, the rates down and up, then the same for the transpose.
    """
    n, d = len(pivots), len(axes)
    for k in range(d):
        nodes, stride, per_unit = axes[k].nodes, axes[k].stride, 1.0 / axes[k].step
        index = within = 0
        for i in range(n):
            push = 0.5 * drift[k, i] * per_unit
            spread = max(0.5 * variances[k, i] * per_unit * per_unit, abs(push))
            down, up = (spread - push) * (index > 0), (spread + push) * (index < nodes - 1)
            pivots[i] += 2.0 * spread if axes[k].is_periodic else down + up
            rates[0, 0, k, i], rates[0, 1, k, i] = down, up
            rates[1, 1, k, i - stride], rates[1, 0, k, i + stride - n] = down, up
            within += 1
            if within == stride:
                within, index = 0, (index + 1) * (index + 1 < nodes)
    for i in range(n):
        pivot = pivots[i]
        for k in range(d):
            pivot -= rates[0, 0, k, i] * rates[1, 0, k, i] * pivots[i - axes[k].stride]
        pivots[i] = 1.0 / pivot


@compiled
def _sweeps(axes: np.ndarray, rates: np.ndarray, pivots: np.ndarray, x: np.ndarray) -> None:
    """Solve with both triangles, a line at a time: only the last axis has to go node by node."""
    last, length = len(axes) - 1, axes[-1].nodes
    for direction in range(2):
        for count in range(len(x) // length):
            first = len(x) - (count + 1) * length if direction else count * length
            line, scale = at(x, first), at(pivots, first)
            if not direction:
                for j in range(length):
                    line[j] *= scale[j]
            for k in range(last):
                other = first + (2 * direction - 1) * axes[k].stride
                if 0 <= other < len(x):
                    rate, known = at(rates, (direction * len(axes) + k) * len(x) + first), at(x, other)
                    for j in range(length):
                        line[j] += scale[j] * rate[j] * known[j]
            rate, carried = at(rates, (direction * len(axes) + last) * len(x) + first), 0.0
            for step in range(length):
                j = length - 1 - step if direction else step
                line[j] = carried = fma(scale[j] * rate[j], carried, line[j])


class Preconditioner:
    def __init__(
        self, grid: Grid, drift: np.ndarray, variances: np.ndarray, eps: float, shift: np.ndarray
    ) -> None:
        strides = [math.prod(grid.shape[k + 1 :]) for k in range(len(grid.shape))]
        self._axes = np.array(list(zip(grid.shape, strides, grid.step, grid.is_periodic, strict=True)), _AXIS)
        self._rates, self._pivots, self._eps = np.empty((2, 2, *drift.shape)), shift, eps
        _factor(self._axes, drift, variances, self._rates, shift)

    def __call__(self, vector: np.ndarray, is_transposed: bool = False) -> np.ndarray:
        """Overwrites the vector."""
        direct = self._eps * vector if self._eps else None
        _sweeps(self._axes, self._rates[int(is_transposed)], self._pivots, vector)
        return vector if direct is None else vector + direct
