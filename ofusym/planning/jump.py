"""The jump equation on a grid: E W(x') is a product of one stencil for each axis.

Constant noise that is wider than a cell is averaged out once for all actions, into the table
V = KW, which is then read at x + eps*f. A draw that enters several equations is integrated by a
Gauss-Hermite rule, which grows as the grid is refined.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ofusym.planning import layout as at
from ofusym.planning import line, stencil
from ofusym.planning.grid import Grid, along, dense, lattice
from ofusym.planning.problem import Problem
from ofusym.planning.scheme import Generator, Scheme
from ofusym.planning.shaping import Shape
from ofusym.runtime.walls import CLIPPED, FREE, MIRRORED, PERIODIC

_MOST_COPIES = (1, 400, 130, 82)  # by number of states


class Jump(Scheme):
    def __init__(self, problem: Problem, grid: Grid, is_monotone: bool, shape: Shape | None) -> None:
        super().__init__(problem, grid, is_monotone, shape)
        samples = grid.points(0.25, 0.5, 0.75)
        rows = problem.kernel.packed(samples, problem.idling(samples.shape[1]), problem.reference)
        noise = np.nan_to_num(np.abs(rows[problem.dimension : -1]), posinf=0).max(1)
        spread = noise * math.sqrt(problem.eps) / grid.step[problem.form.noise_axis]
        records, self.expansions = zip(
            *(self._axis(k, spread) for k in range(problem.dimension)), strict=True
        )
        axes, mixing = np.array(records), _quadrature(problem, spread)
        self.table_shape = tuple(len(expansion) for expansion in self.expansions)
        axes[:, at.STRIDE] = [math.prod(self.table_shape[k + 1 :]) for k in range(problem.dimension)]
        self.copies = int(mixing[0])
        self.effort *= self.copies
        self.tile_size += int(axes[:, at.SIZE].sum()) + problem.dimension * (at.WEIGHTS + 2 * stencil.PADDING)
        if problem.dimension == 1:
            score, self.tile_size = line.score, self.tile_size + line.SCRATCH
        else:
            from ofusym.planning.space import score
        self.setup = self._pack(score.address, stencil.fill.address, axes, mixing)

    def _axis(self, k: int, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The axis record, and the stencils that make the table along it from the nodes."""
        problem, grid = self.problem, self.grid
        size, ends, is_mine = grid.shape[k], grid.ends[k], problem.form.noise_axis == k
        record = np.zeros(at.AXIS)
        record[: at.NOISE_FROM] = grid.origin[k], 1 / grid.step[k], size, 1, *ends, self.is_monotone
        record[at.NOISE_FROM] = problem.kernel.blocks["noise"].row + (problem.form.noise_axis < k).sum()
        record[at.NOISE_TO] = record[at.NOISE_FROM] + is_mine.sum()
        record[at.FOLD] = ends.max() if ends.max() in (MIRRORED, PERIODIC) else FREE
        record[[at.FOLD_LOW, at.FOLD_HIGH]] = np.where(ends == FREE, [-np.inf, np.inf], [0, grid.cells[k]])
        variance = float((spread[is_mine & ~problem.form.is_shared] ** 2).sum())
        width = min(2 * int(stencil.REACH * math.sqrt(variance)) + 4, size)
        if variance < 1 or problem.form.noise_varies[is_mine].any() or problem.form.is_shared[is_mine].any():
            self.effort *= max(width, 6)
            is_narrow = variance < 1 and not problem.form.noise_varies[is_mine].any()
            nodes = np.arange(size + (0 if ends[0] != PERIODIC else 6 if is_narrow else size)) % size
            return record, np.stack([nodes, np.ones_like(nodes), np.ones_like(nodes)], 1).astype(float)
        self.effort *= 6
        margins = np.where(ends == CLIPPED, width // 2 + 3, 4)
        means = np.arange(-margins[0], size + margins[1], dtype=float)
        expansion = np.zeros((len(means), at.WEIGHTS + max(width, 8) + stencil.PADDING))
        line.stencils(stencil.fill.address, record, means, variance, expansion)
        record[at.ORIGIN] -= margins[0] * grid.step[k]
        record[[at.FOLD_LOW, at.FOLD_HIGH]] += margins[0]
        record[[at.SIZE, at.LOW_END, at.HIGH_END, at.NOISE_TO]] = (
            len(means),
            FREE,
            FREE,
            record[at.NOISE_FROM],
        )
        return record, expansion

    @cached_property
    def _entries(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            (
                (rows[:, [at.FIRST]].astype(int) + np.arange(rows.shape[1] - at.WEIGHTS)) % size,
                rows[:, at.WEIGHTS :],
            )
            for rows, size in zip(self.expansions, self.grid.shape, strict=True)
        ]

    @cached_property
    def matrices(self) -> list[tuple[int, np.ndarray]]:
        """The axes along which the table differs from the nodes, each with its matrix."""
        sizes = enumerate(zip(self.grid.shape, self.table_shape, strict=True))
        return [(k, dense(*self._entries[k], size)) for k, (size, expanded) in sizes if size != expanded]

    def table(self, bias: np.ndarray) -> np.ndarray:
        if self.problem.dimension == 1:
            index, weights = self._entries[0]
            return (bias[index] * weights).sum(1)
        values = bias.reshape(self.grid.shape)
        for axis, matrix in self.matrices:
            values = along(matrix, values, axis)
        return np.concatenate([values.ravel(), np.zeros(stencil.PADDING)])

    def table_on(self, bias: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
        return self.table(bias)

    def improve(self, theta: np.ndarray, bias: np.ndarray, actions: np.ndarray, slack: float) -> np.ndarray:
        outputs = self.maximise(theta, self.table(bias), self.grid.nodes, actions, slack)
        outputs[-1] -= bias / self.problem.eps
        return outputs

    def generator(self, outputs: np.ndarray) -> Generator:
        from ofusym.planning.space import Transitions

        return Transitions(self, outputs)


def _quadrature(problem: Problem, spread: np.ndarray) -> np.ndarray:
    """The number of copies of the step, then for each its weight and a draw for each entry of the noise.

    NaN marks a draw that only one equation has, which that axis's stencil averages over.
    """
    shared = np.unique(problem.form.noise_draw[problem.form.is_shared])
    if not len(shared):
        return np.array([1.0, 1.0, *[np.nan] * len(spread)])
    most = max(int(_MOST_COPIES[problem.dimension - 1] ** (1 / len(shared))), 2)
    counts = [min(3 + int(2 * spread[problem.form.noise_draw == draw].max()), most, 60) for draw in shared]
    nodes, weights = zip(*map(np.polynomial.hermite_e.hermegauss, counts), strict=True)
    weight = lattice(weights).prod(0)
    draws = np.full((len(weight), len(spread)), np.nan)
    draws[:, problem.form.is_shared] = lattice(nodes)[
        np.searchsorted(shared, problem.form.noise_draw[problem.form.is_shared])
    ].T
    return np.append(len(weight), np.column_stack([weight / weight.sum(), draws]))
