"""One step's covariance as a constant part, which the table averages once, and a residual for the stencils.

Everything is in cells. The table takes whatever is both steady and wider than a cell or two, so that
the residual is narrow. The residual need not be positive definite.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ofusym.planning.grid import Grid, lattice
from ofusym.planning.problem import Problem

_STEADY = 0.5  # of the largest variance: a smaller part leaves stencils too wide to repay the table
_WIDE = 2.0  # up to this covariance, two terms of the series cost less than a rule in the table
# Below either, the series' second term is lost in the grid's error, or moves a gain by about 1e-4 at most.
_SLIGHT_COVARIANCE, _SLIGHT_CORRELATION = 0.1, 0.2
_MOST_SHARED = 0.8  # of the variance: the rest smooths a wall's kink, on which the rule converges slowly
_MOST_COPIES, _MOST_NODES = 130, 40  # of the rule, in all and for one draw


@dataclass(frozen=True, eq=False)
class Split:
    constant: np.ndarray  # (axes, axes)
    factor: np.ndarray  # (axes, draws): the constant part is factor @ factor.T plus a diagonal
    largest: np.ndarray  # residual variance on each axis
    usual: np.ndarray  # the upper quartile of the same
    order: int  # how many powers of the residual's covariances the stencils need at first

    @property
    def independent(self) -> np.ndarray:
        """That diagonal."""
        return np.maximum(self.constant.diagonal() - (self.factor**2).sum(1), 0)

    def rule(self, extra: int) -> tuple[np.ndarray, np.ndarray]:
        """Weights, and a column of shifts for each: a Gauss-Hermite rule that grows with the grid."""
        if not self.factor.size:
            return np.ones(1), np.zeros((len(self.factor), 1))
        most = min(int(_MOST_COPIES ** (1 / self.factor.shape[1])), _MOST_NODES)
        counts = np.minimum(3 + (2 * np.abs(self.factor).max(0)).astype(int), most) + extra
        nodes, weights = zip(*map(np.polynomial.hermite_e.hermegauss, counts), strict=True)
        weight = lattice(weights).prod(0)
        return weight / weight.sum(), self.factor @ lattice(nodes)


def split(problem: Problem, grid: Grid, is_monotone: bool) -> Split:
    samples = _samples(problem, grid)
    least, most = samples.min(0).diagonal(), samples.max(0).diagonal()
    # A quintic can take a cell's variance away as well as add it; the monotone stencil cannot.
    level = least if is_monotone else np.minimum((least + most) / 2, least + 1)
    variances = np.where((least >= 1) & (least >= _STEADY * most), level, 0.0)
    factor = _shared_draws(samples.mean(0), variances, _MOST_SHARED if grid.is_wall.any() else 1.0)
    constant = factor @ factor.T
    np.fill_diagonal(constant, variances)
    residuals = np.abs(samples - constant)
    spreads = np.sort(residuals.diagonal(0, 1, 2), 0)
    return Split(constant, factor, spreads[-1], spreads[3 * len(samples) // 4], _order(samples, residuals))


def _order(samples: np.ndarray, residuals: np.ndarray) -> int:
    order = 0
    for k, other in itertools.combinations(range(samples.shape[1]), 2):
        # The residual must be slight beside the narrowest direction, or the density across it suffers.
        narrowest = np.sqrt(samples[:, k, k] * samples[:, other, other]) - np.abs(samples[:, k, other])
        slight = _SLIGHT_CORRELATION * narrowest
        if (residuals[:, k, other] > np.maximum(slight, _SLIGHT_COVARIANCE)).any():
            return 2
        if residuals[:, k, other].max() > 1e-9:  # more than rounding
            order = 1
    return order


def _samples(problem: Problem, grid: Grid) -> np.ndarray:
    """The finite covariances at some states, actions and parameters: (samples, axes, axes)."""
    form, d = problem.form, problem.dimension
    points = grid.nodes if form.kernel_noise_varies else grid.centre[:, None]
    rows = [problem.kernel.packed(points, problem.idling(points.shape[1]), problem.reference)]
    if form.kernel_noise_varies:
        points = grid.points(0.02, 0.5, 0.98)
        rows += [problem.probe(points, problem.few_actions, theta) for theta in problem.thetas]
    noise = np.hstack([block.reshape(len(block), -1)[d:-1] for block in rows])
    noise = noise[:, (np.abs(noise) < 1e100).all(0)] * (problem.eps**0.5 / grid.step[form.noise_axis, None])
    covariances = np.zeros((d, d, max(noise.shape[1], 1)))
    if noise.size:
        for i, j in np.argwhere(form.noise_draw[:, None] == form.noise_draw):
            covariances[form.noise_axis[i], form.noise_axis[j]] += noise[i] * noise[j]
    return covariances.T


def _shared_draws(typical: np.ndarray, variances: np.ndarray, most_shared: float) -> np.ndarray:
    """As few draws as give these variances the typical correlations, less any that are narrow."""
    wide = np.flatnonzero(variances)
    factor = np.zeros((len(variances), len(wide)))
    if len(wide) < 2:
        return factor[:, :0]
    deviations = np.sqrt(typical.diagonal()[wide])
    values, vectors = np.linalg.eigh(typical[np.ix_(wide, wide)] / np.outer(deviations, deviations))
    shares = (values - values[0]) * most_shared / max(1 - values[0], most_shared)
    factor[wide] = np.sqrt(variances[wide, None] * shares) * vectors
    return factor[:, np.sort(np.abs(factor), 0)[-2:].prod(0) > _WIDE]
