"""The diffusive equation on a grid, by sixth-order differences.

Along each axis G has f*D1 + (SS')/2*D2 + max(|f| - SS'/h, 0)*U. Adding |f|*U to f*D1 gives the
upwind-biased difference of fifth order; it is added only as far as the noise leaves a cell undamped.
Mirrored and clipped walls both reflect in this limit.
"""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ofusym.planning.grid.actions.search import EVALUATE, scorer
from ofusym.planning.grid.mesh import Grid, along, dense
from ofusym.planning.grid.problem import Problem
from ofusym.planning.grid.schemes.scheme import Scheme
from ofusym.planning.grid.schemes.vertex import Parabolas
from ofusym.planning.shaping import Shape
from ofusym.planning.structs import Axis
from ofusym.runtime.intrinsics import select
from ofusym.runtime.tiles import LANES, at, doubles
from ofusym.runtime.walls import FREE, PERIODIC


def _rows(*rows: tuple[list[int], int]) -> np.ndarray:
    return np.array([np.array(numerators) / denominator for numerators, denominator in rows])


# D1, D2 and U on the offsets -3 to 3.
_SECOND = _rows(([0, 0, -1, 0, 1, 0, 0], 2), ([0, 0, 1, -2, 1, 0, 0], 1), ([0, 0, 1, -2, 1, 0, 0], 2))
_FOURTH = _rows(
    ([0, 1, -8, 0, 8, -1, 0], 12), ([0, -1, 16, -30, 16, -1, 0], 12), ([0, -1, 4, -6, 4, -1, 0], 12)
)
_SIXTH = _rows(
    ([-1, 9, -45, 0, 45, -9, 1], 60),
    ([2, -27, 270, -490, 270, -27, 2], 180),
    ([1, -6, 15, -20, 15, -6, 1], 60),
)
# The bias has a thin layer at a cut end, which wide stencils would spread inward as ripples.
_CUT = [_SECOND, _SECOND, _FOURTH]
# On a wall only an inward drift counts, and D2 is that of a polynomial with no slope there.
_MONOTONE_WALL = [
    _rows(([0, 0, 0, -1, 1, 0, 0], 2), ([0, 0, 0, -2, 2, 0, 0], 1), ([0, 0, 0, -1, 1, 0, 0], 2))
]
_WALL = [
    _rows(([0, 0, 0, -3, 4, -1, 0], 4), ([0, 0, 0, -7, 8, -1, 0], 2), ([0, 0, 0, -3, 4, -1, 0], 4)),
    _rows(([0, 0, -5, -3, 9, -1, 0], 12), ([0, 0, 1, -2, 1, 0, 0], 1), ([0, 0, 1, -3, 3, -1, 0], 12)),
    _FOURTH,
]


