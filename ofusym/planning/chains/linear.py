"""The linear equations of one policy: A x + g u = b and v.x = s, where A is minus a generator.

Small or narrow ones are factored. The others go to GMRES, behind a cycle that merges neighbouring nodes
into ever coarser chains and smooths each by Gauss and Seidel's sweeps.
"""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import splu

from ofusym.runtime.jit import compiled

_MOST_DENSE = 300
# Of a sparse factor. Flat meshes have little fill, and their long axes are where the cycle is weakest.
_MOST_FLAT, _MOST_BAND = 300_000, 2e6  # nodes, and nodes times those of a cross-section
_RESTART, _MOST_RESTARTS = 24, 10
_ABSORBING = 1e-6  # of the mean diagonal; a sweep would send such a node's value far off


@compiled
def _sweep(
    starts: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    inverse: np.ndarray,
    right: np.ndarray,
    x: np.ndarray,
    is_backward: bool,
) -> None:
    """The indices are unsigned, which spares a test for negative ones."""
    for k in range(len(x)):
        row = np.uint64(len(x) - 1 - k if is_backward else k)
        residual = right[row]
        for place in range(starts[row], starts[row + np.uint64(1)]):
            residual -= entries[np.uint64(place)] * x[columns[np.uint64(place)]]
        x[row] += inverse[row] * residual


@lru_cache(maxsize=16)
def _groups(shape: tuple[int, ...]) -> tuple[tuple[int, ...], np.ndarray, sparse.csr_array]:
    """The coarser shape, the node of it that each node joins, and the matrix that sums over those."""
    coarser = tuple((count + 1) // 2 for count in shape)
    halves = tuple(np.indices(shape).reshape(len(shape), -1) // 2)
    group = np.asarray(np.ravel_multi_index(halves, coarser), np.int32)
    return (
        coarser,
        group,
        sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group), dtype=np.int32)))),
    )


class Equations:
    """Vectors have one more entry than there are nodes, for g or s."""

    def __init__(
        self, matrix: sparse.csr_array, u: np.ndarray, v: np.ndarray, shape: tuple[int, ...], depth: int = 0
    ) -> None:
        self._matrix, self._u, self._v, self._shape, self._depth = matrix, u, v, shape, depth
        size = len(u)
        self.is_direct = size <= _MOST_DENSE
        if not (depth or self.is_direct):
            section = size / max(shape)
            is_flat = section <= 4 * sorted([1, *shape])[-2] and size <= _MOST_FLAT
            self.is_direct = is_flat or size * section <= _MOST_BAND

    def solve(self, right: np.ndarray, reduction: float) -> np.ndarray:
        """An iterative solve stops once the residual has shrunk by the factor `reduction`."""
        if self.is_direct:
            return self._direct(right, False)
        x, residual, goal = np.zeros(len(right)), right, reduction * np.linalg.norm(right)
        for _ in range(_MOST_RESTARTS):
            if not np.linalg.norm(residual) > goal:
                break
            step, is_done = self._gmres(residual, goal)
            x += step
            if is_done:
                break
            residual = right - self._times(x)
        return x

    def solve_transposed(self, right: np.ndarray, reduction: float) -> np.ndarray:
        if self.is_direct:
            return self._direct(right, True)
        return Equations(self._matrix.T.tocsr(), self._v, self._u, self._shape).solve(right, reduction)

    @cached_property
    def _factor(self) -> Any:
        matrix, u, v = self._matrix, self._u, self._v
        if len(u) <= _MOST_DENSE:
            whole = np.zeros((len(u) + 1, len(u) + 1))
            whole[:-1, :-1], whole[:-1, -1], whole[-1, :-1] = matrix.toarray(), u, v
            return lapack.dgetrf(whole)[:2]
        try:
            return splu(sparse.block_array([[matrix, u[:, None]], [v[None], None]], format="csc"))
        except RuntimeError:  # it is singular
            return None

    def _direct(self, right: np.ndarray, is_transposed: bool) -> np.ndarray:
        factor = self._factor
        if isinstance(factor, tuple):
            return lapack.dgetrs(*factor, right, trans=is_transposed)[0]
        return factor.solve(right, "T" if is_transposed else "N") if factor else np.full(len(right), np.nan)

    def _times(self, x: np.ndarray) -> np.ndarray:
        out = np.empty(len(x))
        np.multiply(self._u, x[-1], out=out[:-1])
        out[:-1] += self._matrix @ x[:-1]
        out[-1] = self._v @ x[:-1]
        return out

    def _gmres(self, right: np.ndarray, goal: float) -> tuple[np.ndarray, bool]:
        """Keeping the cycled vectors saves the last cycle, which matters when a solve takes only a few."""
        basis, cycled = np.empty((2, _RESTART + 1, len(right)))
        hessenberg, size = np.zeros((_RESTART + 1, _RESTART)), np.linalg.norm(right)
        basis[0] = right / size
        normal = np.ones(_RESTART + 1)  # to the columns of the Hessenberg matrix; it gives the least residual
        for k in range(1, _RESTART + 1):
            cycled[k - 1] = self._cycle(basis[k - 1])
            vector = self._times(cycled[k - 1])
            hessenberg[:k, k - 1] = basis[:k] @ vector
            vector -= hessenberg[:k, k - 1] @ basis[:k]
            hessenberg[k, k - 1] = length = np.linalg.norm(vector)
            if not math.isfinite(length):
                return np.full(len(right), np.nan), True
            normal[k] = -normal[:k] @ hessenberg[:k, k - 1] / length
            if is_done := not size > goal * np.linalg.norm(normal[: k + 1]):
                break
            np.divide(vector, length, out=basis[k])
        return np.linalg.lstsq(hessenberg[: k + 1, :k], size * np.eye(k + 1)[0])[0] @ cycled[:k], is_done

    @cached_property
    def _coarse(self) -> "Equations":
        matrix, (shape, group, sums) = self._matrix, _groups(self._shape)
        merged = sparse.csr_array(
            (matrix.data, group.take(matrix.indices), matrix.indptr), shape=(len(group), math.prod(shape))
        )
        return Equations(sums @ merged, sums @ self._u, sums @ self._v, shape, self._depth + 1)

    @cached_property
    def _smoother(self) -> tuple[np.ndarray, ...]:
        matrix, diagonal = self._matrix, self._matrix.diagonal()
        inverse = np.where(diagonal > _ABSORBING * diagonal.mean(), 1 / diagonal, 0.0)
        indices = (np.asarray(part, np.int32).view(np.uint32) for part in (matrix.indptr, matrix.indices))
        return *indices, matrix.data, inverse

    def _cycle(self, right: np.ndarray) -> np.ndarray:
        if self.is_direct:
            return self._direct(right, False)
        (_, group, sums), coarse = _groups(self._shape), self._coarse
        left = np.append(sums @ right[:-1], right[-1])
        correction = coarse._cycle(left)
        if not coarse.is_direct and 3 * len(left) < len(right):  # a second visit is cheap
            correction += coarse._cycle(left - coarse._times(correction))
        out, b = np.empty(len(right)), right[:-1] - correction[-1] * self._u
        correction.take(group, out=out[:-1], mode="clip")  # which skips the checks
        out[-1] = correction[-1]
        for is_backward in (False, True):
            _sweep(*self._smoother, b, out[:-1], is_backward)
        return out
