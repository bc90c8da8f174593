"""The jump equation on a grid: E W(x') is a product of one stencil for each axis.

Constant noise that is wider than a cell is averaged out once for all actions, into the table
V = KW, which is then read at x + eps*f. A draw that enters several equations is integrated by a
Gauss-Hermite rule, which grows as the grid is refined.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.planning import line, space, stencil
from ofusym.planning.grid import Grid, along, dense, lattice
from ofusym.planning.layout import HEADER, Axis, headers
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
        axes = [self._axis(k) for k in range(problem.dimension)]
        self.expansions = [self._expansion(k, axis, spread) for k, axis in enumerate(axes)]
        self.table_shape, rule = tuple(map(len, self.expansions)), _quadrature(problem, spread)
        self.axes = [Axis(stride=math.prod(self.table_shape[k + 1 :]), **axis) for k, axis in enumerate(axes)]
        self.scratch = line.SCRATCH + sum(axis.size + HEADER + 2 * stencil.PADDING for axis in self.axes)
        self.copies = len(rule)
        self.effort *= self.copies
        score = line.score if problem.dimension == 1 else space.score
        self.setup = self._setup(
            score=score.address, fill=stencil.fill.address, axes=self.axes, copies=len(rule), rule=rule
        )

    def _axis(self, k: int) -> dict[str, Any]:
        grid, (low, high) = self.grid, self.grid.ends[k].tolist()
        return {
            "origin": grid.origin[k],
            "per_unit": 1 / grid.step[k],
            "size": grid.shape[k],
            "low_end": low,
            "high_end": high,
            "is_monotone": self.is_monotone,
            "noise_from": self.problem.form.noise_starts[k],
            "noise_to": self.problem.form.noise_starts[k + 1],
            "fold": max(low, high) if max(low, high) in (MIRRORED, PERIODIC) else FREE,
            "fold_low": -math.inf if low == FREE else 0,
            "fold_high": math.inf if high == FREE else grid.cells[k],
        }

    def _expansion(self, k: int, axis: dict[str, Any], spread: np.ndarray) -> np.ndarray:
        """The stencils that make the table along an axis from the nodes. The axis becomes the table's."""
        form, size = self.problem.form, self.grid.shape[k]
        is_mine = form.noise_axis == k
        variance = float((spread[is_mine & ~form.is_shared] ** 2).sum())
        width = min(2 * int(stencil.REACH * math.sqrt(variance)) + 4, size)
        if variance < 1 or form.noise_varies[is_mine].any() or form.is_shared[is_mine].any():
            self.effort *= max(width, 6)
            is_narrow = variance < 1 and not form.noise_varies[is_mine].any()
            nodes = np.arange(size + (0 if axis["low_end"] != PERIODIC else 6 if is_narrow else size)) % size
            expansion = np.ones((len(nodes), HEADER + 1))
            first, count = headers(expansion)
            first[:], count[:] = nodes, 1
            return expansion
        self.effort *= 6
        below, above = (width // 2 + 3 if end == CLIPPED else 4 for end in self.grid.ends[k])
        means = np.arange(-below, size + above, dtype=float)
        expansion = np.zeros((len(means), HEADER + max(width, 8) + stencil.PADDING))
        nodal = Axis(**axis)
        line.stencils(stencil.fill.address, nodal.address, means, variance, expansion)
        axis.update(
            origin=nodal.origin - below * self.grid.step[k], size=len(means), noise_to=nodal.noise_from
        )
        axis.update(
            low_end=FREE, high_end=FREE, fold_low=nodal.fold_low + below, fold_high=nodal.fold_high + below
        )
        return expansion

    @cached_property
    def _entries(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            ((headers(rows)[0][:, None] + np.arange(rows.shape[1] - HEADER)) % size, rows[:, HEADER:])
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

    def improve(self, theta: np.ndarray, bias: np.ndarray, actions: np.ndarray, slack: float) -> np.ndarray:
        outputs = self.maximise(theta, self.table(bias), self.grid.nodes, actions, slack)
        outputs[-1] -= bias / self.problem.eps
        return outputs

    def generator(self, outputs: np.ndarray) -> Generator:
        return StoredStencils(self, outputs)


class StoredStencils:
    """G under one policy."""

    def __init__(self, scheme: Jump, outputs: np.ndarray) -> None:
        self._scheme, problem, room = scheme, scheme.problem, 0.0
        for axis, variances in zip(scheme.axes, problem.variances(outputs), strict=True):
            spread = np.sqrt(variances * problem.eps) * axis.per_unit * (axis.noise_from < axis.noise_to)
            room += (np.fmin(2 * stencil.REACH * spread + 8, axis.size) + HEADER + stencil.PADDING).sum()
        self._stored = np.empty(int(room * scheme.copies) + 4 * stencil.PADDING)
        space.tabulate(scheme.setup.address, scheme.grid.nodes, outputs, self._stored)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scheme, expected = self._scheme, np.empty(len(values))
        space.apply(scheme.setup.address, self._stored, scheme.table(values), expected, False)
        return (expected - values) / scheme.problem.eps

    def transposed(self, mass: np.ndarray) -> np.ndarray:
        scheme = self._scheme
        table = np.zeros(math.prod(scheme.table_shape) + stencil.PADDING)
        space.apply(scheme.setup.address, self._stored, table, mass, True)
        moved = table[: -stencil.PADDING].reshape(scheme.table_shape)
        for axis, matrix in scheme.matrices:
            moved = along(matrix.T, moved, axis)
        return (moved.ravel() - mass) / scheme.problem.eps


def _quadrature(problem: Problem, spread: np.ndarray) -> np.ndarray:
    """For each copy of the step, its weight and a draw for each entry of the noise.

    NaN marks a draw that only one equation has, which that axis's stencil averages over.
    """
    shared = np.unique(problem.form.noise_draw[problem.form.is_shared])
    if not len(shared):
        return np.array([[1.0, *[np.nan] * len(spread)]])
    most = max(int(_MOST_COPIES[problem.dimension - 1] ** (1 / len(shared))), 2)
    counts = [min(3 + int(2 * spread[problem.form.noise_draw == draw].max()), most, 60) for draw in shared]
    nodes, weights = zip(*map(np.polynomial.hermite_e.hermegauss, counts), strict=True)
    weight = lattice(weights).prod(0)
    draws = np.full((len(weight), len(spread)), np.nan)
    draws[:, problem.form.is_shared] = lattice(nodes)[
        np.searchsorted(shared, problem.form.noise_draw[problem.form.is_shared])
    ].T
    return np.column_stack([weight / weight.sum(), draws])