@lru_cache(maxsize=64)
def _differences(size: int, low_end: int, high_end: int, is_monotone: bool) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (size, 7) and weights (3, size, 7) for a step of 1."""
    weights = np.repeat((_SECOND if is_monotone else _SIXTH)[:, None], size, 1)
    index = np.arange(size)[:, None] + np.arange(-3, 4)
    if low_end == PERIODIC:
        return index % size, weights
    for end, side, signs in ((low_end, weights, 1), (high_end, weights[:, ::-1, ::-1], [[-1], [1], [1]])):
        closure = ([], _MONOTONE_WALL) if is_monotone else (_CUT, _WALL)
        for node, rows in enumerate(closure[end != FREE]):
            side[:, node] = rows * signs
    return np.where(index < 0, -1 - index, np.minimum(index, 2 * size - 1 - index)), weights


@lru_cache(maxsize=16)
def _matrices(size: int, low_end: int, high_end: int, is_monotone: bool) -> np.ndarray:
    index, weights = _differences(size, low_end, high_end, is_monotone)
    return np.array([dense(index, rows, size) for rows in weights])


def _score(count: int, first: int, points: int, tile: Any, setup: Any, table: Any) -> None:
    """The table holds a row of each difference, in cells."""
    d, value = setup.states, at(tile, setup.value * LANES)
    noise = at(tile, (2 * d + setup.actions) * LANES)
    for lane in range(count):
        value[lane] = value[lane - LANES]
    for k in range(d):
        axis, fields = setup.axes[k], at(table, 3 * k * points + first)
        drift, per_unit = at(noise, (k - d) * LANES), axis.per_unit
        for lane in range(count):
            f, a = drift[lane] * per_unit, 0.0
            for row in range(axis.noise_from, axis.noise_to):
                a += noise[row * LANES + lane] * noise[row * LANES + lane] * per_unit * per_unit
            value[lane] += f * fields[lane] + 0.5 * a * fields[points + lane]
            value[lane] += select(abs(f) > a, abs(f) - a, 0.0) * fields[2 * points + lane]
    for index in range(setup.pair_count):
        pair = setup.pairs[index]
        left, right = at(noise, pair.left * LANES), at(noise, pair.right * LANES)
        mixed, per_area = at(table, (3 * d + pair.row) * points + first), pair.per_area
        for lane in range(count):
            value[lane] += per_area * left[lane] * right[lane] * mixed[lane]


score = scorer(_score)


class Diffusion(Scheme):
    def __init__(self, problem: Problem, grid: Grid, is_monotone: bool, shape: Shape | None) -> None:
        super().__init__(problem, grid, is_monotone, shape)
        starts = problem.form.noise_starts
        self.kinds = [
            (size, *ends, is_monotone) for size, ends in zip(grid.shape, grid.ends.tolist(), strict=True)
        ]
        axes = [
            Axis(per_unit=1 / step, noise_from=starts[k], noise_to=starts[k + 1])
            for k, step in enumerate(grid.step)
        ]
        # Mixed differences have negative weights, so the monotone variant does without them.
        self.crossed = [] if is_monotone else sorted(set(problem.form.shared.values()))
        self.pairs = pairs = self._pairs(self.crossed) if self.crossed else []
        self.setup = self._setup(score=score.address, axes=axes, pair_count=len(pairs), pairs=pairs)
        # The monotone upwind term is large, and bounds then upset the closed form's choice of its side.
        is_bounded = np.isfinite([problem.system.actions.low, problem.system.actions.high]).any()
        self._has_closed_form = problem.form.has_closed_form and not (is_monotone and is_bounded)
        self._parabolas: Parabolas | None = None

    @cached_property
    def matrices(self) -> list[np.ndarray]:
        return [_matrices(*kind) for kind in self.kinds]

    def table(self, bias: np.ndarray) -> np.ndarray:
        d, size = self.problem.dimension, len(bias)
        fields = np.empty((3 * d + len(self.crossed), size))
        if d == 1:
            index, weights = _differences(*self.kinds[0])
            fields[:] = ((bias[index] - bias[:, None]) * weights).sum(-1)
            return fields
        for k, (matrices, count) in enumerate(zip(self.matrices, self.grid.shape, strict=True)):
            if k == d - 1:
                np.matmul(
                    bias.reshape(-1, count), matrices.mT, out=fields[3 * k : 3 * k + 3].reshape(3, -1, count)
                )
            else:
                shaped = bias.reshape(math.prod(self.grid.shape[:k]), count, -1)
                np.matmul(matrices[:, None], shaped, out=fields[3 * k : 3 * k + 3].reshape(3, *shaped.shape))
        for row, (k, other) in enumerate(self.crossed, start=3 * d):
            fields[row] = along(
                self.matrices[other][0], fields[3 * k].reshape(self.grid.shape), other
            ).ravel()
        return fields

    def table_on(self, bias: np.ndarray, axes: Sequence[np.ndarray]) -> np.ndarray:
        return doubles(self.grid.resample(self.table(bias), axes, 2 if self.is_monotone else 4))

    def table_at(self, table: np.ndarray, points: np.ndarray) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        grid = self.grid
        places = (points - grid.origin[:, None]) / grid.step[:, None]
        rows = table.reshape(-1, *grid.shape)
        return np.array([map_coordinates(row, places, order=1, mode="grid-wrap") for row in rows])

    def improve(self, theta: np.ndarray, bias: np.ndarray, actions: np.ndarray, slack: float) -> np.ndarray:
        table = self.table(bias)
        if slack >= 0 and self._has_closed_form:
            parabolas = self._parabolas
            if parabolas is None or parabolas.theta is not theta:
                self._parabolas = parabolas = Parabolas(self, theta)
            if parabolas.are_concave:
                parabolas.maximise(self._with_shape(table), actions)
                slack = EVALUATE
        return self.maximise(theta, table, self.grid.nodes, actions, slack)

    def _with_shape(self, fields: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return fields
        whole = fields.copy()
        whole[: 3 * self.problem.dimension : 3] += (
            self.shape.gradient(self.grid.nodes) * self.grid.step[:, None]
        )
        return whole

    def generator(self, outputs: np.ndarray) -> "Differences":
        return Differences(self, outputs)


class Differences:
    """G under one policy: a coefficient for each difference at each node."""

    def __init__(self, scheme: Diffusion, outputs: np.ndarray) -> None:
        self._scheme, problem, step = scheme, scheme.problem, scheme.grid.step[:, None]
        d = problem.dimension
        drift, variances = outputs[:d] / step, problem.variances(outputs) / step**2
        self._factors = factors = np.zeros((3 * d + len(scheme.crossed), scheme.grid.size))
        factors[: 3 * d : 3], factors[1 : 3 * d : 3] = drift, variances / 2
        factors[2 : 3 * d : 3] = np.maximum(np.abs(drift) - variances, 0)
        for pair in scheme.pairs:
            factors[3 * d + pair.row] += pair.per_area * outputs[d + pair.left] * outputs[d + pair.right]

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("fp,fp->p", self._factors, self._scheme.table(values))

    def transposed(self, mass: np.ndarray) -> np.ndarray:
        scheme = self._scheme
        flows = (self._factors * mass).reshape(-1, *scheme.grid.shape)
        for row, (k, other) in enumerate(scheme.crossed, start=3 * len(scheme.matrices)):
            flows[3 * k] += along(scheme.matrices[other][0].T, flows[row], other)
        total = np.zeros(scheme.grid.shape)
        for k, matrices in enumerate(scheme.matrices):
            for kind, matrix in enumerate(matrices):
                total += along(matrix.T, flows[3 * k + kind], k)
        return total.ravel()

    def factored(self, shift: float) -> Any:
        """For one state, the sparse LU factors of shift - G."""
        from scipy.sparse import csr_array
        from scipy.sparse.linalg import splu

        index, weights = _differences(*self._scheme.kinds[0])
        entries = -np.einsum("fp,fpj->pj", self._factors, weights)
        entries[:, 3] += shift + 1e-12 * np.abs(entries[:, 3])
        matrix = csr_array(
            (entries.ravel(), index.ravel(), np.arange(0, index.size + 1, 7)), (len(index),) * 2
        )
        return splu(matrix.tocsc(), permc_spec="NATURAL")
