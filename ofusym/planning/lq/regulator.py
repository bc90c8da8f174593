"""The quick solution of a regular linear-quadratic model, with the derivatives of its gain.

With z = (x, u), the drift is F z + f0 and the reward r0 + g.z + z'Hz/2. The best steady state z*
maximises the reward subject to zero drift, and its multiplier is the slope of the bias there.
Around it u = u* - K(x - x*) and W = slope.(x - x*) - (x - x*)'P(x - x*), where P is the stabilising
solution of the Riccati equation. The gain is r(z*) - tr(P SS').
"""

from functools import cached_property

import numpy as np

from ofusym.planning import laws
from ofusym.planning.lq.equations import stabilising_solution, stationary_covariance
from ofusym.planning.shaping import Shape
from ofusym.runtime.tiles import Controller


class Regulator:
    """The optimal policy for one set of coefficients. Raises LinAlgError unless they are regular."""

    def __init__(self, parts: list[np.ndarray], eps: float) -> None:
        drift, offset, hessian, slope, level, self._spread = parts
        n, self.eps = len(drift), eps
        self.curvature, self.feedback, self._stiffness, self._closed = stabilising_solution(
            drift, -0.5 * hessian, eps, is_quick=True
        )
        size = len(hessian)
        equations = np.zeros((size + n, size + n))
        equations[:size, :size], equations[size:, :size], equations[:size, size:] = hessian, drift, drift.T
        steady = np.linalg.solve(equations, -np.concatenate([slope, offset]))
        self.steady, self.mode, self._slope = steady[:size], steady[:n], steady[size:]
        self.shape = Shape(self.mode, self._slope, self.curvature)
        reward = float(level + (slope + hessian @ self.steady / 2) @ self.steady)
        self.gain = reward - float(np.vdot(self.curvature, self._spread))

    @cached_property
    def covariance(self) -> np.ndarray:
        return stationary_covariance(self._closed, self._spread, self.eps)

    @cached_property
    def _bias_slopes(self) -> np.ndarray:
        """The derivative in x of the gradient of the bias at x + eps*f."""
        return -2 * (self.curvature + self.eps * self.curvature @ self._closed)

    @property
    def gradients(self) -> list[np.ndarray]:
        """The gain's derivatives in each part."""
        lift, steady = np.concatenate([np.eye(len(self.mode)), -self.feedback]), self.steady
        mixed = self.covariance @ lift.T
        drift = self._slope[:, None] * steady + self._bias_slopes @ mixed
        hessian = (lift @ mixed + steady[:, None] * steady) / 2
        return [drift, self._slope, hessian, steady, np.ones(()), -self.curvature]

    @property
    def variance(self) -> float:
        slopes, shock = self._bias_slopes, self.curvature @ self._spread
        second_moment = np.outer(self._slope, self._slope) + slopes @ self.covariance @ slopes.T
        return float(np.vdot(second_moment, self._spread) + 2 * self.eps * np.vdot(shock, shock.T))

    def loss_rates(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        departures = actions - self.controller(states)
        return (departures * (self._stiffness @ departures)).sum(axis=0)

    @cached_property
    def controller(self) -> Controller:
        n, m = len(self.mode), len(self.feedback)
        rows = np.column_stack([self.steady[n:], -self.feedback])
        return Controller(laws.affine, np.concatenate([[n, m], self.mode, rows.ravel()]), m)
