"""Local minimisation in a box, by damped Gauss-Newton steps.

SciPy's solvers want the residuals themselves; a compiled pass gives their sums, at a cost that
SciPy's overhead would exceed many times over on the short histories that agents mostly have.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ofusym.estimation.optimise.active_set import minimise_in_box
from ofusym.estimation.quadratic import ROUNDING, Expansion, inverse_root
from ofusym.runtime.tiles import doubles

_CORRECTIONS = 4


@dataclass(frozen=True, eq=False)
class Minimum:
    theta: np.ndarray
    at: Expansion
    converged: bool

    @cached_property
    def _triangle(self) -> np.ndarray:
        return inverse_root(self.at.matrix)

    @cached_property
    def spread(self) -> np.ndarray:
        """Standard normal rows times this have the inverse of the information as their covariance."""
        return self._triangle @ self.at.shear.backward.T if self.at.shear else self._triangle

    @property
    def log_volume(self) -> float:
        """Of the spread."""
        return float(np.log(self._triangle.diagonal()).sum())

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return -self.at.rise(points - self.theta) - self.log_volume

    def is_near(self, theta: np.ndarray, loss: float) -> bool:
        """Whether this quadratic rises by less than `loss` on the way to `theta`."""
        return bool(self.at.rise(theta - self.theta) < loss)


def descend(
    objective: Callable[[np.ndarray], Expansion],
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tolerance: float,
    most_steps: int,
    at_start: Expansion | None = None,
    reach: np.ndarray | float = np.inf,
) -> Minimum:
    """Stop when a step, which is at most `reach`, promises less than `tolerance` in the objective's units."""
    theta, at = start, at_start or objective(start)
    width, damping = np.minimum(_widths(low, high), 2 * reach), 0.0
    for _ in range(most_steps if at.loss < np.inf else 0):
        step = newton_step(at, np.maximum(low - theta, -reach), np.minimum(high - theta, reach), damping)
        promised = -step @ at.gradient - float(at.rise(step))
        if not promised > tolerance:
            return Minimum(theta, at, True)
        trial = np.where(step > low - theta, np.clip(theta + step, low, high), low)  # exactly, if it is tiny
        there = objective(trial)
        # Even a short step leaves a valley that is this thin, if it curves; the next ones lead back in.
        for _ in range(_CORRECTIONS if at.shear else 0):
            if at.loss < there.loss < np.inf:
                trial = np.clip(trial + newton_step(there, low - trial, high - trial, damping), low, high)
                there = objective(trial)
        # Near the end, the change drowns in the rounding of a large loss.
        achieved = at.loss - there.loss + 1e-14 * abs(at.loss)
        if achieved > 0:
            theta, at = trial, there
        if achieved > 0.25 * promised:
            damping = damping / 5
        else:
            damping = max(4 * damping, 2 * promised / max(np.sum((step / width) ** 2), 1e-300))
    return Minimum(theta, at, False)


def newton_step(at: Expansion, least: np.ndarray, most: np.ndarray, damping: float = 0.0) -> np.ndarray:
    """The step between `least` and `most` that minimises the quadratic."""
    gradient, matrix = at.gradient, at.matrix.copy()
    # The ridge leaves directions with no information where they are.
    ridge = (damping + ROUNDING * np.abs(gradient) @ (most - least) + 1e-100) / _widths(least, most) ** 2
    if at.shear:
        return _step_by_root(at, ridge, least, most)
    matrix.flat[:: len(matrix) + 1] += ridge + ROUNDING * matrix.diagonal()
    step, work = np.zeros(len(matrix)), np.empty((len(matrix) + 2, len(matrix)))
    minimise_in_box(matrix, doubles(gradient), least, most, step, np.arange(len(matrix)), work)
    return np.minimum(np.maximum(step, least), most)


def _widths(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """To divide by. A parameter that equal bounds hold still takes no step, so any width serves it."""
    return np.where(high > low, high - low, 1.0)


def _step_by_root(at: Expansion, ridge: np.ndarray, least: np.ndarray, most: np.ndarray) -> np.ndarray:
    """As bounded least squares, which is slower but never forms the information in theta."""
    from scipy.optimize import lsq_linear

    root = at.root(ROUNDING)
    sizes = np.sqrt((root**2).sum(axis=0) + ridge)
    triangle: Any = np.linalg.qr(
        np.vstack([root / sizes, np.diag(np.sqrt(ridge) / sizes + ROUNDING)]), mode="r"
    )
    target = np.linalg.solve(triangle.T, -at.gradient / sizes)
    # A weak direction has a slope far below any usual tolerance.
    bounds = least * sizes, np.maximum(most * sizes, np.nextafter(least * sizes, np.inf))  # they must differ
    found = lsq_linear(triangle, target, bounds, "bvls", tol=ROUNDING**2)
    return np.clip(found.x / sizes, least, most)
