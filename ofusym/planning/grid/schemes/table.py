"""The table V(m) = E W(wall(m + constant noise)), on a lattice of means that goes on beyond the walls.

It is a product of one matrix for each axis, or a short sum of such products if that noise is correlated.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.planning.grid.mesh import Grid, along, dense
from ofusym.planning.grid.schemes import banded, stencil
from ofusym.planning.grid.schemes.covariance import Split
from ofusym.planning.structs import HEADER, Axis, headers
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED, PERIODIC

_PADDING = np.zeros(stencil.PADDING)


class Table:
    """`axes` holds the fields of each `Axis` that reads it."""

    def __init__(self, grid: Grid, split: Split, is_monotone: bool, extra: int) -> None:
        self._grid, self._split = grid, split
        self._weights, self._shifts = split.rule(extra)
        self.axes = [self._nodal(k, is_monotone) for k in range(len(grid.shape))]
        # The stencils that make the table along each axis, for each point of the rule in turn.
        self.expansions = [
            self._averaged(k) if split.constant[k, k] else self._copied(k) for k in range(len(grid.shape))
        ]
        self._circles = np.flatnonzero(grid.is_periodic & (split.constant.diagonal() == 0)).tolist()
        self.shape = tuple(expansion.shape[1] for expansion in self.expansions)

    @property
    def effort(self) -> int:
        """The multiplications for each node that the rule adds."""
        return (len(self._weights) - 1) * sum(self.shape)

    def _nodal(self, k: int, is_monotone: bool) -> dict[str, Any]:
        grid, (low, high) = self._grid, self._grid.ends[k].tolist()
        return {
            "origin": grid.origin[k],
            "per_unit": 1 / grid.step[k],
            "size": grid.shape[k],
            **stencil.ends(low, high),
            "is_monotone": is_monotone,
            "is_exact": bool(grid.is_exact[k]),
            "fold": max(low, high) if max(low, high) in (MIRRORED, PERIODIC) else FREE,
            "fold_low": -math.inf if low == FREE else 0,
            "fold_high": math.inf if high == FREE else grid.cells[k],
        }

    def _copied(self, k: int) -> np.ndarray:
        """A circle goes round twice, so that no stencil has to wrap."""
        size = self._grid.shape[k]
        count = 2 * size if self._grid.is_periodic[k] else size
        expansion = np.ones((count, HEADER + 1))
        first, length = headers(expansion)
        first[:], length[:] = np.arange(count) % size, 1
        return expansion[None]

    def _averaged(self, k: int) -> np.ndarray:
        """Also moves the axis from the nodes to the table."""
        axis, size, split = self.axes[k], self._grid.shape[k], self._split
        nodal, variance = Axis(**axis), split.independent[k]
        shifts = self._shifts[k] if split.factor[k].any() else np.zeros(1)
        margins = {CLIPPED: stencil.width(split.constant[k, k], size) // 2 + 3}
        if len(shifts) > 1 and nodal.fold == MIRRORED:
            # A mirror reverses the correlation, so the table is not symmetric about it.
            margins[MIRRORED], axis["fold"] = size, FREE
        reach = stencil.width(split.largest[k], 4 * size) // 2 - 3
        below, above = (margins.get(end, 4) + reach for end in self._grid.ends[k].tolist())
        means = np.arange(-below, size + above) + shifts[:, None]
        rows = np.zeros((means.size, HEADER + max(stencil.width(variance, size), 8) + stencil.PADDING))
        banded.stencils(stencil.fill.address, nodal.address, means.ravel(), variance, rows)
        axis.update(size=means.shape[1], low_end=FREE, high_end=FREE, averaged=split.constant[k, k])
        axis.update(fold_low=nodal.fold_low + below, fold_high=nodal.fold_high + below)
        axis["origin"] -= below * self._grid.step[k]
        return rows.reshape(*means.shape, -1)

    @cached_property
    def _entries(self) -> list[tuple[np.ndarray, np.ndarray]]:
        flat = [expansion.reshape(-1, expansion.shape[2]) for expansion in self.expansions]
        return [
            ((headers(rows)[0][:, None] + np.arange(rows.shape[1] - HEADER)) % size, rows[:, HEADER:])
            for rows, size in zip(flat, self._grid.shape, strict=True)
        ]

    @cached_property
    def _matrices(self) -> dict[int, np.ndarray]:
        """For each axis that is averaged, one matrix, or one for each point of the rule."""
        return {
            k: dense(*self._entries[k], size).reshape(-1, self.shape[k], size)
            for k, size in enumerate(self._grid.shape)
            if self._split.constant[k, k]
        }

    def __call__(self, bias: np.ndarray) -> np.ndarray:
        if len(self.shape) == 1 and not self._grid.exact:
            index, weights = self._entries[0]
            return (bias[index] * weights).sum(1)
        values = self._through(self._matrices, bias.reshape(self._grid.shape))
        for k in self._circles:
            values = np.concatenate([values, values], k)
        return np.concatenate([values.ravel(), _PADDING])

    def transposed(self, table: np.ndarray) -> np.ndarray:
        values = table[: -stencil.PADDING].reshape(self.shape)
        for k in self._circles:
            values = np.add(*np.split(values, 2, k))
        return self._through({k: stack.mT for k, stack in self._matrices.items()}, values).ravel()

    def _through(self, matrices: dict[int, np.ndarray], values: np.ndarray) -> np.ndarray:
        for k, stack in matrices.items():
            if len(stack) == 1:
                values = along(stack[0], values, k)
        if len(self._weights) == 1:
            return values
        total: Any = 0.0
        for point, weight in enumerate(self._weights):
            term = weight * values
            for k, stack in matrices.items():
                if len(stack) > 1:
                    term = along(stack[point], term, k)
            total += term
        return total
