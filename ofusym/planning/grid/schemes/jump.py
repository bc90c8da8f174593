"""The jump equation on a grid.

The constant part of the noise is averaged out once for all actions, into a table. E W(x') is then that
table read at x + eps*f through one stencil for each axis, which adds the rest of the noise.
"""

import itertools
import math

import numpy as np

from ofusym.planning.grid.actions.search import EVALUATE
from ofusym.planning.grid.mesh import Grid
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes import banded, covariance, stencil, tensor
from ofusym.planning.grid.schemes.contraction import contraction
from ofusym.planning.grid.schemes.scheme import Field, Generator, Scheme
from ofusym.planning.grid.schemes.table import Table
from ofusym.planning.shaping import Shape
from ofusym.planning.structs import HEADER, Axis
from ofusym.runtime.tiles import LANES


class Jump(Scheme):
    def __init__(
        self, problem: Problem, grid: Grid, is_monotone: bool, shape: Shape | None, extra: int
    ) -> None:
        """`extra` lengthens the series and the rule for correlated noise."""
        super().__init__(problem, grid, is_monotone, shape)
        d, starts = problem.dimension, problem.form.noise_starts
        self.is_banded = d == 1 and not grid.exact
        split = covariance.split(problem, grid, is_monotone)
        self.averaging = table = Table(grid, split, is_monotone, extra)
        self.axes = [
            Axis(stride=math.prod(table.shape[k + 1 :]), noise_from=starts[k], noise_to=starts[k + 1], **axis)
            for k, axis in enumerate(table.axes)
        ]
        crossed = list(itertools.combinations(range(d), 2))
        # The series has negative weights, so the monotone variant does without it.
        self.order = split.order + extra if split.order and not is_monotone else 0
        self.extra, self._is_truncated = extra, bool(self.order or split.factor.size)
        pairs = self._pairs(crossed) if self.order else []
        widths = np.where(grid.is_exact, 1, list(map(stencil.width, split.usual, table.shape))).tolist()
        self.effort = math.prod(widths) * (1 + self.order) + table.effort
        room = sum(axis.size + HEADER + 2 * stencil.PADDING for axis in self.axes) * (1 + self.order)
        self.scratch = banded.SCRATCH + room if self.is_banded else LANES * (len(crossed) + room)
        self.setup = self._setup(
            score=(banded.score if self.is_banded else tensor.score).address,
            fill=stencil.fill.address,
            contract=0 if self.is_banded else contraction(d, self.order, False).address,
            axes=self.axes,
            order=self.order,
            pair_count=len(pairs),
            pairs=pairs,
            averaged=np.array([split.constant[pair] for pair in crossed]),
        )

    def table(self, bias: np.ndarray) -> np.ndarray:
        return self.averaging(bias)

    def improve(self, theta: np.ndarray, bias: np.ndarray, actions: np.ndarray, slack: float) -> np.ndarray:
        outputs = self.maximise(theta, self.table(bias), self.grid.nodes, actions, slack)
        outputs[-1] -= bias / self.problem.eps
        return outputs

    def generator(self, outputs: np.ndarray) -> Generator:
        return StoredStencils(self, outputs)

    def truncation(self, field: Field) -> float:
        """Twice what one more term would change, which covers the rest if each is half the last."""
        if not self._is_truncated:
            return 0.0
        longer = Jump(self.problem, self.grid, self.is_monotone, self.shape, self.extra + 1)
        own, other = (s.improve(field.theta, field.bias, field.actions, EVALUATE)[-1] for s in (self, longer))
        return 2 * abs(float(field.mass @ (other - own)))


class StoredStencils:
    """G under one policy."""

    def __init__(self, scheme: Jump, outputs: np.ndarray) -> None:
        self._scheme, problem, room = scheme, scheme.problem, 0.0
        for axis, variances in zip(scheme.axes, problem.variances(outputs), strict=True):
            spread = np.sqrt(np.maximum(variances * problem.eps * axis.per_unit**2 - axis.averaged, 0))
            room += (np.fmin(2 * stencil.REACH * spread + 8, axis.size) + HEADER + stencil.PADDING).sum()
        # Each stencil has room to spare for the covariances.
        self._stored = np.empty(int(room) * (1 + scheme.order) + 4 * stencil.PADDING)
        tensor.tabulate(scheme.setup.address, scheme.grid.nodes, outputs, self._stored)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        scheme, setup, expected = self._scheme, self._scheme.setup, np.empty(len(values))
        tensor.apply(setup.contract, setup.address, scheme.table(values), self._stored, expected)
        return (expected - values) / scheme.problem.eps

    def transposed(self, mass: np.ndarray) -> np.ndarray:
        scheme = self._scheme
        table = np.zeros(math.prod(scheme.averaging.shape) + stencil.PADDING)
        scatter = contraction(scheme.problem.dimension, scheme.order, True)
        tensor.apply(scatter.address, scheme.setup.address, table, self._stored, mass)
        return (scheme.averaging.transposed(table) - mass) / scheme.problem.eps
