"""Local minimisation in a box, by damped Gauss-Newton steps.

SciPy's solvers want the residuals themselves; a compiled pass gives their sums, at a cost that
SciPy's overhead would exceed many times over on the short histories that agents mostly have.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ofusym.estimation.optimise.active_set import minimise_in_box
from ofusym.estimation.quadratic import Expansion
from ofusym.runtime.tiles import doubles


def inverse_root(information: np.ndarray) -> np.ndarray:
    """A triangular R with R'R = information⁻¹, safe from rounding in a nearly singular matrix."""
    scale = np.sqrt(information.diagonal())
    unit = information / np.outer(scale, scale) + 1e-12 * np.eye(len(scale))
    return np.linalg.inv(np.linalg.cholesky(unit)) / scale


@dataclass(frozen=True, eq=False)
class Minimum:
    theta: np.ndarray
    at: Expansion
    converged: bool

    @cached_property
    def spread(self) -> np.ndarray:
        """Standard normal rows times this have the inverse of the information as their covariance."""
        return inverse_root(self.at.information)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        steps = points - self.theta
        return -(0.5 * steps @ self.at.information * steps).sum(axis=1) - np.log(self.spread.diagonal()).sum()

    def is_near(self, theta: np.ndarray, loss: float) -> bool:
        """Whether this quadratic rises by less than `loss` on the way to `theta`."""
        step = theta - self.theta
        return bool(step @ self.at.information @ step < 2 * loss)


def descend(
    objective: Callable[[np.ndarray], Expansion],
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    tolerance: float,
    most_steps: int,
    at_start: Expansion | None = None,
) -> Minimum:
    """Stop when a step promises less than `tolerance` in the objective's own units."""
    theta, at = start, at_start or objective(start)
    width, damping = high - low, 0.0
    for _ in range(most_steps if at.loss < np.inf else 0):
        step = newton_step(at, low - theta, high - theta, damping)
        promised = -step @ (at.gradient + 0.5 * at.information @ step)
        if not promised > tolerance:
            return Minimum(theta, at, True)
        trial = np.clip(theta + step, low, high)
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
    gradient, matrix = at.gradient, at.information.copy()
    # The ridge leaves directions with no information where they are.
    ridge = (damping + 1e-13 * np.abs(gradient) @ (most - least) + 1e-100) / (most - least) ** 2
    matrix.flat[:: len(matrix) + 1] += ridge + 1e-13 * matrix.diagonal()
    step, work = np.zeros(len(matrix)), np.empty((len(matrix) + 2, len(matrix)))
    minimise_in_box(matrix, doubles(gradient), least, most, step, np.arange(len(matrix)), work)
    return np.minimum(np.maximum(step, least), most)
