"""Linear solves for two or more states: GMRES, preconditioned by a monotone nearest-neighbour chain.

With L that chain's generator, the inverse of shift - G is close to (shift - L)^-1 + eps.
The first term is approximated by an incomplete factorisation.
"""

import math
from collections.abc import Callable

import numpy as np

from ofusym.planning.grid import Grid
from ofusym.runtime.jit import compiled

Operator = Callable[[np.ndarray], np.ndarray]
_BASIS_BYTES = 400e6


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
        hessenberg, left_null = np.zeros((steps + 1, steps)), np.ones(steps + 1)
        basis[0], growth = residual / size, 1.0
        for k in range(1, steps + 1):
            vector = operator(precondition(basis[k - 1]))
            hessenberg[:k, k - 1] = column = basis[:k] @ vector
            vector -= column @ basis[:k]
            hessenberg[k, k - 1] = norm = math.sqrt(vector @ vector)
            if not math.isfinite(norm):
                return np.full(len(right), np.nan)
            if norm < 1e-150:
                growth = math.inf
                break
            np.multiply(vector, 1 / norm, out=basis[k])
            # The least residual is `size` over the length of the Hessenberg matrix's left null vector.
            left_null[k] = entry = -float(left_null[:k] @ column) / norm
            growth += entry * entry
            if size * size <= goal * goal * growth:
                break
        orthogonal, triangular = np.linalg.qr(hessenberg[: k + 1, :k])
        if not triangular.diagonal().all():
            break
        solution += precondition(np.linalg.solve(triangular, size * orthogonal[0]) @ basis[:k])
        most -= k
        if size * size <= goal * goal * growth:
            break
        residual = right - operator(solution)
    return solution


@compiled
def _factor(down: np.ndarray, up: np.ndarray, strides: np.ndarray, pivots: np.ndarray) -> None:
    for i in range(len(pivots)):
        pivot = pivots[i]
        for k in range(len(strides)):
            if i >= strides[k]:
                pivot -= down[k, i] * up[k, i - strides[k]] * pivots[i - strides[k]]
        pivots[i] = 1.0 / pivot


@compiled
def _sweeps(down: np.ndarray, up: np.ndarray, strides: np.ndarray, pivots: np.ndarray, x: np.ndarray) -> None:
    n = len(x)
    for i in range(n):
        total = x[i]
        for k in range(len(strides)):
            if i >= strides[k]:
                total += down[k, i] * x[i - strides[k]]
        x[i] = total * pivots[i]
    for i in range(n - 1, -1, -1):
        total = 0.0
        for k in range(len(strides)):
            if i + strides[k] < n:
                total += up[k, i] * x[i + strides[k]]
        x[i] += total * pivots[i]


class Neighbours:
    """The rates at which each node moves down and up each axis."""

    def __init__(
        self, grid: Grid, drift: np.ndarray, variances: np.ndarray, eps: float, leak: np.ndarray | None
    ) -> None:
        step = grid.step[:, None]
        push = drift / (2 * step)
        spread = np.maximum(variances / (2 * step**2), np.abs(push))
        self._down, self._up, self._eps = spread - push, spread + push, eps
        self._strides = np.array([math.prod(grid.shape[k + 1 :]) for k in range(len(grid.shape))])
        self._leaving = 2 * spread.sum(0) + (0 if leak is None else leak)
        for k, (size, stride) in enumerate(zip(grid.shape, self._strides, strict=True)):
            for rates, end in ((self._down, 0), (self._up, -1)):
                edge = rates[k].reshape(-1, size, stride)[:, end]
                if not grid.is_periodic[k]:
                    self._leaving.reshape(-1, size, stride)[:, end] -= edge
                edge[:] = 0

    def inverse(self, shift: float, is_transposed: bool) -> Operator:
        down, up, pivots = self._down, self._up, np.maximum(self._leaving, 0) + shift
        _factor(down, up, self._strides, pivots)
        if is_transposed:
            down = np.array([np.roll(*pair) for pair in zip(self._up, self._strides, strict=True)])
            up = np.array([np.roll(*pair) for pair in zip(self._down, -self._strides, strict=True)])

        def apply(vector: np.ndarray) -> np.ndarray:
            """Overwrites the vector."""
            direct = self._eps * vector if self._eps else None
            _sweeps(down, up, self._strides, pivots, vector)
            return vector if direct is None else vector + direct

        return apply
